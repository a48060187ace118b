import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;

/** A click or a purchase: its bytes, and the few fields that a job reads. A POJO, so Flink needs no Kryo. */
public final class Event {
    private static final JsonFactory JSON = new JsonFactory();

    public byte[] key;
    public byte[] json;
    /** The field that the job groups or joins by. */
    public String group;
    public long time;
    public long amount;

    /** Streams through the document once, builds no tree, and decodes no other string than {@code groupField}. */
    static Event parse(byte[] key, byte[] json, String groupField) {
        Event event = new Event();
        event.key = key;
        event.json = json;
        try (JsonParser parser = JSON.createParser(json)) {
            parser.nextToken();
            for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
                parser.nextToken();
                if (name.equals("ts")) {
                    event.time = parser.getLongValue();
                } else if (name.equals("amount")) {
                    event.amount = parser.getLongValue();
                } else if (name.equals(groupField)) {
                    event.group = parser.getText();
                } else {
                    parser.skipChildren();
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return event;
    }
}

import java.nio.charset.StandardCharsets;
import java.time.Instant;

/** The count and sum of one group in one window. */
public final class Totals {
    public String group;
    public long clicks;
    public long amount;

    Totals add(long moreClicks, long moreAmount) {
        clicks += moreClicks;
        amount += moreAmount;
        return this;
    }

    /** The result as semel writes it. The generated groups hold nothing that needs escaping. */
    byte[] toJson(long start, long end, String groupField, String groupValue) {
        return ("{\"window_start\":\"" + Instant.ofEpochMilli(start)
                        + "\",\"window_end\":\"" + Instant.ofEpochMilli(end)
                        + "\",\"" + groupField + "\":\"" + groupValue
                        + "\",\"clicks\":" + clicks
                        + ",\"amount\":" + amount + "}")
                .getBytes(StandardCharsets.UTF_8);
    }
}

import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.JsonByteArray;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Debezium's PostgreSQL connector with Kafka Connect's JSON converter, writing to Kafka as a Connect worker does.
 *
 * <p>Arguments: the brokers, the database's port, and then "save" or "forget". With "forget" it never saves its
 * position, so the next start sends everything again that this one sent.
 */
public class Capture {
  public static void main(String[] arguments) {
    boolean saves = arguments[2].equals("save");
    var settings = new Properties();
    settings.put("name", "capture");
    settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
    settings.put("plugin.name", "pgoutput");
    settings.put("database.hostname", "127.0.0.1");
    settings.put("database.port", arguments[1]);
    settings.put("database.user", "postgres");
    settings.put("database.dbname", "postgres");
    settings.put("table.include.list", "public.articles");
    settings.put("publication.autocreate.mode", "filtered");
    settings.put("topic.prefix", "shop");
    settings.put("offset.storage.file.filename", "offsets");
    settings.put("offset.flush.interval.ms", "0");
    var bytes = new ByteArraySerializer();
    var producer = new KafkaProducer<>(Map.of("bootstrap.servers", arguments[0]), bytes, bytes);
    DebeziumEngine.create(JsonByteArray.class)
        .using(settings)
        .notifying(
            (changes, committer) -> {
              for (var change : changes) {
                producer.send(new ProducerRecord<>(change.destination(), change.key(), change.value()));
              }
              producer.flush();
              if (saves) {
                for (var change : changes) {
                  committer.markProcessed(change);
                }
                committer.markBatchFinished();
              }
            })
        .build()
        .run();
  }
}

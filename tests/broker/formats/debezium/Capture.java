import io.apicurio.registry.utils.converter.avro.AvroData;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Debezium's PostgreSQL connector with Kafka Connect's JSON converter, writing to Kafka as a Connect worker does.
 *
 * <p>The arguments are the brokers, the database's port, a mode, and any settings of the connector as NAME=VALUE. In
 * the mode "forget" it never saves its position, so the next start sends everything again that this one sent. In the
 * mode "avro" each value also goes to TOPIC.avro, as Apicurio's converter maps it, and its schema to TOPIC.avsc.
 */
public class Capture {
  private static final AvroData AVRO = new AvroData(100);

  public static void main(String[] arguments) {
    String mode = arguments[2];
    var settings = new Properties();
    settings.put("name", "capture");
    settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
    settings.put("plugin.name", "pgoutput");
    settings.put("database.hostname", "127.0.0.1");
    settings.put("database.port", arguments[1]);
    settings.put("database.user", "postgres");
    settings.put("database.dbname", "postgres");
    settings.put("publication.autocreate.mode", "filtered");
    settings.put("topic.prefix", "shop");
    settings.put("offset.storage.file.filename", "offsets");
    settings.put("offset.flush.interval.ms", "0");
    for (int index = 3; index < arguments.length; index++) {
      String[] setting = arguments[index].split("=", 2);
      settings.put(setting[0], setting[1]);
    }
    var json = new JsonConverter();
    json.configure(Map.of(), false);
    var bytes = new ByteArraySerializer();
    var producer = new KafkaProducer<>(Map.of("bootstrap.servers", arguments[0]), bytes, bytes);
    DebeziumEngine.create(Connect.class)
        .using(settings)
        .notifying(
            (changes, committer) -> {
              for (var change : changes) {
                SourceRecord record = change.value();
                String topic = record.topic();
                byte[] key = json.fromConnectData(topic, record.keySchema(), record.key());
                byte[] value = json.fromConnectData(topic, record.valueSchema(), record.value());
                send(producer, topic, key, value);
                if (mode.equals("avro")) {
                  send(producer, topic + ".avro", key, value == null ? null : avro(record));
                }
              }
              producer.flush();
              if (!mode.equals("forget")) {
                for (var change : changes) {
                  committer.markProcessed(change);
                }
                committer.markBatchFinished();
              }
            })
        .build()
        .run();
  }

  private static void send(KafkaProducer<byte[], byte[]> producer, String topic, byte[] key, byte[] value) {
    producer.send(
        new ProducerRecord<>(topic, key, value),
        (metadata, error) -> {
          if (error != null) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
          }
        });
  }

  private static byte[] avro(SourceRecord record) {
    var schema = AVRO.fromConnectSchema(record.valueSchema());
    var out = new ByteArrayOutputStream();
    try {
      Files.writeString(Path.of(record.topic() + ".avsc"), schema.toString());
      var datum = AVRO.fromConnectData(record.valueSchema(), record.value());
      new GenericDatumWriter<>(schema).write(datum, EncoderFactory.get().directBinaryEncoder(out, null));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    return out.toByteArray();
  }
}

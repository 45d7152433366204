import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Sends and prints lines as fast as the client's default settings allow. See ../README.md. */
public final class Lines {
  private static final int BUFFER_BYTES = 1 << 16;

  private Lines() {}

  public static void main(String[] args) throws IOException {
    Map<String, Object> settings = Map.of("bootstrap.servers", args[1]);
    if (args[0].equals("send-lines")) {
      send(settings, args[2]);
    } else {
      print(settings, args[2], Long.parseLong(args[3]));
    }
  }

  private static void send(Map<String, Object> settings, String topic) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, ISO_8859_1), BUFFER_BYTES);
    Callback exitOnFailure =
        (metadata, failure) -> {
          if (failure != null) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
          }
        };
    var bytes = new ByteArraySerializer();
    try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        producer.send(new ProducerRecord<>(topic, line.getBytes(ISO_8859_1)), exitOnFailure);
      }
    }
  }

  private static void print(Map<String, Object> settings, String topic, long count)
      throws IOException {
    var bytes = new ByteArrayDeserializer();
    // Never closed: that would wait out the last, empty fetch, and add half a second to a run.
    var consumer = new KafkaConsumer<>(settings, bytes, bytes);
    try (var out = new BufferedOutputStream(new FileOutputStream(FileDescriptor.out), BUFFER_BYTES)) {
      var partitions =
          consumer.partitionsFor(topic).stream()
              .map(found -> new TopicPartition(topic, found.partition()))
              .toList();
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      while (count > 0) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          out.write(record.value());
          out.write('\n');
          count--;
        }
      }
    }
  }
}

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Runs transactional producers one step at a time, as its input says. See ../README.md. */
public final class Transactor {
  private static final HexFormat HEX = HexFormat.of();

  private final String topic;
  private final List<Future<RecordMetadata>> deliveries = new ArrayList<>();
  private KafkaProducer<byte[], byte[]> producer;

  private Transactor(String topic) {
    this.topic = topic;
  }

  public static void main(String[] args) throws IOException, InterruptedException {
    Map<String, Transactor> transactors = new HashMap<>();
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      List<String> words = List.of(line.split(" "));
      var transactor = transactors.computeIfAbsent(words.get(0), name -> new Transactor(args[0]));
      try {
        System.out.println("ok " + transactor.step(words.get(1), words.subList(2, words.size())));
      } catch (KafkaException | ExecutionException | IllegalStateException error) {
        System.out.println(("failed " + error + ": " + error.getCause()).replace('\n', ' '));
      }
      if (words.get(1).equals("drop")) {
        transactors.remove(words.get(0));
      }
    }
  }

  private String step(String verb, List<String> args)
      throws ExecutionException, InterruptedException {
    switch (verb) {
      case "open" -> open(args);
      case "begin" -> {
        deliveries.clear();
        producer.beginTransaction();
      }
      case "send" -> send(Integer.parseInt(args.get(0)), args.get(1), args.get(2));
      case "send-offset" -> sendOffset(args.get(0), Long.parseLong(args.get(1)));
      case "flush" -> {
        return flush();
      }
      case "commit" -> producer.commitTransaction();
      case "start-commit" -> {
        CompletableFuture.runAsync(producer::commitTransaction);
        TimeUnit.MICROSECONDS.sleep(Long.parseLong(args.get(0)));
      }
      case "abort" -> producer.abortTransaction();
      case "drop" -> producer.close(Duration.ZERO);
      default -> throw new IllegalArgumentException(verb);
    }
    return "";
  }

  private void open(List<String> assignments) {
    Map<String, Object> settings = new HashMap<>();
    assignments.forEach(each -> settings.put(each.split("=")[0], each.split("=")[1]));
    producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    producer.initTransactions();
  }

  private void send(int partition, String key, String value) {
    var record = new ProducerRecord<>(topic, partition, HEX.parseHex(key), HEX.parseHex(value));
    deliveries.add(producer.send(record));
  }

  // The group has no members, so there is no consumer to ask for its metadata.
  @SuppressWarnings("removal")
  private void sendOffset(String group, long offset) {
    var offsets = Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(offset));
    producer.sendOffsetsToTransaction(offsets, new ConsumerGroupMetadata(group));
  }

  private String flush() throws ExecutionException, InterruptedException {
    producer.flush();
    var offsets = new StringJoiner(" ");
    for (var delivery : deliveries) {
      offsets.add(Long.toString(delivery.get().offset()));
    }
    return offsets.toString();
  }
}

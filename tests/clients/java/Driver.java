import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Kafka's Java client. See ../README.md. */
public final class Driver {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final FileOutputStream OUTPUT = new FileOutputStream(FileDescriptor.out);

  private Driver() {}

  public static void main(String[] args) throws Exception {
    Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[1]));
    settings.putAll(securitySettings(System.getenv()));
    if (args[0].equals("produce")) {
      settings.put("compression.type", args[3]);
      produce(settings, args[2]);
    } else {
      settings.putAll(consumerSettings(args[3], args[4], args[5]));
      consume(settings, args[2], new Reporter(args[5]));
    }
  }

  private static Map<String, Object> securitySettings(Map<String, String> variables) {
    if (!variables.containsKey("KAFKA_USER")) {
      return Map.of();
    }
    String mechanism = variables.get("KAFKA_MECHANISM");
    String login =
        "org.apache.kafka.common.security.%sLoginModule required username=\"%s\" password=\"%s\";"
            .formatted(
                mechanism.equals("PLAIN") ? "plain.Plain" : "scram.Scram",
                variables.get("KAFKA_USER"),
                variables.get("KAFKA_PASSWORD"));
    return Map.ofEntries(
        Map.entry("security.protocol", "SASL_SSL"),
        Map.entry("ssl.truststore.type", "PEM"),
        Map.entry("ssl.truststore.location", variables.get("KAFKA_CA_FILE")),
        Map.entry("sasl.mechanism", mechanism),
        Map.entry("sasl.jaas.config", login));
  }

  private static void produce(Map<String, Object> settings, String topic) throws Exception {
    var text = new StringSerializer();
    try (var producer = new KafkaProducer<>(settings, text, text)) {
      List<Future<?>> deliveries = new ArrayList<>();
      List<JsonNode> lines =
          JSON.readerFor(JsonNode.class).<JsonNode>readValues(System.in).readAll();
      for (JsonNode line : lines) {
        var record =
            new ProducerRecord<>(
                topic,
                line.has("partition") ? line.get("partition").intValue() : null,
                line.get("timestamp").asLong(),
                line.get("key").textValue(),
                line.get("value").textValue());
        for (JsonNode header : line.get("headers")) {
          record.headers().add(header.get(0).asText(), header.get(1).asText().getBytes(UTF_8));
        }
        deliveries.add(producer.send(record));
      }
      for (Future<?> delivery : deliveries) {
        delivery.get();
      }
    }
  }

  private static Map<String, Object> consumerSettings(String mode, String group, String name) {
    Map<String, Object> settings = new HashMap<>(Map.of("auto.offset.reset", "earliest"));
    if (mode.equals("assign")) {
      return settings;
    }
    settings.putAll(Map.of("group.id", group, "auto.commit.interval.ms", 500));
    if (mode.equals("consumer")) {
      settings.put("group.protocol", "consumer");
      return settings;
    }
    settings.putAll(Map.of("session.timeout.ms", 10_000, "heartbeat.interval.ms", 500));
    if (mode.equals("cooperative")) {
      settings.put("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
    } else if (mode.equals("static")) {
      settings.put("group.instance.id", name);
    }
    return settings;
  }

  private static void consume(Map<String, Object> settings, String topic, Reporter reporter) {
    var endOfInput = CompletableFuture.runAsync(() -> new Scanner(System.in, UTF_8).hasNext());
    var text = new StringDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, text, text)) {
      if (!settings.containsKey("group.id")) {
        consumer.assign(List.of(new TopicPartition(topic, 0)));
      } else if (topic.startsWith("^")) {
        consumer.subscribe(new SubscriptionPattern(topic), reporter);
      } else {
        consumer.subscribe(List.of(topic), reporter);
      }
      while (!endOfInput.isDone()) {
        consumer.poll(Duration.ofMillis(100)).forEach(reporter::onRecord);
      }
    }
  }

  private record Reporter(String name) implements ConsumerRebalanceListener {
    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
      onChange("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
      onChange("revoked", partitions);
    }

    void onChange(String change, Collection<TopicPartition> partitions) {
      ObjectNode event = JSON.createObjectNode();
      ArrayNode numbers = event.putArray("partitions");
      partitions.forEach(each -> numbers.add(each.partition()));
      print(change, event);
    }

    void onRecord(ConsumerRecord<String, String> record) {
      ObjectNode event = JSON.createObjectNode();
      event.put("partition", record.partition()).put("offset", record.offset());
      event.put("key", record.key()).put("value", record.value());
      ArrayNode headers = event.put("timestamp", record.timestamp()).putArray("headers");
      for (Header header : record.headers()) {
        headers.addArray().add(header.key()).add(new String(header.value(), UTF_8));
      }
      print("record", event);
    }

    void print(String kind, ObjectNode event) {
      try {
        OUTPUT.write((event.put("event", kind).put("member", name) + "\n").getBytes(UTF_8));
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }
  }
}

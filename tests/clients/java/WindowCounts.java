import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;

/** A Kafka Streams application that counts each word in each window. See ../README.md. */
public final class WindowCounts {
  private WindowCounts() {}

  public static void main(String[] args) {
    var text = Serdes.String();
    var window = Duration.ofMillis(Long.parseLong(args[2]));
    var builder = new StreamsBuilder();
    builder.stream(args[0], Consumed.with(text, text))
        .groupBy((key, word) -> word, Grouped.with("words", text, text))
        .windowedBy(TimeWindows.ofSizeAndGrace(window, Duration.ofHours(1)))
        .count(Materialized.as("counts"))
        .toStream()
        .map((word, count) -> KeyValue.pair(word.key() + " " + word.window().start(), "" + count))
        .to(args[1], Produced.with(text, text));

    var settings = new Properties();
    for (int index = 3; index < args.length; index++) {
      String[] setting = args[index].split("=", 2);
      settings.put(setting[0], setting[1]);
    }
    var streams = new KafkaStreams(builder.build(), settings);
    streams.setStateListener(
        (state, before) -> {
          System.out.println(state);
          if (state == KafkaStreams.State.PENDING_ERROR) {
            Runtime.getRuntime().halt(1);
          }
        });
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
    streams.start();
  }
}

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A connector that writes the numbers below `end` to `topic`, going on from its stored offset. */
public final class NumberSource extends SourceConnector {
  private Map<String, String> settings;

  @Override
  public void start(Map<String, String> settings) {
    this.settings = settings;
  }

  @Override
  public List<Map<String, String>> taskConfigs(int maxTasks) {
    return List.of(settings);
  }

  @Override
  public Class<Task> taskClass() {
    return Task.class;
  }

  @Override
  public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> settings) {
    return ExactlyOnceSupport.SUPPORTED;
  }

  @Override
  public ConfigDef config() {
    return new ConfigDef();
  }

  @Override
  public String version() {
    return "1";
  }

  @Override
  public void stop() {}

  public static final class Task extends SourceTask {
    private static final Map<String, String> SOURCE = Map.of("source", "numbers");
    private static final int RECORDS_A_POLL = 20;

    private String topic;
    private long next;
    private long end;

    @Override
    public void start(Map<String, String> settings) {
      topic = settings.get("topic");
      end = Long.parseLong(settings.get("end"));
      var stored = context.offsetStorageReader().offset(SOURCE);
      next = stored == null ? 0 : (Long) stored.get("next");
    }

    @Override
    public List<SourceRecord> poll() throws InterruptedException {
      Thread.sleep(50);
      List<SourceRecord> records = new ArrayList<>();
      while (next < end && records.size() < RECORDS_A_POLL) {
        String value = Long.toString(next++);
        var offset = Map.of("next", next);
        records.add(new SourceRecord(SOURCE, offset, topic, Schema.STRING_SCHEMA, value));
      }
      return records;
    }

    @Override
    public String version() {
      return "1";
    }

    @Override
    public void stop() {}
  }
}

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.*;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.*;
import org.apache.flink.api.common.typeinfo.*;
import org.apache.flink.api.java.tuple.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.SimpleStreamFormat;
import org.apache.flink.core.fs.*;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.*;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.*;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The benchmark's many-groups job on RocksDB: SCRATCH MANAGED_MB MOST_SECONDS. */
public class GroupsJob {
  /** Groups, events; then of the groups with 7 events or more: rows, keys, events, amounts. */
  static final AtomicLongArray SUMS = new AtomicLongArray(6);
  static final LongAdder TAKEN = new LongAdder();

  public static void main(String[] args) throws Exception {
    var conf = Cluster.settings(args[0]);
    conf.setString("state.backend.type", "rocksdb");
    conf.setString("state.backend.rocksdb.localdir", args[0] + "/rocksdb");
    conf.setString("state.backend.rocksdb.use-bloom-filter", "true");
    conf.setString("execution.checkpointing.incremental", "true");
    conf.setString("execution.checkpointing.timeout", "1 d"); // firing all timers holds a checkpoint up
    conf.setString("taskmanager.memory.managed.size", args[1] + "m");
    conf.setString("taskmanager.memory.network.min", "32m");
    conf.setString("taskmanager.memory.network.max", "32m");

    try (var cluster = Cluster.start(conf)) {
      for (var input : List.of(args[0] + "/warm", args[0] + "/events")) {
        var env = new StreamExecutionEnvironment(conf);
        var watermarks = WatermarkStrategy.<Event>forBoundedOutOfOrderness(Duration.ofSeconds(5))
            .withTimestampAssigner((event, previous) -> event.f1);
        env.fromSource(FileSource.forRecordStreamFormat(new Parser(), new Path(input)).build(), watermarks, "events")
            .keyBy(event -> event.f0).window(TumblingEventTimeWindows.of(Duration.ofDays(1)))
            .aggregate(new Fold(), new Finish()).flatMap(new Tally()).sinkTo(new DiscardingSink<>());
        var job = env.getStreamGraph().getJobGraph();
        for (int i = 0; i < SUMS.length(); i++) SUMS.set(i, 0);
        TAKEN.reset();
        var figures = Cluster.time(cluster, job, Long.parseLong(args[2]));
        System.out.println(figures.put("events_taken", TAKEN.sum()).putPOJO("answer", Cluster.values(SUMS)));
      }
    }
  }

  /** Key, time, amount. */
  @SuppressWarnings("unchecked") // Of a method that it inherits.
  public static class Event extends Tuple3<Long, Long, Long> {}

  /** Key, count, sum. */
  @SuppressWarnings("unchecked") // Of a method that it inherits.
  public static class Row extends Tuple3<Long, Long, Long> {}

  static class Parser extends SimpleStreamFormat<Event> {
    public TypeInformation<Event> getProducedType() { return TypeInformation.of(Event.class); }

    public Reader<Event> createReader(Configuration conf, FSDataInputStream in) throws IOException {
      var json = new JsonFactory().createParser(in);
      return new Reader<>() {
        public Event read() throws IOException {
          if (json.nextToken() == null) return null;
          var event = new Event();
          for (String name; (name = json.nextFieldName()) != null; ) {
            json.nextToken();
            event.setField(json.getLongValue(), name.equals("k") ? 0 : name.equals("ts") ? 1 : 2);
          }
          return event;
        }

        public void close() throws IOException { json.close(); }
      };
    }
  }

  static class Fold implements AggregateFunction<Event, long[], long[]> {
    public long[] createAccumulator() { return new long[2]; }

    public long[] add(Event event, long[] sums) {
      TAKEN.increment();
      sums[0]++;
      sums[1] += event.f2;
      return sums;
    }

    public long[] merge(long[] a, long[] b) { a[0] += b[0]; a[1] += b[1]; return a; }
    public long[] getResult(long[] sums) { return sums; }
  }

  static class Finish implements WindowFunction<long[], Row, Long, TimeWindow> {
    final Row row = new Row();

    public void apply(Long key, TimeWindow window, Iterable<long[]> input, Collector<Row> out) {
      var sums = input.iterator().next();
      row.setFields(key, sums[0], sums[1]);
      out.collect(row);
    }
  }

  static class Tally extends RichFlatMapFunction<Row, Long> {
    final long[] sums = new long[6];

    public void flatMap(Row row, Collector<Long> out) {
      sums[0]++;
      sums[1] += row.f1;
      if (row.f1 < 7) return;
      sums[2]++;
      sums[3] += row.f0;
      sums[4] += row.f1;
      sums[5] += row.f2;
    }

    public void close() {
      for (int i = 0; i < sums.length; i++) SUMS.addAndGet(i, sums[i]);
    }
  }
}

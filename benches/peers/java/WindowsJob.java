import java.io.IOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.atomic.AtomicLongArray;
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
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.data.RowData;
import org.apache.flink.util.Collector;

/** One workload on Flink, over each input in turn: API TYPE KEY SECONDS SLIDE EPOCH SCRATCH INPUT... */
public class WindowsJob {
  static final AtomicLongArray SUMS = new AtomicLongArray(6);
  static String type, key;
  static long seconds, slide, epoch;

  public static void main(String[] args) throws Exception {
    type = args[1];
    key = args[2];
    seconds = Long.parseLong(args[3]);
    slide = Long.parseLong(args[4]);
    epoch = Long.parseLong(args[5]);

    var conf = Cluster.settings(args[6]);
    try (var cluster = Cluster.start(conf)) {
      for (var input : Arrays.copyOfRange(args, 7, args.length)) {
        var env = new StreamExecutionEnvironment(conf);
        if (args[0].equals("sql")) sql(env, input);
        else dataStream(env, input);
        var job = env.getStreamGraph().getJobGraph();
        for (int i = 0; i < SUMS.length(); i++) SUMS.set(i, 0);
        var figures = Cluster.time(cluster, job, 86_400).putPOJO("answer", Cluster.values(SUMS));
        System.out.println(figures.without("is_finished").toString());
      }
    }
  }

  static void sql(StreamExecutionEnvironment env, String input) {
    var tables = StreamTableEnvironment.create(env);
    tables.executeSql("""
        CREATE TABLE events (ts BIGINT, `%s` STRING, amount DOUBLE, t AS TO_TIMESTAMP_LTZ(ts, 3),
          WATERMARK FOR t AS t - INTERVAL '5' SECOND)
        WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = '%s')""".formatted(key, input));
    var window = switch (type) {
      case "tumbling" -> "TUMBLE(TABLE events, DESCRIPTOR(t)";
      case "sliding" -> "HOP(TABLE events, DESCRIPTOR(t), INTERVAL '" + slide + "' SECOND";
      default -> "SESSION(TABLE events PARTITION BY `" + key + "`, DESCRIPTOR(t)";
    };
    var rows = tables.sqlQuery("""
        SELECT `%1$s`, COUNT(*) AS n, SUM(amount) AS total, MAX(amount) AS peak, window_start, window_end
        FROM TABLE(%2$s, INTERVAL '%3$d' SECOND)) GROUP BY `%1$s`, window_start, window_end"""
        .formatted(key, window, seconds));
    tables.<RowData>toDataStream(rows, rows.getResolvedSchema().toSourceRowDataType().bridgedTo(RowData.class))
        .flatMap(new Tally<RowData>() {
          public void flatMap(RowData r, Collector<Long> out) {
            add(r.getLong(1), r.getDouble(2), r.getDouble(3),
                r.getTimestamp(4, 3).getMillisecond(), r.getTimestamp(5, 3).getMillisecond());
          }
        }).sinkTo(new DiscardingSink<>());
  }

  static void dataStream(StreamExecutionEnvironment env, String input) {
    var watermarks = WatermarkStrategy.<Event>forBoundedOutOfOrderness(Duration.ofSeconds(5))
        .withTimestampAssigner((event, previous) -> event.f1);
    var source = FileSource.forRecordStreamFormat(new Parser(), new Path(input)).build();
    var size = Duration.ofSeconds(seconds);
    WindowAssigner<Object, TimeWindow> windows = switch (type) {
      case "tumbling" -> TumblingEventTimeWindows.of(size);
      case "sliding" -> TumblingEventTimeWindows.of(Duration.ofSeconds(slide));
      default -> EventTimeSessionWindows.withGap(size);
    };
    var rows = env.fromSource(source, watermarks, "events").keyBy(event -> event.f0).window(windows)
        .aggregate(new Fold<Event>() {
          public double[] add(Event e, double[] sums) { return fold(sums, 1, e.f2, e.f2); }
        }, new Finish());
    if (type.equals("sliding")) { // from panes, so that an event updates one accumulator and not twelve
      rows = rows.keyBy(row -> row.f0).window(SlidingEventTimeWindows.of(size, Duration.ofSeconds(slide)))
          .aggregate(new Fold<Row>() {
            public double[] add(Row r, double[] sums) { return fold(sums, r.f1, r.f2, r.f3); }
          }, new Finish());
    }
    rows.flatMap(new Tally<Row>() {
      public void flatMap(Row r, Collector<Long> out) { add(r.f1, r.f2, r.f3, r.f4, r.f5); }
    }).sinkTo(new DiscardingSink<>());
  }

  /** Key, time, amount. */
  @SuppressWarnings("unchecked") // Of a method that it inherits.
  public static class Event extends Tuple3<String, Long, Double> {}

  /** Key, count, sum, max, window start, window end. */
  @SuppressWarnings("unchecked") // Of a method that it inherits.
  public static class Row extends Tuple6<String, Long, Double, Double, Long, Long> {}

  /** Parses straight from the file's bytes, and decodes only the three fields that the job reads. */
  static class Parser extends SimpleStreamFormat<Event> {
    public TypeInformation<Event> getProducedType() { return TypeInformation.of(Event.class); }

    public Reader<Event> createReader(Configuration conf, FSDataInputStream in) throws IOException {
      var json = JsonFactory.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build().createParser(in);
      return new Reader<>() {
        public Event read() throws IOException {
          if (json.nextToken() == null) return null;
          var event = new Event();
          for (String name; (name = json.nextFieldName()) != null; ) {
            json.nextToken();
            if (name.equals("ts")) event.f1 = json.getLongValue();
            else if (name.equals("amount")) event.f2 = json.getDoubleValue();
            else if (name.equals(key)) event.f0 = json.getText();
            else json.skipChildren();
          }
          return event;
        }

        public void close() throws IOException { json.close(); }
      };
    }
  }

  abstract static class Fold<T> implements AggregateFunction<T, double[], double[]> {
    static double[] fold(double[] sums, double n, double total, double peak) {
      sums[0] += n;
      sums[1] += total;
      sums[2] = Math.max(sums[2], peak);
      return sums;
    }

    public double[] createAccumulator() { return new double[] {0, 0, Double.NEGATIVE_INFINITY}; }
    public double[] merge(double[] a, double[] b) { return fold(a, b[0], b[1], b[2]); }
    public double[] getResult(double[] sums) { return sums; }
  }

  static class Finish implements WindowFunction<double[], Row, String, TimeWindow> {
    final Row row = new Row();

    public void apply(String key, TimeWindow window, Iterable<double[]> input, Collector<Row> out) {
      var sums = input.iterator().next();
      row.setFields(key, (long) sums[0], sums[1], sums[2], window.getStart(), window.getEnd());
      out.collect(row);
    }
  }

  /** Adds result rows up into the answer that is checked. */
  abstract static class Tally<T> extends RichFlatMapFunction<T, Long> {
    final long[] sums = new long[6];

    void add(long n, double total, double peak, long start, long end) {
      sums[0]++;
      sums[1] += n;
      sums[2] += Math.round(total * 100);
      sums[3] += Math.round(peak * 100);
      sums[4] += start - epoch;
      sums[5] += end - epoch;
    }

    public void close() {
      for (int i = 0; i < sums.length; i++) SUMS.addAndGet(i, sums[i]);
    }
  }
}

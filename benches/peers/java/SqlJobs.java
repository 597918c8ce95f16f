import java.io.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.*;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.table.api.*;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.types.RowKind;

/**
 * Runs a job for each line of its input, and answers with a line: SCRATCH. A job is a JSON object
 * with `settings`, the statements that make its `tables`, a `query` and `most_seconds`. Its rows are
 * dropped, unless it names a `folder` for them, or has a `changelog` with a `file` and `columns`.
 */
public class SqlJobs {
  static final ObjectMapper JSON = new ObjectMapper();
  /** The operators that mini-batches change. */
  static final String BATCHING = "(GroupAggregate|GlobalGroupAggregate|Join|Deduplicate)\\[.*";
  static final Queue<String> CHANGES = new ConcurrentLinkedQueue<>();

  public static void main(String[] args) throws Exception {
    // Flink logs to standard output, where a line would pass for an answer.
    var answers = System.out;
    System.setOut(System.err);
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try (var cluster = Cluster.start(Cluster.settings(args[0]))) {
      for (String line; (line = input.readLine()) != null; ) {
        try {
          answers.println(run(cluster, Cluster.settings(args[0]), JSON.readTree(line)));
        } catch (Exception failure) {
          var causes = new StringJoiner("; ");
          for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
            causes.add(cause.toString().lines().findFirst().orElseThrow());
          }
          answers.println(JSON.createObjectNode().put("error", causes.toString()));
        }
      }
    }
    System.exit(0);
  }

  static JsonNode run(MiniCluster cluster, Configuration conf, JsonNode job) throws Exception {
    job.get("settings").properties().forEach(it -> conf.setString(it.getKey(), it.getValue().asText()));
    // A job with two inputs may idle at its end until the next checkpoint, which would count against it.
    conf.removeKey("execution.checkpointing.interval");
    var env = new StreamExecutionEnvironment(conf);
    var tables = StreamTableEnvironment.create(env);
    job.get("tables").forEach(statement -> tables.executeSql(statement.asText()));
    var rows = tables.sqlQuery(job.get("query").asText());
    var changelog = job.get("changelog");
    if (changelog != null) {
      keepChanges(tables, rows, JSON.treeToValue(changelog.get("columns"), String[].class));
    } else {
      var sink = job.has("folder")
          ? TableDescriptor.forConnector("filesystem").format("json").option("path", job.get("folder").asText())
          : TableDescriptor.forConnector("blackhole");
      tables.createStatementSet().add(rows.insertInto(sink.build())).attachAsDataStream();
    }
    var graph = env.getStreamGraph();
    var canBatch = graph.getStreamNodes().stream().anyMatch(it -> it.getOperatorName().matches(BATCHING));
    var planned = graph.getJobGraph();
    CHANGES.clear();
    System.gc(); // so that no job pays for the garbage of the one before
    var figures = Cluster.time(cluster, planned, job.get("most_seconds").asDouble());
    if (changelog != null) Files.write(Path.of(changelog.get("file").asText()), CHANGES);
    return figures.put("can_batch", canBatch);
  }

  /** Each as an array: whether the row is added, and its values. */
  static void keepChanges(StreamTableEnvironment tables, Table rows, String[] columns) {
    tables.toChangelogStream(rows, Schema.newBuilder().build(), ChangelogMode.all()).filter(row -> {
      var change = new ArrayList<Object>();
      change.add(row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER);
      for (var column : columns) change.add(row.getField(column));
      CHANGES.add(JSON.writeValueAsString(change));
      return false;
    }).sinkTo(new DiscardingSink<>());
  }
}

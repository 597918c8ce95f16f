import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.table.api.TableEnvironment;

/**
 * A Flink cluster on loopback that lasts as long as its input. Each line there is "run",
 * "start" or "explain", a parallelism and a script's path. The answer is a line too: "ok" and any
 * plan, or why the script failed. With "evaluate", the file is for the {@link Evaluator}.
 */
public final class Runner {
  private static final Pattern SET = Pattern.compile("SET '(.*)' = '(.*)'");

  private Runner() {}

  public static void main(String[] arguments) throws Exception {
    // Flink logs to standard output, where a line would pass for an answer.
    var answers = System.out;
    System.setOut(System.err);
    var settings = Cluster.onLoopback();
    settings.setString("web.submit.enable", "false");
    var layout = new MiniClusterConfiguration.Builder().setConfiguration(settings);
    try (var cluster = new MiniCluster(layout.setNumSlotsPerTaskManager(4).build())) {
      cluster.start();
      settings.setString("execution.target", "remote");
      settings.setString("rest.port", "" + cluster.getRestAddress().get().getPort());
      var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        answers.println(obey(line.split(" ", 3), new Configuration(settings)));
      }
    }
    System.exit(0);
  }

  private static String obey(String[] command, Configuration settings) {
    try {
      settings.setString("parallelism.default", command[1]);
      var tables = TableEnvironment.create(settings);
      if (command[0].equals("evaluate")) {
        return "ok " + new Evaluator(tables).answer(new File(command[2]));
      }
      var insert = declare(Files.readString(Path.of(command[2])), tables);
      if (command[0].equals("explain")) {
        return "ok " + tables.explainSql(insert).replace('\n', ' ');
      }
      var job = tables.executeSql(insert);
      if (command[0].equals("run")) {
        job.await(10, TimeUnit.MINUTES);
      }
      return "ok";
    } catch (Exception | AssertionError failure) {
      var causes = new StringBuilder();
      for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
        var text = cause.toString().replaceAll("\\s+", " ");
        causes.append(text, 0, Math.min(text.length(), 500)).append("; ");
      }
      return causes.toString();
    }
  }

  /** Runs all statements but the last, which it gives. */
  private static String declare(String script, TableEnvironment tables) {
    var statements = List.of(script.replaceAll("(?m)^--.*", "").split(";\n"));
    for (var statement : statements.subList(0, statements.size() - 1)) {
      // SET belongs to Flink's SQL client, and not to its table environment.
      var set = SET.matcher(statement.strip());
      if (set.matches()) {
        tables.getConfig().set(set.group(1), set.group(2));
      } else {
        tables.executeSql(statement);
      }
    }
    return statements.get(statements.size() - 1);
  }
}

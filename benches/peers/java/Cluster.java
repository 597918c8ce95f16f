import java.nio.file.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.stream.IntStream;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.dispatcher.*;
import org.apache.flink.runtime.dispatcher.runner.DefaultDispatcherRunnerFactory;
import org.apache.flink.runtime.entrypoint.component.*;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.*;
import org.apache.flink.runtime.resourcemanager.StandaloneResourceManagerFactory;
import org.apache.flink.runtime.rest.RestEndpointFactory;
import org.apache.flink.runtime.rest.handler.*;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.*;
import org.apache.flink.shaded.netty4.io.netty.channel.ChannelInboundHandler;

/** Flink inside this JVM and on loopback, and the timing of a job on it. */
final class Cluster {
  private Cluster() {}

  static Configuration onLoopback() {
    var conf = new Configuration();
    for (var host : List.of("rest.address", "rest.bind-address", "jobmanager.rpc.address",
        "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host")) {
      conf.setString(host, "127.0.0.1");
    }
    conf.setString("rest.bind-port", "0");
    conf.setString("restart-strategy.type", "none");
    conf.setString("taskmanager.memory.managed.size", "512m"); // SQL pre-aggregates in it
    // A busy machine must not look like a lost one.
    conf.setString("heartbeat.timeout", "10 min");
    conf.setString("pekko.ask.timeout", "10 min");
    return conf;
  }

  /** Those of every benchmark. */
  static Configuration settings(String scratch) {
    var conf = onLoopback();
    conf.setString("parallelism.default", "2");
    conf.setString("execution.runtime-mode", "streaming");
    conf.setString("pipeline.object-reuse", "true");
    conf.setString("pipeline.generic-types", "false"); // fail rather than fall back on Kryo
    conf.setString("state.backend.type", "hashmap");
    conf.setString("execution.checkpointing.interval", "10 s");
    conf.setString("execution.checkpointing.dir", "file://" + scratch + "/checkpoints");
    conf.setString("table.local-time-zone", "UTC");
    return conf;
  }

  /** Runs a job that is already planned, and cancels it if it takes longer than that. */
  static ObjectNode time(MiniCluster cluster, JobGraph job, double mostSeconds) throws Exception {
    long cpu = cpuNanos(), start = System.nanoTime();
    cluster.submitJob(job).get();
    var ending = cluster.requestJobResult(job.getJobID());
    var result = ending.copy().completeOnTimeout(null, (long) (mostSeconds * 1000), TimeUnit.MILLISECONDS).get();
    var figures = JsonNodeFactory.instance.objectNode()
        .put("is_finished", result != null)
        .put("seconds", (System.nanoTime() - start) / 1e9)
        .put("cpu_seconds", (cpuNanos() - cpu) / 1e9);
    var peak = Files.readString(Path.of("/proc/self/status")).split("VmHWM:\\s*")[1].split(" ")[0];
    if (result != null) {
      result.toJobExecutionResult(Cluster.class.getClassLoader());
    } else {
      cluster.cancelJob(job.getJobID());
      ending.get();
    }
    return figures.put("peak_rss_mb", Long.parseLong(peak) / 1024);
  }

  static long[] values(AtomicLongArray sums) {
    return IntStream.range(0, sums.length()).mapToLong(sums::get).toArray();
  }

  private static long cpuNanos() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
  }

  /** Flink has no setting that turns its web UI off, so this cluster's HTTP endpoint gets no routes. */
  static MiniCluster start(Configuration conf) throws Exception {
    RestEndpointFactory<DispatcherGateway> noRoutes = (c, dispatcher, resources, blobs, pool, metrics, leader, fatal) -> {
      var rest = RestHandlerConfiguration.fromConfiguration(c);
      return new DispatcherRestEndpoint(dispatcher, c, rest, resources, blobs, pool, metrics, leader,
          RestEndpointFactory.createExecutionGraphCache(rest), fatal) {
        protected List<Tuple2<RestHandlerSpecification, ChannelInboundHandler>> initializeHandlers(
            CompletableFuture<String> address) {
          return new ArrayList<>();
        }
      };
    };
    var layout = new MiniClusterConfiguration.Builder().setConfiguration(conf).setNumSlotsPerTaskManager(2);
    var cluster = new MiniCluster(layout.build()) {
      protected DispatcherResourceManagerComponentFactory createDispatcherResourceManagerComponentFactory() {
        return new DefaultDispatcherResourceManagerComponentFactory(
            DefaultDispatcherRunnerFactory.createSessionRunner(SessionDispatcherFactory.INSTANCE),
            StandaloneResourceManagerFactory.getInstance(), noRoutes);
      }
    };
    cluster.start();
    return cluster;
  }
}

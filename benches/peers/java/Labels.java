import java.io.File;
import java.nio.file.Files;
import java.util.*;
import org.apache.flink.configuration.*;
import org.apache.flink.table.connector.source.*;
import org.apache.flink.table.connector.source.lookup.LookupFunctionProvider;
import org.apache.flink.table.data.*;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.functions.*;

/** The table that q13 looks up in, held on the heap. Flink comes with no connector for lookups. */
public class Labels implements DynamicTableSourceFactory {
  static final ConfigOption<String> PATH = ConfigOptions.key("path").stringType().noDefaultValue();

  public String factoryIdentifier() { return "labels"; }
  public Set<ConfigOption<?>> requiredOptions() { return Set.of(PATH); }
  public Set<ConfigOption<?>> optionalOptions() { return Set.of(); }

  public DynamicTableSource createDynamicTableSource(Context context) {
    return new Source(context.getCatalogTable().getOptions().get(PATH.key()));
  }

  record Source(String folder) implements LookupTableSource {
    public DynamicTableSource copy() { return this; }
    public String asSummaryString() { return "labels"; }

    public LookupRuntimeProvider getLookupRuntimeProvider(LookupContext context) {
      return LookupFunctionProvider.of(new ById(folder));
    }
  }

  public static class ById extends LookupFunction {
    final String folder;
    transient Map<Long, List<RowData>> rows;

    ById(String folder) { this.folder = folder; }

    public void open(FunctionContext context) throws Exception {
      rows = new HashMap<>();
      for (var file : new File(folder).listFiles()) {
        for (var line : Files.readAllLines(file.toPath())) {
          var row = SqlJobs.JSON.readTree(line);
          long id = row.get("id").asLong();
          rows.put(id, List.of(GenericRowData.of(id, StringData.fromString(row.get("label").asText()))));
        }
      }
    }

    public Collection<RowData> lookup(RowData key) { return rows.get(key.getLong(0)); }
  }
}

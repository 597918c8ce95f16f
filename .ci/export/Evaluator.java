import java.io.File;
import java.io.IOException;
import java.lang.invoke.MethodHandle;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.json.JsonWriteFeature;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.table.functions.SpecializedFunction;
import org.apache.flink.table.functions.SpecializedFunction.ExpressionEvaluatorFactory;
import org.apache.flink.table.functions.UserDefinedFunction;
import org.apache.flink.table.types.DataType;

/**
 * Computes expressions with the code that Flink generates for them, but outside a job, which the
 * first exception would end.
 */
public final class Evaluator {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static ExpressionEvaluatorFactory compiler;

  private final TableEnvironment tables;
  private final Map<String, DataType> types = new HashMap<>();

  /** Flink hands its compiler only to a function, while it plans a call of that. */
  public static final class Borrower extends ScalarFunction implements SpecializedFunction {
    private static final long serialVersionUID = 1;

    public Integer eval(Integer value) {
      return value;
    }

    @Override
    public UserDefinedFunction specialize(SpecializedContext context) {
      compiler = context;
      return this;
    }
  }

  Evaluator(TableEnvironment tables) {
    this.tables = tables;
    tables.getConfig().set("table.local-time-zone", "UTC");
    tables.createTemporarySystemFunction("borrow", Borrower.class);
    tables.explainSql("SELECT borrow(n) FROM (VALUES (1), (2)) AS numbers (n)");
  }

  /**
   * The file lists questions, each with an `expression`, the `columns` that it reads with their
   * types, and `rows`. The answer has a value for each row, or an object that says what `failed`.
   */
  String answer(File file) throws IOException {
    var answers = new ArrayList<List<Object>>();
    for (var question : JSON.readTree(file)) {
      answers.add(answer(question));
    }
    return JSON.writer().with(JsonWriteFeature.ESCAPE_NON_ASCII).writeValueAsString(answers);
  }

  private List<Object> answer(JsonNode question) {
    var values = new ArrayList<Object>();
    var kinds = new ArrayList<String>();
    question.get("columns").forEach(type -> kinds.add(type.asText()));
    try {
      var function = compile(question.get("expression").asText(), question.get("columns"));
      for (var row : question.get("rows")) {
        var arguments = new Object[kinds.size()];
        Arrays.setAll(arguments, index -> argument(row.get(index), kinds.get(index)));
        try {
          values.add(plain(function.invokeWithArguments(arguments)));
        } catch (Throwable failure) {
          values.add(failed(failure));
        }
      }
    } catch (Exception | AssertionError failure) {
      question.get("rows").forEach(row -> values.add(failed(failure)));
    }
    return values;
  }

  private MethodHandle compile(String expression, JsonNode columns) {
    var nulls = new StringJoiner(", ", "SELECT " + expression + " FROM (SELECT ", ")");
    var fields = new ArrayList<DataTypes.Field>();
    for (var column : columns.properties()) {
      var type = column.getValue().asText();
      nulls.add("CAST(NULL AS " + type + ") AS " + column.getKey());
      var known = types.computeIfAbsent(type, name -> typeOf("SELECT CAST(NULL AS " + name + ")"));
      fields.add(DataTypes.FIELD(column.getKey(), known));
    }
    var type = typeOf(nulls.toString()).nullable();
    var evaluator =
        compiler.createEvaluator(expression, type, fields.toArray(DataTypes.Field[]::new));
    return evaluator.open(new FunctionContext(null, Evaluator.class.getClassLoader(), null));
  }

  private DataType typeOf(String query) {
    return tables.sqlQuery(query).getResolvedSchema().getColumnDataTypes().get(0);
  }

  private static Object argument(JsonNode value, String type) {
    if (value.isNull()) {
      return null;
    }
    return switch (type.replaceAll("\\(.*", "")) {
      case "BOOLEAN" -> value.asBoolean();
      case "INT" -> value.asInt();
      case "BIGINT" -> value.asLong();
      case "DECIMAL" -> new BigDecimal(value.asText());
      case "DOUBLE" -> value.asDouble();
      case "DATE" -> LocalDate.parse(value.asText());
      case "TIMESTAMP" -> LocalDateTime.parse(value.asText().replace(' ', 'T'));
      case "ARRAY<STRING>" -> JSON.convertValue(value, String[].class);
      default -> value.asText();
    };
  }

  private static Object plain(Object value) {
    if (value instanceof LocalDateTime time) {
      return plain(time.toInstant(ZoneOffset.UTC));
    } else if (value instanceof Instant time) {
      return time.toString().replaceAll("(:\\d\\d)Z", "$1.000Z");
    } else if (value instanceof LocalDate date) {
      return date.toString();
    }
    return value;
  }

  private static Object failed(Throwable failure) {
    var cause = failure.getCause();
    return cause == null ? Map.of("failed", failure.toString()) : failed(cause);
  }
}

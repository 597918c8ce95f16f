//! Statements, and EXPLAIN.

use serde_json::{Value, json};

use super::{World, sql};
use crate::plan::spec::OutputKind;
use crate::plan::sql::{
    Insert, InsertPlan, ScriptQuery, Statement, Table, describe_table, explain, parse_script,
    table_definition,
};
use crate::plan::{Faults, PlanLimits, compile, read_stream_settings};
use crate::time::{ClockTime, Timestamp};

const KAFKA: &str =
    "'connector' = 'kafka', 'topic' = 't', 'properties.bootstrap.servers' = 'a:1,b:2'";

fn only(script: &str) -> Statement {
    parse_script(script).unwrap_or_else(|faults| panic!("{script}: {faults}")).pop().unwrap()
}

fn table_over(base: Table, script: &str) -> (Table, Vec<String>) {
    let Statement::CreateTable(create) = only(script) else { panic!("{script}") };
    create.table(base).unwrap()
}

fn table(script: &str) -> Table {
    table_over(Table::default(), script).0
}

fn settings(table: &Table) -> Value {
    serde_json::to_value(&table.settings).unwrap()
}

fn plan_insert(definition: &str, script: &str) -> Result<InsertPlan, Faults> {
    let Statement::Insert(inserts) = only(script) else { panic!("{script}") };
    inserts[0].plan(&table(definition), &World::new(), &PlanLimits::default())
}

#[test]
fn a_script_is_split_into_its_statements() {
    let script = "-- é;\nDROP TABLE IF EXISTS a.b; DROP TEMPORARY VIEW v;;\nCREATE OR REPLACE VIEW v AS SELECT 'é;'\n FROM s ;\
                  EXPLAIN SELECT k FROM s;\n(SELECT k FROM s)";
    let query = |sql: &str, line, column| ScriptQuery {
        sql: sql.to_owned(),
        line,
        column,
        rest: Box::default(),
    };
    let view = query("SELECT 'é;'\n FROM s", 3, 29);
    assert_eq!(
        parse_script(script).unwrap(),
        [
            Statement::DropTable { name: "a.b".to_owned(), if_exists: true },
            Statement::DropView { name: "v".to_owned(), if_exists: false },
            Statement::CreateView {
                name: "v".to_owned(),
                query: view,
                or_replace: true,
                if_not_exists: false,
                is_temporary: false,
            },
            Statement::Explain(query("SELECT k FROM s", 4, 18)),
            Statement::Select(query("(SELECT k FROM s)", 5, 1)),
        ]
    );
}

#[test]
fn both_kinds_of_statement_set_gather_their_inserts() {
    let inserts = "INSERT INTO a SELECT k FROM s; INSERT INTO b (x) (SELECT k FROM s);";
    for begin in ["BEGIN STATEMENT SET;", "EXECUTE STATEMENT SET BEGIN"] {
        let Statement::Insert(set) = only(&format!("{begin} {inserts} END")) else { panic!() };
        let parts = |it: &Insert| (it.table.clone(), it.columns.is_some());
        assert_eq!(
            Vec::from_iter(set.iter().map(parts)),
            [("a".into(), false), ("b".into(), true)]
        );
    }
}

#[test]
fn create_table_gives_a_streams_settings() {
    let cases = [
        ("ts - INTERVAL '5' SECOND)", json!({"strategy": "bounded", "delay": "5s"})),
        ("ts)", json!({"strategy": "monotonous"})),
        (
            "SOURCE_WATERMARK()) WITH ('scan.watermark.alignment.max-drift' = '1min')",
            json!({"strategy": "source", "max_drift": "1min"}),
        ),
    ];
    for (rest, watermark) in cases {
        let script = format!(
            "CREATE TABLE t (`user` STRING NOT NULL, ts TIMESTAMP_LTZ(3), WATERMARK FOR ts AS {rest}"
        );
        let settings = json!({"time": {"field": "ts"}, "watermark": watermark, "columns": [
            {"name": "user", "type": "STRING", "not_null": true}, {"name": "ts", "type": "TIMESTAMP_LTZ(3)"}]});
        assert_eq!(table(&script).settings, read_stream_settings(&settings).unwrap());
    }
}

const WHOLE: &str = "CREATE TEMPORARY TABLE t (
    WATERMARK FOR ts AS (ts - INTERVAL '1.5' SECOND),
    Id BIGINT COMMENT 'it''s unique',
    ts AS COALESCE(r.at, sent) -- or else arrival
    , r ROW<at TIMESTAMP(3), tags MAP<STRING, ARRAY<INT>>>,
    sent TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL,
    CONSTRAINT one PRIMARY KEY (id) NOT ENFORCED
) COMMENT 'all' WITH ('retention.max-bytes' = '2 KB', 'format' = 'debezium-json')";

#[test]
fn a_table_has_all_kinds_of_column_and_is_shown_so_that_it_reads_back() {
    let whole = table(WHOLE);
    let expected = json!({
        "columns": [
            {"name": "Id", "type": "BIGINT", "comment": "it's unique"},
            {"name": "ts", "expr": "COALESCE(r.at, sent)"},
            {"name": "r", "type": "ROW<`at` TIMESTAMP(3), `tags` MAP<STRING, ARRAY<INT>>>"},
            {"name": "sent", "type": "TIMESTAMP_LTZ(3)", "metadata": "timestamp", "virtual": true},
        ],
        "time": {"field": "ts"}, "watermark": {"strategy": "bounded", "delay": "1s500ms"},
        "primary_key": ["Id"], "change_format": "debezium", "comment": "all", "retention": {"max_bytes": 2048},
    });
    assert_eq!(settings(&whole), expected);
    assert_eq!(table(&table_definition("t", &whole)), whole);
    let described = describe_table(&whole.settings);
    assert_eq!(described[0][2..4], [("null", json!(false)), ("key", json!("PRI(Id)"))]);
    assert_eq!(described[1][5], ("watermark", json!("`ts` - INTERVAL '1.500' SECOND")));
}

#[test]
fn like_takes_over_what_is_not_excluded() {
    let like =
        |rest: &str| settings(&table_over(table(WHOLE), &format!("CREATE TABLE u {rest}")).0);
    let all = like("(more INT) LIKE t");
    assert_eq!((&all["columns"][4]["name"], &all["primary_key"]), (&json!("more"), &json!(["Id"])));
    assert_eq!(like("LIKE t (EXCLUDING OPTIONS)")["retention"], Value::Null);
    let bare = like("LIKE t (EXCLUDING ALL INCLUDING METADATA)");
    assert_eq!((bare.as_object().unwrap().len(), &bare["columns"][2]["name"]), (1, &json!("sent")));
    let replaced = like("(WATERMARK FOR sent AS sent) LIKE t (OVERWRITING WATERMARKS)");
    assert_eq!(replaced["time"], json!({"field": "sent"}));
}

#[test]
fn alter_table_adds_columns_and_sets_options() {
    let alter = |rest: &str| {
        let Statement::AlterTable(alter) = only(&format!("ALTER TABLE t {rest}")) else { panic!() };
        alter.apply(table(WHOLE).settings).map(|it| serde_json::to_value(it).unwrap())
    };
    assert_eq!(alter("ADD (a INT FIRST, b AS a + 1 AFTER id)").unwrap()["columns"][2]["name"], "b");
    assert_eq!(alter("ADD COLUMN c STRING").unwrap()["columns"][4]["name"], "c");
    let retention = alter("SET ('retention.max-age' = '7 d')").unwrap()["retention"].take();
    assert_eq!(retention, json!({"max_age": "7 d", "max_bytes": 2048}));
    assert_eq!(alter("RESET ('retention.max-bytes')").unwrap()["retention"], json!({}));
    for (rest, cause) in [
        ("ADD ID INT", "column 19: `ID` is declared twice"),
        ("ADD PRIMARY KEY (id) NOT ENFORCED", "one PRIMARY KEY"),
        (
            "SET ('retention' = '1d')",
            "column 20: ALTER TABLE cannot change 'retention': use 'retention.max-age'",
        ),
    ] {
        let error = alter(rest).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn kafkas_options_become_a_source_and_a_sink_and_the_password_is_not_shown() {
    let script = format!(
        "CREATE TABLE t (k STRING PRIMARY KEY NOT ENFORCED) WITH ({}, 'key.format' = 'raw',
        'value.format' = 'json', 'properties.group.id' = 'g', 'scan.startup.mode' = 'latest-offset',
        'properties.security.protocol' = 'SASL_SSL', 'properties.sasl.mechanism' = 'SCRAM-SHA-512',
        'properties.sasl.jaas.config' = 'Login required username=\"a=b\" password=\"op\\\"en\";')",
        KAFKA.replace("'kafka'", "'upsert-kafka'")
    );
    let (table, notes) = table_over(Table::default(), &script);
    assert_eq!(notes, ["these options have no effect here: 'properties.group.id'"]);
    let connector = table.connector.as_ref().unwrap();
    let security = json!({"protocol": "sasl_ssl", "mechanism": "scram_sha_512", "username": "a=b", "password": "op\"en"});
    let shared =
        json!({"type": "kafka", "topic": "t", "brokers": ["a:1", "b:2"], "security": security});
    let source = connector.source("t", &table.settings).unwrap();
    assert_eq!(source, super::with(shared.clone(), &json!({"stream": "t", "start": "latest"})));
    let own = json!({"from": "queries.q", "format": "bare", "key_fields": ["k"], "raw_key": true});
    assert_eq!(connector.sink("q", &table.settings, &source).unwrap(), super::with(shared, &own));
    assert!(!format!("{} {table:?}", table_definition("t", &table)).contains("op\\"));
}

#[test]
fn set_holds_for_the_queries_that_follow_it() {
    let script = "SELECT k FROM s; SET 'table.local-time-zone' = 'GMT+08:00'; SET table.exec.state.ttl = 60000;
        EXPLAIN SELECT k, COUNT(*) FROM s GROUP BY k; EXPLAIN SELECT k FROM s; RESET; SELECT k FROM s";
    let specs = parse_script(script).unwrap().into_iter().filter_map(|statement| match statement {
        Statement::Select(query) | Statement::Explain(query) => {
            let spec = query.view_spec(&World::new(), &PlanLimits::default());
            Some(json!([spec.timezone, spec.state_ttl]))
        }
        _ => None,
    });
    let expected = json!([[null, null], ["Etc/GMT-8", "1m"], ["Etc/GMT-8", null], [null, null]]);
    assert_eq!(Value::from_iter(specs), expected);
    assert!(matches!(
        only("SET 'parallelism.default' = '4'"),
        Statement::Set { note: Some(_), .. }
    ));
}

#[test]
fn an_insert_names_casts_and_keys_its_rows() {
    let plain = "CREATE TABLE t (a STRING, pt AS PROCTIME(), n INT NOT NULL)";
    let plan = plan_insert(plain, "INSERT INTO t SELECT k, v FROM s").unwrap();
    let columns = json!([{"name": "a", "type": "STRING"}, {"name": "n", "type": "INT"}]);
    assert_eq!(json!(plan.spec), json!({"sql": "SELECT k, v FROM s", "columns": columns}));

    let plan =
        plan_insert(plain, "INSERT INTO t SELECT UPPER(k), COUNT(*) FROM s GROUP BY UPPER(k)")
            .unwrap();
    assert_eq!(plan.missing_key, Some(vec!["a".to_owned()]));
    assert_eq!(World::new().accept(&json!(plan.spec)).plan.output.key.as_ref().unwrap()[0], "a");

    let files = format!("{plain} WITH ('connector' = 'filesystem', 'path' = 'out')");
    for (definition, rest, cause) in [
        (
            plain,
            "SELECT k FROM s",
            "column 15: the query gives 1 column, but must give one for each of `a`, `n`",
        ),
        (plain, "(a) SELECT k FROM s", "`n` cannot be NULL"),
        (plain, "(n, pt) SELECT k, v FROM s", "column 19: `pt` is computed"),
        (plain, "(n, n) SELECT k, v FROM s", "no name of its own"),
        (plain, "SELECT MAX(k), COUNT(*) FROM s", "PRIMARY KEY"),
        (&files, "SELECT k, COUNT(*) FROM s GROUP BY k", "can only add rows"),
    ] {
        let faults =
            plan_insert(definition, &format!("INSERT INTO t {rest}")).err().unwrap().to_string();
        assert!(faults.contains(cause), "{faults}");
    }
}

#[test]
fn values_become_events() {
    let script = "SET TIME ZONE 'Asia/Tokyo';
        INSERT INTO t VALUES (1 + 1, '2024-01-01 09:00', DATE '2024-01-02', ROW(1, 2.5), ARRAY[ROW(7)])";
    let Statement::InsertValues { insert, timezone } = only(script) else { panic!() };
    let table = table(
        "CREATE TABLE t (a STRING, b TIMESTAMP, c DATE, d ROW<x INT, y DOUBLE>, e ARRAY<ROW<z INT>>)",
    );
    let events = insert.events(&table, timezone.as_deref(), ClockTime(Timestamp::EPOCH)).unwrap();
    let expected = r#"{"a":"2","b":"2024-01-01T00:00:00.000Z","c":"2024-01-02","d":{"x":1,"y":2.5},"e":[{"z":7}]}"#;
    assert_eq!(Vec::from_iter(events), [Ok(expected.to_owned())]);
}

#[test]
fn a_views_column_list_names_its_rows_and_their_key() {
    let script = "CREATE VIEW v (who, n) AS SELECT k, COUNT(*) FROM s GROUP BY k";
    let Statement::CreateView { query, .. } = only(script) else { panic!() };
    let checked = query.compile(&World::new(), &PlanLimits::default()).unwrap();
    assert_eq!(explain(&checked).columns, ["who", "n"]);
    assert_eq!(checked.plan.output.key, Some(vec!["who".to_owned()]));
}

/// `^` marks the place.
#[test]
fn statements_are_refused_by_name_and_place() {
    let with = |options: &str| format!("CREATE TABLE t (k INT) WITH ({options})");
    let options = [
        (with("'rows-per-second' = '1', ^'connector' = 'datagen'"), "the connector 'datagen'"),
        (with(&format!("{KAFKA}, ^'format' = 'avro'")), "the format 'avro'"),
        (with(&format!("{KAFKA}, ^'scan.startup.mode' = 'timestamp'")), "'timestamp' is not"),
        (with(&format!("{KAFKA}, ^'sink.delivery-guarantee' = 'exactly-once'")), "'at-least-once'"),
        (with(&format!("{KAFKA}, ^'path' = 'in'")), "the option 'path'"),
        (with(&format!("{KAFKA}, ^'properties.sasl.jaas.config' = 'a'hidden'b'")), "single quotes"),
        (with("^'connector' = 'upsert-kafka'"), "PRIMARY KEY"),
        (with("'connector' = 'filesystem', ^'path' = 's3://hidden/b'"), "s3://"),
    ];
    let statements = [
        ("^DELETE FROM t", "DELETE FROM is not supported"),
        ("CREATE TEMPORARY SYSTEM FUNCTION ^f AS 'a.B'", "a class or a JAR is not supported"),
        ("DROP VIEW v;\n  ^USE CATALOG c", "USE CATALOG is not"),
        ("INSERT ^OVERWRITE t SELECT k FROM s", "INSERT OVERWRITE is not"),
        ("INSERT INTO t ^PARTITION (d = 'x') SELECT k FROM s", "PARTITION is not"),
        ("^BEGIN STATEMENT SET; INSERT INTO t SELECT k FROM s", "no end"),
        ("BEGIN STATEMENT SET; ^SELECT k FROM s; END", "only INSERT"),
        ("ALTER TABLE t ^RENAME TO u", "RENAME is not"),
        ("SHOW ^CATALOGS", "SHOW CATALOGS is not"),
        ("EXPLAIN ^CHANGELOG_MODE SELECT k FROM s", "EXPLAIN CHANGELOG_MODE is not"),
        ("SET ^'execution.runtime-mode' = 'batch'", "only 'streaming'"),
        ("SET ^'table.exec.sink.not-null-enforcer' = 'drop'", "not-null-enforcer' is not"),
        ("SET 'table.local-time-zone' = ^'Mars'", "unknown time zone"),
        (
            "CREATE TABLE ^t (k INT) WITH ('scan.watermark.idle-timeout' = '1m')",
            "needs a watermark",
        ),
        ("CREATE TABLE t (k INT, ^UNIQUE (k))", "UNIQUE is not"),
        ("CREATE TABLE t (k INT ^DEFAULT 1)", "DEFAULT is not"),
        ("CREATE TABLE t (k INT, c AS k + ^j)", "`j` is no column"),
        ("CREATE TABLE t (h MAP<STRING, BYTES> METADATA FROM ^'headers')", "'headers' is not"),
        ("CREATE TABLE t (k INT) ^DISTRIBUTED BY (k)", "DISTRIBUTED is not"),
        ("CREATE TABLE t (at TIMESTAMP, WATERMARK FOR ^ts AS ts)", "no column"),
        (
            "CREATE TABLE t (ts TIMESTAMP, WATERMARK FOR ts AS ^ts + INTERVAL '1' DAY)",
            "this watermark",
        ),
        ("CREATE TABLE ^queries.t (k INT)", "`queries.`"),
        ("DROP TABLE t ^CASCADE", "`CASCADE` is not"),
        ("DROP VIEW ^`a b`", "valid name"),
        ("DROP ^/*+ OPTIONS('scan.watermark.idle-timeout' = '1m') */ VIEW v", "applies to nothing"),
    ];
    for (marked, cause) in
        statements.map(|(it, cause)| (it.to_owned(), cause)).into_iter().chain(options)
    {
        let before = marked.split('^').next().unwrap();
        let (line, column) =
            (before.split('\n').count(), before.rsplit('\n').next().unwrap().len() + 1);
        let faults = parse_script(&marked.replace('^', "")).unwrap_err().to_string();
        let is_placed = faults.contains(&format!("line {line}, column {column}: "));
        assert!(
            is_placed && faults.contains(cause) && !faults.contains("hidden"),
            "{marked}: {faults}"
        );
    }
    assert!(parse_script(" ; -- nothing").unwrap_err().to_string().contains("is empty"));
    assert_eq!(parse_script("DROP; SELECT k FROM s; SELECT FROM WHERE (").unwrap_err().0.len(), 2);
}

#[test]
fn a_view_of_a_running_aggregate_updates_and_its_faults_point_into_the_script() {
    let (world, limits) = (World::new(), PlanLimits::default());
    let statements =
        parse_script("\nEXPLAIN SELECT COUNT(*) FROM s; EXPLAIN SELECT nope(k) FROM s").unwrap();
    let [Statement::Explain(running), Statement::Explain(faulty)] = &statements[..] else {
        panic!("{statements:?}");
    };
    assert_eq!(running.view_spec(&world, &limits).output, Some(OutputKind::Update));
    let fault = &faulty.locate(compile(&faulty.spec(), &world, &limits).unwrap_err()).0[0];
    assert_eq!((fault.line, fault.column), (Some(2), Some(48)));
}

#[test]
fn a_setting_has_views_repaired_and_is_a_fault_in_one_that_cannot_be() {
    let (world, limits) = (World::new(), PlanLimits::default());
    let script = "SET 'repair.every' = '60 min';\nEXPLAIN SELECT k FROM s;\n\
                  EXPLAIN SELECT k, CURRENT_WATERMARK(ts) AS w FROM s;\n\
                  RESET 'repair.every'; EXPLAIN SELECT k FROM s";
    let statements = parse_script(script).unwrap();
    let [_, Statement::Explain(asking), Statement::Explain(unfit), _, Statement::Explain(plain)] =
        &statements[..]
    else {
        panic!("{statements:?}");
    };
    let spec = asking.view_spec(&world, &limits);
    let definition = crate::plan::sql::view_definition("v", &spec).unwrap();
    assert!(definition.starts_with("SET 'repair.every' = '1h';\n"), "{definition}");
    assert_eq!((asking.spec().repair, plain.view_spec(&world, &limits).repair), (None, None));
    let faults = unfit.compile(&world, &limits).unwrap_err();
    assert!(faults.to_string().contains("cannot be repaired"), "{faults}");
    assert_eq!(faults.0[0].line, Some(3));
}

#[test]
fn explain_gives_steps_columns_state_and_watermark() {
    let text = "SELECT k, SUM(v) AS total FROM HOP[s] WHERE v > 0 GROUP BY [window], k ORDER BY total DESC LIMIT 3";
    let expected = "\
Steps:
  1. read stream s (ts, v, k); time ts; watermark 5s behind the highest time
  2. filter step 1 by 1 condition
  3. aggregate step 2 in windows of 5m sliding by 1m, with 1 key and 1 aggregate; then rank and keep the first 3
Columns: k, total
State:
  step 3: aggregates for each window and key, until the watermark reaches the window's end
The output carries a watermark.";
    let world = World::new();
    assert_eq!(explain(&world.accept(&sql(text))).to_string(), expected);
    assert!(!explain(&world.queries["totals"]).has_watermark);
}

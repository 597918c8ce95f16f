//! Statements, and EXPLAIN.

use serde_json::json;

use super::{World, sql};
use crate::plan::spec::OutputKind;
use crate::plan::sql::{ScriptQuery, Statement, explain, parse_script};
use crate::plan::{PlanLimits, compile, read_stream_settings};

#[test]
fn a_script_is_split_into_its_statements() {
    let script = "-- é;\nDROP TABLE IF EXISTS a.b; DROP VIEW v;;\nCREATE OR REPLACE VIEW v AS SELECT 'é;'\n FROM s ;\
                  EXPLAIN SELECT k FROM s;\n(SELECT k FROM s)";
    let query = |sql: &str, line, column| ScriptQuery { sql: sql.to_owned(), line, column };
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
                if_not_exists: false
            },
            Statement::Explain(query("SELECT k FROM s", 4, 18)),
            Statement::Select(query("(SELECT k FROM s)", 5, 1)),
        ]
    );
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
        let settings = Box::new(read_stream_settings(&settings).unwrap());
        let expected =
            Statement::CreateTable { name: "t".to_owned(), settings, if_not_exists: false };
        assert_eq!(parse_script(&script).unwrap(), [expected]);
    }
}

#[test]
fn statements_are_refused_by_name() {
    for (script, cause) in [
        (" ; -- nothing", "is empty"),
        ("INSERT INTO t SELECT * FROM s", "`INSERT INTO`"),
        ("CREATE TEMPORARY VIEW v AS SELECT k FROM s", "`CREATE TEMPORARY`"),
        (
            "CREATE TABLE t (k INT) WITH ('connector' = 'kafka')",
            "column 30: the option 'connector'",
        ),
        ("CREATE TABLE t (k INT) WITH ('scan.watermark.idle-timeout' = '1m')", "needs a watermark"),
        ("CREATE TABLE t (k INT, PRIMARY KEY (k) NOT ENFORCED)", "constraint"),
        ("CREATE TABLE t (k AS PROCTIME())", "computed"),
        ("CREATE TABLE t (k INT METADATA)", "METADATA"),
        ("CREATE TABLE t (at TIMESTAMP, WATERMARK FOR ts AS ts)", "no column"),
        (
            "CREATE TABLE t (ts TIMESTAMP, WATERMARK FOR ts AS ts + INTERVAL '1' DAY)",
            "this watermark",
        ),
        ("CREATE TABLE queries.t (k INT)", "`queries.`"),
        ("DROP TABLE t CASCADE", "CASCADE"),
        ("DROP VIEW `a b`", "valid name"),
        ("DROP /*+ OPTIONS('scan.watermark.idle-timeout' = '1m') */ VIEW v", "applies to nothing"),
    ] {
        let faults = parse_script(script).unwrap_err().to_string();
        assert!(faults.contains(cause), "{script}: {faults}");
    }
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

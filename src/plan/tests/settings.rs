//! Which time, watermark and columns a source ends up with.

use serde_json::{Value, json};

use super::{World, sql, with};
use crate::expr::{DataType, Value as Field};
use crate::plan::{self, Emit, SourceColumn, Step, Strategy, read_stream_settings};
use crate::time::Duration;

fn bounded(seconds: i64) -> Strategy {
    Strategy::Bounded { delay: Duration::from_seconds(seconds) }
}

#[test]
fn the_most_specific_setting_wins() {
    let spec = json!({
        "sql": "SELECT k FROM a UNION ALL SELECT k FROM b UNION ALL SELECT k FROM c
                /*+ OPTIONS('scan.watermark.idle-timeout'='1min', 'scan.watermark.emit.strategy'='on-periodic') */",
        "watermark": {"idle_timeout": "10s"},
        "sources": {"b": {"time": {"field": "at"}, "watermark": {"delay": "2s"}}},
    });
    let plan = World::new().accept(&spec).plan;
    let found = plan.sources.iter().map(|source| {
        let rule = &source.watermark;
        (source.time_label.as_str(), rule.strategy.clone(), rule.idle_timeout, rule.emit)
    });
    let seconds = |count| Some(Duration::from_seconds(count));
    assert_eq!(
        found.collect::<Vec<_>>(),
        [
            ("ts", bounded(5), seconds(10), Emit::PerEvent),
            ("at", bounded(2), None, Emit::PerEvent),
            ("ts", bounded(5), seconds(60), Emit::Periodic(Duration::from_millis(200))),
        ]
    );
}

/// What the first column of the result reads, in a query with no step but its scan.
fn first_column(world: &World, spec: &Value) -> SourceColumn {
    let plan = world.accept(spec).plan;
    plan.sources[0].columns[plan.output.columns[0].1].clone()
}

#[test]
fn the_time_field_is_a_timestamp_in_sql_and_as_spelled_in_json() {
    let world = World::new();
    let spelled = SourceColumn::Field { name: "ts".to_owned(), declared: None };
    assert_eq!(first_column(&world, &json!({"from": "s", "select": {"t": "ts"}})), spelled);
    assert_eq!(first_column(&world, &sql("SELECT TS FROM s")), SourceColumn::EventTime);
    let nested = with(sql("SELECT s.meta.at FROM s"), &json!({"time": {"field": "meta.at"}}));
    assert_eq!(first_column(&world, &nested), SourceColumn::EventTime);
}

#[test]
fn a_window_names_the_time_field_if_nothing_else_does() {
    let text = "WITH t AS (SELECT at FROM bare) SELECT MIN(at) FROM t GROUP BY window(at, '1m')";
    let (world, watermark) = (World::new(), json!({"watermark": {"delay": "1s"}}));
    let inferred = with(sql(text), &watermark);
    let named = with(inferred.clone(), &json!({"time": {"field": "at"}}));
    assert_eq!(world.accept(&inferred), world.accept(&named));
}

#[test]
fn another_querys_timestamps_are_timestamps_again() {
    let spec = json!({"from": "queries.minutes", "select": {"t": "latest"}});
    let world = World::new();
    let declared = Some(DataType::Timestamp);
    assert_eq!(
        first_column(&world, &spec),
        SourceColumn::Field { name: "latest".to_owned(), declared }
    );
    let rule = &world.accept(&spec).plan.sources[0].watermark;
    assert_eq!((&rule.strategy, rule.max_future), (&Strategy::Carried, None));
}

#[test]
fn dedupe_follows_the_filter_and_remembers_for_a_day_unless_windows_hold_its_events() {
    let window = json!({"type": "tumbling", "size": "1m"});
    for (window, field, seconds) in
        [(&window, "ts", 5), (&window, "_append_time", 86_400), (&json!(null), "ts", 86_400)]
    {
        let spec = json!({
            "from": "s", "time": {"field": field}, "where": "v > 0", "dedupe": ["id"], "window": window
        });
        let plan = World::new().accept(&spec).plan;
        let [Step::Scan { .. }, Step::Filter { .. }, Step::Dedupe(plan::Dedupe { within, .. }), ..] =
            &plan.steps[..]
        else {
            panic!("{plan:?}");
        };
        assert_eq!(*within, Duration::from_seconds(seconds), "{spec}");
    }
}

#[test]
fn declared_columns_are_checked_and_cast() {
    let settings = json!({"time": {"field": "ts", "format": "epoch_ms"}, "columns": [
        {"name": "price", "type": "DECIMAL(5, 2)", "not_null": true}, {"name": "ts", "type": "TIMESTAMP(3)"}]});
    let columns = read_stream_settings(&settings).unwrap().check().unwrap().columns;
    for (column, json, passes) in [
        (0, "1.5", true),
        (0, "null", false),
        (0, "\"x\"", false),
        (1, "5", true),
        (1, "true", false),
    ] {
        assert_eq!(columns[column].objection(&Field::from_json(json)).is_none(), passes, "{json}");
    }

    let mut world = World::new();
    world.add_stream("typed", settings);
    let declared = Some(DataType::Decimal { precision: 5, scale: 2 });
    let price = SourceColumn::Field { name: "price".to_owned(), declared };
    assert_eq!(first_column(&world, &sql("SELECT * FROM typed")), price);
    assert!(!world.accept(&sql("SELECT * FROM typed")).has_other_columns);
    assert!(world.accept(&sql("SELECT prise FROM typed")).warnings[0].contains("`price`"));
    let grouped = sql(
        "SELECT window.start, COUNT(*) n FROM typed GROUP BY window(ts, '1m'), price * 2 HAVING n > 1",
    );
    let warnings = world.accept(&with(grouped, &json!({"output": "complete"}))).warnings;
    assert!(matches!(&warnings[..], [only] if only.contains("only grows")), "{warnings:?}");
}

#[test]
fn what_a_declared_array_or_map_holds_is_checked_but_no_length_or_precision() {
    let declare = |kind| {
        let settings = json!({"columns": [{"name": "c", "type": kind}]});
        read_stream_settings(&settings).unwrap().check().map(|mut rules| rules.columns.remove(0))
    };
    for (kind, json, passes) in [
        ("ARRAY<INT>", "[1, null]", true),
        ("ARRAY<INT>", r#"[1, "x"]"#, false),
        ("INT ARRAY", "[[1]]", false),
        ("ARRAY<ROW>", r#"[{"a": 1}]"#, true),
        ("MAP<STRING, ARRAY<TINYINT>>", r#"{"a": 0, "a": [127]}"#, true),
        ("MAP<STRING, ARRAY<TINYINT>>", r#"{"a": [1], "b": [128]}"#, false),
        ("VARCHAR(2)", r#""long""#, true),
        ("TIMESTAMP(0)", r#""2024-01-01T00:00:00.123Z""#, true),
    ] {
        let objection = declare(kind).unwrap().objection(&Field::from_json(json));
        assert_eq!(objection.is_none(), passes, "{json} as {kind}: {objection:?}");
    }
    for kind in ["ARRAY<BLOB>", "MAP<INT, INT>", "INT ARRAY[3]"] {
        assert!(declare(kind).unwrap_err().to_string().contains("not supported"), "{kind}");
    }
}

#[test]
fn a_size_may_have_a_unit() {
    let settings = read_stream_settings(&json!({"retention": {"max_bytes": "1GB"}})).unwrap();
    assert_eq!(json!(settings), json!({"retention": {"max_bytes": 1_000_000_000}}));
    let spec =
        json!({"from": "s", "retention": {"max_bytes": "2 KiB"}, "trigger": {"max_bytes": "1kb"}});
    let checked = World::new().accept(&spec);
    assert_eq!(
        (checked.retention.max_bytes, checked.plan.trigger.max_bytes),
        (Some(2048), Some(1000))
    );
    assert_eq!(plan::read_query_spec(&spec).unwrap(), serde_json::from_value(spec).unwrap());

    let refused = read_stream_settings(&json!({"retention": {"max_bytes": "much"}})).unwrap_err();
    assert!(
        refused.to_string().starts_with("retention.max_bytes: give a whole number"),
        "{refused}"
    );
}

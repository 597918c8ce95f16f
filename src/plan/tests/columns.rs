//! Declared types, computed columns, processing time and time zones.

use serde_json::{Value, json};

use super::{World, sql, with};
use crate::expr::{self, Scope};
use crate::plan::sql::{explain, parse_type};
use crate::plan::{ColumnKind, SourceColumn, Step, Strategy, read_stream_settings};
use crate::time::{ClockTime, Timestamp, Watermark};

fn world() -> World {
    let mut world = World::new();
    let columns = json!([
        {"name": "millis", "type": "BIGINT"},
        {"name": "bid", "type": "ROW<price DECIMAL(4, 1), seen TIMESTAMP(3), who ROW<id STRING>>"},
        {"name": "lines", "type": "ARRAY<ROW<sku STRING, pieces INT>>"},
        {"name": "shard", "type": "INT", "metadata": "partition"},
        {"name": "next", "expr": "shard + 1"},
        {"name": "ts", "expr": "TO_TIMESTAMP_LTZ(millis, 3)"},
        {"name": "pt", "expr": "PROCTIME()"},
    ]);
    let settings =
        json!({"columns": columns, "time": {"field": "ts"}, "watermark": {"delay": "1s"}});
    world.add_stream("a", settings);
    world
}

/// The row that a query of projections makes of one event, which arrived at the epoch.
fn row(world: &World, spec: &Value, event: &Value) -> Value {
    let (plan, text) = (world.accept(spec).plan, event.to_string());
    let now = ClockTime(Timestamp::EPOCH);
    let scope = Scope { watermark: Watermark::Unknown, now, bad_is_null: false };
    let source = &plan.sources[0];
    let mut row = Vec::from_iter(source.columns.iter().map(|column| match column {
        SourceColumn::Field { name, declared } => {
            let value = expr::json::member(&text, name).map(expr::Value::from_json);
            declared.iter().fold(value.unwrap_or_default(), |it, to| it.cast(to).unwrap())
        }
        SourceColumn::Partition => expr::Value::Text("bids-7".into()),
        SourceColumn::AppendTime => Timestamp::EPOCH.into(),
        _ => expr::Value::Null,
    }));
    if let Some(at) = source.columns.iter().position(|it| *it == SourceColumn::EventTime) {
        let time = source.time.eval(&row, &scope).unwrap().to_instant(&source.time_format);
        row[at] = time.map_or(expr::Value::Null, expr::Value::Time);
    }
    for step in &plan.steps {
        if let Step::Project(step) = step {
            row =
                step.columns.iter().map(|it| it.eval(&row, &scope).unwrap().into_owned()).collect();
        }
    }
    let value = |at: usize| serde_json::from_str::<Value>(&row[at].to_json()).unwrap();
    plan.output.columns.iter().map(|(_, at)| value(*at)).collect()
}

#[test]
fn types_are_spelled_so_that_they_read_back() {
    for (written, spelled) in [
        (
            "row(a int 'first', b array<row<c bytes not null>>)",
            "ROW<`a` INT, `b` ARRAY<ROW<`c` BYTES NOT NULL>>>",
        ),
        ("MAP<STRING, ARRAY<TIME(3)>> NOT NULL", "MAP<STRING, ARRAY<TIME(3)>>"),
        ("timestamp(3) with local time zone", "TIMESTAMP(3) WITH LOCAL TIME ZONE"),
        ("MULTISET<STRING> ARRAY", "MULTISET<STRING> ARRAY"),
        ("DOUBLE NULL", "DOUBLE"),
    ] {
        assert_eq!(parse_type(written).unwrap().spelled, spelled);
        assert_eq!(parse_type(spelled).unwrap().spelled, spelled);
    }
    for (written, cause) in [
        ("ROW<a INT, A INT>", "column 12: `A` is declared twice"),
        ("ARRAY<RAW('x', 'y')>", "column 7: the type RAW"),
        ("ARRAY<INT>>", "closes nothing"),
        (&"ROW<a INT, b ".repeat(40), "at most 32 deep"),
    ] {
        let error = parse_type(written).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_fields_of_a_row_are_checked() {
    let columns = json!([{"name": "r", "type": "ROW<a INT NOT NULL, b ARRAY<ROW<c DATE>>>"}]);
    let rules = read_stream_settings(&json!({"columns": columns})).unwrap().check().unwrap();
    for (value, cause) in [
        (r#"{"a": 1, "b": [{"c": "2024-01-01"}]}"#, None),
        (r#"{"other": true, "A": "2"}"#, None),
        (r#"{"a": 1, "b": [], "a": "x"}"#, Some("in `a`")),
        (r#"{"b": []}"#, Some("NOT NULL")),
        (r#"{"a": 1, "b": [{"c": "soon"}]}"#, Some("in `b`, within it, in `c`")),
    ] {
        let objection = rules.columns[0].objection(&expr::Value::from_json(value));
        assert_eq!(objection.is_some(), cause.is_some(), "{value}");
        assert!(objection.unwrap_or_default().contains(cause.unwrap_or_default()), "{value}");
    }
}

#[test]
fn computed_columns_and_the_fields_of_a_row_have_their_types() {
    let event = json!({"millis": 1000, "bid": {"price": "1.26", "seen": "2024-01-01 08:00", "who": {"id": 5}}});
    let select = sql("SELECT bid.price, a.bid.seen, bid.who.id, shard, next, ts, pt FROM a");
    let (second, epoch) = ("1970-01-01T00:00:01.000Z", "1970-01-01T00:00:00.000Z");
    let expected = json!([1.3, "2024-01-01T08:00:00.000Z", "5", 7, 8, second, epoch]);
    assert_eq!(row(&world(), &select, &event), expected);
    let all = explain(&world().accept(&sql("SELECT * FROM a"))).columns;
    assert_eq!(all, ["millis", "bid", "lines", "shard", "next", "ts", "pt"]);
    let warnings = world().accept(&sql("SELECT bid.prise FROM a")).warnings;
    assert_eq!(warnings, ["`prise` is not a field of `bid`; did you mean `price`?"]);
}

#[test]
fn a_computed_column_is_a_time_a_key_and_computed_after_other_conditions() {
    let world = world();
    world.accept(&sql("SELECT bid.who.id, MAX(next) FROM TUMBLE[a] GROUP BY [window], bid.who.id"));
    let spec =
        json!({"from": "a", "where": "millis > 0", "dedupe": ["next"], "select": {"n": "next"}});
    let steps = world.accept(&spec).plan.steps.clone();
    assert!(
        matches!(steps[..], [_, Step::Filter(_), Step::Dedupe(_), Step::Project(_)]),
        "{steps:?}"
    );
    let by_place = sql("SELECT x, y FROM a, UNNEST(lines) AS l (x, y)");
    let by_name = sql("SELECT sku AS x, pieces AS y FROM a, UNNEST(lines) AS l (sku, pieces)");
    assert_eq!(world.accept(&by_place).plan, world.accept(&by_name).plan);
}

#[test]
fn a_computed_column_reads_only_declared_fields() {
    for (expr, cause) in
        [("k + kk", "`kk` is no column"), ("c + 1", "computed too"), ("SUM(k)", "SUM")]
    {
        let columns = json!([{"name": "k", "type": "INT"}, {"name": "c", "expr": expr}]);
        let faults = read_stream_settings(&json!({"columns": columns}))
            .unwrap()
            .check()
            .unwrap_err()
            .to_string();
        assert!(faults.contains(cause), "{faults}");
    }
}

#[test]
fn a_window_by_processing_time_follows_the_clock() {
    let mut world = world();
    world.add_query("stamped", sql("SELECT k, ts, PROCTIME() AS pt FROM s"));
    assert_eq!(world.queries["stamped"].columns[2].kind, ColumnKind::ProcessingTime);
    let tumble = |table: &str| {
        format!(
            "SELECT COUNT(*) FROM TUMBLE({table}, DESCRIPTOR(pt), INTERVAL '1' MINUTE) GROUP BY [window]"
        )
    };
    for text in [
        tumble("TABLE a"),
        "SELECT TUMBLE_PROCTIME(pt, INTERVAL '1' MINUTE) FROM a GROUP BY TUMBLE(pt, INTERVAL '1' MINUTE)".into(),
        "SELECT k FROM a JOIN queries.stamped b ON a.millis = b.k AND a.pt BETWEEN b.pt - INTERVAL '1' HOUR AND b.pt".into(),
        tumble("TABLE queries.stamped"),
        tumble("(SELECT *, PROCTIME() AS pt FROM bare)"),
        tumble("(SELECT pt FROM a UNION ALL SELECT PROCTIME() FROM s)"),
        "SELECT MAX(ts), TUMBLE_END(PROCTIME(), INTERVAL '1' MINUTE) FROM s GROUP BY TUMBLE(PROCTIME(), INTERVAL '1' MINUTE)".into(),
    ] {
        let checked = world.accept(&sql(&text));
        assert_eq!(checked.warnings, [""; 0], "{text}");
        for source in &checked.plan.sources {
            assert!(matches!(source.watermark.strategy, Strategy::ProcessingTime { .. }), "{text}");
            assert_eq!(source.time_label, "_append_time");
        }
    }
    let mixed = tumble("(SELECT PROCTIME() AS pt FROM TUMBLE[s] GROUP BY [window])");
    assert!(world.refuse(&sql(&mixed)).to_string().contains("has both"));
}

#[test]
fn functions_follow_the_querys_zone() {
    // The night in which New York's clocks went forward.
    let event =
        json!({"ts": "2024-03-11T02:30:00Z", "local": "2024-03-10 08:00", "day": "2024-03-10"});
    for (value, expected) in [
        ("HOUR(ts)", json!(22)),
        ("HOUR(local)", json!(8)),
        ("DAYOFMONTH(day)", json!(10)),
        ("DAYOFMONTH(CAST(ts AS DATE))", json!(10)),
        ("CAST(CAST(ts AS DATE) AS STRING)", json!("2024-03-10")),
        ("CAST(DATE '2024-03-10' AS STRING)", json!("2024-03-10")),
        ("TRY_CAST('never' AS DATE)", json!(null)),
        ("DATE_FORMAT(ts, 'MM-dd HH:mm XXX')", json!("03-10 22:30 -04:00")),
        ("DATE_FORMAT(CAST(ts AS DATE), 'MM-dd')", json!("03-10")),
        ("FROM_UNIXTIME(0)", json!("1969-12-31 19:00:00")),
        ("FLOOR(ts TO DAY)", json!("2024-03-10T05:00:00.000Z")),
        ("CEIL(ts TO DAY)", json!("2024-03-11T04:00:00.000Z")),
        ("CAST(ts AS TIMESTAMP(3))", json!("2024-03-11T02:30:00.000Z")),
        ("CAST(local AS TIMESTAMP)", json!("2024-03-10T12:00:00.000Z")),
        ("EXTRACT(EPOCH FROM ts)", json!(1_710_124_200)),
        ("ts = TIMESTAMP '2024-03-10 22:30:00'", json!(true)),
        ("ts < '2024-03-11' AND ts < DATE '2024-03-11'", json!(true)),
        ("CAST(ts AS DATE) = '2024-03-10'", json!(true)),
        ("TIMESTAMPDIFF(DAY, DATE '2024-03-10', DATE '2024-03-11')", json!(1)),
        ("HOUR(CONVERT_TZ(local, 'UTC', 'Asia/Tokyo'))", json!(17)),
    ] {
        let spec =
            with(sql(&format!("SELECT {value} FROM s")), &json!({"timezone": "America/New_York"}));
        assert_eq!(row(&World::new(), &spec, &event)[0], expected, "{value}");
    }
}

#[test]
fn windows_follow_the_querys_zone() {
    for (zone, window, expected) in [
        (
            "Europe/Berlin",
            "TUMBLE(ts, INTERVAL '1' DAY)",
            "tumbling windows of 1d in Europe/Berlin",
        ),
        ("Europe/Berlin", "TUMBLE(ts, INTERVAL '24' HOUR)", "of 1d in Europe/Berlin"),
        ("Europe/Berlin", "TUMBLE(ts, INTERVAL '1' HOUR)", "tumbling windows of 1h,"),
        ("Asia/Kolkata", "TUMBLE(ts, INTERVAL '1' HOUR)", "of 1h offset by -30m"),
        ("Asia/Shanghai", "HOP(ts, INTERVAL '1' DAY, INTERVAL '7' DAY)", "offset by -8h"),
        ("Europe/Berlin", "TUMBLE(ts, INTERVAL '6' HOUR)", "of 6h in Europe/Berlin"),
        ("Europe/Berlin", "HOP(ts, INTERVAL '1' DAY, INTERVAL '7' DAY)", "1d in Europe/Berlin"),
        ("UTC", "TUMBLE(ts, INTERVAL '1' DAY, timezone => 'Asia/Tokyo')", "of 1d in Asia/Tokyo"),
        ("UTC", "TUMBLE(ts, INTERVAL '1' DAY, timezone => z)", "1d in the time zone of each row"),
        ("UTC", "TUMBLE(ts, INTERVAL '1' DAY, timezone => 'Mars')", "unknown time zone `Mars`"),
        ("UTC", "SESSION(ts, INTERVAL '1' DAY, timezone => z)", "does not take"),
    ] {
        let spec = sql(&format!("SELECT COUNT(*) FROM s GROUP BY {window}"));
        let compiled = World::new().compile(&with(spec, &json!({"timezone": zone})));
        let said = compiled.map_or_else(|faults| faults.to_string(), |it| explain(&it).to_string());
        assert!(said.contains(expected), "{said}");
    }
}

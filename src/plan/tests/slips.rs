//! What the declared types show can only give NULL, or reject every event.

use serde_json::{Value, json};

use super::{World, sql};

fn objections(spec: &Value) -> String {
    let mut world = World::new();
    let column = |(name, kind)| json!({"name": name, "type": kind});
    let columns = [("k", "STRING"), ("n", "INT"), ("ts", "TIMESTAMP(3)"), ("day", "DATE")];
    let (time, watermark) = (json!({"field": "ts"}), json!({"delay": "1s"}));
    let typed = json!({"columns": columns.map(column), "time": time, "watermark": watermark});
    world.add_stream("typed", typed);
    world.add_stream("own", json!({"columns": [column(("Window_Start", "STRING"))]}));
    world.accept(spec).objections.to_string()
}

#[test]
fn arithmetic_on_a_timestamp_is_refused_where_it_stands() {
    let cases = [
        ("ts + 1", 8),
        ("1 + ts", 12),
        ("n * (ts - n)", 13),
        ("-ts", 9),
        ("`day` + 1", 8),
        ("_timestamp / 2", 8),
    ];
    for (value, column) in cases {
        let said = objections(&sql(&format!("SELECT {value} AS x FROM typed")));
        let place = format!("sql, line 1, column {column}: a timestamp is not a number");
        assert!(said.starts_with(&place) && said.contains("INTERVAL"), "{value}: {said}");
    }
    let said = objections(&json!({"from": "typed", "where": "ts - 5 > n"}));
    assert!(said.starts_with("where, line 1, column 1: a timestamp"), "{said}");
}

#[test]
fn arithmetic_is_taken_where_the_value_may_be_a_number() {
    let specs = [
        sql("SELECT ts + INTERVAL '1' SECOND AS x, UNIX_MILLIS(ts) + n AS y FROM typed"),
        sql("SELECT ts + 1 AS x FROM bare"),
        json!({"from": "s", "select": {"x": "ts + 1"}}),
        json!({"from": "s", "select": {"x": "max(ts) - min(ts)"}, "output": "update"}),
    ];
    for spec in specs {
        assert_eq!(objections(&spec), "", "{spec}");
    }
}

#[test]
fn a_window_s_bound_needs_a_window_or_a_column() {
    let grouped = "SELECT window_end, count(*) AS n FROM typed GROUP BY window_end";
    let refused = [
        sql("SELECT window_start, k FROM typed"),
        json!({"sql": grouped, "output": "update"}),
        json!({"from": "typed", "select": {"start": "window_start"}}),
    ];
    for spec in refused {
        assert!(objections(&spec).contains("these rows have no window"), "{spec}");
    }
    let taken = [
        "SELECT `window_start` FROM typed",
        "SELECT window_start FROM own",
        "SELECT window_start FROM bare",
        "SELECT window_start FROM (SELECT k AS window_start FROM typed)",
        "SELECT window_start FROM queries.minutes",
        "SELECT window_start FROM TABLE(TUMBLE(TABLE typed, DESCRIPTOR(ts), INTERVAL '1' HOUR))",
    ];
    for text in taken {
        assert_eq!(objections(&sql(text)), "", "{text}");
    }
}

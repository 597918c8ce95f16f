//! Where windows of weeks lie, and what clauses can say of a window's bounds.

use serde_json::{Value, json};

use crate::support::{TestApp, count_per_page, each, with};

async fn preview(app: &TestApp, changes: Value) -> Value {
    app.post("/v1/preview", with(count_per_page(), changes)).await.expect(200)["rows"].take()
}

#[tokio::test]
async fn weeks_start_on_monday_and_days_count_from_1970() {
    let app = TestApp::start().await;
    app.set_clock("2024-02-01T00:00:00Z").await;
    // Friday, 5 January.
    app.click(&[("a", 1_704_456_000)]).await;
    let days = |rows: &Value| {
        let starts = each(rows, "/window/start");
        let starts = starts.as_array().unwrap().iter();
        Vec::from_iter(starts.map(|start| &start.as_str().unwrap()[5..10])).join(" ")
    };
    for (window, starts) in [
        (json!({"type": "tumbling", "size": "P1W"}), "01-01"),
        (json!({"type": "tumbling", "size": "7d"}), "01-04"),
        (json!({"type": "tumbling", "size": "2w"}), "01-01"),
        (json!({"type": "tumbling", "size": "2w", "timezone": "UTC"}), "01-01"),
        (json!({"type": "tumbling", "size": "1w", "offset": "-1d"}), "12-31"),
        (json!({"type": "sliding", "size": "14d", "slide": "1w"}), "12-25 01-01"),
        (json!({"type": "cumulative", "size": "1w", "step": "1d"}), "01-01 01-01 01-01"),
    ] {
        let window = json!({"window": window});
        assert_eq!(days(&preview(&app, window.clone()).await), starts, "{window}");
    }
    for grouped in [
        "TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' WEEK) GROUP BY window_start",
        "clicks GROUP BY TUMBLE(ts, INTERVAL '1' WEEK)",
        "clicks GROUP BY HOP(ts, INTERVAL '1' WEEK, INTERVAL '7' DAY)",
        "clicks GROUP BY window(ts, '1 week')",
    ] {
        let spec = json!({"sql": format!("SELECT count(*) FROM {grouped}"), "output": "complete"});
        assert_eq!(days(&app.post("/v1/preview", spec).await.expect(200)["rows"]), "01-01");
    }
}

#[tokio::test]
async fn bounds_are_read_for_each_event_as_with_a_table_function() {
    let app = TestApp::start().await;
    app.click(&[("a", 1), ("a", 8), ("b", 9), ("a", 12)]).await;
    let recent = "_event_time >= window_end - INTERVAL '3' SECOND";
    let data = "TABLE clicks, DESCRIPTOR(ts)";
    for (window, table) in [
        (json!({"type": "tumbling", "size": "10s"}), format!("TUMBLE({data}, '10s')")),
        (
            json!({"type": "sliding", "size": "10s", "slide": "5s"}),
            format!("HOP({data}, '5s', '10s')"),
        ),
        (
            json!({"type": "cumulative", "size": "20s", "step": "10s"}),
            format!("CUMULATE({data}, '10s', '20s')"),
        ),
        (
            json!({"type": "session", "gap": "3s"}),
            "SESSION(TABLE clicks PARTITION BY page, DESCRIPTOR(ts), '3s')".to_owned(),
        ),
    ] {
        let filtered = format!("count(*) FILTER (WHERE {recent})");
        for (clauses, n, rest) in [
            (json!({"select": {"n": filtered}}), &*filtered, String::new()),
            (json!({"select": {"n": "min(window_time)"}}), "min(window_time)", String::new()),
            (json!({"where": recent}), "count(*)", format!("WHERE {recent}")),
        ] {
            let found = preview(&app, with(json!({"window": window}), clauses)).await;
            let sql = format!(
                "SELECT page, {n} AS n FROM {table} {rest} GROUP BY window_start, window_end, page"
            );
            let as_sql =
                json!({"sql": sql, "from": null, "window": null, "group_by": null, "select": null});
            assert_ne!(found, json!([]), "{sql}");
            assert_eq!(found, preview(&app, as_sql).await, "{sql}");
        }
    }
    let keyed = preview(&app, json!({"group_by": ["window_start", recent]})).await;
    assert_eq!(each(&keyed, "/row/n"), json!([1, 2, 1]));
    assert_eq!(each(&keyed, "/row/window_start"), each(&keyed, "/window/start"));
    let raw =
        preview(&app, json!({"where": recent, "group_by": null, "select": {"t": "ts"}})).await;
    assert_eq!(each(&raw, "/row/t"), json!([8, 9]));
    let spark = "SELECT max(window.end) AS n FROM clicks GROUP BY window(ts, '1m')";
    let spark =
        json!({"sql": spark, "from": null, "window": null, "group_by": null, "select": null});
    assert_eq!(each(&preview(&app, spark).await, "/row/n"), json!(["1970-01-01T00:01:00.000Z"]));
}

#[tokio::test]
async fn a_bound_in_an_aggregate_loses_no_late_event_that_the_query_takes() {
    let app = TestApp::start().await;
    app.click(&[("a", 1), ("a", 12), ("a", 2)]).await;
    for patience in [json!({"allowed_lateness": "5s"}), json!({"output": "complete"})] {
        let counted = with(json!({"select": {"n": "count(window_end)"}}), patience.clone());
        assert_eq!(preview(&app, counted).await, preview(&app, patience).await);
    }
}

#[tokio::test]
async fn a_bound_is_refused_where_there_is_none_and_backticks_name_a_field() {
    let app = TestApp::start().await;
    let latest = json!({"n": "max(window_end)"});
    for (changes, cause) in [
        (json!({"dedupe": ["window_start", "page"]}), "before windows are made"),
        (json!({"window": {"type": "session", "gap_expr": "SECOND(window_end)"}}), "the gap"),
        (json!({"window": {"type": "count", "size": 2}, "select": latest}), "count window"),
        (
            json!({"window": {"type": "session", "gap": "1s"}, "select": latest, "allowed_lateness": "1s"}),
            "allowed_lateness",
        ),
    ] {
        app.put("/v1/queries/q", with(count_per_page(), changes)).await.refused(
            422,
            "invalid_spec",
            cause,
        );
    }
    app.post("/v1/streams/clicks/events", json!({"ts": 1, "window_end": 7})).await.expect(200);
    let own = preview(&app, json!({"select": {"n": "max(`window_end`)"}})).await;
    assert_eq!(each(&own, "/row/n"), json!([7]));
}

//! The fields that a query names, held against the stored events.

use serde_json::{Value, json};

use crate::support::{TestApp, count_per_page, with};

async fn with_order() -> TestApp {
    let app = TestApp::start().await;
    let order = json!({
        "ts": 1, "status": "paid", "Amount": 5, "cart": {"buyer": {"city": "Oslo"}},
        "service.name": "shop"
    });
    app.post("/v1/streams/s/events", order).await.expect(200);
    app
}

fn select(value: &str) -> Value {
    json!({"from": "s", "select": {"v": value}})
}

#[tokio::test]
async fn text_in_double_quotes_is_refused_in_every_comparison() {
    let app = with_order().await;
    let conditions = [
        r#"status = "paid""#,
        r#"("paid") <> status"#,
        r#"status IN ('new', "paid")"#,
        r#"status NOT LIKE "paid""#,
        r#"status BETWEEN 'a' AND "paid""#,
        r#"status IS DISTINCT FROM "paid""#,
        r#"CASE status WHEN "paid" THEN true END"#,
        r#"NULLIF(status, "paid") IS NULL"#,
        r#"STARTSWITH(status, "paid")"#,
    ];
    let running = |more| with(json!({"from": "s", "output": "update"}), more);
    let mut specs = conditions.map(|it| ("where", json!({"from": "s", "where": it}))).to_vec();
    specs.extend([
        ("select.n", running(json!({"select": {"n": r#"count(*) FILTER (WHERE status = "paid")"#}}))),
        ("having", running(json!({"group_by": ["status"], "having": r#"status = "paid""#}))),
        ("having", running(json!({"group_by": ["ts"], "having": r#"count(status = "paid") > 0"#}))),
        (
            "watermark.when",
            json!({"from": "s", "watermark": {"strategy": "punctuated", "when": r#"status = "paid""#}}),
        ),
        ("sql", json!({"sql": r#"SELECT * FROM (SELECT status FROM s) WHERE status = "paid""#})),
        (
            "sql",
            json!({"sql": r#"SELECT a.ts FROM s a JOIN s b ON a._event_time = b._event_time AND a.status = "paid""#}),
        ),
    ]);
    for (path, spec) in specs {
        for answer in [
            app.put("/v1/queries/q", spec.clone()).await,
            app.put("/v1/queries/q?dry_run=true", spec.clone()).await,
            app.post("/v1/preview", spec.clone()).await,
        ] {
            let advice = "single quotes, as 'paid', or a field in backticks, as `paid`";
            assert_eq!(answer.refused(422, "invalid_spec", advice)["errors"][0]["path"], path);
        }
    }
    for start in ["", "EXPLAIN", "CREATE VIEW v AS"] {
        let sql = format!("{start}\nSELECT ts FROM s WHERE status = \"paid\"");
        let problem = app.post("/v1/sql", json!({"sql": sql})).await;
        let fault = &problem.refused(422, "invalid_spec", "single quotes")["errors"][0];
        assert_eq!((&fault["line"], &fault["column"]), (&json!(2), &json!(33)));
    }
    let unborn = json!({"from": "new", "where": r#"status = "paid""#});
    app.put("/v1/queries/q", unborn).await.refused(422, "invalid_spec", "no stored event");
}

#[tokio::test]
async fn a_name_in_double_quotes_may_be_declared_or_in_any_stored_event() {
    let app = with_order().await;
    app.post("/v1/streams/s/events", json!(vec![json!({"ts": 2}); 1500])).await.expect(200);
    let columns = json!({"columns": [{"name": "list price", "type": "INT"}]});
    app.put("/v1/streams/t", columns).await.expect(201);
    app.put("/v1/streams/u", json!({})).await.expect(201);
    for sql in [
        r#"SELECT ts FROM s WHERE "amount" = 5"#,
        r#"SELECT ts FROM s WHERE status = `paid`"#,
        r#"SELECT * FROM t WHERE "list price" > 5"#,
        r#"SELECT ts FROM (SELECT * FROM u UNION ALL SELECT * FROM s) WHERE "status" = 'paid'"#,
        r#"SELECT ts, count(*) AS "how many" FROM s GROUP BY ts HAVING "how many" > 1"#,
    ] {
        app.post("/v1/sql", json!({"sql": sql})).await.expect(200);
    }
}

#[tokio::test]
async fn each_absent_field_is_named_with_the_nearest() {
    let app = with_order().await;
    for (value, name, remedy) in [
        ("amuont", "amuont", "did you mean `Amount`?"),
        ("cart.buyer.ctiy", "cart.buyer.ctiy", "did you mean `cart.buyer.city`?"),
        ("crat.buyer.city", "crat.buyer.city", "did you mean `cart.buyer.city`?"),
        ("cart['byuer']", "cart.byuer", "did you mean `cart.buyer`?"),
        ("city", "city", "did you mean `cart.buyer.city`?"),
        ("service.nmae", "service.nmae", "did you mean `service.name`?"),
        ("`cart.buyer`", "cart.buyer", "the events nest it, so write it without quotes"),
        ("cart.total", "cart.total", "the objects in `cart` have `buyer`"),
    ] {
        let expected = json!([format!(
            "no recent event of `s` has the field `{name}`, so it reads as NULL; {remedy}"
        )]);
        let sql = json!({"sql": format!("SELECT {value} FROM s")});
        let answers = [
            app.put("/v1/queries/q?dry_run=true&replace=true", select(value)).await.expect(200),
            app.post("/v1/preview", select(value)).await.expect(200),
            app.post("/v1/sql", sql).await.expect(200)["results"][0].take(),
        ];
        answers.iter().for_each(|answer| assert_eq!(answer["warnings"], expected));
    }
    let mistimed = with(select("a || b"), json!({"time": {"field": "tss"}}));
    let registered = app.put("/v1/queries/q", mistimed).await.expect(201);
    assert_eq!(registered["warnings"].as_array().map(Vec::len), Some(3), "{registered}");
}

#[tokio::test]
async fn fields_that_are_there_get_no_warning() {
    let app = with_order().await;
    for value in ["AMOUNT", "Cart.Buyer.City", "cart", "service.name", "`service.name`", "_key"] {
        let answer = app.post("/v1/preview", select(value)).await.expect(200);
        assert_eq!(answer["warnings"], json!([]), "{value}");
    }
    let grouped = json!({
        "from": "s", "group_by": ["upper(status)"], "having": "n > 0", "order_by": ["n"],
        "select": {"n": "count(*)", "end": "window_end", "last": "max(window_end)"}
    });
    let grouped = with(count_per_page(), grouped);
    assert_eq!(app.put("/v1/queries/q", grouped).await.expect(201)["warnings"], json!([]));
}

#[tokio::test]
async fn a_spec_that_is_put_again_is_held_against_the_events_that_came_since() {
    let app = TestApp::with_query().await;
    app.post("/v1/streams/clicks/events", json!({"ts": 1, "pages": 2})).await.expect(200);
    let again = app.put("/v1/queries/q", count_per_page()).await.expect(200);
    assert!(again["warnings"].to_string().contains("did you mean `pages`?"), "{again}");
}

//! A query that is behind is helped by other cores and by other queries, and gives the same.

use serde_json::{Value, json};

use crate::support::{TestApp, count_per_page, with};

async fn feed(app: &TestApp, query: &str, kind: &str) -> Vec<Value> {
    let (mut items, mut after) = (Vec::new(), json!(0));
    loop {
        let page = app.read(&format!("/v1/queries/{query}/{kind}?after={after}&limit=1000")).await;
        match page[kind].as_array().unwrap().as_slice() {
            [] => return items,
            more => items.extend_from_slice(more),
        }
        after = page["next"].clone();
    }
}

#[tokio::test]
async fn a_query_that_catches_up_gives_what_one_that_kept_up_does() {
    let app = TestApp::start().await;
    let spec = with(
        count_per_page(),
        json!({
            "watermark": {"delay": "3s"}, "window": {"type": "session", "gap": "2s"},
            "where": "v * 2 > 10", "select": {"total": "sum(v * 2)", "peak": "max(v * 2)"}
        }),
    );
    app.put("/v1/queries/live", spec.clone()).await.expect(201);
    app.put("/v1/queries/beside", count_per_page()).await.expect(201);
    let mut random = fastrand::Rng::with_seed(1);
    for second in 0..80 {
        let event = |_| {
            let v = if random.u8(..50) == 0 { json!("oops") } else { json!(random.u8(..100)) };
            json!({"page": format!("/{}", random.u16(..2000)), "ts": 100 + second - random.i64(0..8), "v": v})
        };
        app.post("/v1/streams/clicks/events", (0..120).map(event).collect()).await.expect(200);
        app.read("/v1/queries/live/results?limit=1").await;
    }
    app.put("/v1/queries/alone", spec.clone()).await.expect(201);
    app.steer("alone", "drain").await;
    let register = async |name: &str| app.put(&format!("/v1/queries/{name}"), spec.clone()).await;
    let (first, second) = tokio::join!(register("first"), register("second"));
    first.expect(201);
    second.expect(201);
    for query in ["live", "first", "second"] {
        app.steer(query, "drain").await;
    }
    for kind in ["results", "rejects"] {
        let live = feed(&app, "live", kind).await;
        assert!(live.len() > 1000, "{} {kind}", live.len());
        for query in ["alone", "first", "second"] {
            assert!(feed(&app, query, kind).await == live, "the {kind} of {query}");
        }
    }
}

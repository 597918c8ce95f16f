//! A folder of release 0.1 with events that today's rules put into other groups. The events and
//! queries are in `tests/fixtures/release-0.1/regrouped.py`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{stop_without_warnings, unpack};
use crate::backup::run;
use crate::support::{Client, Process};

/// The key and total of each row that a consumer ends with, in the order of their windows.
async fn applied(server: &Client, query: &str) -> Vec<Value> {
    let page = server.read(&format!("/v1/queries/{query}/results")).await;
    let mut rows = BTreeMap::new();
    for result in page["results"].as_array().unwrap() {
        let key = result["key"].as_object().and_then(|key| key.values().next());
        let place =
            if result["key"].is_null() { &result["seq"] } else { &result["key"] }.to_string();
        let group = (result["window"]["start"].to_string(), result["window"].to_string(), place);
        let row = json!([key, result["row"]["total"]]);
        let old = match result["kind"] == "retract" {
            true => rows.remove(&group).inspect(|(old, _)| assert_eq!(*old, row, "{query}")),
            false => rows.insert(group, (row, result["final"] == true)),
        };
        assert!(
            old.map_or(result["kind"] != "retract", |(_, is_final)| !is_final),
            "{query}: {result}"
        );
    }
    rows.into_values().map(|(row, _)| row).collect()
}

#[tokio::test]
async fn each_event_counts_once_and_one_key_has_one_row() {
    let expected = json!({
        "running": [["x", 16], [42, 47]],
        "top": [["x", 16], [42, 47]],
        // The first window and the first session were final.
        "tumbling_update": [["42", 2], [42, 1], ["42", 44], ["x", 16]],
        "sliding_update": [["42", 2], [42, 1], ["x", 16], [42, 47], ["x", 16], [42, 44]],
        "session_update": [[42, 1], ["42", 46], ["x", 16]],
        "tumbling_late": [[42, 3], ["42", 44], ["x", 16]],
        "sliding_late": [[42, 3], ["x", 16], [42, 47], ["x", 16], [42, 44]],
        "session_late": [[42, 47], ["x", 16]],
        "threes": [[null, 47]],
        "last_four": [[null, 6], [null, 9]],
        "pairs": [[null, 5], [null, 24]],
        "visits": [["a", 1], ["a", 28]],
        "services": [[null, 3], ["shop", 28]],
        "hour_closed": [["a", 15], ["a", 16]],
        "hour_open": [["a", 15], ["a", 16]],
    });
    let expected = expected.as_object().unwrap();
    for is_restarted in [false, true] {
        let folder = unpack("release-0.1/regrouped");
        let data = folder.path().join("data");
        if is_restarted {
            let server = Process::serve(&data, &[]);
            server.read("/v1/queries").await;
            stop_without_warnings(server);
        }
        let server = Process::serve(&data, &[]);
        for query in expected.keys() {
            let reader = json!({"from": format!("queries.{query}"), "output": "update",
                                "select": {"total": "sum(total)"}});
            server.put(&format!("/v1/queries/all_{query}"), reader).await.expect(201);
        }
        let marked = json!({"t": 14, "k": "a", "v": 16, "ms": 1, "service.name": "shop"});
        for (stream, event) in [("mixed", json!({"t": 14, "k": "42", "v": 32})), ("marked", marked)]
        {
            server.post(&format!("/v1/streams/{stream}/events"), event).await.expect(200);
        }
        assert_eq!(json!(applied(&server, "running").await), expected["running"]);
        for (query, rows) in expected {
            server.steer(query, "drain").await;
            assert_eq!(json!(applied(&server, query).await), *rows, "{query}");
            let total: u64 = rows.as_array().unwrap().iter().flat_map(|row| row[1].as_u64()).sum();
            let read = applied(&server, &format!("all_{query}")).await;
            assert_eq!(read, [json!([null, total])], "{query}");
        }
        stop_without_warnings(server);
        run("verify", &data, None).unwrap();
    }
}

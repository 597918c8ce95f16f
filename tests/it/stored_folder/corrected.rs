//! A folder that release 0.1 left with a log tail on which its rules were wrong. The events and
//! queries are in `tests/fixtures/release-0.1/corrected.py`.

use std::path::Path;

use serde_json::{Value, json};

use super::{stop_without_warnings, unpack};
use crate::backup::run;
use crate::support::{Client, Process};

/// What each feed has gained, as its kind and row or its reason and offset. What it had must be there.
async fn gains(server: &Client, folder: &Path) -> Value {
    let steps = std::fs::read(folder.join("steps.json")).unwrap();
    let mut gains = json!({});
    for step in serde_json::from_slice::<Vec<Value>>(&steps).unwrap() {
        let path = step["path"].as_str().unwrap().trim_start_matches("queries/");
        let (_, feed) = path.split_once('/').unwrap();
        let page = server.read(&format!("/v1/queries/{path}")).await;
        assert_eq!(page["caught_up"], true, "{path}");
        let [stored, now] = [&step["answer"], &page].map(|page| page[feed].as_array().unwrap());
        assert_eq!(now[..stored.len()], *stored, "{path}");
        let fields = if feed == "results" { ["kind", "row"] } else { ["reason", "offset"] };
        if now.len() > stored.len() {
            let brief = |item: &Value| json!(fields.map(|field| &item[field]));
            gains[path] = now[stored.len()..].iter().map(brief).collect();
        }
    }
    gains
}

#[tokio::test]
async fn stored_results_stay_and_missing_ones_are_appended_once() {
    let folder = unpack("release-0.1/corrected");
    let data = folder.path().join("data");
    let answer = json!({"k": 42, "n": 2, "total": 3});
    let expected = json!({
        "updates/results": [["retract", {"k": "42", "n": 1, "total": 2}], ["early", answer]],
        "snapshots/results": [
            ["reset", null], ["snapshot", answer], ["snapshot", {"k": "x", "n": 4, "total": 60}]
        ],
        "more/results": [["on_time", {"a0": 1, "a1": null}]],
        "paid/results": [["on_time", {"id": 1, "payment": "1"}]],
        "unpaid/results": [["on_time", {"id": 1, "payment": "1"}]],
    });
    run("verify", &data, None).unwrap();
    for has_checkpoints in [true, true, false] {
        if !has_checkpoints {
            std::fs::remove_dir_all(data.join("checkpoints")).unwrap();
        }
        assert_eq!(gains(&Process::serve(&data, &[]), folder.path()).await, expected);
        run("verify", &data, None).unwrap();
    }

    let server = Process::serve(&data, &[]);
    for query in ["fewer", "other", "more", "after_more"] {
        server.steer(query, "drain").await;
    }
    let gains = gains(&server, folder.path()).await;
    assert_eq!(gains["fewer/results"], json!([["on_time", {"k": "x", "n": 1, "total": 32}]]));
    assert_eq!(gains["other/results"], json!([["on_time", {"a0": "600.00"}]]));
    assert_eq!(gains["after_more/results"], json!([["on_time", {"a0": 5}]]));
    stop_without_warnings(server);
    run("verify", &data, None).unwrap();
}

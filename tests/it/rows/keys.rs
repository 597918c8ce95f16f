//! Lookups tell keys apart as `GROUP BY` does.

use serde_json::{Value, json};

use crate::support::{TestApp, count_per_page, each, with};

/// Each of the keys has a window of its own.
async fn with_keys(output: &str, keys: Value) -> TestApp {
    let app = TestApp::start().await;
    app.put("/v1/queries/q", with(count_per_page(), json!({"output": output}))).await.expect(201);
    let keys = keys.as_array().unwrap().iter().enumerate();
    let events = keys.map(|(place, key)| json!({"page": key, "ts": place * 10}));
    app.post("/v1/streams/clicks/events", events.collect()).await.expect(200);
    app
}

async fn found(app: &TestApp, parameters: &str) -> Value {
    each(&app.read(&format!("/v1/queries/q/rows?{parameters}")).await["rows"], "/key/page")
}

#[tokio::test]
async fn a_key_has_one_latest_row_however_it_is_spelled() {
    let app = with_keys("append", json!([42, "042", "42", "7", null, "null", 7])).await;
    assert_eq!(found(&app, "latest=true").await, json!(["042", "42", null, "null", 7]));
    assert_eq!(found(&app, "latest=true&key=page:42&key=page:7").await, json!(["42", 7]));
    assert_eq!(found(&app, "latest=true&key=page:null").await, json!([null, "null"]));
}

#[tokio::test]
async fn json_values_compare_as_keys_do() {
    let object = json!({"a": 1, "b": 2});
    let keys = json!(["42", "42.0", null, "null", true, "true", [1], "[1]", object, 42]);
    for output in ["append", "update"] {
        let app = with_keys(output, keys.clone()).await;
        for (value, expected) in [
            ("42.0", json!(["42", 42])),
            (r#""42""#, json!(["42", 42])),
            (r#""42.0""#, json!(["42.0"])),
            ("null", json!([null])),
            (r#""null""#, json!(["null"])),
            ("true", json!([true])),
            (r#""true""#, json!(["true"])),
            ("[1.0]", json!([[1]])),
            (r#""[1]""#, json!(["[1]"])),
            (r#"{"b":2,"a":1}"#, json!([object])),
        ] {
            for key in [format!(r#"key={{"page":{value}}}"#), format!("key=[{value}]")] {
                assert_eq!(found(&app, &key).await, expected, "{output}: {key}");
            }
        }
        let mixed = found(&app, r#"key=page:true&key={"page":null}"#).await;
        assert_eq!(mixed, json!([null, true, "true"]), "{output}");
    }
}

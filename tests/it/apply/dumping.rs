//! A dump is the same server again.

use serde_json::{Value, json};

use super::{SECRET, SHOP, Site, assert_faults, borrowed, edit, text};

fn files_of(dump: &Value) -> Vec<(&str, &str)> {
    dump["files"].as_object().unwrap().iter().map(|(path, it)| (path.as_str(), text(it))).collect()
}

#[tokio::test]
async fn a_dump_changes_nothing_here_and_makes_the_same_elsewhere() {
    let mut site = Site::start().await;
    site.apply("", SHOP).await;
    let odd = [
        (
            "streams/Clicks",
            json!({"comment": "${A} $${B} $$${C} ${", "columns": [{"name": "c", "expr": "'${A}'"}]}),
        ),
        ("queries/texts", json!({"sql": "SELECT '${A}' AS `${B}` /* ${C} */ FROM s"})),
        ("queries/windows", json!({"sql": "SELECT a\r\nFROM s"})),
        ("queries/remark", json!({"sql": "SELECT a FROM s -- the end"})),
        ("queries/kept", json!({"sql": "SELECT a FROM s", "retention": {"max_age": "1d"}})),
        ("functions/quoted", json!({"code": "return `$$${1}'`"})),
        ("functions/lines", json!({"code": "\r\nreturn `${1}`", "comment": "${A}"})),
    ];
    for (path, body) in odd {
        site.put(&format!("/v1/{path}"), body).await.expect(201);
    }
    let dump = site.dump().await;
    assert_eq!(dump["variables"], json!(["SINK_HOOK_URL", "SINK_HOOK_SECRET"]));
    assert_eq!(dump["warnings"], json!([]));
    assert!(!dump.to_string().contains("whsec_") && !dump.to_string().contains("private-path"));
    let files = files_of(&dump);
    for path in ["queries/top.sql", "functions/twice.sql", "streams/2/clicks.json"] {
        assert!(dump["files"][path].is_string(), "{path} in {files:#?}");
    }
    let url = std::mem::replace(&mut site.variables, json!({}))["URL"].take();
    assert!(site.apply("&prune=true", &files).await.is_empty());

    let mut empty = Site::start().await;
    let faults = empty.faults("", &files).await;
    assert_faults(
        &faults,
        &[("sinks/hook.json:3:14", "SINK_HOOK_SECRET"), ("sinks/hook.json:5:11", "SINK_HOOK_URL")],
    );
    empty.variables = json!({"SINK_HOOK_URL": url, "SINK_HOOK_SECRET": SECRET});
    assert_eq!(empty.apply("", &files).await.len(), files.len());
    assert_eq!(empty.dump().await, dump);
    let script = "SHOW JOBS; SHOW TABLES; SHOW CREATE TABLE files";
    assert_eq!(empty.sql(script).await, site.sql(script).await);
}

#[tokio::test]
async fn a_kept_secret_goes_to_no_other_receiver() {
    let site = Site::start().await;
    site.apply("", SHOP).await;
    let dump = site.dump().await;
    let moved = edit(&files_of(&dump), "${SINK_HOOK_URL:keep}", "${URL}/other");
    assert_faults(
        &site.faults("", &borrowed(&moved)).await,
        &[("sinks/hook.json:3:13", "the same `url`")],
    );
}

#[tokio::test]
async fn a_query_that_has_outlived_what_it_rests_on_is_told_of_and_left_alone() {
    let site = Site::start().await;
    site.apply("", SHOP).await;
    site.delete("/v1/functions/twice").await.expect(204);
    site.put("/v1/streams/clicks", json!({"watermark": {"delay": "1h"}})).await.expect(200);
    let dump = site.dump().await;
    let warnings = dump["warnings"].to_string();
    assert!(
        warnings.contains("`top` would be refused")
            && warnings.contains("`per_page` was registered")
    );
    let answer = site.send("?prune=true", &files_of(&dump)).await.expect(200);
    assert_eq!(answer["changes"], json!([]));
}

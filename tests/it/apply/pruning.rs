//! What is deleted, and what must be asked for.

use serde_json::json;

use super::{SHOP, Site, assert_faults};

#[tokio::test]
async fn stored_events_go_only_if_that_is_asked_for() {
    let site = Site::start().await;
    site.apply("", SHOP).await;
    site.click(&[("/a", 1), ("/b", 2)]).await;
    // Their stream is defined nowhere, and stays since it is read.
    let files = [("queries/all.sql", "SELECT page FROM clicks")];
    let answer = site.send("", &files).await.expect(200);
    let others = answer["others"].as_array().unwrap();
    assert!(others.contains(&json!("streams/pages")) && !others.contains(&json!("streams/clicks")));

    site.sql("SELECT * FROM pages").await;
    let plan = site.send("?prune=true&dry_run=true", &files).await.expect(200);
    let changes = plan["changes"].as_array().unwrap();
    let pages = changes.iter().find(|it| it["kind"] == "stream" && it["name"] == "pages").unwrap();
    assert_eq!((&pages["deleted_events"], &plan["needs"]), (&json!(2), &json!(["delete_events"])));
    assert_eq!(changes.len(), others.len());
    let before = site.dump().await;
    site.send("?prune=true", &files).await.refused(
        409,
        "would_delete_events",
        "Nothing was changed",
    );
    assert_eq!(site.dump().await, before);

    site.apply("&prune=true&delete_events=true", &files).await;
    let left = site.dump().await;
    assert_eq!(
        Vec::from_iter(left["files"].as_object().unwrap().keys()),
        ["queries/all.sql", "streams/clicks.json"]
    );
    assert_eq!(site.read("/v1/streams/clicks").await["next_offset"], 2);
}

#[tokio::test]
async fn what_the_files_need_is_not_pruned() {
    let site = Site::start().await;
    site.apply("", SHOP).await;
    let faults = site.faults("?prune=true&delete_events=true", &SHOP[..1]).await;
    assert_faults(&faults, &[("a.sql:1:1", "query `per_page`"), ("a.sql:1:1", "function `twice`")]);
    let nothing = [("empty.sql", "-- to come")];
    site.send("?prune=true", &nothing).await.refused(422, "invalid_spec", "define nothing");
    assert!(site.apply("", &nothing).await.is_empty());
}

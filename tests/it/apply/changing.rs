//! What is created and changed, and in which order.

use serde_json::json;

use super::{SECRET, SHOP, Site, assert_faults, borrowed, changes, edit};
use crate::support::{Ask, each};

#[tokio::test]
async fn each_definition_is_made_after_those_that_it_needs() {
    let site = Site::start().await;
    let made = site.apply("", SHOP).await;
    let at = |what: &str| made.iter().position(|it| *it == format!("create {what}")).expect(what);
    let chains: [&[&str]; 3] = [
        &[
            "function twice",
            "stream clicks",
            "query per_page",
            "query top",
            "sink hook",
            "source drop",
        ],
        &["stream pages", "query pages", "query pages_2", "sink pages", "sink pages_2"],
        &["stream plain", "stream archive", "stream dropped"],
    ];
    assert!(chains.iter().all(|chain| chain.iter().map(|it| at(it)).is_sorted()), "{made:#?}");

    site.click(&[("/a", 1), ("/b", 2), ("/a", 3), ("/a", 20)]).await;
    assert_eq!(each(&site.results("top").await, "/row/score"), json!([4, 2]));
    let rows =
        site.sql("SELECT count(*) AS n FROM pages; SELECT n FROM latest WHERE page = '/a'").await;
    assert_eq!(each(&rows, "/rows/0/n"), json!([4, 3]));
    assert!(site.apply("", SHOP).await.is_empty());
}

#[tokio::test]
async fn a_script_that_was_run_is_found_as_it_is() {
    let script = "SET 'table.local-time-zone' = 'Asia/Tokyo';
        CREATE TABLE a (k STRING); CREATE TABLE b (k STRING);
        INSERT INTO b SELECT k FROM a; INSERT INTO b SELECT upper(k) FROM a;
        CREATE TABLE c AS SELECT k, count(*) AS n FROM b GROUP BY k;
        CREATE TABLE d (k STRING) WITH ('connector' = 'filesystem', 'path' = 'd', 'format' = 'json');
        CREATE VIEW v AS SELECT k, n FROM c";
    let site = Site::start().await;
    site.sql(script).await;
    let files = [("all.sql", script)];
    assert!(site.apply("&prune=true", &files).await.is_empty());

    let fewer = edit(&files, "INSERT INTO b SELECT k FROM a;", "");
    let made = site.apply("&prune=true", &borrowed(&fewer)).await;
    assert_eq!(made, ["update stream b", "delete sink b", "delete query b"]);
    assert_eq!(site.read("/v1/streams/b").await["settings"]["partitions"], json!(["b_2"]));
    let other = edit(&borrowed(&fewer), "upper(k)", "lower(k)");
    assert_eq!(site.apply("", &borrowed(&other)).await, ["replace query b_2"]);
    let slower =
        edit(&borrowed(&other), "'path' = 'd',", "'path' = 'd', 'source.monitor-interval' = '5s',");
    assert_eq!(site.apply("", &borrowed(&slower)).await, ["update source d"]);
    assert!(site.sql("SHOW CREATE TABLE d").await.to_string().contains("'5s'"));
}

#[tokio::test]
async fn a_plan_says_what_differs_and_what_a_replacement_keeps() {
    let site = Site::start().await;
    site.apply("", SHOP).await;
    site.click(&[("/a", 1), ("/a", 3)]).await;
    let wider = edit(SHOP, r#""n": "count(*)""#, r#""n": "count(*)", "last": "max(ts)""#);
    let plan = site.send("?dry_run=true", &borrowed(&wider)).await.expect(200);
    let difference =
        json!({"field": "select.last", "before": null, "after": "max(ts)", "hidden": false});
    assert_eq!(plan["changes"][0]["differences"], json!([difference]));
    assert_eq!(plan["changes"][0]["replacement"]["in_place"], true);
    assert_eq!(site.apply("", &borrowed(&wider)).await, ["replace query per_page"]);
    site.click(&[("/a", 20)]).await;
    assert_eq!(
        each(&site.results("per_page").await, "/row"),
        json!([{"page": "/a", "n": 2, "last": 3}])
    );

    let longer = edit(&borrowed(&wider), "10s", "20s");
    let longer = edit(&borrowed(&longer), "AS score", "AS points");
    let plan = site.send("?dry_run=true", &borrowed(&longer)).await.expect(200);
    assert_eq!(plan["changes"][0]["replacement"]["paused_sinks"], json!(["hook"]));
    let faults = site.faults("?reset=false", &borrowed(&longer)).await;
    assert_faults(
        &faults[faults.len() - 1..],
        &[("b/queries/per_page.json:1:1", "cannot go on in place")],
    );
    assert_eq!(
        site.apply("", &borrowed(&longer)).await,
        ["replace query per_page", "replace query top"]
    );
}

#[tokio::test]
async fn a_query_follows_its_stream_and_its_function() {
    let site = Site::start().await;
    site.apply("", SHOP).await;
    let thrice = edit(SHOP, "2 * x", "3 * x");
    assert_eq!(
        site.apply("", &borrowed(&thrice)).await,
        ["update function twice", "replace query top"]
    );
    let kept =
        edit(&borrowed(&thrice), r#"{"time""#, r#"{"retention": {"max_bytes": "1GB"}, "time""#);
    assert_eq!(site.apply("", &borrowed(&kept)).await, ["update stream clicks"]);
    let later = edit(&borrowed(&kept), r#""delay": "0""#, r#""delay": "5s""#);
    assert!(site.apply("", &borrowed(&later)).await.contains(&"replace query per_page".to_owned()));
    site.click(&[("/a", 1), ("/a", 14), ("/a", 2), ("/a", 15)]).await;
    assert_eq!(each(&site.results("top").await, "/row/score"), json!([6]));

    // A change that was made by another way is only told of.
    let patch =
        site.request("PATCH", "/v1/streams/clicks").json(&json!({"watermark": {"delay": "0"}}));
    patch.answer().await.expect(200);
    let answer = site.send("", &borrowed(&kept)).await.expect(200);
    assert!(
        changes(&answer).is_empty() && answer["warnings"].to_string().contains("`per_page`"),
        "{answer}"
    );
    assert!(
        site.apply("&refresh=true", &borrowed(&kept))
            .await
            .contains(&"replace query per_page".to_owned())
    );
}

#[tokio::test]
async fn a_reader_gives_up_a_column_before_its_query_does() {
    let site = Site::start().await;
    let chain = |columns: &str| {
        format!(
            "CREATE VIEW a AS SELECT {columns} FROM s; CREATE VIEW b AS SELECT {columns} FROM a"
        )
    };
    site.apply("", &[("v.sql", &chain("x, y")), ("w.sql", "CREATE VIEW c AS SELECT y FROM a")])
        .await;
    assert_faults(&site.faults("", &[("v.sql", &chain("x"))]).await, &[("v.sql:1:1", "`c`")]);
    assert_faults(
        &site.faults("?prune=true", &[("v.sql", &chain("z"))]).await,
        &[("v.sql:1:1", "`b`")],
    );
    let made = site.apply("&prune=true", &[("v.sql", &chain("x"))]).await;
    assert_eq!(made, ["replace query b", "delete query c", "replace query a"]);
}

#[tokio::test]
async fn a_loss_must_be_accepted_before_anything_changes() {
    let site = Site::start().await;
    let spec = r#"{"from": "clicks", "select": {"n": "count(*)"}, "output": "update"}"#;
    site.apply("", &[("queries/n.json", spec)]).await;
    site.click(&[("/a", 1)]).await;
    let latest = spec.replace(r#""output""#, r#""start": "latest", "output""#);
    let files = [("queries/n.json", latest.as_str()), ("streams/new.json", "{}")];
    assert_eq!(
        site.send("?dry_run=true", &files).await.expect(200)["needs"],
        json!(["accept_loss"])
    );
    site.send("", &files).await.refused(409, "would_lose_state", "queries/n.json, line 1");
    site.get("/v1/streams/new").await.expect(404);
    assert_eq!(
        site.apply("&accept_loss=true", &files).await,
        ["create stream new", "replace query n"]
    );
}

#[tokio::test]
async fn a_plan_s_etag_guards_against_a_newer_change() {
    let site = Site::start().await;
    let body = json!({"files": {"queries/q.sql": "SELECT a FROM s"}});
    let etag =
        async || site.post("/v1/apply?dry_run=true", body.clone()).await.expect(200)["etag"].take();
    let apply = |etag: serde_json::Value| {
        site.request("POST", "/v1/apply")
            .header("if-match", etag.as_str().unwrap())
            .json(&body)
            .answer()
    };
    let stale = etag().await;
    site.put("/v1/queries/q", json!({"from": "s"})).await.expect(201);
    apply(stale).await.refused(412, "precondition_failed", "plan");
    assert_eq!(changes(&apply(etag().await).await.expect(200)), ["replace query q"]);
}

#[tokio::test]
async fn a_variable_stays_text_and_is_never_repeated() {
    let mut site = Site::start().await;
    let value = "x' OR '1' = '1\"}\\\n${URL}; DROP TABLE s; --";
    site.variables["V"] = value.into();
    let files = [
        (
            "a.sql",
            "-- ${UNSET}\nCREATE VIEW a AS SELECT '${V}' AS v, '$${V}' AS plain FROM s WHERE k <> '${V}'",
        ),
        (
            "queries/b.json",
            r#"{"from": "s", "comment": "${V}", "select": {"v": "'${V}'"}, "where": "k = '${V}'"}"#,
        ),
        (
            "sinks/h.json",
            r#"{"type": "webhook", "from": "t", "url": "${URL}", "secret": "${SECRET}"}"#,
        ),
    ];
    site.apply("", &files).await;
    site.post("/v1/streams/s/events", json!([{"k": value}, {"k": "x"}])).await.expect(200);
    assert_eq!(each(&site.results("a").await, "/row"), json!([{"v": value, "plain": "${V}"}]));
    assert_eq!(each(&site.results("b").await, "/row"), json!([{"v": value}]));
    assert_eq!(site.read("/v1/queries/b").await["spec"]["comment"], value);

    site.variables["V"] = "hunter'2".into();
    site.variables["SECRET"] = SECRET.replace("c2Vj", "YWJj").into();
    let plan = site.send("?dry_run=true", &files).await;
    assert_eq!(changes(&plan.expect(200)), ["replace query a", "replace query b", "update sink h"]);
    let wrong = [
        ("streams/s.json", r#"{"timestamp_type": "${V}"}"#),
        ("t.sql", "CREATE VIEW t AS SELECT 1 '${V}' '${V}'"),
    ];
    let said = plan.text + &site.faults("", &wrong).await.concat();
    assert!(
        ["hunter", "DROP", "whsec_", "private-path"].iter().all(|it| !said.contains(it)),
        "{said}"
    );
}

//! What a bound token reads.

use serde_json::{Value, json};
use tidegate::client::Client;

use super::{Site, usage};
use crate::support::{each, with};

const RESULTS: &str = "/v1/queries/usage/results";
const ROWS: &str = "/v1/queries/usage/rows";

async fn site_with_usage() -> (Site, String) {
    let site = Site::start().await;
    site.put("/v1/queries/usage", usage()).await;
    let token = site.tenant("t1", json!({"expires_in": "1m"})).await;
    (site, token)
}

fn ranked() -> Value {
    with(usage(), json!({"order_by": ["n desc"], "limit": 5}))
}

#[tokio::test]
async fn a_filter_narrows_a_binding_and_never_widens_it() {
    let (site, token) = site_with_usage().await;
    site.call(&[("t1", 1), ("t2", 1), ("T1", 1), ("t10", 1), ("t2", 11)]).await;
    let cases = [
        ("", json!(["t1"])),
        ("?key=tenant:t2", json!([])),
        ("?key=tenant:t2&key=tenant:t1", json!(["t1"])),
    ];
    for (filter, tenants) in cases {
        let page = site.get(&token, &format!("{RESULTS}{filter}")).await.expect(200);
        assert_eq!(each(&page["results"], "/key/tenant"), tenants, "{filter}");
        let page = site.get(&token, &format!("{ROWS}{filter}")).await.expect(200);
        assert_eq!(each(&page["rows"], "/key/tenant"), tenants, "{filter}");
    }
}

#[tokio::test]
async fn the_notice_of_an_erasure_counts_no_rows() {
    let (site, token) = site_with_usage().await;
    site.call(&[("t1", 1), ("t2", 1), ("t1", 11)]).await;
    let key = json!({"key": {"tenant": "t2"}});
    site.post(&site.admin, "/v1/queries/usage/erase", key).await.expect(200);
    let notices = format!("{RESULTS}?kinds=late");
    for (token, seqs) in [(&site.admin, json!([[[2, 2]]])), (&token, json!([[]]))] {
        let page = site.get(token, &notices).await.expect(200);
        assert_eq!(each(&page["results"], "/erased"), seqs);
    }
}

#[tokio::test]
async fn a_value_is_matched_as_keys_are() {
    let (site, _) = site_with_usage().await;
    let events = r#"{"tenant":42.0,"ts":1} {"tenant":"42","ts":1} {"tenant":"042","ts":1} {"ts":1}
                    {"tenant":true,"ts":1} {"tenant":"x","ts":11}"#;
    let events = Vec::from_iter(events.split_whitespace().map(|it| it.parse::<Value>().unwrap()));
    site.post(&site.admin, "/v1/streams/calls/events", events.into()).await.expect(200);
    let cases = [(json!(42), json!([2])), (json!("42"), json!([2])), (json!("042"), json!([1]))];
    for (value, counts) in cases {
        let token = site.tenant("", json!({"bind": {"tenant": value}})).await;
        let page = site.get(&token, RESULTS).await.expect(200);
        assert_eq!(each(&page["results"], "/row/n"), counts, "{value}");
        let page = site.get(&token, ROWS).await.expect(200);
        assert_eq!(each(&page["rows"], "/row/n"), counts, "{value}");
    }
    for value in ["null", "true", "[1]"] {
        let request = json!({"scopes": ["read"], "bind": {"tenant": value}});
        site.post(&site.admin, "/v1/tokens", request).await.refused(422, "invalid_body", "spell");
    }
}

#[tokio::test]
async fn a_query_that_does_not_keep_tenants_apart_is_refused() {
    let (site, token) = site_with_usage().await;
    let totals = |from| json!({"from": from, "group_by": ["tenant"], "select": {"n": "sum(n)"}, "output": "update"});
    let posing =
        "SELECT page AS tenant, tenant AS t, count(*) AS n FROM calls GROUP BY page, tenant";
    let cases = [
        ("copy", json!({"from": "calls"}), "no such key field"),
        ("pages", with(usage(), json!({"group_by": ["page"]})), "no such key field"),
        ("top", ranked(), "a ranking"),
        ("after_top", totals("queries.top"), "a ranking"),
        ("posing", json!({"sql": posing, "output": "update"}), "something else"),
    ];
    for (name, spec, cause) in cases {
        site.put(&format!("/v1/queries/{name}"), spec).await;
        let routes = [
            "results",
            "results/stream",
            "rejects",
            "rejects/stream",
            "table",
            "rows",
            "results/stream?snapshot=true",
        ];
        let paths = routes.map(|route| format!("/v1/queries/{name}/{route}"));
        for path in paths.into_iter().chain([format!("/v1/feed?queries=usage,{name}")]) {
            site.get(&token, &path).await.refused(403, "forbidden", cause);
        }
        let select = json!({"sql": format!("SELECT count(*) FROM queries.{name}")});
        site.post(&token, "/v1/sql", select).await.refused(403, "forbidden", cause);
    }
    site.put("/v1/queries/totals", totals("queries.usage")).await;
    site.get(&token, "/v1/queries/totals/results").await.expect(200);
    site.get(&token, "/v1/queries/none/results").await.refused(404, "query_not_found", "");
}

#[tokio::test]
async fn a_replacement_is_judged_anew_and_hides_what_came_before() {
    let (site, token) = site_with_usage().await;
    let mut feed = site.follow(&token, &format!("{RESULTS}/stream")).await;
    let mut joint = site.follow(&token, "/v1/feed?queries=usage").await;
    site.put("/v1/queries/usage?replace=true", ranked()).await;
    site.call(&[("t1", 1), ("t2", 11)]).await;
    assert_eq!((feed.next().await, joint.next().await), (None, None));

    site.get(&site.admin, RESULTS).await.expect(200);
    site.put("/v1/queries/usage?replace=true", with(usage(), json!({"select": {"m": "count(*)"}})))
        .await;
    let rows = each(&site.get(&token, RESULTS).await.expect(200)["results"], "/row");
    let rows = Vec::from_iter(rows.as_array().unwrap().iter().filter(|row| !row.is_null()));
    assert_eq!(rows, [&json!({"tenant": "t1", "m": 1})]);
    let present = site.get(&token, ROWS).await.expect(200);
    assert_eq!(each(&present["rows"], "/row"), json!(rows));
}

#[tokio::test]
async fn feeds_and_polls_end_when_the_token_expires() {
    let (site, token) = site_with_usage().await;
    let mut feeds = Vec::new();
    for path in
        [&format!("{RESULTS}/stream"), "/v1/feed?queries=usage", "/v1/queries/usage/rejects/stream"]
    {
        feeds.push(site.follow(&token, path).await);
    }
    let client = Client::new(&format!("http://{}", site.app.address)).unwrap();
    let mut typed = client.with_token(&token).unwrap().subscribe("usage", None).await.unwrap();
    let path = format!("{RESULTS}?wait=5m");
    let (poll, ()) = tokio::join!(site.get(&token, &path), async {
        site.set_clock("01:00:59").await;
        site.set_clock("01:01:00").await;
    });
    poll.refused(401, "unauthorized", "expired");
    for mut feed in feeds {
        let end = json!({"event": "end", "id": null, "data": {"reason": "expired"}});
        assert_eq!((feed.next().await, feed.next().await), (Some(end), None));
    }
    assert!(typed.next().await.unwrap_err().to_string().contains("expired"));
}

#[tokio::test]
async fn the_pages_of_a_table_are_full_and_their_cursors_are_one_tenants() {
    for rows in [30, 25_000] {
        let site = Site::start().await;
        site.put("/v1/queries/users", with(usage(), json!({"group_by": ["user", "tenant"]}))).await;
        let is_own = |user: &usize| user.is_multiple_of(rows / 10);
        let event = |user| json!({"tenant": if is_own(&user) { "t1" } else { "t2" }, "user": user, "ts": 1});
        let events = (0..rows).map(event).collect();
        site.post(&site.admin, "/v1/streams/calls/events", events).await.expect(200);
        let (token, other) =
            (site.tenant("t1", json!({})).await, site.tenant("t2", json!({})).await);
        let first = "/v1/queries/users/table?limit=3";
        let (mut path, mut users, mut lengths) = (first.to_owned(), Vec::new(), Vec::new());
        loop {
            let page = site.get(&token, &path).await.expect(200);
            let found: Vec<usize> =
                serde_json::from_value(each(&page["rows"], "/key/user")).unwrap();
            lengths.push(found.len());
            users.extend(found);
            let Some(cursor) = page["next_cursor"].as_str() else { break };
            path = format!("{first}&cursor={cursor}");
            site.get(&other, &path).await.expect(410);
        }
        users.sort_unstable();
        assert_eq!((users, lengths), (Vec::from_iter((0..rows).filter(is_own)), vec![3, 3, 3, 1]));
    }
}

#[tokio::test]
async fn present_rows_are_its_own_in_every_form() {
    let site = Site::start().await;
    site.put("/v1/queries/usage", with(usage(), json!({"group_by": ["user", "tenant"]}))).await;
    site.call(&[("rival", 1), ("own", 1), ("rival", 11), ("own", 11), ("own", 12), ("rival", 13)])
        .await;
    let token = site.tenant("own", json!({})).await;
    for parameters in
        ["format=csv", "format=ndjson", "latest=true", "order=desc&limit=1", "key=user:null"]
    {
        let text = site.get(&token, &format!("{ROWS}?{parameters}")).await.text;
        assert!(text.contains("own") && !text.contains("rival"), "{parameters}: {text}");
    }
    let theirs = site.get(&site.admin, &format!("{ROWS}?limit=1")).await.expect(200);
    let path = format!("{ROWS}?limit=1&cursor={}", theirs["next_cursor"].as_str().unwrap());
    site.get(&token, &path).await.expect(400);

    for (path, result) in [
        (format!("{RESULTS}/stream?"), "/data"),
        ("/v1/feed?queries=usage&".to_owned(), "/data/result"),
    ] {
        let mut feed = site.follow(&token, &format!("{path}snapshot=true")).await;
        let events = json!([feed.next().await, feed.next().await, feed.next().await]);
        assert_eq!(each(&events, &format!("{result}/key/tenant")), json!([null, "own", "own"]));
        assert_eq!(each(&events, &format!("{result}/last_in_batch")), json!([false, false, true]));
    }
}

#[tokio::test]
async fn a_select_computes_from_its_own_rows_and_nothing_else_runs() {
    let (site, token) = site_with_usage().await;
    site.call(&[("rival", 1), ("t1", 1), ("rival", 11), ("t1", 11), ("t1", 12)]).await;
    let run = async |sql: &str| site.post(&token, "/v1/sql", json!({"sql": sql})).await;
    for (sql, n) in [
        ("SELECT sum(n) AS n FROM usage", 3),
        ("SELECT count(*) AS n FROM usage WHERE tenant = 'rival'", 0),
        ("SELECT count(*) AS n FROM usage a, usage b", 4),
        ("SELECT (SELECT count(DISTINCT tenant) FROM usage) AS n", 1),
    ] {
        assert_eq!(run(sql).await.expect(200)["results"][0]["rows"], json!([{"n": n}]), "{sql}");
    }
    for sql in [
        "SELECT CAST(tenant AS INT) FROM usage",
        "SELECT tenat FROM usage",
        "SELECT * FROM usage WHERE tenant = \"x\"",
    ] {
        let text = run(sql).await.text;
        assert!(!text.contains("rival"), "{sql}: {text}");
    }
    for sql in
        ["SELECT * FROM calls", "SHOW VIEWS", "EXPLAIN SELECT * FROM usage", "DROP VIEW usage"]
    {
        run(sql).await.refused(403, "forbidden", "");
    }
}

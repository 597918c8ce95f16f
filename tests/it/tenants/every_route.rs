//! Every route, called with tokens that must learn nothing of one tenant.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{KEY, Site, sign, usage};
use crate::openapi::operations;
use crate::support::Ask;

/// The other tenant's name, how many events it has in a window, and a value of its events.
const SECRETS: [&str; 3] = ["rival", "7351", "classified"];

enum ForBound {
    /// It needs no token.
    Open,
    Refused,
    /// It succeeds with this query string and body, and the answer has this text.
    Confined(&'static str, Value, &'static str),
}

/// A new route fails the test until it is listed here.
fn table() -> Vec<(&'static str, ForBound)> {
    use ForBound::{Confined, Open, Refused};
    let own = |parameters| Confined(parameters, Value::Null, r#""tenant":"own""#);
    let event = json!({"tenant": "own", "ts": 25});
    let mut table = vec![
        ("get_health", Open),
        ("get_readiness", Open),
        ("get_results", own("")),
        ("stream_results", own("")),
        ("stream_queries", own("?queries=usage")),
        ("get_rejects", own("")),
        ("stream_rejects", own("")),
        ("get_table", own("?limit=1")),
        ("get_query_rows", own("?limit=1")),
        (
            "run_sql",
            Confined(
                "",
                json!({"sql": "SELECT max(tenant) AS t, sum(n) AS n FROM usage"}),
                r#"[{"t":"own","n":2}]"#,
            ),
        ),
        ("whoami", own("")),
        ("mint_token", Confined("", json!({"scopes": ["read"]}), "token")),
        ("append_events", Confined("", event.clone(), r#""first_offset":null"#)),
        ("append_records", Confined("", json!([{"value": event}]), r#""last_offset":null"#)),
        ("get_text_columns", Confined("", Value::Null, "[]")),
    ];
    let refused = "
        list_streams get_stream put_stream patch_stream delete_stream get_records get_rows send_heartbeat
        list_queries get_query put_query delete_query pause_query resume_query drain_query
        get_repair repair_query cancel_repair preview_query list_checkpoints export_query
        get_watermark get_lateness list_progress get_metrics
        list_sources get_source put_source delete_source get_source_rejects pause_source resume_source
        list_sinks get_sink put_sink delete_sink pause_sink resume_sink
        list_functions get_function put_function delete_function
        erase_events erase_rows get_query_erasure get_stream_erasure
        apply_definitions dump_definitions get_clock set_clock get_status";
    table.extend(refused.split_whitespace().map(|id| (id, Refused)));
    table
}

/// Both tenants have a closed window, an open one and a late event.
async fn busy_site() -> Site {
    let site = Site::with_key().await;
    site.put("/v1/queries/usage", usage()).await;
    site.call(&[("rival", 1); 7351]).await;
    site.call(&[("own", 2), ("rival", 21), ("own", 22)]).await;
    let late =
        json!([{"tenant": "rival", "ts": 3, "note": "classified"}, {"tenant": "own", "ts": 3}]);
    site.post(&site.admin, "/v1/streams/calls/events", late).await.expect(200);
    let seen = site.get(&site.admin, "/v1/queries/usage/results").await.text
        + &site.get(&site.admin, "/v1/queries/usage/rejects").await.text;
    assert!(SECRETS.iter().all(|secret| seen.contains(secret)), "{seen}");
    site
}

#[tokio::test]
async fn no_route_tells_of_another_tenant() {
    let site = busy_site().await;
    let claims = |tenant, exp| json!({"scopes": ["admin"], "bind": {"tenant": tenant}, "exp": exp});
    let bound = site.tenant("own", json!({})).await;
    let unsigned = sign(KEY, "none", &claims("rival", 7200));
    let invalid = [
        sign(KEY, "HS256", &claims("rival", 3600)),
        sign(&KEY.replace('7', "8"), "HS256", &claims("rival", 7200)),
        unsigned[..=unsigned.rfind('.').unwrap()].to_owned(),
    ];
    let (document, table) = (site.app.read("/openapi.json").await, table());
    let mut routes = Vec::from_iter(operations(&document));
    let id_of = |operation: &Value| operation["operationId"].as_str().unwrap().to_owned();
    let served = BTreeSet::from_iter(routes.iter().map(|(.., operation)| id_of(operation)));
    let listed = BTreeSet::from_iter(table.iter().map(|(id, _)| (*id).to_owned()));
    let unmatched = Vec::from_iter(served.symmetric_difference(&listed));
    assert!(unmatched.is_empty(), "say in `table` what a bound token gets from {unmatched:?}");

    // Feeds come last, and end because their query has.
    let is_feed = |it: &Value| it.pointer("/responses/200/content/text~1event-stream").is_some();
    routes.sort_by_key(|(.., operation)| is_feed(operation));
    for (method, template, operation) in routes {
        if is_feed(operation) {
            site.post(&site.admin, "/v1/queries/usage/drain", json!({})).await.expect(200);
        }
        let (id, treatment) = table.iter().find(|(id, _)| *id == id_of(operation)).unwrap();
        let path = template.replace("{stream}", "calls").replace("{query}", "usage");
        let path = path.replace(['{', '}'], "");
        let (path, body) = match treatment {
            ForBound::Confined(parameters, body, _) => (path + parameters, body.clone()),
            _ => (path, json!({})),
        };
        let ask = async |token: &str, in_address: bool| {
            let request = match in_address {
                true => site.app.request(method, &path).query(&[("access_token", token)]),
                false => site.request(token, method, &path),
            };
            let request = if method == "get" { request } else { request.json(&body) };
            let answer = request.answer().await;
            // A new token is random text, which may hold anything.
            let all = format!("{:?} {}", answer.headers, answer.text);
            let is_clean = answer.status == 201 || !SECRETS.iter().any(|it| all.contains(it));
            assert!(is_clean, "{id} gave {all}");
            answer
        };
        let answer = ask(&bound, false).await;
        match treatment {
            ForBound::Open => {
                answer.expect(200);
                continue;
            }
            ForBound::Refused => drop(answer.refused(403, "forbidden", "bound")),
            ForBound::Confined(.., mention) => {
                assert!(answer.status < 300 && answer.text.contains(mention), "{id}: {answer:?}");
            }
        }
        ask(&bound, true).await;
        for token in &invalid {
            for in_address in [false, true] {
                ask(token, in_address).await.refused(401, "unauthorized", "");
            }
        }
    }
}

//! What a bound token sends.

use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::Site;
use crate::support::{Answer, Ask, each};

const EVENTS: &str = "/v1/streams/calls/events";

async fn site_with_stream(settings: Value) -> (Site, String) {
    let site = Site::start().await;
    site.put("/v1/streams/calls", settings).await;
    let token = site.tenant("t1", json!({})).await;
    (site, token)
}

async fn stored(site: &Site, pointer: &str) -> Value {
    each(&site.get(&site.admin, "/v1/streams/calls/records").await.expect(200)["records"], pointer)
}

async fn send(site: &Site, token: &str, count: usize) -> Answer {
    site.post(token, EVENTS, vec![json!({"tenant": "t1", "user": 1}); count].into()).await
}

#[tokio::test]
async fn every_format_takes_only_events_with_its_value() {
    let (site, token) = site_with_stream(json!({})).await;
    let json = "application/json";
    let large = format!("{{\"tenant\":\"t1\",\"pad\":\"{}\"}}\n", "x".repeat(500_000)).repeat(9);
    let large = large + r#"{"tenant":"WHO"}"#;
    let cloud_event = r#"{"specversion":"1.0","tenant":"t1","data":{"tenant":"WHO"}}"#;
    let bodies = [
        ("calls/events", json, r#"[{"tenant":"t1"},{"tenant":"WHO"}]"#),
        // This spelling goes through the router.
        ("c%61lls/events", json, r#"{"tenant":"WHO"}"#),
        (
            "calls/events?on_invalid=skip&backfill=true",
            json,
            "{\"tenant\":\"t1\"}\n{\"tenant\":\"WHO\"}",
        ),
        ("calls/events", json, r#"{"tenant":"t1","tenant":"WHO"}"#),
        ("calls/events", json, r#"{"tenant":"WHO","tenant":"t1"}"#),
        ("calls/events", json, r#"{"tenant":"t1","TENANT":"WHO"}"#),
        ("calls/events", json, r#"{"tenant":"t1","ten\u0061nt":"WHO"}"#),
        ("calls/events", "text/csv", "tenant,n\nt1,1\nWHO,2\n"),
        ("calls/events", "application/cloudevents+json", cloud_event),
        ("calls/records", json, r#"[{"key":"t1","value":{"tenant":"WHO"}}]"#),
        ("calls/events", json, &large),
    ];
    for (tenant, status) in [("t2", 403), ("t1", 200)] {
        for (index, (path, content_type, body)) in bodies.iter().enumerate() {
            let body = body.replace("WHO", tenant).into_bytes();
            let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            packed.write_all(&body).unwrap();
            for (encoding, body) in [("identity", body), ("gzip", packed.finish().unwrap())] {
                let request = site.request(&token, "POST", &format!("/v1/streams/{path}"));
                let request = request.header("content-type", *content_type);
                let answer = request.header("content-encoding", encoding).body(body).answer().await;
                assert_eq!(answer.status, status, "body {index} as {encoding}: {}", answer.text);
            }
        }
        assert_eq!(stored(&site, "/offset").await == json!([]), status == 403);
    }
    for event in [
        json!({}),
        json!({"tenant": null}),
        json!({"tenant": ["t1"]}),
        json!({"a": {"tenant": "t1"}}),
    ] {
        site.post(&token, EVENTS, event).await.refused(403, "forbidden", "record 1: `tenant`");
    }
}

#[tokio::test]
async fn it_changes_only_its_own_rows_of_a_keyed_stream() {
    let (site, token) = site_with_stream(json!({"primary_key": ["id"]})).await;
    let row = |tenant| json!({"tenant": tenant, "id": 1});
    site.post(&token, EVENTS, row("t1")).await.refused(403, "forbidden", "primary_key");
    let key = json!(["tenant", "id"]);
    site.put("/v1/streams/rows", json!({"primary_key": key})).await;
    site.put("/v1/streams/changes", json!({"primary_key": key, "change_format": "debezium"})).await;
    for (tenant, status) in [("t2", 403), ("t1", 200)] {
        let delete = json!([{"key": row(tenant), "value": null}]);
        site.post(&token, "/v1/streams/rows/records", delete).await.expect(status);
        let change = json!({"tenant": "t1", "op": "c", "after": row(tenant)});
        site.post(&token, "/v1/streams/changes/events", change).await.expect(status);
    }
}

#[tokio::test]
async fn it_chooses_no_partition_and_creates_no_stream_at_will() {
    let (site, token) = site_with_stream(json!({"partition_field": "tenant"})).await;
    let event = json!({"tenant": "t1"});
    site.post(&token, &format!("{EVENTS}?partition=t2"), event.clone()).await.refused(
        403,
        "forbidden",
        "partition",
    );
    let record = json!([{"value": event, "partition": "t2"}]);
    site.post(&token, "/v1/streams/calls/records", record).await.refused(
        403,
        "forbidden",
        "partition",
    );
    site.post(&token, EVENTS, event.clone()).await.expect(200);
    assert_eq!(stored(&site, "/partition").await, json!(["t1"]));

    site.put("/v1/streams/devices", json!({"partition_field": "device"})).await;
    let answer = site.post(&token, "/v1/streams/devices/events", event.clone()).await;
    answer.refused(403, "forbidden", "partition_field");
    site.post(&token, "/v1/streams/new/events", json!([])).await.refused(
        403,
        "forbidden",
        "create it",
    );
    let named = site.tenant("t1", json!({"scopes": ["ingest:new"]})).await;
    site.post(&named, "/v1/streams/new/events", event).await.expect(200);
}

#[tokio::test]
async fn each_tenant_has_its_own_idempotency_keys() {
    let (site, first) = site_with_stream(json!({})).await;
    let (renewed, other) =
        (site.tenant("t1", json!({"expires_in": "2h"})).await, site.tenant("t2", json!({})).await);
    for (token, tenant) in [(&first, "t1"), (&other, "t2"), (&renewed, "t1"), (&site.admin, "t3")] {
        let request = site.request(token, "POST", EVENTS).header("idempotency-key", "same");
        request.json(&json!({"tenant": tenant})).answer().await.expect(200);
    }
    assert_eq!(stored(&site, "/value/tenant").await, json!(["t1", "t2", "t3"]));
}

#[tokio::test]
async fn a_rate_limit_holds_over_all_tokens_of_a_tenant() {
    let (site, _) = site_with_stream(json!({})).await;
    let limit = json!({"rate_limit": {"events": 10, "per": "1m"}});
    let token = site.tenant("t1", limit.clone()).await;
    send(&site, &token, 11).await.refused(422, "larger_than_rate_limit", "at most 10");
    send(&site, &token, 8).await.expect(200);
    let refused = send(&site, &token, 5).await;
    refused.refused(429, "rate_limited", "10 events");
    assert_eq!(refused.headers["retry-after"], "18");
    site.set_clock("01:00:17.999").await;
    send(&site, &token, 5).await.expect(429);
    site.set_clock("01:00:18").await;
    send(&site, &token, 5).await.expect(200);

    let renewed = site.tenant("t1", limit.clone()).await;
    let narrower = json!({"scopes": ["ingest"], "bind": {"user": 1}, "rate_limit": {"events": 9, "per": "1m"}});
    let child = site.mint(&token, narrower).await;
    let grandchild = site.mint(&child, json!({"scopes": ["ingest"]})).await;
    for token in [renewed, child, grandchild] {
        send(&site, &token, 0).await.expect(429);
    }
    let other = site.tenant("t2", limit).await;
    site.post(&other, EVENTS, json!({"tenant": "t2"})).await.expect(200);
    assert_eq!(stored(&site, "/offset").await.as_array().unwrap().len(), 14);
}

//! Every bad request gets a problem document that says what to change.

use serde_json::json;

use crate::support::{Ask, TestApp};

#[tokio::test]
async fn a_bad_request_is_told_what_is_wrong() {
    let app = TestApp::with_query().await;
    let long_name = format!("PUT /v1/streams/{}", "a".repeat(129));
    let cases = [
        ("GET /v1/nothing", "", 404, "unknown_route", "/docs"),
        ("PATCH /v1/queries/q", "", 405, "method_not_allowed", "PATCH"),
        ("POST /openapi.json", "", 405, "method_not_allowed", "POST"),
        ("PUT /v1/streams/1st", "", 400, "bad_name", "1st"),
        ("PUT /v1/streams/..%2F..%2Fx", "", 400, "bad_name", ""),
        ("PUT /v1/streams/%FF", "", 400, "bad_name", "UTF-8"),
        ("PUT /v1/streams/queries.x", "", 400, "bad_name", "queries."),
        ("POST /v1/streams/a%20b/events", "{}", 400, "bad_name", ""),
        (&long_name, "", 400, "bad_name", ""),
        ("GET /v1/streams?page=2", "", 400, "unknown_parameter", "takes none"),
        ("GET /v1/queries/q/results?aftr=1", "", 400, "unknown_parameter", "mean `after`"),
        ("GET /v1/queries/q/results?after=-1", "", 400, "bad_parameter", "`after`"),
        ("GET /v1/queries/q/results?after=1&after=2", "", 400, "bad_parameter", "once"),
        ("GET /v1/queries/q/results?after=1&start=latest", "", 400, "bad_parameter", "not both"),
        ("GET /v1/queries/q/results?limit=0", "", 400, "bad_parameter", "`limit`"),
        ("GET /v1/queries/q/results?wait=30", "", 400, "bad_parameter", "unit"),
        ("GET /v1/queries/q/table?cursor=x", "", 400, "bad_cursor", "cursor"),
        ("PUT /v1/queries/q?replace=yes", "{}", 400, "bad_parameter", "`true`"),
        ("POST /v1/streams/s/events?on_invalid=drop", "{}", 400, "bad_parameter", "`skip`"),
        ("POST /v1/streams/s/events?partition=%FF", "{}", 400, "bad_parameter", "UTF-8"),
        ("POST /v1/streams/s/events", "", 400, "bad_body", "empty"),
        ("POST /v1/streams/s/records", r#"[{"key": "k"}]"#, 400, "bad_event", "value"),
        ("PUT /v1/queries/x", "{\n  from", 400, "bad_json", "line 2"),
        ("PUT /v1/queries/x", "[]", 422, "invalid_spec", "object"),
        ("POST /v1/clock", r#"["2024-01-01T00:00:00Z"]"#, 422, "invalid_body", "object"),
        ("POST /v1/sql", r#"{"query": "x"}"#, 422, "invalid_body", "`sql`"),
        ("GET /v1/streams/none/records", "", 404, "stream_not_found", "none"),
        ("GET /v1/queries/none/results", "", 404, "query_not_found", "none"),
        ("GET /v1/queries/none/results/stream", "", 404, "query_not_found", "none"),
        ("POST /v1/queries/none/drain", "", 404, "query_not_found", "none"),
    ];
    for (request, body, status, code, mention) in cases {
        let (method, path) = request.split_once(' ').unwrap();
        app.request(method, path).body(body).answer().await.refused(status, code, mention);
    }
    assert_eq!(app.read("/v1/streams").await["streams"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_wrong_method_is_told_the_right_ones() {
    let app = TestApp::start().await;
    assert_eq!(app.get("/v1/sql").await.headers["allow"], "POST");
}

#[tokio::test]
async fn an_unknown_compression_is_refused() {
    let app = TestApp::start().await;
    for path in ["/v1/streams/s/events", "/v1/sql"] {
        let request = app.request("POST", path).header("content-encoding", "br").json(&json!({}));
        request.answer().await.refused(415, "unsupported_media_type", "");
    }
}

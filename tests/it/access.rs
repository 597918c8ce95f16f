//! Tokens, and the rules that stand in for them.

use std::path::PathBuf;

use futures_util::future::select;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::openapi::operations;
use crate::support::{Answer, Ask, TestApp, each, make_token};

const SCOPES: [&str; 5] = ["ingest", "heartbeat", "read", "inspect", "admin"];

struct Guarded {
    app: TestApp,
    file: PathBuf,
    _folder: TempDir,
}

impl Guarded {
    async fn start() -> Self {
        Self::with_flags(&[]).await
    }

    async fn with_flags(flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("tokens");
        std::fs::write(&file, "# none yet").unwrap();
        let app =
            TestApp::with_flags(&[&["--tokens-file", file.to_str().unwrap()], flags].concat())
                .await;
        Self { app, file, _folder: folder }
    }

    fn token(&self, scopes: &str) -> String {
        let token = make_token(&self.file, scopes);
        self.app.server.reload_tokens().unwrap();
        token
    }

    async fn call(&self, token: &str, method: &str, path: &str, body: Value) -> Answer {
        self.app.request(method, path).bearer_auth(token).json(&body).answer().await
    }
}

/// Written out apart from the code, so that a route cannot pass by documenting a weaker scope.
fn needed_scope(operation: &str) -> Option<&'static str> {
    Some(match operation {
        "get_health" | "get_readiness" => return None,
        "append_events" | "append_records" | "get_text_columns" => "ingest",
        "send_heartbeat" => "heartbeat",
        "list_queries" | "get_query" | "get_repair" | "get_results" | "stream_results"
        | "get_table" | "list_checkpoints" | "list_progress" | "stream_queries"
        | "export_query" | "get_query_rows" | "run_sql" => "read",
        "list_streams" | "get_stream" | "get_records" | "get_rows" | "get_rejects"
        | "stream_rejects" | "get_watermark" | "get_lateness" | "get_metrics" => "inspect",
        "list_sources" | "get_source" | "get_source_rejects" | "list_sinks" | "get_sink" => {
            "inspect"
        }
        "list_functions" | "get_function" => "inspect",
        _ => "admin",
    })
}

#[tokio::test]
async fn every_route_needs_its_scope_on_its_name() {
    let guarded = Guarded::start().await;
    let mut tokens = Vec::new();
    for scope in SCOPES {
        for pattern in ["*", "mi*", "other"] {
            tokens.push((scope, pattern, guarded.token(&format!("{scope}:{pattern}"))));
        }
    }
    let document = guarded.app.read("/openapi.json").await;
    for (method, template, operation) in operations(&document) {
        let id = operation["operationId"].as_str().unwrap();
        let path = template.replace("{stream}", "mine").replace("{query}", "mine");
        let path = path.replace("/v1/feed", "/v1/feed?queries=mine");
        let path = path
            .replace("{source}", "mine")
            .replace("{sink}", "mine")
            .replace("{function}", "mine");
        let anonymous = guarded.app.request(method, &path).answer().await;
        // Any token may call these, and `tenants` tries them with wrong ones.
        if ["mint_token", "whoami"].contains(&id) {
            anonymous.refused(401, "unauthorized", "Bearer");
            continue;
        }
        let needed = needed_scope(id);
        assert_eq!(operation["security"][0]["bearer"][0].as_str(), needed, "{id}");
        let Some(needed) = needed else {
            anonymous.expect(200);
            continue;
        };
        anonymous.refused(401, "unauthorized", "Bearer");
        assert!(anonymous.headers.contains_key("www-authenticate"));
        guarded.call("tg_unknown", method, &path, json!({})).await.refused(401, "unauthorized", "");

        for (scope, pattern, token) in &tokens {
            // These reach outside the server, where names mean nothing.
            let is_named = path != template && !["put_source", "put_sink"].contains(&id);
            // Any query may call any function.
            let is_shared = id.contains("function");
            let covers = *pattern == "*"
                || (is_named && !is_shared && *pattern == "mi*")
                || (!is_named && !is_shared && (id.starts_with("list_") || id == "run_sql"));
            let is_allowed = covers && (*scope == needed || *scope == "admin");
            let status = guarded.call(token, method, &path, json!({})).await.status;
            assert_eq!(status == 403, !is_allowed, "{id} with {scope}:{pattern} gave {status}");
            assert!(status != 401 && status < 500, "{id} with {scope}:{pattern} gave {status}");
        }

        let admin = &tokens.iter().find(|(scope, ..)| *scope == "admin").unwrap().2;
        let in_url = guarded.app.request(method, &path).query(&[("access_token", admin)]);
        let in_url = in_url.answer().await;
        let takes_it = operation["security"][1].get("query_token").is_some();
        assert_eq!(in_url.status == 401, !takes_it, "{id} with the token in the address");
        assert!(!in_url.text.contains("unknown_parameter"), "{id}");
    }
}

#[tokio::test]
async fn only_health_and_static_pages_are_open() {
    let guarded = Guarded::start().await;
    for (path, status) in [("/", 200), ("/docs/", 200), ("/v1/nothing", 401), ("/v1/sql", 401)] {
        assert_eq!(guarded.app.get(path).await.status, status, "{path}");
    }
}

#[tokio::test]
async fn a_list_shows_only_what_the_token_may_see() {
    let guarded = Guarded::start().await;
    let (admin, limited) = (guarded.token("admin"), guarded.token("inspect:a,read:b"));
    for name in ["a", "b"] {
        guarded
            .call(&admin, "PUT", &format!("/v1/queries/{name}"), json!({"from": name}))
            .await
            .expect(201);
    }
    for (list, name) in [("streams", "a"), ("queries", "b")] {
        let answer = guarded.call(&limited, "GET", &format!("/v1/{list}"), json!({})).await;
        assert_eq!(each(&answer.expect(200)[list], "/name"), json!([name]));
    }
}

#[tokio::test]
async fn a_query_cannot_read_what_its_author_may_not() {
    let guarded = Guarded::start().await;
    let (admin, team) = (guarded.token("admin"), guarded.token("admin:team_*,inspect:shared"));
    guarded.call(&admin, "PUT", "/v1/queries/pay", json!({"from": "salaries"})).await.expect(201);
    let cases = [
        (json!({"from": "salaries"}), 403),
        (json!({"from": "queries.pay"}), 403),
        (json!({"from": "salaries", "start_offset": 99}), 403),
        (json!({"from": "queries.pay", "start_offset": 99}), 403),
        (json!({"from": "team_s", "start_offset": 99}), 422),
        (json!({"sql": "SELECT a FROM team_s UNION ALL SELECT a FROM salaries"}), 403),
        (json!({"sql": "SELECT a FROM team_s UNION ALL SELECT a FROM shared"}), 201),
    ];
    for (spec, status) in cases {
        guarded.call(&team, "PUT", "/v1/queries/team_q", spec).await.expect(status);
    }
}

#[tokio::test]
async fn a_revoked_token_loses_its_open_feed() {
    let guarded = Guarded::start().await;
    let admin = guarded.token("admin");
    let without_reader = std::fs::read(&guarded.file).unwrap();
    let reader = guarded.token("read:q");
    guarded.call(&admin, "PUT", "/v1/queries/q", json!({"from": "s"})).await.expect(201);
    let path = format!("/v1/queries/q/results/stream?access_token={reader}");
    let mut feed = guarded.app.subscribe(&path).await;

    std::fs::write(&guarded.file, without_reader).unwrap();
    guarded.app.server.reload_tokens().unwrap();
    guarded.call(&admin, "POST", "/v1/streams/s/events", json!({"a": 1})).await.expect(200);
    assert_eq!(feed.next().await, None);
    guarded.app.get(&path).await.refused(401, "unauthorized", "revoked");
}

#[tokio::test]
async fn a_revoked_token_gets_nothing_from_its_long_poll() {
    let guarded = Guarded::with_flags(&["--max-feeds", "1"]).await;
    let admin = guarded.token("admin");
    let without_reader = std::fs::read(&guarded.file).unwrap();
    let reader = guarded.token("read:q");
    guarded.call(&admin, "PUT", "/v1/queries/q", json!({"from": "s"})).await.expect(201);
    let poll =
        async || guarded.call(&reader, "GET", "/v1/queries/q/results?wait=1m", json!({})).await;
    // Once one of two polls is refused for lack of a slot, the other is waiting.
    let polls = select(Box::pin(poll()), Box::pin(poll()));
    let (refused, waiting) = polls.await.factor_first();
    refused.expect(429);

    std::fs::write(&guarded.file, without_reader).unwrap();
    guarded.app.server.reload_tokens().unwrap();
    guarded.call(&admin, "POST", "/v1/streams/s/events", json!({"a": 1})).await.expect(200);
    waiting.await.refused(401, "unauthorized", "revoked while");
}

#[tokio::test]
async fn without_tokens_a_foreign_host_or_page_is_refused() {
    let app = TestApp::start().await;
    let send =
        |name, value| app.request("POST", "/v1/streams/s/events").header(name, value).body("{}");
    send("host", "example.com").answer().await.refused(403, "foreign_host", "--insecure-no-auth");
    send("origin", "https://example.com").answer().await.refused(
        403,
        "foreign_origin",
        "--cors-origin",
    );
    app.get("/v1/streams/s").await.expect(404);

    let open = TestApp::with_flags(&["--insecure-no-auth"]).await;
    open.request("GET", "/v1/streams").header("host", "example.com").answer().await.expect(200);
    open.request("GET", "/v1/streams")
        .header("origin", "https://example.com")
        .answer()
        .await
        .expect(403);
}

#[tokio::test]
async fn a_listed_page_gets_cors_headers_also_on_errors() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tokens");
    make_token(&file, "admin");
    let page = "https://app.example.com";
    let app =
        TestApp::with_flags(&["--cors-origin", page, "--tokens-file", file.to_str().unwrap()])
            .await;
    let preflight = |origin| {
        let request = app.request("OPTIONS", "/v1/streams/s/events").header("origin", origin);
        let request = request.header("access-control-request-method", "POST");
        request.header("access-control-request-headers", "authorization").answer()
    };
    let allowed = preflight(page).await;
    assert_eq!(allowed.status, 200);
    assert_eq!(allowed.headers["access-control-allow-origin"], page);
    assert_eq!(allowed.headers["access-control-allow-headers"], "authorization");
    assert!(
        !preflight("https://example.com").await.headers.contains_key("access-control-allow-origin")
    );

    let refused = app.request("GET", "/v1/streams").header("origin", page).answer().await;
    assert_eq!(refused.status, 401);
    assert_eq!(refused.headers["access-control-allow-origin"], page);
}

#[tokio::test]
async fn a_joint_feed_needs_each_of_its_queries_for_as_long_as_it_is_open() {
    let guarded = Guarded::start().await;
    let (admin, partial) = (guarded.token("admin"), guarded.token("read:a"));
    let reader = guarded.token("read:a,read:b");
    for name in ["a", "b"] {
        let path = format!("/v1/queries/{name}");
        guarded.call(&admin, "PUT", &path, json!({"from": name})).await.expect(201);
    }
    let path = |token| format!("/v1/feed?queries=a,b&access_token={token}");
    guarded.app.get(&path(&partial)).await.refused(403, "forbidden", "read:b");
    let mut feed = guarded.app.subscribe(&path(&reader)).await;

    let tokens = std::fs::read_to_string(&guarded.file).unwrap();
    std::fs::write(&guarded.file, tokens.replace("read:b", "read:c")).unwrap();
    guarded.app.server.reload_tokens().unwrap();
    guarded.call(&admin, "POST", "/v1/streams/b/events", json!({})).await.expect(200);
    assert_eq!(feed.next().await, None);
}

#[tokio::test]
async fn an_explanation_suggests_no_stream_that_the_token_may_not_see() {
    let guarded = Guarded::start().await;
    let admin = guarded.token("admin");
    guarded.call(&admin, "POST", "/v1/streams/salaries/events", json!({})).await.expect(200);
    guarded.call(&admin, "PUT", "/v1/queries/q", json!({"from": "salarie"})).await.expect(201);
    for (token, cause) in [(admin, "misspelt_stream"), (guarded.token("inspect:q"), "no_events")] {
        let answer = guarded.call(&token, "GET", "/v1/queries/q/watermark", json!({})).await;
        assert_eq!(answer.expect(200)["cause"], cause);
    }
}

//! Making and signing tokens, and when they stop working.

use serde_json::json;
use tidegate::client::Client;
use tidegate::wire::TokenRequest;
use tidegate::{Config, Server};

use super::{KEY, Site, sign, usage};
use crate::support::{Ask, TestApp, make_token, tidegate, with};

const WHOAMI: &str = "/v1/whoami";

#[tokio::test]
async fn a_token_says_what_it_may_do_until_it_expires_even_across_a_restart() {
    let mut site = Site::start().await;
    site.put("/v1/queries/usage", usage()).await;
    site.put("/v1/queries/all", json!({"from": "calls"})).await;
    let limit = json!({"events": 5, "per": "1s"});
    let more = json!({"scopes": ["read"], "expires_in": "90s", "rate_limit": limit});
    let token = site.tenant("t1", more).await;
    site.app = site.app.restart().await;
    site.set_clock("01:01:29.999").await;
    assert_eq!(
        site.get(&token, WHOAMI).await.expect(200),
        json!({
            "kind": "signed", "scopes": ["read:*"], "bind": {"tenant": "t1"},
            "expires": "1970-01-01T01:01:30.000Z", "rate_limit": limit, "queries": ["usage"]
        })
    );
    let admin = site.get(&site.admin, WHOAMI).await.expect(200);
    assert_eq!((&admin["kind"], &admin["scopes"]), (&json!("static"), &json!(["admin:*"])));
    site.set_clock("01:01:30").await;
    site.get(&token, WHOAMI).await.refused(401, "unauthorized", "expired");
}

#[tokio::test]
async fn a_token_makes_none_that_is_wider() {
    let site = Site::start().await;
    let limit = |events, per| json!({"rate_limit": {"events": events, "per": per}});
    let own = json!({"scopes": ["read:web_*", "ingest:calls"], "expires_in": "10m"});
    let maker = site.tenant("t1", with(own, limit(10, "1s"))).await;
    let cases = [
        (json!({"scopes": ["read:web_a*", "ingest:calls"]}), 201),
        (json!({"scopes": ["read"]}), 403),
        (json!({"scopes": ["read:web*"]}), 403),
        (json!({"scopes": ["admin:web_a"]}), 403),
        (json!({"bind": {"tenant": "t2"}}), 403),
        (json!({"expires_in": "10m"}), 201),
        (json!({"expires_in": "601s"}), 403),
        (limit(10, "1m"), 201),
        (limit(11, "1m"), 403),
        (limit(5, "100ms"), 403),
        (limit(0, "1s"), 422),
        (limit(1, "0s"), 422),
        (json!({"scopes": []}), 422),
        (json!({"scopes": ["write"]}), 422),
        (json!({"bind": {"user": null}}), 422),
        (json!({"expires_in": "0s"}), 422),
        (json!({"bnd": {"user": 1}}), 422),
    ];
    for (more, status) in cases {
        let answer =
            site.post(&maker, "/v1/tokens", with(json!({"scopes": ["read:web_a"]}), more.clone()));
        assert_eq!(answer.await.status, status, "{more}");
    }
    let child = site.mint(&maker, json!({"scopes": ["read:web_a"], "bind": {"user": 7}})).await;
    let child = site.get(&child, WHOAMI).await.expect(200);
    assert_eq!(child["bind"], json!({"tenant": "t1", "user": 7}));
    assert_eq!(child["expires"], "1970-01-01T01:10:00.000Z");
    assert_eq!(child["rate_limit"]["events"], 10);
    for more in [json!({"bind": {}}), limit(1, "1s")] {
        let request = with(json!({"scopes": ["read"]}), more);
        site.post(&site.admin, "/v1/tokens", request).await.refused(422, "invalid_body", "");
    }
}

#[tokio::test]
async fn a_token_goes_with_the_static_one_that_it_descends_from() {
    let site = Site::start().await;
    let (file, request) = (site.file("tokens"), json!({"scopes": ["read:a"]}));
    let without = std::fs::read_to_string(&file).unwrap();
    let backend = make_token(&file, "read");
    let listed = std::fs::read_to_string(&file).unwrap();
    site.app.server.reload_tokens().unwrap();
    let grandchild = site.mint(&site.mint(&backend, request.clone()).await, request).await;
    for (tokens, status) in
        [(listed.replace("read:*", "read:b"), 401), (listed, 200), (without, 401)]
    {
        std::fs::write(&file, tokens).unwrap();
        site.app.server.reload_tokens().unwrap();
        site.get(&grandchild, WHOAMI).await.expect(status);
    }
}

#[tokio::test]
async fn an_app_signs_its_own_with_any_listed_key() {
    let site = Site::with_key().await;
    let claims = json!({"scopes": ["read"], "bind": {"tenant": "t1"}, "exp": 3601});
    let cases = [
        (
            json!({"iat": 1, "iss": "app", "sub": "ann", "jti": "1", "aud": ["tidegate"], "nbf": 3600}),
            200,
        ),
        (json!({"exp": 3600.5}), 200),
        (json!({"exp": null}), 401),
        (json!({"exp": "3601"}), 401),
        (json!({"exp": 1_700_000_000_000_u64}), 401),
        (json!({"nbf": 3601}), 401),
        (json!({"aud": "billing"}), 401),
        (json!({"bind": {}}), 401),
        (json!({"bind": null}), 401),
        (json!({"tenant": "t1"}), 401),
        (json!({"maker": "me"}), 401),
    ];
    for (more, status) in cases {
        let token = sign(KEY, "HS256", &with(claims.clone(), more.clone()));
        assert_eq!(site.get(&token, WHOAMI).await.status, status, "{more}");
    }
    let endless = sign(KEY, "HS256", &json!({"scopes": ["read"]}));
    site.get(&endless, WHOAMI).await.refused(401, "unauthorized", "`exp`");
    for algorithm in ["none", "RS256", "HS512"] {
        site.get(&sign(KEY, algorithm, &claims), WHOAMI).await.expect(401);
    }

    let next = KEY.replace('7', "8");
    let tokens = [KEY, &next].map(|key| sign(key, "HS256", &claims));
    for (keys, statuses) in [(format!("{next}\n{KEY}\n"), [200, 200]), (next.clone(), [401, 200])] {
        std::fs::write(site.file("keys"), keys).unwrap();
        site.app.server.reload_tokens().unwrap();
        for (token, status) in tokens.iter().zip(statuses) {
            site.get(token, WHOAMI).await.expect(status);
        }
    }
}

#[tokio::test]
async fn a_weak_key_is_refused_and_not_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let [file, data] = ["keys", "data"].map(|name| folder.path().join(name).display().to_string());
    for key in ["hunter2".to_owned(), "z".repeat(64), "0123456789".repeat(5), "\n".to_owned()] {
        std::fs::write(&file, &key).unwrap();
        let flags = ["--listen", "127.0.0.1:0", "--data-dir", &data, "--signing-key-file", &file];
        let error =
            Server::start(Config::from_flags(flags).unwrap()).await.unwrap_err().to_string();
        assert!(error.contains("32 random") && !error.contains(&key), "{error}");
    }
}

#[tokio::test]
async fn what_an_open_server_signs_holds_only_while_it_is_open() {
    let folder = tempfile::tempdir().unwrap();
    let [file, data] = ["tokens", "data"].map(|name| folder.path().join(name));
    make_token(&file, "admin");
    let flags = ["--listen", "127.0.0.1:0", "--data-dir", data.to_str().unwrap()];
    let client = |server: &Server| Client::new(&format!("http://{}", server.address())).unwrap();
    let server = Server::start(Config::from_flags(flags).unwrap()).await.unwrap();
    assert_eq!(client(&server).whoami().await.unwrap().kind, "none");
    let request = TokenRequest { scopes: vec!["read".into()], ..TokenRequest::default() };
    let token = client(&server).mint_token(&request).await.unwrap().token;
    assert_eq!(client(&server).with_token(&token).unwrap().whoami().await.unwrap().kind, "signed");
    server.stop().await;

    let flags = flags.into_iter().chain(["--tokens-file", file.to_str().unwrap()]);
    let server = Server::start(Config::from_flags(flags).unwrap()).await.unwrap();
    let refusal = client(&server).with_token(&token).unwrap().whoami().await.unwrap_err();
    assert!(refusal.to_string().contains("revoked"), "{refusal}");
    server.stop().await;
}

#[tokio::test]
async fn an_open_server_ignores_the_token_of_another_service() {
    let (app, token) = (TestApp::start().await, sign(KEY, "HS256", &json!({"sub": "ann"})));
    let answer = app.request("GET", WHOAMI).bearer_auth(token).answer().await;
    assert_eq!(answer.expect(200)["kind"], "none");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_mints_a_token_and_reads_with_it() {
    let site = Site::start().await;
    site.put("/v1/queries/usage", usage()).await;
    site.call(&[("t1", 1), ("t2", 1), ("t2", 11)]).await;
    let run = |token: &str, line: &str| {
        let mut command = tidegate();
        command
            .env("TIDEGATE_URL", format!("http://{}", site.app.address))
            .env("TIDEGATE_TOKEN", token);
        let output = command.args(line.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let token =
        run(&site.admin, "mint --scope read --bind tenant=t1 --expires-in 5m --rate-limit 9/1s");
    assert!(run(&token, "whoami").contains(r#""tenant": "t1""#));
    let rows = run(&token, "tail usage --no-follow");
    assert!(rows.contains("t1") && !rows.contains("t2"), "{rows}");
}

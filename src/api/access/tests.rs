use axum::http::Request;

use super::scope::BadGrant;
use super::token::BadLine;
use super::*;

#[test]
fn a_pattern_covers_the_names_that_it_matches_whole() {
    let cases = [
        ("read", "anything", true),
        ("read:clicks", "clicks", true),
        ("read:clicks", "clicks2", false),
        ("read:clicks", "Clicks", false),
        ("read:web_*", "web_", true),
        ("read:web_*", "my_web_a", false),
        ("read:*_eu", "orders_eu", true),
        ("read:*_eu", "orders_eu2", false),
        ("read:a*a", "a", false),
        ("read:a*b*c*d", "a.c.b.d", false),
        ("read:a*b*c*d", "a.b.c.d", true),
        ("read:a.b", "axb", false),
    ];
    for (grant, name, expected) in cases {
        assert_eq!(grant.parse::<Grant>().unwrap().covers(name), expected, "{grant} on {name}");
    }
}

#[test]
fn a_token_is_read_back_from_its_line() {
    let grants = vec!["ingest:web_*".parse().unwrap(), "read".parse().unwrap()];
    let (token, secret) = Token::generate(grants.clone()).unwrap();
    assert!(!token.line().contains(&secret[3..]));
    let read = Token::from_line(&format!("{} # the shop", token.line())).unwrap().unwrap();
    assert_eq!((read.line(), read.grants), (token.line(), grants));
}

#[test]
fn a_wrong_line_is_refused() {
    let hash = format!("sha256:{}", "ab".repeat(32));
    let cases = [
        ("tg_secret admin".to_owned(), BadLine::Hash),
        (format!("sha256:{} admin", "é".repeat(32)), BadLine::Hash),
        (format!("{hash} # admin"), BadLine::NoScope),
        (format!("{hash} write"), BadLine::Grant(BadGrant::Scope)),
        (format!("{hash} read:"), BadLine::Grant(BadGrant::Pattern)),
        (format!("{hash} read:a,b"), BadLine::Grant(BadGrant::Pattern)),
    ];
    for (line, expected) in cases {
        assert_eq!(Token::from_line(&line).unwrap_err(), expected, "{line}");
    }
}

#[test]
fn a_server_without_tokens_admits_only_its_own_pages() {
    let listed = ["HTTPS://App.Example.com:443/".parse().unwrap()];
    // Host, Origin, admitted by default, admitted with --insecure-no-auth.
    let cases = [
        ("localhost", None, true, true),
        ("LOCALHOST:7070", None, true, true),
        ("127.0.0.1:7070", None, true, true),
        ("[::1]", None, true, true),
        ("[::1]:7070", None, true, true),
        ("example.com", None, false, true),
        ("localhost.example.com:7070", None, false, true),
        ("127.0.0.1.example.com", None, false, true),
        ("localhost:7070", Some("http://localhost:7070"), true, true),
        ("localhost:7070", Some("http://127.0.0.1:7070"), true, true),
        ("localhost:7070", Some("http://localhost:3000"), false, false),
        ("localhost:7070", Some("http://example.com:7070"), false, false),
        ("localhost:7070", Some("null"), false, false),
        ("localhost:7070", Some("https://app.example.com"), true, true),
        ("localhost:7070", Some("http://app.example.com"), false, false),
        ("example.com:7070", Some("http://example.com:7070"), false, true),
    ];
    for (host, origin, local, insecure) in cases {
        let mut request = Request::builder().header("host", host);
        if let Some(origin) = origin {
            request = request.header("origin", origin);
        }
        let request = request.body(()).unwrap();
        let admitted =
            [Access::Local, Access::Insecure].map(|a| a.admit(&request, &listed).is_ok());
        assert_eq!(admitted, [local, insecure], "{host} {origin:?}");
    }
}

#[test]
fn an_origin_needs_a_scheme_and_has_no_path() {
    for text in ["example.com", "https://example.com/app", "https://*.example.com", ""] {
        assert!(text.parse::<CorsOrigin>().is_err(), "{text}");
    }
}

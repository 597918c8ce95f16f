//! Which web pages may call, and the rules that keep the others off a server with no tokens.

use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use axum::http::header::{ETAG, HOST, ORIGIN, RETRY_AFTER};
use axum::http::{HeaderValue, Method, Request, StatusCode, Uri};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::api::problem::Refusal;
use crate::api::routes::PAGE_HEADERS;

/// A value of `--cors-origin`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CorsOrigin {
    Any,
    Exact(HeaderValue),
}

#[derive(Debug, thiserror::Error)]
#[error("give a scheme and a host with no path, such as https://app.example.com, or `*`")]
pub struct BadOrigin;

impl FromStr for CorsOrigin {
    type Err = BadOrigin;

    /// Spells the origin as a browser does, since the two are compared byte for byte.
    fn from_str(text: &str) -> Result<Self, BadOrigin> {
        if text == "*" {
            return Ok(Self::Any);
        }
        let uri: Uri = text.to_ascii_lowercase().parse().map_err(|_| BadOrigin)?;
        let (scheme, host) = uri.scheme_str().zip(uri.host()).ok_or(BadOrigin)?;
        if uri.path() != "/" || uri.query().is_some() || host.contains('*') {
            return Err(BadOrigin);
        }
        let origin = match (scheme, uri.port_u16()) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
            (_, Some(port)) => format!("{scheme}://{host}:{port}"),
        };
        origin.try_into().map(Self::Exact).map_err(|_| BadOrigin)
    }
}

fn is_listed(origins: &[CorsOrigin], origin: &HeaderValue) -> bool {
    origins.iter().any(|listed| match listed {
        CorsOrigin::Any => true,
        CorsOrigin::Exact(listed) => listed == origin,
    })
}

pub fn cors_layer(origins: Vec<CorsOrigin>) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| is_listed(&origins, origin)))
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        // CloudEvents put attributes of any name in headers.
        .allow_headers(AllowHeaders::mirror_request())
        // `sendBeacon` always asks for this. It gives a page nothing, as no cookie is ever read.
        .allow_credentials(true)
        .expose_headers([&[ETAG, RETRY_AFTER][..], &PAGE_HEADERS].concat())
        .max_age(Duration::from_secs(3600))
}

/// Refuses a name that merely resolves to this machine, which is how DNS rebinding gets in.
pub fn check_host<B>(request: &Request<B>) -> Result<(), Refusal> {
    match host(request) {
        Some(host) if !is_loopback(split_port(host).0) => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "foreign_host",
            "this server has no tokens, so `Host` must be localhost or a loopback address; to \
             reach it by another name, start it with --tokens-file, TIDEGATE_TOKEN or \
             --insecure-no-auth",
        )),
        _ => Ok(()),
    }
}

/// Refuses a page that this server did not serve and `--cors-origin` does not list.
pub fn check_origin<B>(request: &Request<B>, listed: &[CorsOrigin]) -> Result<(), Refusal> {
    let Some(origin) = request.headers().get(ORIGIN) else { return Ok(()) };
    let page = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    let is_own = page.zip(host(request)).is_some_and(|((_, page), own)| is_same_server(page, own));
    if is_own || is_listed(listed, origin) {
        return Ok(());
    }
    Err(Refusal::new(
        StatusCode::FORBIDDEN,
        "foreign_origin",
        "the page named in `Origin` may not call this server; list it with --cors-origin",
    ))
}

/// HTTP/2 has the host in the address and HTTP/1 in a header.
fn host<B>(request: &Request<B>) -> Option<&str> {
    let header = || request.headers().get(HOST).map(|host| host.to_str().unwrap_or_default());
    request.uri().authority().map(|authority| authority.as_str()).or_else(header)
}

fn is_same_server(left: &str, right: &str) -> bool {
    let ((left, left_port), (right, right_port)) = (split_port(left), split_port(right));
    left_port == right_port
        && (left.eq_ignore_ascii_case(right) || (is_loopback(left) && is_loopback(right)))
}

fn split_port(authority: &str) -> (&str, &str) {
    authority
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .unwrap_or((authority, ""))
}

fn is_loopback(host: &str) -> bool {
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    host.eq_ignore_ascii_case("localhost")
        || bare.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

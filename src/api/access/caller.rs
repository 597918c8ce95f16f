//! The extractors by which a route says who may call it.

use std::marker::PhantomData;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use super::{Access, Grant, Scope, Token, TokenHash};
use crate::api::Api;
use crate::api::problem::Refusal;

/// Someone with a valid token, or anyone at all on a server that has none.
#[derive(Clone, Debug)]
pub struct Caller(Option<Arc<Token>>);

impl Caller {
    fn identify(parts: &Parts, access: &Access, token_in_url: bool) -> Result<Self, Refusal> {
        let Access::Tokens(tokens) = access else { return Ok(Self(None)) };
        let from_url = || token_in_url.then(|| url_token(parts)).flatten();
        let hash = header_token(parts).or_else(from_url).ok_or_else(|| {
            let other_way = if token_in_url { ", or `?access_token=TOKEN`" } else { "" };
            unauthorized(format!("send `Authorization: Bearer TOKEN`{other_way}"))
        })?;
        let token = tokens.find(hash).ok_or_else(|| {
            unauthorized("the token is unknown or was revoked; `tidegate token` makes a new one")
        })?;
        Ok(Self(Some(token)))
    }

    /// The check of [`Permitted`], for a request that did not pass the router.
    pub fn permit<N: need::Need>(
        parts: &Parts,
        access: &Access,
        name: &str,
    ) -> Result<(), Refusal> {
        Self::identify(parts, access, N::TOKEN_IN_URL)?.require(N::SCOPE, name)
    }

    fn has(&self, scope: Scope, covers: impl Fn(&Grant) -> bool) -> bool {
        let is_enough = |grant: &Grant| grant.includes(scope) && covers(grant);
        self.0.as_ref().is_none_or(|token| token.grants.iter().any(is_enough))
    }

    pub fn may(&self, scope: Scope, name: &str) -> bool {
        self.has(scope, |grant| grant.covers(name))
    }

    pub fn may_everywhere(&self, scope: Scope) -> bool {
        self.has(scope, Grant::covers_every_name)
    }

    /// Whether it may by the tokens as they are now, so that a revoked token loses its open feeds.
    pub fn still_may(&self, access: &Access, scope: Scope, names: &[impl AsRef<str>]) -> bool {
        let (Some(token), Access::Tokens(tokens)) = (&self.0, access) else { return true };
        let now = tokens.find(token.hash).map(|token| Self(Some(token)));
        now.is_some_and(|caller| names.iter().all(|name| caller.may(scope, name.as_ref())))
    }

    /// For an answer that was waited for.
    pub fn require_still(&self, access: &Access, scope: Scope, name: &str) -> Result<(), Refusal> {
        let refusal = || unauthorized("the token was revoked while this request waited");
        self.still_may(access, scope, &[name]).then_some(()).ok_or_else(refusal)
    }

    pub fn require(&self, scope: Scope, name: &str) -> Result<(), Refusal> {
        self.may(scope, name).then_some(()).ok_or_else(|| forbidden(scope, name))
    }

    /// For what is not about one name, such as the clock.
    pub fn require_everywhere(&self, scope: Scope) -> Result<(), Refusal> {
        self.may_everywhere(scope).then_some(()).ok_or_else(|| forbidden(scope, "*"))
    }

    /// For a list, which then shows only the names that the caller may see.
    pub fn require_somewhere(&self, scope: Scope) -> Result<(), Refusal> {
        self.has(scope, |_| true).then_some(()).ok_or_else(|| forbidden(scope, "PATTERN"))
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        Self::identify(parts, &api.access, false)
    }
}

/// The caller of a feed whose path holds no name. The token may be in the address.
pub struct FeedCaller(pub Caller);

impl FromRequestParts<Arc<Api>> for FeedCaller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        Caller::identify(parts, &api.access, true).map(Self)
    }
}

fn header_token(parts: &Parts) -> Option<TokenHash> {
    let (scheme, secret) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| TokenHash::of(secret.trim()))
}

fn url_token(parts: &Parts) -> Option<TokenHash> {
    form_urlencoded::parse(parts.uri.query()?.as_bytes())
        .find(|(name, _)| name == "access_token")
        .map(|(_, secret)| TokenHash::of(&secret))
}

fn unauthorized(detail: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
}

fn forbidden(scope: Scope, name: &str) -> Refusal {
    let detail = format!("this needs a token with the scope `{}:{name}`", scope.name());
    Refusal::new(StatusCode::FORBIDDEN, "forbidden", detail)
}

/// What a route can ask of its caller.
pub mod need {
    use super::Scope;

    pub trait Need: Send {
        const SCOPE: Scope;
        /// `EventSource` and `sendBeacon` cannot set a header.
        const TOKEN_IN_URL: bool;
    }

    macro_rules! needs {
        ($($name:ident: $scope:ident, token_in_url = $token_in_url:literal;)*) => {$(
            pub struct $name;

            impl Need for $name {
                const SCOPE: Scope = Scope::$scope;
                const TOKEN_IN_URL: bool = $token_in_url;
            }
        )*};
    }

    needs! {
        Ingest: Ingest, token_in_url = true;
        Heartbeat: Heartbeat, token_in_url = true;
        Read: Read, token_in_url = false;
        ReadFeed: Read, token_in_url = true;
        Inspect: Inspect, token_in_url = false;
        InspectFeed: Inspect, token_in_url = true;
        Admin: Admin, token_in_url = false;
    }
}

/// The stream or query that the path names, for a caller who has what `N` asks on that name.
pub struct Permitted<N> {
    pub name: String,
    pub caller: Caller,
    need: PhantomData<N>,
}

impl<N: need::Need> FromRequestParts<Arc<Api>> for Permitted<N> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        let caller = Caller::identify(parts, &api.access, N::TOKEN_IN_URL)?;
        let Ok(Path(name)) = Path::<String>::from_request_parts(parts, api).await else {
            return Err(Refusal::bad_request("bad_name", "the name in the path is not UTF-8"));
        };
        caller.require(N::SCOPE, &name)?;
        Ok(Self { name, caller, need: PhantomData })
    }
}

//! The extractors by which a route says who may call it.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use super::signed::{Signed, is_jwt};
use super::{Access, Grant, Scope, Token, TokenHash, need, unauthorized};
use crate::api::Api;
use crate::api::problem::Refusal;
use crate::service::{Binding, FeedKind, Sender, View};
use crate::time::Timestamp;

/// Someone with a valid token, or anyone at all on a server that has none. As an extractor, it refuses
/// a token that is bound to key values.
#[derive(Clone)]
pub struct Caller(pub(super) Bearer);

#[derive(Clone)]
pub(super) enum Bearer {
    Anyone,
    Static(Arc<Token>),
    Signed(Arc<Signed>),
}

impl Caller {
    fn identify(parts: &Parts, api: &Api, token_in_url: bool) -> Result<Self, Refusal> {
        let secret = header_token(parts).or_else(|| token_in_url.then(|| url_token(parts))?);
        let Access::Tokens(tokens) = &api.access else {
            // It honours its own tokens, so that an app can be tried against it.
            let signed = secret.and_then(|secret| Self::verify(&secret, api));
            return signed.unwrap_or(Ok(Self(Bearer::Anyone)));
        };
        let secret = secret.ok_or_else(|| {
            let other_way = if token_in_url { ", or `?access_token=TOKEN`" } else { "" };
            unauthorized(format!("send `Authorization: Bearer TOKEN`{other_way}"))
        })?;
        if let Some(token) = tokens.find(TokenHash::of(&secret)) {
            return Ok(Self(Bearer::Static(token)));
        }
        Self::verify(&secret, api).unwrap_or_else(|| {
            Err(unauthorized(if is_jwt(&secret) {
                "the token is not signed with HS256 and a key of this server, or that was revoked"
            } else {
                "the token is unknown or was revoked; `tidegate token` makes a new one"
            }))
        })
    }

    /// `None` unless the server's key has signed it.
    fn verify(secret: &str, api: &Api) -> Option<Result<Self, Refusal>> {
        Some(api.signer.verify(secret)?.and_then(|signed| {
            signed.check(&api.access).map(|()| Self(Bearer::Signed(Arc::new(signed))))
        }))
    }

    fn meeting<N: need::Need>(parts: &Parts, api: &Api) -> Result<Self, Refusal> {
        let caller = Self::identify(parts, api, N::TOKEN_IN_URL)?;
        if N::TAKES_BOUND { Ok(caller) } else { caller.unbound() }
    }

    fn unbound(self) -> Result<Self, Refusal> {
        let detail = "the token is bound to key values, and this route is not confined to those; \
                      use a token with no `bind`";
        match self.binding() {
            None => Ok(self),
            Some(_) => Err(Refusal::new(StatusCode::FORBIDDEN, "forbidden", detail)),
        }
    }

    /// The check of [`Permitted`], for a request that did not pass the router.
    pub fn permit<N: need::Need>(parts: &Parts, api: &Api, name: &str) -> Result<Self, Refusal> {
        let caller = Self::meeting::<N>(parts, api)?;
        caller.require(N::SCOPE, name).map(|()| caller)
    }

    pub fn kind(&self) -> &'static str {
        match self.0 {
            Bearer::Anyone => "none",
            Bearer::Static(_) => "static",
            Bearer::Signed(_) => "signed",
        }
    }

    pub fn grants(&self) -> Cow<'_, [Grant]> {
        match &self.0 {
            Bearer::Anyone => vec![Grant::everything()].into(),
            Bearer::Static(token) => token.grants.as_slice().into(),
            Bearer::Signed(signed) => signed.terms.grants.as_slice().into(),
        }
    }

    pub fn signed(&self) -> Option<&Signed> {
        if let Bearer::Signed(signed) = &self.0 { Some(signed) } else { None }
    }

    pub fn expires(&self) -> Option<Timestamp> {
        Some(self.signed()?.terms.expires)
    }

    pub fn binding(&self) -> Option<&Arc<Binding>> {
        self.signed()?.terms.binding.as_ref()
    }

    /// What confines a bound caller in a feed.
    pub fn view(&self, feed: FeedKind) -> Option<View> {
        Some(View::new(Arc::clone(self.binding()?), feed))
    }

    /// What confines a bound caller in one append.
    pub fn sender(&self, stream: &str) -> Option<Arc<Sender>> {
        let (signed, binding) = (self.signed()?, Arc::clone(self.binding()?));
        // With a pattern, one tenant could use up --max-streams.
        let may_create = self.has(Scope::Ingest, |grant| grant.names(stream));
        let (limits, rates) = (signed.terms.limits.clone(), Arc::clone(&signed.signer.rates));
        let must_exist = (!may_create).then(|| stream.to_owned());
        Some(Arc::new(Sender::new(binding, limits, rates, must_exist)))
    }

    fn has(&self, scope: Scope, covers: impl Fn(&Grant) -> bool) -> bool {
        let is_enough = |grant: &Grant| grant.includes(scope) && covers(grant);
        matches!(self.0, Bearer::Anyone) || self.grants().iter().any(is_enough)
    }

    pub fn may(&self, scope: Scope, name: &str) -> bool {
        self.has(scope, |grant| grant.covers(name))
    }

    /// A bound caller never may.
    pub fn may_everywhere(&self, scope: Scope) -> bool {
        self.binding().is_none() && self.has(scope, Grant::covers_every_name)
    }

    /// Whether it may by the tokens as they are now, so that a revoked token loses its open feeds.
    pub fn still_may(&self, access: &Access, scope: Scope, names: &[impl AsRef<str>]) -> bool {
        let now = match (&self.0, access) {
            (Bearer::Signed(signed), _) => return signed.check(access).is_ok(),
            (Bearer::Static(token), Access::Tokens(tokens)) => tokens.find(token.hash),
            _ => return true,
        };
        let now = now.map(|token| Self(Bearer::Static(token)));
        now.is_some_and(|caller| names.iter().all(|name| caller.may(scope, name.as_ref())))
    }

    /// For an answer that was waited for.
    pub fn require_still(&self, access: &Access, scope: Scope, name: &str) -> Result<(), Refusal> {
        if let Some(signed) = self.signed() {
            return signed.check(access);
        }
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
        Self::identify(parts, api, false)?.unbound()
    }
}

/// A caller that may be bound to key values, for a route that confines it to those.
pub struct AnyCaller(pub Caller);

impl FromRequestParts<Arc<Api>> for AnyCaller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        Caller::identify(parts, api, false).map(Self)
    }
}

/// The same, for a feed whose path holds no name. The token may be in the address.
pub struct AnyFeedCaller(pub Caller);

impl FromRequestParts<Arc<Api>> for AnyFeedCaller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        Caller::identify(parts, api, true).map(Self)
    }
}

fn header_token(parts: &Parts) -> Option<Cow<'_, str>> {
    let (scheme, secret) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim().into())
}

fn url_token(parts: &Parts) -> Option<Cow<'_, str>> {
    form_urlencoded::parse(parts.uri.query()?.as_bytes())
        .find(|(name, _)| name == "access_token")
        .map(|(_, secret)| secret)
}

fn forbidden(scope: Scope, name: &str) -> Refusal {
    let detail = format!("this needs a token with the scope `{}:{name}`", scope.name());
    Refusal::new(StatusCode::FORBIDDEN, "forbidden", detail)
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
        let caller = Caller::meeting::<N>(parts, api)?;
        let Ok(Path(name)) = Path::<String>::from_request_parts(parts, api).await else {
            return Err(Refusal::bad_request("bad_name", "the name in the path is not UTF-8"));
        };
        caller.require(N::SCOPE, &name)?;
        Ok(Self { name, caller, need: PhantomData })
    }
}

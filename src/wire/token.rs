//! Signed tokens, and what a token may do.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JsonObject;

/// The token to make. Nothing in it may be wider than the token that asks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({
    "scopes": ["read:usage", "ingest:calls"], "bind": {"tenant": "t1"}, "expires_in": "15m",
    "rate_limit": {"events": 100, "per": "1s"}
})))]
pub struct TokenRequest {
    /// Each is `SCOPE` or `SCOPE:PATTERN`.
    pub scopes: Vec<String>,
    /// Key fields, each with the text or whole number that its rows and events must have. The maker's
    /// own are added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bind: Option<JsonObject>,
    /// A duration. By default an hour, or what is left to its maker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<String>,
    /// Only for a bound token. By default its maker's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
}

/// So many events may be sent at once, and as many again over each period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RateLimit {
    #[schema(minimum = 1)]
    pub events: u32,
    /// A duration of up to a day.
    pub per: String,
}

/// A signed token. The server keeps no copy.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"token": "eyJ0eXAi.eyJleHAi.c2lnbmVk", "expires": "2024-01-01T00:57:00.000Z"})))]
pub struct NewToken {
    /// A JWT.
    pub token: String,
    #[schema(format = DateTime)]
    pub expires: String,
}

impl std::fmt::Debug for NewToken {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("NewToken").field("expires", &self.expires).finish_non_exhaustive()
    }
}

/// What the caller's token may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "kind": "signed", "scopes": ["read:*"], "bind": {"tenant": "t1"},
    "expires": "2024-01-01T00:57:00.000Z", "rate_limit": null, "queries": ["usage"]
})))]
pub struct Identity {
    /// `static`, `signed`, or `none` on a server that asks for no token.
    pub kind: String,
    /// Each is `SCOPE:PATTERN`. `admin` includes the others.
    pub scopes: Vec<String>,
    /// The key values that it is bound to.
    #[schema(required)]
    pub bind: Option<JsonObject>,
    #[schema(format = DateTime, required)]
    pub expires: Option<String>,
    #[schema(required)]
    pub rate_limit: Option<RateLimit>,
    /// For a bound token, which cannot list queries: those that it can read.
    #[schema(required)]
    pub queries: Option<Vec<String>>,
}

//! What a signed token says, as it is written and as it is understood.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Number, Value};

use super::Grant;
use crate::service::{Binding, Rate};
use crate::time::{Duration, Timestamp};
use crate::wire::RateLimit;

const AUDIENCE: &str = "tidegate";
const MOST_SCOPES: usize = 100;
const LONGEST_PERIOD: Duration = Duration::from_seconds(24 * 3600);

/// An unknown one is refused, since a misspelt `bind` would open every tenant's rows.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claims {
    pub exp: Option<Number>,
    pub scopes: Vec<String>,
    #[serde(default, deserialize_with = "never_null", skip_serializing_if = "Option::is_none")]
    pub bind: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
    /// The limits of the signed tokens that it descends from, which its events count toward too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub within: Vec<SharedLimit>,
    /// Sealed: the hash of the static token that it descends from, or nothing if none was asked for.
    /// An app's own token has none, nor has one that descends from that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maker: Option<String>,
    #[serde(skip_serializing)]
    nbf: Option<Number>,
    #[serde(skip_serializing)]
    aud: Option<Value>,
    #[serde(rename = "iat", skip_serializing)]
    _issued_at: Option<IgnoredAny>,
    #[serde(rename = "iss", skip_serializing)]
    _issuer: Option<IgnoredAny>,
    #[serde(rename = "sub", skip_serializing)]
    _subject: Option<IgnoredAny>,
    #[serde(rename = "jti", skip_serializing)]
    _id: Option<IgnoredAny>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SharedLimit {
    pub bind: Map<String, Value>,
    pub rate_limit: RateLimit,
}

fn never_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Claims that make sense.
pub struct Terms {
    pub grants: Vec<Grant>,
    pub binding: Option<Arc<Binding>>,
    pub begins: Option<Timestamp>,
    pub expires: Timestamp,
    /// Its own comes first.
    pub limits: Vec<Rate>,
}

/// The claim, and what to do about it.
pub struct BadClaim(pub &'static str, pub String);

fn bad(claim: &'static str, remedy: impl ToString) -> BadClaim {
    BadClaim(claim, remedy.to_string())
}

impl Claims {
    pub fn terms(&self) -> Result<Terms, BadClaim> {
        if !(1..=MOST_SCOPES).contains(&self.scopes.len()) {
            return Err(bad("scopes", format!("give 1 to {MOST_SCOPES}, such as `read:usage`")));
        }
        let is_ours = |audience: &Value| match audience {
            Value::Array(several) => several.iter().any(|one| one == AUDIENCE),
            one => one == AUDIENCE,
        };
        if !self.aud.as_ref().is_none_or(is_ours) {
            return Err(bad("aud", format!("give `{AUDIENCE}`, or leave it out")));
        }
        let grants = self.scopes.iter().map(|scope| scope.parse::<Grant>());
        let binding = self.bind.as_ref().map(read_binding).transpose()?;
        let mut limits = Vec::new();
        if let Some(limit) = &self.rate_limit {
            let unbound = || bad("rate_limit", "it is that of a tenant, so give `bind` too");
            limits.push(read_rate(binding.as_ref().ok_or_else(unbound)?, limit)?);
        }
        for SharedLimit { bind, rate_limit } in &self.within {
            limits.push(read_rate(&read_binding(bind)?, rate_limit)?);
        }
        Ok(Terms {
            grants: grants.collect::<Result<_, _>>().map_err(|error| bad("scopes", error))?,
            binding: binding.map(Arc::new),
            begins: self.nbf.as_ref().map(|nbf| read_time("nbf", Some(nbf))).transpose()?,
            expires: read_time("exp", self.exp.as_ref())?,
            limits,
        })
    }
}

fn read_binding(bind: &Map<String, Value>) -> Result<Binding, BadClaim> {
    Binding::new(bind).map_err(|remedy| bad("bind", remedy))
}

fn read_rate(binding: &Binding, RateLimit { events, per }: &RateLimit) -> Result<Rate, BadClaim> {
    let per: Duration = per.parse().map_err(|error| bad("rate_limit.per", error))?;
    if !(Duration::MILLISECOND..=LONGEST_PERIOD).contains(&per) {
        Err(bad("rate_limit.per", "give more than zero, and at most a day"))
    } else if *events == 0 {
        Err(bad("rate_limit.events", "give at least 1"))
    } else {
        Ok(Rate::new(binding, *events, per))
    }
}

/// Milliseconds, the usual slip, lie past the year 9999 and so are refused.
fn read_time(claim: &'static str, seconds: Option<&Number>) -> Result<Timestamp, BadClaim> {
    let millis = seconds.and_then(Number::as_f64).map(|seconds| (seconds * 1000.0) as i64);
    millis.and_then(Timestamp::checked).ok_or_else(|| bad(claim, "give seconds since 1970"))
}

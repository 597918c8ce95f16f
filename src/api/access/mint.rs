//! Making a signed token that is no wider than its maker.

use std::sync::Arc;

use axum::http::StatusCode;
use jsonwebtoken::{Algorithm, Header};

use super::caller::Bearer;
use super::claims::{BadClaim, Claims, SharedLimit, Terms};
use super::keys::SigningKey;
use super::signed::{MAKER, MOST_TOKEN_BYTES, Maker, Signed, Signer};
use super::{Caller, Grant};
use crate::api::problem::Refusal;
use crate::base::seal::seal;
use crate::time::{Duration, Timestamp};
use crate::wire::{NewToken, TokenRequest};

const USUAL_LIFETIME: Duration = Duration::from_seconds(3600);
const SECOND: Duration = Duration::from_seconds(1);

impl Signer {
    pub async fn mint(&self, caller: &Caller, request: TokenRequest) -> Result<NewToken, Refusal> {
        let TokenRequest { scopes, bind, expires_in, rate_limit } = request;
        let parent = caller.signed();
        let expires = self.expiry(expires_in.as_deref(), parent.map(|it| it.terms.expires))?;
        let mut claims = Claims::default();
        (claims.scopes, claims.bind, claims.rate_limit) = (scopes, bind.map(|it| it.0), rate_limit);
        claims.exp = Some((expires.millis() / 1000).into());
        if let Some(parent) = parent {
            inherit(&mut claims, parent)?;
        }
        require_grants(&read(&claims)?.grants, caller)?;
        let (key, maker) = match &caller.0 {
            // So that it goes when the key of its maker does.
            Bearer::Signed(parent) => (Arc::clone(&parent.key), parent.maker),
            Bearer::Static(token) => (self.first_key().await?, Maker::Token(token.hash)),
            Bearer::Anyone => (self.first_key().await?, Maker::Anyone),
        };
        claims.maker = match maker {
            Maker::App => None,
            Maker::Anyone => Some(seal(key.secret(), MAKER, &[])?),
            Maker::Token(hash) => Some(seal(key.secret(), MAKER, &hash.0)?),
        };
        let token = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key.encoding);
        let token = token.map_err(|_| Refusal::internal())?;
        if token.len() > MOST_TOKEN_BYTES {
            let message =
                format!("the token would have over {MOST_TOKEN_BYTES} bytes: ask for less");
            return Err(Refusal::invalid_field("", message));
        }
        Ok(NewToken { token, expires: expires.to_string() })
    }

    /// In whole seconds.
    fn expiry(&self, given: Option<&str>, latest: Option<Timestamp>) -> Result<Timestamp, Refusal> {
        let invalid = |message: String| Refusal::invalid_field("expires_in", message);
        let lifetime = given.map(str::parse::<Duration>).transpose();
        let lifetime = lifetime.map_err(|error| invalid(error.to_string()))?;
        let length = lifetime.unwrap_or(USUAL_LIFETIME);
        let expires = Timestamp::checked(self.service.now().0.millis() + length.millis());
        let expires = expires.filter(|_| length >= SECOND).map(|it| it.floor(SECOND));
        let expires = expires.ok_or_else(|| invalid("give from 1s to the year 9999".to_owned()))?;
        match latest {
            Some(latest) if expires > latest && lifetime.is_some() => {
                Err(too_wide(format!("it would outlast this token, which expires at {latest}")))
            }
            _ => Ok(expires.min(latest.unwrap_or(expires)).floor(SECOND)),
        }
    }

    async fn first_key(&self) -> Result<Arc<SigningKey>, Refusal> {
        if self.keys.all().is_empty() {
            let secret = self.service.make_signing_secret().await?;
            self.keys.adopt(&secret).map_err(|_| Refusal::internal())?;
        }
        self.keys.all().first().cloned().ok_or_else(Refusal::internal)
    }
}

fn read(claims: &Claims) -> Result<Terms, Refusal> {
    claims.terms().map_err(|BadClaim(field, remedy)| Refusal::invalid_field(field, remedy))
}

fn require_grants(grants: &[Grant], caller: &Caller) -> Result<(), Refusal> {
    let held = caller.grants();
    let wider = grants.iter().find(|grant| !grant.lies_within(&held));
    wider.map_or(Ok(()), |grant| Err(too_wide(format!("this token lacks the scope `{grant}`"))))
}

/// Adds the parent's binding and limits, and refuses wider ones.
fn inherit(claims: &mut Claims, parent: &Signed) -> Result<(), Refusal> {
    let Some((bind, binding)) = parent.claims.bind.as_ref().zip(parent.terms.binding.as_ref())
    else {
        return Ok(());
    };
    let own = claims.bind.take().unwrap_or_default();
    claims.bind = Some(bind.clone().into_iter().chain(own).collect());
    claims.rate_limit = claims.rate_limit.take().or_else(|| parent.claims.rate_limit.clone());
    let terms = read(claims)?;
    if !terms.binding.is_some_and(|own| own.lies_within(binding)) {
        return Err(too_wide("this token is bound to another value"));
    }
    claims.within.clone_from(&parent.claims.within);
    if let (Some(rate_limit), [own, ..], [wider, ..]) =
        (&parent.claims.rate_limit, &terms.limits[..], &parent.terms.limits[..])
        && own != wider
    {
        if !own.lies_within(*wider) {
            return Err(too_wide("this token has a lower `rate_limit`"));
        }
        // Otherwise a tenant could multiply its limit by making tokens.
        claims.within.push(SharedLimit { bind: bind.clone(), rate_limit: rate_limit.clone() });
    }
    Ok(())
}

fn too_wide(cause: impl std::fmt::Display) -> Refusal {
    let detail = format!("a token cannot make a wider one: {cause}");
    Refusal::new(StatusCode::FORBIDDEN, "forbidden", detail)
}

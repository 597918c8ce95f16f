//! Signed tokens: whether one is genuine, and whether it still holds.

use std::sync::Arc;

use jsonwebtoken::{AlgorithmFamily, Validation};
use serde_json::value::RawValue;

use super::claims::{BadClaim, Claims, Terms};
use super::keys::{SigningKey, SigningKeys};
use super::{Access, TokenHash, unauthorized};
use crate::api::problem::Refusal;
use crate::base::seal::unseal;
use crate::service::{Rates, Service};

/// A longer one would not fit the address of a feed behind the usual proxies.
pub const MOST_TOKEN_BYTES: usize = 4096;
pub const MAKER: &str = "maker";

pub struct Signer {
    pub keys: SigningKeys,
    pub(super) service: Service,
    pub(super) rates: Arc<Rates>,
    validation: Validation,
}

/// Where a line of signed tokens began.
#[derive(Clone, Copy)]
pub enum Maker {
    /// Whoever has the key.
    App,
    /// A caller of a server that asked for no token.
    Anyone,
    Token(TokenHash),
}

/// A token with a good signature.
pub struct Signed {
    pub claims: Claims,
    pub terms: Terms,
    pub(super) maker: Maker,
    pub(super) signer: Arc<Signer>,
    pub(super) key: Arc<SigningKey>,
}

impl Signer {
    pub fn new(keys: SigningKeys, service: Service) -> Arc<Self> {
        // The library would judge times by the machine's clock.
        let mut validation = Validation::new_for_family(AlgorithmFamily::Hmac);
        validation.required_spec_claims.clear();
        (validation.validate_exp, validation.validate_aud) = (false, false);
        Arc::new(Self { keys, service, rates: Arc::default(), validation })
    }

    /// `None` if none of the keys has signed it.
    pub(super) fn verify(self: &Arc<Self>, token: &str) -> Option<Result<Signed, Refusal>> {
        if !is_jwt(token) || token.len() > MOST_TOKEN_BYTES {
            return None;
        }
        self.keys.all().iter().find_map(|key| {
            let decoded =
                jsonwebtoken::decode::<Box<RawValue>>(token, &key.decoding, &self.validation);
            Some(self.understand(&decoded.ok()?.claims, key))
        })
    }

    fn understand(
        self: &Arc<Self>,
        claims: &RawValue,
        key: &Arc<SigningKey>,
    ) -> Result<Signed, Refusal> {
        let claims: Claims = serde_json::from_str(claims.get())
            .map_err(|error| unauthorized(format!("the token's claims are wrong: {error}")))?;
        let terms = claims.terms().map_err(|BadClaim(claim, remedy)| {
            unauthorized(format!("the token's `{claim}` is wrong: {remedy}"))
        })?;
        let maker = match claims.maker.as_ref().map(|it| unseal(key.secret(), MAKER, it)) {
            None => Some(Maker::App),
            Some(Some(hash)) if hash.is_empty() => Some(Maker::Anyone),
            Some(hash) => hash.and_then(|it| it.try_into().ok()).map(TokenHash).map(Maker::Token),
        };
        let maker = maker.ok_or_else(|| unauthorized("only the server can write a `maker`"))?;
        Ok(Signed { claims, terms, maker, signer: Arc::clone(self), key: Arc::clone(key) })
    }
}

pub fn is_jwt(token: &str) -> bool {
    token.bytes().filter(|byte| *byte == b'.').count() == 2
}

impl Signed {
    /// By the clock, the keys and the static tokens as they are now.
    pub(super) fn check(&self, access: &Access) -> Result<(), Refusal> {
        let (Terms { begins, expires, .. }, now) = (&self.terms, self.signer.service.now().0);
        if now >= *expires {
            return Err(unauthorized(format!("the token expired at {expires}; get a new one")));
        } else if let Some(begins) = begins.filter(|begins| now < *begins) {
            return Err(unauthorized(format!("the token is not valid before {begins}")));
        }
        let has_key = self.signer.keys.all().iter().any(|key| key.secret() == self.key.secret());
        let has_maker = match (access, self.maker) {
            (Access::Tokens(tokens), Maker::Token(hash)) => {
                tokens.find(hash).is_some_and(|maker| {
                    self.terms.grants.iter().all(|grant| grant.lies_within(&maker.grants))
                })
            }
            (Access::Tokens(_), Maker::Anyone) => false,
            (_, Maker::App) | (Access::Local | Access::Insecure, _) => true,
        };
        let revoked = || unauthorized("the token was revoked, with the token or key that made it");
        (has_key && has_maker).then_some(()).ok_or_else(revoked)
    }
}

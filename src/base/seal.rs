//! Text that a client carries for the server, and can neither read nor change.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use super::Error;

pub fn random_bytes<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map(|()| bytes).map_err(|_| Error::Internal("the system gave no random numbers".into()))
}

/// Only the same secret and `purpose` open it.
pub fn seal(secret: &[u8], purpose: &str, content: &[u8]) -> Result<String, Error> {
    let (nonce, mut sealed) = (random_bytes::<NONCE_LEN>()?, content.to_vec());
    let done = key(secret, purpose).and_then(|key| {
        let nonce = Nonce::assume_unique_for_key(nonce);
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).ok()
    });
    done.ok_or_else(|| Error::Internal("a text cannot be encrypted".into()))?;
    Ok(URL_SAFE_NO_PAD.encode([&nonce[..], &sealed].concat()))
}

pub fn unseal(secret: &[u8], purpose: &str, text: &str) -> Option<Vec<u8>> {
    let mut bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
    let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
    let nonce = Nonce::assume_unique_for_key(*nonce);
    Some(key(secret, purpose)?.open_in_place(nonce, Aad::empty(), sealed).ok()?.to_vec())
}

fn key(secret: &[u8], purpose: &str) -> Option<LessSafeKey> {
    // No signed token begins with this byte, so none has this key as its signature.
    let message = format!("\0{purpose}");
    let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), message.as_bytes());
    UnboundKey::new(&CHACHA20_POLY1305, derived.as_ref()).ok().map(LessSafeKey::new)
}

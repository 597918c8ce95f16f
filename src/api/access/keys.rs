//! The keys that sign tokens.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jsonwebtoken::{DecodingKey, EncodingKey};
use parking_lot::RwLock;

/// What RFC 7518 asks for HS256.
const LEAST_BYTES: usize = 32;
const LEAST_DISTINCT_BYTES: usize = 8;

pub struct SigningKey {
    pub(super) encoding: EncodingKey,
    pub(super) decoding: DecodingKey,
}

/// Whoever holds a token can try keys against it as fast as they can compute.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a signing key must have at least {LEAST_BYTES} random characters; `openssl rand -hex 32` makes one"
)]
pub struct WeakKey;

impl SigningKey {
    pub fn new(secret: &[u8]) -> Result<Arc<Self>, WeakKey> {
        let repeats = |period: usize| secret[period..] == secret[..secret.len() - period];
        if secret.len() < LEAST_BYTES
            || BTreeSet::from_iter(secret).len() < LEAST_DISTINCT_BYTES
            || (1..=LEAST_BYTES / 2).any(repeats)
        {
            return Err(WeakKey);
        }
        let encoding = EncodingKey::from_secret(secret).map_err(|_| WeakKey)?;
        let decoding = DecodingKey::from_secret(secret).map_err(|_| WeakKey)?;
        Ok(Arc::new(Self { encoding, decoding }))
    }

    pub(super) fn secret(&self) -> &[u8] {
        self.encoding.as_bytes()
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SigningKey(..)")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum KeyFileError {
    #[error("cannot read the signing key file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("line {line} of the signing key file {} is too weak: {WeakKey}", path.display())]
    Weak { path: PathBuf, line: usize },
    #[error("the signing key file {} is empty: {WeakKey}", path.display())]
    Empty { path: PathBuf },
}

/// The first signs, and all are accepted. With none configured, it is the data folder's own.
#[derive(Debug)]
pub struct SigningKeys {
    file: Option<PathBuf>,
    fixed: Option<Arc<SigningKey>>,
    held: RwLock<Arc<[Arc<SigningKey>]>>,
}

impl SigningKeys {
    pub fn load(
        file: Option<PathBuf>,
        fixed: Option<Arc<SigningKey>>,
    ) -> Result<Self, KeyFileError> {
        let keys = Self { file, fixed, held: RwLock::default() };
        keys.reload().map(|()| keys)
    }

    pub fn are_configured(&self) -> bool {
        self.file.is_some() || self.fixed.is_some()
    }

    /// Reads the file again. An error changes nothing.
    pub fn reload(&self) -> Result<(), KeyFileError> {
        if self.are_configured() {
            let listed = self.file.as_deref().map(read_file).transpose()?.unwrap_or_default();
            *self.held.write() = listed.into_iter().chain(self.fixed.clone()).collect();
        }
        Ok(())
    }

    /// Takes the data folder's, unless others are configured.
    pub fn adopt(&self, secret: &[u8]) -> Result<(), WeakKey> {
        if !self.are_configured() {
            *self.held.write() = [SigningKey::new(secret)?].into();
        }
        Ok(())
    }

    pub(super) fn all(&self) -> Arc<[Arc<SigningKey>]> {
        Arc::clone(&self.held.read())
    }
}

fn read_file(path: &Path) -> Result<Vec<Arc<SigningKey>>, KeyFileError> {
    let text = std::fs::read_to_string(path)
        .map_err(|cause| KeyFileError::Unreadable { path: path.to_owned(), cause })?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let keys = lines.filter(|(_, text)| !text.is_empty() && !text.starts_with("# "));
    let keys = keys.map(|(line, text)| {
        SigningKey::new(text.as_bytes()).map_err(|_| KeyFileError::Weak { path: path.into(), line })
    });
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    if keys.is_empty() { Err(KeyFileError::Empty { path: path.to_owned() }) } else { Ok(keys) }
}

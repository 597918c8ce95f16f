//! Tokens, and the file that lists them by hash.
//!
//! A line of the file is `sha256:HEX GRANT... [# comment]`. A token is 256 random bits, so a plain
//! hash is as good as a slow one, and cheap enough to take for every request.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;

use super::scope::{BadGrant, Grant};

#[derive(Clone, Copy)]
pub struct TokenHash(pub(super) [u8; 32]);

impl TokenHash {
    pub fn of(secret: &str) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, secret.as_bytes()).as_ref());
        Self(hash)
    }

    fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("sha256:").filter(|digits| digits.len() == 64)?;
        let mut digits = digits.chars().map(|digit| digit.to_digit(16));
        let mut hash = [0; 32];
        for byte in &mut hash {
            *byte = u8::try_from(digits.next()?? * 16 + digits.next()??).ok()?;
        }
        Some(Self(hash))
    }
}

impl fmt::Debug for TokenHash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("TokenHash(..)")
    }
}

#[derive(Debug)]
pub struct Token {
    pub hash: TokenHash,
    pub grants: Vec<Grant>,
}

impl Token {
    /// A new token and its secret. `None` if the system has no randomness to give.
    pub fn generate(grants: Vec<Grant>) -> Option<(Self, String)> {
        let mut random = [0; 32];
        SystemRandom::new().fill(&mut random).ok()?;
        let secret = format!("tg_{}", hex(&random));
        Some((Self { hash: TokenHash::of(&secret), grants }, secret))
    }

    /// Its line in a tokens file.
    pub fn line(&self) -> String {
        let grants: Vec<_> = self.grants.iter().map(Grant::to_string).collect();
        format!("sha256:{} {}", hex(&self.hash.0), grants.join(" "))
    }

    /// `None` for a line with nothing but a comment.
    pub(super) fn from_line(line: &str) -> Result<Option<Self>, BadLine> {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(hash) = words.next() else { return Ok(None) };
        let hash = TokenHash::parse(hash).ok_or(BadLine::Hash)?;
        let grants = words.map(str::parse).collect::<Result<Vec<Grant>, _>>()?;
        if grants.is_empty() {
            return Err(BadLine::NoScope);
        }
        Ok(Some(Self { hash, grants }))
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// No message quotes the line, in case someone pasted a secret into it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadLine {
    #[error("it must start with `sha256:` and 64 hex digits; `tidegate token` writes such lines")]
    Hash,
    #[error("the hash must be followed by at least one scope, such as `read:*`")]
    NoScope,
    #[error(transparent)]
    Grant(#[from] BadGrant),
}

#[derive(Debug, thiserror::Error)]
pub enum TokensFileError {
    #[error("cannot read the tokens file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("line {line} of the tokens file {} is wrong: {cause}", path.display())]
    Malformed { path: PathBuf, line: usize, cause: BadLine },
}

/// The tokens that a server accepts.
#[derive(Debug)]
pub struct Tokens {
    file: Option<PathBuf>,
    admin: Option<TokenHash>,
    accepted: RwLock<Vec<Arc<Token>>>,
}

impl Tokens {
    pub fn load(file: Option<PathBuf>, admin: Option<TokenHash>) -> Result<Self, TokensFileError> {
        let tokens = Self { file, admin, accepted: RwLock::default() };
        tokens.reload()?;
        Ok(tokens)
    }

    /// Reads the file again and says how many tokens there are now. An error changes nothing.
    pub fn reload(&self) -> Result<usize, TokensFileError> {
        let mut tokens = self.file.as_deref().map(read_file).transpose()?.unwrap_or_default();
        tokens.extend(self.admin.map(|hash| Token { hash, grants: vec![Grant::everything()] }));
        let count = tokens.len();
        *self.accepted.write() = tokens.into_iter().map(Arc::new).collect();
        Ok(count)
    }

    /// Compares with every token in full, so the time taken says nothing about any of them.
    pub fn find(&self, hash: TokenHash) -> Option<Arc<Token>> {
        let accepted = self.accepted.read();
        let is_match = |token: &Token| bool::from(token.hash.0.ct_eq(&hash.0));
        accepted
            .iter()
            .fold(None, |found, token| is_match(token).then_some(token).or(found))
            .cloned()
    }
}

fn read_file(path: &Path) -> Result<Vec<Token>, TokensFileError> {
    let text = std::fs::read_to_string(path)
        .map_err(|cause| TokensFileError::Unreadable { path: path.to_owned(), cause })?;
    let mut tokens = Vec::new();
    for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let malformed = |cause| TokensFileError::Malformed { path: path.to_owned(), line, cause };
        tokens.extend(Token::from_line(text).map_err(malformed)?);
    }
    Ok(tokens)
}

//! What a token may do, and to which names.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Ingest,
    Heartbeat,
    Read,
    Inspect,
    /// Includes the other four.
    Admin,
}

impl Scope {
    const ALL: [Self; 5] = [Self::Ingest, Self::Heartbeat, Self::Read, Self::Inspect, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ingest => "ingest",
            Self::Heartbeat => "heartbeat",
            Self::Read => "read",
            Self::Inspect => "inspect",
            Self::Admin => "admin",
        }
    }
}

/// A scope on the streams and queries whose names match a pattern, written `read:billing_*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    scope: Scope,
    pattern: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadGrant {
    #[error("the scope must be ingest, heartbeat, read, inspect or admin")]
    Scope,
    #[error("the pattern after `:` must be a name in which `*` stands for any characters")]
    Pattern,
}

impl Grant {
    pub fn everything() -> Self {
        Self { scope: Scope::Admin, pattern: "*".to_owned() }
    }

    pub fn includes(&self, scope: Scope) -> bool {
        self.scope == scope || self.scope == Scope::Admin
    }

    pub fn names(&self, name: &str) -> bool {
        self.pattern == name
    }

    pub fn covers_every_name(&self) -> bool {
        self.pattern.bytes().all(|byte| byte == b'*')
    }

    /// Whether one of those allows all that it does. Its own `*` is matched only by one of theirs.
    pub fn lies_within(&self, wider: &[Self]) -> bool {
        wider.iter().any(|grant| grant.includes(self.scope) && grant.covers(&self.pattern))
    }

    pub fn covers(&self, name: &str) -> bool {
        let Some((head, tail)) = self.pattern.split_once('*') else {
            return self.pattern == name;
        };
        let (middle, tail) = tail.rsplit_once('*').unwrap_or(("", tail));
        let between = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
        between.is_some_and(|between| {
            let find_next = |rest, part| str::split_once(rest, part).map(|(_, after)| after);
            middle.split('*').try_fold(between, find_next).is_some()
        })
    }
}

impl FromStr for Grant {
    type Err = BadGrant;

    fn from_str(text: &str) -> Result<Self, BadGrant> {
        let (scope, pattern) = text.split_once(':').unwrap_or((text, "*"));
        let scope = Scope::ALL.into_iter().find(|known| known.name() == scope);
        let scope = scope.ok_or(BadGrant::Scope)?;
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-*".contains(&byte);
        if pattern.is_empty() || !pattern.bytes().all(is_allowed) {
            return Err(BadGrant::Pattern);
        }
        Ok(Self { scope, pattern: pattern.to_owned() })
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.scope.name(), self.pattern)
    }
}

//! Which of a query's results a reader wants.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::{Error, FeedKind, Service, View};
use crate::expr::Search;
use crate::expr::json::{members, read_string};

/// With nothing in it, it admits every result.
#[derive(Clone, Debug, Default)]
pub struct ResultFilter {
    pub kinds: BTreeSet<String>,
    /// For each key field, the values that it may have: a text as it is, anything else as JSON.
    pub keys: BTreeMap<String, BTreeSet<String>>,
    /// For a caller that is bound to key values.
    pub view: Option<View>,
}

impl ResultFilter {
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty() && self.keys.is_empty() && self.view.is_none()
    }

    /// Only a view filters rejects.
    pub(super) fn feed(&self) -> FeedKind {
        self.view.as_ref().map_or(FeedKind::Results, |view| view.kind)
    }

    /// Fails if a bound caller cannot read the query as it is now. See [`View::renew`].
    pub fn renew(&mut self, service: &Service, query: &str) -> Result<(), Error> {
        self.view.as_mut().map_or(Ok(()), |view| view.renew(service, query))
    }

    /// A result as this reader gets it, if it does.
    #[inline]
    pub fn shown<'a>(&self, result: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        const SEQS: &[u8] = br#","erased":["#;
        let result = self.admits(result).then_some(result)?;
        // The seqs in the notice of an erasure would count another tenant's rows.
        let is_hidden = self.view.is_some() && result.ends_with(b"]}");
        Some(match is_hidden.then(|| memchr::memmem::rfind(result, SEQS)).flatten() {
            Some(at) if self.feed() == FeedKind::Results => {
                [&result[..at], SEQS, b"]}"].concat().into()
            }
            _ => result.into(),
        })
    }

    /// Takes a result as it is served, and reads no further into it than its key.
    fn admits(&self, result: &[u8]) -> bool {
        if self.is_empty() {
            return true;
        }
        let result = str::from_utf8(result).unwrap_or_default();
        let is_shown = || self.view.as_ref().is_none_or(|view| view.shows(result));
        if self.feed() == FeedKind::Rejects {
            return is_shown();
        }
        let mut members = members(result);
        let mut find = |wanted| members.find(|(name, _)| name == wanted).map_or("", |(_, raw)| raw);
        let kind = read_string(find("kind"));
        // A reader that missed a reset would keep the rows of a query that was replaced.
        // One that missed the notice of an erasure would keep those rows. Only that ends in a list.
        kind == "reset"
            || (kind == "erased" && result.ends_with("]}"))
            || ((self.kinds.is_empty() || self.kinds.contains(&*kind))
                && (self.keys.is_empty() || self.admits_key(find("key")))
                && is_shown())
    }

    fn admits_key(&self, key: &str) -> bool {
        Search::has_values(key, &self.keys)
    }
}

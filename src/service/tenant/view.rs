//! Which queries a bound caller can read, and which of their results and rejects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Binding;
use crate::base::{Error, names};
use crate::catalog::Catalog;
use crate::expr::json::{member, members};
use crate::feed::{Extent, FeedKind};
use crate::plan::{Origin, Separation};
use crate::rows::{Lookup, Row};
use crate::runtime::query::Query;
use crate::service::{Listing, ResultFilter, Service};

/// A bound caller's share of a feed. It shows nothing until it is [renewed](Self::renew).
#[derive(Clone, Debug)]
pub struct View {
    binding: Arc<Binding>,
    pub kind: FeedKind,
    /// Items up to this seq are those of an earlier plan, which may have mixed tenants.
    hidden_to: u64,
}

impl View {
    pub fn new(binding: Arc<Binding>, kind: FeedKind) -> Self {
        Self { binding, kind, hidden_to: u64::MAX }
    }

    /// Call it after items are read and before they are shown, since the query may have been replaced.
    pub fn renew(&mut self, service: &Service, query: &str) -> Result<(), Error> {
        self.hidden_to = u64::MAX;
        let query = service.separated_query(query, &self.binding)?;
        let record = query.record();
        let start = match self.kind {
            FeedKind::Results => record.feeds.results_start,
            FeedKind::Rejects => record.feeds.rejects_start,
        };
        self.hidden_to = query.feeds.get(self.kind).seq(start.seq);
        Ok(())
    }

    /// Leaves a search for present rows only the caller's own values.
    pub(in crate::service) fn narrow(&self, keys: &mut BTreeMap<String, BTreeSet<String>>) {
        for (field, own) in self.binding.iter() {
            let values = keys.entry(field.to_owned()).or_insert_with(|| [own.to_owned()].into());
            values.retain(|value| value == own);
        }
    }

    /// Takes a result or a reject as it is served.
    pub fn shows(&self, item: &str) -> bool {
        let mut members = members(item);
        let mut find = |wanted| members.find(|(name, _)| name == wanted).map_or("", |(_, raw)| raw);
        find("seq").parse().is_ok_and(|seq: u64| seq > self.hidden_to)
            && match self.kind {
                FeedKind::Results => self.binding.owns_key(find("key")),
                FeedKind::Rejects => self.shows_reject(item),
            }
    }

    /// Only an event as it was sent says for certain whose it is. A row from state may not.
    fn shows_reject(&self, reject: &str) -> bool {
        let find = |name| member(reject, name).unwrap_or("null");
        find("offset") != "null"
            && !find("stream").starts_with("\"queries.")
            && self.binding.foreign_field(find("event")).is_none()
    }
}

impl ResultFilter {
    /// Whether rows that were read from the query with that id may be shown. If not, it has been
    /// replaced. Fails if a bound caller cannot read the query as it is now.
    pub(in crate::service) fn has_judged(
        &self,
        service: &Service,
        name: &str,
        id: u64,
    ) -> Result<bool, Error> {
        let Some(view) = &self.view else { return Ok(true) };
        Ok(service.separated_query(name, &view.binding)?.id == id)
    }
}

impl Service {
    /// As `find_rows`, for a lookup that was made from that filter.
    pub async fn find_rows_within(
        &self,
        (name, filter): (&str, &ResultFilter),
        lookup: &Lookup,
        cursor: Option<&str>,
        extent: Extent,
    ) -> Result<(Vec<Row>, Listing), Error> {
        loop {
            let (rows, listing) = self.find_rows(name, lookup, cursor, extent).await?;
            if filter.has_judged(self, name, listing.query)? {
                return Ok((rows, listing));
            }
        }
    }

    /// The queries that a caller with this binding can read.
    pub fn queries_for(&self, binding: &Binding) -> Result<Vec<String>, Error> {
        let parts = self.parts()?;
        let (mut queries, catalog) = (parts.catalog.queries(), &*parts.catalog);
        for (field, _) in binding.iter() {
            let mut survey = Survey { catalog, field, known: BTreeMap::new() };
            queries.retain(|query| survey.of(query).is_in_key);
        }
        Ok(queries.iter().map(|query| query.name.clone()).collect())
    }

    /// The query, if each of its rows is made of one tenant's events, whom its key names.
    pub(in crate::service) fn separated_query(
        &self,
        name: &str,
        binding: &Binding,
    ) -> Result<Arc<Query>, Error> {
        names::check_query(name)?;
        let parts = self.parts()?;
        let query = parts.catalog.query(name)?;
        for (field, _) in binding.iter() {
            let found =
                Survey { catalog: &parts.catalog, field, known: BTreeMap::new() }.of(&query);
            if !found.is_in_key {
                return Err(refusal(&query, field, &found));
            }
        }
        Ok(query)
    }
}

fn refusal(query: &Query, field: &str, found: &Separation) -> Error {
    let checked = query.compiled();
    let key = checked.as_ref().ok().and_then(|checked| checked.plan.output.key.as_ref());
    let cause = match found.mixed_by {
        _ if !key.is_some_and(|key| key.iter().any(|name| name == field)) => {
            "has no such key field: group it by that".to_owned()
        }
        Some(step) => format!("has {step} that does not go by the events' `{field}`: add it there"),
        None => "has something else under that name in its key: use the events' field".to_owned(),
    };
    Error::Forbidden(format!("the token is bound to `{field}`, and query `{}` {cause}", query.name))
}

/// Follows one field through queries and all that they read.
struct Survey<'a> {
    catalog: &'a Catalog,
    field: &'a str,
    known: BTreeMap<u64, Separation>,
}

impl Survey<'_> {
    fn of(&mut self, query: &Query) -> Separation {
        if let Some(known) = self.known.get(&query.id) {
            return known.clone();
        }
        let Ok(checked) = query.compiled() else { return Separation::default() };
        self.known.insert(query.id, Separation::default());
        let sources = checked.plan.sources.iter().map(|source| match &source.origin {
            Origin::Query(name) => self.catalog.query(name).map(|upstream| self.of(&upstream)),
            Origin::Stream(name) => (self.catalog.stream(name))
                .map(|stream| Separation::of_stream(&stream.setup().record.settings, self.field)),
        });
        let sources = Vec::from_iter(sources.map(Result::unwrap_or_default));
        let found = checked.plan.separation(self.field, &sources);
        self.known.insert(query.id, found.clone());
        found
    }
}

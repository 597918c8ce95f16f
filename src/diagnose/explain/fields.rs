//! Holds the fields that a new query names against the stored events.

use std::collections::BTreeSet;

use super::census::Census;
use super::words::count;
use crate::base::Error;
use crate::catalog::Catalog;
use crate::engine::Cursor;
use crate::expr::json::equal_ignoring_case;
use crate::plan::{Checked, Faults, Origin, QuotedName};
use crate::runtime::Runtime;
use crate::runtime::excerpt::{self, Amount, Excerpt};
use crate::runtime::query::Source;

pub const RECENT: Amount = Amount { events: 1000, bytes: 4 << 20 };
/// How far back a name in double quotes is looked for.
const SEARCH: Amount = Amount { events: u64::MAX, bytes: 256 << 20 };

/// What the newest events of a plan's sources have. A log that cannot be read counts as empty,
/// since the query reports that for itself.
pub struct FieldCheck<'a> {
    runtime: &'a Runtime,
    checked: &'a Checked,
    /// `None` for a stream that does not exist yet.
    sources: Vec<Option<(Source, Census)>>,
}

impl<'a> FieldCheck<'a> {
    /// This reads the logs, and so blocks.
    pub fn new(catalog: &Catalog, runtime: &'a Runtime, checked: &'a Checked) -> Self {
        let sources = checked.plan.sources.iter().zip(&checked.fields.read).map(|(rule, read)| {
            let source = match &rule.origin {
                _ if read.is_empty() => return None,
                Origin::Stream(name) => Source::Stream(catalog.stream(name).ok()?),
                Origin::Query(name) => Source::Query(catalog.query(name).ok()?),
            };
            let mut census = Census::new(read, RECENT);
            let horizon = runtime.timeline.horizon();
            let excerpt = Excerpt::read(runtime, &source, Cursor::default(), horizon, RECENT);
            let entries = excerpt.iter().flat_map(|excerpt| excerpt.entries.iter().rev());
            entries.filter_map(|entry| entry.content.events()).for_each(|it| census.add(it));
            Some((source, census))
        });
        Self { runtime, checked, sources: sources.collect() }
    }

    /// One for each field that no recent event has.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.sources.iter().flatten().flat_map(|(source, census)| {
            let which = format!("recent event of `{}`", source.label());
            census.absent().into_iter().map(move |absent| absent.warning(&which))
        });
        warnings.collect()
    }

    /// The warnings, unless the query may not be taken anew, as when it compares with a name in
    /// double quotes that no event has.
    pub fn verdict(&self) -> Result<Vec<String>, Error> {
        self.checked.objections.clone().or(())?;
        let mut unseen: Vec<&QuotedName> = self.checked.fields.quoted.iter().collect();
        let mut limit = None;
        for (index, found) in self.sources.iter().enumerate() {
            let Some((source, census)) = found else { continue };
            let is_here = |it: &QuotedName| it.sources.contains(&index);
            unseen.retain(|it| !(is_here(it) && census.has_field(&it.name)));
            let mut sought: BTreeSet<&str> =
                unseen.iter().filter(|it| is_here(it)).map(|it| it.name.as_str()).collect();
            if sought.is_empty() {
                continue;
            }
            let searched = excerpt::search_back(self.runtime, source, SEARCH, |events| {
                sought.retain(|name| !events.field_names().any(|it| equal_ignoring_case(it, name)));
                sought.is_empty()
            });
            limit = limit.or(searched.fills(SEARCH).then_some(searched.events));
            unseen.retain(|it| !is_here(it) || sought.contains(it.name.as_str()));
        }
        if unseen.is_empty() {
            return Ok(self.warnings());
        }
        let which = limit.map_or("no stored event".to_owned(), |events| {
            format!("none of the last {}", count(events, "event"))
        });
        Err(Faults(unseen.iter().map(|name| name.refusal(&which)).collect()).into())
    }
}

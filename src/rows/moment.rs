//! The rows of one lookup as of one result. Any thread may read them, a page at a time.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use super::entry::{NewRow, Row, count_of};
use super::{Index, IndexView, Lookup};
use crate::base::Error;
use crate::engine::{Kind, TableRow};
use crate::expr::Search;
use crate::feed::Feed;
use crate::paged::{Table, View, Walk};
use crate::store::StoreError;

/// More of a moment's own rows than this go to a file.
const RESIDENT_BYTES: usize = 64 << 10;

/// Fails once nobody waits for the rows.
pub type Heed<'a> = &'a dyn Fn() -> Result<(), Error>;

pub struct Moment {
    /// Random, so that a cursor from before a restart finds none.
    pub id: u64,
    pub lookup: Lookup,
    /// How many results it reflects.
    pub count: u64,
    /// Whether a key's later results leave its rows in place. No query holds other rows of a history.
    pub is_history: bool,
    index: Arc<Index>,
    /// Of rows with one position, that of the first source counts.
    sources: Vec<Source>,
}

struct Source {
    table: View,
    groups: Vec<Vec<u8>>,
    /// The rows of results up to this count are gone.
    expired: Option<u64>,
}

/// One group of one source.
struct Strand {
    walk: Walk,
    group_bytes: usize,
    source: usize,
}

impl Moment {
    /// Retention has removed the results up to the count `oldest`.
    pub fn new(lookup: Lookup, index: Arc<Index>, view: IndexView, oldest: u64) -> Self {
        let groups = lookup.groups(&index.fields);
        let sources = vec![Source { table: view.table, groups, expired: Some(oldest) }];
        let (count, is_history) = (view.count, view.is_history);
        Self { id: fastrand::u64(..), lookup, count, is_history, index, sources }
    }

    /// Whether it answers that lookup in that log of results.
    pub fn is_of(&self, log: u64, lookup: &Lookup) -> bool {
        self.index.folder.log == log && self.lookup == *lookup
    }

    pub(super) fn is_gone(&self) -> bool {
        self.index.check().is_err()
    }

    /// Takes the results up to that count, which the index had not. They must have keys.
    pub fn add_results(&mut self, feed: &Feed, end: u64) -> Result<(), Error> {
        let mut table = self.index.space.table();
        self.count = feed.read_counted(self.count..end.max(self.count), |count, result| {
            if result.kind == Kind::Reset {
                (table, self.sources) = (self.index.space.table(), Vec::new());
            }
            if let Some(row) = NewRow::of_result(count, result) {
                put(&mut table, &self.lookup, row, result.kind == Kind::Retract);
            }
            true
        })?;
        self.sources.splice(..0, own(table));
        Ok(())
    }

    /// Takes the rows that the query holds, until `more` has none. A result's row goes before them.
    pub fn add_held(
        &mut self,
        mut more: impl FnMut() -> Result<Option<Vec<TableRow>>, Error>,
    ) -> Result<(), Error> {
        let mut table = self.index.space.table();
        while let Some(rows) = more()? {
            rows.iter().for_each(|row| put(&mut table, &self.lookup, NewRow::of_held(row), false));
        }
        self.sources.extend(own(table));
        Ok(())
    }

    /// Drops all but the newest row of each key. It stops looking once it has found so many.
    pub fn keep_latest(&mut self, mut most: usize, heed: Heed<'_>) -> Result<(), Error> {
        let (mut keys, mut latest) = (self.index.space.table(), self.index.space.table());
        self.visit(self.lookup.positions(None, true), true, heed, |row, value| {
            if keys.put_if_absent(&Search::identity_of(row.key_text()), &[]) {
                latest.put_in_bulk(&row.position, value);
                most = most.saturating_sub(1);
            }
            most > 0
        })?;
        self.sources = own(latest).into_iter().collect();
        Ok(())
    }

    /// Gives the rows after a position, for as long as `take` asks for more. Each comes with the
    /// count of its result. This blocks.
    pub fn read(
        &self,
        after: Option<&[u8]>,
        heed: Heed<'_>,
        mut take: impl FnMut(Row, u64) -> bool,
    ) -> Result<(), Error> {
        let is_descending = self.lookup.is_descending;
        let positions = self.lookup.positions(after, is_descending);
        self.visit(positions, is_descending, heed, |row, value| take(row, count_of(value)))
    }

    fn visit(
        &self,
        positions: Range<Vec<u8>>,
        is_descending: bool,
        heed: Heed<'_>,
        mut take: impl FnMut(Row, &[u8]) -> bool,
    ) -> Result<(), Error> {
        self.index.check()?;
        let mut strands = Strands { all: Vec::new(), is_descending };
        for (source, Source { table, groups, .. }) in self.sources.iter().enumerate() {
            for group in groups {
                let within = |position: &[u8]| [group, position].concat();
                let range = within(&positions.start)..within(&positions.end);
                let walk = table.walk(range, is_descending).map_err(StoreError::State)?;
                strands.add(Box::new(Strand { walk, group_bytes: group.len(), source }));
            }
        }
        let mut last = Vec::new();
        while let Some(mut strand) = strands.all.pop() {
            heed()?;
            let (position, value) = strand.entry().unwrap_or_default();
            let is_expired = Some(count_of(value)) <= self.sources[strand.source].expired;
            if !is_expired && position != last {
                position.clone_into(&mut last);
                // A retracted row has no value.
                let row = Row::read(position, value);
                let row = row.filter(|row| self.lookup.search.admits_key(row.key_text()));
                if row.is_some_and(|row| !take(row, value)) {
                    break;
                }
            }
            strand.walk.advance().map_err(StoreError::State)?;
            strands.add(strand);
        }
        self.index.check()
    }
}

fn put(table: &mut Table, lookup: &Lookup, row: NewRow, is_retracted: bool) {
    if row.key.is_some_and(|key| lookup.search.admits_key(key)) {
        let (mut position, mut value) = (Vec::new(), Vec::new());
        row.put_position(&mut position);
        if !is_retracted {
            row.put_value(&mut value);
        }
        table.put_in_bulk(&position, &value);
    }
}

/// Of a table that has only positions as keys.
fn own(mut table: Table) -> Option<Source> {
    let (groups, expired) = (vec![Vec::new()], None);
    (!table.is_blank()).then(|| Source { table: table.view(RESIDENT_BYTES), groups, expired })
}

impl Strand {
    /// A position and its value.
    fn entry(&self) -> Option<(&[u8], &[u8])> {
        self.walk.entry().and_then(|(key, value)| Some((key.get(self.group_bytes..)?, value)))
    }
}

struct Strands {
    /// Those that have an entry. The one whose turn it is comes last.
    #[expect(clippy::vec_box, reason = "they are moved for each row")]
    all: Vec<Box<Strand>>,
    is_descending: bool,
}

impl Strands {
    fn add(&mut self, strand: Box<Strand>) {
        let Some((position, _)) = strand.entry() else { return };
        let place = self.all.partition_point(|other| {
            let order = other.entry().unwrap_or_default().0.cmp(position);
            let order = if self.is_descending { order.reverse() } else { order };
            order.then(other.source.cmp(&strand.source)) == Ordering::Greater
        });
        self.all.insert(place, strand);
    }
}

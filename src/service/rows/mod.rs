//! Looking a query's present rows up.

mod cursor;
mod held;
mod indexer;
mod input;
mod pace;
mod render;

use std::sync::Arc;
use std::time::Duration;

use self::cursor::Cursor;
pub(super) use self::indexer::Indexer;
pub(super) use self::input::PresentInputs;
pub(super) use self::pace::Pace;
pub use self::render::{CsvColumns, write_row, write_snapshot_result};
use super::waiting::blocking;
use super::{Parts, ResultFilter, Service};
use crate::base::Error;
use crate::expr::Search;
use crate::feed::{Extent, FeedKind};
use crate::plan::Checked;
use crate::rows::{Heed, Index, IndexView, Lookup, Moment, Results, Row};
use crate::runtime::admission::Cancellation;
use crate::runtime::query::Query;
use crate::store::StoreError;
use crate::time::Timestamp;

pub(super) const LOOKUPS_AT_ONCE: usize = 16;
/// How long a request waits for an index that is far behind, before it is told to come back.
const INDEX_WAIT: Duration = Duration::from_secs(10);
/// So many more results make it worth a look at the free disk.
const LARGE_BACKLOG: u64 = 10_000;
/// A lookup begins again if its index is found damaged, or retention overtakes it.
const ATTEMPTS: usize = 3;

/// One reader's way through the rows of a lookup.
#[derive(Clone)]
pub struct Listing {
    service: Service,
    pub(super) query: u64,
    moment: Arc<Moment>,
    /// What a feed goes on after. With a cursor, that of the first page, as is `count`.
    pub seq: u64,
    count: u64,
    pub caught_up: bool,
    /// No later than the rows.
    pub watermark: Option<Timestamp>,
    /// The position of the last row that was read.
    after: Option<Vec<u8>>,
    is_over: bool,
}

/// A moment, but for the work that blocks.
struct Outline {
    query: Arc<Query>,
    moment: Moment,
    held: Option<held::Held>,
    caught_up: bool,
}

enum Basis {
    New(Box<Outline>),
    Kept(Arc<Query>, Arc<Moment>),
}

impl ResultFilter {
    /// All rows whose keys pass it. Every way to read present rows begins with this.
    pub fn lookup(&self) -> Lookup {
        let mut search = Search { keys: self.keys.clone(), ..Search::default() };
        self.view.iter().for_each(|view| view.narrow(&mut search.keys));
        Lookup { search, ..Lookup::default() }
    }
}

impl Service {
    /// Whether its rows have a key, and whether they go by time though they have one.
    pub fn row_shape(&self, name: &str) -> Result<(bool, bool), Error> {
        let query = self.parts()?.catalog.query(name)?;
        query.checked().map(|it| (it.plan.output.key.is_some(), it.has_window || is_history(&it)))
    }

    /// Whether a feed of results that goes on after this seq would miss some, or be refused.
    pub fn has_gap_after(&self, name: &str, seq: u64) -> bool {
        self.parts().and_then(|parts| parts.catalog.query(name)).is_ok_and(|query| {
            query.feeds.locate(FeedKind::Results, query.feeds.results.skip_deleted(seq)).is_err()
        })
    }

    /// The first rows of a lookup, or those after a cursor.
    pub(super) async fn find_rows(
        &self,
        name: &str,
        lookup: &Lookup,
        cursor: Option<&str>,
        extent: Extent,
    ) -> Result<(Vec<Row>, Listing), Error> {
        let cursor = cursor.map(|text| Cursor::read(text, lookup)).transpose()?;
        for _ in 1..ATTEMPTS {
            match self.begin_listing(name, lookup, cursor.clone(), extent).await {
                Err(error) if is_worth_another_attempt(&error) => {}
                outcome => return outcome,
            }
        }
        self.begin_listing(name, lookup, cursor, extent).await
    }

    async fn begin_listing(
        &self,
        name: &str,
        lookup: &Lookup,
        cursor: Option<Cursor>,
        extent: Extent,
    ) -> Result<(Vec<Row>, Listing), Error> {
        let parts = self.parts()?;
        crate::base::names::check_query(name)?;
        let query = parts.catalog.query(name)?;
        if cursor.as_ref().is_some_and(|cursor| cursor.query != query.id) {
            return Err(Error::TableExpired);
        }
        let (service, watermark) = (self.clone(), query.feeds.status.borrow().watermark);
        let kept = cursor.as_ref().and_then(|cursor| parts.indexes.moment(cursor.moment));
        let log = query.record().feeds.log;
        let kept = kept.filter(|moment| moment.is_of(log, lookup));
        let basis = match kept {
            Some(moment) => Basis::Kept(query, moment),
            None => Basis::New(Box::new(parts.outline(name, lookup).await?)),
        };
        self.0.memory.wait_for_spooling().await;
        let read = move |cancellation: Cancellation| {
            let heed = || cancellation.check().map_err(|_| Error::ShuttingDown);
            let (query, moment, caught_up) = match basis {
                Basis::New(outline) => outline.fill(&heed)?,
                Basis::Kept(query, moment) => (query, moment, true),
            };
            let (count, seq) = (moment.count, query.feeds.results.seq(moment.count));
            let (query, after, is_over) = (query.id, None, false);
            let mut listing = Listing {
                service,
                query,
                moment,
                seq,
                count,
                caught_up,
                watermark,
                after,
                is_over,
            };
            cursor.into_iter().for_each(|cursor| cursor.resume(&mut listing));
            listing.read(extent, &heed).map(|rows| (rows, listing))
        };
        parts.replay_once(&parts.lookups, read).await
    }
}

fn is_worth_another_attempt(error: &Error) -> bool {
    matches!(
        error,
        Error::TableExpired
            | Error::ResultsLost
            | Error::Store(StoreError::State(_) | StoreError::Trimmed { .. } | StoreError::Deleted)
    )
}

impl Parts {
    /// As [`Self::outline_of`], once the query has caught up.
    async fn outline(self: &Arc<Self>, name: &str, lookup: &Lookup) -> Result<Outline, Error> {
        let is_hurried = !self.runtime.timeline.is_manual;
        loop {
            let (query, caught_up) = self.caught_up_query(name).await?;
            let outline = self.outline_of(query, lookup, is_hurried).await?;
            if !outline.query.is_retired() {
                return Ok(Outline { caught_up: caught_up && outline.caught_up, ..outline });
            }
        }
    }

    /// Waits for the index, and asks the runner for what only that has. If it `is_hurried`, it gives
    /// up on an index that takes long.
    async fn outline_of(
        self: &Arc<Self>,
        query: Arc<Query>,
        lookup: &Lookup,
        is_hurried: bool,
    ) -> Result<Outline, Error> {
        let key = query.checked().ok().and_then(|it| it.plan.output.key.clone());
        let (log, fields) = (query.record().feeds.log, lookup.fields(&key.unwrap_or_default()));
        let (parts, uptime) = (Arc::clone(self), self.runtime.timeline.uptime());
        let index = match self.indexes.find(log, &fields, uptime) {
            Some(index) => index,
            None => blocking(move || parts.indexes.find_or_add(log, fields, uptime)).await?,
        };
        let results = results_of(&query);
        let view = match index.try_view(results) {
            Some(view) => view,
            None => tokio::select! {
                biased;
                view = self.unless_closing(self.bring_up(&query, &index, results.end)) => view??,
                () = self.runtime.timeline.sleep(INDEX_WAIT), if is_hurried => {
                    return Err(self.still_building(&query, &index));
                }
            },
        };
        let oldest = query.feeds.results.oldest_after();
        let held = self.held_rows(&query, lookup, oldest).await?;
        let caught_up = held.as_ref().is_none_or(|held| held.is_present);
        Ok(Outline {
            query,
            moment: Moment::new(lookup.clone(), index, view, oldest),
            held,
            caught_up,
        })
    }

    /// Has the index take the results up to that count.
    async fn bring_up(
        self: &Arc<Self>,
        query: &Arc<Query>,
        index: &Arc<Index>,
        end: u64,
    ) -> Result<IndexView, Error> {
        let _turn = index.turn.lock().await;
        loop {
            let (parts, query, index) = (Arc::clone(self), Arc::clone(query), Arc::clone(index));
            let step = move || {
                let results = results_of(&query);
                let results = Results { end: end.min(results.feed.end().seq), ..results };
                parts.check_room(&index, results).and_then(|()| index.step(results))
            };
            if let Some(view) = blocking(step).await?? {
                return Ok(view);
            }
        }
    }

    fn check_room(&self, index: &Index, results: Results<'_>) -> Result<(), Error> {
        let is_large = index.backlog(results) > LARGE_BACKLOG;
        if is_large { self.catalog.check_free_disk() } else { Ok(()) }
    }

    /// The indexer goes on meanwhile.
    fn still_building(&self, query: &Query, index: &Index) -> Error {
        self.indexes.wake();
        let results = results_of(query);
        let left = index.backlog(results) * 100 / results.held().max(1);
        Error::IndexBuilding { name: query.name.clone(), percent: 99 - left.min(99) }
    }
}

/// Up to the end of the last batch, as far as its runner knows one.
fn results_of(query: &Query) -> Results<'_> {
    let (feed, record) = (&query.feeds.results, query.record());
    let start = if record.feeds.starts_with_reset { record.feeds.results_start.seq } else { 0 };
    let whole = {
        let report = query.report.borrow();
        (report.reached.is_some() && report.trouble.is_none())
            .then_some(report.feeds_end.results.seq)
    };
    let end = whole.unwrap_or(u64::MAX).min(feed.end().seq);
    Results { feed, start, end, is_history: query.checked().is_ok_and(|it| is_history(&it)) }
}

/// Whether a key has a row for each thing that has happened to it, as with an alert.
fn is_history(checked: &Checked) -> bool {
    checked.plan.output.key.is_some() && !checked.has_window && checked.plan.has_final_rows()
}

impl Outline {
    /// With whether it has caught up.
    fn fill(self, heed: Heed<'_>) -> Result<(Arc<Query>, Arc<Moment>, bool), Error> {
        let Self { query, mut moment, held, caught_up } = self;
        if let Some(held) = held {
            held.add_to(&mut moment, &query, heed)?;
        }
        if moment.lookup.is_latest {
            let key = query.checked().ok().and_then(|it| it.plan.output.key.clone());
            let most = moment.lookup.search.most_keys(&key.unwrap_or_default());
            moment.keep_latest(most, heed)?;
        }
        Ok((query, Arc::new(moment), caught_up))
    }
}

impl Listing {
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// The next rows, of which there is one at least unless it is over.
    pub async fn next_rows(&mut self, extent: Extent) -> Result<Vec<Row>, Error> {
        let (parts, mut next) = (self.service.parts()?, self.clone());
        let read = move |cancellation: Cancellation| {
            let heed = || cancellation.check().map_err(|_| Error::ShuttingDown);
            next.read(extent, &heed).map(|rows| (rows, next))
        };
        let (rows, next) = parts.replay_once(&parts.lookups, read).await?;
        *self = next;
        Ok(rows)
    }

    /// For another request to go on with. `None` if it is over.
    pub fn cursor(&self) -> Result<Option<String>, Error> {
        if self.is_over {
            return Ok(None);
        }
        let parts = self.service.parts()?;
        parts.indexes.keep(&self.moment, parts.runtime.timeline.uptime());
        Ok(Some(Cursor::write(self)))
    }

    fn read(&mut self, extent: Extent, heed: Heed<'_>) -> Result<Vec<Row>, Error> {
        // A feed that goes on after `seq` would give a later row that replaces none a second time.
        let (rows, has_more) = page(&self.moment, self.after.as_deref(), self.count, extent, heed)?;
        self.after = rows.last().map(|row| row.position.clone()).or(self.after.take());
        self.is_over = !has_more;
        Ok(rows)
    }
}

/// With whether more follow. Rows that replace none are left out if their results follow `count`.
fn page(
    moment: &Moment,
    after: Option<&[u8]>,
    count: u64,
    extent: Extent,
    heed: Heed<'_>,
) -> Result<(Vec<Row>, bool), Error> {
    /// About what rendering adds to a row.
    const FRAMING_BYTES: usize = 128;
    let (mut rows, mut bytes, mut has_more) = (Vec::new(), 0, false);
    let keys_replace = !moment.is_history || moment.lookup.is_latest;
    moment.read(after, heed, |row, given| {
        if (row.key.is_some() && keys_replace) || given <= count {
            has_more = rows.len() >= extent.items || bytes >= extent.bytes;
            bytes += row.row.len() + row.key_text().len() + FRAMING_BYTES;
            rows.extend((!has_more).then_some(row));
        }
        !has_more
    })?;
    Ok((rows, has_more))
}

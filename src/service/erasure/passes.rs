//! An erasure's passes over logs. One counts what goes, and a later one takes the same out.

use std::sync::Arc;

use super::eraser::Pace;
use crate::base::Error;
use crate::control::{ErasedCounts, ErasureOrder, EventsOrder, RowKey};
use crate::engine::{Entry, Sieve, digest_of};
use crate::expr::{Value, json};
use crate::feed::{Feed, RejectedEvent, without_rejects};
use crate::runtime::query::{Query, Source};
use crate::service::Parts;
use crate::store::{Frame, Log, Revision, Seek, StoreError};
use crate::stream::erasure::{Doomed, Taken, lone_event};
use crate::stream::{Stream, frame};

/// The record lists them.
const MOST_KEYS: usize = 10_000;
const RANGES_PER_NOTICE: usize = 1000;
/// It gives way after reading so much.
const PIECE_BYTES: usize = 4 << 20;

pub(super) struct Passes<'a> {
    pub parts: &'a Parts,
    pub target: u64,
    pub pace: &'a Pace,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Count,
    Erase,
}

impl Passes<'_> {
    /// `None` once it is deleted, as for the query.
    fn stream(&self) -> Option<Arc<Stream>> {
        self.parts.catalog.streams().into_iter().find(|stream| stream.id == self.target)
    }

    fn query(&self) -> Option<Arc<Query>> {
        self.parts.catalog.queries().into_iter().find(|it| it.erasure_target() == self.target)
    }

    /// It also gives the order the keys whose versions all go.
    pub async fn count_events(&self, order: &mut ErasureOrder) -> Result<Taken, Error> {
        let mut taken = Taken::default();
        let (ErasureOrder::Events(order), Some(stream)) = (order, self.stream()) else {
            return Ok(taken);
        };
        let (log, mut doomed) = (&stream.events()?.log, Doomed::new(order));
        if order.key.is_some() {
            let mut note_keys = |entry: &Entry| {
                doomed.note_keys(entry);
                (doomed.keys.len() <= MOST_KEYS).then_some(()).ok_or_else(too_many_keys)
            };
            self.scan(log, order.end.frame, |stored| note_keys(&frame::decode(stored)?.0)).await?;
            stream.visit_kept_rows(note_keys)?;
            order.keys = doomed.keys.iter().copied().collect();
        }
        self.scan(log, order.end.frame, |stored| doomed.revise(stored, &[], &mut taken).map(drop))
            .await?;
        stream.visit_kept_rows(|entry| doomed.take_from(entry, &[], &mut taken).map(drop))?;
        Ok(taken)
    }

    /// Adds the results and the rejects.
    pub async fn count_given(
        &self,
        order: &ErasureOrder,
        Taken { events, set_aside, has_partitions }: Taken,
    ) -> Result<ErasedCounts, Error> {
        let rejects = set_aside + self.rejects(order, Purpose::Count).await?;
        let mut counts = ErasedCounts { events, rejects, has_partitions, results: 0 };
        if let Some((query, key)) = self.query().zip(row_key(order)) {
            let results = &query.feeds.results;
            let count = |stored| {
                let goes = |_, shown: &str, row: &str| {
                    counts.results += u64::from(has_key(key, shown, row));
                    false
                };
                results.without_results(stored, goes).map(drop)
            };
            self.scan(&results.stored()?.log, u64::MAX, count).await?;
        }
        Ok(counts)
    }

    /// Rejects go first, since they are judged by the events that they name.
    pub async fn erase(&self, order: &ErasureOrder) -> Result<(), Error> {
        self.rejects(order, Purpose::Erase).await?;
        if let (ErasureOrder::Events(order), Some(stream)) = (order, self.stream()) {
            self.erase_events(&stream, order).await?;
        } else if let Some((query, key)) = self.query().zip(row_key(order)) {
            self.erase_results(&query, key).await?;
        }
        Ok(())
    }

    async fn erase_events(&self, stream: &Stream, order: &EventsOrder) -> Result<(), Error> {
        let Parts { catalog, runtime, .. } = self.parts;
        let readers = Vec::from_iter(catalog.queries().iter().filter_map(|query| {
            let source = query.source_erased_as(self.target)?;
            query.checked().ok()?.plan.sources.get(source).cloned()
        }));
        let (doomed, taken) = (Doomed::new(order), &mut Taken::default());
        let revise = |stored| doomed.revise(stored, &readers, taken);
        self.rewrite(&stream.events()?.log, order.end.frame, revise).await?;
        runtime.cache.forget_before(stream.id, order.end.frame);
        stream.erase_kept_rows(|entry| doomed.take_from(entry, &[], taken))?;
        stream.erase_set_aside(&doomed, runtime.timeline.lasted(), runtime.timeline.horizon())
    }

    /// The notices are durable first. After a crash they may be given again, which does no harm.
    async fn erase_results(&self, query: &Query, key: &RowKey) -> Result<(), Error> {
        let (feeds, now) = (&query.feeds, self.parts.runtime.timeline.now());
        let (log, mut seqs) = (&feeds.results.stored()?.log, Vec::<[u64; 2]>::new());
        let give_notices = |stored| {
            feeds.results.without_results(stored, |seq, shown, row| {
                match seqs.last_mut() {
                    _ if !has_key(key, shown, row) => {}
                    Some([_, last]) if *last + 1 == seq => *last = seq,
                    _ => seqs.push([seq, seq]),
                }
                false
            })?;
            if seqs.len() >= RANGES_PER_NOTICE {
                feeds.give_notice(&std::mem::take(&mut seqs), now)?;
            }
            Ok(())
        };
        self.scan(log, u64::MAX, give_notices).await?;
        if !seqs.is_empty() {
            feeds.give_notice(&seqs, now)?;
        }
        let revise =
            |stored| feeds.results.without_results(stored, |_, it, row| has_key(key, it, row));
        self.rewrite_feed(&feeds.results, revise).await
    }

    /// Gives their count. Any query may have some of a stream, from before it was replaced.
    async fn rejects(&self, order: &ErasureOrder, purpose: Purpose) -> Result<u64, Error> {
        let (mut count, mut judges, mut queries) = (0, Vec::new(), Vec::new());
        if let (ErasureOrder::Events(order), Some(stream)) = (order, self.stream()) {
            let doomed = Doomed::new(order);
            judges.push(Judge::new(Source::Stream(stream), move |entry| doomed.pick(entry)));
            queries = self.parts.catalog.queries();
        } else if let Some((query, key)) = self.query().zip(row_key(order)) {
            for (source, selector) in &key.origins {
                let (sieve, digest) = (Sieve::new(selector), key.digest);
                let pick = move |entry: &Entry| sieve.pick(entry, |_, it| digest_of(it) == digest);
                judges.extend(query.sources.get(*source).map(|it| Judge::new(it.clone(), pick)));
            }
            queries.push(query);
        }
        for query in queries {
            let (feed, before) = (&query.feeds.rejects, count);
            let mut goes = |reject: &RejectedEvent| {
                let mut verdicts = judges.iter_mut().map(|judge| judge.condemns(reject));
                verdicts.find(|verdict| !matches!(verdict, Ok(false))).unwrap_or(Ok(false))
            };
            let note = |stored| {
                let noted = without_rejects(stored, |reject| {
                    count += u64::from(goes(reject)?);
                    Ok(false)
                });
                noted.map(drop)
            };
            let log = &feed.stored()?.log;
            self.scan(log, u64::MAX, note).await?;
            if purpose == Purpose::Erase && count > before {
                // A sync that fails takes frames, which the runner must learn of.
                let rewritten = self.rewrite_feed(feed, |it| without_rejects(it, &mut goes)).await;
                rewritten.inspect_err(|_| query.chain.wake())?;
            } else if purpose == Purpose::Erase {
                log.remove_remains()?;
            }
        }
        Ok(count)
    }

    /// Shows the frames that lie before `end`, and are there by now.
    async fn scan(
        &self,
        log: &Log,
        end: u64,
        mut show: impl FnMut(Frame) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (first, end) = (log.start().frame, end.min(log.end().frame));
        let (mut reader, mut bytes) = (log.reader(Seek::Start), 0);
        loop {
            let stored = match reader.next_frame() {
                Ok(Some(stored)) if stored.header.position.frame < end => stored,
                Ok(_) => return Ok(()),
                Err(StoreError::Trimmed { .. }) => {
                    reader = log.reader(Seek::Start);
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let share = (stored.header.position.frame - first) as f64 / (end - first) as f64;
            bytes += stored.payload.len();
            show(stored)?;
            if bytes >= PIECE_BYTES {
                bytes = 0;
                self.pace.give_way(share).await;
            }
        }
    }

    async fn rewrite(
        &self,
        log: &Log,
        end: u64,
        mut revise: impl FnMut(Frame) -> Result<Option<Revision>, Error>,
    ) -> Result<(), Error> {
        let mut segments = log.segments();
        segments.retain(|segment| segment.start.frame < end);
        for (done, segment) in segments.iter().enumerate() {
            self.pace.give_way(done as f64 / segments.len() as f64).await;
            self.parts.catalog.check_no_backup()?;
            log.rewrite_segment(segment.start.frame, &mut revise)?;
        }
        Ok(log.remove_remains()?)
    }

    async fn rewrite_feed(
        &self,
        feed: &Feed,
        revise: impl FnMut(Frame) -> Result<Option<Revision>, Error>,
    ) -> Result<(), Error> {
        let log = &feed.stored()?.log;
        let end = log.end().frame;
        log.roll()?;
        self.rewrite(log, end, revise).await?;
        feed.forget_recent();
        Ok(())
    }
}

fn too_many_keys() -> Error {
    let message = format!(
        "is true of over {MOST_KEYS} rows of a keyed stream: erase fewer at a time, or name only \
         fields of the primary key"
    );
    Error::fault("where", message)
}

fn row_key(order: &ErasureOrder) -> Option<&RowKey> {
    if let ErasureOrder::Rows(order) = order { order.key.as_ref() } else { None }
}

/// `shown` is the result's own `key`.
fn has_key(key: &RowKey, shown: &str, row: &str) -> bool {
    let value = |name: &String| json::member(row, name).or_else(|| json::member(shown, name));
    let values: Option<Vec<_>> =
        key.names.iter().map(|it| value(it).map(Value::from_json)).collect();
    values.is_some_and(|values| digest_of(&values) == key.digest)
}

type Pick = Box<dyn Fn(&Entry) -> Vec<usize> + Send>;

/// Tells whether the event of a reject goes.
struct Judge {
    source: Source,
    label: String,
    pick: Pick,
    /// The offsets of the entry that it looked at last, and those of them that go.
    latest: (std::ops::Range<u64>, Vec<u64>),
}

impl Judge {
    fn new(source: Source, pick: impl Fn(&Entry) -> Vec<usize> + Send + 'static) -> Self {
        Self { label: source.label(), source, pick: Box::new(pick), latest: Default::default() }
    }

    /// The log also has the event's envelope. Where that lacks the event, the reject's copy does.
    fn condemns(&mut self, reject: &RejectedEvent) -> Result<bool, Error> {
        if reject.stream != self.label {
            return Ok(false);
        }
        if let Some(offset) = reject.offset
            && self.look_up(offset)?
        {
            return Ok(true);
        }
        let copy = || lone_event(reject.event.get(), reject.offset.unwrap_or(0));
        let is_known = reject.offset.is_some_and(|offset| self.latest.0.contains(&offset));
        Ok(!is_known && copy().is_some_and(|copy| !(self.pick)(&copy).is_empty()))
    }

    fn look_up(&mut self, offset: u64) -> Result<bool, Error> {
        if let Source::Stream(stream) = &self.source
            && !self.latest.0.contains(&offset)
        {
            let stored = match stream.events()?.log.reader(Seek::Item(offset)).next_frame() {
                Err(StoreError::Trimmed { .. }) => None,
                stored => stored?,
            };
            if let Some(stored) = stored {
                let (count, (entry, _)) = (u64::from(stored.header.items), frame::decode(stored)?);
                let picked = (self.pick)(&entry).into_iter().map(|event| entry.offset(event));
                self.latest = (entry.first_offset..entry.first_offset + count, picked.collect());
            }
        }
        Ok(self.latest.1.binary_search(&offset).is_ok())
    }
}

//! Retention: removes what has expired and no query or sink needs, and tidies up after deletions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Catalog;
use crate::base::Error;
use crate::base::retained::RetainedLog;
use crate::base::signal::Turn;
use crate::clock::timeline::Timeline;
use crate::engine::PARTITION_LIFETIME;
use crate::plan::{Retention, Start, Strategy};
use crate::runtime::query::Query;
use crate::stream::Stream;
use crate::stream::cache::Cache;
use crate::time::ClockTime;

const RETRY: Duration = Duration::from_secs(5);
const BUSY_WAIT: Duration = Duration::from_millis(100);
/// A wait is in uptime, so it misses a jump of the time of day.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Cleaner {
    pub catalog: Arc<Catalog>,
    pub timeline: Arc<Timeline>,
    pub cache: Arc<Cache>,
}

/// What one pass over all logs found.
#[derive(Default)]
pub struct Pass {
    /// The queries for which something expired is kept, by id.
    pub holders: BTreeMap<u64, Arc<Query>>,
    wait: Option<Duration>,
}

impl Cleaner {
    pub fn turn(&mut self) -> Turn {
        let pass = self.pass();
        let holders = pass.holders.values();
        holders
            .filter(|query| query.holds_more_than_it_needs())
            .for_each(|q| q.ask_for_checkpoint());
        Turn::Wait(pass.wait.map(|wait| wait.min(LONGEST_WAIT)))
    }

    pub fn pass(&self) -> Pass {
        let Self { catalog, timeline, .. } = self;
        let is_emptied = catalog.empty_trash();
        let (mut pass, now) = (Pass::default(), timeline.lasted());
        pass.wait_at_most((!is_emptied).then_some(RETRY));
        for stream in catalog.streams() {
            let tended = self.tend_stream(&stream, now, &mut pass);
            pass.note(&stream.name, tended);
        }
        pass.wait_at_most((!catalog.collect_keys()).then_some(RETRY));
        for query in catalog.queries() {
            let tended = self.tend_feeds(&query, now, &mut pass);
            pass.note(&query.name, tended);
            pass.wait_at_most(query.frozen_tables.expire(timeline.uptime()));
        }
        catalog.sample_disk_use(timeline.now());
        pass
    }

    fn tend_stream(&self, stream: &Stream, now: ClockTime, pass: &mut Pass) -> Result<(), Error> {
        let (Ok(events), Ok(ledger)) = (stream.events(), stream.ledger()) else { return Ok(()) };
        pass.wait_at_most(events.log.review().then_some(BUSY_WAIT));
        if let Some(unread) = self.cache.first_unread(stream.id) {
            events.log.uncache_before(unread);
        }
        if ledger.memory().partitions.count() > 0 {
            if let Some(cutoff) = self.partition_cutoff(stream, now) {
                let setup = stream.setup();
                let declared = setup.record.settings.partitions.as_deref().unwrap_or_default();
                ledger.memory().partitions.forget_silent(cutoff, declared);
            }
            pass.wait_at_most((!self.timeline.is_manual).then_some(LONGEST_WAIT));
        }
        let ends = self.expired(events, self.catalog.limits.event_retention, now, pass);
        // The ledger outlives the frames, so it must cover them before they go.
        let frames = ends.last().copied().unwrap_or(0);
        let keys_expire = ledger.tend(frames, now, self.timeline.horizon())?;
        pass.wait_at_most(keys_expire.and_then(|time| self.timeline.until_lasted(time)));
        let covered = ledger.saved_frames();
        let ends: Vec<u64> = ends.into_iter().filter(|end| *end <= covered).collect();
        let most = if stream.is_keyed() { self.keep_rows(stream, &ends, pass)? } else { u64::MAX };
        let holder = self.trim(events, (&ends, most), Some(stream.id), Ok, pass)?;
        *stream.held_by.lock() = holder;
        if stream.is_keyed() { stream.drop_old_rows() } else { Ok(()) }
    }

    /// Saves the rows of a keyed stream that are about to go, and gives the frame before which they
    /// are safe. That takes long, so it does not keep queries from being registered.
    fn keep_rows(&self, stream: &Stream, ends: &[u64], pass: &mut Pass) -> Result<u64, Error> {
        let Some(&expired) = ends.last() else { return Ok(0) };
        let (limit, _) = self.first_held(stream.events()?, expired, Some(stream.id), Ok, pass)?;
        let Some(&frame) = ends.iter().rfind(|end| **end <= limit) else { return Ok(0) };
        let safe = stream.keep_rows(frame, self.timeline.horizon(), self.timeline.now())?;
        pass.wait_at_most((safe < frame).then_some(LONGEST_WAIT));
        Ok(safe)
    }

    /// A partition that last spoke by this time holds none of the stream's queries. `None` if one of
    /// them waits for a silent partition for ever.
    fn partition_cutoff(&self, stream: &Stream, now: ClockTime) -> Option<ClockTime> {
        let mut cutoff = now - PARTITION_LIFETIME;
        for query in stream.readers.names().iter().flat_map(|name| self.catalog.query(name)) {
            let (checked, record) = (query.compiled().ok()?, query.record());
            let mut sources = query.sources.iter().zip(&checked.plan.sources);
            let (_, source) = sources.find(|(read, _)| read.id() == stream.id)?;
            let rule = &source.watermark;
            let has_partitions =
                !matches!(rule.strategy, Strategy::ProcessingTime { .. } | Strategy::Never)
                    && !source.is_timed_by_key();
            if has_partitions && record.drained.is_none() {
                let never_heard = (checked.start == Start::Latest)
                    .then(|| record.created.time - crate::time::Duration::MILLISECOND);
                let idle = rule.idle_timeout.map(|timeout| now - timeout);
                cutoff = cutoff.min(never_heard.max(idle)?);
            }
        }
        Some(cutoff)
    }

    fn tend_feeds(&self, query: &Query, now: ClockTime, pass: &mut Pass) -> Result<(), Error> {
        let feeds = &query.feeds;
        for (feed, source) in [(&feeds.results, Some(query.id)), (&feeds.rejects, None)] {
            if let Ok(stored) = feed.stored() {
                let ends = self.expired(stored, self.catalog.limits.result_retention, now, pass);
                self.trim(
                    stored,
                    (&ends, u64::MAX),
                    source,
                    |batch| feed.frame_of_batch(batch),
                    pass,
                )?;
            }
        }
        let passed = query.saves.borrow().earlier_reached;
        match passed.filter(|_| query.record().run_log().is_some() && query.has_lost_its_start()) {
            Some(passed) => query.run_log.trim(passed),
            None => Ok(()),
        }
    }

    fn expired(
        &self,
        log: &RetainedLog,
        fallback: Retention,
        now: ClockTime,
        pass: &mut Pass,
    ) -> Vec<u64> {
        let expiry = log.expiry(now, fallback);
        pass.wait_at_most(expiry.next.and_then(|time| self.timeline.until_lasted(time)));
        expiry.segment_ends
    }

    /// Removes the segments with those `ends` that no reader of `source` holds, up to the frame
    /// `most`, and names the reader that holds the most.
    fn trim(
        &self,
        log: &RetainedLog,
        (ends, most): (&[u64], u64),
        source: Option<u64>,
        frame_of_entry: impl Fn(u64) -> Result<u64, Error>,
        pass: &mut Pass,
    ) -> Result<Option<String>, Error> {
        let Some(&expired) = ends.last() else { return Ok(None) };
        let _trimming = self.catalog.hold_retention();
        let (limit, holder) = self.first_held(log, expired, source, frame_of_entry, pass)?;
        log.log.drop_before(limit.min(most))?;
        Ok(holder)
    }

    /// The first frame that a reader holds, and that reader, or else `expired`.
    fn first_held(
        &self,
        log: &RetainedLog,
        expired: u64,
        source: Option<u64>,
        frame_of_entry: impl Fn(u64) -> Result<u64, Error>,
        pass: &mut Pass,
    ) -> Result<(u64, Option<String>), Error> {
        let (mut limit, mut holder) = (expired, None);
        for query in self.catalog.queries() {
            let index = query.sources.iter().position(|read| Some(read.id()) == source);
            let held = index.and_then(|index| query.saves.borrow().holds.get(index).copied());
            let is_its_past = index.is_some() || source == Some(query.id);
            let is_to_rebuild = || self.catalog.running_erasure(query.erasure_target()).is_some();
            let frame = match is_its_past && (query.holds_its_past() || is_to_rebuild()) {
                true => 0,
                false => held.map_or(Ok(u64::MAX), &frame_of_entry)?,
            };
            if frame < limit {
                (limit, holder) = (frame, Some(query.name.clone()));
            }
            if frame < expired {
                pass.holders.insert(query.id, query);
            }
        }
        for sink in self.catalog.connectors() {
            if let Some(frame) = sink.first_frame_held(&log.log).filter(|frame| *frame < limit) {
                (limit, holder) = (frame, Some(sink.record().label()));
            }
        }
        Ok((limit, holder))
    }
}

impl Pass {
    fn wait_at_most(&mut self, wait: Option<Duration>) {
        self.wait = [self.wait, wait].into_iter().flatten().min();
    }

    fn note(&mut self, name: &str, tended: Result<(), Error>) {
        match tended {
            Ok(()) | Err(Error::Store(crate::store::StoreError::Deleted)) => {}
            Err(error) => {
                tracing::warn!(name, %error, "retention could not be applied");
                self.wait_at_most(Some(RETRY));
            }
        }
    }
}

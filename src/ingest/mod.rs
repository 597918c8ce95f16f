//! The one place where writes get their stamps and become durable.
//!
//! Appends that wait together are one group, with one sync for each log they touch. The horizon
//! moves only after all those syncs, so a crash between two of them loses entries that no query has
//! seen. A change to the catalog is a group of its own, and can rely on all that came before it.

mod appends;
mod connectors;
mod erasures;
mod functions;
mod outages;
mod queries;
mod repairs;
mod replacement;
mod revisions;
mod streams;
mod writes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use self::appends::{Append, Part, Stored, Upload};
pub use self::connectors::ConnectorDefinition;
pub use self::erasures::{choose_rebuild, concerned};
use self::outages::UnwrittenGap;
pub use self::queries::{Amendment, Candidate};
pub use self::repairs::check_repairable;
pub use self::replacement::{HeldState, Replacement};
pub use self::revisions::Observed;
pub use self::streams::settings_after;
pub use self::writes::Writes;
use self::writes::{Job, Reply};
use crate::base::Error;
use crate::base::signal::Turn;
use crate::catalog::Catalog;
use crate::control::{ControlLog, Record};
use crate::engine::{Place, Stamp};
use crate::feed::Feeds;
use crate::runtime::Runtime;
use crate::runtime::repair::RepairOrder;
use crate::stream::Stream;
use crate::time::ClockTime;

const RETRY: Duration = Duration::from_secs(1);
/// A wait is in uptime, so it misses a jump of the time of day.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// What a `put` did, or in a dry run would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    Changed,
    Unchanged,
}

pub struct Committer {
    catalog: Arc<Catalog>,
    runtime: Arc<Runtime>,
    writes: Arc<Writes>,
    control: ControlLog,
    /// The last stamp given out, whether or not its write succeeded.
    last: Stamp,
    /// The time of the next stamp.
    now: ClockTime,
    gap: Option<UnwrittenGap>,
    /// By id, the streams that are in an outage, or whose logs still say so.
    unheard: BTreeMap<u64, Arc<Stream>>,
    is_starting: bool,
    /// Streams whose failed write could not be undone yet.
    in_doubt: Vec<Arc<Stream>>,
    /// Feeds that take no write until the control log is repaired, each with its owner.
    fenced: Vec<(Arc<Feeds>, u64)>,
    /// The uptime before which no mark is tried for an alarm, after one failed.
    marks_resume: Duration,
    /// Those that could not be written yet.
    repair_orders: Vec<RepairOrder>,
}

impl Committer {
    pub fn new(
        control: ControlLog,
        catalog: Arc<Catalog>,
        runtime: Arc<Runtime>,
        writes: Arc<Writes>,
    ) -> Self {
        let last = runtime.timeline.opened_at;
        let mut committer = Self {
            catalog,
            runtime,
            writes,
            control,
            last,
            now: last.time,
            gap: None,
            unheard: BTreeMap::new(),
            is_starting: true,
            in_doubt: Vec::new(),
            fenced: Vec::new(),
            marks_resume: Duration::ZERO,
            repair_orders: Vec::new(),
        };
        committer.resume_outages();
        committer
    }

    /// Commits all that waits.
    pub fn turn(&mut self) -> Turn {
        let jobs = self.writes.jobs.take();
        self.repair();
        self.read_clock();
        self.is_starting = false;
        let Some(jobs) = jobs else {
            // The next start takes all after the last write for downtime.
            if !self.control.definitions.queries.is_empty() {
                drop(self.mark(self.now));
            }
            return Turn::Done;
        };
        let (mut group, mut marks) = (Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Append(append) => group.push(*append),
                Job::Mark(time, reply) => marks.push((time, reply)),
                Job::Control(change) => {
                    self.commit_appends(std::mem::take(&mut group));
                    change(self);
                }
            }
        }
        self.commit_appends(group);
        if let Some(latest) = marks.iter().map(|(time, _)| *time).max() {
            let marked = self.mark(latest);
            marks.into_iter().for_each(|(_, reply)| drop(reply.send(marked.clone())));
        }
        let is_unsettled = self.settle_outages() | self.follow_repair_orders();
        let wait = self.ring_alarms();
        self.control.compact_if_due(self.runtime.timeline.horizon());
        let needs_repair =
            is_unsettled || !self.in_doubt.is_empty() || self.control.log.is_in_doubt();
        Turn::Wait([wait, needs_repair.then_some(RETRY)].into_iter().flatten().min())
    }

    pub fn set_clock(&mut self, now: ClockTime) -> Result<(), Error> {
        let clock = self.runtime.timeline.now();
        if now < clock {
            return Err(Error::ClockBackwards(clock));
        }
        self.mark(now)
    }

    /// Writes nothing if some other write has already made that time durable.
    fn mark(&mut self, time: ClockTime) -> Result<(), Error> {
        if time <= self.runtime.timeline.horizon().time {
            return Ok(());
        }
        self.check_gap()?;
        let stamp = self.stamp();
        let stamp = Stamp { time: stamp.time.max(time), ..stamp };
        self.commit(stamp, &[])?;
        self.now = stamp.time;
        Ok(())
    }

    /// Marks the clock if an alarm is due, and says how long until the next one is.
    fn ring_alarms(&mut self) -> Option<Duration> {
        let due = self.runtime.timeline.next_alarm()?;
        if self.wait_for(due)?.is_zero() {
            self.read_clock();
            if self.mark(due).is_err() {
                self.marks_resume = self.runtime.timeline.uptime() + RETRY;
            }
        }
        self.wait_for(self.runtime.timeline.next_alarm()?)
    }

    fn wait_for(&self, due: ClockTime) -> Option<Duration> {
        let timeline = &self.runtime.timeline;
        let backoff = self.marks_resume.saturating_sub(timeline.uptime());
        Some(timeline.until(due)?.max(backoff).min(LONGEST_WAIT))
    }

    fn stamp(&mut self) -> Stamp {
        self.last = Stamp { time: self.now, place: Place(self.last.place.0 + 1) };
        self.last
    }

    /// Makes the records durable, puts them into effect, and only then moves the horizon to them.
    fn commit(&mut self, stamp: Stamp, records: &[Record]) -> Result<(), Error> {
        self.check_control_log()?;
        self.control.write(stamp, records)?;
        let mut added = Vec::new();
        for record in records {
            let applied = self.catalog.apply(record)?;
            applied.retired.iter().for_each(|query| self.runtime.discard(query));
            added.extend(applied.added);
        }
        // A query that is new has given nothing that a crash could have taken.
        added.iter().for_each(|query| query.feeds.set_whole());
        self.runtime.timeline.advance(stamp);
        added.into_iter().for_each(|query| self.runtime.start(query));
        self.runtime.cleaner.raise();
        Ok(())
    }

    fn commit_one(&mut self, record: Record) -> Result<(), Error> {
        let stamp = self.stamp();
        self.commit(stamp, &[record])
    }

    /// While a refused record might come back after a crash, the horizon must not pass it.
    fn check_control_log(&mut self) -> Result<(), Error> {
        let repaired = self.control.log.repair().map_err(Error::from);
        *self.writes.outage.lock() = repaired.clone().err();
        if repaired.is_ok() {
            self.fenced.drain(..).for_each(|(feeds, owner)| feeds.set_owner(Some(owner)));
        }
        repaired
    }

    fn repair(&mut self) {
        if self.control.log.is_in_doubt() || !self.fenced.is_empty() {
            drop(self.check_control_log());
        }
        self.in_doubt.retain(|stream| {
            let is_in_doubt = stream.check_exists().is_ok()
                && stream.events().is_ok_and(|events| events.log.repair().is_err());
            if !is_in_doubt {
                *stream.in_doubt_after.lock() = None;
                stream.readers.wake_chains();
            }
            is_in_doubt
        });
    }
}

//! The one place where writes get their stamps and become durable.
//!
//! Appends that wait together are one group, with one sync for each log they touch. The horizon
//! moves only after all those syncs, so a crash between two of them loses entries that no query has
//! seen. A change to the catalog is a group of its own, and can rely on all that came before it.

mod appends;
mod connectors;
mod outages;
mod queries;
mod replacement;
mod streams;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

pub use self::appends::{Append, Stored};
pub use self::connectors::Definition;
use self::outages::UnwrittenGap;
pub use self::queries::{Amendment, Candidate};
pub use self::replacement::{Held, Replacement};
use crate::base::Error;
use crate::base::signal::Turn;
use crate::catalog::shared::Shared;
use crate::control::{ControlLog, Record};
use crate::engine::{Place, Stamp};
use crate::stream::Stream;
use crate::time::ClockTime;

const RETRY: Duration = Duration::from_secs(1);
/// A wait is in uptime, so it misses a jump of the time of day.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Job {
    Append(Box<Append>),
    /// Brings the horizon to this time, which the clock has read.
    Mark(ClockTime, Reply<()>),
    Control(Box<dyn FnOnce(&mut Committer) + Send>),
}

pub struct Committer {
    shared: Arc<Shared>,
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
    /// The uptime before which no mark is tried for an alarm, after one failed.
    marks_resume: Duration,
}

impl Committer {
    pub fn new(shared: Arc<Shared>, control: ControlLog) -> Self {
        let last = shared.opened_at;
        let (gap, unheard, in_doubt, marks_resume) = Default::default();
        let (now, is_starting) = (last.time, true);
        let mut committer =
            Self { shared, control, last, now, gap, unheard, is_starting, in_doubt, marks_resume };
        committer.resume_outages();
        committer
    }

    /// Commits all that waits.
    pub fn turn(&mut self) -> Turn {
        let jobs = self.shared.writes.take();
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
        let is_unsettled = self.settle_outages();
        let wait = self.ring_alarms();
        self.control.compact_if_due(self.shared.timeline.horizon());
        let needs_repair =
            is_unsettled || !self.in_doubt.is_empty() || self.control.log.is_in_doubt();
        Turn::Wait([wait, needs_repair.then_some(RETRY)].into_iter().flatten().min())
    }

    pub fn set_clock(&mut self, now: ClockTime) -> Result<(), Error> {
        let clock = self.shared.timeline.now();
        if now < clock {
            return Err(Error::ClockBackwards(clock));
        }
        self.mark(now)
    }

    /// Writes nothing if some other write has already made that time durable.
    fn mark(&mut self, time: ClockTime) -> Result<(), Error> {
        if time <= self.shared.timeline.horizon().time {
            return Ok(());
        }
        self.check_gap()?;
        let stamp = self.stamp();
        let stamp = Stamp { time: stamp.time.max(time), ..stamp };
        self.record(stamp, Vec::new())?;
        self.now = stamp.time;
        self.announce(stamp);
        Ok(())
    }

    /// Marks the clock if an alarm is due, and says how long until the next one is.
    fn ring_alarms(&mut self) -> Option<Duration> {
        let due = self.shared.timeline.next_alarm()?;
        if self.wait_for(due)?.is_zero() {
            self.read_clock();
            if self.mark(due).is_err() {
                self.marks_resume = self.shared.timeline.uptime() + RETRY;
            }
        }
        self.wait_for(self.shared.timeline.next_alarm()?)
    }

    fn wait_for(&self, due: ClockTime) -> Option<Duration> {
        let timeline = &self.shared.timeline;
        let backoff = self.marks_resume.saturating_sub(timeline.uptime());
        Some(timeline.until(due)?.max(backoff).min(LONGEST_WAIT))
    }

    fn stamp(&mut self) -> Stamp {
        self.last = Stamp { time: self.now, place: Place(self.last.place.0 + 1) };
        self.last
    }

    /// The caller puts the records into effect, and only then announces their stamp.
    fn record(&mut self, stamp: Stamp, records: Vec<Record>) -> Result<(), Error> {
        self.check_control_log()?;
        self.control.write(stamp, records)
    }

    fn announce(&self, stamp: Stamp) {
        self.shared.timeline.advance(stamp);
        self.shared.keeper.raise();
    }

    /// While a refused record might come back after a crash, the horizon must not pass it.
    fn check_control_log(&self) -> Result<(), Error> {
        let repaired = self.control.log.repair().map_err(Error::from);
        *self.shared.outage.lock() = repaired.clone().err();
        repaired
    }

    fn repair(&mut self) {
        if self.control.log.is_in_doubt() {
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

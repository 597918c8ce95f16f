//! The server's clock, how far it has durably come, and who waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};

use super::time_of_day::{ClockStatus, Gap, Leap, TimeOfDay};
use crate::base::signal::{Chain, Signal};
use crate::engine::{Place, Stamp};
use crate::time::{ClockTime, Timestamp};

/// The horizon of an empty data folder.
pub const BEGINNING: Stamp = Stamp { time: ClockTime(Timestamp::EPOCH), place: Place(0) };

/// The machine's clocks, which a simulation replaces.
pub trait Clock: Send + Sync {
    /// The time of day, which may step back. `None` if time moves only when it is set.
    fn read(&self) -> Option<ClockTime>;

    /// Never goes back. It paces checkpoints and retries, and shows when the time of day leaps.
    fn uptime(&self) -> Duration;

    /// Ends when that much more uptime has passed. It bounds how long a request waits.
    fn sleep(&self, length: Duration) -> BoxFuture<'static, ()>;
}

pub struct MachineClock {
    pub is_manual: bool,
    pub started: Instant,
}

impl Clock for MachineClock {
    fn read(&self) -> Option<ClockTime> {
        (!self.is_manual).then(|| {
            let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let time = i64::try_from(since.as_millis()).ok().and_then(Timestamp::checked);
            ClockTime(time.unwrap_or(Timestamp::MAX))
        })
    }

    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    fn sleep(&self, length: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(length))
    }
}

pub struct Timeline {
    clock: Box<dyn Clock>,
    pub is_manual: bool,
    /// The horizon at start-up. Whatever was seen before then follows from the log up to here.
    pub opened_at: Stamp,
    /// Raised when the next alarm is earlier than it was. The committer waits on it.
    pub alarm_moved: Arc<Signal>,
    time: Mutex<TimeOfDay>,
    horizon: Mutex<Stamp>,
    /// At most one for each query, by due time and query id.
    alarms: Mutex<BTreeMap<(ClockTime, u64), Chain>>,
}

impl Timeline {
    pub fn new(clock: Box<dyn Clock>, horizon: Stamp, leap: Option<Leap>) -> Self {
        Self {
            is_manual: clock.read().is_none(),
            time: Mutex::new(TimeOfDay::new(horizon.time, leap, clock.uptime())),
            clock,
            opened_at: horizon,
            alarm_moved: Arc::default(),
            horizon: Mutex::new(horizon),
            alarms: Mutex::default(),
        }
    }

    /// With the machine's reading.
    fn read(&self) -> (MutexGuard<'_, TimeOfDay>, Option<ClockTime>) {
        let mut time = self.time.lock();
        let machine = self.clock.read().inspect(|now| time.follow(*now, self.clock.uptime()));
        (time, machine)
    }

    /// Stands still while the machine's clock is behind an earlier reading.
    pub fn now(&self) -> ClockTime {
        self.read().0.now()
    }

    /// The time by which things expire: the clock's, less any leap that has not lasted yet.
    pub fn lasted(&self) -> ClockTime {
        self.read().0.lasted()
    }

    /// How long until [`Timeline::lasted`] may have reached `time`.
    pub fn until_lasted(&self, time: ClockTime) -> Option<Duration> {
        let (now, lasted, leap) = {
            let (clock, _) = self.read();
            (clock.now(), clock.lasted(), clock.recent_leap())
        };
        let due = now + (time.0 - lasted.0);
        self.until(leap.map_or(due, |leap| due.min(leap.lasted_at)))
    }

    /// For the committer: the time, and any gap before it that it has not been given yet.
    pub fn take_gap(&self) -> (ClockTime, Option<Gap>) {
        let (mut time, _) = self.read();
        (time.now(), time.take_gap())
    }

    pub fn note_freeze(&self) {
        if !self.is_manual {
            tracing::warn!("the server woke far too late, and takes that time for an outage");
            self.time.lock().note_freeze();
        }
    }

    pub fn status(&self) -> ClockStatus {
        let (time, machine) = self.read();
        ClockStatus { now: time.now(), machine, state: time.state() }
    }

    pub fn uptime(&self) -> Duration {
        self.clock.uptime()
    }

    pub async fn sleep(&self, length: Duration) {
        self.clock.sleep(length).await;
    }

    /// How long until the clock reads `time`. `None` if no wait brings that about.
    pub fn until(&self, time: ClockTime) -> Option<Duration> {
        let millis = u64::try_from((time.0 - self.now().0).millis()).unwrap_or(0);
        (!self.is_manual).then(|| Duration::from_millis(millis))
    }

    /// The stamp of the latest durable write. Everything stamped up to it can be read.
    pub fn horizon(&self) -> Stamp {
        *self.horizon.lock()
    }

    pub fn advance(&self, horizon: Stamp) {
        self.time.lock().raise_to(horizon.time);
        *self.horizon.lock() = horizon;
        let mut alarms = self.alarms.lock();
        while let Some(alarm) = alarms.first_entry().filter(|alarm| alarm.key().0 <= horizon.time) {
            alarm.remove().wake();
        }
    }

    pub fn next_alarm(&self) -> Option<ClockTime> {
        self.alarms.lock().keys().next().map(|(due, _)| *due)
    }

    /// Wakes the chain once the horizon's time reaches `due`.
    pub fn set_alarm(&self, due: ClockTime, query: u64, chain: &Chain) {
        let mut alarms = self.alarms.lock();
        if due <= self.horizon().time {
            return chain.wake();
        }
        let is_earliest = alarms.keys().next().is_none_or(|(first, _)| due < *first);
        alarms.insert((due, query), chain.clone());
        if is_earliest {
            self.alarm_moved.raise();
        }
    }

    pub fn cancel_alarm(&self, due: ClockTime, query: u64) {
        self.alarms.lock().remove(&(due, query));
    }
}

//! The server's clock, how far it has durably come, and who waits for it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::signal::Chain;
use crate::engine::{Place, Stamp};
use crate::time::{ClockTime, Timestamp};

/// The horizon of an empty data folder.
pub const BEGINNING: Stamp = Stamp { time: ClockTime(Timestamp::EPOCH), place: Place(0) };

/// The machine's clocks, which a simulation replaces.
pub trait Clock: Send + Sync {
    /// The time of day, which may step back. `None` if time moves only when it is set.
    fn read(&self) -> Option<ClockTime>;

    /// Never goes back. It paces checkpoints and retries, and has no effect on results.
    fn uptime(&self) -> Duration;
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
}

pub struct Timeline {
    clock: Box<dyn Clock>,
    pub is_manual: bool,
    latest_millis: AtomicI64,
    horizon: Mutex<Stamp>,
    /// At most one for each query, by due time and query id.
    alarms: Mutex<BTreeMap<(ClockTime, u64), Chain>>,
}

impl Timeline {
    pub fn new(clock: Box<dyn Clock>, horizon: Stamp) -> Self {
        Self {
            is_manual: clock.read().is_none(),
            clock,
            latest_millis: AtomicI64::new(horizon.time.0.millis()),
            horizon: Mutex::new(horizon),
            alarms: Mutex::default(),
        }
    }

    /// Stands still while the machine's clock is behind an earlier reading.
    pub fn now(&self) -> ClockTime {
        let reading = self.clock.read().map_or(i64::MIN, |time| time.0.millis());
        let latest = self.latest_millis.fetch_max(reading, Ordering::SeqCst);
        ClockTime(Timestamp::from_millis(latest.max(reading)))
    }

    pub fn uptime(&self) -> Duration {
        self.clock.uptime()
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
        self.latest_millis.fetch_max(horizon.time.0.millis(), Ordering::SeqCst);
        *self.horizon.lock() = horizon;
        let mut alarms = self.alarms.lock();
        while let Some(alarm) = alarms.first_entry().filter(|alarm| alarm.key().0 <= horizon.time) {
            alarm.remove().wake();
        }
    }

    pub fn next_alarm(&self) -> Option<ClockTime> {
        self.alarms.lock().keys().next().map(|(due, _)| *due)
    }

    /// Wakes the chain once the horizon's time reaches `due`. Says whether no alarm is earlier.
    pub fn set_alarm(&self, due: ClockTime, query: u64, chain: &Chain) -> bool {
        let mut alarms = self.alarms.lock();
        if due <= self.horizon().time {
            chain.wake();
            return false;
        }
        let is_earliest = alarms.keys().next().is_none_or(|(first, _)| due < *first);
        alarms.insert((due, query), chain.clone());
        is_earliest
    }

    pub fn cancel_alarm(&self, due: ClockTime, query: u64) {
        self.alarms.lock().remove(&(due, query));
    }
}

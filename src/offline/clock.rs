//! The clock of a run, and what its engine is told of it.

use std::time::SystemTime;

use super::{OfflineError, Timing};
use crate::engine::{Command, CommandKind, Place, Stamp};
use crate::plan::Schedule;
use crate::time::{ClockTime, Timestamp};

/// Commands take the last places, so that they follow every request of their time.
const LAST_PLACE: Place = Place(u64::MAX);

pub struct Clock {
    pub commands: Vec<Command>,
    now: ClockTime,
    is_running: bool,
    /// Whether the query is as if registered now with `available_now`, after all its input.
    runs_once: bool,
    /// It may lie ahead of the latest request, to reach the tick that will read that.
    horizon: Option<ClockTime>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reading,
    /// Timers are worked off while no request comes.
    Idling,
    Draining,
}

impl Clock {
    pub fn new(timing: &Timing, schedule: Schedule) -> Self {
        let (now, runs_once) = (machine_time(), schedule == Schedule::AvailableNow);
        let stamp = Stamp { time: now, place: Place(LAST_PLACE.0 - 1) };
        Self {
            commands: Vec::from_iter(
                runs_once.then_some(Command { stamp, kind: CommandKind::Run }),
            ),
            now,
            is_running: matches!(timing, Timing::Running) && !runs_once,
            runs_once,
            horizon: runs_once.then_some(now),
            phase: Phase::Reading,
        }
    }

    pub fn read(&mut self) -> ClockTime {
        if self.is_running {
            self.now = self.now.max(machine_time());
        }
        self.now
    }

    pub fn horizon(&self) -> Stamp {
        Stamp { time: self.horizon.unwrap_or(self.now), place: LAST_PLACE }
    }

    pub fn takes_requests(&self) -> bool {
        self.phase == Phase::Reading
    }

    /// For a request that arrives then. The error is about its first record.
    pub fn reach(&mut self, time: ClockTime) -> Result<(), &'static str> {
        if self.runs_once && time > self.now {
            return Err("record 1: it arrives in the future, so `available_now` would not read it");
        }
        self.horizon = self.horizon.max(Some(time));
        Ok(())
    }

    /// Lets time pass with no request, unless a micro-batch is open for a tick that is yet to come.
    pub fn idle(&mut self) -> bool {
        let now = Some(self.read());
        if self.is_running && now >= self.horizon {
            (self.horizon, self.phase) = (now, Phase::Idling);
        }
        self.phase == Phase::Idling
    }

    pub fn drain(&mut self) {
        self.commands.push(Command { stamp: self.horizon(), kind: CommandKind::Drain });
        self.phase = Phase::Draining;
    }

    /// For an engine that has caught up. Unless it idled, it left a request for the tick at `wake`.
    pub fn go_on(&mut self, wake: Option<ClockTime>) -> Result<(), OfflineError> {
        match self.phase {
            Phase::Idling => self.phase = Phase::Reading,
            _ if wake > self.horizon => self.horizon = wake,
            _ => return Err(OfflineError::Failed("the trigger never reads the input".to_owned())),
        }
        Ok(())
    }
}

pub fn machine_time() -> ClockTime {
    let millis = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis());
    ClockTime(Timestamp::from_millis(millis.try_into().unwrap_or(i64::MAX)))
}

//! The server's time of day: the machine's, except that it never goes back and does not at once
//! follow a leap that is too long to be true.

use std::time::Duration as Uptime;

use serde::{Deserialize, Serialize};

use crate::engine::LEAP_PROBATION;
use crate::time::{ClockTime, Duration, Timestamp};

/// A smaller step of the machine's clock, either way, is ordinary adjustment.
const TOLERANCE: Duration = Duration::from_seconds(2);
/// The longest leap that is followed at once, as that of a machine which was suspended.
const LONGEST_SLEEP: Duration = Duration::from_seconds(30 * 86_400);
const LONGEST_DOWNTIME: Duration = Duration::from_seconds(3652 * 86_400);
/// How long the machine must keep to a longer leap.
const DOUBT: Uptime = Uptime::from_secs(600);
/// A clock that reads before 2020 was never set, so any leap from there is its correction.
pub const FIRST_PLAUSIBLE: ClockTime = ClockTime(Timestamp::from_millis(1_577_836_800_000));

/// The time that the clock has lately leapt over. A server cannot tell its downtime from a leap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leap {
    skipped: Duration,
    /// From here on it counts towards the age of what is stored.
    pub lasted_at: ClockTime,
}

/// The clock has gone on without the server, from `since` or from its last stamp if that is later.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub since: ClockTime,
    /// To be stored before any later stamp.
    pub leap: Option<Leap>,
}

#[derive(Clone, Copy, Debug)]
pub struct ClockStatus {
    pub now: ClockTime,
    /// `None` if the clock is manual.
    pub machine: Option<ClockTime>,
    pub state: ClockState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockState {
    Running,
    /// The machine's clock is behind a time that was already used.
    StandingStill,
    /// The machine's clock has leapt too far, and is not followed yet.
    Doubting,
}

pub struct TimeOfDay {
    latest: ClockTime,
    /// The last reading that was believed, and the uptime then. `None` before the first.
    believed: Option<(ClockTime, Uptime)>,
    /// The time that the data had reached at the start, and the uptime then.
    opened: (ClockTime, Uptime),
    doubted_since: Option<Uptime>,
    state: ClockState,
    leap: Option<Leap>,
    gap: Option<Gap>,
}

impl TimeOfDay {
    pub fn new(stored: ClockTime, leap: Option<Leap>, uptime: Uptime) -> Self {
        Self {
            latest: stored,
            believed: None,
            opened: (stored, uptime),
            doubted_since: None,
            state: ClockState::Running,
            leap,
            gap: None,
        }
    }

    pub fn now(&self) -> ClockTime {
        self.latest
    }

    pub fn state(&self) -> ClockState {
        self.state
    }

    pub fn raise_to(&mut self, time: ClockTime) {
        self.latest = self.latest.max(time);
    }

    /// The leap that has not lasted yet, if there is one.
    pub fn recent_leap(&self) -> Option<Leap> {
        self.leap.filter(|leap| self.latest < leap.lasted_at)
    }

    /// The time by which things expire.
    pub fn lasted(&self) -> ClockTime {
        self.recent_leap().map_or(self.latest, |leap| self.latest - leap.skipped)
    }

    pub fn take_gap(&mut self) -> Option<Gap> {
        self.gap.take()
    }

    /// The process was frozen, so all since the committer last read the clock is a gap.
    pub fn note_freeze(&mut self) {
        let leap = self.gap.and_then(|gap| gap.leap);
        self.gap = Some(Gap { since: self.opened.0, leap });
    }

    pub fn follow(&mut self, machine: ClockTime, uptime: Uptime) {
        let (known, then) = self.believed.unwrap_or(self.opened);
        let passed = Duration::from_millis(uptime.saturating_sub(then).as_millis() as i64);
        let expected = self.latest.max(known + passed);
        let is_start = self.believed.is_none();
        let longest = if is_start { LONGEST_DOWNTIME } else { LONGEST_SLEEP };
        if machine > expected + longest
            && expected >= FIRST_PLAUSIBLE
            && uptime < *self.doubted_since.get_or_insert(uptime) + DOUBT
        {
            self.latest = expected;
            return self.enter(ClockState::Doubting, machine);
        }
        if is_start && machine > self.latest {
            self.pass_over(self.latest, machine);
        } else if machine > expected + TOLERANCE {
            tracing::warn!(from = %expected, to = %machine, "the machine's clock has leapt ahead");
            self.pass_over(expected, machine);
        }
        (self.believed, self.doubted_since) = (Some((machine, uptime)), None);
        self.raise_to(machine);
        let is_behind = machine + TOLERANCE < self.latest;
        let state = if is_behind { ClockState::StandingStill } else { ClockState::Running };
        self.enter(state, machine);
    }

    fn pass_over(&mut self, from: ClockTime, to: ClockTime) {
        self.raise_to(from);
        let mut gap = self.gap.unwrap_or(Gap { since: from, leap: None });
        // An empty data folder is at the epoch, and has nothing to lose.
        if to > from + TOLERANCE && from.0 > Timestamp::EPOCH {
            let earlier = self.recent_leap().map_or(Duration::ZERO, |leap| leap.skipped);
            let skipped = earlier + (to.0 - from.0);
            self.leap = Some(Leap { skipped, lasted_at: to + LEAP_PROBATION });
            gap.leap = self.leap;
        }
        self.gap = Some(gap);
    }

    fn enter(&mut self, state: ClockState, machine: ClockTime) {
        if std::mem::replace(&mut self.state, state) == state {
            return;
        }
        let server = self.latest;
        match state {
            ClockState::Running => tracing::info!(%server, "the clock follows the machine's again"),
            ClockState::StandingStill => tracing::error!(
                %server, %machine,
                "the clock stands still until the machine's reaches it, and no timer fires: if the \
                 machine is right, stop the server and run `tidegate reset-clock`"
            ),
            ClockState::Doubting => tracing::error!(
                %server, %machine,
                "the machine's clock has leapt far ahead, and is followed only if that lasts 10 \
                 minutes: check it"
            ),
        }
    }
}

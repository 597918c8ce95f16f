//! When to take the next checkpoint: often enough that a restart replays little, and so seldom that
//! checkpoints take a small share of the time.

use std::time::Duration;

/// The most engine time that a restart should have to repeat, if checkpoints are cheap.
const REPLAY: Duration = Duration::from_secs(1);
/// How long a query with little to do goes without one.
const QUIET: Duration = Duration::from_secs(10);
/// At least this many times a checkpoint's cost lies between two of them.
const SPACING: u32 = 4;
const RETRY: Duration = Duration::from_secs(1);

pub struct Pace {
    /// The uptime when the last checkpoint was begun.
    since: Duration,
    pub work: Duration,
}

impl Pace {
    pub fn new(uptime: Duration) -> Self {
        Self { since: uptime, work: Duration::ZERO }
    }

    /// How long until a checkpoint is due, if the engine does no more work.
    pub fn wait(&self, uptime: Duration, cost: Duration, failed: bool, urgent: bool) -> Duration {
        let least = (cost * (SPACING + 1)).max(if failed { RETRY } else { Duration::ZERO });
        let interval =
            if urgent || self.work >= REPLAY { least } else { QUIET.max(least * SPACING) };
        (self.since + interval).saturating_sub(uptime)
    }
}

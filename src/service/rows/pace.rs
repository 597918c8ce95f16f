//! Has the indexer's thread leave the cores to ingest and queries while those need them. A lookup
//! then does what is left itself.

use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Of work between two rests.
const STINT: Duration = Duration::from_millis(40);
/// The server is busy if it uses this share of its cores while the indexer rests.
const BUSY_SHARE: f64 = 0.55;
/// How long a rest is beside the work before it. The pager takes about as much again as that work.
const BUSY_REST: f64 = 24.0;
const USUAL_REST: f64 = 0.25;
const LONGEST_REST: Duration = Duration::from_secs(2);

pub struct Pace {
    cores: usize,
    /// The thread's time on a core when it last rested.
    worked: Duration,
    is_busy: bool,
}

fn time_used(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

impl Pace {
    pub fn new(cores: usize) -> Self {
        Self { cores, worked: Duration::ZERO, is_busy: false }
    }

    /// Unparking the thread ends the rest.
    pub fn rest_if_due(&mut self) {
        let stint = time_used(ClockId::ThreadCPUTime).saturating_sub(self.worked);
        if stint < STINT {
            return;
        }
        self.worked += stint;
        let (began, before) = (Instant::now(), time_used(ClockId::ProcessCPUTime));
        let rest = stint.mul_f64(if self.is_busy { BUSY_REST } else { USUAL_REST });
        thread::park_timeout(rest.min(LONGEST_REST));
        let used = time_used(ClockId::ProcessCPUTime).saturating_sub(before);
        self.is_busy = used > began.elapsed().mul_f64(BUSY_SHARE * self.cores as f64);
    }
}

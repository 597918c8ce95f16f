//! Tells a clock that was never set from history that is being loaded, where the watermark has not
//! passed either. Both are years behind, but only history gains on the server's clock.

use serde::{Deserialize, Serialize};

use super::{Partition, PartitionId, Partitions};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// No partition that is merely slow is this far behind.
const YEAR: Duration = Duration::from_seconds(365 * 86_400);
/// A lap ends when the partition first speaks at least this long after its start.
const LAP: Duration = Duration::from_seconds(30);
/// One alone may be a break in a backfill.
const SLOW_LAPS: u8 = 2;

/// Of a partition that is more than a year behind the clock.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pace {
    /// The clock and the partition's watermark at the start of the lap.
    since: ClockTime,
    from: Timestamp,
    /// How many laps in a row its time ran no more than twice as fast as the clock.
    slow_laps: u8,
}

impl Partition {
    /// Whether waiting for it would stop the query for a year or more.
    #[inline]
    pub(super) fn is_stranded(&self, furthest: Watermark, max_lag: Duration) -> bool {
        self.pace.as_ref().is_some_and(|pace| pace.slow_laps >= SLOW_LAPS)
            && self.mark.uncapped() < furthest - YEAR.max(max_lag)
    }
}

impl Partitions {
    /// Call when the partition has spoken. Tells whether a lap has ended.
    pub(super) fn note_pace(&mut self, id: PartitionId, now: ClockTime) -> bool {
        let Partition { mark, pace, .. } = &mut self.all[id];
        let Some(reach) = mark.uncapped().timestamp().filter(|reach| *reach < now.0 - YEAR) else {
            return pace.take().is_some();
        };
        let fresh = Pace { since: now, from: reach, slow_laps: 0 };
        let pace = pace.get_or_insert_with(|| Box::new(fresh));
        let lap = now.0 - pace.since.0;
        if lap >= LAP {
            let is_slow = reach - pace.from <= lap + lap;
            let slow_laps = if is_slow { pace.slow_laps.saturating_add(1) } else { 0 };
            **pace = Pace { slow_laps, ..fresh };
        }
        lap >= LAP
    }
}

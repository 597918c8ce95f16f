//! Tells the two passes of a clock's repeated hour apart, by how far each partition has come.

use super::codec::{Reader, Unreadable, Writer};
use crate::time::{ClockTime, Duration, Instant, Timestamp};

/// A partition that is silent for this long is as a new one.
const MEMORY: Duration = Duration::from_seconds(30 * 86_400);
const FEWEST_TO_SWEEP: usize = 1024;
/// No partition has this name.
const BACKFILL: &str = "";

/// Of one source whose times may be in a zone.
#[derive(Default)]
pub struct HighestTimes {
    by_partition: foldhash::HashMap<Box<str>, Highest>,
    after_sweep: usize,
}

#[derive(Clone, Copy)]
struct Highest {
    time: Timestamp,
    spoke: ClockTime,
}

impl Highest {
    fn is_remembered(&self, now: ClockTime) -> bool {
        self.spoke + MEMORY > now
    }
}

impl HighestTimes {
    pub fn place(&self, partition: &str, time: Instant, now: ClockTime) -> Instant {
        let highest = self.by_partition.get(partition).filter(|it| it.is_remembered(now));
        time.nearest_to(highest.map(|highest| highest.time))
    }

    /// History may jump to any year, so it goes by the backfilled event before it.
    pub fn place_backfill(&mut self, time: Instant, now: ClockTime) -> Instant {
        let placed = self.place(BACKFILL, time, now);
        let last = Highest { time: placed.timestamp(), spoke: now };
        self.by_partition.insert(BACKFILL.into(), last);
        placed
    }

    pub fn note(&mut self, partition: &str, time: Timestamp, now: ClockTime) {
        match self.by_partition.get_mut(partition) {
            Some(highest) if highest.is_remembered(now) => {
                *highest = Highest { time: highest.time.max(time), spoke: now.max(highest.spoke) };
            }
            _ => drop(self.by_partition.insert(partition.into(), Highest { time, spoke: now })),
        }
        if self.by_partition.len() >= FEWEST_TO_SWEEP.max(2 * self.after_sweep) {
            self.by_partition.retain(|_, highest| highest.is_remembered(now));
            self.after_sweep = self.by_partition.len();
        }
    }

    pub fn save(&self, writer: &mut Writer) {
        let mut all = Vec::from_iter(&self.by_partition);
        all.sort_unstable_by_key(|(name, _)| *name);
        writer.put(&all.len());
        for (name, Highest { time, spoke }) in all {
            writer.put(&(&**name, time, spoke));
            writer.cut_if_large();
        }
    }

    pub fn load(&mut self, reader: &mut Reader) -> Result<(), Unreadable> {
        for _ in 0..reader.take_count()? {
            let (name, time, spoke): (&str, _, _) = reader.take()?;
            self.by_partition.insert(name.into(), Highest { time, spoke });
        }
        Ok(())
    }
}

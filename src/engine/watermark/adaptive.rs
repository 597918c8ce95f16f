//! Learns a partition's delay from how far behind its recent events were.

use std::collections::VecDeque;

use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::time::Duration;

const EVENTS_BETWEEN_UPDATES: u16 = 256;
const EVENTS_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Disorder {
    recent: VecDeque<Duration>,
    since_update: u16,
}

impl Disorder {
    /// Notes how far behind an event was. Now and then gives the `completeness` quantile.
    pub fn observe(&mut self, behind: Duration, completeness: f64) -> Option<Duration> {
        if self.recent.len() == EVENTS_REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(behind);
        self.since_update = (self.since_update + 1) % EVENTS_BETWEEN_UPDATES;
        (self.since_update == 0).then(|| self.quantile(completeness))
    }

    fn quantile(&self, fraction: f64) -> Duration {
        let mut samples = Vec::from_iter(self.recent.iter().copied());
        // The slack keeps a product that is whole in decimals from rounding up a rank.
        let rank = (fraction * samples.len() as f64 - 1e-9).ceil() as usize;
        let index = rank.clamp(1, samples.len()) - 1;
        *samples.select_nth_unstable(index).1
    }

    pub fn sample_count(&self) -> usize {
        self.recent.len()
    }

    pub fn save(&self, writer: &mut Writer) {
        writer.put(&(&self.recent, self.since_update));
    }

    pub fn load(reader: &mut Reader) -> Result<Self, Unreadable> {
        let (recent, since_update): (VecDeque<Duration>, u16) = reader.take()?;
        require(recent.len() <= EVENTS_REMEMBERED && since_update < EVENTS_BETWEEN_UPDATES)?;
        Ok(Self { recent, since_update })
    }
}

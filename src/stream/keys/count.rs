//! How many keys a stream holds, for the optional cap.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::expiry;
use crate::time::{ClockTime, Duration};

/// The keys of so long a stretch count until the last of them expires.
const STRETCH: Duration = Duration::from_seconds(600);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeyCount {
    /// The time of each one's last key, and how many it has. Oldest first.
    stretches: VecDeque<(ClockTime, usize)>,
    total: usize,
}

impl KeyCount {
    pub(super) fn add(&mut self, time: ClockTime, keys: usize) {
        self.total = self.total.saturating_add(keys);
        match self.stretches.back_mut() {
            Some((last, count)) if time.0.floor(STRETCH) <= last.0 => {
                (*last, *count) = (time.max(*last), count.saturating_add(keys));
            }
            _ => self.stretches.push_back((time, keys)),
        }
    }

    pub(super) fn live(&mut self, now: ClockTime) -> usize {
        while let Some((_, keys)) = self.stretches.pop_front_if(|(last, _)| expiry(*last) <= now) {
            self.total = self.total.saturating_sub(keys);
        }
        self.total
    }

    pub(super) fn newest(&self) -> Option<ClockTime> {
        self.stretches.back().map(|(last, _)| *last)
    }

    pub(super) fn clamp_times(&mut self, latest: ClockTime) {
        self.stretches.iter_mut().for_each(|(last, _)| *last = latest.min(*last));
    }
}

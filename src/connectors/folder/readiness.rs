//! Which files have been left alone for long enough to be read, and in which order.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::listing::{Listed, Version};

/// How far a file server's clock may be behind. A file's own time is believed only beyond this.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
/// An end that its writer may not be done with waits this many times as long as whole events do.
const END_WAIT_FACTOR: u32 = 5;

pub struct Ready {
    pub name: String,
    pub listed: Listed,
    /// Whether the file is taken to be whole as it is.
    pub is_whole: bool,
}

pub struct Readiness {
    settle_time: Duration,
    /// The files that are not yet taken to be whole.
    watched: HashMap<String, Watch>,
}

#[derive(Clone, Copy)]
struct Watch {
    version: Version,
    since: Instant,
    /// Whether all but its end has been read.
    awaits_end: bool,
}

impl Readiness {
    pub fn new(settle_time: Duration) -> Self {
        Self { settle_time, watched: HashMap::new() }
    }

    /// How many files it holds back, wholly or in part.
    pub fn waiting(&self) -> usize {
        self.watched.len()
    }

    pub fn finish(&mut self, name: &str) {
        self.watched.remove(name);
    }

    /// Of all the files that have something unread, those to read now, oldest first. Newer files
    /// wait behind an end that waits, since their events would make its own late.
    pub fn choose(&mut self, mut unread: Vec<(String, Listed)>, now: Instant) -> Vec<Ready> {
        unread.sort_by(|(_, left), (_, right)| {
            (left.modified, &left.path).cmp(&(right.modified, &right.path))
        });
        let earlier = std::mem::take(&mut self.watched);
        let (mut ready, mut is_blocked) = (Vec::new(), false);
        for (name, listed) in unread {
            let fresh = Watch { version: listed.version, since: now, awaits_end: false };
            let watch = earlier.get(&name).filter(|watch| watch.version == listed.version);
            let watch = watch.copied().unwrap_or(fresh);
            let age = listed.modified.elapsed().unwrap_or_default().saturating_sub(CLOCK_SKEW);
            let unchanged_for = age.max(now - watch.since);
            let is_whole = unchanged_for >= END_WAIT_FACTOR * self.settle_time;
            is_blocked |= watch.awaits_end && !is_whole;
            if !is_whole || is_blocked {
                self.watched.insert(name.clone(), watch);
            }
            if unchanged_for >= self.settle_time && !is_blocked {
                ready.push(Ready { name, listed, is_whole });
            }
        }
        ready
    }

    /// All of the file has been read but an end that may go on.
    pub fn await_end(&mut self, name: &str) {
        if let Some(watch) = self.watched.get_mut(name) {
            watch.awaits_end = true;
        }
    }
}

//! The watermark that the partitions allow at a given moment, worked out from all of them each time.

use std::collections::BTreeMap;

use crate::engine::tests::scenario::{Event, Query, Strategy};

#[derive(Default)]
struct Partition {
    /// The highest time taken from an event, however far ahead of the clock.
    highest: Option<i64>,
    /// What heartbeats, or an earlier and shorter delay, have already promised.
    promised: Option<i64>,
    last_spoke: Option<i64>,
    lags: Vec<i64>,
    learned_delay: Option<i64>,
}

pub struct Partitions<'a> {
    query: &'a Query,
    known: BTreeMap<&'static str, Partition>,
    /// The highest heartbeat that named no partition.
    shared_heartbeat: Option<i64>,
    first_batch: Option<i64>,
    /// When a partition last spoke, and the highest watermark of a partition then.
    last_activity: Option<(i64, i64)>,
}

impl<'a> Partitions<'a> {
    pub fn new(query: &'a Query) -> Self {
        let known = query.declared.iter().map(|name| (*name, Partition::default())).collect();
        Self { query, known, shared_heartbeat: None, first_batch: None, last_activity: None }
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.known.keys().copied().collect()
    }

    pub fn note_batch(&mut self, now: i64) {
        self.first_batch.get_or_insert(now);
    }

    fn note_activity(&mut self, now: i64) {
        self.last_activity = self.highest(now).map(|highest| (now, highest));
    }

    pub fn take_event(&mut self, event: &Event, time: i64, now: i64) {
        let query = self.query;
        let partition = self.hear(event.partition, now);
        let before = partition.watermark(query, now);
        partition.highest = partition.highest.max(match query.strategy {
            Strategy::Punctuated { has_at: true } => event.mark,
            Strategy::Punctuated { has_at: false } => event.mark.map(|_| time),
            Strategy::Source => None,
            _ => Some(time),
        });
        if let Strategy::Adaptive { max_delay, completeness } = query.strategy {
            let highest = partition.highest.unwrap();
            partition.lags.push(capped(query, highest, now) - capped(query, time, now));
            if partition.lags.len().is_multiple_of(256) {
                let mut recent: Vec<_> = partition.lags.iter().rev().take(4096).copied().collect();
                recent.sort_unstable();
                let rank = (completeness * recent.len() as f64).ceil() as usize;
                partition.promised = before;
                partition.learned_delay = Some(recent[rank - 1].min(max_delay));
            }
        }
        self.note_activity(now);
    }

    pub fn take_heartbeat(&mut self, name: &'static str, time: i64, now: i64) {
        let partition = self.hear(name, now);
        partition.promised = partition.promised.max(Some(time));
        self.note_activity(now);
    }

    pub fn start_new_partitions_at(&mut self, time: i64, now: i64) {
        self.shared_heartbeat = self.shared_heartbeat.max(Some(time));
        self.note_activity(now);
    }

    fn hear(&mut self, name: &'static str, now: i64) -> &mut Partition {
        let new = Partition { promised: self.shared_heartbeat, ..Partition::default() };
        let partition = self.known.entry(name).or_insert(new);
        partition.last_spoke = Some(now);
        partition
    }

    /// Whether `max_drift` leaves the partition unread.
    pub fn is_ahead(&self, name: &str, watermark: Option<i64>, now: i64) -> bool {
        let own = self.known.get(name).and_then(|partition| partition.watermark(self.query, now));
        match (own, watermark, self.query.max_drift) {
            (Some(own), Some(watermark), Some(drift)) => own > watermark.saturating_add(drift),
            _ => false,
        }
    }

    fn highest(&self, now: i64) -> Option<i64> {
        let each = self.known.values().map(|partition| partition.watermark(self.query, now));
        each.max().unwrap_or(self.shared_heartbeat)
    }

    /// What a recomputation gives now. `is_held` names the partitions that may not go idle.
    pub fn allow(&self, now: i64, is_held: impl Fn(&str) -> bool) -> Option<i64> {
        match self.query.strategy {
            Strategy::ProcessingTime { delay } => return Some(now - delay),
            Strategy::Never => return None,
            _ => {}
        }
        let is_idle = |last_spoke: Option<i64>| {
            let since = last_spoke.or(self.first_batch);
            since.zip(self.query.idle_timeout).is_some_and(|(since, limit)| now >= since + limit)
        };
        if self.known.is_empty() && !is_idle(self.last_activity.map(|(at, _)| at)) {
            return self.shared_heartbeat;
        }
        let active =
            self.known.iter().filter(|(name, it)| is_held(name) || !is_idle(it.last_spoke));
        active.map(|(_, it)| it.watermark(self.query, now)).min().unwrap_or_else(|| {
            let advanced = self.last_activity.map(|(at, highest)| highest + now - at);
            self.highest(now).max(advanced.filter(|_| self.query.advances_when_idle))
        })
    }
}

impl Partition {
    fn watermark(&self, query: &Query, now: i64) -> Option<i64> {
        let delay = match query.strategy {
            Strategy::Bounded { delay } => delay,
            Strategy::Adaptive { max_delay, .. } => self.learned_delay.unwrap_or(max_delay),
            _ => 0,
        };
        self.promised.max(self.highest.map(|highest| capped(query, highest, now) - delay))
    }
}

fn capped(query: &Query, time: i64, now: i64) -> i64 {
    if query.cap_at_clock { time.min(now) } else { time }
}

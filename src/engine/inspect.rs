//! Where each watermark stands and what the next window waits for. It is worked out when someone
//! asks, at the cost of a few passes over the partitions.

mod held;
mod keys;

use std::ops::Range;

pub use self::keys::{KeyView, KeysView};
use super::watermark::Partitions;
use super::{Engine, Window};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

#[derive(Clone, Debug, Default)]
pub struct Inspection {
    pub due: Option<Due>,
    /// The source with the lowest watermark, unless all are idle.
    pub slowest_source: Option<usize>,
    /// That source's slowest partition that is not idle.
    pub slowest: Option<PartitionView>,
    /// Of all sources, the partition with the highest watermark among those that have spoken.
    pub fastest: Option<PartitionView>,
    /// How many partitions are neither idle nor as far as what is due.
    pub lagging: usize,
    pub partition_count: usize,
    /// A source that is in an outage with no end yet, and since when.
    pub unheard: Option<(usize, ClockTime)>,
    /// Those that were asked for, of all in order: slowest first, and the idle ones last.
    pub partitions: Vec<PartitionView>,
    /// See [`Engine::held_since`]. It is filled in only for those who ask.
    pub held_since: Option<Timestamp>,
    /// See [`Engine::inspect_keys`]. The runner fills it in.
    pub keys: Option<KeysView>,
}

/// The next thing that a rising watermark brings out.
#[derive(Clone, Copy, Debug)]
pub struct Due {
    /// `None` for a row of an outer interval join that has no match.
    pub window: Option<Window>,
    /// The query's watermark that it takes.
    pub at: Timestamp,
}

impl From<Window> for Due {
    fn from(window: Window) -> Self {
        Self { window: Some(window), at: window.end }
    }
}

#[derive(Clone, Debug)]
pub struct PartitionView {
    pub source: usize,
    pub name: String,
    pub state: PartitionState,
    pub watermark: Watermark,
    pub highest: Option<Timestamp>,
    pub delay: Duration,
    pub last_seen: Option<ClockTime>,
    pub idle_from: Option<ClockTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionState {
    Active,
    /// It was declared, and has not spoken.
    Awaited,
    Idle,
    /// Alignment leaves its events unread.
    Ahead,
    /// It trails the query by more than `max_lag`.
    Behind,
}

/// A partition's place in the order. The last field finds it among those of its source.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    /// Or behind.
    is_idle: bool,
    watermark: Watermark,
    source: usize,
    name: &'a str,
    index: usize,
}

impl Engine {
    pub fn inspect(&self, page: Range<usize>) -> Inspection {
        let (due, mut ranks) = (self.graph.due(self.watermark), self.ranks());
        let readings = self.watermarks.iter().map(|source| source.reading()).enumerate();
        let slowest_source = (readings.filter(|(_, reading)| !reading.is_idle))
            .min_by_key(|(_, reading)| reading.watermark)
            .map(|(source, _)| source);
        let active = || ranks.iter().filter(|rank| !rank.is_idle);
        let slowest = active().filter(|rank| Some(rank.source) == slowest_source).min();
        let has_spoken = |rank: &&Rank| {
            self.partitions_of(rank).is_some_and(|all| all.known()[rank.index].has_spoken)
        };
        let fastest = ranks.iter().filter(has_spoken).max_by_key(|rank| rank.watermark);
        let is_lagging = |rank: &&Rank| due.is_some_and(|due| !rank.watermark.has_reached(due.at));
        let mut inspection = Inspection {
            due,
            slowest_source,
            slowest: slowest.and_then(|rank| self.view(rank)),
            fastest: fastest.and_then(|rank| self.view(rank)),
            lagging: active().filter(is_lagging).count(),
            partition_count: ranks.len(),
            unheard: (self.watermarks.iter().enumerate())
                .find_map(|(source, watermark)| Some((source, watermark.unheard_since()?))),
            partitions: Vec::new(),
            held_since: None,
            keys: None,
        };
        if page.end < ranks.len() {
            ranks.select_nth_unstable(page.end);
            ranks.truncate(page.end);
        }
        ranks.sort_unstable();
        inspection.partitions.extend(ranks.iter().skip(page.start).flat_map(|it| self.view(it)));
        inspection
    }

    fn ranks(&self) -> Vec<Rank<'_>> {
        let (mut ranks, now) = (Vec::new(), self.clock.max(self.shown_clock));
        for (source, watermark) in self.watermarks.iter().enumerate() {
            let Some(all) = watermark.partitions() else { continue };
            ranks.extend(all.known().iter().enumerate().map(|(index, partition)| Rank {
                is_idle: all.is_left_out(partition, now),
                watermark: partition.mark.at(now),
                source,
                name: &partition.name,
                index,
            }));
        }
        ranks
    }

    fn partitions_of(&self, rank: &Rank) -> Option<&Partitions> {
        self.watermarks[rank.source].partitions()
    }

    fn view(&self, rank: &Rank) -> Option<PartitionView> {
        let all = self.partitions_of(rank)?;
        let partition = &all.known()[rank.index];
        let state = match partition {
            _ if partition.is_behind => PartitionState::Behind,
            _ if rank.is_idle => PartitionState::Idle,
            _ if partition.is_held => PartitionState::Ahead,
            _ if partition.has_spoken => PartitionState::Active,
            _ => PartitionState::Awaited,
        };
        Some(PartitionView {
            source: rank.source,
            name: partition.name.clone(),
            state,
            watermark: rank.watermark,
            highest: partition.mark.highest,
            delay: partition.mark.delay,
            last_seen: partition.quiet_since.filter(|_| partition.has_spoken),
            idle_from: all.idle_from(partition),
        })
    }
}

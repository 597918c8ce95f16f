//! The partitions of one source: each one's watermark, which are idle, and their minimum.

mod generated;
mod pace;
mod silence;
mod stored;

use self::pace::Pace;
pub use self::silence::{LEAP_PROBATION, PARTITION_LIFETIME};
use super::adaptive::Disorder;
use super::mark::Mark;
use super::outage::Outage;
use super::standing::Standing;
use super::tournament::{Summary, Tournament};
use crate::engine::keys::{Key, KeySet};
use crate::plan::{Source, Strategy};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};
use crate::unchecked::prefetch;

/// Partitions are numbered in the order that the query came to know them.
pub type PartitionId = usize;

/// Stands in for the source while no partition is known, and gives later ones their first mark.
const STAND_IN: PartitionId = 0;

pub struct Partition {
    pub name: String,
    pub mark: Mark,
    /// When it last spoke. For one that never has, when the query first read a batch.
    pub quiet_since: Option<ClockTime>,
    pub has_spoken: bool,
    /// Alignment has left some of its events unread, so its silence is not idleness.
    pub is_held: bool,
    /// When it last spoke, it was more than `max_lag` behind the query's watermark, or was stranded.
    pub is_behind: bool,
    pace: Option<Box<Pace>>,
    disorder: Option<Box<Disorder>>,
    generated: Box<[u8]>,
}

impl Partition {
    fn new(name: &str, mark: Mark) -> Self {
        Self {
            name: name.to_owned(),
            mark,
            quiet_since: None,
            has_spoken: false,
            is_held: false,
            is_behind: false,
            pace: None,
            disorder: None,
            generated: Box::default(),
        }
    }
}

pub struct Partitions {
    all: Vec<Partition>,
    /// Of all but the stand-in, so each one's number here is its id less one.
    names: KeySet,
    minimum: Tournament,
    /// While all are idle: the standing, and until when it holds.
    idle: Option<(Standing, Option<ClockTime>)>,
    last_activity: Option<ClockTime>,
    outage: Option<Outage>,
    /// How much of the time since `last_activity` lies in outages that have ended.
    unheard: Duration,
    max_lag: Option<Duration>,
    /// The highest watermark that any partition of the query has had.
    pub furthest: Watermark,
    idle_timeout: Option<Duration>,
    advances_when_idle: bool,
    /// `max_delay` and `completeness`
    adaptive: Option<(Duration, f64)>,
    bytes: usize,
}

impl Partitions {
    pub fn new(source: &Source, now: ClockTime) -> Self {
        let rule = &source.watermark;
        let (delay, adaptive) = match rule.strategy {
            Strategy::Bounded { delay } => (delay, None),
            Strategy::Adaptive { max_delay, completeness } => {
                (max_delay, Some((max_delay, completeness)))
            }
            _ => (Duration::ZERO, None),
        };
        let mut partitions = Self {
            all: Vec::new(),
            names: KeySet::default(),
            minimum: Tournament::new(),
            idle: None,
            last_activity: None,
            outage: None,
            unheard: Duration::ZERO,
            max_lag: rule.max_lag,
            furthest: Watermark::Unknown,
            idle_timeout: rule.idle_timeout,
            advances_when_idle: rule.advances_when_idle,
            adaptive,
            bytes: 0,
        };
        let is_capped = rule.cap_at_clock;
        let mark = Mark { floor: Watermark::Unknown, highest: None, delay, is_capped };
        partitions.push(Partition::new("", mark));
        partitions.refresh(STAND_IN, now);
        for name in &source.partitions {
            partitions.find_or_add(name, now);
        }
        partitions
    }

    pub fn find(&self, name: &str) -> Option<PartitionId> {
        self.names.find(name.as_bytes()).map(|number| number + 1)
    }

    /// Asks for the memory that observing events of these partitions will read.
    #[inline]
    pub fn prefetch<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) {
        let keys = names.map(|name| Key::new(name.as_bytes()));
        self.names.prefetch(keys, |number| prefetch(&self.all[number + 1]));
    }

    pub fn find_or_add(&mut self, name: &str, now: ClockTime) -> PartitionId {
        self.find(name).unwrap_or_else(|| {
            let id = self.push(Partition::new(name, self.all[STAND_IN].mark));
            self.refresh(id, now);
            self.refresh(STAND_IN, now);
            id
        })
    }

    /// Waits for a partition that has yet to speak. One that is known stays as it is.
    pub fn announce(&mut self, name: &str, now: ClockTime) {
        if self.find(name).is_none() {
            let id = self.find_or_add(name, now);
            self.all[id].quiet_since = self.all[STAND_IN].quiet_since.and(Some(now));
            self.refresh(id, now);
        }
    }

    fn push(&mut self, partition: Partition) -> PartitionId {
        let id = self.all.len();
        if id != STAND_IN {
            self.names.insert(partition.name.as_bytes());
        }
        let samples = partition.disorder.as_ref().map_or(0, |disorder| disorder.sample_count());
        self.bytes += size_of::<Partition>()
            + 2 * (size_of::<Summary>() + partition.name.len())
            + partition.generated.len()
            + samples * size_of::<Duration>();
        self.all.push(partition);
        id
    }

    /// The first is the stand-in.
    fn replace_all(&mut self, all: impl Iterator<Item = Partition>, now: ClockTime) {
        (self.all, self.names, self.minimum) = (Vec::new(), KeySet::default(), Tournament::new());
        self.bytes = 0;
        for partition in all {
            self.push(partition);
        }
        self.refresh_all(now);
    }

    pub fn get(&self, id: PartitionId) -> Option<&Partition> {
        self.all.get(id)
    }

    pub fn known(&self) -> &[Partition] {
        &self.all[STAND_IN + 1..]
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Starts timing the partitions that are waited for.
    pub fn start(&mut self, now: ClockTime) {
        for id in 0..self.all.len() {
            self.all[id].quiet_since = Some(now);
            self.refresh(id, now);
        }
    }

    /// Notes an event, with the time that it gives the watermark. `watermark` is the query's. Tells
    /// whether the standing may have changed.
    #[inline]
    pub fn observe(
        &mut self,
        id: PartitionId,
        time: Option<Timestamp>,
        watermark: Watermark,
        now: ClockTime,
    ) -> bool {
        let partition = &mut self.all[id];
        let mut changed = time > partition.mark.highest;
        let is_new_moment = partition.quiet_since != Some(now) || !partition.has_spoken;
        changed |= self.idle_timeout.is_some() && partition.quiet_since != Some(now);
        partition.quiet_since = Some(now);
        partition.has_spoken = true;
        if let (Some(adaptive), Some(time)) = (self.adaptive, time) {
            changed |= self.adapt(id, time, now, adaptive);
        }
        let mark = &mut self.all[id].mark;
        mark.highest = mark.highest.max(time);
        changed |= is_new_moment && self.note_pace(id, now);
        if changed {
            self.furthest = self.furthest.max(self.all[id].mark.at(now));
            self.judge_lag(id, watermark);
            self.refresh(id, now);
        }
        self.note_activity(id, now);
        changed
    }

    fn adapt(
        &mut self,
        id: PartitionId,
        time: Timestamp,
        now: ClockTime,
        (max_delay, completeness): (Duration, f64),
    ) -> bool {
        let Partition { mark, disorder, .. } = &mut self.all[id];
        let highest = mark.highest.map_or(time, |highest| highest.max(time));
        let behind = mark.counted(highest, now) - mark.counted(time, now);
        let disorder = disorder.get_or_insert_default();
        let samples_before = disorder.sample_count();
        let learned = disorder.observe(behind, completeness);
        self.bytes += (disorder.sample_count() - samples_before) * size_of::<Duration>();
        if let Some(delay) = learned {
            // A longer delay must not take the watermark back.
            mark.floor = mark.at(now);
            mark.delay = delay.min(max_delay);
        }
        learned.is_some()
    }

    pub fn heartbeat(
        &mut self,
        id: PartitionId,
        time: Timestamp,
        watermark: Watermark,
        now: ClockTime,
    ) {
        let partition = &mut self.all[id];
        partition.mark.floor = partition.mark.floor.max(Watermark::At(time));
        partition.quiet_since = Some(now);
        partition.has_spoken = true;
        self.furthest = self.furthest.max(partition.mark.at(now));
        self.note_pace(id, now);
        self.judge_lag(id, watermark);
        self.note_activity(id, now);
        self.refresh(id, now);
    }

    /// A held partition gets the heartbeat later, after the events that came before it.
    pub fn heartbeat_to_all(&mut self, time: Timestamp, watermark: Watermark, now: ClockTime) {
        for id in 0..self.all.len() {
            if !self.all[id].is_held {
                self.heartbeat(id, time, watermark, now);
            }
        }
    }

    pub fn set_held(&mut self, id: PartitionId, is_held: bool, now: ClockTime) {
        self.all[id].is_held = is_held;
        self.refresh(id, now);
    }

    /// A partition that holds the watermark can come to be behind only by what it says, so this is
    /// asked when it speaks.
    #[inline]
    fn judge_lag(&mut self, id: PartitionId, watermark: Watermark) {
        let partition = &mut self.all[id];
        let reach = partition.mark.uncapped();
        let is_behind = |max_lag: Duration| {
            reach < watermark - max_lag || partition.is_stranded(self.furthest, max_lag)
        };
        partition.is_behind = self.max_lag.is_some_and(is_behind) && reach != Watermark::Unknown;
    }

    /// What a partition that is behind sends must not keep `on_idle: advance` from going on.
    #[inline]
    fn note_activity(&mut self, id: PartitionId, now: ClockTime) {
        if !self.all[id].is_behind {
            (self.last_activity, self.unheard) = (Some(now), Duration::ZERO);
        }
    }

    pub fn is_left_out(&self, partition: &Partition, now: ClockTime) -> bool {
        partition.is_behind || self.idle_from(partition).is_some_and(|from| from <= now)
    }

    fn refresh_all(&mut self, now: ClockTime) {
        (0..self.all.len()).for_each(|id| self.refresh(id, now));
        self.settle(now);
    }

    fn refresh(&mut self, id: PartitionId, now: ClockTime) {
        let partition = &self.all[id];
        let idle_from = self.idle_from(partition);
        let is_out = partition.is_behind
            || idle_from.is_some_and(|from| from <= now)
            || (id == STAND_IN && !self.known().is_empty());
        let summary = if is_out {
            Summary::NOBODY
        } else {
            Summary::of(partition.mark.phase(now), idle_from)
        };
        self.minimum.set(id, summary);
        self.idle = None;
    }

    /// Brings the standing up to `now`. Call it after any change, before looking.
    pub fn settle(&mut self, now: ClockTime) {
        while let Some(id) = self.minimum.outdated(now) {
            self.refresh(id, now);
        }
        let is_current = self.idle.is_some_and(|(_, until)| until.is_none_or(|until| now < until));
        if self.minimum.root() == Summary::NOBODY && !is_current {
            self.idle = Some(self.idle_standing(now));
        }
    }

    pub fn standing(&self) -> Standing {
        self.idle.map_or_else(|| Standing::active(self.minimum.root()), |(standing, _)| standing)
    }

    /// When the clock alone next changes the standing.
    pub fn changes_at(&self) -> Option<ClockTime> {
        self.idle.map_or_else(|| self.minimum.root().until, |(_, until)| until)
    }
}

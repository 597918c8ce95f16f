//! One key's own time: how far its events have come, and which of its windows that has closed.
//!
//! A key with a sound clock has one *stretch* of time. A time that cannot be taken on trust, as one
//! in 1970 or in 2042, begins another, and closes nothing in between. So a wrong clock, or a single
//! wrong date, does not make the key's other events late.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::codec::{Reader, Unreadable, Writer, require};
use super::{Heading, Kind, Window};
use crate::plan::WatermarkRule;
use crate::time::{Duration, Instant, Timestamp, Watermark};

const MOST_STRETCHES: usize = 8;
/// A time that is no further ahead of the server's clock agrees with it.
const JITTER: Duration = Duration::from_seconds(1);
const HOUR: Duration = Duration::from_seconds(3600);
const YEAR: Duration = Duration::from_seconds(366 * 86_400);

/// What a row says of its key: after it, the windows that end in `(since, watermark]` have closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyMark {
    pub since: Timestamp,
    pub watermark: Timestamp,
    /// Silence brought the row out before its window closed, so it may be replaced.
    pub is_idle: bool,
    /// The row is there only for its mark, and has no values.
    pub is_tick: bool,
}

impl KeyMark {
    /// It says nothing.
    pub const NONE: Self =
        Self { since: Timestamp::MIN, watermark: Timestamp::MIN, is_idle: false, is_tick: false };

    /// That of a stored result, from its watermark and its event time.
    pub fn of_result(heading: Heading, watermark: Watermark, since: Option<Timestamp>) -> Self {
        let (Some(window), Watermark::At(watermark), Some(since)) =
            (heading.window, watermark, since)
        else {
            return Self::NONE;
        };
        let is_idle = watermark < window.end && matches!(heading.kind, Kind::OnTime | Kind::Late);
        Self { since, watermark, is_idle, is_tick: false }
    }

    /// The watermark and the event time of a result, which [`Self::of_result`] reads.
    pub(super) fn shown(self) -> (Watermark, Option<Instant>) {
        match self.watermark {
            Timestamp::MIN => (Watermark::Unknown, None),
            time => (Watermark::At(time), Some(self.since.max(Timestamp::MIN).into())),
        }
    }
}

/// How a key's events move its watermark.
#[derive(Clone, Copy)]
pub struct Rule {
    delay: Duration,
    /// How far before a key's first event its windows count as closed.
    reach: Duration,
    /// A step of this length is nothing unusual.
    stride: Duration,
    doubts_leaps: bool,
}

impl Rule {
    /// `window` is about how long a window is.
    pub fn new(delay: Duration, rule: &WatermarkRule, window: Duration) -> Self {
        Self {
            delay,
            reach: rule.max_lag.unwrap_or(Duration::MAX).max(delay),
            stride: window.max(HOUR),
            doubts_leaps: rule.cap_at_clock,
        }
    }
}

/// `since <= closed <= watermark`, and none of these is after the next one's `since`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub since: Timestamp,
    /// The windows that end after `since`, and by this time, have been given.
    pub closed: Timestamp,
    /// Where `closed` is to go.
    pub watermark: Timestamp,
    pub highest: Timestamp,
    /// The most that a time which was believed was ahead of the server's clock.
    lead: Duration,
    /// How often the key has closed windows in another stretch since this one had an event.
    passed_over: u8,
}

impl Stretch {
    fn at(since: Timestamp) -> Self {
        let (closed, watermark, highest) = (since, since, since);
        Self { since, closed, watermark, highest, lead: Duration::ZERO, passed_over: 0 }
    }

    /// Where `closed` is to go, if a repair lets it go no further than the limit.
    #[inline(always)]
    pub fn aim(&self, limit: Option<Timestamp>) -> Timestamp {
        limit.map_or(self.watermark, |limit| self.watermark.min(limit).max(self.closed))
    }

    pub fn mark(&self) -> KeyMark {
        KeyMark { since: self.since, watermark: self.closed, ..KeyMark::NONE }
    }
}

#[derive(Clone, Default)]
pub struct KeyTime {
    /// In order of time.
    pub stretches: SmallVec<[Stretch; 1]>,
    /// The one that had the key's latest event.
    pub current: usize,
}

impl KeyTime {
    /// The stretch that an event of this time belongs to.
    #[inline(always)]
    fn owner(&self, time: Timestamp) -> Option<usize> {
        self.stretches.iter().rposition(|stretch| stretch.since <= time)
    }

    /// `now` is the server's clock. What the key holds goes back to `earliest`.
    #[inline(always)]
    pub fn observe(&mut self, time: Timestamp, now: Timestamp, earliest: Timestamp, rule: &Rule) {
        let owner = self.owner(time);
        let Some(at) = owner.filter(|at| self.believes(*at, time, now, rule)) else {
            return self.begin(owner.map_or(0, |at| at + 1), (time, now, earliest), rule);
        };
        let is_again = std::mem::replace(&mut self.current, at) == at;
        let stretch = &mut self.stretches[at];
        stretch.passed_over = 0;
        if time > stretch.highest {
            stretch.highest = time;
            stretch.watermark = stretch.watermark.max(time - rule.delay);
            stretch.lead = stretch.lead.max(time - now);
            if at > 0 && (is_again || time <= now) {
                self.bridge_short_leaps(time - now, rule);
            }
        }
    }

    #[inline(always)]
    fn believes(&self, at: usize, time: Timestamp, now: Timestamp, rule: &Rule) -> bool {
        let Stretch { highest, watermark, lead, .. } = self.stretches[at];
        if time <= highest.max(watermark) || !rule.doubts_leaps {
            true
        } else if time <= now + JITTER {
            time - highest <= YEAR + rule.stride || now - time <= rule.reach
        } else {
            at == self.current && time - now <= lead + lead.min(rule.stride) + JITTER
        }
    }

    #[inline]
    fn begin(
        &mut self,
        at: usize,
        (time, now, earliest): (Timestamp, Timestamp, Timestamp),
        rule: &Rule,
    ) {
        let since = match at.checked_sub(1) {
            Some(lower) => self.stretches[lower].watermark.max(time - rule.delay),
            None if time > now + JITTER && rule.doubts_leaps => time - rule.delay,
            None if self.stretches.is_empty() => earliest.min(time - rule.reach),
            None => time - rule.reach,
        };
        let (watermark, lead) = (since.max(time - rule.delay), (time - now).max(Duration::ZERO));
        self.stretches.insert(at, Stretch { watermark, highest: time, lead, ..Stretch::at(since) });
        let previous = self.current + usize::from(at <= self.current);
        self.current = at;
        if self.stretches.len() > MOST_STRETCHES {
            self.shed(previous, now);
        }
    }

    /// A second event has borne out the current stretch, so it joins those that lie just before it.
    #[cold]
    fn bridge_short_leaps(&mut self, lead: Duration, rule: &Rule) {
        for upper in (1..=self.current).rev() {
            let since = self.stretches[upper].since;
            if since - self.stretches[upper - 1].highest > rule.stride {
                break;
            }
            self.stretches[upper - 1].watermark = since;
            self.stretches[self.current].lead = lead.max(Duration::ZERO);
        }
    }

    /// Drops a stretch that has closed nothing, or else joins the two nearest. The key's two latest
    /// events, and the present, keep what is open after them.
    #[cold]
    fn shed(&mut self, previous: usize, now: Timestamp) {
        let spared = [Some(self.current), Some(previous), self.owner(now)];
        let others = (0..self.stretches.len()).filter(|at| !spared.contains(&Some(*at)));
        let is_empty = |at: &usize| self.stretches[*at].since == self.stretches[*at].watermark;
        if let Some(at) = others.clone().rfind(is_empty) {
            return self.remove(at);
        }
        let gap =
            |at: usize| Some(self.stretches.get(at + 1)?.since - self.stretches[at].watermark);
        let gaps = others.filter_map(|at| Some((gap(at).filter(|it| *it > Duration::ZERO)?, at)));
        if let Some((_, at)) = gaps.min() {
            self.stretches[at].watermark = self.stretches[at + 1].since;
        }
    }

    fn remove(&mut self, at: usize) {
        self.stretches.remove(at);
        self.current -= usize::from(self.current > at);
    }

    /// Takes over what the step or query before this one has closed.
    pub fn follow(&mut self, KeyMark { since, watermark, .. }: KeyMark) {
        if watermark <= since {
            return;
        }
        let owner = self.owner(since);
        let first =
            owner.filter(|at| self.stretches[*at].watermark >= since).unwrap_or_else(|| {
                let at = owner.map_or(0, |at| at + 1);
                self.stretches.insert(at, Stretch::at(since));
                at
            });
        for at in first..=self.owner(watermark).unwrap_or(first) {
            self.raise(at, watermark);
            let stretch = &mut self.stretches[at];
            (stretch.highest, stretch.passed_over, self.current) = (stretch.watermark, 0, at);
        }
    }

    /// Where the next stretch takes over.
    pub fn limit(&self, at: usize) -> Timestamp {
        self.stretches.get(at + 1).map_or(Window::ALL_TIME.end, |next| next.since)
    }

    pub fn raise(&mut self, at: usize, watermark: Timestamp) {
        let watermark = watermark.min(self.limit(at));
        self.stretches[at].watermark = self.stretches[at].watermark.max(watermark);
    }

    /// No more events will come.
    pub fn end(&mut self, earliest: Timestamp) {
        if self.owner(earliest).is_none() {
            self.stretches.insert(0, Stretch::at(earliest));
            self.current = 0;
        }
        (0..self.stretches.len()).for_each(|at| self.raise(at, Window::ALL_TIME.end));
    }

    /// Call when the current stretch has closed a window. Gives those that have had no event since
    /// it closed the one before, each once.
    pub fn pass_over_others(&mut self) -> SmallVec<[usize; MOST_STRETCHES]> {
        let others = self.stretches.iter_mut().enumerate().filter(|(at, _)| *at != self.current);
        let is_left = |(at, stretch): (usize, &mut Stretch)| {
            stretch.passed_over = stretch.passed_over.saturating_add(1);
            (stretch.passed_over == 2).then_some(at)
        };
        others.filter_map(is_left).collect()
    }

    /// Makes one of two stretches with nothing open between them.
    #[inline]
    pub fn join_adjacent(&mut self) {
        for lower in (0..self.stretches.len().saturating_sub(1)).rev() {
            if self.stretches[lower].closed >= self.stretches[lower + 1].since {
                self.stretches[lower + 1].since = self.stretches[lower].since;
                self.remove(lower);
            }
        }
    }

    /// Whether all windows that end from `first` to `last` have closed.
    #[inline(always)]
    pub fn has_closed(&self, first: Timestamp, last: Timestamp) -> bool {
        self.stretches.iter().any(|stretch| last <= stretch.closed && stretch.since < first)
    }

    /// That of the stretch which an event of this time belongs to.
    #[inline(always)]
    pub fn mark_at(&self, time: Timestamp) -> KeyMark {
        self.owner(time).map_or(KeyMark::NONE, |at| self.stretches[at].mark())
    }

    pub fn heap_bytes(&self) -> usize {
        if self.stretches.len() > 1 { size_of_val(self.stretches.as_slice()) } else { 0 }
    }

    pub fn write(&self, writer: &mut Writer) {
        writer.put(&(self.current, self.stretches.as_slice()));
    }

    pub fn read(reader: &mut Reader) -> Result<Self, Unreadable> {
        let (current, count) = reader.take::<(usize, usize)>()?;
        let stretches = (0..count).map(|_| reader.take()).collect::<Result<SmallVec<_>, _>>()?;
        require(current < count.max(1)).map(|()| Self { stretches, current })
    }
}

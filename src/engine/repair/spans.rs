//! Stretches of event time, and sets of them that stay small by closing their narrowest gaps.

use serde::{Deserialize, Serialize};

use crate::time::{Duration, Timestamp};

/// Both ends are in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Span {
    /// Wider than any window, which may end after [`Timestamp::MAX`].
    pub const ALL: Self =
        Self { first: Timestamp::from_millis(i64::MIN), last: Timestamp::from_millis(i64::MAX) };

    #[inline]
    pub fn at(time: Timestamp) -> Self {
        Self { first: time, last: time }
    }

    #[inline]
    pub fn with(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    #[inline]
    pub fn widened(self, by: Duration) -> Self {
        Self { first: self.first - by, last: self.last + by }
    }

    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// The part of it that is earlier than `time`.
    pub fn before(self, time: Timestamp) -> Option<Self> {
        let last = self.last.min(time - Duration::MILLISECOND);
        (self.first < time).then_some(Self { last, ..self })
    }

    pub fn after(self, time: Timestamp) -> Option<Self> {
        let first = self.first.max(time + Duration::MILLISECOND);
        (self.last > time).then_some(Self { first, ..self })
    }
}

/// What goes with each span of a set.
pub trait Label: Copy {
    fn with(self, other: Self) -> Self;
}

impl Label for () {
    fn with(self, (): Self) {}
}

/// It holds all that was added, and once that took too many spans, some of the time between.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spans<L = ()> {
    /// In order, and more than `slack` apart.
    list: Vec<(Span, L)>,
    slack: Duration,
}

impl<L> Default for Spans<L> {
    fn default() -> Self {
        Self::with_slack(Duration::MILLISECOND)
    }
}

impl<L> Spans<L> {
    pub fn with_slack(slack: Duration) -> Self {
        Self { list: Vec::new(), slack }
    }

    pub fn slack(&self) -> Duration {
        self.slack
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn labelled(&self) -> &[(Span, L)] {
        &self.list
    }

    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.list.iter().map(|(span, _)| *span)
    }

    pub fn hull(&self) -> Option<Span> {
        Some(self.list.first()?.0.with(self.list.last()?.0))
    }

    #[inline]
    pub fn overlaps(&self, span: Span) -> bool {
        let next = self.list.partition_point(|(held, _)| held.last < span.first);
        self.list.get(next).is_some_and(|(held, _)| held.first <= span.last)
    }
}

impl<L: Label> Spans<L> {
    pub fn add(&mut self, span: Span, label: L, most: usize) {
        let near = span.widened(self.slack);
        let start = self.list.partition_point(|(held, _)| held.last < near.first);
        let end = self.list.partition_point(|(held, _)| held.first <= near.last).max(start);
        let merge = |one: (Span, L), other: &(Span, L)| (one.0.with(other.0), one.1.with(other.1));
        let merged = self.list[start..end].iter().fold((span, label), merge);
        match &mut self.list[start..end] {
            [only] => *only = merged,
            _ => drop(self.list.splice(start..end, [merged])),
        }
        self.shrink_to(most);
    }

    pub fn shrink_to(&mut self, most: usize) {
        while self.list.len() > most.max(1) {
            let slack = Duration::from_millis(self.slack.millis().max(1).saturating_mul(2));
            self.slack = slack;
            self.list.dedup_by(|later, earlier| {
                let is_near = later.0.first - earlier.0.last <= slack;
                if is_near {
                    *earlier = (earlier.0.with(later.0), earlier.1.with(later.1));
                }
                is_near
            });
        }
    }
}

impl Spans {
    pub fn without(&self, gone: &Self) -> Self {
        let mut left = Vec::new();
        for span in self.iter() {
            let mut rest = Some(span);
            for gone in gone.iter().filter(|gone| gone.overlaps(span)) {
                left.extend(rest.and_then(|rest| rest.before(gone.first)));
                rest = rest.and_then(|rest| rest.after(gone.last));
            }
            left.extend(rest);
        }
        Self::from_iter(left)
    }
}

impl Extend<Span> for Spans {
    fn extend<I: IntoIterator<Item = Span>>(&mut self, spans: I) {
        spans.into_iter().for_each(|span| self.add(span, (), usize::MAX));
    }
}

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut set = Self::default();
        set.extend(spans);
        set
    }
}

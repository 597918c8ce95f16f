//! The minimum over partitions, kept in a tree so that a change costs its depth and not a scan.

use super::mark::Phase;
use crate::time::{ClockTime, Duration, Watermark};

/// Of some partitions that are not idle: their minimum is `min(level, clock - lag)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub level: Watermark,
    pub lag: Option<Duration>,
    /// When the clock alone first makes this untrue.
    pub until: Option<ClockTime>,
}

impl Summary {
    pub const NOBODY: Self = Self { level: Watermark::End, lag: None, until: None };

    pub fn of(phase: Phase, idle_from: Option<ClockTime>) -> Self {
        let (level, lag, until) = match phase {
            Phase::Steady { level, until } => (level, None, until),
            Phase::Rising { lag, until } => (Watermark::End, Some(lag), Some(until)),
        };
        Self { level, lag, until: earliest(until, idle_from) }
    }

    fn with(self, other: Self) -> Self {
        Self {
            level: self.level.min(other.level),
            lag: self.lag.max(other.lag),
            until: earliest(self.until, other.until),
        }
    }
}

/// The earlier of two times, where `None` means never.
pub fn earliest<T: Ord>(first: Option<T>, second: Option<T>) -> Option<T> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first.min(second)),
        (first, second) => first.or(second),
    }
}

/// Node 1 is the root, the children of node `n` are `2n` and `2n + 1`, and the leaves come last.
pub struct Tournament {
    nodes: Vec<Summary>,
}

impl Tournament {
    pub fn new() -> Self {
        Self { nodes: vec![Summary::NOBODY; 2] }
    }

    pub fn root(&self) -> Summary {
        self.nodes[1]
    }

    pub fn set(&mut self, leaf: usize, mut summary: Summary) {
        while leaf >= self.width() {
            self.double();
        }
        let mut node = self.width() + leaf;
        while node > 0 && self.nodes[node] != summary {
            self.nodes[node] = summary;
            summary = summary.with(self.nodes[node ^ 1]);
            node /= 2;
        }
    }

    /// A leaf whose summary has run out by `now`.
    pub fn outdated(&self, now: ClockTime) -> Option<usize> {
        let is_outdated = |node: usize| self.nodes[node].until.is_some_and(|until| until <= now);
        let mut node = is_outdated(1).then_some(1)?;
        while node < self.width() {
            node = if is_outdated(2 * node) { 2 * node } else { 2 * node + 1 };
        }
        Some(node - self.width())
    }

    fn width(&self) -> usize {
        self.nodes.len() / 2
    }

    fn double(&mut self) {
        let width = self.width();
        let mut nodes = vec![Summary::NOBODY; 4 * width];
        nodes[2 * width..3 * width].copy_from_slice(&self.nodes[width..]);
        for node in (1..2 * width).rev() {
            nodes[node] = nodes[2 * node].with(nodes[2 * node + 1]);
        }
        self.nodes = nodes;
    }
}

//! Which windows a key's panes make up, and when each takes no more rows.

use std::ops::Range;

use super::state::{KeyState, Pane};
use crate::engine::Window;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::key_time::KeyTime;
use crate::engine::operator::aggregation::Placing;
use crate::engine::window::Layout;
use crate::plan::Aggregate;
use crate::time::{Duration, Timestamp, Watermark};

/// A window with fewer panes than this merges them all.
const PANES_FOR_BLOCKS: i64 = if cfg!(test) { 4 } else { 32 };

pub struct Shape {
    pub placing: Placing,
    /// If windows share panes. Otherwise each pane is a window.
    overlaps: Option<Layout>,
    /// A long window keeps a total for each block of this length, about the root of its panes.
    block: Option<Duration>,
    pub lateness: Duration,
    /// Its rows come from windows, which close by their ends. So one of its own can take rows until
    /// every end within it has closed.
    is_carried: bool,
}

impl Shape {
    pub fn new(step: &Aggregate, is_carried: bool) -> Self {
        let placing = Placing::new(step);
        let overlaps = match &placing {
            Placing::Panes(it) if !matches!(it.layout, Layout::Tumbling { .. }) => {
                Some(it.layout.clone())
            }
            _ => None,
        };
        let block = overlaps.as_ref().and_then(|layout| {
            let pane = layout.pane_at(Timestamp::EPOCH);
            let length = (pane.end - pane.start).millis().max(1);
            let panes = (layout.last_end(pane)? - pane.start).millis() / length;
            (panes >= PANES_FOR_BLOCKS).then(|| Duration::from_millis(length * panes.isqrt()))
        });
        Self { placing, overlaps, block, lateness: step.allowed_lateness, is_carried }
    }

    /// Where the last window that holds the pane ends.
    #[inline(always)]
    pub fn last_end(&self, pane: Window) -> Timestamp {
        self.overlaps.as_ref().and_then(|layout| layout.last_end(pane)).unwrap_or(pane.end)
    }

    /// The first window with a pane that sorts after `after`.
    #[inline(always)]
    pub fn next_window(&self, panes: &[Pane], after: Window) -> Option<Window> {
        let Some(layout) = &self.overlaps else {
            return Some(panes.get(panes.partition_point(|pane| pane.span <= after))?.span);
        };
        let pane = panes.get(panes.partition_point(|it| self.last_end(it.span) <= after.end))?;
        layout.first_window(pane.span, Watermark::At(after.end))
    }

    pub fn windows(&self, panes: &[Pane], after: Timestamp) -> impl Iterator<Item = Window> {
        let first = self.next_window(panes, ending_by(after));
        std::iter::successors(first, move |window| self.next_window(panes, *window))
    }

    pub fn holds(&self, window: Window, pane: Window) -> bool {
        let is_within = window.start <= pane.start && pane.end <= window.end;
        window == pane || (is_within && self.overlaps.is_some())
    }

    /// Whether a window could end in `(after, up_to]`.
    pub fn may_end_within(&self, after: Timestamp, up_to: Timestamp) -> bool {
        !matches!(&self.placing, Placing::Panes(it) if it.layout.pane_at(after).end > up_to)
    }

    /// Whether the window takes no more rows.
    #[inline(always)]
    pub fn is_sealed(&self, time: &KeyTime, window: Window) -> bool {
        let first = if self.is_carried { window.start + Duration::MILLISECOND } else { window.end };
        time.has_closed(first, window.end + self.lateness)
    }

    /// Whether none of the pane's windows does.
    #[inline(always)]
    pub fn is_gone(&self, time: &KeyTime, pane: Window) -> bool {
        let Some(layout) = &self.overlaps else { return self.is_sealed(time, pane) };
        time.has_closed(pane.end, pane.end) && {
            let first = layout.first_window(pane, Watermark::Unknown).unwrap_or(pane);
            let start =
                if self.is_carried { first.start + Duration::MILLISECOND } else { pane.end };
            time.has_closed(start, self.last_end(pane) + self.lateness)
        }
    }

    /// The totals that hold any of the panes from the one start to the other begin in these times.
    pub fn blocks_of(&self, first: Timestamp, last: Timestamp) -> Option<Range<Timestamp>> {
        Some(first.floor(self.block?)..last + Duration::MILLISECOND)
    }

    /// The group with all the key's rows in the window, and whether the caller must close it.
    #[inline(always)]
    pub fn gather(
        &self,
        state: &mut KeyState,
        window: Window,
        groups: &mut Groups,
    ) -> Option<(GroupId, bool)> {
        if self.overlaps.is_some() {
            return self.merge(state, window, groups).map(|merged| (merged, true));
        }
        let at = state.panes.binary_search_by_key(&window, |pane| pane.span).ok()?;
        Some((state.panes[at].group, false))
    }

    /// The merges are the same whichever totals are at hand, so sums of fractions are too.
    fn merge(&self, state: &mut KeyState, window: Window, groups: &mut Groups) -> Option<GroupId> {
        let from = |state: &KeyState, time| state.panes.partition_point(|it| it.span.start < time);
        let (mut at, end) = (from(state, window.start), from(state, window.end));
        let merged = (at < end).then(|| groups.open())?;
        while at < end {
            let Pane { span, group, .. } = state.panes[at];
            let block = self.block.map(|it| span.start.floor(it)..span.start.floor(it) + it);
            let Some(block) = block.filter(|it| window.start <= it.start && it.end <= window.end)
            else {
                groups.merge(merged, group);
                at += 1;
                continue;
            };
            let next = from(state, block.end);
            let totals = &mut state.extras.get_or_insert_default().totals;
            match totals.binary_search_by_key(&block.start, |(start, _)| *start) {
                Ok(known) => groups.merge(merged, totals[known].1),
                Err(place) => {
                    let total = groups.open();
                    state.panes[at..next].iter().for_each(|pane| groups.merge(total, pane.group));
                    groups.merge(merged, total);
                    // What it holds in a table would outlive a restore.
                    match groups.has_outlying() {
                        true => groups.close(&[total]),
                        false => totals.insert(place, (block.start, total)),
                    }
                }
            }
            at = next;
        }
        Some(merged)
    }
}

/// Sorts after every window that ends by this time, and before all others.
#[inline(always)]
pub fn ending_by(time: Timestamp) -> Window {
    Window::bound(Watermark::At(time))
}

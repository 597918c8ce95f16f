//! One key's panes, in time order, and the merging of a run of them into a window.

use std::collections::VecDeque;
use std::ops::Range;

use crate::engine::Window;
use crate::engine::aggregate::{GroupId, Groups};
use crate::time::{Duration, Timestamp};
use crate::unchecked::prefetch;

#[derive(Default)]
pub struct Series {
    /// Each one's start and group.
    panes: VecDeque<(Timestamp, GroupId)>,
    folds: Option<Box<Folds>>,
}

/// Partial merges on either side of `cut`, which make each window across it cost a few merges.
///
/// They are only a cache. The order of merging depends on the window alone, so sums of doubles
/// come out the same when a restore has dropped them.
struct Folds {
    cut: Timestamp,
    /// The last pane before `cut`, then the last two merged, and so on.
    before: Vec<GroupId>,
    /// The first `after_count` panes from `cut` on, merged.
    after: GroupId,
    after_count: usize,
    /// A change to a pane before this makes them wrong.
    covered_until: Timestamp,
}

impl Series {
    pub fn panes(&self) -> &VecDeque<(Timestamp, GroupId)> {
        &self.panes
    }

    /// The start of the pane at that position.
    pub fn start(&self, position: usize) -> Option<Timestamp> {
        self.panes.get(position).map(|(start, _)| *start)
    }

    /// Asks for the memory of the last panes, which take nearly all events.
    #[inline]
    pub fn prefetch_latest(&self) {
        self.panes.back().into_iter().for_each(prefetch);
        self.folds.iter().for_each(|folds| prefetch(&folds.covered_until));
    }

    /// The group of the pane that begins at `start`, to be changed, and whether it is new.
    #[inline(always)]
    pub fn pane(&mut self, groups: &mut Groups, start: Timestamp) -> (GroupId, bool) {
        if self.folds.as_ref().is_some_and(|folds| start < folds.covered_until) {
            self.drop_folds(groups);
        }
        // Events are mostly recent, so look at the end before searching.
        let mut latest = self.panes.iter().rev().take(2);
        if let Some((_, group)) = latest.find(|(other, _)| *other == start) {
            return (*group, false);
        }
        let position = self.position(start);
        let is_new = self.start(position) != Some(start);
        if is_new {
            self.panes.insert(position, (start, groups.open()));
        }
        (self.panes[position].1, is_new)
    }

    pub fn pop_first(&mut self, groups: &mut Groups) -> Option<GroupId> {
        if self.panes.len() == 1 {
            self.drop_folds(groups);
        }
        self.panes.pop_front().map(|(_, group)| group)
    }

    fn drop_folds(&mut self, groups: &mut Groups) {
        if let Some(folds) = self.folds.take() {
            groups.close(&folds.before);
            groups.close(&[folds.after]);
        }
    }

    /// The first pane that begins at or after `time`.
    fn position(&self, time: Timestamp) -> usize {
        self.panes.partition_point(|(start, _)| *start < time)
    }

    /// Which panes are in `window`.
    pub fn within(&self, window: Window) -> Range<usize> {
        self.position(window.start)..self.position(window.end)
    }

    /// Merges `panes` into `merged`, one by one.
    pub fn merge(&self, groups: &mut Groups, panes: Range<usize>, merged: GroupId) {
        self.panes.range(panes).for_each(|(_, pane)| groups.merge(merged, *pane));
    }

    /// Merges `panes` into `merged`, reusing the work done for earlier windows across `cut`.
    pub fn merge_across(
        &mut self,
        groups: &mut Groups,
        panes: Range<usize>,
        cut: Timestamp,
        merged: GroupId,
    ) {
        let middle = self.position(cut).clamp(panes.start, panes.end);
        let (before_count, after_count) = (middle - panes.start, panes.end - middle);
        if self.folds.as_ref().is_some_and(|it| it.cut != cut || it.after_count > after_count) {
            self.drop_folds(groups);
        }
        let mut folds = self.folds.take().unwrap_or_else(|| {
            let (before, after) = (Vec::new(), groups.open());
            Box::new(Folds { cut, before, after, after_count: 0, covered_until: cut })
        });
        while folds.before.len() < before_count {
            let fold = groups.open();
            folds.before.last().into_iter().for_each(|later| groups.merge(fold, *later));
            folds.before.push(fold);
            groups.merge(fold, self.panes[middle - folds.before.len()].1);
        }
        self.merge(groups, middle + folds.after_count..panes.end, folds.after);
        folds.after_count = after_count;
        if after_count > 0 {
            folds.covered_until = self.panes[panes.end - 1].0 + Duration::MILLISECOND;
        }
        if before_count > 0 {
            groups.merge(merged, folds.before[before_count - 1]);
        }
        groups.merge(merged, folds.after);
        self.folds = Some(folds);
    }
}

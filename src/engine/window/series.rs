//! One key's panes, in time order, and the merging of a run of them into a window.

use std::ops::Range;

use super::distinct::DistinctCounts;
use super::timeline::Timeline;
use crate::engine::Window;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::slots::Pageable;
use crate::time::{Duration, Timestamp};
use crate::unchecked::prefetch;

#[derive(Default)]
pub struct Series {
    pub panes: Timeline<GroupId>,
    pub distinct: Option<Box<DistinctCounts>>,
    folds: Option<Box<Folds>>,
}

/// Partial merges on either side of `cut`, which make each window across it cost a few merges.
///
/// They are only a cache. The order of merging depends on the window alone, so sums of doubles
/// come out the same when a restore has dropped them.
struct Folds {
    cut: Timestamp,
    /// The last pane before `cut`, then the last two merged, and so on, each with its earliest start.
    before: Vec<(Timestamp, GroupId)>,
    /// The panes from `cut` up to `covered_until`, merged.
    after: GroupId,
    /// A change to a pane before this makes them wrong.
    covered_until: Timestamp,
}

impl Series {
    pub fn first_start(&self) -> Option<Timestamp> {
        self.panes.first().map(|(start, _)| start)
    }

    /// Asks for the memory of the last panes, which take nearly all events.
    #[inline]
    pub fn prefetch_latest(&self) {
        self.panes.latest().into_iter().for_each(prefetch);
        self.folds.iter().for_each(|folds| prefetch(&folds.covered_until));
    }

    /// The group of the pane that begins at `start`, if there is one, to be changed.
    #[inline(always)]
    pub fn change(&mut self, groups: &mut Groups, start: Timestamp) -> Option<GroupId> {
        if self.folds.as_ref().is_some_and(|folds| start < folds.covered_until) {
            self.drop_folds(groups);
        }
        self.panes.up_to(start).filter(|(found, _)| *found == start).map(|(_, group)| *group)
    }

    /// Adds the pane that [`Self::change`] did not find.
    pub fn add(&mut self, groups: &mut Groups, start: Timestamp) -> GroupId {
        *self.panes.insert(start, groups.open())
    }

    pub fn pop_first(&mut self, groups: &mut Groups) -> Option<GroupId> {
        if self.panes.len() == 1 {
            self.drop_folds(groups);
        }
        let (start, group) = self.panes.pop_first()?;
        self.distinct.iter_mut().for_each(|counts| counts.forget_through(start));
        Some(group)
    }

    fn drop_folds(&mut self, groups: &mut Groups) {
        if let Some(folds) = self.folds.take() {
            groups.close(&Vec::from_iter(folds.before.iter().map(|it| it.1).chain([folds.after])));
        }
    }

    /// Merges the panes with those starts into `merged`, one by one. Gives the last one's start.
    pub fn merge(
        &self,
        groups: &mut Groups,
        starts: Range<Timestamp>,
        merged: GroupId,
    ) -> Option<Timestamp> {
        self.panes.range(starts).fold(None, |_, (start, pane)| {
            groups.merge(merged, *pane);
            Some(start)
        })
    }

    /// Merges the window's panes into `merged`, reusing the work done for earlier windows across `cut`.
    pub fn merge_across(
        &mut self,
        groups: &mut Groups,
        window: Window,
        cut: Timestamp,
        merged: GroupId,
    ) {
        if self.folds.as_ref().is_some_and(|it| it.cut != cut || it.covered_until > window.end) {
            self.drop_folds(groups);
        }
        let mut folds = self.folds.take().unwrap_or_else(|| {
            Box::new(Folds { cut, before: Vec::new(), after: groups.open(), covered_until: cut })
        });
        let folded_from = folds.before.last().map_or(cut, |(start, _)| *start);
        for (start, pane) in self.panes.range(window.start..folded_from).rev() {
            let fold = groups.open();
            folds.before.last().into_iter().for_each(|(_, later)| groups.merge(fold, *later));
            folds.before.push((start, fold));
            groups.merge(fold, *pane);
        }
        if let Some(last) = self.merge(groups, folds.covered_until..window.end, folds.after) {
            folds.covered_until = last + Duration::MILLISECOND;
        }
        let inside = folds.before.partition_point(|(start, _)| *start >= window.start);
        folds.before[..inside].last().into_iter().for_each(|(_, fold)| groups.merge(merged, *fold));
        groups.merge(merged, folds.after);
        self.folds = Some(folds);
    }
}

impl Pageable for Series {
    type Pool = Groups;

    fn write(&self, groups: &Groups, writer: &mut Writer) {
        writer.put(&self.panes.len());
        for (start, pane) in self.panes.iter() {
            writer.put(&start);
            groups.save(*pane, writer);
        }
        writer.put(&self.distinct.is_some());
        self.distinct.iter().for_each(|counts| counts.write(writer));
    }

    fn read(groups: &mut Groups, reader: &mut Reader) -> Result<Self, Unreadable> {
        let mut series = Self::default();
        let mut possible = Timestamp::MIN - Duration::MAX..Timestamp::MAX + Duration::MAX;
        for _ in 0..reader.take_count()? {
            let start: Timestamp = reader.take()?;
            require(possible.contains(&start))?;
            possible.start = start + Duration::MILLISECOND;
            series.panes.insert(start, groups.load(reader)?);
        }
        if reader.take()? {
            series.distinct = Some(Box::new(DistinctCounts::read(reader)?));
        }
        require(!series.panes.is_empty()).map(|()| series)
    }

    fn release(mut self, groups: &mut Groups) {
        self.drop_folds(groups);
        self.panes.iter().for_each(|(_, pane)| groups.release(&[*pane]));
    }

    fn rows(&self) -> usize {
        self.panes.len()
    }
}

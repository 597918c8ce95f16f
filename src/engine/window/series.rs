//! One key's panes, in time order, and the merging of a run of them into a window.

use super::distinct::DistinctCounts;
use super::folds::Folds;
use super::long_timeline::LongTimeline;
use super::shelf::{Lane, MOST_UNSHELVED, Shelf};
use super::whole::Whole;
use crate::engine::Window;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::slots::Pageable;
use crate::time::{Duration, Timestamp};
use crate::unchecked::prefetch;

/// The parts of a key's lanes. Each `count(distinct)` has one, from the last on.
const PANES: u64 = 0;
const TOTALS: u64 = 1;
const STEPS: u64 = 2;

#[derive(Default)]
pub struct Series {
    pub panes: LongTimeline<GroupId>,
    pub distinct: Option<Box<DistinctCounts>>,
    folds: Option<Box<Folds>>,
    pub whole: Option<Box<Whole>>,
    pub is_dormant: bool,
}

impl Series {
    /// Asks for the memory of the last panes, which take nearly all events.
    #[inline]
    pub fn prefetch_latest(&self) {
        self.panes.resident.latest().into_iter().for_each(prefetch);
        self.folds.iter().for_each(|folds| prefetch(&folds.covered_until));
    }

    /// The group of the pane that begins at `start`, if there is one, to be changed.
    #[inline(always)]
    pub fn change(
        &mut self,
        shelf: &mut Shelf,
        groups: &mut Groups,
        start: Timestamp,
    ) -> Option<GroupId> {
        if let Some(folds) = self.folds.as_mut().filter(|folds| start < folds.covered_until) {
            folds.note_change(shelf, groups, start);
        }
        self.panes.get(shelf, groups, start)
    }

    /// Adds the pane that [`Self::change`] did not find.
    pub fn add(&mut self, groups: &mut Groups, start: Timestamp) -> GroupId {
        *self.panes.resident.insert(start, groups.open())
    }

    /// The caller drops its rows, or moves them to the pane that starts at `home`.
    pub fn pop_first(
        &mut self,
        shelf: &mut Shelf,
        groups: &mut Groups,
        home: Option<Timestamp>,
    ) -> Option<GroupId> {
        let start = self.panes.first_start()?;
        self.folds.iter_mut().for_each(|folds| folds.note_change(shelf, groups, start));
        self.distinct.iter_mut().for_each(|counts| counts.forget_through(shelf, start));
        let pane = self.panes.remove(shelf, groups, start)?;
        self.whole.iter().for_each(|whole| whole.note_move(groups, pane, start, home));
        Some(pane)
    }

    /// Drops what is left of one that has no panes.
    pub fn close(&mut self, shelf: &mut Shelf, groups: &mut Groups) {
        self.folds.iter_mut().for_each(|folds| folds.drop_resident(groups));
        self.whole.iter().for_each(|whole| groups.close(&[whole.group]));
        self.distinct.iter_mut().for_each(|it| it.forget_through(shelf, Window::ALL_TIME.end));
    }

    /// Merges the window's panes into `merged`. With blocks, it reuses the work done for others.
    #[inline]
    pub fn merge(
        &mut self,
        (shelf, groups): (&Shelf, &mut Groups),
        (window, block): (Window, Option<Duration>),
        merged: GroupId,
    ) {
        let Some(block) = block else {
            let merge = |groups: &mut Groups, _, pane| groups.merge(merged, pane);
            return self.panes.for_each(shelf, groups, window.start..window.end, merge);
        };
        let folds = self.folds.get_or_insert_with(|| Box::new(Folds::new(block)));
        folds.merge((&self.panes, shelf), groups, window, merged);
    }

    /// Whether its items should page out one by one.
    pub fn is_long(&self) -> bool {
        let steps = self.distinct.as_ref().map_or(0, |counts| counts.most_resident_steps());
        !self.panes.shelved.is_empty() || self.panes.resident.len().max(steps / 2) > MOST_UNSHELVED
    }

    /// No pane may be gathering distinct values.
    pub fn shelve(&mut self, shelf: &mut Shelf, groups: &mut Groups, born: u64) {
        self.panes.shelve(shelf, groups, Lane { born, part: PANES });
        self.shelve_folds(shelf, groups, born);
        self.distinct.iter_mut().for_each(|it| it.shelve(shelf, Lane { born, part: STEPS }));
    }

    /// As [`Self::shelve`], for the first few.
    pub fn shelve_panes(&mut self, to: (&mut Shelf, &mut Groups), born: u64, most: usize) {
        self.panes.shelve_first(to, Lane { born, part: PANES }, most);
    }

    pub fn shelve_folds(&mut self, shelf: &mut Shelf, groups: &mut Groups, born: u64) {
        self.folds.iter_mut().for_each(|it| it.shelve(shelf, groups, Lane { born, part: TOTALS }));
    }
}

impl Pageable for GroupId {
    type Pool = Groups;

    fn write(&self, groups: &Groups, writer: &mut Writer) {
        groups.save(*self, writer);
    }

    fn read(groups: &mut Groups, reader: &mut Reader) -> Result<Self, Unreadable> {
        groups.load(reader)
    }

    fn release(self, groups: &mut Groups) {
        groups.release(&[self]);
    }
}

impl Pageable for Series {
    type Pool = Groups;

    fn write(&self, groups: &Groups, writer: &mut Writer) {
        self.panes.write(groups, writer);
        Folds::write(self.folds.as_deref(), writer);
        writer.put(&(self.whole.is_some(), self.distinct.is_some(), self.is_dormant));
        self.whole.iter().for_each(|whole| whole.write(groups, writer));
        self.distinct.iter().for_each(|counts| counts.write(writer));
    }

    fn read(groups: &mut Groups, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (panes, folds) = (LongTimeline::read(groups, reader)?, Folds::read(reader)?);
        let (has_whole, counts, is_dormant): (bool, bool, _) = reader.take()?;
        let whole = has_whole.then(|| Whole::read(groups, reader).map(Box::new)).transpose()?;
        let distinct = counts.then(|| DistinctCounts::read(reader).map(Box::new)).transpose()?;
        let possible = Timestamp::MIN - Duration::MAX..Timestamp::MAX + Duration::MAX;
        let ends = [panes.first_start(), panes.last_start()];
        require(ends.iter().all(|start| start.is_some_and(|it| possible.contains(&it))))?;
        Ok(Self { panes, distinct, folds, whole, is_dormant })
    }

    fn release(mut self, groups: &mut Groups) {
        self.folds.iter_mut().for_each(|folds| folds.drop_resident(groups));
        self.whole.iter().for_each(|whole| whole.group.release(groups));
        self.panes.resident.iter().for_each(|(_, pane)| pane.release(groups));
    }

    fn rows(&self) -> usize {
        self.panes.resident.len()
    }
}

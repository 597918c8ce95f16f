//! Count windows: for each key, a row after every `slide` events, over the last `size`.

use std::collections::VecDeque;
use std::ops::Range;

use super::aggregation::{group_row, load_intake, save_intake};
use super::{Context, Operator, Prepared, Preparing, TooLarge};
use crate::engine::StateSize;
use crate::engine::aggregate::{GroupId, GroupedRows, Groups, Intake, evaluate_arguments};
use crate::engine::chunk::Chunk;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::round::Outcome;
use crate::engine::row::Row;
use crate::engine::slots::{Pageable, PagedSlots};
use crate::engine::stages::{Ranking, has_rank, run_row};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::Space;
use crate::plan::Aggregate;

/// The count of rows taken.
pub const COUNTED: TableName = TableName { name: "rows taken", version: 1 };

const BYTES_PER_PANE: usize = size_of::<(u64, GroupId)>();

pub struct CountWindows {
    plan: Aggregate,
    intake: Intake,
    groups: Groups,
    size: u64,
    slide: u64,
    counters: PagedSlots<Counter>,
    arrivals: u64,
    panes: StateSize,
    space: Space,
}

#[derive(Default)]
pub struct Counter {
    seen: u64,
    /// Cut where a window starts, each with how many events came before it.
    panes: VecDeque<(u64, GroupId)>,
}

impl Pageable for Counter {
    type Pool = Groups;

    fn write(&self, groups: &Groups, writer: &mut Writer) {
        writer.put(&(self.seen, self.panes.len()));
        for (start, pane) in &self.panes {
            writer.put(start);
            groups.save(*pane, writer);
        }
    }

    fn read(groups: &mut Groups, reader: &mut Reader) -> Result<Self, Unreadable> {
        let seen = reader.take()?;
        let panes = (0..reader.take_count()?).map(|_| Ok((reader.take()?, groups.load(reader)?)));
        Ok(Self { seen, panes: panes.collect::<Result<_, _>>()? })
    }
}

impl CountWindows {
    pub fn new(plan: Aggregate, size: u64, slide: u64, space: &Space) -> Self {
        let ((intake, panes), counters) = (Default::default(), PagedSlots::new(space));
        let groups = Groups::new(&plan.calls, intake, space);
        Self {
            plan,
            intake,
            groups,
            size,
            slide: slide.max(1),
            counters,
            arrivals: 0,
            panes,
            space: space.clone(),
        }
    }

    /// Gives the row of a window that has just filled, and drops what the next does not need.
    fn fire(&mut self, slot: usize, context: &mut Context) {
        let (entry, merged) = (&mut self.counters[slot], self.groups.open());
        entry.value.panes.iter().for_each(|(_, pane)| self.groups.merge(merged, *pane));
        *context.budget -= entry.value.panes.len().cast_signed();
        let (stages, scope) = (&self.plan.stages, context.scope());
        let mut row = Row::new();
        group_row(&entry.key, self.groups.finish(merged), None, &mut row);
        if has_rank(stages) {
            let mut ranking = Ranking::default();
            ranking.push(stages, &scope, 0, &row);
            let ranked = ranking.finish(stages, &scope, &|one, other| one.cmp(&other));
            ranked.iter().for_each(|row| context.emit(&row.values));
        } else {
            run_row(stages, &row, &scope, &mut |row| context.emit(row));
        }
        drop(row);
        let Counter { seen, panes } = &mut entry.value;
        let next_start = seen.saturating_add(self.slide).saturating_sub(self.size);
        while let Some((_, pane)) = panes.pop_front_if(|(start, _)| *start < next_start) {
            self.panes.remove(1, BYTES_PER_PANE);
            self.groups.close(&[pane]);
        }
        self.groups.close(&[merged]);
        if self.slide >= self.size {
            self.counters.remove(slot);
        }
    }
}

impl Operator for CountWindows {
    /// The calls' arguments, and then the time if there is one.
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        let keys = work.keys(&self.plan.keys, chunk)?;
        let mut columns = evaluate_arguments(&self.plan.calls, chunk, work)?;
        columns.extend(self.plan.time.map(|time| chunk.column(time)));
        Ok(Prepared { chunk: chunk.with_columns(columns), keys })
    }

    fn apply(
        &mut self,
        _: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let columns = &input.chunk.columns;
        let times = self.plan.time.and(columns.last()).map(AsRef::as_ref);
        for row in rows.clone() {
            context.moment = input.chunk.moment(row);
            context.fates.note(context.moment, Outcome::Counted);
            let key = input.keys.get(row);
            let slot = self.counters.find(key).unwrap_or_else(|| self.counters.add(key));
            let counter = &mut self.counters[slot].value;
            let starts_window = counter.seen.saturating_add(self.size).is_multiple_of(self.slide);
            if starts_window || (counter.seen == 0 && self.size > self.slide) {
                self.panes.add(1, BYTES_PER_PANE);
                counter.panes.push_back((counter.seen, self.groups.open()));
            }
            // With a slide above the size, the events between windows only move the count on.
            if let Some((_, pane)) = counter.panes.back() {
                let (rows, arrivals) = (&[(row as u32, *pane)], self.arrivals);
                self.groups
                    .update(columns, &GroupedRows { rows, times, arrivals, takes_back: false });
            }
            self.arrivals = self.arrivals.wrapping_add(1);
            counter.seen = counter.seen.wrapping_add(1);
            if counter.seen.is_multiple_of(self.slide) {
                self.fire(slot, context);
                if context.must_pause() {
                    return row + 1;
                }
            }
        }
        rows.end
    }

    fn size(&self) -> StateSize {
        self.panes
            + self.groups.size()
            + StateSize { rows: 0, bytes: self.counters.resident_bytes() as u64 }
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        save_intake(self.intake, tables);
        tables.table(COUNTED).put(&self.arrivals);
        self.counters.save(&self.groups, tables, |_| {});
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        load_intake(&mut self.intake, tables)?;
        self.groups = Groups::new(&self.plan.calls, self.intake, &self.space);
        tables.table(COUNTED, |reader| reader.take().map(|it| self.arrivals = it))?;
        self.counters.load(&mut self.groups, tables)?;
        for slot in self.counters.in_use() {
            let panes = self.counters[slot].value.panes.len();
            self.panes.add(panes, panes * BYTES_PER_PANE);
        }
        Ok(())
    }
}

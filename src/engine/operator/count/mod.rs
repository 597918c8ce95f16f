//! Count windows: for each key, a row after every `slide` events, over the last `size`.

mod last_panes;
mod queue;

use std::collections::VecDeque;
use std::ops::Range;

use self::queue::{Queue, Queues};
use super::aggregation::{group_row, load_intake, save_intake};
use super::expiry::Expiry;
use super::residence::{Disuse, PAGED_AT_ONCE_BYTES};
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::StateSize;
use crate::engine::agenda::rows_worth;
use crate::engine::aggregate::{GroupId, GroupedRows, Groups, Intake, evaluate_arguments};
use crate::engine::chunk::Chunk;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::identity;
use crate::engine::keys::Key;
use crate::engine::round::Outcome;
use crate::engine::row::Row;
use crate::engine::slots::{Pageable, PagedSlots, Slot};
use crate::engine::stages::watch_row;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::expr::Value;
use crate::paged::Space;
use crate::plan::Aggregate;
use crate::time::Duration;

/// The counts of rows taken, of panes at hand, and of panes in queues; and whether spellings have merged.
const TOTALS: TableName = TableName { name: "totals", version: 1 };

const BYTES_PER_PANE: u64 = size_of::<(u64, GroupId)>() as u64;

pub struct CountWindows {
    plan: Aggregate,
    intake: Intake,
    groups: Groups,
    size: u64,
    slide: u64,
    counters: PagedSlots<Counter>,
    queues: Option<Queues>,
    arrivals: u64,
    disuse: Disuse,
    /// How many panes the counters have at hand, paged out or not, and how many are in queues.
    at_hand: u64,
    queued: u64,
    has_merged_spellings: bool,
    expiry: Expiry,
    space: Space,
}

#[derive(Default)]
struct Counter {
    seen: u64,
    /// Cut where a window starts, each with how many events came before it.
    panes: VecDeque<(u64, GroupId)>,
    /// If windows are long, it has all panes but the last.
    queue: Option<Box<Queue>>,
}

impl Pageable for Counter {
    type Pool = Groups;

    fn write(&self, groups: &Groups, writer: &mut Writer) {
        writer.put(&(self.seen, self.panes.len(), self.queue.is_some()));
        for (start, pane) in &self.panes {
            writer.put(start);
            groups.save(*pane, writer);
        }
        self.queue.iter().for_each(|queue| queue.write(groups, writer));
    }

    fn read(groups: &mut Groups, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (seen, count, has_queue): (_, usize, bool) = reader.take()?;
        let panes = (0..count).map(|_| Ok((reader.take()?, groups.load(reader)?)));
        let panes = panes.collect::<Result<_, _>>()?;
        let queue = has_queue.then(|| Queue::read(groups, reader).map(Box::new)).transpose()?;
        Ok(Self { seen, panes, queue })
    }

    fn release(self, groups: &mut Groups) {
        self.panes.iter().for_each(|(_, pane)| groups.release(&[*pane]));
        self.queue.iter().for_each(|queue| groups.release(&[queue.running]));
    }

    fn rows(&self) -> usize {
        self.panes.len()
    }
}

impl CountWindows {
    pub fn new(plan: Aggregate, size: u64, slide: u64, space: &Space) -> Self {
        let (intake, slide) = (Intake::default(), slide.max(1));
        Self {
            groups: Groups::new(&plan.calls, intake, space),
            queues: Queues::new(&plan.calls, size / slide, space),
            plan,
            intake,
            size,
            slide,
            counters: PagedSlots::new(space),
            arrivals: 0,
            disuse: Disuse::default(),
            at_hand: 0,
            queued: 0,
            has_merged_spellings: false,
            expiry: Expiry::new(None, space),
            space: space.clone(),
        }
    }

    pub fn expiring(self, ttl: Option<Duration>) -> Self {
        Self { expiry: Expiry::new(ttl, &self.space), ..self }
    }

    /// One with no keys that has taken so many rows, for [`Self::adopt`].
    pub fn after(self, arrivals: u64, intake: Intake) -> Self {
        Self { arrivals, intake, ..self }
    }

    pub fn note_merged_spellings(&mut self) {
        self.has_merged_spellings = true;
    }

    pub fn groups(&mut self) -> &mut Groups {
        &mut self.groups
    }

    /// Takes over a new key that has seen so many events. Its panes are of [`Self::groups`].
    pub fn adopt(
        &mut self,
        key: &[u8],
        seen: u64,
        panes: impl IntoIterator<Item = (u64, GroupId)>,
    ) {
        let slot = self.counters.add(Key::new(key));
        self.counters[slot].value.seen = seen;
        panes.into_iter().for_each(|pane| self.add_pane(slot, pane));
    }

    fn add_pane(&mut self, slot: usize, pane: (u64, GroupId)) {
        let Slot { key, value: Counter { panes, queue, .. }, .. } = &mut self.counters[slot];
        if let Some(queues) = &mut self.queues
            && let Some(full) = panes.pop_back()
        {
            let queue = queue.get_or_insert_with(|| queues.open(&mut self.groups));
            queues.push(&mut self.groups, (key, queue), full);
            self.queued = self.queued.saturating_add(1);
        } else {
            self.at_hand = self.at_hand.saturating_add(1);
        }
        panes.push_back(pane);
    }

    /// Gives the row of a window that has just filled.
    fn fire(&mut self, slot: usize, context: &mut Context) {
        let Slot { key, value: Counter { panes, queue, .. }, .. } = &mut self.counters[slot];
        let (group, is_own) = match (self.queues.as_mut().zip(queue.as_mut()), panes.back()) {
            (Some((queues, queue)), Some(last)) => {
                (queues.window(&mut self.groups, (key, queue), *last), true)
            }
            (None, Some((_, only))) if panes.len() == 1 => (*only, false),
            _ => {
                let merged = self.groups.open();
                panes.iter().for_each(|(_, pane)| self.groups.merge(merged, *pane));
                (merged, true)
            }
        };
        *context.budget -= panes.len().cast_signed();
        let (stages, scope) = (&self.plan.stages, context.scope());
        let mut row = Row::new();
        group_row(key, self.groups.finish(group), None, &mut row);
        if let Some(fault) = watch_row(stages, &row, &scope, &mut |row| context.emit(row)) {
            context.reject_value(&fault, None);
        }
        *context.budget -= rows_worth(row.iter().map(Value::heap_bytes).sum());
        drop(row);
        if is_own {
            self.groups.close(&[group]);
        }
    }

    /// Drops what the key's next window does not need.
    fn slide_on(&mut self, slot: usize, budget: &mut isize) {
        let Slot { key, value: Counter { seen, panes, queue }, .. } = &mut self.counters[slot];
        let next_start = seen.saturating_add(self.slide).saturating_sub(self.size);
        if let Some((queues, queue)) =
            self.queues.as_mut().zip(queue.as_mut()).filter(|_| next_start > 0)
        {
            let start = seen.saturating_sub(self.size);
            *budget -= queues.pop(&mut self.groups, (key, queue), start).cast_signed();
            self.queued = self.queued.saturating_sub(1);
        }
        while let Some((_, pane)) = panes.pop_front_if(|(start, _)| *start < next_start) {
            self.at_hand = self.at_hand.saturating_sub(1);
            self.groups.close(&[pane]);
        }
        if self.slide >= self.size {
            self.expiry.forget(identity(&self.counters.remove(slot).key));
        }
    }

    /// Without what the groups hold.
    fn resident_size(&self) -> StateSize {
        let rows = self.at_hand.saturating_sub(self.counters.paged_size().rows);
        StateSize { rows, bytes: rows.saturating_mul(BYTES_PER_PANE) }
            + StateSize { rows: 0, bytes: self.counters.resident_bytes() as u64 }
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
            self.expiry.touch(identity(key.bytes), context);
            let found = self
                .counters
                .find(key)
                .or_else(|| self.counters.page_in(&mut self.groups, key.bytes));
            let slot = found.unwrap_or_else(|| self.counters.add(key));
            if context.times.settled.is_some() && *self.counters[slot].key != *key.bytes {
                self.note_merged_spellings();
            }
            let seen = self.counters[slot].value.seen;
            let starts_window = seen.saturating_add(self.size).is_multiple_of(self.slide);
            if starts_window || (seen == 0 && self.size > self.slide) {
                let pane = self.groups.open();
                self.add_pane(slot, (seen, pane));
            }
            let counter = &mut self.counters[slot].value;
            // With a slide above the size, the events between windows only move the count on.
            if let Some((_, pane)) = counter.panes.back() {
                let (rows, arrivals) = (&[(row as u32, *pane)], self.arrivals);
                self.groups
                    .update(columns, &GroupedRows { rows, times, arrivals, takes_back: false });
            }
            self.arrivals = self.arrivals.wrapping_add(1);
            counter.seen = seen.wrapping_add(1);
            if counter.seen.is_multiple_of(self.slide) {
                self.fire(slot, context);
                self.slide_on(slot, context.budget);
                if context.must_pause() {
                    return row + 1;
                }
            }
        }
        rows.end
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        let Self { expiry, counters, groups, queues, at_hand, queued, .. } = self;
        expiry.sweep(context, |key, context| {
            if queues.as_mut().is_some_and(|it| it.drop_entries(key, context) == Flow::Paused) {
                return Flow::Paused;
            }
            let slot = counters.find(Key::new(key)).or_else(|| counters.page_in(groups, key));
            let Counter { panes, queue, .. } =
                slot.map(|slot| counters.remove(slot).value).unwrap_or_default();
            *at_hand = at_hand.saturating_sub(panes.len() as u64);
            panes.into_iter().for_each(|(_, pane)| groups.close(&[pane]));
            if let Some((queues, queue)) = queues.as_mut().zip(queue) {
                *queued = queued.saturating_sub(queues.close(groups, &queue));
            }
            Flow::Done
        })
    }

    fn has_merged_spellings(&self) -> bool {
        self.has_merged_spellings
    }

    fn holds_too_much(&mut self) -> bool {
        self.groups.is_too_much_with(self.resident_size().bytes)
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        while self.resident_size().bytes + self.groups.resident_bytes() > PAGED_AT_ONCE_BYTES
            && let Some(slot) = self.counters.next_to_page_out()
        {
            *budget -= 8 + self.counters[slot].value.panes.len().cast_signed();
            self.counters.page_out_one(&mut self.groups, slot);
            if *budget <= 0 {
                return Flow::Paused;
            }
        }
        self.page_out();
        Flow::Done
    }

    fn page_out(&mut self) {
        self.counters.page_out(&mut self.groups);
        // The claim learns that the memory is free.
        self.holds_too_much();
    }

    fn size(&self) -> StateSize {
        let queued =
            StateSize { rows: self.queued, bytes: self.queues.as_ref().map_or(0, Queues::bytes) };
        self.resident_size()
            + self.counters.paged_size()
            + self.groups.size()
            + queued
            + self.expiry.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        let resident = self.resident_size().bytes + self.groups.resident_bytes();
        if self.disuse.is_mostly_unchanged(resident, self.arrivals) {
            self.page_out();
        }
        save_intake(self.intake, tables);
        tables.table(TOTALS).put(&(
            self.arrivals,
            self.at_hand,
            self.queued,
            self.has_merged_spellings,
        ));
        self.counters.save(&self.groups, tables);
        self.groups.save_outlying(tables);
        self.expiry.save(tables);
        self.queues.iter_mut().for_each(|queues| queues.save(tables));
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        load_intake(&mut self.intake, tables)?;
        self.groups = Groups::new(&self.plan.calls, self.intake, &self.space);
        tables.table(TOTALS, |reader| {
            (self.arrivals, self.at_hand, self.queued, self.has_merged_spellings) =
                reader.take()?;
            Ok(())
        })?;
        self.disuse = Disuse::since(self.arrivals);
        self.counters.load(&mut self.groups, tables)?;
        self.groups.load_outlying(tables)?;
        self.expiry.load(tables)?;
        self.queues.iter_mut().try_for_each(|queues| queues.load(tables))
    }
}

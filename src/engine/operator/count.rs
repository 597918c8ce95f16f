//! Count windows: for each key, a row after every `slide` events, over the last `size`.

use std::collections::VecDeque;

use super::firing::group_row;
use super::{Next, Operator, Outcome};
use crate::engine::StateSize;
use crate::engine::aggregate::{Accumulator, Aggregates, Arrival, Inputs};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::{StoredKeys, encode_key};
use crate::engine::keys::{Key, KeyedSlots};
use crate::engine::row::{Row, instant_in};
use crate::engine::stages::{Ranking, has_rank, run_row};
use crate::engine::window::{bytes_of, load_group};
use crate::expr::{BadValue, Value};
use crate::plan::Aggregate;
use crate::time::Watermark;

pub struct CountWindows {
    plan: Aggregate,
    aggregates: Aggregates,
    size: u64,
    slide: u64,
    tallies: KeyedSlots<Tally>,
    arrivals: u64,
    key: Vec<u8>,
    state: StateSize,
}

#[derive(Default)]
struct Tally {
    seen: u64,
    /// Cut where a window starts, each with how many events came before it.
    panes: VecDeque<(u64, Vec<Accumulator>)>,
}

impl CountWindows {
    pub fn new(plan: Aggregate, size: u64, slide: u64) -> Self {
        Self {
            aggregates: Aggregates::new(&plan.calls),
            plan,
            size,
            slide: slide.max(1),
            tallies: KeyedSlots::default(),
            arrivals: 0,
            key: Vec::new(),
            state: StateSize::default(),
        }
    }

    /// Gives the row of a window that has just filled, and drops what the next does not need.
    fn fire(&mut self, slot: usize, next: &mut Next) {
        let tally = &mut self.tallies[slot].value;
        let mut merged = Vec::from_iter(self.aggregates.empty());
        for (_, pane) in &tally.panes {
            self.aggregates.merge(&mut merged, pane);
        }
        let next_start = tally.seen.saturating_add(self.slide).saturating_sub(self.size);
        while let Some((_, pane)) = tally.panes.pop_front_if(|(start, _)| *start < next_start) {
            self.state.remove(1, bytes_of(&pane));
        }
        self.key.clear();
        self.key.extend_from_slice(&self.tallies[slot].key);
        if self.slide >= self.size {
            self.tallies.remove(slot);
        }
        let (stages, scope) = (&self.plan.stages, next.derived_scope());
        let mut row = Row::new();
        group_row(&self.aggregates, &self.key, &merged, None, &mut row);
        if has_rank(stages) {
            let mut ranking = Ranking::new(stages, scope);
            ranking.push(0, &row);
            ranking
                .finish(&|one, other| one.cmp(&other))
                .iter()
                .for_each(|row| _ = next.emit(&row.values));
        } else {
            run_row(stages, &row, &scope, &mut |row| _ = next.emit(row));
        }
    }
}

impl Operator for CountWindows {
    fn push(&mut self, _: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        let scope = next.scope();
        encode_key(&self.plan.keys, row, &scope, &mut self.key)?;
        let mut inputs = Inputs::default();
        self.aggregates.inputs(row, &scope, &mut inputs)?;
        if next.context.is_trial {
            return Ok(Outcome::Filtered);
        }
        self.arrivals = self.arrivals.wrapping_add(1);
        let time = self.plan.time.and_then(|column| instant_in(row, column));
        let arrival = Arrival::new(time, self.arrivals);
        let slot = self.tallies.find_or_add(Key::new(&self.key));
        let tally = &mut self.tallies[slot].value;
        let starts_window = tally.seen.saturating_add(self.size).is_multiple_of(self.slide);
        if starts_window || (tally.seen == 0 && self.size > self.slide) {
            let pane = Vec::from_iter(self.aggregates.empty());
            self.state.add(1, bytes_of(&pane));
            tally.panes.push_back((tally.seen, pane));
        }
        // With a slide above the size, the events between windows only move the count on.
        if let Some((_, pane)) = tally.panes.back_mut() {
            self.state.grow(self.aggregates.add(pane, &inputs, arrival));
        }
        drop(inputs);
        tally.seen = tally.seen.wrapping_add(1);
        if tally.seen.is_multiple_of(self.slide) {
            self.fire(slot, next);
        }
        Ok(Outcome::Counted)
    }

    fn size(&self) -> StateSize {
        self.state + StateSize { rows: 0, bytes: self.tallies.bytes() as u64 }
    }

    fn save(&self, writer: &mut Writer) {
        let slots = self.tallies.by_age();
        writer.put(&(self.arrivals, slots.len()));
        for slot in slots {
            writer.put_bytes(&slot.key);
            writer.put(&(slot.value.seen, slot.value.panes.len()));
            for (start, pane) in &slot.value.panes {
                writer.put(start);
                self.aggregates.save(pane, writer.buffer());
            }
            writer.cut_if_large();
        }
    }

    fn save_additions(&self, writer: &mut Writer) {
        writer.put(&self.aggregates.sketches_spellings);
    }

    fn load_additions(&mut self, reader: &mut Reader) -> Result<(), Unreadable> {
        reader.take().map(|spellings| self.aggregates.sketches_spellings = spellings)
    }

    fn load(&mut self, reader: &mut Reader, _: Watermark) -> Result<(), Unreadable> {
        self.arrivals = reader.take()?;
        for _ in 0..reader.take_count()? {
            // Nothing tells how the events of two tallies lay between each other.
            let keys = StoredKeys { parts: &self.plan.keys, keeps_apart: true };
            let key = keys.take(reader, |key| self.tallies.held(key).is_some())?;
            let slot = self.tallies.find_or_add(Key::new(&key));
            let tally = &mut self.tallies[slot].value;
            tally.seen = reader.take()?;
            for _ in 0..reader.take_count()? {
                let (start, mut pane) = (reader.take()?, Vec::new());
                self.state.add(1, load_group(&self.aggregates, reader, &mut pane)?);
                tally.panes.push_back((start, pane));
            }
        }
        Ok(())
    }
}

//! Takes rows that are in order through a [`Rule`], with a state for each partition.
//!
//! Rows and timers take turns by their times, so what comes out is in order too.

mod partitions;
mod rule;

use std::ops::Range;

pub use self::partitions::{Keeper, Partitions};
pub use self::rule::{Next, Rule};
use super::expiry::Expiry;
use super::sort::order_of;
use super::sorter::{Sorted, Sorter};
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::Chunk;
use crate::engine::codec::{Unreadable, Writer};
use crate::engine::keying::identity;
use crate::engine::keys::Key;
use crate::engine::ranking::Place;
use crate::engine::round::Outcome;
use crate::engine::row::{Row, decode_row};
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::watermark::earliest;
use crate::engine::{Due, StateSize, Window};
use crate::paged::Space;
use crate::plan::Sequence;
use crate::time::{Duration, Instant, Timestamp, Watermark};

pub struct Sequencer<R: Rule> {
    sequence: Sequence,
    width: usize,
    /// How long after its last row a partition ends.
    lifetime: Option<Duration>,
    rule: R,
    partitions: Partitions<R>,
    expiry: Expiry,
    /// Each with its key. They leave with the rise that brought them, so none is ever saved.
    peers: Sorter,
    /// The time of the last row that was taken, and that time's bytes with its order after them.
    last: (Option<Instant>, Vec<u8>),
    /// What was under way at a pause.
    row: Option<(Chunk, usize, Vec<u8>)>,
    timer: Option<Sorted>,
    place: Place,
    writer: Writer,
}

impl<R: Rule> Sequencer<R> {
    pub fn new(
        rule: R,
        (sequence, width): (Sequence, usize),
        (lifetime, ttl): (Option<Duration>, Option<Duration>),
        space: &Space,
    ) -> Self {
        let (partitions, peers) = (Partitions::new(space), Sorter::new(space));
        let (last, row, timer, place, writer) = Default::default();
        let expiry = Expiry::new(ttl, space);
        Self {
            sequence,
            width,
            lifetime,
            rule,
            partitions,
            expiry,
            peers,
            last,
            row,
            timer,
            place,
            writer,
        }
    }

    fn end_of(&self, slot: usize) -> Option<Timestamp> {
        Some(self.partitions.slots[slot].value.last? + self.lifetime? + Duration::MILLISECOND)
    }

    fn remove(&mut self, slot: usize, context: &mut Context) {
        let removed = self.partitions.slots.remove(slot);
        self.expiry.forget(identity(&removed.key));
        self.rule.discard(removed.value.state, context);
    }

    fn close(&mut self, slot: usize, context: &mut Context) {
        let state = &self.partitions.slots[slot].value.state;
        if R::is_idle(state) {
            return self.remove(slot, context);
        }
        let timer = earliest(self.rule.timer(state), self.end_of(slot));
        self.partitions.close(slot, timer);
    }

    /// For the loops that bring many partitions back with no row between them.
    fn make_room(&mut self) {
        if self.holds_too_much() {
            self.partitions.page_out(&mut self.rule);
        }
    }

    /// After a pause it starts over, and finds done what it did before.
    fn take(&mut self, chunk: &Chunk, row: usize, key: Key, context: &mut Context) -> Flow {
        let time = match self.sequence.time {
            Some(column) => chunk.instant(column, row),
            None => Some(context.scope().now.0.into()),
        };
        let Some(time) = time else { return Flow::Done };
        let order = order_of(&self.sequence.then_by, (chunk, row), context, &mut self.place);
        if self.last.0 != Some(time) || self.last.1.get(size_of::<i128>()..) != Some(order) {
            if self.give_peers(context) == Flow::Paused
                || self.fire(Watermark::At(time.timestamp()), context) == Flow::Paused
            {
                return Flow::Paused;
            }
            self.last.0 = Some(time);
            self.last.1.clear();
            self.last.1.extend_from_slice(&time.epoch_nanos().to_le_bytes());
            self.last.1.extend_from_slice(&self.place.bytes);
        }
        let (input, prepared) = chunk.columns.split_at(self.width);
        let order = self.sequence.time.map(|_| self.last.1.as_slice());
        let next = Next { input, prepared, row, key: key.bytes, time, order };
        let slot = match self.partitions.open(&mut self.rule, key) {
            Some(slot) => slot,
            None if self.rule.ignores(next) => return Flow::Done,
            None => self.partitions.slots.add(key),
        };
        self.expiry.touch(identity(key.bytes), context);
        let held = &mut self.partitions.slots[slot];
        held.value.last = Some(time.timestamp());
        let flow = self.rule.take(&mut held.value.state, Next { key: &held.key, ..next }, context);
        if flow == Flow::Done && self.rule.waits_for_peers() {
            self.writer.buffer().clear();
            self.writer.put_bytes(key.bytes);
            next.values().for_each(|value| value.write_exact(self.writer.buffer()));
            self.peers.push(time, &[], self.writer.buffer());
        }
        self.close(slot, context);
        flow
    }

    fn give_peers(&mut self, context: &mut Context) -> Flow {
        while self.peers.first().is_some() {
            if context.must_pause() {
                return Flow::Paused;
            }
            let Some(peer) = self.peers.pop() else { break };
            let Ok((key, values)) = postcard::take_from_bytes(peer.value()) else { continue };
            if let Some(slot) = self.partitions.open(&mut self.rule, Key::new(key)) {
                let row = Row::from_iter(decode_row(values, self.width));
                self.rule.give(&self.partitions.slots[slot].value.state, &row, context);
                self.close(slot, context);
                self.make_room();
            }
        }
        Flow::Done
    }

    /// Fires the timers that this has reached.
    fn fire(&mut self, reached: Watermark, context: &mut Context) -> Flow {
        let is_due = |timers: &Sorter| timers.first().is_some_and(|at| reached.has_reached(at));
        while self.timer.is_some() || is_due(&self.partitions.timers) {
            if context.must_pause() {
                return Flow::Paused;
            }
            let Some(timer) = self.timer.take().or_else(|| self.partitions.timers.pop()) else {
                break;
            };
            if self.fire_one(Key::new(timer.value()), timer.time, context) == Flow::Paused {
                self.timer = Some(timer);
                return Flow::Paused;
            }
            self.make_room();
        }
        Flow::Done
    }

    fn fire_one(&mut self, key: Key, at: Timestamp, context: &mut Context) -> Flow {
        let Some(slot) = self.partitions.open(&mut self.rule, key) else { return Flow::Done };
        let has_ended = self.end_of(slot).is_some_and(|end| end <= at);
        let held = &mut self.partitions.slots[slot];
        // One of an earlier partition of the same key counts for nothing.
        let counts = held.value.timer == Some(at);
        let flow = match (counts, has_ended) {
            (false, _) => Flow::Done,
            (true, false) => self.rule.on_timer(&mut held.value.state, (&held.key, at), context),
            (true, true) => self.rule.finish(&mut held.value.state, (&held.key, at), context),
        };
        if counts && flow == Flow::Done {
            held.value.timer = None;
            if has_ended {
                self.remove(slot, context);
                return Flow::Done;
            }
        }
        self.close(slot, context);
        flow
    }

    /// Where rows go by arrival the watermark says nothing of them, until a drain.
    fn first_timer(&self) -> Option<Timestamp> {
        let first = self.partitions.timers.first();
        if self.sequence.time.is_some() { first } else { first.and(Some(Window::ALL_TIME.end)) }
    }
}

impl<R: Rule> Operator for Sequencer<R> {
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        let keys = work.keys(&self.sequence.partition_by, chunk)?;
        let input = (0..self.width).map(|column| chunk.column(column));
        let columns = input.chain(self.rule.prepare(chunk, work)?).collect();
        Ok(Prepared { chunk: chunk.with_columns(columns), keys })
    }

    fn apply(
        &mut self,
        _: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        for row in rows.clone() {
            context.moment = input.chunk.moment(row);
            // What it gives at once may still be late for the next step.
            context.fates.note(context.moment, Outcome::Paired);
            let key = input.keys.get(row);
            if self.take(&input.chunk, row, key, context) == Flow::Paused {
                self.row = Some((input.chunk.clone(), row, key.bytes.to_vec()));
                return row + 1;
            }
            let timer = self.next_timer(Watermark::Unknown);
            if context.is_spent() || timer.is_some_and(|timer| context.comes_sooner(timer)) {
                return row + 1;
            }
        }
        rows.end
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        let Self { rule, partitions, expiry, .. } = self;
        expiry.sweep(context, |key, context| partitions.end(rule, key, context))
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        let Some((chunk, row, key)) = self.row.take() else { return Flow::Done };
        let flow = self.take(&chunk, row, Key::new(&key), context);
        self.row = (flow == Flow::Paused).then_some((chunk, row, key));
        flow
    }

    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        let drain =
            (R::HOLDS_ROWS_BACK && !self.partitions.is_empty()).then_some(Window::ALL_TIME.end);
        earliest(self.peers.first_due(), self.first_timer()).or(drain)
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        if context.risen() == Watermark::End {
            self.rule.begin_drain();
        }
        if self.peers.is_due(context.risen()) && self.give_peers(context) == Flow::Paused {
            return Flow::Paused;
        }
        match self.fire(context.risen(), context) {
            Flow::Done if R::HOLDS_ROWS_BACK && context.risen() == Watermark::End => {
                self.partitions.end_all(&mut self.rule, context)
            }
            flow => flow,
        }
    }

    /// The end of a partition brings out nothing, or comes with its rows.
    fn deadline(&self, _: Watermark) -> Option<Timestamp> {
        self.first_timer().filter(|_| self.lifetime.is_none() && self.sequence.time.is_some())
    }

    fn due(&self, watermark: Watermark) -> Option<Due> {
        let at = self.deadline(watermark).filter(|_| self.rule.gives_on_timer())?;
        Some(Due { window: None, at })
    }

    fn failure(&self) -> Option<String> {
        self.rule.failure()
    }

    fn holds_too_much(&mut self) -> bool {
        self.partitions.is_too_much(&self.rule)
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        self.partitions.page_out_some(&mut self.rule, budget)
    }

    fn page_out(&mut self) {
        self.partitions.page_out(&mut self.rule);
        self.partitions.timers.page_out();
    }

    fn size(&self) -> StateSize {
        self.partitions.size() + self.peers.size() + self.rule.size() + self.expiry.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        self.partitions.save(&mut self.rule, tables);
        self.rule.save(tables);
        self.expiry.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.rule.load(tables)?;
        self.expiry.load(tables)?;
        self.partitions.load(&mut self.rule, tables)
    }
}

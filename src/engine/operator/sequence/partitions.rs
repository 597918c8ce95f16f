//! The state of each partition, resident or paged out, and the timers that find it again.

use super::Rule;
use crate::engine::StateSize;
use crate::engine::agenda::rows_worth;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keys::Key;
use crate::engine::operator::residence::{Disuse, PAGED_AT_ONCE_BYTES};
use crate::engine::operator::sorter::{Sorter, SorterTables};
use crate::engine::operator::{Context, Flow};
use crate::engine::slots::{Pageable, PagedSlots};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Claim, Space};
use crate::time::Timestamp;

/// Each holds a key.
const TIMERS: SorterTables = SorterTables {
    entries: TableName { name: "timers", version: 1 },
    totals: TableName { name: "timer totals", version: 1 },
};

#[derive(Default)]
pub struct Partition<S> {
    pub state: S,
    /// The time of its last row.
    pub last: Option<Timestamp>,
    /// Its one timer that counts. That may be too early, and is then set again.
    pub timer: Option<Timestamp>,
}

impl<S: Pageable> Pageable for Partition<S> {
    type Pool = S::Pool;

    fn write(&self, pool: &S::Pool, writer: &mut Writer) {
        writer.put(&(self.last, self.timer));
        self.state.write(pool, writer);
    }

    fn read(pool: &mut S::Pool, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (last, timer) = reader.take()?;
        Ok(Self { last, timer, state: S::read(pool, reader)? })
    }

    fn release(self, pool: &mut S::Pool) {
        self.state.release(pool);
    }

    fn rows(&self) -> usize {
        self.state.rows()
    }
}

/// Whose states they are: a [`Rule`], or an operator that puts rows and timers in order itself.
pub trait Keeper: Sized {
    type State: Pageable<Pool = Self>;

    fn heap_bytes(state: &Self::State) -> usize;

    fn resident_bytes(&self) -> u64 {
        0
    }
}

impl<R: Rule> Keeper for R {
    type State = <R as Rule>::State;

    fn heap_bytes(state: &Self::State) -> usize {
        <R as Rule>::heap_bytes(state)
    }

    fn resident_bytes(&self) -> u64 {
        Rule::resident_bytes(self)
    }
}

/// A slot is *open* while it changes, and is not counted meanwhile.
pub struct Partitions<R: Keeper> {
    pub slots: PagedSlots<Partition<R::State>>,
    pub timers: Sorter,
    resident: StateSize,
    claim: Claim,
    disuse: Disuse,
    /// How often a slot was opened since the start or the restore.
    openings: u64,
}

impl<R: Keeper> Partitions<R> {
    pub fn new(space: &Space) -> Self {
        let (slots, timers, claim) = (PagedSlots::new(space), Sorter::new(space), space.claim());
        let (resident, disuse, openings) = Default::default();
        Self { slots, timers, resident, claim, disuse, openings }
    }

    fn size_of(&self, slot: usize) -> StateSize {
        let state = &self.slots[slot].value.state;
        StateSize { rows: state.rows() as u64, bytes: R::heap_bytes(state) as u64 }
    }

    #[inline]
    pub fn open(&mut self, rule: &mut R, key: Key) -> Option<usize> {
        self.openings += 1;
        let Some(slot) = self.slots.find(key) else { return self.slots.page_in(rule, key.bytes) };
        let size = self.size_of(slot);
        self.resident -= size;
        Some(slot)
    }

    /// `timer` is when it is next to be looked at.
    #[inline]
    pub fn close(&mut self, slot: usize, timer: Option<Timestamp>) {
        self.resident = self.resident + self.size_of(slot);
        let slot = &mut self.slots[slot];
        if let Some(at) = timer.filter(|at| slot.value.timer.is_none_or(|set| *at < set)) {
            slot.value.timer = timer;
            self.timers.push(at.into(), &[], &slot.key);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.resident() == 0 && !self.slots.has_paged()
    }

    fn resident_bytes(&self, rule: &R) -> u64 {
        self.resident.bytes + self.slots.resident_bytes() as u64 + rule.resident_bytes()
    }

    pub fn is_too_much(&mut self, rule: &R) -> bool {
        let bytes = self.resident_bytes(rule);
        self.claim.is_too_much(bytes)
    }

    pub fn page_out_some(&mut self, rule: &mut R, budget: &mut isize) -> Flow {
        while self.resident_bytes(rule) > PAGED_AT_ONCE_BYTES
            && let Some(slot) = self.slots.next_to_page_out()
        {
            let size = self.size_of(slot);
            self.resident -= size;
            self.slots.page_out_one(rule, slot);
            *budget -= 8 + rows_worth(size.bytes as usize);
            if *budget <= 0 {
                return Flow::Paused;
            }
        }
        self.page_out(rule);
        Flow::Done
    }

    pub fn page_out(&mut self, rule: &mut R) {
        self.slots.page_out(rule);
        self.resident = StateSize::default();
        // The claim learns that the memory is free.
        self.is_too_much(rule);
    }

    /// Timers count as no rows.
    pub fn size(&self) -> StateSize {
        let bytes = self.slots.resident_bytes() as u64 + self.timers.size().bytes;
        self.resident + self.slots.paged_size() + StateSize { rows: 0, bytes }
    }

    pub fn save(&mut self, rule: &mut R, tables: &mut OwnSaver) {
        if self.disuse.is_mostly_unchanged(self.resident_bytes(rule), self.openings) {
            self.page_out(rule);
        }
        self.slots.save(rule, tables);
        self.timers.save(TIMERS, tables);
    }

    pub fn load(&mut self, rule: &mut R, tables: &mut Loader) -> Result<(), Unreadable> {
        self.slots.load(rule, tables)?;
        self.resident = self.slots.in_use().into_iter().map(|slot| self.size_of(slot)).sum();
        self.timers.load(TIMERS, tables)
    }
}

impl<R: Rule> Partitions<R> {
    /// Has the partition of this key give the rows that still wait, and removes it.
    pub fn end(&mut self, rule: &mut R, key: &[u8], context: &mut Context) -> Flow {
        let Some(slot) = self.open(rule, Key::new(key)) else { return Flow::Done };
        let held = &mut self.slots[slot];
        let now = held.value.last.max(context.watermark_at(context.moment).timestamp());
        let flow =
            rule.finish(&mut held.value.state, (&held.key, now.unwrap_or(Timestamp::MIN)), context);
        match flow {
            Flow::Paused => self.close(slot, None),
            Flow::Done => rule.discard(self.slots.remove(slot).value.state, context),
        }
        flow
    }

    /// They go by key, which is the one order that does not depend on what is resident.
    pub fn end_all(&mut self, rule: &mut R, context: &mut Context) -> Flow {
        self.page_out(rule);
        while let Some(key) = self.slots.first_paged_from(&[]).filter(|_| self.slots.has_paged()) {
            if context.must_pause() || self.end(rule, &key, context) == Flow::Paused {
                return Flow::Paused;
            }
        }
        Flow::Done
    }
}

//! The aggregates of session windows.

use std::num::NonZeroUsize;

use super::session_index::SessionIndex;
use super::{Contribution, Upcoming, Visitor, WindowStore, bytes_of, load_group};
use crate::engine::aggregate::{Accumulator, Aggregates};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::StoredKeys;
use crate::engine::keys::Key;
use crate::engine::{StateSize, Window};
use crate::time::{Timestamp, Watermark};
use crate::unchecked::prefetch;

#[derive(Default)]
pub struct Sessions {
    index: SessionIndex<Group>,
    pool: Pool,
}

/// Which of the pool's groups a session has, counted from 1. A new session has none yet.
type Group = Option<NonZeroUsize>;

/// Groups of accumulators in one buffer, so that opening and closing a session allocates nothing.
#[derive(Default)]
struct Pool {
    accumulators: Vec<Accumulator>,
    count: usize,
    free: Vec<Group>,
    bytes: usize,
}

impl Pool {
    #[inline(always)]
    fn range(group: Group, width: usize) -> std::ops::Range<usize> {
        group.map_or(0..0, |nth| (nth.get() - 1) * width..nth.get() * width)
    }

    #[inline(always)]
    fn get(&self, group: Group, aggregates: &Aggregates) -> &[Accumulator] {
        &self.accumulators[Self::range(group, aggregates.len())]
    }

    fn take(&mut self, aggregates: &Aggregates) -> Group {
        self.bytes += aggregates.len() * size_of::<Accumulator>();
        self.free.pop().unwrap_or_else(|| {
            self.accumulators.extend(aggregates.empty());
            self.count += 1;
            NonZeroUsize::new(self.count)
        })
    }

    fn merge(&mut self, into: Group, from: Group, aggregates: &Aggregates) {
        let ranges = [into, from].map(|group| Self::range(group, aggregates.len()));
        if let Ok([into, from]) = self.accumulators.get_disjoint_mut(ranges) {
            self.bytes = self.bytes.saturating_add_signed(aggregates.merge(into, from));
        }
        self.give_back(from, aggregates);
    }

    fn give_back(&mut self, group: Group, aggregates: &Aggregates) {
        let accumulators = &mut self.accumulators[Self::range(group, aggregates.len())];
        self.bytes = self.bytes.saturating_sub(bytes_of(accumulators));
        accumulators.fill_with(|| Accumulator::Empty);
        self.free.push(group);
        if self.free.len() == self.count && self.count > 1024 {
            *self = Self::default();
        }
    }
}

impl WindowStore for Sessions {
    #[inline(always)]
    fn add(
        &mut self,
        aggregates: &Aggregates,
        row: &Contribution,
        gone: Watermark,
        replaced: &mut Vec<Window>,
    ) -> Option<Window> {
        let pool = &mut self.pool;
        let absorb = |into: &mut Group, later| pool.merge(*into, later, aggregates);
        let (window, group) = self.index.enter(row.key, row.span, gone, replaced, absorb)?;
        if group.is_none() {
            *group = pool.take(aggregates);
        }
        let group = &mut pool.accumulators[Pool::range(*group, aggregates.len())];
        let growth = aggregates.add(group, row.inputs, row.arrival);
        pool.bytes = pool.bytes.saturating_add_signed(growth);
        Some(window)
    }

    fn prefetch(&self, aggregates: &Aggregates, upcoming: &Upcoming) {
        self.index.prefetch(upcoming.keys(), |group| prefetch(self.pool.get(*group, aggregates)));
    }

    fn next_window(&self, after: Window) -> Option<Window> {
        self.index.next_window(after)
    }

    fn visit(&mut self, aggregates: &Aggregates, window: Window, skip: usize, visit: &mut Visitor) {
        self.index.visit(window, skip, |key, group| visit(key, self.pool.get(*group, aggregates)));
    }

    fn visit_key(
        &mut self,
        aggregates: &Aggregates,
        window: Window,
        key: &[u8],
        visit: &mut Visitor,
    ) {
        if let Some((_, group)) = self.index.at(key, window.start).filter(|held| held.0 == window)
            && let Some(key) = self.held_key(window, key)
        {
            let _ = visit(key, self.pool.get(*group, aggregates));
        }
    }

    fn held_key(&self, _: Window, key: &[u8]) -> Option<&[u8]> {
        self.index.held_key(key)
    }

    /// A key keeps its spelling only until its last session has closed.
    #[inline(always)]
    fn needs_exact_watermark(&self, key: Key) -> bool {
        self.index.holds_other_spelling(key)
    }

    fn expire(&mut self, aggregates: &Aggregates, gone: Watermark) {
        while let Some((_, group)) = self.index.pop_reached(gone) {
            self.pool.give_back(group, aggregates);
            self.index.prefetch_closing(|group| prefetch(self.pool.get(*group, aggregates)));
        }
    }

    fn session_at(&self, key: &[u8], time: Timestamp) -> Option<Window> {
        self.index.at(key, time).map(|(window, _)| *window)
    }

    fn size(&self) -> StateSize {
        self.index.size() + StateSize { rows: 0, bytes: self.pool.bytes as u64 }
    }

    fn save(&self, aggregates: &Aggregates, writer: &mut Writer) {
        self.index.save(
            writer,
            |group| prefetch(self.pool.get(*group, aggregates)),
            |group, writer| aggregates.save(self.pool.get(*group, aggregates), writer.buffer()),
        );
    }

    fn load(
        &mut self,
        aggregates: &Aggregates,
        keys: StoredKeys,
        reader: &mut Reader,
    ) -> Result<(), Unreadable> {
        let pool = &mut self.pool;
        self.index.load(reader, keys, |index, key, window, reader| {
            pool.bytes += load_group(aggregates, reader, &mut pool.accumulators)?;
            pool.count += 1;
            let loaded = NonZeroUsize::new(pool.count);
            let absorb = |into: &mut Group, later| pool.merge(*into, later, aggregates);
            let entered = index.enter(key, window, Watermark::Unknown, &mut Vec::new(), absorb);
            match entered.ok_or(Unreadable)?.1 {
                new @ None => *new = loaded,
                held => pool.merge(*held, loaded, aggregates),
            }
            Ok(())
        })
    }
}

//! Session windows: those of one key that overlap or touch are merged into one.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::{Contribution, Visitor, WindowStore, bytes_of, load_group};
use crate::engine::aggregate::{Accumulator, Aggregates};
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::keys::KeyedSlots;
use crate::engine::{StateSize, Window};
use crate::time::{Timestamp, Watermark};

/// Every key's sessions, each holding a `T`.
pub struct SessionIndex<T> {
    /// A key's sessions are in time order and never touch.
    by_key: KeyedSlots<VecDeque<(Window, T)>>,
    /// The key's slot for each session, in the order that they close, then by the key's age.
    by_window: BTreeMap<(Window, u64), usize>,
}

impl<T> Default for SessionIndex<T> {
    fn default() -> Self {
        Self { by_key: KeyedSlots::default(), by_window: BTreeMap::new() }
    }
}

/// Which of a key's sessions overlap or touch `span`.
fn touching<T>(sessions: &VecDeque<(Window, T)>, span: Window) -> Range<usize> {
    sessions.partition_point(|(window, _)| window.end < span.start)
        ..sessions.partition_point(|(window, _)| window.start <= span.end)
}

impl<T> SessionIndex<T> {
    /// Merges `span` with the sessions of `key` that it meets, and gives the session that results,
    /// unless that is gone. `absorb` moves a later session's content into an earlier one's.
    #[inline]
    pub fn enter(
        &mut self,
        key: &[u8],
        span: Window,
        gone: Watermark,
        replaced: &mut Vec<Window>,
        empty: impl FnOnce() -> T,
        mut absorb: impl FnMut(&mut T, T),
    ) -> Option<(Window, &mut T)> {
        // Every session that is held ends after `gone`, so meeting one saves the event.
        let is_late_alone = gone.has_reached(span.end);
        let slot =
            if is_late_alone { self.by_key.find(key)? } else { self.by_key.find_or_add(key) };
        let entry = &mut self.by_key[slot];
        let (born, sessions) = (entry.born, &mut entry.value);
        let met = touching(sessions, span);
        if met.is_empty() {
            if is_late_alone {
                return None;
            }
            if sessions.is_empty() {
                sessions.reserve_exact(1);
            }
            sessions.insert(met.start, (span, empty()));
            self.by_window.insert((span, born), slot);
            return Some((span, &mut sessions[met.start].1));
        }
        let (first, last) = (sessions[met.start].0, sessions[met.end - 1].0);
        let merged = Window { start: first.start.min(span.start), end: last.end.max(span.end) };
        if merged != first {
            for (window, _) in sessions.range(met.clone()) {
                self.by_window.remove(&(*window, born));
                replaced.push(*window);
            }
            for _ in 1..met.len() {
                if let Some((_, later)) = sessions.remove(met.start + 1) {
                    absorb(&mut sessions[met.start].1, later);
                }
            }
            sessions[met.start].0 = merged;
            self.by_window.insert((merged, born), slot);
        }
        Some((merged, &mut sessions[met.start].1))
    }

    pub fn next_window(&self, after: Window) -> Option<Window> {
        self.by_window.range((after, u64::MAX)..).next().map(|((window, _), _)| *window)
    }

    /// The session of `key` that holds `time`.
    pub fn at(&self, key: &[u8], time: Timestamp) -> Option<&(Window, T)> {
        self.in_slot(self.by_key.find(key)?, time)
    }

    fn in_slot(&self, slot: usize, time: Timestamp) -> Option<&(Window, T)> {
        let sessions = &self.by_key[slot].value;
        let candidate = sessions.get(sessions.partition_point(|(window, _)| window.end <= time));
        candidate.filter(|(window, _)| window.start <= time)
    }

    /// The keys that have exactly this session.
    fn of_window(&self, window: Window) -> impl Iterator<Item = (&[u8], &T)> {
        self.by_window.range((window, 0)..=(window, u64::MAX)).filter_map(move |(_, &slot)| {
            Some((&*self.by_key[slot].key, &self.in_slot(slot, window.start)?.1))
        })
    }

    /// Removes the first session to close, if `watermark` has reached its end.
    pub fn pop_reached(&mut self, watermark: Watermark) -> Option<(Window, T)> {
        let first = self.by_window.first_entry()?;
        let slot = watermark.has_reached(first.key().0.end).then(|| first.remove())?;
        let session = self.by_key[slot].value.pop_front();
        if self.by_key[slot].value.is_empty() {
            self.by_key.remove(slot);
        }
        session
    }

    /// The number of sessions, and their memory without what each `T` points to.
    pub fn size(&self) -> StateSize {
        let sessions = self.by_window.len();
        let each = size_of::<(Window, T)>() + 2 * size_of::<((Window, u64), usize)>();
        StateSize { rows: sessions as u64, bytes: (self.by_key.bytes() + sessions * each) as u64 }
    }

    pub fn save(&self, writer: &mut Writer, save: impl Fn(&T, &mut Writer)) {
        let slots = self.by_key.by_age();
        writer.put(&slots.len());
        for slot in slots {
            writer.put_bytes(&slot.key);
            writer.put(&slot.value.len());
            for (window, content) in &slot.value {
                writer.put(window);
                save(content, writer);
            }
            writer.cut_if_large();
        }
    }

    pub fn load(
        &mut self,
        reader: &mut Reader,
        mut load: impl FnMut(&mut Reader) -> Result<T, Unreadable>,
    ) -> Result<(), Unreadable> {
        for _ in 0..reader.take_count()? {
            let slot = self.by_key.find_or_add(reader.take_bytes()?);
            let entry = &mut self.by_key[slot];
            for _ in 0..reader.take_count()? {
                let window = Window::load(reader)?;
                require(entry.value.back().is_none_or(|(last, _)| last.end < window.start))?;
                entry.value.push_back((window, load(reader)?));
                self.by_window.insert((window, entry.born), slot);
            }
        }
        Ok(())
    }
}

/// The aggregates of sessions.
#[derive(Default)]
pub struct Sessions {
    index: SessionIndex<Box<[Accumulator]>>,
    accumulator_bytes: usize,
}

impl WindowStore for Sessions {
    fn add(
        &mut self,
        aggregates: &Aggregates,
        row: &Contribution,
        gone: Watermark,
        replaced: &mut Vec<Window>,
    ) -> Option<Window> {
        let (mut created, mut growth) = (0, 0);
        let empty = || {
            let group: Box<[Accumulator]> = aggregates.empty().collect();
            created = bytes_of(&group) as isize;
            group
        };
        let absorb = |into: &mut Box<[Accumulator]>, later: Box<[Accumulator]>| {
            growth += aggregates.merge(into, &later) - bytes_of(&later) as isize;
        };
        let (window, group) = self.index.enter(row.key, row.span, gone, replaced, empty, absorb)?;
        growth += created + aggregates.add(group, row.inputs, row.arrival);
        self.accumulator_bytes = self.accumulator_bytes.saturating_add_signed(growth);
        Some(window)
    }

    fn next_window(&self, after: Window) -> Option<Window> {
        self.index.next_window(after)
    }

    fn visit(&mut self, _: &Aggregates, window: Window, skip: usize, visit: &mut Visitor) {
        let _ =
            self.index.of_window(window).skip(skip).try_for_each(|(key, group)| visit(key, group));
    }

    fn visit_key(&mut self, _: &Aggregates, window: Window, key: &[u8], visit: &mut Visitor) {
        if let Some((_, group)) = self.index.at(key, window.start).filter(|held| held.0 == window) {
            let _ = visit(key, group);
        }
    }

    fn expire(&mut self, _: &Aggregates, gone: Watermark) {
        while let Some((_, group)) = self.index.pop_reached(gone) {
            self.accumulator_bytes = self.accumulator_bytes.saturating_sub(bytes_of(&group));
        }
    }

    fn session_at(&self, key: &[u8], time: Timestamp) -> Option<Window> {
        self.index.at(key, time).map(|(window, _)| *window)
    }

    fn size(&self) -> StateSize {
        self.index.size() + StateSize { rows: 0, bytes: self.accumulator_bytes as u64 }
    }

    fn save(&self, aggregates: &Aggregates, writer: &mut Writer) {
        self.index.save(writer, |group, writer| aggregates.save(group, writer.buffer()));
    }

    fn load(&mut self, aggregates: &Aggregates, reader: &mut Reader) -> Result<(), Unreadable> {
        self.index.load(reader, |reader| {
            let mut group = Vec::with_capacity(aggregates.len());
            self.accumulator_bytes += load_group(aggregates, reader, &mut group)?;
            Ok(group.into())
        })
    }
}

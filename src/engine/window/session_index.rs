//! Every key's sessions. Those of one key that overlap or touch are merged into one.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use super::closing::Closing;
use super::queue::Queue;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::StoredKeys;
use crate::engine::keys::{Key, KeyedSlots, Slot};
use crate::engine::{StateSize, Window};
use crate::time::{Timestamp, Watermark};
use crate::unchecked::prefetch;

/// Each session holds a `T`.
#[derive(Default)]
pub struct SessionIndex<T> {
    by_key: KeyedSlots<OfKey<T>>,
    /// A look at it may sort more of it.
    closing: RefCell<Closing>,
    count: usize,
}

#[derive(Default)]
struct OfKey<T> {
    /// They never touch.
    sessions: Queue<T>,
    reminder: Cell<Option<Timestamp>>,
}

/// Which of a key's sessions overlap or touch `span`.
#[inline(always)]
fn touching<T>(sessions: &[(Window, T)], span: Window) -> Range<usize> {
    match sessions {
        [] => 0..0,
        [.., (last, _)] if last.start <= span.start => {
            sessions.len() - usize::from(last.end >= span.start)..sessions.len()
        }
        _ => {
            sessions.partition_point(|(window, _)| window.end < span.start)
                ..sessions.partition_point(|(window, _)| window.start <= span.end)
        }
    }
}

impl<T: Default> SessionIndex<T> {
    /// Merges `span` with the sessions of `key` that it meets, and gives the session that results,
    /// unless that is gone. A new one holds the default `T`. `absorb` moves a later session's
    /// content into an earlier one's.
    #[inline]
    pub fn enter(
        &mut self,
        key: Key,
        span: Window,
        gone: Watermark,
        replaced: &mut Vec<Window>,
        mut absorb: impl FnMut(&mut T, T),
    ) -> Option<(Window, &mut T)> {
        // Every session that is held ends after `gone`, so meeting one saves the event.
        let is_late_alone = gone.has_reached(span.end);
        let slot =
            if is_late_alone { self.by_key.find(key)? } else { self.by_key.find_or_add(key) };
        let Slot { born, value: OfKey { sessions, reminder }, .. } = &mut self.by_key[slot];
        let closing = self.closing.get_mut();
        let met = touching(sessions, span);
        if met.is_empty() {
            if is_late_alone {
                return None;
            }
            sessions.insert(met.start, (span, T::default()));
            closing.add(span, *born, slot, reminder);
            self.count += 1;
            return Some((span, &mut sessions[met.start].1));
        }
        let (first, last) = (sessions[met.start].0, sessions[met.end - 1].0);
        let merged = Window { start: first.start.min(span.start), end: last.end.max(span.end) };
        if merged != first {
            for (window, _) in &sessions[met.clone()] {
                closing.remove(*window, *born);
                replaced.push(*window);
            }
            if let [(_, into), later @ ..] = &mut sessions[met.clone()]
                && !later.is_empty()
            {
                later.iter_mut().for_each(|(_, content)| absorb(into, std::mem::take(content)));
                sessions.remove(met.start + 1..met.end);
            }
            sessions[met.start].0 = merged;
            closing.add(merged, *born, slot, reminder);
            self.count -= met.len() - 1;
        }
        Some((merged, &mut sessions[met.start].1))
    }

    /// Asks for the memory of these keys.
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = Key<'a>> + Clone) {
        self.by_key.prefetch(keys);
    }

    pub fn next_window(&self, after: Window) -> Option<Window> {
        let closing = &mut *self.closing.borrow_mut();
        loop {
            if let Some(((window, _), _)) = closing.sorted_from((after, u64::MAX)).next() {
                return Some(*window);
            }
            self.sort_more(closing)?;
        }
    }

    /// `None` if every session is sorted.
    fn sort_more(&self, closing: &mut Closing) -> Option<()> {
        let (due, slots) = closing.take_first_reminders()?;
        slots.iter().filter_map(|&slot| self.by_key.get(slot)).for_each(prefetch);
        for slot in slots {
            let Some(Slot { born, value: OfKey { sessions, reminder }, .. }) =
                self.by_key.get(slot)
            else {
                continue;
            };
            if reminder.get() != Some(due) {
                continue;
            }
            reminder.set(None);
            for (window, _) in &sessions[sessions.partition_point(|(it, _)| it.end < due)..] {
                closing.add(*window, *born, slot, reminder);
                if !closing.is_sorted(*window) {
                    break;
                }
            }
        }
        Some(())
    }

    /// Gives the content of a session that will soon close, and asks for what closing it will need.
    pub fn prefetch_closing(&self, then: impl FnOnce(&T)) {
        const AHEAD: usize = 4;
        if let Some(&slot) = self.closing.borrow().sorted.values().nth(AHEAD) {
            self.by_key.prefetch_removal(slot);
            if let Some((_, content)) = self.by_key[slot].value.sessions.first() {
                then(content);
            }
        }
    }

    pub fn slot_of(&self, key: &[u8]) -> Option<usize> {
        self.by_key.find(Key::new(key))
    }

    pub fn key(&self, slot: usize) -> &[u8] {
        &self.by_key[slot].key
    }

    /// The session of `key` that holds `time`.
    pub fn at(&self, key: &[u8], time: Timestamp) -> Option<&(Window, T)> {
        self.in_slot(self.slot_of(key)?, time)
    }

    pub fn in_slot(&self, slot: usize, time: Timestamp) -> Option<&(Window, T)> {
        let sessions = &self.by_key[slot].value.sessions;
        let candidate = sessions.get(sessions.partition_point(|(window, _)| window.end <= time));
        candidate.filter(|(window, _)| window.start <= time)
    }

    /// Appends the slots of the keys that have exactly this session, in the order of their bytes.
    pub fn slots(&self, window: Window, into: &mut Vec<usize>) {
        let closing = &mut *self.closing.borrow_mut();
        while !closing.is_sorted(window) && self.sort_more(closing).is_some() {}
        let from = closing.sorted_from((window, 0));
        let start = into.len();
        into.extend(from.take_while(|((other, _), _)| *other == window).map(|(_, &slot)| slot));
        into[start..].sort_unstable_by_key(|&slot| &self.by_key[slot].key);
    }

    /// Removes the first session to close, if `watermark` has reached its end.
    pub fn pop_reached(&mut self, watermark: Watermark) -> Option<(Window, T)> {
        while self.closing.get_mut().sorted.is_empty() {
            self.sort_more(&mut self.closing.borrow_mut())?;
        }
        let first = self.closing.get_mut().sorted.first_entry()?;
        let slot = watermark.has_reached(first.key().0.end).then(|| first.remove())?;
        self.count -= 1;
        let session = self.by_key[slot].value.sessions.pop_first();
        if self.by_key[slot].value.sessions.is_empty() {
            self.by_key.remove(slot);
        }
        session
    }

    /// The number of sessions, and their memory without what each `T` points to.
    pub fn size(&self) -> StateSize {
        let each = size_of::<(Window, T)>() + size_of::<((Window, u64), usize)>();
        let bytes = self.by_key.bytes() + self.count * each;
        StateSize { rows: self.count as u64, bytes: bytes as u64 }
    }

    /// `soon` is given some contents a little before `save` is.
    pub fn save(&self, writer: &mut Writer, soon: impl Fn(&T), save: impl Fn(&T, &mut Writer)) {
        let slots = self.by_key.by_age();
        writer.put(&slots.len());
        for group in slots.chunks(32) {
            group.iter().for_each(|slot| prefetch(*slot));
            group.iter().flat_map(|slot| slot.value.sessions.first()).for_each(|it| soon(&it.1));
            for slot in group {
                writer.put_bytes(&slot.key);
                writer.put(&slot.value.sessions.len());
                for (window, content) in &*slot.value.sessions {
                    writer.put(window);
                    save(content, writer);
                }
                writer.cut_if_large();
            }
        }
    }

    /// `enter` reads a session's content, and enters it.
    pub fn load(
        &mut self,
        reader: &mut Reader,
        keys: StoredKeys,
        mut enter: impl FnMut(&mut Self, Key, Window, &mut Reader) -> Result<(), Unreadable>,
    ) -> Result<(), Unreadable> {
        for _ in 0..reader.take_count()? {
            let key = keys.take(reader, |key| self.slot_of(key).is_some())?;
            for _ in 0..reader.take_count()? {
                enter(self, Key::new(&key), Window::load(reader)?, reader)?;
            }
        }
        Ok(())
    }
}

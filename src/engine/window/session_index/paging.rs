//! Moves keys and sessions between memory and the tables.

use std::cell::RefCell;

use super::{OfKey, SessionIndex, closing_key};
use crate::engine::Window;
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::keys::Key;
use crate::engine::operator::Flow;
use crate::engine::ordered::take_window;
use crate::engine::slots::{Pageable, Slot};
use crate::engine::window::PAGE_OUT_COST;
use crate::engine::window::shelf::{Lane, MOST_UNSHELVED, SHELVED_AT_ONCE};

impl<T: Pageable> Pageable for OfKey<T> {
    type Pool = T::Pool;

    fn write(&self, pool: &T::Pool, writer: &mut Writer) {
        writer.put(&(&self.shelved, self.sessions.len()));
        for (start, (end, content)) in self.sessions.iter() {
            writer.put(&Window { start, end: *end });
            content.write(pool, writer);
        }
    }

    fn read(pool: &mut T::Pool, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (mut own, mut last_end) = (Self { shelved: reader.take()?, ..Self::default() }, None);
        for _ in 0..reader.take_count()? {
            let Window { start, end } = Window::load(reader)?;
            require(last_end.replace(end) < Some(start))?;
            own.sessions.insert(start, (end, T::read(pool, reader)?));
        }
        require(last_end.is_some() || !own.shelved.is_empty()).map(|()| own)
    }

    fn release(mut self, pool: &mut T::Pool) {
        while let Some((_, (_, content))) = self.sessions.pop_first() {
            content.release(pool);
        }
    }

    fn rows(&self) -> usize {
        self.sessions.len()
    }
}

impl<T: Pageable> SessionIndex<T> {
    /// The key is paged in if need be.
    #[inline(always)]
    pub fn slot_of(&mut self, pool: &mut T::Pool, key: Key) -> Option<usize> {
        self.by_key.find(key).or_else(|| {
            let slot = self.by_key.page_in(pool, key.bytes)?;
            let Slot { key, value, .. } = &self.by_key[slot];
            value.windows().for_each(|window| self.paged_closing.delete(&closing_key(window, key)));
            self.note_resident(slot);
            Some(slot)
        })
    }

    pub(super) fn note_resident(&mut self, slot: usize) {
        let Slot { born, value, .. } = &self.by_key[slot];
        value.windows().for_each(|it| self.closing.get_mut().add(it, *born, slot, &value.reminder));
        self.resident += value.sessions.len();
    }

    /// Takes the key's sessions that meet `span` off the shelf.
    #[inline(always)]
    pub(super) fn bring(&mut self, pool: &mut T::Pool, slot: usize, span: Window) {
        if !self.by_key[slot].value.shelved.is_empty() {
            self.bring_shelved(pool, slot, span);
        }
    }

    fn bring_shelved(&mut self, pool: &mut T::Pool, slot: usize, span: Window) {
        self.by_key.before_change(pool, slot);
        let (Slot { key, born, value }, mut ends) = (&mut self.by_key[slot], Vec::new());
        value.shelved.scan(&self.shelf, span.start..Window::ALL_TIME.end, |end, stored| {
            let meets =
                Window::load(&mut Reader::new([stored])).is_ok_and(|it| it.start <= span.end);
            ends.extend(meets.then_some(end));
            meets && end < span.end
        });
        for stored in ends.into_iter().filter_map(|end| value.shelved.take(&mut self.shelf, end)) {
            let reader = &mut Reader::new([&*stored]);
            let (Ok(window), Ok(content)) = (Window::load(reader), T::read(pool, reader)) else {
                continue;
            };
            self.paged_closing.delete(&closing_key(window, key));
            self.closing.get_mut().add(window, *born, slot, &value.reminder);
            value.sessions.insert(window.start, (window.end, content));
            self.resident += 1;
        }
    }

    /// Notes the key's first resident sessions as paged out, and shelves them if it has many.
    fn prepare_to_page_out(&mut self, pool: &mut T::Pool, slot: usize, most: usize) {
        self.by_key.before_change(pool, slot);
        let Slot { key, born, value } = &mut self.by_key[slot];
        value
            .windows()
            .take(most)
            .for_each(|it| self.paged_closing.put_in_bulk(&closing_key(it, key), &[]));
        self.resident -= value.sessions.len().min(most);
        let is_long = !value.shelved.is_empty() || value.sessions.len() > MOST_UNSHELVED;
        let sessions = std::iter::from_fn(|| value.sessions.pop_first());
        for (start, (end, content)) in sessions.take(if is_long { most } else { 0 }) {
            value.shelved.put(&mut self.shelf, (Lane { born: *born, part: 0 }, end), |writer| {
                writer.put(&Window { start, end });
                content.write(pool, writer);
            });
            content.release(pool);
        }
    }

    /// The first session from this entry on that is paged out and `is_wanted`, with its key's slot.
    pub(super) fn page_in_next(
        &mut self,
        pool: &mut T::Pool,
        from: &[u8],
        is_wanted: impl Fn(Window) -> bool,
    ) -> Option<usize> {
        while self.has_paged() {
            let (entry, _) = self.paged_closing.first_from(from)?;
            let mut key = &*entry;
            let window = take_window(&mut key).filter(|window| is_wanted(*window))?;
            self.paged_closing.delete(&entry);
            if let Some(slot) = self.slot_of(pool, Key::new(key)) {
                self.bring(pool, slot, window);
                return Some(slot);
            }
        }
        None
    }

    pub fn page_out(&mut self, pool: &mut T::Pool) {
        self.closing = RefCell::default();
        self.by_key
            .in_use()
            .into_iter()
            .for_each(|slot| self.prepare_to_page_out(pool, slot, usize::MAX));
        self.by_key.page_out(pool);
    }

    /// Pages out the keys one by one, as far as the budget goes.
    pub fn page_out_some(&mut self, pool: &mut T::Pool, budget: &mut isize) -> Flow {
        while *budget > 0 {
            let Some(slot) = self.by_key.next_to_page_out() else { return Flow::Done };
            let Slot { born, value, .. } = &self.by_key[slot];
            let is_all = value.sessions.len() <= SHELVED_AT_ONCE;
            for window in value.windows().take(SHELVED_AT_ONCE) {
                self.closing.get_mut().remove(window, *born);
                *budget -= PAGE_OUT_COST;
            }
            *budget -= 1;
            self.prepare_to_page_out(pool, slot, SHELVED_AT_ONCE);
            if is_all {
                self.by_key.page_out_one(pool, slot);
            } else {
                self.by_key.offer_again(slot);
            }
        }
        Flow::Paused
    }
}

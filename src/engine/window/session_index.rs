//! Every key's sessions. Those of one key that overlap or touch are merged into one.

use std::cell::{Cell, RefCell};

use smallvec::SmallVec;

use super::closing::Closing;
use super::shelf::{Lane, MOST_UNSHELVED, SHELVED_AT_ONCE, Shelf, ShelfTables, Shelved};
use super::timeline::Timeline;
use super::{BATCH_BYTES, BATCH_MEMBERS, PAGE_OUT_COST, Walk};
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::keys::Key;
use crate::engine::operator::Flow;
use crate::engine::ordered::{TableKey, take_window};
use crate::engine::slots::{KEYS, Pageable, PagedSlots, Slot, SlotTables};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{StateSize, Window};
use crate::paged::{Space, Table};
use crate::time::{Timestamp, Watermark};
use crate::unchecked::prefetch;

/// The window and key of each session that is paged out, with no value.
const CLOSING: TableName = TableName { name: "closing", version: 1 };

const SHELF: ShelfTables = ShelfTables {
    items: TableName { name: "shelved sessions", version: 1 },
    size: TableName { name: "session shelf", version: 1 },
};

/// Each session holds a `T`. A key pages in and out with its sessions, unless it has many.
pub struct SessionIndex<T> {
    by_key: PagedSlots<OfKey<T>>,
    /// By its end, a session's window and content. They count as paged out, even if their key is not.
    shelf: Shelf,
    /// Of the resident sessions. A look at it may sort more of it.
    closing: RefCell<Closing>,
    paged_closing: Table,
    resident: usize,
}

#[derive(Default)]
struct OfKey<T> {
    /// Each one's end and content. They never touch.
    sessions: Timeline<(Timestamp, T)>,
    shelved: Shelved,
    reminder: Cell<Option<Timestamp>>,
}

impl<T> OfKey<T> {
    fn windows(&self) -> impl Iterator<Item = Window> {
        self.sessions.iter().map(|(start, (end, _))| Window { start, end: *end })
    }
}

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

fn closing_key(window: Window, key: &[u8]) -> TableKey {
    TableKey::default().window(window).rest(key)
}

impl<T: Pageable> SessionIndex<T> {
    pub fn new(space: &Space) -> Self {
        Self::named(KEYS, space)
    }

    pub fn named(names: SlotTables, space: &Space) -> Self {
        let (by_key, closing) = (PagedSlots::named(names, space), RefCell::default());
        let shelf = Shelf::new(SHELF, space);
        Self { by_key, shelf, closing, paged_closing: space.table(), resident: 0 }
    }

    /// Merges `span` with the sessions of `key` that it meets, and gives the session that results,
    /// unless that is gone. A new one holds the default `T`. `absorb` moves a later session's
    /// content into an earlier one's.
    #[inline]
    pub fn enter(
        &mut self,
        pool: &mut T::Pool,
        key: Key,
        span: Window,
        gone: Watermark,
        replaced: &mut Vec<Window>,
        mut absorb: impl FnMut(&mut T, T),
    ) -> Option<(Window, &mut T)> {
        // Every session that is held ends after `gone`, so meeting one saves the event.
        let is_late_alone = gone.has_reached(span.end);
        let slot =
            self.slot_of(pool, key).or_else(|| (!is_late_alone).then(|| self.by_key.add(key)))?;
        self.by_key.before_change(pool, slot);
        self.bring(pool, slot, span);
        let Slot { born, value: OfKey { sessions, reminder, .. }, .. } = &mut self.by_key[slot];
        let closing = self.closing.get_mut();
        let met = |sessions: &mut Timeline<(Timestamp, T)>| {
            let last =
                sessions.up_to(span.end).map(|(start, (end, _))| Window { start, end: *end });
            last.filter(|last| last.end >= span.start)
        };
        let Some(last) = met(sessions) else {
            if is_late_alone {
                return None;
            }
            closing.add(span, *born, slot, reminder);
            self.resident += 1;
            return Some((span, &mut sessions.insert(span.start, (span.end, T::default())).1));
        };
        let end = last.end.max(span.end);
        if last.start <= span.start {
            let grown = Window { end, ..last };
            if grown != last {
                closing.remove(last, *born);
                closing.add(grown, *born, slot, reminder);
                replaced.push(last);
            }
            let (_, session) = sessions.up_to(span.end)?;
            session.0 = end;
            return Some((grown, &mut session.1));
        }
        let take = || met(sessions).and_then(|it| Some((it, sessions.remove(it.start)?.1)));
        let mut taken = SmallVec::<[_; 2]>::from_iter(std::iter::from_fn(take));
        self.resident -= taken.len() - 1;
        for (window, _) in taken.iter().rev() {
            closing.remove(*window, *born);
            replaced.push(*window);
        }
        let (first, mut content) = taken.pop()?;
        taken.into_iter().rev().for_each(|(_, later)| absorb(&mut content, later));
        let merged = Window { start: first.start.min(span.start), end };
        closing.add(merged, *born, slot, reminder);
        Some((merged, &mut sessions.insert(merged.start, (end, content)).1))
    }

    /// Asks for the memory of these keys.
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = Key<'a>> + Clone) {
        self.by_key.prefetch(keys);
    }

    pub fn next_window(&self, after: Window) -> Option<Window> {
        let closing = &mut *self.closing.borrow_mut();
        let resident = loop {
            let first = closing.sorted_from((after, u64::MAX)).next().map(|((it, _), _)| *it);
            if first.is_some() || self.sort_more(closing).is_none() {
                break first;
            }
        };
        if !self.has_paged() {
            return resident;
        }
        let paged = self.paged_closing.first_from(&TableKey::default().after_window(after));
        paged.and_then(|(entry, _)| take_window(&mut &*entry)).into_iter().chain(resident).min()
    }

    /// `None` if every session is sorted.
    fn sort_more(&self, closing: &mut Closing) -> Option<()> {
        let (due, slots) = closing.take_first_reminders()?;
        slots.iter().filter_map(|&slot| self.by_key.get(slot)).for_each(prefetch);
        for slot in slots {
            let Some(Slot { born, value: OfKey { sessions, reminder, .. }, .. }) =
                self.by_key.get(slot)
            else {
                continue;
            };
            if reminder.get() != Some(due) {
                continue;
            }
            reminder.set(None);
            for (start, (end, _)) in
                sessions.around_and_after(due).filter(|(_, (end, _))| *end >= due)
            {
                let window = Window { start, end: *end };
                closing.add(window, *born, slot, reminder);
                if !closing.is_sorted(window) {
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
            if let Some((_, (_, content))) = self.by_key[slot].value.sessions.first() {
                then(content);
            }
        }
    }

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

    fn note_resident(&mut self, slot: usize) {
        let Slot { born, value, .. } = &self.by_key[slot];
        value.windows().for_each(|it| self.closing.get_mut().add(it, *born, slot, &value.reminder));
        self.resident += value.sessions.len();
    }

    /// Takes the key's sessions that meet `span` off the shelf.
    #[inline(always)]
    fn bring(&mut self, pool: &mut T::Pool, slot: usize, span: Window) {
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
    fn page_in_next(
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

    pub fn key(&self, slot: usize) -> &[u8] {
        &self.by_key[slot].key
    }

    /// The session of `key` that holds `time`.
    pub fn at(
        &mut self,
        pool: &mut T::Pool,
        key: &[u8],
        time: Timestamp,
    ) -> Option<(Window, &mut T)> {
        let slot = self.slot_of(pool, Key::new(key))?;
        self.in_slot(pool, slot, time)
    }

    #[inline]
    pub fn in_slot(
        &mut self,
        pool: &mut T::Pool,
        slot: usize,
        time: Timestamp,
    ) -> Option<(Window, &mut T)> {
        self.bring(pool, slot, Window { start: time, end: time });
        let (start, (end, content)) = self.by_key[slot].value.sessions.up_to(time)?;
        (time < *end).then_some((Window { start, end: *end }, content))
    }

    /// Appends the slots of the next keys that have exactly this session, in the order of their bytes.
    #[inline]
    pub fn slots(
        &mut self,
        pool: &mut T::Pool,
        window: Window,
        walk: &mut Walk,
        into: &mut Vec<usize>,
    ) {
        let start = into.len();
        if walk.next.is_empty() {
            if !self.has_paged()
                || self.page_in_batch(pool, window, &closing_key(window, &[]), into).is_none()
            {
                into.truncate(start);
                walk.is_done = true;
                return self.resident_slots(window, into);
            }
            into.truncate(start);
            walk.go_on_at(Some(&closing_key(window, &[])));
        }
        // With too many for one batch, only the table has them all in order.
        self.page_out(pool);
        let next = self.page_in_batch(pool, window, &walk.next, into);
        walk.go_on_at(next.as_deref());
    }

    /// Gives the entry to go on from, if the batch is full.
    fn page_in_batch(
        &mut self,
        pool: &mut T::Pool,
        window: Window,
        from: &[u8],
        into: &mut Vec<usize>,
    ) -> Option<TableKey> {
        let (mut from, paged_before) = (TableKey::default().rest(from), self.paged_size().bytes);
        for _ in 0..BATCH_MEMBERS {
            let slot = self.page_in_next(pool, &from, |other| other == window)?;
            into.push(slot);
            from = closing_key(window, self.key(slot)).successor();
            if paged_before - self.paged_size().bytes > BATCH_BYTES {
                break;
            }
        }
        let (next, _) = self.paged_closing.first_from(&from)?;
        (take_window(&mut &*next) == Some(window)).then_some(from)
    }

    #[inline]
    fn resident_slots(&self, window: Window, into: &mut Vec<usize>) {
        let closing = &mut *self.closing.borrow_mut();
        while !closing.is_sorted(window) && self.sort_more(closing).is_some() {}
        let from = closing.sorted_from((window, 0));
        let start = into.len();
        into.extend(from.take_while(|((other, _), _)| *other == window).map(|(_, &slot)| slot));
        into[start..].sort_unstable_by_key(|&slot| &self.by_key[slot].key);
    }

    /// Removes a session whose end `watermark` has reached. Which one depends on what is resident.
    /// With it comes when its key was [born](Slot::born).
    #[inline]
    pub fn pop_reached(
        &mut self,
        pool: &mut T::Pool,
        watermark: Watermark,
    ) -> Option<(Window, u64, T)> {
        self.pop_resident(pool, watermark).or_else(|| {
            self.page_in_next(pool, &[], |window| watermark.has_reached(window.end))?;
            self.pop_resident(pool, watermark)
        })
    }

    #[inline]
    fn pop_resident(&mut self, pool: &T::Pool, watermark: Watermark) -> Option<(Window, u64, T)> {
        while self.closing.get_mut().sorted.is_empty() {
            self.sort_more(&mut self.closing.borrow_mut())?;
        }
        let first = self.closing.get_mut().sorted.first_entry()?;
        let ((_, born), slot) =
            watermark.has_reached(first.key().0.end).then(|| first.remove_entry())?;
        self.resident -= 1;
        self.by_key.before_change(pool, slot);
        let session = self.by_key[slot].value.sessions.pop_first();
        let OfKey { sessions, shelved, .. } = &self.by_key[slot].value;
        if sessions.is_empty() && shelved.is_empty() {
            self.by_key.remove(slot);
        }
        session.map(|(start, (end, content))| (Window { start, end }, born, content))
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

    /// The number of sessions, and their memory without what each `T` points to.
    pub fn resident_size(&self) -> StateSize {
        let each = size_of::<(Window, T)>() + size_of::<((Window, u64), usize)>();
        let bytes = self.by_key.resident_bytes() + self.resident * each;
        StateSize { rows: self.resident as u64, bytes: bytes as u64 }
    }

    /// How many sessions there are, resident or not.
    pub fn len(&self) -> u64 {
        self.paged_size().rows + self.resident as u64
    }

    pub fn paged_size(&self) -> StateSize {
        self.by_key.paged_size() + self.shelf.size()
    }

    #[inline(always)]
    fn has_paged(&self) -> bool {
        self.by_key.has_paged() || self.shelf.size().rows > 0
    }

    pub fn save(&mut self, pool: &T::Pool, tables: &mut OwnSaver) {
        tables.paged(CLOSING, &mut self.paged_closing);
        self.shelf.save(tables);
        self.by_key.save(pool, tables);
    }

    /// Until the save is done, a content may change only just after [`Self::enter`] gave it.
    pub fn begin_save(&mut self, tables: &mut OwnSaver) {
        tables.paged(CLOSING, &mut self.paged_closing);
        self.shelf.save(tables);
        self.by_key.begin_save(tables);
    }

    /// `soon` is given some contents a little before they are written.
    pub fn go_on_saving(
        &mut self,
        pool: &T::Pool,
        tables: &mut OwnSaver,
        budget: &mut isize,
        soon: impl Fn(&T),
    ) -> Flow {
        let soon =
            |own: &OfKey<T>| own.sessions.first().into_iter().for_each(|(_, it)| soon(&it.1));
        self.by_key.go_on_saving(pool, tables, budget, soon)
    }

    pub fn load(&mut self, pool: &mut T::Pool, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(CLOSING, &mut self.paged_closing)?;
        self.shelf.load(tables)?;
        self.by_key.load(pool, tables)?;
        self.by_key.in_use().into_iter().for_each(|slot| self.note_resident(slot));
        Ok(())
    }
}

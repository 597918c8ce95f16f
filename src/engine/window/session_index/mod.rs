//! Every key's sessions. Those of one key that overlap or touch are merged into one.

mod paging;

use std::cell::{Cell, RefCell};

use smallvec::SmallVec;

use super::closing::Closing;
use super::shelf::{Shelf, ShelfTables, Shelved};
use super::soonest::Soonest;
use super::timeline::Timeline;
use super::{BATCH_BYTES, BATCH_MEMBERS, Walk};
use crate::engine::codec::Unreadable;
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
            let first = closing.sorted.starting_at((after, u64::MAX)).next().map(|((it, _), _)| it);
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
        let mut near = Vec::with_capacity(slots.len());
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
                if !closing.is_sorted(window) {
                    closing.add(window, *born, slot, reminder);
                    break;
                }
                near.push(((window, *born), slot));
            }
        }
        near.sort_unstable_by_key(|(rank, _)| *rank);
        near.into_iter().for_each(|(rank, slot)| closing.sorted.insert(rank, slot));
        Some(())
    }

    /// Gives the content of a session that will soon close, and asks for what closing it will need.
    pub fn prefetch_closing(&self, then: impl FnOnce(&T)) {
        const AHEAD: usize = 4;
        if let Some((_, slot)) = self.closing.borrow().sorted.nth(AHEAD) {
            self.by_key.prefetch_removal(slot);
            if let Some((_, (_, content))) = self.by_key[slot].value.sessions.first() {
                then(content);
            }
        }
    }

    pub fn key(&self, slot: usize) -> &[u8] {
        &self.by_key[slot].key
    }

    pub fn born(&self, slot: usize) -> u64 {
        self.by_key[slot].born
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
        let from = closing.sorted.starting_at((window, 0));
        let start = into.len();
        into.extend(from.take_while(|((other, _), _)| *other == window).map(|(_, slot)| slot));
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
        self.first_resident().filter(|(window, _)| watermark.has_reached(window.end))?;
        let ((_, born), slot) = self.closing.get_mut().sorted.pop_first()?;
        self.remove_first(pool, slot, |window, _, content| (window, born, content))
    }

    /// The resident session that closes next, with its key's slot.
    #[inline]
    fn first_resident(&mut self) -> Option<(Window, usize)> {
        while self.closing.get_mut().sorted.is_empty() {
            self.sort_more(&mut self.closing.borrow_mut())?;
        }
        self.closing.get_mut().sorted.nth(0)
    }

    /// Removes a key's first session, which has left `closing`, and gives it to `then` with the key.
    #[inline(always)]
    fn remove_first<R>(
        &mut self,
        pool: &T::Pool,
        slot: usize,
        then: impl FnOnce(Window, &[u8], T) -> R,
    ) -> Option<R> {
        self.resident -= 1;
        self.by_key.before_change(pool, slot);
        let Slot { key, value: OfKey { sessions, shelved, .. }, .. } = &mut self.by_key[slot];
        let first = sessions.pop_first();
        let outcome =
            first.map(|(start, (end, content))| then(Window { start, end }, key, content));
        if sessions.is_empty() && shelved.is_empty() {
            self.by_key.remove(slot);
        }
        outcome
    }

    /// Removes the next few sessions that end after `passed` and by `watermark`, by window and then
    /// by key. It stops short of a window that many keys have, and does nothing once some are paged out.
    #[inline]
    pub fn take_closed(
        &mut self,
        pool: &T::Pool,
        (passed, watermark): (Watermark, Watermark),
        mut take: impl FnMut(Window, &[u8], T),
    ) {
        const FEW: usize = if cfg!(test) { 3 } else { 64 };
        let mut due = SmallVec::<[(Window, usize); 2 * FEW]>::new();
        while due.len() < FEW
            && !self.has_paged()
            && let Some((window, _)) = self.first_resident()
            && watermark.has_reached(window.end)
            && !passed.has_reached(window.end)
        {
            let (sorted, start) = (&mut self.closing.get_mut().sorted, due.len());
            let shares = |sorted: &Soonest, nth| sorted.nth(nth).is_some_and(|it| it.0 == window);
            if shares(sorted, 1) && shares(sorted, FEW) {
                break;
            }
            while shares(sorted, 0) {
                due.extend(sorted.pop_first().map(|(_, slot)| (window, slot)));
            }
            if due.len() > start + 1 {
                due[start..].sort_unstable_by_key(|(_, slot)| &self.by_key[*slot].key);
            }
        }
        due.iter().for_each(|(_, slot)| self.by_key.prefetch_removal(*slot));
        for (_, slot) in due {
            self.remove_first(pool, slot, &mut take);
        }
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

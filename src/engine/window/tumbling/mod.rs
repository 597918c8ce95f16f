//! Windows that share nothing. Their members come in the order in which the keys arrived.

mod dropping;
mod image;
mod leaving;
mod members;
mod paged;

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use self::members::Members;
use self::paged::{Entry, PagedGroups};
use super::{
    BATCH_BYTES, BATCH_MEMBERS, Member, Merges, PanedRows, ROWS_PER_PREFETCH, Walk, WindowStore,
};
use crate::engine::agenda::rows_worth;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::chunk::KeyColumn;
use crate::engine::codec::{Unreadable, Writer};
use crate::engine::keys::Key;
use crate::engine::operator::{Flow, Goes};
use crate::engine::ordered::{TableKey, take_number};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{StateSize, Window};
use crate::paged::Space;
use crate::time::Watermark;

/// The size of what is paged out, and then each resident window with its members.
const RESIDENT: TableName = TableName { name: "resident groups", version: 1 };

/// Nearly all events go to this many of the last windows.
const LATEST_WINDOWS: usize = 3;
/// Marks a member as one of the visitors.
const VISITOR: Member = 1 << (Member::BITS - 1);
/// What a walk's mark begins with.
const BY_ARRIVAL: u8 = 0;
const BY_IDENTITY: u8 = 1;

pub struct Tumbling {
    windows: BTreeMap<Window, Members>,
    /// The emptied table of the last window to go. The next one takes it, since new memory is slow.
    spare: Members,
    /// Copies of the paged groups in a walk's last batch. They are only read, and so not written again.
    visitors: Members,
    tables: PagedGroups,
    resident: StateSize,
    paged: StateSize,
    /// The identity from which the groups of the window that is expiring have yet to be closed.
    closed_until: TableKey,
    /// While a save is under way: what it has so far, and the windows that it may still lack.
    image: Writer,
    unsaved: Vec<Window>,
    /// The windows up to this one have had their turn in [`WindowStore::page_out_some`].
    swept: Option<Window>,
}

impl Tumbling {
    pub fn new(space: &Space) -> Self {
        let (windows, spare, visitors, resident, paged, closed_until) = Default::default();
        Self {
            windows,
            spare,
            visitors,
            tables: PagedGroups::new(space),
            resident,
            paged,
            closed_until,
            image: Writer::default(),
            unsaved: Vec::new(),
            swept: None,
        }
    }

    fn paged_size_of(&self, window: Window) -> StateSize {
        match self.windows.get(&window) {
            Some(members) => members.paged,
            None if self.paged.rows == 0 => StateSize::default(),
            None => self.tables.size_of(window),
        }
    }

    #[cold]
    fn open(&mut self, window: Window) {
        // Among many windows a new one is often far ahead, and would hold a large table for one key.
        let takes_spare = self.windows.len() < LATEST_WINDOWS;
        let mut members =
            if takes_spare { std::mem::take(&mut self.spare) } else { Members::default() };
        members.paged = self.paged_size_of(window);
        self.windows.insert(window, members);
    }

    /// Changes a resident window, and keeps the totals right.
    fn change<R>(
        &mut self,
        window: Window,
        change: impl FnOnce(&mut Members, &mut PagedGroups, &mut Writer) -> R,
    ) -> Option<R> {
        let members = self.windows.get_mut(&window)?;
        self.resident -= members.size;
        self.paged -= members.paged;
        let outcome = change(members, &mut self.tables, &mut self.image);
        (self.resident, self.paged) = (self.resident + members.size, self.paged + members.paged);
        Some(outcome)
    }

    fn take(&mut self, groups: &Groups, window: Window) -> Option<Members> {
        let mut members = self.windows.remove(&window)?;
        let _ = members.go_on_saving(groups, &mut self.image, &mut { isize::MAX });
        self.resident -= members.size;
        Some(members)
    }

    fn begin_leaving(&mut self, groups: &mut Groups, window: Window) {
        let _ = self.go_on_leaving(groups, window, &mut { isize::MAX });
        self.change(window, |members, _, image| {
            let _ = members.go_on_saving(groups, image, &mut { isize::MAX });
            members.begin_leaving();
        });
    }

    fn go_on_leaving(&mut self, groups: &mut Groups, window: Window, budget: &mut isize) -> Flow {
        self.change(window, |members, tables, _| {
            members.go_on_leaving((tables, window), groups, budget)
        })
        .unwrap_or(Flow::Done)
    }

    fn page_out_window(&mut self, groups: &mut Groups, window: Window) {
        self.begin_leaving(groups, window);
        let _ = self.go_on_leaving(groups, window, &mut { isize::MAX });
        self.take(groups, window);
    }

    fn dismiss_visitors(&mut self, groups: &mut Groups) {
        if !self.visitors.groups.is_empty() {
            groups.release(&self.visitors.groups);
            self.visitors = std::mem::take(&mut self.visitors).emptied();
        }
    }

    /// Frees what stored groups hold outside their entries. Tells whether any of them are left.
    fn close_some_paged(
        &mut self,
        groups: &mut Groups,
        window: Window,
        budget: &mut isize,
    ) -> bool {
        if self.paged_size_of(window).rows == 0 {
            return false;
        }
        self.page_out_window(groups, window);
        let mut next = None;
        self.tables.by_identity(window, &self.closed_until, |identity, entry| {
            if *budget < 0 {
                next = Some(TableKey::default().rest(identity));
            } else if let Some((_, group)) = entry.open(groups, identity) {
                groups.close(&[group]);
            }
            *budget -= 1 + rows_worth(entry.bytes());
            next.is_none()
        });
        next.map(|next| self.closed_until = next).is_some()
    }

    fn holder(&self, window: Window, member: Member) -> Option<(&Members, usize)> {
        let members = if member < VISITOR { self.windows.get(&window)? } else { &self.visitors };
        Some((members, member & !VISITOR))
    }

    /// Gives the number of the next member to arrive, unless that was all.
    fn by_arrival(
        &mut self,
        groups: &mut Groups,
        window: Window,
        from: u64,
        into: &mut Vec<Member>,
    ) -> Option<u64> {
        let (paged, resident) = (self.paged_size_of(window).rows, self.windows.get(&window));
        if let Some(nth) = from.checked_sub(paged) {
            let mut newcomers = resident?.newcomers(nth as usize);
            into.extend(newcomers.by_ref().take(BATCH_MEMBERS));
            return newcomers.next().map(|_| from + BATCH_MEMBERS as u64);
        }
        let (mut next, mut batch) = (from, Batch::new(&mut self.visitors, groups, into));
        self.tables.by_arrival(window, from, |identity| {
            match resident.and_then(|members| members.keys.find(identity)) {
                Some(number) => batch.members.push(number),
                None => {
                    self.tables.get(window, identity).iter().for_each(|it| batch.add(identity, it))
                }
            }
            next += 1;
            batch.has_room()
        });
        (next > from).then_some(next)
    }

    /// Gives the next identity, unless that was all.
    fn by_identity(
        &mut self,
        groups: &mut Groups,
        window: Window,
        from: &[u8],
        into: &mut Vec<Member>,
    ) -> Option<TableKey> {
        self.page_out_window(groups, window);
        let (mut next, mut batch) = (None, Batch::new(&mut self.visitors, groups, into));
        self.tables.by_identity(window, from, |identity, entry| {
            match batch.has_room() {
                true => batch.add(identity, &entry),
                false => next = Some(TableKey::default().rest(&[BY_IDENTITY]).rest(identity)),
            }
            next.is_none()
        });
        next
    }
}

/// The members that a walk is given at once.
struct Batch<'a> {
    visitors: &'a mut Members,
    groups: &'a mut Groups,
    members: &'a mut Vec<Member>,
    earlier: usize,
    bytes: u64,
}

impl<'a> Batch<'a> {
    fn new(
        visitors: &'a mut Members,
        groups: &'a mut Groups,
        members: &'a mut Vec<Member>,
    ) -> Self {
        Self { visitors, groups, earlier: members.len(), members, bytes: 0 }
    }

    fn has_room(&self) -> bool {
        self.members.len() - self.earlier < BATCH_MEMBERS && self.bytes < BATCH_BYTES
    }

    fn add(&mut self, identity: &[u8], entry: &Entry) {
        let Some((key, group)) = entry.open(self.groups, identity) else { return };
        let number = self.visitors.number_of(Key::new(key), &mut StateSize::default(), || group);
        self.members.push(VISITOR | number);
        self.bytes += entry.bytes() as u64;
    }
}

impl WindowStore for Tumbling {
    const KEEPS_GROUPS: bool = true;

    #[inline(always)]
    fn enter(
        &mut self,
        groups: &mut Groups,
        key: Key,
        span: Window,
        gone: Watermark,
        _: &mut Merges,
    ) -> Option<(Window, GroupId)> {
        if gone.has_reached(span.end) {
            return None;
        }
        let members = match self.windows.get_mut(&span) {
            Some(members) => members,
            None => {
                self.open(span);
                self.windows.get_mut(&span)?
            }
        };
        Some((span, members.enter((&self.tables, span), key, groups, &mut self.resident)))
    }

    /// A window at a time, since they share nothing.
    fn enter_all(
        &mut self,
        groups: &mut Groups,
        keys: &KeyColumn,
        rows: &PanedRows,
        entered: &mut Vec<(u32, GroupId)>,
    ) {
        let (earlier, mut own) = (entered.len(), Vec::new());
        entered.extend(rows.rows().map(|row| (row as u32, GroupId::default())));
        let entered = &mut entered[earlier..];
        for (place, &window) in rows.panes.iter().enumerate() {
            rows.select(place, &mut own);
            if !own.is_empty() && !self.windows.contains_key(&window) {
                self.open(window);
            }
            let Some(members) = self.windows.get_mut(&window) else { continue };
            for some in own.chunks(ROWS_PER_PREFETCH) {
                members.prefetch(some.iter().map(|row| keys.get(*row)));
                for &row in some {
                    entered[row - rows.first].1 = members.enter(
                        (&self.tables, window),
                        keys.get(row),
                        groups,
                        &mut self.resident,
                    );
                }
            }
        }
    }

    fn prefetch(&self, keys: &KeyColumn, rows: Range<usize>) {
        // The one before the last is wanted only while the last is still small.
        let largest = self.windows.values().rev().take(2).max_by_key(|it| it.groups.len());
        largest.into_iter().for_each(|it| it.prefetch(rows.clone().map(|row| keys.get(row))));
    }

    fn next_window(&self, after: Window) -> Option<Window> {
        let resident = self.windows.range((Bound::Excluded(after), Bound::Unbounded)).next();
        let paged = (self.paged.rows > 0).then(|| self.tables.next_window(after)).flatten();
        resident.map(|(window, _)| *window).into_iter().chain(paged).min()
    }

    fn members(
        &mut self,
        groups: &mut Groups,
        window: Window,
        walk: &mut Walk,
        into: &mut Vec<Member>,
    ) {
        self.dismiss_visitors(groups);
        let _ = self.go_on_leaving(groups, window, &mut { isize::MAX });
        let next = match walk.next.split_first() {
            Some((&BY_IDENTITY, from)) => self.by_identity(groups, window, from, into),
            None if walk.is_in_any_order && self.paged_size_of(window).rows > 0 => {
                self.by_identity(groups, window, &[], into)
            }
            mark => {
                let from = mark.and_then(|(_, mut from)| take_number(&mut from)).unwrap_or(0);
                let next = self.by_arrival(groups, window, from, into);
                next.map(|next| TableKey::default().rest(&[BY_ARRIVAL]).number(next))
            }
        };
        walk.go_on_at(next.as_deref());
    }

    fn member(&mut self, groups: &mut Groups, window: Window, key: &[u8]) -> Option<Member> {
        if !self.windows.contains_key(&window) && self.paged_size_of(window).rows > 0 {
            self.open(window);
        }
        let members = self.windows.get_mut(&window)?;
        members.page_in((&self.tables, window), Key::new(key), groups, &mut self.resident)
    }

    #[inline]
    fn key(&self, window: Window, member: Member) -> &[u8] {
        self.holder(window, member).map_or(&[], |(members, number)| members.keys.key(number))
    }

    #[inline]
    fn group(&mut self, _: &mut Groups, window: Window, member: Member) -> Option<GroupId> {
        self.holder(window, member)
            .and_then(|(members, number)| members.groups.get(number).copied())
    }

    fn expire(&mut self, groups: &mut Groups, gone: Watermark, budget: &mut isize) -> Flow {
        self.dismiss_visitors(groups);
        let all = Window::bound(Watermark::Unknown);
        while let Some(window) = self.next_window(all).filter(|it| gone.has_reached(it.end)) {
            if *budget <= 0 {
                return Flow::Paused;
            }
            *budget -= 1;
            if groups.has_outlying() && self.close_some_paged(groups, window, budget) {
                continue;
            }
            let _ = self.go_on_leaving(groups, window, &mut { isize::MAX });
            let paged = self.paged_size_of(window);
            if self.paged.rows > 0 {
                self.paged -= paged;
                self.tables.drop_through(window);
            }
            self.closed_until = TableKey::default();
            let members = self.take(groups, window).unwrap_or_default();
            groups.close(&members.groups);
            self.spare =
                if self.windows.is_empty() { Members::default() } else { members.emptied() };
        }
        Flow::Done
    }

    fn page_out(&mut self, groups: &mut Groups) {
        self.dismiss_visitors(groups);
        (self.spare, self.swept) = Default::default();
        while let Some(&window) = self.windows.keys().next() {
            self.page_out_window(groups, window);
        }
    }

    fn page_out_some(&mut self, groups: &mut Groups, budget: &mut isize) -> Flow {
        while *budget > 0 {
            if let Some(window) = self.swept {
                if self.go_on_leaving(groups, window, budget) == Flow::Paused {
                    break;
                } else if self.windows.get(&window).is_some_and(|it| it.groups.is_empty()) {
                    self.take(groups, window);
                }
            }
            let after = self.swept.map_or(Bound::Unbounded, Bound::Excluded);
            self.swept =
                self.windows.range((after, Bound::Unbounded)).next().map(|(next, _)| *next);
            let Some(window) = self.swept else { return Flow::Done };
            self.begin_leaving(groups, window);
        }
        Flow::Paused
    }

    fn drop_keys(&mut self, groups: &mut Groups, goes: Goes, space: &Space) -> bool {
        self.copy_without(groups, goes, space);
        true
    }

    fn resident_size(&self) -> StateSize {
        let windows = self.windows.len() * 2 * size_of::<(Window, Members)>();
        self.resident + StateSize { rows: 0, bytes: windows as u64 }
    }

    fn paged_size(&self) -> StateSize {
        self.paged
    }

    fn begin_save(&mut self, groups: &mut Groups, tables: &mut OwnSaver) {
        if let Some(window) = self.swept {
            let _ = self.go_on_leaving(groups, window, &mut { isize::MAX });
        }
        self.tables.save(tables);
        self.image.put(&(self.paged, self.windows.len()));
        for (&window, members) in &mut self.windows {
            members.begin_save(window, groups, &mut self.image);
            self.unsaved.extend(members.image.as_ref().map(|_| window));
        }
    }

    fn go_on_saving(&mut self, groups: &Groups, tables: &mut OwnSaver, budget: &mut isize) -> Flow {
        while let Some(window) = self.unsaved.last() {
            let members = self.windows.get_mut(window);
            if members
                .is_some_and(|it| it.go_on_saving(groups, &mut self.image, budget) == Flow::Paused)
            {
                return Flow::Paused;
            }
            self.unsaved.pop();
        }
        *tables.table(RESIDENT) = std::mem::take(&mut self.image);
        Flow::Done
    }

    fn load(&mut self, groups: &mut Groups, tables: &mut Loader) -> Result<(), Unreadable> {
        self.tables.load(tables)?;
        tables.table(RESIDENT, |reader| {
            self.paged = reader.take()?;
            for _ in 0..reader.take_count()? {
                let (window, members) = (Window::load(reader)?, Members::load(groups, reader)?);
                self.resident = self.resident + members.size;
                self.windows.insert(window, members);
            }
            Ok(())
        })
    }
}

//! The groups of session windows.

use std::ops::Range;

use super::session_index::SessionIndex;
use super::{Closed, Member, Merges, Walk, WindowStore};
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::chunk::KeyColumn;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keys::Key;
use crate::engine::operator::Flow;
use crate::engine::slots::Pageable;
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::{StateSize, Window};
use crate::paged::Space;
use crate::time::Watermark;

/// A session has no group only while it is being made.
pub struct Sessions(SessionIndex<Option<GroupId>>);

impl Pageable for Option<GroupId> {
    type Pool = Groups;

    fn write(&self, groups: &Groups, writer: &mut Writer) {
        self.iter().for_each(|group| groups.save(*group, writer));
    }

    fn read(groups: &mut Groups, reader: &mut Reader) -> Result<Self, Unreadable> {
        groups.load(reader).map(Some)
    }

    fn release(self, groups: &mut Groups) {
        groups.release(self.as_slice());
    }
}

impl Sessions {
    pub fn new(space: &Space) -> Self {
        Self(SessionIndex::new(space))
    }
}

impl WindowStore for Sessions {
    #[inline(always)]
    fn enter(
        &mut self,
        groups: &mut Groups,
        key: Key,
        span: Window,
        gone: Watermark,
        merges: &mut Merges,
    ) -> Option<(Window, GroupId)> {
        let absorb = |_: &mut _, later| merges.groups.extend(later);
        let (window, group) = self.0.enter(groups, key, span, gone, &mut merges.windows, absorb)?;
        Some((window, *group.get_or_insert_with(|| groups.open())))
    }

    fn take_closed(
        &mut self,
        groups: &Groups,
        passed: Watermark,
        watermark: Watermark,
        into: &mut Closed,
    ) {
        self.0.take_closed(groups, (passed, watermark), |window, key, group| {
            if let Some(group) = group {
                into.windows.push(window);
                into.keys.push(key);
                into.groups.push(group);
            }
        });
    }

    fn prefetch(&self, keys: &KeyColumn, rows: Range<usize>) {
        self.0.prefetch(rows.map(|row| keys.get(row)));
    }

    fn next_window(&self, after: Window) -> Option<Window> {
        self.0.next_window(after)
    }

    fn members(
        &mut self,
        groups: &mut Groups,
        window: Window,
        walk: &mut Walk,
        into: &mut Vec<Member>,
    ) {
        if self.0.paged_size().rows > 0 {
            self.make_room(groups);
        }
        self.0.slots(groups, window, walk, into);
    }

    fn member(&mut self, groups: &mut Groups, _: Window, key: &[u8]) -> Option<Member> {
        self.0.slot_of(groups, Key::new(key))
    }

    fn key(&self, _: Window, member: Member) -> &[u8] {
        self.0.key(member)
    }

    fn group(&mut self, groups: &mut Groups, window: Window, member: Member) -> Option<GroupId> {
        *self.0.in_slot(groups, member, window.start).filter(|(held, _)| *held == window)?.1
    }

    fn expire(&mut self, groups: &mut Groups, gone: Watermark, budget: &mut isize) -> Flow {
        while let Some((_, _, group)) = self.0.pop_reached(groups, gone) {
            groups.close(group.as_slice());
            self.0.prefetch_closing(|soon| groups.prefetch(soon.as_slice()));
            *budget -= 1;
            if *budget <= 0 {
                self.make_room(groups);
                return Flow::Paused;
            }
        }
        Flow::Done
    }

    fn page_out(&mut self, groups: &mut Groups) {
        self.0.page_out(groups);
    }

    fn page_out_some(&mut self, groups: &mut Groups, budget: &mut isize) -> Flow {
        self.0.page_out_some(groups, budget)
    }

    fn resident_size(&self) -> StateSize {
        self.0.resident_size()
    }

    fn paged_size(&self) -> StateSize {
        self.0.paged_size()
    }

    fn begin_save(&mut self, _: &mut Groups, tables: &mut OwnSaver) {
        self.0.begin_save(tables);
    }

    fn go_on_saving(&mut self, groups: &Groups, tables: &mut OwnSaver, budget: &mut isize) -> Flow {
        self.0.go_on_saving(groups, tables, budget, |soon| groups.prefetch(soon.as_slice()))
    }

    fn load(&mut self, groups: &mut Groups, tables: &mut Loader) -> Result<(), Unreadable> {
        self.0.load(groups, tables)
    }
}

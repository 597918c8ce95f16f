//! The groups of session windows.

use std::ops::Range;

use super::session_index::SessionIndex;
use super::{Member, Merges, WindowStore};
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::chunk::KeyColumn;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::StoredKeys;
use crate::engine::keys::Key;
use crate::engine::{StateSize, Window};
use crate::time::Watermark;

/// A session has no group only while it is being made.
#[derive(Default)]
pub struct Sessions(SessionIndex<Option<GroupId>>);

#[inline(always)]
fn enter(
    index: &mut SessionIndex<Option<GroupId>>,
    groups: &mut Groups,
    key: Key,
    span: Window,
    gone: Watermark,
    merges: &mut Merges,
) -> Option<(Window, GroupId)> {
    let absorb = |_: &mut _, later| merges.groups.extend(later);
    let (window, group) = index.enter(key, span, gone, &mut merges.windows, absorb)?;
    Some((window, *group.get_or_insert_with(|| groups.open())))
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
        enter(&mut self.0, groups, key, span, gone, merges)
    }

    fn prefetch(&self, keys: &KeyColumn, rows: Range<usize>) {
        self.0.prefetch(rows.map(|row| keys.get(row)));
    }

    fn next_window(&self, after: Window) -> Option<Window> {
        self.0.next_window(after)
    }

    fn members(&self, window: Window, into: &mut Vec<Member>) {
        self.0.slots(window, into);
    }

    fn member(&self, _: Window, key: &[u8]) -> Option<Member> {
        self.0.slot_of(key)
    }

    fn key(&self, _: Window, member: Member) -> &[u8] {
        self.0.key(member)
    }

    fn group(&mut self, _: &mut Groups, window: Window, member: Member) -> Option<GroupId> {
        self.0.in_slot(member, window.start).filter(|(held, _)| *held == window)?.1
    }

    fn expire(&mut self, groups: &mut Groups, gone: Watermark) {
        while let Some((_, group)) = self.0.pop_reached(gone) {
            groups.close(group.as_slice());
            self.0.prefetch_closing(|soon| groups.prefetch(soon.as_slice()));
        }
    }

    fn size(&self) -> StateSize {
        self.0.size()
    }

    fn save(&self, groups: &Groups, writer: &mut Writer) {
        self.0.save(
            writer,
            |soon| groups.prefetch(soon.as_slice()),
            |group, writer| group.iter().for_each(|group| groups.save(*group, writer)),
        );
    }

    fn load(
        &mut self,
        groups: &mut Groups,
        keys: StoredKeys,
        reader: &mut Reader,
    ) -> Result<(), Unreadable> {
        self.0.load(reader, keys, |index, key, window, reader| {
            let mut merges = Merges::default();
            let entered = enter(index, groups, key, window, Watermark::Unknown, &mut merges);
            let (_, group) = entered.ok_or(Unreadable)?;
            merges.groups.push(groups.load(reader)?);
            merges.groups.into_iter().for_each(|other| groups.absorb(group, other));
            Ok(())
        })
    }
}

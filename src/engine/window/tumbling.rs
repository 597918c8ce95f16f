//! Windows that share nothing: each is a flat table, freed in one piece.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use super::{Member, Merges, WindowStore};
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::chunk::KeyColumn;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::StoredKeys;
use crate::engine::keys::{Key, KeySet, clear_for_reuse};
use crate::engine::{StateSize, Window};
use crate::time::Watermark;
use crate::unchecked::prefetch;

/// A window with this many groups is worth a checkpoint part of its own.
const GROUPS_FOR_OWN_PART: usize = 256;
/// Nearly all events go to this many of the last windows.
const LATEST_WINDOWS: usize = 3;

#[derive(Default)]
pub struct Tumbling {
    windows: BTreeMap<Window, Members>,
    /// The emptied table of the last window to go. The next one takes it, since new memory is slow.
    spare: Members,
    size: StateSize,
}

#[derive(Default)]
struct Members {
    keys: KeySet,
    /// By the number of their key.
    groups: Vec<GroupId>,
    bytes: usize,
}

impl Members {
    #[inline(always)]
    fn group_of(&mut self, key: Key, groups: &mut Groups, size: &mut StateSize) -> GroupId {
        let (number, is_new) = self.keys.insert_hashed(key);
        if is_new {
            let bytes = KeySet::bytes_for(key.bytes) + size_of::<GroupId>();
            self.groups.push(groups.open());
            self.bytes += bytes;
            size.add(1, bytes);
        }
        self.groups[number]
    }
}

impl WindowStore for Tumbling {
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
        // Among many windows a new one is often far ahead, and would hold a large table for one key.
        let takes_spare = self.windows.len() < LATEST_WINDOWS;
        let members = match self.windows.get_mut(&span) {
            Some(members) => members,
            None if takes_spare => {
                self.windows.entry(span).or_insert(std::mem::take(&mut self.spare))
            }
            None => self.windows.entry(span).or_default(),
        };
        Some((span, members.group_of(key, groups, &mut self.size)))
    }

    fn prefetch(&self, keys: &KeyColumn, rows: Range<usize>) {
        // The one before the last is wanted only while the last is still small.
        let largest = self.windows.values().rev().take(2).max_by_key(|it| it.groups.len());
        if let Some(Members { keys: held, groups, .. }) = largest {
            held.prefetch(rows.map(|row| keys.get(row)), |number| prefetch(&groups[number]));
        }
    }

    fn next_window(&self, after: Window) -> Option<Window> {
        self.windows.range((Bound::Excluded(after), Bound::Unbounded)).next().map(|entry| *entry.0)
    }

    fn members(&self, window: Window, into: &mut Vec<Member>) {
        into.extend(0..self.windows.get(&window).map_or(0, |members| members.keys.len()));
    }

    fn member(&self, window: Window, key: &[u8]) -> Option<Member> {
        self.windows.get(&window)?.keys.find(key)
    }

    #[inline]
    fn key(&self, window: Window, member: Member) -> &[u8] {
        self.windows.get(&window).map_or(&[], |members| members.keys.key(member))
    }

    #[inline]
    fn group(&mut self, _: &mut Groups, window: Window, member: Member) -> Option<GroupId> {
        self.windows.get(&window)?.groups.get(member).copied()
    }

    fn expire(&mut self, groups: &mut Groups, gone: Watermark) {
        while let Some(first) = self.windows.first_entry()
            && gone.has_reached(first.key().end)
        {
            let mut members = first.remove();
            self.size.remove(members.keys.len(), std::mem::take(&mut members.bytes));
            groups.close(&members.groups);
            if self.windows.is_empty() {
                self.spare = Members::default();
            } else {
                members.keys.clear();
                clear_for_reuse(&mut members.groups);
                self.spare = members;
            }
        }
    }

    fn size(&self) -> StateSize {
        self.size
    }

    fn save(&self, groups: &Groups, writer: &mut Writer) {
        writer.put(&self.windows.len());
        for (window, members) in &self.windows {
            let has_own_part = members.keys.len() >= GROUPS_FOR_OWN_PART;
            writer.put(&(window, members.keys.len()));
            if has_own_part {
                writer.cut();
            }
            for (key, group) in members.keys.iter().zip(&members.groups) {
                writer.put_bytes(key);
                groups.save(*group, writer);
                writer.cut_if_large();
            }
            if has_own_part {
                writer.cut();
            }
        }
    }

    fn load(
        &mut self,
        groups: &mut Groups,
        keys: StoredKeys,
        reader: &mut Reader,
    ) -> Result<(), Unreadable> {
        for _ in 0..reader.take_count()? {
            let members = self.windows.entry(Window::load(reader)?).or_default();
            for _ in 0..reader.take_count()? {
                let key = keys.take(reader, |key| members.keys.find(key).is_some())?;
                let group = members.group_of(Key::new(&key), groups, &mut self.size);
                let loaded = groups.load(reader)?;
                groups.absorb(group, loaded);
            }
        }
        Ok(())
    }
}

//! The resident groups of one tumbling window: a flat table, freed in one piece.

use super::paged::PagedGroups;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::keying::identity;
use crate::engine::keys::{Key, KeySet, clear_for_reuse};
use crate::engine::{StateSize, Window};

/// A window with this many groups is worth a checkpoint part of its own.
const GROUPS_FOR_OWN_PART: usize = 256;

#[derive(Default)]
pub struct Members {
    pub keys: KeySet,
    /// By the number of their key.
    pub groups: Vec<GroupId>,
    /// Its rows are the members that the tables lack.
    pub size: StateSize,
    /// What the tables have of the window, and how many of those bytes are stale.
    pub paged: StateSize,
    stale_bytes: u64,
    /// If they have any of it: the numbers of the members that they lack.
    newcomers: Vec<usize>,
}

impl Members {
    /// Gives the member's number. It is added if the key is new.
    #[inline(always)]
    pub fn number_of(
        &mut self,
        key: Key,
        total: &mut StateSize,
        group: impl FnOnce() -> GroupId,
    ) -> usize {
        let (number, is_new) = self.keys.insert_hashed(key);
        if is_new {
            let bytes = KeySet::bytes_for(key.bytes) + size_of::<GroupId>();
            self.groups.push(group());
            self.size.add(1, bytes);
            total.add(1, bytes);
        }
        number
    }

    /// The member's number, if it is resident or in the tables.
    pub fn page_in(
        &mut self,
        (tables, window): (&PagedGroups, Window),
        key: Key,
        groups: &mut Groups,
        total: &mut StateSize,
    ) -> Option<usize> {
        if let found @ Some(_) = self.keys.find_hashed(key) {
            return found;
        }
        let entry = (self.paged.rows > 0).then(|| tables.get(window, identity(key.bytes)))??;
        let (bytes, group) = entry.open(groups, identity(key.bytes))?;
        let number = self.number_of(Key { bytes, ..key }, total, || group);
        self.stale_bytes = self.stale_bytes.saturating_add(entry.bytes() as u64);
        self.size.remove(1, 0);
        total.remove(1, 0);
        Some(number)
    }

    /// As [`Self::number_of`], for a window that has groups in the tables.
    #[inline(never)]
    pub fn page_in_or_add(
        &mut self,
        tables: (&PagedGroups, Window),
        key: Key,
        groups: &mut Groups,
        total: &mut StateSize,
    ) -> usize {
        self.page_in(tables, key, groups, total).unwrap_or_else(|| {
            self.newcomers.push(self.groups.len());
            self.number_of(key, total, || groups.open())
        })
    }

    /// The members that the tables lack, in the order of arrival, from that one of them on.
    pub fn newcomers(&self, from: usize) -> impl Iterator<Item = usize> {
        let count = if self.paged.rows == 0 { self.groups.len() } else { self.newcomers.len() };
        (from..count).map(|nth| self.newcomers.get(nth).copied().unwrap_or(nth))
    }

    /// Gives what the tables then have of the window.
    pub fn page_out(
        self,
        tables: &mut PagedGroups,
        window: Window,
        groups: &mut Groups,
    ) -> StateSize {
        let mut paged =
            StateSize { bytes: self.paged.bytes.saturating_sub(self.stale_bytes), ..self.paged };
        for number in self.newcomers(0) {
            tables.put_arrival(window, paged.rows, self.keys.key(number));
            paged.add(1, self.keys.key(number).len());
        }
        for (key, group) in self.keys.iter().zip(&self.groups) {
            paged.add(0, tables.put(window, key, groups, *group));
        }
        groups.release(&self.groups);
        tables.set_size(window, paged);
        paged
    }

    /// With room for about as many members as it had.
    pub fn emptied(self) -> Self {
        let Self { mut keys, mut groups, .. } = self;
        keys.clear();
        clear_for_reuse(&mut groups);
        Self { keys, groups, ..Self::default() }
    }

    pub fn save(&self, groups: &Groups, writer: &mut Writer) {
        let has_own_part = self.keys.len() >= GROUPS_FOR_OWN_PART;
        writer.put(&(self.paged, self.stale_bytes, &self.newcomers, self.keys.len()));
        if has_own_part {
            writer.cut();
        }
        for (key, group) in self.keys.iter().zip(&self.groups) {
            writer.put_bytes(key);
            groups.save(*group, writer);
            writer.cut_if_large();
        }
        if has_own_part {
            writer.cut();
        }
    }

    pub fn load(groups: &mut Groups, reader: &mut Reader) -> Result<Self, Unreadable> {
        let mut members = Self::default();
        (members.paged, members.stale_bytes, members.newcomers) = reader.take()?;
        for _ in 0..reader.take_count()? {
            let (key, group) = (Key::new(reader.take_bytes()?), groups.load(reader)?);
            members.number_of(key, &mut StateSize::default(), || group);
        }
        members.size.rows = members.newcomers(0).count() as u64;
        require(members.newcomers.iter().all(|it| *it < members.groups.len())).map(|()| members)
    }
}

//! The resident groups of one tumbling window: a flat table, freed in one piece.

use super::image::Image;
use super::leaving::Leaving;
use super::paged::PagedGroups;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::keying::identity;
use crate::engine::keys::{Key, KeySet, clear_for_reuse};
use crate::engine::operator::Flow;
use crate::engine::{StateSize, Window};
use crate::unchecked::prefetch;

/// A window with this many groups is worth a checkpoint part of its own.
const GROUPS_FOR_OWN_PART: usize = if cfg!(test) { 3 } else { 256 };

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
    /// Earlier members, which count as paged out already.
    leaving: Option<Box<Leaving>>,
    pub image: Option<Box<Image>>,
}

impl Members {
    /// The group of a key that is about to take a row.
    #[inline(always)]
    pub fn enter(
        &mut self,
        tables: (&PagedGroups, Window),
        key: Key,
        groups: &mut Groups,
        total: &mut StateSize,
    ) -> GroupId {
        let number = match self.paged.rows {
            0 => self.number_of(key, total, || groups.open()),
            _ => self.page_in_or_add(tables, key, groups, total),
        };
        if let Some(image) = &mut self.image {
            image.before_change(groups, number, self.groups[number]);
        }
        self.groups[number]
    }

    #[inline]
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = Key<'a>> + Clone) {
        self.keys.prefetch(keys, |number| prefetch(&self.groups[number]));
    }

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
        let recalled = self.leaving.as_mut().and_then(|leaving| leaving.recall(key));
        let number = if let Some((bytes, group)) = recalled.map(|(it, group)| (it.to_vec(), group))
        {
            self.number_of(Key { bytes: &bytes, ..key }, total, || group)
        } else {
            let entry =
                (self.paged.rows > 0).then(|| tables.get(window, identity(key.bytes)))??;
            let (bytes, group) = entry.open(groups, identity(key.bytes))?;
            self.stale_bytes = self.stale_bytes.saturating_add(entry.bytes() as u64);
            self.number_of(Key { bytes, ..key }, total, || group)
        };
        self.size.remove(1, 0);
        total.remove(1, 0);
        Some(number)
    }

    /// As [`Self::number_of`], for a window that has groups in the tables.
    #[inline(never)]
    fn page_in_or_add(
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

    /// Has all members count as paged out. None may be leaving already, or due in an image.
    pub fn begin_leaving(&mut self) {
        let Self { keys, groups, size, mut paged, stale_bytes, mut newcomers, .. } =
            std::mem::take(self);
        newcomers.reverse();
        let (arrived, is_recalled, bytes) =
            (paged.rows, vec![false; groups.len()], size.bytes as usize);
        let newcomers = (arrived > 0).then_some(newcomers);
        paged.remove(0, stale_bytes as usize);
        paged.add(size.rows as usize, 0);
        let leaving = Leaving { keys, groups, is_recalled, newcomers, arrived, next: 0, bytes };
        let (size, leaving) = (StateSize { rows: 0, ..size }, Some(Box::new(leaving)));
        *self = Self { size, paged, leaving, ..Self::default() };
    }

    pub fn go_on_leaving(
        &mut self,
        (tables, window): (&mut PagedGroups, Window),
        groups: &mut Groups,
        budget: &mut isize,
    ) -> Flow {
        let Some(leaving) = &mut self.leaving else { return Flow::Done };
        let flow = leaving.go_on((tables, window), groups, &mut self.paged, budget);
        if let Some(left) = self.leaving.take_if(|_| flow == Flow::Done) {
            self.size.remove(0, left.bytes);
            tables.set_size(window, self.paged);
        }
        flow
    }

    /// With room for about as many members as it had.
    pub fn emptied(self) -> Self {
        let Self { mut keys, mut groups, .. } = self;
        keys.clear();
        clear_for_reuse(&mut groups);
        Self { keys, groups, ..Self::default() }
    }

    /// A small window is written at once. None of its members may be leaving.
    pub fn begin_save(&mut self, window: Window, groups: &Groups, shared: &mut Writer) {
        let is_large = self.keys.len() >= GROUPS_FOR_OWN_PART;
        let mut writer = if is_large { Writer::default() } else { std::mem::take(shared) };
        writer.put(&(window, self.paged, self.stale_bytes, &self.newcomers, self.keys.len()));
        let mut image = Image::new(writer, self.keys.len());
        if is_large {
            image.writer.cut();
            self.image = Some(Box::new(image));
        } else {
            let _ = image.write(groups, (&self.keys, &self.groups), &mut { isize::MAX });
            *shared = image.writer;
        }
    }

    /// Appends its image to `shared` once that is whole.
    pub fn go_on_saving(
        &mut self,
        groups: &Groups,
        shared: &mut Writer,
        budget: &mut isize,
    ) -> Flow {
        let Some(image) = &mut self.image else { return Flow::Done };
        let flow = image.write(groups, (&self.keys, &self.groups), budget);
        self.image
            .take_if(|_| flow == Flow::Done)
            .into_iter()
            .for_each(|it| shared.append(it.writer));
        flow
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

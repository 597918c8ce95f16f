//! A timeline of which any part may be on a shelf. Each item is there or resident, never both.

use std::ops::Range;

use super::shelf::{Lane, Shelf, Shelved};
use super::timeline::Timeline;
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::slots::Pageable;
use crate::engine::watermark::earliest;
use crate::time::Timestamp;

#[derive(Default)]
pub struct LongTimeline<T> {
    pub resident: Timeline<T>,
    pub shelved: Shelved,
}

impl<T: Pageable + Copy> LongTimeline<T> {
    #[inline]
    pub fn first_start(&self) -> Option<Timestamp> {
        earliest(self.resident.first().map(|(start, _)| start), self.shelved.first())
    }

    /// Exact while only the first item is ever removed.
    pub fn last_start(&self) -> Option<Timestamp> {
        self.resident.iter().next_back().map(|(start, _)| start).max(self.shelved.last())
    }

    /// Makes the item resident, if there is one.
    #[inline(always)]
    pub fn get(&mut self, shelf: &mut Shelf, pool: &mut T::Pool, start: Timestamp) -> Option<T> {
        match self.resident.up_to(start) {
            Some((found, item)) if found == start => Some(*item),
            _ if self.shelved.is_empty() => None,
            _ => self.bring(shelf, pool, start),
        }
    }

    fn bring(&mut self, shelf: &mut Shelf, pool: &mut T::Pool, start: Timestamp) -> Option<T> {
        self.take_shelved(shelf, pool, start).map(|item| *self.resident.insert(start, item))
    }

    fn take_shelved(&mut self, shelf: &mut Shelf, pool: &mut T::Pool, at: Timestamp) -> Option<T> {
        T::read(pool, &mut Reader::new([&*self.shelved.take(shelf, at)?])).ok()
    }

    #[inline]
    pub fn remove(&mut self, shelf: &mut Shelf, pool: &mut T::Pool, at: Timestamp) -> Option<T> {
        let resident = self.resident.remove(at);
        if self.shelved.is_empty() {
            resident
        } else {
            resident.or_else(|| self.take_shelved(shelf, pool, at))
        }
    }

    /// Makes so many items with those starts resident, or all if there are fewer.
    #[inline]
    pub fn bring_some(
        &mut self,
        shelf: &mut Shelf,
        pool: &mut T::Pool,
        starts: Range<Timestamp>,
        count: usize,
    ) {
        if self.shelved.is_empty() {
            return;
        }
        let (held, mut found) = (self.resident.range(starts.clone()).take(count).count(), vec![]);
        if held < count {
            self.shelved.scan(shelf, starts, |start, _| {
                found.push(start);
                held + found.len() < count
            });
        }
        found.into_iter().for_each(|start| _ = self.bring(shelf, pool, start));
    }

    pub fn starts(&self, shelf: &Shelf, starts: Range<Timestamp>) -> Vec<Timestamp> {
        let mut found = Vec::from_iter(self.resident.range(starts.clone()).map(|(start, _)| start));
        self.shelved.scan(shelf, starts, |start, _| {
            found.push(start);
            true
        });
        found.sort_unstable();
        found
    }

    /// In order, with whether the item is a copy, which `then` must release.
    #[inline]
    fn visit(
        &self,
        shelf: &Shelf,
        pool: &mut T::Pool,
        starts: Range<Timestamp>,
        mut then: impl FnMut(&mut T::Pool, (Timestamp, T, bool)),
    ) {
        let mut resident = self.resident.range(starts.clone()).peekable();
        self.shelved.scan(shelf, starts, |start, stored| {
            while let Some((start, item)) = resident.next_if(|(earlier, _)| *earlier < start) {
                then(pool, (start, *item, false));
            }
            let copy = T::read(pool, &mut Reader::new([stored]));
            copy.map(|copy| then(pool, (start, copy, true))).is_ok()
        });
        resident.for_each(|(start, item)| then(pool, (start, *item, false)));
    }

    /// It leaves each item where it is.
    #[inline]
    pub fn for_each(
        &self,
        shelf: &Shelf,
        pool: &mut T::Pool,
        starts: Range<Timestamp>,
        mut then: impl FnMut(&mut T::Pool, Timestamp, T),
    ) {
        if self.shelved.is_empty() {
            return self.resident.range(starts).for_each(|(start, item)| then(pool, start, *item));
        }
        self.visit(shelf, pool, starts, |pool, item| lend(pool, item, &mut then));
    }

    /// From the last to the first. Meanwhile they are all in memory.
    #[inline]
    pub fn for_each_back(
        &self,
        shelf: &Shelf,
        pool: &mut T::Pool,
        starts: Range<Timestamp>,
        mut then: impl FnMut(&mut T::Pool, Timestamp, T),
    ) {
        if self.shelved.is_empty() {
            let items = self.resident.range(starts).rev();
            return items.for_each(|(start, item)| then(pool, start, *item));
        }
        let mut items = Vec::new();
        self.visit(shelf, pool, starts, |_, item| items.push(item));
        items.into_iter().rev().for_each(|item| lend(pool, item, &mut then));
    }

    pub fn shelve(&mut self, shelf: &mut Shelf, pool: &mut T::Pool, lane: Lane) {
        self.shelve_first((shelf, pool), lane, usize::MAX);
        self.resident = Timeline::default();
    }

    pub fn shelve_first(
        &mut self,
        (shelf, pool): (&mut Shelf, &mut T::Pool),
        lane: Lane,
        most: usize,
    ) {
        for (start, item) in std::iter::from_fn(|| self.resident.pop_first()).take(most) {
            self.shelved.put(shelf, (lane, start), |writer| item.write(pool, writer));
            item.release(pool);
        }
    }

    pub fn write(&self, pool: &T::Pool, writer: &mut Writer) {
        writer.put(&(self.resident.len(), &self.shelved));
        for (start, item) in self.resident.iter() {
            writer.put(&start);
            item.write(pool, writer);
        }
    }

    pub fn read(pool: &mut T::Pool, reader: &mut Reader) -> Result<Self, Unreadable> {
        let ((count, shelved), mut last): ((usize, _), _) = (reader.take()?, None);
        let mut resident = Timeline::default();
        for _ in 0..count {
            let start: Timestamp = reader.take()?;
            require(last.replace(start) < Some(start))?;
            resident.insert(start, T::read(pool, reader)?);
        }
        Ok(Self { resident, shelved })
    }
}

fn lend<T: Pageable + Copy>(
    pool: &mut T::Pool,
    (start, item, is_copy): (Timestamp, T, bool),
    then: &mut impl FnMut(&mut T::Pool, Timestamp, T),
) {
    then(pool, start, item);
    if is_copy {
        item.release(pool);
    }
}

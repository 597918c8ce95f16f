//! The rows on one side of a partition's limit, from the limit outwards.
//!
//! Nearly all the work is at the limit. So the rows next to it lie in the partition's own entry, and a
//! small top-N reads and writes nothing else. Any others have an entry each, on the *shelf*.

use std::cmp::Ordering;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::engine::StateSize;
use crate::engine::ranking::turn_round;
use crate::engine::size::BYTES_PER_PAGED_ENTRY;
use crate::expr::write_unsigned;
use crate::paged::Table;

const MOST_AT_HAND: usize = if cfg!(test) { 3 } else { 24 };
const FETCHED_AT_ONCE: usize = MOST_AT_HAND / 3 + 1;

/// A row's sort values, what breaks its ties, and its values. No place begins another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub bytes: Bytes,
    pub sort_end: usize,
}

impl Place {
    /// What it has in common with the rows that it ties with.
    pub fn sort_values(&self) -> &[u8] {
        self.bytes.get(..self.sort_end).unwrap_or_default()
    }
}

#[derive(Clone)]
pub struct Entry {
    pub place: Place,
    /// Only rows that can be taken back are ever alike.
    pub copies: u64,
}

/// Its copies, where its sort values end, and its place.
type StoredEntry<'a> = (u64, usize, &'a [u8]);

/// Each is a stretch of a partition's keys on the shelf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Zone {
    /// By place turned round, so that the last row comes first.
    Within,
    /// By place.
    Beyond,
    /// By sort values, how many rows within the limit have them.
    Ties,
}

/// What the open partition has outside its own entry, and the size of all that is held.
pub struct Shelf {
    pub table: Table,
    pub size: StateSize,
    /// What leads its keys.
    pub partition: Vec<u8>,
}

impl Shelf {
    #[inline]
    pub fn turn_to(&mut self, partition: &[u8]) {
        self.partition.clear();
        self.partition.extend_from_slice(&(partition.len() as u32).to_be_bytes());
        self.partition.extend_from_slice(partition);
    }

    fn key(&self, zone: Zone, bytes: &[u8]) -> Vec<u8> {
        let mut key = [&self.partition[..], &[zone as u8], bytes].concat();
        if zone == Zone::Within {
            turn_round(&mut key[self.partition.len() + 1..]);
        }
        key
    }

    fn copies(&self, key: &[u8]) -> u64 {
        self.table.get(key).and_then(|value| postcard::from_bytes(&value).ok()).unwrap_or(0)
    }

    /// With no copies there is no entry.
    fn set(&mut self, key: &[u8], copies: u64, sort_end: usize) {
        if copies == 0 {
            return self.table.delete(key);
        }
        let mut value = Vec::new();
        [copies, sort_end as u64].iter().for_each(|it| write_unsigned((*it).into(), &mut value));
        self.table.put(key, &value);
    }

    /// Up to `most` entries of the zone, from this key on.
    fn entries(&self, zone: Zone, from: &[u8], most: usize) -> Vec<Entry> {
        let (prefix, mut scan, mut found) = (self.key(zone, &[]), self.table.scan(from), vec![]);
        while found.len() < most
            && let Some((key, value)) = scan.next_entry()
            && let Some(mut bytes) = key.strip_prefix(&*prefix).map(<[u8]>::to_vec)
            && let Ok((copies, sort_end)) = postcard::from_bytes(value)
        {
            if zone == Zone::Within {
                turn_round(&mut bytes);
            }
            found.push(Entry { place: Place { bytes: bytes.into(), sort_end }, copies });
        }
        found
    }

    pub fn ties(&self, place: &Place) -> u64 {
        self.copies(&self.key(Zone::Ties, place.sort_values()))
    }

    pub fn set_ties(&mut self, place: &Place, count: u64) {
        self.set(&self.key(Zone::Ties, place.sort_values()), count, 0);
    }

    /// For an entry of the table that is deleted from outside, given by what follows its partition.
    pub fn size_of(key: &[u8]) -> StateSize {
        match key.split_first() {
            Some((zone, place)) if *zone != Zone::Ties as u8 => size_of_row(place),
            _ => StateSize::default(),
        }
    }
}

fn size_of_row(place: &[u8]) -> StateSize {
    StateSize { rows: 1, bytes: (BYTES_PER_PAGED_ENTRY + place.len()) as u64 }
}

pub struct Pile {
    zone: Zone,
    /// From the limit outwards. It is empty only if the pile is.
    at_hand: SmallVec<[Entry; 1]>,
    /// How many entries follow those on the shelf.
    shelved: u64,
}

impl Pile {
    /// Takes one off the front of `rest`, which is a part of `stored`. With no bytes it is empty.
    pub fn read(zone: Zone, stored: &Bytes, rest: &mut &[u8]) -> Self {
        let (shelved, count): (u64, usize);
        ((shelved, count), *rest) = postcard::take_from_bytes(rest).unwrap_or_default();
        let mut at_hand = SmallVec::with_capacity(count.min(MOST_AT_HAND));
        while at_hand.len() < count
            && let Ok(((copies, sort_end, bytes), after)) =
                postcard::take_from_bytes::<StoredEntry>(rest)
        {
            at_hand
                .push(Entry { place: Place { bytes: stored.slice_ref(bytes), sort_end }, copies });
            *rest = after;
        }
        Self { zone, at_hand, shelved }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        write_unsigned(self.shelved.into(), out);
        write_unsigned(self.at_hand.len() as u128, out);
        for Entry { place, copies } in &self.at_hand {
            write_unsigned((*copies).into(), out);
            write_unsigned(place.sort_end as u128, out);
            write_unsigned(place.bytes.len() as u128, out);
            out.extend_from_slice(&place.bytes);
        }
    }

    pub fn size_at_hand(&self) -> StateSize {
        self.at_hand.iter().map(|entry| size_of_row(&entry.place.bytes)).sum()
    }

    /// The row next to the limit.
    pub fn first(&self) -> Option<&Place> {
        self.at_hand.first().map(|entry| &entry.place)
    }

    /// Where among those at hand the place is, or would be.
    fn find(&self, place: &Place) -> Result<usize, usize> {
        let outwards = |order: Ordering| match self.zone {
            Zone::Within => order.reverse(),
            Zone::Beyond | Zone::Ties => order,
        };
        self.at_hand.binary_search_by(|entry| outwards(entry.place.bytes.cmp(&place.bytes)))
    }

    fn is_shelved(&self, position: usize) -> bool {
        position == self.at_hand.len() && self.shelved > 0
    }

    pub fn add(&mut self, place: Place, shelf: &mut Shelf) {
        let size = size_of_row(&place.bytes);
        match self.find(&place) {
            Ok(position) => {
                let copies = &mut self.at_hand[position].copies;
                return *copies = copies.saturating_add(1);
            }
            Err(position) if self.is_shelved(position) => {
                let key = shelf.key(self.zone, &place.bytes);
                let copies = shelf.copies(&key);
                shelf.set(&key, copies.saturating_add(1), place.sort_end);
                if copies > 0 {
                    return;
                }
                self.shelved = self.shelved.saturating_add(1);
            }
            Err(position) => self.at_hand.insert(position, Entry { place, copies: 1 }),
        }
        shelf.size = shelf.size + size;
        if self.at_hand.len() > MOST_AT_HAND
            && let Some(Entry { place, copies }) = self.at_hand.pop()
        {
            shelf.set(&shelf.key(self.zone, &place.bytes), copies, place.sort_end);
            self.shelved = self.shelved.saturating_add(1);
        }
    }

    /// Takes out one copy. Tells whether there was one.
    pub fn remove(&mut self, place: &Place, shelf: &mut Shelf) -> bool {
        match self.find(place) {
            Ok(position) if self.at_hand[position].copies > 1 => {
                self.at_hand[position].copies -= 1;
                return true;
            }
            Ok(position) => drop(self.at_hand.remove(position)),
            Err(position) if self.is_shelved(position) => {
                let key = shelf.key(self.zone, &place.bytes);
                let Some(left) = shelf.copies(&key).checked_sub(1) else { return false };
                shelf.set(&key, left, place.sort_end);
                if left > 0 {
                    return true;
                }
                self.shelved -= 1;
            }
            Err(_) => return false,
        }
        shelf.size -= size_of_row(&place.bytes);
        if self.at_hand.is_empty() && self.shelved > 0 {
            self.at_hand =
                shelf.entries(self.zone, &shelf.key(self.zone, &[]), FETCHED_AT_ONCE).into();
            for Entry { place, .. } in &self.at_hand {
                shelf.table.delete(&shelf.key(self.zone, &place.bytes));
            }
            self.shelved = self.shelved.saturating_sub(self.at_hand.len() as u64);
        }
        true
    }

    /// Of the rows within the limit, the last that sorts before all that begin with `bytes`.
    pub fn last_before(&self, bytes: &[u8], shelf: &Shelf) -> Option<Entry> {
        let position = self.at_hand.partition_point(|entry| *entry.place.bytes >= *bytes);
        if !self.is_shelved(position) {
            return self.at_hand.get(position).cloned();
        }
        let mut past = shelf.key(self.zone, bytes);
        while past.pop_if(|last| *last == u8::MAX).is_some() {}
        *past.last_mut()? += 1;
        shelf.entries(self.zone, &past, 1).pop()
    }
}

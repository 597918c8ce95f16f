//! The distinct field names of a batch, and how to recognize one without reading it.
//!
//! A short name is found by a hash of its spelling, in any order. For the others, each name
//! remembers the one that last followed it, since producers mostly write fields in one order.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::unchecked::lanes::{LANES, Lanes, equal};

/// Up to this many names are searched in turn, so that a small request builds no hash table.
const FEW: usize = 16;
/// This many names can be spotted.
const TAGGED: usize = 2 * LANES;
/// Stands before an event's first name, and for no guess.
pub const NO_NAME: u32 = u32::MAX;

/// Names are numbered in the order of their first appearance, whatever their hashes.
#[derive(Debug)]
pub struct Names {
    text: String,
    names: Vec<Name>,
    /// The name that the last event began with.
    first: u32,
    /// For each of the first names, a byte of the hash of its `head`.
    tags: [Lanes; TAGGED / LANES],
    /// Empty while there are few names. Its seed is random, so no sender can choose collisions.
    numbers: HashTable<u32>,
    hasher: RandomState,
}

#[derive(Debug)]
struct Name {
    /// The start of `"name":`, filled up with zeros.
    head: Lanes,
    /// The lanes that this fills. If it is longer or needs an escape, more than there are.
    head_lanes: u32,
    start: u32,
    length: u32,
    next: u32,
}

/// Of the first `width` bytes, of which there are 1 to 16.
#[inline(always)]
fn tag_of(lanes: &Lanes, width: usize) -> u8 {
    let spelling = u128::from_le_bytes(*lanes) << (8 * (LANES - width));
    let folded = (spelling as u64).rotate_left(29) ^ (spelling >> 64) as u64;
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

impl Name {
    #[inline(always)]
    fn starts(&self, lanes: &Lanes) -> bool {
        self.head_lanes & !equal(&self.head, lanes) == 0
    }

    #[inline]
    fn in_text<'a>(&self, text: &'a str) -> &'a str {
        &text[self.start as usize..][..self.length as usize]
    }
}

impl Default for Names {
    fn default() -> Self {
        Self {
            text: String::new(),
            names: Vec::new(),
            first: NO_NAME,
            tags: Default::default(),
            numbers: HashTable::new(),
            hasher: RandomState::default(),
        }
    }
}

impl Names {
    fn expected_after(&self, previous: u32) -> u32 {
        self.names.get(previous as usize).map_or(self.first, |name| name.next)
    }

    fn expect_after(&mut self, previous: u32, name: u32) {
        *self.names.get_mut(previous as usize).map_or(&mut self.first, |it| &mut it.next) = name;
    }

    /// The number of the short name that `lanes` start with, and its width with quotes and colon.
    #[inline(always)]
    pub fn spot(&self, lanes: &Lanes) -> Option<(u32, usize)> {
        // The first quote opens it.
        let width = (equal(lanes, &[b'"'; LANES]) & !1).trailing_zeros() as usize + 2;
        let tag = [(width <= LANES).then(|| tag_of(lanes, width))?; LANES];
        let mut candidates = equal(&self.tags[0], &tag) | equal(&self.tags[1], &tag) << LANES;
        loop {
            let number = (candidates != 0).then(|| candidates.trailing_zeros())?;
            if self.names.get(number as usize)?.starts(lanes) {
                return Some((number, width));
            }
            candidates &= candidates - 1;
        }
    }

    /// The number of `name`, which is from now on expected after `previous`.
    pub fn intern_after(&mut self, previous: u32, name: &str) -> u32 {
        let guess = self.expected_after(previous);
        if self.names.get(guess as usize).is_some_and(|known| known.in_text(&self.text) == name) {
            return guess;
        }
        let number = self.find(name).unwrap_or_else(|| self.add(name));
        self.expect_after(previous, number);
        number
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        let is_it = |known: &Name| {
            known.length as usize == name.len()
                && name.as_bytes().first().is_none_or(|&initial| initial == known.head[1])
                && known.in_text(&self.text) == name
        };
        if self.names.len() <= FEW {
            return self.names.iter().position(is_it).map(|number| number as u32);
        }
        let hash = self.hasher.hash_one(name);
        self.numbers.find(hash, |&number| is_it(&self.names[number as usize])).copied()
    }

    fn add(&mut self, name: &str) -> u32 {
        if self.names.is_empty() {
            self.names.reserve(FEW / 2);
            self.text.reserve(FEW * 4);
        }
        let mut head = [0; LANES];
        let spelling = [b'"'].into_iter().chain(name.bytes()).chain(*b"\":");
        head.iter_mut().zip(spelling).for_each(|(place, byte)| *place = byte);
        let is_plain = !name.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..b' '));
        let width = name.len() + 3;
        let head_lanes = if is_plain && width <= LANES { (1 << width) - 1 } else { u32::MAX };
        let (start, length) = (self.text.len() as u32, name.len() as u32);
        if let Some(tag) = self.tags.as_flattened_mut().get_mut(self.names.len()) {
            *tag = tag_of(&head, width.min(LANES));
        }
        self.text.push_str(name);
        self.names.push(Name { head, head_lanes, start, length, next: NO_NAME });
        let count = self.names.len() as u32;
        if self.names.len() > FEW {
            let hash = |&number: &u32| {
                self.hasher.hash_one(self.names[number as usize].in_text(&self.text))
            };
            for number in self.numbers.len() as u32..count {
                self.numbers.insert_unique(hash(&number), number, hash);
            }
        }
        count - 1
    }

    pub fn get(&self, number: usize) -> &str {
        self.names.get(number).map_or("", |name| name.in_text(&self.text))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| name.in_text(&self.text))
    }

    pub fn heap_bytes(&self) -> usize {
        self.text.capacity()
            + self.names.capacity() * size_of::<Name>()
            + self.numbers.allocation_size()
    }
}

//! The distinct field names of a batch, and which is likely to come next.
//!
//! Producers mostly write fields in one order. So each name remembers the one that last followed
//! it, and a right guess replaces scanning and hashing with one comparison.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Up to this many names are searched in turn, so that a small request builds no hash table.
const FEW: usize = 16;
const HEAD_BYTES: usize = 16;
const NO_NAME: u32 = u32::MAX;

/// Names are numbered in the order of their first appearance, whatever their hashes.
#[derive(Debug)]
pub struct Names {
    text: String,
    names: Vec<Name>,
    /// The name that the last event began with.
    first: u32,
    /// Empty while there are few names. Its seed is random, so no sender can choose collisions.
    numbers: HashTable<u32>,
    hasher: RandomState,
}

#[derive(Debug)]
struct Name {
    /// The start of `"name":`, filled up with zeros.
    head: [u8; HEAD_BYTES],
    start: u32,
    length: u32,
    next: u32,
}

impl Name {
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
            numbers: HashTable::new(),
            hasher: RandomState::default(),
        }
    }
}

impl Names {
    /// If the name that last followed `previous` stands at `at`, with its quotes and colon: its
    /// number, and the offset after the colon.
    #[inline]
    pub fn expected(&self, previous: Option<u32>, bytes: &[u8], at: usize) -> Option<(u32, usize)> {
        let number = match previous {
            Some(previous) => self.names.get(previous as usize)?.next,
            None => self.first,
        };
        let name = self.names.get(number as usize)?;
        let rest = bytes.get(at..)?;
        let difference = u128::from_le_bytes(*rest.first_chunk()?) ^ u128::from_le_bytes(name.head);
        let width = name.length as usize + 3;
        let is_there = if width <= HEAD_BYTES {
            difference.trailing_zeros() as usize >= width * 8
        } else {
            difference == 0
                && rest[1..]
                    .strip_prefix(name.in_text(&self.text).as_bytes())
                    .is_some_and(|after| after.starts_with(b"\":"))
        };
        is_there.then_some((number, at + width))
    }

    /// Only for a name that was written with no escape: a guess is compared with the raw text.
    pub fn expect_after(&mut self, previous: Option<u32>, name: u32) {
        match previous {
            Some(previous) => self.names[previous as usize].next = name,
            None => self.first = name,
        }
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

    pub fn intern(&mut self, name: &str) -> u32 {
        self.find(name).unwrap_or_else(|| self.add(name))
    }

    fn add(&mut self, name: &str) -> u32 {
        if self.names.is_empty() {
            self.names.reserve(FEW / 2);
            self.text.reserve(FEW * 4);
        }
        let mut head = [0; HEAD_BYTES];
        let spelling = [b'"'].into_iter().chain(name.bytes()).chain(*b"\":");
        head.iter_mut().zip(spelling).for_each(|(place, byte)| *place = byte);
        let (start, length) = (self.text.len() as u32, name.len() as u32);
        self.text.push_str(name);
        self.names.push(Name { head, start, length, next: NO_NAME });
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

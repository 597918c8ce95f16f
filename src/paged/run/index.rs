//! Which page a key is in. A run's *directory* lists its sections, and a section its blocks.

use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::paged::{compare, head, shared_length};

/// Whoever names a page holds its checksum, so a page of another file never passes for it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    pub offset: u64,
    pub length: u32,
    pub checksum: u32,
}

/// Each page with its *fence*: a key above all of the page before, and not above any of its own.
pub type Listing = Vec<(Vec<u8>, Place)>;

/// The first page takes all keys below the second's fence.
pub struct Index {
    /// What the fences share. It is left out of the next two.
    prefix: Box<[u8]>,
    heads: Box<[u64]>,
    fences: Box<[Range<usize>]>,
    text: Box<[u8]>,
    pub places: Box<[Place]>,
}

fn short_head(key: &[u8]) -> u64 {
    (head(key) >> 64) as u64
}

impl Index {
    /// Of a listing, and gives what follows that. It has at least one page.
    pub fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (pages, rest): (Vec<(&[u8], Place)>, _) = postcard::take_from_bytes(bytes).ok()?;
        let later = pages.get(1..)?;
        let first = later.first().map_or(&[][..], |(fence, _)| fence);
        let prefix = later.iter().fold(first, |prefix, it| &prefix[..shared_length(prefix, it.0)]);
        let (suffixes, mut text) = (later.iter().map(|it| &it.0[prefix.len()..]), Vec::new());
        let fences = suffixes.clone().map(|suffix| {
            text.extend_from_slice(suffix);
            text.len() - suffix.len()..text.len()
        });
        let index = Self {
            prefix: prefix.into(),
            heads: suffixes.map(short_head).collect(),
            fences: fences.collect(),
            text: text.into(),
            places: pages.iter().map(|(_, place)| *place).collect(),
        };
        Some((index, rest))
    }

    pub fn bytes(&self) -> usize {
        200 + self.prefix.len() + self.text.len() + self.places.len() * 40
    }

    /// The last page that can hold a key below this one, and its fence unless it is the first.
    pub fn find_before(&self, key: &[u8]) -> (usize, Option<Vec<u8>>) {
        let fence = |page: usize| {
            Some([&self.prefix, &self.text[self.fences[page.checked_sub(1)?].clone()]].concat())
        };
        let page = self.find(key);
        let page = page - usize::from(fence(page).is_some_and(|fence| fence == key));
        (page, fence(page))
    }

    /// The only page that can hold the key.
    #[inline]
    pub fn find(&self, key: &[u8]) -> usize {
        let (start, suffix) = key.split_at(self.prefix.len().min(key.len()));
        match compare(start, &self.prefix) {
            Ordering::Less => return 0,
            Ordering::Greater => return self.heads.len(),
            Ordering::Equal => {}
        }
        let head = short_head(suffix);
        let below = self.heads.partition_point(|it| *it < head);
        if self.heads.get(below) != Some(&head) {
            return below;
        }
        let ties = &self.fences[below..][..self.heads[below..].partition_point(|it| *it == head)];
        below + ties.partition_point(|fence| compare(&self.text[fence.clone()], suffix).is_le())
    }
}

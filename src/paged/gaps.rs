//! Stretches of keys in which a scan found nothing but tombstones, so that the next can jump them.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

const BYTES_PER_GAP: usize = 128;

/// From each start to its end, which is not in it. No two overlap.
#[derive(Default)]
pub struct Gaps {
    ends: BTreeMap<Vec<u8>, Vec<u8>>,
    bytes: usize,
}

impl Gaps {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The start and the end of the one that the key is in.
    #[inline]
    pub fn around(&self, key: &[u8]) -> Option<(&[u8], &[u8])> {
        let (start, end) = self.ends.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        (*key < **end).then_some((start, end))
    }

    pub fn add(&mut self, start: &[u8], end: &[u8]) {
        let start = self.around(start).map_or(start, |(start, _)| start).to_vec();
        let end = self.around(end).map_or(end, |(_, end)| end).to_vec();
        if start < end {
            let inside = self.ends.range::<[u8], _>((Included(&*start), Excluded(&*end)));
            for covered in Vec::from_iter(inside.map(|(start, _)| start.clone())) {
                self.remove(&covered);
            }
            self.insert(start, end);
        }
    }

    /// The key is about to have a value.
    #[inline]
    pub fn split_at(&mut self, key: &[u8]) {
        if self.bytes > 0
            && let Some((start, end)) = self.around(key)
        {
            let (start, end) = (start.to_vec(), end.to_vec());
            self.remove(&start);
            self.insert(start, key.to_vec());
            self.insert([key, &[0]].concat(), end);
        }
    }

    fn insert(&mut self, start: Vec<u8>, end: Vec<u8>) {
        if start < end {
            self.bytes += BYTES_PER_GAP + start.len() + end.len();
            self.ends.insert(start, end);
        }
    }

    fn remove(&mut self, start: &[u8]) {
        self.bytes -=
            self.ends.remove(start).map_or(0, |end| BYTES_PER_GAP + start.len() + end.len());
    }
}

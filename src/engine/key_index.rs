//! Finds a key's number by its hash.
//!
//! It is a plain table with linear probing because a library's does not say where a hash will lie,
//! and a large table is only fast if that place is asked for ahead of time.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::fast::RandomState;

use super::keying::identity;
use crate::unchecked::prefetch;

/// It is seeded for each process, so no sender can choose collisions.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct KeyHash(u32);

impl KeyHash {
    #[inline(always)]
    pub fn of(key: &[u8]) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        let mut hasher = SEED.build_hasher();
        hasher.write(identity(key));
        // Linear probing needs better mixing than the fast hasher alone gives.
        Self((hasher.finish().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32)
    }
}

/// It keeps each hash, so growing never has to visit the keys.
#[derive(Default)]
pub struct KeyIndex {
    /// None at first, and then a power of two, at most half of them taken.
    places: Vec<Place>,
    count: usize,
}

#[derive(Clone, Copy, Default)]
struct Place {
    hash: KeyHash,
    /// The key's number plus one, or 0 if the place is free.
    nth: u32,
}

impl KeyIndex {
    #[inline(always)]
    fn wrap(&self, position: usize) -> usize {
        position & self.places.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn home(&self, hash: KeyHash) -> usize {
        self.wrap(hash.0 as usize)
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        self.places.get(self.home(hash)).into_iter().for_each(prefetch);
    }

    #[inline(always)]
    fn position(&self, hash: KeyHash, is_key: impl Fn(usize) -> bool) -> Option<(usize, usize)> {
        let mut position = self.home(hash);
        loop {
            let place = self.places.get(position)?;
            let number = place.nth.checked_sub(1)? as usize;
            if place.hash == hash && is_key(number) {
                return Some((position, number));
            }
            position = self.wrap(position + 1);
        }
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash, is_key: impl Fn(usize) -> bool) -> Option<usize> {
        self.position(hash, is_key).map(|(_, number)| number)
    }

    #[inline]
    pub fn insert(&mut self, hash: KeyHash, number: usize) {
        self.count += 1;
        if self.places_needed() > self.places.len() {
            self.grow();
        }
        self.put(Place { hash, nth: (number as u32).wrapping_add(1) });
    }

    /// While it fits the processor's cache, a search that must go on is most of what a key costs.
    #[inline(always)]
    fn places_needed(&self) -> usize {
        const SPARSE_PLACES: usize = 16_384;
        (self.count * 2).max((self.count * 4).min(SPARSE_PLACES))
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Place::default(); (self.places.len() * 2).max(4)];
        let old = std::mem::replace(&mut self.places, larger);
        old.into_iter().filter(|place| place.nth != 0).for_each(|place| self.put(place));
    }

    #[inline(always)]
    fn put(&mut self, place: Place) {
        let mut position = self.home(place.hash);
        while self.places[position].nth != 0 {
            position = self.wrap(position + 1);
        }
        self.places[position] = place;
    }

    pub fn remove(&mut self, hash: KeyHash, number: usize) {
        let Some((mut hole, _)) = self.position(hash, |other| other == number) else { return };
        self.count -= 1;
        // A search stops at a free place, so whatever was pushed past this one moves back.
        let mut position = self.wrap(hole + 1);
        while self.places[position].nth != 0 {
            let home = self.home(self.places[position].hash);
            if self.wrap(position.wrapping_sub(home)) >= self.wrap(position.wrapping_sub(hole)) {
                self.places[hole] = self.places[position];
                hole = position;
            }
            position = self.wrap(position + 1);
        }
        self.places[hole] = Place::default();
    }

    /// Keeps room for as many keys as it had.
    pub fn clear(&mut self) {
        self.places.truncate(self.places_needed().next_power_of_two().max(4));
        self.places.shrink_to_fit();
        self.places.fill(Place::default());
        self.count = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::{KeyHash, KeyIndex};

    proptest! {
        #[test]
        fn it_holds_what_a_set_does_however_hashes_collide(
            hashes in vec(prop_oneof![0..4_u32, u32::MAX - 3.., any::<u32>()], 40),
            toggles in vec(0..40_usize, 0..300),
        ) {
            let (mut index, mut model) = (KeyIndex::default(), BTreeSet::new());
            for number in toggles {
                if model.insert(number) {
                    index.insert(KeyHash(hashes[number]), number);
                } else {
                    model.remove(&number);
                    index.remove(KeyHash(hashes[number]), number);
                }
                for (number, &hash) in hashes.iter().enumerate() {
                    let found = index.find(KeyHash(hash), |other| other == number);
                    prop_assert_eq!(found, model.get(&number).copied());
                }
            }
        }
    }
}

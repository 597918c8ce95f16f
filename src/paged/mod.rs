//! Ordered tables of bytes that page to disk, and the memory that they share.
//!
//! A [`Table`] is a log-structured merge tree. Writes go to a tree in memory, or in bulk to a batch.
//! A full one is frozen as a *run*, the newest *layer* of the table's stack. The pager, which is
//! whoever calls [`Pool::turn`], writes runs out and merges them. A table that gets ahead of the
//! pager does that work itself.

mod arena;
mod batch;
mod cursor;
mod files;
mod frozen;
mod gaps;
mod merge;
mod meter;
mod pool;
mod run;
mod scan;
mod space;
mod stack;
mod table;
#[cfg(test)]
mod tests;
mod tree;
mod view;

use std::cmp::Ordering;

pub use self::arena::Arena;
#[cfg(test)]
pub use self::files::fake::MemoryFiles;
pub use self::files::{File, Files};
pub use self::frozen::{Frozen, Stored};
pub use self::pool::{Pool, Reservation, Usage};
pub use self::scan::Scan;
pub use self::space::{Claim, Fault, Space, SpaceWatch};
pub use self::table::Table;
pub use self::view::{View, Walk};

/// A key and its value. With no value it is a *tombstone*, which hides older entries of the key.
type Entry<'a> = (&'a [u8], Option<&'a [u8]>);

/// The first 16 bytes. Keys with different heads sort as their heads do.
#[inline]
pub fn head(key: &[u8]) -> u128 {
    if let Some(bytes) = key.first_chunk() {
        return u128::from_be_bytes(*bytes);
    }
    match (key.first_chunk(), key.last_chunk()) {
        (Some(first), Some(last)) => {
            u128::from(u64::from_be_bytes(*first)) << 64
                | u128::from(u64::from_be_bytes(*last)) << (8 * (16 - key.len()))
        }
        _ => key.iter().zip(0..).fold(0, |head, (&it, at)| head | u128::from(it) << (120 - 8 * at)),
    }
}

/// As `cmp`, without the call, which costs more than comparing most keys.
#[inline(always)]
fn compare(left: &[u8], right: &[u8]) -> Ordering {
    let length = left.len().min(right.len());
    if !(8..=64).contains(&length) {
        return left.cmp(right);
    }
    let word = |key: &[u8], at: usize| key[at..].first_chunk().copied().map(u64::from_be_bytes);
    let mut at = 0;
    while at + 8 < length && word(left, at) == word(right, at) {
        at += 8;
    }
    let at = at.min(length - 8);
    word(left, at).cmp(&word(right, at)).then(left.len().cmp(&right.len()))
}

#[inline]
fn shared_length(left: &[u8], right: &[u8]) -> usize {
    let words = left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|(left, right)| left == right).count();
    whole + left[whole..].iter().zip(&right[whole..]).take_while(|(a, b)| a == b).count()
}

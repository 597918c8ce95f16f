//! Generated events, and models that say what queries over them must answer.
//!
//! An event is a function of its index, so a model can make it again and nothing need be kept.

pub mod clicks;
pub mod groups;
pub mod nexmark;
pub mod probes;
pub mod question;

use std::ops::Range;

/// 2020-01-01, in milliseconds.
pub const EPOCH: i64 = 1_577_836_800_000;

/// A number below `bound` that looks random. Each `salt` gives another sequence. This is SplitMix64.
pub fn draw(index: u64, salt: u64, bound: u64) -> u64 {
    let mut bits = (index * 16 + salt + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    (bits ^ (bits >> 31)) % bound
}

/// The indexes below `count`, `size` at a time.
pub fn batches(count: u64, size: u64) -> impl Iterator<Item = Range<u64>> {
    (0..count.div_ceil(size)).map(move |batch| batch * size..count.min((batch + 1) * size))
}

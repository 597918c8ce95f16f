//! Finds the repeats in lines of JSON of any shape.
//!
//! Nearly all begin at a comma or a line break, with a field's name. So only those *anchors* are
//! tried, each against the last one that the same eight bytes followed.

use crate::unchecked::lanes::{LANES, either};

/// Anchors are found for this much at a time.
const PIECE_BYTES: usize = 2 << 10;
const BLOCK_BYTES: usize = u64::BITS as usize;
const HASH_BITS: u32 = 11;
/// A repeat may begin this far before its anchor, as at the `"}` that ends the value before.
const BACK: u32 = 2;

/// Where bytes seem to repeat, ascending, and from where.
pub fn find_repeats(bytes: &[u8]) -> (Vec<u32>, Vec<u32>) {
    let expected = bytes.len() / 12;
    let (mut later, mut earlier) = (Vec::with_capacity(expected), Vec::with_capacity(expected));
    let (mut anchors, mut sources) = ([0; PIECE_BYTES + BLOCK_BYTES], [0; PIECE_BYTES]);
    let mut seen = [0; 1 << HASH_BITS];
    for (piece, start) in bytes.chunks(PIECE_BYTES).zip((0..).step_by(PIECE_BYTES)) {
        let count = find_anchors(piece, start, &mut anchors);
        let count = pair(bytes, &mut anchors[..count], &mut sources, &mut seen);
        later.extend_from_slice(&anchors[..count]);
        earlier.extend_from_slice(&sources[..count]);
    }
    (later, earlier)
}

/// Puts their offsets at the start of `anchors`, and gives their number.
#[inline(never)]
fn find_anchors(piece: &[u8], offset: u32, anchors: &mut [u32]) -> usize {
    /// So many are written whether or not there are as many, which needs no branch.
    const AT_ONCE: usize = 6;
    let (blocks, mut count) = (piece.as_chunks::<BLOCK_BYTES>().0, 0);
    for (block, offset) in blocks.iter().zip((offset..).step_by(BLOCK_BYTES)) {
        let mut marks = (block.as_chunks().0.iter().zip(0..)).fold(0, |marks, (lanes, nth)| {
            marks | u64::from(either(lanes, b',', b'\n')) << (nth * LANES)
        });
        let mut next = count;
        count += marks.count_ones() as usize;
        while let Some(slots) = anchors.get_mut(next..next + AT_ONCE) {
            for slot in slots {
                *slot = offset + marks.trailing_zeros();
                marks &= marks.wrapping_sub(1);
            }
            if marks == 0 {
                break;
            }
            next += AT_ONCE;
        }
    }
    count
}

/// Replaces the anchors by the starts of their repeats, and gives how many have one.
#[inline(never)]
fn pair(
    bytes: &[u8],
    anchors: &mut [u32],
    sources: &mut [u32; PIECE_BYTES],
    seen: &mut [u32; 1 << HASH_BITS],
) -> usize {
    let word = |at: usize| bytes.get(at..at + 8)?.first_chunk().copied().map(u64::from_le_bytes);
    let from_before = |at: u32| word(at.checked_sub(BACK)? as usize);
    let mut count = 0;
    for index in 0..anchors.len() {
        let at = anchors[index];
        let (Some(name), Some(here)) = (word(at as usize), from_before(at)) else { continue };
        let hash = name.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - HASH_BITS);
        let from = std::mem::replace(&mut seen[hash as usize], at);
        let Some(differences) = from_before(from).map(|there| there ^ here) else { continue };
        if (differences >> (8 * BACK)) as u32 != 0 || at - from > u16::MAX.into() {
            continue;
        }
        let back = (differences as u16).leading_zeros() / 8;
        (anchors[count], sources[count % PIECE_BYTES]) = (at - back, from - back);
        count += 1;
    }
    count
}

//! Writes an LZ4 block for bytes whose repeats the caller knows, in a quarter of the usual time.
//!
//! A general compressor searches for repeats at every byte. Each one given here is checked, so a
//! wrong one costs only space.

use super::anchors::find_repeats;
use crate::unchecked::lanes::{LANES, Lanes, equal};

/// Where bytes are expected to repeat.
#[derive(Clone, Debug)]
pub struct Repeats {
    /// Ascending. The bytes from each are like those from the one `stride` before it.
    pub starts: Vec<u32>,
    pub stride: usize,
}

const SHORTEST_MATCH: usize = 4;
/// A token holds a length below this. The rest of a longer one follows it.
const TOKEN_LIMIT: usize = 15;
/// If each repeat leaves more output than this, a search would find much that they miss.
const BYTES_PER_REPEAT: usize = 10;
/// This many bytes are compared at once.
const REACH: usize = 2 * LANES;

/// Of `head` and then `bytes`, in which the repeats lie. `None` if they are poor.
pub fn compress(head: &[u8], bytes: &[u8], repeats: &Repeats) -> Option<Vec<u8>> {
    let later = repeats.starts.get(repeats.stride..)?;
    write_block(head, bytes, later, &repeats.starts, *later.first()? as usize)
}

/// The same for lines of JSON, whose repeats it finds. That takes a third of a search's time.
pub fn compress_json(head: &[u8], lines: &[u8]) -> Option<Vec<u8>> {
    let (later, earlier) = find_repeats(lines);
    write_block(head, lines, &later, &earlier, memchr::memchr(b'\n', lines)?)
}

/// The bytes from each of `later` are like those from the same of `earlier`. The `first_bytes` are
/// like no others.
fn write_block(
    mut head: &[u8],
    bytes: &[u8],
    mut later: &[u32],
    mut earlier: &[u32],
    first_bytes: usize,
) -> Option<Vec<u8>> {
    let allowed = first_bytes + later.len() * BYTES_PER_REPEAT + 4 * REACH;
    let mut block = vec![0; head.len() + allowed.min(bytes.len() / 3 * 2)];
    let mut output = Output { room: &mut block, written: 0, done: 0 };
    // LZ4 wants no match near the end of a block.
    let matchable = bytes.get(..bytes.len().checked_sub(LANES)?)?;
    loop {
        let usual = if head.is_empty() { output.put_usual(matchable, earlier, later) } else { 0 };
        let (&[from, ..], &[at, next, ..]) = (&earlier[usual..], &later[usual..]) else { break };
        (earlier, later) = (&earlier[usual + 1..], &later[usual + 1..]);
        let distance = u16::try_from(at.wrapping_sub(from)).ok().filter(|it| *it > 0)?;
        let (at, most) = (at as usize, next.saturating_sub(at) as usize);
        let length = count_all_equal(matchable, at, from as usize, most).min(most);
        if let Some(beyond) = length.checked_sub(SHORTEST_MATCH) {
            let literals = [std::mem::take(&mut head), bytes.get(output.done..at)?];
            output.put_literals(literals, beyond.min(TOKEN_LIMIT))?;
            output.put(&distance.to_le_bytes())?;
            output.put_rest_of(beyond)?;
            output.done = at + length;
        }
    }
    output.put_literals([head, &bytes[output.done..]], 0)?;
    let written = output.written;
    block.truncate(written);
    Some(block)
}

/// Up to [`REACH`]. `None` near the end of the bytes.
#[inline(always)]
fn count_equal(bytes: &[u8], one: usize, other: usize) -> Option<usize> {
    let lanes = |at: usize| <&[Lanes; 2]>::try_from(bytes.get(at..at + REACH)?.as_chunks().0).ok();
    let (one, other) = (lanes(one)?, lanes(other)?);
    let same = equal(&one[0], &other[0]) | equal(&one[1], &other[1]) << LANES;
    Some((!u64::from(same)).trailing_zeros() as usize)
}

#[inline(always)]
fn count_all_equal(bytes: &[u8], one: usize, other: usize, most: usize) -> usize {
    let mut length = 0;
    while let Some(more) = count_equal(bytes, one + length, other + length) {
        length += more;
        if more < REACH || length >= most {
            break;
        }
    }
    length
}

/// A method gives `None` if the room is used up.
struct Output<'a> {
    room: &'a mut [u8],
    written: usize,
    /// How many of the bytes it stands for.
    done: usize,
}

impl Output<'_> {
    /// Takes repeats for as long as each is short and follows few literals, and gives their number.
    /// It is a function of its own so that all it needs fits in registers.
    #[inline(never)]
    fn put_usual(&mut self, bytes: &[u8], earlier: &[u32], later: &[u32]) -> usize {
        let (mut done, mut room) = (self.done, &mut self.room[self.written..]);
        let (room_before, mut taken) = (room.len(), 0);
        for (&[at, next], &from) in later.array_windows().zip(earlier) {
            let (distance, most) = (at.wrapping_sub(from), next.saturating_sub(at) as usize);
            let count = (at as usize).wrapping_sub(done);
            let (1..=0xffff, ..TOKEN_LIMIT) = (distance, count) else { break };
            let Some(equal) = count_equal(bytes, at as usize, from as usize) else { break };
            // Stopping at the next repeat spares each turn a wait for the one before.
            let length @ SHORTEST_MATCH..REACH = equal.min(most) else { break };
            let beyond = length - SHORTEST_MATCH;
            let (Some(literals), Some(sequence)) =
                (bytes.get(done..done + LANES), room.first_chunk_mut::<{ LANES + 2 }>())
            else {
                break;
            };
            // Too much is written and then overwritten, which needs no branch.
            sequence[0] = (count << 4 | beyond.min(TOKEN_LIMIT)) as u8;
            sequence[1..=LANES].copy_from_slice(literals);
            sequence[count + 1..count + 3].copy_from_slice(&(distance as u16).to_le_bytes());
            sequence[count + 3] = beyond.wrapping_sub(TOKEN_LIMIT) as u8;
            room = &mut room[count + 3 + usize::from(beyond >= TOKEN_LIMIT)..];
            (done, taken) = (at as usize + beyond + SHORTEST_MATCH, taken + 1);
        }
        (self.written, self.done) = (self.written + room_before - room.len(), done);
        taken
    }

    #[inline(always)]
    fn put_literals(&mut self, [first, second]: [&[u8]; 2], match_token: usize) -> Option<()> {
        let length = first.len() + second.len();
        self.put(&[(length.min(TOKEN_LIMIT) << 4 | match_token) as u8])?;
        self.put_rest_of(length)?;
        if !first.is_empty() {
            self.put(first)?;
        }
        self.put(second)
    }

    #[inline(always)]
    fn put_rest_of(&mut self, length: usize) -> Option<()> {
        let Some(mut rest) = length.checked_sub(TOKEN_LIMIT) else { return Some(()) };
        while rest >= 255 {
            self.put(&[255])?;
            rest -= 255;
        }
        self.put(&[rest as u8])
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.room.get_mut(self.written..)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
        self.written += bytes.len();
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::{Repeats, compress, compress_json};

    fn line_starts(bytes: &[u8], stride: usize) -> Repeats {
        Repeats { starts: memchr::memchr_iter(b'\n', bytes).map(|at| at as u32).collect(), stride }
    }

    fn restored(block: &[u8], bytes: &[u8]) -> bool {
        lz4_flex::block::decompress(block, bytes.len()).is_ok_and(|plain| plain == bytes)
    }

    #[test]
    fn true_repeats_shrink_the_bytes_and_false_ones_are_given_up() {
        let line = |n| format!("the same text, then {n}\nand something else: {n}\n");
        let bytes = String::from_iter((0..1000).map(line)).into_bytes();
        let block = compress(&[], &bytes, &line_starts(&bytes, 2)).unwrap();
        assert!(restored(&block, &bytes));
        assert!(block.len() < bytes.len() / 4);
        assert_eq!(compress(&[], &bytes, &line_starts(&bytes, 1)), None);
    }

    #[test]
    fn fields_in_any_order_shrink_and_long_values_are_left_to_a_search() {
        let mut random = fastrand::Rng::with_seed(0);
        let line = |n| {
            let mut fields =
                ["temperature", "humidity", "pressure"].map(|it| format!("{it:?}:{n}"));
            random.shuffle(&mut fields);
            format!("{{{}}}\n", fields.join(","))
        };
        let bytes = String::from_iter((0..3000).map(line)).into_bytes();
        let block = compress_json(&[], &bytes).unwrap();
        assert!(restored(&block, &bytes));
        assert!(block.len() < bytes.len() / 2);
        let line = |n| format!("{{\"text\":\"{n} times the same long sentence about nothing\"}}\n");
        assert_eq!(compress_json(&[], String::from_iter((0..3000).map(line)).as_bytes()), None);
    }

    proptest! {
        #[test]
        fn any_text_comes_back_as_it_was(
            pieces in vec(proptest::sample::select(&[",", "\n", "\"}", "7", ",\"a_name\":", ",\"a_name_that_is_longer_than_one_comparison\":"][..]), 0..2000),
            head in vec(any::<u8>(), 0..20),
        ) {
            let bytes = pieces.concat().into_bytes();
            let block = compress_json(&head, &bytes);
            prop_assert!(block.is_none_or(|block| restored(&block, &[head, bytes].concat())));
        }

        #[test]
        fn any_bytes_come_back_as_they_were(
            run in 0..700_usize,
            lines in vec((0..3_usize, vec(any::<u8>(), 0..4), 0..400_usize), 0..60),
            wild in vec(0..30_000_u32, 0..3),
            stride in 0..3_usize,
            head in vec(any::<u8>(), 0..20),
        ) {
            let line = |(more, noise, rare): (usize, Vec<u8>, usize)| {
                let tail = if rare < 20 { rare * 15 } else { 0 };
                [vec![b'\n'], vec![b'a'; run + more], noise, vec![b'z'; tail]]
            };
            let bytes = Vec::from_iter(lines.into_iter().flat_map(line).flatten());
            let mut repeats = line_starts(&bytes, stride);
            repeats.starts.extend(wild);
            let block = compress(&head, &bytes, &repeats);
            prop_assert!(block.is_none_or(|block| restored(&block, &[head, bytes].concat())));
        }
    }
}

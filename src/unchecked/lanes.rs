//! Tests on sixteen bytes at once. Bit `n` of each answer is about byte `n`.
//!
//! Every x86-64 processor has SSE2, so nothing is chosen at run time. Most values are too short to
//! gain from wider registers.

pub const LANES: usize = 16;
pub type Lanes = [u8; LANES];

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
pub use portable::{either, equal, non_digits, text_stops};
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub use sse2::{either, equal, non_digits, text_stops};

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod sse2 {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_loadu_si128, _mm_max_epu8, _mm_min_epu8, _mm_movemask_epi8,
        _mm_or_si128, _mm_set1_epi8, _mm_sub_epi8,
    };

    use super::Lanes;

    #[inline(always)]
    pub fn equal(left: &Lanes, right: &Lanes) -> u32 {
        // SAFETY: the build has SSE2, and each load reads one whole array, at any alignment.
        unsafe {
            let left = _mm_loadu_si128(left.as_ptr().cast());
            let right = _mm_loadu_si128(right.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(left, right)).cast_unsigned()
        }
    }

    #[inline(always)]
    pub fn either(bytes: &Lanes, one: u8, other: u8) -> u32 {
        // SAFETY: as in `equal`.
        unsafe {
            let bytes = _mm_loadu_si128(bytes.as_ptr().cast());
            let ones = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(one.cast_signed()));
            let others = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(other.cast_signed()));
            _mm_movemask_epi8(_mm_or_si128(ones, others)).cast_unsigned()
        }
    }

    /// Quotes, backslashes and control characters.
    #[inline(always)]
    pub fn text_stops(bytes: &Lanes) -> u32 {
        // SAFETY: as in `equal`.
        unsafe {
            let bytes = _mm_loadu_si128(bytes.as_ptr().cast());
            let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"'.cast_signed()));
            let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\'.cast_signed()));
            let controls = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(0x1f)));
            let stops = _mm_or_si128(_mm_or_si128(quotes, backslashes), controls);
            _mm_movemask_epi8(stops).cast_unsigned()
        }
    }

    #[inline(always)]
    pub fn non_digits(bytes: &Lanes) -> u32 {
        // SAFETY: as in `equal`.
        unsafe {
            let bytes = _mm_loadu_si128(bytes.as_ptr().cast());
            let values = _mm_sub_epi8(bytes, _mm_set1_epi8(b'0'.cast_signed()));
            let over_nine = _mm_cmpeq_epi8(values, _mm_max_epu8(values, _mm_set1_epi8(10)));
            _mm_movemask_epi8(over_nine).cast_unsigned()
        }
    }
}

#[cfg(any(test, not(all(target_arch = "x86_64", target_feature = "sse2"))))]
pub mod portable {
    use super::{LANES, Lanes};

    #[inline(always)]
    fn marks(holds: impl Fn(usize) -> bool) -> u32 {
        (0..LANES).fold(0, |marks, lane| marks | u32::from(holds(lane)) << lane)
    }

    #[inline(always)]
    pub fn equal(left: &Lanes, right: &Lanes) -> u32 {
        marks(|lane| left[lane] == right[lane])
    }

    #[inline(always)]
    pub fn either(bytes: &Lanes, one: u8, other: u8) -> u32 {
        marks(|lane| bytes[lane] == one || bytes[lane] == other)
    }

    #[inline(always)]
    pub fn text_stops(bytes: &Lanes) -> u32 {
        marks(|lane| matches!(bytes[lane], b'"' | b'\\' | ..b' '))
    }

    #[inline(always)]
    pub fn non_digits(bytes: &Lanes) -> u32 {
        marks(|lane| !bytes[lane].is_ascii_digit())
    }
}

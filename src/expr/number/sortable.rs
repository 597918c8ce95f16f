//! Numbers as bytes that sort as the numbers do.
//!
//! The first byte tells the sign and the length of the whole part. The fraction follows that, two
//! digits to a byte, up to a zero. A negative number is its magnitude with every bit turned.

use super::{Number, POWERS};

/// With the length of the whole part added.
const POSITIVE: u8 = 0x80;
/// A double of 39 digits or more.
const HUGE: u8 = POSITIVE + 17;

impl Number {
    /// Equal numbers give the same bytes, and no number's bytes begin another's.
    #[inline]
    pub fn write_sortable(self, out: &mut Vec<u8>) {
        let start = out.len();
        let is_negative = match self.decimal() {
            Some((units, 0)) => {
                write_whole(units.unsigned_abs(), out);
                out.push(0);
                units < 0
            }
            Some((units, scale)) => {
                let one = POWERS[usize::from(scale)].unsigned_abs();
                let (whole, mut digits) = (units.unsigned_abs() / one, itoa::Buffer::new());
                let digits = digits.format(units.unsigned_abs() - whole * one).as_bytes();
                write_whole(whole, out);
                write_fraction(usize::from(scale).saturating_sub(digits.len()), digits, out);
                units < 0
            }
            None => {
                write_extreme(self.to_f64().abs(), out);
                self.to_f64() < 0.0
            }
        };
        if is_negative {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

#[inline]
fn write_whole(whole: u128, out: &mut Vec<u8>) {
    let length = (u128::BITS - whole.leading_zeros()).div_ceil(8);
    out.push(POSITIVE + length as u8);
    (0..length).rev().for_each(|byte| out.push((whole >> (8 * byte)) as u8));
}

fn write_fraction(zeros: usize, digits: &[u8], out: &mut Vec<u8>) {
    if let Some(last) = digits.iter().rposition(|digit| *digit != b'0') {
        let digits = digits[..=last].iter().map(|digit| digit - b'0');
        let mut digits = std::iter::repeat_n(0, zeros).chain(digits);
        while let Some(tens) = digits.next() {
            out.push(1 + 10 * tens + digits.next().unwrap_or(0));
        }
    }
    out.push(0);
}

/// A double that is too large or too small for a decimal.
#[cold]
fn write_extreme(magnitude: f64, out: &mut Vec<u8>) {
    if magnitude >= 1.0 {
        out.push(HUGE);
        return out.extend_from_slice(&magnitude.to_be_bytes());
    }
    let text = format!("{magnitude:e}").replace('.', "");
    let (digits, exponent) = text.split_once("e-").unwrap_or((&text, "1"));
    write_whole(0, out);
    write_fraction(exponent.parse().map_or(0, |it: usize| it - 1), digits.as_bytes(), out);
}

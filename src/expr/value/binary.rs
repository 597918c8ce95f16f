//! Values as bytes, for keys and stored state: a tag, then what the tag calls for.

use super::Value;
use crate::expr::{Number, json};
use crate::time::{Instant, Timestamp};
use crate::unchecked::short_text;

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
/// A signed varint.
const INTEGER: u8 = 3;
/// The scale in one byte, then the units as a signed varint.
const DECIMAL: u8 = 4;
/// Eight bytes, little-endian.
const DOUBLE: u8 = 5;
/// Milliseconds as a signed varint.
const TIME: u8 = 6;
/// The length as a varint, then UTF-8.
const TEXT: u8 = 7;
/// As text.
const JSON: u8 = 8;
/// As a time, then the nanoseconds past that as a varint.
const FINE_TIME: u8 = 9;

/// In each byte of a varint, the bit that says that another follows.
const GOES_ON: u64 = 0x8080_8080_8080_8080;

impl<'a> Value<'a> {
    /// Writes the same bytes for values of one type that are equal, and only for those.
    #[inline(always)]
    pub fn write_key(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => write_bytes(TEXT, text.as_bytes(), out),
            Self::Number(number) => number.canonical().write_exact(out),
            Self::Json(text) => write_bytes(JSON, &json::canonical(text), out),
            _ => self.write_exact(out),
        }
    }

    /// Writes all that [`Self::read`] needs to give a value that behaves the same.
    pub fn write_exact(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(NULL),
            Self::Bool(truth) => out.push(if *truth { TRUE } else { FALSE }),
            Self::Number(number) => number.write_exact(out),
            Self::Text(text) => write_bytes(TEXT, text.as_bytes(), out),
            Self::Time(time) => {
                out.push(if time.nanos() == 0 { TIME } else { FINE_TIME });
                write_signed(time.timestamp().millis().into(), out);
                if time.nanos() != 0 {
                    write_unsigned(time.nanos().into(), out);
                }
            }
            Self::Json(text) => write_bytes(JSON, text.as_bytes(), out),
        }
    }

    /// Takes one value off the front of `input`. `None` if the bytes are damaged.
    #[inline]
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        Some(match *input.split_off_first()? {
            NULL => Self::Null,
            FALSE => Self::Bool(false),
            TRUE => Self::Bool(true),
            INTEGER => Self::Number(match read_signed(input)? {
                units @ -0x8000_0000_0000_0000..0x8000_0000_0000_0000 => (units as i64).into(),
                units => Number::from_decimal(units, 0)?,
            }),
            DECIMAL => {
                let scale = *input.split_off_first()?;
                Self::Number(Number::from_decimal(read_signed(input)?, scale)?)
            }
            DOUBLE => {
                let bytes = input.split_off(..8)?.try_into().ok()?;
                Self::Number(Number::from_f64(f64::from_le_bytes(bytes))?)
            }
            tag @ (TIME | FINE_TIME) => {
                let time = Timestamp::from_millis(read_signed(input)?.try_into().ok()?);
                let nanos = if tag == TIME { 0 } else { read_unsigned(input)? };
                Self::Time(Instant::new(time, nanos.try_into().ok()?))
            }
            TEXT => Self::Text(read_text(input)?.into()),
            JSON => Self::Json(read_text(input)?.into()),
            _ => return None,
        })
    }
}

impl Number {
    /// As [`Value::write_exact`] does.
    #[inline(always)]
    pub fn write_exact(self, out: &mut Vec<u8>) {
        let Some((units, scale)) = self.exact() else {
            out.push(DOUBLE);
            return out.extend_from_slice(&self.to_f64().to_le_bytes());
        };
        match scale {
            0 => out.push(INTEGER),
            _ => out.extend_from_slice(&[DECIMAL, scale]),
        }
        write_signed(units, out);
    }
}

#[inline(always)]
fn write_bytes(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    if let length @ ..0x80 = bytes.len() {
        out.extend_from_slice(&[tag, length as u8]);
    } else {
        out.push(tag);
        write_unsigned(bytes.len() as u128, out);
    }
    out.extend_from_slice(bytes);
}

#[inline(always)]
fn write_signed(integer: i128, out: &mut Vec<u8>) {
    write_unsigned(((integer << 1) ^ (integer >> 127)) as u128, out);
}

/// Seven bits to a byte, lowest first, as postcard writes them too.
#[inline(always)]
pub fn write_unsigned(integer: u128, out: &mut Vec<u8>) {
    let Ok(short @ ..0x100_0000_0000_0000) = u64::try_from(integer) else {
        return write_long(integer, out);
    };
    // All eight bytes are written and some taken back, since the length is hard to foresee.
    let spread = short & 0xfff_ffff | (short & 0xff_ffff_f000_0000) << 4;
    let spread = spread & 0x3fff_0000_3fff | (spread & 0xfff_c000_0fff_c000) << 2;
    let spread = spread & 0x7f_007f_007f_007f | (spread & 0x3f80_3f80_3f80_3f80) << 1;
    let unused = (spread | 1).leading_zeros() / 8;
    out.extend_from_slice(&(spread | GOES_ON >> 8 >> (8 * unused)).to_le_bytes());
    out.truncate(out.len() - unused as usize);
}

fn write_long(mut integer: u128, out: &mut Vec<u8>) {
    while integer >= 0x80 {
        out.push(integer as u8 | 0x80);
        integer >>= 7;
    }
    out.push(integer as u8);
}

#[inline]
fn read_text<'a>(input: &mut &'a [u8]) -> Option<&'a str> {
    let length = usize::try_from(read_unsigned(input)?).ok()?;
    short_text(input.split_off(..length)?)
}

#[inline]
fn read_signed(input: &mut &[u8]) -> Option<i128> {
    read_unsigned(input).map(|folded| (folded >> 1) as i128 ^ -((folded & 1) as i128))
}

#[inline(always)]
fn read_unsigned(input: &mut &[u8]) -> Option<u128> {
    let word = input.first_chunk().map_or(GOES_ON, |bytes| u64::from_le_bytes(*bytes));
    let ends = !word & GOES_ON;
    if ends == 0 {
        return read_by_byte(input);
    }
    *input = input.get(ends.trailing_zeros() as usize / 8 + 1..)?;
    let own = word & (ends ^ (ends - 1));
    let packed = own & 0x7f_007f_007f_007f | (own & 0x7f00_7f00_7f00_7f00) >> 1;
    let packed = packed & 0x3fff_0000_3fff | (packed & 0x3fff_0000_3fff_0000) >> 2;
    Some((packed & 0xfff_ffff | (packed & 0xfff_ffff_0000_0000) >> 4).into())
}

#[inline]
fn read_by_byte(input: &mut &[u8]) -> Option<u128> {
    let mut integer = 0;
    for shift in (0..128).step_by(7) {
        let byte = *input.split_off_first()?;
        integer |= u128::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(integer);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{read_unsigned, write_unsigned};

    proptest! {
        #[test]
        fn varints_are_postcards_whatever_follows(bits: u128, shift in 0..128_u32, after: Vec<u8>) {
            let (integer, mut bytes) = (bits >> shift, Vec::new());
            write_unsigned(integer, &mut bytes);
            prop_assert_eq!(&bytes, &postcard::to_stdvec(&integer).unwrap());
            bytes.extend(&after);
            let mut rest = &bytes[..];
            prop_assert_eq!(read_unsigned(&mut rest), Some(integer));
            prop_assert_eq!(rest, after);
        }
    }
}

//! Numbers to and from decimal text, with no allocation.

use std::fmt;
use std::io::Write;

use super::{Form, Number, POWERS};

/// Room for a sign, `0.` and 38 digits, and for any double.
pub(super) struct Spelling {
    bytes: [u8; 48],
    length: usize,
}

impl Spelling {
    fn push(&mut self, text: &[u8]) {
        self.bytes[self.length..self.length + text.len()].copy_from_slice(text);
        self.length += text.len();
    }

    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub(super) fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }

    fn push_double(&mut self, double: f64) {
        let mut room = &mut self.bytes[..];
        let before = room.len();
        if serde_json::to_writer(room.by_ref(), &double).is_ok() {
            self.length = before - room.len();
        }
        if self.as_bytes().ends_with(b".0") {
            self.length -= 2;
        }
    }
}

/// Spells `digits / 10^scale`, piece by piece.
#[inline(always)]
fn spell_decimal(digits: &str, scale: u8, mut push: impl FnMut(&[u8])) {
    let (digits, scale) = (digits.as_bytes(), usize::from(scale));
    let digits = digits.strip_prefix(b"-").inspect(|_| push(b"-")).unwrap_or(digits);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    push(if whole.is_empty() { b"0" } else { whole });
    if let Some(last) = fraction.iter().rposition(|digit| *digit != b'0') {
        push(b".");
        (fraction.len()..scale).for_each(|_| push(b"0"));
        push(&fraction[..=last]);
    }
}

impl Number {
    /// Reads `-12`, `+0.5`, `.5`, `007` or `1e-3`. `None` for anything else, or beyond a double.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_short(text.as_bytes()).or_else(|| Self::parse_any(text))
    }

    /// The number that prints as exactly this text, if one does.
    #[inline]
    pub fn printed_as(text: &str) -> Option<Self> {
        Self::parse(text).filter(|number| number.spell().as_bytes() == text.as_bytes())
    }

    /// Up to 18 digits with perhaps a minus and a point, which cannot overflow.
    #[inline]
    fn parse_short(text: &[u8]) -> Option<Self> {
        let (sign, digits) = match text {
            [b'-', digits @ ..] => (-1, digits),
            _ => (1, text),
        };
        if digits.is_empty() || digits.len() > 18 {
            return None;
        }
        let (mut units, mut rest) = (0, digits);
        if let Some((eight, after)) = digits.split_first_chunk()
            && let Some(value) = eight_digits(*eight)
        {
            (units, rest) = (value, after);
        }
        let mut scale = 0;
        while let [byte, after @ ..] = rest {
            match byte.wrapping_sub(b'0') {
                digit @ ..10 => units = units * 10 + i64::from(digit),
                _ if *byte == b'.' && scale == 0 && !after.is_empty() => scale = after.len() as u8,
                _ => return None,
            }
            rest = after;
        }
        Some(Self::of(Form::Small { units: sign * units, scale }))
    }

    fn parse_any(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (digits, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let all_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        if whole.len() + fraction.len() == 0 || !all_digits(whole) || !all_digits(fraction) {
            return None;
        }
        let exact = || {
            let fraction = fraction.trim_end_matches('0');
            let units = whole.bytes().chain(fraction.bytes()).try_fold(0i128, |sum, digit| {
                sum.checked_mul(10)?.checked_add(i128::from(digit - b'0'))
            })?;
            let units = if text.starts_with('-') { -units } else { units };
            match (fraction.len() as i64).checked_sub(exponent.parse().ok()?)? {
                scale @ 0.. => Self::from_decimal(units, scale.try_into().ok()?),
                zeros => {
                    let factor = POWERS.get(usize::try_from(zeros.unsigned_abs()).ok()?)?;
                    Self::from_decimal(units.checked_mul(*factor)?, 0)
                }
            }
        };
        exact().or_else(|| Self::from_f64(text.parse().ok()?))
    }

    /// As JSON, with no zeros after the last digit of a fraction.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        match self.form() {
            Form::Small { units: units @ 0..100_000_000, scale: scale @ ..8 } => {
                write_short(units.cast_unsigned(), scale.into(), out);
            }
            Form::Small { units, scale } => {
                let push = |piece: &[u8]| out.extend_from_slice(piece);
                spell_decimal(itoa::Buffer::new().format(units), scale, push);
            }
            _ => out.extend_from_slice(self.spell().as_bytes()),
        }
    }

    pub(super) fn spell(self) -> Spelling {
        let mut text = Spelling { bytes: [0; 48], length: 0 };
        match self.exact() {
            Some((units, scale)) => {
                spell_decimal(itoa::Buffer::new().format(units), scale, |piece| text.push(piece));
            }
            None => text.push_double(self.to_f64()),
        }
        text
    }
}

/// For up to eight digits, of which one at least is before the point. It has no branch on their
/// number: too much is written, and then cut off.
#[inline(always)]
fn write_short(units: u64, scale: u32, out: &mut Vec<u8>) {
    // Split into fours, then pairs, then digits, by multiplying with reciprocals. The first is lowest.
    let fours = (units / 10_000) | ((units % 10_000) << 32);
    let high = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = high | ((fours - high * 100) << 16);
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = tens | ((pairs - tens * 10) << 8);
    let text = digits | 0x3030_3030_3030_3030;
    let leading = (digits.trailing_zeros() / 8).min(7 - scale);
    let point = out.len() + (8 - scale - leading) as usize;
    out.extend_from_slice(&(text >> (8 * leading)).to_le_bytes());
    out.truncate(point);
    if scale > 0 {
        let places = scale.saturating_sub(digits.leading_zeros() / 8) as usize;
        let fraction = ((text >> (8 * (8 - scale))) << 8) | u64::from(b'.');
        out.extend_from_slice(&fraction.to_le_bytes());
        out.truncate(point + places + usize::from(places > 0));
    }
}

/// Reads eight digits at once, by adding neighbours in pairs, then fours, then all.
#[inline]
fn eight_digits(text: [u8; 8]) -> Option<i64> {
    let word = u64::from_le_bytes(text);
    let digits = word.wrapping_sub(0x3030_3030_3030_3030);
    if (digits | word.wrapping_add(0x4646_4646_4646_4646)) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some(((fours & 0xffff) * 10_000 + (fours >> 32)) as i64)
}

impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.spell().as_str())
    }
}

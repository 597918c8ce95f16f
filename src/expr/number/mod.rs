//! Numbers: exact decimals of up to 38 digits, and doubles beyond that.

mod arithmetic;
mod sortable;
mod text;

use std::cmp::Ordering;

pub use arithmetic::Rounding;

const MOST_DIGITS: u8 = 38;

/// Every power of ten that an `i128` holds.
const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// A finite number. Equality and order go by value: `1`, `1.0` and the double 1 are equal, and a
/// double counts as the shortest decimal that reads back as it, which is how it prints.
///
/// It is a [`Form`] packed into 20 bytes, so that a tag before it and a count after it make 32.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Number {
    /// The form's number in its lowest byte, then the scale.
    shape: u32,
    low: u64,
    high: i64,
}

/// An exact number is `units / 10^scale`, with at most 38 digits and a scale of at most 38.
#[derive(Clone, Copy, Debug)]
enum Form {
    Small {
        units: i64,
        scale: u8,
    },
    /// Units that do not fit 64 bits.
    Wide {
        units: i128,
        scale: u8,
    },
    Double(f64),
}

const SMALL: u32 = 1;
const WIDE: u32 = 2;
const DOUBLE: u32 = 3;

impl Number {
    pub const ZERO: Self = Self { shape: SMALL, low: 0, high: 0 };

    #[inline(always)]
    fn of(form: Form) -> Self {
        let shape = |form: u32, scale: u8| form | u32::from(scale) << 8;
        match form {
            Form::Small { units, scale } => {
                Self { shape: shape(SMALL, scale), low: units.cast_unsigned(), high: 0 }
            }
            Form::Wide { units, scale } => {
                Self { shape: shape(WIDE, scale), low: units as u64, high: (units >> 64) as i64 }
            }
            Form::Double(double) => Self { shape: DOUBLE, low: double.to_bits(), high: 0 },
        }
    }

    #[inline(always)]
    fn form(self) -> Form {
        let Self { shape, low, high } = self;
        let scale = (shape >> 8) as u8;
        match shape & 0xff {
            SMALL => Form::Small { units: low.cast_signed(), scale },
            WIDE => Form::Wide { units: i128::from(high) << 64 | i128::from(low), scale },
            _ => Form::Double(f64::from_bits(low)),
        }
    }

    /// `units / 10^scale`, for a scale of at most 18.
    #[inline(always)]
    pub fn from_short_decimal(units: i64, scale: u8) -> Self {
        debug_assert!(scale <= 18);
        Self::of(Form::Small { units, scale })
    }

    /// `None` unless finite.
    #[inline]
    pub fn from_f64(double: f64) -> Option<Self> {
        // Adding zero turns -0 into 0.
        double.is_finite().then_some(Self::of(Form::Double(double + 0.0)))
    }

    /// `units / 10^scale`, or `None` if that takes more than 38 digits.
    pub fn from_decimal(mut units: i128, mut scale: u8) -> Option<Self> {
        while scale > MOST_DIGITS || units.unsigned_abs() >= POWERS[MOST_DIGITS as usize] as u128 {
            if scale == 0 || units % 10 != 0 {
                return None;
            }
            (units, scale) = (units / 10, scale - 1);
        }
        Some(Self::of(match i64::try_from(units) {
            Ok(units) => Form::Small { units, scale },
            Err(_) => Form::Wide { units, scale },
        }))
    }

    /// The units and scale of an exact number.
    #[inline]
    pub fn exact(self) -> Option<(i128, u8)> {
        match self.form() {
            Form::Small { units, scale } => Some((units.into(), scale)),
            Form::Wide { units, scale } => Some((units, scale)),
            Form::Double(_) => None,
        }
    }

    /// As [`Self::exact`], but also of a double that prints in 38 digits.
    #[inline]
    pub fn decimal(self) -> Option<(i128, u8)> {
        self.exact().or_else(|| Self::parse(self.spell().as_str())?.exact())
    }

    /// The one form that all equal numbers share.
    #[inline]
    pub fn canonical(self) -> Self {
        match self.form() {
            Form::Small { scale: 0, .. } => self,
            _ => self.without_trailing_zeros().unwrap_or(self),
        }
    }

    fn without_trailing_zeros(self) -> Option<Self> {
        let (mut units, mut scale) = self.decimal()?;
        while scale > 0 && units % 10 == 0 {
            (units, scale) = (units / 10, scale - 1);
        }
        Self::from_decimal(units, scale)
    }

    /// It is `units` times ten to the `exponent`. A double counts as it prints.
    pub fn units_and_exponent(self) -> Option<(i128, i32)> {
        if let Some((units, scale)) = self.exact() {
            return Some((units, -i32::from(scale)));
        }
        let text = format!("{:e}", self.to_f64());
        let (digits, exponent) = text.split_once('e')?;
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let exponent = exponent.parse::<i32>().ok()? - fraction.len() as i32;
        Some(([whole, fraction].concat().parse().ok()?, exponent))
    }

    /// The nearest double.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self.form() {
            Form::Double(double) => double,
            Form::Small { units, scale: 0 } => units as f64,
            // Both operands are exact, so the quotient is correctly rounded.
            Form::Small { units, scale: scale @ ..=18 } if units.unsigned_abs() <= 1 << 53 => {
                units as f64 / POWERS[usize::from(scale)] as i64 as f64
            }
            _ => self.spell().as_str().parse().unwrap_or_default(),
        }
    }

    /// `None` unless the number is whole and in range.
    #[inline]
    pub fn to_i64(self) -> Option<i64> {
        self.canonical().plain_integer()
    }

    /// An integer that was written as one.
    #[inline]
    pub fn plain_integer(self) -> Option<i64> {
        match self.form() {
            Form::Small { units, scale: 0 } => Some(units),
            _ => None,
        }
    }

    /// Both as 64-bit units of one scale, which is the case that runs per event.
    #[inline(always)]
    fn align_small(self, other: Self) -> Option<(i64, i64, u8)> {
        let (Form::Small { units: left, scale }, Form::Small { units: right, scale: right_scale }) =
            (self.form(), other.form())
        else {
            return None;
        };
        let raise =
            |units: i64, by: u8| units.checked_mul(*POWERS[..=18].get(usize::from(by))? as i64);
        // Both are raised, since which has more places is too random to branch on.
        let most = scale.max(right_scale);
        Some((raise(left, most - scale)?, raise(right, most - right_scale)?, most))
    }

    /// `None` unless both are small.
    #[inline(always)]
    pub fn compare_if_small(&self, other: &Self) -> Option<Ordering> {
        self.align_small(*other).map(|(left, right, _)| left.cmp(&right))
    }

    fn compare_wide(self, other: Self) -> Ordering {
        if self.exact().is_none() || other.exact().is_none() {
            // Rounding keeps order, so only a tie needs the digits.
            let rough = self.to_f64().total_cmp(&other.to_f64());
            if rough.is_ne() || self.exact().or(other.exact()).is_none() {
                return rough;
            }
        }
        // The whole part, then the fraction at the largest scale. A double that ties with an exact
        // number yet has no decimal form is 1e38 or its negative.
        let parts = |number: Self| match number.decimal() {
            Some((units, scale)) => {
                let one = POWERS[usize::from(scale)];
                (units / one, units % one * POWERS[usize::from(MOST_DIGITS - scale)])
            }
            None => (i128::MAX * number.to_f64().signum() as i128, 0),
        };
        parts(self).cmp(&parts(other))
    }
}

impl std::fmt::Debug for Number {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.form().fmt(out)
    }
}

impl From<i64> for Number {
    #[inline]
    fn from(units: i64) -> Self {
        Self::of(Form::Small { units, scale: 0 })
    }
}

impl From<u64> for Number {
    #[inline]
    fn from(low: u64) -> Self {
        i64::try_from(low).map_or(Self::of(Form::Wide { units: low.into(), scale: 0 }), Self::from)
    }
}

impl Ord for Number {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.compare_if_small(other).unwrap_or_else(|| self.compare_wide(*other))
    }
}

impl PartialOrd for Number {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

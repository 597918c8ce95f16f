//! Arithmetic that is exact while the result fits. `None` means not finite, or division by zero.

use super::{Form, MOST_DIGITS, Number, POWERS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// To the nearest, with a half going away from zero.
    Nearest,
    TowardZero,
    Floor,
    Ceiling,
}

impl Number {
    #[inline(always)]
    pub fn checked_add(mut self, other: Self) -> Option<Self> {
        if self.add_if_small(&other) { Some(self) } else { self.add_wide(other) }
    }

    /// Tells whether both and their sum are small. Only that can be added with no copy.
    #[inline(always)]
    pub fn add_if_small(&mut self, other: &Self) -> bool {
        let sum = self
            .align_small(*other)
            .and_then(|(left, right, scale)| Some((left.checked_add(right)?, scale)));
        sum.map(|(units, scale)| *self = Self::of(Form::Small { units, scale })).is_some()
    }

    fn add_wide(self, other: Self) -> Option<Self> {
        self.align(other)
            .and_then(|(left, right, scale)| Self::nearest(left.checked_add(right)?, scale))
            .or_else(|| Self::from_f64(self.to_f64() + other.to_f64()))
    }

    #[inline]
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.checked_add(other.negated())
    }

    #[inline]
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        if let (
            Form::Small { units, scale: own @ ..=18 },
            Form::Small { units: by, scale: more @ ..=18 },
        ) = (self.form(), other.form())
            && let Some(units) = units.checked_mul(by)
        {
            return Some(Self::of(Form::Small { units, scale: own + more }));
        }
        self.mul_wide(other)
    }

    fn mul_wide(self, other: Self) -> Option<Self> {
        let exact = |left: Self, right: Self| {
            let ((left, left_scale), (right, right_scale)) = (left.exact()?, right.exact()?);
            Self::nearest(left.checked_mul(right)?, left_scale + right_scale)
        };
        exact(self, other)
            .or_else(|| self.without_padding(other).and_then(|(left, right)| exact(left, right)))
            .or_else(|| Self::from_f64(self.to_f64() * other.to_f64()))
    }

    /// Always a double.
    pub fn checked_div(self, other: Self) -> Option<Self> {
        // Dividing the units rounds once, so 0.3 / 0.1 is 3.
        let is_exact_double = |units: i64| units.unsigned_abs() <= 1 << 53;
        Self::from_f64(match self.align_small(other) {
            Some((left, right, _)) if is_exact_double(left) && is_exact_double(right) => {
                left as f64 / right as f64
            }
            _ => self.to_f64() / other.to_f64(),
        })
    }

    /// Has the sign of `self`.
    pub fn checked_rem(self, other: Self) -> Option<Self> {
        if let Some((left, right, scale)) = self.align_small(other)
            && let Some(units) = left.checked_rem(right)
        {
            return Some(Self::of(Form::Small { units, scale }));
        }
        match self.align(other) {
            Some((left, right, scale)) => Self::from_decimal(left.checked_rem(right)?, scale),
            None => Self::from_f64(self.to_f64() % other.to_f64()),
        }
    }

    #[inline]
    pub fn negated(self) -> Self {
        match self.exact() {
            Some((units, scale)) => Self::from_decimal(-units, scale).unwrap_or(self),
            None => Self::of(Form::Double(0.0 - self.to_f64())),
        }
    }

    pub fn abs(self) -> Self {
        if self < Self::ZERO { self.negated() } else { self }
    }

    /// Rounds the printed digits to `places` after the point, or before it if negative.
    pub fn round(self, places: i64, rounding: Rounding) -> Option<Self> {
        let Some((units, scale)) = self.decimal() else {
            return self.round_double(places.clamp(-308, 308) as i32, rounding);
        };
        if places >= i64::from(scale) {
            return Self::from_decimal(units, scale);
        }
        let dropped = i64::from(scale).saturating_sub(places);
        let step = POWERS[dropped.min(MOST_DIGITS.into()) as usize];
        let rest = units % step;
        let is_half_or_more = dropped <= MOST_DIGITS.into() && rest.abs() >= step / 2;
        let kept = units / step
            + match rounding {
                Rounding::Nearest if is_half_or_more => rest.signum(),
                Rounding::Floor => rest.signum().min(0),
                Rounding::Ceiling => rest.signum().max(0),
                Rounding::Nearest | Rounding::TowardZero => 0,
            };
        match u8::try_from(places) {
            Ok(places) => Self::from_decimal(kept, places),
            Err(_) => Self::parse(&format!("{kept}e{}", places.unsigned_abs())),
        }
    }

    fn round_double(self, places: i32, rounding: Rounding) -> Option<Self> {
        let factor = 10f64.powi(places);
        let scaled = self.to_f64() * factor;
        if scaled.abs() >= (1u64 << 53) as f64 {
            return Some(self);
        }
        let kept = match rounding {
            Rounding::Nearest => scaled.round(),
            Rounding::TowardZero => scaled.trunc(),
            Rounding::Floor => scaled.floor(),
            Rounding::Ceiling => scaled.ceil(),
        };
        Self::parse(&format!("{kept}e{}", -places))
    }

    /// An exact result, rounded once to a double if it has too many digits.
    fn nearest(units: i128, scale: u8) -> Option<Self> {
        Self::from_decimal(units, scale).or_else(|| Self::parse(&format!("{units}e-{scale}")))
    }

    /// Both as units of one scale, if they are exact and that fits.
    fn align(self, other: Self) -> Option<(i128, i128, u8)> {
        let attempt = |left: Self, right: Self| {
            let ((left, left_scale), (right, right_scale)) = (left.exact()?, right.exact()?);
            let scale = left_scale.max(right_scale);
            let raise = |units: i128, own: u8| units.checked_mul(POWERS[usize::from(scale - own)]);
            Some((raise(left, left_scale)?, raise(right, right_scale)?, scale))
        };
        attempt(self, other)
            .or_else(|| self.without_padding(other).and_then(|(left, right)| attempt(left, right)))
    }

    /// Two exact numbers without zeros after their last digit, which may be all that overflowed.
    fn without_padding(self, other: Self) -> Option<(Self, Self)> {
        self.exact().and(other.exact()).map(|_| (self.canonical(), other.canonical()))
    }
}

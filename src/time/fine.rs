//! A time as a value. Windows and watermarks count milliseconds; order and equality count it all.

use std::cmp::Ordering;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::{Duration, Timestamp};

pub const NANOS_PER_MILLI: u32 = 1_000_000;

/// A [`Timestamp`] and the nanoseconds past it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Instant {
    timestamp: Timestamp,
    nanos: u32,
    /// If it was read from a clock that showed the same again later, how many seconds later.
    repeats_after: u32,
}

impl Instant {
    #[inline]
    pub fn new(timestamp: Timestamp, nanos: u32) -> Self {
        Self { timestamp, nanos: nanos.min(NANOS_PER_MILLI - 1), repeats_after: 0 }
    }

    /// `None` if its milliseconds do not fit 64 bits.
    pub fn from_epoch_nanos(count: i128) -> Option<Self> {
        let millis = count.div_euclid(NANOS_PER_MILLI.into()).try_into().ok()?;
        let nanos = count.rem_euclid(NANOS_PER_MILLI.into()) as u32;
        Some(Self::new(Timestamp::from_millis(millis), nanos))
    }

    pub fn epoch_nanos(self) -> i128 {
        i128::from(self.timestamp.millis()) * i128::from(NANOS_PER_MILLI) + i128::from(self.nanos)
    }

    /// Whether it is one that reading a time can give. One that was deserialized may not be.
    pub fn is_in_range(self) -> bool {
        Timestamp::checked(self.timestamp.millis()).is_some() && self.nanos < NANOS_PER_MILLI
    }

    /// Rounded down to the millisecond.
    #[inline]
    pub fn timestamp(self) -> Timestamp {
        self.timestamp
    }

    #[inline]
    pub fn nanos(self) -> u32 {
        self.nanos
    }

    /// The first of two instants that a clock shows alike.
    pub(super) fn repeating_after(self, seconds: u32) -> Self {
        Self { repeats_after: seconds, ..self }
    }

    /// Of the two instants of a repeated hour, the one nearer to `other`, and on a tie the later.
    /// With no `other` it is the earlier.
    #[inline]
    pub fn nearest_to(self, other: Option<Timestamp>) -> Self {
        let earlier = Self { repeats_after: 0, ..self };
        let gap = Duration::from_seconds(self.repeats_after.into());
        let midway = self.timestamp + Duration::from_millis(gap.millis() / 2);
        if other >= Some(midway) { earlier + gap } else { earlier }
    }
}

impl From<Timestamp> for Instant {
    #[inline]
    fn from(timestamp: Timestamp) -> Self {
        Self::new(timestamp, 0)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self { timestamp: self.timestamp + duration, ..self }
    }
}

impl Ord for Instant {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (self.timestamp, self.nanos).cmp(&(other.timestamp, other.nanos))
    }
}

impl PartialOrd for Instant {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Instant {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Instant {}

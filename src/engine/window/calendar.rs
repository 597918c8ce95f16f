//! Cuts time into periods: of a fixed length, or days, weeks and months of a local calendar.

use crate::engine::Window;
use crate::plan::Period;
use crate::time::calendar::{first_day_of_month, month_of_day};
use crate::time::{Duration, Timestamp, Zone};

const DAY_MILLIS: i64 = 86_400_000;
/// 1970 began on a Thursday, so its first week began three days earlier.
const FIRST_MONDAY: i64 = -3;

/// The period that holds `time`, of those counted from 1970 and shifted by `offset`.
pub fn period_at(period: &Period, offset: Duration, time: Timestamp) -> Window {
    let first_day = if matches!(period, Period::Weeks(..)) { FIRST_MONDAY } else { 0 };
    match Calendar::of(period) {
        Ok(calendar) => calendar.period_at(first_day, offset, time),
        Err(size) => {
            let clock = Clock(if let Period::Local(_, zone) = period { Some(zone) } else { None });
            clock.window(fixed_period_at(size, Timestamp::EPOCH + offset, clock.reading(time)))
        }
    }
}

/// The step that holds `time`, of those counted from the start of `whole` and cut at its end.
pub fn step_at(step: &Period, whole: Window, offset: Duration, time: Timestamp) -> Window {
    let Window { start, end } = match Calendar::of(step) {
        Ok(calendar) => calendar.period_at(calendar.day_of(whole.start, offset), offset, time),
        Err(size) => fixed_period_at(size, whole.start, time),
    };
    Window { start: start.max(whole.start), end: end.min(whole.end) }
}

pub fn fixed_period_at(size: Duration, origin: Timestamp, time: Timestamp) -> Window {
    let shift = origin - Timestamp::EPOCH;
    let start = (time - shift).floor(size) + shift;
    Window { start, end: start + size }
}

/// What fixed lengths are measured on: a zone's clocks, as if they waited instead of going back, or
/// else time itself.
#[derive(Clone, Copy)]
pub struct Clock<'a>(pub Option<&'a Zone>);

impl Clock<'_> {
    #[inline]
    pub fn reading(self, time: Timestamp) -> Timestamp {
        self.0.map_or(time, |zone| Timestamp::from_millis(zone.highest_reading(time)))
    }

    #[inline]
    pub fn instant(self, reading: Timestamp) -> Timestamp {
        self.0.map_or(reading, |zone| zone.first_reaching(reading.millis()))
    }

    #[inline]
    pub fn window(self, readings: Window) -> Window {
        Window { start: self.instant(readings.start), end: self.instant(readings.end) }
    }
}

struct Calendar<'a> {
    zone: &'a Zone,
    /// In months or in days.
    length: i64,
    is_months: bool,
}

impl<'a> Calendar<'a> {
    fn of(period: &'a Period) -> Result<Self, Duration> {
        let (zone, length, is_months) = match period {
            Period::Fixed(size) | Period::Local(size, _) => return Err(*size),
            Period::Days(days, zone) => (zone, i64::from(*days), false),
            Period::Weeks(weeks, zone) => (zone, 7 * i64::from(*weeks), false),
            Period::Months(months, zone) => (zone, i64::from(*months), true),
        };
        Ok(Self { zone, length: length.max(1), is_months })
    }

    fn day_of(&self, time: Timestamp, offset: Duration) -> i64 {
        (self.zone.to_local(time) - offset.millis()).div_euclid(DAY_MILLIS)
    }

    fn period_at(&self, first_day: i64, offset: Duration, time: Timestamp) -> Window {
        let unit_of = |day| if self.is_months { month_of_day(day) } else { day };
        let origin = unit_of(first_day);
        let start_of = |number: i64| {
            let unit = origin + number * self.length;
            let day = if self.is_months { first_day_of_month(unit) } else { unit };
            self.zone.from_local(day.saturating_mul(DAY_MILLIS).saturating_add(offset.millis()))
        };
        let number = (unit_of(self.day_of(time, offset)) - origin).div_euclid(self.length);
        // Around a clock change, the wall clock can name the period before or after the right one.
        [number, number + 1, number - 1]
            .into_iter()
            .map(|number| Window { start: start_of(number), end: start_of(number + 1) })
            .find(|window| (window.start..window.end).contains(&time))
            .unwrap_or(Window { start: time, end: time + Duration::MILLISECOND })
    }
}

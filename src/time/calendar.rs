//! The Gregorian calendar as arithmetic on days since 1970. Every function is total.

pub const MILLIS_PER_SECOND: i64 = 1000;
pub const MILLIS_PER_MINUTE: i64 = 60 * MILLIS_PER_SECOND;
pub const MILLIS_PER_HOUR: i64 = 60 * MILLIS_PER_MINUTE;
pub const MILLIS_PER_DAY: i64 = 24 * MILLIS_PER_HOUR;

/// The calendar, weekdays included, repeats every 400 years.
pub(super) const DAYS_PER_CYCLE: i64 = 146_097;
/// Cycles are counted from 0000-03-01, which puts each leap day at the end of a year.
const DAYS_BEFORE_1970: i64 = 719_468;
/// Inputs are clamped to this, which is beyond any millisecond count and cannot overflow.
const FARTHEST: i64 = 1 << 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Date {
    pub year: i64,
    /// From 1.
    pub month: i64,
    /// From 1.
    pub day: i64,
}

impl Date {
    #[inline]
    pub fn of_day(days: i64) -> Self {
        let days = days.clamp(-FARTHEST, FARTHEST) + DAYS_BEFORE_1970;
        let in_cycle = days.rem_euclid(DAYS_PER_CYCLE);
        let years = (in_cycle - in_cycle / 1460 + in_cycle / 36_524 - in_cycle / 146_096) / 365;
        let since_march = in_cycle - (365 * years + years / 4 - years / 100);
        let months = (5 * since_march + 2) / 153;
        Self {
            year: days.div_euclid(DAYS_PER_CYCLE) * 400 + years + i64::from(months >= 10),
            month: (months + 2) % 12 + 1,
            day: since_march - (153 * months + 2) / 5 + 1,
        }
    }

    /// Days since 1970, or `None` if there is no such date in years 0 to 9999.
    #[inline]
    pub fn days(self) -> Option<i64> {
        let Self { year, month, day } = self;
        if !(0..=9999).contains(&year) || !(1..=12).contains(&month) {
            return None;
        }
        let months = (year - 1970) * 12 + month - 1;
        let exists = day >= 1 && (day <= 28 || day <= days_in_month(months));
        exists.then(|| first_day_of_month(months) + day - 1)
    }
}

/// The month, counted from 1970-01, that holds a day.
pub fn month_of_day(days: i64) -> i64 {
    let date = Date::of_day(days);
    (date.year - 1970) * 12 + date.month - 1
}

/// The first day of a month counted from 1970-01.
#[inline]
pub fn first_day_of_month(months: i64) -> i64 {
    let months = months.clamp(-FARTHEST, FARTHEST) + 1970 * 12 - 2;
    let year = months.div_euclid(12);
    let years = year.rem_euclid(400);
    let since_march = (153 * months.rem_euclid(12) + 2) / 5;
    let in_cycle = 365 * years + years / 4 - years / 100 + since_march;
    year.div_euclid(400) * DAYS_PER_CYCLE + in_cycle - DAYS_BEFORE_1970
}

fn days_in_month(months: i64) -> i64 {
    first_day_of_month(months.saturating_add(1)) - first_day_of_month(months)
}

/// Monday is 0.
pub fn weekday(days: i64) -> i64 {
    (days.rem_euclid(7) + 3) % 7
}

/// The same day and time of day some months later, or that month's last day if it is too short.
pub fn add_months(millis: i64, months: i64) -> i64 {
    let days = millis.div_euclid(MILLIS_PER_DAY);
    let from = month_of_day(days);
    let to = from.saturating_add(months);
    let into_month = (days - first_day_of_month(from)).min(days_in_month(to) - 1);
    (first_day_of_month(to) + into_month)
        .saturating_mul(MILLIS_PER_DAY)
        .saturating_add(millis.rem_euclid(MILLIS_PER_DAY))
}

//! Lays windows on the clocks of a time zone.

use super::options::Options;
use super::timing::Parsed;
use super::{Period, Windows};
use crate::expr::{Expr, Value};
use crate::time::calendar::{MILLIS_PER_DAY, MILLIS_PER_HOUR};
use crate::time::{Duration, Timestamp, Zone};

/// The first days of 2000, 2023 and 2033.
const DAYS: [i64; 3] = [10_957, 19_358, 23_011];

impl Windows {
    /// For windows in UTC. Whole days follow the zone's calendar. Other lengths stay fixed if the
    /// zone's clocks change only by multiples of them, and are otherwise measured on those clocks.
    pub fn in_zone(&self, zone: &Zone) -> Self {
        let moved = |period: &Period, offset: Duration| match *period {
            Period::Fixed(length) | Period::Local(length, _) => match shift(zone, length) {
                Some(shift) => (Period::Fixed(length), offset + shift),
                None => (Period::Local(length, zone.clone()), offset),
            },
            Period::Days(count, _) => (Period::Days(count, zone.clone()), offset),
            Period::Weeks(count, _) => (Period::Weeks(count, zone.clone()), offset),
            Period::Months(count, _) => (Period::Months(count, zone.clone()), offset),
        };
        match self {
            Self::Tumbling { size, offset } => {
                let (size, offset) = moved(size, *offset);
                Self::Tumbling { size, offset }
            }
            Self::Cumulative { size, step, offset } => {
                let (size, offset) = moved(size, *offset);
                let is_fixed = matches!(step, Period::Fixed(_));
                let step = if is_fixed { step.clone() } else { moved(step, offset).0 };
                Self::Cumulative { size, step, offset }
            }
            &Self::Sliding { size, slide, offset, .. } => match shift(zone, slide) {
                Some(shift) => Self::Sliding { size, slide, offset: offset + shift, zone: None },
                None => Self::Sliding { size, slide, offset, zone: Some(zone.clone()) },
            },
            Self::Session { .. } | Self::Zoned { .. } => self.clone(),
        }
    }

    /// For windows in UTC, and an expression that gives the name of a zone.
    pub(super) fn in_zone_of(self, zone: Expr) -> Result<Self, String> {
        match &zone {
            Expr::Literal(Value::Text(name)) => {
                Zone::named(name).map(|zone| self.in_zone(&zone)).map_err(|it| it.to_string())
            }
            _ if zone.contains(&|part| matches!(part, Expr::Now | Expr::Watermark)) => {
                Err("cannot depend on NOW() or CURRENT_WATERMARK".to_owned())
            }
            _ if zone.contains(&|part| matches!(part, Expr::Column(_))) => {
                Ok(Self::Zoned { in_utc: Box::new(self), zone })
            }
            _ => Err("must be an IANA name such as `Europe/Berlin`, or an expression that gives \
                      one for each event"
                .to_owned()),
        }
    }
}

/// How far periods of this length lie from those of UTC, if that stays the same.
fn shift(zone: &Zone, period: Duration) -> Option<Duration> {
    let period = period.millis().max(1);
    // A part of an hour that some zone once moved by would make its repeated hours one window.
    let first_day = DAYS[usize::from(MILLIS_PER_HOUR % period == 0)];
    let mut shifts = (first_day..DAYS[2]).step_by(30).map(|day| {
        let time = Timestamp::from_millis(day * MILLIS_PER_DAY);
        (time.millis() - zone.to_local(time)) % period
    });
    let shift = shifts.next()?;
    shifts.all(|other| (other - shift) % period == 0).then_some(Duration::from_millis(shift))
}

/// `window.timezone` of the JSON form.
pub enum WindowZone {
    Named(Zone),
    Computed(Box<Parsed>),
}

impl WindowZone {
    /// `None` after a fault.
    pub fn read(text: &str, options: &mut Options<'_>) -> Option<Self> {
        // A misspelled `Europe/Berlin` is no division of two fields.
        let is_word = text.chars().all(|it| it.is_ascii_alphanumeric() || "_/+-:".contains(it));
        let is_field = text.starts_with(|it: char| it.is_lowercase() || it == '_');
        match Zone::named(text) {
            Ok(zone) => Some(Self::Named(zone)),
            Err(unknown) if is_word && (text.contains('/') || !is_field) => {
                options.fault("timezone", format!("{unknown}, or put a field's name in backticks"));
                None
            }
            Err(_) => Parsed::new(options.path("timezone"), text, options.faults)
                .map(|zone| Self::Computed(Box::new(zone))),
        }
    }
}

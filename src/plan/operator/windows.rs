//! The kinds of time window, for the operators that make or read them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::expr::Expr;
use crate::plan::changes::{Changes, Unretractable};
use crate::plan::validate::{Invalid, ensure, positive, signed};
use crate::time::{Duration, Zone};

/// Sizes, slides and steps are positive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Windows {
    Tumbling {
        size: Period,
        offset: Duration,
    },
    Sliding {
        size: Duration,
        slide: Duration,
        offset: Duration,
        /// The lengths are then measured on its clocks.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        zone: Option<Zone>,
    },
    /// `step` follows the calendar only if `size` does. The last window ends at `size`,
    /// whether or not `step` divides it.
    Cumulative {
        size: Period,
        step: Period,
        offset: Duration,
    },
    Session {
        gap: Gap,
    },
    /// Windows of one of the first three kinds, [moved](Self::in_zone) to the zone that each row names.
    Zoned {
        in_utc: Box<Windows>,
        zone: Expr,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Fixed(Duration),
    /// A length on the zone's clocks, which is more or less than that when they change.
    Local(Duration, Zone),
    Days(u32, Zone),
    /// From Monday.
    Weeks(u32, Zone),
    Months(u32, Zone),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    Fixed(Duration),
    /// Seconds, from the row.
    FromRow(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowColumns {
    pub start: usize,
    pub end: usize,
}

impl WindowColumns {
    pub fn both(self) -> [usize; 2] {
        [self.start, self.end]
    }
}

impl Windows {
    pub fn is_session(&self) -> bool {
        matches!(self, Self::Session { .. })
    }

    /// The one expression that windows can have.
    pub fn expr(&self) -> Option<&Expr> {
        match self {
            Self::Session { gap: Gap::FromRow(expr) } | Self::Zoned { zone: expr, .. } => {
                Some(expr)
            }
            _ => None,
        }
    }

    pub fn expr_mut(&mut self) -> Option<&mut Expr> {
        match self {
            Self::Session { gap: Gap::FromRow(expr) } | Self::Zoned { zone: expr, .. } => {
                Some(expr)
            }
            _ => None,
        }
    }

    /// The usual size of a window, and the usual time from one's end to the next one's. Sessions have neither.
    pub fn usual_lengths(&self) -> Option<(Duration, Duration)> {
        match self {
            Self::Tumbling { size, .. } => Some((size.usual_length(), size.usual_length())),
            Self::Sliding { size, slide, .. } => Some((*size, *slide)),
            Self::Cumulative { size, step, .. } => Some((size.usual_length(), step.usual_length())),
            Self::Zoned { in_utc, .. } => in_utc.usual_lengths(),
            Self::Session { .. } => None,
        }
    }

    pub(super) fn admit(&self, input: Changes) -> Result<Changes, Unretractable> {
        if self.is_session() { input.appended_for("a session window") } else { Ok(input) }
    }

    /// All but the columns that its expression reads.
    pub(in crate::plan) fn validate(&self) -> Result<(), Invalid> {
        match self {
            Self::Tumbling { size, offset } => size.validate().and(signed(*offset)),
            Self::Sliding { size, slide, offset, .. } => {
                positive(*size).and(positive(*slide)).and(signed(*offset))
            }
            Self::Cumulative { size, step, offset } => {
                let fits = matches!(step, Period::Fixed(_)) || !matches!(size, Period::Fixed(_));
                ensure(fits, "a step follows the calendar, and its window does not")?;
                size.validate().and(step.validate()).and(signed(*offset))
            }
            Self::Session { gap: Gap::Fixed(gap) } => positive(*gap),
            Self::Session { gap: Gap::FromRow(_) } => Ok(()),
            Self::Zoned { in_utc, .. } => {
                let is_plain = !in_utc.is_session() && in_utc.expr().is_none();
                ensure(is_plain, "such windows have no zone").and(in_utc.validate())
            }
        }
    }
}

impl Period {
    /// With 30 days to a month.
    pub fn usual_length(&self) -> Duration {
        let days = |count: u32, each: i64| Duration::from_seconds(i64::from(count) * each * 86_400);
        match *self {
            Self::Fixed(length) | Self::Local(length, _) => length,
            Self::Days(count, _) => days(count, 1),
            Self::Weeks(count, _) => days(count, 7),
            Self::Months(count, _) => days(count, 30),
        }
    }

    /// No period of this usual length is longer, in any month or zone.
    pub fn at_most(usual: Duration) -> Duration {
        usual + Duration::from_millis(usual.millis() / 30) + Duration::from_seconds(3 * 3600)
    }

    fn validate(&self) -> Result<(), Invalid> {
        positive(self.usual_length())
    }
}

impl fmt::Display for Period {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => write!(out, "{length}"),
            Self::Local(length, zone) => write!(out, "{length} in {}", zone.name()),
            Self::Days(count, zone) => write!(out, "{count}d in {}", zone.name()),
            Self::Weeks(count, zone) => write!(out, "{count}w in {}", zone.name()),
            Self::Months(count, zone) => write!(out, "{count}mo in {}", zone.name()),
        }
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (text, offset) = match self {
            Self::Tumbling { size, offset } => (format!("tumbling windows of {size}"), offset),
            Self::Sliding { size, slide, offset, zone } => {
                let zone = zone.as_ref().map(|zone| format!(" in {}", zone.name()));
                (
                    format!("windows of {size} sliding by {slide}{}", zone.unwrap_or_default()),
                    offset,
                )
            }
            Self::Zoned { in_utc, .. } => {
                let lengths = in_utc.to_string().replace(" in UTC", "");
                return write!(out, "{lengths} in the time zone of each row");
            }
            Self::Cumulative { size, step, offset } => {
                (format!("windows growing by {step} to {size}"), offset)
            }
            Self::Session { gap: Gap::Fixed(gap) } => {
                return write!(out, "sessions with a gap of {gap}");
            }
            Self::Session { gap: Gap::FromRow(_) } => {
                return out.write_str("sessions with a gap from each event");
            }
        };
        match *offset {
            Duration::ZERO => out.write_str(&text),
            offset => write!(out, "{text} offset by {offset}"),
        }
    }
}

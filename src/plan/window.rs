//! Checks the lengths of a window, however they were written, and the `window` of the JSON form.

use super::options::Options;
use super::spec::{WindowKind, WindowSize, WindowSpec};
use super::timing::Parsed;
use super::zones::WindowZone;
use super::{Faults, Gap, Period, PlanLimits, Windows};
use crate::time::calendar::MILLIS_PER_DAY;
use crate::time::{Duration, Length, Zone};

/// 1970 began on a Thursday, so its first week began three days earlier.
const FIRST_MONDAY: Duration = Duration::from_seconds(-3 * 86_400);

/// A time window as it was written.
pub struct WindowLengths {
    pub shape: Shape,
    pub offset: Duration,
    pub zone: Option<Zone>,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Tumbling { size: Length },
    Sliding { size: Length, slide: Length },
    Cumulative { size: Length, step: Length },
    Session { gap: Length },
}

/// The field at fault, and what is wrong with it.
type Objection = (&'static str, String);

impl WindowLengths {
    pub fn check(mut self, limits: &PlanLimits) -> Result<Windows, Objection> {
        match self.zone.take() {
            Some(zone) => Ok(self.in_whole_days().lay_out(limits)?.in_zone(&zone)),
            None => self.lay_out(limits),
        }
    }

    /// Has windows of whole days follow the calendar, for now that of UTC.
    fn in_whole_days(mut self) -> Self {
        let in_days = |length: Length| match length {
            Length::Fixed(fixed) if fixed.millis() % MILLIS_PER_DAY == 0 => {
                u32::try_from(fixed.millis() / MILLIS_PER_DAY).map_or(length, Length::Days)
            }
            _ => length,
        };
        if let Shape::Sliding { size, slide } = self.shape
            && in_days(size) == in_days(slide)
        {
            self.shape = Shape::Tumbling { size };
        }
        if let Shape::Tumbling { size } | Shape::Cumulative { size, .. } = &mut self.shape {
            *size = in_days(*size);
            self.zone = (!matches!(size, Length::Fixed(_))).then(Zone::utc);
        }
        self
    }

    fn lay_out(self, limits: &PlanLimits) -> Result<Windows, Objection> {
        let offset = self.origin() + self.offset;
        match self.shape {
            Shape::Tumbling { size } => Ok(Windows::Tumbling { size: self.period(size)?, offset }),
            Shape::Session { gap } => Ok(Windows::Session { gap: Gap::Fixed(fixed("gap", gap)?) }),
            Shape::Sliding { size, slide } => {
                let (size, slide) = (fixed("size", size)?, fixed("slide", slide)?);
                check_count("slide", size.millis(), slide.millis(), limits)?;
                Ok(if size == slide {
                    Windows::Tumbling { size: Period::Fixed(size), offset }
                } else {
                    Windows::Sliding { size, slide, offset, zone: None }
                })
            }
            Shape::Cumulative { size, step } => {
                let (size_millis, step_millis) = (longest("size", size)?, longest("step", step)?);
                if step_millis > size_millis {
                    return Err(("step", "must not be longer than the size".to_owned()));
                }
                check_count("step", size_millis, step_millis, limits)?;
                let size = self.period(size)?;
                let step = match (&size, self.calendar_period(step)) {
                    (Period::Fixed(_), _) | (_, None) => Period::Fixed(fixed("step", step)?),
                    (_, Some(step)) => step,
                };
                Ok(Windows::Cumulative { size, step, offset })
            }
        }
    }

    /// Where windows are counted from. Those of a zone's calendar find their own Monday.
    fn origin(&self) -> Duration {
        match self.shape {
            Shape::Tumbling { size: Length::Weeks(_) }
            | Shape::Cumulative { size: Length::Weeks(_), .. }
            | Shape::Sliding { slide: Length::Weeks(_), .. }
                if self.zone.is_none() =>
            {
                FIRST_MONDAY
            }
            _ => Duration::ZERO,
        }
    }

    fn period(&self, size: Length) -> Result<Period, Objection> {
        let follows_calendar = self.zone.is_some() || matches!(size, Length::Months(_));
        match self.calendar_period(size).filter(|_| follows_calendar) {
            Some(period) => longest("size", size).and(Ok(period)),
            None => fixed("size", size).map(Period::Fixed),
        }
    }

    fn calendar_period(&self, length: Length) -> Option<Period> {
        let zone = self.zone.clone().unwrap_or_else(Zone::utc);
        match length {
            Length::Fixed(_) => None,
            Length::Days(count) => Some(Period::Days(count, zone)),
            Length::Weeks(count) => Some(Period::Weeks(count, zone)),
            Length::Months(count) => Some(Period::Months(count, zone)),
        }
    }
}

fn fixed(field: &'static str, length: Length) -> Result<Duration, Objection> {
    longest(field, length)?;
    length.fixed().map_err(|error| (field, format!("must be a fixed length: {error}")))
}

/// In milliseconds, with every month as long as any.
fn longest(field: &'static str, length: Length) -> Result<i64, Objection> {
    let millis = match length {
        Length::Months(count) => i64::from(count).saturating_mul(31 * 86_400_000),
        _ => length.fixed().map_or(0, Duration::millis),
    };
    if millis > 0 { Ok(millis) } else { Err((field, "must be more than zero".to_owned())) }
}

fn check_count(
    field: &'static str,
    size: i64,
    slide: i64,
    limits: &PlanLimits,
) -> Result<(), Objection> {
    let count = size.unsigned_abs().div_ceil(slide.unsigned_abs().max(1));
    let most = limits.max_windows_per_event;
    if count <= most {
        return Ok(());
    }
    let message = format!(
        "puts each event in {count} windows, and --max-windows-per-event allows {most}: make it larger"
    );
    Err((field, message))
}

/// An offset is the one duration that may be negative.
pub fn signed_duration(text: &str) -> Result<Duration, crate::time::BadDuration> {
    match text.trim().strip_prefix('-') {
        Some(length) => {
            length.parse().map(|length: Duration| Duration::from_millis(-length.millis()))
        }
        None => text.parse(),
    }
}

/// The `window` of the JSON form, checked.
pub enum WindowRule {
    Time(Windows),
    /// Sessions whose gap this expression gives.
    DynamicSession(Box<Parsed>),
    /// Windows in UTC, and an expression that gives each event's zone.
    Zoned(Windows, Box<Parsed>),
    Count {
        size: u64,
        slide: u64,
    },
}

/// `None` after a fault.
pub fn window(spec: &WindowSpec, limits: &PlanLimits, faults: &mut Faults) -> Option<WindowRule> {
    let mut options = Options::new("window", faults);
    let Some(kind) = spec.kind else {
        options.fault("type", "is required: tumbling, sliding, cumulative, session or count");
        return None;
    };
    check_fields(spec, kind, &mut options);
    if kind == WindowKind::Count {
        return count_window(spec, limits, &mut options);
    }
    if let (WindowKind::Session, Some(text)) = (kind, &spec.gap_expr) {
        let gap = Parsed::new(options.path("gap_expr"), text, options.faults)?;
        return Some(WindowRule::DynamicSession(Box::new(gap)));
    }
    let text = |size: &WindowSize| match size {
        WindowSize::Duration(text) => text.clone(),
        WindowSize::Events(count) => count.to_string(),
    };
    let mut length = |field, text: Option<String>| {
        let length = options.take(field, Length::parse(&text?))?;
        options
            .take(field, longest(field, length).map_err(|(_, message)| message))
            .and(Some(length))
    };
    let size = length("size", spec.size.as_ref().map(text));
    let slide = length("slide", spec.slide.as_ref().map(text));
    let (step, gap) = (length("step", spec.step.clone()), length("gap", spec.gap.clone()));
    let offset =
        spec.offset.as_deref().and_then(|text| options.take("offset", signed_duration(text)));
    let (zone, computed) = match spec.timezone.as_ref().map(|it| WindowZone::read(it, &mut options))
    {
        Some(Some(WindowZone::Named(zone))) => (Some(zone), None),
        Some(Some(WindowZone::Computed(zone))) => (Some(Zone::utc()), Some(zone)),
        Some(None) | None => (None, None),
    };
    let shape = match kind {
        WindowKind::Tumbling => Shape::Tumbling { size: size? },
        WindowKind::Sliding => Shape::Sliding { size: size?, slide: slide? },
        WindowKind::Cumulative => Shape::Cumulative { size: size?, step: step? },
        WindowKind::Session | WindowKind::Count => Shape::Session { gap: gap? },
    };
    let windows = WindowLengths { shape, offset: offset.unwrap_or_default(), zone }.check(limits);
    let windows = windows.map_err(|(field, message)| options.fault(field, message)).ok()?;
    Some(match computed.filter(|_| !windows.is_session()) {
        Some(zone) => WindowRule::Zoned(windows, zone),
        None => WindowRule::Time(windows),
    })
}

fn check_fields(spec: &WindowSpec, kind: WindowKind, options: &mut Options<'_>) {
    let (user, required, optional): (_, &[&str], &[&str]) = match kind {
        WindowKind::Tumbling => ("a tumbling window", &["size"], &["offset", "timezone", "fill"]),
        WindowKind::Sliding => {
            ("a sliding window", &["size", "slide"], &["offset", "timezone", "fill"])
        }
        WindowKind::Cumulative => {
            ("a cumulative window", &["size", "step"], &["offset", "timezone", "fill"])
        }
        WindowKind::Count => ("a count window", &["size"], &["slide"]),
        WindowKind::Session if spec.gap_expr.is_some() => {
            ("a session with `gap_expr`", &["gap_expr"], &[])
        }
        WindowKind::Session => ("a session window", &["gap"], &[]),
    };
    let fields = [
        ("size", spec.size.is_some()),
        ("slide", spec.slide.is_some()),
        ("step", spec.step.is_some()),
        ("offset", spec.offset.is_some()),
        ("timezone", spec.timezone.is_some()),
        ("fill", spec.fill.is_some()),
        ("gap", spec.gap.is_some()),
        ("gap_expr", spec.gap_expr.is_some()),
    ];
    let example = if kind == WindowKind::Count { "100" } else { "\"5m\"" };
    for (field, is_given) in fields {
        if required.contains(&field) {
            options.require(user, field, is_given, example);
        } else if !optional.contains(&field) {
            options.refuse(user, &[(field, is_given)]);
        }
    }
}

fn count_window(
    spec: &WindowSpec,
    limits: &PlanLimits,
    options: &mut Options<'_>,
) -> Option<WindowRule> {
    let mut count = |field, size: &Option<WindowSize>| {
        let count = match size.as_ref()? {
            WindowSize::Events(count) => u32::try_from(*count).ok(),
            WindowSize::Duration(text) => text.parse().ok(),
        };
        let count = count.ok_or("must be a number of events below 2^32, such as 100");
        let count = options.take(field, count)?;
        options.positive(field, Some(count.into())).and(Some(count))
    };
    let (size, slide) = (count("size", &spec.size), count("slide", &spec.slide));
    let (size, slide) = (size?, slide.or(size)?);
    let checked = check_count("slide", size.into(), slide.into(), limits);
    options.take("slide", checked.map_err(|(_, message)| message))?;
    Some(WindowRule::Count { size: size.into(), slide: slide.into() })
}

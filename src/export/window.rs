//! Windows, as Flink's table functions.

use std::collections::BTreeSet;

use super::relation::{Relation, WindowSql};
use super::script::{Script, select};
use super::term::{Term, list};
use super::text::{WINDOW_NAMES, interval};
use super::{Written, refuse, time};
use crate::plan::{Gap, Period, Step, Windows};
use crate::time::calendar::MILLIS_PER_DAY;
use crate::time::{Duration, Zone};

/// Weeks count from the Monday before 1970.
const FIRST_MONDAY_MILLIS: i64 = -3 * MILLIS_PER_DAY;
/// How many windows Flink may compute for each that is wanted.
const MOST_SPARE_WINDOWS: i64 = 60;

impl Script<'_> {
    /// Gives each of `rows` once for each window. [`Self::drop_spare_windows`] must follow.
    pub fn assign(
        &mut self,
        rows: &mut Relation,
        time: Option<usize>,
        shape: &Windows,
        session_keys: &[Term],
    ) -> Written<WindowSql> {
        let (function, lengths) = call_of(shape)?;
        let lengths = lengths.into_iter().map(interval).collect::<Written<Vec<_>>>()?;
        let mut table = rows.name.clone();
        let is_session = matches!(shape, Windows::Session { .. });
        if is_session && !session_keys.is_empty() {
            table += &format!(
                " PARTITION BY ({})",
                list(session_keys.iter().map(|key| &key.sql).collect::<BTreeSet<_>>())
            );
        }
        let time = rows.event_time(time, "a window")?;
        let from = format!("FROM {function}(TABLE {table}, DESCRIPTOR({time}), {})", list(lengths));
        let bounds = WINDOW_NAMES.map(|name| self.column_names.fresh(name));
        let mut items = rows.selected.clone();
        items
            .extend(WINDOW_NAMES.iter().zip(&bounds).map(|(own, name)| format!("{own} AS {name}")));
        rows.name = self.view("windowed", &[select(&items), from])?;
        rows.selected.extend(bounds.clone());
        rows.columns.iter_mut().for_each(|column| column.anchor = None);
        let window = WindowSql {
            bounds,
            shape: shape.clone(),
            session_keys: is_session.then(|| session_keys.to_vec()),
        };
        rows.windows = vec![window.clone()];
        Ok(window)
    }

    /// Flink's slide must divide the size, so it may have slid by less than was asked.
    pub fn drop_spare_windows(
        &mut self,
        mut rows: Relation,
        window: &WindowSql,
    ) -> Written<Relation> {
        if let Windows::Sliding { size, slide, offset, .. } = window.shape
            && size.millis() % slide.millis() != 0
        {
            let (start, slide) = (time::to_millis(&window.bounds[0]), slide.millis());
            let offset = offset.millis().rem_euclid(slide);
            self.keep(&mut rows, &format!("MOD({start} - {offset}, {slide}) = 0"))?;
        }
        Ok(rows)
    }
}

const NO_LOCAL_LENGTHS: &str =
    "only tumbling and cumulative windows of whole days follow a `timezone` whose clocks change";

/// The table function, and the lengths that it takes.
fn call_of(shape: &Windows) -> Written<(&'static str, Vec<Duration>)> {
    let (function, mut lengths, offset, period) = match shape {
        Windows::Session { gap: Gap::Fixed(gap) } => return Ok(("SESSION", vec![*gap])),
        Windows::Session { gap: Gap::FromRow(_) } => {
            return refuse("a session's gap is constant, so there is no `gap_expr`");
        }
        Windows::Tumbling { size, offset } => {
            ("TUMBLE", vec![millis(size)?], origin(size) + offset.millis(), millis(size)?)
        }
        Windows::Zoned { .. } => return refuse("a job has one `timezone`, not one for each row"),
        Windows::Sliding { zone: Some(_), .. } => return refuse(NO_LOCAL_LENGTHS),
        Windows::Sliding { size, slide, offset, zone: None } => {
            let pane = greatest_common_divisor(size.millis(), slide.millis());
            if slide.millis() / pane > MOST_SPARE_WINDOWS {
                return refuse("a sliding window needs a `size` that is a multiple of its `slide`");
            }
            ("HOP", vec![pane, size.millis()], offset.millis(), pane)
        }
        Windows::Cumulative { size, step, offset } => {
            if millis(size)? % millis(step)? != 0 {
                return refuse(
                    "a cumulative window needs a `size` that is a multiple of its `step`",
                );
            }
            let offset = origin(size) + offset.millis();
            ("CUMULATE", vec![millis(step)?, millis(size)?], offset, millis(size)?)
        }
    };
    lengths.extend(Some(offset.rem_euclid(period)).filter(|offset| *offset != 0));
    Ok((function, lengths.into_iter().map(Duration::from_millis).collect()))
}

fn millis(period: &Period) -> Written<i64> {
    match period {
        Period::Fixed(length) => Ok(length.millis()),
        Period::Local(..) => refuse(NO_LOCAL_LENGTHS),
        Period::Days(days, _) => Ok(i64::from(*days) * MILLIS_PER_DAY),
        Period::Weeks(weeks, _) => Ok(i64::from(*weeks) * 7 * MILLIS_PER_DAY),
        Period::Months(..) => refuse("there are no windows of months"),
    }
}

fn origin(period: &Period) -> i64 {
    if matches!(period, Period::Weeks(..)) { FIRST_MONDAY_MILLIS } else { 0 }
}

fn greatest_common_divisor(one: i64, other: i64) -> i64 {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}

/// The zone other than UTC whose calendar the windows follow. Event time runs on one clock for the
/// whole job, so then all that is measured in it must follow that calendar.
pub fn common_zone<'a>(steps: impl Iterator<Item = &'a Step>) -> Written<Option<Zone>> {
    let zone_of = |period: &'a Period| match period {
        Period::Fixed(_) | Period::Local(..) => None,
        Period::Days(_, zone) | Period::Weeks(_, zone) | Period::Months(_, zone) => {
            Some(zone).filter(|zone| !zone.is_utc())
        }
    };
    let mut zones = Vec::new();
    for step in steps {
        match step.windows() {
            Some(Windows::Tumbling { size, .. }) => zones.push(zone_of(size)),
            Some(Windows::Cumulative { size, step, .. }) => {
                zones.extend([zone_of(size), zone_of(step)])
            }
            Some(Windows::Sliding { .. } | Windows::Session { .. } | Windows::Zoned { .. }) => {
                zones.push(None)
            }
            None => zones.extend(matches!(step, Step::IntervalJoin(_)).then_some(None)),
        }
    }
    zones.dedup();
    if zones.len() > 1 {
        return refuse(
            "a job has one clock, so days of a `timezone` cannot be mixed with windows, steps or \
             joins of a fixed length, or of another zone",
        );
    }
    Ok(zones.pop().flatten().cloned())
}

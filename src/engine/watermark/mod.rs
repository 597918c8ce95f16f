//! A query's watermark: the minimum over its sources, each the minimum over its partitions.
//!
//! Between inputs a watermark is steady or rises with the clock, so the engine works out when it
//! will matter and never steps through the time in between.

mod adaptive;
mod follower;
mod forecast;
mod mark;
mod outage;
mod partitions;
mod source;
mod standing;
mod tournament;

pub use forecast::{Forecast, Rise};
pub use partitions::{LEAP_PROBATION, PARTITION_LIFETIME, PartitionId, Partitions};
pub use source::SourceWatermark;
pub use tournament::earliest;

use self::source::Reading;
use crate::time::{ClockTime, Watermark};

/// The query's watermark by these readings. It may be lower than one that was already reached.
pub fn combined(sources: &[SourceWatermark]) -> Watermark {
    combine(sources.iter().map(SourceWatermark::reading))
}

/// What [`combined`] will give at `now`, if no input or wake comes first.
pub fn combined_at(sources: &[SourceWatermark], now: ClockTime) -> Watermark {
    combine(sources.iter().map(|source| {
        let reading = source.reading();
        let forecast = Forecast { reached: reading.watermark, rise: source.rise() };
        Reading { watermark: forecast.at(now), ..reading }
    }))
}

/// Tells each source how far the partitions of the others have come.
pub fn share_furthest(sources: &mut [SourceWatermark]) {
    let all = sources.iter().filter_map(SourceWatermark::partitions).map(|it| it.furthest);
    let furthest = all.fold(Watermark::Unknown, Ord::max);
    let all = sources.iter_mut().filter_map(SourceWatermark::partitions_mut);
    all.for_each(|partitions| partitions.furthest = furthest);
}

fn combine(readings: impl Iterator<Item = Reading>) -> Watermark {
    let (mut lowest_active, mut highest_idle) = (None, Watermark::Unknown);
    for Reading { is_idle, watermark } in readings {
        if is_idle {
            highest_idle = highest_idle.max(watermark);
        } else {
            lowest_active = earliest(lowest_active, Some(watermark));
        }
    }
    lowest_active.unwrap_or(highest_idle)
}

/// How the clock raises the query's watermark: exactly with one source, and never faster with more.
pub fn combined_rise(sources: &[SourceWatermark], now: ClockTime) -> Option<Rise> {
    let active = || sources.iter().filter(|source| !source.reading().is_idle);
    if active().next().is_none() {
        return sources.iter().filter_map(SourceWatermark::rise).max_by_key(|rise| rise.at(now));
    }
    let rise = active().filter_map(SourceWatermark::rise).reduce(Rise::lower)?;
    active()
        .filter(|source| source.rise().is_none())
        .try_fold(rise, |rise, steady| rise.below(steady.reading().watermark))
}

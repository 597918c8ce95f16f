//! What other watermark delays would have lost. The query's own plan, with only its delay changed,
//! runs over the newest part of its sources, so the counts are those of a real query.

mod ladder;
mod rehearsal;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use self::rehearsal::Rehearsal;
use crate::base::Error;
use crate::engine::{Observation, PartitionView};
use crate::plan::{Plan, Strategy};
use crate::runtime::Runtime;
use crate::runtime::admission::Cancellation;
use crate::runtime::query::Query;
use crate::time::Duration;

const SAMPLE_SIZE: u64 = 1000;

#[derive(Clone, Debug)]
pub struct LatenessRequest {
    /// With none, useful ones are picked.
    pub delays: Vec<Duration>,
    pub completeness: f64,
    pub max_events: u64,
}

#[derive(Clone, Debug)]
pub struct Lateness {
    pub candidates: BTreeMap<Duration, Losses>,
    pub recommended: Option<Duration>,
    /// Under the query's own watermark, with its delay if it has just one.
    pub current: (Option<Duration>, Losses),
    /// Append time less event time, of each event that has a time, in ascending order.
    pub lags: Vec<Duration>,
    pub sources: Vec<(String, Range<u64>)>,
    pub is_truncated: bool,
    /// Each with its partition.
    pub sample: Vec<(Observation, String)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    pub events: u64,
    /// Those that met a known watermark. No other can be late.
    pub judged: u64,
    pub behind: u64,
    pub late: u64,
}

impl Losses {
    pub fn completeness(self) -> f64 {
        if self.events == 0 { 1.0 } else { (self.events - self.late) as f64 / self.events as f64 }
    }
}

/// Whether [`measure`] has a use for the query's partitions.
pub fn needs_partitions(query: &Query) -> bool {
    let checked = query.compiled();
    let mut sources = checked.iter().flat_map(|checked| &checked.plan.sources);
    sources.any(|source| !source.partitions.is_empty() && source.watermark.idle_timeout.is_some())
}

pub fn measure(
    runtime: &Runtime,
    query: &Query,
    request: &LatenessRequest,
    partitions: Vec<PartitionView>,
    cancellation: Cancellation,
) -> Result<Lateness, Error> {
    let checked = &*query.checked()?;
    let plan = &*checked.plan;
    let rehearsal = Rehearsal::load(
        runtime,
        query,
        checked.start,
        request.max_events,
        partitions,
        cancellation,
    )?;
    let sources = rehearsal.ranges(&query.sources);
    let total: u64 = sources.iter().map(|(_, range)| range.end - range.start).sum();
    let spacing = total.div_ceil(SAMPLE_SIZE).max(1) as usize;
    let (mut lags, mut sample) = (Vec::new(), Vec::new());
    let current = rehearsal.run(plan.clone(), |event| {
        if lags.len() % spacing == 0 {
            sample.push((event, rehearsal.partition_of(event).unwrap_or_default().to_owned()));
        }
        lags.push(event.appended.0 - event.time);
    })?;
    lags.sort_unstable();
    let dedupe_follows = query.record().spec.dedupe_within.is_none();
    let with_delay = |delay| with_delay(plan, delay, dedupe_follows);
    let mut candidates = BTreeMap::new();
    if plan.sources.iter().any(|source| {
        !source.is_passive
            && !matches!(
                source.watermark.strategy,
                Strategy::Carried | Strategy::CarriedByKey { .. }
            )
    }) {
        candidates = try_delays(&rehearsal, request, with_delay)?;
    }
    Ok(Lateness {
        recommended: least_that_keeps(&candidates, request.completeness),
        candidates,
        current: (own_delay(plan), current),
        lags,
        sources,
        is_truncated: rehearsal.is_truncated(),
        sample,
    })
}

fn try_delays(
    rehearsal: &Rehearsal,
    request: &LatenessRequest,
    with_delay: impl Fn(Duration) -> Plan,
) -> Result<BTreeMap<Duration, Losses>, Error> {
    let mut tried = BTreeMap::new();
    let try_each = |tried: &mut BTreeMap<_, _>, delays: &[Duration]| {
        for &delay in delays {
            if let Entry::Vacant(untried) = tried.entry(delay) {
                untried.insert(rehearsal.run(with_delay(delay), drop)?);
            }
        }
        Ok::<(), Error>(())
    };
    if !request.delays.is_empty() {
        return try_each(&mut tried, &request.delays).map(|()| tried);
    }
    let (mut least, mut most) = (Duration::MAX, Duration::ZERO);
    let losses = rehearsal.run(with_delay(Duration::ZERO), |event| {
        if let Some(distance) = rehearsal::distance_behind(event) {
            (least, most) = (least.min(distance), most.max(distance));
        }
    })?;
    tried.insert(Duration::ZERO, losses);
    let ladder = ladder::spanning(least, most);
    try_each(&mut tried, &ladder::thinned(&ladder))?;
    // The rungs that thinning skipped matter only just below the one that would be recommended.
    if let Some(enough) = least_that_keeps(&tried, request.completeness)
        && let Some((&too_short, _)) = tried.range(..enough).next_back()
    {
        let skipped = ladder.into_iter().filter(|rung| (too_short..enough).contains(rung));
        try_each(&mut tried, &Vec::from_iter(skipped))?;
    }
    Ok(tried)
}

fn least_that_keeps(tried: &BTreeMap<Duration, Losses>, completeness: f64) -> Option<Duration> {
    let keeps = |losses: &Losses| losses.judged > 0 && losses.completeness() >= completeness;
    tried.iter().find(|(_, losses)| keeps(losses)).map(|(delay, _)| *delay)
}

/// The plan that the spec would have with this `watermark.delay` on each of its streams.
/// `dedupe_follows` says that `dedupe_within` is left to its default, which goes by that delay.
fn with_delay(plan: &Plan, delay: Duration, dedupe_follows: bool) -> Plan {
    let mut plan = plan.clone();
    for strategy in plan.sources.iter_mut().map(|source| &mut source.watermark.strategy) {
        *strategy = match strategy {
            Strategy::Carried | Strategy::CarriedByKey { .. } => continue,
            Strategy::ByKey { .. } => Strategy::ByKey { delay },
            Strategy::ProcessingTime { .. } => Strategy::ProcessingTime { delay },
            _ => Strategy::Bounded { delay },
        };
    }
    if dedupe_follows {
        plan.use_default_dedupe_horizon();
    }
    plan
}

fn own_delay(plan: &Plan) -> Option<Duration> {
    let mut delays = plan.sources.iter().filter_map(|source| match source.watermark.strategy {
        _ if source.is_passive => None,
        Strategy::Carried | Strategy::CarriedByKey { .. } => None,
        Strategy::Bounded { delay }
        | Strategy::ByKey { delay }
        | Strategy::ProcessingTime { delay } => Some(Some(delay)),
        _ => Some(None),
    });
    let first = delays.next()?;
    first.filter(|_| delays.all(|delay| delay == first))
}

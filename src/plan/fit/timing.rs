//! The settings that say when rows come, and that can change while the state stays.

use super::terms::Terms;
use crate::plan::{Dedupe, Plan, Schedule, Source, Step, Strategy, WatermarkRule};
use crate::time::Duration;

impl Plan {
    /// With the trigger, the delays and the patience of a plan that it [fits](super::Fit).
    pub fn timed_as(&self, other: &Self) -> Self {
        let mut plan = Self { trigger: other.trigger, ..self.clone() };
        for (source, other) in plan.sources.iter_mut().zip(&other.sources) {
            source.watermark.retime(&other.watermark);
        }
        let mut horizons = other.dedupe_horizons();
        for step in &mut plan.steps {
            if let Step::Dedupe(Dedupe { within, .. }) = step {
                *within = horizons.next().unwrap_or(*within);
            }
        }
        plan
    }

    fn dedupe_horizons(&self) -> impl Iterator<Item = Duration> {
        self.steps
            .iter()
            .filter_map(|it| if let Step::Dedupe(it) = it { Some(it.within) } else { None })
    }
}

impl WatermarkRule {
    fn retime(&mut self, other: &Self) {
        match (&mut self.strategy, &other.strategy) {
            (Strategy::Bounded { delay }, Strategy::Bounded { delay: to })
            | (Strategy::ByKey { delay }, Strategy::ByKey { delay: to })
            | (Strategy::ProcessingTime { delay }, Strategy::ProcessingTime { delay: to }) => {
                *delay = *to;
            }
            _ => {}
        }
        (self.emit, self.max_lag) = (other.emit, other.max_lag);
        // A key's silence is timed only while there is a timeout.
        if !matches!(self.strategy, Strategy::ByKey { .. } | Strategy::CarriedByKey { .. }) {
            (self.idle_timeout, self.advances_when_idle) =
                (other.idle_timeout, other.advances_when_idle);
        }
    }
}

/// What keeps `new` from reading on where `old` has come to, if anything.
pub fn check(old: &Plan, new: &Plan, terms: &mut Terms) -> Result<(), &'static str> {
    let differs = |is_same: bool, reason| if is_same { Ok(()) } else { Err(reason) };
    let origins = |plan: &Plan| Vec::from_iter(plan.sources.iter().map(|it| it.origin.clone()));
    differs(origins(old) == origins(new), "it reads other sources")?;
    for (old, new) in old.sources.iter().zip(&new.timed_as(old).sources) {
        let (old, new) = (bare(old, terms), bare(new, terms));
        let has_same_time = (&old.time, &old.time_format) == (&new.time, &new.time_format);
        differs(has_same_time, "its event time differs")?;
        differs(old.watermark == new.watermark, "its watermark follows another rule")?;
        differs(old == new, "the partitions, key or output of a source differ")?;
    }
    let follows_delay = |plan: &Plan, within| {
        within == plan.watermark_delay() && plan.steps.iter().any(|step| step.windows().is_some())
    };
    let is_alike =
        |(one, other)| one == other || follows_delay(old, one) && follows_delay(new, other);
    let has_same_horizons = old.dedupe_horizons().zip(new.dedupe_horizons()).all(is_alike);
    differs(has_same_horizons, "its `dedupe_within` differs")?;
    differs(old.state_ttl == new.state_ttl, "its `state_ttl` differs")?;
    let has_runs = |plan: &Plan| plan.trigger.schedule == Schedule::AvailableNow;
    differs(has_runs(old) == has_runs(new), "its trigger changes to or from `available_now`")
}

/// Without its columns, and with terms in the place of what reads them.
fn bare(source: &Source, terms: &mut Terms) -> Source {
    let mut source = Source { time_label: String::new(), ..source.clone() };
    let columns = Vec::from_iter(source.columns.drain(..).map(|column| terms.of(column, &[])));
    let mut row = terms.over(&columns);
    row.expr(&mut source.time);
    if let Strategy::Punctuated { when, at } = &mut source.watermark.strategy {
        row.exprs(at.iter_mut().chain([when]));
    }
    source.changelog.take_if(|it| !it.changes());
    source
}

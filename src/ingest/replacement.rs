//! Whether a query's successor can rebuild what that query holds.
//!
//! It can if every event that it will not read lies, in event time, before all that is held.

use crate::base::Error;
use crate::control::Withheld;
use crate::engine::Cursor;
use crate::plan::{Checked, Gap, Origin, Start, Windows};
use crate::runtime::Runtime;
use crate::runtime::excerpt::arrival_at;
use crate::runtime::query::{Query, Source};
use crate::time::{Duration, Timestamp};

/// What a query holds.
#[derive(Clone, Copy)]
pub struct HeldState {
    /// No event with an earlier time has a part in it. `None` if it holds nothing.
    pub since: Option<Timestamp>,
    pub watermark: Option<Timestamp>,
}

impl HeldState {
    /// The most that it can hold, for when its engine was not asked or is gone.
    pub fn at_most(query: &Query) -> Self {
        let keeps_nothing = query.compiled().is_ok_and(|checked| !checked.plan.keeps_state());
        Self { since: (!keeps_nothing).then_some(Timestamp::MIN), watermark: None }
    }
}

/// A part of one source that the old query has read, and the new one will not.
pub struct Skip {
    pub source: usize,
    until: Cursor,
    /// Retention removed it. If not, the new query's `start` leaves it out.
    is_cut: bool,
}

pub struct Replacement<'a> {
    pub old: &'a Query,
    pub new: &'a Checked,
}

impl Replacement<'_> {
    /// A source that the new query does not read counts as far as it could be read again.
    pub fn skips(&self) -> Result<Vec<Skip>, Error> {
        let (record, mut skips) = (self.old.record(), Vec::new());
        for (index, (source, began)) in self.old.sources.iter().zip(&record.sources).enumerate() {
            let rule = self.new.plan.sources.iter().find(|rule| reads(&rule.origin, source));
            let was_keyed = |old: &Checked| !old.plan.sources[index].primary_key.is_empty();
            if self.old.compiled().as_deref().is_ok_and(was_keyed) {
                // Retention has left its table whole.
                continue;
            }
            let start = rule.map_or(Start::Earliest, |rule| self.new.start_of(rule));
            let (until, is_cut) = source.locate(start)?;
            skips.extend((until > began.start).then_some(Skip { source: index, until, is_cut }));
        }
        Ok(skips)
    }

    /// Refuses a loss. Otherwise gives the closed windows that can be computed again only in part.
    pub fn check(&self, runtime: &Runtime, held: HeldState) -> Result<Option<Withheld>, Error> {
        let mut last_removed = None;
        for skip in self.skips()? {
            let highest = self.highest_time(runtime, &skip);
            if held.since.is_some_and(|since| since <= highest && highest > Timestamp::MIN) {
                return Err(self.loss(&skip));
            }
            if skip.is_cut && self.keeps_time_of(skip.source) {
                last_removed = last_removed.max(Some(highest));
            }
        }
        let gap = match self.new.window_shape {
            Some(Windows::Session { gap: Gap::Fixed(gap) }) => gap,
            _ => Duration::ZERO,
        };
        let bounds = last_removed.zip(held.watermark).filter(|_| self.new.has_window);
        Ok(bounds.map(|(last_removed, watermark)| Withheld {
            started_by: last_removed + gap,
            ended_by: watermark.min(runtime.timeline.now().0),
        }))
    }

    /// No skipped event has a higher time.
    fn highest_time(&self, runtime: &Runtime, skip: &Skip) -> Timestamp {
        let lead = lead(self.old, skip.source);
        let next = arrival_at(runtime, &self.old.sources[skip.source], skip.until);
        let by_arrival = next.unwrap_or_else(|| runtime.timeline.now()).0 + lead;
        let highs = self.old.history.highs.lock();
        let seen = highs.as_ref().and_then(|highs| highs.before(skip.source, skip.until, lead));
        seen.map_or(by_arrival, |seen| seen.min(by_arrival))
    }

    /// Whether both queries mean the same by the time of that source's events.
    fn keeps_time_of(&self, source: usize) -> bool {
        let old = self.old.compiled();
        let old = old.as_ref().ok().and_then(|old| old.plan.sources.get(source));
        old.is_some_and(|old| {
            self.new.plan.sources.iter().any(|new| {
                (&new.origin, &new.time_label, &new.time_format)
                    == (&old.origin, &old.time_label, &old.time_format)
            })
        })
    }

    fn loss(&self, skip: &Skip) -> Error {
        let source = self.old.sources[skip.source].label();
        let cause = match skip.is_cut {
            true => format!("retention has removed from `{source}`"),
            false => format!("the new spec's start leaves out of `{source}`"),
        };
        Error::WouldLoseState { name: self.old.name.clone(), cause }
    }
}

fn reads(origin: &Origin, source: &Source) -> bool {
    match (origin, source) {
        (Origin::Stream(name), Source::Stream(stream)) => *name == stream.name,
        (Origin::Query(name), Source::Query(query)) => *name == query.name,
        _ => false,
    }
}

/// How far the time of what the query takes from a source can be ahead of its arrival.
pub(super) fn lead(query: &Query, source: usize) -> Duration {
    let (mut pending, mut seen) = (vec![(query, source)], std::collections::BTreeSet::new());
    let mut lead = Duration::ZERO;
    while let Some((query, source)) = pending.pop() {
        match &query.sources[source] {
            Source::Query(upstream) if seen.insert(upstream.id) => {
                pending.extend((0..upstream.sources.len()).map(|source| (&**upstream, source)));
            }
            Source::Query(_) => {}
            Source::Stream(_) => {
                let checked = query.compiled();
                let rule = checked.as_ref().ok().and_then(|it| it.plan.sources.get(source));
                lead =
                    lead.max(rule.and_then(|it| it.watermark.max_future).unwrap_or(Duration::MAX));
            }
        }
    }
    lead
}

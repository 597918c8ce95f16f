//! What a query notes as it goes, so that a repair knows what to do and where to look.

use std::sync::Arc;

use super::index::TimeIndex;
use super::reach::{Extent, Reach};
use super::{MOST_WAITING_SPANS, Repairs, Span};
use crate::engine::round::{Fates, Fault, Lateness, Moment, Outcome, RoundEvents, Times};
use crate::engine::{Content, Engine, Entry, Window};
use crate::paged::Space;
use crate::plan::Origin;
use crate::time::{ClockTime, Duration, Instant, Timestamp};

/// Rows that come together and lie within this are noted as one span.
const NARROW: Duration = Duration::from_seconds(3600);

/// Where in the query's results each anchor lies.
#[derive(Default)]
pub struct GivenResults {
    /// How many lie before the next.
    pub count: u64,
    index: Option<(Arc<Reach>, TimeIndex)>,
}

impl GivenResults {
    pub(in crate::engine) fn new(Repairs { reach, .. }: &Repairs, space: &Space) -> Self {
        let is_indexed = reach.extent == Extent::Local;
        Self {
            count: 0,
            index: is_indexed.then(|| (Arc::clone(reach), TimeIndex::new(space, true))),
        }
    }

    #[inline]
    pub fn note(&mut self, window: Option<Window>, time: Option<Instant>, now: ClockTime) {
        if let Some((reach, index)) = &mut self.index
            && let Some(anchor) = reach.anchor(window, time.map(Instant::timestamp))
        {
            index.note(anchor, self.count, now);
        }
        self.count = self.count.wrapping_add(1);
    }

    /// As [`Self::note`] of each. With no index they are only counted.
    #[inline]
    pub fn note_all(
        &mut self,
        now: ClockTime,
        results: impl ExactSizeIterator<Item = (Option<Window>, Option<Instant>)>,
    ) {
        match self.index {
            Some(_) => results.for_each(|(window, time)| self.note(window, time, now)),
            None => self.count = self.count.wrapping_add(results.len() as u64),
        }
    }

    pub(super) fn is_due_for_trim(&self) -> bool {
        self.index.as_ref().is_some_and(|(_, index)| index.is_due_for_trim())
    }

    pub(super) fn index(&mut self) -> Option<&mut TimeIndex> {
        self.index.as_mut().map(|(_, index)| index)
    }
}

/// No operator can take back a final row, so none is shown a correction of one. `first` is where in
/// the entry the round begins.
pub(in crate::engine) fn set_corrections_aside(entry: &Entry, first: usize, fates: &mut Fates) {
    let Content::Rows { results, .. } = &entry.content else { return };
    for (row, result) in results.iter().skip(first).take(fates.outcomes.len()).enumerate() {
        if result.heading.corrects_final_row() {
            fates.note(Moment::of_event(row), Outcome::HeldBack(Lateness::Correction));
        }
    }
}

impl Engine {
    /// Call once the operators are done with the round.
    pub(in crate::engine) fn note_for_repairs(
        &mut self,
        events: &RoundEvents,
        clocks: &Times,
        fates: &mut Fates,
    ) {
        let RoundEvents { source, times, .. } = events;
        let Repairs { reach, inputs, .. } = &mut self.repairs;
        if reach.extent == Extent::Nothing {
            return;
        }
        let has_time = |row: &usize| {
            !matches!(fates.faults.get(row), Some(Fault::Refused { .. } | Fault::Erased(_)))
        };
        let usable = || (0..times.len()).filter(has_time).map(|row| times[row]);
        let hull = match fates.faults.is_empty() {
            true => hull_of(times.iter().copied()),
            false => hull_of(usable()),
        };
        if let Some(index) =
            inputs.get_mut(*source).filter(|it| it.is_kept() && hull.first <= hull.last)
        {
            let position = self.cursors[*source].entry;
            index.note_all(usable(), (hull, times.len()), position, clocks.appended);
        }
        let has_bases = reach.extent == Extent::Whole;
        // Nothing that is ahead of the watermark is late, unless it is a correction.
        if clocks.last().has_reached(hull.first)
            || fates.has_exclusions()
            || reach.has_element_times
            || self.plan.has_key_scope()
        {
            if has_bases {
                self.note_times_behind(events, clocks, fates);
            }
            self.note_damage(events, clocks, fates);
        }
        if has_bases {
            self.note_rows_read(events);
        }
    }

    /// No base has closed what the query had not, so only these can undo one.
    fn note_times_behind(&mut self, events: &RoundEvents, clocks: &Times, fates: &Fates) {
        let is_table = self.plan.sources[events.source].is_table;
        for (row, &time) in events.times.iter().enumerate() {
            let time = fates.earliest_element(row).unwrap_or(time);
            let watermark =
                fates.key_watermark(row).unwrap_or(clocks.before(Moment::of_event(row)));
            let is_behind = match fates.outcomes[row] {
                Outcome::Late(_) | Outcome::HeldBack(_) => true,
                // A watermark's own expression may have been all that failed.
                Outcome::Faulty
                    if matches!(
                        fates.faults.get(&row),
                        Some(Fault::Refused { .. } | Fault::Erased(_))
                    ) =>
                {
                    false
                }
                _ => !is_table && watermark.has_reached(time),
            };
            if is_behind {
                self.repairs.bases.note_behind(time, watermark);
            }
        }
    }

    /// Each row of a query is placed in time as any correction of it will be.
    fn note_rows_read(&mut self, RoundEvents { source, entry, first, times, .. }: &RoundEvents) {
        let Content::Rows { rows, results, .. } = &entry.content else { return };
        let (bases, only_adds_rows) =
            (&mut self.repairs.bases, self.plan.sources[*source].changelog.is_none());
        let mut recent: Option<Span> = None;
        for (row, result) in results.iter().enumerate().skip(*first).take(times.len()) {
            let time = match result.heading.window {
                Some(window) => Some(window.end),
                None if only_adds_rows => rows.timestamp(row).map(Instant::timestamp),
                None => None,
            };
            let span = time.map_or(Span::ALL, Span::at);
            if result.heading.corrects_final_row() {
                bases.note_corrected(span);
            }
            if let Some(far) = recent.take_if(|it| !it.widened(NARROW).overlaps(span)) {
                bases.note_read(far);
            }
            recent = Some(recent.map_or(span, |recent| recent.with(span)));
        }
        recent.into_iter().for_each(|span| bases.note_read(span));
    }

    fn note_damage(&mut self, events: &RoundEvents, clocks: &Times, fates: &mut Fates) {
        let RoundEvents { source, entry, first, times, .. } = events;
        let (Repairs { reach, lost, state, .. }, rule) =
            (&mut self.repairs, &self.plan.sources[*source]);
        let may_miss =
            reach.loses_silently && !rule.is_table && matches!(rule.origin, Origin::Stream(_));
        let mut late = Vec::new();
        for (row, &time) in times.iter().enumerate() {
            let outcome = fates.outcomes[row];
            if outcome == Outcome::Counted && !may_miss {
                continue;
            }
            let time = fates.earliest_element(row).unwrap_or(time);
            let watermark =
                fates.key_watermark(row).unwrap_or(clocks.before(Moment::of_event(row)));
            // A version of a table holds for all later rows.
            let damage = || match reach.grain_at(time) {
                own if rule.is_table => Span { first: own.first, ..Span::ALL },
                own => own,
            };
            match outcome {
                Outcome::HeldBack(Lateness::Correction) => {
                    let has_time = entry.content.events().and_then(|it| it.timestamp(first + row));
                    let span = if has_time.is_some() { damage() } else { Span::ALL };
                    state.inherited.add(span, (), MOST_WAITING_SPANS);
                    fates.outcomes[row] = Outcome::Counted;
                }
                Outcome::Late(_) | Outcome::HeldBack(_) => {
                    state.add_waiting(damage(), clocks.clock);
                    late.push(time.floor(reach.grain));
                }
                Outcome::Counted | Outcome::Paired
                    if may_miss && reach.may_have_missed(time, watermark) =>
                {
                    state.add_waiting(damage(), clocks.clock);
                }
                _ => {}
            }
        }
        late.sort_unstable();
        for same in late.chunk_by(PartialEq::eq) {
            lost.add(same[0], state.status.begun, same.len() as u64);
        }
    }
}

/// With no times, its first is after its last.
#[inline]
fn hull_of(times: impl Iterator<Item = Timestamp>) -> Span {
    let nothing = Span { first: Span::ALL.last, last: Span::ALL.first };
    times.map(Span::at).fold(nothing, Span::with)
}

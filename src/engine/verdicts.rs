//! Counts what became of a round's events, and gives the rejects.

use super::decode::describe;
use super::round::{Fault, Lateness, Moment, Outcome, Round, RoundEvents};
use super::{Engine, Observation, Reason, Reject, Sink};
use crate::time::{Timestamp, Watermark};

impl Engine {
    pub(super) fn close_round(&mut self, round: Round, sink: &mut dyn Sink) {
        let Round { events: Some(events), times: clocks, mut fates, .. } = round else { return };
        fates.judge_elements();
        self.note_for_repairs(&events, &clocks, &mut fates);
        let RoundEvents { source, entry, first, times, .. } = events;
        let outcomes = &fates.outcomes[..times.len()];
        self.counts.read += times.len() as u64;
        let count_of = |outcome| outcomes.iter().filter(|it| **it == outcome).count();
        let counted = count_of(Outcome::Counted);
        let filtered = if counted < times.len() { count_of(Outcome::Filtered) } else { 0 };
        if !self.tally.is_rehearsal() && counted + filtered == times.len() {
            self.counts.counted += counted as u64;
            self.counts.filtered += filtered as u64;
            return self.tally.note_times(&times);
        }
        for (row, (outcome, &time)) in outcomes.iter().zip(&times).enumerate() {
            let watermark =
                fates.key_watermark(row).unwrap_or(clocks.before(Moment::of_event(row)));
            let offset = entry.offset(first + row);
            let refusal = match (outcome, fates.faults.remove(&row)) {
                (Outcome::Late(why) | Outcome::HeldBack(why), _) => {
                    let time = fates.earliest_element(row).unwrap_or(time);
                    Some((Reason::Late, lateness(time, watermark, *why), Some(time)))
                }
                (_, Some(Fault::Erased(_))) => {
                    self.counts.filtered += 1;
                    continue;
                }
                (_, Some(Fault::BadValue(bad))) => {
                    Some((Reason::BadValue, describe(&bad, &self.plan.sources[source]), Some(time)))
                }
                (_, Some(Fault::Refused { reason, detail, time })) => Some((reason, detail, time)),
                (_, None) => None,
            };
            match outcome {
                Outcome::Counted | Outcome::Paired => self.counts.counted += 1,
                Outcome::Duplicate => self.counts.duplicates += 1,
                Outcome::Filtered | Outcome::Unwanted => self.counts.filtered += 1,
                Outcome::Late(_) | Outcome::HeldBack(_) | Outcome::Faulty => {}
            }
            let has_time = !matches!(refusal, Some((Reason::BadTime | Reason::Future, ..)));
            if has_time && clocks.is_backfill {
                // No delay is to be chosen by it.
                self.tally.note_times(&[time]);
            } else if has_time {
                let (appended, is_late) =
                    (clocks.appended, matches!(refusal, Some((Reason::Late, ..))));
                self.tally.note_event(Observation {
                    source,
                    offset,
                    time,
                    appended,
                    watermark,
                    is_late,
                });
            }
            if let Some((reason, detail, event_time)) = refusal {
                self.counts.reject(reason);
                self.deviations.has_new_rejects |=
                    clocks.settled.as_ref().is_some_and(|it| !it.has_reject(source, offset));
                let event = entry.content.events().map_or("{}", |events| events.json(first + row));
                let (detail, processing_time) = (&detail, clocks.processing_time);
                sink.reject(&Reject {
                    reason,
                    detail,
                    source,
                    offset: Some(offset),
                    event,
                    event_time,
                    watermark,
                    processing_time,
                });
            }
        }
    }
}

#[cold]
fn lateness(time: Timestamp, watermark: Watermark, why: Lateness) -> String {
    let (cause, remedy) = match why {
        Lateness::Closed => ("nothing that it belongs to was still open", "watermark.delay"),
        Lateness::MatchMayBeFreed => {
            ("rows that it could have joined had been freed", "watermark.delay")
        }
        Lateness::OutOfOrder => ("later rows may have gone ahead of it", "watermark.delay"),
        Lateness::SomeElements => {
            ("only those elements of its array that were in time were counted", "watermark.delay")
        }
        Lateness::AfterItsRows => {
            return format!(
                "this version of {time} is in the table now, but came after rows of later times had \
                 been joined, and any of its key missed it; load the table first, give it a watermark \
                 of its own, or use a longer watermark.delay"
            );
        }
        Lateness::Correction => {
            return "it corrects a final row, and this query cannot be repaired; replace it with one \
                    that can"
                .to_owned();
        }
        Lateness::MayBeRepeat => ("a first copy of it may be forgotten", "dedupe_within"),
    };
    let behind = watermark.timestamp().unwrap_or(time) - time;
    format!(
        "{time} was {behind} behind the watermark, and {cause}; a longer {remedy} keeps such events"
    )
}

//! `count(distinct …)` over windows that share panes, with no merging of sets.
//!
//! A value in a pane is in all windows whose end lies in one *span*. Spans of one value that meet are
//! merged, as sessions are, so a window's count is the number of spans over its end. A pane's own set
//! only gathers values, until a window of its key is asked for.

use super::timeline::Timeline;
use super::{Layout, SessionIndex};
use crate::engine::Window;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keys::Key;
use crate::engine::operator::Flow;
use crate::engine::ordered::TableKey;
use crate::engine::slots::SlotTables;
use crate::engine::state::TableName;
use crate::paged::{Claim, Space};
use crate::time::{Duration, Timestamp, Watermark};

const SPANS: SlotTables = SlotTables {
    resident: TableName { name: "resident values", version: 1 },
    paged: TableName { name: "values", version: 1 },
};

/// The values of all keys.
pub struct DistinctValues {
    /// The positions of the calls that count them.
    calls: Vec<usize>,
    /// By when the key was born, the call and the value.
    pub spans: SessionIndex<()>,
    claim: Claim,
}

/// One key's counts.
#[derive(Default)]
pub struct DistinctCounts {
    /// The starts of the panes whose sets may hold values.
    gathering: Timeline<()>,
    by_call: Vec<Steps>,
}

/// A count that changes with a window's end. Asking costs the steps since the end last asked for.
struct Steps {
    steps: Timeline<i64>,
    asked: Timestamp,
    /// All steps up to and with `asked`, also those that are forgotten.
    count: i64,
}

impl Steps {
    fn add(&mut self, time: Timestamp, step: i64) {
        if time <= self.asked {
            self.count = self.count.wrapping_add(step);
        }
        let sum = self.steps.remove(time).unwrap_or(0).wrapping_add(step);
        if sum != 0 {
            self.steps.insert(time, sum);
        }
    }

    fn add_span(&mut self, span: Window, step: i64) {
        self.add(span.start, step);
        self.add(span.end, -step);
    }

    fn count_at(&mut self, end: Timestamp) -> u64 {
        let [earlier, later] =
            [end.min(self.asked), end.max(self.asked)].map(|it| it + Duration::MILLISECOND);
        let passed =
            self.steps.range(earlier..later).fold(0, |sum, (_, step)| step.wrapping_add(sum));
        self.count = if end > self.asked {
            self.count.wrapping_add(passed)
        } else {
            self.count.wrapping_sub(passed)
        };
        self.asked = end;
        self.count.max(0).cast_unsigned()
    }
}

impl DistinctCounts {
    #[inline]
    pub fn note_change(&mut self, pane: Timestamp) {
        if self.gathering.up_to(pane).is_none_or(|(found, ())| found != pane) {
            self.gathering.insert(pane, ());
        }
    }

    /// No window that ends by the start of this pane is asked for again.
    pub fn forget_through(&mut self, pane: Timestamp) {
        self.gathering.remove(pane);
        for own in &mut self.by_call {
            own.count_at(own.asked.max(pane));
            while own.steps.first().is_some_and(|(time, _)| time <= pane) {
                own.steps.pop_first();
            }
        }
    }

    pub fn write(&self, writer: &mut Writer) {
        writer.put(&(
            Vec::from_iter(self.gathering.iter().map(|(pane, ())| pane)),
            self.by_call.len(),
        ));
        for Steps { steps, asked, count } in &self.by_call {
            writer.put(&(asked, count, Vec::from_iter(steps.iter())));
        }
    }

    pub fn read(reader: &mut Reader) -> Result<Self, Unreadable> {
        let mut counts = Self::default();
        reader.take::<Vec<_>>()?.into_iter().for_each(|pane| counts.note_change(pane));
        for _ in 0..reader.take_count()? {
            let (asked, count, steps): (_, _, Vec<_>) = reader.take()?;
            let mut own = Steps { steps: Timeline::default(), asked, count };
            steps.into_iter().for_each(|(time, step)| own.add(time, step));
            counts.by_call.push(Steps { count, ..own });
        }
        Ok(counts)
    }
}

impl DistinctValues {
    pub fn new(calls: Vec<usize>, space: &Space) -> Self {
        Self { calls, spans: SessionIndex::named(SPANS, space), claim: space.claim() }
    }

    /// Empties the sets of a key's panes into its counts.
    pub fn take_in(
        &mut self,
        (counts, born): (&mut DistinctCounts, u64),
        panes: &mut Timeline<GroupId>,
        layout: &Layout,
        groups: &mut Groups,
    ) {
        let blank =
            || Steps { steps: Timeline::default(), asked: Window::ALL_TIME.start, count: 0 };
        counts.by_call.resize_with(self.calls.len(), blank);
        let mut replaced = Vec::new();
        while let Some((start, ())) = counts.gathering.pop_first() {
            let Some((start, &mut group)) = panes.up_to(start) else { continue };
            let pane = layout.pane_at(start);
            let Some(last_end) = layout.last_end(pane) else { continue };
            let span = Window { start: pane.end, end: last_end + Duration::MILLISECOND };
            for (&call, steps) in self.calls.iter().zip(&mut counts.by_call) {
                let prefix = TableKey::default().number(born).rest(&(call as u32).to_be_bytes());
                groups.drain_distinct(group, call, &mut |value| {
                    let (key, held) = (prefix.clone().rest(value), self.spans.len());
                    let entered = self.spans.enter(
                        &mut (),
                        Key::new(&key),
                        span,
                        Watermark::Unknown,
                        &mut replaced,
                        |(), ()| {},
                    );
                    let Some((merged, ())) = entered else { return };
                    if !replaced.is_empty() || self.spans.len() > held {
                        steps.add_span(merged, 1);
                        replaced.drain(..).for_each(|old| steps.add_span(old, -1));
                    }
                    make_room(&mut self.spans, &mut self.claim);
                });
            }
        }
    }

    /// Gives `merged` the counts of the window that ends there.
    pub fn give(
        &self,
        counts: &mut DistinctCounts,
        end: Timestamp,
        groups: &mut Groups,
        merged: GroupId,
    ) {
        for (&call, steps) in self.calls.iter().zip(&mut counts.by_call) {
            groups.set_distinct(merged, call, steps.count_at(end));
        }
    }

    pub fn expire(&mut self, gone: Watermark, budget: &mut isize) -> Flow {
        while self.spans.pop_reached(&mut (), gone).is_some() {
            make_room(&mut self.spans, &mut self.claim);
            *budget -= 1;
            if *budget <= 0 {
                return Flow::Paused;
            }
        }
        Flow::Done
    }

    pub fn page_out(&mut self) {
        self.spans.page_out(&mut ());
        make_room(&mut self.spans, &mut self.claim);
    }
}

fn make_room(spans: &mut SessionIndex<()>, claim: &mut Claim) {
    if claim.is_too_much(spans.resident_size().bytes) {
        spans.page_out(&mut ());
    }
}

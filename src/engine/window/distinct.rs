//! `count(distinct …)` over windows that share panes, with no merging of sets.
//!
//! A value in a pane is in all windows whose end lies in one *span*. Spans of one value that meet are
//! merged, as sessions are, so a window's count is the number of spans over its end. A pane's own set
//! only gathers values, until a window of its key is asked for.

use super::long_timeline::LongTimeline;
use super::shelf::{Lane, Shelf};
use super::timeline::Timeline;
use super::{Layout, SessionIndex};
use crate::engine::Window;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keys::Key;
use crate::engine::operator::Flow;
use crate::engine::ordered::TableKey;
use crate::engine::slots::{Pageable, SlotTables};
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
    /// The starts of the panes whose sets may hold values. They are all resident.
    gathering: Timeline<()>,
    by_call: Vec<Steps>,
}

/// A count that changes with a window's end. Asking costs the steps since the end last asked for.
struct Steps {
    steps: LongTimeline<i64>,
    asked: Timestamp,
    /// All steps up to and with `asked`, also those that are forgotten.
    count: i64,
}

impl Pageable for i64 {
    type Pool = ();

    fn write(&self, (): &(), writer: &mut Writer) {
        writer.put(self);
    }

    fn read((): &mut (), reader: &mut Reader) -> Result<Self, Unreadable> {
        reader.take()
    }
}

impl Steps {
    fn add(&mut self, shelf: &mut Shelf, time: Timestamp, step: i64) {
        if time <= self.asked {
            self.count = self.count.wrapping_add(step);
        }
        let sum = self.steps.remove(shelf, &mut (), time).unwrap_or(0).wrapping_add(step);
        if sum != 0 {
            self.steps.resident.insert(time, sum);
        }
    }

    fn add_span(&mut self, shelf: &mut Shelf, span: Window, step: i64) {
        self.add(shelf, span.start, step);
        self.add(shelf, span.end, -step);
    }

    fn count_at(&mut self, shelf: &Shelf, end: Timestamp) -> u64 {
        let [earlier, later] =
            [end.min(self.asked), end.max(self.asked)].map(|it| it + Duration::MILLISECOND);
        let sign = if end > self.asked { 1 } else { -1 };
        self.steps.for_each(shelf, &mut (), earlier..later, |(), _, step| {
            self.count = self.count.wrapping_add(step.wrapping_mul(sign));
        });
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
    pub fn forget_through(&mut self, shelf: &mut Shelf, pane: Timestamp) {
        self.gathering.remove(pane);
        for own in &mut self.by_call {
            own.count_at(shelf, own.asked.max(pane));
            while let Some(time) = own.steps.first_start().filter(|time| *time <= pane) {
                own.steps.remove(shelf, &mut (), time);
            }
        }
    }

    pub fn most_resident_steps(&self) -> usize {
        self.by_call.iter().map(|own| own.steps.resident.len()).max().unwrap_or(0)
    }

    /// The calls take the lanes from this one on.
    pub fn shelve(&mut self, shelf: &mut Shelf, first: Lane) {
        for (own, part) in self.by_call.iter_mut().zip(first.part..) {
            own.steps.shelve(shelf, &mut (), Lane { part, ..first });
        }
    }

    pub fn write(&self, writer: &mut Writer) {
        writer.put(&(
            Vec::from_iter(self.gathering.iter().map(|(pane, ())| pane)),
            self.by_call.len(),
        ));
        for Steps { steps, asked, count } in &self.by_call {
            writer.put(&(asked, count));
            steps.write(&(), writer);
        }
    }

    pub fn read(reader: &mut Reader) -> Result<Self, Unreadable> {
        let mut counts = Self::default();
        reader.take::<Vec<_>>()?.into_iter().for_each(|pane| counts.note_change(pane));
        for _ in 0..reader.take_count()? {
            let ((asked, count), steps) = (reader.take()?, LongTimeline::read(&mut (), reader)?);
            counts.by_call.push(Steps { steps, asked, count });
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
        (panes, shelf): (&mut Timeline<GroupId>, &mut Shelf),
        layout: &Layout,
        groups: &mut Groups,
    ) {
        let blank =
            || Steps { steps: LongTimeline::default(), asked: Window::ALL_TIME.start, count: 0 };
        counts.by_call.resize_with(self.calls.len(), blank);
        let mut replaced = Vec::new();
        while let Some((start, ())) = counts.gathering.pop_first() {
            let Some((start, &mut group)) = panes.up_to(start) else { continue };
            let pane = layout.pane_at(start);
            let Some(last_end) = layout.last_end(pane) else { continue };
            let span = Window { start: pane.end, end: last_end + Duration::MILLISECOND };
            for (&call, steps) in self.calls.iter().zip(&mut counts.by_call) {
                let prefix = TableKey::default().number(born).rest(&(call as u32).to_be_bytes());
                groups.drain(group, call, &mut |value| {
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
                        steps.add_span(shelf, merged, 1);
                        replaced.drain(..).for_each(|old| steps.add_span(shelf, old, -1));
                    }
                    make_room(&mut self.spans, &mut self.claim);
                });
            }
        }
    }

    /// Gives `merged` the counts of the window that ends there.
    pub fn give(
        &self,
        (counts, shelf): (&mut DistinctCounts, &Shelf),
        end: Timestamp,
        groups: &mut Groups,
        merged: GroupId,
    ) {
        for (&call, steps) in self.calls.iter().zip(&mut counts.by_call) {
            groups.set_distinct(merged, call, steps.count_at(shelf, end));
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

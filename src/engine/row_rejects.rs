//! The rejects of rows that came from state, whose events were counted long before.
//!
//! Operators take turns as the cut into rounds has it. So these wait until their micro-batch ends,
//! and are given by the place where each was met, and there in the order of the rows.

use serde::{Deserialize, Serialize};

use super::decode::describe_with;
use super::ordered::TableKey;
use super::round::{Moment, Times};
use super::{Counts, Reason, Reject, Sink, Window};
use crate::expr::{BadValue, Value, json};
use crate::paged::{Space, Table};
use crate::plan::{EventPart, Lineage, Plan, RowLineage, StepId, StepLineage};
use crate::time::{ClockTime, Timestamp, Watermark};

/// Which row has a bad value.
#[derive(Clone, Copy)]
pub enum Site {
    /// One that the step made from its state, after so many of its stages.
    Within(StepId, usize),
    /// One that it gave.
    After(StepId),
}

pub struct RowFault<'a> {
    pub site: Site,
    pub row: &'a [Value<'a>],
    /// Its culprit is over that row.
    pub bad: &'a BadValue,
    /// What came of it, such as [`LEFT_OUT`].
    pub outcome: &'a str,
    /// The window and key of a group, which is listed once however often its row is computed.
    pub group: Option<(Window, &'a [u8])>,
}

pub const LEFT_OUT: &str = "The row was left out.";

#[derive(Default, Serialize, Deserialize)]
pub struct RowReject {
    pub source: usize,
    pub offset: Option<u64>,
    /// A JSON object.
    pub event: String,
    pub event_time: Option<Timestamp>,
    pub detail: String,
}

pub struct RowRejects {
    lineage: Vec<StepLineage>,
    /// With where the ones begin that have not been given.
    waiting: Option<(Table, TableKey)>,
    count: u64,
    space: Space,
}

impl RowRejects {
    pub fn new(plan: &Plan, space: &Space) -> Self {
        Self { lineage: plan.lineage(), waiting: None, count: 0, space: space.clone() }
    }

    #[cold]
    pub fn add(&mut self, fault: &RowFault, times: &Times, moment: Moment) {
        let lineage = match fault.site {
            Site::Within(step, stage) => self.lineage.get(step).and_then(|it| it.within.get(stage)),
            Site::After(step) => self.lineage.get(step).map(|it| &it.output),
        };
        let reject = describe(fault, lineage.unwrap_or(&RowLineage::default()));
        self.put(&reject, (fault.site, fault.group), times, moment);
    }

    /// For an operator that knows more of the event than its row shows.
    #[cold]
    pub fn put(
        &mut self,
        reject: &RowReject,
        (site, group): (Site, Option<(Window, &[u8])>),
        times: &Times,
        moment: Moment,
    ) {
        let (step, stage) = match site {
            Site::Within(step, stage) => (step, stage as u64),
            Site::After(step) => (step, u64::MAX),
        };
        self.count += 1;
        let place = TableKey::default().number(step as u64).number(stage);
        let place = match group {
            Some((window, key)) => place.window(window).rest(key),
            None => place.number(self.count),
        };
        let entry = (reject, times.after(moment), times.processing_time);
        let (table, _) =
            self.waiting.get_or_insert_with(|| (self.space.table(), TableKey::default()));
        // Plain values written to memory cannot fail.
        table.put(&place, &postcard::to_io(&entry, Vec::new()).unwrap_or_default());
    }

    /// Drops them all, and tells how many were met.
    pub fn discard(&mut self) -> u64 {
        self.waiting = None;
        std::mem::take(&mut self.count)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_none()
    }

    /// Gives as many as the budget allows. Each counts as read once more, and as rejected.
    pub fn give(&mut self, counts: &mut Counts, sink: &mut dyn Sink, budget: &mut isize) {
        let Some((table, from)) = &mut self.waiting else { return };
        let (mut entries, before) = (table.scan(from), counts.read);
        while let Some((place, entry)) = entries.next_entry() {
            if *budget <= 0 && counts.read > before {
                *from = TableKey::default().rest(place);
                return;
            }
            *budget -= 1 + super::agenda::rows_worth(entry.len());
            let Ok((waiting, watermark, processing_time)) =
                postcard::from_bytes::<(RowReject, Watermark, ClockTime)>(entry)
            else {
                continue;
            };
            let RowReject { source, offset, event_time, ref detail, ref event } = waiting;
            let reason = Reason::BadValue;
            counts.read += 1;
            counts.reject(reason);
            sink.reject(&Reject {
                reason,
                detail,
                source,
                offset,
                event,
                event_time,
                watermark,
                processing_time,
            });
        }
        drop(entries);
        self.waiting = None;
    }
}

/// Shows what the row still has of the event that the bad value came from.
fn describe(fault: &RowFault, lineage: &RowLineage) -> RowReject {
    let mut culprit = None;
    let cause = describe_with(fault.bad, &mut |expr| {
        let found = lineage.of(expr)?;
        let EventPart::Field(path) = found.part.clone() else { return None };
        culprit.get_or_insert(found);
        Some(path)
    });
    let mut waiting =
        RowReject { detail: format!("{cause}. {}", fault.outcome), ..RowReject::default() };
    let parts = || lineage.columns().map(|(_, it)| it);
    let has = |of: &Lineage, part| parts().any(|it| it.part == part && it.goes_with(of));
    let is_kept = |of: &&Lineage| has(of, EventPart::Whole) && has(of, EventPart::Offset);
    // An event that the row has kept whole says more than some fields of another.
    let kept = culprit.iter().chain(parts()).find(is_kept);
    let culprit = kept.or(culprit.as_ref()).or(parts().next());
    waiting.source = culprit.map_or(0, |culprit| culprit.source);
    let (mut names, mut members) = (Vec::new(), Vec::new());
    for (column, own) in
        lineage.columns().filter(|(_, it)| culprit.is_some_and(|of| it.goes_with(of)))
    {
        match (&own.part, fault.row.get(column).unwrap_or(&Value::Null)) {
            (_, Value::Null) => {}
            (EventPart::Whole, Value::Json(event)) => waiting.event = event.to_string(),
            (EventPart::Time, Value::Time(time)) => waiting.event_time = Some(time.timestamp()),
            (EventPart::Offset, Value::Number(offset)) => {
                waiting.offset = offset.to_i64().and_then(|offset| offset.try_into().ok());
            }
            (EventPart::Field(name), value) if !names.contains(&name) => {
                members.extend((!names.is_empty()).then_some(b','));
                names.push(name);
                json::write_string(name, &mut members);
                members.push(b':');
                value.write_json(&mut members);
            }
            _ => {}
        }
    }
    if waiting.event.is_empty() {
        waiting.event = format!("{{{}}}", String::from_utf8_lossy(&members));
    }
    waiting
}

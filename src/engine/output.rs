//! What comes out of the engine. It gives each item once and keeps none.

use serde::{Deserialize, Serialize};

use super::{Forecast, ResultRows, Stamp};
use crate::time::{ClockTime, Instant, Timestamp, Watermark};

pub trait Sink {
    fn result(&mut self, result: &ResultRow<'_>);

    /// A sink may keep these, and have them rendered on another thread.
    fn results(&mut self, results: ResultRows) {
        results.for_each(|result| self.result(result));
    }

    fn reject(&mut self, reject: &Reject<'_>);

    /// Ends a micro-batch or timer that gave a result or changed the watermark's forecast. The last
    /// result before it is `last_in_batch`. A query that reads this one gets an entry for each.
    fn end_batch(&mut self, stamp: Stamp, forecast: Forecast);

    /// How many results lie before the next, if that is not just those that the engine gave.
    fn results_given(&self) -> Option<u64> {
        None
    }

    /// Lets [`Past`](super::Past) read all results so far. It is called between batches.
    fn flush_results(&mut self) {}
}

/// `[start, end)`. Windows sort in the order that they close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    pub end: Timestamp,
    pub start: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Early,
    OnTime,
    Late,
    Retract,
    Snapshot,
    Reset,
    Correction,
}

#[derive(Clone, Copy, Debug)]
pub struct ResultRow<'a> {
    pub kind: Kind,
    pub window: Option<Window>,
    /// A JSON object.
    pub key: Option<&'a [u8]>,
    /// A JSON object, absent only from a reset.
    pub row: Option<&'a [u8]>,
    pub is_final: bool,
    pub watermark: Watermark,
    pub processing_time: ClockTime,
    /// For a query that reads this one: the event time of a row that has no window. Where keys have
    /// their own time, a row with a window has [`KeyMark::since`](super::KeyMark::since) here.
    pub event_time: Option<Instant>,
    /// For a query that reads this one: the watermark that had been passed on before this row.
    pub prior_watermark: Watermark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Late,
    Future,
    BadTime,
    BadValue,
}

#[derive(Clone, Copy, Debug)]
pub struct Reject<'a> {
    pub reason: Reason,
    pub detail: &'a str,
    /// An index into the plan's sources.
    pub source: usize,
    /// A row from state has none.
    pub offset: Option<u64>,
    /// A JSON object: the event as stored, or what such a row has of it.
    pub event: &'a str,
    pub event_time: Option<Timestamp>,
    pub watermark: Watermark,
    pub processing_time: ClockTime,
}

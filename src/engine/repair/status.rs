//! What a query shows of its repairs.

use serde::{Deserialize, Serialize};

use super::Span;
use crate::engine::Stamp;
use crate::time::ClockTime;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RepairStatus {
    /// How many have been begun.
    pub begun: u64,
    /// Over all that have ended.
    pub totals: RepairCounts,
    pub latest: Option<Repair>,
    /// The times of the events that a repair would bring in, and since when one has been of use.
    pub waiting: Option<(Span, ClockTime)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Repair {
    pub begun: Stamp,
    pub ended: Option<ClockTime>,
    pub state: RepairState,
    /// The times of the events that it is for. `None` if there were none.
    pub span: Option<Span>,
    /// Whether it follows from a repair of a query that this one reads.
    pub is_inherited: bool,
    pub counts: RepairCounts,
    /// From 0 to 1.
    pub progress: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RepairState {
    Running,
    Finished,
    Cancelled,
    /// It has repaired whatever that did not touch.
    Hindered(Obstacle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    /// By retention, from this one of the plan's sources.
    InputRemoved(usize),
    ResultsRemoved,
    /// Its state passed the limit.
    TooLarge,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairCounts {
    pub events_read: u64,
    /// Of those that had been rejected as late.
    pub events_repaired: u64,
    pub corrections: u64,
    pub retractions: u64,
}

impl RepairCounts {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            events_read: self.events_read.saturating_add(other.events_read),
            events_repaired: self.events_repaired.saturating_add(other.events_repaired),
            corrections: self.corrections.saturating_add(other.corrections),
            retractions: self.retractions.saturating_add(other.retractions),
        }
    }

    pub(super) fn add_rows(&mut self, are_retractions: bool, rows: u64) {
        *if are_retractions { &mut self.retractions } else { &mut self.corrections } += rows;
    }
}

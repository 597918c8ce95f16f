//! A replay that writes nothing, and only finds out whether a real one could be finished.

use super::ResultsReplay;
use super::regrouping::{has_floating_windows, passes_every_row};
use crate::base::Error;
use crate::control::FeedPosition;
use crate::engine::{Engine, Forecast, Reject, ResultRow, Sink, Stamp};
use crate::feed::Feed;
use crate::feed::stored::{Row, StoredItems};
use crate::plan::Plan;

pub struct Trial {
    replay: ResultsReplay,
    error: Option<Error>,
}

impl Trial {
    /// Whether its outcome is open.
    pub fn is_needed(results: &Feed, plan: &Plan) -> Result<bool, Error> {
        Ok(has_floating_windows(plan) || StoredItems::closing_end(results)?.is_none())
    }

    pub fn new(results: &Feed, given: FeedPosition) -> Result<Self, Error> {
        Ok(Self { replay: ResultsReplay::new(results, given)?, error: None })
    }

    /// The engine must go no further than this.
    pub fn until(&self) -> Option<Stamp> {
        self.replay.until
    }

    /// Whether it needs no more of the engine's results.
    pub fn has_seen_enough(&self) -> bool {
        self.error.is_some() || self.replay.is_over() || self.replay.is_past_the_feed()
    }

    /// In a batch that a crash cut short, a row with other values cannot be told from one that was
    /// yet to be stored, unless the rows pair up by their places.
    pub fn is_ambiguous(&mut self, plan: &Plan, engine: &Engine) -> Result<bool, Error> {
        self.error.take().map_or(Ok(()), Err)?;
        Ok(self.replay.is_ambiguous(plan, engine)?
            || self.replay.contradicts_cut_batch() && !plan.steps.iter().all(passes_every_row))
    }
}

impl Sink for Trial {
    fn result(&mut self, result: &ResultRow<'_>) {
        if !self.has_seen_enough() {
            self.error = self.replay.row(Row::of(result)).err();
        }
    }

    fn reject(&mut self, _: &Reject<'_>) {}

    fn end_batch(&mut self, stamp: Stamp, forecast: Forecast) {
        if !self.has_seen_enough() {
            self.error = self.replay.end_batch(stamp, forecast).err();
        }
    }
}

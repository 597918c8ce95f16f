//! Runs a plan once over queries that have been repaired, and reads only their rows that hold.

use std::sync::Arc;

use super::recomputation::Recomputation;
use super::route::Route;
use crate::engine::agenda::BUDGET;
use crate::engine::operator::Flow;
use crate::engine::{Cursor, Failure, Input, Interrupt, Progress, Sink, Stamp};
use crate::paged::Space;
use crate::plan::Plan;
use crate::time::Watermark;

pub struct CorrectedRun {
    run: Recomputation,
    until: Vec<Cursor>,
    horizon: Stamp,
    max_state_bytes: u64,
    has_read_all: bool,
}

impl CorrectedRun {
    pub fn new(
        plan: &Arc<Plan>,
        starts: &[Cursor],
        horizon: Stamp,
        max_state_bytes: u64,
        space: &Space,
    ) -> Self {
        let route = |start: &Cursor| Route::new(Vec::from_iter(Some(0..u64::MAX)), *start);
        let mut run = Recomputation::new(plan, starts.iter().map(route).collect(), None, space);
        run.horizon = Some(horizon);
        let until = vec![Cursor { entry: u64::MAX, event: 0 }; starts.len()];
        Self { run, until, horizon, max_state_bytes, has_read_all: false }
    }

    pub fn heed(&mut self, interrupt: &Interrupt) {
        self.run.graph.interrupt = interrupt.clone();
    }

    /// # Errors
    /// As [`Engine::step`](crate::engine::Engine::step). What it gave in that step may be wrong.
    pub fn step(
        &mut self,
        input: &mut dyn Input,
        sink: &mut dyn Sink,
    ) -> Result<Progress, Failure> {
        let mut progress = Progress::Working;
        if self.has_read_all {
            if self.run.run(sink, &mut { BUDGET })? == Flow::Done {
                progress = Progress::Finished;
            }
        } else if self.run.read(input, &self.until, &self.until, sink)? == Flow::Done {
            self.has_read_all = true;
            self.run.end_batch();
            self.run.raise_watermark(Watermark::End, self.horizon.time);
        }
        self.run.graph.space.check()?;
        if self.run.graph.size().bytes > self.max_state_bytes {
            return Err(Failure::StateLimit { limit: self.max_state_bytes });
        }
        Ok(progress)
    }

    pub fn rejected(&self) -> u64 {
        self.run.events_rejected
    }
}

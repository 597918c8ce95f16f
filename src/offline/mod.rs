//! Runs one query over files, with no data folder and no threads.
//!
//! The engine gets what a server's would get if each batch were a request, or a backfill, and a drain
//! followed. One is read only once the engine has taken the one before, so memory holds little but state.

mod arrivals;
mod clock;
mod fields;
mod log;
mod query;
mod report;

use std::io;
use std::sync::Arc;

use self::arrivals::{Arrival, Arrivals, Request};
use self::clock::Clock;
use self::fields::FieldWatch;
use self::log::Log;
pub use self::query::{OfflineQuery, QueryDefinition};
use self::report::{Examples, Outlet};
pub use self::report::{OfflineOutput, Summary};
use crate::engine::{Engine, Failure, Progress};
use crate::event::file::{BatchReader, FileError};
use crate::feed::Transcript;
use crate::paged::Pool;
use crate::plan::{Faults, Plan, Strategy};
use crate::runtime::replay::{Replay, break_if};
use crate::store::SpillFiles;
use crate::time::{TimeFormat, Watermark};

/// How many batches that `max_drift` left unread stay in memory.
const LOADED_BATCHES: usize = 32;

pub struct OfflineFile {
    /// A position in [`OfflineQuery::stream_names`].
    pub stream: usize,
    /// With the options that [`OfflineQuery::options_for`] gave.
    pub reader: BatchReader,
}

pub struct OfflineOptions {
    pub timing: Timing,
    /// No watermark moves before the drain, so the order of the events makes none late.
    pub is_backfill: bool,
    pub batch_bytes: usize,
    pub memory: u64,
    pub max_state_bytes: u64,
}

/// When events arrive.
pub enum Timing {
    /// All at the start of the run.
    Still,
    /// When they are read, by the machine's clock.
    Running,
    /// When a field of theirs says.
    Field { name: String, format: TimeFormat },
}

#[derive(Debug, thiserror::Error)]
pub enum OfflineError {
    #[error(transparent)]
    Invalid(#[from] Faults),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{0}")]
    Output(#[from] io::Error),
    #[error("the query's state passed the limit of {0} bytes; raise --max-state-bytes")]
    StateLimit(u64),
    #[error("a temporary file cannot be written: {0}")]
    Spool(io::Error),
    #[error("{0}")]
    Failed(String),
}

impl From<Failure> for OfflineError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::StateLimit { limit } => Self::StateLimit(limit),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl OfflineQuery {
    /// A watermark that follows the clock would move all the same.
    fn plan_for_backfill(&self) -> Arc<Plan> {
        let mut plan = Plan::clone(&self.plan);
        for source in &mut plan.sources {
            if matches!(source.watermark.strategy, Strategy::ProcessingTime { .. }) {
                source.watermark.strategy = Strategy::Never;
            }
        }
        Arc::new(plan)
    }

    /// # Errors
    /// At the first thing that cannot be read or written. What was given before is right.
    pub fn run(
        &self,
        files: Vec<OfflineFile>,
        options: &OfflineOptions,
        output: &mut dyn OfflineOutput,
    ) -> Result<Summary, OfflineError> {
        let mut clock = Clock::new(&options.timing, self.plan.trigger.schedule);
        let mut arrivals = Arrivals::new(files, &self.streams, options);
        let max_loaded_bytes = options.batch_bytes.saturating_mul(LOADED_BATCHES);
        let mut replay = Replay {
            engine: Engine::new(
                if options.is_backfill { self.plan_for_backfill() } else { Arc::clone(&self.plan) },
                &[],
                options.max_state_bytes,
                Pool::new(options.memory).space(Arc::new(SpillFiles::default())),
            ),
            input: Log::new(self.streams.len(), max_loaded_bytes),
        };
        let outlet = Outlet::new(output);
        let give = |kind, json: &[u8]| outlet.write(|output| output.item(kind, json));
        let names = self.stream_names();
        let mut fields = FieldWatch::new(&self.fields, names.clone());
        let mut sink = Examples::new(Transcript::new(names.clone(), give), names);
        loop {
            outlet.check()?;
            let Replay { engine, input: log } = &mut replay;
            if log.trim(engine) && clock.takes_requests() {
                let watermark = |source: usize| match options.is_backfill {
                    // A lookup finds only the rows that were read before it.
                    true if self.plan.sources[source].is_passive => Watermark::Unknown,
                    true => Watermark::End,
                    false => engine.source_watermark(source),
                };
                match arrivals.next(watermark, &mut clock, &outlet)? {
                    Arrival::Request(request) => {
                        let Request { source, time, mut events, origin } = *request;
                        events.set_backfill(options.is_backfill);
                        clock.reach(time).map_err(|cause| origin.locate(cause))?;
                        fields.add(source, &events, &outlet);
                        let offset =
                            log.append(source, time, events).map_err(OfflineError::Spool)?;
                        sink.latest[source] = (offset, origin);
                    }
                    Arrival::Quiet if clock.idle() => {}
                    Arrival::Quiet => continue,
                    Arrival::End => {
                        fields.finish(&outlet).map_err(|faults| self.locate(faults))?;
                        clock.drain();
                    }
                }
            }
            let command = |number: usize| Ok(clock.commands.get(number).copied());
            let progress = replay.run(command, clock.horizon(), &mut sink, |replay, _| {
                outlet.check()?;
                let has_read_all = replay.input.trim(&replay.engine);
                Ok::<_, OfflineError>(break_if(has_read_all && clock.takes_requests()))
            });
            match progress? {
                Progress::Working => {}
                Progress::CaughtUp => clock.go_on(replay.engine.next_wake())?,
                Progress::Finished => break,
            }
        }
        outlet.check()?;
        Ok(Summary { counts: replay.engine.counts(), examples: sink.found })
    }
}

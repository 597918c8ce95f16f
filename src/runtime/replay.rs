//! The one loop that steps an engine: for runners, `verify`, `SELECT`, previews, `lateness` and
//! `tidegate run`. A step is a bounded piece of work, so whoever drives it can always stop soon.

use std::ops::ControlFlow;

use super::admission::Cancellation;
use crate::engine::{
    Command, CommandKind, CorrectedRun, Engine, Failure, Input, Place, Progress, Sink, Stamp,
};

pub struct Replay<I> {
    pub engine: Engine,
    pub input: I,
}

/// Why a replay that runs once did not come to its end.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("nobody waits for it")]
    Cancelled,
    #[error("it took too long")]
    TimedOut,
}

impl<I: Input> Replay<I> {
    /// Steps the engine up to `horizon`. It is left `Working` if `after_step` breaks off before that,
    /// and the next call goes on from there. `command` gives the one with a number, counted from 0.
    pub fn run<S: Sink, E: From<Failure>>(
        &mut self,
        command: impl Fn(usize) -> Result<Option<Command>, Failure>,
        horizon: Stamp,
        sink: &mut S,
        mut after_step: impl FnMut(&mut Self, &mut S) -> Result<ControlFlow<()>, E>,
    ) -> Result<Progress, E> {
        let mut number = self.engine.commands_done();
        let mut next = command(number)?;
        loop {
            if number != self.engine.commands_done() {
                number = self.engine.commands_done();
                next = command(number)?;
            }
            let progress = self.engine.step(&mut self.input, next, horizon, sink)?;
            if after_step(self, sink)?.is_break() || progress != Progress::Working {
                return Ok(progress);
            }
        }
    }

    /// Reads all up to `horizon` and closes every window, unless `after_step` has seen enough.
    pub fn drain<S: Sink>(
        mut self,
        horizon: Stamp,
        cancellation: &Cancellation,
        sink: &mut S,
        mut after_step: impl FnMut(&mut Engine, &S) -> ControlFlow<()>,
    ) -> Result<(), ReplayError> {
        let stamp = Stamp { place: Place(horizon.place.0 + 1), ..horizon };
        let drain =
            |number| Ok((number == 0).then_some(Command { stamp, kind: CommandKind::Drain }));
        self.engine.heed(&cancellation.interrupt);
        let drained = self.run(drain, stamp, sink, |replay, sink| {
            cancellation.check().map(|()| after_step(&mut replay.engine, sink))
        });
        match drained {
            Err(ReplayError::Failed(Failure::Interrupted)) => Err(ReplayError::Cancelled),
            outcome => outcome.map(drop),
        }
    }
}

/// As [`Replay::drain`], for a plan that reads queries whose results hold corrections. It gives the
/// count of rejects.
pub fn drain_corrected<S: Sink>(
    mut run: CorrectedRun,
    input: &mut dyn Input,
    cancellation: &Cancellation,
    sink: &mut S,
    is_enough: impl Fn(&S) -> bool,
) -> Result<u64, ReplayError> {
    run.heed(&cancellation.interrupt);
    loop {
        cancellation.check()?;
        match run.step(input, sink) {
            Err(Failure::Interrupted) => {}
            Ok(Progress::Working) if !is_enough(sink) => {}
            progress => return Ok(progress.map(|_| run.rejected())?),
        }
    }
}

pub fn break_if(is_over: bool) -> ControlFlow<()> {
    if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

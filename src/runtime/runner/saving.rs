//! When to take a checkpoint, and taking it: often enough that a restart replays little, and so
//! seldom that checkpoints take a small share of the time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::execution::Execution;
use crate::engine::{Cursor, Stamp};
use crate::feed::Positions;
use crate::runtime::Runtime;
use crate::runtime::checkpoint::{CheckpointRecord, Header, ReplayState, Snapshot, Task};
use crate::runtime::query::Query;
use crate::runtime::restore::Abort;

/// The most engine time that a restart should have to repeat, if checkpoints are cheap.
const REPLAY: Duration = Duration::from_secs(1);
/// How long a query with little to do goes without one.
const QUIET: Duration = Duration::from_secs(10);
/// At least this many times a checkpoint's cost lies between two of them.
const SPACING: u32 = 4;
const RETRY: Duration = Duration::from_secs(1);
/// Of a snapshot, in each turn. Each group that changes before it is written costs a copy.
const PIECES_WHILE_BEHIND: usize = 32;
/// A smaller checkpoint is not worth another to be rid of.
const LARGE_BYTES: u64 = 1 << 20;

/// An execution's latest checkpoint, or the point that it was restored to.
pub struct Saving {
    position: Option<Position>,
    /// The uptime when it was begun, and the time spent in the engine until then.
    begun: Duration,
    worked: Duration,
    /// The query's count of checkpoint attempts once it has been written.
    awaited_attempts: u64,
    /// Whether the checkpoint before names large runs that this one does not.
    replaces_runs: bool,
    /// What goes with the engine's snapshot, while that is not yet whole.
    unfinished: Option<Box<(Header, CheckpointRecord)>>,
}

/// All that tells whether a checkpoint would be of use.
#[derive(PartialEq)]
struct Position {
    cursors: Vec<Cursor>,
    commands_done: usize,
    given: Positions,
    is_finished: bool,
    halted: Option<Stamp>,
    revision: u64,
}

impl Saving {
    pub fn new(uptime: Duration) -> Self {
        Self {
            position: None,
            begun: uptime,
            worked: Duration::ZERO,
            awaited_attempts: 0,
            replaces_runs: false,
            unfinished: None,
        }
    }
}

impl Execution {
    /// Whether the engine's state and its place in the feeds go together.
    pub fn can_be_saved(&self) -> bool {
        self.engine().is_at_rest() && !self.publisher.has_departed()
    }

    pub fn has_changed(&self) -> bool {
        self.saving.position.as_ref() != Some(&self.position())
    }

    pub fn is_being_saved(&self, query: &Query) -> bool {
        query.saves.borrow().attempts < self.saving.awaited_attempts
    }

    /// Begins a checkpoint if one is due. Otherwise says how long until one is, if ever.
    pub fn checkpoint_if_due(
        &mut self,
        runtime: &Runtime,
        query: &Arc<Query>,
    ) -> Result<Option<Duration>, Abort> {
        if !self.can_be_saved() || self.is_paging_out || self.is_being_saved(query) {
            return Ok(None);
        }
        let (cost, failed, has_shrunk) = {
            let saves = query.saves.borrow();
            let has_shrunk = matches!(&saves.records[..], [latest, previous, ..]
                if previous.bytes / 2 > latest.bytes + LARGE_BYTES);
            (saves.last_cost, saves.last_failed, has_shrunk)
        };
        // The checkpoint before the latest is kept too, so it takes two to give disk back.
        let frees_disk = has_shrunk || self.saving.replaces_runs;
        let is_wanted = query.wants_checkpoint.load(Ordering::SeqCst);
        if !is_wanted && !failed && !frees_disk && !self.has_changed() {
            return Ok(None);
        }
        let is_urgent = is_wanted || self.is_still() || self.worked >= self.saving.worked + REPLAY;
        let least = (cost * (SPACING + 1)).max(if failed { RETRY } else { Duration::ZERO });
        let interval = if is_urgent { least } else { QUIET.max(least * SPACING) };
        let wait = (self.saving.begun + interval).saturating_sub(runtime.timeline.uptime());
        if wait.is_zero() || (self.is_still() && !failed) {
            return self.begin_checkpoint(runtime, query).map(|()| None);
        }
        Ok(Some(wait))
    }

    /// Does a turn's share of a checkpoint that is under way. Tells whether some is left.
    pub fn work_on_checkpoint(
        &mut self,
        runtime: &Runtime,
        query: &Arc<Query>,
        is_idle: bool,
    ) -> bool {
        self.go_on_with_checkpoint(runtime, query, if is_idle { 1 } else { PIECES_WHILE_BEHIND })
    }

    pub fn finish_checkpoint(&mut self, runtime: &Runtime, query: &Arc<Query>) {
        self.go_on_with_checkpoint(runtime, query, usize::MAX);
    }

    /// Hands it to the checkpointer once it is whole. Tells whether some is left.
    fn go_on_with_checkpoint(
        &mut self,
        runtime: &Runtime,
        query: &Arc<Query>,
        pieces: usize,
    ) -> bool {
        let Some(unfinished) = self.saving.unfinished.take() else { return false };
        let Some(state) = (0..pieces).find_map(|_| self.replay.engine.go_on_with_snapshot()) else {
            self.saving.unfinished = Some(unfinished);
            return true;
        };
        let ((header, record), begun) = (*unfinished, self.saving.begun);
        let snapshot = Snapshot { query: Arc::clone(query), header, record, state, begun };
        runtime.checkpoints.push(Task::Save(Box::new(snapshot)));
        false
    }

    /// Call with no other unfinished.
    pub fn begin_checkpoint(&mut self, runtime: &Runtime, query: &Query) -> Result<(), Abort> {
        let (begun, now) = (runtime.timeline.uptime(), runtime.timeline.now());
        query.wants_checkpoint.store(false, Ordering::SeqCst);
        self.publisher.flush()?;
        self.replay.engine.begin_snapshot();
        let position = self.position();
        let record = CheckpointRecord {
            id: 0,
            begun: now,
            committed: now,
            watermark: self.engine().watermark().timestamp(),
            bytes: 0,
            seq: query.feeds.results.seq(position.given.results.seq),
            offsets: self.replay.input.offsets(&position.cursors),
        };
        let given_early = self.publisher.given_early().clone();
        let header = Header {
            given: position.given,
            horizon: self.horizon,
            reached: self.reached,
            is_finished: self.is_finished,
            paused: self.halted,
            needs: self.needs(query),
            earlier_needs: Vec::new(),
            records: Vec::new(),
            replay: ReplayState {
                is_exact: !self.publisher.is_replaying() && given_early.is_empty(),
                given_early,
            },
        };
        let awaited_attempts = query.saves.borrow().attempts + 1;
        let replaces_runs =
            self.saving.position.as_ref().is_some_and(|it| it.revision != position.revision);
        self.saving = Saving {
            position: Some(position),
            begun,
            worked: self.worked,
            awaited_attempts,
            replaces_runs,
            unfinished: Some(Box::new((header, record))),
        };
        Ok(())
    }

    pub(super) fn note_saved(&mut self) {
        self.saving.position = Some(self.position());
    }

    fn position(&self) -> Position {
        Position {
            cursors: self.engine().cursors(),
            commands_done: self.engine().commands_done(),
            given: self.publisher.given(),
            is_finished: self.is_finished,
            halted: self.halted,
            revision: self.engine().space().revision(),
        }
    }
}

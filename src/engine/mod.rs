//! Watermarks, windows, aggregates and joins.
//!
//! The log's entries and a horizon go in; results, rejects and the next wake come out. State changes
//! only at an entry, a command or a timer's due time, never because of when the engine was asked,
//! which is why a replay gives the same results.

mod agenda;
mod aggregate;
mod alignment;
mod chunk;
mod codec;
mod counts;
mod decode;
mod erased;
pub mod format_1;
mod generator;
mod graph;
mod head_start;
mod input;
mod inspect;
mod interrupt;
mod key_index;
mod key_time;
mod keyed_table;
mod keying;
mod keys;
mod local_time;
mod operator;
mod ordered;
mod output;
mod publish;
mod ranking;
mod read;
mod render;
mod repair;
mod replacing;
mod round;
mod row;
mod row_rejects;
mod runaways;
mod saving;
mod settled;
mod shared_columns;
mod size;
mod slots;
mod snapshot;
mod stages;
mod state;
mod table;
mod tally;
#[cfg(test)]
mod tests;
mod timers;
mod trigger;
mod verdicts;
mod versions;
mod watermark;
mod window;

use std::collections::VecDeque;
use std::sync::Arc;

pub use chunk::Heading;
pub use counts::Counts;
pub use erased::{Digest, Sieve, digest_of};
pub use head_start::{Forerunner, HeadStart};
pub use input::{
    Command, CommandKind, Content, Cursor, Entry, Input, Notice, Piece, Place, RowHeader, Stamp,
};
pub use inspect::{Due, Inspection, KeyView, KeysView, PartitionState, PartitionView};
pub use interrupt::Interrupt;
pub use key_time::KeyMark;
pub use keyed_table::{KeyedRecord, KeyedTable};
pub use keys::{Key, KeySet};
pub use output::{Kind, Reason, Reject, ResultRow, Sink, Window};
pub use publish::ResultRows;
pub use repair::{
    CorrectedRun, Erased, Obstacle, Past, Repair, RepairCounts, RepairRehearsal, RepairState,
    RepairStatus, RepairStep, Span,
};
pub use replacing::{Refill, Revision, Revisions};
pub use settled::{Deviations, Settled, StoredReject};
pub use shared_columns::SharedColumns;
pub use size::StateSize;
pub use snapshot::Snapshot;
use table::TablePage;
pub use table::{TableCursor, TableRow};
pub use tally::Observation;
pub use watermark::{Forecast, LEAP_PROBATION, PARTITION_LIFETIME};

use self::agenda::Task;
use self::alignment::Backlogs;
use self::graph::Graph;
use self::local_time::HighestTimes;
use self::publish::Publisher;
use self::repair::{GivenResults, Repairs};
use self::replacing::Replacements;
use self::runaways::Runaways;
use self::saving::Saving;
use self::tally::Tally;
use self::trigger::MicroBatch;
use self::watermark::SourceWatermark;
use crate::event::FieldReader;
use crate::paged::{Fault, Space};
use crate::plan::Plan;
use crate::time::{ClockTime, Timestamp, Watermark};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// There may be more to do up to the horizon.
    Working,
    CaughtUp,
    /// A drain has ended the query.
    Finished,
}

/// After any but `Interrupted` the engine is of no more use. What it gave before is right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the query cannot read its input: {0}")]
    Input(String),
    #[error(
        "the query's state passed the limit of {limit} bytes; raise --max-state-bytes and resume, \
         or replace the query with one that holds less"
    )]
    StateLimit { limit: u64 },
    #[error("{0}")]
    TooLarge(String),
    #[error("the query's checkpoint is damaged")]
    Damaged,
    #[error("the query's checkpoint holds the state of another plan")]
    OtherPlan,
    #[error("the query was interrupted")]
    Interrupted,
    #[error("the query's state cannot be read or written: {0}")]
    Paging(#[from] Fault),
}

pub struct Engine {
    plan: Arc<Plan>,
    graph: Graph,
    publisher: Publisher,
    agenda: VecDeque<Task>,
    saving: Option<Saving>,
    max_state_bytes: u64,
    /// Whether a source has `max_drift`.
    is_aligned: bool,
    /// How many events the last round had.
    last_round_size: usize,
    settled: Option<Arc<Settled>>,
    deviations: Deviations,
    repairs: Repairs,
    replacements: Replacements,
    /// The operators are shown no higher watermark.
    ceiling: Option<Watermark>,
    runaways: Runaways,

    // One of each for every source.
    fields: Vec<FieldReader>,
    cursors: Vec<Cursor>,
    watermarks: Vec<SourceWatermark>,
    highest_times: Vec<HighestTimes>,

    backlogs: Backlogs,
    counts: Counts,
    tally: Tally,
    /// After all rounds, also those that the operators have yet to finish.
    watermark: Watermark,
    /// Processing time: that of the last entry, command or timer.
    clock: ClockTime,
    /// How far the clock is known to have come since. It moves only the watermark that is shown.
    shown_clock: ClockTime,
    /// The forecast that a query reading this one is following.
    forecast: Forecast,
    micro_batch: Option<MicroBatch>,
    last_tick: Option<ClockTime>,
    next_wake: Option<ClockTime>,
    commands_done: usize,
    has_started: bool,
    has_read: bool,
    is_finished: bool,
}

impl Engine {
    /// `starts` says where to begin reading each source.
    pub fn new(plan: Arc<Plan>, starts: &[Cursor], max_state_bytes: u64, space: Space) -> Self {
        let clock = ClockTime(Timestamp::MIN);
        let sources = plan.sources.iter();
        let schedule = plan.trigger.schedule;
        let (repairs, mut publisher) = (Repairs::new(&plan, &space), Publisher::new(&plan));
        publisher.given = GivenResults::new(&repairs, &space);
        Self {
            graph: Graph::new(&plan, space),
            publisher,
            repairs,
            replacements: Replacements::default(),
            ceiling: None,
            agenda: VecDeque::new(),
            saving: None,
            max_state_bytes,
            is_aligned: sources.clone().any(|source| source.watermark.max_drift.is_some()),
            last_round_size: 0,
            settled: None,
            deviations: Deviations::default(),
            runaways: Runaways::default(),
            highest_times: sources.clone().map(|_| HighestTimes::default()).collect(),
            fields: sources.clone().map(decode::field_reader).collect(),
            cursors: (0..sources.len())
                .map(|at| starts.get(at).copied().unwrap_or_default())
                .collect(),
            watermarks: sources
                .map(|source| SourceWatermark::new(source, schedule, clock))
                .collect(),
            backlogs: Backlogs::default(),
            counts: Counts::default(),
            tally: Tally::new(plan.sources.len()),
            watermark: Watermark::Unknown,
            clock,
            shown_clock: clock,
            forecast: Forecast::UNKNOWN,
            micro_batch: None,
            last_tick: None,
            next_wake: None,
            commands_done: 0,
            has_started: false,
            has_read: false,
            is_finished: false,
            plan,
        }
    }

    /// Whether it is between micro-batches. Only then may it be saved or shown.
    pub fn is_at_rest(&self) -> bool {
        self.micro_batch.is_none()
    }

    /// Once caught up: when it next has work, if no entry comes.
    pub fn next_wake(&self) -> Option<ClockTime> {
        self.next_wake
    }

    pub fn watermark(&self) -> Watermark {
        if self.shown_clock <= self.clock {
            return self.watermark;
        }
        self.watermark.max(watermark::combined_at(&self.watermarks, self.shown_clock))
    }

    /// That of one of the plan's sources alone.
    pub fn source_watermark(&self, source: usize) -> Watermark {
        self.watermarks.get(source).map_or(Watermark::Unknown, |it| it.reading().watermark)
    }

    /// The forecast of the watermark that the query passes on.
    pub fn forecast(&self) -> Forecast {
        self.forecast
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Where each source is read next.
    pub fn cursors(&self) -> Vec<Cursor> {
        self.cursors.clone()
    }

    /// The first entry of `source` that it may still ask for.
    pub fn oldest_needed(&self, source: usize) -> u64 {
        let next = self.cursors.get(source).map_or(0, |cursor| cursor.entry);
        self.backlogs.oldest_entry(source).map_or(next, |held| held.min(next))
    }

    pub fn commands_done(&self) -> usize {
        self.commands_done
    }

    /// For a new engine, whose first command is then the one with this number.
    pub fn skip_commands(&mut self, count: usize) {
        self.commands_done = count;
    }

    pub fn state_size(&self) -> StateSize {
        let partitions = self.watermarks.iter().filter_map(SourceWatermark::partitions);
        let bytes = partitions.map(|partitions| partitions.bytes() as u64).sum();
        self.graph.size() + StateSize { rows: 0, bytes }
    }

    fn check_state_limit(&self) -> Result<(), Failure> {
        if self.state_size().bytes > self.max_state_bytes {
            return Err(Failure::StateLimit { limit: self.max_state_bytes });
        }
        Ok(())
    }
}

/// The engine's connections to the outside, for the length of one step.
struct Ports<'a> {
    input: &'a mut dyn Input,
    sink: &'a mut dyn Sink,
}

impl Ports<'_> {
    fn entry(&mut self, source: usize, at: Cursor) -> Result<Option<Arc<Entry>>, Failure> {
        self.input.piece(source, at).map_err(Failure::Input)
    }
}

//! The steps of a plan at work, one to a file. Chunks go in and chunks come out.

mod aggregation;
mod alarms;
mod alert;
mod assign;
mod by_key;
mod changelog;
mod class_cache;
mod collect;
mod context;
mod count;
mod current_rows;
mod dedupe;
mod expand;
mod expiry;
mod fill;
mod filter;
mod first_row;
mod held;
mod interval_join;
mod join;
mod lodged;
mod lookup_join;
mod over;
mod preparing;
mod process;
mod project;
mod recognize;
mod regular_join;
mod residence;
mod result_table;
mod results;
mod sequence;
mod sessions;
mod set_operation;
mod settle;
mod silence;
mod sort;
mod sorter;
mod temporal_join;
mod timetable;
mod top_n;
mod unnest;
mod values;
mod window_join;

use std::ops::Range;

use self::alarms::serve_alarms;
pub use self::context::Context;
pub use self::preparing::{Preparing, TooLarge};
pub use self::results::Results;
use super::chunk::{Chunk, KeyColumn};
use super::codec::Unreadable;
use super::render::Renderer;
use super::round::RoundEvents;
use super::state::{Loader, OwnSaver};
use super::window::Layout;
use super::{Due, KeysView, StateSize, TablePage};
use crate::expr::{BadValue, Expr, Scope, Value};
use crate::paged::Space;
use crate::plan::{self, Grouping, Plan, Step, StepId};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// Those that the migration from format 1 has to make.
pub mod tables {
    pub use super::aggregation::{ARRIVALS, Corrections, SKETCHES, group_row};
    pub use super::collect::Waiting;
    pub use super::count::CountWindows;
    pub use super::dedupe::{Dedupe, Forgotten};
    pub use super::held::HeldRows;
    pub use super::interval_join::IntervalJoin;
    pub use super::join::UNMATCHABLE;
    pub use super::sessions::AssignSessions;
    pub use super::window_join::WindowJoin;
}

/// What a step is to the engine.
pub enum Built {
    /// The rows of a source.
    Scan(usize),
    /// The rows of all its inputs.
    Union,
    Transform(Box<dyn Transform>),
    /// Its input goes on as it is, without the events that it excludes.
    Gate(Box<dyn Operator>),
    Operator(Box<dyn Operator>),
    /// It gives the rows of its input as they are, and later takes them back. Those that pass the
    /// transform are first tried on the steps after it, while there is an event to reject.
    Relay(Box<dyn Operator>, Box<dyn Transform>),
    /// Besides its input, it is shown each row of a source: on the one side before what comes of it,
    /// and on the other after.
    Watching(usize, [Option<usize>; 2], Box<dyn Operator>),
    /// It reads a source, not a step.
    Source(usize, Box<dyn Operator>),
}

pub fn build(plan: &Plan, id: StepId, space: &Space) -> Built {
    fn operator(operator: impl Operator + 'static) -> Built {
        Built::Operator(Box::new(operator))
    }
    fn transform(transform: impl Transform + 'static) -> Built {
        Built::Transform(Box::new(transform))
    }
    match plan.steps[id].clone() {
        Step::Scan(scan) => match plan.sources[scan.source].changelog.filter(|it| it.changes()) {
            Some(rule) if rule.is_provisional && !rule.is_running => Built::Source(
                scan.source,
                Box::new(by_key::KeyedChangelog::new(rule.lateness, plan.state_ttl, space)),
            ),
            Some(rule) => Built::Source(
                scan.source,
                Box::new(changelog::Changelog::new(rule.lateness, plan.ttl_of(id), space)),
            ),
            None => Built::Scan(scan.source),
        },
        Step::Union { .. } => Built::Union,
        Step::Filter(step) => transform(filter::Filter(step.predicate)),
        Step::Project(step) => transform(project::Project(step.columns)),
        Step::Unnest(step) => transform(unnest::Unnest(step)),
        Step::Dedupe(_) if plan.dedupes_by_key(id) => Built::Union,
        Step::Dedupe(step) => {
            Built::Gate(Box::new(dedupe::Dedupe::new(step, plan.dedupe_hold(id), space)))
        }
        Step::Aggregate(step) => match step.grouping {
            Grouping::Count { size, slide } => operator(
                count::CountWindows::new(step, size, slide, space).expiring(plan.ttl_of(id)),
            ),
            _ => match plan.key_pace_at(id) {
                Some(pace) => by_key::build(step, pace, (plan, id), space),
                None => Built::Operator(aggregation::build(step, plan, id, space)),
            },
        },
        Step::AssignWindows(plan::AssignWindows { width, time, windows, partition_by, .. }) => {
            match Layout::of(&windows) {
                Ok(layout) => {
                    transform(assign::AssignWindows::new(time, (windows, layout), plan, id))
                }
                Err(gap) => {
                    operator(sessions::AssignSessions::new(width, time, gap, partition_by, space))
                }
            }
        }
        Step::ResultTable(step) => {
            operator(result_table::ResultTable::new(step, plan, plan.ttl_of(id), space))
        }
        Step::Settle(_) => operator(settle::Settle::new(space)),
        Step::Expand(step) => transform(expand::Expand(step)),
        Step::SetOperation(step) => {
            operator(set_operation::SetOperation::new(step, (plan, id), space))
        }
        Step::FirstRow(step) => operator(first_row::FirstRow::new(step, plan.ttl_of(id), space)),
        Step::TopN(step) => operator(top_n::TopN::new(step, (plan, id), space)),
        Step::Fill(step) => match plan.key_pace_at(id) {
            Some(pace) => operator(fill::KeyedFill::new(step, &pace, plan, space)),
            None => operator(fill::Fill::new(step, plan, space)),
        },
        Step::Alert(step) => Built::Operator(alert::build(step, (plan, id), space)),
        Step::Sort(step) => operator(sort::Sort::new(step, space)),
        Step::Over(step) => Built::Operator(over::build(step, plan.ttl_of(id), space)),
        Step::Recognize(step) => Built::Operator(recognize::build(step, plan.ttl_of(id), space)),
        Step::Process(step) => Built::Operator(process::build(step, plan.ttl_of(id), space)),
        Step::Collect(step) => operator(collect::Collect::new(&step, space)),
        Step::CurrentRows(step) => {
            let upserts = filter::Filter(Expr::IsNull(Expr::Column(step.effect).into()));
            Built::Relay(Box::new(current_rows::CurrentRows::new(step, space)), Box::new(upserts))
        }
        Step::TemporalJoin(step) => {
            operator(temporal_join::TemporalJoin::new(step, plan.patience(id), space))
        }
        Step::LookupJoin(step) => {
            operator(lookup_join::LookupJoin::new(step, plan.ttl_of(id), space))
        }
        Step::RegularJoin(step) => operator(regular_join::RegularJoin::new(step, plan, space)),
        Step::Values(step) => operator(values::Values::new(step.rows)),
        Step::WindowJoin(step) => operator(window_join::WindowJoin::new(step, space)),
        Step::IntervalJoin(step) => operator(interval_join::IntervalJoin::new(step, space)),
    }
}

/// A step that holds nothing.
pub trait Transform: Send + Sync {
    fn prepare(&self, chunk: &Chunk, work: &mut Preparing) -> Result<Chunk, TooLarge>;

    /// Blames a value of its input for a bad one of its output.
    fn trace(&self, bad: BadValue) -> BadValue {
        bad
    }
}

/// What an operator has worked out from a chunk. The columns are its own affair.
pub struct Prepared {
    pub chunk: Chunk,
    pub keys: KeyColumn,
}

impl From<&Chunk> for Prepared {
    fn from(chunk: &Chunk) -> Self {
        Self { chunk: chunk.clone(), keys: KeyColumn::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Flow {
    /// It had to [pause](Context::must_pause), and is called again before anything else.
    Paused,
    Done,
}

/// How a repair keeps each key's own time from making its events late.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyHold {
    /// No key closes anything.
    Open,
    /// At the end of a micro-batch, they close what they would up to this time.
    ClosingTo(Timestamp),
    /// They catch up by the end of the next micro-batch, and are then held no more.
    Released,
}

/// Tells by the spelling of a key whether it is erased.
pub type Goes<'a> = &'a dyn Fn(&[u8]) -> bool;

/// A step that holds state. Every watermark that it sees is that of its own input.
pub trait Operator: Send {
    /// Does all that can fail, and reads no state. So no step takes any part of a bad event.
    fn prepare(
        &self,
        _side: usize,
        chunk: &Chunk,
        _: &mut Preparing,
    ) -> Result<Prepared, TooLarge> {
        Ok(chunk.into())
    }

    /// A round begins, with these events or none. It may be told so more than once.
    fn see_events(&mut self, _: Option<&RoundEvents>) {}

    /// Takes the first of `rows` from its input number `side`, and as many more as it can. It stops
    /// after a row that leaves work for [`Self::resume`], or sets a timer that [comes
    /// sooner](Context::comes_sooner). Gives the row after the last that it took.
    fn apply(
        &mut self,
        side: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize;

    /// Drops the state whose time to live is up. It is called before the first row of each round.
    fn expire(&mut self, _: &mut Context) -> Flow {
        Flow::Done
    }

    /// Goes on with what the last row began. One that has no input is called at the start of each round.
    fn resume(&mut self, _: &mut Context) -> Flow {
        Flow::Done
    }

    /// When the log's clock next gives it something to do. [`Self::resume`] is called then.
    fn alarm(&self) -> Option<ClockTime> {
        None
    }

    fn hold_keys(&mut self, _: KeyHold) {}

    /// No producer can be heard from now until then, or else until the next call.
    fn note_outage(&mut self, _until: Option<ClockTime>) {}

    /// Where the key of these values stands, if its keys have their own time.
    fn view_keys(&self, _key: Option<&[Value]>) -> Option<KeysView> {
        None
    }

    /// The least watermark above this one at which it has something to do.
    fn next_timer(&self, watermark: Watermark) -> Option<Timestamp> {
        self.deadline(watermark)
    }

    /// The watermark has risen to its next timer, or beyond.
    fn on_timer(&mut self, _: &mut Context) -> Flow {
        Flow::Done
    }

    fn on_batch_end(&mut self, _: &mut Context) -> Flow {
        Flow::Done
    }

    /// The next timer that users can notice, and so is worth waking for.
    fn deadline(&self, watermark: Watermark) -> Option<Timestamp> {
        self.due(watermark).map(|due| due.at)
    }

    /// The next rows that wait for the watermark.
    fn due(&self, _: Watermark) -> Option<Due> {
        None
    }

    /// How far the watermark that it passes on is behind the one that it gets.
    fn holds_back(&self) -> Duration {
        Duration::ZERO
    }

    /// Where the earliest window that it holds starts, if it aggregates. This visits them all.
    fn earliest_start(&self, _: Watermark) -> Option<Timestamp> {
        None
    }

    /// Fills a page with the present rows of the windows that it holds.
    fn table(&mut self, _: &mut TablePage, _: &Renderer, _: Watermark, _: &Scope) {}

    /// For a last step: at the end of the next micro-batch, it gives each row again that a consumer holds
    /// and that can still change. Those of open windows count if these end by `early_until`.
    fn restate(&mut self, _early_until: Timestamp) {}

    /// Drops what it knows of the rows that it gave, before its state goes to a step that makes others.
    fn forget_given(&mut self) {}

    /// Whether it counts events, and has counted those of `42` and `"42"` together where the stored
    /// rows may not.
    fn has_merged_spellings(&self) -> bool {
        false
    }

    /// Why the query cannot go on. An operator that has a reason spends the budget, and takes nothing more.
    fn failure(&self) -> Option<String> {
        None
    }

    /// Whether memory is short, and it should page out before its next rows or timer.
    fn holds_too_much(&mut self) -> bool {
        false
    }

    /// Pages out as far as the budget goes, between two rows.
    fn page_out_some(&mut self, _budget: &mut isize) -> Flow {
        Flow::Done
    }

    /// Moves what it holds outside its paged tables into them. It is called only at rest.
    fn page_out(&mut self) {}

    /// Drops all that it has of some keys, with the runs that hold it, and tells whether it can.
    fn drop_groups(&mut self, _: Goes) -> bool {
        false
    }

    /// Of all that it holds, in memory or not.
    fn size(&self) -> StateSize;

    /// Saves it as it is now. It may leave a part of that to [`Self::go_on_saving`].
    fn save(&mut self, tables: &mut OwnSaver);

    /// It is called until it is done, and the operator may take rows and timers between the calls.
    fn go_on_saving(&mut self, _: &mut OwnSaver, _budget: &mut isize) -> Flow {
        Flow::Done
    }

    /// Work that changes no result, and that it does only at rest and while there is no other.
    fn tidy(&mut self, _budget: &mut isize) -> Flow {
        Flow::Done
    }

    /// Restores a fresh operator.
    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable>;
}

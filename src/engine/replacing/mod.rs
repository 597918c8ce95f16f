//! Goes on with another plan, and with the state that still fits.
//!
//! A replacement is a command. Its micro-batch first reads all that came before it, by the old plan.
//! What it then does is no part of a checkpoint, and a replay does it again.

mod filling;
mod restating;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::filling::Filling;
use self::restating::{Restated, Restating};
use super::agenda::{BUDGET, Task};
use super::codec::{Reader, Unreadable, Writer};
use super::graph::Graph;
use super::operator::Flow;
use super::publish::Publisher;
use super::state::{Loader, Owner, Saver, TableName, Tables};
use super::watermark::SourceWatermark;
use super::{Command, Cursor, Engine, Failure, Input, Ports, Stamp, Window, decode};
use crate::plan::{OutputMode, Plan, Step};
use crate::time::Timestamp;

/// [`Replacements::early_until`], if there is one.
const EARLY_ROWS: TableName = TableName { name: "early rows left", version: 1 };

/// What a [`CommandKind::Replace`](super::CommandKind::Replace) puts in force.
#[derive(Clone)]
pub struct Revision {
    /// It [fits](crate::plan::Fit) the one before.
    pub plan: Arc<Plan>,
    /// With none, the state is carried over as it is.
    pub refill: Option<Refill>,
    /// [`Fit::restates`](crate::plan::Fit::restates)
    pub restates: bool,
}

/// The part of the log from which the state is made again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refill {
    /// For each source.
    pub from: Vec<Cursor>,
    /// It is all that the query has read, and its commands are followed again too.
    pub is_whole: bool,
}

/// A query's commands and plans so far, and a second way to read its log.
pub trait Revisions: Input {
    /// # Errors
    /// As all of these, with the reason, if the log of commands cannot be read.
    fn command(&self, number: usize) -> Result<Option<Command>, String>;

    /// That of the command with this number. `None` if it changes nothing.
    ///
    /// # Errors
    /// As [`Self::command`].
    fn revision(&self, number: usize) -> Result<Option<Revision>, String>;

    /// # Errors
    /// As [`Self::command`].
    fn first_plan(&self) -> Result<Arc<Plan>, String>;
}

#[derive(Default)]
pub(super) struct Replacements {
    work: Option<Box<Work>>,
    /// A consumer may hold early rows from before `append` output, of the windows that end by this.
    early_until: Option<Timestamp>,
}

struct Work {
    revision: Revision,
    /// The operators that it is at. The engine has blank ones meanwhile.
    graph: Graph,
    /// Theirs.
    plan: Arc<Plan>,
    stage: Stage,
    /// Before it, no event has a part in the state.
    held_since: Option<Timestamp>,
    rows: Restated,
}

enum Stage {
    /// The old operators give the rows that a consumer holds.
    Noting(Restating),
    PagingOut,
    Filling(Box<Filling>),
    /// The new ones give those that it should hold.
    Restating(Restating),
    Telling,
    Done,
}

impl Engine {
    /// The one in force.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Does a step of the replacement that ends this micro-batch, and tells whether that must wait for more.
    pub(super) fn replace_before_publishing(
        &mut self,
        closing: Stamp,
        ports: &mut Ports,
    ) -> Result<bool, Failure> {
        let work = match self.replacements.work.take() {
            Some(work) => Some(work).filter(|work| !matches!(work.stage, Stage::Done)),
            None => self.begin_replacing(closing, ports)?,
        };
        let Some(mut work) = work else { return Ok(false) };
        work.graph.interrupt = self.graph.interrupt.clone();
        let outcome = self.go_on_replacing(&mut work, ports);
        self.agenda.push_front(match work.stage {
            // A shorter delay closes windows at once.
            Stage::Done => Task::EndBatch { has_remainder: Some(false) },
            _ => Task::Publish { has_remainder: false },
        });
        self.replacements.work = Some(work);
        outcome.map(|()| true)
    }

    fn begin_replacing(
        &mut self,
        closing: Stamp,
        ports: &mut Ports,
    ) -> Result<Option<Box<Work>>, Failure> {
        let revision = ports.input.revisions().map(|all| all.revision(self.commands_done));
        let Some(revision) = revision.transpose().map_err(Failure::Input)?.flatten() else {
            return Ok(None);
        };
        if self.publisher.has_published {
            self.end_batch(closing, true, ports.sink);
        }
        // A snapshot that is under way is one of the operators that go.
        let _ = self.go_on_saving(isize::MAX);
        let held_since = revision.refill.as_ref().and_then(|_| self.held_since());
        let (plan, space) = (Arc::clone(&self.plan), self.space().clone());
        let mut graph = self.swap_graph(Graph::new(&plan, space.clone()));
        let stage = match revision.restates && revision.plan.output.mode != OutputMode::Complete {
            true => Stage::Noting(Restating::begin(self, &mut graph)),
            false => Stage::PagingOut,
        };
        let rows = Restated::new(plan.output.mode, &space);
        Ok(Some(Box::new(Work { revision, graph, plan, stage, held_since, rows })))
    }

    fn go_on_replacing(&mut self, work: &mut Work, ports: &mut Ports) -> Result<(), Failure> {
        let Work { revision, graph, plan, stage, held_since, rows } = work;
        match stage {
            Stage::Noting(it) => {
                if it.go_on(graph, &mut rows.before)? == Flow::Done {
                    *stage = Stage::PagingOut;
                }
            }
            Stage::PagingOut if page_out_some(graph) == Flow::Paused => {}
            Stage::PagingOut => match revision.refill.take() {
                Some(refill) => {
                    let filling = Filling::new(self, (&revision.plan, refill), *held_since, ports)?;
                    *graph = Graph::new(plan, self.space().clone());
                    *stage = Stage::Filling(Box::new(filling));
                }
                None => *stage = self.go_over(revision, (graph, plan))?,
            },
            Stage::Filling(it) => {
                if it.go_on(&self.graph.interrupt, ports)? == Flow::Done {
                    it.hand_over(graph, plan);
                    *stage = Stage::PagingOut;
                }
            }
            Stage::Restating(it) => {
                if it.go_on(graph, &mut rows.after)? == Flow::Done {
                    let blank = Graph::new(plan, self.space().clone());
                    self.swap_graph(std::mem::replace(graph, blank));
                    *stage = Stage::Telling;
                }
            }
            Stage::Telling if rows.tell(self, ports.sink) == Flow::Paused => {}
            Stage::Telling | Stage::Done => *stage = Stage::Done,
        }
        Ok(())
    }

    /// Puts the new plan in force, with the state of `graph`.
    fn go_over(
        &mut self,
        Revision { plan, restates, .. }: &Revision,
        (graph, old_plan): (&mut Graph, &Plan),
    ) -> Result<Stage, Failure> {
        let space = self.space().clone();
        for (id, step) in old_plan.steps.iter().enumerate() {
            let has_stale_rows = match old_plan.results_of(id) {
                Some(_) => *restates,
                None => matches!(step, Step::Aggregate(_)) && !old_plan.remembers_rows_of(id),
            };
            graph
                .operator(id)
                .filter(|_| has_stale_rows)
                .into_iter()
                .for_each(|it| it.forget_given());
        }
        let old = std::mem::replace(graph, Graph::new(plan, space.clone()));
        let steps = Vec::from_iter(plan.holders().zip(old_plan.holders()));
        let taken = graph.take_over(old, &steps).and_then(|()| self.retime(plan));
        space.check()?;
        taken.map_err(|Unreadable| Failure::OtherPlan)?;

        let (withheld, given) =
            (self.publisher.withheld, std::mem::take(&mut self.publisher.given));
        self.publisher = Publisher { withheld, given, ..Publisher::new(plan) };
        self.fields = plan.sources.iter().map(decode::field_reader).collect();
        self.plan = Arc::clone(plan);
        self.replan_repairs();
        let blank = Graph::new(plan, space);
        self.replacements.early_until.take_if(|_| *restates);
        if *restates && plan.output.mode != OutputMode::Complete {
            self.swap_graph(blank);
            return Ok(Stage::Restating(Restating::begin(self, graph)));
        }
        self.swap_graph(std::mem::replace(graph, blank));
        // The end of the micro-batch then gives a snapshot.
        let last = self.graph.operator(plan.steps.len() - 1).filter(|_| *restates);
        last.into_iter().for_each(|it| it.restate(Window::ALL_TIME.end));
        Ok(Stage::Done)
    }

    /// Has each source's watermark go on from where it is, by the rule of `plan`.
    fn retime(&mut self, plan: &Plan) -> Result<(), Unreadable> {
        for (old, source) in self.watermarks.iter_mut().zip(&plan.sources) {
            let mut writer = Writer::default();
            old.save(&mut writer);
            old.save_exceptions(&mut writer);
            let generating = old.partitions().filter(|_| source.generator().is_some());
            generating.into_iter().for_each(|it| it.save_generated(&mut writer));
            let parts = writer.finish();
            let reader = &mut Reader::new(parts.iter().map(Vec::as_slice));
            *old = SourceWatermark::new(source, plan.trigger.schedule, self.clock);
            old.load(reader, self.clock)?;
            old.load_exceptions(reader, self.clock)?;
            if let Some(partitions) = old.partitions_mut() {
                source.generator().map(|_| partitions.load_generated(reader)).transpose()?;
                partitions.follow_delay_of(source, self.watermark, self.clock);
            }
            old.after_heartbeat(self.clock);
        }
        Ok(())
    }

    fn swap_graph(&mut self, mut graph: Graph) -> Graph {
        graph.interrupt = self.graph.interrupt.clone();
        std::mem::replace(&mut self.graph, graph)
    }

    pub(super) fn save_replacements(&self, saver: &mut Saver) {
        if let Some(until) = &self.replacements.early_until {
            saver.of(Owner::Query).table(EARLY_ROWS).put(until);
        }
    }

    pub(super) fn load_replacements(&mut self, tables: &mut dyn Tables) -> Result<(), Unreadable> {
        if !tables.has(Owner::Query, EARLY_ROWS) {
            return Ok(());
        }
        Loader { tables, owner: Owner::Query }.table(EARLY_ROWS, |reader| {
            reader.take().map(|until| self.replacements.early_until = Some(until))
        })
    }
}

fn page_out_some(graph: &mut Graph) -> Flow {
    let flow = graph.page_out_some(&mut { BUDGET });
    if flow == Flow::Done {
        graph.page_out();
    }
    flow
}

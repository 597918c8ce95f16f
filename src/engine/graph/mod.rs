//! Wires a plan's operators together, and takes them through one round after another.

mod inlet;
mod node;
mod preparation;
mod saving;
mod succession;

use std::collections::VecDeque;
use std::ops::Range;

use self::inlet::{Feeder, Inlet, Pipe};
use self::node::{Node, Shared};
pub use self::preparation::Preparation;
use super::chunk::{CHUNK_ROWS, Chunk};
use super::codec::Unreadable;
use super::operator::{self, Built, Flow, KeyHold, Results, TooLarge};
use super::publish::Publisher;
use super::round::{Fates, Fault, Moment, Round, RoundEvents};
use super::row_rejects::RowRejects;
use super::state::{Loader, Owner, Saver, Tables};
use super::{Due, Failure, Interrupt, KeysView, Sink, StateSize, TablePage};
use crate::expr::{BadValue, Scope, Value};
use crate::paged::Space;
use crate::plan::{Plan, StepId};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

pub struct Graph {
    /// The steps that hold state, each after those that feed it. The last takes the results.
    nodes: Vec<Node>,
    /// For each step, how far its input's watermark is behind the query's.
    lags: Vec<Duration>,
    /// The step that holds the rows of the query's table.
    shown: StepId,
    rounds: VecDeque<Round>,
    /// How many events of the first round the nodes are done with.
    events_done: usize,
    /// The end of the events after those, once the nodes have been given them.
    slice_end: Option<usize>,
    /// How many events are given at once. It shrinks while they make too much.
    slice_events: usize,
    pub interrupt: Interrupt,
    pub space: Space,
    pub rejects: RowRejects,
}

impl Graph {
    pub fn new(plan: &Plan, space: Space) -> Self {
        let (mut nodes, mut lags) = (Vec::new(), Vec::new());
        // For each step, the ways by which its rows come, and the lag of the watermark after it.
        let mut outputs: Vec<(Vec<Inlet>, Duration)> = Vec::new();
        for (id, step) in plan.steps.iter().enumerate() {
            let (mut inlets, mut lag) = (Vec::new(), Duration::ZERO);
            for (side, input) in step.inputs_in_turn() {
                inlets.extend(outputs[input].0.iter().map(|inlet| inlet.on_side(side)));
                lag = lag.max(outputs[input].1);
            }
            let mut add = |operator, inlets, is_gate| {
                nodes.push(Node::new(Owner::Step(id), operator, inlets, lag, is_gate));
                let node = nodes.len() - 1;
                (vec![Inlet::new(Feeder::Node(node))], lag + nodes[node].operator.holds_back())
            };
            outputs.push(match operator::build(plan, id, &space) {
                Built::Scan(source) => (vec![Inlet::new(Feeder::Scan(source))], lag),
                Built::Union => (inlets, lag),
                Built::Transform(transform) => (Pipe::fit(transform, lag, inlets), lag),
                Built::Gate(gate) => {
                    add(gate, inlets.iter().map(|inlet| inlet.on_side(0)).collect(), true);
                    (inlets, lag)
                }
                Built::Operator(operator) => add(operator, inlets, false),
                Built::Watching(source, sides, operator) => {
                    let scan = Inlet::new(Feeder::Scan(source));
                    let [before, after] = sides.map(|side| side.map(|side| scan.on_side(side)));
                    add(operator, before.into_iter().chain(inlets).chain(after).collect(), false)
                }
                Built::Relay(operator, tried) => {
                    let trials =
                        Pipe::fit(tried, lag, inlets.iter().filter_map(Inlet::trial).collect());
                    let (mut own, lag) = add(operator, inlets, false);
                    own.extend(trials);
                    (own, lag)
                }
                Built::Source(source, it) => add(it, vec![Inlet::new(Feeder::Scan(source))], false),
            });
            lags.push(lag);
        }
        let (inlets, lag) = outputs.pop().unwrap_or_default();
        nodes.push(Node::new(Owner::Query, Box::new(Results), inlets, lag, false));
        Self {
            nodes,
            shown: plan
                .filled_results()
                .map_or(lags.len().saturating_sub(1), |(aggregate, _)| aggregate),
            lags,
            rounds: VecDeque::new(),
            events_done: 0,
            slice_end: None,
            slice_events: CHUNK_ROWS,
            interrupt: Interrupt::default(),
            rejects: RowRejects::new(plan, &space),
            space,
        }
    }

    pub fn push(&mut self, round: Round) {
        self.rounds.push_back(round);
    }

    pub fn is_idle(&self) -> bool {
        self.rounds.is_empty()
    }

    /// Works on the first round until the budget is spent, and gives it back if it is done.
    pub fn run(
        &mut self,
        publisher: &mut Publisher,
        sink: &mut dyn Sink,
        budget: &mut isize,
    ) -> Result<Option<Round>, Failure> {
        while let Some(round) = self.rounds.front_mut() {
            self.interrupt.check()?;
            let (count, interrupt) = (round.times.event_count(), &self.interrupt);
            let Some(slice_end) = self.slice_end else {
                if self.events_done == 0 {
                    for node in &mut self.nodes {
                        node.begin_round(&round.times);
                        node.operator.see_events(round.events.as_ref());
                    }
                }
                if !self.take_preparation(budget) {
                    self.begin_slice(self.events_done, budget)?;
                }
                continue;
            };
            let is_last = slice_end == count;
            let end = if is_last { Moment::of_event(count) } else { Moment::of_rise(slice_end) };
            let (times, fates, ends_batch) = (&round.times, &mut round.fates, round.ends_batch);
            let rejects = &mut self.rejects;
            let mut shared = Shared {
                times,
                fates,
                rejects,
                publisher,
                sink,
                budget,
                end,
                ends_batch,
                interrupt,
            };
            // Gates go first, since the others must not see what they exclude.
            for index in 0..self.nodes.len() {
                let drives = self.nodes[index].is_gate || index + 1 == self.nodes.len();
                if drives && node::run(&mut self.nodes[..=index], &mut shared)? == Flow::Paused {
                    return Ok(None);
                }
            }
            (self.events_done, self.slice_end) = (if is_last { 0 } else { slice_end }, None);
            if is_last {
                break;
            }
        }
        Ok(self.rounds.pop_front())
    }

    /// Prepares the next events on all their ways, so that each one's faults are known before any
    /// step takes it.
    fn begin_slice(&mut self, start: usize, budget: &mut isize) -> Result<(), Failure> {
        let Some(Round { events, times, fates, .. }) = self.rounds.front_mut() else {
            return Ok(());
        };
        let end = loop {
            let end = times.event_count().min(start + self.slice_events);
            let rows = events.as_ref().and_then(|events| rows_of_slice(events, start..end, fates));
            let is_alone = end <= start + 1;
            let mut nodes = self.nodes.iter_mut();
            match nodes.try_for_each(|node| {
                node.begin_slice(rows.as_ref(), is_alone, (times, fates, &self.interrupt), budget)
            }) {
                _ if self.interrupt.is_raised() => return Err(Failure::Interrupted),
                Ok(()) => break end,
                Err(TooLarge) if is_alone => {
                    fates.fail(start, Fault::BadValue(BadValue::new(TooLarge)))
                }
                Err(TooLarge) => self.slice_events = (end - start) / 2,
            }
        };
        if end - start == self.slice_events {
            self.slice_events = CHUNK_ROWS.min(self.slice_events + self.slice_events.div_ceil(8));
        }
        self.slice_end = Some(end);
        Ok(())
    }

    /// The least watermark of the query at which some step has something to show.
    pub fn deadline(&self, watermark: Watermark) -> Option<Timestamp> {
        let of = |node: &Node| Some(node.operator.deadline(watermark - node.lag)? + node.lag);
        self.nodes.iter().filter_map(of).min()
    }

    /// When the clock next gives some step something to do.
    pub fn alarm(&self) -> Option<ClockTime> {
        self.nodes.iter().filter_map(|node| node.operator.alarm()).min()
    }

    pub fn hold_keys(&mut self, hold: KeyHold) {
        self.nodes.iter_mut().for_each(|node| node.operator.hold_keys(hold));
    }

    pub fn note_outage(&mut self, until: Option<ClockTime>) {
        self.nodes.iter_mut().for_each(|node| node.operator.note_outage(until));
    }

    /// By the last step whose keys have their own time.
    pub fn view_keys(&self, key: Option<&[Value]>) -> Option<KeysView> {
        self.nodes.iter().rev().find_map(|node| node.operator.view_keys(key))
    }

    /// Of the rows that wait for the query's watermark, those that come first.
    pub fn due(&self, watermark: Watermark) -> Option<Due> {
        let of = |node: &Node| {
            node.operator.due(watermark - node.lag).map(|due| Due { at: due.at + node.lag, ..due })
        };
        self.nodes.iter().filter_map(of).min_by_key(|due| due.at)
    }

    pub fn lag(&self, step: StepId) -> Duration {
        self.lags[step]
    }

    pub fn output_lag(&self) -> Duration {
        self.nodes.last().map_or(Duration::ZERO, |results| results.lag)
    }

    pub fn earliest_start(&self, step: StepId, watermark: Watermark) -> Option<Timestamp> {
        let node = self.nodes.iter().find(|node| node.owner == Owner::Step(step))?;
        node.operator.earliest_start(watermark - node.lag)
    }

    pub fn table(&mut self, page: &mut TablePage, publisher: &Publisher, scope: &Scope) {
        let last = Owner::Step(self.shown);
        if let Some(node) = self.nodes.iter_mut().find(|node| node.owner == last) {
            node.operator.table(page, &publisher.renderer, scope.watermark - node.lag, scope);
        }
    }

    pub fn has_merged_spellings(&self) -> bool {
        self.nodes.iter().any(|node| node.operator.has_merged_spellings())
    }

    pub fn page_out(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.operator.page_out());
    }

    pub fn size(&self) -> StateSize {
        self.nodes.iter().map(|node| node.operator.size()).sum()
    }

    pub fn save(&mut self, saver: &mut Saver) {
        self.nodes.iter_mut().for_each(|node| node.operator.save(&mut saver.of(node.owner)));
    }

    pub fn load(&mut self, tables: &mut dyn Tables) -> Result<(), Unreadable> {
        let load = |node: &mut Node| node.operator.load(&mut Loader { tables, owner: node.owner });
        self.nodes.iter_mut().try_for_each(load)
    }
}

/// Those of these events that are not excluded, with their source. `None` if there are none.
fn rows_of_slice(
    events: &RoundEvents,
    slice: Range<usize>,
    fates: &Fates,
) -> Option<(usize, Chunk)> {
    let (chunk, moments) =
        (&events.chunk, Moment::of_event(slice.start)..Moment::of_event(slice.end));
    let is_wanted =
        |row| moments.contains(&chunk.moment(row)) && !fates.excludes(chunk.moment(row));
    let is_whole = slice == (0..chunk.len()) && !fates.has_exclusions();
    let rows = if is_whole { chunk.clone() } else { chunk.filtered(is_wanted) };
    (rows.len() > 0).then_some((events.source, rows))
}

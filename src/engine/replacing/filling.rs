//! Makes a new plan's state from the log, with a second engine whose results go nowhere.
//!
//! That one goes by the delays that were in force at each point. So it takes and rejects the events that
//! the query did, and closes the same windows.

use std::ops::Range;
use std::sync::Arc;

use super::{Refill, Revision, Revisions};
use crate::engine::graph::Graph;
use crate::engine::operator::Flow;
use crate::engine::{
    Command, CommandKind, Cursor, Engine, Entry, Failure, Forecast, Input, Interrupt, Past, Place,
    Ports, Reason, Reject, ResultRow, ResultRows, Sink, Stamp,
};
use crate::plan::{Plan, Schedule};
use crate::time::{ClockTime, Timestamp};

/// There is always a command to come, which is what limits the second engine.
const NO_HORIZON: Stamp = Stamp { time: ClockTime(Timestamp::MAX), place: Place(u64::MAX) };

pub struct Filling {
    engine: Engine,
    course: Course,
    held_since: Option<Timestamp>,
    is_closing: bool,
}

struct Course {
    target: Arc<Plan>,
    first_plan: Arc<Plan>,
    from: Vec<Cursor>,
    until: Vec<Cursor>,
    /// The command that brings it to where the query stands, with its number.
    last: (usize, Command),
}

fn no_log() -> Failure {
    Failure::Input("a replacement needs the query's log".to_owned())
}

impl Filling {
    pub fn new(
        query: &Engine,
        (target, Refill { from, is_whole }): (&Arc<Plan>, Refill),
        held_since: Option<Timestamp>,
        ports: &mut Ports,
    ) -> Result<Self, Failure> {
        let log = ports.input.revisions().ok_or_else(no_log)?;
        let mut plan = match is_whole {
            true => target.timed_as(&*log.first_plan().map_err(Failure::Input)?),
            false => target.timed_as(&query.plan),
        };
        if !is_whole && plan.trigger.schedule == Schedule::AvailableNow {
            plan.trigger.schedule = Schedule::Continuous;
        }
        let (first_plan, space) = (Arc::new(plan), query.space().clone());
        let mut engine = Engine::new(Arc::clone(&first_plan), &from, query.max_state_bytes, space);
        // It may not have heard of a partition that holds the query back.
        engine.ceiling = Some(query.watermark);
        let stamp = Stamp { time: query.clock, ..NO_HORIZON };
        let number = if is_whole { query.commands_done } else { 0 };
        let last = (number, Command { stamp, kind: CommandKind::Replace });
        let (target, until) = (Arc::clone(target), query.cursors());
        let course = Course { target, first_plan, from, until, last };
        Ok(Self { engine, course, held_since, is_closing: false })
    }

    pub fn go_on(&mut self, interrupt: &Interrupt, ports: &mut Ports) -> Result<Flow, Failure> {
        let Self { engine, course, held_since, is_closing } = self;
        let log = ports.input.revisions().ok_or_else(no_log)?;
        let input = &mut Rereading { log, course };
        let sink = &mut BadValues { since: *held_since, sink: ports.sink };
        engine.heed(interrupt);
        if engine.commands_done <= course.last.0 {
            let command = input.command(engine.commands_done).map_err(Failure::Input)?;
            engine.step(input, Some(command.ok_or_else(no_log)?), NO_HORIZON, sink)?;
        } else if !std::mem::replace(is_closing, true) {
            engine.raise_watermark_to(engine.ceiling.unwrap_or(engine.watermark));
            engine.push_bare_round(engine.watermark, true);
        } else if engine.is_busy() {
            engine.work(&mut Ports { input, sink })?;
        } else {
            return Ok(Flow::Done);
        }
        Ok(Flow::Paused)
    }

    pub fn hand_over(&mut self, graph: &mut Graph, plan: &mut Arc<Plan>) {
        std::mem::swap(graph, &mut self.engine.graph);
        *plan = Arc::clone(&self.engine.plan);
    }
}

struct Rereading<'a> {
    log: &'a mut dyn Revisions,
    course: &'a Course,
}

impl Input for Rereading<'_> {
    fn entry(&mut self, source: usize, number: u64) -> Result<Option<Arc<Entry>>, String> {
        self.piece(source, Cursor { entry: number, event: 0 })
    }

    fn piece(&mut self, source: usize, at: Cursor) -> Result<Option<Arc<Entry>>, String> {
        let was_read = self.course.until.get(source).is_some_and(|until| at < *until);
        if was_read { self.log.piece(source, at) } else { Ok(None) }
    }

    fn past(&mut self) -> Option<&mut dyn Past> {
        Some(self)
    }

    fn revisions(&mut self) -> Option<&mut dyn Revisions> {
        Some(self)
    }
}

impl Revisions for Rereading<'_> {
    fn command(&self, number: usize) -> Result<Option<Command>, String> {
        let (last, command) = self.course.last;
        if number < last { self.log.command(number) } else { Ok(Some(command)) }
    }

    fn revision(&self, number: usize) -> Result<Option<Revision>, String> {
        let earlier = if number < self.course.last.0 { self.log.revision(number)? } else { None };
        Ok(earlier.map(|earlier| Revision {
            plan: Arc::new(self.course.target.timed_as(&earlier.plan)),
            refill: None,
            restates: false,
        }))
    }

    fn first_plan(&self) -> Result<Arc<Plan>, String> {
        Ok(Arc::clone(&self.course.first_plan))
    }
}

/// A repair is done again for what it did to the state. It has no results to compare.
impl Past for Rereading<'_> {
    fn start(&self, source: usize) -> Cursor {
        self.course.from.get(source).copied().unwrap_or_default()
    }

    fn oldest_entry(&self, _: usize) -> Result<u64, String> {
        Ok(0)
    }

    fn first_result(&self) -> u64 {
        0
    }

    fn oldest_result(&self) -> u64 {
        0
    }

    fn read_results(
        &mut self,
        _: Range<u64>,
        _: &mut dyn FnMut(&ResultRow<'_>),
    ) -> Result<bool, String> {
        Ok(true)
    }
}

/// The new plan may not be able to take an event that the state has counted so far. That is rejected now.
struct BadValues<'a> {
    since: Option<Timestamp>,
    sink: &'a mut dyn Sink,
}

impl Sink for BadValues<'_> {
    fn result(&mut self, _: &ResultRow<'_>) {}

    fn results(&mut self, _: ResultRows) {}

    fn reject(&mut self, reject: &Reject<'_>) {
        let is_held = |since| reject.event_time.is_none_or(|time| time >= since);
        if reject.reason == Reason::BadValue
            && reject.offset.is_some()
            && self.since.is_some_and(is_held)
        {
            self.sink.reject(reject);
        }
    }

    fn end_batch(&mut self, _: Stamp, _: Forecast) {}
}

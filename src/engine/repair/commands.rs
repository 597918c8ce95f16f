//! Begins and ends repairs, at the end of a micro-batch.

use std::sync::Arc;

use super::area::Areas;
use super::bases::Base;
use super::difference::{Differences, HeldRow};
use super::reach::Extent;
use super::work::{Point, Setting, Work};
use super::{Job, Past, Repair, RepairCounts, RepairState, RepairStep, Repairs, Span, Spans};
use crate::engine::operator::Flow;
use crate::engine::{CommandKind, Engine, Failure, Kind, Ports, ResultRow, Sink, Stamp};
use crate::paged::Space;
use crate::plan::OutputMode;
use crate::time::Watermark;

impl Engine {
    /// Does a step of the repairs that are due before the micro-batch that ends at `closing` is
    /// published. It is called until it is done.
    pub(in crate::engine) fn repair(
        &mut self,
        (closing, command): (Stamp, Option<CommandKind>),
        ports: &mut Ports,
    ) -> Result<Flow, Failure> {
        let state = &mut self.repairs.state;
        let has_inherited = !state.inherited.is_empty();
        match (state.job.as_ref().map(|job| job.is_inherited), command) {
            (Some(false), Some(CommandKind::Repair(RepairStep::Cancel))) => {
                self.end_repair(RepairState::Cancelled);
            }
            (Some(true), _)
            | (Some(_), Some(CommandKind::Drain | CommandKind::Repair(RepairStep::Publish))) => {
                self.finish_repair(closing, ports)?;
            }
            // What it has found would not hold after the repair that follows.
            (Some(_), _) if has_inherited => self.finish_repair(closing, ports)?,
            (None, _) if has_inherited => {
                let targets = std::mem::take(&mut state.inherited);
                state.waiting.extend(targets.iter());
                let point = self.point();
                self.begin_repair(closing, Job { targets, point, is_inherited: true });
            }
            (None, Some(CommandKind::Repair(RepairStep::Begin(span)))) => {
                let job = self.job_for(span);
                self.begin_repair(closing, job);
                return Ok(Flow::Done);
            }
            _ => return Ok(Flow::Done),
        }
        Ok(Flow::Paused)
    }

    /// Does a step of the repair that has begun, and tells whether there is more that can be done
    /// before its end. Call it at rest, once `past` holds the results so far. It changes no result.
    ///
    /// # Errors
    /// If the past cannot be read. The engine is still of use, unless its space has a fault.
    pub fn work_on_repair(&mut self, past: &mut dyn Past) -> Result<bool, Failure> {
        let Some(mut work) = self.take_work() else { return Ok(false) };
        let flow = work.prepare(past, &self.cursors);
        self.space().check()?;
        self.repairs.work = matches!(flow, Ok(_) | Err(Failure::Interrupted)).then_some(work);
        Ok(flow? == Flow::Paused)
    }

    /// Frees what [`Self::work_on_repair`] has made. Call it at rest.
    pub fn shelve_repair(&mut self) {
        self.repairs.work = None;
    }

    fn point(&self) -> Point {
        let state = &self.repairs.state;
        let mut damage = Spans::from_iter(state.waiting.iter());
        damage.extend(state.job.iter().flat_map(|job| job.point.damage.iter()));
        let (cursors, results) = (self.cursors.clone(), self.publisher.given.count);
        Point { cursors, results, watermark: self.watermark, clock: self.clock, damage }
    }

    pub(super) fn job_for(&self, span: Option<Span>) -> Job {
        let Repairs { reach, state, .. } = &self.repairs;
        let asked = span.into_iter().chain(state.waiting.iter().filter(|_| span.is_none()));
        let targets = asked.map(|span| reach.rounded(span)).collect();
        Job { targets, point: self.point(), is_inherited: false }
    }

    fn begin_repair(&mut self, begun: Stamp, job: Job) {
        let state = &mut self.repairs.state;
        state.status.begun = state.status.begun.wrapping_add(1);
        state.status.latest = Some(job.report(begun));
        (state.waiting, state.waiting_since, state.job) = (Spans::default(), None, Some(job));
    }

    pub(super) fn work_for(&mut self, job: &Job, space: &Space) -> Work {
        let reach = Arc::clone(&self.repairs.reach);
        let gone = job.point.watermark - self.graph.output_lag() - reach.lateness;
        let is_sound = reach.has_sound_state && !job.is_inherited;
        let harmful = if is_sound { &Spans::default() } else { &job.point.damage };
        let areas = Areas::of(&job.targets, harmful, gone, &reach);
        let setting = Setting {
            plan: match reach.is_local_by_key {
                true => Arc::new(self.plan.without_key_scope()),
                false => Arc::clone(&self.plan),
            },
            inputs: self.repairs.inputs.iter_mut().map(|index| index.copy(space)).collect(),
            results: self.publisher.given.index().map(|index| index.copy(space)),
            withheld: self.publisher.withheld,
            base: self.repairs.bases.latest().cloned(),
            next_site: None,
            is_base_undone: false,
            begun: job.point.clone(),
            max_state_bytes: self.max_state_bytes,
            space: space.clone(),
            interrupt: self.graph.interrupt.clone(),
            reach,
            gone,
        };
        Work::new(setting, areas)
    }

    fn take_work(&mut self) -> Option<Box<Work>> {
        // What has come since it began may have undone its base.
        let number = |base: Option<&Arc<Base>>| base.map(|base| base.site.number);
        let latest = number(self.repairs.bases.latest());
        let sound =
            self.repairs.work.take().filter(|it| number(it.setting.base.as_ref()) == latest);
        let mut work = sound.or_else(|| {
            let (job, space) = (self.repairs.state.job.clone()?, self.space().clone());
            Some(Box::new(self.work_for(&job, &space)))
        })?;
        work.setting.interrupt = self.graph.interrupt.clone();
        Some(work)
    }

    fn finish_repair(&mut self, closing: Stamp, ports: &mut Ports) -> Result<(), Failure> {
        // A run that keeps no results has none to correct.
        let Some(past) = ports.input.past() else {
            self.end_repair(RepairState::Cancelled);
            return Ok(());
        };
        let Some(mut work) = self.take_work() else { return Ok(()) };
        let flow = self.finish_some(&mut work, closing, past, ports.sink);
        let state = work.obstacle.map_or(RepairState::Finished, RepairState::Hindered);
        self.repairs.work = Some(work);
        if flow? == Flow::Done {
            self.end_repair(state);
        }
        Ok(())
    }

    fn finish_some(
        &mut self,
        work: &mut Work,
        closing: Stamp,
        past: &mut dyn Past,
        sink: &mut dyn Sink,
    ) -> Result<Flow, Failure> {
        let Some(mut now) = self.repairs.ending.take() else {
            if !self.repairs.state.inherited.is_empty() {
                work.restart_open();
            }
            let now = self.point();
            if self.repairs.reach.extent == Extent::Whole {
                work.setting.next_site =
                    self.repairs.bases.next_site(&now, self.plan.closes_by_key());
            }
            self.repairs.ending = Some(Box::new(now));
            self.pass_on_results(closing, sink);
            return Ok(Flow::Paused);
        };
        let flow = if work.has_findings {
            self.give_findings(work, closing, sink);
            Ok(Flow::Paused)
        } else {
            now.results = self.publisher.given.count;
            work.finish(past, &now)
        };
        self.repairs.ending = Some(now);
        if flow? == Flow::Paused {
            return Ok(Flow::Paused);
        }
        let (Repairs { lost, state, .. }, repaired) = (&mut self.repairs, work.repaired());
        Ok(work.recovery.go_on(lost, &repaired, state.status.begun))
    }

    /// Corrections are a batch of their own, and those before them must be there to be read.
    fn pass_on_results(&mut self, closing: Stamp, sink: &mut dyn Sink) {
        if self.publisher.has_published {
            self.end_batch(closing, true, sink);
        }
        sink.flush_results();
    }

    fn give_findings(&mut self, work: &mut Work, closing: Stamp, sink: &mut dyn Sink) {
        let Work { differences, counts, .. } = work;
        let flow = differences.take(|is_retraction, row| {
            if self.repairs.reach.is_local_by_key && self.holds_by_key(row) == Some(true) {
                return;
            }
            counts.add_rows(is_retraction, row.copies);
            (0..row.copies).for_each(|_| self.give_correction(is_retraction, row, sink));
        });
        if flow == Flow::Paused {
            return;
        }
        (work.differences, work.has_findings) = (Differences::new(self.space()), false);
        if let Some(mut rebuilt) = work.rebuilt.take() {
            // A snapshot that is under way is one of the operators that go.
            let _ = self.go_on_saving(isize::MAX);
            rebuilt.interrupt = self.graph.interrupt.clone();
            // Those that the repair met were listed when their events came.
            std::mem::swap(&mut rebuilt.rejects, &mut self.graph.rejects);
            self.graph = rebuilt;
        }
        self.pass_on_results(closing, sink);
    }

    fn holds_by_key(&self, row: &HeldRow) -> Option<bool> {
        // A query that only passes such windows on differs only in those that were final.
        if self.plan.has_key_scope() && !self.plan.steps.iter().any(|step| step.holds_rows()) {
            return row.window.map(|_| false);
        }
        self.key_holds(row.key?, row.window?).map(|holds| holds && self.watermark != Watermark::End)
    }

    fn give_correction(&mut self, is_retraction: bool, row: &HeldRow, sink: &mut dyn Sink) {
        let passed_on = self.watermark - self.graph.output_lag();
        // A fill may pass on less than its windows have met.
        let aggregate = self.plan.result_aggregate().map(|(id, _)| self.graph.lag(id));
        let closing = aggregate.map_or(passed_on, |lag| self.watermark - lag);
        let closes = self.plan.output.mode != OutputMode::Complete;
        let is_held = self.holds_by_key(row);
        let is_final = match row.window {
            _ if is_held.is_some() => is_held == Some(false),
            _ if row.key.is_none() => true,
            Some(window) => {
                closes && (closing - self.repairs.reach.lateness).has_reached(window.end)
            }
            None => self.repairs.reach.only_adds_rows || closes && passed_on == Watermark::End,
        };
        let is_open =
            closes && !is_final && row.window.is_some_and(|it| !closing.has_reached(it.end));
        let processing_time = self.shown_time().unwrap_or(self.clock);
        self.publisher.has_published = true;
        self.publisher.given.note(row.window, row.event_time(), processing_time);
        sink.result(&ResultRow {
            kind: match (is_retraction, is_open) {
                (true, _) => Kind::Retract,
                (false, true)
                    if is_held.is_some() && self.plan.output.mode == OutputMode::Append =>
                {
                    Kind::Late
                }
                (false, true) => Kind::Early,
                (false, false) => Kind::Correction,
            },
            window: row.window,
            key: row.key,
            row: Some(row.row),
            is_final,
            watermark: self.watermark,
            processing_time,
            event_time: row.event_time(),
            prior_watermark: passed_on,
        });
    }

    fn end_repair(&mut self, outcome: RepairState) {
        let now = self.point();
        let Repairs { state, work, ending, bases, reach, .. } = &mut self.repairs;
        let (Some(job), mut work, _) = (state.job.take(), work.take(), ending.take()) else {
            return;
        };
        if reach.extent == Extent::Whole {
            let is_finished = outcome != RepairState::Cancelled;
            if is_finished && work.as_ref().is_some_and(|it| it.setting.is_base_undone) {
                bases.forget();
            }
            bases.pass_milestone(&now, work.as_mut().and_then(|it| it.take_base(now.results)));
        }
        let (mut left, mut counts) = (job.point.damage, RepairCounts::default());
        if let Some(work) = work.filter(|_| outcome != RepairState::Cancelled) {
            left = left.without(&work.repaired()).without(&work.hopeless);
            counts = RepairCounts { events_repaired: work.recovery.events, ..work.counts };
        }
        left.iter().for_each(|span| state.add_waiting(span, self.clock));
        state.status.totals = state.status.totals.plus(counts);
        let progress = if outcome == RepairState::Cancelled { 0.0 } else { 1.0 };
        state.status.latest = (state.status.latest).map(|it| Repair {
            ended: Some(self.clock),
            state: outcome,
            counts,
            progress,
            ..it
        });
    }
}

impl Job {
    pub(super) fn report(&self, begun: Stamp) -> Repair {
        Repair {
            begun,
            ended: None,
            state: RepairState::Running,
            span: self.targets.hull(),
            is_inherited: self.is_inherited,
            counts: RepairCounts::default(),
            progress: 0.0,
        }
    }
}

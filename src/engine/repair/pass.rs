//! Computes the results of some areas again, and compares them with those that were given.

use std::collections::VecDeque;
use std::ops::Range;

use super::area::Area;
use super::bases::Image;
use super::difference::{Comparison, Differences, HeldRows};
use super::index::Survey;
use super::laying::{Computed, Laying};
use super::reach::Extent;
use super::recomputation::Recomputation;
use super::route::Route;
use super::work::{Point, Setting};
use super::{Obstacle, Past, Span, Spans};
use crate::engine::codec::Unreadable;
use crate::engine::graph::Graph;
use crate::engine::operator::{Flow, KeyHold};
use crate::engine::{Cursor, Failure, Sink};
use crate::time::{Duration, Timestamp, Watermark, Zone};

const RESULTS_PER_STEP: u64 = 8192;
const DAY: Duration = Duration::from_seconds(86_400);
/// A longer span is taken to hold a change of the clocks.
const MOST_DAYS_SEARCHED: usize = 400;

/// Why a pass does not go on.
pub enum Stop {
    /// A session lies partly outside its area. These are the areas to try next.
    Grown(Vec<Area>),
    /// Those of the second list cannot be repaired.
    Hindered(Obstacle, Vec<Area>, Vec<Area>),
    /// An event is late for its base that was not for the query, as after a key's clock was set back.
    BaseUndone,
    Failed(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub struct Pass {
    pub areas: Vec<Area>,
    focus: Spans,
    wanted: Spans,
    /// One for each source, and then one for the results. Only the last may be unfinished.
    surveys: Vec<Survey>,
    /// Once those are done.
    run: Option<Box<Recomputation>>,
    unread_results: VecDeque<Range<u64>>,
    /// Each area has two edges.
    edges_checked: usize,
    grown: Vec<Option<Area>>,
    is_closing: bool,
    old: HeldRows,
    new: HeldRows,
    comparison: Comparison,
    laying: Option<Laying>,
}

impl Pass {
    pub fn new(areas: Vec<Area>, setting: &Setting) -> Self {
        let Setting { reach, space, .. } = setting;
        let focus = Spans::from_iter(areas.iter().map(|area| area.focus));
        Self {
            wanted: areas.iter().map(|area| area.needs(reach)).collect(),
            surveys: vec![Survey::default()],
            run: None,
            unread_results: VecDeque::new(),
            edges_checked: 0,
            grown: vec![None; areas.len()],
            is_closing: false,
            old: HeldRows::new(reach, focus.clone(), space),
            new: HeldRows::new(reach, focus.clone(), space),
            comparison: Comparison::default(),
            laying: (reach.extent == Extent::Whole).then(|| Laying::new(setting)),
            focus,
            areas,
        }
    }

    /// The entries and the events that it has read, and the entries left before `until`.
    pub fn effort(&self, until: &[Cursor]) -> [u64; 3] {
        let effort =
            |run: &Recomputation| [run.entries_read, run.events_read, run.entries_before(until)];
        self.run.as_deref().map(effort).unwrap_or_default()
    }

    /// Its operators, and the base that it has laid.
    pub fn into_state(self) -> (Option<Graph>, Option<Image>) {
        (self.run.map(|run| run.graph), self.laying.and_then(Laying::finish))
    }

    /// Finds what it must read, and whether that is still there.
    pub fn survey(&mut self, setting: &Setting, past: &mut dyn Past) -> Result<Flow, Stop> {
        let (number, sources) = (self.surveys.len().saturating_sub(1), &setting.plan.sources);
        let Some(survey) = self.surveys.last_mut() else { return Ok(Flow::Done) };
        let base = setting.sound_base();
        let (flow, obstacle) = if let Some(source) = sources.get(number) {
            let is_whole = source.is_table
                || self.wanted.iter().any(|it| has_repeated_hour(source.time_format.zone(), it));
            let index = setting.inputs.get(number).filter(|_| !is_whole);
            let oldest = past.oldest_entry(number).map_err(Failure::Input)?;
            let start = base.map_or(0, |base| base.site.cursors[number].entry);
            (survey.go_on(index, &self.wanted, start, oldest), Obstacle::InputRemoved(number))
        } else {
            let (index, start) = (setting.results.as_ref(), base.map_or(0, |base| base.results));
            (
                survey.go_on(index, &self.focus, start, past.oldest_result()),
                Obstacle::ResultsRemoved,
            )
        };
        if flow == Flow::Paused {
            return Ok(Flow::Paused);
        }
        let forgotten = past.erased().and_then(|erased| erased.forgotten);
        survey.lacking.extend(forgotten.map(|last| super::Span { last, ..super::Span::ALL }));
        let (lost, kept): (Vec<Area>, _) = self.areas.iter().partition(|area| {
            let needs =
                if number < sources.len() { area.needs(&setting.reach) } else { area.focus };
            survey.lacking.overlaps(needs)
        });
        if !lost.is_empty() {
            return Err(Stop::Hindered(obstacle, kept, lost));
        } else if number < sources.len() {
            self.surveys.push(Survey::default());
        } else {
            self.begin(setting, past).map_err(|Unreadable| Failure::Damaged)?;
        }
        Ok(Flow::Paused)
    }

    fn begin(&mut self, setting: &Setting, past: &dyn Past) -> Result<(), Unreadable> {
        let (Setting { plan, begun, space, .. }, base) = (setting, setting.sound_base());
        let onwards = match past.erased().filter(|_| base.is_none()) {
            Some(_) => past.oldest_result(),
            None => begun.results,
        };
        let results = self.surveys.pop().unwrap_or_default().finish(onwards);
        let first = past.first_result();
        self.unread_results = results.into_iter().map(|it| it.start.max(first)..it.end).collect();
        let surveys = self.surveys.drain(..).zip(&begun.cursors).enumerate();
        let start = |at: usize| base.map_or(past.start(at), |it| it.site.cursors[at]);
        let routes = surveys
            .map(|(source, (it, cursor))| Route::new(it.finish(cursor.entry), start(source)));
        let mut run = Recomputation::new(plan, routes.collect(), Some(self.wanted.clone()), space);
        run.publisher.withheld = setting.withheld;
        if let Some((base, laying)) = base.zip(self.laying.as_mut()) {
            laying.take_up(base, &mut run, [&mut self.old, &mut self.new])?;
        }
        self.run = Some(Box::new(run));
        Ok(())
    }

    /// `until` may move on between calls, as long as nothing later has been called.
    pub fn read(
        &mut self,
        setting: &Setting,
        past: &mut dyn Past,
        until: &[Cursor],
    ) -> Result<Flow, Stop> {
        self.read_knowing(setting, past, until, until)
    }

    /// It heeds the corrections up to `known`.
    fn read_knowing(
        &mut self,
        setting: &Setting,
        past: &mut dyn Past,
        until: &[Cursor],
        known: &[Cursor],
    ) -> Result<Flow, Stop> {
        let Some(run) = &mut self.run else { return self.survey(setting, past) };
        run.graph.interrupt = setting.interrupt.clone();
        let hindered = |obstacle| Stop::Hindered(obstacle, Vec::new(), self.areas.clone());
        match run.read(past, until, known, &mut Computed(&mut self.new, self.laying.as_mut())) {
            _ if run.graph.size().bytes > setting.max_state_bytes => {
                Err(hindered(Obstacle::TooLarge))
            }
            Err(Failure::TooLarge(_)) => Err(hindered(Obstacle::TooLarge)),
            Ok(_) if run.has_met_late_event && setting.sound_base().is_some() => {
                Err(Stop::BaseUndone)
            }
            flow => Ok(flow?),
        }
    }

    /// Reads up to `point`, and sees that each session in focus lies within what was read. It moves
    /// the watermark from edge to edge, and looks at the sessions that are left.
    pub fn check(
        &mut self,
        setting: &Setting,
        past: &mut dyn Past,
        point: &Point,
    ) -> Result<Flow, Stop> {
        if self.read(setting, past, &point.cursors)? == Flow::Paused {
            return Ok(Flow::Paused);
        }
        let (reach, damage, number) = (&*setting.reach, &point.damage, self.edges_checked / 2);
        let Some(run) = self.run.as_mut().filter(|_| reach.gap.is_some()) else {
            return Ok(Flow::Done);
        };
        let Some(&area) = self.areas.get(number) else {
            let areas = self.areas.iter().zip(&self.grown).map(|(area, it)| it.unwrap_or(*area));
            let has_grown = self.grown.iter().any(Option::is_some);
            return if has_grown { Err(Stop::Grown(areas.collect())) } else { Ok(Flow::Done) };
        };
        let is_start = self.edges_checked.is_multiple_of(2);
        let edge = match is_start {
            true => area.focus.first - Duration::MILLISECOND,
            false => area.deadline(damage, reach),
        };
        if (Timestamp::MIN..Timestamp::MAX).contains(&edge) {
            let watermark = Watermark::At(edge + reach.lateness + run.graph.output_lag());
            if run.raise_watermark(watermark, point.clock) {
                return Ok(Flow::Paused);
            }
            let start = run.graph.earliest_start(setting.plan.steps.len() - 1, watermark);
            let grown = match start {
                Some(start) if is_start => area.grown_back(start, damage, reach),
                Some(start) if start <= area.focus.last => Some(area.grown_forward(damage, reach)),
                _ => None,
            };
            let known = &mut self.grown[number];
            *known = [*known, grown].into_iter().flatten().reduce(Area::with);
        }
        self.edges_checked += 1;
        Ok(Flow::Paused)
    }

    /// All that is left to do, with the watermark brought to `watermark`.
    pub fn finish(
        &mut self,
        setting: &Setting,
        past: &mut dyn Past,
        (point, watermark): (&Point, Watermark),
        differences: &mut Differences,
    ) -> Result<Flow, Stop> {
        if let Some(site) = &setting.next_site
            && self.laying.as_ref().is_some_and(|laying| !laying.is_laid())
        {
            if self.read_knowing(setting, past, &site.cursors, &point.cursors)? == Flow::Done
                && let Some((run, laying)) = self.run.as_mut().zip(self.laying.as_mut())
            {
                laying.go_on(run, site, setting);
            }
            return Ok(Flow::Paused);
        } else if self.check(setting, past, point)? == Flow::Paused {
            return Ok(Flow::Paused);
        }
        if let Some(run) = &mut self.run
            && !std::mem::replace(&mut self.is_closing, true)
        {
            run.graph.hold_keys(KeyHold::Released);
            // Empty windows are filled only as far as the watermark has come before a drain.
            run.raise_watermark(setting.begun.watermark, point.clock);
            // A drain makes the rows final that the end of the batch has given.
            if watermark == Watermark::End && self.focus.hull() == Some(Span::ALL) {
                run.end_batch();
            }
            run.raise_watermark(watermark, point.clock);
            if watermark != Watermark::End {
                run.end_batch();
                // An alert heeds silence only once its keys have caught up.
                run.end_batch();
            }
            return Ok(Flow::Paused);
        }
        let Some(unread) = self.unread_results.front_mut() else {
            return Ok(differences.find(&self.old, &self.new, &mut self.comparison));
        };
        let end = unread.end.min(point.results).min(unread.start.saturating_add(RESULTS_PER_STEP));
        if unread.start >= end {
            self.unread_results.pop_front();
            return Ok(Flow::Paused);
        }
        let results = std::mem::replace(&mut unread.start, end)..end;
        match past.read_results(results, &mut |result| self.old.result(result)) {
            Ok(true) => Ok(Flow::Paused),
            Ok(false) => {
                Err(Stop::Hindered(Obstacle::ResultsRemoved, Vec::new(), self.areas.clone()))
            }
            Err(cause) => Err(Failure::Input(cause).into()),
        }
    }
}

/// Which pass of such an hour a time means depends on all the events before it.
fn has_repeated_hour(zone: &Zone, span: Span) -> bool {
    if zone.is_utc() {
        return false;
    }
    let Span { first, last } = span.widened(DAY);
    let offset = |time: Timestamp| {
        let time = time.clamp(Timestamp::MIN, Timestamp::MAX);
        zone.to_local(time) - time.millis()
    };
    let days = std::iter::successors(Some(first), |day| Some(*day + DAY));
    let mut days = days.take_while(|day| *day < last).enumerate();
    days.any(|(count, day)| count == MOST_DAYS_SEARCHED || offset(day + DAY) < offset(day))
}

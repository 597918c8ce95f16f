//! The computing of one repair. None of it is saved, and how much was done early changes no result.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::area::{Area, Areas};
use super::bases::{Base, Image, Site};
use super::difference::Differences;
use super::index::TimeIndex;
use super::lost::Recovery;
use super::pass::{Pass, Stop};
use super::reach::Reach;
use super::{Obstacle, Past, RepairCounts, Spans};
use crate::engine::graph::Graph;
use crate::engine::operator::Flow;
use crate::engine::{Cursor, Failure, Interrupt};
use crate::paged::Space;
use crate::plan::Plan;
use crate::time::{ClockTime, Timestamp, Watermark};

/// Where the query stood between two micro-batches.
#[derive(Clone, Serialize, Deserialize)]
pub struct Point {
    pub cursors: Vec<Cursor>,
    /// How many lie before it.
    pub results: u64,
    pub watermark: Watermark,
    pub clock: ClockTime,
    /// The times of all events that a result may lack.
    pub damage: Spans,
}

pub struct Setting {
    pub plan: Arc<Plan>,
    pub reach: Arc<Reach>,
    pub inputs: Vec<TimeIndex>,
    pub results: Option<TimeIndex>,
    pub withheld: Option<(Timestamp, Timestamp)>,
    /// The one that it takes up, and where it lays the next. That is known only at its end.
    pub base: Option<Arc<Base>>,
    pub next_site: Option<Site>,
    pub is_base_undone: bool,
    pub begun: Point,
    /// It has reached the end of each window that took no more events by then.
    pub gone: Watermark,
    pub max_state_bytes: u64,
    pub space: Space,
    pub interrupt: Interrupt,
}

impl Setting {
    pub fn sound_base(&self) -> Option<&Base> {
        self.base.as_deref().filter(|_| !self.is_base_undone)
    }
}

pub struct Work {
    pub setting: Setting,
    closed: Option<Pass>,
    open: Option<Pass>,
    /// Whether the open area was wide enough at the beginning, and so is likely to be at the end.
    has_tried_open: bool,
    pub differences: Differences,
    /// Whether those are all that the last pass found, and are yet to be given.
    pub has_findings: bool,
    /// The operators of the open area, whose state lacks nothing.
    pub rebuilt: Option<Graph>,
    laid: Option<Image>,
    /// The times of the events that a pass has brought in, and of those for which one has failed.
    done: Spans,
    failed: Spans,
    /// Those of the failed that no later repair can bring in.
    pub hopeless: Spans,
    pub obstacle: Option<Obstacle>,
    pub recovery: Recovery,
    /// With what the passes that are over have read.
    pub counts: RepairCounts,
    entries_read: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Closed,
    Open,
}

impl Work {
    pub fn new(setting: Setting, areas: Areas) -> Self {
        let mut work = Self {
            closed: None,
            open: None,
            has_tried_open: setting.reach.gap.is_none(),
            differences: Differences::new(&setting.space),
            has_findings: false,
            rebuilt: None,
            laid: None,
            done: Spans::default(),
            failed: Spans::default(),
            hopeless: Spans::default(),
            obstacle: None,
            recovery: Recovery::default(),
            counts: RepairCounts::default(),
            entries_read: 0,
            setting,
        };
        work.plan(areas);
        work
    }

    fn plan(&mut self, Areas { closed, open }: Areas) {
        self.closed = (!closed.is_empty()).then(|| Pass::new(closed, &self.setting));
        self.open = open.map(|area| Pass::new(vec![area], &self.setting));
    }

    pub fn repaired(&self) -> Spans {
        self.done.without(&self.failed)
    }

    /// The events that it has read, and the share of the entries that it knows it must read.
    pub fn progress(&self) -> (u64, f64) {
        let (mut entries, mut events, mut left) = (self.entries_read, self.counts.events_read, 0);
        for pass in [&self.closed, &self.open].into_iter().flatten() {
            let [own_entries, own_events, own_left] = pass.effort(&self.setting.begun.cursors);
            (entries, events, left) = (entries + own_entries, events + own_events, left + own_left);
        }
        (events, entries as f64 / (entries + left).max(1) as f64)
    }

    /// Only finds out whether all that it needs is there.
    pub fn survey(&mut self, past: &mut dyn Past) -> Result<Flow, Failure> {
        for part in [Part::Closed, Part::Open] {
            let pass = if part == Part::Closed { &mut self.closed } else { &mut self.open };
            match pass.as_mut().map_or(Ok(Flow::Done), |pass| pass.survey(&self.setting, past)) {
                Ok(Flow::Done) => {}
                Ok(Flow::Paused) => return Ok(Flow::Paused),
                Err(stop) => return self.deal_with(stop, part),
            }
        }
        Ok(Flow::Done)
    }

    /// Does what can be done before the repair's end, while the query has come to `cursors`.
    pub fn prepare(&mut self, past: &mut dyn Past, cursors: &[Cursor]) -> Result<Flow, Failure> {
        let Self { setting, closed, open, has_tried_open, differences, .. } = self;
        if let Some(pass) = closed {
            match pass.finish(setting, past, (&setting.begun, Watermark::End), differences) {
                Ok(Flow::Paused) => {}
                Ok(Flow::Done) => drop(self.complete(Part::Closed)),
                Err(stop) => return self.deal_with(stop, Part::Closed),
            }
            return Ok(Flow::Paused);
        }
        let Some(pass) = open else { return Ok(Flow::Done) };
        let flow = match has_tried_open {
            true => pass.read(setting, past, cursors),
            false => pass.check(setting, past, &setting.begun),
        };
        match flow {
            Ok(Flow::Done) if !std::mem::replace(has_tried_open, true) => self.restart_open(),
            Ok(flow) => return Ok(flow),
            Err(stop) => return self.deal_with(stop, Part::Open),
        }
        Ok(Flow::Paused)
    }

    /// Goes on to the next findings, or to the end. Those before must have been given by `now`.
    pub fn finish(&mut self, past: &mut dyn Past, now: &Point) -> Result<Flow, Failure> {
        if self.closed.is_some() || self.open.is_some() && !self.has_tried_open {
            return self.prepare(past, &now.cursors).map(|_| Flow::Paused);
        }
        let Some(pass) = &mut self.open else { return Ok(Flow::Done) };
        let is_by_key = self.setting.reach.is_local_by_key;
        let watermark = if is_by_key { Watermark::End } else { now.watermark };
        match pass.finish(&self.setting, past, (now, watermark), &mut self.differences) {
            Ok(Flow::Paused) => {}
            Ok(Flow::Done) if is_by_key => drop(self.complete(Part::Open)),
            Ok(Flow::Done) => {
                (self.rebuilt, self.laid) =
                    self.complete(Part::Open).map(Pass::into_state).unwrap_or_default();
            }
            Err(stop) => return self.deal_with(stop, Part::Open),
        }
        Ok(Flow::Paused)
    }

    /// The one that it has laid. `results` lie before the repair's end.
    pub fn take_base(&mut self, results: u64) -> Option<Base> {
        Some(Base { site: self.setting.next_site.take()?, results, image: self.laid.take()? })
    }

    /// For when rows that it has read ahead have been corrected since.
    pub fn restart_open(&mut self) {
        self.open = self.take(Part::Open).map(|pass| Pass::new(pass.areas, &self.setting));
    }

    fn take(&mut self, part: Part) -> Option<Pass> {
        let pass = if part == Part::Closed { self.closed.take() } else { self.open.take() }?;
        let [entries, events, _] = pass.effort(&[]);
        self.entries_read += entries;
        self.counts.events_read += events;
        Some(pass)
    }

    fn complete(&mut self, part: Part) -> Option<Pass> {
        self.has_findings = true;
        self.take(part).inspect(|pass| self.done.extend(events_of(&pass.areas)))
    }

    fn deal_with(&mut self, stop: Stop, part: Part) -> Result<Flow, Failure> {
        let areas = match stop {
            Stop::Failed(failure) => return Err(failure),
            Stop::BaseUndone => {
                self.setting.is_base_undone = true;
                self.restart_open();
                return Ok(Flow::Paused);
            }
            Stop::Grown(areas) => areas,
            Stop::Hindered(obstacle, kept, lost) => {
                self.obstacle.get_or_insert(obstacle);
                self.failed.extend(events_of(&lost));
                self.hopeless.extend(events_of(&lost).filter(|_| obstacle != Obstacle::TooLarge));
                kept
            }
        };
        self.take(part);
        if part == Part::Closed {
            let open = self.open.as_ref().and_then(|pass| pass.areas.first().copied());
            self.plan(
                Areas { closed: areas, open }.settled(self.setting.gone, &self.setting.reach),
            );
        } else {
            self.open = (!areas.is_empty()).then(|| Pass::new(areas, &self.setting));
        }
        Ok(Flow::Paused)
    }
}

fn events_of(areas: &[Area]) -> impl Iterator<Item = super::Span> {
    areas.iter().map(|area| area.events)
}

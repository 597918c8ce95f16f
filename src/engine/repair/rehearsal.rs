//! A repair that changes nothing, to learn whether it can be done and what it would give.

use super::lost::LostEvents;
use super::work::Work;
use super::{Past, Repair, RepairCounts, RepairState, Span};
use crate::engine::operator::Flow;
use crate::engine::{Engine, Failure, Interrupt, Stamp};
use crate::paged::Space;

/// It shares nothing with its engine but runs, so it can go on in any thread.
pub struct RepairRehearsal {
    work: Box<Work>,
    lost: LostEvents,
    report: Repair,
}

impl Engine {
    /// Call at rest, with no repair under way.
    pub fn rehearse_repair(&mut self, span: Option<Span>, space: &Space) -> RepairRehearsal {
        let (job, mut lost) = (self.job_for(span), LostEvents(space.table()));
        lost.0.restore(&self.repairs.lost.0.freeze());
        let report = job.report(Stamp::of_timer(self.clock));
        RepairRehearsal { work: Box::new(self.work_for(&job, space)), lost, report }
    }
}

impl RepairRehearsal {
    pub fn heed(&mut self, interrupt: &Interrupt) {
        self.work.setting.interrupt = interrupt.clone();
    }

    /// One step of finding out whether all that it needs is there. Tells whether there is more.
    ///
    /// # Errors
    /// If the past or its own tables cannot be read.
    pub fn survey(&mut self, past: &mut dyn Past) -> Result<bool, Failure> {
        let flow = self.work.survey(past);
        self.work.setting.space.check()?;
        Ok(flow? == Flow::Paused)
    }

    /// One step of all the rest. Tells whether there is more.
    ///
    /// # Errors
    /// As [`Self::survey`].
    pub fn step(&mut self, past: &mut dyn Past) -> Result<bool, Failure> {
        let work = &mut *self.work;
        let now = work.setting.begun.clone();
        let Work { differences, counts, .. } = match work.finish(past, &now)? {
            Flow::Paused => return work.setting.space.check().map(|()| true).map_err(Into::into),
            Flow::Done => &mut *work,
        };
        let has_more = differences
            .take(|is_retraction, row| counts.add_rows(is_retraction, row.copies))
            == Flow::Paused
            || {
                let repaired = work.repaired();
                work.recovery.go_on(&mut self.lost, &repaired, u64::MAX) == Flow::Paused
            };
        work.setting.space.check()?;
        Ok(has_more)
    }

    pub fn report(&self) -> Repair {
        let work = &self.work;
        Repair {
            ended: Some(self.report.begun.time),
            state: work.obstacle.map_or(RepairState::Finished, RepairState::Hindered),
            counts: RepairCounts { events_repaired: work.recovery.events, ..work.counts },
            progress: 1.0,
            ..self.report
        }
    }
}

//! Moves the clock and the watermark, and works out when the clock will next matter.

use super::watermark::{self, Rise, earliest};
use super::{Engine, Forecast, Notice, Sink, Stamp};
use crate::plan::Schedule;
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// Partitions that are gone are looked for when the clock enters another of these.
const DAY: Duration = Duration::from_seconds(86_400);

impl Engine {
    /// The least watermark at which something happens.
    fn target(&self) -> Option<Timestamp> {
        let target = earliest(self.graph.deadline(self.watermark), self.release_target())?;
        (target <= Timestamp::MAX + Duration::MAX).then_some(target)
    }

    /// The due time of the next timer. It is always after the clock.
    pub(super) fn next_timer(&self) -> Option<ClockTime> {
        let (target, is_mid_batch) = (self.target(), self.is_mid_batch());
        let wakes = self.watermarks.iter();
        let wake = wakes.filter_map(|source| source.wake(target, self.clock, is_mid_batch)).min();
        earliest(wake, self.graph.alarm()).filter(|wake| wake.0 <= Timestamp::MAX)
    }

    /// Brings the clock to `to`, which no timer is due before, and does what the watermark makes due.
    pub(super) fn advance_clock(&mut self, to: ClockTime) {
        let (from, is_mid_batch) = (self.clock, self.is_mid_batch());
        self.clock = from.max(to);
        for source in &mut self.watermarks {
            source.advance_clock(from, self.clock, is_mid_batch);
        }
        if from.0.floor(DAY) != self.clock.0.floor(DAY) {
            self.forget_gone_partitions();
        }
        if self.graph.alarm().is_some_and(|alarm| alarm <= self.clock) {
            self.push_bare_round(self.watermark, false);
        }
        self.raise_watermark();
    }

    fn forget_gone_partitions(&mut self) {
        for (source, watermark) in self.watermarks.iter_mut().enumerate() {
            if let Some(partitions) = watermark.partitions_mut()
                && partitions.forget_gone(&self.plan.sources[source].partitions, self.clock)
            {
                self.backlogs.renumber(source, partitions);
            }
        }
    }

    pub(super) fn read_notice(&mut self, source: usize, notice: &Notice) {
        if let (Notice::Outage { until }, false) = (notice, self.plan.sources[source].is_passive) {
            self.graph.note_outage(until.map(|until| until.max(self.clock)));
        }
        let source = &mut self.watermarks[source];
        match notice {
            Notice::Outage { until } => source.note_outage(*until, self.clock),
            Notice::Partitions(names) => {
                let Some(partitions) = source.partitions_mut() else { return };
                names.iter().for_each(|name| partitions.announce(name, self.clock));
                source.after_heartbeat(self.clock);
            }
        }
        self.raise_watermark();
    }

    /// Takes the sources' readings as the query's watermark, if they are higher.
    pub(super) fn raise_watermark(&mut self) {
        self.raise_watermark_to(watermark::combined(&self.watermarks));
    }

    pub(super) fn raise_watermark_to(&mut self, watermark: Watermark) {
        if watermark > self.watermark {
            self.push_bare_round(watermark, false);
        }
    }

    /// Tells the sink that a micro-batch or timer is over, unless there is nothing new to tell.
    /// With `has_remainder`, entries are waiting, so the clock is held back.
    pub(super) fn end_batch(&mut self, stamp: Stamp, has_remainder: bool, sink: &mut dyn Sink) {
        let rise = if has_remainder { None } else { self.rise() };
        let reached = self.watermark - self.graph.output_lag();
        let is_foreseen = self.forecast.rise == rise && self.forecast.at(stamp.time) == reached;
        if std::mem::take(&mut self.publisher.has_published) || !is_foreseen {
            self.forecast = Forecast { reached, rise };
            sink.end_batch(stamp, self.forecast);
        }
        let given = &mut self.publisher.given;
        given.count = sink.results_given().unwrap_or(given.count);
    }

    /// How the clock raises the watermark that is passed on. It stops short of the next thing due,
    /// whose rows must reach a reader first.
    fn rise(&self) -> Option<Rise> {
        let mut rise = watermark::combined_rise(&self.watermarks, self.clock)?;
        if let Some(due) = self.target().and_then(|target| rise.reaches(target)) {
            rise = rise.below(Watermark::At(rise.at(due - Duration::MILLISECOND)))?;
        }
        let rise = rise.delayed(self.graph.output_lag());
        match self.plan.trigger.schedule {
            _ if self.watermark == Watermark::End => None,
            Schedule::Continuous => Some(rise),
            Schedule::Interval(every) => Some(rise.at_ticks(every)),
            Schedule::AvailableNow => None,
        }
    }
}

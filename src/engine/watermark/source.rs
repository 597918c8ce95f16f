//! One source's watermark: what drives it, and when `emit` lets the query see it.

use super::follower::ClockFollower;
use super::forecast::{Forecast, Rise};
use super::partitions::Partitions;
use super::standing::Standing;
use super::tournament::earliest;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::expr::Expr;
use crate::plan::{Emit, Schedule, Source, SourceColumn, Strategy};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

enum Driver {
    Partitions(Box<Partitions>),
    Clock(ClockFollower),
    /// A table that the query does not wait for counts as idle.
    Never {
        is_idle: bool,
    },
    Carried(Forecast),
}

/// What a source last told its query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub is_idle: bool,
    pub watermark: Watermark,
}

pub struct SourceWatermark {
    driver: Driver,
    emit: Emit,
    /// The clock moves the reading only at multiples of this.
    sampled_every: Duration,
    reading: Reading,
    /// The standing that the reading was taken from.
    sampled: Standing,
}

impl SourceWatermark {
    pub fn new(source: &Source, schedule: Schedule, now: ClockTime) -> Self {
        let driver = match source.watermark.strategy {
            _ if source.is_passive => Driver::Never { is_idle: true },
            Strategy::ProcessingTime { delay } => {
                let is_arrival = matches!(source.time, Expr::Column(column)
                    if source.columns.get(column) == Some(&SourceColumn::AppendTime));
                Driver::Clock(ClockFollower::new(delay, !is_arrival))
            }
            Strategy::ByKey { .. } if source.is_query() => Driver::Carried(Forecast::UNKNOWN),
            Strategy::Never | Strategy::ByKey { .. } => Driver::Never { is_idle: false },
            Strategy::Carried | Strategy::CarriedByKey { .. } => Driver::Carried(Forecast::UNKNOWN),
            _ => Driver::Partitions(Box::new(Partitions::new(source, now))),
        };
        let emit = source.watermark.emit;
        let sampled_every = match (emit, schedule) {
            (Emit::Periodic(every), _) | (Emit::PerBatch, Schedule::Interval(every)) => every,
            _ => Duration::MILLISECOND,
        };
        let reading = Reading { is_idle: source.is_passive, watermark: Watermark::Unknown };
        let sampled = driver.standing(now);
        Self { driver, emit, sampled_every, reading, sampled }
    }

    pub fn partitions(&self) -> Option<&Partitions> {
        match &self.driver {
            Driver::Partitions(partitions) => Some(partitions),
            _ => None,
        }
    }

    pub fn partitions_mut(&mut self) -> Option<&mut Partitions> {
        match &mut self.driver {
            Driver::Partitions(partitions) => Some(partitions),
            _ => None,
        }
    }

    pub fn reading(&self) -> Reading {
        self.reading
    }

    /// Takes over the forecast of the query that is read.
    pub fn follow(&mut self, forecast: Forecast, now: ClockTime) {
        if let Driver::Carried(carried) = &mut self.driver {
            *carried = Forecast { reached: forecast.reached.max(carried.at(now)), ..forecast };
            self.sample(now);
        }
    }

    /// Nothing can be heard from `now` to `until`, or else to the next call that gives an end.
    pub fn note_outage(&mut self, until: Option<ClockTime>, now: ClockTime) {
        match &mut self.driver {
            Driver::Partitions(partitions) => partitions.note_outage(until, now),
            Driver::Clock(follower) => follower.note_outage(until, now),
            Driver::Never { .. } | Driver::Carried(_) => return,
        }
        self.after_heartbeat(now);
    }

    /// When the outage began that the source is in, if it has no end yet.
    pub fn unheard_since(&self) -> Option<ClockTime> {
        let outage = match &self.driver {
            Driver::Partitions(partitions) => partitions.outage(),
            Driver::Clock(follower) => follower.outage,
            Driver::Never { .. } | Driver::Carried(_) => None,
        };
        outage.filter(|outage| outage.until.is_none()).map(|outage| outage.since)
    }

    pub fn after_event(&mut self, now: ClockTime) {
        self.sample_if(self.emit == Emit::PerEvent, now);
    }

    pub fn after_heartbeat(&mut self, now: ClockTime) {
        self.sample_if(!matches!(self.emit, Emit::Periodic(_)), now);
    }

    pub fn after_micro_batch(&mut self, now: ClockTime) {
        self.sample_if(self.emit == Emit::PerBatch, now);
    }

    /// `is_mid_batch` says that a micro-batch has read something and not yet ended.
    pub fn advance_clock(&mut self, from: ClockTime, to: ClockTime, is_mid_batch: bool) {
        let tick = ClockTime(to.0.floor(self.sampled_every));
        if tick > from && !self.is_frozen(is_mid_batch) {
            self.sample(tick);
        }
        self.sample_if(false, to);
    }

    fn is_frozen(&self, is_mid_batch: bool) -> bool {
        is_mid_batch && self.emit == Emit::PerBatch
    }

    fn sample_if(&mut self, is_due: bool, now: ClockTime) {
        if is_due {
            self.sample(now);
        } else {
            self.driver.settle(now);
        }
    }

    fn sample(&mut self, now: ClockTime) {
        self.driver.settle(now);
        self.sampled = self.driver.standing(now);
        self.reading = Reading { is_idle: self.sampled.is_idle, watermark: self.sampled.at(now) };
    }

    /// Whether the next sample will find something that the last did not.
    fn awaits_sample(&self) -> bool {
        match &self.driver {
            Driver::Partitions(partitions) => partitions.standing() != self.sampled,
            Driver::Clock(follower) => follower.standing() != self.sampled,
            Driver::Never { .. } | Driver::Carried(_) => false,
        }
    }

    /// How the clock raises the reading, until the next input or wake.
    pub fn rise(&self) -> Option<Rise> {
        match &self.driver {
            Driver::Carried(forecast) => forecast.rise,
            _ if self.awaits_sample() => None,
            _ => self.sampled.rise(self.sampled_every),
        }
    }

    /// When the clock next changes how the reading moves, or brings it to `target`.
    pub fn wake(
        &self,
        target: Option<Timestamp>,
        now: ClockTime,
        is_mid_batch: bool,
    ) -> Option<ClockTime> {
        let moves_at = if self.is_frozen(is_mid_batch) {
            None
        } else if self.awaits_sample() {
            Some(ClockTime((now.0 + Duration::MILLISECOND).ceil(self.sampled_every)))
        } else {
            self.rise().zip(target).and_then(|(rise, target)| rise.reaches(target))
        };
        earliest(moves_at.filter(|&time| time > now), self.driver.changes_at())
    }

    pub fn save(&self, writer: &mut Writer) {
        let Standing { is_idle, level, lag } = self.sampled;
        writer.put(&(self.reading.is_idle, self.reading.watermark, is_idle, level, lag));
        match &self.driver {
            Driver::Partitions(partitions) => partitions.save(writer),
            Driver::Clock(_) | Driver::Never { .. } => {}
            Driver::Carried(forecast) => writer.put(forecast),
        }
    }

    pub fn load(&mut self, reader: &mut Reader, now: ClockTime) -> Result<(), Unreadable> {
        (self.reading.is_idle, self.reading.watermark) = reader.take()?;
        (self.sampled.is_idle, self.sampled.level, self.sampled.lag) = reader.take()?;
        match &mut self.driver {
            Driver::Partitions(partitions) => partitions.load(reader, now)?,
            Driver::Clock(_) | Driver::Never { .. } => {}
            Driver::Carried(forecast) => *forecast = reader.take()?,
        }
        Ok(())
    }

    /// Its outage, and the partitions that are behind.
    pub fn save_exceptions(&self, writer: &mut Writer) {
        match &self.driver {
            Driver::Partitions(partitions) => partitions.save_exceptions(writer),
            Driver::Clock(follower) => writer.put(&follower.outage),
            Driver::Never { .. } | Driver::Carried(_) => {}
        }
    }

    pub fn load_exceptions(
        &mut self,
        reader: &mut Reader,
        now: ClockTime,
    ) -> Result<(), Unreadable> {
        match &mut self.driver {
            Driver::Partitions(partitions) => partitions.load_exceptions(reader, now)?,
            Driver::Clock(follower) => follower.outage = reader.take()?,
            Driver::Never { .. } | Driver::Carried(_) => {}
        }
        Ok(())
    }
}

impl Driver {
    #[inline]
    fn settle(&mut self, now: ClockTime) {
        match self {
            Self::Partitions(partitions) => partitions.settle(now),
            Self::Clock(follower) => follower.settle(now),
            Self::Never { .. } | Self::Carried(_) => {}
        }
    }

    fn changes_at(&self) -> Option<ClockTime> {
        match self {
            Self::Partitions(partitions) => partitions.changes_at(),
            Self::Clock(follower) => follower.changes_at(),
            Self::Never { .. } | Self::Carried(_) => None,
        }
    }

    fn standing(&self, now: ClockTime) -> Standing {
        match self {
            Self::Partitions(partitions) => partitions.standing(),
            Self::Clock(follower) => follower.standing(),
            &Self::Never { is_idle } => Standing { is_idle, level: Watermark::Unknown, lag: None },
            Self::Carried(forecast) => {
                Standing { is_idle: false, level: forecast.at(now), lag: None }
            }
        }
    }
}

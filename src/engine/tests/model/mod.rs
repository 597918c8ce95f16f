//! What a query means, stated as plainly as possible and sharing no logic with the engine.
//!
//! It has no timers: it lives through every millisecond, and asks the same questions in each.

mod watermark;
mod windows;

use std::collections::VecDeque;

use self::watermark::Partitions;
use self::windows::{Fate, Windows};
use super::harness::{END_OF_TIME, Feed, Rejected, Row};
use super::random::START;
use super::scenario::{Action, Emit, Event, Query, Scenario, Schedule};
use crate::engine::Reason;

#[derive(Clone, Copy)]
enum Item {
    Event { event: Event, offset: u64 },
    Heartbeat(Option<&'static str>, i64),
}

#[derive(Clone, Copy)]
struct Logged {
    item: Item,
    appended: i64,
}

struct Model<'a> {
    query: &'a Query,
    clock: i64,
    unread: VecDeque<Logged>,
    /// What `max_drift` holds back, in log order, with its partition.
    held: Vec<(&'static str, Logged)>,
    drained_at: Option<i64>,
    is_mid_batch: bool,
    /// Under an interval trigger, the tick that is being worked on.
    tick: Option<i64>,
    partitions: Partitions<'a>,
    windows: Windows<'a>,
    batch: Vec<Row>,
    feed: Feed,
}

pub fn run(Scenario { query, log, end }: &Scenario) -> Feed {
    // Early enough for every kind of timer to have fired before the first write.
    let start = START - 100;
    let mut model = Model::new(query, start);
    let mut offsets = 0..;
    let mut writes = log.iter().peekable();
    for now in start + 1..=*end {
        match query.schedule {
            Schedule::Continuous => model.rest_until(now),
            Schedule::Interval(every) if now % every == 0 => model.take_tick(now),
            _ => {}
        }
        while let Some(write) = writes.next_if(|write| write.at == now) {
            let logged = |item| Logged { item, appended: now };
            match &write.action {
                Action::Events(events) => {
                    let items = events.iter().zip(&mut offsets);
                    let items = items.map(|(&event, offset)| Item::Event { event, offset });
                    model.unread.extend(items.map(logged));
                }
                Action::Heartbeat(name, time) => {
                    model.unread.push_back(logged(Item::Heartbeat(*name, *time)));
                }
                Action::Run => model.take_all(now),
                Action::Drain => return model.drain(now),
            }
            if query.schedule == Schedule::Continuous {
                model.take_all(now);
            }
        }
    }
    model.finish()
}

impl<'a> Model<'a> {
    fn new(query: &'a Query, clock: i64) -> Self {
        let (partitions, windows) = (Partitions::new(query), Windows::new(query));
        let (unread, held, drained_at, is_mid_batch, tick, batch, feed) = Default::default();
        Self {
            query,
            clock,
            unread,
            held,
            drained_at,
            is_mid_batch,
            tick,
            partitions,
            windows,
            batch,
            feed,
        }
    }

    fn finish(mut self) -> Feed {
        self.feed.watermark = self.windows.watermark;
        self.feed
    }

    /// Lets time pass between micro-batches.
    fn rest_until(&mut self, time: i64) {
        while self.clock < time {
            self.pass_time(self.clock + 1);
            self.end_micro_batch();
            self.end_batch();
        }
    }

    /// Lets time pass within a micro-batch.
    fn pass_time(&mut self, time: i64) {
        while self.clock < time {
            self.clock += 1;
            let is_due = match (self.query.emit, self.query.schedule) {
                (Emit::PerBatch, _) if self.is_mid_batch => false,
                (Emit::Periodic(every), _) | (Emit::PerBatch, Schedule::Interval(every)) => {
                    self.clock % every == 0
                }
                _ => true,
            };
            if is_due {
                self.recompute();
            }
            self.release();
        }
        self.release();
    }

    fn take_tick(&mut self, tick: i64) {
        self.tick = Some(tick);
        self.take_micro_batch(tick);
    }

    fn take_all(&mut self, now: i64) {
        while !self.take_micro_batch(now) {}
    }

    /// Reads as far as the caps allow. Returns whether that was everything.
    fn take_micro_batch(&mut self, now: i64) -> bool {
        let most_events = self.query.max_events.unwrap_or(usize::MAX);
        let most_bytes = self.query.max_bytes.unwrap_or(usize::MAX);
        let (mut events, mut bytes) = (0, 0);
        while let Some(&next) = self.unread.front() {
            let mut fits = events < most_events && bytes < most_bytes;
            if fits {
                self.pass_time(next.appended);
                self.is_mid_batch = true;
                self.release();
            }
            if let Item::Event { event, .. } = next.item {
                (events, bytes) = (events + 1, bytes + event.to_json().len());
                fits &= events == 1 || bytes <= most_bytes;
            }
            if !fits {
                self.end_micro_batch();
                self.end_batch();
                return false;
            }
            self.unread.pop_front();
            self.offer(next);
        }
        self.pass_time(now);
        self.end_micro_batch();
        if self.drained_at.is_some() {
            self.windows.advance(Some(END_OF_TIME));
        }
        self.end_batch();
        true
    }

    fn end_micro_batch(&mut self) {
        if self.query.emit == Emit::PerBatch {
            self.recompute();
            while self.release() {
                self.recompute();
            }
        }
        self.windows.end_micro_batch();
        self.stamp_rows();
        self.is_mid_batch = false;
    }

    fn end_batch(&mut self) {
        self.stamp_rows();
        if !self.batch.is_empty() {
            self.feed.batches.push(std::mem::take(&mut self.batch));
        }
    }

    fn drain(mut self, now: i64) -> Feed {
        self.tick = self.tick.map(|_| now);
        self.drained_at = Some(now);
        self.take_all(now);
        self.finish()
    }

    /// Reads an item, or holds it back behind what its partition already has waiting.
    fn offer(&mut self, logged: Logged) {
        self.partitions.note_batch(self.clock);
        let name = match logged.item {
            Item::Heartbeat(..) if !self.query.strategy.has_partitions() => return,
            Item::Heartbeat(None, time) => return self.offer_to_all(time, logged),
            Item::Heartbeat(Some(name), _) => name,
            Item::Event { event, .. } => event.partition,
        };
        if self.is_held(name) || self.is_ahead(name) {
            self.held.push((name, logged));
            self.recompute_after(false);
        } else {
            self.read(name, logged);
            self.recompute_after(matches!(logged.item, Item::Heartbeat(..)));
        }
        self.release();
    }

    fn offer_to_all(&mut self, time: i64, heartbeat: Logged) {
        self.partitions.start_new_partitions_at(time, self.clock);
        for name in self.partitions.names() {
            match self.is_held(name) {
                true => self.held.push((name, heartbeat)),
                false => self.read(name, heartbeat),
            }
        }
        self.recompute_after(true);
        self.release();
    }

    fn is_ahead(&self, name: &str) -> bool {
        let is_draining = self.drained_at.is_some_and(|at| self.is_mid_batch || self.clock >= at);
        !is_draining && self.partitions.is_ahead(name, self.windows.watermark, self.clock)
    }

    fn is_held(&self, name: &str) -> bool {
        self.held.iter().any(|(held, _)| *held == name)
    }

    /// Reads what is no longer too far ahead. Returns whether there was any.
    fn release(&mut self) -> bool {
        let before = self.held.len();
        while let Some(index) = self.held.iter().position(|(name, _)| !self.is_ahead(name)) {
            let (name, logged) = self.held.remove(index);
            self.read(name, logged);
            self.recompute_after(matches!(logged.item, Item::Heartbeat(..)));
        }
        self.held.len() < before
    }

    fn read(&mut self, name: &'static str, logged: Logged) {
        match logged.item {
            Item::Heartbeat(_, time) => self.partitions.take_heartbeat(name, time, self.clock),
            Item::Event { event, offset } => {
                if let Err(reason) = self.read_event(&event, logged.appended) {
                    let watermark = self.windows.watermark;
                    self.feed.rejects.push(Rejected { reason, source: 0, offset, watermark });
                }
            }
        }
    }

    fn read_event(&mut self, event: &Event, appended: i64) -> Result<(), Reason> {
        let time = event.time.ok_or(Reason::BadTime)?;
        if self.query.max_future.is_some_and(|most| time > appended + most) {
            return Err(Reason::Future);
        }
        let fate = self.windows.take(event, time);
        self.stamp_rows();
        self.partitions.take_event(event, time, self.clock);
        match fate {
            Fate::Counted => self.feed.counted += 1,
            Fate::Filtered => self.feed.filtered += 1,
            Fate::Duplicate => self.feed.duplicates += 1,
            Fate::Late => return Err(Reason::Late),
            Fate::BadValue => return Err(Reason::BadValue),
        }
        Ok(())
    }

    fn recompute_after(&mut self, is_heartbeat: bool) {
        if self.query.emit == Emit::PerEvent || self.query.emit == Emit::PerBatch && is_heartbeat {
            self.recompute();
        }
    }

    fn recompute(&mut self) {
        let allowed = self.partitions.allow(self.clock, |name| self.is_held(name));
        self.windows.advance(allowed);
        self.stamp_rows();
    }

    fn stamp_rows(&mut self) {
        let processing_time = self.tick.unwrap_or(self.clock);
        self.batch.extend(self.windows.given.drain(..).map(|row| Row { processing_time, ..row }));
    }
}

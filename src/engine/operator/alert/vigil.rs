//! One key's alert, where the key has its own time.
//!
//! Its watch takes only the rows that the key's watermark has passed. When the key falls silent, a
//! copy runs ahead over the rest. What that says is not said again, and is put right if a backlog
//! shows otherwise.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::watch::{Announce, Turn, Watch};
use crate::engine::Window;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::key_time::{KeyTime, Stretch};
use crate::engine::operator::sequence::Keeper;
use crate::engine::slots::Pageable;
use crate::plan::AlertRule;
use crate::time::{ClockTime, Duration, Timestamp};

pub struct Shared(pub AlertRule);

#[derive(Default)]
pub struct Vigil {
    pub time: KeyTime,
    pub heard: Option<ClockTime>,
    /// For each kind of silence, whether the key is in its queue.
    pub is_queued: [bool; 3],
    /// Whether it has a turn at the end of the micro-batch.
    pub is_listed: bool,
    /// The time and the arrival of its last row, if that was late.
    pub behind: Option<(Timestamp, ClockTime)>,
    /// In order.
    waiting: VecDeque<Waiting>,
    bytes: usize,
    watch: Watch,
    /// The time of the last row that the watch took.
    last: Option<Timestamp>,
    /// That of a row in another stretch, if the watch has taken none since.
    stray: Option<Timestamp>,
    told: Option<Turn>,
}

/// Arrival has no say among rows of one time. One that says something is wrong goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Waiting {
    pub time: Timestamp,
    pub nanos: u32,
    pub is_well: bool,
    pub row: Vec<u8>,
}

/// How far to look ahead of a key's watermark.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Look {
    /// Up to the last row that waits.
    Ahead,
    /// The same, and put right what was said of rows that have since been revised.
    Anew,
    ForGood,
}

impl Vigil {
    pub fn put(&mut self, row: Waiting) {
        self.bytes += size_of::<Waiting>() + row.row.len();
        self.waiting.insert(self.waiting.partition_point(|other| *other <= row), row);
    }

    pub fn earliest(&self) -> Timestamp {
        self.waiting.front().map_or(Timestamp::MAX, |row| row.time)
    }

    pub fn take_back(&mut self, row: &Waiting) {
        self.waiting.binary_search(row).into_iter().for_each(|at| drop(self.remove(at)));
    }

    fn remove(&mut self, at: usize) -> Option<Waiting> {
        self.waiting.remove(at).inspect(|row| self.bytes -= size_of::<Waiting>() + row.row.len())
    }

    /// Brings each stretch to its watermark. The key's clock has left those that it then gives up.
    pub fn close(&mut self, gives_up: bool, limit: Option<Timestamp>) {
        let time = &mut self.time;
        let has_risen = time.stretches.get(time.current).is_some_and(|it| it.closed < it.watermark);
        if gives_up && has_risen && time.stretches.len() > 1 {
            for at in time.pass_over_others() {
                let Stretch { since, closed, highest, .. } = time.stretches[at];
                if at < time.current || since < closed {
                    time.raise(at, highest + Duration::MILLISECOND);
                }
            }
        }
        time.stretches.iter_mut().for_each(|stretch| stretch.closed = stretch.aim(limit));
        time.join_adjacent();
    }

    /// For a late row. If the one before was late too, and the key's time has since gone on no faster
    /// than a clock does, it is no backlog: the key's clock was set back, and its time begins anew.
    pub fn follow_if_set_back(
        &mut self,
        (time, now): (Timestamp, ClockTime),
        rule: &Shared,
        announce: Announce,
    ) -> bool {
        let keeps_pace = |(before, then): &(Timestamp, ClockTime)| {
            let (step, pause) = (time - *before, now.0 - then.0);
            step > Duration::ZERO && step <= pause + pause
        };
        let Some((before, _)) = self.behind.filter(keeps_pace) else { return false };
        self.time.stretches.iter_mut().for_each(|it| {
            it.watermark = it.watermark.max(it.highest + Duration::MILLISECOND);
            it.closed = it.watermark;
        });
        while self.step(rule, announce) {}
        self.leap_to(before);
        (self.time, self.stray) = (KeyTime::default(), None);
        true
    }

    /// What was under way goes on from this time, as from that of the last row.
    fn leap_to(&mut self, time: Timestamp) {
        let Some(last) = self.last.replace(time) else { return };
        self.watch.shift(time - last);
        self.told.iter_mut().for_each(|told| told.at = told.at + (time - last));
    }

    /// Where the stretch begins that closes a row of this time.
    fn stretch_of(&self, time: Timestamp, rule: &Shared) -> Timestamp {
        self.time.mark_at(rule.0.complete_at(time) - Duration::MILLISECOND).since
    }

    /// Takes the next row that the key's watermark has passed. With none, it brings the watch up to that
    /// watermark, and gives `false`.
    pub fn step(&mut self, rule: &Shared, announce: Announce) -> bool {
        let first_closed = |stretch: &Stretch| {
            let at =
                self.waiting.partition_point(|it| rule.0.complete_at(it.time) <= stretch.since);
            (rule.0.complete_at(self.waiting.get(at)?.time) <= stretch.closed).then_some(at)
        };
        let Some(row) =
            self.time.stretches.iter().find_map(first_closed).and_then(|at| self.remove(at))
        else {
            if let Some(last) = self.last {
                let closed =
                    self.time.mark_at(rule.0.complete_at(last) - Duration::MILLISECOND).watermark;
                self.pass(
                    closed + Duration::from_millis(rule.0.is_by_window.into()),
                    rule,
                    announce,
                );
            }
            return false;
        };
        let own = self.stretch_of(row.time, rule);
        let is_apart = |time: Timestamp| self.stretch_of(time, rule) != own;
        match (self.last.filter(|last| is_apart(*last)), self.stray.is_none_or(is_apart)) {
            // One wrong time neither ends an episode nor lengthens it.
            (Some(_), true) => {
                self.stray = Some(row.time);
                return true;
            }
            (Some(_), false) => self.leap_to(self.stray.unwrap_or(row.time)),
            (None, _) => self.pass(row.time, rule, announce),
        }
        self.watch.take(&rule.0, row.time, !row.is_well, &row.row);
        (self.last, self.stray) = (Some(row.time), None);
        true
    }

    /// No row comes before this time.
    fn pass(&mut self, time: Timestamp, rule: &Shared, announce: Announce) {
        meet_deadlines(&mut self.watch, &mut self.told, (time, &rule.0), announce);
        let told = self.told.filter(|told| told.at < time);
        if let Some(turn) = told.and_then(|told| self.watch.correction(told, time)) {
            self.told = Some(turn);
            announce(&self.watch.row, turn);
        }
    }

    /// Says what would be so if no other row came.
    pub fn look_ahead(&mut self, look: Look, rule: &Shared, announce: Announce) {
        let current = self.time.stretches.get(self.time.current).map(|stretch| stretch.since);
        let own = self.last.map(|last| self.stretch_of(last, rule)).or(current);
        let (mut watch, mut told, mut last) = (self.watch.clone(), self.told, self.last);
        let is_own = |row: &&Waiting| own.is_none_or(|own| self.stretch_of(row.time, rule) == own);
        for row in self.waiting.iter().filter(is_own) {
            meet_deadlines(&mut watch, &mut told, (row.time, &rule.0), announce);
            watch.take(&rule.0, row.time, !row.is_well, &row.row);
            last = Some(row.time);
        }
        let Some(last) = last else { return };
        let until =
            if look == Look::ForGood { Window::ALL_TIME.end } else { last + Duration::MILLISECOND };
        meet_deadlines(&mut watch, &mut told, (until, &rule.0), announce);
        let revised = told.filter(|_| look == Look::Anew);
        let correction = revised.and_then(|told| watch.correction(told, last.max(told.at)));
        correction.into_iter().for_each(|turn| announce(&watch.row, turn));
        self.told = correction.or(told);
    }
}

/// Those before this time.
fn meet_deadlines(
    watch: &mut Watch,
    told: &mut Option<Turn>,
    (time, rule): (Timestamp, &AlertRule),
    announce: Announce,
) {
    while let Some(at) = watch.deadline(rule).filter(|at| *at < time) {
        let is_news = |turn: &Turn| match *told {
            Some(told) => told.is_firing() != turn.is_firing() && told.at <= at,
            None => turn.is_firing(),
        };
        if let Some(turn) = watch.turn(rule, at).filter(is_news) {
            *told = Some(turn);
            announce(&watch.row, turn);
        }
    }
}

impl Keeper for Shared {
    type State = Vigil;

    fn heap_bytes(vigil: &Vigil) -> usize {
        vigil.bytes + vigil.watch.row.len() + vigil.time.heap_bytes()
    }
}

impl Pageable for Vigil {
    type Pool = Shared;

    fn write(&self, Shared(rule): &Shared, writer: &mut Writer) {
        self.time.write(writer);
        writer.put(&(self.is_listed, self.behind));
        writer.put(&(self.heard, self.is_queued, self.last, self.stray, self.told, &self.waiting));
        self.watch.write(rule, writer);
    }

    fn read(Shared(rule): &mut Shared, reader: &mut Reader) -> Result<Self, Unreadable> {
        let time = KeyTime::read(reader)?;
        let (is_listed, behind) = reader.take()?;
        let (heard, is_queued, last, stray, told) = reader.take()?;
        let (waiting, watch): (VecDeque<Waiting>, _) = (reader.take()?, Watch::read(rule, reader)?);
        let bytes = waiting.iter().map(|row| size_of::<Waiting>() + row.row.len()).sum();
        Ok(Self {
            time,
            heard,
            is_queued,
            is_listed,
            behind,
            waiting,
            bytes,
            watch,
            last,
            stray,
            told,
        })
    }

    fn rows(&self) -> usize {
        self.waiting.len() + 1
    }
}

//! One key's alert on windows that late events can revise.
//!
//! It does not wait out the lateness. It keeps the windows that may yet change, goes through them
//! again after a revision, and says what differs from what it has said.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::tracking::{Next, Now, Seen, Tracker};
use super::watch::{Announce, Turn, Watch};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::operator::sequence::Keeper;
use crate::engine::slots::Pageable;
use crate::plan::AlertRule;
use crate::time::{Duration, Timestamp};

pub struct Histories {
    pub rule: AlertRule,
    pub lateness: Duration,
}

#[derive(Default)]
pub struct History {
    /// It has taken only the rows that are final.
    base: Watch,
    /// The others, in order.
    readings: VecDeque<Reading>,
    bytes: usize,
    /// It has taken all up to `reached`, and is firing if that is what was said last.
    watch: Watch,
    reached: Option<Timestamp>,
    /// When the last episode that was told ended.
    quiet_since: Option<Timestamp>,
    is_revised: bool,
}

/// A key's rows of one time.
#[derive(Serialize, Deserialize)]
struct Reading {
    time: Timestamp,
    rows: u64,
    wrong_rows: u64,
    /// The latest that met the condition, or else the latest.
    row: Vec<u8>,
}

impl Reading {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.row.len()
    }

    fn show_to(&self, watch: &mut Watch, rule: &AlertRule, announce: Announce) {
        watch.pass(rule, self.time - Duration::MILLISECOND, announce);
        watch.take(rule, self.time, self.wrong_rows > 0, &self.row);
    }
}

impl History {
    /// How many readings are of this time or before.
    fn up_to(&self, time: Option<Timestamp>) -> usize {
        self.readings.partition_point(|reading| Some(reading.time) <= time)
    }

    /// What it says is dated `at`. Episodes are told in order, so none from before the last one is.
    fn replay(&mut self, rule: &AlertRule, (to, at): (Timestamp, Timestamp), announce: Announce) {
        let (mut watch, mut well_since) = (self.base.clone(), None);
        let mut turns = Vec::<(Vec<u8>, Turn)>::new();
        let mut note = |row: &[u8], turn: Turn| turns.push((row.to_vec(), turn));
        for reading in self.readings.range(..self.up_to(Some(to))) {
            reading.show_to(&mut watch, rule, &mut note);
            well_since = well_since.or(Some(reading.time)).filter(|_| reading.wrong_rows == 0);
        }
        watch.pass(rule, to, &mut note);
        if watch.row.is_empty() {
            watch.row.clone_from(&self.watch.row);
        }
        if let Some(since) = self.watch.firing_since() {
            let ended = turns.iter().rev().find_map(|(_, turn)| turn.until);
            watch.go_on_firing(since, well_since.max(ended));
            return self.watch = watch;
        }
        for pair in turns.windows(2) {
            if let [(first, began), (last, ended)] = pair
                && !ended.is_firing()
                && Some(ended.since) >= self.quiet_since
            {
                announce(first, Turn { at, ..*began });
                announce(last, Turn { at, ..*ended });
                self.quiet_since = ended.until;
            }
        }
        if let Some(since) = watch.fire_anew(self.quiet_since) {
            announce(&watch.row, Turn { since, until: None, at });
        }
        self.watch = watch;
    }
}

impl Tracker for Histories {
    fn rule(&self) -> &AlertRule {
        &self.rule
    }

    fn take(
        &mut self,
        (_, key): (&[u8], &mut History),
        seen: &Seen,
        now: Now,
        _: Announce,
    ) -> bool {
        let (Some(time), Some(is_wrong)) = (seen.time, seen.is_wrong) else { return false };
        let at = match key.readings.binary_search_by_key(&time, |reading| reading.time) {
            Ok(at) => at,
            Err(_) if seen.takes_back => return false,
            Err(at) => {
                key.readings.insert(at, Reading { time, rows: 0, wrong_rows: 0, row: Vec::new() });
                key.bytes += size_of::<Reading>();
                at
            }
        };
        let (reading, by) = (&mut key.readings[at], if seen.takes_back { -1 } else { 1 });
        key.bytes -= reading.bytes();
        if !seen.takes_back && (is_wrong || reading.wrong_rows == 0) {
            seen.row.clone_into(&mut reading.row);
        }
        reading.rows = reading.rows.saturating_add_signed(by);
        reading.wrong_rows = reading.wrong_rows.saturating_add_signed(by * i64::from(is_wrong));
        match reading.rows {
            0 => drop(key.readings.remove(at)),
            _ => key.bytes += reading.bytes(),
        }
        Some(time) <= now.closed && !std::mem::replace(&mut key.is_revised, true)
    }

    fn settle(&mut self, (_, key): (&[u8], &mut History), now: Now, announce: Announce) {
        let rule = &self.rule;
        if let Some(times) = now.closed.zip(now.shown).filter(|_| key.is_revised) {
            key.replay(rule, times, announce);
            (key.reached, key.is_revised) = (now.closed, false);
        }
        let Some(to) = now.passed.max(key.reached) else { return };
        let unread = key.up_to(key.reached)..key.up_to(Some(to));
        let mut tell = |row: &[u8], turn: Turn| {
            key.quiet_since = turn.until.or(key.quiet_since);
            announce(row, Turn { at: turn.at.max(now.shown.unwrap_or(turn.at)), ..turn });
        };
        for reading in key.readings.range(unread) {
            reading.show_to(&mut key.watch, rule, &mut tell);
        }
        key.watch.pass(rule, to, &mut tell);
        key.reached = Some(to);
        for reading in key.readings.drain(..key.up_to(Some(to - self.lateness))) {
            key.bytes -= reading.bytes();
            reading.show_to(&mut key.base, rule, &mut |_, _| {});
        }
    }

    fn next(&self, key: &History, _: Now) -> Next {
        let unread = key.readings.get(key.up_to(key.reached)).map(|reading| reading.time);
        let sealed = key.readings.front().map(|reading| reading.time + self.lateness);
        match [unread, sealed, key.watch.deadline(&self.rule)].into_iter().flatten().min() {
            Some(time) => Next::At(time),
            None if key.watch.is_idle() && !key.is_revised => Next::Forget,
            None => Next::AtNextRow,
        }
    }

    fn is_firing(key: &History) -> bool {
        key.watch.is_firing()
    }
}

impl Keeper for Histories {
    type State = History;

    fn heap_bytes(key: &History) -> usize {
        key.bytes + key.base.row.len() + key.watch.row.len()
    }
}

impl Pageable for History {
    type Pool = Histories;

    fn write(&self, Histories { rule, .. }: &Histories, writer: &mut Writer) {
        writer.put(&(self.reached, self.quiet_since, self.is_revised, &self.readings));
        self.base.write(rule, writer);
        self.watch.write(rule, writer);
    }

    fn read(pool: &mut Histories, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (reached, quiet_since, is_revised) = reader.take()?;
        let readings: VecDeque<Reading> = reader.take()?;
        let bytes = readings.iter().map(Reading::bytes).sum();
        let (base, watch) =
            (Watch::read(&mut pool.rule, reader)?, Watch::read(&mut pool.rule, reader)?);
        Ok(Self { base, readings, bytes, watch, reached, quiet_since, is_revised })
    }

    fn rows(&self) -> usize {
        self.readings.len() + 1
    }
}

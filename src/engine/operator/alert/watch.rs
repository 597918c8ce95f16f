//! One key's alert. It is told of the key's rows and deadlines in the order of their times.

use serde::{Deserialize, Serialize};

use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::operator::sequence::Keeper;
use crate::engine::slots::Pageable;
use crate::expr::Value;
use crate::plan::AlertRule;
use crate::time::{Duration, Timestamp};

#[derive(Clone, Default)]
pub struct Watch {
    /// When the episode began, once it has fired.
    firing: Option<Timestamp>,
    /// Since when the rows have said the opposite.
    turning: Option<Timestamp>,
    /// The time of the last row, if silence is what is wrong.
    heard: Option<Timestamp>,
    /// That of the last row that met the condition. It outweighs others of its time, which must follow it.
    wrong_at: Option<Timestamp>,
    /// The last row.
    pub row: Vec<u8>,
}

/// An episode has lasted long enough, or has been over for long enough.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Turn {
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub at: Timestamp,
}

/// It is given the key's latest row, and what has become of its alert.
pub type Announce<'a> = &'a mut dyn FnMut(&[u8], Turn);

impl Turn {
    pub fn is_firing(self) -> bool {
        self.until.is_none()
    }

    /// As [`ALERT_COLUMNS`](crate::plan::ALERT_COLUMNS) names them.
    pub fn values(self) -> [Value<'static>; 4] {
        let state = Value::Text(if self.is_firing() { "firing" } else { "resolved" }.into());
        [state, self.since.into(), self.until.map_or(Value::Null, Value::from), self.at.into()]
    }
}

impl Watch {
    /// `is_wrong` is never so if the rule is one of silence.
    pub fn take(&mut self, rule: &AlertRule, time: Timestamp, is_wrong: bool, row: &[u8]) {
        if is_wrong {
            self.wrong_at = Some(time);
        } else if self.wrong_at == Some(time) {
            return;
        }
        let is_opposite = is_wrong != self.firing.is_some();
        self.turning = self.turning.or(Some(time)).filter(|_| is_opposite);
        self.heard = rule.when.is_none().then_some(time);
        row.clone_into(&mut self.row);
    }

    /// For a row that replaces what the rows before it said, also those of its own time.
    pub fn take_in_turn(&mut self, rule: &AlertRule, time: Timestamp, is_wrong: bool, row: &[u8]) {
        self.wrong_at = None;
        self.take(rule, time, is_wrong, row);
    }

    /// The key's rows are all deleted, so its silence is no trouble.
    pub fn expect_nothing(&mut self) {
        self.heard = None;
    }

    /// Meets the deadlines up to and at this time.
    pub fn pass(&mut self, rule: &AlertRule, time: Timestamp, announce: Announce) {
        while let Some(at) = self.deadline(rule).filter(|at| *at <= time) {
            self.turn(rule, at).into_iter().for_each(|turn| announce(&self.row, turn));
        }
    }

    /// When something comes of it, unless a row of that time or before says otherwise.
    pub fn deadline(&self, rule: &AlertRule) -> Option<Timestamp> {
        let silent = self.heard.map(|heard| heard + rule.fires_after);
        match (self.firing, self.turning) {
            (None, turning) => silent.or(turning.map(|since| since + rule.fires_after)),
            (Some(_), turning) => {
                let well = turning? + rule.resolves_after;
                Some(silent.map_or(well, |silent| silent.min(well)))
            }
        }
    }

    /// Its deadline has come.
    pub fn turn(&mut self, rule: &AlertRule, at: Timestamp) -> Option<Turn> {
        let turning = self.turning.take();
        let Some(since) = self.firing else {
            self.firing = turning.or(self.heard);
            return Some(Turn { since: self.firing?, until: None, at });
        };
        // Otherwise it has fallen silent again too soon.
        let until = turning.filter(|until| *until + rule.resolves_after <= at)?;
        self.firing = None;
        Some(Turn { since, until: Some(until), at })
    }

    pub fn is_firing(&self) -> bool {
        self.firing.is_some()
    }

    pub fn firing_since(&self) -> Option<Timestamp> {
        self.firing
    }

    /// An alert that has fired goes on, whatever revised rows say, until all has been well for long enough.
    pub fn go_on_firing(&mut self, since: Timestamp, well_since: Option<Timestamp>) {
        if self.firing.replace(since).is_none() {
            self.turning = Some(since).max(well_since).filter(|_| self.turning.is_none());
        }
    }

    /// Since when revised rows have it firing, unless that is an episode which was told and is ending.
    pub fn fire_anew(&mut self, quiet_since: Option<Timestamp>) -> Option<Timestamp> {
        if Some(self.firing?) < quiet_since && self.turning.take().is_some() {
            return self.firing.take().and(None);
        }
        self.firing = self.firing.max(quiet_since);
        self.firing
    }

    /// What puts right a turn that was announced ahead of the rows, if they have said otherwise.
    pub fn correction(&self, told: Turn, at: Timestamp) -> Option<Turn> {
        match (self.firing, told.is_firing(), self.turning) {
            (None, true, None) => Some(Turn { until: Some(at), at, ..told }),
            (Some(since), false, None) => Some(Turn { since, until: None, at }),
            _ => None,
        }
    }

    /// The key's clock has been set, and what was under way goes on by the new one.
    pub fn shift(&mut self, by: Duration) {
        self.turning.iter_mut().chain(&mut self.heard).for_each(|time| *time = *time + by);
    }

    /// Whether it is as good as a new one.
    pub fn is_idle(&self) -> bool {
        self.firing.or(self.turning).or(self.heard).is_none()
    }
}

impl Keeper for AlertRule {
    type State = Watch;

    fn heap_bytes(watch: &Watch) -> usize {
        watch.row.len()
    }
}

impl Pageable for Watch {
    type Pool = AlertRule;

    fn write(&self, _: &AlertRule, writer: &mut Writer) {
        writer.put(&(self.firing, self.turning, self.heard, self.wrong_at));
        writer.put_bytes(&self.row);
    }

    fn read(_: &mut AlertRule, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (firing, turning, heard, wrong_at) = reader.take()?;
        Ok(Self { firing, turning, heard, wrong_at, row: reader.take_bytes()?.to_vec() })
    }
}

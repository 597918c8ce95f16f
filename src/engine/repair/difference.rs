//! The table that a consumer holds after some results, and what turns one such table into another.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Spans;
use super::reach::{Extent, Reach};
use crate::engine::operator::Flow;
use crate::engine::ordered::TableKey;
use crate::engine::{Forecast, Kind, Reject, ResultRow, Sink, Stamp, Window};
use crate::paged::{Space, Table};
use crate::time::{Instant, Timestamp};

const ROWS_PER_STEP: usize = 2048;
/// Retractions go first, for a consumer to whom a withdrawn `"42"` and a new `42` are one key.
const RETRACTION: u8 = 0;
const CORRECTION: u8 = 1;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HeldRow<'a> {
    pub window: Option<Window>,
    time: Option<(Timestamp, u32)>,
    #[serde(borrow)]
    pub key: Option<&'a [u8]>,
    pub row: &'a [u8],
    /// More than one only with no key.
    pub copies: u64,
}

impl<'a> HeldRow<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    fn write(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    pub fn event_time(&self) -> Option<Instant> {
        self.time.map(|(time, nanos)| Instant::new(time, nanos))
    }

    /// It sorts as windows close.
    fn identity(&self) -> TableKey {
        let window = TableKey::default().window(self.window.unwrap_or(Window::ALL_TIME));
        match self.key {
            Some(key) => window.rest(&[0]).rest(key),
            None => {
                let time = self.time.map_or(Timestamp::MIN, |(time, _)| time);
                window.rest(&[1]).time(time).rest(self.row)
            }
        }
    }
}

/// Of the results that it is given, it heeds those in focus.
pub struct HeldRows {
    rows: Table,
    reach: Arc<Reach>,
    focus: Spans,
    space: Space,
}

impl HeldRows {
    pub fn new(reach: &Arc<Reach>, focus: Spans, space: &Space) -> Self {
        Self { rows: space.table(), reach: Arc::clone(reach), focus, space: space.clone() }
    }
}

impl Sink for HeldRows {
    fn result(&mut self, result: &ResultRow<'_>) {
        let ResultRow { kind, window, key, row, event_time, .. } = *result;
        let Some(row) = row.filter(|_| kind != Kind::Reset) else {
            return self.rows = self.space.table();
        };
        let anchor = self.reach.anchor(window, event_time.map(Instant::timestamp));
        if self.reach.extent != Extent::Whole && !anchor.is_some_and(|it| self.focus.overlaps(it)) {
            return;
        }
        let time = event_time.map(|time| (time.timestamp(), time.nanos()));
        let held = HeldRow { window, time, key, row, copies: 0 };
        let identity = held.identity();
        let stored = key.is_none().then(|| self.rows.get(&identity)).flatten();
        let before = stored.as_deref().and_then(HeldRow::read).map_or(0, |it| it.copies);
        match if kind == Kind::Retract { before.saturating_sub(1) } else { before + 1 } {
            0 => self.rows.delete(&identity),
            copies => self.rows.put(&identity, &HeldRow { copies, ..held }.write()),
        }
    }

    fn reject(&mut self, _: &Reject<'_>) {}

    fn end_batch(&mut self, _: Stamp, _: Forecast) {}
}

/// How far two tables have been compared.
#[derive(Default)]
pub struct Comparison {
    next: TableKey,
    has_passed_old: bool,
}

pub struct Differences {
    rows: Table,
    /// Those before this have been taken.
    next: TableKey,
}

impl Differences {
    pub fn new(space: &Space) -> Self {
        Self { rows: space.table(), next: TableKey::default() }
    }

    /// Goes through the old rows for those to retract, and then through the new ones.
    pub fn find(&mut self, old: &HeldRows, new: &HeldRows, at: &mut Comparison) -> Flow {
        let (own, other, tag) =
            if at.has_passed_old { (new, old, CORRECTION) } else { (old, new, RETRACTION) };
        let mut entries = own.rows.scan(&at.next);
        for _ in 0..ROWS_PER_STEP {
            let Some((identity, bytes)) = entries.next_entry() else {
                if at.has_passed_old {
                    return Flow::Done;
                }
                *at = Comparison { next: TableKey::default(), has_passed_old: true };
                break;
            };
            at.next = TableKey::default().rest(identity).successor();
            let Some(row) = HeldRow::read(bytes) else { continue };
            let counterpart = other.rows.get(identity);
            let surplus = match counterpart.as_deref().and_then(HeldRow::read) {
                // A correction replaces the row of its key, which needs no retraction.
                Some(other) if tag == RETRACTION || other.row == row.row => {
                    row.copies.saturating_sub(other.copies)
                }
                _ => row.copies,
            };
            if surplus > 0 {
                let key = TableKey::default().rest(&[tag]).rest(identity);
                self.rows.put(&key, &HeldRow { copies: surplus, ..row }.write());
            }
        }
        Flow::Paused
    }

    /// Gives the next of them, each with whether it is a retraction.
    pub fn take(&mut self, mut give: impl FnMut(bool, &HeldRow)) -> Flow {
        let mut entries = self.rows.scan(&self.next);
        for _ in 0..ROWS_PER_STEP {
            let Some((key, bytes)) = entries.next_entry() else { return Flow::Done };
            self.next = TableKey::default().rest(key).successor();
            HeldRow::read(bytes).inspect(|row| give(key.first() == Some(&RETRACTION), row));
        }
        Flow::Paused
    }
}

//! The table that a consumer holds after some results, and what turns one such table into another.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Spans;
use super::reach::{Extent, Reach};
use crate::engine::operator::Flow;
use crate::engine::ordered::TableKey;
use crate::engine::{Forecast, Kind, Reject, ResultRow, Sink, Stamp, Window};
use crate::paged::{Frozen, Space, Table};
use crate::time::{Duration, Instant, Timestamp, Watermark};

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
    /// More than one only if it replaces no other. None hides a standing row.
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
    fn identity(&self, replaces: bool) -> TableKey {
        let window = TableKey::default().window(self.window.unwrap_or(Window::ALL_TIME));
        let key = self.key.unwrap_or_default();
        if replaces {
            return window.rest(&[0]).rest(key);
        }
        let time = self.time.map_or(Timestamp::MIN, |(time, _)| time);
        window.rest(&[1]).time(time).bytes(key).rest(self.row)
    }
}

/// Of the results that it is given, it heeds those in focus.
pub struct HeldRows {
    pub rows: Table,
    /// Those of a base, which count where it has no entry of its own.
    standing: Option<Table>,
    keeps_final_rows: bool,
    reach: Arc<Reach>,
    focus: Spans,
    space: Space,
}

impl HeldRows {
    pub fn new(reach: &Arc<Reach>, focus: Spans, space: &Space) -> Self {
        let (rows, reach, space) = (space.table(), Arc::clone(reach), space.clone());
        Self { rows, standing: None, keeps_final_rows: true, reach, focus, space }
    }

    /// It holds only the rows that can still change.
    pub fn standing(reach: &Arc<Reach>, space: &Space) -> Self {
        Self { keeps_final_rows: false, ..Self::new(reach, Spans::default(), space) }
    }

    /// Has a blank one begin with these rows. Two that share them are compared only where they have
    /// been given others, unless a reset can take them all away.
    pub fn lay_over(&mut self, standing: &Frozen) {
        match self.reach.is_complete {
            true => self.rows.restore(standing),
            false => self.standing.insert(self.space.table()).restore(standing),
        }
    }

    /// With `allowed_lateness`, no row says that a window can change no more.
    pub fn forget_windows(&mut self, gone: Watermark) {
        if let (Watermark::At(gone), false) = (gone, self.reach.is_complete) {
            self.rows.delete_before(&TableKey::default().time(gone + Duration::MILLISECOND));
        }
    }

    fn get(&self, identity: &[u8]) -> Option<Bytes> {
        self.rows.get(identity).or_else(|| self.standing.as_ref()?.get(identity))
    }
}

impl Sink for HeldRows {
    fn result(&mut self, result: &ResultRow<'_>) {
        let ResultRow { kind, window, key, row, event_time, is_final, .. } = *result;
        let Some(row) = row.filter(|_| kind != Kind::Reset) else {
            return self.rows = self.space.table();
        };
        let anchor = self.reach.anchor(window, event_time.map(Instant::timestamp));
        if self.reach.extent != Extent::Whole && !anchor.is_some_and(|it| self.focus.overlaps(it)) {
            return;
        }
        let replaces = key.is_some() && (window.is_some() || !self.reach.only_adds_rows);
        let is_settled = is_final && !self.keeps_final_rows;
        if is_settled && (self.reach.only_adds_rows || !replaces && kind != Kind::Retract) {
            return;
        }
        let time = event_time.map(|time| (time.timestamp(), time.nanos()));
        let held = HeldRow { window, time, key, row, copies: 0 };
        let identity = held.identity(replaces);
        let stored = if replaces { None } else { self.get(&identity) };
        let before = stored.as_deref().and_then(HeldRow::read).map_or(0, |it| it.copies);
        let is_standing = || self.standing.as_ref().is_some_and(|it| it.get(&identity).is_some());
        match if kind == Kind::Retract || is_settled {
            before.saturating_sub(1)
        } else {
            before + 1
        } {
            0 if !is_standing() => self.rows.delete(&identity),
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
            let counterpart = other.get(identity);
            let (row, counterpart) =
                (HeldRow::read(bytes), counterpart.as_deref().and_then(HeldRow::read));
            self.note(tag, identity, row, counterpart);
            // A standing row has no turn of its own.
            if own.standing.is_some() {
                let opposite = if tag == RETRACTION { CORRECTION } else { RETRACTION };
                self.note(opposite, identity, counterpart, row);
            }
        }
        Flow::Paused
    }

    /// Notes the copies of a row that the other table lacks.
    fn note(&mut self, tag: u8, identity: &[u8], row: Option<HeldRow>, other: Option<HeldRow>) {
        let Some(row) = row else { return };
        let surplus = match other {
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

//! One key's alert on rows with no event time, which are taken as they come.
//!
//! Where rows change, something is wrong while any present row of the key meets the condition.
//! Where they are only added, each speaks for the key until the next, as an event does.

use serde::{Deserialize, Serialize};

use super::tracking::{Next, Now, Seen, Tracker};
use super::watch::{Announce, Watch};
use crate::engine::StateSize;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::operator::expiry::delete_prefixed;
use crate::engine::operator::sequence::Keeper;
use crate::engine::operator::{Context, Flow};
use crate::engine::ordered::TableKey;
use crate::engine::size::BYTES_PER_PAGED_ENTRY;
use crate::engine::slots::Pageable;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::plan::AlertRule;
use crate::time::{Duration, Timestamp};

/// By key and row, how many such rows are present that meet the condition.
const WRONG_ROWS: TableName = TableName { name: "wrong rows", version: 1 };
const SIZE: TableName = TableName { name: "size of wrong rows", version: 1 };

pub struct Standings {
    rule: AlertRule,
    rows_change: bool,
    goes_by_clock: bool,
    /// So that an alert shows a row which is still there.
    wrong_rows: Table,
    size: StateSize,
    space: Space,
}

#[derive(Default)]
pub struct Standing {
    watch: Watch,
    /// When its latest change counts from, and the clock's time then.
    last: Option<Timestamp>,
    heard: Option<Timestamp>,
    /// The latest deadline that was met. No change counts from before it.
    told: Option<Timestamp>,
    /// Those that are present. If rows are only added, those of the latest change.
    rows: u64,
    wrong_rows: u64,
    /// The change that the watch has yet to take, since more of its rows may come.
    change: Option<Change>,
}

#[derive(Default, Serialize, Deserialize)]
struct Change {
    cause: Option<u64>,
    /// The row to show, and how well it speaks for the key.
    row: Vec<u8>,
    weight: (bool, bool),
}

impl Standings {
    pub fn new(rule: AlertRule, rows_change: bool, goes_by_clock: bool, space: &Space) -> Self {
        let (wrong_rows, size) = (space.table(), StateSize::default());
        Self { rule, rows_change, goes_by_clock, wrong_rows, size, space: space.clone() }
    }

    /// Tells whether the row was counted. One that has expired here is not taken back.
    fn count_wrong(&mut self, key: &[u8], seen: &Seen) -> bool {
        let entry = TableKey::default().bytes(key).rest(seen.row);
        let known = self.wrong_rows.get(&entry).and_then(|it| <[u8; 8]>::try_from(&*it).ok());
        let (known, bytes) = (known.map_or(0, u64::from_le_bytes), entry_bytes(&entry));
        match known.checked_add_signed(if seen.takes_back { -1 } else { 1 }) {
            None => return false,
            Some(0) => {
                self.wrong_rows.delete(&entry);
                self.size.remove(0, bytes);
            }
            Some(copies) => {
                self.wrong_rows.put(&entry, &copies.to_le_bytes());
                self.size.add(0, if known == 0 { bytes } else { 0 });
            }
        }
        true
    }

    fn end_change(&self, key: &[u8], standing: &mut Standing, announce: Announce) {
        let Some(time) = standing.last else { return };
        let Some(Change { mut row, weight, .. }) = standing.change.take() else { return };
        let is_wrong = standing.wrong_rows > 0;
        if is_wrong && self.rows_change && weight != (true, true) {
            let prefix = TableKey::default().bytes(key);
            let first = self.wrong_rows.first_from(&prefix).map(|(entry, _)| entry);
            let present = first.as_deref().and_then(|entry| entry.strip_prefix(&*prefix));
            present.into_iter().for_each(|present| present.clone_into(&mut row));
        }
        standing.watch.take_in_turn(&self.rule, time, is_wrong, &row);
        if standing.rows == 0 {
            standing.watch.expect_nothing();
        }
        standing.pass(&self.rule, time, announce);
    }

    /// How far the clock is ahead of the key's time, which goes on with it from the key's last change.
    fn lag(standing: &Standing, now: Now) -> Option<Duration> {
        Some(standing.heard?.max(now.audible_since) - standing.last?)
    }
}

fn entry_bytes(entry: &[u8]) -> usize {
    entry.len() + size_of::<u64>() + BYTES_PER_PAGED_ENTRY
}

impl Standing {
    fn pass(&mut self, rule: &AlertRule, time: Timestamp, announce: Announce) {
        self.watch.pass(rule, time, &mut |row, turn| {
            self.told = Some(turn.at);
            announce(row, turn);
        });
    }
}

impl Tracker for Standings {
    fn rule(&self) -> &AlertRule {
        &self.rule
    }

    fn take(
        &mut self,
        (key, standing): (&[u8], &mut Standing),
        seen: &Seen,
        now: Now,
        announce: Announce,
    ) -> bool {
        let Some(is_wrong) = seen.is_wrong.or(self.rows_change.then_some(false)) else {
            return false;
        };
        let time = seen.time.max(standing.last).max(standing.told);
        let is_listed = standing.change.is_some() && standing.last.is_some();
        if standing
            .change
            .as_ref()
            .is_some_and(|it| it.cause != seen.cause || time != standing.last)
        {
            self.end_change(key, standing, announce);
        }
        if standing.change.is_none() {
            if let Some(time) = time {
                standing.pass(&self.rule, time - Duration::MILLISECOND, announce);
            }
            if !self.rows_change {
                (standing.rows, standing.wrong_rows) = (0, 0);
            }
        }
        (standing.last, standing.heard) = (time, now.clock);
        let by = if seen.takes_back { -1 } else { 1 };
        standing.rows = standing.rows.saturating_add_signed(by);
        if is_wrong && (!self.rows_change || self.count_wrong(key, seen)) {
            standing.wrong_rows = standing.wrong_rows.saturating_add_signed(by);
        }
        let change = standing.change.get_or_insert_default();
        let weight = (!seen.takes_back, is_wrong);
        change.cause = seen.cause;
        if weight >= change.weight || (seen.takes_back && change.row == seen.row) {
            change.weight = weight;
            seen.row.clone_into(&mut change.row);
        }
        !is_listed
    }

    fn settle(&mut self, (key, standing): (&[u8], &mut Standing), now: Now, announce: Announce) {
        standing.last = standing.last.or(now.risen);
        self.end_change(key, standing, announce);
        let by_clock = now.clock.filter(|_| self.goes_by_clock).zip(Self::lag(standing, now));
        if let Some(time) = by_clock.map(|(clock, lag)| clock - lag).or(now.passed) {
            standing.pass(&self.rule, time, announce);
        }
    }

    fn next(&self, standing: &Standing, now: Now) -> Next {
        let (watch, is_changing) = (&standing.watch, standing.change.is_some());
        match (watch.deadline(&self.rule), standing.last) {
            _ if is_changing && self.goes_by_clock => Next::AtNextRow,
            (_, last) if is_changing => Next::At(last.unwrap_or(Timestamp::MIN)),
            (Some(deadline), _) if self.goes_by_clock => {
                Next::At(deadline + Self::lag(standing, now).unwrap_or_default())
            }
            (Some(deadline), _) => Next::At(deadline),
            (None, _) if !watch.is_idle() => Next::AtNextRow,
            // Until then, a change could count from before this one.
            (None, Some(last)) if !self.goes_by_clock && Some(last) > now.passed => Next::At(last),
            (None, _) => Next::Forget,
        }
    }

    fn is_firing(standing: &Standing) -> bool {
        standing.watch.is_firing()
    }

    fn discard(&mut self, key: Option<&[u8]>, context: &mut Context) -> Flow {
        let Some(key) = key else {
            (self.wrong_rows, self.size) = (self.space.table(), StateSize::default());
            return Flow::Done;
        };
        let Self { wrong_rows, size, .. } = self;
        delete_prefixed(wrong_rows, &TableKey::default().bytes(key), context, |entry, _| {
            size.remove(0, entry_bytes(entry));
        })
    }

    fn size(&self) -> StateSize {
        self.size
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(WRONG_ROWS, &mut self.wrong_rows);
        tables.table(SIZE).put(&self.size);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(WRONG_ROWS, &mut self.wrong_rows)?;
        tables.table(SIZE, |reader| reader.take().map(|size| self.size = size))
    }
}

impl Keeper for Standings {
    type State = Standing;

    fn heap_bytes(standing: &Standing) -> usize {
        standing.watch.row.len() + standing.change.as_ref().map_or(0, |change| change.row.len())
    }
}

impl Pageable for Standing {
    type Pool = Standings;

    fn write(&self, pool: &Standings, writer: &mut Writer) {
        writer.put(&(self.last, self.heard, self.told, self.rows, self.wrong_rows, &self.change));
        self.watch.write(&pool.rule, writer);
    }

    fn read(pool: &mut Standings, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (last, heard, told, rows, wrong_rows, change) = reader.take()?;
        let watch = Watch::read(&mut pool.rule, reader)?;
        Ok(Self { watch, last, heard, told, rows, wrong_rows, change })
    }
}

//! The rows that wait on one side of an interval join.

use serde::{Deserialize, Serialize};

use crate::engine::StateSize;
use crate::engine::codec::{Unreadable, Writer};
use crate::engine::operator::join::JoinKey;
use crate::engine::operator::timetable::Timetable;
use crate::engine::ordered::{TableKey, take_number, take_time};
use crate::engine::row::RowBuffer;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::time::{Duration, Timestamp};

/// For each side: its `by_key`, its `by_time` and its totals.
const TABLES: [[&str; 3]; 2] =
    [["left rows", "left times", "left totals"], ["right rows", "right times", "right totals"]];

/// Its position in both tables, and what those add to an entry.
const BYTES_PER_ROW: usize = 64;

/// A row's event time, then its number in the order of arrival.
pub type Position = (Timestamp, u64);

pub struct Side {
    /// A row's matches lie from its time plus the first of these to its time plus the second.
    pub reach: (Duration, Duration),
    /// By class and position, a [`Waiting`].
    by_key: Table,
    /// By position, the bytes that the row counts as and its class.
    by_time: Timetable<Timestamp>,
    pub totals: Totals,
    scratch: Writer,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Totals {
    arrivals: u64,
    pub size: StateSize,
    /// The latest time of a row that was ever kept.
    pub last_kept: Option<Timestamp>,
    /// The latest time of a row that could match, and is held no more.
    pub last_freed: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub struct Waiting<'a> {
    /// Past the millisecond of its position.
    pub nanos: u32,
    /// It is kept up only on an outer side.
    pub is_matched: bool,
    pub key: &'a [u8],
    pub row: &'a [u8],
}

impl<'a> Waiting<'a> {
    fn write(self, writer: &mut Writer) -> &[u8] {
        writer.buffer().clear();
        writer.put(&(self.nanos, self.is_matched));
        writer.put_bytes(self.key);
        writer.buffer().extend_from_slice(self.row);
        writer.buffer()
    }

    fn read(bytes: &'a [u8]) -> Option<Self> {
        let ((nanos, is_matched, key), row) = postcard::take_from_bytes(bytes).ok()?;
        Some(Self { nanos, is_matched, key, row })
    }
}

fn key_of(class: &[u8], (time, arrival): Position) -> TableKey {
    TableKey::default().rest(class).time(time).number(arrival)
}

impl Side {
    pub fn new(reach: (Duration, Duration), space: &Space) -> Self {
        let (by_key, by_time) = (space.table(), Timetable::new(space));
        Self { reach, by_key, by_time, totals: Totals::default(), scratch: Writer::default() }
    }

    /// The watermark that rules out any further match for a row of this time.
    pub fn expiry_of(&self, time: Timestamp) -> Timestamp {
        time + self.reach.1 + Duration::MILLISECOND
    }

    pub fn first_expiry(&self) -> Option<Timestamp> {
        self.by_time.first().map(|time| self.expiry_of(time))
    }

    pub fn keep(&mut self, class: &[u8], time: Timestamp, waiting: Waiting) {
        let Totals { arrivals, size, last_kept, .. } = &mut self.totals;
        (*arrivals, *last_kept) = (arrivals.wrapping_add(1), Some(time).max(*last_kept));
        let encoded = waiting.write(&mut self.scratch);
        self.by_key.put(&key_of(class, (time, *arrivals)), encoded);
        let bytes = BYTES_PER_ROW + 2 * class.len() + encoded.len();
        size.add(1, bytes);
        self.scratch.buffer().clear();
        self.scratch.put(&bytes);
        self.scratch.buffer().extend_from_slice(class);
        self.by_time.put(time, &arrivals.to_be_bytes(), self.scratch.buffer());
    }

    /// Gives `meet` the rows of a class from a position up to a time, until it gives `None`. Else it
    /// tells whether to mark the row as matched. Gives the position at which it stopped.
    pub fn meet(
        &mut self,
        class: &[u8],
        (from, to): (Position, Timestamp),
        mut meet: impl FnMut(Timestamp, Waiting) -> Option<bool>,
    ) -> Option<Position> {
        if self.totals.last_kept < Some(from.0) || self.by_time.first().is_none_or(|it| it > to) {
            return None;
        }
        let (mut marked, mut stop) = (RowBuffer::default(), None);
        let mut entries = self.by_key.scan(&key_of(class, from));
        while let Some((key, value)) = entries.next_entry()
            && let Some(mut rest) = key.strip_prefix(class)
            && let Some(position) = take_time(&mut rest).zip(take_number(&mut rest))
            && position.0 <= to
            && let Some(waiting) = Waiting::read(value)
        {
            let Some(marks) = meet(position.0, waiting) else {
                stop = Some(position);
                break;
            };
            if marks && !waiting.is_matched {
                let matched = Waiting { is_matched: true, ..waiting };
                marked.push_encoded(key, matched.write(&mut self.scratch));
            }
        }
        drop(entries);
        marked.iter().for_each(|(key, value)| self.by_key.put(key, value));
        stop
    }

    /// Frees the first rows while `is_due` accepts their expiry. `C` is lent to it and to `unmatched`,
    /// which, if there is one, is given each row that was never matched.
    pub fn free_while<C>(
        &mut self,
        context: &mut C,
        is_due: impl Fn(Timestamp, &mut C) -> bool,
        unmatched: Option<impl Fn(&[u8], &mut C)>,
    ) {
        let patience = self.reach.1 + Duration::MILLISECOND;
        self.by_time.take_while(|time, mut arrival, value| {
            if !is_due(time + patience, context) {
                return false;
            }
            let (bytes, class) = postcard::take_from_bytes(value).unwrap_or_default();
            let key = key_of(class, (time, take_number(&mut arrival).unwrap_or_default()));
            if let Some(unmatched) = &unmatched
                && let Some(stored) = self.by_key.get(&key)
                && let Some(Waiting { is_matched: false, row, .. }) = Waiting::read(&stored)
            {
                unmatched(row, context);
            }
            self.by_key.delete(&key);
            self.totals.size.remove(1, bytes);
            if JoinKey::of(class).can_match() {
                self.totals.last_freed = self.totals.last_freed.max(Some(time));
            }
            true
        });
    }

    pub fn save(&mut self, side: usize, tables: &mut OwnSaver) {
        let [rows, times, totals] = names(side);
        tables.paged(rows, &mut self.by_key);
        self.by_time.save(times, tables);
        tables.table(totals).put(&self.totals);
    }

    pub fn load(&mut self, side: usize, tables: &mut Loader) -> Result<(), Unreadable> {
        let [rows, times, totals] = names(side);
        tables.paged(rows, &mut self.by_key)?;
        self.by_time.load(times, tables)?;
        tables.table(totals, |reader| reader.take().map(|totals| self.totals = totals))
    }
}

fn names(side: usize) -> [TableName; 3] {
    TABLES[side].map(|name| TableName { name, version: 1 })
}

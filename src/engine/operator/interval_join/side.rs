//! The rows that wait on one side of an interval join. Those in tables all come before those that
//! are resident.

use serde::{Deserialize, Serialize};

use super::recent::Recent;
use crate::engine::StateSize;
use crate::engine::codec::{Unreadable, Writer};
use crate::engine::operator::join::JoinKey;
use crate::engine::operator::residence::Disuse;
use crate::engine::operator::timetable::Timetable;
use crate::engine::ordered::{TableKey, take_number, take_time};
use crate::engine::row::RowBuffer;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Claim, Space, Table};
use crate::time::{Duration, Timestamp};

/// For each side: its `by_key`, its `by_time`, and its totals with its resident rows.
const TABLES: [[&str; 3]; 2] =
    [["left rows", "left times", "left resident"], ["right rows", "right times", "right resident"]];

/// Its position in both tables, and what those add to an entry.
const BYTES_PER_ROW: usize = 64;
/// Saving or paging out what is resident does not give way.
const MOST_RESIDENT_BYTES: u64 = 64 << 20;

/// A row's event time, then its number in the order of arrival.
pub type Position = (Timestamp, u64);

pub struct Side {
    /// A row's matches lie from its time plus the first of these to its time plus the second.
    pub reach: (Duration, Duration),
    /// By class and position, a [`Waiting`].
    by_key: Table,
    /// By position, the bytes that the row counts as and its class.
    by_time: Timetable<Timestamp>,
    recent: Recent,
    claim: Claim,
    pub totals: Totals,
    disuse: Disuse,
    scratch: Writer,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Totals {
    arrivals: u64,
    pub size: StateSize,
    /// No row in the tables has a later time.
    last_paged: Option<Timestamp>,
    /// The latest time of a row that could match, and is held no more.
    pub last_freed: Option<Timestamp>,
}

impl Totals {
    fn note_freed(&mut self, class: &[u8], time: Timestamp, bytes: usize) {
        self.size.remove(1, bytes);
        if JoinKey::of(class).can_match() {
            self.last_freed = self.last_freed.max(Some(time));
        }
    }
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
    fn mark_matched(encoded: &mut [u8]) {
        encoded.first_mut().into_iter().for_each(|is_matched| *is_matched = 1);
    }

    fn write(self, writer: &mut Writer) -> &[u8] {
        writer.buffer().clear();
        writer.put(&(self.is_matched, self.nanos));
        writer.put_bytes(self.key);
        writer.buffer().extend_from_slice(self.row);
        writer.buffer()
    }

    fn read(bytes: &'a [u8]) -> Option<Self> {
        let ((is_matched, nanos, key), row) = postcard::take_from_bytes(bytes).ok()?;
        Some(Self { nanos, is_matched, key, row })
    }
}

fn bytes_of(class: &[u8], encoded: &[u8]) -> usize {
    BYTES_PER_ROW + 2 * class.len() + encoded.len()
}

fn key_of(class: &[u8], (time, arrival): Position) -> TableKey {
    TableKey::default().rest(class).time(time).number(arrival)
}

impl Side {
    pub fn new(reach: (Duration, Duration), space: &Space) -> Self {
        let (by_key, by_time) = (space.table(), Timetable::new(space));
        let (recent, totals, scratch) = Default::default();
        Self {
            reach,
            by_key,
            by_time,
            recent,
            claim: space.claim(),
            totals,
            disuse: Disuse::default(),
            scratch,
        }
    }

    /// The watermark that rules out any further match for a row of this time.
    pub fn expiry_of(&self, time: Timestamp) -> Timestamp {
        time + self.reach.1 + Duration::MILLISECOND
    }

    pub fn first_expiry(&self) -> Option<Timestamp> {
        self.by_time.first().or_else(|| self.recent.first()).map(|time| self.expiry_of(time))
    }

    pub fn keep(&mut self, class: &[u8], time: Timestamp, waiting: Waiting) {
        self.totals.arrivals = self.totals.arrivals.wrapping_add(1);
        let (position, encoded) = ((time, self.totals.arrivals), waiting.write(&mut self.scratch));
        self.totals.size.add(1, bytes_of(class, encoded));
        let row = [class, encoded].concat();
        match self.by_time.first().is_some() && Some(time) < self.totals.last_paged {
            true => self.put(position, &row, Table::put),
            false => self.recent.insert(position, row.into()),
        }
    }

    /// `row` is as [`Recent`] holds it.
    fn put(&mut self, (time, arrival): Position, row: &[u8], put: fn(&mut Table, &[u8], &[u8])) {
        let JoinKey { class, values: encoded } = JoinKey::of(row);
        put(&mut self.by_key, &key_of(class, (time, arrival)), encoded);
        self.scratch.buffer().clear();
        self.scratch.put(&bytes_of(class, encoded));
        self.scratch.buffer().extend_from_slice(class);
        self.by_time.put(time, &arrival.to_be_bytes(), self.scratch.buffer());
        self.totals.last_paged = self.totals.last_paged.max(Some(time));
    }

    pub fn make_room(&mut self) {
        let bytes = self.recent.bytes();
        if self.claim.is_too_much(bytes) || bytes > MOST_RESIDENT_BYTES {
            self.page_out();
        }
    }

    pub fn page_out(&mut self) {
        let recent = std::mem::take(&mut self.recent);
        recent.iter().for_each(|(position, row)| self.put(position, row, Table::put_in_bulk));
        self.claim.is_too_much(0);
    }

    /// Gives `meet` the rows of a class from a position up to a time, until it gives `None`. Else it
    /// tells whether to mark the row as matched. Gives the position at which it stopped.
    pub fn meet(
        &mut self,
        class: &[u8],
        (from, to): (Position, Timestamp),
        mut meet: impl FnMut(Timestamp, Waiting) -> Option<bool>,
    ) -> Option<Position> {
        self.meet_paged(class, (from, to), &mut meet).or_else(|| {
            self.recent.meet(class, (from, to), |time, encoded| {
                let marks =
                    Waiting::read(encoded).map_or(Some(false), |waiting| meet(time, waiting));
                if marks == Some(true) {
                    Waiting::mark_matched(encoded);
                }
                marks.is_some()
            })
        })
    }

    fn meet_paged(
        &mut self,
        class: &[u8],
        (from, to): (Position, Timestamp),
        mut meet: impl FnMut(Timestamp, Waiting) -> Option<bool>,
    ) -> Option<Position> {
        if self.totals.last_paged < Some(from.0) || self.by_time.first().is_none_or(|it| it > to) {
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
        if self.by_time.first().is_none() {
            while self.recent.first().is_some_and(|time| is_due(time + patience, context))
                && let Some(((time, _), row)) = self.recent.pop_first()
            {
                let JoinKey { class, values: encoded } = JoinKey::of(&row);
                unmatched
                    .iter()
                    .for_each(|unmatched| give_unmatched(encoded, |row| unmatched(row, context)));
                self.totals.note_freed(class, time, bytes_of(class, encoded));
            }
            return;
        }
        self.by_time.take_while(|time, mut arrival, value| {
            if !is_due(time + patience, context) {
                return false;
            }
            let (bytes, class) = postcard::take_from_bytes(value).unwrap_or_default();
            let key = key_of(class, (time, take_number(&mut arrival).unwrap_or_default()));
            if let Some(unmatched) = &unmatched
                && let Some(stored) = self.by_key.get(&key)
            {
                give_unmatched(&stored, |row| unmatched(row, context));
            }
            self.by_key.delete(&key);
            self.totals.note_freed(class, time, bytes);
            true
        });
    }

    pub fn save(&mut self, side: usize, tables: &mut OwnSaver) {
        let [rows, times, totals] = names(side);
        if self.disuse.is_mostly_unchanged(self.recent.bytes(), self.totals.arrivals) {
            self.page_out();
        }
        tables.paged(rows, &mut self.by_key);
        self.by_time.save(times, tables);
        let writer = tables.table(totals);
        writer.put(&(&self.totals, self.recent.iter().len()));
        for (position, row) in self.recent.iter() {
            writer.put(&position);
            writer.put_bytes(row);
            writer.cut_if_large();
        }
    }

    pub fn load(&mut self, side: usize, tables: &mut Loader) -> Result<(), Unreadable> {
        let [rows, times, totals] = names(side);
        tables.paged(rows, &mut self.by_key)?;
        self.by_time.load(times, tables)?;
        tables.table(totals, |reader| {
            self.totals = reader.take()?;
            self.disuse = Disuse::since(self.totals.arrivals);
            for _ in 0..reader.take_count()? {
                self.recent.insert(reader.take()?, reader.take_bytes()?.into());
            }
            Ok(())
        })
    }
}

fn give_unmatched(encoded: &[u8], give: impl FnOnce(&[u8])) {
    if let Some(Waiting { is_matched: false, row, .. }) = Waiting::read(encoded) {
        give(row);
    }
}

fn names(side: usize) -> [TableName; 3] {
    TABLES[side].map(|name| TableName { name, version: 1 })
}

//! The partitions of a top-N. One is read once for all the rows that a micro-batch has for it, and
//! then reports what they have changed on the whole.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::board::{Board, Rule};
use super::pile::Shelf;
use super::report::{Notice, Report};
use crate::engine::StateSize;
use crate::engine::agenda::rows_worth;
use crate::engine::codec::Unreadable;
use crate::engine::keys::KeySet;
use crate::engine::operator::expiry::delete_prefixed;
use crate::engine::operator::{Context, Flow};
use crate::engine::ordered::TableKey;
use crate::engine::row::{Row, extend_row};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::expr::Value;
use crate::paged::{Arena, Space, Table};
use crate::plan::Numbering;

/// By the identity of a partition, its [`Board`].
const BOARDS: TableName = TableName { name: "boards", version: 1 };
/// By partition and [zone](super::pile::Zone).
const SHELF: TableName = TableName { name: "shelf", version: 1 };
const TOTALS: TableName = TableName { name: "totals", version: 1 };

/// They are closed once they hold about this much. When that is follows from the rows alone.
const MOST_OPEN_BYTES: usize = if cfg!(test) { 2000 } else { 2 << 20 };
const BYTES_PER_BOARD: usize = 256;
const BYTES_PER_ROW: usize = 96;

/// How a place becomes a row of the output.
#[derive(Clone, Copy)]
pub struct Showing {
    pub width: usize,
    /// How many bytes lie between the sort values and the row.
    pub tie_bytes: usize,
    /// `None` if no one reads the ranks.
    pub numbering: Option<Numbering>,
}

#[derive(Serialize, Deserialize)]
struct Totals {
    arrivals: u64,
    size: StateSize,
}

pub struct Boards {
    pub rule: Rule,
    pub arrivals: u64,
    showing: Showing,
    stored: Table,
    shelf: Shelf,
    /// The partitions that are open, and the boards of those that have yet to be closed.
    partitions: KeySet,
    open: VecDeque<Board>,
    open_bytes: usize,
    /// For the rows of the open boards.
    arena: Arena,
    /// That of the board which was closed last.
    report: Option<Report>,
    notices: VecDeque<Notice>,
    scratch: Vec<u8>,
}

fn key_of(partition: &[u8]) -> TableKey {
    TableKey::default().clustered(partition)
}

impl Boards {
    pub fn new(rule: Rule, showing: Showing, space: &Space) -> Self {
        let (size, partition) = Default::default();
        Self {
            rule,
            arrivals: 0,
            showing,
            stored: space.table(),
            shelf: Shelf { table: space.table(), size, partition },
            partitions: KeySet::default(),
            open: VecDeque::new(),
            open_bytes: 0,
            arena: Arena::default(),
            report: None,
            notices: VecDeque::new(),
            scratch: Vec::new(),
        }
    }

    /// Not while they are being [closed](Self::close).
    pub fn open(&mut self, partition: &[u8]) -> (&mut Board, &mut Shelf, &mut Arena) {
        let (number, is_new) = self.partitions.insert(partition);
        if is_new {
            let stored =
                self.stored.get_into(&key_of(partition), &mut self.arena).unwrap_or_default();
            self.open_bytes += BYTES_PER_BOARD + partition.len() + 2 * stored.len();
            self.open.push_back(Board::read(&stored));
        }
        self.shelf.turn_to(partition);
        (&mut self.open[number], &mut self.shelf, &mut self.arena)
    }

    /// Moves one row of the partition across the limit, if one is on the wrong side.
    pub fn balance(&mut self, partition: &[u8]) -> bool {
        let (rule, (board, shelf, _)) = (self.rule, self.open(partition));
        let has_moved = board.balance(rule, shelf);
        let moved = board.moves.last().filter(|_| has_moved).map(|(place, _)| place.bytes.len());
        moved.inspect(|bytes| self.note_row(*bytes)).is_some()
    }

    /// Counts a row that an open board may now hold.
    pub fn note_row(&mut self, bytes: usize) {
        self.open_bytes += BYTES_PER_ROW + bytes;
    }

    pub fn are_full(&self) -> bool {
        self.open_bytes > MOST_OPEN_BYTES
    }

    /// Stores the open boards, and gives their changes. It is called until it is done.
    pub fn close(&mut self, context: &mut Context) -> Flow {
        while !context.must_pause() {
            if let Some(notice) = self.notices.front_mut() {
                self.showing.give(notice, context);
                self.notices.pop_front_if(|notice| notice.copies == 0);
            } else if self.report.as_mut().is_some_and(|it| it.step(&self.shelf, &mut self.notices))
            {
                continue;
            } else if let Some(board) = self.open.pop_front() {
                self.store(&board, self.partitions.len() - self.open.len() - 1);
                *context.budget -= rows_worth(self.scratch.len());
                self.report = Some(Report::new(board, self.showing.numbering));
            } else {
                self.partitions.clear();
                (self.open_bytes, self.report, self.arena) = Default::default();
                return Flow::Done;
            }
        }
        Flow::Paused
    }

    fn store(&mut self, board: &Board, number: usize) {
        let partition = self.partitions.key(number);
        self.shelf.turn_to(partition);
        self.scratch.clear();
        if board.is_changed && board.is_empty() {
            self.stored.delete(&key_of(partition));
        } else if board.is_changed {
            board.write(&mut self.scratch);
            self.stored.put(&key_of(partition), &self.scratch);
        }
    }

    /// Drops a partition's rows, and takes none back. It is called until it is done.
    pub fn forget(&mut self, partition: &[u8], context: &mut Context) -> Flow {
        if self.partitions.find(partition).is_some() && self.close(context) == Flow::Paused {
            return Flow::Paused;
        }
        self.shelf.turn_to(partition);
        let Shelf { table, size, partition: prefix } = &mut self.shelf;
        if let Some(stored) = self.stored.get(&key_of(partition)) {
            *size -= Board::read(&stored).size_at_hand();
            self.stored.delete(&key_of(partition));
        }
        delete_prefixed(table, prefix, context, |key, _| {
            *size -= Shelf::size_of(key.get(prefix.len()..).unwrap_or_default());
        })
    }

    pub fn size(&self) -> StateSize {
        self.shelf.size
    }

    /// Between two micro-batches, when none is open.
    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(BOARDS, &mut self.stored);
        tables.paged(SHELF, &mut self.shelf.table);
        tables.table(TOTALS).put(&Totals { arrivals: self.arrivals, size: self.shelf.size });
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(BOARDS, &mut self.stored)?;
        tables.paged(SHELF, &mut self.shelf.table)?;
        tables.table(TOTALS, |reader| {
            Totals { arrivals: self.arrivals, size: self.shelf.size } = reader.take()?;
            Ok(())
        })
    }
}

impl Showing {
    /// Gives one copy.
    fn give(self, notice: &mut Notice, context: &mut Context) {
        let Notice { change, place, copies, rank } = notice;
        let values = place.bytes.get(place.sort_end.saturating_add(self.tie_bytes)..);
        let mut row = Row::new();
        extend_row(&mut row, values.unwrap_or_default(), self.width);
        row.push(Value::Number((*rank).into()));
        context.out.push(context.moment, *change, &row);
        *copies -= 1;
        *rank = rank.saturating_sub((self.numbering == Some(Numbering::RowNumber)).into());
    }
}

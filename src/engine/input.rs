//! What goes into the engine: the log's entries, and the commands that are part of a query's input.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Forecast, HeadStart, Heading, KeyMark, Past, RepairStep, Revisions};
use crate::event::Events;
use crate::time::{ClockTime, Timestamp, Watermark};

/// A place in the one order of all writes to the server. Writes count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place(pub u64);

/// When something happened, in the order that every query sees. A later place never has an earlier
/// time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub time: ClockTime,
    pub place: Place,
}

impl Stamp {
    /// A timer's stamp, which comes before every write of the same millisecond.
    pub fn of_timer(due: ClockTime) -> Self {
        Self { time: due, place: Place(0) }
    }
}

/// A point in one source: its entries are numbered from 0 with no gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub entry: u64,
    /// How many of that entry's events lie before the point.
    pub event: u32,
}

impl Cursor {
    /// No request has so many events.
    pub const MOST_KEPT_ROWS: u32 = u32::MAX / 2;

    /// The rows that retention has kept of a keyed stream stand in for the entry before `boundary`,
    /// the last that it removed. Their numbers are too high to be taken for that entry's own.
    pub fn of_kept_row(boundary: u64, row: u32) -> Self {
        Self { entry: boundary.saturating_sub(1), event: Self::MOST_KEPT_ROWS.saturating_add(row) }
    }

    pub fn is_in_kept_rows(self) -> bool {
        self.event >= Self::MOST_KEPT_ROWS
    }
}

/// One request to a stream, or a piece of one micro-batch of a query that another reads.
#[derive(Debug)]
pub struct Entry {
    pub stamp: Stamp,
    /// The offset of its first event. With no events, that of the source's next one.
    pub first_offset: u64,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Events(Events),
    Heartbeat {
        partition: Option<String>,
        watermark: Timestamp,
    },
    Notice(Notice),
    /// Another query's rows, each with its event time as its timestamp, then its watermark.
    Rows {
        rows: Events,
        results: Vec<RowHeader>,
        forecast: Forecast,
        piece: Piece,
    },
    /// The rows that retention has kept of a keyed stream, each with the offset and the append time
    /// that it had. They move no watermark.
    Kept {
        rows: Events,
        origins: Vec<(u64, ClockTime)>,
        piece: Piece,
    },
}

/// How many rows of the same micro-batch lie around those of an entry. No result depends on it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece {
    pub before: u32,
    pub after: u32,
}

/// All that a result of another query has besides its row.
#[derive(Clone, Debug)]
pub struct RowHeader {
    pub heading: Heading,
    /// A JSON object, or nothing.
    pub key: String,
    /// [`ResultRow::prior_watermark`](super::ResultRow::prior_watermark)
    pub prior_watermark: Watermark,
    pub mark: KeyMark,
}

/// What the server itself has to tell of a stream. It is stored, so new kinds go last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// From the entry's stamp on, the stream's producers cannot be heard. With no `until`, that lasts
    /// to the next outage that has one.
    Outage { until: Option<ClockTime> },
    /// These partitions exist, and are waited for though they have not spoken.
    Partitions(Vec<String>),
}

/// The engine's view of the log. It asks for an entry again when `max_drift` left it unread.
pub trait Input {
    /// That entry of the plan's `source`, or `None` if it has not been written yet.
    ///
    /// # Errors
    /// With the reason, if it was written and cannot be read.
    fn entry(&mut self, source: usize, number: u64) -> Result<Option<Arc<Entry>>, String>;

    /// If the entry comes in pieces, the one that has the event at the cursor.
    ///
    /// # Errors
    /// As [`Self::entry`].
    fn piece(&mut self, source: usize, at: Cursor) -> Result<Option<Arc<Entry>>, String> {
        self.entry(source, at.entry)
    }

    /// Without it, nothing is repaired.
    fn past(&mut self) -> Option<&mut dyn Past> {
        None
    }

    /// Without it, nothing is replaced.
    fn revisions(&mut self) -> Option<&mut dyn Revisions> {
        None
    }

    /// What has been done already to an entry that it gave.
    fn head_start(&mut self, _source: usize, _: &Arc<Entry>) -> Option<&mut HeadStart> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    pub stamp: Stamp,
    pub kind: CommandKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandKind {
    /// One run of `available_now`.
    Run,
    Drain,
    Repair(RepairStep),
    /// Another plan takes over: see [`Revisions::revision`].
    Replace,
}

impl Entry {
    #[inline]
    pub fn offset(&self, event: usize) -> u64 {
        self.origin(event).map_or(self.first_offset + event as u64, |(offset, _)| offset)
    }

    #[inline]
    pub fn appended(&self, event: usize) -> ClockTime {
        self.origin(event).map_or(self.stamp.time, |(_, appended)| appended)
    }

    #[inline]
    fn origin(&self, event: usize) -> Option<(u64, ClockTime)> {
        let Content::Kept { origins, .. } = &self.content else { return None };
        origins.get(event).copied()
    }

    /// Whether a cursor at that event of the whole entry lies in this piece.
    pub fn reaches(&self, event: u32) -> bool {
        let Piece { before, after } = self.content.piece();
        let count = self.content.events().map_or(0, Events::len);
        event.checked_sub(before).is_some_and(|within| after == 0 || (within as usize) < count)
    }
}

impl Content {
    pub fn is_backfill(&self) -> bool {
        matches!(self, Self::Events(events) if events.is_backfill())
    }

    pub fn piece(&self) -> Piece {
        match self {
            Self::Rows { piece, .. } | Self::Kept { piece, .. } => *piece,
            Self::Events(_) | Self::Heartbeat { .. } | Self::Notice(_) => Piece::default(),
        }
    }

    pub fn events(&self) -> Option<&Events> {
        match self {
            Self::Events(rows) | Self::Rows { rows, .. } | Self::Kept { rows, .. } => Some(rows),
            Self::Heartbeat { .. } | Self::Notice(_) => None,
        }
    }
}

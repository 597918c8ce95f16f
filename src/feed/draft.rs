//! The items of a feed's next frame, and their encoding, which needs nothing else and so any core.

use super::frame::{BatchPoint, CommonFields, Item, LAST_ROW, Meta};
use super::stored::Row;
use crate::base::Error;
use crate::control::FeedPosition;
use crate::engine::{Forecast, ResultRows, Stamp};
use crate::store::Payload;

const FRAME_BYTES: usize = 64 << 10;
/// Rows that wait keep their events in memory, however few of those they show.
const HELD_BYTES: usize = 1 << 20;
/// About what an item takes besides its JSON.
const ITEM_BYTES: usize = 32;

pub enum Piece {
    Rows(ResultRows),
    Row {
        common: CommonFields,
        key: Vec<u8>,
        row: Vec<u8>,
    },
    /// Makes the row before it the last of a batch, and is no item.
    Close,
    End(Stamp, Forecast),
    Reject(Vec<u8>),
}

impl From<Row<'_>> for Piece {
    fn from(Row { common, key, row }: Row) -> Self {
        Self::Row { common, key: key.to_vec(), row: row.to_vec() }
    }
}

/// A place between two items.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub position: FeedPosition,
    /// Whether rows of the next batch lie before it.
    pub is_inside: bool,
}

#[derive(Default)]
pub struct Draft {
    start: Point,
    pub end: Point,
    pieces: Vec<Piece>,
    bytes: usize,
    held_bytes: usize,
    /// How many pieces there were at the last end of a batch, and the point there.
    whole: Option<(usize, Point)>,
}

pub struct Outgoing {
    /// Where its writer takes the log to end.
    pub from: FeedPosition,
    pub to: FeedPosition,
    pub meta: Meta,
    pub bytes: Vec<u8>,
    pub payload: Payload,
}

impl Draft {
    pub fn after(position: FeedPosition) -> Self {
        Self { end: Point { position, is_inside: false }, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FRAME_BYTES || self.held_bytes >= HELD_BYTES
    }

    pub fn push(&mut self, piece: Piece) {
        if self.is_empty() {
            self.start = self.end;
        }
        let Point { position, is_inside } = &mut self.end;
        let (items, bytes) = match &piece {
            Piece::Rows(rows) => {
                self.held_bytes += rows.held_bytes();
                (rows.count(), rows.json_bytes())
            }
            Piece::Row { key, row, .. } => (1, key.len() + row.len()),
            Piece::Reject(json) => (1, json.len()),
            Piece::Close | Piece::End(..) => (0, 0),
        };
        position.seq += items as u64;
        position.batches += u64::from(matches!(piece, Piece::End(..)));
        *is_inside = matches!(piece, Piece::Rows(_) | Piece::Row { .. });
        self.bytes += bytes + ITEM_BYTES;
        self.pieces.push(piece);
        if items == 0 {
            self.whole = Some((self.pieces.len(), self.end));
        }
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { end: self.end, ..Self::default() })
    }

    /// Leaves the batch that is under way.
    pub fn take_whole_batches(&mut self) -> Self {
        let Some((count, end)) = self.whole else { return Self::default() };
        let mut whole = Self { end, ..std::mem::replace(self, Self { end, ..Self::default() }) };
        whole.pieces.drain(count..).for_each(|piece| self.push(piece));
        whole
    }

    pub fn encode(self) -> Result<Outgoing, Error> {
        let mut encoder = Encoder { bytes: Vec::with_capacity(self.bytes), ..Encoder::default() };
        self.pieces.into_iter().for_each(|piece| encoder.put(piece));
        let point =
            |Point { position, is_inside }| BatchPoint { batches: position.batches, is_inside };
        Ok(Outgoing {
            from: self.start.position,
            to: self.end.position,
            meta: Meta { start: point(self.start), end: point(self.end) },
            payload: Payload::new(&encoder.bytes)?,
            bytes: encoder.bytes,
        })
    }
}

#[derive(Default)]
struct Encoder {
    bytes: Vec<u8>,
    common: Option<CommonFields>,
    /// Where the tag of the open batch's latest row is.
    last_row: Option<usize>,
}

impl Encoder {
    fn put(&mut self, piece: Piece) {
        match piece {
            Piece::Rows(rows) => rows.for_each(|result| self.put_row(Row::of(result))),
            Piece::Row { common, key, row } => self.put_row(Row { common, key: &key, row: &row }),
            Piece::Close => self.close_batch(),
            Piece::End(stamp, forecast) => {
                self.close_batch();
                Item::End(stamp, forecast).put(&mut self.bytes);
            }
            Piece::Reject(json) => Item::Reject(&json).put(&mut self.bytes),
        }
    }

    #[inline(always)]
    fn put_row(&mut self, Row { common, key, row }: Row) {
        if self.common != Some(common) {
            Item::CommonFields(common).put(&mut self.bytes);
            self.common = Some(common);
        }
        self.last_row = Some(self.bytes.len());
        Item::Row { key, row, is_last: false }.put(&mut self.bytes);
    }

    fn close_batch(&mut self) {
        if let Some(tag) = self.last_row.take() {
            self.bytes[tag] = LAST_ROW;
        }
        self.common = None;
    }
}

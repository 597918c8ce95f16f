//! The rows that retention would have removed, in a log of their own.
//!
//! A *generation* is the table as it was before one frame of the stream, its *boundary*. It is
//! written in pieces, and counts once its last piece is synced. Only then are those frames removed.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::changes::key_of;
use crate::base::{Error, codec};
use crate::engine::{Content, Cursor, Entry, KeyedRecord, KeyedTable, Piece, Stamp};
use crate::event::{Envelope, Events, EventsBuilder};
use crate::store::{Log, LogId, LogOptions, NewFrame, Payload, Revision, Seek, Store, StoreError};
use crate::time::ClockTime;

const PIECE_BYTES: usize = 1 << 20;

/// A piece's metadata. Its payload is each row's offset and append time, and then the rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct PieceMeta {
    boundary: u64,
    is_first: bool,
    is_last: bool,
}

#[derive(Clone)]
pub struct Generation {
    pub boundary: u64,
    pub written: ClockTime,
    first_frame: u64,
    /// How many rows it has up to the end of each piece.
    ends: Arc<Vec<u32>>,
}

impl Generation {
    fn rows(&self) -> u32 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Where each piece with rows begins.
    pub fn pieces(&self) -> impl Iterator<Item = Cursor> {
        let firsts = std::iter::once(0).chain(self.ends.iter().copied());
        let firsts = firsts.take_while(|first| *first < self.rows());
        firsts.map(|first| Cursor::of_kept_row(self.boundary, first))
    }

    pub fn start(&self) -> Cursor {
        self.pieces().next().unwrap_or(Cursor { entry: self.boundary, event: 0 })
    }
}

pub struct KeptRows {
    pub log: Log,
    /// Those that are whole, the oldest first.
    generations: Mutex<Vec<Generation>>,
}

#[derive(Default)]
struct Draft {
    rows: EventsBuilder,
    origins: Vec<(u64, ClockTime)>,
    bytes: usize,
}

fn unreadable() -> Error {
    Error::unreadable("the rows that a stream's retention has kept")
}

fn encode(origins: &[(u64, ClockTime)], rows: &Events) -> Result<Payload, StoreError> {
    let mut bytes = codec::to_bytes(&origins);
    rows.encode(&mut bytes);
    Payload::new(&bytes)
}

fn decode(payload: Vec<u8>, piece: Piece, created: ClockTime) -> Result<Entry, Error> {
    let payload = Bytes::from(payload);
    let mut rest = &*payload;
    let origins = codec::take(&mut rest).ok_or_else(unreadable)?;
    let rows = Events::decode(payload.slice_ref(rest)).map_err(|_| unreadable())?;
    let content = Content::Kept { rows, origins, piece };
    Ok(Entry { stamp: Stamp::of_timer(created), first_offset: 0, content })
}

impl KeptRows {
    pub fn open(store: &Store, id: LogId) -> Result<Self, Error> {
        let log = store.log(id, LogOptions::SYNCED)?;
        let (mut reader, mut generations) = (log.reader(Seek::Start), Vec::new());
        let mut open: Option<(u64, Vec<u32>)> = None;
        while let Some(header) = reader.next_header()? {
            let meta: PieceMeta = codec::take(&mut &*header.meta).ok_or_else(unreadable)?;
            if meta.is_first {
                open = Some((header.position.frame, Vec::new()));
            }
            if let Some((_, ends)) = &mut open {
                ends.push(ends.last().unwrap_or(&0).saturating_add(header.items));
            }
            generations.extend(open.take_if(|_| meta.is_last).map(|(first_frame, ends)| {
                let (boundary, written) = (meta.boundary, header.time);
                Generation { boundary, written, first_frame, ends: ends.into() }
            }));
        }
        Ok(Self { log, generations: Mutex::new(generations) })
    }

    /// The oldest whose boundary is not before this frame.
    pub fn first_from(&self, frame: u64) -> Option<Generation> {
        self.generations.lock().iter().find(|it| it.boundary >= frame).cloned()
    }

    pub fn newest(&self) -> Option<Generation> {
        self.generations.lock().last().cloned()
    }

    /// It is stamped at the stream's beginning, so a query reads it before what it may be joined to.
    pub fn piece(
        &self,
        generation: &Generation,
        at: Cursor,
        created: ClockTime,
    ) -> Result<Entry, Error> {
        let (ends, first) = (&generation.ends, generation.start().event);
        let number = ends.partition_point(|end| *end <= at.event.saturating_sub(first));
        let stored =
            self.log.reader(Seek::Frame(generation.first_frame + number as u64)).next_frame()?;
        let (stored, end) = stored.zip(ends.get(number)).ok_or_else(unreadable)?;
        let before = first.saturating_add(end.saturating_sub(stored.header.items));
        decode(stored.payload, Piece { before, after: generation.rows() - end }, created)
    }

    /// Puts what `revise` gives in the place of each piece, of whole generations and others.
    pub fn rewrite(
        &self,
        created: ClockTime,
        mut revise: impl FnMut(&Entry) -> Result<Option<Entry>, Error>,
    ) -> Result<(), Error> {
        self.log.roll()?;
        for segment in self.log.segments() {
            self.log.rewrite_segment(segment.start.frame, |stored| {
                match revise(&decode(stored.payload, Piece::default(), created)?)? {
                    Some(Entry { content: Content::Kept { rows, origins, .. }, .. }) => {
                        let payload = encode(&origins, &rows)?;
                        Ok::<_, Error>(Some(Revision { meta: stored.header.meta, payload }))
                    }
                    _ => Ok(None),
                }
            })?;
        }
        Ok(self.log.remove_remains()?)
    }

    /// Adds a generation. `key` names the fields of the stream's key.
    pub fn write(
        &self,
        boundary: u64,
        table: &KeyedTable,
        key: &[String],
        stamp: Stamp,
    ) -> Result<(), Error> {
        self.log.roll()?;
        let (first_frame, mut ends) = (self.log.end().frame, Vec::<u32>::new());
        let mut append = |draft: Draft, is_last| {
            let (items, before) = (draft.origins.len() as u32, ends.last().copied().unwrap_or(0));
            if before + items > Cursor::MOST_KEPT_ROWS {
                return Err(Error::Internal("the stream has too many keys to keep".to_owned()));
            }
            let meta =
                &codec::to_bytes(&PieceMeta { boundary, is_first: ends.is_empty(), is_last });
            let payload = &encode(&draft.origins, &draft.rows.finish())?;
            let (time, place) = (stamp.time, stamp.place.0);
            self.log.append(&[NewFrame { items, time, place, meta, payload }])?;
            ends.push(before + items);
            Ok(self.log.sync()?)
        };
        let (mut draft, mut outcome) = (Draft::default(), Ok(()));
        let visited = table.visit(&[], |record| {
            if !record.yields {
                outcome = draft.add(&record, key);
            }
            if outcome.is_ok() && draft.bytes >= PIECE_BYTES {
                outcome = append(std::mem::take(&mut draft), false);
            }
            outcome.is_ok()
        });
        outcome?;
        visited.map_err(StoreError::State)?;
        append(draft, true)?;
        let (written, ends) = (stamp.time, ends.into());
        self.generations.lock().push(Generation { boundary, written, first_frame, ends });
        Ok(())
    }

    /// Removes the generations whose boundary is before this frame.
    pub fn drop_before(&self, frame: u64) -> Result<(), Error> {
        let Some(first) = self.first_from(frame) else { return Ok(()) };
        self.generations.lock().retain(|generation| generation.boundary >= frame);
        if self.log.start().frame < first.first_frame {
            self.log.drop_before(first.first_frame)?;
        }
        Ok(())
    }
}

impl Draft {
    fn add(&mut self, record: &KeyedRecord, key: &[String]) -> Result<(), Error> {
        let KeyedRecord { event, envelope, .. } = *record;
        self.origins.push((record.offset, record.appended));
        self.bytes += event.len() + envelope.key.map_or(0, str::len) + size_of::<KeyedRecord>();
        let pushed = match record.deletes {
            // Its key and its time are all that it takes to keep older events out.
            true => {
                let envelope = Envelope { timestamp: Some(record.time), ..envelope };
                self.rows.push_delete(key_of(key, event).as_deref().unwrap_or(event), envelope)
            }
            false => self.rows.push(event, envelope),
        };
        pushed.map_err(|_| unreadable())
    }
}

//! How one request lies in a stream's log: in one frame, which for an upload has no events and
//! follows the parts that hold them.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use super::keys::Receipt;
use crate::base::spool::Spool;
use crate::base::{Error, codec};
use crate::engine::{Content, Entry, Place, Stamp};
use crate::event::Events;
use crate::store::{Frame, FrameHeader, Log, Payload, Repeats, Seek};
use crate::time::Timestamp;

const USUAL_ENVELOPE_BYTES: usize = 56;

/// What can be learned of a frame without reading its payload.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Meta {
    pub is_heartbeat: bool,
    /// Whether it may name a partition that no earlier frame of that day did.
    pub adds_partitions: bool,
    pub request: Option<RequestId>,
    /// The payload begins with a note of this length: with a `request`, the answer's `skipped`;
    /// without, a source's advance as JSON.
    pub note_bytes: usize,
    /// Stored as one more byte, which other frames lack.
    #[serde(skip)]
    pub is_notice: bool,
}

/// Hashes of an idempotency key and of the request that carried it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId {
    pub key: [u8; 16],
    pub fingerprint: u64,
}

impl RequestId {
    pub fn new(key: &str, variant: &str, body: &[u8]) -> Self {
        Self::with_fingerprint(key, xxh3_64_with_seed(body, xxh3_64(variant.as_bytes())))
    }

    /// The same as `new` gives for those bytes. This blocks.
    pub fn of_spooled(key: &str, variant: &str, body: &Spool) -> Result<Self, Error> {
        const STEP: u64 = 256 << 10;
        let mut hasher = Xxh3::with_seed(xxh3_64(variant.as_bytes()));
        for start in (0..body.bytes()).step_by(STEP as usize) {
            hasher.update(&body.read(start..start + STEP)?);
        }
        Ok(Self::with_fingerprint(key, hasher.digest()))
    }

    fn with_fingerprint(key: &str, fingerprint: u64) -> Self {
        // No sender must be able to make a key that stands for another's.
        let digest = ring::digest::digest(&ring::digest::SHA256, key.as_bytes());
        Self { key: digest.as_ref().first_chunk().copied().unwrap_or_default(), fingerprint }
    }
}

impl Meta {
    pub fn of(header: &FrameHeader) -> Result<Self, Error> {
        let mut bytes = header.meta.as_slice();
        let meta: Self = codec::take(&mut bytes).ok_or_else(|| unreadable(header))?;
        Ok(Self { is_notice: !bytes.is_empty(), ..meta })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = codec::to_bytes(&self);
        bytes.extend(self.is_notice.then_some(1));
        bytes
    }
}

/// Finds the receipts in frames that it is given in order, from the start of a request.
pub struct ReceiptReader<'a> {
    events: &'a Log,
    /// Of the request that is not yet complete.
    in_parts: u32,
}

impl<'a> ReceiptReader<'a> {
    pub fn new(events: &'a Log) -> Self {
        Self { events, in_parts: 0 }
    }

    pub fn of(&mut self, header: &FrameHeader) -> Result<Option<Receipt>, Error> {
        let first_offset = header.position.item.saturating_sub(self.in_parts.into());
        let accepted = self.in_parts.saturating_add(header.items);
        self.in_parts = if header.is_part { accepted } else { 0 };
        let meta = Meta::of(header)?;
        let Some(request) = meta.request else { return Ok(None) };
        let mut skipped = Box::default();
        if meta.note_bytes > 0 {
            let frame = self.events.reader(Seek::Frame(header.position.frame)).next_frame()?;
            let note = frame.as_ref().and_then(|frame| frame.payload.get(..meta.note_bytes));
            skipped = String::from_utf8_lossy(note.ok_or_else(|| unreadable(header))?).into();
        }
        Ok(Some(Receipt { request, time: header.time, first_offset, accepted, skipped }))
    }
}

pub fn encode(content: &Content, note: &str) -> Result<Payload, Error> {
    let mut bytes = Vec::with_capacity(note.len() + USUAL_ENVELOPE_BYTES);
    bytes.extend_from_slice(note.as_bytes());
    match content {
        Content::Events(events)
        | Content::Rows { rows: events, .. }
        | Content::Kept { rows: events, .. } => {
            events.encode_envelopes(&mut bytes);
            let repeats = events.repeats().map(|(starts, stride)| Repeats { starts, stride });
            return Ok(Payload::of_json(&bytes, &events.lines(), repeats.as_ref())?);
        }
        Content::Heartbeat { partition, watermark } => {
            codec::put(&(partition, watermark), &mut bytes);
        }
        Content::Notice(notice) => codec::put(notice, &mut bytes),
    }
    Ok(Payload::new(&bytes)?)
}

/// The entry, and the note that was stored with it.
pub fn decode(Frame { header, payload }: Frame) -> Result<(Entry, String), Error> {
    let meta = Meta::of(&header)?;
    let note = payload.get(..meta.note_bytes).ok_or_else(|| unreadable(&header))?;
    let note = String::from_utf8_lossy(note).into_owned();
    let body = bytes::Bytes::from(payload).slice(meta.note_bytes..);
    let content = if meta.is_heartbeat {
        codec::take::<(Option<String>, Timestamp)>(&mut &*body)
            .map(|(partition, watermark)| Content::Heartbeat { partition, watermark })
    } else if meta.is_notice {
        codec::take(&mut &*body).map(Content::Notice)
    } else {
        Events::decode(body).ok().map(|mut events| {
            events.is_part = header.is_part;
            Content::Events(events)
        })
    };
    let entry = Entry {
        stamp: Stamp { time: header.time, place: Place(header.place) },
        first_offset: header.position.item,
        content: content.ok_or_else(|| unreadable(&header))?,
    };
    Ok((entry, note))
}

/// Those that speak in it.
pub fn partitions(content: &Content) -> &[String] {
    match content {
        _ if content.is_backfill() => &[],
        Content::Events(events) | Content::Rows { rows: events, .. } => events.partitions(),
        Content::Heartbeat { partition, .. } => partition.as_slice(),
        Content::Notice(_) | Content::Kept { .. } => &[],
    }
}

fn unreadable(header: &FrameHeader) -> Error {
    Error::unreadable(format!("the stream's batch at offset {}", header.position.item))
}

//! Stored results and rejects as the JSON that clients get, by copying bytes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::IgnoredAny;

use super::frame::{CommonFields, Item};
use super::numbering::Numbering;
use crate::base::{Error, json};
use crate::engine::{Kind, Reason, Reject};
use crate::expr::json::write_string;
use crate::time::Timestamp;

/// How much to read at once. The item that passes `bytes` is the last.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub items: usize,
    pub bytes: usize,
}

impl Extent {
    pub fn page(items: usize) -> Self {
        Self { items, bytes: 4 << 20 }
    }
}

/// Consecutive results or rejects. Clones share the text.
#[derive(Clone, Debug, Default)]
pub struct Items {
    /// How many items the feed has before the first of `text`.
    after: u64,
    numbering: Numbering,
    /// Each item, then a comma.
    text: Bytes,
    /// Where each item of `text` starts, and where one more would.
    starts: Arc<[usize]>,
    shown: Range<usize>,
}

impl Items {
    pub fn len(&self) -> usize {
        self.shown.len()
    }

    pub fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }

    /// Each seq with its JSON object, which is on one line.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (u64, &[u8])> {
        self.shown.clone().map(|index| {
            let text = &self.text[self.starts[index]..self.starts[index + 1] - 1];
            (self.numbering.seq(self.after + index as u64 + 1), text)
        })
    }

    pub fn last(&self) -> Option<(u64, &[u8])> {
        self.iter().next_back()
    }

    /// The `watermark` of the last item. Nothing that a user wrote follows that member.
    pub fn last_watermark(&self) -> Option<Timestamp> {
        const NAME: &[u8] = br#","watermark":"#;
        let (_, json) = self.last()?;
        let start = json.windows(NAME.len()).rposition(|name| name == NAME)? + NAME.len();
        let (time, _) = str::from_utf8(&json[start..]).ok()?.strip_prefix('"')?.split_once('"')?;
        Timestamp::parse_rfc3339(time).ok()
    }

    /// The `kind` and the `row` of one result. Nothing in the row is read, so its size costs nothing.
    pub fn kind_and_row(result: &str) -> Option<(&str, &str)> {
        const MEMBERS_AFTER_ROW: usize = 4;
        let rest = result.split_once(',')?.1.strip_prefix(r#""kind":""#)?;
        let (kind, rest) = rest.split_once('"')?;
        if kind == "erased" {
            return Some((kind, "null"));
        }
        let rest = rest.strip_prefix(r#","window":"#)?;
        let rest = rest.strip_prefix("null").or_else(|| Some(rest.split_once('}')?.1))?;
        let rest = rest.strip_prefix(r#","key":"#)?;
        let rest = rest.strip_prefix("null").or_else(|| {
            let mut key = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            key.next()?.ok().and_then(|_| rest.get(key.byte_offset()..))
        })?;
        let rest = rest.strip_prefix(r#","row":"#)?;
        let end = memchr::memrchr_iter(b',', rest.as_bytes()).nth(MEMBERS_AFTER_ROW - 1)?;
        rest[end..].starts_with(r#","final":"#).then_some((kind, &rest[..end]))
    }

    /// The objects with commas between them.
    pub fn joined(&self) -> Bytes {
        if self.is_empty() {
            return Bytes::new();
        }
        self.text.slice(self.starts[self.shown.start]..self.starts[self.shown.end] - 1)
    }

    pub(super) fn following(&self, after: u64, extent: Extent) -> Self {
        let start = (after.saturating_sub(self.after) as usize).min(self.shown.end);
        let starts = &self.starts[start..self.shown.end];
        let fitting = starts.partition_point(|at| at - starts[0] < extent.bytes);
        Self { shown: start..start + fitting.min(extent.items), ..self.clone() }
    }
}

/// Collects the items that follow a count of others, up to a limit.
pub struct Renderer {
    after: u64,
    numbering: Numbering,
    extent: Extent,
    text: Vec<u8>,
    starts: Vec<usize>,
}

impl Renderer {
    pub fn new(after: u64, extent: Extent, numbering: Numbering) -> Self {
        Self { after, numbering, extent, text: Vec::new(), starts: Vec::new() }
    }

    pub fn last_seq(&self) -> u64 {
        self.after + self.starts.len() as u64
    }

    pub fn is_full(&self) -> bool {
        self.starts.len() >= self.extent.items || self.text.len() >= self.extent.bytes
    }

    /// `seq` is that of the item before the payload's first.
    pub fn add_frame(&mut self, mut seq: u64, mut payload: &[u8]) -> Result<(), Error> {
        let (mut common, mut shared) = (None, RowAffixes::default());
        while !payload.is_empty() && !self.is_full() {
            match Item::take(&mut payload).ok_or_else(|| Error::unreadable("a stored result"))? {
                Item::CommonFields(next) => common = Some(next),
                Item::End(..) => {}
                Item::Row { .. } | Item::Reject(_) if seq < self.last_seq() => seq += 1,
                Item::Reject(rest) => {
                    seq += 1;
                    self.push(&[rest]);
                }
                Item::Row { key, row, is_last } => {
                    seq += 1;
                    if let Some(common) = common.take() {
                        shared.render(&common);
                    }
                    if row.is_empty() && !shared.is_reset {
                        self.push_erased(key, &shared.tail, is_last);
                        continue;
                    }
                    let [key, row] =
                        [key, row].map(|json| if json.is_empty() { b"null" } else { json });
                    let end: &[u8] = if is_last { b"true}" } else { b"false}" };
                    self.push(&[&shared.head, key, br#","row":"#, row, &shared.tail, end]);
                }
            }
        }
        Ok(())
    }

    /// A notice has `seqs`.
    #[cold]
    fn push_erased(&mut self, seqs: &[u8], tail: &[u8], is_last: bool) {
        let head = br#","kind":"erased","window":null,"key":null,"row":null"#;
        let is_last: &[u8] = if is_last { b"true" } else { b"false" };
        let name: &[u8] = if seqs.is_empty() { b"" } else { br#","erased":"# };
        self.push(&[head, tail, is_last, name, seqs, b"}"]);
    }

    fn push(&mut self, parts: &[&[u8]]) {
        self.starts.push(self.text.len());
        self.text.extend_from_slice(br#"{"seq":"#);
        json::number(self.numbering.seq(self.last_seq()), &mut self.text);
        parts.iter().for_each(|part| self.text.extend_from_slice(part));
        self.text.push(b',');
    }

    pub fn finish(mut self) -> Items {
        let shown = 0..self.starts.len();
        self.starts.push(self.text.len());
        self.text.shrink_to_fit();
        let Self { after, numbering, text, starts, .. } = self;
        Items { after, numbering, text: text.into(), starts: starts.into(), shown }
    }
}

/// The text that all rows with the same common fields have before their key and after their row.
#[derive(Default)]
struct RowAffixes {
    head: Vec<u8>,
    tail: Vec<u8>,
    is_reset: bool,
}

impl RowAffixes {
    fn render(&mut self, common: &CommonFields) {
        let Self { head, tail, is_reset } = self;
        *is_reset = common.kind == Kind::Reset;
        head.clear();
        head.extend_from_slice(br#","kind":""#);
        head.extend_from_slice(match common.kind {
            Kind::Early => b"early",
            Kind::OnTime => b"on_time",
            Kind::Late => b"late",
            Kind::Retract => b"retract",
            Kind::Snapshot => b"snapshot",
            Kind::Reset => b"reset",
            Kind::Correction => b"correction",
        });
        head.extend_from_slice(br#"","window":"#);
        json::window(common.window, head);
        head.extend_from_slice(br#","key":"#);
        tail.clear();
        tail.extend_from_slice(if common.is_final {
            br#","final":true"#
        } else {
            br#","final":false"#
        });
        tail.extend_from_slice(br#","watermark":"#);
        json::time(common.watermark.timestamp(), tail);
        tail.extend_from_slice(br#","processing_time":"#);
        json::time(Some(common.processing_time.0), tail);
        tail.extend_from_slice(br#","last_in_batch":"#);
    }
}

/// Writes the part of a reject's JSON that follows its `seq`.
pub fn write_reject(reject: &Reject<'_>, stream: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(br#","reason":""#);
    out.extend_from_slice(match reject.reason {
        Reason::Late => b"late",
        Reason::Future => b"future",
        Reason::BadTime => b"bad_time",
        Reason::BadValue => b"bad_value",
    });
    out.extend_from_slice(br#"","detail":"#);
    write_string(reject.detail, out);
    out.extend_from_slice(br#","stream":"#);
    write_string(stream, out);
    out.extend_from_slice(br#","offset":"#);
    match reject.offset {
        Some(offset) => json::number(offset, out),
        None => out.extend_from_slice(b"null"),
    }
    out.extend_from_slice(br#","event":"#);
    out.extend_from_slice(reject.event.as_bytes());
    out.extend_from_slice(br#","event_time":"#);
    json::time(reject.event_time, out);
    out.extend_from_slice(br#","watermark":"#);
    json::time(reject.watermark.timestamp(), out);
    out.extend_from_slice(br#","processing_time":"#);
    json::time(Some(reject.processing_time.0), out);
    out.push(b'}');
}

//! Erased results and rejects, which keep their seqs and their times.
//!
//! An erased result is a row with no `key` and no `row`. A *notice* is one more of those at the end of
//! the feed. In the place of its key it lists the seqs that were erased, for consumers who have them.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::draft::{Draft, Piece};
use super::frame::{CommonFields, Item};
use super::stored::{Row, StoredItem, StoredItems};
use super::{Feed, Feeds, reset_row};
use crate::base::{Error, json};
use crate::engine::Kind;
use crate::expr::json::write_string;
use crate::store::{Frame, Payload, Revision};
use crate::time::ClockTime;

const ERASED_REJECT: &[u8] = br#","reason":"erased","detail":"","stream":"#;

/// What tells whether a reject is to be erased, and what it keeps.
#[derive(Deserialize)]
pub struct RejectedEvent<'a> {
    pub stream: String,
    pub offset: Option<u64>,
    #[serde(borrow)]
    pub event: &'a RawValue,
    #[serde(borrow)]
    watermark: &'a RawValue,
    #[serde(borrow)]
    processing_time: &'a RawValue,
}

impl Row<'_> {
    #[inline]
    pub fn is_erased(&self) -> bool {
        self.row.is_empty() && self.common.kind != Kind::Reset
    }
}

impl StoredItem<'_> {
    pub fn is_erased(&self) -> bool {
        match self {
            Self::Row(row) => row.is_erased(),
            Self::Reject(json) => json.starts_with(ERASED_REJECT),
            Self::End(..) => false,
        }
    }
}

impl Feed {
    /// The frame without the results that `goes` is true of. It is given a seq, a `key` and a `row`.
    pub fn without_results(
        &self,
        frame: Frame,
        mut goes: impl FnMut(u64, &str, &str) -> bool,
    ) -> Result<Option<Revision>, Error> {
        let mut count = self.base + frame.header.position.item;
        revise(frame, |item, out| {
            let Item::Row { key, row, is_last } = *item else { return Ok(false) };
            count += 1;
            let [key, row] = [key, row].map(|json| str::from_utf8(json).unwrap_or_default());
            let is_erased = !row.is_empty() && goes(self.seq(count), key, row);
            if is_erased {
                Item::Row { key: &[], row: &[], is_last }.put(out);
            }
            Ok(is_erased)
        })
    }

    /// Call once its segments are rewritten.
    pub fn forget_recent(&self) {
        self.tail.lock().clear();
    }
}

/// The frame without the rejects that `goes` is true of.
pub fn without_rejects(
    frame: Frame,
    mut goes: impl FnMut(&RejectedEvent) -> Result<bool, Error>,
) -> Result<Option<Revision>, Error> {
    revise(frame, |item, out| {
        let Item::Reject(stored) = *item else { return Ok(false) };
        let object = [b"{", stored.strip_prefix(b",").unwrap_or_default()].concat();
        let reject: RejectedEvent =
            serde_json::from_slice(&object).map_err(|_| Error::unreadable("a stored reject"))?;
        let is_erased = !stored.starts_with(ERASED_REJECT) && goes(&reject)?;
        if is_erased {
            Item::Reject(&reject.erased()).put(out);
        }
        Ok(is_erased)
    })
}

impl RejectedEvent<'_> {
    fn erased(&self) -> Vec<u8> {
        let mut out = ERASED_REJECT.to_vec();
        write_string(&self.stream, &mut out);
        out.extend_from_slice(br#","offset":"#);
        match self.offset {
            Some(offset) => json::number(offset, &mut out),
            None => out.extend_from_slice(b"null"),
        }
        let Self { watermark, processing_time, .. } = self;
        let rest = format!(
            r#","event":{{}},"event_time":null,"watermark":{watermark},"processing_time":{processing_time}}}"#
        );
        out.extend_from_slice(rest.as_bytes());
        out
    }
}

/// `replace` tells whether it has put something in the place of an item.
fn revise(
    Frame { header, payload }: Frame,
    mut replace: impl FnMut(&Item, &mut Vec<u8>) -> Result<bool, Error>,
) -> Result<Option<Revision>, Error> {
    let (mut rest, mut out, mut has_changed) = (&payload[..], Vec::new(), false);
    while !rest.is_empty() {
        let before = rest;
        let item = Item::take(&mut rest).ok_or_else(|| Error::unreadable("a stored result"))?;
        if replace(&item, &mut out)? {
            has_changed = true;
        } else {
            out.extend_from_slice(&before[..before.len() - rest.len()]);
        }
    }
    let payload = has_changed.then(|| Payload::new(&out)).transpose()?;
    Ok(payload.map(|payload| Revision { meta: header.meta, payload }))
}

impl Feeds {
    /// Appends a notice of these seqs, each pair a first and a last. The query must have no engine.
    pub fn give_notice(&self, seqs: &[[u64; 2]], now: ClockTime) -> Result<(), Error> {
        let _writing = self.owner();
        let watermark = self.status.borrow().watermark;
        let mut common = CommonFields::of(&reset_row(now));
        (common.kind, common.is_final) = (Kind::OnTime, true);
        common.watermark = watermark.map_or(common.watermark, crate::time::Watermark::At);
        let key = serde_json::to_vec(seqs).map_err(|error| Error::Internal(error.to_string()))?;
        let mut draft = Draft::after(self.results.end());
        // A batch that was cut short is ended by the replay.
        let end = StoredItems::closing_end(&self.results)?;
        draft.end.is_inside = end.is_none();
        draft.push(Piece::Row { common, key, row: Vec::new() });
        draft.push(end.map_or(Piece::Close, |(stamp, forecast)| Piece::End(stamp, forecast)));
        draft.end.is_inside = end.is_none();
        self.results.append(&draft.encode()?, now)
    }
}

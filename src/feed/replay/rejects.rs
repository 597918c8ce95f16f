//! The replay of rejects. An event is listed once, whatever the words or the reason.

use std::collections::HashMap;

use serde::Deserialize;

use super::Track;
use crate::base::Error;
use crate::control::FeedPosition;
use crate::engine::{Reason, Reject, StoredReject};
use crate::feed::Feed;
use crate::feed::stored::StoredItem;
use crate::time::{ClockTime, Timestamp};

pub struct RejectsReplay {
    track: Track,
    /// From the first difference on: how often each event is stored and has not been given again.
    unmatched: Option<HashMap<(String, Option<u64>), u32>>,
}

#[derive(Deserialize)]
pub struct Listed {
    pub stream: String,
    pub offset: Option<u64>,
    reason: String,
    detail: String,
    event_time: Option<String>,
    processing_time: String,
}

impl Listed {
    pub fn of(item: StoredItem) -> Option<Self> {
        let StoredItem::Reject(json) = item else { return None };
        serde_json::from_slice(&[b"{", json.strip_prefix(b",")?].concat()).ok()
    }

    pub fn cause(&self) -> StoredReject {
        let reason = match self.reason.as_str() {
            "late" => Reason::Late,
            "future" => Reason::Future,
            "bad_time" => Reason::BadTime,
            _ => Reason::BadValue,
        };
        let time = self.event_time.as_ref().and_then(|time| Timestamp::parse_rfc3339(time).ok());
        StoredReject { reason, detail: self.detail.clone(), time }
    }

    fn time(self) -> Option<ClockTime> {
        Timestamp::parse_rfc3339(&self.processing_time).ok().map(ClockTime)
    }
}

impl RejectsReplay {
    pub fn new(feed: &Feed, at: FeedPosition) -> Result<Self, Error> {
        let track = Track::new(feed, at, |mut stored| {
            Ok(stored.next()?.and_then(Listed::of).and_then(Listed::time))
        })?;
        Ok(Self { track, unmatched: None })
    }

    /// `json` is the reject as it would be stored.
    pub fn is_stored(&mut self, reject: &Reject, stream: &str, json: &[u8]) -> Result<bool, Error> {
        let unmatched = match &mut self.unmatched {
            Some(unmatched) => unmatched,
            none => {
                // A row from state is rejected again, though its reject was erased with its event.
                let is_erased = |item: StoredItem| {
                    let listed = Some(item).filter(StoredItem::is_erased).and_then(Listed::of);
                    let listed =
                        listed.filter(|it| (&*it.stream, it.offset) == (stream, reject.offset));
                    listed.and_then(Listed::time) == Some(reject.processing_time)
                };
                loop {
                    let next = FeedPosition { seq: self.track.at.seq + 1, ..self.track.at };
                    let is_same =
                        |item: StoredItem| item == StoredItem::Reject(json) || is_erased(item);
                    if self.track.agrees(next, Some(reject.processing_time), is_same)? {
                        return Ok(true);
                    } else if !self.track.pass_if(|item| item.is_erased())? {
                        break;
                    }
                }
                none.insert(read_the_rest(&mut self.track)?)
            }
        };
        let left = unmatched.get_mut(&(stream.to_owned(), reject.offset)).filter(|left| **left > 0);
        let is_matched = left.map(|left| *left -= 1).is_some();
        Ok(is_matched || self.track.was_unseen(reject.processing_time))
    }

    /// `None` from the first difference on.
    pub fn position(&self) -> Option<FeedPosition> {
        self.unmatched.is_none().then_some(self.track.at)
    }

    pub fn is_over(&self) -> bool {
        self.unmatched.is_none() && self.track.is_at_end()
    }
}

fn read_the_rest(track: &mut Track) -> Result<HashMap<(String, Option<u64>), u32>, Error> {
    let mut rest = HashMap::new();
    while let Some(stored) = &mut track.stored
        && let Some(item) = stored.next()?
    {
        let listed = Listed::of(item).ok_or_else(|| Error::unreadable("a stored reject"))?;
        *rest.entry((listed.stream, listed.offset)).or_default() += 1;
    }
    Ok(rest)
}

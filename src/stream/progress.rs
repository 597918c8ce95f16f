//! How far the sources that feed a stream have come.
//!
//! A source's position is a map of text to text that only its connector understands. Each of its
//! frames carries the change to that map, so events and position are stored together or not at all.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

use crate::base::Error;
use crate::time::ClockTime;

/// How many of a source's newest rejects are kept.
pub const KEPT_REJECTS: usize = 1000;
/// The text of a reject is kept up to the longer of these while it is among the newest
/// `WHOLE_TEXTS_BYTES`, and then up to the shorter.
const TEXT_BYTES: RangeInclusive<usize> = (1 << 10)..=(64 << 10);
const WHOLE_TEXTS_BYTES: usize = 1 << 20;

/// What one frame adds to a source's progress.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Advance {
    pub source: u64,
    /// `None` removes the key.
    pub position: Vec<(String, Option<String>)>,
    pub events: u64,
    pub rejected: u64,
    /// The newest of those.
    pub rejects: Vec<SourceReject>,
}

/// A record that could not be read, or that the stream's settings refuse.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceReject {
    pub time: ClockTime,
    pub place: String,
    pub detail: String,
    pub record: Option<String>,
}

/// As much of a reject's text as may be kept in `room`, with a mark if that is not all.
pub fn excerpt(text: &str, room: usize) -> Cow<'_, str> {
    let most = room.clamp(*TEXT_BYTES.start(), *TEXT_BYTES.end());
    if text.len() <= most {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(most - '…'.len_utf8())]).into()
}

/// Keeps the texts of rejects, which come oldest first, within their bounds.
pub fn shorten<'a>(rejects: impl DoubleEndedIterator<Item = &'a mut SourceReject>) {
    let mut room = WHOLE_TEXTS_BYTES;
    for text in rejects.rev().filter_map(|reject| reject.record.as_mut()) {
        if let Cow::Owned(shorter) = excerpt(text, room) {
            *text = shorter;
        }
        room = room.saturating_sub(text.len());
    }
}

/// What a source's advances add up to.
#[derive(Clone, Debug, Default)]
pub struct SourceProgress {
    pub position: BTreeMap<String, String>,
    pub events: u64,
    pub rejected: u64,
    pub rejects: VecDeque<SourceReject>,
}

/// The progress of all sources of one stream.
#[derive(Default)]
pub struct Sources {
    pub by_id: BTreeMap<u64, SourceProgress>,
    /// What the frames before this one carried was lost with a damaged ledger.
    pub lost_before: u64,
    /// Those that the ledger's log lacks.
    pub unsaved: Vec<Advance>,
}

/// The sources' part of a ledger's page.
#[derive(Default, Serialize, Deserialize)]
pub struct SourcesPage {
    replaces_all: bool,
    lost_before: u64,
    advances: Vec<Advance>,
}

impl Sources {
    pub fn add(&mut self, advance: Advance) {
        self.unsaved.push(advance.clone());
        self.apply(advance);
    }

    pub fn page(&self, replaces_all: bool) -> SourcesPage {
        let whole = |(source, progress): (&u64, &SourceProgress)| Advance {
            source: *source,
            position: progress.position.clone().into_iter().map(|(k, v)| (k, Some(v))).collect(),
            events: progress.events,
            rejected: progress.rejected,
            rejects: progress.rejects.clone().into(),
        };
        let advances = if replaces_all {
            self.by_id.iter().map(whole).collect()
        } else {
            self.unsaved.clone()
        };
        SourcesPage { replaces_all, lost_before: self.lost_before, advances }
    }

    pub fn load(&mut self, page: SourcesPage) {
        if page.replaces_all {
            self.by_id.clear();
        }
        self.lost_before = page.lost_before;
        page.advances.into_iter().for_each(|advance| self.apply(advance));
    }

    fn apply(&mut self, advance: Advance) {
        let progress = self.by_id.entry(advance.source).or_default();
        for (key, value) in advance.position {
            match value {
                Some(value) => progress.position.insert(key, value),
                None => progress.position.remove(&key),
            };
        }
        progress.events = progress.events.saturating_add(advance.events);
        progress.rejected = progress.rejected.saturating_add(advance.rejected);
        if !advance.rejects.is_empty() {
            progress.rejects.extend(advance.rejects);
            progress.rejects.drain(..progress.rejects.len().saturating_sub(KEPT_REJECTS));
            shorten(progress.rejects.iter_mut());
        }
    }
}

/// A source's right to append from the position that it was given.
#[derive(Debug, Default)]
pub struct Permit {
    is_revoked: AtomicBool,
}

impl Permit {
    pub fn revoke(&self) {
        self.is_revoked.store(true, Ordering::SeqCst);
    }
}

/// An advance on its way to the log. To drop it revokes its permit, so that no later append of the
/// source is stored behind one that was refused.
pub struct Pending {
    pub advance: Option<Advance>,
    /// The length of the advance as JSON, with which the frame's payload begins.
    pub note_bytes: usize,
    pub permit: Arc<Permit>,
}

impl Pending {
    pub fn check(&self) -> Result<(), Error> {
        if self.permit.is_revoked.load(Ordering::SeqCst) {
            return Err(Error::Internal("the source must read its position again".to_owned()));
        }
        Ok(())
    }

    /// Call once the frame is durable.
    pub fn stored(mut self) -> Option<Advance> {
        self.advance.take()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.advance.is_some() {
            self.permit.revoke();
        }
    }
}

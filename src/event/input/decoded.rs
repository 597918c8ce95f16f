//! What comes of reading: events with their lines, those that were skipped, or a refusal.

use super::csv::MOST_GROWTH;
use super::lines::Lines;
use crate::event::{Envelope, Events, EventsBuilder};
use crate::unchecked::Text;

#[derive(Debug, Default)]
pub struct Decoded {
    /// There are none after `[]`, a CSV header alone, or when all were skipped.
    pub events: Events,
    /// The first [`Skipped::MAX_LISTED`] of those left out under `skip_invalid`.
    pub skipped: Vec<Skipped>,
    /// How many were left out in all.
    pub skipped_count: usize,
    /// What they were read from, and the number of its first line.
    pub(super) text: Text,
    pub(super) first_line: usize,
    /// Where each event starts in that text. `None` if they are still in it.
    pub(super) starts: Option<Vec<usize>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    pub line: usize,
    pub detail: String,
    /// An offset in that line.
    pub(super) at: usize,
}

impl Skipped {
    /// Keeps the answer to a body of nothing but bad lines small.
    pub const MAX_LISTED: usize = 100;
}

impl Decoded {
    /// The line at which each event starts.
    pub fn lines(&self) -> impl Iterator<Item = usize> {
        let mut lines = Lines::new(self.text.as_str(), self.first_line);
        (0..self.events.len()).map(move |event| lines.line_at(self.start_of(event)))
    }

    /// The line that is at fault, as it was written.
    pub fn line_of(&self, skipped: &Skipped) -> &str {
        let text = self.text.as_str();
        let before = text.get(..skipped.at).unwrap_or(text);
        let start = before.rfind(['\n', '\r']).map_or(0, |end| end + 1);
        text[start..].split(['\n', '\r']).next().unwrap_or_default()
    }

    /// Leaves out more events, for a cause that reading could not see. `indices` ascend.
    pub fn skip_events(&mut self, indices: &[usize], detail: &str) {
        let (mut kept, mut starts) = (EventsBuilder::new(), Vec::new());
        let mut lines = Lines::new(self.text.as_str(), self.first_line);
        let events = &self.events;
        for event in 0..events.len() {
            let at = self.start_of(event);
            if let Ok(rank) = indices.binary_search(&event) {
                self.skipped_count += 1;
                if rank < Skipped::MAX_LISTED {
                    self.skipped.push(Skipped {
                        line: lines.line_at(at),
                        detail: detail.into(),
                        at,
                    });
                }
                continue;
            }
            let partition = events.partitions().get(events.partition(event)).map(String::as_str);
            let (key, timestamp) = (events.key(event), events.timestamp(event));
            let pushed = kept.push(events.json(event), Envelope { partition, key, timestamp });
            debug_assert!(pushed.is_ok(), "it was read as an event before");
            starts.push(at);
        }
        self.skipped.sort_by_key(|skipped| skipped.at);
        self.skipped.truncate(Skipped::MAX_LISTED);
        (self.events, self.starts) = (kept.finish(), Some(starts));
    }

    fn start_of(&self, event: usize) -> usize {
        match &self.starts {
            Some(starts) => starts.get(event).copied(),
            None => self.events.index.span(event).map(|span| span.start),
        }
        .unwrap_or(0)
    }
}

/// Why a body is refused. Each message names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error(
        "the body, decompressed, is over the limit of {limit} bytes; \
         send fewer events in one request, or raise --max-body-bytes"
    )]
    BodyTooLarge { limit: usize },
    #[error(
        "as JSON the table is over --max-body-bytes and {MOST_GROWTH} times its own size, since \
         each row repeats the header's names; shorten those, or send fewer events in one request"
    )]
    TableTooLarge,
    #[error(
        "line {line}: the event is over the limit of {limit} bytes; \
         make it smaller, or raise --max-event-bytes"
    )]
    EventTooLarge { line: usize, limit: usize },
    #[error(
        "line {line}: the event is nested more than {limit} deep; \
         flatten it, or raise --max-nesting"
    )]
    TooDeep { line: usize, limit: usize },
    /// One event cannot be read.
    #[error("line {line}: {detail}")]
    Invalid { line: usize, detail: String },
    /// The body as a whole cannot be read.
    #[error("{0}")]
    Unreadable(String),
    /// A content type, character set or compression that is not read here.
    #[error("{0}")]
    Unsupported(String),
}

impl DecodeError {
    pub(super) fn empty_body() -> Self {
        let advice = "the body is empty; send a JSON object, an array of them, NDJSON or CSV";
        Self::Unreadable(advice.to_owned())
    }

    /// The line of the body that is at fault, counted from 1.
    pub fn line(&self) -> Option<usize> {
        match self {
            Self::EventTooLarge { line, .. }
            | Self::TooDeep { line, .. }
            | Self::Invalid { line, .. } => Some(*line),
            Self::BodyTooLarge { .. }
            | Self::TableTooLarge
            | Self::Unreadable(_)
            | Self::Unsupported(_) => None,
        }
    }

    /// The message, for a caller that names the place itself.
    pub fn without_line(&self) -> String {
        let message = self.to_string();
        self.line().and(message.split_once(": ")).map_or(&*message, |(_, rest)| rest).to_owned()
    }
}

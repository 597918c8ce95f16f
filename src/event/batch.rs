//! The records of one request, and their stored form.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use super::envelope::{Envelope, Envelopes, Trace};
use super::scan::{Field, Index, Scanner};
use crate::time::Instant;
use crate::unchecked::Text;

/// Valid JSON objects, each on one line, with their envelopes and an index of their fields.
///
/// A record is named by its position. One that is out of range reads as `{}` with no envelope.
#[derive(Debug, Default)]
pub struct Events {
    /// The index says where the events lie in it. Between them there may be anything.
    pub(super) text: Text,
    pub(super) index: Index,
    pub(super) envelopes: Envelopes,
    /// Whether their request goes on in the next entry, which has the same stamp.
    pub is_part: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stored events are damaged: {0}")]
pub struct DamagedEvents(&'static str);

impl Events {
    #[inline]
    pub fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub fn json(&self, event: usize) -> &str {
        self.index.span(event).and_then(|span| self.text.as_str().get(span)).unwrap_or("{}")
    }

    /// The buffer that the events lie in.
    pub fn text(&self) -> &Text {
        &self.text
    }

    /// About how much of it these take.
    pub fn bytes_of(&self, events: Range<usize>) -> usize {
        let [first, last] =
            [events.start, events.end.saturating_sub(1)].map(|it| self.index.span(it));
        first.zip(last).map_or(0, |(first, last)| last.end.abs_diff(first.start))
    }

    #[inline]
    pub fn partition_name(&self, event: usize) -> &str {
        self.partitions().get(self.partition(event)).map_or("", String::as_str)
    }

    /// The distinct partitions of the records.
    pub fn partitions(&self) -> &[String] {
        self.envelopes.partitions()
    }

    /// A position in [`Self::partitions`].
    #[inline]
    pub fn partition(&self, event: usize) -> usize {
        self.envelopes.partition(event)
    }

    #[inline]
    pub fn key(&self, event: usize) -> Option<&str> {
        self.envelopes.key(event)
    }

    #[inline]
    pub fn timestamp(&self, event: usize) -> Option<Instant> {
        self.envelopes.timestamp(event)
    }

    pub fn envelope(&self, event: usize) -> Envelope<'_> {
        let partition = Some(self.partition_name(event));
        Envelope { partition, key: self.key(event), timestamp: self.timestamp(event) }
    }

    #[inline]
    pub fn has_deletes(&self) -> bool {
        !self.envelopes.deletes.is_empty()
    }

    /// Whether the record deletes a row of a keyed stream. Its event then has the row's key.
    #[inline]
    pub fn is_delete(&self, event: usize) -> bool {
        self.has_deletes() && self.envelopes.deletes.binary_search(&(event as u32)).is_ok()
    }

    #[inline]
    pub fn has_erased(&self) -> bool {
        !self.envelopes.erased.is_empty()
    }

    /// The records whose contents are erased, in order. The event of each is `{}`.
    pub fn erased(&self) -> impl Iterator<Item = (usize, &[Trace])> {
        self.envelopes.erased.iter().map(|(event, traces)| (*event as usize, &traces[..]))
    }

    /// `None` unless the record is erased.
    pub fn traces(&self, event: usize) -> Option<&[Trace]> {
        let erased = &self.envelopes.erased;
        Some(&erased[erased.binary_search_by_key(&(event as u32), |it| it.0).ok()?].1)
    }

    /// Whether they are history, which neither moves nor holds any watermark.
    #[inline]
    pub fn is_backfill(&self) -> bool {
        self.envelopes.is_backfill
    }

    pub fn set_backfill(&mut self, is_backfill: bool) {
        self.envelopes.is_backfill = is_backfill;
    }

    /// For a stream whose records all take the append time.
    pub fn clear_timestamps(&mut self) {
        self.envelopes.clear_timestamps();
    }

    pub fn heap_bytes(&self) -> usize {
        self.text.as_str().len() + self.index.heap_bytes() + self.envelopes.heap_bytes()
    }

    /// The distinct names of top-level fields, in the order in which they first appear.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.index.names()
    }

    /// Appends the stored form: the envelopes, then one line for each event. It has no length of
    /// its own, so it must be the last thing in its frame.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.encode_envelopes(out);
        out.extend_from_slice(&self.lines());
    }

    pub fn encode_envelopes(&self, out: &mut Vec<u8>) {
        self.envelopes.encode(out);
    }

    /// The rest of the stored form. It needs no copy if the events came as that.
    pub fn lines(&self) -> Cow<'_, [u8]> {
        let text = self.text.as_str().as_bytes();
        let spans = (0..self.len()).filter_map(|event| self.index.span(event));
        let follow = |end, span: Range<usize>| {
            (span.start == end && text.get(span.end) == Some(&b'\n')).then_some(span.end + 1)
        };
        if let Some(end) = spans.clone().try_fold(0, follow) {
            return text[..end].into();
        }
        let mut lines = Vec::with_capacity(text.len() + 1);
        for span in spans {
            lines.extend_from_slice(&text[span]);
            lines.push(b'\n');
        }
        lines.into()
    }

    /// If there are many events and all have the same fields: where each value ends in
    /// [`Self::lines`], and how many an event has. What follows a value is much the same in each event.
    pub fn repeats(&self) -> Option<(Vec<u32>, usize)> {
        let width = self.index.fields(0).len();
        let fields =
            self.index.uniform_fields(0..self.len()).filter(|_| self.len() >= 16 && width > 0)?;
        let (mut ends, mut line) = (Vec::from_iter(fields.iter().map(Field::end_of_content)), 0);
        for (event, ends) in ends.chunks_exact_mut(width).enumerate() {
            let span = self.index.span(event)?;
            if line != span.start {
                let shift = line.wrapping_sub(span.start) as u32;
                ends.iter_mut().for_each(|end| *end = end.wrapping_add(shift));
            }
            line += span.len() + 1;
        }
        Some((ends, width))
    }

    /// Reads what [`Self::encode`] wrote, keeping the buffer. No limit applies, since the limits
    /// may have been lowered after the events were accepted.
    ///
    /// # Errors
    /// If the bytes are anything else.
    pub fn decode(stored: impl Into<Bytes>) -> Result<Self, DamagedEvents> {
        let stored = stored.into();
        let (envelopes, lines) =
            Envelopes::decode(&stored).ok_or(DamagedEvents("their envelopes cannot be read"))?;
        let text = Text::new(stored.slice_ref(lines))
            .map_err(|_| DamagedEvents("their text is not UTF-8"))?;
        let mut scanner = Scanner::new(usize::MAX);
        let mut at = 0;
        while at < lines.len() {
            match scanner.scan(text.as_str(), at) {
                Ok(end) if lines.get(end) == Some(&b'\n') => at = end + 1,
                _ => return Err(DamagedEvents("a line is not a JSON object")),
            }
        }
        if scanner.saw_line_break() || !envelopes.suit(scanner.index().len()) {
            return Err(DamagedEvents("their lines and envelopes do not agree"));
        }
        Ok(Self { text, index: scanner.finish(), envelopes, is_part: false })
    }
}

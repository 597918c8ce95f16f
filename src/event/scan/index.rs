//! Where the events of a batch, and their top-level fields, lie in its text.

use std::ops::Range;

use super::names::Names;

/// Offsets are kept as `u32`, which the scanner ensures that they fit.
#[derive(Debug, Default)]
pub struct Index {
    pub(super) names: Names,
    events: Vec<Event>,
    fields: Vec<Field>,
    /// Whether some event may lack the first one's names, in their order.
    is_mixed: bool,
}

#[derive(Clone, Copy, Debug)]
struct Event {
    start: u32,
    end: u32,
    /// Its fields start where those of the event before it end.
    fields_end: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The name's number above the kind's three bits. 4 GiB of text has under 2^29 distinct names.
    name_and_kind: u32,
    start: u32,
    end: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    False,
    True,
    /// Nothing but digits, and at most 18.
    Natural,
    Number,
    /// With no escape, so the text is what stands between the quotes.
    Text,
    EscapedText,
    /// An array or an object.
    Nested,
}

impl Field {
    /// A position in [`Index::names`].
    #[inline]
    pub fn name(&self) -> usize {
        (self.name_and_kind >> 3) as usize
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        match self.name_and_kind & 7 {
            0 => Kind::Null,
            1 => Kind::False,
            2 => Kind::True,
            3 => Kind::Natural,
            4 => Kind::Number,
            5 => Kind::Text,
            6 => Kind::EscapedText,
            _ => Kind::Nested,
        }
    }

    /// Of the value, with its quotes or brackets.
    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Before the quote, if it is plain text.
    #[inline]
    pub fn end_of_content(&self) -> u32 {
        self.end - u32::from(self.kind() == Kind::Text)
    }
}

impl Index {
    #[inline]
    pub fn len(&self) -> usize {
        self.events.len()
    }

    #[inline]
    pub fn span(&self, event: usize) -> Option<Range<usize>> {
        self.events.get(event).map(|event| event.start as usize..event.end as usize)
    }

    /// In the order of the text, with any repeats.
    #[inline]
    pub fn fields(&self, event: usize) -> &[Field] {
        self.fields.get(self.fields_before(event)..self.fields_before(event + 1)).unwrap_or(&[])
    }

    /// If all events have the same names in the same order: the fields of these, end to end.
    #[inline]
    pub fn uniform_fields(&self, events: Range<usize>) -> Option<&[Field]> {
        let all = self.fields.get(self.fields_before(events.start)..self.fields_before(events.end));
        all.filter(|_| !self.is_mixed)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter()
    }

    pub fn name_of(&self, field: &Field) -> &str {
        self.names.get(field.name())
    }

    pub fn find_name(&self, name: &str) -> Option<usize> {
        self.names.find(name).map(|number| number as usize)
    }

    pub fn heap_bytes(&self) -> usize {
        self.names.heap_bytes()
            + self.events.capacity() * size_of::<Event>()
            + self.fields.capacity() * size_of::<Field>()
    }

    #[inline]
    fn fields_before(&self, event: usize) -> usize {
        self.events.get(event.wrapping_sub(1)).map_or(0, |before| before.fields_end as usize)
    }

    #[inline]
    pub(super) fn push_field(&mut self, name: u32, kind: Kind, span: Range<usize>) {
        let (start, end) = (span.start as u32, span.end as u32);
        self.fields.push(Field { name_and_kind: name << 3 | kind as u32, start, end });
    }

    /// Makes an event of the fields pushed since the last one.
    #[inline]
    pub(super) fn end_event(&mut self, span: Range<usize>, text_bytes: usize) {
        /// After this many events, the rest of the text is taken to be like them.
        const SAMPLE: usize = 8;
        let (start, end) = (span.start as u32, span.end as u32);
        self.events.push(Event { start, end, fields_end: self.fields.len() as u32 });
        if self.events.len() == SAMPLE {
            let samples_left = (text_bytes - span.end) / span.end;
            let with_margin = samples_left + samples_left / 8;
            self.events.reserve(with_margin * SAMPLE);
            self.fields.reserve(with_margin * self.fields.len());
        }
    }

    pub(super) fn truncate(&mut self, events: usize) {
        self.events.truncate(events);
        self.fields.truncate(self.fields_before(self.events.len()));
        self.is_mixed &= self.events.len() > 1;
    }

    /// Call it for each event that is not known to have the names of an earlier one.
    #[inline]
    pub(super) fn compare_last_event(&mut self) {
        let names = |event| self.fields(event).iter().map(Field::name);
        self.is_mixed = self.is_mixed || !names(0).eq(names(self.len() - 1));
    }

    pub(super) fn finish(&mut self) {
        // A misleading sample may have reserved too much.
        self.events.shrink_to(self.events.len() * 2 + 4);
        self.fields.shrink_to(self.fields.len() * 2 + 4);
    }
}

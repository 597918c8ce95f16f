//! The one pass over an event: it validates all of the JSON and indexes the top-level fields.
//!
//! It accepts exactly what `serde_json` can read into a tree, so whatever was acknowledged can be
//! read later. It does not recurse.

mod fault;
mod index;
mod layout;
mod names;
mod nested;
mod token;
mod usual;

pub use fault::{Fault, Problem};
pub use index::{Field, Index, Kind};
pub use token::skip_space;

use self::layout::Layout;
use self::names::NO_NAME;
use self::nested::Nested;
use self::usual::ScanPoint;
use crate::expr::json::read_string;

/// The index holds offsets as `u32`.
pub const MAX_TEXT_BYTES: usize = u32::MAX as usize;

/// Builds the [`Index`] of events that all lie in one text.
#[derive(Debug)]
pub struct Scanner {
    index: Index,
    /// That of an event which is still in the index.
    layout: Layout,
    nested: Nested,
    line_break: bool,
}

impl Scanner {
    pub fn new(max_nesting: usize) -> Self {
        let nested = Nested::new(max_nesting.saturating_sub(1));
        Self { index: Index::default(), layout: Layout::default(), nested, line_break: false }
    }

    /// Adds the object that opens at `start`, and gives the offset just after it.
    ///
    /// # Errors
    /// If no valid object is there. No event is added then.
    #[inline]
    pub fn scan(&mut self, text: &str, start: usize) -> Result<usize, Fault> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Problem::BatchTooLarge.at(start));
        }
        let Some(end) = self.follow_layout(text.as_bytes(), start) else {
            return self.scan_any_event(text, start);
        };
        self.index.end_event(start..end, text.len());
        Ok(end)
    }

    #[inline(never)]
    fn follow_layout(&mut self, bytes: &[u8], start: usize) -> Option<usize> {
        let Self { index, layout, nested, .. } = self;
        layout.follow(bytes, start, |name, at, ahead, start| {
            let (kind, end) = usual::value(nested, name, bytes, at, ahead, start)?;
            index.push_field(name, kind, at + start..end);
            Some(end)
        })
    }

    #[inline(never)]
    fn scan_any_event(&mut self, text: &str, start: usize) -> Result<usize, Fault> {
        let event = self.index.len();
        self.index.truncate(event);
        let end = self.scan_fields(text, start).inspect_err(|_| self.index.truncate(event))?;
        self.index.end_event(start..end, text.len());
        self.index.compare_last_event();
        if self.layout.wants_to_learn() {
            let values = self.index.fields(event).iter().map(|it| (it.name() as u32, it.span()));
            self.layout.learn(text.as_bytes(), start..end, values);
        }
        Ok(end)
    }

    #[inline]
    fn scan_fields(&mut self, text: &str, start: usize) -> Result<usize, Fault> {
        let bytes = text.as_bytes();
        if bytes.get(start) != Some(&b'{') {
            return Err(Problem::NotAnObject.at(start));
        }
        let at = skip_space(bytes, start + 1, &mut self.line_break);
        if bytes.get(at) == Some(&b'}') {
            return Ok(at + 1);
        }
        let mut position = ScanPoint { at, previous: NO_NAME };
        loop {
            let Self { index, nested, .. } = self;
            if let Some(end) = usual::take_fields(index, nested, bytes, &mut position) {
                return Ok(end);
            }
            let ScanPoint { at, previous } = self.take_any_field(text, position)?;
            match bytes.get(at) {
                Some(b',') => {
                    let at = skip_space(bytes, at + 1, &mut self.line_break);
                    position = ScanPoint { at, previous };
                }
                Some(b'}') => return Ok(at + 1),
                _ => return Err(Problem::ExpectedCommaOrBrace.at(at)),
            }
        }
    }

    /// Stops at whatever follows the field.
    fn take_any_field(&mut self, text: &str, position: ScanPoint) -> Result<ScanPoint, Fault> {
        let Self { index, nested, line_break, .. } = self;
        let bytes = text.as_bytes();
        let start = skip_space(bytes, position.at, line_break);
        let (name_kind, name_end) = token::name(bytes, start)?;
        let name = match name_kind {
            Kind::Text => text[start + 1..name_end - 1].into(),
            _ => read_string(&text[start..name_end]),
        };
        let name = index.names.intern_after(position.previous, &name);
        let value = skip_space(bytes, token::colon(bytes, name_end, line_break)?, line_break);
        let (kind, end) = match bytes.get(value) {
            Some(b'{' | b'[') => (Kind::Nested, nested.skip(bytes, value, line_break)?),
            _ => token::scalar(bytes, value)?,
        };
        index.push_field(name, kind, value..end);
        Ok(ScanPoint { at: skip_space(bytes, end, line_break), previous: name })
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Whether an event scanned since the last [`Self::truncate`] spans lines.
    pub fn saw_line_break(&self) -> bool {
        self.line_break
    }

    /// Forgets all but the first `events`.
    pub fn truncate(&mut self, events: usize) {
        self.take_back(events);
        self.line_break = false;
    }

    /// As [`Self::truncate`], but it remembers that one of them may span lines.
    pub fn take_back(&mut self, events: usize) {
        self.layout = Layout::default();
        self.index.truncate(events);
    }

    pub fn finish(mut self) -> Index {
        self.index.finish();
        self.index
    }
}

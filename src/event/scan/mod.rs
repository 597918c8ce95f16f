//! The one pass over an event: it validates all of the JSON and indexes the top-level fields.
//!
//! It accepts exactly what `serde_json` can read into a tree, so whatever was acknowledged can be
//! read later. It does not recurse.

mod fault;
mod index;
mod names;
mod nested;
mod token;

pub use fault::{Fault, Problem};
pub use index::{Field, Index, Kind};
pub use token::skip_space;

use crate::expr::json::read_string;

/// The index holds offsets as `u32`.
pub const MAX_TEXT_BYTES: usize = u32::MAX as usize;

/// Builds the [`Index`] of events that all lie in one text.
#[derive(Debug)]
pub struct Scanner {
    index: Index,
    max_nesting: usize,
    line_break: bool,
}

impl Scanner {
    pub fn new(max_nesting: usize) -> Self {
        Self { index: Index::default(), max_nesting, line_break: false }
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
        match self.scan_fields(text, start) {
            Ok(end) => {
                self.index.end_event(start..end, text.len());
                Ok(end)
            }
            Err(fault) => {
                self.index.truncate(self.index.len());
                Err(fault)
            }
        }
    }

    fn scan_fields(&mut self, text: &str, start: usize) -> Result<usize, Fault> {
        let bytes = text.as_bytes();
        if bytes.get(start) != Some(&b'{') {
            return Err(Problem::NotAnObject.at(start));
        }
        let mut at = skip_space(bytes, start + 1, &mut self.line_break);
        if bytes.get(at) == Some(&b'}') {
            return Ok(at + 1);
        }
        let mut previous = None;
        loop {
            let (name, after_colon) = match self.index.names.expected(previous, bytes, at) {
                Some(found) => found,
                None => self.unexpected_name(previous, text, at)?,
            };
            let value = skip_space(bytes, after_colon, &mut self.line_break);
            let (kind, end) = match bytes.get(value) {
                Some(b'{' | b'[') => {
                    let depth = self.max_nesting.saturating_sub(1);
                    (Kind::Nested, nested::skip(bytes, value, depth, &mut self.line_break)?)
                }
                _ => token::scalar(bytes, value)?,
            };
            self.index.push_field(name, kind, value..end);
            previous = Some(name);
            at = skip_space(bytes, end, &mut self.line_break);
            match bytes.get(at) {
                Some(b',') => at = skip_space(bytes, at + 1, &mut self.line_break),
                Some(b'}') => return Ok(at + 1),
                _ => return Err(Problem::ExpectedCommaOrBrace.at(at)),
            }
        }
    }

    /// Reads a name and its colon the long way, and expects it after `previous` from now on.
    fn unexpected_name(
        &mut self,
        previous: Option<u32>,
        text: &str,
        start: usize,
    ) -> Result<(u32, usize), Fault> {
        let (kind, end) = token::name(text.as_bytes(), start)?;
        let after_colon = token::colon(text.as_bytes(), end, &mut self.line_break)?;
        let names = &mut self.index.names;
        if kind == Kind::Text {
            let name = names.intern(&text[start + 1..end - 1]);
            names.expect_after(previous, name);
            return Ok((name, after_colon));
        }
        Ok((names.intern(&read_string(&text[start..end])), after_colon))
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
        self.index.truncate(events);
        self.line_break = false;
    }

    pub fn finish(mut self) -> Index {
        self.index.release_excess();
        self.index
    }
}

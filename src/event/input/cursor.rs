//! How far some text has been read, and what happens to an event in it that cannot be: it refuses
//! the rest, or is listed as skipped.

use super::charset::{Body, DAMAGE};
use super::lines::{Lines, whole_lines};
use super::{Caller, DecodeError, DecodeOptions, Skipped};
use crate::event::scan::Problem;

/// How much text is held in search of one event's end.
pub const LONGEST_EVENT: usize = 64 << 20;

/// What follows some text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    More,
    /// More may come, but what is there has waited long enough.
    Paused,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Json(Problem),
    TooLarge,
    /// It holds bytes that are no character.
    Damaged,
    UnclosedQuote,
    NoTable,
    OneLine,
    Other(String),
}

#[derive(Debug)]
pub struct Cursor<'a> {
    pub body: &'a Body,
    pub flow: Flow,
    pub options: &'a DecodeOptions<'a>,
    pub first_line: usize,
    /// All before this offset has been read, as it would be whatever follows.
    pub done: usize,
    /// If the text is a piece of a file: about how much JSON to make of it.
    pub target: Option<usize>,
    /// Whether a piece also ends once its list of skipped events is full, so that a file lists all.
    pub lists_all: bool,
    /// Whether reading stopped at the target.
    pub is_full: bool,
    pub skipped: Vec<Skipped>,
    pub skipped_count: usize,
    /// Where a bad event starts that text after the end might have completed.
    unfinished: Option<usize>,
    lines: Lines<'a>,
}

impl<'a> Cursor<'a> {
    pub fn new(
        body: &'a Body,
        flow: Flow,
        first_line: usize,
        options: &'a DecodeOptions<'a>,
    ) -> Self {
        Self {
            body,
            flow,
            options,
            first_line,
            done: 0,
            target: None,
            lists_all: false,
            is_full: false,
            skipped: Vec::new(),
            skipped_count: 0,
            unfinished: None,
            lines: Lines::new(body.text.as_str(), first_line),
        }
    }

    #[inline]
    pub fn text(&self) -> &'a str {
        self.body.text.as_str()
    }

    /// The text without a last line that may go on.
    pub fn whole_lines(&self) -> &'a str {
        if self.is_open() { whole_lines(self.text()) } else { self.text() }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.flow != Flow::Ended
    }

    /// Whether to leave the next event, where the JSON is as long as the text that it came from.
    #[inline]
    pub fn stops(&mut self) -> bool {
        self.stops_after(self.done)
    }

    #[inline]
    pub fn stops_after(&mut self, json_bytes: usize) -> bool {
        self.is_full = self.target.is_some_and(|target| {
            json_bytes >= target || self.lists_all && self.skipped_count >= Skipped::MAX_LISTED
        });
        self.is_full
    }

    /// The next event is bad, but perhaps only because the text ends.
    pub fn note_unfinished(&mut self) {
        if !self.is_open() {
            self.unfinished.get_or_insert(self.done);
        }
    }

    /// A sound event shows that a bad one before it was left as it is.
    #[inline]
    pub fn note_event(&mut self) {
        self.unfinished = None;
    }

    /// Where to go on if the text grows.
    pub fn resume_at(&self) -> usize {
        self.unfinished.filter(|_| !self.is_full).unwrap_or(self.done)
    }

    pub fn line_at(&mut self, at: usize) -> usize {
        self.lines.line_at(at)
    }

    /// Notes the event at that offset as skipped, if the options allow it.
    pub fn skip(&mut self, at: usize, cause: Cause) -> Result<(), DecodeError> {
        if !self.options.skip_invalid {
            return Err(self.refuse(at, cause));
        }
        self.skipped_count += 1;
        if self.skipped.len() < Skipped::MAX_LISTED {
            let error = self.refuse(at, cause);
            let (line, detail) = (error.line().unwrap_or(1), error.without_line());
            self.skipped.push(Skipped { line, detail, at: self.within_text(at) });
        }
        Ok(())
    }

    pub fn refuse(&mut self, at: usize, cause: Cause) -> DecodeError {
        let line = self.line_at(self.within_text(at));
        let rest = self.text().get(at..).unwrap_or_default();
        let DecodeOptions { limits, caller, .. } = *self.options;
        let detail = match cause {
            Cause::TooLarge => {
                return DecodeError::EventTooLarge { line, limit: limits.max_event_bytes };
            }
            Cause::Json(Problem::TooDeep) => {
                return DecodeError::TooDeep { line, limit: limits.max_nesting };
            }
            Cause::Damaged => self.describe_damage(),
            Cause::Json(_) if self.body.is_damaged && rest.starts_with(DAMAGE) => {
                self.describe_damage()
            }
            Cause::Json(Problem::NotAnObject) if !rest.is_empty() => {
                format!("{}, but this starts with `{}`", Problem::NotAnObject, excerpt(rest))
            }
            Cause::Json(_) if rest.is_empty() => Problem::CutOff.to_string(),
            Cause::Json(problem) if rest.starts_with(['\r', '\n']) => problem.to_string(),
            Cause::Json(problem) => format!("at `{}`: {problem}", excerpt(rest)),
            Cause::UnclosedQuote => {
                "a cell opens a double quote that is never closed; close it".to_owned()
            }
            Cause::NoTable => format!(
                "this is neither JSON objects nor a table with a header and rows; {}",
                match caller {
                    Caller::Request => {
                        "send an event such as {\"value\": 1}, or CSV as text/csv (with curl, by \
                         --data-binary, since -d removes line breaks)"
                    }
                    Caller::Command => "name the format with --input-format",
                    Caller::Source => "a table of one column needs a name that ends in .csv",
                }
            ),
            Cause::OneLine if caller == Caller::Request => {
                "the table is a single line, so it has no rows; with curl, send it by \
                 --data-binary, since -d removes line breaks"
                    .to_owned()
            }
            Cause::OneLine => "the table is a single line, so it has no rows".to_owned(),
            Cause::Other(detail) => detail,
        };
        DecodeError::Invalid { line, detail }
    }

    fn describe_damage(&self) -> String {
        format!(
            "the text is not valid {}; save it as UTF-8, or name its encoding, as in {}",
            self.body.charset.encoding.name(),
            self.options.caller.charset_option("windows-1252")
        )
    }

    /// A fault at the end belongs to the last line that holds something.
    fn within_text(&self, at: usize) -> usize {
        if at < self.text().len() { at } else { self.text().trim_ascii_end().len() }
    }
}

/// The first few characters, to show in a message.
pub fn excerpt(text: &str) -> String {
    const CHARACTERS: usize = 24;
    let line = text.chars().take_while(|character| !matches!(character, '\r' | '\n'));
    line.take(CHARACTERS).map(|it| if it.is_control() { '\u{fffd}' } else { it }).collect()
}

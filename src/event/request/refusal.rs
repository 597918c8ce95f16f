//! What happens to an event that cannot be read: it refuses the request, or is listed as skipped.

use super::charset::{Body, DAMAGE};
use super::{DecodeError, DecodeLimits, DecodeOptions, Skipped};
use crate::event::scan::Problem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Json(Problem),
    TooLarge,
    /// It holds bytes that are no character.
    Damaged,
    Other(String),
}

#[derive(Debug)]
pub struct Refusals<'a> {
    body: &'a Body,
    limits: DecodeLimits,
    skips: bool,
    skipped: Vec<Skipped>,
    skipped_count: usize,
}

impl<'a> Refusals<'a> {
    pub fn new(body: &'a Body, options: &DecodeOptions<'_>) -> Self {
        let (limits, skips) = (options.limits, options.skip_invalid);
        Self { body, limits, skips, skipped: Vec::new(), skipped_count: 0 }
    }

    /// Notes the event at that offset of the body as skipped, if the request allows it.
    pub fn skip(&mut self, at: usize, cause: Cause) -> Result<(), DecodeError> {
        if !self.skips {
            return Err(self.refuse(at, cause));
        }
        self.skipped_count += 1;
        if self.skipped.len() < Skipped::MAX_LISTED {
            let error = self.refuse(at, cause);
            let message = error.to_string();
            let detail = message.split_once(": ").map_or(&*message, |(_line, detail)| detail);
            self.skipped.push(Skipped { line: error.line().unwrap_or(1), detail: detail.into() });
        }
        Ok(())
    }

    pub fn refuse(&self, at: usize, cause: Cause) -> DecodeError {
        let line = self.line_of(at);
        let rest = self.body.text.as_str().get(at..).unwrap_or_default();
        let detail = match cause {
            Cause::TooLarge => {
                return DecodeError::EventTooLarge { line, limit: self.limits.max_event_bytes };
            }
            Cause::Json(Problem::TooDeep) => {
                return DecodeError::TooDeep { line, limit: self.limits.max_nesting };
            }
            Cause::Damaged => self.describe_damage(),
            Cause::Json(_) if self.is_damaged() && rest.starts_with(DAMAGE) => {
                self.describe_damage()
            }
            Cause::Json(Problem::NotAnObject) if !rest.is_empty() => {
                format!("{}, but this starts with `{}`", Problem::NotAnObject, excerpt(rest))
            }
            Cause::Json(_) if rest.is_empty() => Problem::CutOff.to_string(),
            Cause::Json(problem) if rest.starts_with(['\r', '\n']) => problem.to_string(),
            Cause::Json(problem) => format!("at `{}`: {problem}", excerpt(rest)),
            Cause::Other(detail) => detail,
        };
        DecodeError::Invalid { line, detail }
    }

    /// Whether the text holds a [`DAMAGE`].
    pub fn is_damaged(&self) -> bool {
        self.body.broken_encoding.is_some()
    }

    pub fn any_skipped(&self) -> bool {
        self.skipped_count > 0
    }

    /// Those that are listed, and how many there are in all.
    pub fn finish(self) -> (Vec<Skipped>, usize) {
        (self.skipped, self.skipped_count)
    }

    fn describe_damage(&self) -> String {
        let encoding = self.body.broken_encoding.map_or("UTF-8", encoding_rs::Encoding::name);
        format!(
            "the text is not valid {encoding}; send UTF-8, or name its encoding, as in \
             `Content-Type: text/plain; charset=windows-1252`"
        )
    }

    /// Counts from the start, which is done only for the few events that are listed.
    fn line_of(&self, at: usize) -> usize {
        let text = self.body.text.as_str().as_bytes();
        let line_end = if memchr::memchr(b'\n', text).is_some() { b'\n' } else { b'\r' };
        let before = text.get(..at).filter(|_| at < text.len()).unwrap_or(text.trim_ascii_end());
        memchr::memchr_iter(line_end, before).count() + 1
    }
}

/// The first few characters, to show in a message.
pub fn excerpt(text: &str) -> String {
    const CHARACTERS: usize = 24;
    let line = text.chars().take_while(|character| !matches!(character, '\r' | '\n'));
    line.take(CHARACTERS).map(|it| if it.is_control() { '\u{fffd}' } else { it }).collect()
}

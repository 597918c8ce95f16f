//! Finds the objects in JSON: one, an array of them, or one after another.

use std::ops::Range;

use super::DecodeError;
use super::cursor::{Cause, Cursor, Flow};
use super::reader::{Draft, HEAD_BYTES};
use crate::event::envelope::EnvelopesBuilder;
use crate::event::scan::{Fault, Problem, Scanner, skip_space};
use crate::event::{Envelope, Events, EventsBuilder};

/// A fault this far from the end of the text is not just a token that has yet to be completed.
const LONGEST_TOKEN: usize = 4 << 10;

/// What the text that was read so far ends with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextEnd {
    /// Any of the objects that follow each other in no array.
    Object,
    OpeningBracket,
    Element,
    Comma,
    ClosingBracket,
}

impl TextEnd {
    /// Passes the bracket that opens an array. `None` if it takes more text to tell.
    pub fn begin(cursor: &mut Cursor<'_>) -> Option<Self> {
        let text = cursor.text().trim_ascii_start();
        let Some(inside) = text.strip_prefix('[') else { return Some(Self::Object) };
        if !inside.trim_ascii_start().starts_with('{') {
            // `[INFO] starting` is a line of a log, and costs only itself.
            let line = inside.bytes().take(LONGEST_TOKEN).take_while(|&byte| byte != b'\n');
            let line = Vec::from_iter(line);
            let mut end = end_of_element(&line, 0);
            while let Some(comma) = end.filter(|&at| line[at] == b',') {
                end = end_of_element(&line, comma + 1);
            }
            let rest = &inside.as_bytes()[end.map_or(0, |bracket| bracket + 1)..];
            let is_blank = rest.trim_ascii_start().is_empty();
            if end.is_some() && !is_blank {
                return Some(Self::Object);
            }
            if cursor.is_open() && (is_blank || line.len() == inside.len()) {
                return None;
            }
        }
        cursor.done = cursor.text().len() - inside.len();
        Some(Self::OpeningBracket)
    }

    /// Where reading goes on after text whose last byte, but for white space, is `last`.
    pub fn after(self, last: u8) -> Self {
        match (self, last) {
            (Self::Object, _) => Self::Object,
            (_, b'[') => Self::OpeningBracket,
            (_, b',') => Self::Comma,
            (_, b']') => Self::ClosingBracket,
            _ => Self::Element,
        }
    }

    pub fn is_in_array(self) -> bool {
        !matches!(self, Self::Object | Self::ClosingBracket)
    }
}

/// Reads bare events. They stay in the text's own buffer, unless some span lines or are skipped.
pub fn read_events(cursor: &mut Cursor<'_>, place: &mut TextEnd) -> Draft {
    let limits = cursor.options.limits;
    let mut scanner = Scanner::new(limits.max_nesting);
    let mut outcome = for_each_object(cursor, place, &mut scanner, |_, span| {
        if span.len() > limits.max_event_bytes { Err(Cause::TooLarge) } else { Ok(()) }
    });
    let is_clean = !scanner.saw_line_break() && cursor.skipped_count == 0;
    let text = cursor.body.text.clone();
    let events = Events { text, index: scanner.finish(), ..Events::default() };
    if is_clean {
        return Draft { events, envelopes: EnvelopesBuilder::default(), starts: None, outcome };
    }
    let (mut builder, mut starts) = (EventsBuilder::new(), Vec::new());
    for event in 0..events.len() {
        match builder.push(events.json(event), Envelope::default()) {
            Ok(()) => starts.extend(events.index.span(event).map(|span| span.start)),
            Err(problem) => outcome = Err(DecodeError::Unreadable(problem.to_string())),
        }
    }
    Draft::built(builder, starts, outcome)
}

/// Scans each object, then calls `accept` with its span. One that is refused leaves the index.
pub fn for_each_object(
    cursor: &mut Cursor<'_>,
    place: &mut TextEnd,
    scanner: &mut Scanner,
    accept: impl FnMut(&mut Scanner, Range<usize>) -> Result<(), Cause>,
) -> Result<(), DecodeError> {
    let mut walk = Walk { text: cursor.text(), scanner, cursor, accept };
    if *place == TextEnd::Object { walk.sequence() } else { walk.array(place) }
}

struct Walk<'a, 'body, Accept> {
    text: &'body str,
    scanner: &'a mut Scanner,
    cursor: &'a mut Cursor<'body>,
    accept: Accept,
}

impl<Accept: FnMut(&mut Scanner, Range<usize>) -> Result<(), Cause>> Walk<'_, '_, Accept> {
    fn sequence(&mut self) -> Result<(), DecodeError> {
        loop {
            let at = self.skip_space(self.cursor.done);
            if at >= self.text.len() || self.cursor.stops() {
                return Ok(());
            }
            let events = self.scanner.index().len();
            let scanned = self.scanner.scan(self.text, at);
            self.cursor.done = match scanned.and_then(|end| self.check_line_ends(end)) {
                Ok(end) => self.offer(events, at..end)?,
                // Files that were joined together keep their byte order marks.
                Err(_) if self.text[at..].starts_with('\u{feff}') => at + '\u{feff}'.len_utf8(),
                Err(fault) => {
                    self.scanner.take_back(events);
                    let Some(end) = self.skip_bad_line(fault, at)? else { return Ok(()) };
                    end
                }
            };
        }
    }

    /// Another object may follow on the line, as `curl -d @file` removes line breaks.
    #[inline]
    fn check_line_ends(&self, end: usize) -> Result<usize, Fault> {
        let mut rest = self.text.as_bytes()[end..].iter();
        match rest.find(|byte| !matches!(byte, b' ' | b'\t')) {
            None if self.cursor.flow == Flow::More && self.text.len() - end < HEAD_BYTES => {
                Err(Problem::CutOff.at(self.text.len()))
            }
            None | Some(b'\n' | b'\r' | b'{') => Ok(end),
            Some(_) => Err(Problem::TextAfterEvent.at(end)),
        }
    }

    /// Gives the end of what was skipped, or `None` if it takes more text to tell.
    #[cold]
    fn skip_bad_line(&mut self, fault: Fault, start: usize) -> Result<Option<usize>, DecodeError> {
        let (end, spans_lines) = end_of_bad_line(self.text, start);
        let next = self.byte(self.skip_space(end));
        let may_go_on = spans_lines && next.is_none() && self.cursor.options.skip_invalid;
        if may_go_on || !self.is_lasting(fault) {
            if self.cursor.is_open() {
                return Ok(None);
            }
            self.cursor.note_unfinished();
        }
        // A line that was cut off is noticed only in a later one, which is not the one to blame.
        if fault.at > end && next == Some(b'{') {
            self.cursor.skip(start, Cause::Other(Problem::CutOff.to_string()))?;
        } else {
            self.cursor.skip(fault.at, Cause::Json(fault.problem))?;
        }
        Ok(Some(end))
    }

    /// It stops only after a comma, a bracket or an object, so that [`TextEnd::after`] can tell which.
    fn array(&mut self, place: &mut TextEnd) -> Result<(), DecodeError> {
        let other = |advice: &str| Cause::Other(advice.to_owned());
        loop {
            let at = self.skip_space(self.cursor.done);
            (*place, self.cursor.done) = match (*place, self.byte(at)) {
                (TextEnd::Element, Some(b',')) => (TextEnd::Comma, at + 1),
                (TextEnd::OpeningBracket | TextEnd::Element, Some(b']')) => {
                    (TextEnd::ClosingBracket, at + 1)
                }
                (_, None) if self.cursor.is_open() || !place.is_in_array() => return Ok(()),
                (_, None) => return Err(self.cursor.refuse(at, Cause::Json(Problem::CutOff))),
                (TextEnd::Element, _) => {
                    let cause = Cause::Json(Problem::ExpectedCommaOrBracket);
                    return Err(self.cursor.refuse(at, cause));
                }
                (TextEnd::ClosingBracket, _) => {
                    let advice =
                        "more follows the array; send one array, or one object on each line";
                    return Err(self.cursor.refuse(at, other(advice)));
                }
                (_, Some(b']')) => {
                    let advice = "JSON allows no comma after the array's last event; remove it";
                    return Err(self.cursor.refuse(self.cursor.done, other(advice)));
                }
                _ if self.cursor.stops() => return Ok(()),
                _ => {
                    let Some(end) = self.element(at)? else { return Ok(()) };
                    (TextEnd::Element, end)
                }
            };
        }
    }

    /// Gives its end, or `None` if it takes more text to tell.
    #[inline]
    fn element(&mut self, start: usize) -> Result<Option<usize>, DecodeError> {
        let events = self.scanner.index().len();
        let fault = match self.scanner.scan(self.text, start) {
            Ok(end) => return self.offer(events, start..end).map(Some),
            Err(fault) => fault,
        };
        let may_skip = self.cursor.options.skip_invalid && fault.problem.leaves_structure();
        let cause = Cause::Json(fault.problem);
        match end_of_element(self.text.as_bytes(), start) {
            Some(end) if may_skip => self.cursor.skip(fault.at, cause).map(|()| Some(end)),
            _ if self.cursor.is_open() && (may_skip || !self.is_lasting(fault)) => Ok(None),
            _ => Err(self.cursor.refuse(fault.at, cause)),
        }
    }

    #[inline]
    fn offer(&mut self, events: usize, span: Range<usize>) -> Result<usize, DecodeError> {
        match (self.accept)(self.scanner, span.clone()) {
            Ok(()) => self.cursor.note_event(),
            Err(cause) => {
                self.scanner.take_back(events);
                self.cursor.skip(span.start, cause)?;
            }
        }
        Ok(span.end)
    }

    /// Whether more text cannot mend it. No token spans lines.
    fn is_lasting(&self, fault: Fault) -> bool {
        let rest = self.text.as_bytes().get(fault.at..).unwrap_or_default();
        rest.len() > LONGEST_TOKEN || rest.contains(&b'\n')
    }

    #[inline]
    fn byte(&self, at: usize) -> Option<u8> {
        self.text.as_bytes().get(at).copied()
    }

    #[inline]
    fn skip_space(&self, at: usize) -> usize {
        skip_space(self.text.as_bytes(), at, &mut false)
    }
}

/// The end of the line. If that opens a pretty-printed value, the end of its last line, so that
/// an object inside it is never taken for an event. Also says whether more lines may belong to it.
fn end_of_bad_line(text: &str, start: usize) -> (usize, bool) {
    let indent =
        text[..start].bytes().rev().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    let mut lines = text[start..].split('\n');
    let first = lines.next().unwrap_or_default();
    let mut end = start + first.len();
    let opens = first.starts_with(['{', '[']) && !first.trim_ascii_end().ends_with(['}', ']']);
    if opens {
        let continues = |line: &&str| {
            let content = line.trim_ascii_start();
            line.len() - content.len() > indent || content.starts_with(['}', ']', '"', ','])
        };
        end += lines.take_while(continues).map(|line| line.len() + 1).sum::<usize>();
    }
    // The `\r` of a `\r\n` stays with it, so that the line is counted once.
    (text[..end].strip_suffix('\r').map_or(end, str::len), opens || end == text.len())
}

/// The comma or bracket after an array's element, found by quotes and brackets alone.
fn end_of_element(bytes: &[u8], start: usize) -> Option<usize> {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    for (at, &byte) in bytes.iter().enumerate().skip(start) {
        match byte {
            b'"' if !escaped => in_string = !in_string,
            _ if in_string => {}
            b',' | b']' if depth == 0 => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        escaped = byte == b'\\' && !escaped;
    }
    None
}

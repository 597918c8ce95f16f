//! Passes an event of a request that is far over the limit, a piece at a time. Its end is found by
//! quotes and brackets alone, and it gets the answer that it would get if it were held whole.

use std::io;

use super::buffer::{Bookmark, FileBuffer};
use super::{FilePiece, FileReader, Flow};
use crate::event::input::Decoded;
use crate::event::input::charset::Body;
use crate::event::input::cursor::{Cause, Cursor};
use crate::event::input::json::TextEnd;
use crate::event::input::lines::Lines;
use crate::event::input::reader::Reader;
use crate::event::scan::Problem;

pub struct Overlong {
    start: Bookmark,
    line: usize,
    syntax: Syntax,
}

enum Syntax {
    Json(JsonValue),
    Row(Row),
}

#[derive(Default)]
struct JsonValue {
    is_element: bool,
    depth: u64,
    /// A bit for each open bracket, the innermost lowest: whether it is an array's.
    arrays: u128,
    is_in_string: bool,
    is_escaped: bool,
    /// The last byte that is no white space.
    last_mark: u8,
    begins_line: bool,
    is_cut_off: bool,
}

impl JsonValue {
    /// Whether it ends before this byte.
    fn ends_at(&mut self, byte: u8) -> bool {
        let begins_line = std::mem::replace(&mut self.begins_line, byte == b'\n');
        let is_escaped = std::mem::take(&mut self.is_escaped);
        let takes_value = matches!((self.last_mark, self.arrays & 1), (b':', _) | (b'[' | b',', 1));
        let is_closed = self.depth == 0 && matches!(self.last_mark, b'}' | b']');
        match byte {
            _ if is_closed && !self.is_element => return true,
            b'\n' if !self.is_element && (self.is_in_string || self.depth == 0) => {
                self.is_cut_off = true;
                return true;
            }
            b'"' if !is_escaped => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => self.is_escaped = byte == b'\\' && !is_escaped,
            b',' | b']' if self.is_element && self.depth == 0 => return true,
            b'{' if begins_line && !takes_value && !self.is_element => {
                self.is_cut_off = true;
                return true;
            }
            b'{' | b'[' => {
                (self.depth, self.arrays) =
                    (self.depth + 1, self.arrays << 1 | u128::from(byte == b'['));
            }
            b'}' | b']' => {
                (self.depth, self.arrays) = (self.depth.saturating_sub(1), self.arrays >> 1)
            }
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            self.last_mark = byte;
        }
        false
    }

    fn is_whole(&self) -> bool {
        !self.is_cut_off && !self.is_in_string && self.depth == 0
    }
}

struct Row {
    delimiter: u8,
    place: InCell,
    /// How many cells have opened a quote, and which of them is known never to close it.
    quoted: u64,
    unclosed: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum InCell {
    Start,
    Plain,
    Quoted,
    /// It closes the cell, unless another follows.
    AfterQuote,
    Closed,
    /// The row is bad, and ends with the line.
    Lost,
}

impl Row {
    fn new(delimiter: u8, unclosed: Option<u64>) -> Self {
        Self { delimiter, place: InCell::Start, quoted: 0, unclosed }
    }

    fn ends_at(&mut self, byte: u8) -> bool {
        self.place = match (self.place, byte) {
            (InCell::Quoted, b'"') => InCell::AfterQuote,
            (InCell::Quoted, _) | (InCell::AfterQuote, b'"') => InCell::Quoted,
            (_, b'\n' | b'\r') => return true,
            (InCell::Lost, _) => InCell::Lost,
            _ if byte == self.delimiter => InCell::Start,
            (InCell::Start, b' ') => InCell::Start,
            (InCell::Start, b'"') => {
                self.quoted += 1;
                if self.unclosed == Some(self.quoted) { InCell::Lost } else { InCell::Quoted }
            }
            (InCell::Start | InCell::Plain, _) => InCell::Plain,
            (InCell::AfterQuote | InCell::Closed, b' ') => InCell::Closed,
            (InCell::AfterQuote | InCell::Closed, _) => InCell::Lost,
        };
        false
    }
}

impl FileReader {
    /// For text in which nothing ends. `None` says to try again.
    pub(super) fn give_up_holding(
        &mut self,
        body: &Body,
        reader: Option<&Reader>,
    ) -> Option<FilePiece> {
        let text = body.text.as_str();
        let blank = text.len() - text.trim_ascii_start().len();
        if blank > text.len() / 2 {
            self.pass_text(body, blank - 1);
            return None;
        }
        let syntax = match reader {
            Some(Reader::Table(table)) => Syntax::Row(Row::new(table.delimiter, None)),
            Some(json) => {
                self.pass_text(body, blank);
                Syntax::Json(JsonValue { is_element: json.is_in_array(), ..JsonValue::default() })
            }
            None => {
                let options = self.options.of_request();
                let mut cursor = Cursor::new(body, Flow::More, self.first_line(), &options);
                return Some(FilePiece::refused(
                    Decoded::default(),
                    cursor.refuse(blank, Cause::TooLarge),
                ));
            }
        };
        // A row may only be waiting for a decimal mark that the survey did not get to.
        if let Some(refusal) = self.survey_refusal.take() {
            return Some(FilePiece::refused(Decoded::default(), refusal));
        }
        self.overlong =
            Some(Overlong { start: self.buffer.bookmark(), line: self.first_line(), syntax });
        self.span = self.options.piece_bytes + super::MARGIN_BYTES;
        None
    }

    fn pass_text(&mut self, body: &Body, bytes: usize) {
        let lines = Lines::new(body.text.as_str(), 0).line_at(bytes);
        self.buffer.pass(body, bytes, lines);
    }

    /// Gives a piece with no events, so that whoever asks can stop.
    pub(super) fn pass_overlong(&mut self, mut overlong: Overlong) -> io::Result<FilePiece> {
        let (body, flow) = self.buffer.text(self.span)?;
        let text = body.text.as_str();
        // It may be half of a line end.
        let text = text.strip_suffix('\r').filter(|_| flow == Flow::More).unwrap_or(text);
        let end = match &mut overlong.syntax {
            Syntax::Json(value) => text.bytes().position(|byte| value.ends_at(byte)),
            Syntax::Row(row) => text.bytes().position(|byte| row.ends_at(byte)),
        };
        self.pass_text(&body, end.unwrap_or(text.len()));
        let mut piece = FilePiece { decoded: Decoded::default(), flow: Flow::More, refusal: None };
        let cause = match &mut overlong.syntax {
            _ if end.is_none() && flow == Flow::More => None,
            Syntax::Row(row) if row.place == InCell::Quoted => {
                // The row then ends with the line of that quote.
                *row = Row::new(row.delimiter, Some(row.quoted));
                self.go_back_to(&overlong.start)?;
                None
            }
            Syntax::Row(Row { unclosed: Some(_), .. }) => Some(Cause::UnclosedQuote),
            Syntax::Json(value) if !value.is_whole() => {
                Some(Cause::Other(Problem::CutOff.to_string()))
            }
            Syntax::Row(_) | Syntax::Json(_) => Some(Cause::TooLarge),
        };
        let Some(cause) = cause else {
            self.overlong = Some(overlong);
            return Ok(piece);
        };
        if let Some(Reader::Json { place, .. }) = &mut self.reader
            && place.is_in_array()
        {
            *place = TextEnd::Element;
        }
        let options = self.options.of_request();
        let mut cursor = Cursor::new(&body, flow, overlong.line, &options);
        if let Err(refusal) = cursor.skip(0, cause) {
            return Ok(FilePiece::refused(piece.decoded, refusal));
        }
        (piece.decoded.skipped, piece.decoded.skipped_count) = (cursor.skipped, 1);
        Ok(piece)
    }

    fn go_back_to(&mut self, bookmark: &Bookmark) -> io::Result<()> {
        let cannot = || io::Error::other("the body cannot be read again");
        let supply = self.buffer.supply.again().ok_or_else(cannot)?;
        self.buffer = FileBuffer::new(supply, self.media.charset);
        self.buffer.skip_to(bookmark)?.map(drop).ok_or_else(cannot)
    }
}

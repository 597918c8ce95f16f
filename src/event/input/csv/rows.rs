//! Splits a table into rows and cells.
//!
//! The `csv` crate never fails: an unclosed quote silently swallows the rest of the file, and a
//! space before a quote makes the quote part of the cell. Here each must be read right or refused.

use std::borrow::Cow;

use crate::event::input::cursor::Cause;

#[derive(Clone, Debug)]
pub struct Rows<'a> {
    text: &'a str,
    at: usize,
    delimiter: u8,
    max_row_bytes: usize,
}

impl<'a> Rows<'a> {
    /// `delimiter` is an ASCII character.
    pub fn new(text: &'a str, start: usize, delimiter: u8, max_row_bytes: usize) -> Self {
        Self { text, at: start, delimiter, max_row_bytes }
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// Where the next row is looked for.
    pub fn offset(&self) -> usize {
        self.at.min(self.text.len())
    }

    /// Fills `cells` with the next row that is not empty. Gives its offset, and whether it is sound.
    pub fn next(&mut self, cells: &mut Vec<Cow<'a, str>>) -> Option<(usize, Result<(), Cause>)> {
        while self.at < self.text.len() {
            let start = self.at;
            let split = self.split_row(cells);
            if split.is_err() || cells.iter().any(|cell| !cell.is_empty()) {
                return Some((start, split));
            }
        }
        None
    }

    /// The text from `start` to the next row that holds more than delimiters.
    pub fn through_empty_rows(&self, start: usize) -> &'a str {
        let empty = self.rest().bytes().take_while(|&byte| self.ends_cell(byte)).count();
        self.text.get(start..self.text.len().min(self.at + empty)).unwrap_or_default()
    }

    /// Always moves past a line end. The `\n` of a `\r\n` then makes an empty row.
    fn split_row(&mut self, cells: &mut Vec<Cow<'a, str>>) -> Result<(), Cause> {
        cells.clear();
        let start = self.at;
        // Files that were joined together keep their byte order marks.
        self.at = self.text.len() - self.rest().trim_start_matches('\u{feff}').len();
        loop {
            let cell = self.cell().inspect_err(|_| self.skip_line())?;
            let fits = self.at - start <= self.max_row_bytes;
            if fits {
                cells.push(cell);
            }
            let is_last = self.byte() != Some(self.delimiter);
            self.at += 1;
            if is_last {
                return if fits { Ok(()) } else { Err(Cause::TooLarge) };
            }
        }
    }

    /// Stops at the delimiter or line end. Spaces around a cell are dropped, unless in its quotes.
    fn cell(&mut self) -> Result<Cow<'a, str>, Cause> {
        self.skip_spaces();
        let rest = self.rest();
        let Some(quoted) = rest.strip_prefix('"') else {
            let length = rest.bytes().position(|byte| self.ends_cell(byte)).unwrap_or(rest.len());
            self.at += length;
            return Ok(rest[..length].trim_end_matches(' ').into());
        };
        let content = up_to_closing_quote(quoted).ok_or(Cause::UnclosedQuote)?;
        self.at += content.len() + 2;
        self.skip_spaces();
        if self.byte().is_some_and(|byte| !self.ends_cell(byte)) {
            let advice = "a cell goes on after its closing quote; write a quote inside it as \"\"";
            return Err(Cause::Other(advice.to_owned()));
        }
        // A line break in a cell reads the same whichever system saved the file.
        Ok(if content.contains(['"', '\r']) {
            content.replace("\"\"", "\"").replace("\r\n", "\n").into()
        } else {
            content.into()
        })
    }

    fn ends_cell(&self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    fn skip_spaces(&mut self) {
        while self.byte() == Some(b' ') {
            self.at += 1;
        }
    }

    fn skip_line(&mut self) {
        self.at += self.rest().find(['\n', '\r']).unwrap_or(self.rest().len()) + 1;
    }

    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn rest(&self) -> &'a str {
        self.text.get(self.at..).unwrap_or_default()
    }
}

fn up_to_closing_quote(text: &str) -> Option<&str> {
    let mut at = 0;
    loop {
        at += text[at..].find('"')?;
        if !text[at + 1..].starts_with('"') {
            return Some(&text[..at]);
        }
        at += 2;
    }
}

//! Finds and counts lines, which end in `\n`, `\r\n` or `\r`.

use memchr::{memchr_iter, memrchr2};

/// Gives the lines of offsets, cheaply if those ascend.
#[derive(Clone, Debug)]
pub struct Lines<'a> {
    text: &'a [u8],
    first_line: usize,
    at: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str, first_line: usize) -> Self {
        Self { text: text.as_bytes(), first_line, at: 0, line: first_line }
    }

    pub fn line_at(&mut self, at: usize) -> usize {
        let at = at.min(self.text.len());
        if at < self.at {
            (self.at, self.line) = (0, self.first_line);
        }
        let passed = &self.text[self.at..at];
        let stands_alone = |&found: &usize| self.text.get(self.at + found + 1) != Some(&b'\n');
        self.line += memchr_iter(b'\n', passed).count()
            + memchr_iter(b'\r', passed).filter(stands_alone).count();
        self.at = at;
        self.line
    }
}

/// Up to its last line end. A `\r` at the very end may be half of one.
pub fn whole_lines(text: &str) -> &str {
    let certain = text.strip_suffix('\r').unwrap_or(text);
    &text[..memrchr2(b'\n', b'\r', certain.as_bytes()).map_or(0, |last| last + 1)]
}

pub fn has_at_least(text: &str, lines: usize) -> bool {
    Lines::new(text, 0).line_at(text.len()) >= lines
}

//! Finds a table's delimiter and its header, from its first rows.

use std::borrow::Cow;

use super::rows::Rows;
use super::{cell, filled_width};
use crate::event::input::cursor::{Cause, excerpt};
use crate::event::input::media::TableLabel;

const SAMPLED_ROWS: usize = 32;

pub struct Layout<'a> {
    pub header: Vec<Cow<'a, str>>,
    pub header_start: usize,
    /// Those after the header.
    pub rows: Rows<'a>,
}

/// What one of the first rows looks like, with some delimiter.
struct Outline {
    width: usize,
    filled_width: usize,
    filled_cells: usize,
    could_be_header: bool,
    /// Whether a space follows a delimiter, as in prose.
    is_spaced: bool,
    /// Up to the next row, so more than one if empty rows follow.
    lines: usize,
}

impl<'a> Layout<'a> {
    /// # Errors
    /// With an offset in the text, if it is no table or could be read in two ways.
    pub fn find(
        text: &'a str,
        label: TableLabel,
        max_row_bytes: usize,
    ) -> Result<Self, (usize, Cause)> {
        let refuse = |at, advice: &str| Err((at, Cause::Other(advice.to_owned())));
        let stated = stated_delimiter(text);
        let start = stated.map_or(0, |(_, line_bytes)| line_bytes);
        let rows_by = |delimiter| Rows::new(text, start, delimiter, max_row_bytes);
        let delimiter = match stated {
            Some((delimiter, _)) => delimiter,
            None => match (likely_delimiters(rows_by).as_slice(), label) {
                (&[only], _) => only,
                (tied, TableLabel::Tsv) if tied.is_empty() || tied.contains(&b'\t') => b'\t',
                ([], TableLabel::Csv) if first_line(text).contains('|') => return refuse(0, PIPES),
                ([], TableLabel::Csv) => b',',
                ([], _) => return Err((0, Cause::NoTable)),
                _ => return refuse(0, TWO_DELIMITERS),
            },
        };
        let mut rows = rows_by(delimiter);
        let mut header = Vec::new();
        let first_rows = outline(rows.clone());
        let titles = title_rows(&first_rows);
        for _ in 0..titles {
            rows.next(&mut header);
        }
        let Some((header_start, split)) = rows.next(&mut header) else {
            return refuse(0, "the table has no header; start it with a row of column names");
        };
        split.map_err(|cause| (header_start, cause))?;
        if !text[header_start..].contains(['\n', '\r']) {
            let cause = if label == TableLabel::None { Cause::NoTable } else { Cause::OneLine };
            return Err((header_start, cause));
        }
        if label == TableLabel::None && rows.clone().next(&mut Vec::new()).is_none() {
            return Err((header_start, Cause::NoTable));
        }
        if let Some(value) = header.iter().find(|name| is_value(name)) {
            let advice = format!(
                "the header holds `{}`, which looks like a value; start the table with a row of \
                 column names",
                excerpt(value)
            );
            return refuse(header_start, &advice);
        }
        if is_header_in_doubt(&first_rows, titles) {
            return refuse(header_start, TITLE_OR_HEADER);
        }
        Ok(Self { header, header_start, rows })
    }

    /// Whether the few rows that `text` has so far show that the header is one, and not a title.
    pub fn is_borne_out(&self, text: &str) -> bool {
        let (mut rows, mut cells, end) = (self.rows.clone(), Vec::new(), self.rows.offset());
        let Some((start, Ok(()))) = rows.next(&mut cells) else { return false };
        let fits =
            cells.len() >= filled_width(&self.header) && filled_width(&cells) <= self.header.len();
        let is_prose = text[..end].contains(&format!("{} ", char::from(rows.delimiter())));
        let is_set_off = start - end > "\n".len() || (start > end && text[..end].ends_with('\n'));
        fits && (!(is_prose || is_set_off)
            || cells.iter().any(|cell| cell::is_number(cell))
            || rows.next(&mut cells).is_some())
    }
}

const TWO_DELIMITERS: &str = "more than one delimiter fits this table; name it in a first line \
    such as `sep=;`";
const PIPES: &str = "the table has one column, whose name holds `|`; if that is the delimiter, \
    name it in a first line `sep=|`";
const TITLE_OR_HEADER: &str = "this row may or may not be the header; start the table with its \
    header, with a name for every column and no space or empty row after it, and put double \
    quotes around a cell that holds the delimiter";

fn first_line(text: &str) -> &str {
    text.split(['\r', '\n']).next().unwrap_or_default()
}

/// Excel's `sep=;` line: the delimiter, and the length of that line.
fn stated_delimiter(text: &str) -> Option<(u8, usize)> {
    let line = first_line(text);
    let (word, rest) = line.trim_matches('"').split_at_checked("sep=".len())?;
    let delimiter = rest.bytes().next().filter(|&it| it == b'\t' || it.is_ascii_punctuation())?;
    let is_all = rest.bytes().all(|byte| byte == delimiter);
    (word.eq_ignore_ascii_case("sep=") && is_all).then_some((delimiter, line.len()))
}

/// Those that split the most rows into the same number of cells. Decimal commas lose to the true
/// delimiter because the header has none.
fn likely_delimiters<'a>(rows_by: impl Fn(u8) -> Rows<'a>) -> Vec<u8> {
    let scores = [b',', b';', b'\t'].map(|delimiter| {
        let rows = outline(rows_by(delimiter));
        let has_header = rows.get(title_rows(&rows)).is_some_and(|row| row.could_be_header);
        let widths = rows.iter().map(|row| row.width).filter(|&width| width > 1);
        (delimiter, commonest(widths).map(|(count, _)| (has_header, count)))
    });
    let best = scores.iter().filter_map(|(_, score)| *score).max();
    scores.iter().filter(|(_, score)| best.is_some() && *score == best).map(|it| it.0).collect()
}

/// How many rows stand above the header.
fn title_rows(rows: &[Outline]) -> usize {
    let Some(first) = rows.iter().position(|row| row.filled_cells > 1) else { return 0 };
    // pandas and R leave the column of row labels unnamed, so a header may have a single name.
    if let [.., above, row] = &rows[..=first]
        && !row.could_be_header
        && above.filled_width >= row.filled_width
    {
        return first - 1;
    }
    // A title has several cells if it holds the delimiter, but is narrower than the table.
    commonest(rows[first..].iter().map(|row| row.filled_width))
        .filter(|&(count, width)| count > 1 && width > rows[first].filled_width)
        .and_then(|(_, width)| rows.iter().position(|row| row.filled_width >= width))
        .filter(|&row| rows[row].could_be_header)
        .unwrap_or(first)
}

/// Whether a row above the chosen header, or the one below it, could as well be the header.
fn is_header_in_doubt(rows: &[Outline], titles: usize) -> bool {
    let (titles, table) = rows.split_at(titles);
    // With nothing but text, the shape of the rows is all there is to go by.
    if titles.iter().any(|title| title.filled_width > 1) {
        return table.iter().all(|row| row.could_be_header);
    }
    // A title that holds the delimiter is as wide as a table of two columns.
    let [header, next, data @ ..] = table else { return false };
    let looks_like_title = (header.is_spaced && !next.is_spaced) || header.lines > next.lines;
    looks_like_title
        && next.could_be_header
        && next.filled_cells == header.filled_width
        && !data.is_empty()
        && data.iter().all(|row| !row.could_be_header)
}

fn outline(mut rows: Rows<'_>) -> Vec<Outline> {
    let mut cells = Vec::new();
    let outlines = std::iter::from_fn(|| {
        let (start, split) = rows.next(&mut cells)?;
        let written = rows.through_empty_rows(start).as_bytes();
        let cells = if split.is_ok() { cells.as_slice() } else { &[] };
        Some(Outline {
            width: cells.len(),
            filled_width: filled_width(cells),
            filled_cells: cells.iter().filter(|cell| !cell.is_empty()).count(),
            could_be_header: split.is_ok() && !cells.iter().any(|cell| is_value(cell)),
            is_spaced: memchr::memmem::find(written, &[rows.delimiter(), b' ']).is_some(),
            lines: memchr::memchr_iter(b'\n', written).count(),
        })
    });
    outlines.take(SAMPLED_ROWS).collect()
}

/// How often the commonest number occurs, and that number.
fn commonest(numbers: impl Iterator<Item = usize> + Clone) -> Option<(usize, usize)> {
    let count = |number| numbers.clone().filter(|&other| other == number).count();
    numbers.clone().map(|number| (count(number), number)).max()
}

/// A number or a date, which no header holds. A year may name a column.
fn is_value(cell: &str) -> bool {
    let is_year = |text: &str| text.len() == 4 && text.parse().is_ok_and(|it: u16| it >= 1900);
    let is_date =
        || cell.split_once('-').is_some_and(|(year, rest)| is_year(year) && rest.len() > 4);
    (cell::is_number(cell) && !is_year(cell)) || is_date()
}

//! Cells of CSV that are safe to open in a spreadsheet.

use std::borrow::Cow;

use crate::expr::json::read_string;

/// A spreadsheet runs a cell that starts with one of these.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Of one JSON value. Numbers keep their digits, and objects and arrays stay JSON.
pub fn cell(json: &str) -> Cow<'_, str> {
    match json.as_bytes() {
        b"null" => "".into(),
        [b'"', ..] => text_cell(&read_string(json)).into(),
        [b'{' | b'[', ..] => text_cell(json).into(),
        _ => json.into(),
    }
}

/// Text that a spreadsheet would run gets a `'` in front.
pub fn text_cell(text: &str) -> String {
    let is_formula =
        text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(FORMULA_STARTS);
    let guard = if is_formula { "'" } else { "" };
    let needs_quotes = is_formula
        || text.is_empty()
        || text.trim() != text
        || text.contains([',', ';', '\t', '"', '\r', '\n']);
    if needs_quotes { format!("\"{guard}{}\"", text.replace('"', "\"\"")) } else { text.to_owned() }
}

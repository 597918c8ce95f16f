//! One JSON value as a cell of a table.

use std::borrow::Cow;

use crate::expr::json::read_string;

pub fn for_table(json: &str) -> String {
    if json == "null" { "-".to_owned() } else { printable(&plain(json)) }
}

pub fn is_number(json: &str) -> bool {
    json.starts_with(|first: char| first == '-' || first.is_ascii_digit())
}

/// Escapes what would steer a terminal or turn its text around.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {
                shown.extend(character.escape_default());
            }
            _ => shown.push(character),
        }
    }
    shown
}

fn plain(json: &str) -> Cow<'_, str> {
    if json.starts_with('"') { read_string(json) } else { json.into() }
}

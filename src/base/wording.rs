//! Puts the errors of the system and of libraries into a user's words.

use serde_json::error::Category;

/// Drops the `(os error 2)` that Rust adds to the system's own words. The log keeps it.
pub fn without_os_codes(message: &str) -> String {
    let mut pieces = message.split(" (os error ");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.trim_start_matches(|it: char| it.is_ascii_digit()).strip_prefix(')') {
            Some(rest) => plain.push_str(rest),
            None => plain.extend([" (os error ", piece]),
        }
    }
    plain
}

/// What serde_json says, by how that begins, and what its author should change.
const SLIPS: [(&str, &str); 9] = [
    ("trailing comma", "remove the comma before this bracket"),
    ("trailing characters", "more follows the end of the object; check its brackets"),
    ("key must be a string", "a field's name must be in double quotes"),
    ("expected `,`", "a comma or a closing bracket is missing"),
    ("expected `:`", "a colon must follow a field's name"),
    ("control character", r"write a line break within text as \n, and a tab as \t"),
    ("invalid escape", r"write a backslash within text as \\"),
    ("invalid number", "a number must look like 12, -0.5 or 1e3; put anything else in quotes"),
    ("recursion limit", "it is nested too deeply"),
];

/// Where `text` stops being a JSON object, and why. It repeats none of it, which may hold a secret.
pub fn json_slip(text: &[u8], error: &serde_json::Error) -> String {
    let said = error.to_string();
    let known = SLIPS.iter().find(|(theirs, _)| said.starts_with(theirs));
    let cause = if !text.trim_ascii_start().starts_with(b"{") {
        "it must begin with `{`"
    } else if error.classify() == Category::Eof {
        "it ends too soon; close each quote and bracket"
    } else if str::from_utf8(text).is_err() {
        "it is not UTF-8; save it in that encoding"
    } else if has_comment_at(text, error) {
        "JSON has no comments"
    } else {
        let values = "a value must be text in double quotes, a number, true, false, null, an \
                      array or an object";
        known.map_or(values, |(_, ours)| ours)
    };
    format!("at line {}, column {}, {cause}", error.line(), error.column().max(1))
}

fn has_comment_at(text: &[u8], error: &serde_json::Error) -> bool {
    let line = text.split(|byte| *byte == b'\n').nth(error.line().saturating_sub(1));
    let rest = line.and_then(|line| line.get(error.column().saturating_sub(1)..));
    rest.is_some_and(|rest| rest.starts_with(b"//") || rest.starts_with(b"/*"))
}

/// Asks for a number within these bounds. The largest that its type can hold is no bound to a user.
pub fn whole_numbers(least: &str, most: &str) -> String {
    match most.parse::<u32>() {
        Ok(most) => format!("give a whole number from {least} to {most}"),
        Err(_) => format!("give a whole number of {least} or more"),
    }
}

/// Remedies for a JSON spec, and what the author of a SQL script does in their place.
const IN_SQL: [(&str, &str); 2] = [
    ("pass replace=true", "write CREATE OR REPLACE VIEW"),
    (
        r#"set one such as {"delay": "10s"} on the query, or on the stream"#,
        "add WATERMARK FOR ts AS ts - INTERVAL '10' SECOND to CREATE TABLE, or set one on the stream",
    ),
];

pub fn for_a_script(message: String) -> String {
    IN_SQL.iter().fold(message, |message, (json, sql)| message.replace(json, sql))
}

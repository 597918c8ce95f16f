//! Walks JSON text that is known to be valid, without building a tree.
//!
//! On other text the results mean nothing, but there is no panic and no endless loop.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Value;

/// Below this depth, keys compare by their compact text, which bounds the recursion.
pub(super) const DEEPEST: usize = 64;

/// The names and raw values of an object, in order. Nothing if it is not an object.
pub fn members(object: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let mut rest = object.trim_ascii_start().strip_prefix('{').unwrap_or_default();
    std::iter::from_fn(move || Some((read_string(take_value(&mut rest)?), take_value(&mut rest)?)))
}

/// The raw elements of an array. Nothing if it is not an array.
pub fn elements(array: &str) -> impl Iterator<Item = &str> {
    let mut rest = array.trim_ascii_start().strip_prefix('[').unwrap_or_default();
    std::iter::from_fn(move || take_value(&mut rest))
}

/// The member with exactly this name, else the only one that has it in another letter case.
/// If a name is repeated, its last value counts.
pub fn member<'a>(object: &'a str, wanted: &str) -> Option<&'a str> {
    member_as_spelled(object, wanted).or_else(|| member_in_any_spelling(object, wanted))
}

/// Also `None` if some name has an escape.
#[inline]
fn member_as_spelled<'a>(object: &'a str, wanted: &str) -> Option<&'a str> {
    let (bytes, mut at, mut found) = (object.as_bytes(), 1, None);
    if bytes.first() != Some(&b'{') {
        return None;
    }
    while let Some(name) = next_token(bytes, at) {
        let rest = bytes[name..].strip_prefix(b"\"")?;
        let (name_bytes, after) = rest.split_at(quote_or_backslash(rest)?);
        let start = next_token(bytes, bytes.len() - after.strip_prefix(b"\"")?.len())?;
        at = start + value_length(&bytes[start..]);
        if name_bytes == wanted.as_bytes() {
            found = Some(start..at);
        }
    }
    object.get(found?)
}

fn member_in_any_spelling<'a>(object: &'a str, wanted: &str) -> Option<&'a str> {
    let (mut exact, mut loose, mut is_ambiguous) = (None, None::<(Cow<'_, str>, &str)>, false);
    for (name, raw) in members(object) {
        if name == wanted {
            exact = Some(raw);
        } else if exact.is_none() && equal_ignoring_case(&name, wanted) {
            is_ambiguous |= loose.is_some_and(|(earlier, _)| earlier != name);
            loose = Some((name, raw));
        }
    }
    exact.or(loose.filter(|_| !is_ambiguous).map(|(_, raw)| raw))
}

/// The member at a path. If no nested one is there, one whose name has the path's dots in it.
pub fn at_path<'a>(object: &'a str, names: &[&str]) -> Option<&'a str> {
    (1..=names.len()).find_map(|used| {
        let found = match &names[..used] {
            [name] => member(object, name),
            several => member(object, &several.join(".")),
        };
        if used == names.len() { found } else { at_path(found?, &names[used..]) }
    })
}

pub fn equal_ignoring_case(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
}

pub fn sorted_members(object: &str) -> BTreeMap<Cow<'_, str>, &str> {
    members(object).collect()
}

/// Takes the next name or value, or gives `None` at the closing bracket.
fn take_value<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let text = rest.get(next_token(rest.as_bytes(), 0)?..)?;
    let (value, after) = text.split_at_checked(value_length(text.as_bytes()))?;
    *rest = after;
    Some(value)
}

/// Where the next name or value starts, or `None` at the closing bracket.
#[inline(always)]
fn next_token(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match text.get(at)? {
            0..=b' ' | b',' | b':' => at += 1,
            b']' | b'}' => return None,
            _ => return Some(at),
        }
    }
}

#[inline(always)]
fn value_length(text: &[u8]) -> usize {
    match text.first() {
        Some(b'"') => string_length(text),
        Some(b'[' | b'{') => container_length(text),
        _ => text.iter().take_while(|byte| !matches!(byte, 0..=b' ' | b',' | b']' | b'}')).count(),
    }
}

/// Most strings end before `memchr` would have started.
#[inline(always)]
fn quote_or_backslash(text: &[u8]) -> Option<usize> {
    let (near, far) = text.split_at(text.len().min(16));
    let found = near.iter().position(|byte| matches!(byte, b'"' | b'\\'));
    found.or_else(|| Some(near.len() + memchr::memchr2(b'"', b'\\', far)?))
}

/// With both quotes.
#[inline]
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(skipped) = text.get(at..).and_then(quote_or_backslash) {
        at += skipped;
        if text[at] == b'"' {
            return at + 1;
        }
        at += 2;
    }
    text.len()
}

fn container_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0usize);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => at += string_length(&text[at..]) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth <= 1 => return at + 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    text.len()
}

/// The text of a quoted string. Half a surrogate pair becomes U+FFFD.
#[inline]
pub fn read_string(raw: &str) -> Cow<'_, str> {
    let inside = raw.get(1..raw.len().saturating_sub(1)).unwrap_or_default();
    // No early exit, so that the loop is vectorized. Most strings are too short for `memchr`.
    let has_escape = inside.bytes().fold(false, |found, byte| found | (byte == b'\\'));
    if has_escape { unescape(inside).into() } else { inside.into() }
}

fn unescape(mut rest: &str) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = quote_or_backslash(rest.as_bytes()) {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        if let Some(&itself @ (b'"' | b'\\' | b'/')) = rest.as_bytes().get(1) {
            text.push(itself.into());
            rest = &rest[2..];
            continue;
        }
        let before = rest.len();
        let units = std::iter::from_fn(|| {
            let unit = u16::from_str_radix(rest.strip_prefix("\\u")?.get(..4)?, 16).ok()?;
            rest = &rest[6..];
            Some(unit)
        });
        text.extend(
            char::decode_utf16(units).map(|one| one.unwrap_or(char::REPLACEMENT_CHARACTER)),
        );
        if rest.len() == before {
            let mut after = rest[1..].chars();
            text.extend(after.next().map(|escaped| match escaped {
                'b' => '\u{8}',
                'f' => '\u{c}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                itself => itself,
            }));
            rest = after.as_str();
        }
    }
    text + rest
}

/// Writes text in quotes, escaped.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    let needs_escape = |byte: &u8| matches!(byte, 0..b' ' | b'"' | b'\\');
    let mut rest = text.as_bytes();
    out.push(b'"');
    while let Some(at) = rest.iter().position(needs_escape) {
        out.extend_from_slice(&rest[..at]);
        match rest[at] {
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            byte => {
                out.extend_from_slice(b"\\u00");
                out.extend([byte >> 4, byte & 15].map(|half| HEX[usize::from(half)]));
            }
        }
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
}

/// Copies JSON text without the space between its tokens.
pub fn write_compact(text: &str, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    while let Some(&byte) = rest.first() {
        let (token, after) = rest.split_at(if byte == b'"' { string_length(rest) } else { 1 });
        if byte > b' ' {
            out.extend_from_slice(token);
        }
        rest = after;
    }
}

/// The one spelling of an array or object: members by name, and numbers and strings normalized.
pub(super) fn canonical(text: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    write_canonical(text, 0, &mut out);
    out
}

fn write_canonical(raw: &str, depth: usize, out: &mut Vec<u8>) {
    match Value::from_json(raw) {
        Value::Number(number) => number.canonical().write(out),
        Value::Json(_) if depth < DEEPEST && raw.starts_with('[') => {
            write_list(*b"[]", elements(raw), out, |raw, out| write_canonical(raw, depth + 1, out));
        }
        Value::Json(_) if depth < DEEPEST => {
            write_list(*b"{}", sorted_members(raw), out, |(name, raw), out| {
                write_string(&name, out);
                out.push(b':');
                write_canonical(raw, depth + 1, out);
            });
        }
        other => other.write_json(out),
    }
}

/// Writes items between brackets, with commas.
pub(super) fn write_list<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(close);
}

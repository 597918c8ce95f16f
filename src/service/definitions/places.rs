//! Where in its file a fault lies, as the file was before its variables were filled in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::value::RawValue;
use sqlparser::tokenizer::Location;

use crate::base::Error;
use crate::base::wording::for_a_script;
use crate::plan::Fault;
use crate::plan::sql::ScriptQuery;

/// Other text for a range of bytes.
pub struct Edit {
    pub range: Range<usize>,
    pub with: String,
}

#[derive(Default)]
pub struct File {
    pub path: String,
    pub text: String,
    pub is_json: bool,
    /// See [`Variables`](super::variables::Variables).
    pub edits: BTreeMap<String, Vec<Edit>>,
    pub variables: BTreeMap<String, String>,
}

/// Where a definition begins.
#[derive(Clone)]
pub struct Place {
    pub file: Arc<File>,
    pub at: Location,
    /// The `SELECT` from whose start the faults of a spec count their lines.
    pub query: Option<ScriptQuery>,
}

impl Place {
    pub fn new(file: &Arc<File>, at: Location) -> Self {
        Self { file: Arc::clone(file), at, query: None }
    }

    pub fn with_query(&self, query: &ScriptQuery) -> Self {
        Self { query: Some(query.clone()), ..self.clone() }
    }

    pub fn fault(&self, message: impl std::fmt::Display) -> Fault {
        self.locate(Fault::new("", message))
    }

    /// Each has the file as its `path`.
    pub fn faults(&self, error: Error) -> Vec<Fault> {
        let faults = match (error, &self.query) {
            (Error::Invalid(faults), Some(query)) => query.locate(faults),
            (Error::Invalid(faults), None) => faults,
            (other, _) => return vec![self.fault(other)],
        };
        faults.0.into_iter().map(|fault| self.locate(fault)).collect()
    }

    fn locate(&self, Fault { path, message, line, column }: Fault) -> Fault {
        let file = &*self.file;
        let at = line.zip(column).map(|(line, column)| Location::new(line, column));
        let message = match path.as_str() {
            "" => message,
            "sql" if !file.is_json => message,
            path => format!("{path}: {message}"),
        };
        let (offset, message) = if file.is_json {
            (file.offset_in_json(&path, at), message)
        } else {
            let at = at.filter(|_| path == "sql").unwrap_or(self.at);
            (file.offset_before_edits("sql", &file.text, at), for_a_script(message))
        };
        fault_at(&file.path, &file.text, offset, file.without_values(message))
    }

    pub fn line(&self) -> Option<u64> {
        self.fault("").line
    }
}

impl File {
    /// Puts each variable's name where a message repeats its value.
    pub fn without_values(&self, mut message: String) -> String {
        let mut variables = Vec::from_iter(&self.variables);
        variables.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        for (name, value) in variables {
            for spelled in [value.replace('\'', "''"), value.clone()] {
                // A short value is also a part of many words.
                let is_apart = |range: &Range<usize>| {
                    spelled.len() >= 8
                        || !(message[..range.start].ends_with(is_in_word)
                            || message[range.end..].starts_with(is_in_word))
                };
                let ranges = message.match_indices(&spelled).map(|(at, it)| at..at + it.len());
                let edit = |range| Edit { range, with: format!("${{{name}}}") };
                message = edited(&message, &Vec::from_iter(ranges.filter(is_apart).map(edit)));
            }
        }
        message
    }

    /// Within `text`, which is the field at `path` as it was written.
    fn offset_before_edits(&self, path: &str, text: &str, at: Location) -> usize {
        let edits = self.edits.get(path).map_or(&[][..], Vec::as_slice);
        let mut offset = offset_of(&edited(text, edits), at);
        for Edit { range, with } in edits {
            if offset < range.start + with.len() {
                return offset.min(range.start);
            }
            offset = offset - with.len() + range.len();
        }
        offset
    }

    /// That of the value at `path`, or of the nearest around it. `at` is a place within its text.
    fn offset_in_json(&self, path: &str, at: Option<Location>) -> usize {
        let (mut value, mut rest) = (self.text.trim(), path);
        while let Some(inner) = descend(value, rest) {
            (value, rest) = inner;
        }
        let start = value.as_ptr().addr() - self.text.as_ptr().addr();
        let Some((at, text)) = at.zip(serde_json::from_str::<String>(value).ok()) else {
            return start;
        };
        let before = text.get(..self.offset_before_edits(path, &text, at)).unwrap_or_default();
        start + spelled_length(value, before.encode_utf16().count())
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The member or element that `path` begins with, and the rest of the path.
fn descend<'a>(json: &'a str, path: &'a str) -> Option<(&'a str, &'a str)> {
    if let Some((index, rest)) = path.strip_prefix('[').and_then(|it| it.split_once(']')) {
        let items: Vec<&'a RawValue> = serde_json::from_str(json).ok()?;
        return Some((items.into_iter().nth(index.parse().ok()?)?.get(), rest));
    }
    let members: BTreeMap<String, &'a RawValue> = serde_json::from_str(json).ok()?;
    members.into_iter().rev().find_map(|(name, value)| {
        let rest = path.strip_prefix('.').unwrap_or(path).strip_prefix(name.as_str())?;
        (rest.is_empty() || rest.starts_with(['.', '['])).then(|| (value.get(), rest))
    })
}

/// How many bytes of a JSON string its opening quote and so many units of UTF-16 take.
fn spelled_length(json: &str, mut units: usize) -> usize {
    let mut length = 1;
    while let Some((rest, 1..)) = json.get(length..).map(|rest| (rest, units)) {
        let (bytes, taken) = match rest.chars().next() {
            Some('\\') => (if rest.starts_with("\\u") { 6 } else { 2 }, 1),
            Some(plain) => (plain.len_utf8(), plain.len_utf16()),
            None => break,
        };
        (length, units) = (length + bytes, units.saturating_sub(taken));
    }
    length
}

/// The edits are in order, and apart.
pub fn edited(text: &str, edits: &[Edit]) -> String {
    let (mut result, mut from) = (String::new(), 0);
    for Edit { range, with } in edits {
        result.extend([text.get(from..range.start).unwrap_or_default(), with]);
        from = range.end;
    }
    result + text.get(from..).unwrap_or_default()
}

pub fn offset_of(text: &str, at: Location) -> usize {
    let [line, column] = [at.line, at.column].map(|it| it.saturating_sub(1) as usize);
    let start: usize = text.split_inclusive('\n').take(line).map(str::len).sum();
    start + text[start..].chars().take(column).map(char::len_utf8).sum::<usize>()
}

pub fn fault_at(path: &str, text: &str, offset: usize, message: String) -> Fault {
    let before = &text[..text.floor_char_boundary(offset)];
    let (line, last) = (before.split('\n').count(), before.rsplit('\n').next().unwrap_or_default());
    let (line, column) = (Some(line as u64), Some(last.chars().count() as u64 + 1));
    Fault { path: path.to_owned(), message, line, column }
}

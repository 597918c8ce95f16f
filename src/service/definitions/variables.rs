//! `${NAME}` in a file. Its value is only ever put within text, so it cannot change what is around it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;
use sqlparser::tokenizer::Token;

use super::Kind;
use super::places::{Edit, edited, fault_at, offset_of};
use crate::expr::syntax::{MAX_DEPTH, SqlError, tokenize};
use crate::plan::Fault;
use crate::wire::Secret;

const OPENING: &str = "${";
const ESCAPED: &str = "$${";
const KEEP: &str = ":keep";
const OUTSIDE_TEXT: &str = "a variable's value is text, so in SQL it goes in single quotes: write \
                            '${NAME}', or CAST('${NAME}' AS INT) for a number";
const IN_OPTION: &str = "this option holds SQL, which a variable cannot be a part of: define the \
                         query in JSON, whose `alert` takes variables";

/// How a stretch of text takes a value.
#[derive(Clone, Copy)]
enum Setting {
    Plain,
    InQuotes,
    Refuses(&'static str),
}

/// Those of one file.
pub struct Variables<'a> {
    given: &'a BTreeMap<String, Secret>,
    pub used: BTreeMap<String, String>,
    /// For each field of a JSON file that changes, or for `sql` as a whole.
    pub edits: BTreeMap<String, Vec<Edit>>,
    /// The fields that keep the server's present value.
    pub kept: Vec<String>,
    pub faults: Vec<Fault>,
}

impl<'a> Variables<'a> {
    pub fn new(given: &'a BTreeMap<String, Secret>) -> Self {
        let (used, edits, kept, faults) = Default::default();
        Self { given, used, edits, kept, faults }
    }

    pub fn fill_sql(&mut self, path: &str, sql: &str) -> String {
        let stretches = texts_in(sql).unwrap_or_else(|error| {
            self.faults.push(Fault::in_sql(path, error));
            Vec::new()
        });
        self.fill(path, sql, stretches)
    }

    /// `present` is what the server has in its place.
    pub fn fill_json(&mut self, kind: Kind, path: &str, value: &mut Value, present: &Value) {
        match value {
            Value::Object(members) => {
                for (name, member) in members {
                    self.fill_json(kind, &within(path, name), member, &present[name]);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.fill_json(kind, &format!("{path}[{index}]"), item, &present[index]);
                }
            }
            Value::String(text) if is_code(kind, path) || !text.contains(OPENING) => {}
            Value::String(text) if is_sql(kind, path) => *text = self.fill_sql(path, text),
            Value::String(text) => {
                let name = text.strip_prefix(OPENING).and_then(|it| it.strip_suffix('}'));
                let name = name.and_then(|name| name.strip_suffix(KEEP));
                let is_unset = name.is_some_and(|name| self.value(name).is_none());
                *text = match present.as_str().filter(|_| is_unset) {
                    Some(present) => {
                        self.kept.push(path.to_owned());
                        present.to_owned()
                    }
                    None => self.fill(path, text, vec![(0..text.len(), Setting::Plain)]),
                };
            }
            _ => {}
        }
    }

    /// A build system gives an empty value for a secret that it lacks.
    fn value(&self, name: &str) -> Option<&'a str> {
        self.given.get(name).map(|it| it.0.as_str()).filter(|it| !it.is_empty())
    }

    fn fill(&mut self, path: &str, text: &str, stretches: Vec<(Range<usize>, Setting)>) -> String {
        let mut edits = Vec::new();
        for (Range { mut start, end }, setting) in stretches {
            while let Some(found) = text[start..end].find(OPENING) {
                let at = start + found;
                let is_escaped = text[start..at].ends_with('$');
                start = at + OPENING.len();
                if is_escaped {
                    edits.push(Edit { range: at - 1..at, with: String::new() });
                    continue;
                }
                match self.read(&text[start..end], setting) {
                    Ok((length, with)) => {
                        start += length;
                        edits.push(Edit { range: at..start, with });
                    }
                    Err(message) => self.faults.push(fault_at(path, text, at, message)),
                }
            }
        }
        let filled = edited(text, &edits);
        self.edits.insert(path.to_owned(), edits);
        filled
    }

    /// From after `${`: how much of it is the variable, and what goes in its place.
    fn read(&mut self, rest: &str, setting: Setting) -> Result<(usize, String), String> {
        if let Setting::Refuses(reason) = setting {
            return Err(reason.to_owned());
        }
        let inner = rest.split_once('}').map(|(inner, _)| inner).unwrap_or_default();
        let name = inner.strip_suffix(KEEP).unwrap_or(inner);
        if name.is_empty() || !name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_') {
            let rule = "write a variable as ${NAME}, with letters, digits and `_`, or write $${ \
                        for these two characters themselves";
            return Err(rule.to_owned());
        }
        let value = (self.value(name)).ok_or_else(|| {
            format!("the variable `{name}` is not set, or is empty: give it a value")
        })?;
        self.used.insert(name.to_owned(), value.to_owned());
        let is_quoted = matches!(setting, Setting::InQuotes);
        Ok((inner.len() + 1, if is_quoted { value.replace('\'', "''") } else { value.to_owned() }))
    }
}

/// What stands for a secret in a dump.
pub fn placeholder(name: &str) -> String {
    format!("{OPENING}{name}{KEEP}}}")
}

/// Has what looks like a variable read back as it is.
pub fn escape(kind: Kind, path: &str, value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.iter_mut().for_each(|(name, it)| escape(kind, &within(path, name), it));
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                escape(kind, &format!("{path}[{index}]"), item);
            }
        }
        Value::String(text) if is_sql(kind, path) => {
            let stretches = texts_in(text).unwrap_or_default().into_iter();
            let edit = |(range, _): (Range<usize>, _)| Edit {
                with: text[range.clone()].replace(OPENING, ESCAPED),
                range,
            };
            *text = edited(text, &Vec::from_iter(stretches.map(edit)));
        }
        Value::String(text) if !is_code(kind, path) => *text = text.replace(OPENING, ESCAPED),
        _ => {}
    }
}

pub fn within(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

/// In JavaScript, `${…}` has a meaning of its own.
fn is_code(kind: Kind, path: &str) -> bool {
    kind == Kind::Function && path == "code"
}

fn is_sql(kind: Kind, path: &str) -> bool {
    const CLAUSES: [&str; 7] =
        ["sql", "where", "having", "select", "group_by", "order_by", "dedupe"];
    const OPTIONS: [&str; 8] =
        ["expr", "when", "at", "generator", "gap_expr", "by", "on", "partition_by"];
    let is_among = |name: Option<&str>, all: &[&str]| {
        name.and_then(|name| name.split('[').next()).is_some_and(|name| all.contains(&name))
    };
    matches!(kind, Kind::Stream | Kind::Query)
        && (is_among(path.split('.').next(), &CLAUSES)
            || is_among(path.rsplit('.').next(), &OPTIONS)
            || path.starts_with("process.arguments."))
}

/// The parts of some SQL that have `${`, in order. Comments and a function's code are not among them.
fn texts_in(sql: &str) -> Result<Vec<(Range<usize>, Setting)>, SqlError> {
    if !sql.contains(OPENING) {
        return Ok(Vec::new());
    }
    let mut tokens = tokenize(sql, MAX_DEPTH)?;
    tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
    let mut stretches = Vec::new();
    for (index, next) in tokens.iter().enumerate() {
        let before = |steps| index.checked_sub(steps).map(|at: usize| &tokens[at].token);
        let [start, end] = [next.span.start, next.span.end].map(|at| move || offset_of(sql, at));
        let setting = match (before(2), before(1), &next.token) {
            (.., Token::LBrace) if sql[..start()].ends_with('$') => {
                stretches.push((start() - 1..end(), Setting::Refuses(OUTSIDE_TEXT)));
                continue;
            }
            (.., Token::Word(word)) if word.value.contains(OPENING) => {
                Setting::Refuses(OUTSIDE_TEXT)
            }
            (.., Token::SingleQuotedString(text)) if !text.contains(OPENING) => continue,
            (_, Some(Token::Word(word)), _) if word.value.eq_ignore_ascii_case("AS") => continue,
            (
                Some(Token::SingleQuotedString(name)),
                Some(Token::Eq),
                Token::SingleQuotedString(_),
            ) if matches!(name.as_str(), "alert.when" | "alert.by") => Setting::Refuses(IN_OPTION),
            (.., Token::SingleQuotedString(_) | Token::NationalStringLiteral(_)) => {
                Setting::InQuotes
            }
            _ => continue,
        };
        stretches.push((start()..end(), setting));
    }
    Ok(stretches)
}

//! The types of fields, from some stored events.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::term::{Type, find_named};
use super::text::{is_name, quote};
use super::time;
use crate::expr::{Number, Value, json};
use crate::time::TimeFormat;

/// An object whose type is longer is a map in disguise. Like one that lies deeper, it is read as text.
const LONGEST_TYPE_BYTES: usize = 16 << 10;
const DEEPEST: usize = 16;
/// So many doubts about the inside of one field are named.
const MOST_DOUBTS: usize = 8;

/// The raw values that each member has in some objects.
pub struct Fields<'a>(BTreeMap<Cow<'a, str>, Vec<&'a str>>);

pub enum Inferred {
    Known(Type),
    /// It was always missing or NULL.
    Unseen,
    /// No one type holds its values.
    Mixed,
}

/// Why Flink may not read a field, or a part of one, as it is read here.
#[derive(Clone, Copy)]
pub enum Doubt {
    Unseen,
    Mixed,
    /// Its name comes in several letter cases.
    Respelled,
    /// It has more doubtful parts than are named.
    More,
}

/// The doubts about what is inside a field, each with its path from there.
#[derive(Default)]
pub struct Doubts {
    path: String,
    pub found: Vec<(String, Doubt)>,
}

impl Doubt {
    pub fn sentence(self, path: &str, stream: &str) -> String {
        let (cause, effect) = match self {
            Self::Unseen => ("has no value", "reads it as text"),
            Self::Mixed => ("has no one type", "reads it as text"),
            Self::Respelled => ("has several letter cases", "misses it in all but one"),
            Self::More => ("has more such parts", "reads them likewise"),
        };
        format!("{path} {cause} in the last events of `{stream}`, so Flink {effect}.")
    }
}

impl Doubts {
    fn add(&mut self, step: &str, doubt: Doubt) {
        match self.found.len() {
            ..MOST_DOUBTS => self.found.push((format!("{}{step}", self.path), doubt)),
            MOST_DOUBTS => self.found.push((String::new(), Doubt::More)),
            _ => {}
        }
    }

    /// The type of the member or the elements that `step` leads to.
    fn part(&mut self, step: &str, values: &[&str], depth: usize) -> Type {
        let outer = self.path.len();
        self.path += step;
        let inferred = infer(values, depth + 1, self);
        self.path.truncate(outer);
        if let Some(doubt) = inferred.doubt() {
            self.add(step, doubt);
        }
        inferred.or_text()
    }
}

impl<'a> Fields<'a> {
    pub fn of(objects: &[&'a str]) -> Self {
        let mut fields = BTreeMap::<_, Vec<_>>::new();
        for (name, raw) in objects.iter().flat_map(|object| json::members(object)) {
            if is_name(&name) {
                fields.entry(name).or_default().push(raw);
            }
        }
        Self(fields)
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(|name| &**name)
    }

    pub fn has(&self, wanted: &str) -> bool {
        self.names().any(|name| json::equal_ignoring_case(name, wanted))
    }

    pub fn is_respelled(&self, wanted: &str) -> bool {
        self.names().filter(|name| json::equal_ignoring_case(name, wanted)).nth(1).is_some()
    }

    /// An excerpt of a value of this field that `auto` reads as a time, and the script does not.
    pub fn unread_time(&self, name: &str) -> Option<Rc<str>> {
        let mut values = self.0.get(name)?.iter().map(|raw| Value::from_json(raw));
        let unread = values.find(|value| time::is_unread(value, TimeFormat::auto()))?;
        Some(unread.excerpt().to_string().into())
    }

    /// The field's name as the events spell it, which Flink needs, and its type.
    pub fn infer<'s>(&'s self, wanted: &'s str, doubts: &mut Doubts) -> (&'s str, Inferred) {
        match find_named(self.0.iter().map(|(name, values)| (&**name, values)), wanted) {
            Some((name, values)) => (name, infer(values, 0, doubts)),
            None => (wanted, Inferred::Unseen),
        }
    }
}

impl Inferred {
    pub fn doubt(&self) -> Option<Doubt> {
        match self {
            Self::Known(_) => None,
            Self::Unseen => Some(Doubt::Unseen),
            Self::Mixed => Some(Doubt::Mixed),
        }
    }

    /// Flink reads any JSON value as text.
    pub fn or_text(self) -> Type {
        if let Self::Known(kind) = self { kind } else { Type::Text }
    }
}

fn infer(values: &[&str], depth: usize, doubts: &mut Doubts) -> Inferred {
    let values: Vec<_> = values.iter().copied().filter(|raw| *raw != "null").collect();
    let all_start = |bracket| depth < DEEPEST && values.iter().all(|raw| raw.starts_with(bracket));
    if values.is_empty() {
        return Inferred::Unseen;
    }
    let kind = if all_start('[') {
        let elements: Vec<_> = values.iter().flat_map(|array| json::elements(array)).collect();
        Some(Type::Array(Box::new(doubts.part("[]", &elements, depth))))
    } else if all_start('{') {
        row(&Fields::of(&values), depth, doubts)
    } else {
        values.iter().try_fold(Type::Null, |common, raw| common.with(&scalar(raw)?))
    };
    kind.map_or(Inferred::Mixed, Inferred::Known)
}

fn row(Fields(members): &Fields<'_>, depth: usize, doubts: &mut Doubts) -> Option<Type> {
    let (earlier, mut folded) = (doubts.found.len(), BTreeSet::new());
    let typed = members.iter().map(|(name, values)| {
        let step = format!(".{}", quote(name));
        if !folded.insert(name.to_lowercase()) {
            doubts.add(&step, Doubt::Respelled);
        }
        (name.to_string(), doubts.part(&step, values, depth))
    });
    let row = Type::Row(typed.collect());
    if members.is_empty() || row.to_string().len() > LONGEST_TYPE_BYTES {
        doubts.found.truncate(earlier);
        return None;
    }
    Some(row)
}

fn scalar(raw: &str) -> Option<Type> {
    match Value::from_json(raw) {
        Value::Bool(_) => Some(Type::Boolean),
        Value::Text(_) => Some(Type::Text),
        Value::Number(number) => Some(number_type(number, raw)),
        _ => None,
    }
}

/// Later events may have more places than those seen, so a decimal gets some to spare.
fn number_type(number: Number, raw: &str) -> Type {
    match number.exact() {
        _ if raw.parse::<i64>().is_ok() => Type::Integer,
        Some((_, ..=6)) => Type::Decimal(6),
        Some((_, ..=9)) => Type::Decimal(9),
        _ => Type::Double,
    }
}

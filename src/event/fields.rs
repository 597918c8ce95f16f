//! Reads a query's columns out of events, through the index that all queries share.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::Events;
use super::scan::{Field, Kind};
use crate::expr::{Number, Value};

/// The top-level fields that a query reads, and the column of its row that each goes to.
#[derive(Clone, Debug)]
pub struct FieldReader {
    /// Sorted by `folded`, so names that differ only in letter case are neighbours: a family.
    wanted: Vec<Wanted>,
}

#[derive(Clone, Debug)]
struct Wanted {
    folded: String,
    name: String,
    column: usize,
}

/// A [`FieldReader`] whose names have been looked up in one batch.
#[derive(Debug)]
pub struct BoundFields<'a> {
    events: &'a Events,
    columns: SmallVec<[usize; 8]>,
    /// For each of the batch's names.
    routes: SmallVec<[Route; 16]>,
    /// The columns for which each event must be searched, because letter case matters to them.
    searches: Vec<Search>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Unread,
    Column(usize),
    /// Left to the searches of the family that starts at this position in `wanted`.
    Family(usize),
}

#[derive(Debug)]
struct Search {
    family: usize,
    exact_name: Option<usize>,
    column: usize,
}

impl FieldReader {
    /// Takes each field's name with its column.
    pub fn new(fields: Vec<(String, usize)>) -> Self {
        let mut wanted: Vec<_> = fields
            .into_iter()
            .map(|(name, column)| Wanted { folded: fold(&name).into_owned(), name, column })
            .collect();
        wanted.sort_by(|left, right| left.folded.cmp(&right.folded));
        Self { wanted }
    }

    /// Costs a look-up for each distinct name in the batch, so call it once for all its events.
    pub fn bind<'a>(&self, events: &'a Events) -> BoundFields<'a> {
        let mut searched = Vec::new();
        let mut routes = SmallVec::<[Route; 16]>::new();
        for name in events.field_names() {
            routes.push(match self.family_of(name) {
                (_, []) => Route::Unread,
                (_, [only]) if only.name == name => Route::Column(only.column),
                (family, _) => {
                    searched.push(family);
                    Route::Family(family)
                }
            });
        }
        let searches = self.plan_searches(events, searched, &mut routes);
        let columns = self.wanted.iter().map(|wanted| wanted.column).collect();
        BoundFields { events, columns, routes, searches }
    }

    fn plan_searches(
        &self,
        events: &Events,
        mut families: Vec<usize>,
        routes: &mut [Route],
    ) -> Vec<Search> {
        families.sort_unstable();
        families.dedup();
        let mut searches = Vec::new();
        for family in families {
            for wanted in self.family_at(family) {
                let exact_name = events.index.find_name(&wanted.name);
                if let Some(route) = exact_name.and_then(|name| routes.get_mut(name)) {
                    *route = Route::Family(family);
                }
                searches.push(Search { family, exact_name, column: wanted.column });
            }
        }
        searches
    }

    fn family_of(&self, name: &str) -> (usize, &[Wanted]) {
        let folded = fold(name);
        let family = self.wanted.partition_point(|wanted| *wanted.folded < *folded);
        match self.wanted.get(family) {
            Some(first) if first.folded == folded => (family, self.family_at(family)),
            _ => (family, &[]),
        }
    }

    fn family_at(&self, family: usize) -> &[Wanted] {
        let rest = self.wanted.get(family..).unwrap_or_default();
        rest.chunk_by(|left, right| left.folded == right.folded).next().unwrap_or_default()
    }
}

impl<'a> BoundFields<'a> {
    /// Sets each of the reader's columns in `row`, to NULL if the event lacks the field.
    #[inline]
    pub fn read(&self, event: usize, row: &mut [Value<'a>]) {
        for &column in &self.columns {
            set(row, column, Value::Null);
        }
        let text = self.events.text.as_str();
        let fields = self.events.index.fields(event);
        let routes = self.routes.as_slice();
        // In the event's order, so that the last of a repeated field wins.
        for field in fields {
            if let Some(&Route::Column(column)) = routes.get(field.name()) {
                set(row, column, value_of(field, text));
            }
        }
        for search in &self.searches {
            if let Some(field) = self.search(search, fields) {
                set(row, search.column, value_of(field, text));
            }
        }
    }

    /// The field of exactly that name, else the only one that differs from it just in case.
    fn search<'f>(&self, search: &Search, fields: &'f [Field]) -> Option<&'f Field> {
        let family = Route::Family(search.family);
        let mut kin = fields.iter().rev().filter(|it| self.routes.get(it.name()) == Some(&family));
        kin.clone().find(|field| Some(field.name()) == search.exact_name).or_else(|| {
            let last = kin.next()?;
            kin.all(|field| field.name() == last.name()).then_some(last)
        })
    }
}

#[inline]
fn set<'a>(row: &mut [Value<'a>], column: usize, value: Value<'a>) {
    if let Some(cell) = row.get_mut(column) {
        *cell = value;
    }
}

/// The value of a field that was found in `text`.
#[inline]
pub(super) fn value_of<'a>(field: &Field, text: &'a str) -> Value<'a> {
    let span = field.span();
    let value = match field.kind() {
        Kind::Null => None,
        Kind::False => Some(Value::Bool(false)),
        Kind::True => Some(Value::Bool(true)),
        Kind::Natural => text.as_bytes().get(span).map(|digits| Value::Number(natural(digits))),
        Kind::Number => text.get(span).and_then(Number::parse).map(Value::Number),
        Kind::Text => text.get(span.start + 1..span.end - 1).map(|it| Value::Text(it.into())),
        Kind::EscapedText => text.get(span).map(Value::from_json),
        Kind::Nested => text.get(span).map(|json| Value::Json(json.into())),
    };
    value.unwrap_or(Value::Null)
}

/// Reads the digits of a [`Kind::Natural`], eight at a time by adding up neighbours.
#[inline]
fn natural(digits: &[u8]) -> Number {
    let (words, rest) = digits.as_chunks::<8>();
    let high = words.iter().fold(0, |sum: u64, word| {
        let ones = u64::from_le_bytes(*word) & 0x0f0f_0f0f_0f0f_0f0f;
        let pairs = (ones.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        sum * 100_000_000 + (fours.wrapping_mul(10_000 << 32 | 1) >> 32)
    });
    Number::from(rest.iter().fold(high, |sum, digit| sum * 10 + u64::from(digit & 0x0f)))
}

fn fold(name: &str) -> Cow<'_, str> {
    if name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        Cow::Borrowed(name)
    } else {
        Cow::Owned(name.chars().flat_map(char::to_lowercase).collect())
    }
}

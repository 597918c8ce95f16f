//! Reads a query's columns out of events, through the index that all queries share.

use std::borrow::Cow;
use std::ops::Range;

use smallvec::SmallVec;

use super::scan::{Field, Kind};
use super::{Events, digits};
use crate::expr::Value;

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
            if let Some(cell) = row.get_mut(column) {
                cell.set(|| Value::Null);
            }
        }
        let text = self.events.text.as_str();
        let fields = self.events.index.fields(event);
        let routes = self.routes.as_slice();
        // In the event's order, so that the last of a repeated field wins.
        for field in fields {
            if let Some(&Route::Column(column)) = routes.get(field.name())
                && let Some(cell) = row.get_mut(column)
            {
                with_value(
                    field,
                    text,
                    #[inline(always)]
                    |value| cell.set(|| value),
                );
            }
        }
        for search in &self.searches {
            if let Some((field, cell)) = self.search(search, fields).zip(row.get_mut(search.column))
            {
                *cell = value_of(field, text);
            }
        }
    }

    /// Gives `push` the value of each of these events in turn, for each of the reader's `columns`.
    #[inline]
    pub fn read_columns<C>(
        &self,
        events: Range<usize>,
        columns: &mut [C],
        push: impl Fn(&mut C, &Value<'a>),
    ) {
        let index = &self.events.index;
        let first = index.fields(events.start);
        let uniform = index.uniform_fields(events.clone()).filter(|_| self.searches.is_empty());
        let (Some(fields), 1..) = (uniform, first.len()) else {
            let mut row = vec![Value::Null; columns.len()];
            for event in events {
                self.read(event, &mut row);
                self.columns.iter().for_each(|&column| push(&mut columns[column], &row[column]));
            }
            return;
        };
        // A column at a time, since then each value is of the kind of the one before.
        let text = self.events.text.as_str();
        for &column in &self.columns {
            let is_its =
                |field: &Field| self.routes.get(field.name()) == Some(&Route::Column(column));
            let (position, into) = (first.iter().rposition(is_its), &mut columns[column]);
            for fields in fields.chunks_exact(first.len()) {
                match position {
                    Some(position) => with_value(
                        &fields[position],
                        text,
                        #[inline(always)]
                        |it| push(into, &it),
                    ),
                    None => push(into, &Value::Null),
                }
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

/// The commonest values are built where they are used. Copying one that was just built stalls the
/// processor for longer than reading it takes.
#[inline(always)]
fn with_value<'a>(field: &Field, text: &'a str, take: impl FnOnce(Value<'a>)) {
    let span = field.span();
    match field.kind() {
        Kind::Natural if let Some(number) = digits::natural(text.as_bytes(), span.clone()) => {
            take(Value::Number(number))
        }
        Kind::Number if let Some(number) = digits::decimal(text.as_bytes(), span.clone()) => {
            take(Value::Number(number))
        }
        Kind::Text => {
            let inner = text.get(span.start + 1..span.end - 1).unwrap_or_default();
            take(Value::Text(inner.into()));
        }
        kind @ (Kind::True | Kind::False) => take(Value::Bool(kind == Kind::True)),
        _ => take(value_of(field, text)),
    }
}

/// The value of a field that was found in `text`.
pub(super) fn value_of<'a>(field: &Field, text: &'a str) -> Value<'a> {
    text.get(field.span()).map_or(Value::Null, Value::from_json)
}

fn fold(name: &str) -> Cow<'_, str> {
    if name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        Cow::Borrowed(name)
    } else {
        Cow::Owned(name.chars().flat_map(char::to_lowercase).collect())
    }
}

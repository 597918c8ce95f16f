//! Reads a query's columns out of events, through the index that all queries share.

use std::borrow::Cow;
use std::ops::Range;

use smallvec::SmallVec;

use super::scan::{Field, Kind};
use super::{Events, digits};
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

/// A column that fields are read into.
pub trait Cells<'a> {
    fn push(&mut self, value: &Value<'a>);

    /// A number alone can stay in registers. Copying one that was just built stalls the processor.
    fn push_number(&mut self, number: Number) {
        self.push(&Value::Number(number));
    }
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
    /// Leaves the other columns unread.
    pub fn only(mut self, is_wanted: impl Fn(usize) -> bool) -> Self {
        self.columns.retain(|column| is_wanted(*column));
        self.searches.retain(|search| is_wanted(search.column));
        for route in &mut self.routes {
            if matches!(*route, Route::Column(column) if !is_wanted(column)) {
                *route = Route::Unread;
            }
        }
        self
    }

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
                match (short_number(field, text), plain_text(field, text)) {
                    (Some(number), _) => cell.set(|| Value::Number(number)),
                    (_, Some(inner)) => cell.set(|| Value::Text(inner.into())),
                    _ => *cell = value_of(field, text),
                }
            }
        }
        for search in &self.searches {
            if let Some((field, cell)) = self.search(search, fields).zip(row.get_mut(search.column))
            {
                *cell = value_of(field, text);
            }
        }
    }

    /// Appends the values of these events to each of the reader's `columns`.
    #[inline]
    pub fn read_columns(&self, events: Range<usize>, columns: &mut [impl Cells<'a>]) {
        if !self.searches.is_empty() {
            let mut row = vec![Value::Null; columns.len()];
            for event in events {
                self.read(event, &mut row);
                self.columns.iter().for_each(|&column| columns[column].push(&row[column]));
            }
            return;
        }
        // A column at a time, since then each value is of the kind of the one before.
        let (index, text) = (&self.events.index, self.events.text.as_str());
        let first = index.fields(events.start);
        let (Some(fields), 1..) = (index.uniform_fields(events.clone()), first.len()) else {
            let (found, width) = self.find_fields(events);
            for (place, &column) in self.columns.iter().enumerate() {
                let into = &mut columns[column];
                found.chunks_exact(width).for_each(|row| push_field(row[place], text, into));
            }
            return;
        };
        for &column in &self.columns {
            let is_its =
                |field: &Field| self.routes.get(field.name()) == Some(&Route::Column(column));
            let (position, into) = (first.iter().rposition(is_its), &mut columns[column]);
            for fields in fields.chunks_exact(first.len()) {
                push_field(position.map(|position| &fields[position]), text, into);
            }
        }
    }

    /// For each event a row with the field of each column, and the width of those rows. Other fields
    /// go to one more place, so that no order of fields makes a branch unpredictable.
    fn find_fields(&self, events: Range<usize>) -> (Vec<Option<&'a Field>>, usize) {
        let (index, unread) = (&self.events.index, self.columns.len());
        let place_of = |route: &Route| match route {
            Route::Column(column) => self.columns.iter().position(|it| it == column),
            Route::Unread | Route::Family(_) => None,
        };
        let places = self.routes.iter().map(|route| place_of(route).unwrap_or(unread));
        let places = SmallVec::<[usize; 16]>::from_iter(places);
        let (places, mut found) = (places.as_slice(), vec![None; events.len() * (unread + 1)]);
        for (event, row) in events.zip(found.chunks_exact_mut(unread + 1)) {
            // In the event's order, so that the last of a repeated field wins.
            for field in index.fields(event) {
                row[places.get(field.name()).copied().unwrap_or(unread)] = Some(field);
            }
        }
        (found, unread + 1)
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

#[inline(always)]
fn push_field<'a>(field: Option<&Field>, text: &'a str, into: &mut impl Cells<'a>) {
    match field {
        Some(field) if let Some(number) = short_number(field, text) => into.push_number(number),
        Some(field) if let Some(inner) = plain_text(field, text) => {
            into.push(&Value::Text(inner.into()));
        }
        Some(field) => into.push(&value_of(field, text)),
        None => into.push(&Value::Null),
    }
}

#[inline(always)]
fn short_number(field: &Field, text: &str) -> Option<Number> {
    match field.kind() {
        Kind::Natural => digits::natural(text.as_bytes(), field.span()),
        Kind::Number => digits::decimal(text.as_bytes(), field.span()),
        _ => None,
    }
}

#[inline(always)]
fn plain_text<'a>(field: &Field, text: &'a str) -> Option<&'a str> {
    let span = (field.kind() == Kind::Text).then(|| field.span())?;
    text.get(span.start + 1..span.end - 1)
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

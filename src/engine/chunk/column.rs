//! The values of one column. It has one type while its values do, and is dynamic otherwise.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::KeyColumn;
use crate::event;
use crate::expr::{DataType, Number, Value};
use crate::time::{Duration, Instant};
use crate::unchecked::Text;

#[derive(Clone, Default)]
pub struct Column {
    cells: Cells,
    /// The events' text. A value that lies in it is not copied.
    shared: Text,
    /// All other text. Its spans are counted on from the end of `shared`.
    own: String,
    /// Its values as keys, if several queries may ask for those.
    keys: Option<Arc<OnceLock<KeyColumn>>>,
}

#[derive(Clone)]
enum Cells {
    Numbers(Vec<Number>),
    Times(Vec<Instant>),
    Texts(Vec<Span>),
    Mixed(Vec<Cell>),
}

impl Default for Cells {
    fn default() -> Self {
        Self::Mixed(Vec::new())
    }
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    end: usize,
}

#[derive(Clone, Copy)]
enum Cell {
    Null,
    Bool(bool),
    Number(Number),
    Time(Instant),
    Text(Span),
    Json(Span),
}

impl Column {
    /// For about `rows` values, many of which may be borrowed from `shared`.
    pub fn sharing(shared: &Text, rows: usize) -> Self {
        let cells = Cells::Numbers(Vec::with_capacity(rows));
        Self { cells, shared: shared.clone(), own: String::new(), keys: None }
    }

    pub fn of_times(times: Vec<Instant>) -> Self {
        Self { cells: Cells::Times(times), ..Self::default() }
    }

    pub fn nulls(rows: usize) -> Self {
        Self { cells: Cells::Mixed(vec![Cell::Null; rows]), ..Self::default() }
    }

    /// NULL in the rows that `passes` leaves out.
    pub fn truths(truth: bool, passes: &[bool]) -> Self {
        let cell = |passes: &bool| [Cell::Null, Cell::Bool(truth)][usize::from(*passes)];
        Self { cells: Cells::Mixed(passes.iter().map(cell).collect()), ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.cells {
            Cells::Numbers(cells) => cells.len(),
            Cells::Times(cells) => cells.len(),
            Cells::Texts(cells) => cells.len(),
            Cells::Mixed(cells) => cells.len(),
        }
    }

    /// For one that takes no more values.
    pub fn remembering_keys(self) -> Self {
        Self { keys: Some(Arc::default()), ..self }
    }

    /// `make` gives each value as a key.
    #[inline]
    pub fn keys(&self, make: impl FnOnce() -> KeyColumn) -> KeyColumn {
        match &self.keys {
            Some(keys) => keys.get_or_init(make).clone(),
            None => make(),
        }
    }

    /// About how long these rows' values are as JSON.
    pub fn json_bytes(&self, rows: &[usize]) -> usize {
        const SHORT: usize = 8;
        let length = |row: &usize| match self.cell(*row) {
            Cell::Text(span) | Cell::Json(span) => span.end - span.start + 2,
            _ => SHORT,
        };
        match self.cells {
            Cells::Numbers(_) => rows.len() * SHORT,
            Cells::Times(_) => rows.len() * 3 * SHORT,
            _ => rows.iter().map(length).sum(),
        }
    }

    /// Its values, if all are times.
    #[inline]
    pub fn times(&self) -> Option<&[Instant]> {
        if let Cells::Times(times) = &self.cells { Some(times) } else { None }
    }

    pub fn shared(&self) -> &Text {
        &self.shared
    }

    /// The text that it had to copy.
    pub fn own_bytes(&self) -> usize {
        self.own.len()
    }

    /// Its values, if all are numbers.
    #[inline]
    pub fn numbers(&self) -> Option<&[Number]> {
        if let Cells::Numbers(numbers) = &self.cells { Some(numbers) } else { None }
    }

    /// That row's value, if all are text.
    #[inline(always)]
    pub fn text_at(&self, row: usize) -> Option<&str> {
        let Cells::Texts(spans) = &self.cells else { return None };
        spans.get(row).map(|span| self.text(*span))
    }

    /// NULL past the end.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Value<'_> {
        match self.cell(row) {
            Cell::Null => Value::Null,
            Cell::Bool(truth) => Value::Bool(truth),
            Cell::Number(number) => Value::Number(number),
            Cell::Time(time) => Value::Time(time),
            Cell::Text(span) => Value::Text(self.text(span).into()),
            Cell::Json(span) => Value::Json(self.text(span).into()),
        }
    }

    /// As [`Value::write_exact`]. It moves no value, which would stall the processor.
    #[inline(always)]
    pub fn encode(&self, row: usize, into: &mut Vec<u8>) {
        match &self.cells {
            Cells::Numbers(cells) if let Some(number) = cells.get(row) => number.write_exact(into),
            Cells::Texts(cells) if let Some(span) = cells.get(row) => {
                Value::Text(self.text(*span).into()).write_key(into);
            }
            _ => self.get(row).write_exact(into),
        }
    }

    /// `None` where an outer join left it NULL: such a row is in no window.
    #[inline(always)]
    pub fn instant(&self, row: usize) -> Option<Instant> {
        if let Cell::Time(time) = self.cell(row) { Some(time) } else { None }
    }

    #[inline(always)]
    fn cell(&self, row: usize) -> Cell {
        match &self.cells {
            Cells::Numbers(cells) => cells.get(row).map_or(Cell::Null, |it| Cell::Number(*it)),
            Cells::Times(cells) => cells.get(row).map_or(Cell::Null, |it| Cell::Time(*it)),
            Cells::Texts(cells) => cells.get(row).map_or(Cell::Null, |it| Cell::Text(*it)),
            Cells::Mixed(cells) => cells.get(row).copied().unwrap_or(Cell::Null),
        }
    }

    #[inline(always)]
    fn text(&self, Span { start, end }: Span) -> &str {
        let shared = self.shared.as_str();
        match start.checked_sub(shared.len()) {
            None => shared.get(start..end),
            Some(start) => self.own.get(start..end - shared.len()),
        }
        .unwrap_or_default()
    }

    #[inline(always)]
    pub fn push(&mut self, value: &Value<'_>) {
        match (&mut self.cells, value) {
            (Cells::Numbers(cells), Value::Number(number)) => cells.push(*number),
            (Cells::Times(cells), Value::Time(time)) => cells.push(*time),
            (_, Value::Text(text)) => match (self.span_of(text), &mut self.cells) {
                (span, Cells::Texts(cells)) => cells.push(span),
                (span, _) => self.push_mixed(Cell::Text(span)),
            },
            (_, Value::Null) => self.push_mixed(Cell::Null),
            (_, Value::Bool(truth)) => self.push_mixed(Cell::Bool(*truth)),
            (_, Value::Number(number)) => self.push_mixed(Cell::Number(*number)),
            (_, Value::Time(time)) => self.push_mixed(Cell::Time(*time)),
            (_, Value::Json(text)) => {
                let span = self.span_of(text);
                self.push_mixed(Cell::Json(span));
            }
        }
    }

    #[inline(always)]
    fn push_mixed(&mut self, cell: Cell) {
        match &mut self.cells {
            Cells::Mixed(cells) if !cells.is_empty() => cells.push(cell),
            _ => self.retype_for(cell),
        }
    }

    #[inline(always)]
    fn span_of(&mut self, text: &str) -> Span {
        let shared = self.shared.as_str();
        let mut start = text.as_ptr().addr().wrapping_sub(shared.as_ptr().addr());
        if start >= shared.len() {
            start = shared.len() + self.own.len();
            self.own.push_str(text);
        }
        Span { start, end: start + text.len() }
    }

    /// Takes a value that is the first, or not of the type so far.
    #[cold]
    fn retype_for(&mut self, cell: Cell) {
        fn starting<T>(first: impl IntoIterator<Item = T>, room: usize) -> Vec<T> {
            let mut cells = Vec::with_capacity(room);
            cells.extend(first);
            cells
        }
        let room = if let Cells::Numbers(cells) = &self.cells { cells.capacity() } else { 0 };
        self.cells = match (self.len(), cell) {
            (0, Cell::Number(number)) => Cells::Numbers(starting([number], room)),
            (0, Cell::Time(time)) => Cells::Times(starting([time], room)),
            (0, Cell::Text(span)) => Cells::Texts(starting([span], room)),
            (rows, _) => {
                Cells::Mixed(starting((0..rows).map(|row| self.cell(row)).chain([cell]), room))
            }
        };
    }

    /// Each time moved on, and NULL for any other value.
    pub fn later_by(&self, by: Duration) -> Self {
        if let Cells::Times(times) = &self.cells {
            return Self::of_times(times.iter().map(|time| *time + by).collect());
        }
        let cells = (0..self.len())
            .map(|row| self.instant(row).map_or(Cell::Null, |it| Cell::Time(it + by)));
        Self { cells: Cells::Mixed(cells.collect()), ..Self::default() }
    }

    /// The values of these rows, in this order.
    pub fn take(&self, rows: &[usize]) -> Self {
        fn pick<T: Copy>(cells: &[T], rows: &[usize]) -> Vec<T> {
            rows.iter().map(|row| cells[*row]).collect()
        }
        let cells = match &self.cells {
            Cells::Numbers(cells) => Cells::Numbers(pick(cells, rows)),
            Cells::Times(cells) => Cells::Times(pick(cells, rows)),
            Cells::Texts(cells) => Cells::Texts(pick(cells, rows)),
            Cells::Mixed(cells) => Cells::Mixed(pick(cells, rows)),
        };
        let keys =
            self.keys.as_ref().and_then(|keys| Some(Arc::new(keys.get()?.take(rows).into())));
        Self { cells, shared: self.shared.clone(), own: self.own.clone(), keys }
    }

    /// With NULL in the rows that `passes` leaves out.
    pub fn masked(&self, passes: &[bool]) -> Self {
        // Looked up, since which rows pass is hard to foresee.
        let cell =
            |(row, passes): (usize, &bool)| [Cell::Null, self.cell(row)][usize::from(*passes)];
        let cells = Cells::Mixed(passes.iter().enumerate().map(cell).collect());
        Self { cells, shared: self.shared.clone(), own: self.own.clone(), keys: None }
    }

    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        matches!(self.cell(row), Cell::Null)
    }

    /// Whether each value is of that type, or NULL.
    pub fn is_already(&self, kind: &DataType) -> bool {
        match (&self.cells, kind) {
            (Cells::Texts(_), DataType::Text) | (Cells::Times(_), DataType::Timestamp) => true,
            (Cells::Numbers(numbers), DataType::BigInt) => {
                numbers.iter().all(|number| number.plain_integer().is_some())
            }
            _ => self.values(0..self.len()).all(|value| value.is_already(kind)),
        }
    }

    /// Whether it has only numbers and NULL.
    pub fn is_numeric(&self) -> bool {
        let is_number = |cell: &Cell| matches!(cell, Cell::Null | Cell::Number(_));
        match &self.cells {
            Cells::Numbers(_) => true,
            Cells::Mixed(cells) => cells.iter().all(is_number),
            Cells::Times(_) | Cells::Texts(_) => false,
        }
    }

    pub fn values(&self, rows: Range<usize>) -> impl Iterator<Item = Value<'_>> {
        rows.map(|row| self.get(row))
    }
}

impl event::Cells<'_> for Column {
    #[inline(always)]
    fn push(&mut self, value: &Value<'_>) {
        self.push(value);
    }

    #[inline(always)]
    fn push_number(&mut self, number: Number) {
        match &mut self.cells {
            Cells::Numbers(cells) => cells.push(number),
            _ => self.push_mixed(Cell::Number(number)),
        }
    }
}

//! Evaluates expressions over a chunk, and notes its bad values.

use std::sync::Arc;

use crate::engine::Interrupt;
use crate::engine::chunk::{Chunk, Column, Columnwise, KeyColumn, Values, row_for};
use crate::engine::key_index::KeyHash;
use crate::engine::keying::append_key_at;
use crate::engine::round::{Fates, Fault, Moment, Times};
use crate::expr::{BadValue, Collation, Expr, Number, Scope, Value};
use crate::plan::Gap;
use crate::time::{Duration, Watermark};
use crate::unchecked::Text;

/// What a step may make of a chunk. The engine then tries again with half of it.
const USUAL_BYTES: usize = 8 << 20;
/// What a step may make of one event.
const MOST_BYTES: usize = 1 << 29;
const BYTES_PER_VALUE: usize = 32;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("one event would become more than 512 MiB of rows; use fewer windows, elements or columns")]
pub struct TooLarge;

pub struct Preparing<'a> {
    pub times: &'a Times,
    pub fates: &'a mut Fates,
    /// How far the step's watermark is behind the query's.
    pub lag: Duration,
    /// Whether each row comes straight from the event of its moment, and not from held state.
    pub has_events: bool,
    /// If not: the first bad value.
    pub fault: Option<BadValue>,
    /// The chunk cannot be cut any smaller.
    pub is_alone: bool,
    /// Takes the blame for a bad value back to the source's row.
    pub trace: &'a dyn Fn(BadValue) -> BadValue,
    pub spent_bytes: usize,
    /// Once it is raised, no more is evaluated, and the chunk is given up as if it were too large.
    pub interrupt: &'a Interrupt,
}

impl Preparing<'_> {
    pub fn watermark_at(&self, moment: Moment) -> Watermark {
        self.times.before(moment) - self.lag
    }

    /// Call before making this many more values, or bytes of text.
    #[inline]
    pub fn spend(&mut self, values: usize, bytes: usize) -> Result<(), TooLarge> {
        self.spent_bytes += values * BYTES_PER_VALUE + bytes;
        let limit = if self.is_alone { MOST_BYTES } else { USUAL_BYTES };
        if self.spent_bytes > limit { Err(TooLarge) } else { Ok(()) }
    }

    #[cold]
    pub fn fail(&mut self, moment: Moment, bad: BadValue) {
        if let Some(event) = moment.event().filter(|_| self.has_events) {
            self.fates.fail(event, Fault::BadValue((self.trace)(bad)));
        } else if self.fault.is_none() {
            self.fault = Some((self.trace)(bad));
        }
    }

    /// Does work whose bad values reject nothing. Tells whether it met any.
    pub fn tentatively<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> (T, bool) {
        let (has_events, fault) = (std::mem::take(&mut self.has_events), self.fault.take());
        let made = work(self);
        self.has_events = has_events;
        (made, std::mem::replace(&mut self.fault, fault).is_some())
    }

    /// Gives `visit` each row's number and scope, and its values that `expr` reads.
    fn each_row<E>(
        &mut self,
        expr: &Expr,
        chunk: &Chunk,
        mut visit: impl FnMut(&mut Self, usize, &[Value], &Scope) -> Result<(), E>,
    ) -> Result<(), E> {
        let (read, mut row) = row_for(expr);
        let scope_at = self.times.scopes_for(expr);
        (0..chunk.len()).try_for_each(|number| {
            read.iter().for_each(|&column| row[column].set(|| chunk.value(column, number)));
            visit(self, number, &row, &scope_at(chunk.moment(number)))
        })
    }

    pub fn evaluate(&mut self, expr: &Expr, chunk: &Chunk) -> Result<Arc<Column>, TooLarge> {
        self.evaluate_where(expr, chunk, None)
    }

    /// NULL in a row that has a bad value, or that `passes` leaves out.
    pub fn evaluate_where(
        &mut self,
        expr: &Expr,
        chunk: &Chunk,
        passes: Option<&[bool]>,
    ) -> Result<Arc<Column>, TooLarge> {
        match (expr, passes) {
            (Expr::Column(column), None) => return Ok(chunk.column(*column)),
            (Expr::Column(column), Some(passes)) => {
                let column = chunk.column(*column);
                self.spend(chunk.len(), column.own_bytes())?;
                return Ok(Arc::new(column.masked(passes)));
            }
            (Expr::Literal(Value::Bool(truth)), Some(passes)) => {
                self.spend(chunk.len(), 0)?;
                return Ok(Arc::new(Column::truths(*truth, passes)));
            }
            (Expr::Collate { value, .. }, _) => return self.evaluate_where(value, chunk, passes),
            _ => self.spend(chunk.len(), 0)?,
        }
        let shared = shared_text(expr, chunk);
        if let Some(column) = self.evaluate_by_column(expr, chunk, passes, &shared) {
            return self.spend(0, column.own_bytes()).map(|()| Arc::new(column));
        }
        let mut column = Column::sharing(&shared, chunk.len());
        self.each_row(expr, chunk, |work, number, row, scope| {
            if work.interrupt.is_raised() {
                return Err(TooLarge);
            }
            let is_wanted = passes.is_none_or(|passes| passes[number]);
            let before = column.own_bytes();
            match if is_wanted { expr.eval(row, scope) } else { Ok(Value::Null) } {
                Ok(value) => column.push(&value),
                Err(bad) => {
                    work.fail(chunk.moment(number), bad);
                    column.push(&Value::Null);
                }
            }
            work.spend(0, column.own_bytes() - before)
        })?;
        Ok(Arc::new(column))
    }

    fn evaluate_by_column(
        &self,
        expr: &Expr,
        chunk: &Chunk,
        passes: Option<&[bool]>,
        shared: &Text,
    ) -> Option<Column> {
        let mut columnwise = Columnwise::new(expr, chunk, shared, self.interrupt)?;
        let rows = chunk.rows_where(|row| passes.is_none_or(|passes| passes[row]));
        let values = match columnwise.values(expr, &rows)? {
            Values::Made(column) if rows.len() == chunk.len() => return Some(column),
            values => values,
        };
        let mut column = Column::sharing(shared, chunk.len());
        for (at, row) in rows.iter().enumerate() {
            (column.len()..*row).for_each(|_| column.push(&Value::Null));
            column.push(&values.get(&rows, at));
            if column.own_bytes() > USUAL_BYTES {
                return None;
            }
        }
        (column.len()..chunk.len()).for_each(|_| column.push(&Value::Null));
        Some(column)
    }

    /// For each row, whether the condition is true.
    pub fn test(&mut self, condition: &Expr, chunk: &Chunk) -> Vec<bool> {
        let shared = shared_text(condition, chunk);
        if let Some(mut columnwise) = Columnwise::new(condition, chunk, &shared, self.interrupt)
            && let Some(truths) = columnwise.truths(condition, &Vec::from_iter(0..chunk.len()))
        {
            return truths.into_iter().map(|truth| truth == Some(true)).collect();
        }
        let mut passes = Vec::with_capacity(chunk.len());
        let Ok(()) = self.each_row(condition, chunk, |work, number, row, scope| {
            let holds =
                if work.interrupt.is_raised() { Ok(false) } else { condition.holds(row, scope) };
            passes.push(holds.unwrap_or_else(|bad| {
                work.fail(chunk.moment(number), bad);
                false
            }));
            Ok::<(), std::convert::Infallible>(())
        });
        passes
    }

    /// `column` holds the values of `expr`.
    pub fn as_numbers(&mut self, expr: &Expr, chunk: &Chunk, column: &Column) -> Arc<Column> {
        let mut numbers = Column::default();
        for (row, value) in column.values(0..chunk.len()).enumerate() {
            let number = value.to_number().unwrap_or_else(|bad| {
                self.fail(chunk.moment(row), bad.blaming(expr));
                None
            });
            numbers.push(&number.map_or(Value::Null, Value::Number));
        }
        Arc::new(numbers)
    }

    pub fn columns(&mut self, exprs: &[Expr], chunk: &Chunk) -> Result<Vec<Arc<Column>>, TooLarge> {
        exprs.iter().map(|expr| self.evaluate(expr, chunk)).collect()
    }

    pub fn keys(&mut self, parts: &[Expr], chunk: &Chunk) -> Result<KeyColumn, TooLarge> {
        Ok(keys_of(parts, &self.columns(parts, chunk)?, chunk.len()))
    }

    /// Where the session that each row would be alone ends. NULL for a row that is in none.
    pub fn session_ends(
        &mut self,
        gap: &Gap,
        time: usize,
        chunk: &Chunk,
    ) -> Result<Arc<Column>, TooLarge> {
        let expr = match gap {
            Gap::Fixed(gap) => return Ok(Arc::new(chunk.column(time).later_by(*gap))),
            Gap::FromRow(expr) => expr,
        };
        let (seconds, mut ends) = (self.evaluate(expr, chunk)?, Column::default());
        for row in 0..chunk.len() {
            let end = chunk.instant(time, row).and_then(|start| {
                let gap = gap_of(&seconds.get(row));
                Some(
                    start
                        + gap
                            .map_err(|bad| self.fail(chunk.moment(row), bad.blaming(expr)))
                            .ok()?,
                )
            });
            ends.push(&end.map_or(Value::Null, Value::Time));
        }
        Ok(Arc::new(ends))
    }
}

/// The events' text, in which the expression's values may lie.
fn shared_text(expr: &Expr, chunk: &Chunk) -> Text {
    let mut lender = None;
    expr.visit_columns(&mut |read| lender = lender.or(chunk.columns.get(read)));
    lender.map(|column| column.shared().clone()).unwrap_or_default()
}

/// `columns` hold the values of `parts`.
pub fn keys_of(parts: &[Expr], columns: &[Arc<Column>], rows: usize) -> KeyColumn {
    let make = || {
        let mut keys = KeyColumn::with_capacity(rows);
        for row in 0..rows {
            keys.push_with(|key| append_key_at(parts, columns, row, key));
        }
        keys.hashed_by(KeyHash::of)
    };
    match (parts, columns) {
        ([part], [column]) if *part.collation() == Collation::Natural => column.keys(make),
        _ => make(),
    }
}

fn gap_of(seconds: &Value<'_>) -> Result<Duration, BadValue> {
    let millis = seconds.to_number()?.and_then(|it| it.checked_mul(Number::from(1000_i64)));
    let millis = millis.map(Number::to_f64).filter(|&millis| millis > 0.0);
    let millis = millis
        .ok_or_else(|| BadValue::new("window.gap_expr must give a positive number of seconds"))?;
    Ok(Duration::from_millis(millis as i64).clamp(Duration::MILLISECOND, Duration::MAX))
}

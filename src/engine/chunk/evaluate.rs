//! Computes an expression over many rows, one node at a time, so that its tree is walked only once.
//!
//! It gives up at the first bad value, and on anything large. The rows are then taken one by one,
//! which finds the blame and applies the limits. So nothing here has a say in results.

use std::borrow::Cow;
use std::cmp::Ordering;

use smallvec::SmallVec;

use super::{Chunk, Column};
use crate::engine::Interrupt;
use crate::engine::row::Row;
use crate::expr::{Collation, Comparison, Expr, Number, Scope, Value, json};
use crate::time::{ClockTime, Timestamp, Watermark};
use crate::unchecked::Text;

/// Of the text that all nodes make together. It is below every limit on the text of one row.
const MOST_TEXT_BYTES: usize = 1 << 20;
/// Fewer are not worth a column for each node.
const FEWEST_ROWS: usize = if cfg!(test) { 2 } else { 8 };

/// For each of the chosen rows.
pub type Truths = Vec<Option<bool>>;

/// The values of a node in the chosen rows.
pub enum Values<'a> {
    Literal(&'a Value<'static>),
    /// It has all the chunk's rows.
    Read(&'a Column),
    /// It has only the chosen ones.
    Made(Column),
}

impl Values<'_> {
    /// `at` is the row's position among the chosen `rows`.
    #[inline(always)]
    pub fn get(&self, rows: &[usize], at: usize) -> Value<'_> {
        match self {
            Self::Literal(value) => value.borrowed(),
            Self::Read(column) => column.get(rows[at]),
            Self::Made(column) => column.get(at),
        }
    }
}

pub struct Columnwise<'a> {
    chunk: &'a Chunk,
    /// The text in which results may lie without being copied.
    shared: &'a Text,
    interrupt: &'a Interrupt,
    text_bytes: usize,
}

impl<'a> Columnwise<'a> {
    /// `None` if the rows are few, or if the expression reads more than its row.
    pub fn new(
        expr: &Expr,
        chunk: &'a Chunk,
        shared: &'a Text,
        interrupt: &'a Interrupt,
    ) -> Option<Self> {
        let is_fit = chunk.len() >= FEWEST_ROWS && !expr.contains(&|node| !reads_only_row(node));
        is_fit.then_some(Self { chunk, shared, interrupt, text_bytes: 0 })
    }

    pub fn values(&mut self, expr: &'a Expr, rows: &[usize]) -> Option<Values<'a>> {
        let mut out = match expr {
            Expr::Literal(value) => return Some(Values::Literal(value)),
            Expr::Column(column) => {
                return self.chunk.columns.get(*column).map(|it| Values::Read(it));
            }
            Expr::Collate { value, .. } => return self.values(value, rows),
            _ => Column::sharing(self.shared, rows.len()),
        };
        match expr {
            Expr::Arithmetic { operator, left, right } => {
                let (left, right) = (self.values(left, rows)?, self.values(right, rows)?);
                for at in 0..rows.len() {
                    out.push(
                        operator.apply(&left.get(rows, at), &right.get(rows, at)).as_ref().ok()?,
                    );
                }
            }
            Expr::Cast { value, to, or_null } => {
                let values = self.values(value, rows)?;
                for at in 0..rows.len() {
                    match &values.get(rows, at).cast(to) {
                        Ok(value) => self.push(&mut out, value)?,
                        Err(_) => or_null.then(|| out.push(&Value::Null))?,
                    }
                }
            }
            Expr::Call(call) => {
                let arguments = call.arguments().iter().map(|it| self.values(it, rows));
                let arguments = arguments.collect::<Option<Vec<_>>>()?;
                call.apply_to_rows(
                    rows.len(),
                    #[inline(always)]
                    |argument, at| arguments[argument].get(rows, at),
                    #[inline(always)]
                    |value| self.push(&mut out, value),
                )?;
            }
            Expr::Case { operand: None, branches, otherwise } => {
                self.choose(branches, otherwise, rows, &mut out)?;
            }
            Expr::Member { of, key } if let Expr::Literal(Value::Text(name)) = &**key => {
                let objects = self.values(of, rows)?;
                self.row_by_row(expr, rows, &mut out, |at| match objects.get(rows, at) {
                    Value::Json(Cow::Borrowed(text)) if text.starts_with('{') => {
                        json::member(text, name).map_or(Value::Null, Value::from_json)
                    }
                    _ => Value::Null,
                })?;
            }
            Expr::Coalesce(all) if let Some(first) = all.first() => {
                let firsts = self.values(first, rows)?;
                if matches!(&firsts, Values::Made(it) if (0..it.len()).all(|at| !it.is_null(at))) {
                    return Some(firsts);
                }
                self.row_by_row(expr, rows, &mut out, |at| firsts.get(rows, at))?;
            }
            _ if is_logical(expr) => {
                for truth in self.truths(expr, rows)? {
                    out.push(&truth.map_or(Value::Null, Value::Bool));
                }
            }
            _ => self.row_by_row(expr, rows, &mut out, |_| Value::Null)?,
        }
        self.text_bytes += out.own_bytes();
        Some(Values::Made(out))
    }

    pub fn truths(&mut self, expr: &'a Expr, rows: &[usize]) -> Option<Truths> {
        match expr {
            Expr::Compare { operator, left, right } => {
                let sides = [self.values(left, rows)?, self.values(right, rows)?];
                compare(*operator, left.collation(), [&sides[0], &sides[1]], rows)
            }
            Expr::And(all) => self.decide(false, all, rows),
            Expr::Or(any) => self.decide(true, any, rows),
            Expr::Not(operand) => {
                let mut truths = self.truths(operand, rows)?;
                truths.iter_mut().flatten().for_each(|truth| *truth = !*truth);
                Some(truths)
            }
            Expr::IsNull(operand) => {
                let values = self.values(operand, rows)?;
                each_truth(rows, |at| Some(Some(values.get(rows, at).is_null())))
            }
            _ => {
                let values = self.values(expr, rows)?;
                each_truth(rows, |at| values.get(rows, at).to_bool().ok())
            }
        }
    }

    #[inline(always)]
    fn push(&self, out: &mut Column, value: &Value<'_>) -> Option<()> {
        out.push(value);
        let has_room = self.text_bytes + out.own_bytes() <= MOST_TEXT_BYTES;
        (has_room && !self.interrupt.is_raised()).then_some(())
    }

    /// Three-valued OR if `decisive` is true, AND if it is false. An operand gets only the rows that
    /// those before it have left open.
    fn decide(&mut self, decisive: bool, operands: &'a [Expr], rows: &[usize]) -> Option<Truths> {
        let (mut outcomes, mut open) = (vec![Some(!decisive); rows.len()], Open::all(rows));
        for operand in operands {
            let truths = self.truths(operand, &open.rows)?;
            for (at, truth) in open.positions.iter().zip(&truths) {
                outcomes[*at] = if *truth == Some(!decisive) { outcomes[*at] } else { *truth };
            }
            open.close(&truths, decisive);
        }
        Some(outcomes)
    }

    /// A `CASE`. Each result is computed only for the rows that take it.
    fn choose(
        &mut self,
        branches: &'a [[Expr; 2]],
        otherwise: &'a Expr,
        rows: &[usize],
        out: &mut Column,
    ) -> Option<()> {
        let (mut choices, mut open) = (vec![branches.len(); rows.len()], Open::all(rows));
        let mut results = Vec::new();
        for (branch, [when, then]) in branches.iter().enumerate() {
            let (truths, mut taking) = (self.truths(when, &open.rows)?, Vec::new());
            for (at, _) in open.positions.iter().zip(&truths).filter(|it| *it.1 == Some(true)) {
                choices[*at] = branch;
                taking.push(rows[*at]);
            }
            results.push((self.values(then, &taking)?, taking, 0));
            open.close(&truths, true);
        }
        results.push((self.values(otherwise, &open.rows)?, open.rows, 0));
        for choice in choices {
            let (values, rows, next) = &mut results[choice];
            self.push(out, &values.get(rows, *next))?;
            *next += 1;
        }
        Some(())
    }

    /// `shortcut` gives the value at a position among the rows, or NULL if it cannot tell.
    #[inline(always)]
    fn row_by_row<'v>(
        &self,
        expr: &Expr,
        rows: &[usize],
        out: &mut Column,
        shortcut: impl Fn(usize) -> Value<'v>,
    ) -> Option<()> {
        let now = ClockTime(Timestamp::EPOCH);
        let unread = Scope { watermark: Watermark::Unknown, now, bad_is_null: false };
        let (read, mut values) = row_for(expr);
        rows.iter().enumerate().try_for_each(|(at, row)| {
            let known = &shortcut(at);
            if !known.is_null() {
                return self.push(out, known);
            }
            read.iter().for_each(|&column| values[column].set(|| self.chunk.value(column, *row)));
            self.push(out, expr.eval(&values, &unread).as_ref().ok()?)
        })
    }
}

/// The columns that the expression reads, and a row that is wide enough for them.
pub fn row_for<'a>(expr: &Expr) -> (SmallVec<[usize; 8]>, Row<'a>) {
    let mut read = SmallVec::<[usize; 8]>::new();
    expr.visit_columns(&mut |column| read.push(column));
    read.sort_unstable();
    read.dedup();
    let width = read.last().map_or(0, |last| last + 1);
    (read, Row::from_elem(Value::Null, width))
}

/// The chosen rows whose outcome is not known yet, and their positions among all the chosen.
struct Open {
    rows: Vec<usize>,
    positions: Vec<usize>,
}

impl Open {
    fn all(rows: &[usize]) -> Self {
        Self { rows: rows.to_vec(), positions: (0..rows.len()).collect() }
    }

    /// With no branch, since which rows stay is hard to foresee.
    fn close(&mut self, truths: &[Option<bool>], decisive: bool) {
        let mut kept = 0;
        for (at, truth) in truths.iter().enumerate() {
            (self.rows[kept], self.positions[kept]) = (self.rows[at], self.positions[at]);
            kept += usize::from(*truth != Some(decisive));
        }
        self.rows.truncate(kept);
        self.positions.truncate(kept);
    }
}

fn is_logical(node: &Expr) -> bool {
    matches!(
        node,
        Expr::Compare { .. } | Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::IsNull(_)
    )
}

/// It also does nothing but give its value, so it may be computed twice.
fn reads_only_row(node: &Expr) -> bool {
    is_logical(node)
        || matches!(node, Expr::Column(_) | Expr::Literal(_) | Expr::Member { .. } | Expr::Call(_))
        || matches!(node, Expr::Arithmetic { .. } | Expr::Shift { .. } | Expr::Cast { .. })
        || matches!(node, Expr::Between { .. } | Expr::In { .. } | Expr::Case { .. })
        || matches!(node, Expr::Coalesce(_) | Expr::Collate { .. } | Expr::ReadTime { .. })
}

#[inline(always)]
fn each_truth(rows: &[usize], truth: impl Fn(usize) -> Option<Option<bool>>) -> Option<Truths> {
    let mut truths = vec![None; rows.len()];
    for (at, place) in truths.iter_mut().enumerate() {
        *place = truth(at)?;
    }
    Some(truths)
}

fn compare(
    operator: Comparison,
    collation: &Collation,
    [left, right]: [&Values; 2],
    rows: &[usize],
) -> Option<Truths> {
    if let Values::Literal(Value::Number(bound)) = right
        && !matches!(collation, Collation::Time(_))
    {
        // Looked up, since a branch on the order could not be foreseen.
        let holds =
            [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|it| operator.holds(it));
        let test = |number: Number| Some(Some(holds[(number.cmp(bound) as i8 + 1) as usize]));
        match left {
            Values::Read(column) if let Some(numbers) = column.numbers() => {
                return each_truth(rows, |at| test(numbers[rows[at]]));
            }
            Values::Made(column) if let Some(numbers) = column.numbers() => {
                return each_truth(rows, |at| test(numbers[at]));
            }
            _ => {}
        }
    }
    each_truth(rows, |at| {
        operator.apply_in(collation, &left.get(rows, at), &right.get(rows, at)).ok()
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::engine::chunk::{Change, ChunkBuilder};
    use crate::engine::round::Moment;
    use crate::expr::{Arithmetic, DataType};

    /// Its columns are numbers, numbers or NULL, truths, and values of any type.
    fn chunk(random: &mut Rng) -> Chunk {
        let mut builder = ChunkBuilder::default();
        for _ in 0..random.usize(2..7) {
            let columns =
                [&["1", "2", "2.50"][..], &["0", "2", "null"], &["true", "false", "null"], ANY];
            let row = columns.map(|all| Value::from_json(all[random.usize(..all.len())]));
            builder.push(Moment::of_event(0), Change::Insert, &row);
        }
        builder.finish().unwrap()
    }

    const ANY: &[&str] =
        &["2", "1", "2.5", "\"2\"", "\"NA\"", "\"x\"", "true", "null", "1700000000000", OBJECT];
    const OBJECT: &str = r#"{"x": {"X": 2, "y": null}, "x.y": 1}"#;

    fn expression(random: &mut Rng, depth: usize) -> Expr {
        let choice = random.usize(..if depth == 0 { 2 } else { 16 });
        let (pick, flag) = (random.usize(..36), random.bool());
        let mut next = || expression(random, depth - 1);
        let operator = [Comparison::Equal, Comparison::Less, Comparison::GreaterOrEqual][pick % 3];
        match choice {
            0 => Expr::Column(pick % 4),
            1 => Expr::Literal(Value::from_json(ANY[pick % ANY.len()])),
            2 | 3 => Expr::Compare { operator, left: next().into(), right: next().into() },
            4 => Expr::And(vec![next(), next(), next()]),
            5 => Expr::Or(vec![next(), next()]),
            6 => Expr::Not(next().into()),
            7 => Expr::IsNull(next().into()),
            8 => {
                let (branches, otherwise) =
                    (vec![[next(), next()], [next(), next()]], next().into());
                Expr::Case { operand: flag.then(|| next().into()), branches, otherwise }
            }
            9 => Expr::Arithmetic {
                operator: Arithmetic::Divide,
                left: next().into(),
                right: next().into(),
            },
            10 => Expr::Cast { value: next().into(), to: DataType::Boolean, or_null: flag },
            11 => Expr::array_of(vec![next(), next()]),
            12 => next().date_as_text(),
            13 | 14 => {
                let key = Expr::Literal(Value::Text(if flag { "x" } else { "y" }.into())).into();
                Expr::Member { of: next().into(), key }
            }
            _ => Expr::Coalesce(vec![next(), next()]),
        }
    }

    #[test]
    fn it_gives_what_each_row_would_and_gives_up_only_at_a_bad_value() {
        let now = ClockTime(Timestamp::EPOCH);
        let scope = Scope { watermark: Watermark::Unknown, now, bad_is_null: false };
        let (shared, interrupt, mut answered) = (Text::default(), Interrupt::default(), 0);
        for seed in 0..20_000 {
            let random = &mut Rng::with_seed(seed);
            let (chunk, expr) = (chunk(random), expression(random, 3));
            let rows = Vec::from_iter((0..chunk.len()).filter(|_| random.u8(..4) > 0));
            let by_row = |row: &usize| Some(expr.eval(&chunk.row(*row), &scope).ok()?.to_json());
            let expected: Option<Vec<_>> = rows.iter().map(by_row).collect();
            let mut all = Columnwise::new(&expr, &chunk, &shared, &interrupt).unwrap();
            let texts =
                |it: Values| (0..rows.len()).map(|at| it.get(&rows, at).to_json()).collect();
            assert_eq!(all.values(&expr, &rows).map(texts), expected, "seed {seed}: {expr:?}");
            answered += usize::from(expected.is_some());
        }
        assert!(answered > 5000, "{answered}");
    }
}

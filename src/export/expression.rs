//! An expression over typed columns, in Flink SQL.

use super::relation::Column;
use super::script::Notes;
use super::term::{Term, Type, joined, list};
use super::{Written, function, number, order, path, refuse, time};
use crate::expr::{Collation, Comparison, DataType, Expr, Scope, Shift, TimeReading};
use crate::time::{ClockTime, Duration, Timestamp, Watermark, Zone};

pub const NUMBERS: &str = "Flink's integers wrap around at 64 bits and its decimals overflow to \
    NULL. Doubles can differ in their last digits.";

pub struct Translator<'a> {
    pub columns: &'a [Column],
    pub notes: &'a Notes,
}

impl Translator<'_> {
    pub fn term(&self, expr: &Expr) -> Written<Term> {
        let mut term = match fold(expr) {
            Some(constant) => constant,
            None => self.translate(expr)?,
        };
        term.collation = expr.collation().clone();
        // A translation may repeat an operand, so nesting can double its length at each level.
        self.notes.spend(term.sql.len())?;
        Ok(term)
    }

    pub fn terms<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Written<Vec<Term>> {
        exprs.into_iter().map(|expr| self.term(expr)).collect()
    }

    pub fn condition(&self, expr: &Expr) -> Written<Term> {
        self.term(expr)?.to_boolean()
    }

    /// An expression can be 256 levels deep, so each arm keeps its values off this frame.
    fn translate(&self, expr: &Expr) -> Written<Term> {
        match expr {
            Expr::Column(column) => Column::at(self.columns, *column).map(|it| it.value.clone()),
            Expr::Literal(_) => refuse("there are no literals for arrays and objects"),
            Expr::Member { of, key } => match expr.path() {
                (root, names) if !names.is_empty() => self.one(root, |it| path::at(it, &names)),
                _ => self.two(of, key, path::element),
            },
            Expr::Arithmetic { operator, left, right } => {
                self.notes.differs(NUMBERS);
                self.two(left, right, |left, right| number::arithmetic(*operator, left, right))
            }
            Expr::Compare { operator, left, right } => {
                self.two(left, right, |left, right| compare(*operator, left, right))
            }
            Expr::Shift { time, by } => self.one(time, |it| Ok(shift(&it.to_timestamp()?, *by))),
            Expr::And(all) => self.connect(all, " AND "),
            Expr::Or(any) => self.connect(any, " OR "),
            Expr::Not(operand) => {
                self.one(operand, |it| Ok(truth(format!("NOT {}", it.to_boolean()?))))
            }
            Expr::IsNull(operand) => self.one(operand, |it| Ok(truth(format!("{it} IS NULL")))),
            Expr::Between { value, low, high } => self.between(value, low, high),
            Expr::In { value, list } => self.one(value, |it| among(it, &self.terms(list)?)),
            Expr::Case { operand, branches, otherwise } => {
                self.case(operand.as_deref(), branches, otherwise)
            }
            Expr::Coalesce(values) => self.coalesce(values),
            Expr::Cast { value, to, or_null: _ } => self.one(value, |it| cast(it, to)),
            Expr::Call(call) => self.call(expr, call.name(), call.zone()),
            Expr::Script(_) => refuse(super::steps::NO_JAVASCRIPT),
            Expr::Collate { value, .. } => self.term(value),
            Expr::ReadTime { value, near: _, reading } => {
                self.one(value, |it| read_time(it, reading))
            }
            Expr::Watermark => self.watermark(),
            Expr::Now => {
                self.notes.differs("NOW() and PROCTIME() read Flink's clock, not the append time.");
                Ok(Term::new("LOCALTIMESTAMP", Type::Timestamp))
            }
        }
    }

    fn one(&self, operand: &Expr, write: impl FnOnce(&Term) -> Written<Term>) -> Written<Term> {
        write(&self.term(operand)?)
    }

    fn two(
        &self,
        left: &Expr,
        right: &Expr,
        write: impl FnOnce(&Term, &Term) -> Written<Term>,
    ) -> Written<Term> {
        write(&self.term(left)?, &self.term(right)?)
    }

    fn call(&self, call: &Expr, name: &str, zone: &Zone) -> Written<Term> {
        if matches!(name, "DATE_FORMAT" | "FROM_UNIXTIME") && !zone.is_utc() {
            return refuse(format_args!("the script has no {name} in the query's `timezone`"));
        }
        let mut arguments = Vec::new();
        call.for_each_operand(&mut |argument| arguments.push(self.term(argument)));
        function::call(name, arguments.into_iter().collect::<Written<_>>()?, zone, self.notes)
    }

    fn connect(&self, operands: &[Expr], word: &str) -> Written<Term> {
        let operands = operands.iter().map(|operand| self.condition(operand));
        Ok(truth(joined(operands.collect::<Written<Vec<_>>>()?, word)))
    }

    /// A path is a choice among a nested member and flat fields, of which events often have one.
    fn coalesce(&self, values: &[Expr]) -> Written<Term> {
        let is_path =
            |value: &Expr| matches!(value.path(), (Expr::Column(_), names) if !names.is_empty());
        let (mut terms, mut unseen) = (Vec::new(), None);
        for value in values {
            match self.term(value) {
                Ok(term) => terms.extend((term.kind != Type::Null).then_some(term)),
                Err(refusal) if is_path(value) => unseen = unseen.or(Some(refusal)),
                Err(refusal) => return Err(refusal),
            }
        }
        match unseen {
            Some(refusal) if terms.is_empty() => return Err(refusal),
            Some(_) => self.notes.differs("A member that none of the last events has is NULL."),
            None => {}
        }
        if terms.len() > 1 {
            call_alike("COALESCE", &terms)
        } else {
            Ok(terms.pop().unwrap_or_else(Term::null))
        }
    }

    fn between(&self, value: &Expr, low: &Expr, high: &Expr) -> Written<Term> {
        let value = self.term(value)?;
        let above = compare(Comparison::GreaterOrEqual, &value, &self.term(low)?)?;
        let below = compare(Comparison::LessOrEqual, &value, &self.term(high)?)?;
        Ok(truth(format!("{above} AND {below}")))
    }

    fn case(&self, operand: Option<&Expr>, branches: &[[Expr; 2]], last: &Expr) -> Written<Term> {
        let results = self.terms(branches.iter().map(|[_, then]| then).chain([last]))?;
        let kind = Type::common(&results, "CASE")?;
        let mut results = results.iter().map(|result| result.widen(&kind));
        let mut sql = "CASE".to_owned();
        for ([when, _], then) in branches.iter().zip(&mut results) {
            let when = match operand {
                Some(operand) => {
                    compare(Comparison::Equal, &self.term(operand)?, &self.term(when)?)
                }
                None => self.condition(when),
            };
            sql += &format!(" WHEN {} THEN {then}", when?);
        }
        Ok(Term::new(format!("{sql} ELSE {} END", list(results)), kind))
    }

    fn watermark(&self) -> Written<Term> {
        let is_time = |column: &&Column| column.event_time() == Some(&column.value.sql);
        let Some(time) = self.columns.iter().find(is_time) else {
            return refuse("CURRENT_WATERMARK needs an event time in UTC beside it");
        };
        self.notes
            .differs("CURRENT_WATERMARK gives Flink's watermark, which moves at other moments.");
        let watermark = format!("CURRENT_WATERMARK({})", time.value);
        Ok(Term::new(time::shift(&watermark, Duration::MILLISECOND), Type::Timestamp))
    }
}

/// What reads nothing is computed here, where it is sure to mean the same.
fn fold(expr: &Expr) -> Option<Term> {
    let now = ClockTime(Timestamp::EPOCH);
    let scope = Scope { watermark: Watermark::Unknown, now, bad_is_null: true };
    is_constant(expr).then(|| Term::literal(expr.eval(&[], &scope).ok()?)).flatten()
}

fn is_constant(expr: &Expr) -> bool {
    let mut is_known = !matches!(expr, Expr::Column(_) | Expr::Watermark | Expr::Now);
    expr.for_each_operand(&mut |operand| is_known = is_known && is_constant(operand));
    is_known
}

pub fn truth(sql: String) -> Term {
    Term::new(format!("({sql})"), Type::Boolean)
}

/// A call whose arguments and result are all of one type.
pub fn call_alike(name: &str, values: &[Term]) -> Written<Term> {
    let kind = Type::common(values, name)?;
    let values: Vec<_> = values.iter().map(|value| value.widen(&kind)).collect();
    Ok(match values.as_slice() {
        [only] => only.clone(),
        _ => Term::new(format!("{name}({})", list(values)), kind),
    })
}

/// Both as one type: text takes that of the other side, and a number beside a time is one.
pub fn comparable(left: &Term, right: &Term) -> Written<(Term, Term)> {
    if let Collation::Time(format) = &left.collation {
        return Ok((time::read_loosely(left, format)?, time::read_loosely(right, format)?));
    }
    let either = |is: fn(&Type) -> bool| is(&left.kind) || is(&right.kind);
    let convert: fn(&Term) -> Written<Term> = if either(|kind| *kind == Type::Timestamp) {
        Term::to_timestamp
    } else if either(|kind| *kind == Type::Boolean) {
        Term::to_boolean
    } else if either(Type::is_number) {
        Term::to_number
    } else {
        |term| Ok(term.clone())
    };
    let (left, right) = (convert(left)?, convert(right)?);
    let Some(kind) = left.kind.with(&right.kind) else {
        return refuse(format_args!("{} cannot be compared with {}", left.kind, right.kind));
    };
    let widen = |term: Term| if term.constant.is_some() { term } else { term.widen(&kind) };
    Ok((widen(left), widen(right)))
}

pub fn compare(operator: Comparison, left: &Term, right: &Term) -> Written<Term> {
    let sign = match operator {
        Comparison::Equal => "=",
        Comparison::NotEqual => "<>",
        _ if left.kind.is_nested() => return left.misused("something with an order"),
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
    };
    if operator.orders() && order::is_natural_text(left) && right.kind == Type::Text {
        return order::compare_texts(left, sign, right).map(truth);
    }
    let (one, other) = comparable(left, right)?;
    // A value that cannot be read as the other's type is unequal to it, and not NULL.
    let verdict = match operator {
        Comparison::Equal if may_not_convert(left, right) => "IS TRUE",
        Comparison::NotEqual if may_not_convert(left, right) => "IS NOT FALSE",
        _ => return Ok(truth(format!("{one} {sign} {other}"))),
    };
    let has_both = format!("{left} IS NOT NULL AND {right} IS NOT NULL");
    Ok(truth(format!("CASE WHEN {has_both} THEN ({one} {sign} {other}) {verdict} END")))
}

pub fn is_distinct(left: &Term, right: &Term) -> Written<Term> {
    if may_not_convert(left, right) {
        let differ = compare(Comparison::NotEqual, left, right)?;
        return Ok(truth(format!("COALESCE({differ}, {left} IS NOT NULL OR {right} IS NOT NULL)")));
    }
    let (left, right) = comparable(left, right)?;
    Ok(truth(format!("{left} IS DISTINCT FROM {right}")))
}

/// Whether [`comparable`] can turn a value into NULL.
fn may_not_convert(left: &Term, right: &Term) -> bool {
    left.kind.with(&right.kind).is_none()
}

fn among(value: &Term, choices: &[Term]) -> Written<Term> {
    if choices.iter().all(|choice| choice.kind == value.kind && choice.constant.is_some()) {
        return Ok(truth(format!("{value} IN ({})", list(choices))));
    }
    // Reading text as a time repeats it many times.
    Notes::check_length((16 * value.sql.len()).saturating_mul(choices.len()))?;
    let tests = choices.iter().map(|choice| compare(Comparison::Equal, value, choice));
    Ok(truth(joined(tests.collect::<Written<Vec<_>>>()?, " OR ")))
}

pub fn shift(time: &Term, by: Shift) -> Term {
    let sql = match by {
        Shift::Fixed(by) => time::shift(&time.sql, by),
        Shift::Months(months) => time::add_months(&time.sql, &months.to_string()),
    };
    Term::new(sql, Type::Timestamp)
}

fn read_time(value: &Term, reading: &TimeReading) -> Written<Term> {
    let time = time::read_loosely(value, &reading.format)?;
    if !reading.keeps_dates || value.kind != Type::Text || reading.format.zone().is_utc() {
        return Ok(time);
    }
    let is_date = format!("CHAR_LENGTH({value}) = 10 AND LOCATE(':', {value}) = 0");
    let date = time::read_loosely(value, &reading.format.in_utc())?;
    Ok(Term::new(format!("CASE WHEN {is_date} THEN {date} ELSE {time} END"), Type::Timestamp))
}

/// `CAST` and `TRY_CAST` alike, since a cast that fails would end Flink's job.
pub fn cast(value: &Term, to: &DataType) -> Written<Term> {
    if let Some(kind) = number::type_of(to) {
        return number::cast(value, to, kind);
    }
    match (to, &value.kind) {
        (DataType::Text, _) => value.to_text(),
        (DataType::Timestamp, _) => value.to_timestamp(),
        (DataType::Date, _) => {
            Ok(Term::new(format!("FLOOR({} TO DAY)", value.to_timestamp()?), Type::Timestamp))
        }
        (DataType::Boolean, Type::Boolean) => Ok(value.clone()),
        (DataType::Boolean, Type::Text) => {
            let (word, number) =
                (format!("TRY_CAST(TRIM({value}) AS BOOLEAN)"), value.to_number()?);
            Ok(truth(format!("COALESCE({word}, {number} <> 0)")))
        }
        (DataType::Boolean, _) => Ok(truth(format!("{} <> 0", value.to_number()?))),
        (DataType::Array, Type::Array(_)) | (DataType::Object, Type::Row(_)) => Ok(value.clone()),
        _ => refuse(format_args!(
            "{to} needs the types of what is in it: store an event that shows them"
        )),
    }
}

//! Arithmetic that stays exact, never truncates a quotient, and gives NULL where Flink would fail.

use super::term::{LARGEST_SCALE, Term, Type};
use super::{Written, refuse};
use crate::expr::{Arithmetic, DataType, Value};

/// When a result could pass 38 digits, Flink rounds it to this many places.
const SAFE_SCALE: u8 = 6;
/// With more places, a factor of 19 digits has too few before its point.
const NARROW_SCALE: u8 = 9;

pub fn arithmetic(operator: Arithmetic, left: &Term, right: &Term) -> Written<Term> {
    let sign = match operator {
        Arithmetic::Add => '+',
        Arithmetic::Subtract => '-',
        Arithmetic::Multiply => '*',
        Arithmetic::Divide => return divide(left, right),
        Arithmetic::Remainder => return remainder(&left.to_number()?, &right.to_number()?),
    };
    let (left, right) = (left.to_number()?, right.to_number()?);
    let kind = match Type::common([&left, &right], "arithmetic")? {
        Type::Decimal(_) if sign == '*' => match scale(&left) + scale(&right) {
            scale @ ..=LARGEST_SCALE => Type::Decimal(scale),
            _ => Type::Double,
        },
        kind => kind,
    };
    let narrow = |term: &Term, digits: u8, scale: u8| match term.constant {
        Some(_) if sign == '*' => term.sql.clone(),
        _ => format!("CAST({term} AS DECIMAL({digits}, {scale}))"),
    };
    let (left, right) = match kind {
        Type::Double => (left.widen(&kind).sql, right.widen(&kind).sql),
        Type::Decimal(..=SAFE_SCALE) => (left.sql, right.sql),
        Type::Decimal(places) if sign == '*' && scale(&left).max(scale(&right)) > NARROW_SCALE => {
            return Ok(wide_product(&left, &right, places));
        }
        Type::Decimal(_) if sign == '*' => {
            (narrow(&left, 19, scale(&left)), narrow(&right, 18, scale(&right)))
        }
        Type::Decimal(scale) => (narrow(&left, 37, scale), narrow(&right, 37, scale)),
        _ => (left.sql, right.sql),
    };
    Ok(Term::new(format!("({left} {sign} {right})"), kind))
}

/// Flink's product is exact only if its factors have 37 digits between them. So the factor with
/// more places is multiplied in two parts: its whole number, and its fraction.
fn wide_product(left: &Term, right: &Term, places: u8) -> Term {
    let (wide, other) = if scale(left) > scale(right) { (left, right) } else { (right, left) };
    let (own, other) = (scale(wide), format!("CAST({other} AS DECIMAL(18, {}))", scale(other)));
    let whole = format!("CAST(TRUNCATE({wide}, 0) AS DECIMAL(19, 0))");
    let fraction =
        format!("CAST(CAST({wide} AS DECIMAL(37, {own})) - {whole} AS DECIMAL(19, {own}))");
    let parts =
        [whole, fraction].map(|part| format!("CAST({part} * {other} AS DECIMAL(37, {places}))"));
    Term::new(format!("({})", parts.join(" + ")), Type::Decimal(places))
}

fn scale(number: &Term) -> u8 {
    if let Type::Decimal(scale) = number.kind { scale } else { 0 }
}

fn divide(left: &Term, right: &Term) -> Written<Term> {
    let divisor = nonzero(&right.to_double()?, right);
    Ok(Term::new(format!("({} / {divisor})", left.to_double()?), Type::Double))
}

fn remainder(left: &Term, right: &Term) -> Written<Term> {
    let kind = Type::common([left, right], "MOD")?;
    if kind == Type::Double {
        return refuse("MOD takes no doubles: CAST them to DECIMAL");
    }
    let divisor = nonzero(&right.widen(&kind), right);
    Ok(Term::new(format!("MOD({}, {divisor})", left.widen(&kind)), kind))
}

/// `divisor`, which was converted from `original`, or NULL if it is zero.
fn nonzero(divisor: &Term, original: &Term) -> String {
    match &original.constant {
        Some(known @ Value::Number(_)) if *known != 0.into() => divisor.sql.clone(),
        _ => format!("NULLIF({divisor}, 0)"),
    }
}

/// A double, or NULL in place of an infinity or NaN.
pub fn finite(sql: &str) -> Term {
    Term::new(format!("CASE WHEN ABS({sql}) < 1E308 THEN {sql} END"), Type::Double)
}

/// `None` if `to` is no type of numbers.
pub fn type_of(to: &DataType) -> Option<Type> {
    match to {
        DataType::TinyInt | DataType::SmallInt | DataType::Int | DataType::BigInt => {
            Some(Type::Integer)
        }
        DataType::Decimal { scale, .. } => Some(Type::Decimal((*scale).min(LARGEST_SCALE))),
        DataType::Double => Some(Type::Double),
        _ => None,
    }
}

/// A cast to `to`, whose type is `kind`. What does not fit is NULL.
pub fn cast(value: &Term, to: &DataType, kind: Type) -> Written<Term> {
    let value = match value.kind {
        Type::Boolean => Term::new(format!("CAST({value} AS BIGINT)"), Type::Integer),
        _ => value.clone(),
    };
    if kind == Type::Double {
        return value.to_double();
    }
    let number = value.to_number()?;
    let most: i64 = match to {
        DataType::TinyInt => i8::MAX.into(),
        DataType::SmallInt => i16::MAX.into(),
        DataType::Int => i32::MAX.into(),
        DataType::Decimal { .. } => {
            return Ok(Term::new(format!("CAST(TRY_CAST({number} AS {to}) AS {kind})"), kind));
        }
        _ if number.kind == kind => return Ok(number.typed()),
        _ => {
            let (size, whole) = (number.widen(&Type::Double), number.widen(&kind));
            let sql = format!("CASE WHEN ABS({size}) <= {:E} THEN {whole} END", i64::MAX as f64);
            return Ok(Term::new(sql, kind));
        }
    };
    let whole = number.widen(&kind);
    let sql = format!("CASE WHEN {whole} BETWEEN {} AND {most} THEN {whole} END", -most - 1);
    Ok(Term::new(sql, kind))
}

//! Constants: numbers, text, typed text and intervals.

use sqlparser::ast;

use super::SqlError;
use crate::expr::{Number, Shift, Value};
use crate::time::Length;

pub(super) fn constant(literal: &ast::ValueWithSpan) -> Result<Value<'static>, SqlError> {
    let refuse = |message: String| SqlError::new(literal.span.start, message);
    match &literal.value {
        ast::Value::Null => Ok(Value::Null),
        ast::Value::Boolean(truth) => Ok(Value::Bool(*truth)),
        ast::Value::SingleQuotedString(text) => Ok(Value::Text(text.clone().into())),
        ast::Value::Number(digits, _) => Number::parse(digits)
            .map(Value::Number)
            .ok_or_else(|| refuse("the number is too large; keep it below 1e308".into())),
        other => Err(refuse(format!(
            "the literal {other} is not supported; write a number, or text in single quotes"
        ))),
    }
}

/// A length that is not negative, such as `INTERVAL '5' SECOND` or `INTERVAL '1 day'`.
pub fn interval(node: &ast::Expr) -> Result<Length, SqlError> {
    match read_interval(node)? {
        Some((length, false)) => Ok(length),
        Some((_, true)) => {
            Err(SqlError::at(node, "this interval cannot be negative; drop the sign"))
        }
        None => Err(SqlError::at(node, "expected an interval, such as INTERVAL '10' MINUTE")),
    }
}

/// An interval with its sign, or `None` if the node is something else.
pub fn signed_interval(node: &ast::Expr) -> Result<Option<Shift>, SqlError> {
    let signed =
        |(length, is_negative)| Shift::from(length).times(if is_negative { -1 } else { 1 });
    Ok(read_interval(node)?.map(signed))
}

/// What is inside any brackets and signs, and whether the signs negate it.
fn without_signs(mut node: &ast::Expr) -> (&ast::Expr, bool) {
    let mut is_negative = false;
    loop {
        node = match node {
            ast::Expr::Nested(inner)
            | ast::Expr::UnaryOp { op: ast::UnaryOperator::Plus, expr: inner } => inner,
            ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr } => {
                is_negative = !is_negative;
                expr
            }
            _ => return (node, is_negative),
        };
    }
}

fn read_interval(node: &ast::Expr) -> Result<Option<(Length, bool)>, SqlError> {
    let (ast::Expr::Interval(interval), outer_minus) = without_signs(node) else { return Ok(None) };
    // The precisions only say how many digits the text may have.
    let ast::Interval {
        value,
        leading_field,
        last_field,
        leading_precision: _,
        fractional_seconds_precision: _,
    } = interval;
    let (value, inner_minus) = without_signs(value);
    let ast::Expr::Value(ast::ValueWithSpan {
        value: ast::Value::SingleQuotedString(text) | ast::Value::Number(text, _),
        ..
    }) = value
    else {
        return Err(SqlError::at(
            node,
            "an INTERVAL must be a constant; use TIMESTAMPADD for one that varies",
        ));
    };
    let text = text.trim();
    let is_negative = outer_minus ^ inner_minus ^ text.starts_with('-');
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let spelled = match (leading_field, last_field) {
        (None, _) => text.to_owned(),
        (Some(unit), None) => format!("{text} {unit}"),
        (Some(first), Some(last)) => spell_range(text, first, last).ok_or_else(|| {
            SqlError::at(
                node,
                format!("the interval needs one number for each unit from {first} to {last}"),
            )
        })?,
    };
    let length = Length::parse(&spelled).map_err(|error| SqlError::at(node, error))?;
    Ok(Some((length, is_negative)))
}

/// `'1 02:30' DAY TO MINUTE` as `1 DAY 02 HOUR 30 MINUTE`.
fn spell_range(
    text: &str,
    first: &ast::DateTimeField,
    last: &ast::DateTimeField,
) -> Option<String> {
    const UNITS: [&str; 6] = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];
    let position =
        |field: &ast::DateTimeField| UNITS.iter().position(|unit| field.to_string() == *unit);
    let units = UNITS.get(position(first)?..=position(last)?)?;
    let numbers: Vec<_> = text.split([' ', ':', '-']).collect();
    let parts = numbers.iter().zip(units).map(|(number, unit)| format!("{number} {unit} "));
    (numbers.len() == units.len()).then(|| parts.collect())
}

//! Turns a syntax tree into an [`Expr`], or names the part that is not supported.
//!
//! Each kind of node has a function of its own, which keeps the recursion's stack frames small.

use sqlparser::ast::{self, BinaryOperator as Binary, Expr as Sql};

use super::literal::{constant, signed_interval};
use super::{Defined, SqlError, call, data_type, rewrites, rows, types};
use crate::expr::{Arithmetic, Comparison, DataType, Expr, Value};

/// Says what names mean in one clause of a query.
pub trait Resolver {
    /// Asked first at every node, for what only the query knows: aggregates, keys and windows.
    fn intercept(&mut self, node: &ast::Expr) -> Result<Option<Expr>, SqlError>;

    /// The column that a dotted path starts with, and how many parts name it. The rest are members.
    fn column(&mut self, path: &[ast::Ident]) -> Result<(Expr, usize), SqlError>;

    /// For a call of `RAND` or its kin: a constant that no other call has, and then values that
    /// tell the row from all others. Nothing if the expression is never evaluated.
    fn draw(&mut self, _call: &ast::Expr) -> Result<Vec<Expr>, SqlError> {
        Ok(Vec::new())
    }

    /// For a call of a function that is not built in. The name is in lower case.
    fn defined(&mut self, _name: &str) -> Defined {
        Defined::No
    }

    /// Told of each operand of arithmetic, whose type only the query may know.
    fn expect_number(&mut self, _operand: &ast::Expr, _value: &Expr) {}
}

pub(super) type Bound = Result<Expr, SqlError>;

pub fn bind(node: &ast::Expr, names: &mut dyn Resolver) -> Result<Expr, SqlError> {
    if let Some(known) = names.intercept(node)? {
        return Ok(known);
    }
    match node {
        Sql::Nested(inner) => bind(inner, names),
        Sql::Identifier(name) => column(std::slice::from_ref(name), names),
        Sql::CompoundIdentifier(path) => column(path, names),
        Sql::CompoundFieldAccess { root, access_chain } => access(root, access_chain, names),
        Sql::Value(literal) => constant(literal).map(Expr::Literal),
        Sql::TypedString(typed) => typed_text(node, typed),
        Sql::UnaryOp { op, expr } => unary(node, op, expr, names),
        Sql::BinaryOp { left, op: op @ (Binary::And | Binary::Or), right } => {
            connective(left, op, right, names)
        }
        Sql::BinaryOp { left, op, right } => binary(left, op, right, names),
        Sql::Cast { kind, expr, data_type, format: None } => cast(kind, expr, data_type, names),
        Sql::Case { operand, conditions, else_result, case_token: _, end_token: _ } => {
            case(operand.as_deref(), conditions, else_result.as_deref(), names)
        }
        Sql::Between { expr, negated, low, high } => between([expr, low, high], *negated, names),
        Sql::In { expr, target: ast::InTarget::List(list), negated, global: false } => {
            among(expr, list, *negated, names)
        }
        Sql::IsNull(value) | Sql::IsUnknown(value) => is(value, None, false, names),
        Sql::IsNotNull(value) | Sql::IsNotUnknown(value) => is(value, None, true, names),
        Sql::IsTrue(value) => is(value, Some(true), false, names),
        Sql::IsNotTrue(value) => is(value, Some(true), true, names),
        Sql::IsFalse(value) => is(value, Some(false), false, names),
        Sql::IsNotFalse(value) => is(value, Some(false), true, names),
        Sql::Function(function) => call::function(node, function, names),
        _ => call::special_form(node, names),
    }
}

fn boxed(node: &Sql, names: &mut dyn Resolver) -> Result<Box<Expr>, SqlError> {
    bind(node, names).map(Box::new)
}

pub(super) fn negate_if(negated: bool, condition: Expr) -> Expr {
    if negated { Expr::Not(Box::new(condition)) } else { condition }
}

fn column(path: &[ast::Ident], names: &mut dyn Resolver) -> Bound {
    let (column, used) = names.column(path)?;
    Ok(path.iter().skip(used).fold(column, |of, name| of.member(&name.value)))
}

fn access(root: &Sql, chain: &[ast::AccessExpr], names: &mut dyn Resolver) -> Bound {
    // In `t.a[1]` the resolver must see `t.a` whole.
    let dotted = chain.iter().map_while(|step| match step {
        ast::AccessExpr::Dot(Sql::Identifier(name)) => Some(name),
        _ => None,
    });
    let (mut of, used) = match root {
        Sql::Identifier(first) if dotted.clone().next().is_some() => {
            let path = std::iter::once(first).chain(dotted.clone()).cloned().collect();
            (bind(&Sql::CompoundIdentifier(path), names)?, dotted.count())
        }
        _ => (bind(root, names)?, 0),
    };
    for step in &chain[used..] {
        of = match step {
            ast::AccessExpr::Dot(Sql::Identifier(name)) => of.member(&name.value),
            ast::AccessExpr::Subscript(ast::Subscript::Index { index }) => {
                let key = boxed(index, names)?;
                if *key == Expr::Literal(0.into()) {
                    return Err(SqlError::at(
                        index,
                        "arrays count from 1; write [1] for the first element",
                    ));
                }
                Expr::Member { of: Box::new(of), key }
            }
            ast::AccessExpr::Subscript(_) => return Err(SqlError::unsupported(root, "a slice")),
            ast::AccessExpr::Dot(other) => {
                return Err(SqlError::unsupported(other, "anything but a name after a dot"));
            }
        };
    }
    Ok(of)
}

fn typed_text(node: &Sql, typed: &ast::TypedString) -> Bound {
    let ast::TypedString { data_type: named, value, uses_odbc_syntax: _ } = typed;
    let to = data_type(named).map_err(|error| SqlError::at(node, error.message))?;
    let cast = constant(value)?.cast(&to).map(Expr::Literal).map(|value| match to {
        // The value alone would pass for a timestamp.
        DataType::Date => Expr::Cast { value: Box::new(value), to: DataType::Date, or_null: false },
        _ => value,
    });
    cast.map_err(|_| SqlError::at(node, format!("{value} is not a valid {to}; correct it")))
}

fn unary(
    node: &Sql,
    operator: &ast::UnaryOperator,
    operand: &Sql,
    names: &mut dyn Resolver,
) -> Bound {
    let operator = match operator {
        ast::UnaryOperator::Not => return boxed(operand, names).map(Expr::Not),
        ast::UnaryOperator::Minus => Arithmetic::Subtract,
        ast::UnaryOperator::Plus => Arithmetic::Add,
        other => return Err(SqlError::unsupported(node, format_args!("the operator {other}"))),
    };
    let right = boxed(operand, names)?;
    names.expect_number(operand, &right);
    Ok(match *right {
        Expr::Literal(Value::Number(number)) if operator == Arithmetic::Subtract => {
            Expr::Literal(Value::Number(number.negated()))
        }
        _ => Expr::Arithmetic { operator, left: Box::new(Expr::Literal(0.into())), right },
    })
}

fn connective(left: &Sql, operator: &Binary, right: &Sql, names: &mut dyn Resolver) -> Bound {
    let mut operands = match (bind(left, names)?, operator) {
        (Expr::And(operands), Binary::And) | (Expr::Or(operands), Binary::Or) => operands,
        (first, _) => vec![first],
    };
    operands.push(bind(right, names)?);
    Ok(if *operator == Binary::And { Expr::And(operands) } else { Expr::Or(operands) })
}

fn binary(left: &Sql, operator: &Binary, right: &Sql, names: &mut dyn Resolver) -> Bound {
    if let Some(of_rows) = rows::binary(left, operator, right, names) {
        return of_rows;
    }
    if let Some((time, by)) = shift(left, operator, right)? {
        return boxed(time, names).map(|time| Expr::Shift { time, by });
    }
    let combined = combine(left, operator, boxed(left, names)?, boxed(right, names)?)?;
    if let Expr::Arithmetic { left: first, right: second, .. } = &combined {
        names.expect_number(left, first);
        names.expect_number(right, second);
    }
    Ok(combined)
}

/// Recognizes `time ± INTERVAL` and `INTERVAL + time`.
fn shift<'a>(
    left: &'a Sql,
    operator: &Binary,
    right: &'a Sql,
) -> Result<Option<(&'a Sql, crate::expr::Shift)>, SqlError> {
    Ok(match (signed_interval(left)?, operator, signed_interval(right)?) {
        (None, Binary::Plus, Some(by)) => Some((left, by)),
        (None, Binary::Minus, Some(by)) => Some((left, by.times(-1))),
        (Some(by), Binary::Plus, None) => Some((right, by)),
        _ => None,
    })
}

fn combine(start: &Sql, operator: &Binary, left: Box<Expr>, right: Box<Expr>) -> Bound {
    let arithmetic = |operator, left, right| Expr::Arithmetic { operator, left, right };
    let compare = |operator, left, right| Expr::Compare { operator, left, right };
    Ok(match operator {
        Binary::Plus => arithmetic(Arithmetic::Add, left, right),
        Binary::Minus => arithmetic(Arithmetic::Subtract, left, right),
        Binary::Multiply => arithmetic(Arithmetic::Multiply, left, right),
        Binary::Divide => arithmetic(Arithmetic::Divide, left, right),
        Binary::Modulo => arithmetic(Arithmetic::Remainder, left, right),
        Binary::Eq => compare(Comparison::Equal, left, right),
        Binary::NotEq => compare(Comparison::NotEqual, left, right),
        Binary::Lt => compare(Comparison::Less, left, right),
        Binary::LtEq => compare(Comparison::LessOrEqual, left, right),
        Binary::Gt => compare(Comparison::Greater, left, right),
        Binary::GtEq => compare(Comparison::GreaterOrEqual, left, right),
        Binary::StringConcat => call::named(start, "CONCAT", vec![*left, *right])?,
        other => return Err(SqlError::unsupported(start, format_args!("the operator {other}"))),
    })
}

fn cast(
    kind: &ast::CastKind,
    operand: &Sql,
    named: &ast::DataType,
    names: &mut dyn Resolver,
) -> Bound {
    boxed(operand, names).and_then(|value| {
        let to = data_type(named).map_err(|error| SqlError::at(operand, error.message))?;
        let or_null = matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast);
        let value = Box::new(rewrites::before_cast(operand, *value, named, &to)?);
        let cast = Expr::Cast { value, to: to.clone(), or_null };
        match (to, types::size(named)) {
            (DataType::Text, Some(length)) => call::named(
                operand,
                "LEFT",
                vec![cast, Expr::Literal(Value::Number(length.into()))],
            ),
            (DataType::Timestamp, Some(digits @ (0 | 3))) => {
                let unit = if digits == 0 { "SECOND" } else { "MILLISECOND" };
                call::named(operand, "DATE_TRUNC", vec![call::text(unit), cast])
            }
            (DataType::Timestamp, Some(1 | 2)) => Err(SqlError::unsupported(operand, named)),
            _ => Ok(cast),
        }
    })
}

fn case(
    operand: Option<&Sql>,
    conditions: &[ast::CaseWhen],
    otherwise: Option<&Sql>,
    names: &mut dyn Resolver,
) -> Bound {
    let operand = operand.map(|operand| boxed(operand, names)).transpose()?;
    let mut branches = Vec::new();
    for ast::CaseWhen { condition, result } in conditions {
        branches.push([bind(condition, names)?, bind(result, names)?]);
    }
    let otherwise = match otherwise {
        Some(otherwise) => boxed(otherwise, names)?,
        None => Box::new(Expr::Literal(Value::Null)),
    };
    Ok(Expr::Case { operand, branches, otherwise })
}

fn between([value, low, high]: [&Sql; 3], negated: bool, names: &mut dyn Resolver) -> Bound {
    if let Sql::Prefixed { prefix, value: low } = low
        && prefix.value.eq_ignore_ascii_case("SYMMETRIC")
    {
        return symmetric([value, low, high], names).map(|test| negate_if(negated, test));
    }
    let (value, low, high) = (boxed(value, names)?, boxed(low, names)?, boxed(high, names)?);
    Ok(negate_if(negated, Expr::Between { value, low, high }))
}

fn symmetric(nodes: [&Sql; 3], names: &mut dyn Resolver) -> Bound {
    call::named(nodes[0], "BETWEEN SYMMETRIC", call::operands(nodes, names)?)
}

fn among(value: &Sql, list: &[Sql], negated: bool, names: &mut dyn Resolver) -> Bound {
    if let Some(row) = rows::values(value) {
        return rows::among(value, row, list, names).map(|test| negate_if(negated, test));
    }
    let value = boxed(value, names)?;
    Ok(negate_if(negated, Expr::In { value, list: call::operands(list, names)? }))
}

/// `IS NULL`, or with `truth`, `IS TRUE` or `IS FALSE`. None of them is ever NULL.
fn is(value: &Sql, truth: Option<bool>, negated: bool, names: &mut dyn Resolver) -> Bound {
    let value = boxed(value, names)?;
    let test = match truth {
        None => Expr::IsNull(value),
        Some(truth) => {
            let right = Box::new(Expr::Literal(Value::Bool(truth)));
            let equal = Expr::Compare { operator: Comparison::Equal, left: value, right };
            Expr::Coalesce(vec![equal, Expr::Literal(Value::Bool(false))])
        }
    };
    Ok(negate_if(negated, test))
}

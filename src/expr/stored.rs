//! An expression as a stored plan holds it: a list of terms, each after its operands.
//!
//! The list is flat, so that reading it takes no recursion before its depth is known.

use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::function::{Call, Function};
use super::syntax::MAX_DEPTH;
use super::{
    Arithmetic, Collation, Comparison, DataType, Expr, Number, Script, ScriptCall, Shift,
    TimeReading, Value,
};
use crate::time::{Instant, Zone};

/// A level of SQL is at most two of these, and a path to a field adds a few.
const DEEPEST: usize = 3 * MAX_DEPTH;

/// A count is that of the operands.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Term {
    Column(usize),
    Null,
    Boolean(bool),
    /// The units are text, since not every reader of JSON keeps 38 digits.
    Decimal(String, u8),
    Double(f64),
    Text(String),
    Time(Instant),
    Json(String),
    Member,
    Arithmetic(Arithmetic),
    Compare(Comparison),
    Shift(Shift),
    And(usize),
    Or(usize),
    Not,
    IsNull,
    Between,
    In {
        list: usize,
    },
    Case {
        has_operand: bool,
        branches: usize,
    },
    Coalesce(usize),
    Cast {
        to: DataType,
        or_null: bool,
    },
    Call {
        function: String,
        arguments: usize,
        zone: Zone,
    },
    Collate(Collation),
    ReadTime(TimeReading),
    Watermark,
    Now,
    /// It has an operand for each parameter.
    Script(Script),
    /// Its one operand is the value of that aggregate.
    ScriptOutcome(Script),
}

impl Serialize for Expr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn list(expr: &Expr, terms: &mut Vec<Term>) {
            expr.for_each_operand(&mut |operand| list(operand, terms));
            terms.push(Term::of(expr));
        }
        let mut terms = Vec::new();
        list(self, &mut terms);
        terms.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut stack = Stack::default();
        for term in Vec::<Term>::deserialize(deserializer)? {
            stack.push(term).map_err(Error::custom)?;
        }
        let whole = stack.operands.pop().filter(|_| stack.operands.is_empty());
        whole.map(|(expr, _)| expr).ok_or_else(|| Error::custom("the terms are not one expression"))
    }
}

impl Term {
    fn of(expr: &Expr) -> Self {
        match expr {
            Expr::Column(column) => Self::Column(*column),
            Expr::Literal(Value::Null) => Self::Null,
            Expr::Literal(Value::Bool(truth)) => Self::Boolean(*truth),
            Expr::Literal(Value::Number(number)) => match number.exact() {
                Some((units, scale)) => Self::Decimal(units.to_string(), scale),
                None => Self::Double(number.to_f64()),
            },
            Expr::Literal(Value::Text(text)) => Self::Text(text.to_string()),
            Expr::Literal(Value::Time(time)) => Self::Time(*time),
            Expr::Literal(Value::Json(text)) => Self::Json(text.to_string()),
            Expr::Member { .. } => Self::Member,
            Expr::Arithmetic { operator, .. } => Self::Arithmetic(*operator),
            Expr::Compare { operator, .. } => Self::Compare(*operator),
            Expr::Shift { by, .. } => Self::Shift(*by),
            Expr::And(all) => Self::And(all.len()),
            Expr::Or(any) => Self::Or(any.len()),
            Expr::Not(_) => Self::Not,
            Expr::IsNull(_) => Self::IsNull,
            Expr::Between { .. } => Self::Between,
            Expr::In { list, .. } => Self::In { list: list.len() },
            Expr::Case { operand, branches, .. } => {
                Self::Case { has_operand: operand.is_some(), branches: branches.len() }
            }
            Expr::Coalesce(values) => Self::Coalesce(values.len()),
            Expr::Cast { to, or_null, .. } => Self::Cast { to: to.clone(), or_null: *or_null },
            Expr::Call(call) => Self::Call {
                function: call.name().to_owned(),
                arguments: call.arguments.len(),
                zone: call.zone().clone(),
            },
            Expr::Collate { collation, .. } => Self::Collate(collation.clone()),
            Expr::ReadTime { reading, .. } => Self::ReadTime((**reading).clone()),
            Expr::Watermark => Self::Watermark,
            Expr::Now => Self::Now,
            Expr::Script(call) if call.is_outcome => Self::ScriptOutcome(call.script.clone()),
            Expr::Script(call) => Self::Script(call.script.clone()),
        }
    }
}

#[derive(Default)]
struct Stack {
    /// Each with its depth.
    operands: Vec<(Expr, usize)>,
    /// Of those that the term at hand has taken.
    deepest: usize,
}

impl Stack {
    fn push(&mut self, term: Term) -> Result<(), String> {
        let expr = self.build(term)?;
        let depth = std::mem::take(&mut self.deepest) + 1;
        if depth > DEEPEST {
            return Err(format!("an expression is more than {DEEPEST} levels deep"));
        }
        self.operands.push((expr, depth));
        Ok(())
    }

    /// Operands come off last to first, and so each node's fields are listed in that order.
    fn build(&mut self, term: Term) -> Result<Expr, String> {
        let literal = |value: Option<Value<'static>>| {
            value.map(Expr::Literal).ok_or_else(|| "a constant is out of range".to_owned())
        };
        Ok(match term {
            Term::Column(column) => Expr::Column(column),
            Term::Null => Expr::Literal(Value::Null),
            Term::Boolean(truth) => Expr::Literal(Value::Bool(truth)),
            Term::Decimal(units, scale) => {
                let number = units.parse().ok().and_then(|it| Number::from_decimal(it, scale));
                literal(number.map(Value::Number))?
            }
            Term::Double(double) => literal(Number::from_f64(double).map(Value::Number))?,
            Term::Text(text) => Expr::Literal(Value::Text(text.into())),
            Term::Time(time) => literal(time.is_in_range().then_some(Value::Time(time)))?,
            Term::Json(text) => {
                serde_json::from_str::<IgnoredAny>(&text).map_err(|error| error.to_string())?;
                Expr::Literal(Value::from_json(text.trim_ascii()).into_owned())
            }
            Term::Member => Expr::Member { key: self.pop()?, of: self.pop()? },
            Term::Arithmetic(operator) => {
                Expr::Arithmetic { right: self.pop()?, left: self.pop()?, operator }
            }
            Term::Compare(operator) => {
                Expr::Compare { right: self.pop()?, left: self.pop()?, operator }
            }
            Term::Shift(by) => Expr::Shift { time: self.pop()?, by },
            Term::And(count) => Expr::And(self.pop_many(count)?),
            Term::Or(count) => Expr::Or(self.pop_many(count)?),
            Term::Not => Expr::Not(self.pop()?),
            Term::IsNull => Expr::IsNull(self.pop()?),
            Term::Between => {
                Expr::Between { high: self.pop()?, low: self.pop()?, value: self.pop()? }
            }
            Term::In { list } => Expr::In { list: self.pop_many(list)?, value: self.pop()? },
            Term::Case { has_operand, branches } => Expr::Case {
                otherwise: self.pop()?,
                branches: self.pop_branches(branches)?,
                operand: has_operand.then(|| self.pop()).transpose()?,
            },
            Term::Coalesce(count) => Expr::Coalesce(self.pop_many(count)?),
            Term::Cast { to, or_null } => Expr::Cast { value: self.pop()?, to, or_null },
            Term::Call { function, arguments, zone } => {
                call(&function, self.pop_many(arguments)?, zone)?
            }
            Term::Collate(collation) => Expr::Collate { value: self.pop()?, collation },
            Term::ReadTime(reading) => {
                Expr::ReadTime { near: self.pop()?, value: self.pop()?, reading: reading.into() }
            }
            Term::Watermark => Expr::Watermark,
            Term::Now => Expr::Now,
            Term::Script(script) => {
                let arguments = self.pop_many(script.parameters.len())?;
                Expr::Script(Box::new(ScriptCall { script, arguments, is_outcome: false }))
            }
            Term::ScriptOutcome(script) => {
                let arguments = self.pop_many(1)?;
                Expr::Script(Box::new(ScriptCall { script, arguments, is_outcome: true }))
            }
        })
    }

    fn pop(&mut self) -> Result<Box<Expr>, &'static str> {
        let (expr, depth) = self.operands.pop().ok_or("a term lacks an operand")?;
        self.deepest = self.deepest.max(depth);
        Ok(Box::new(expr))
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Expr>, &'static str> {
        let popped = (0..count).map(|_| self.pop().map(|expr| *expr));
        Ok(popped.collect::<Result<Vec<_>, _>>()?.into_iter().rev().collect())
    }

    fn pop_branches(&mut self, count: usize) -> Result<Vec<[Expr; 2]>, &'static str> {
        let mut parts = self.pop_many(count.saturating_mul(2))?.into_iter();
        Ok(std::iter::from_fn(|| Some([parts.next()?, parts.next()?])).collect())
    }
}

fn call(name: &str, arguments: Vec<Expr>, zone: Zone) -> Result<Expr, String> {
    let takes_them = |it: &&Function| (it.arity.0..=it.arity.1).contains(&arguments.len());
    let function = Function::named(name).filter(takes_them);
    let function =
        function.ok_or_else(|| format!("no function `{name:.64}` takes these arguments"))?;
    let call = Call::prepare(function, arguments, zone).map_err(|bad| format!("{name}: {bad}"))?;
    Ok(Expr::Call(Box::new(call)))
}

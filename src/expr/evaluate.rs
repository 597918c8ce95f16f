//! Computes an expression over a row. Operands are taken from the left, and only while needed.

use smallvec::SmallVec;

use super::{BadValue, Comparison, Expr, TimeReading, Value, operator};
use crate::time::{ClockTime, Timestamp, Watermark};

/// What an expression can see besides its row.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub watermark: Watermark,
    /// The event's append time.
    pub now: ClockTime,
    /// Whether the innermost operation that fails gives NULL, as after aggregation.
    pub bad_is_null: bool,
}

type Truth = Result<Option<bool>, BadValue>;

impl Expr {
    /// What becomes of a failure of this node.
    #[inline]
    fn settle<T: Default>(
        &self,
        result: Result<T, BadValue>,
        row: &[Value<'_>],
        scope: &Scope,
    ) -> Result<T, BadValue> {
        match result {
            Err(_) if scope.bad_is_null => Ok(T::default()),
            Err(bad) if bad.culprit().is_none() => Err(self.blame(bad, row, scope)),
            _ => result,
        }
    }

    /// Blames the operand that gave the value, or failing that, the whole node.
    #[cold]
    fn blame(&self, bad: BadValue, row: &[Value<'_>], scope: &Scope) -> BadValue {
        let (scope, mut culprit) = (Scope { bad_is_null: true, ..*scope }, None);
        self.for_each_operand(&mut |operand| {
            if culprit.is_none() && operand.eval(row, &scope).is_ok_and(|it| bad.is_about(&it)) {
                culprit = Some(operand.clone());
            }
        });
        bad.blaming(culprit.as_ref().unwrap_or(self))
    }

    #[inline]
    pub fn eval<'a>(&'a self, row: &'a [Value<'a>], scope: &Scope) -> Result<Value<'a>, BadValue> {
        match self {
            Self::Column(column) => Ok(row.get(*column).map_or(Value::Null, Value::borrowed)),
            Self::Literal(value) => Ok(value.borrowed()),
            _ => self.settle(self.compute(row, scope), row, scope),
        }
    }

    /// Becomes its value, if it reads nothing and does not fail.
    pub fn fold_constant(&mut self) {
        let reads = |part: &Self| matches!(part, Self::Column(_) | Self::Watermark | Self::Now);
        let now = ClockTime(Timestamp::EPOCH);
        let scope = Scope { watermark: Watermark::Unknown, now, bad_is_null: false };
        if !self.contains(&reads)
            && let Ok(value) = self.eval(&[], &scope).map(Value::into_owned)
        {
            *self = Self::Literal(value);
        }
    }

    /// The value of a column or a literal, which needs no copy.
    #[inline(always)]
    pub fn peek<'a>(&'a self, row: &'a [Value<'a>]) -> Option<&'a Value<'a>> {
        match self {
            Self::Column(column) => row.get(*column),
            Self::Literal(value) => Some(value),
            _ => None,
        }
    }

    /// Whether the value is true. NULL is not.
    #[inline]
    pub fn holds(&self, row: &[Value<'_>], scope: &Scope) -> Result<bool, BadValue> {
        Ok(self.truth(row, scope)? == Some(true))
    }

    #[inline]
    fn truth(&self, row: &[Value<'_>], scope: &Scope) -> Truth {
        if let Self::Compare { operator, left, right } = self
            && let (Some(left), Some(right)) = (left.peek(row), right.peek(row))
        {
            return self.settle(operator.apply(left, right), row, scope);
        }
        let truth = match self.peek(row) {
            Some(value) => value.to_bool(),
            None => self.eval(row, scope)?.to_bool(),
        };
        self.settle(truth, row, scope)
    }

    fn compute<'a>(&'a self, row: &'a [Value<'a>], scope: &Scope) -> Result<Value<'a>, BadValue> {
        let eval = |operand: &'a Self| operand.eval(row, scope);
        let logical = |truth: Truth| Ok(truth?.map_or(Value::Null, Value::Bool));
        match self {
            Self::Column(_) | Self::Literal(_) => eval(self),
            Self::Member { of, key } => match operator::member(eval(of)?, &eval(key)?) {
                Value::Null => match self.path() {
                    (root, names) if names.len() > 1 => Ok(operator::at_path(eval(root)?, &names)),
                    _ => Ok(Value::Null),
                },
                found => Ok(found),
            },
            Self::Arithmetic { operator, left, right } => {
                operator.apply(&eval(left)?, &eval(right)?)
            }
            Self::Compare { operator, left, right } => {
                logical(operator.apply_in(left.collation(), &eval(left)?, &eval(right)?))
            }
            Self::Shift { time, by } => by.apply(&eval(time)?),
            Self::And(all) => logical(decide(false, all.iter().map(|one| one.truth(row, scope)))),
            Self::Or(any) => logical(decide(true, any.iter().map(|one| one.truth(row, scope)))),
            Self::Not(operand) => {
                logical(operand.truth(row, scope).map(|truth| truth.map(|is| !is)))
            }
            Self::IsNull(operand) => eval(operand).map(|value| Value::Bool(value.is_null())),
            Self::Between { value, low, high } => {
                let (collation, value) = (value.collation(), eval(value)?);
                let bounds = [(Comparison::GreaterOrEqual, low), (Comparison::LessOrEqual, high)];
                let checks = bounds
                    .into_iter()
                    .map(|(test, bound)| test.apply_in(collation, &value, &eval(bound)?));
                logical(decide(false, checks))
            }
            Self::In { value, list } => {
                let value = eval(value)?;
                logical(decide(
                    true,
                    list.iter().map(|one| Comparison::Equal.apply(&value, &eval(one)?)),
                ))
            }
            Self::Case { operand, branches, otherwise } => {
                eval(choose(operand.as_deref(), branches, row, scope)?.unwrap_or(otherwise))
            }
            Self::Coalesce(list) => {
                let mut values = list.iter().map(eval);
                values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
            }
            Self::Cast { value, to, or_null } => match eval(value)?.cast(to) {
                Err(_) if *or_null => Ok(Value::Null),
                cast => cast,
            },
            Self::Call(call) => call.eval(row, scope),
            // Looking for an operand to blame would run the functions within it again.
            Self::Script(call) => call.eval(row, scope).map_err(|bad| bad.blaming(self)),
            Self::Collate { value, .. } => eval(value),
            Self::ReadTime { value, near, reading } => Ok(reading.read(eval(value)?, &eval(near)?)),
            Self::Watermark => Ok(scope.watermark.timestamp().map_or(Value::Null, Value::from)),
            Self::Now => Ok(scope.now.0.into()),
        }
    }

    /// What a chain of members by name starts from, and the names.
    pub fn path(&self) -> (&Self, SmallVec<[&str; 4]>) {
        let (mut root, mut names) = (self, SmallVec::new());
        while let Self::Member { of, key } = root
            && let Self::Literal(Value::Text(name)) = &**key
        {
            names.insert(0, &**name);
            root = of;
        }
        (root, names)
    }
}

impl TimeReading {
    fn read<'a>(&self, value: Value<'a>, near: &Value<'_>) -> Value<'a> {
        let is_date =
            matches!(&value, Value::Text(text) if text.len() == 10 && !text.contains(':'));
        let in_utc = (self.keeps_dates && is_date).then(|| self.format.in_utc());
        let time = value.read_instant(in_utc.as_ref().unwrap_or(&self.format));
        match (time, near) {
            (Some(time), Value::Time(near)) => Value::Time(time.nearest_to(Some(near.timestamp()))),
            _ => time.map_or(value, Value::Time),
        }
    }
}

/// Three-valued OR if `decisive` is true, AND if it is false.
pub(super) fn decide(decisive: bool, operands: impl Iterator<Item = Truth>) -> Truth {
    let mut outcome = Some(!decisive);
    for operand in operands {
        match operand? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => outcome = None,
        }
    }
    Ok(outcome)
}

/// The result of the first branch of a `CASE` that applies.
fn choose<'a>(
    operand: Option<&Expr>,
    branches: &'a [[Expr; 2]],
    row: &[Value<'_>],
    scope: &Scope,
) -> Result<Option<&'a Expr>, BadValue> {
    let operand = operand.map(|operand| operand.eval(row, scope)).transpose()?;
    for [when, then] in branches {
        let applies = match &operand {
            Some(operand) => Comparison::Equal.apply(operand, &when.eval(row, scope)?)?,
            None => when.truth(row, scope)?,
        };
        if applies == Some(true) {
            return Ok(Some(then));
        }
    }
    Ok(None)
}

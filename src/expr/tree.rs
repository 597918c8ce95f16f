//! An expression whose names are resolved to the columns of a row.

use serde::{Deserialize, Serialize};

use super::function::Call;
use super::{Arithmetic, Collation, Comparison, DataType, ScriptCall, Shift, Value};
use crate::time::TimeFormat;

/// No operand is ever copied into two places, so a tree is no larger than its text.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Column(usize),
    Literal(Value<'static>),
    /// `of.key` or `of[key]`
    Member {
        of: Box<Expr>,
        key: Box<Expr>,
    },
    Arithmetic {
        operator: Arithmetic,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    Compare {
        operator: Comparison,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    /// `time ± INTERVAL`
    Shift {
        time: Box<Expr>,
        by: Shift,
    },
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    Between {
        value: Box<Expr>,
        low: Box<Expr>,
        high: Box<Expr>,
    },
    In {
        value: Box<Expr>,
        list: Vec<Expr>,
    },
    /// Each branch is a condition, or with an `operand` a value to equal, and its result.
    Case {
        operand: Option<Box<Expr>>,
        branches: Vec<[Expr; 2]>,
        otherwise: Box<Expr>,
    },
    Coalesce(Vec<Expr>),
    Cast {
        value: Box<Expr>,
        to: DataType,
        or_null: bool,
    },
    Call(Box<Call>),
    Script(Box<ScriptCall>),
    /// The value as it is. Whatever compares it goes by the collation.
    Collate {
        value: Box<Expr>,
        collation: Collation,
    },
    /// The time that the value spells, or if it spells none, the value as it is.
    ReadTime {
        value: Box<Expr>,
        /// The time of the same event, which decides between the two instants of a repeated hour.
        near: Box<Expr>,
        reading: Box<TimeReading>,
    },
    /// `CURRENT_WATERMARK(…)`
    Watermark,
    /// `PROCTIME()`: the event's append time.
    Now,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeReading {
    pub format: TimeFormat,
    /// The calendar is asked of it, so a date with no time of day is that date in any zone.
    pub keeps_dates: bool,
}

/// The one list of each node's operands, for both kinds of borrow.
macro_rules! for_each_operand {
    ($node:expr, $visit:ident, $iter:ident) => {
        match $node {
            Expr::Column(_) | Expr::Literal(_) | Expr::Watermark | Expr::Now => {}
            Expr::Shift { time: value, .. }
            | Expr::Not(value)
            | Expr::IsNull(value)
            | Expr::Collate { value, .. }
            | Expr::Cast { value, .. } => $visit(value),
            Expr::Member { of: left, key: right }
            | Expr::ReadTime { value: left, near: right, .. }
            | Expr::Arithmetic { left, right, .. }
            | Expr::Compare { left, right, .. } => {
                $visit(left);
                $visit(right);
            }
            Expr::And(list) | Expr::Or(list) | Expr::Coalesce(list) => {
                list.$iter().for_each($visit)
            }
            Expr::Call(call) => call.arguments.$iter().for_each($visit),
            Expr::Script(call) => call.arguments.$iter().for_each($visit),
            Expr::Between { value, low, high } => {
                $visit(value);
                $visit(low);
                $visit(high);
            }
            Expr::In { value, list } => {
                $visit(value);
                list.$iter().for_each($visit);
            }
            Expr::Case { operand, branches, otherwise } => {
                operand.$iter().for_each(|operand| $visit(operand));
                branches.$iter().flatten().for_each(&mut *$visit);
                $visit(otherwise);
            }
        }
    };
}

impl Expr {
    /// The member `name` of this value.
    pub fn member(self, name: &str) -> Self {
        let key = Self::Literal(Value::Text(name.to_owned().into()));
        Self::Member { of: Box::new(self), key: Box::new(key) }
    }

    /// How its values order.
    #[inline]
    pub fn collation(&self) -> &Collation {
        match self {
            Self::Collate { collation, .. } => collation,
            _ => &Collation::Natural,
        }
    }

    /// Puts each of `columns` in the place of the column of its number.
    pub fn substitute(&mut self, columns: &[Self]) {
        match self {
            Self::Column(column) => {
                *self = columns.get(*column).cloned().unwrap_or(Self::Literal(Value::Null));
            }
            _ => self.for_each_operand_mut(&mut |operand| operand.substitute(columns)),
        }
    }

    pub fn for_each_operand(&self, visit: &mut dyn FnMut(&Self)) {
        for_each_operand!(self, visit, iter);
    }

    pub fn for_each_operand_mut(&mut self, visit: &mut dyn FnMut(&mut Self)) {
        for_each_operand!(self, visit, iter_mut);
    }

    pub fn visit_columns(&self, visit: &mut dyn FnMut(usize)) {
        match self {
            Self::Column(column) => visit(*column),
            _ => self.for_each_operand(&mut |operand| operand.visit_columns(visit)),
        }
    }

    /// Whether it or any part of it passes the test.
    pub fn contains(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        let mut is_found = test(self);
        self.for_each_operand(&mut |operand| is_found = is_found || operand.contains(test));
        is_found
    }

    pub fn uses_watermark(&self) -> bool {
        self.contains(&|part| matches!(part, Self::Watermark))
    }

    pub fn remap_columns(&mut self, remap: &mut dyn FnMut(usize) -> usize) {
        match self {
            Self::Column(column) => *column = remap(*column),
            _ => self.for_each_operand_mut(&mut |operand| operand.remap_columns(remap)),
        }
    }
}

//! The type of a value, where that is sure.

use super::Graph;
use crate::expr::{DataType, Expr, Returns, Value, ValueType};

impl Graph {
    /// The type that the value has unless it is NULL.
    pub fn type_of(&self, expr: &Expr) -> Option<ValueType> {
        let not_null = |value: &&Expr| **value != Expr::Literal(Value::Null);
        match expr {
            Expr::Column(variable) => self.variables[*variable].value_type,
            Expr::Literal(value) => value.value_type(),
            Expr::Cast { to, .. } => Some(to.value_type()),
            Expr::Shift { .. } | Expr::Watermark | Expr::Now => Some(ValueType::Timestamp),
            Expr::Arithmetic { .. } => Some(ValueType::Number),
            Expr::Compare { .. }
            | Expr::And(_)
            | Expr::Or(_)
            | Expr::Not(_)
            | Expr::IsNull(_)
            | Expr::Between { .. }
            | Expr::In { .. } => Some(ValueType::Boolean),
            Expr::Call(call) => match call.function().returns {
                Returns::Argument => self.common_type(call.arguments()),
                returns => returns.value_type(),
            },
            Expr::Script(call) => call.data_type().map(DataType::value_type),
            Expr::Coalesce(values) => self.common_type(values.iter().filter(not_null)),
            Expr::Case { branches, otherwise, .. } => {
                let results = branches.iter().map(|[_, result]| result).chain([&**otherwise]);
                self.common_type(results.filter(not_null))
            }
            Expr::Collate { value, .. } => self.type_of(value),
            Expr::Member { .. } | Expr::ReadTime { .. } => None,
        }
    }

    pub fn common_type<'a>(&self, values: impl IntoIterator<Item = &'a Expr>) -> Option<ValueType> {
        let mut types = values.into_iter().map(|value| self.type_of(value));
        types.next()?.filter(|first| types.all(|other| other == Some(*first)))
    }
}

//! One call of an aggregate function.

use serde::{Deserialize, Serialize};

use crate::expr::{DataType, Expr, Script, Value, ValueType, json};
use crate::plan::graph::{Graph, Layout, LostColumn};
use crate::plan::stored::is_default;
use crate::plan::typing::{Facts, Row};
use crate::plan::validate::{Invalid, ensure};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// None for `count(*)`, two for `min_by` and `max_by`, one or more for `count(distinct …)`.
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
    /// It takes each value once. Never set where that changes nothing, or for a count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_distinct: bool,
    /// That of [`AggregateFunction::Script`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub script: Option<Script>,
    /// A replacement added it to groups that were open, for which it is NULL. Only the last calls of a step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_added: bool,
}

/// They bound a result by what its group holds.
const MOST_SEPARATOR_BYTES: usize = 256;
const MOST_FRACTIONS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AggregateFunction {
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    StddevPop,
    StddevSamp,
    VarPop,
    VarSamp,
    FirstValue,
    LastValue,
    MinBy,
    MaxBy,
    /// The values, or the first `limit` of them, by event time, then arrival.
    ArrayAgg {
        limit: Option<u32>,
    },
    ApproxCountDistinct,
    ApproxPercentile {
        fraction: f64,
    },
    /// Of a constant separator, and the value.
    ListAgg,
    /// To keep NULL, its argument is an array of the one value.
    JsonArrayAgg {
        keeps_null: bool,
    },
    /// Of the value, and its name.
    JsonObjectAgg,
    Collect,
    /// Of a constant fraction or array of them, perhaps a frequency, and the value.
    Percentile,
    Corr,
    CovarPop,
    CovarSamp,
    /// A user's, of one value that holds all its arguments.
    Script,
}

impl AggregateFunction {
    /// `None` for a user's, and for one that gives a value of its first argument.
    pub(in crate::plan) fn returns(self) -> Option<ValueType> {
        match self {
            Self::Count
            | Self::CountDistinct
            | Self::Sum
            | Self::Avg
            | Self::StddevPop
            | Self::StddevSamp
            | Self::VarPop
            | Self::VarSamp
            | Self::Percentile
            | Self::Corr
            | Self::CovarPop
            | Self::CovarSamp
            | Self::ApproxCountDistinct
            | Self::ApproxPercentile { .. } => Some(ValueType::Number),
            Self::ArrayAgg { .. } | Self::JsonArrayAgg { .. } => Some(ValueType::Array),
            Self::JsonObjectAgg | Self::Collect => Some(ValueType::Object),
            Self::ListAgg => Some(ValueType::Text),
            Self::Min
            | Self::Max
            | Self::FirstValue
            | Self::LastValue
            | Self::MinBy
            | Self::MaxBy
            | Self::Script => None,
        }
    }
}

impl AggregateCall {
    pub fn new(function: AggregateFunction, arguments: Vec<Expr>) -> Self {
        Self {
            function,
            arguments,
            filter: None,
            is_distinct: false,
            script: None,
            is_added: false,
        }
    }

    /// The constant that leads the arguments of `listagg` and `percentile`.
    pub fn setting(&self) -> Option<&Value<'static>> {
        match (self.function, self.arguments.first()) {
            (
                AggregateFunction::ListAgg | AggregateFunction::Percentile,
                Some(Expr::Literal(it)),
            ) => Some(it),
            _ => None,
        }
    }

    /// The arguments that each row gives.
    pub fn values(&self) -> &[Expr] {
        &self.arguments[usize::from(self.setting().is_some())..]
    }

    /// If it lists its rows' values, repeats included: up to how many.
    pub fn listed_at_most(&self) -> Option<u64> {
        match self.function {
            _ if self.is_distinct => None,
            AggregateFunction::ArrayAgg { limit } => Some(limit.map_or(u64::MAX, u64::from)),
            AggregateFunction::ListAgg | AggregateFunction::JsonArrayAgg { .. } => Some(u64::MAX),
            _ => None,
        }
    }

    /// Whether it keeps an entry for each different value, and needs more of them than their number.
    pub fn keeps_each_value(&self) -> bool {
        use AggregateFunction::{Collect, JsonObjectAgg, Percentile};
        self.is_distinct || matches!(self.function, Collect | JsonObjectAgg | Percentile)
    }

    /// Whether the order in which rows arrived can show in its result.
    pub fn goes_by_arrival(&self) -> bool {
        use AggregateFunction as Function;
        matches!(
            self.function,
            Function::FirstValue
                | Function::LastValue
                | Function::MinBy
                | Function::MaxBy
                | Function::ArrayAgg { .. }
                | Function::ListAgg
                | Function::JsonArrayAgg { .. }
                | Function::JsonObjectAgg
                | Function::Script
        )
    }

    /// Whether its result can differ when its rows are taken as if they could change.
    pub fn would_show_retraction(&self) -> bool {
        use AggregateFunction::{ApproxCountDistinct, ApproxPercentile};
        self.goes_by_arrival()
            || matches!(self.function, ApproxCountDistinct | ApproxPercentile { .. })
    }

    pub(super) fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.arguments.iter().chain(&self.filter)
    }

    pub(super) fn value_type(&self, graph: &Graph) -> Option<ValueType> {
        if matches!(self.setting(), Some(Value::Json(_))) {
            return Some(ValueType::Array);
        } else if let Some(script) = &self.script {
            return script.returns.as_ref().map(DataType::value_type);
        }
        self.function.returns().or_else(|| graph.type_of(self.arguments.first()?))
    }

    pub(super) fn laid_out(&self, layout: &Layout) -> Result<Self, LostColumn> {
        Ok(Self {
            function: self.function,
            arguments: layout.exprs(&self.arguments)?,
            filter: layout.optional(self.filter.as_ref())?,
            is_distinct: self.is_distinct,
            script: self.script.clone(),
            is_added: self.is_added,
        })
    }

    pub(super) fn annotate(&mut self, row: Row) -> Facts {
        use AggregateFunction as Function;
        row.annotate_all(&mut self.filter);
        let mut arguments = Vec::from_iter(self.arguments.iter_mut().map(|it| row.operand(it)));
        if let Some(script) = &self.script {
            return Facts::of_type(script.returns.as_ref());
        }
        match (self.function, arguments.as_mut_slice()) {
            (Function::Min | Function::Max, [value]) => value.make_ordered(),
            (Function::MinBy | Function::MaxBy, [_, rank]) => {
                rank.unspell();
                rank.make_ordered();
            }
            (Function::CountDistinct | Function::ApproxCountDistinct, values) => {
                values.iter_mut().for_each(|value| value.make_key());
            }
            (Function::ListAgg, [_, value]) => {
                let is_text = value.facts.is_text;
                return Facts { is_text, ..value.facts.derived().detached() };
            }
            (Function::ArrayAgg { .. }, [value]) if self.is_distinct => value.make_key(),
            _ => {}
        }
        match (self.function.returns(), arguments.into_iter().next()) {
            (None, Some(value)) => value.facts.detached(),
            (Some(ValueType::Array | ValueType::Object), Some(value)) => {
                value.facts.derived().detached()
            }
            _ => Facts::default(),
        }
    }

    /// All but the columns that it reads.
    pub(in crate::plan) fn validate(&self) -> Result<(), Invalid> {
        use AggregateFunction as Function;
        let is_fraction = |value: &Value<'_>| matches!(value, Value::Number(it) if (0.0..=1.0).contains(&it.to_f64()));
        let are_fractions = |setting: &Value<'_>| match setting {
            Value::Json(all) => {
                (1..=MOST_FRACTIONS).contains(&json::elements(all).count())
                    && json::elements(all).all(|it| is_fraction(&Value::from_json(it)))
            }
            only => is_fraction(only),
        };
        let is_sound = match (self.function, self.arguments.len()) {
            (Function::ListAgg, count) => {
                count == 2
                    && matches!(self.setting(), Some(Value::Text(it)) if it.len() <= MOST_SEPARATOR_BYTES)
            }
            (Function::Percentile, count) => {
                (count == 2 || (count == 3 && !self.is_distinct))
                    && self.setting().is_some_and(are_fractions)
            }
            (
                Function::JsonObjectAgg | Function::Corr | Function::CovarPop | Function::CovarSamp,
                count,
            ) => count == 2,
            (function, _) if (function == Function::Script) != self.script.is_some() => false,
            (Function::Count, count) => count <= 1,
            (Function::CountDistinct, count) => count >= 1,
            (Function::MinBy | Function::MaxBy, count) => count == 2,
            (Function::ArrayAgg { limit: Some(0) }, _) => false,
            (Function::ApproxPercentile { fraction }, 1) => (0.0..=1.0).contains(&fraction),
            (_, count) => count == 1,
        };
        ensure(is_sound, "an aggregate has the wrong arguments")
    }
}

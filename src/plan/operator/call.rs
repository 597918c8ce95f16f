//! One call of an aggregate function.

use serde::{Deserialize, Serialize};

use crate::expr::{Expr, ValueType};
use crate::plan::graph::{Graph, Layout, LostColumn};
use crate::plan::typing::{Facts, Row};
use crate::plan::validate::{Invalid, ensure};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// None for `count(*)`, two for `min_by` and `max_by`, one or more for `count(distinct …)`.
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
}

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
}

impl AggregateFunction {
    /// `None` for one that gives a value of its first argument.
    fn returns(self) -> Option<ValueType> {
        match self {
            Self::Count
            | Self::CountDistinct
            | Self::Sum
            | Self::Avg
            | Self::StddevPop
            | Self::StddevSamp
            | Self::VarPop
            | Self::VarSamp
            | Self::ApproxCountDistinct
            | Self::ApproxPercentile { .. } => Some(ValueType::Number),
            Self::ArrayAgg { .. } => Some(ValueType::Array),
            Self::Min
            | Self::Max
            | Self::FirstValue
            | Self::LastValue
            | Self::MinBy
            | Self::MaxBy => None,
        }
    }
}

impl AggregateCall {
    pub(super) fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.arguments.iter().chain(&self.filter)
    }

    pub(super) fn value_type(&self, graph: &Graph) -> Option<ValueType> {
        self.function.returns().or_else(|| graph.type_of(self.arguments.first()?))
    }

    pub(super) fn laid_out(&self, layout: &Layout) -> Result<Self, LostColumn> {
        Ok(Self {
            function: self.function,
            arguments: layout.exprs(&self.arguments)?,
            filter: layout.optional(self.filter.as_ref())?,
        })
    }

    pub(super) fn annotate(&mut self, row: Row) -> Facts {
        use AggregateFunction as Function;
        row.annotate_all(&mut self.filter);
        let mut arguments = Vec::from_iter(self.arguments.iter_mut().map(|it| row.operand(it)));
        match (self.function, arguments.as_mut_slice()) {
            (Function::Min | Function::Max, [value]) => value.make_ordered(),
            (Function::MinBy | Function::MaxBy, [_, rank]) => {
                rank.unspell();
                rank.make_ordered();
            }
            (Function::CountDistinct | Function::ApproxCountDistinct, values) => {
                values.iter_mut().for_each(|value| value.make_key());
            }
            _ => {}
        }
        match (self.function.returns(), arguments.into_iter().next()) {
            (None, Some(value)) => value.facts.detached(),
            (Some(ValueType::Array), Some(value)) => value.facts.derived().detached(),
            _ => Facts::default(),
        }
    }

    /// All but the columns that it reads.
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        use AggregateFunction as Function;
        let is_sound = match (self.function, self.arguments.len()) {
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

//! Functions that users write in JavaScript.
//!
//! The whole of a function's code is the body of one JavaScript function, which runs anew for each
//! call in a frozen realm. So nothing that a call does can be seen by the next.

mod aggregate;
mod call;
mod crossing;
mod driver;
mod runaways;
mod running;
mod stateful;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::aggregate::Accumulator;
pub use self::call::ScriptCall;
pub use self::driver::Flaw;
pub use self::runaways::RunawayWatch;
pub use self::stateful::{Reaction, TimerChange};
use super::DataType;
use crate::unchecked::javascript::Source;

/// How a function is called. `scalar` gives a value for each row, and `aggregate` one for each
/// group. `process` keeps a state and timers for each key and gives rows. `watermark` keeps a state
/// for each partition and moves its watermark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FunctionKind {
    #[default]
    Scalar,
    Aggregate,
    Process,
    Watermark,
}

/// A parameter, or a column of a process function's rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    pub name: String,
    /// With none, values stay as they are.
    pub data_type: Option<DataType>,
}

/// All that a plan stores of a function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub kind: FunctionKind,
    pub parameters: Vec<Declared>,
    pub returns: Option<DataType>,
    pub columns: Vec<Declared>,
    pub code: String,
}

/// A function that can be called from any thread. Each thread compiles it when it first does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Definition", into = "Definition")]
pub struct Script(Arc<(Definition, Source)>);

impl From<Definition> for Script {
    fn from(definition: Definition) -> Self {
        let source = driver::source(&definition);
        Self(Arc::new((definition, source)))
    }
}

impl From<Script> for Definition {
    fn from(script: Script) -> Self {
        (*script).clone()
    }
}

impl std::ops::Deref for Script {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.0.0
    }
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl FunctionKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Aggregate => "aggregate",
            Self::Process => "process",
            Self::Watermark => "watermark",
        }
    }
}

//! Values, and the expressions that compute them from a row.

mod bad_value;
mod cast;
mod evaluate;
mod function;
pub mod json;
mod number;
mod operator;
mod script;
mod search;
mod stored;
pub mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod value;

pub use bad_value::BadValue;
pub use cast::DataType;
pub use evaluate::Scope;
pub use function::{Asked, Function, Reads, Returns, RowNames};
pub use number::{Number, Rounding};
pub use operator::{Arithmetic, Comparison, Shift};
pub use script::{
    Accumulator, Declared, Definition, Flaw, FunctionKind, Reaction, RunawayWatch, Script,
    ScriptCall, TimerChange,
};
pub use search::Search;
pub use tree::{Expr, TimeReading};
pub use value::{Collation, Value, ValueType, write_unsigned};

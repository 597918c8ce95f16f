//! Why an expression has no value for a row.

use std::fmt;

use super::Value;

/// One pointer wide, so that a `Result` costs little where nothing fails.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct BadValue(Box<Message>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
struct Message(String);

impl BadValue {
    #[cold]
    pub fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(Message(message.to_string())))
    }

    /// `wanted` has its article: "a number".
    #[cold]
    pub fn expected(wanted: impl fmt::Display, found: &Value<'_>) -> Self {
        Self::new(format_args!(
            "{} is not {wanted}; correct the event, or use TRY_CAST to read it as NULL",
            found.excerpt()
        ))
    }

    #[cold]
    pub fn overflow() -> Self {
        Self::new("the result is too large for a number; scale the values down")
    }
}

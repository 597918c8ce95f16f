//! Why an expression has no value for a row.

use std::fmt;

use super::{Expr, Value};

/// One pointer wide, so that a `Result` costs little where nothing fails.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(transparent)]
pub struct BadValue(Box<Cause>);

#[derive(Clone, Debug, Default, PartialEq, thiserror::Error)]
#[error("{message}")]
struct Cause {
    message: String,
    /// The excerpt of the value that did not fit.
    found: Option<String>,
    /// What gave that value, over the row that is at hand.
    culprit: Option<Expr>,
    is_missing_number: bool,
}

impl BadValue {
    #[cold]
    pub fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(Cause { message: message.to_string(), ..Cause::default() }))
    }

    /// `wanted` has its article: "a number".
    #[cold]
    pub fn expected(wanted: impl fmt::Display, found: &Value<'_>) -> Self {
        let found = found.excerpt();
        let message = format!(
            "{found} is not {wanted}; correct the event, or use TRY_CAST to read it as NULL"
        );
        Self(Box::new(Cause { message, found: Some(found), ..Cause::default() }))
    }

    #[cold]
    pub fn overflow() -> Self {
        Self::new("the result is too large for a number; scale the values down")
    }

    /// Ends a function that was given a missing marker for a number. The call then gives NULL.
    #[cold]
    pub(super) fn missing_number() -> Self {
        let message = "a number is missing".to_owned();
        Self(Box::new(Cause { message, is_missing_number: true, ..Cause::default() }))
    }

    pub(super) fn is_missing_number(&self) -> bool {
        self.0.is_missing_number
    }

    /// Puts the name of the function that failed before the message.
    #[cold]
    pub(super) fn within(mut self, function: &str) -> Self {
        self.0.message = format!("{function}: {}", self.0.message);
        self
    }

    pub(super) fn is_about(&self, value: &Value<'_>) -> bool {
        self.0.found.as_ref().is_some_and(|found| *found == value.excerpt())
    }

    pub fn culprit(&self) -> Option<&Expr> {
        self.0.culprit.as_ref()
    }

    /// The first to be blamed stays so, since it is the innermost.
    #[cold]
    pub fn blaming(mut self, expr: &Expr) -> Self {
        self.0.culprit.get_or_insert_with(|| expr.clone());
        self
    }

    /// For the row from which `columns` made the one that failed.
    #[cold]
    pub fn traced_through(mut self, columns: &[Expr]) -> Self {
        self.0.culprit.iter_mut().for_each(|culprit| culprit.substitute(columns));
        self
    }
}

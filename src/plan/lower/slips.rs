//! Objects to what the declared types show can only give NULL, or reject every event.

use sqlparser::ast::{self, Ident};

use super::Lowering;
use super::bounds::spelled_bound;
use crate::expr::syntax::SqlError;
use crate::expr::{DataType, Expr, ValueType};
use crate::plan::graph::Variable;
use crate::plan::sql::error_at;

impl Lowering<'_> {
    /// For an operand of `+`, `-`, `*`, `/` or `%`.
    pub(super) fn check_number(&mut self, syntax: &ast::Expr, value: &Expr) {
        if self.graph.type_of(value) == Some(ValueType::Timestamp) || self.is_date(value) {
            let message = "a timestamp is not a number: add an INTERVAL to it, as in ts + INTERVAL \
                           '1' SECOND, or use TIMESTAMPDIFF or UNIX_MILLIS";
            self.objections.push(SqlError::at(syntax, message).into());
        }
    }

    fn is_date(&self, value: &Expr) -> bool {
        let Expr::Column(variable) = value else { return false };
        let [(input, field)] = &self.graph.fields_behind(*variable)[..] else { return false };
        let mut declared = self.inputs[*input].declared.iter();
        declared.any(|column| column.name == *field && column.data_type == DataType::Date)
    }

    /// For the name that `variable` was found by, in rows that have no window.
    pub(super) fn check_no_bound(&mut self, name: &Ident, variable: Variable) {
        if name.quote_style.is_some() || spelled_bound(std::slice::from_ref(name), None).is_none() {
            return;
        }
        let fields = self.graph.fields_behind(variable);
        let is_undeclared = |(input, field): &(usize, String)| {
            field.eq_ignore_ascii_case(&name.value) && self.inputs[*input].lacks_column(field)
        };
        if !fields.is_empty() && fields.iter().all(is_undeclared) {
            let message = format!(
                "these rows have no window, and no column {0}: give them a window, as with TUMBLE, \
                 or write `{0}` in backticks for an event's own field",
                name.value
            );
            self.objections.push(error_at(name.span, message).into());
        }
    }
}

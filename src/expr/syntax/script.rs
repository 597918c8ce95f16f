//! Binds the call of a function that a user has defined.

use sqlparser::ast::{self, Expr as Sql};

use super::bind::Bound;
use super::call::{check_arity, operands, plain_arguments};
use super::{Resolver, SqlError};
use crate::expr::{Expr, FunctionKind, Script};

/// What a resolver knows of a name that no built-in function has.
pub enum Defined {
    Script(Script),
    /// It only looks through the expression, and takes any name.
    Perhaps,
    No,
}

/// `None` if there is no such function.
pub(super) fn bind(node: &Sql, call: &ast::Function, names: &mut dyn Resolver) -> Option<Bound> {
    let [ast::ObjectNamePart::Identifier(name)] = &call.name.0[..] else { return None };
    let script = match names.defined(&name.value.to_lowercase()) {
        Defined::Script(script) => script,
        Defined::Perhaps => {
            let arguments = operands(plain_arguments(call).unwrap_or_default(), names);
            return Some(arguments.map(Expr::Coalesce));
        }
        Defined::No => return None,
    };
    let place = match script.kind {
        FunctionKind::Scalar => return Some(scalar_call(node, call, &script, names)),
        FunctionKind::Aggregate => "in the select list, HAVING or ORDER BY, and not inside another",
        FunctionKind::Process => "in FROM, as in TABLE(f(TABLE t PARTITION BY k)), or in `process`",
        FunctionKind::Watermark => "in WATERMARK FOR, or in `watermark.generator`",
    };
    let kind = script.kind.word();
    Some(Err(SqlError::at(
        node,
        format!("the {kind} function `{name}` can be called only {place}"),
    )))
}

fn scalar_call(
    node: &Sql,
    call: &ast::Function,
    script: &Script,
    names: &mut dyn Resolver,
) -> Bound {
    let (name, count) = (&script.name, script.parameters.len());
    let refuse = |what| SqlError::unsupported(node, format_args!("{what} in a call of {name}"));
    let arguments = plain_arguments(call).map_err(refuse)?;
    check_arity(node, name, (count, count), arguments.len())?;
    Ok(script.call(operands(arguments, names)?))
}

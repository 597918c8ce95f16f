//! The call of a function within an expression.

use super::aggregate::unless_failed;
use super::crossing::Reader;
use super::{FunctionKind, Script};
use crate::expr::{BadValue, DataType, Expr, Scope, Value};
use crate::unchecked::javascript::Tokens;

/// That of a scalar function gives its value. That of an aggregate gives [what the aggregate takes of
/// the row](Script::admit).
#[derive(Clone, Debug, PartialEq)]
pub struct ScriptCall {
    pub script: Script,
    /// One for each parameter, and of its type.
    pub arguments: Vec<Expr>,
    /// Then its one argument is the aggregate's value: see [`Script::outcome`].
    pub is_outcome: bool,
}

fn cast_to(value: Expr, to: Option<&DataType>) -> Expr {
    match to {
        Some(to) => Expr::Cast { value: Box::new(value), to: to.clone(), or_null: false },
        None => value,
    }
}

impl Script {
    /// Casts each argument to the type of its parameter.
    pub fn typed(&self, arguments: Vec<Expr>) -> Vec<Expr> {
        let typed = arguments.into_iter().zip(&self.parameters);
        typed.map(|(value, parameter)| cast_to(value, parameter.data_type.as_ref())).collect()
    }

    pub fn call(&self, arguments: Vec<Expr>) -> Expr {
        Expr::Script(Box::new(ScriptCall {
            script: self.clone(),
            arguments: self.typed(arguments),
            is_outcome: false,
        }))
    }

    /// How a plan reads this aggregate's value, so that a call that threw is a bad value.
    pub fn outcome(&self, value: Expr) -> Expr {
        let (script, arguments) = (self.clone(), vec![value]);
        Expr::Script(Box::new(ScriptCall { script, arguments, is_outcome: true }))
    }
}

impl ScriptCall {
    /// The type of the expression's value, if it has one.
    pub fn data_type(&self) -> Option<&DataType> {
        match self.script.kind {
            FunctionKind::Scalar => self.script.returns.as_ref(),
            FunctionKind::Aggregate if self.is_outcome => self.script.returns.as_ref(),
            FunctionKind::Watermark => Some(&DataType::Timestamp),
            FunctionKind::Aggregate | FunctionKind::Process => None,
        }
    }

    pub(in crate::expr) fn eval<'a>(
        &'a self,
        row: &'a [Value<'a>],
        scope: &Scope,
    ) -> Result<Value<'a>, BadValue> {
        let Self { script, arguments, is_outcome } = self;
        if let (true, [value]) = (*is_outcome, &arguments[..]) {
            return unless_failed(value.eval(row, scope)?);
        }
        let values = arguments.iter().map(|argument| argument.eval(row, scope));
        if script.kind == FunctionKind::Aggregate {
            return script.admit(values.collect::<Result<_, _>>()?);
        }
        let mut tokens = Tokens::new();
        script.push_arguments(values, &mut tokens)?;
        Reader::of(script.run(&tokens)?).value(self.data_type()).map_err(|cause| script.bad(cause))
    }
}

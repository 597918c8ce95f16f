//! Calls of users' functions in a stream's settings.
//!
//! Stored settings must open whatever has been dropped since. So their own check takes any name that
//! is not built in, and the names are looked up when the stream is defined and by each query.

use sqlparser::ast;

use super::Faults;
use super::lower::is_built_in;
use super::spec::StreamSettings;
use super::timing::Parsed;
use crate::expr::syntax::{self, Defined, Resolver, SqlError};
use crate::expr::{Expr, Script};

/// Finds a user's function by its name in lower case.
pub type Functions<'a> = &'a dyn Fn(&str) -> Option<Script>;

const KEYED: &str = "a stream with a primary key is indexed and retained with no query, so its \
                     settings cannot call a user's function: call it in a query";

/// What stands for a call that can only be of a user's function, once its arguments are checked.
pub(super) fn any_call(
    node: &ast::Expr,
    names: &mut dyn Resolver,
) -> Result<Option<Expr>, SqlError> {
    let ast::Expr::Function(ast::Function { name, args, .. }) = node else { return Ok(None) };
    let ([ast::ObjectNamePart::Identifier(name)], ast::FunctionArguments::List(list)) =
        (&name.0[..], args)
    else {
        return Ok(None);
    };
    if is_built_in(&name.value.to_lowercase()) {
        return Ok(None);
    }
    for argument in &list.args {
        if let ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) = argument {
            syntax::bind(value, names)?;
        }
    }
    Ok(Some(Expr::Column(0)))
}

/// Finds the functions that do not exist, or cannot be called so.
pub(super) fn check(
    value: &ast::Expr,
    functions: Functions,
    is_keyed: bool,
) -> Result<(), SqlError> {
    struct Known<'a> {
        functions: Functions<'a>,
        is_keyed: bool,
    }

    impl Resolver for Known<'_> {
        fn intercept(&mut self, node: &ast::Expr) -> Result<Option<Expr>, SqlError> {
            match node {
                ast::Expr::Function(call) if self.is_keyed => {
                    let script = (self.functions)(
                        &call.name.to_string().trim_matches(['`', '"']).to_lowercase(),
                    );
                    script.map_or(Ok(None), |_| Err(SqlError::at(node, KEYED)))
                }
                _ => Ok(None),
            }
        }

        fn column(&mut self, _: &[ast::Ident]) -> Result<(Expr, usize), SqlError> {
            Ok((Expr::Column(0), 1))
        }

        fn defined(&mut self, name: &str) -> Defined {
            (self.functions)(name).map_or(Defined::No, Defined::Script)
        }
    }

    syntax::bind(value, &mut Known { functions, is_keyed }).map(drop)
}

impl StreamSettings {
    pub(crate) fn check_calls(&self, functions: Functions) -> Result<(), Faults> {
        let columns = self.columns.iter().flatten().enumerate();
        let mut texts =
            Vec::from_iter(columns.map(|(at, it)| (format!("columns[{at}].expr"), &it.expr)));
        texts.extend(self.time.iter().map(|time| ("time.expr".to_owned(), &time.expr)));
        if let Some(watermark) = &self.watermark {
            texts.push(("watermark.when".to_owned(), &watermark.when));
            texts.push(("watermark.at".to_owned(), &watermark.at));
        }
        let mut faults = Faults::default();
        for (path, text) in texts {
            if let Some(it) = text.as_ref().and_then(|text| Parsed::new(path, text, &mut faults)) {
                faults.take_sql(&it.path, check(&it.syntax, functions, self.primary_key.is_some()));
            }
        }
        faults.or(())
    }
}

//! A view's `WITH ('alert.when' = '…', …)`, which is the `alert` of its spec.

use sqlparser::parser::Parser;

use super::options::{self, TableOption};
use super::words::quoted_text;
use super::{Stop, parse_all};
use crate::expr::syntax::{self, MAX_DEPTH, SqlError};
use crate::plan::fault::suggest;
use crate::plan::spec::AlertSpec;

const WHEN: &str = "alert.when";
const FOR: &str = "alert.for";
const ABSENT: &str = "alert.absent";
const RESOLVE_AFTER: &str = "alert.resolve-after";
const BY: &str = "alert.by";

/// From after `WITH`.
pub(super) fn parse(parser: &mut Parser<'_>) -> Result<AlertSpec, Stop> {
    let mut alert = AlertSpec::default();
    for option in options::parse(parser)? {
        let value = Some(option.value.clone());
        match option.name.as_str() {
            WHEN => alert.when = value,
            FOR => alert.lasting = value,
            ABSENT => alert.absent = value,
            RESOLVE_AFTER => alert.resolve_after = value,
            BY => alert.by = Some(key_parts(&option)?),
            name => {
                let advice = suggest(name, &[WHEN, FOR, ABSENT, RESOLVE_AFTER, BY]);
                return Err(option.fault(format!("is no option of a view: {advice}")).into());
            }
        }
    }
    Ok(alert)
}

/// Expressions with commas between, or none.
fn key_parts(option: &TableOption) -> Result<Vec<String>, SqlError> {
    if option.value.trim().is_empty() {
        return Ok(Vec::new());
    }
    let parts = syntax::tokenize(&option.value, MAX_DEPTH).and_then(|tokens| {
        parse_all(tokens, |parser| Ok(parser.parse_comma_separated(Parser::parse_expr)?))
    });
    let parts = parts.map_err(|error| option.fault(format!("is wrong: {}", error.message)))?;
    Ok(parts.iter().map(ToString::to_string).collect())
}

/// With a space before it.
pub(super) fn clause(alert: &AlertSpec) -> String {
    let by = alert.by.as_ref().map(|parts| parts.join(", "));
    let options = [
        (WHEN, &alert.when),
        (FOR, &alert.lasting),
        (ABSENT, &alert.absent),
        (RESOLVE_AFTER, &alert.resolve_after),
        (BY, &by),
    ];
    let given = options.into_iter().filter_map(|(name, value)| {
        Some(format!("{} = {}", quoted_text(name), quoted_text(value.as_ref()?)))
    });
    format!(" WITH ({})", Vec::from_iter(given).join(", "))
}

//! The text of the SQL form: a query, or a script of statements.

mod alert;
mod connector;
mod elements;
mod explain;
mod function;
mod hints;
mod insert;
mod options;
mod pattern;
mod script;
mod session;
mod show;
mod statement;
mod table;
mod types;
mod words;

use sqlparser::ast;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

pub use connector::TableConnector;
pub use explain::{Explanation, explain};
pub use function::{CreateFunction, function_definition};
pub(super) use hints::Hints;
pub use insert::{Insert, InsertPlan, output_columns};
pub(super) use pattern::{AfterMatch, Quantified, Recognition};
pub use script::{parse_placed, parse_script};
pub use show::{
    Listed, Listing, NameFilter, Show, describe_table, describe_view, function_names,
    table_definition, view_definition,
};
pub use statement::{ScriptQuery, Statement};
pub use table::{AlterTable, CreateTable, Table};
pub use types::{ColumnType, Within};

use crate::expr::syntax::{self, Dialect, MAX_DEPTH, SqlError};

pub(super) fn error_at(span: Span, message: impl Into<String>) -> SqlError {
    SqlError::new(span.start, message.into())
}

/// Why a parse stopped: sqlparser's errors still need their place read from their text.
enum Stop {
    Parser(ParserError),
    Refused(SqlError),
}

impl From<ParserError> for Stop {
    fn from(error: ParserError) -> Self {
        Self::Parser(error)
    }
}

impl From<SqlError> for Stop {
    fn from(error: SqlError) -> Self {
        Self::Refused(error)
    }
}

/// Parses all of `tokens` as one thing.
fn parse_all<T>(
    tokens: Vec<TokenWithSpan>,
    parse: impl FnOnce(&mut Parser<'_>) -> Result<T, Stop>,
) -> Result<T, SqlError> {
    let (tokens, _) = pattern::lift(tokens)?;
    let dialect = Dialect::for_tokens(&tokens);
    let mut parser = dialect.parser(tokens);
    let parsed = parse(&mut parser).and_then(|parsed| match parser.peek_token() {
        end if end.token == Token::EOF => Ok(parsed),
        extra => Ok(parser.expected("the end", extra)?),
    });
    parsed.map_err(|stop| match stop {
        Stop::Parser(error) => dialect.explain(error, &parser),
        Stop::Refused(error) => error,
    })
}

pub(super) fn parse_query(
    text: &str,
) -> Result<(Box<ast::Query>, Hints, Vec<Recognition>), SqlError> {
    let tokens = syntax::tokenize(text, MAX_DEPTH)?;
    let hints = Hints::read(&tokens)?;
    let (tokens, patterns) = pattern::lift(tokens)?;
    let query = parse_all(tokens, |parser| {
        let query = parser.parse_query()?;
        while parser.consume_token(&Token::SemiColon) {}
        Ok(query)
    })?;
    Ok((query, hints, patterns))
}

/// One entry of `order_by`.
pub(super) fn parse_sort_key(text: &str) -> Result<ast::OrderByExpr, SqlError> {
    parse_all(syntax::tokenize(text, MAX_DEPTH)?, |parser| Ok(parser.parse_order_by_expr()?))
}

pub(super) fn parse_type(text: &str) -> Result<ColumnType, SqlError> {
    parse_all(syntax::tokenize(text, MAX_DEPTH)?, types::column_type)
}

/// Checks the name of a stream or a query.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_valid = name.len() <= 128
        && name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|next| next.is_ascii_alphanumeric() || matches!(next, '_' | '.' | '-'));
    let shown: String = name.chars().take(130).collect();
    is_valid.then_some(()).ok_or_else(|| {
        format!("`{shown}` is no valid name: use a letter or `_`, then up to 127 letters, digits, `_`, `.` or `-`")
    })
}

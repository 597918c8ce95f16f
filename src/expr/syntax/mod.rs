//! From SQL text to an [`Expr`](super::Expr): guard, parse with sqlparser, then bind names.

mod bind;
pub(super) mod call;
mod cast_types;
mod depth;
mod dialect;
mod error;
mod forms;
mod json;
mod literal;
mod missing;
mod refusal;
mod rewrites;
mod rows;
mod script;
mod types;
mod versioned;

use sqlparser::ast;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

pub use bind::{Resolver, bind};
pub use call::{function_names, objection};
pub use dialect::{Dialect, table_argument};
pub use error::{SqlError, nearest};
pub use literal::{interval, signed_interval};
pub use script::Defined;
pub use types::data_type;
pub use versioned::VersionedTable;

/// The default depth limit. Up to it, whatever walks a tree fits a 2 MB stack.
pub const MAX_DEPTH: usize = 256;
/// Bounds the memory of the tokens, which is many times that of the text.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// The tokens of a text, space and comments included, unless it is too long or too deep to parse.
pub fn tokenize(text: &str, max_depth: usize) -> Result<Vec<TokenWithSpan>, SqlError> {
    if text.len() > MAX_TEXT_BYTES {
        let message = format!("the SQL is longer than {MAX_TEXT_BYTES} bytes; split it up");
        return Err(SqlError { message, line: 1, column: 1 });
    }
    let tokens = Tokenizer::new(&Dialect::for_tokens(&[]), text)
        .tokenize_with_location()
        .map_err(|error| refusal::unreadable(&error))?;
    depth::check(&tokens, max_depth)?;
    Ok(tokens)
}

pub fn parse_expression(text: &str) -> Result<ast::Expr, SqlError> {
    parse_expression_within(text, MAX_DEPTH)
}

pub fn parse_expression_within(text: &str, max_depth: usize) -> Result<ast::Expr, SqlError> {
    let tokens = tokenize(text, max_depth)?;
    let dialect = Dialect::for_tokens(&tokens);
    let mut parser = dialect.parser(tokens);
    let parsed = parser.parse_expr().and_then(|expression| match parser.peek_token() {
        end if end.token == Token::EOF => Ok(expression),
        extra => parser.expected("the end of the expression", extra),
    });
    parsed.map_err(|error| dialect.explain(error, &parser))
}

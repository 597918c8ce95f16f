//! Splits a script into statements and reads each.

use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::{Hints, ScriptQuery, Statement, Stop, check_name, error_at, parse_all, table};
use crate::expr::syntax::{self, MAX_DEPTH, SqlError};
use crate::plan::{Fault, Faults};

const MOST_STATEMENTS: usize = 1000;

/// Finds the syntax errors of all statements. A query's names are checked when it is compiled,
/// since they may rest on the statements before it.
pub fn parse_script(text: &str) -> Result<Vec<Statement>, Faults> {
    let tokens = syntax::tokenize(text, MAX_DEPTH).map_err(Fault::from)?;
    let is_space = |token: &TokenWithSpan| matches!(token.token, Token::Whitespace(_));
    let (mut faults, mut statements) = (Faults::default(), Vec::new());
    let mut script = Script { rest: text, at: Location::new(1, 1) };
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        if tokens.iter().all(is_space) {
            faults.take_sql("sql", Hints::read(tokens).and_then(|hints| hints.refuse_unused()));
        } else if statements.len() == MOST_STATEMENTS {
            faults
                .add("sql", format!("a script has at most {MOST_STATEMENTS} statements: split it"));
        } else {
            statements.extend(faults.take_sql("sql", script.statement(tokens)));
        }
    }
    if statements.is_empty() && faults.0.is_empty() {
        faults.add("sql", "is empty: give a statement, such as SELECT * FROM clicks");
    }
    faults.or(statements)
}

/// The text that is still to come, and where it starts.
struct Script<'a> {
    rest: &'a str,
    at: Location,
}

impl<'a> Script<'a> {
    /// Moves on to `place`, and gives the text on the way.
    fn advance(&mut self, place: Location) -> &'a str {
        let mut length = 0;
        for character in self.rest.chars() {
            if self.at >= place {
                break;
            }
            length += character.len_utf8();
            self.at = match character {
                '\n' => Location::new(self.at.line + 1, 1),
                _ => Location::new(self.at.line, self.at.column + 1),
            };
        }
        let (passed, rest) = self.rest.split_at(length);
        self.rest = rest;
        passed
    }

    fn statement(&mut self, tokens: &[TokenWithSpan]) -> Result<Statement, SqlError> {
        let end = tokens.last().map_or(self.at, |last| last.span.end);
        let statement = parse_all(tokens.to_vec(), |parser| self.parse(parser, end))?;
        // The hints of a query are read with it. No others apply to anything.
        let query_start = match &statement {
            Statement::CreateView { query, .. }
            | Statement::Select(query)
            | Statement::Explain(query) => Location::new(query.line, query.column),
            _ => end,
        };
        Hints::read(&tokens[..tokens.partition_point(|token| token.span.start < query_start)])?
            .refuse_unused()?;
        Ok(statement)
    }

    fn parse(&mut self, parser: &mut Parser<'_>, end: Location) -> Result<Statement, Stop> {
        use Keyword::{
            AS, CREATE, DROP, EXISTS, EXPLAIN, FOR, IF, NOT, OR, PLAN, REPLACE, SELECT, TABLE,
            VIEW, WITH,
        };
        let first = parser.peek_token();
        let or_replace = parser.parse_keywords(&[CREATE, OR, REPLACE, VIEW]);
        Ok(if or_replace || parser.parse_keywords(&[CREATE, VIEW]) {
            let if_not_exists = !or_replace && parser.parse_keywords(&[IF, NOT, EXISTS]);
            let name = name(parser)?;
            parser.expect_keyword_is(AS)?;
            Statement::CreateView {
                name,
                query: self.query(parser, end)?,
                or_replace,
                if_not_exists,
            }
        } else if parser.parse_keywords(&[CREATE, TABLE]) {
            let if_not_exists = parser.parse_keywords(&[IF, NOT, EXISTS]);
            let name = name(parser)?;
            if name.starts_with("queries.") {
                return Err(
                    error_at(first.span, "a stream's name cannot start with `queries.`").into()
                );
            }
            let settings = Box::new(table::table_settings(parser)?);
            settings.check().map_err(|faults| error_at(first.span, faults.to_string()))?;
            Statement::CreateTable { name, settings, if_not_exists }
        } else if parser.parse_keywords(&[DROP, TABLE]) {
            Statement::DropTable {
                if_exists: parser.parse_keywords(&[IF, EXISTS]),
                name: name(parser)?,
            }
        } else if parser.parse_keywords(&[DROP, VIEW]) {
            Statement::DropView {
                if_exists: parser.parse_keywords(&[IF, EXISTS]),
                name: name(parser)?,
            }
        } else if parser.parse_keywords(&[EXPLAIN, PLAN, FOR]) || parser.parse_keyword(EXPLAIN) {
            Statement::Explain(self.query(parser, end)?)
        } else if parser.peek_one_of_keywords(&[SELECT, WITH]).is_some()
            || first.token == Token::LParen
        {
            Statement::Select(self.query(parser, end)?)
        } else {
            let message = format!(
                "a statement that starts `{} {}` is not supported: use CREATE TABLE, CREATE VIEW, \
                 DROP TABLE, DROP VIEW, SELECT or EXPLAIN",
                first.token,
                parser.peek_nth_token_ref(1).token,
            );
            return Err(error_at(first.span, message).into());
        })
    }

    fn query(&mut self, parser: &mut Parser<'_>, end: Location) -> Result<ScriptQuery, Stop> {
        let start = parser.peek_token_ref().span.start;
        parser.parse_query()?;
        self.advance(start);
        let sql = self.advance(end).trim_end().to_owned();
        Ok(ScriptQuery { sql, line: start.line, column: start.column })
    }
}

fn name(parser: &mut Parser<'_>) -> Result<String, Stop> {
    let ident = parser.parse_identifier()?;
    let mut name = ident.value;
    while parser.consume_token(&Token::Period) {
        name.push('.');
        name.push_str(&parser.parse_identifier()?.value);
    }
    check_name(&name).map_err(|message| error_at(ident.span, message))?;
    Ok(name)
}

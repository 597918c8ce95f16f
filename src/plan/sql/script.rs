//! Splits a script into statements and reads each.

use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::session::Session;
use super::words::{is_word, name, names, take_comment, take_word, text};
use super::{
    AlterTable, CreateTable, Hints, Insert, ScriptQuery, Show, Statement, Stop, error_at, parse_all,
};
use crate::expr::syntax::{self, MAX_DEPTH, SqlError};
use crate::plan::spec::ColumnSpec;
use crate::plan::{Fault, Faults};

const MOST_STATEMENTS: usize = 1000;
/// The words after its first that can be a part of a statement's name.
const NAMING_WORDS: &str = "TEMPORARY SYSTEM MATERIALIZED OR REPLACE ALTER TABLE VIEW FUNCTION \
    CATALOG DATABASE SCHEMA MODEL MODULE MODULES JAR INDEX PLAN FROM INTO AND EXECUTE";

/// Finds the syntax errors of all statements. A query's names are checked when it is compiled,
/// since they may rest on the statements before it.
pub fn parse_script(text: &str) -> Result<Vec<Statement>, Faults> {
    let statements = parse_placed(text)?;
    if statements.is_empty() {
        return Err(
            Fault::new("sql", "is empty: give a statement, such as SELECT * FROM clicks").into()
        );
    }
    Ok(statements.into_iter().map(|(_, statement)| statement).collect())
}

/// The same, with where each begins. There may be none.
pub fn parse_placed(text: &str) -> Result<Vec<(Location, Statement)>, Faults> {
    let tokens = syntax::tokenize(text, MAX_DEPTH)?;
    let is_space = |token: &TokenWithSpan| matches!(token.token, Token::Whitespace(_));
    let (mut faults, mut statements, mut count) = (Faults::default(), Vec::new(), 0);
    let mut script = Script::new(text);
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        if tokens.iter().all(is_space) {
            faults.take_sql("sql", Hints::read(tokens).and_then(|hints| hints.refuse_unused()));
        } else if count == MOST_STATEMENTS {
            faults
                .add("sql", format!("a script has at most {MOST_STATEMENTS} statements: split it"));
        } else {
            count += 1;
            let at = tokens.iter().find(|it| !is_space(it)).map(|first| first.span.start);
            statements.extend(at.zip(faults.take_sql("sql", script.statement(tokens)).flatten()));
        }
    }
    if let Some((at, _)) = script.set {
        faults.push(SqlError::new(at, "this statement set has no end: close it with END").into());
    }
    faults.or(statements)
}

pub(super) struct Script<'a> {
    /// The text that is still to come, and where it starts.
    rest: &'a str,
    at: Location,
    /// Where the present statement ends, and where its query begins if it has one.
    end: Location,
    query_start: Option<Location>,
    session: Session,
    /// The statement set that is open, and where it began.
    set: Option<(Location, Vec<Insert>)>,
}

impl<'a> Script<'a> {
    fn new(rest: &'a str) -> Self {
        let at = Location::new(1, 1);
        Self { rest, at, end: at, query_start: None, session: Session::default(), set: None }
    }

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

    /// Nothing while a statement set is open.
    fn statement(&mut self, tokens: &[TokenWithSpan]) -> Result<Option<Statement>, SqlError> {
        (self.end, self.query_start) = (tokens.last().map_or(self.at, |it| it.span.end), None);
        let statement = parse_all(tokens.to_vec(), |parser| self.parse_or_collect(parser))?;
        // The hints of a query are read with it. No others apply to anything.
        let query_start = self.query_start.unwrap_or(self.end);
        Hints::read(&tokens[..tokens.partition_point(|token| token.span.start < query_start)])?
            .refuse_unused()?;
        Ok(statement)
    }

    fn parse_or_collect(&mut self, parser: &mut Parser<'_>) -> Result<Option<Statement>, Stop> {
        let begins = ["BEGIN STATEMENT SET", "EXECUTE STATEMENT SET BEGIN", "STATEMENT SET BEGIN"];
        let at = parser.peek_token_ref().span.start;
        if self.set.is_none() && begins.iter().any(|words| take_word(parser, words)) {
            self.set = Some((at, Vec::new()));
        }
        let span = parser.peek_token_ref().span;
        if self.set.is_none() {
            return self.parse(parser).map(Some);
        } else if parser.peek_token_ref().token == Token::EOF {
            return Ok(None);
        } else if take_word(parser, "END") {
            let inserts = self.set.take().map(|(_, inserts)| inserts);
            return Ok(inserts.filter(|all| !all.is_empty()).map(Statement::Insert));
        }
        let (Statement::Insert(more), Some((_, inserts))) = (self.parse(parser)?, &mut self.set)
        else {
            let message = "a statement set holds only INSERT INTO … SELECT: put this after its END";
            return Err(error_at(span, message).into());
        };
        inserts.extend(more);
        Ok(None)
    }

    fn parse(&mut self, parser: &mut Parser<'_>) -> Result<Statement, Stop> {
        if let Some(statement) = super::function::parse(parser) {
            return statement;
        }
        let first = parser.peek_token();
        // With no session to end, a temporary table or view is one like any other.
        let mut begins = |verb: &str, object: &str| {
            let is_temporary = take_word(parser, &format!("{verb} TEMPORARY {object}"));
            (is_temporary || take_word(parser, &format!("{verb} {object}"))).then_some(is_temporary)
        };
        Ok(if let Some(is_temporary) = begins("CREATE OR REPLACE", "VIEW") {
            self.view(parser, true, is_temporary)?
        } else if let Some(is_temporary) = begins("CREATE", "VIEW") {
            self.view(parser, false, is_temporary)?
        } else if let Some(is_temporary) = begins("CREATE", "TABLE") {
            Statement::CreateTable(Box::new(CreateTable::parse(self, parser, is_temporary)?))
        } else if begins("DROP", "TABLE").is_some() {
            Statement::DropTable { if_exists: take_word(parser, "IF EXISTS"), name: name(parser)? }
        } else if begins("DROP", "VIEW").is_some() {
            Statement::DropView { if_exists: take_word(parser, "IF EXISTS"), name: name(parser)? }
        } else if take_word(parser, "ALTER TABLE") {
            Statement::AlterTable(Box::new(AlterTable::parse(self, parser)?))
        } else if take_word(parser, "EXECUTE INSERT") || take_word(parser, "INSERT") {
            self.insert(parser)?
        } else if take_word(parser, "STOP JOB") {
            Statement::StopJob(text(parser)?)
        } else if take_word(parser, "EXPLAIN PLAN FOR") || take_word(parser, "EXPLAIN") {
            self.explain(parser)?
        } else if take_word(parser, "SHOW") {
            Statement::Show(Show::parse(parser)?)
        } else if take_word(parser, "DESCRIBE") || take_word(parser, "DESC") {
            Statement::Show(Show::parse_describe(parser)?)
        } else if take_word(parser, "SET") {
            self.session.set(parser)?
        } else if take_word(parser, "RESET") {
            self.session.reset(parser)?
        } else if starts_query(&first.token) {
            Statement::Select(self.query(parser)?)
        } else {
            let remedy = "docs/statements.md lists the statements that are";
            return Err(unsupported(parser, "", remedy).into());
        })
    }

    fn view(
        &mut self,
        parser: &mut Parser<'_>,
        or_replace: bool,
        is_temporary: bool,
    ) -> Result<Statement, Stop> {
        let if_not_exists = !or_replace && take_word(parser, "IF NOT EXISTS");
        let name = name(parser)?;
        let has_columns = parser.peek_token_ref().token == Token::LParen;
        let columns = has_columns.then(|| names(parser)).transpose()?;
        let comment = take_comment(parser)?;
        let alert = take_word(parser, "WITH").then(|| super::alert::parse(parser)).transpose()?;
        parser.expect_keyword_is(sqlparser::keywords::Keyword::AS)?;
        let mut query = self.query(parser)?;
        let named = |name: ast::Ident| ColumnSpec { name: Some(name.value), ..Default::default() };
        query.rest.columns = columns.map(|columns| columns.into_iter().map(named).collect());
        (query.rest.comment, query.rest.alert) = (comment, alert);
        Ok(Statement::CreateView { name, query, or_replace, if_not_exists, is_temporary })
    }

    /// From after `INSERT`.
    fn insert(&mut self, parser: &mut Parser<'_>) -> Result<Statement, Stop> {
        if !take_word(parser, "INTO") {
            return Err(unsupported(parser, "INSERT ", "write INSERT INTO").into());
        }
        let (at, table) = (parser.peek_token_ref().span.start, name(parser)?);
        let [first, second] = parser.peek_tokens();
        if is_word(&first, "PARTITION") {
            return Err(unsupported(parser, "INSERT … ", "select its values as columns").into());
        }
        let has_columns = first == Token::LParen && !starts_query(&second);
        let columns = has_columns.then(|| names(parser)).transpose()?;
        if !take_word(parser, "VALUES") {
            let rows = self.query(parser)?;
            return Ok(Statement::Insert(vec![Insert { table, at, columns, rows }]));
        }
        let rows = parser.parse_values(false, false)?.rows.into_iter().map(|row| row.content);
        let insert = Insert { table, at, columns, rows: rows.collect() };
        Ok(Statement::InsertValues { insert, timezone: self.session.spec().timezone })
    }

    fn explain(&mut self, parser: &mut Parser<'_>) -> Result<Statement, Stop> {
        let (span, remedy) =
            (parser.peek_token_ref().span, "explain a SELECT, or one INSERT of it");
        if starts_query(&parser.peek_token_ref().token) {
            return Ok(Statement::Explain(self.query(parser)?));
        } else if !take_word(parser, "INSERT") {
            return Err(unsupported(parser, "EXPLAIN ", remedy).into());
        }
        match self.insert(parser)? {
            Statement::Insert(mut only) if only.len() == 1 => {
                Ok(Statement::ExplainInsert(only.remove(0)))
            }
            _ => Err(error_at(span, format!("VALUES has no plan: {remedy}")).into()),
        }
    }

    /// The rest of the statement.
    pub(super) fn query(&mut self, parser: &mut Parser<'_>) -> Result<ScriptQuery, Stop> {
        let start = parser.peek_token_ref().span.start;
        parser.parse_query()?;
        self.query_start = Some(start);
        self.advance(start);
        let (sql, rest) = (self.advance(self.end).trim_end().to_owned(), self.session.spec());
        Ok(ScriptQuery { sql, line: start.line, column: start.column, rest: Box::new(rest) })
    }

    /// With its text as it was written.
    pub(super) fn expression(
        &mut self,
        parser: &mut Parser<'_>,
    ) -> Result<(ast::Expr, String), Stop> {
        let start = parser.peek_token_ref().span.start;
        let syntax = parser.parse_expr()?;
        let mut taken = (0..parser.index()).rev().map(|index| parser.token_at(index));
        let last = taken.find(|it| !matches!(it.token, Token::Whitespace(_) | Token::EOF));
        self.advance(start);
        Ok((syntax, self.advance(last.map_or(start, |last| last.span.end)).to_owned()))
    }
}

fn starts_query(token: &Token) -> bool {
    *token == Token::LParen || ["SELECT", "WITH", "VALUES"].iter().any(|it| is_word(token, it))
}

/// Refuses what comes next by its first words, which follow `begun`.
pub(super) fn unsupported(parser: &Parser<'_>, begun: &str, remedy: &str) -> SqlError {
    let first = parser.peek_token_ref();
    let Token::Word(word) = &first.token else {
        let at = if first.token == Token::EOF { parser.get_current_token() } else { first };
        let what = if begun.is_empty() { "a statement" } else { begun.trim_end() };
        return error_at(at.span, format!("{what} needs a keyword here: {remedy}"));
    };
    let more = (1..5).map_while(|place| {
        NAMING_WORDS.split(' ').find(|it| is_word(&parser.peek_nth_token_ref(place).token, it))
    });
    let word = String::from_iter(word.value.chars().take(64)).to_uppercase();
    let words = Vec::from_iter(std::iter::once(word.as_str()).chain(more)).join(" ");
    error_at(first.span, format!("{begun}{words} is not supported: {remedy}"))
}

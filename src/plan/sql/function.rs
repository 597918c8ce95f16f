//! `CREATE FUNCTION` and `DROP FUNCTION`: reading them, and writing the first so that it reads back.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token};

use super::types::column_type;
use super::words::{quoted_name, quoted_text, take_comment, take_word};
use super::{Statement, Stop, error_at};
use crate::expr::Script;
use crate::plan::spec::{FunctionKind, FunctionSpec, TypedName};
use crate::plan::{Faults, function_name};

const KINDS: [(&str, FunctionKind); 4] = [
    ("FUNCTION", FunctionKind::Scalar),
    ("AGGREGATE FUNCTION", FunctionKind::Aggregate),
    ("PROCESS FUNCTION", FunctionKind::Process),
    ("WATERMARK FUNCTION", FunctionKind::Watermark),
];

#[derive(Clone, Debug, PartialEq)]
pub struct CreateFunction {
    pub name: String,
    pub spec: FunctionSpec,
    pub or_replace: bool,
    pub if_not_exists: bool,
    name_at: Location,
    code_at: Location,
}

/// `None` if the statement is about something else, and then nothing is taken.
pub(super) fn parse(parser: &mut Parser<'_>) -> Option<Result<Statement, Stop>> {
    // With no session to end, a temporary function is one like any other.
    let mut begins = |verb: &str| {
        let found = KINDS.into_iter().find(|(object, _)| {
            let scopes = ["", "TEMPORARY ", "TEMPORARY SYSTEM "];
            scopes.iter().any(|scope| take_word(parser, &format!("{verb} {scope}{object}")))
        });
        found.map(|(_, kind)| kind)
    };
    if let Some(kind) = begins("CREATE OR REPLACE") {
        Some(create(parser, kind, true))
    } else if let Some(kind) = begins("CREATE") {
        Some(create(parser, kind, false))
    } else {
        begins("DROP")?;
        let if_exists = take_word(parser, "IF EXISTS");
        Some(name(parser).map(|name| Statement::DropFunction { name, if_exists }))
    }
}

pub(super) fn name(parser: &mut Parser<'_>) -> Result<String, Stop> {
    let typed = parser.parse_identifier()?;
    function_name(&typed.value).map_err(|rule| {
        let message = format!("`{:.64}` is no valid name for a function: {rule}", typed.value);
        error_at(typed.span, message).into()
    })
}

fn create(
    parser: &mut Parser<'_>,
    kind: FunctionKind,
    or_replace: bool,
) -> Result<Statement, Stop> {
    let if_not_exists = !or_replace && take_word(parser, "IF NOT EXISTS");
    let (name_at, name) = (parser.peek_token_ref().span, name(parser)?);
    if parser.peek_token_ref().token != Token::LParen {
        let message = "a function from a class or a JAR is not supported: write CREATE FUNCTION \
                       f(x INT) RETURNS INT LANGUAGE JAVASCRIPT AS $$ return x + 1 $$";
        return Err(error_at(name_at, message).into());
    }
    let mut spec = FunctionSpec {
        kind: Some(kind),
        parameters: Some(typed_names(parser)?),
        ..FunctionSpec::default()
    };
    let mut code_at = name_at.start;
    loop {
        let (span, has_result) =
            (parser.peek_token_ref().span, spec.returns.is_some() || spec.columns.is_some());
        if !has_result && take_word(parser, "RETURNS TABLE") {
            spec.columns = Some(typed_names(parser)?);
        } else if !has_result && take_word(parser, "RETURNS") {
            spec.returns = Some(column_type(parser)?.spelled);
        } else if spec.language.is_none() && take_word(parser, "LANGUAGE") {
            if !take_word(parser, "JAVASCRIPT") && !take_word(parser, "JS") {
                return Err(error_at(span, "only LANGUAGE JAVASCRIPT is supported").into());
            }
            spec.language = Some("javascript".to_owned());
        } else if spec.code.is_none() && take_word(parser, "AS") {
            let next = parser.next_token();
            (code_at, spec.code) = match next.token {
                Token::DollarQuotedString(text) => (next.span.start, Some(text.value)),
                Token::SingleQuotedString(text) => (next.span.start, Some(text)),
                _ => parser.expected("the code between $$ and $$", next)?,
            };
        } else if spec.comment.is_none()
            && let Some(comment) = take_comment(parser)?
        {
            spec.comment = Some(comment);
        } else if spec.language.is_none() || spec.code.is_none() {
            parser.expected::<()>("LANGUAGE JAVASCRIPT AS $$ … $$", parser.peek_token())?;
        } else {
            let name_at = name_at.start;
            let create = CreateFunction { name, spec, or_replace, if_not_exists, name_at, code_at };
            return Ok(Statement::CreateFunction(Box::new(create)));
        }
    }
}

/// `(a INT, b)`
fn typed_names(parser: &mut Parser<'_>) -> Result<Vec<TypedName>, Stop> {
    let mut all = Vec::new();
    parser.expect_token(&Token::LParen)?;
    while !parser.consume_token(&Token::RParen) {
        if !all.is_empty() {
            parser.expect_token(&Token::Comma)?;
        }
        let name = Some(parser.parse_identifier()?.value);
        let has_type = !matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen);
        let kind = has_type.then(|| column_type(parser)).transpose()?.map(|it| it.spelled);
        all.push(TypedName { name, kind });
    }
    Ok(all)
}

impl CreateFunction {
    /// Its faults are placed within the script.
    pub fn check(&self) -> Result<Script, Faults> {
        self.spec.check(&self.name).map_err(|mut faults| {
            for fault in &mut faults.0 {
                let at = match (fault.path.as_str(), fault.line) {
                    ("code", None | Some(1)) => self.code_at,
                    ("code", Some(line)) => Location::new(self.code_at.line + line - 1, 1),
                    _ => self.name_at,
                };
                fault.message = format!("{}: {}", fault.path, fault.message);
                (fault.path, fault.line, fault.column) =
                    ("sql".to_owned(), Some(at.line), Some(at.column));
            }
            faults
        })
    }
}

pub fn function_definition(name: &str, spec: &FunctionSpec) -> String {
    let list = |names: &Option<Vec<TypedName>>| {
        let entries = names.iter().flatten().map(|TypedName { name, kind }| {
            let name = quoted_name(name.as_deref().unwrap_or_default());
            kind.as_ref().map_or_else(|| name.clone(), |kind| format!("{name} {kind}"))
        });
        Vec::from_iter(entries).join(", ")
    };
    let kind = KINDS.into_iter().find(|(_, kind)| Some(*kind) == spec.kind).unwrap_or(KINDS[0]).0;
    let code = spec.code.as_deref().unwrap_or_default();
    let is_quotable = !code.contains("$$") && !code.ends_with('$');
    let parts = [
        Some(format!("CREATE {kind} {}({})", quoted_name(name), list(&spec.parameters))),
        spec.returns.as_ref().map(|returns| format!("RETURNS {returns}")),
        spec.columns.is_some().then(|| format!("RETURNS TABLE ({})", list(&spec.columns))),
        spec.comment.as_deref().map(|comment| format!("COMMENT {}", quoted_text(comment))),
        Some("LANGUAGE JAVASCRIPT AS".to_owned()),
        Some(if is_quotable { format!("$${code}$$") } else { quoted_text(code) }),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

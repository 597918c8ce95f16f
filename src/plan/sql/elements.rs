//! The columns, watermark and key of CREATE TABLE and ALTER TABLE. sqlparser cannot read them, so this
//! drives its parser.

use sqlparser::ast::{self, Ident};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token};

use super::script::{Script, unsupported};
use super::types::column_type;
use super::words::{is_word, names, take_comment, take_word, text};
use super::{Stop, error_at};
use crate::expr::Shift;
use crate::expr::syntax::{self, SqlError};
use crate::plan::calls::{self, Functions};
use crate::plan::columns::{UNTYPED, check_computed, metadata_value};
use crate::plan::fault::suggest;
use crate::plan::spec::{
    ColumnSpec, MetadataKey, StrategyKind, StreamSettings, TimeSpec, WatermarkSpec,
};
use crate::plan::timing;

const MOST_COLUMNS: usize = 4096;
pub(super) const METADATA_KEYS: [(&str, MetadataKey); 5] = [
    ("timestamp", MetadataKey::Timestamp),
    ("partition", MetadataKey::Partition),
    ("offset", MetadataKey::Offset),
    ("key", MetadataKey::Key),
    ("topic", MetadataKey::Topic),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Elements {
    columns: Vec<Column>,
    watermark: Option<(Ident, WatermarkSpec)>,
    primary_key: Option<(Span, Vec<Ident>)>,
}

#[derive(Clone, Debug, PartialEq)]
struct Column {
    name: Ident,
    spec: ColumnSpec,
    syntax: Option<ast::Expr>,
    place: Place,
}

#[derive(Clone, Debug, PartialEq)]
enum Place {
    First,
    After(Ident),
    Last,
}

/// What may take the place of one that the table already has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Overwriting {
    pub columns: bool,
    pub watermark: bool,
}

impl Elements {
    pub(super) fn check_calls(&self, functions: Functions, is_keyed: bool) -> Result<(), SqlError> {
        let mut computed = self.columns.iter().filter_map(|column| column.syntax.as_ref());
        computed.try_for_each(|syntax| calls::check(syntax, functions, is_keyed))
    }

    /// `(element, …)`
    pub(super) fn parse_list(script: &mut Script, parser: &mut Parser<'_>) -> Result<Self, Stop> {
        let mut elements = Self::default();
        parser.expect_token(&Token::LParen)?;
        loop {
            elements.parse_one(script, parser)?;
            if !parser.consume_token(&Token::Comma) {
                break;
            }
        }
        if let Token::Word(_) = parser.peek_token_ref().token {
            let remedy = "after a type come NOT NULL, METADATA, PRIMARY KEY, COMMENT or a comma";
            return Err(unsupported(parser, "in a column, ", remedy).into());
        }
        parser.expect_token(&Token::RParen)?;
        Ok(elements)
    }

    pub(super) fn parse_one(
        &mut self,
        script: &mut Script,
        parser: &mut Parser<'_>,
    ) -> Result<(), Stop> {
        let span = parser.peek_token_ref().span;
        if take_word(parser, "WATERMARK FOR") {
            if self.watermark.replace(watermark(parser)?).is_some() {
                return Err(error_at(span, "a table has one WATERMARK: leave the other out").into());
            }
            return Ok(());
        }
        let is_constraint = skip_constraint_name(parser)?;
        let [first, second] = parser.peek_tokens();
        if take_word(parser, "PRIMARY KEY") {
            let columns = names(parser)?;
            self.set_key(parser, span, columns)
        } else if is_constraint
            || (second == Token::LParen && (is_word(&first, "UNIQUE") || is_word(&first, "CHECK")))
            || (is_word(&first, "FOREIGN") && is_word(&second, "KEY"))
            || (is_word(&first, "PERIOD") && is_word(&second, "FOR"))
        {
            Err(unsupported(parser, "the constraint ", "only PRIMARY KEY is").into())
        } else if self.columns.len() == MOST_COLUMNS {
            Err(error_at(span, format!("a table has at most {MOST_COLUMNS} columns")).into())
        } else {
            self.parse_column(script, parser)
        }
    }

    fn parse_column(&mut self, script: &mut Script, parser: &mut Parser<'_>) -> Result<(), Stop> {
        let name = parser.parse_identifier()?;
        let mut spec = ColumnSpec { name: Some(name.value.clone()), ..ColumnSpec::default() };
        let mut syntax = None;
        if parser.parse_keyword(Keyword::AS) {
            (syntax, spec.expr) = Some(script.expression(parser)?).unzip();
        } else if take_word(parser, UNTYPED) {
            spec.kind = Some(UNTYPED.to_owned());
        } else {
            let kind = column_type(parser)?;
            if take_word(parser, "METADATA") {
                let key = metadata_key(parser, &name)?;
                metadata_value(key, &kind.data_type).map_err(|it| error_at(name.span, it))?;
                spec.metadata = Some(key);
                spec.is_virtual = take_word(parser, "VIRTUAL").then_some(true);
            }
            (spec.kind, spec.not_null) = (Some(kind.spelled), kind.not_null.then_some(true));
        }
        let span = parser.peek_token_ref().span;
        skip_constraint_name(parser)?;
        if take_word(parser, "PRIMARY KEY") {
            self.set_key(parser, span, vec![name.clone()])?;
        }
        spec.comment = take_comment(parser)?;
        let place = match parser.parse_one_of_keywords(&[Keyword::FIRST, Keyword::AFTER]) {
            Some(Keyword::FIRST) => Place::First,
            Some(_) => Place::After(parser.parse_identifier()?),
            None => Place::Last,
        };
        self.columns.push(Column { name, spec, syntax, place });
        Ok(())
    }

    fn set_key(
        &mut self,
        parser: &mut Parser<'_>,
        span: Span,
        key: Vec<Ident>,
    ) -> Result<(), Stop> {
        if is_word(&parser.peek_token_ref().token, "ENFORCED") {
            let remedy = "write NOT ENFORCED, and a later row replaces an earlier one";
            return Err(unsupported(parser, "PRIMARY KEY … ", remedy).into());
        }
        take_word(parser, "NOT ENFORCED");
        match self.primary_key.replace((span, key)) {
            Some(_) => Err(error_at(span, ONE_KEY).into()),
            None => Ok(()),
        }
    }

    pub(super) fn add_to(
        &self,
        settings: &mut StreamSettings,
        overwriting: Overwriting,
    ) -> Result<(), SqlError> {
        let mut columns = settings.columns.take().unwrap_or_default();
        let inherited = columns.clone();
        for Column { name, spec, place, .. } in &self.columns {
            if timing::envelope_column(&name.value).is_some() {
                return Err(error_at(
                    name.span,
                    format!("{name} is built in: choose another name"),
                ));
            }
            match (find(&columns, name), place) {
                (Some(at), _) if overwriting.columns && inherited.contains(&columns[at]) => {
                    columns[at] = spec.clone();
                }
                (Some(_), _) => {
                    let message = format!("`{}` is declared twice", name.value);
                    return Err(error_at(name.span, message));
                }
                (_, Place::First) => columns.insert(0, spec.clone()),
                (_, Place::After(other)) => {
                    columns.insert(position(&columns, other)? + 1, spec.clone());
                }
                (_, Place::Last) => columns.push(spec.clone()),
            }
        }
        let mut computed = self.columns.iter().filter_map(|column| column.syntax.as_ref());
        computed.try_for_each(|syntax| check_computed(syntax, &columns))?;
        // A table that declares no columns may have any.
        let declared = |name: &Ident| match position(&columns, name) {
            Ok(at) => Ok(Some(&columns[at])),
            Err(_) if columns.is_empty() || timing::envelope_column(&name.value).is_some() => {
                Ok(None)
            }
            Err(unknown) => Err(unknown),
        };
        if let Some((column, watermark)) = &self.watermark {
            if settings.watermark.is_some() && !overwriting.watermark {
                return Err(error_at(column.span, "the table has a WATERMARK already"));
            }
            declared(column)?;
            let field = Some(timing::field_text(&column.value));
            settings.time = Some(TimeSpec { field, ..TimeSpec::default() });
            settings.watermark = Some(watermark.clone());
        }
        if let Some((span, key)) = &self.primary_key {
            let field = |name: &Ident| match declared(name)? {
                Some(column) if !column.is_physical() => {
                    Err(error_at(name.span, "a PRIMARY KEY is made of fields that events hold"))
                }
                column => Ok(column.and_then(|it| it.name.clone()).unwrap_or(name.value.clone())),
            };
            let key = key.iter().map(field).collect::<Result<_, _>>()?;
            if settings.primary_key.replace(key).is_some() {
                return Err(error_at(*span, ONE_KEY));
            }
        }
        settings.columns = (!columns.is_empty()).then_some(columns);
        Ok(())
    }
}

const ONE_KEY: &str = "a table has one PRIMARY KEY: list all of its columns in that";

fn find(columns: &[ColumnSpec], name: &Ident) -> Option<usize> {
    columns
        .iter()
        .position(|it| it.name.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(&name.value)))
}

pub(super) fn position(columns: &[ColumnSpec], name: &Ident) -> Result<usize, SqlError> {
    find(columns, name).ok_or_else(|| {
        let known = Vec::from_iter(columns.iter().filter_map(|column| column.name.as_deref()));
        let suggestion = suggest(&name.value, &known);
        error_at(name.span, format!("`{}` is no column of the table: {suggestion}", name.value))
    })
}

fn skip_constraint_name(parser: &mut Parser<'_>) -> Result<bool, Stop> {
    let is_named = take_word(parser, "CONSTRAINT");
    if is_named {
        parser.parse_identifier()?;
    }
    Ok(is_named)
}

/// From after `METADATA`.
fn metadata_key(parser: &mut Parser<'_>, column: &Ident) -> Result<MetadataKey, Stop> {
    let (span, key) = match take_word(parser, "FROM") {
        true => (parser.peek_token_ref().span, text(parser)?),
        false => (column.span, column.value.clone()),
    };
    let known = METADATA_KEYS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&key));
    known.map(|(_, key)| *key).ok_or_else(|| {
        let known = METADATA_KEYS.map(|(name, _)| name).join("', '");
        error_at(span, format!("the metadata '{key}' is not supported: there are '{known}'")).into()
    })
}

/// `ts AS ts - INTERVAL '5' SECOND`, `ts AS ts` or `ts AS SOURCE_WATERMARK()`
fn watermark(parser: &mut Parser<'_>) -> Result<(Ident, WatermarkSpec), Stop> {
    let column = parser.parse_identifier()?;
    if parser.peek_token_ref().token == Token::Period {
        let message = "a WATERMARK for a field of a ROW is not supported: name a computed column";
        return Err(error_at(column.span, message).into());
    }
    parser.expect_keyword_is(Keyword::AS)?;
    let mut rule = parser.parse_expr()?;
    while let ast::Expr::Nested(inner) = rule {
        rule = *inner;
    }
    let is_column = |expr: &ast::Expr| matches!(expr, ast::Expr::Identifier(name) if name.value.eq_ignore_ascii_case(&column.value));
    let (strategy, delay) = match &rule {
        ast::Expr::Function(call)
            if call.to_string().eq_ignore_ascii_case("SOURCE_WATERMARK()") =>
        {
            (StrategyKind::Source, None)
        }
        ast::Expr::BinaryOp { left, op: ast::BinaryOperator::Minus, right }
            if is_column(left)
                && let Some(Shift::Fixed(delay)) = syntax::signed_interval(right)?
                && delay.millis() >= 0 =>
        {
            (StrategyKind::Bounded, Some(delay.to_string()))
        }
        ast::Expr::Function(call) if crate::plan::function_name(&call.name.to_string()).is_ok() => {
            let generator = Some(call.to_string());
            return Ok((column, WatermarkSpec { generator, ..WatermarkSpec::default() }));
        }
        _ if is_column(&rule) => (StrategyKind::Monotonous, None),
        _ => {
            let message = format!(
                "this watermark is not supported: write {column} - INTERVAL '5' SECOND, {column} or SOURCE_WATERMARK()"
            );
            return Err(SqlError::at(&rule, message).into());
        }
    };
    Ok((column, WatermarkSpec { strategy: Some(strategy), delay, ..WatermarkSpec::default() }))
}

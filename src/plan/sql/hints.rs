//! Flink's `scan.watermark.*` options, in a table's WITH or in a hint, which to sqlparser is a comment.
//! And the hint `STATE_TTL`.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Whitespace};

use super::options::{self, TableOption};
use super::{Stop, error_at, parse_all};
use crate::expr::syntax::{self, MAX_DEPTH, SqlError};
use crate::plan::fault::suggest;
use crate::plan::spec::{EmitKind, ScopeKind, WatermarkSpec};
use crate::time::Duration;

pub(super) const IDLE_TIMEOUT: &str = "scan.watermark.idle-timeout";
pub(super) const EMIT_STRATEGY: &str = "scan.watermark.emit.strategy";
pub(super) const MAX_DRIFT: &str = "scan.watermark.alignment.max-drift";
/// Flink has neither of these.
pub(super) const SCOPE: &str = "scan.watermark.scope";
pub(super) const MAX_LAG: &str = "scan.watermark.max-lag";

struct Hint {
    /// The end of the token before it.
    follows: Location,
    span: Span,
    content: Content,
    is_used: bool,
}

enum Content {
    Options(Box<WatermarkSpec>),
    /// By the name of a table.
    Ttls(Vec<(String, Duration)>),
}

/// The hints of one query, in order.
#[derive(Default)]
pub struct Hints(Vec<Hint>);

impl Hints {
    pub fn read(tokens: &[TokenWithSpan]) -> Result<Self, SqlError> {
        let (mut hints, mut follows) = (Vec::new(), Location::empty());
        for TokenWithSpan { token, span } in tokens {
            match token {
                Token::Whitespace(Whitespace::MultiLineComment(comment)) => {
                    let Some(text) = comment.strip_prefix('+') else { continue };
                    let content =
                        parse_hint(text).map_err(|error| error_at(*span, error.message))?;
                    hints.push(Hint { follows, span: *span, content, is_used: false });
                }
                Token::Whitespace(_) => {}
                _ => follows = span.end,
            }
        }
        Ok(Self(hints))
    }

    /// The options of the hint that follows the name that ends here.
    pub fn take(&mut self, end: Location) -> Option<WatermarkSpec> {
        let hint = self.0.iter_mut().find(|hint| hint.follows == end)?;
        let Content::Options(watermark) = &hint.content else { return None };
        hint.is_used = true;
        Some(WatermarkSpec::clone(watermark))
    }

    /// Those of the hint that follows the SELECT that ends here, each with the hint's place.
    pub fn take_ttls(&mut self, end: Location) -> Vec<(String, Duration, Span)> {
        let hint = self.0.iter_mut().find(|hint| hint.follows == end);
        let Some(Hint { content: Content::Ttls(ttls), span, is_used, .. }) = hint else {
            return Vec::new();
        };
        *is_used = true;
        ttls.iter().map(|(name, ttl)| (name.clone(), *ttl, *span)).collect()
    }

    pub fn refuse_unused(&self) -> Result<(), SqlError> {
        match self.0.iter().find(|hint| !hint.is_used) {
            Some(hint) => Err(error_at(
                hint.span,
                "this hint applies to nothing: put OPTIONS right after the name of a stream, and \
                 STATE_TTL right after SELECT",
            )),
            None => Ok(()),
        }
    }
}

fn parse_hint(text: &str) -> Result<Content, SqlError> {
    parse_all(syntax::tokenize(text, MAX_DEPTH)?, |parser| {
        let name = parser.parse_identifier()?;
        if name.value.eq_ignore_ascii_case("STATE_TTL") {
            return parse_ttls(parser).map(Content::Ttls);
        } else if !name.value.eq_ignore_ascii_case("OPTIONS") {
            return Err(error_at(
                name.span,
                format!("the hint {name} is not supported: only OPTIONS and STATE_TTL are"),
            )
            .into());
        }
        parse_options(parser).map(|watermark| Content::Options(watermark.into()))
    })
}

/// `('table' = 'duration', …)`
fn parse_ttls(parser: &mut Parser<'_>) -> Result<Vec<(String, Duration)>, Stop> {
    parser.expect_token(&Token::LParen)?;
    let pairs = parser.parse_comma_separated(|parser| {
        let name = parser.parse_literal_string()?;
        parser.expect_token(&Token::Eq)?;
        Ok((name, parser.parse_literal_string()?))
    })?;
    parser.expect_token(&Token::RParen)?;
    let read = |(name, ttl): (String, String)| match ttl.parse() {
        Ok(ttl) => Ok((name, ttl)),
        Err(error) => {
            Err(error_at(Span::empty(), format!("STATE_TTL of '{name}': {error}")).into())
        }
    };
    pairs.into_iter().map(read).collect()
}

fn parse_options(parser: &mut Parser<'_>) -> Result<WatermarkSpec, Stop> {
    let mut watermark = WatermarkSpec::default();
    for TableOption { name, value, at } in options::parse(parser)? {
        set_option(&mut watermark, &name, &value).map_err(|it| SqlError::new(at, it))?;
    }
    Ok(watermark)
}

pub(super) fn set_option(
    watermark: &mut WatermarkSpec,
    name: &str,
    value: &str,
) -> Result<(), String> {
    let duration = || match value.parse::<Duration>() {
        Ok(Duration::ZERO) => Err(format!("'{name}' must be more than zero")),
        Ok(_) => Ok(value.to_owned()),
        Err(error) => Err(format!("'{name}': {error}")),
    };
    match name {
        IDLE_TIMEOUT => watermark.idle_timeout = Some(duration()?),
        MAX_DRIFT => watermark.max_drift = Some(duration()?),
        MAX_LAG if value == "off" => watermark.max_lag = Some(value.to_owned()),
        MAX_LAG => watermark.max_lag = Some(duration()?),
        SCOPE => {
            watermark.scope = Some(match value.to_ascii_lowercase().as_str() {
                "key" => ScopeKind::Key,
                "query" => ScopeKind::Query,
                _ => return Err(format!("'{name}' is 'key' or 'query'")),
            });
        }
        EMIT_STRATEGY => {
            let emit = match value.to_ascii_lowercase().as_str() {
                "on-event" => EmitKind::PerEvent,
                "on-periodic" => EmitKind::Periodic,
                _ => return Err(format!("'{name}' is 'on-event' or 'on-periodic'")),
            };
            watermark.emit = Some(emit);
        }
        _ => {
            let suggestion =
                suggest(name, &[IDLE_TIMEOUT, EMIT_STRATEGY, MAX_DRIFT, MAX_LAG, SCOPE]);
            return Err(format!(
                "the option '{name}' is not supported, so leave it out, or {suggestion}"
            ));
        }
    }
    Ok(())
}

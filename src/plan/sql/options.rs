//! `('name' = 'value', …)`, and those options that are settings of the stream itself.

use std::collections::BTreeSet;
use std::fmt;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token};

use super::Stop;
use super::hints::{self, EMIT_STRATEGY, IDLE_TIMEOUT, MAX_DRIFT, MAX_LAG, SCOPE};
use crate::expr::syntax::SqlError;
use crate::plan::fault::suggest;
use crate::plan::spec::{EmitKind, ScopeKind, StreamSettings, WatermarkSpec};
use crate::time::Duration;

const MAX_AGE: &str = "retention.max-age";
const MAX_BYTES: &str = "retention.max-bytes";
/// For a table that needs a time and no watermark.
const TIME_FIELD: &str = "time.field";
const MOST_OPTIONS: usize = 1000;

#[derive(Clone, PartialEq)]
pub struct TableOption {
    pub name: String,
    /// It may be a secret.
    pub value: String,
    pub at: Location,
}

impl fmt::Debug for TableOption {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

impl TableOption {
    pub(super) fn fault(&self, message: impl fmt::Display) -> SqlError {
        SqlError::new(self.at, format!("'{}' {message}", self.name))
    }
}

pub(super) fn parse(parser: &mut Parser<'_>) -> Result<Vec<TableOption>, Stop> {
    let (mut options, mut seen) = (Vec::new(), BTreeSet::new());
    parser.expect_token(&Token::LParen)?;
    while !parser.consume_token(&Token::RParen) {
        let (at, name) = (parser.peek_token_ref().span.start, parser.parse_literal_string()?);
        parser.expect_token(&Token::Eq)?;
        // The parser's refusal would repeat a value that was left unquoted, or cut short by a quote.
        let option =
            TableOption { value: parser.parse_literal_string().unwrap_or_default(), name, at };
        let is_text = matches!(
            parser.get_current_token().token,
            Token::SingleQuotedString(_) | Token::Word(_)
        );
        let has_ended =
            parser.consume_token(&Token::Comma) || parser.peek_token_ref().token == Token::RParen;
        if !is_text || !has_ended {
            let message = "needs its value in single quotes, and then a comma or `)`";
            return Err(option.fault(message).into());
        } else if !seen.insert(option.name.clone()) {
            return Err(option.fault("is given twice").into());
        } else if options.len() == MOST_OPTIONS {
            return Err(option.fault(format!("is one more than {MOST_OPTIONS} options")).into());
        }
        options.push(option);
    }
    Ok(options)
}

/// Gives the options that are not the stream's own.
pub(super) fn apply(
    options: &[TableOption],
    settings: &mut StreamSettings,
) -> Result<Vec<TableOption>, SqlError> {
    let (mut others, mut watermark) = (Vec::new(), WatermarkSpec::default());
    for option @ TableOption { name, value, at } in options {
        match name.as_str() {
            MAX_AGE => {
                if value != "off" {
                    value
                        .parse::<Duration>()
                        .map_err(|it| option.fault(format!("is wrong: {it}")))?;
                }
                settings.retention.get_or_insert_default().max_age = Some(value.clone());
            }
            TIME_FIELD => {
                let time = settings.time.get_or_insert_default();
                if settings.watermark.is_some() && time.field.as_ref().is_some_and(|it| it != value)
                {
                    return Err(option.fault("is not the column of its WATERMARK: leave it out"));
                }
                (time.field, time.expr) = (Some(value.clone()), None);
            }
            MAX_BYTES => {
                let bytes = bytes(value).ok_or_else(|| option.fault("is a size, such as '10 GB'"));
                settings.retention.get_or_insert_default().max_bytes = Some(bytes?);
            }
            _ if name.starts_with("scan.watermark.") => {
                hints::set_option(&mut watermark, name, value)
                    .map_err(|it| SqlError::new(*at, it))?;
            }
            _ => others.push(option.clone()),
        }
    }
    if watermark != WatermarkSpec::default() {
        settings.watermark = Some(watermark.over(settings.watermark.take().unwrap_or_default()));
    }
    Ok(others)
}

/// Tells whether the option is one of the stream's own.
pub(super) fn reset(name: &str, settings: &mut StreamSettings) -> bool {
    match name {
        // An empty `retention` stays, since one that is left out is kept as it was.
        MAX_AGE => settings.retention.iter_mut().for_each(|it| it.max_age = None),
        TIME_FIELD if settings.watermark.is_none() => settings.time = None,
        MAX_BYTES => settings.retention.iter_mut().for_each(|it| it.max_bytes = None),
        IDLE_TIMEOUT => settings.watermark.iter_mut().for_each(|it| it.idle_timeout = None),
        EMIT_STRATEGY => settings.watermark.iter_mut().for_each(|it| it.emit = None),
        MAX_DRIFT => settings.watermark.iter_mut().for_each(|it| it.max_drift = None),
        MAX_LAG => settings.watermark.iter_mut().for_each(|it| it.max_lag = None),
        SCOPE => settings.watermark.iter_mut().for_each(|it| it.scope = None),
        _ => return false,
    }
    true
}

/// The options that give these settings.
pub(super) fn of(settings: &StreamSettings) -> Vec<(&'static str, String)> {
    let retention = settings.retention.clone().unwrap_or_default();
    let watermark = settings.watermark.clone().unwrap_or_default();
    let emit = watermark.emit.and_then(|emit| match emit {
        EmitKind::PerEvent => Some("on-event".to_owned()),
        EmitKind::Periodic => Some("on-periodic".to_owned()),
        EmitKind::PerBatch => None,
    });
    let time = settings.time.clone().filter(|_| settings.watermark.is_none());
    let all = [
        (TIME_FIELD, time.and_then(|time| time.field)),
        (MAX_AGE, retention.max_age),
        (MAX_BYTES, retention.max_bytes.map(|bytes| bytes.to_string())),
        (IDLE_TIMEOUT, watermark.idle_timeout),
        (EMIT_STRATEGY, emit),
        (MAX_DRIFT, watermark.max_drift),
        (MAX_LAG, watermark.max_lag),
        (
            SCOPE,
            watermark.scope.map(|it| if it == ScopeKind::Key { "key" } else { "query" }.into()),
        ),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The end of a message about an option that is not known.
pub(super) fn advice(name: &str) -> String {
    let is_retention = name.contains("retention") || name.contains("ttl");
    let known = [MAX_AGE, MAX_BYTES, IDLE_TIMEOUT, EMIT_STRATEGY, MAX_DRIFT, MAX_LAG, SCOPE];
    if is_retention { format!("use '{MAX_AGE}' or '{MAX_BYTES}'") } else { suggest(name, &known) }
}

/// As in Flink, each unit is 1,024 of the one before.
fn bytes(text: &str) -> Option<u64> {
    let digits = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = text.trim()[digits.len()..].to_ascii_lowercase();
    let unit = unit.trim_end_matches("bytes").trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    digits.trim().parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

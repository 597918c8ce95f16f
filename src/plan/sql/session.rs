//! `SET` and `RESET`. What they set holds for the rest of their script.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::words::{take_text, take_word, text};
use super::{Show, Statement, Stop, error_at};
use crate::plan::fault::nearest;
use crate::plan::spec::{QuerySpec, RepairSpec};
use crate::time::{Duration, Zone};

const TIME_ZONE: &str = "table.local-time-zone";
const STATE_TTL: &str = "table.exec.state.ttl";
const REPAIR_EVERY: &str = "repair.every";
/// How the keys begin that say only how Flink runs a job, and not what rows it gives.
const WITHOUT_EFFECT: [&str; 19] = [
    "execution.checkpointing.",
    "jobmanager.",
    "parallelism.default",
    "pipeline.max-parallelism",
    "pipeline.name",
    "pipeline.object-reuse",
    "pipeline.operator-chaining",
    "restart-strategy",
    "sql-client.",
    "state.backend",
    "state.checkpoint",
    "state.savepoints.",
    "table.display.",
    "table.dml-sync",
    "table.dynamic-table-options.",
    "table.exec.mini-batch.",
    "table.exec.resource.",
    "table.optimizer.",
    "taskmanager.",
];
/// Keys that change nothing at this value, and would change rows at another.
const AS_IT_IS: [(&str, &str); 3] = [
    ("execution.runtime-mode", "streaming"),
    ("table.sql-dialect", "default"),
    ("table.exec.source.idle-timeout", "0"),
];

#[derive(Default)]
pub(super) struct Session {
    timezone: Option<String>,
    state_ttl: Option<String>,
    repair_every: Option<String>,
}

impl Session {
    pub fn spec(&self) -> QuerySpec {
        let (timezone, state_ttl) = (self.timezone.clone(), self.state_ttl.clone());
        let repair = self.repair_every.clone().map(|every| RepairSpec { every: Some(every) });
        QuerySpec { timezone, state_ttl, repair, ..QuerySpec::default() }
    }

    /// From after `SET`.
    pub fn set(&mut self, parser: &mut Parser<'_>) -> Result<Statement, Stop> {
        let span = parser.peek_token_ref().span;
        if parser.peek_token_ref().token == Token::EOF {
            let zone = self.timezone.clone().unwrap_or_else(|| "UTC".to_owned());
            let ttl = self.state_ttl.clone().unwrap_or_else(|| "0".to_owned());
            let repair = self.repair_every.clone().map(|every| (REPAIR_EVERY, every));
            let settings = repair.into_iter().chain([(STATE_TTL, ttl), (TIME_ZONE, zone)]);
            return Ok(Statement::Show(Show::Settings(settings.collect())));
        }
        let (key, value_span, value) = if take_word(parser, "TIME ZONE") {
            (TIME_ZONE.to_owned(), parser.peek_token_ref().span, text(parser)?)
        } else {
            let key = key_or_value(parser)?;
            parser.expect_token(&Token::Eq)?;
            (key, parser.peek_token_ref().span, key_or_value(parser)?)
        };
        let at_value = |message| error_at(value_span, format!("'{key}': {message}"));
        let mut note = None;
        match key.as_str() {
            TIME_ZONE => self.timezone = zone(&value).map_err(at_value)?,
            STATE_TTL => self.state_ttl = length_of_time(&value).map_err(at_value)?,
            REPAIR_EVERY => self.repair_every = length_of_time(&value).map_err(at_value)?,
            _ => note = Some(no_effect(&key, Some(&value)).map_err(|it| error_at(span, it))?),
        }
        Ok(Statement::Set { key, note })
    }

    /// From after `RESET`.
    pub fn reset(&mut self, parser: &mut Parser<'_>) -> Result<Statement, Stop> {
        let span = parser.peek_token_ref().span;
        if parser.peek_token_ref().token == Token::EOF {
            *self = Self::default();
            return Ok(Statement::Set { key: "*".to_owned(), note: None });
        }
        let (key, mut note) = (key_or_value(parser)?, None);
        match key.as_str() {
            TIME_ZONE => self.timezone = None,
            STATE_TTL => self.state_ttl = None,
            REPAIR_EVERY => self.repair_every = None,
            _ => note = Some(no_effect(&key, None).map_err(|it| error_at(span, it))?),
        }
        Ok(Statement::Set { key, note })
    }
}

/// Text in quotes, or as older scripts have it, all up to `=` or the end.
fn key_or_value(parser: &mut Parser<'_>) -> Result<String, Stop> {
    if let Some(text) = take_text(parser) {
        return Ok(text);
    }
    let mut bare = String::new();
    while !matches!(parser.peek_token_ref().token, Token::Eq | Token::EOF) {
        bare.push_str(&parser.next_token().token.to_string());
    }
    if bare.is_empty() { text(parser) } else { Ok(bare) }
}

/// The note that says so, or else why the key is refused.
fn no_effect(key: &str, value: Option<&str>) -> Result<String, String> {
    let key = String::from_iter(key.chars().take(128));
    let usual = AS_IT_IS.iter().find(|(known, _)| *known == key).map(|(_, usual)| *usual);
    let is_usual = usual.is_some_and(|it| value.is_none_or(|value| value.eq_ignore_ascii_case(it)));
    if is_usual || WITHOUT_EFFECT.iter().any(|start| key.starts_with(start)) {
        return Ok(format!("'{key}' has no effect here: the rows are the same without it"));
    }
    let remedy = match (key.as_str(), usual, nearest(&key, [TIME_ZONE, STATE_TTL, REPAIR_EVERY])) {
        ("table.exec.source.idle-timeout", ..) => {
            "give the table the option 'scan.watermark.idle-timeout'".to_owned()
        }
        (_, Some(usual), _) => format!("only '{usual}' is"),
        (_, _, Some(known)) if strsim::osa_distance(&key, known) <= 3 => {
            format!("did you mean '{known}'?")
        }
        _ => format!("only '{TIME_ZONE}', '{STATE_TTL}' and '{REPAIR_EVERY}' can be set"),
    };
    Err(format!("SET '{key}' is not supported: {remedy}"))
}

/// `None` for UTC. Flink also takes an offset, as `GMT+08:00`.
fn zone(name: &str) -> Result<Option<String>, String> {
    let offset = name.strip_prefix("GMT").map(|it| it.strip_suffix(":00").unwrap_or(it));
    // The database's signs are the other way round.
    let zone = match offset.and_then(|hours| hours.parse::<i8>().ok()) {
        Some(0) => Ok(Zone::utc()),
        Some(hours) => Zone::named(&format!("Etc/GMT{:+}", -i16::from(hours))),
        None => Zone::named(name),
    };
    zone.map(|zone| (!zone.is_utc()).then(|| zone.into())).map_err(|error| error.to_string())
}

/// `None` for zero. As in Flink, a bare number counts milliseconds.
fn length_of_time(text: &str) -> Result<Option<String>, String> {
    let text = if text.parse::<u64>().is_ok() { format!("{text}ms") } else { text.to_owned() };
    let duration = text.parse::<Duration>().map_err(|error| error.to_string())?;
    Ok((duration != Duration::ZERO).then(|| duration.to_string()))
}

/// The `SET` statements that give a view this spec.
pub(super) fn statements_for(spec: &QuerySpec) -> String {
    let every = spec.repair.as_ref().and_then(|repair| repair.every.clone());
    let settings =
        [(TIME_ZONE, &spec.timezone), (STATE_TTL, &spec.state_ttl), (REPAIR_EVERY, &every)];
    let set = |(key, value): (&str, &Option<String>)| {
        Some(format!("SET '{key}' = '{}';\n", value.as_ref()?))
    };
    settings.into_iter().filter_map(set).collect()
}

//! `SHOW` and `DESCRIBE`: what they ask for, and tables and views in their words.

use serde_json::Value;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::elements::METADATA_KEYS;
use super::script::unsupported;
use super::words::{is_word, name, quoted_name, quoted_text, take_word, text};
use super::{Stop, Table, options, output_columns};
use crate::expr::Expr;
use crate::expr::syntax::{self, SqlError};
use crate::plan::spec::{ChangeFormat, ColumnSpec, QuerySpec, StrategyKind, StreamSettings};
use crate::plan::{Checked, constant};
use crate::time::Duration;

/// The members of one row of an answer, in order.
pub type Listed = Vec<(&'static str, Value)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Show {
    Names(Listing, NameFilter),
    /// Of a table or a view.
    Columns(String, NameFilter),
    CreateTable(String),
    CreateView(String),
    CreateFunction(String),
    Settings(Vec<(&'static str, String)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listing {
    Tables,
    Views,
    Jobs,
    Functions,
    UserFunctions,
}

/// `[NOT] LIKE 'pattern'`, as a condition on a row of just the name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NameFilter(Option<Expr>);

impl Show {
    /// From after `SHOW`.
    pub(super) fn parse(parser: &mut Parser<'_>) -> Result<Self, Stop> {
        let listings = [
            ("TABLES", Listing::Tables),
            ("VIEWS", Listing::Views),
            ("JOBS", Listing::Jobs),
            ("FUNCTIONS", Listing::Functions),
            ("USER FUNCTIONS", Listing::UserFunctions),
        ];
        if let Some((_, listing)) = listings.into_iter().find(|(it, _)| take_word(parser, it)) {
            Ok(Self::Names(listing, NameFilter::parse(parser)?))
        } else if take_word(parser, "COLUMNS FROM") || take_word(parser, "COLUMNS IN") {
            Ok(Self::Columns(name(parser)?, NameFilter::parse(parser)?))
        } else if take_word(parser, "CREATE TABLE") {
            name(parser).map(Self::CreateTable)
        } else if take_word(parser, "CREATE VIEW") {
            name(parser).map(Self::CreateView)
        } else if take_word(parser, "CREATE FUNCTION") {
            super::function::name(parser).map(Self::CreateFunction)
        } else {
            let remedy =
                "show TABLES, VIEWS, JOBS, FUNCTIONS, COLUMNS, CREATE TABLE or CREATE VIEW";
            Err(unsupported(parser, "SHOW ", remedy).into())
        }
    }

    /// From after `DESCRIBE`.
    pub(super) fn parse_describe(parser: &mut Parser<'_>) -> Result<Self, Stop> {
        let [first, second] = parser.peek_tokens();
        if matches!(second, Token::Word(_) | Token::SingleQuotedString(_)) {
            if !["EXTENDED", "TABLE", "VIEW"].iter().any(|word| is_word(&first, word)) {
                return Err(unsupported(parser, "DESCRIBE ", "name a table or a view").into());
            }
            parser.advance_token();
        }
        Ok(Self::Columns(name(parser)?, NameFilter::default()))
    }
}

impl NameFilter {
    fn parse(parser: &mut Parser<'_>) -> Result<Self, Stop> {
        let at = parser.peek_token_ref().span.start;
        let operators = ["LIKE", "NOT LIKE", "ILIKE", "NOT ILIKE"];
        let Some(operator) = operators.into_iter().find(|it| take_word(parser, it)) else {
            return Ok(Self(None));
        };
        let condition = format!("name {operator} {}", quoted_text(&text(parser)?));
        let bound =
            syntax::parse_expression(&condition).and_then(|it| constant::of_one_column(&it));
        Ok(Self(Some(bound.map_err(|error| SqlError::new(at, error.message))?)))
    }

    pub fn admits(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|condition| constant::holds_for(condition, name))
    }
}

/// A row for each declared column, with the members that Flink shows.
pub fn describe_table(settings: &StreamSettings) -> Vec<Listed> {
    let columns = settings.columns.as_deref().unwrap_or_default();
    let has_comments = columns.iter().any(|column| column.comment.is_some());
    let (key, watermark) =
        (settings.primary_key.as_deref().unwrap_or_default(), watermark(settings));
    let describe = |column: &ColumnSpec| {
        let name = column.name.as_deref().unwrap_or_default();
        let is_key = key.iter().any(|part| part.eq_ignore_ascii_case(name));
        let rule = watermark.as_ref().filter(|(time, _)| time.eq_ignore_ascii_case(name));
        let mut row = vec![
            ("name", name.into()),
            ("type", column.kind.clone().into()),
            ("null", (!is_key && column.not_null != Some(true)).into()),
            ("key", is_key.then(|| format!("PRI({})", key.join(", "))).into()),
            ("extras", extras(column).into()),
            ("watermark", rule.map(|(_, rule)| rule.as_str()).into()),
        ];
        row.extend(has_comments.then(|| ("comment", column.comment.clone().into())));
        row
    };
    columns.iter().map(describe).collect()
}

pub fn describe_view(checked: &Checked) -> Vec<Listed> {
    let primary_key = checked.plan.output.key.clone().filter(|_| !checked.has_window);
    let columns = Some(output_columns(checked));
    describe_table(&StreamSettings { columns, primary_key, ..StreamSettings::default() })
}

/// With no secret in it.
pub fn table_definition(name: &str, Table { settings, connector }: &Table) -> String {
    let column = |column: &ColumnSpec| {
        let parts = [
            column.name.as_deref().map(quoted_name),
            column.kind.clone(),
            column.not_null.filter(|it| *it).map(|_| "NOT NULL".to_owned()),
            extras(column),
            column.comment.as_deref().map(comment),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    };
    let mut elements = Vec::from_iter(settings.columns.iter().flatten().map(column));
    elements.extend(
        watermark(settings)
            .map(|(time, rule)| format!("WATERMARK FOR {} AS {rule}", quoted_name(&time))),
    );
    elements.extend(settings.primary_key.as_ref().map(|key| {
        format!("PRIMARY KEY ({}) NOT ENFORCED", quoted_names(key.iter().map(String::as_str)))
    }));
    let own = options::of(settings);
    let is_debezium = connector.is_none() && settings.change_format == Some(ChangeFormat::Debezium);
    let options = connector.iter().flat_map(|connector| connector.shown());
    let options = options.chain(is_debezium.then_some(("format", "debezium-json")));
    let options = options.chain(own.iter().map(|(name, value)| (*name, value.as_str())));
    let options =
        options.map(|(name, value)| format!("{} = {}", quoted_text(name), quoted_text(value)));
    let list = |lines: Vec<String>| {
        (!lines.is_empty()).then(|| format!("(\n  {}\n)", lines.join(",\n  ")))
    };
    let parts = [
        Some(format!("CREATE TABLE {}", quoted_name(name))),
        list(elements),
        settings.comment.as_deref().map(comment),
        list(options.collect()).map(|options| format!("WITH {options}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

/// `None` for a query in the JSON form.
pub fn view_definition(name: &str, spec: &QuerySpec) -> Option<String> {
    let columns = spec.columns.as_ref().map(|columns| {
        format!(" ({})", quoted_names(columns.iter().filter_map(|it| it.name.as_deref())))
    });
    let comment = spec.comment.as_deref().map(|text| format!(" {}", comment(text)));
    let (columns, comment) = (columns.unwrap_or_default(), comment.unwrap_or_default());
    let alert = spec.alert.as_ref().map(super::alert::clause).unwrap_or_default();
    let settings = super::session::statements_for(spec);
    Some(format!(
        "{settings}CREATE VIEW {}{columns}{comment}{alert} AS\n{}",
        quoted_name(name),
        spec.sql.as_ref()?
    ))
}

fn comment(text: &str) -> String {
    format!("COMMENT {}", quoted_text(text))
}

fn quoted_names<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(names.map(quoted_name)).join(", ")
}

fn extras(column: &ColumnSpec) -> Option<String> {
    if let Some(expr) = &column.expr {
        return Some(format!("AS {expr}"));
    }
    let (key, _) = METADATA_KEYS.iter().find(|(_, key)| Some(*key) == column.metadata)?;
    let suffix = if column.is_virtual == Some(true) { " VIRTUAL" } else { "" };
    Some(format!("METADATA FROM '{key}'{suffix}"))
}

/// The time column and its rule, if `WATERMARK FOR` can say them.
fn watermark(settings: &StreamSettings) -> Option<(String, String)> {
    let time = settings.time.as_ref()?.field.as_ref()?.replace('`', "");
    let (watermark, column) = (settings.watermark.as_ref()?, quoted_name(&time));
    let rule = match watermark.strategy()? {
        StrategyKind::Monotonous => column,
        StrategyKind::Source => "SOURCE_WATERMARK()".to_owned(),
        StrategyKind::Punctuated => watermark.generator.clone()?,
        StrategyKind::Bounded => {
            let millis = watermark.delay.as_ref()?.parse::<Duration>().ok()?.millis();
            let seconds = format!("{}.{:03}", millis / 1000, millis % 1000);
            format!("{column} - INTERVAL '{}' SECOND", seconds.trim_end_matches(".000"))
        }
        _ => return None,
    };
    Some((time, rule))
}

pub fn function_names() -> Vec<String> {
    let aggregates = crate::plan::lower::aggregate_names();
    syntax::function_names().chain(aggregates).map(str::to_uppercase).collect()
}

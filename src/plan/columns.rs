//! The columns that a stream declares: fields of its events, and values computed from those.

use std::collections::{BTreeMap, BTreeSet};

use sqlparser::ast;

use super::Faults;
use super::fault::suggest;
use super::options::Options;
use super::spec::{ColumnSpec, MetadataKey, StreamSettings};
use super::sql::{ColumnType, Within, error_at, parse_type};
use super::timing::{self, Parsed};
use crate::expr::syntax::{self, Resolver, SqlError};
use crate::expr::{DataType, Expr, RowNames, Value, ValueType, json};
use crate::time::{Instant, TimeFormat};

/// The type of a column that holds any value as it is.
pub const UNTYPED: &str = "VARIANT";

#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredColumn {
    pub name: String,
    pub data_type: DataType,
    pub within: Within,
    pub not_null: bool,
    /// Set if this timestamp is the stream's time field, and so is spelled in this format.
    pub time_format: Option<TimeFormat>,
}

/// A column that no event holds.
#[derive(Clone)]
pub struct ComputedColumn {
    pub name: String,
    pub syntax: ast::Expr,
    /// It reads only the record, and the other computed columns may read it.
    pub is_metadata: bool,
}

impl ColumnSpec {
    /// Whether events hold it.
    pub fn is_physical(&self) -> bool {
        self.expr.is_none() && self.metadata.is_none()
    }
}

impl StreamSettings {
    /// What an inserted row gives as its record's timestamp, by a column that is declared as that.
    pub(crate) fn timestamp_in(&self, row: &str) -> Option<Instant> {
        let is_timestamp = |it: &&ColumnSpec| it.metadata == Some(MetadataKey::Timestamp);
        let mut names = self.columns.iter().flatten().filter(is_timestamp).flat_map(|it| &it.name);
        names.find_map(|name| Value::from_json(json::member(row, name)?).to_timestamp().ok()?)
    }
}

/// The value as an event holds it in a column of this type.
pub(super) fn stored_as(value: Expr, kind: &ColumnType) -> Expr {
    let cast = |value, to| Expr::Cast { value: Box::new(value), to, or_null: false };
    match (&kind.data_type, row_names(kind)) {
        (DataType::Date, _) => cast(cast(value, DataType::Date), DataType::Text),
        (to, RowNames::None) => cast(value, to.clone()),
        (to, names) => cast(value.with_row_names(&names), to.clone()),
    }
}

fn row_names(kind: &ColumnType) -> RowNames {
    match &kind.within {
        Within::Anything => RowNames::None,
        Within::Fields(fields) => RowNames::Row(
            fields.iter().map(|(name, field)| (name.clone(), row_names(field))).collect(),
        ),
        Within::Each(each) => match row_names(each) {
            RowNames::None => RowNames::None,
            names => RowNames::Each(Box::new(names)),
        },
    }
}

impl DeclaredColumn {
    /// Whether it has no [objection](Self::objection). That is quick to tell for the usual values.
    #[inline(always)]
    pub fn takes(&self, value: &Value<'_>) -> bool {
        let is_usual = match (value, &self.data_type, &self.time_format) {
            (Value::Text(_), DataType::Text, None) => true,
            (Value::Number(number), DataType::BigInt, None) => number.plain_integer().is_some(),
            (Value::Number(number), DataType::Timestamp, format) => {
                let format = format.as_ref().unwrap_or_else(|| TimeFormat::auto());
                number.plain_integer().and_then(|count| format.read_millis(count)).is_some()
            }
            _ => false,
        };
        is_usual || self.objection(value).is_none()
    }

    /// Why an event with this value in the column is refused, if it is.
    #[inline(never)]
    pub fn objection(&self, value: &Value<'_>) -> Option<String> {
        let Self { name, data_type, within, not_null, time_format } = self;
        if is_absent(value, data_type) {
            return not_null.then(|| format!("`{name}` is declared NOT NULL: give it a value"));
        }
        let cause = match time_format {
            Some(format) => value.to_time(format).err()?.to_string(),
            None if matches!(within, Within::Anything) && value.is_already(data_type) => {
                return None;
            }
            None => misfit(value.borrowed(), data_type, within)?,
        };
        let declared = match within {
            Within::Fields(_) => "ROW".to_owned(),
            _ => data_type.to_string(),
        };
        // No query has read the event yet, so none can help.
        let cause = cause.trim_end_matches(", or use TRY_CAST to read it as NULL");
        Some(format!("`{name}` is declared {declared}: {cause}"))
    }
}

#[inline]
fn is_absent(value: &Value<'_>, data_type: &DataType) -> bool {
    value.is_null()
        || (value.is_missing_marker() && value.borrowed().cast(data_type) == Ok(Value::Null))
}

/// Why the value, or one within it, is not of its type.
fn misfit(value: Value<'_>, data_type: &DataType, within: &Within) -> Option<String> {
    let text = match value.cast(data_type) {
        Ok(Value::Json(text)) => text,
        other => return other.err().map(|error| error.to_string()),
    };
    let check = |raw: Option<&str>, of: &ColumnType| {
        let value = raw.map_or(Value::Null, Value::from_json);
        if is_absent(&value, &of.data_type) {
            return of.not_null.then(|| "it is declared NOT NULL, so give it a value".to_owned());
        }
        misfit(value, &of.data_type, &of.within)
    };
    match within {
        Within::Anything => None,
        Within::Each(each) => {
            // If a name is repeated, its last value counts.
            let members: BTreeMap<_, _> = json::members(&text).collect();
            let mut values = json::elements(&text).chain(members.into_values());
            Some(format!("within it, {}", values.find_map(|raw| check(Some(raw), each))?))
        }
        Within::Fields(fields) => {
            // Nearly always they come in the declared order, and one pass finds them.
            let mut members = json::members(&text);
            let is_sound = |(name, field): &(String, ColumnType)| {
                members
                    .next()
                    .is_some_and(|(it, raw)| it == *name && check(Some(raw), field).is_none())
            };
            if fields.iter().all(is_sound) && members.next().is_none() {
                return None;
            }
            let exact = json::sorted_members(&text);
            fields.iter().find_map(|(name, field)| {
                let raw = exact.get(name.as_str()).copied().or_else(|| json::member(&text, name));
                Some(format!("in `{name}`, {}", check(raw, field)?))
            })
        }
    }
}

/// Checks all columns' own fields, and gives those that events hold.
pub(super) fn declared_columns(specs: &[ColumnSpec], faults: &mut Faults) -> Vec<DeclaredColumn> {
    let (mut seen, mut columns) = (BTreeSet::new(), Vec::new());
    for (index, spec) in specs.iter().enumerate() {
        let (path, name) = (format!("columns[{index}]"), spec.name.clone().unwrap_or_default());
        let mut options = Options::new(&path, faults);
        if name.is_empty() {
            options.fault("name", "is required: name a field of the event");
        } else if timing::envelope_column(&name).is_some() {
            options.fault("name", format!("`{name}` is built in: choose another name"));
        } else if !seen.insert(name.to_lowercase()) {
            options.fault("name", format!("`{name}` is declared twice"));
        }
        if spec.metadata.is_none() {
            options
                .refuse("a column with no `metadata`", &[("virtual", spec.is_virtual.is_some())]);
        }
        if spec.expr.is_some() {
            let given = [
                ("type", spec.kind.is_some()),
                ("not_null", spec.not_null.is_some()),
                ("metadata", spec.metadata.is_some()),
            ];
            options.refuse("a computed column", &given);
            continue;
        }
        let Some(kind) = &spec.kind else {
            options.fault("type", "is required: give a SQL type, such as BIGINT");
            continue;
        };
        if kind.eq_ignore_ascii_case(UNTYPED) {
            let given =
                [("not_null", spec.not_null.is_some()), ("metadata", spec.metadata.is_some())];
            options.refuse("a VARIANT", &given);
            continue;
        }
        let kind = faults.take_sql(&format!("{path}.type"), parse_type(kind));
        if let Some(ColumnType { data_type, within, not_null, .. }) =
            kind.filter(|_| spec.is_physical())
        {
            let not_null = not_null || spec.not_null == Some(true);
            columns.push(DeclaredColumn { name, data_type, within, not_null, time_format: None });
        }
    }
    columns
}

pub(super) fn computed_columns(specs: &[ColumnSpec], faults: &mut Faults) -> Vec<ComputedColumn> {
    let mut columns = Vec::new();
    for (index, spec) in specs.iter().enumerate() {
        let path = |field| format!("columns[{index}].{field}");
        let text = match (&spec.expr, spec.metadata, spec.kind.as_deref().map(parse_type)) {
            (Some(text), ..) => Some(text.clone()),
            (None, Some(key), Some(Ok(kind))) => {
                faults.take(&path("type"), metadata_value(key, &kind.data_type))
            }
            _ => None,
        };
        let parsed = text.and_then(|text| Parsed::new(path("expr"), &text, faults));
        let Some(Parsed { path, syntax }) = parsed else { continue };
        if faults.take_sql(&path, check_computed(&syntax, specs)).is_some() {
            let name = spec.name.clone().unwrap_or_default();
            columns.push(ComputedColumn { name, syntax, is_metadata: spec.expr.is_none() });
        }
    }
    columns
}

/// The SQL that gives a part of the record as this type.
pub(super) fn metadata_value(key: MetadataKey, to: &DataType) -> Result<String, &'static str> {
    use ValueType::{Number, Text, Timestamp};
    let value = match (key, to.value_type()) {
        (MetadataKey::Timestamp, _) if *to == DataType::Timestamp => return Ok("_timestamp".into()),
        (MetadataKey::Timestamp, Timestamp | Text) => "_timestamp",
        (MetadataKey::Timestamp, Number) => "UNIX_MILLIS(_timestamp)",
        (MetadataKey::Offset, Number | Text) => "_offset",
        (MetadataKey::Key, Number | Text) => "_key",
        // A Kafka source names a partition by its topic, a dash and its number.
        (MetadataKey::Partition, Text) => "_partition",
        (MetadataKey::Partition, Number) => "REGEXP_EXTRACT(_partition, '([0-9]+)$', 1)",
        (MetadataKey::Topic, Text) => "REGEXP_EXTRACT(_partition, '^(.*)-[0-9]+$', 1)",
        _ => return Err("this metadata cannot be read as that type: declare it STRING"),
    };
    Ok(format!("CAST({value} AS {to})"))
}

/// Finds wrong calls of built-in functions, and names that a computed column cannot read.
pub(super) fn check_computed(syntax: &ast::Expr, specs: &[ColumnSpec]) -> Result<(), SqlError> {
    struct Readable<'a>(&'a [ColumnSpec]);

    impl Resolver for Readable<'_> {
        fn intercept(&mut self, node: &ast::Expr) -> Result<Option<Expr>, SqlError> {
            super::calls::any_call(node, self)
        }

        fn column(&mut self, path: &[ast::Ident]) -> Result<(Expr, usize), SqlError> {
            let Some(ast::Ident { value: name, span, .. }) = path.first() else {
                return Ok((Expr::Column(0), 1));
            };
            let is_it = |spec: &&ColumnSpec| {
                spec.name.as_ref().is_some_and(|known| known.eq_ignore_ascii_case(name))
            };
            // A stream that declares no fields may have any.
            let is_open = !self.0.iter().any(ColumnSpec::is_physical);
            let message = match self.0.iter().find(is_it) {
                Some(spec) if spec.expr.is_some() => {
                    format!("`{name}` is computed too: repeat its expression here")
                }
                None if !is_open && timing::envelope_column(name).is_none() => {
                    let known = self.0.iter().filter(|spec| spec.expr.is_none());
                    let known = Vec::from_iter(known.filter_map(|spec| spec.name.as_deref()));
                    format!("`{name}` is no column of the table: {}", suggest(name, &known))
                }
                _ => return Ok((Expr::Column(0), 1)),
            };
            Err(error_at(*span, message))
        }
    }

    syntax::bind(syntax, &mut Readable(specs)).map(drop)
}

//! A stream's settings, checked.

use std::collections::BTreeMap;

use super::options::{self, Options};
use super::spec::{ColumnSpec, StreamSettings, TimestampType};
use super::{Faults, Retention, timing};
use crate::expr::{DataType, Value, json};
use crate::time::{Duration, TimeFormat};

/// What ingest and retention need of a stream's settings.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamRules {
    /// `timestamp_type: log_append_time`
    pub uses_append_time: bool,
    pub max_timestamp_before: Option<Duration>,
    pub max_timestamp_after: Option<Duration>,
    pub retention: Retention,
    pub columns: Vec<DeclaredColumn>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredColumn {
    pub name: String,
    pub data_type: DataType,
    /// Of an array's elements or a map's values, then of theirs, and so on.
    pub inner_types: Vec<DataType>,
    pub not_null: bool,
    /// Set if this timestamp is the stream's time field, and so is spelled in this format.
    pub time_format: Option<TimeFormat>,
}

impl StreamRules {
    /// The columns in which a table's cells are text, however they are spelled.
    pub fn text_columns(&self) -> Vec<String> {
        let texts = self.columns.iter().filter(|column| column.data_type == DataType::Text);
        texts.map(|column| column.name.clone()).collect()
    }
}

impl DeclaredColumn {
    /// Why an event with this value in the column is refused, if it is.
    #[inline]
    pub fn objection(&self, value: &Value<'_>) -> Option<String> {
        let Self { name, data_type, inner_types, not_null, time_format } = self;
        let is_absent =
            value.is_missing_marker() && value.borrowed().cast(data_type) == Ok(Value::Null);
        if value.is_null() || is_absent {
            return not_null.then(|| format!("`{name}` is declared NOT NULL: give it a value"));
        }
        let cause = match time_format {
            Some(format) => value.to_time(format).err()?.to_string(),
            None if inner_types.is_empty() && value.is_already(data_type) => return None,
            None => misfit(value.borrowed(), data_type, inner_types)?,
        };
        Some(format!("`{name}` is declared {data_type}: {cause}"))
    }
}

/// Why the value, or one within it, is not of its type.
fn misfit(value: Value<'_>, data_type: &DataType, inner_types: &[DataType]) -> Option<String> {
    let text = match value.cast(data_type) {
        Ok(Value::Json(text)) => text,
        other => return other.err().map(|error| error.to_string()),
    };
    let (inner, deeper) = inner_types.split_first()?;
    let check = |raw| misfit(Value::from_json(raw), inner, deeper);
    let of_element = json::elements(&text).find_map(check);
    // If a name is repeated, its last value counts.
    let members: BTreeMap<_, _> = json::members(&text).collect();
    Some(format!("within it, {}", of_element.or_else(|| members.into_values().find_map(check))?))
}

impl StreamSettings {
    pub(crate) fn check(&self) -> Result<StreamRules, Faults> {
        let mut faults = Faults::default();
        self.check_partitions(&mut faults);
        let mut columns =
            declared_columns(self.columns.as_deref().unwrap_or_default(), &mut faults);
        if let Some(time) = &self.time {
            let time = timing::time(time, "time", &mut faults);
            let column = columns.iter_mut().find(|column| time.is_field(&column.name));
            if let Some(column) = column.filter(|column| column.data_type == DataType::Timestamp) {
                column.time_format = time.format.clone();
            }
            timing::check_expression(time.expression.as_ref(), &mut faults);
        }
        if let Some(watermark) = &self.watermark {
            let watermark = timing::watermark(watermark, "watermark", &mut faults);
            timing::check_expression(watermark.when.as_ref(), &mut faults);
            timing::check_expression(watermark.at.as_ref(), &mut faults);
        }
        let uses_append_time = self.timestamp_type == Some(TimestampType::LogAppendTime);
        let mut options = Options::new("", &mut faults);
        if uses_append_time {
            options.refuse(
                "timestamp_type `log_append_time`",
                &[
                    ("max_timestamp_before", self.max_timestamp_before.is_some()),
                    ("max_timestamp_after", self.max_timestamp_after.is_some()),
                ],
            );
        }
        let rules = StreamRules {
            uses_append_time,
            max_timestamp_before: options
                .duration("max_timestamp_before", &self.max_timestamp_before),
            max_timestamp_after: options.duration("max_timestamp_after", &self.max_timestamp_after),
            retention: options::retention(self.retention.as_ref(), &mut faults),
            columns,
        };
        faults.or(rules)
    }

    fn check_partitions(&self, faults: &mut Faults) {
        let mut seen = std::collections::BTreeSet::new();
        for (index, name) in self.partitions.iter().flatten().enumerate() {
            if name.is_empty() {
                faults.add(format!("partitions[{index}]"), "is empty: give the partition a name");
            } else if !seen.insert(name) {
                faults.add(format!("partitions[{index}]"), format!("`{name}` is listed twice"));
            }
        }
        if self.partition_field.as_deref() == Some("") {
            faults.add("partition_field", "is empty: name a field of the event, or leave it out");
        }
    }
}

pub(super) fn declared_columns(specs: &[ColumnSpec], faults: &mut Faults) -> Vec<DeclaredColumn> {
    let mut seen = std::collections::BTreeSet::new();
    let mut columns = Vec::new();
    for (index, spec) in specs.iter().enumerate() {
        let path = |field| format!("columns[{index}].{field}");
        let name = spec.name.clone().unwrap_or_default();
        if name.is_empty() {
            faults.add(path("name"), "is required: name a field of the event");
        } else if timing::envelope_column(&name).is_some() {
            faults.add(path("name"), format!("`{name}` is built in: choose another name"));
        } else if !seen.insert(name.to_lowercase()) {
            faults.add(path("name"), format!("`{name}` is declared twice"));
        }
        let Some(kind) = &spec.kind else {
            faults.add(path("type"), "is required: give a SQL type, such as BIGINT");
            continue;
        };
        if let Some((data_type, inner_types)) =
            faults.take_sql(&path("type"), super::sql::parse_type(kind))
        {
            let not_null = spec.not_null.unwrap_or(false);
            columns.push(DeclaredColumn {
                name,
                data_type,
                inner_types,
                not_null,
                time_format: None,
            });
        }
    }
    columns
}

//! Flink's options for Kafka and files, as the settings of a source or a sink.
//!
//! No message repeats a value that could be a secret.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use sqlparser::tokenizer::Location;

use super::options::{self, TableOption};
use crate::expr::syntax::SqlError;
use crate::plan::Faults;
use crate::plan::spec::{ChangeFormat, MetadataKey, StreamSettings};

const SERVERS: &str = "properties.bootstrap.servers";
const JAAS: &str = "properties.sasl.jaas.config";
const PRIVATE_KEY: &str = "properties.ssl.keystore.key";

/// The option that each field of a connector's settings comes from.
const FIELDS: [(&str, &str); 15] = [
    ("type", "connector"),
    ("path", "path"),
    ("trigger_interval", "source.monitor-interval"),
    ("csv.delimiter", "csv.field-delimiter"),
    ("nulls", "csv.null-literal"),
    ("topic", "topic"),
    ("brokers", SERVERS),
    ("start", "scan.startup.mode"),
    ("security.protocol", "properties.security.protocol"),
    ("security.mechanism", "properties.sasl.mechanism"),
    ("security.username", JAAS),
    ("security.password", JAAS),
    ("security.ca", "properties.ssl.truststore.certificates"),
    ("security.certificate", "properties.ssl.keystore.certificate.chain"),
    ("security.key", PRIVATE_KEY),
];

/// How the options begin that change no row here, with the values at which that is so if not at all.
const WITHOUT_EFFECT: [(&str, &[&str]); 19] = [
    ("csv.ignore-parse-errors", &[]),
    ("debezium-json.ignore-parse-errors", &[]),
    ("debezium-json.schema-include", &[]),
    ("debezium-json.timestamp-format.standard", &[]),
    ("fields-include", &["ALL"]),
    ("json.fail-on-missing-field", &["false"]),
    ("json.ignore-parse-errors", &[]),
    ("json.timestamp-format.standard", &[]),
    ("properties.client.id", &[]),
    ("properties.group.id", &[]),
    ("properties.ssl.keystore.type", &["PEM"]),
    ("properties.ssl.truststore.type", &["PEM"]),
    ("scan.parallelism", &[]),
    ("scan.topic-partition-discovery.interval", &[]),
    ("sink.buffer-flush.", &[]),
    ("sink.delivery-guarantee", &["at-least-once", "none"]),
    ("sink.parallelism", &[]),
    ("sink.partitioner", &["default", "round-robin"]),
    ("sink.rolling-policy.", &[]),
];

#[derive(Clone, Debug, PartialEq)]
pub struct TableConnector {
    options: Vec<TableOption>,
}

impl TableConnector {
    /// The options that no answer may hold.
    pub const SECRETS: [&str; 2] = [JAAS, PRIVATE_KEY];

    /// Refuses any other connector, before any of its options can be at fault.
    pub(super) fn check_name(options: &[TableOption]) -> Result<(), SqlError> {
        let Some(option) = options.iter().find(|it| it.name == "connector") else { return Ok(()) };
        if matches!(option.value.as_str(), "kafka" | "upsert-kafka" | "filesystem") {
            return Ok(());
        }
        let message = format!(
            "the connector '{}' is not supported: use 'kafka', 'upsert-kafka' or 'filesystem', or \
             leave its options out for a table that the server holds itself",
            String::from_iter(option.value.chars().take(64))
        );
        Err(SqlError::new(option.at, message))
    }

    /// `None` if the options name no connector. Their format goes into `settings`.
    pub(super) fn new(
        options: Vec<TableOption>,
        settings: &mut StreamSettings,
        notes: &mut Vec<String>,
    ) -> Result<Option<Self>, SqlError> {
        let connector = Self { options };
        let kind = connector.value("connector");
        let mut unused = Vec::new();
        for option in &connector.options {
            let name = option.name.trim_start_matches("value.").trim_start_matches("key.");
            let is_harmless = WITHOUT_EFFECT.iter().find(|(start, _)| name.starts_with(start));
            match is_harmless {
                _ if connector.uses(&option.name) => {}
                Some((_, all))
                    if all.is_empty()
                        || all.iter().any(|it| it.eq_ignore_ascii_case(&option.value)) =>
                {
                    unused.push(format!("'{}'", option.name));
                }
                Some((_, all)) => {
                    return Err(option.fault(format!("is not supported, but as '{}'", all[0])));
                }
                None => {
                    let remedy = match kind {
                        Some(kind) => format!("docs/statements.md lists those of '{kind}'"),
                        None => format!("leave it out, or {}", options::advice(&option.name)),
                    };
                    let message =
                        format!("the option '{}' is not supported: {remedy}", option.name);
                    return Err(SqlError::new(option.at, message));
                }
            }
        }
        if !unused.is_empty() {
            notes.push(format!("these options have no effect here: {}", unused.join(", ")));
        }
        connector.check_format(settings)?;
        if kind.is_none() {
            return Ok(None);
        }
        connector.source("", settings)?;
        let mut columns = settings.columns.iter().flatten();
        if connector.is_kafka() && columns.any(|it| it.metadata == Some(MetadataKey::Offset)) {
            notes.push("the metadata 'offset' is that in the stream, not in the topic".to_owned());
        }
        if connector.value("scan.startup.mode") == Some("group-offsets") {
            notes.push("the source joins no group, and stores its offsets itself".to_owned());
        }
        Ok(Some(connector))
    }

    pub fn from_stored(options: BTreeMap<String, String>) -> Self {
        let at = Location::empty();
        let options = options.into_iter().map(|(name, value)| TableOption { name, value, at });
        Self { options: options.collect() }
    }

    /// With the secrets.
    pub fn stored(&self) -> BTreeMap<String, String> {
        self.options.iter().map(|it| (it.name.clone(), it.value.clone())).collect()
    }

    pub(super) fn options_at(self, at: Location) -> Vec<TableOption> {
        self.options.into_iter().map(|option| TableOption { at, ..option }).collect()
    }

    /// Without the secrets.
    pub(super) fn shown(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|TableOption { name, value, .. }| {
            (name.as_str(), if Self::SECRETS.contains(&name.as_str()) { "******" } else { value })
        })
    }

    fn get(&self, name: &str) -> Option<&TableOption> {
        self.options.iter().find(|option| option.name == name)
    }

    fn value(&self, name: &str) -> Option<&str> {
        self.get(name).map(|option| option.value.as_str())
    }

    fn format(&self) -> Option<&TableOption> {
        self.get("format").or(self.get("value.format"))
    }

    fn has_format(&self, name: &str) -> bool {
        self.format().is_some_and(|format| format.value == name)
    }

    pub fn is_kafka(&self) -> bool {
        self.value("connector").is_some_and(|kind| kind.ends_with("kafka"))
    }

    /// Whether it takes rows that change.
    pub fn takes_upserts(&self) -> bool {
        self.value("connector") == Some("upsert-kafka")
    }

    fn uses(&self, name: &str) -> bool {
        let is_field = FIELDS.iter().any(|(_, option)| *option == name);
        let is_of_files = matches!(name, "path" | "source.monitor-interval")
            || (name.starts_with("csv.") && self.has_format("csv"));
        match name {
            "connector" => true,
            "format" | "value.format" => self.format().is_some_and(|it| it.name == name),
            "key.format" | "key.fields" | "properties.auto.offset.reset" => self.is_kafka(),
            _ if self.is_kafka() => is_field && !is_of_files && !name.starts_with("csv."),
            _ => is_field && is_of_files && self.get("connector").is_some(),
        }
    }

    fn check_format(&self, settings: &mut StreamSettings) -> Result<(), SqlError> {
        let of_values: &[&str] = match self.value("connector") {
            Some("upsert-kafka") => &["json"],
            Some("kafka") => &["json", "debezium-json"],
            _ => &["json", "debezium-json", "csv"],
        };
        for (option, known) in
            [(self.format(), of_values), (self.get("key.format"), &["json", "raw"])]
        {
            if let Some(option) = option.filter(|it| !known.contains(&it.value.as_str())) {
                let (name, known) =
                    (String::from_iter(option.value.chars().take(64)), known.join("' or '"));
                let message = format!("the format '{name}' is not supported here: use '{known}'");
                return Err(SqlError::new(option.at, message));
            }
        }
        let is_debezium = self.has_format("debezium-json");
        let keyed = self.format().filter(|_| is_debezium);
        let keyed = keyed.or(self.get("connector").filter(|_| self.takes_upserts()));
        if let Some(option) = keyed.filter(|_| settings.primary_key.is_none()) {
            return Err(option.fault("needs a table with a PRIMARY KEY (…) NOT ENFORCED"));
        }
        if self.format().is_some() {
            settings.change_format = is_debezium.then_some(ChangeFormat::Debezium);
        }
        Ok(())
    }

    /// The settings of the source that feeds the table's stream.
    pub fn source(&self, stream: &str, table: &StreamSettings) -> Result<Value, SqlError> {
        let text = |name: &str| self.value(name).map(Value::from);
        let fields = match self.is_kafka() {
            true => {
                let brokers = self.value(SERVERS).map(|all| all.split([',', ';']).map(str::trim));
                vec![
                    ("type", Some("kafka".into())),
                    ("brokers", brokers.map(Value::from_iter)),
                    ("topic", text("topic")),
                    ("start", self.starts_at_end()?.then(|| "latest".into())),
                    ("security", self.security()?),
                ]
            }
            false => vec![
                ("type", Some("folder".into())),
                ("path", self.path()?.map(Value::from)),
                ("trigger_interval", text("source.monitor-interval")),
                ("nulls", text("csv.null-literal").map(|cell| json!([cell]))),
                ("csv", self.csv(table)),
            ],
        };
        Ok(object(fields.into_iter().chain([("stream", Some(stream.into()))])))
    }

    /// The settings of a sink for the rows of `query`. `source` has those of the table's source as
    /// they are now, since a password may have been changed there.
    pub fn sink(
        &self,
        query: &str,
        table: &StreamSettings,
        source: &Value,
    ) -> Result<Value, String> {
        if self.get("csv.null-literal").is_some()
            || (self.has_format("csv") && source.get("csv").is_none())
        {
            return Err(
                "INSERT INTO 'csv' needs declared columns, and no 'csv.null-literal'".to_owned()
            );
        }
        let listed = self.value("key.fields").map(|all| all.split(';').map(str::trim).collect());
        let key_fields =
            table.primary_key.clone().filter(|_| self.takes_upserts()).map(Value::from);
        let key_fields = key_fields.or(listed);
        let is_raw = key_fields.is_some() && self.value("key.format") == Some("raw");
        let shared = ["type", "path", "csv", "brokers", "topic", "security"];
        let shared = shared.map(|field| (field, source.get(field).cloned()));
        let own = [
            ("from", Some(format!("queries.{query}").into())),
            ("format", Some("bare".into())),
            ("key_fields", key_fields),
            ("raw_key", is_raw.then_some(true.into())),
        ];
        Ok(object(shared.into_iter().chain(own)))
    }

    /// Puts the faults of a connector's settings at the options that they came from.
    pub fn locate(&self, faults: Faults) -> Faults {
        let at = |name: &str| self.get(name).or(self.get("connector")).map(|option| option.at);
        let located = faults.0.into_iter().map(|fault| {
            let name = FIELDS.iter().find(|(field, _)| *field == fault.path);
            let name = name.map_or("connector", |(_, name)| name);
            let is_missing = fault.message.starts_with("is required");
            let cause = if is_missing { "is required" } else { &fault.message };
            SqlError::new(at(name).unwrap_or(Location::empty()), format!("'{name}': {cause}"))
                .into()
        });
        Faults(located.collect())
    }

    fn path(&self) -> Result<Option<&str>, SqlError> {
        let Some(option) = self.get("path") else { return Ok(None) };
        match option.value.split_once("://") {
            None => Ok(Some(&option.value)),
            Some(("file", path)) => Ok(Some(path)),
            Some((scheme, _)) => {
                let scheme = String::from_iter(scheme.chars().take(16));
                let remedy = "give a folder under --connector-root";
                Err(option.fault(format!("with {scheme}:// is not supported: {remedy}")))
            }
        }
    }

    /// Flink's files have no header. Those of a table that declares no columns must have one.
    fn csv(&self, table: &StreamSettings) -> Option<Value> {
        let columns = table.columns.as_ref().filter(|_| self.has_format("csv"))?;
        let names = columns.iter().filter(|it| it.is_physical()).map(|it| it.name.clone());
        let delimiter = self.value("csv.field-delimiter").map(|it| it.replace("\\t", "\t").into());
        Some(object([("columns", Some(names.collect())), ("delimiter", delimiter)]))
    }

    fn starts_at_end(&self) -> Result<bool, SqlError> {
        match self.get("scan.startup.mode").map(|option| (option, option.value.as_str())) {
            Some((_, "earliest-offset")) => Ok(false),
            Some((_, "latest-offset")) => Ok(true),
            None | Some((_, "group-offsets")) => {
                Ok(self.value("properties.auto.offset.reset") == Some("latest"))
            }
            Some((option, mode)) => {
                let mode = String::from_iter(mode.chars().take(32));
                let remedy = "use 'earliest-offset' or 'latest-offset'";
                Err(option.fault(format!("= '{mode}' is not supported: {remedy}")))
            }
        }
    }

    fn security(&self) -> Result<Option<Value>, SqlError> {
        let mut security = Map::new();
        for (field, name) in FIELDS {
            let (Some(field), Some(option)) = (field.strip_prefix("security."), self.get(name))
            else {
                continue;
            };
            let value = match field {
                "protocol" | "mechanism" => option.value.to_lowercase().replace('-', "_"),
                "username" | "password" => jaas_entry(&option.value, field)
                    .ok_or_else(|| option.fault("must hold username=\"…\" and password=\"…\""))?,
                _ => option.value.clone(),
            };
            security.insert(field.to_owned(), value.into());
        }
        Ok((!security.is_empty()).then(|| security.into()))
    }
}

fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Option<Value>)>) -> Value {
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The value of `name="value"` in a login module's line, in which a backslash escapes what follows.
fn jaas_entry(mut line: &str, wanted: &str) -> Option<String> {
    loop {
        let (before, after) = line.split_once('=')?;
        let mut characters = after.trim_start().chars();
        let quote = characters.next().filter(|first| matches!(first, '"' | '\''))?;
        let mut value = String::new();
        loop {
            match characters.next()? {
                '\\' => value.push(characters.next()?),
                end if end == quote => break,
                other => value.push(other),
            }
        }
        if before.split_whitespace().next_back() == Some(wanted) {
            return Some(value);
        }
        line = characters.as_str();
    }
}

//! Reads a spec from JSON. Serde stops at the first fault, so the JSON is first held against the
//! schema that the API publishes, which finds them all.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{QuerySpec, StreamSettings, size};
use crate::plan::compile::faults_of_spec_alone;
use crate::plan::fault::{nearest, suggest};
use crate::plan::{Fault, Faults};
use crate::time::strftime;

static OF_SPEC: LazyLock<Schemas> = LazyLock::new(Schemas::of::<QuerySpec>);
static OF_SETTINGS: LazyLock<Schemas> = LazyLock::new(Schemas::of::<StreamSettings>);

pub fn read_query_spec(json: &Value) -> Result<QuerySpec, Faults> {
    read(json, &OF_SPEC, faults_of_spec_alone)
}

pub fn read_stream_settings(json: &Value) -> Result<StreamSettings, Faults> {
    let check = |settings: &StreamSettings| settings.check().err().unwrap_or_default();
    let settings = read(json, &OF_SETTINGS, check)?;
    // Stored settings are checked too, and they must open whatever their pattern.
    let mut objections = Faults::default();
    let format = settings.time.as_ref().and_then(|time| time.format.as_deref());
    if let Some(Err(slip)) = format.map(strftime::check_days) {
        objections.add("time.format", slip.to_string());
    }
    objections.or(settings)
}

/// For a spec within an answer, which may come from a newer server.
pub fn known_part_of_spec<'de, D: Deserializer<'de>>(json: D) -> Result<QuerySpec, D::Error> {
    known_part(json, &OF_SPEC)
}

/// For a stream's settings within an answer.
pub fn known_part_of_settings<'de, D: Deserializer<'de>>(
    json: D,
) -> Result<StreamSettings, D::Error> {
    known_part(json, &OF_SETTINGS)
}

/// For other settings within an answer, which are read too seldom to keep their schema.
pub fn known_part_of<'de, T: ToSchema + DeserializeOwned, D: Deserializer<'de>>(
    json: D,
) -> Result<T, D::Error> {
    known_part(json, &Schemas::of::<T>())
}

/// Leaves out each field whose name or value this version does not know.
fn known_part<'de, T: DeserializeOwned, D: Deserializer<'de>>(
    json: D,
    schemas: &Schemas,
) -> Result<T, D::Error> {
    let mut reader = Reader { schemas, faults: Faults::default(), dropped: Vec::new() };
    let known = reader.value(&Value::deserialize(json)?, &schemas.root, "");
    serde_json::from_value(known.unwrap_or_default()).map_err(D::Error::custom)
}

/// For what is read too seldom to keep its schema.
pub fn read_settings<T: ToSchema + DeserializeOwned>(json: &Value) -> Result<T, Faults> {
    read(json, &Schemas::of::<T>(), |_| Faults::default())
}

/// Says why serde cannot read a request's body as a `T`, as far as the schema shows that.
pub fn check_shape<T: ToSchema>(json: &Value) -> Result<(), Faults> {
    let schemas = Schemas::of::<T>();
    let mut reader = Reader { schemas: &schemas, faults: Faults::default(), dropped: Vec::new() };
    reader.value(json, &schemas.root, "");
    let required = schemas.root["required"].as_array().into_iter().flatten();
    for name in required.filter_map(Value::as_str).filter(|name| json[name].is_null()) {
        reader.faults.add(name, "is required");
    }
    reader.faults.or(())
}

/// If the shape is wrong, `check` adds the faults of what is left, to spare the user a round.
fn read<T: DeserializeOwned>(
    json: &Value,
    schemas: &Schemas,
    check: impl Fn(&T) -> Faults,
) -> Result<T, Faults> {
    let mut reader = Reader { schemas, faults: Faults::default(), dropped: Vec::new() };
    let sound = reader.value(json, &schemas.root, "");
    let Reader { mut faults, dropped, .. } = reader;
    let Some(spec) = sound.and_then(|sound| faults.take("", serde_json::from_value(sound))) else {
        return Err(faults);
    };
    if faults.0.is_empty() {
        return Ok(spec);
    }
    for fault in check(&spec).0 {
        if !dropped.iter().any(|path| may_follow_from(&fault, path)) {
            faults.push(fault);
        }
    }
    Err(faults)
}

/// Whether the fault may only be there because the field at `dropped` was left out.
fn may_follow_from(fault: &Fault, dropped: &str) -> bool {
    let (object, field) = dropped.rsplit_once('.').unwrap_or(("", dropped));
    let decides_the_rest = matches!(field, "type" | "strategy" | "emit");
    let is_emptied = fault.path == object && fault.message.starts_with("is empty");
    is_emptied
        || fault.path.starts_with(if decides_the_rest { object } else { dropped })
        || fault.message.contains(&format!("`{}`", field.split('[').next().unwrap_or(field)))
}

struct Schemas {
    root: Value,
    named: BTreeMap<String, Value>,
}

impl Schemas {
    fn of<T: ToSchema>() -> Self {
        let json = |schema| serde_json::to_value(schema).unwrap_or_default();
        let mut named = Vec::new();
        T::schemas(&mut named);
        let named = named.into_iter().map(|(name, schema)| (name, json(schema))).collect();
        Self { root: json(T::schema()), named }
    }

    /// The forms that a value may take, with references followed.
    fn forms<'a>(&'a self, schema: &'a Value) -> Vec<&'a Value> {
        let reference = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next());
        if let Some(target) = reference.and_then(|name| self.named.get(name)) {
            return self.forms(target);
        }
        match schema["oneOf"].as_array() {
            Some(forms) => forms.iter().flat_map(|form| self.forms(form)).collect(),
            None if type_of(schema).is_some() => vec![schema],
            None => Vec::new(),
        }
    }
}

fn type_of(schema: &Value) -> Option<&str> {
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), |all| all);
    types.iter().filter_map(Value::as_str).find(|name| *name != "null")
}

fn fits(value: &Value, form: &Value) -> bool {
    match type_of(form) {
        Some("string") => value.is_string(),
        Some("integer") => value.is_u64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        _ => value.is_object(),
    }
}

fn describe(form: &Value) -> &'static str {
    match type_of(form) {
        Some("string") => "text in quotes",
        Some("integer") => "a whole number that is not negative",
        Some("number") => "a number",
        Some("boolean") => "true or false",
        Some("array") => "an array",
        _ => "an object",
    }
}

struct Reader<'a> {
    schemas: &'a Schemas,
    faults: Faults,
    /// The fields that the user meant to give, but that could not be read.
    dropped: Vec<String>,
}

impl Reader<'_> {
    /// The part of `value` that has the right shape.
    fn value(&mut self, value: &Value, schema: &Value, path: &str) -> Option<Value> {
        let forms = self.schemas.forms(schema);
        let Some(form) = forms.iter().find(|form| fits(value, form)) else {
            // Zero is the one duration that needs no unit.
            if value.as_u64() == Some(0) && forms.iter().any(|form| is_free_text(form)) {
                return Some("0".into());
            }
            let wanted: Vec<_> = forms.iter().map(|form| describe(form)).collect();
            let subject = if path.is_empty() { "the body " } else { "" };
            let hint = forms.iter().find_map(|form| self.hint(value, form)).unwrap_or_default();
            return self.drop(path, format!("{subject}must be {}{hint}", wanted.join(" or ")));
        };
        match (value, form["enum"].as_array()) {
            (Value::String(name), Some(known)) if !known.contains(value) => {
                let known: Vec<_> = known.iter().filter_map(Value::as_str).collect();
                self.drop(path, format!("unknown value `{name}`: {}", suggest(name, &known)))
            }
            (Value::String(text), _) if size::FIELDS.contains(&path) => {
                match size::bytes::<u64>(text) {
                    Ok(bytes) => Some(bytes.into()),
                    Err(remedy) => self.drop(path, remedy.to_owned()),
                }
            }
            (Value::Array(items), _) => {
                let items = items.iter().enumerate().map(|(index, item)| {
                    self.value(item, &form["items"], &format!("{path}[{index}]"))
                });
                // All or nothing, or the paths of later faults would be off.
                items.collect::<Vec<_>>().into_iter().collect()
            }
            (Value::Object(members), _) => Some(self.object(members, form, path).into()),
            _ => Some(value.clone()),
        }
    }

    /// How to give this form to a value that lacks it.
    fn hint(&self, value: &Value, form: &Value) -> Option<String> {
        if self.schemas.forms(&form["items"]).iter().any(|item| fits(value, item)) {
            return Some(": put it between `[` and `]`".to_owned());
        }
        let fields = Vec::from_iter(form["properties"].as_object()?.keys().map(String::as_str));
        Some(format!("; its fields are `{}`", fields.join("`, `")))
    }

    fn object(
        &mut self,
        members: &Map<String, Value>,
        form: &Value,
        path: &str,
    ) -> Map<String, Value> {
        let path_of = |name: &str| match path {
            "" => name.to_owned(),
            _ => format!("{path}.{name}"),
        };
        let mut sound = Map::new();
        for (name, value) in members {
            let fields = form["properties"].as_object();
            let schema = fields.map_or(form.get("additionalProperties"), |fields| fields.get(name));
            match schema {
                Some(_) if value.is_null() => {}
                Some(schema) => {
                    let value = self.value(value, schema, &path_of(name));
                    sound.extend(value.map(|value| (name.clone(), value)));
                }
                None if self.faults.is_full() => {}
                None => {
                    let known: Vec<_> =
                        fields.into_iter().flat_map(Map::keys).map(String::as_str).collect();
                    self.dropped.extend(nearest(name, known.iter().copied()).map(path_of));
                    self.faults
                        .add(path_of(name), format!("unknown field: {}", suggest(name, &known)));
                }
            }
        }
        sound
    }

    fn drop(&mut self, path: &str, message: String) -> Option<Value> {
        self.faults.add(path, message);
        self.dropped.push(path.to_owned());
        self.dropped.extend(path.split_once('[').map(|(array, _)| array.to_owned()));
        None
    }
}

fn is_free_text(form: &Value) -> bool {
    type_of(form) == Some("string") && form["enum"].is_null()
}

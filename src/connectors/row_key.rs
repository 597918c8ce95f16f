//! A message's key, made of fields of its row.

use crate::expr::{Value, json};
use crate::plan::Options;
use crate::wire::SinkSettings;

pub struct RowKey {
    fields: Vec<String>,
    is_raw: bool,
}

impl RowKey {
    /// `None` if the settings ask for none.
    pub fn check(settings: &SinkSettings, options: &mut Options<'_>) -> Option<Self> {
        let (count, is_raw) =
            (settings.key_fields.as_ref().map(Vec::len), settings.raw_key == Some(true));
        if is_raw && count != Some(1) {
            options.fault("raw_key", "needs exactly one name in `key_fields`");
        } else if count == Some(0) {
            options.fault("key_fields", "is empty: name a field of the rows, or leave it out");
        }
        if !settings.from.as_ref().is_some_and(|from| from.starts_with("queries.")) {
            options.refuse("a sink of a stream", &[("key_fields", count.is_some())]);
        }
        Some(Self { fields: settings.key_fields.clone()?, is_raw })
    }

    /// Whether a result's `key` is this one and a `_copy`. Of such rows a topic has only the latest,
    /// which has no number: taking another back must not delete it.
    pub fn is_further_copy(&self, key: &str) -> bool {
        let is_own = |name: &str| name == "_copy" || self.fields.iter().any(|field| field == name);
        json::member(key, "_copy").is_some() && json::members(key).all(|(name, _)| is_own(&name))
    }

    /// `object` is the row, or the key of a row that is taken back.
    pub fn of(&self, object: Option<&str>) -> Option<String> {
        let object = object?;
        let raw = |name: &String| json::member(object, name).unwrap_or("null");
        if self.is_raw {
            return Value::from_json(raw(self.fields.first()?)).into_text().map(Into::into);
        }
        let member =
            |name: &String| format!("{}:{}", serde_json::Value::from(name.as_str()), raw(name));
        Some(format!("{{{}}}", Vec::from_iter(self.fields.iter().map(member)).join(",")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Faults;

    #[test]
    fn a_key_is_an_object_of_its_fields_or_the_text_of_one() {
        for (fields, raw_key, expected) in
            [(&["b", "a"][..], None, r#"{"b":2,"a":"x"}"#), (&["a"], Some(true), "x")]
        {
            let key_fields = Some(fields.iter().map(ToString::to_string).collect());
            let from = Some("queries.q".to_owned());
            let settings = SinkSettings { from, key_fields, raw_key, ..SinkSettings::default() };
            let key =
                RowKey::check(&settings, &mut Options::new("", &mut Faults::default())).unwrap();
            assert_eq!(key.of(Some(r#"{"a":"x","b":2,"c":3}"#)).unwrap(), expected);
            let keys = [r#"{"a":1,"_copy":2}"#, r#"{"a":1}"#, r#"{"_row":"0f","_copy":2}"#];
            assert_eq!(keys.map(|it| key.is_further_copy(it)), [true, false, false]);
        }
    }
}

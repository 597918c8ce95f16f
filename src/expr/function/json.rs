//! Functions of arrays and objects, and of text that holds JSON.

use serde::de::IgnoredAny;

use super::{
    ANY_NUMBER, Arguments, Function, Outcome, Prepared, Returns, check_size, prepared, sees_null,
    staged, strict,
};
use crate::expr::{BadValue, Comparison, Value, json};

pub(super) const FUNCTIONS: &[Function] = &[
    staged("JSON_VALUE", (2, 2), Returns::Any, 1..2, |call| {
        at_path(call, |raw| {
            raw.map(Value::from_json).filter(|found| !matches!(found, Value::Json(_)))
        })
    }),
    staged("JSON_QUERY", (2, 2), Returns::Any, 1..2, |call| {
        at_path(call, |raw| {
            raw.map(Value::from_json).filter(|found| matches!(found, Value::Json(_)))
        })
    }),
    staged("JSON_EXISTS", (2, 2), Returns::Boolean, 1..2, |call| {
        at_path(call, |raw| Some(Value::Bool(raw.is_some())))
    }),
    strict("JSON_STRING", (1, 1), Returns::Text, |call| {
        Ok(Value::Text(call.get(0).to_json().into()))
    }),
    sees_null("JSON_ARRAY", (0, ANY_NUMBER), Returns::Array, |call| array(call.0.drain(..))),
    strict("CARDINALITY", (1, 1), Returns::Number, |call| match call.get(0) {
        Value::Json(text) => {
            Ok(((json::elements(text).count() + json::sorted_members(text).len()) as i64).into())
        }
        other => Err(BadValue::expected("an array or an object", other)),
    }),
    strict("ARRAY_CONTAINS", (2, 2), Returns::Boolean, |call| {
        let is_wanted = |element| Comparison::Equal.apply(&element, call.get(1)) == Ok(Some(true));
        Ok(Value::Bool(elements(call.get(0))?.any(is_wanted)))
    }),
    strict("ARRAY_JOIN", (2, 2), Returns::Text, |call| {
        let separator = call.text(1);
        super::text::join(&separator, elements(call.get(0))?).map(Value::into_owned)
    }),
];

fn elements<'a>(array: &'a Value<'_>) -> Result<impl Iterator<Item = Value<'a>>, BadValue> {
    match array {
        Value::Json(text) if text.starts_with('[') => {
            Ok(json::elements(text).map(Value::from_json))
        }
        other => Err(BadValue::expected("an array", other)),
    }
}

pub(super) fn array<'a>(values: impl Iterator<Item = Value<'a>>) -> Outcome<'static> {
    let (mut out, mut size) = (Vec::new(), Ok(()));
    json::write_list(*b"[]", values, &mut out, |value, out| {
        if size.is_ok() {
            value.write_json(out);
            size = check_size(out.len());
        }
    });
    size.map(|()| Value::Json(String::from_utf8(out).unwrap_or_default().into()))
}

enum Step {
    Member(String),
    /// From 0, as in every JSON path.
    Element(usize),
}

fn at_path(
    call: &mut Arguments<'_>,
    give: fn(Option<&str>) -> Option<Value<'_>>,
) -> Result<Prepared, BadValue> {
    let path = read_path(&call.text(1)).ok_or_else(|| {
        BadValue::new("not a JSON path; write one like $.items[0].name or $['a b']")
    })?;
    prepared(move |call| {
        let document = match call.get(0) {
            Value::Json(text) => Some(&**text),
            Value::Text(text) => {
                serde_json::from_str::<IgnoredAny>(text).ok().map(|_| text.trim_ascii())
            }
            _ => None,
        };
        let found = path.iter().fold(document, |raw, step| match step {
            // Unlike a field's name, a path is exact in letter case.
            Step::Member(name) => {
                json::members(raw?).filter(|(own, _)| own == name).last().map(|(_, raw)| raw)
            }
            Step::Element(index) => json::elements(raw?).nth(*index),
        });
        Ok(give(found).unwrap_or_default().into_owned())
    })
}

fn read_path(text: &str) -> Option<Vec<Step>> {
    const MOST_STEPS: usize = 64;
    let mut rest = text.strip_prefix("lax ").unwrap_or(text).trim().strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.is_empty() && steps.len() < MOST_STEPS {
        let quoted = [("['", "']"), ("[\"", "\"]"), (".\"", "\"")]
            .into_iter()
            .find_map(|(open, close)| rest.strip_prefix(open)?.split_once(close));
        let (step, after) = if let Some((name, after)) = quoted {
            (Step::Member(name.into()), after)
        } else if let Some(dotted) = rest.strip_prefix('.') {
            let (name, after) = dotted.split_at(dotted.find(['.', '[']).unwrap_or(dotted.len()));
            (!matches!(name, "" | "*")).then(|| (Step::Member(name.into()), after))?
        } else {
            let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
            (Step::Element(index.parse().ok()?), after)
        };
        steps.push(step);
        rest = after;
    }
    rest.is_empty().then_some(steps)
}

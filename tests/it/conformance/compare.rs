//! When output counts as what a case expects.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

pub type Mismatch = String;

pub fn matches(expected: &Value, actual: &Value) -> bool {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => {
            expected.keys().eq(actual.keys())
                && expected.values().zip(actual.values()).all(|(left, right)| matches(left, right))
        }
        (Value::Array(expected), Value::Array(actual)) => {
            expected.len() == actual.len()
                && expected.iter().zip(actual).all(|(left, right)| matches(left, right))
        }
        (Value::Number(expected), Value::Number(actual)) => {
            let (left, right) = (expected.as_f64().unwrap(), actual.as_f64().unwrap());
            match expected.as_i128() {
                Some(whole) if actual.is_f64() => right.fract() == 0.0 && right as i128 == whole,
                Some(whole) => actual.as_i128() == Some(whole),
                None => (left - right).abs() <= 1e-9 * left.abs().max(right.abs()).max(1.0),
            }
        }
        (Value::String(expected), Value::String(actual)) if is_whole_second(expected) => {
            *actual == expected.replace('Z', ".000Z")
        }
        _ => expected == actual,
    }
}

fn is_whole_second(text: &str) -> bool {
    text.replace(|character: char| character.is_ascii_digit(), "0") == "0000-00-00T00:00:00Z"
}

/// Pairs each expected item with an actual one that agrees on the fields that it has.
pub fn expect_items(
    what: &str,
    expected: &[Value],
    mut actual: Vec<Value>,
) -> Result<(), Mismatch> {
    let mut expected: Vec<_> = expected.iter().map(|item| item.as_object().unwrap()).collect();
    // The most specific go first, so that a vaguer one cannot take their match.
    expected.sort_by_key(|fields| Reverse(fields.len()));
    expected.retain(|fields| {
        let agrees = |item: &Value| {
            fields.iter().all(|(name, value)| item.get(name).is_some_and(|own| matches(value, own)))
        };
        actual.iter().position(agrees).map(|found| actual.remove(found)).is_none()
    });
    if expected.is_empty() && actual.is_empty() {
        return Ok(());
    }
    expected.truncate(2);
    actual.truncate(2);
    Err(format!("{what}: missing {}, unexpected {}", json!(expected), json!(actual)))
}

/// The table of a consumer that has applied all of `results`.
pub fn upserted(results: &[Value]) -> Result<Vec<Value>, Mismatch> {
    let mut table = BTreeMap::<String, &Value>::new();
    for result in results {
        let key = if result["key"].is_null() { &result["seq"] } else { &result["key"] };
        let identity = format!("{} {key}", result["window"]);
        if result["kind"] == "reset" {
            table.clear();
        } else if table.get(&identity).is_some_and(|held| held["final"] == true) {
            return Err(format!("a final row changed: {result}"));
        } else if result["kind"] != "retract" {
            table.insert(identity, result);
        } else if table.remove(&identity).is_none() {
            return Err(format!("a row that was never given is retracted: {result}"));
        }
    }
    Ok(table.into_values().cloned().collect())
}

pub fn check_shape(results: &[Value]) -> Result<(), Mismatch> {
    if results.last().is_some_and(|last| last["last_in_batch"] != true) {
        return Err("the last result is not `last_in_batch`".to_owned());
    }
    let closed =
        results.iter().filter(|result| result["kind"] == "on_time" && !result["key"].is_null());
    let bounds = closed.filter_map(|result| {
        result["window"]["end"].as_str().zip(result["window"]["start"].as_str())
    });
    if !bounds.is_sorted() {
        return Err("windows did not close in order of end, then start".to_owned());
    }
    Ok(())
}

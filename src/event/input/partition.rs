//! The partition of a record whose envelope names none.

use super::DecodeOptions;
use crate::event::envelope::{Envelopes, EnvelopesBuilder};
use crate::event::{DEFAULT_PARTITION, Events, FieldReader};
use crate::expr::{Value, json};

pub fn settle(
    events: &Events,
    envelopes: EnvelopesBuilder,
    options: &DecodeOptions<'_>,
) -> Envelopes {
    let of_request = options.partition.filter(|name| !name.is_empty());
    match (of_request, options.partition_field) {
        (None, Some(field)) => by_field(events, envelopes, field),
        (name, _) => envelopes.finish(events.len(), name.unwrap_or(DEFAULT_PARTITION)),
    }
}

/// `path` is the name of a field, or else leads into one, with dots between its steps.
fn by_field(events: &Events, envelopes: EnvelopesBuilder, path: &str) -> Envelopes {
    let mut wanted = vec![(path.to_owned(), 0)];
    let nested = path.split_once('.');
    wanted.extend(nested.map(|(outermost, _)| (outermost.to_owned(), 1)));
    let fields = FieldReader::new(wanted).bind(events);
    let mut row = [Value::Null, Value::Null];
    let mut spelling = Vec::new();
    envelopes.finish_with(events.len(), |event, name| {
        fields.read(event, &mut row);
        let value = match (&row, nested) {
            ([Value::Null, Value::Json(outermost)], Some((_, steps))) => steps
                .split('.')
                .try_fold(&**outermost, json::member)
                .map_or(Value::Null, Value::from_json),
            ([value, _], _) => value.borrowed(),
        };
        match value {
            Value::Text(text) => name.push_str(&text),
            Value::Null => {}
            other => {
                spelling.clear();
                other.write_json(&mut spelling);
                name.push_str(&String::from_utf8_lossy(&spelling));
            }
        }
        if name.is_empty() {
            name.push_str(DEFAULT_PARTITION);
        }
    })
}

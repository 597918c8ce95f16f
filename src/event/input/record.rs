//! Events that come wrapped: in a record's envelope, or as a CloudEvent.

use std::borrow::Cow;

use super::cursor::{Cause, Cursor, excerpt};
use super::json::{TextEnd, for_each_object};
use super::reader::Draft;
use super::{CloudEventHeaders, DecodeError, Shape};
use crate::event::fields::value_of;
use crate::event::scan::{Field, Index, Kind, Scanner};
use crate::event::{Envelope, EventsBuilder};
use crate::expr::Value;
use crate::time::{Instant, TimeFormat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrapper {
    Record,
    CloudEvent,
}

/// The members of one wrapper that matter. One that is `null` is absent.
#[derive(Debug, Default)]
struct Members {
    event: Option<Field>,
    partition: Option<Field>,
    key: Option<Field>,
    timestamp: Option<Field>,
    deletes: bool,
}

pub fn read(cursor: &mut Cursor<'_>, place: &mut TextEnd, wrapper: Wrapper) -> Draft {
    let (text, options) = (cursor.text(), cursor.options);
    let (mut builder, mut starts) = (EventsBuilder::new(), Vec::new());
    let mut scanner = Scanner::new(options.limits.max_nesting.saturating_add(1));
    let time_format = TimeFormat::auto();
    let outcome = for_each_object(cursor, place, &mut scanner, |scanner, span| {
        let members = match wrapper {
            Wrapper::Record => members_of_record(scanner.index(), options.shape)?,
            Wrapper::CloudEvent => members_of_cloud_event(scanner.index())?,
        };
        scanner.truncate(0);
        let event = members.event.map_or("{}", |field| &text[field.span()]);
        if !event.starts_with('{') {
            let name = if wrapper == Wrapper::Record { "value" } else { "data" };
            let found = excerpt(event);
            return Err(Cause::Other(format!("`{name}` must be a JSON object, not `{found}`")));
        }
        let partition = members.partition.map(|it| label("partition", it, text)).transpose()?;
        let key = members.key.map(|field| match &text[field.span()] {
            // A primary key may have several fields.
            several if members.deletes && several.starts_with(['{', '[']) => Ok(several.into()),
            _ => label("key", field, text),
        });
        let key = key.transpose()?;
        let timestamp =
            members.timestamp.map(|field| value_of(&field, text).to_instant(time_format));
        let timestamp = timestamp.transpose().map_err(|_| {
            let forms = "like 2024-01-01T00:00:00Z, or a count since 1970 such as 1704067200000";
            Cause::Other(format!("the record's time must be {forms}"))
        })?;
        let labels = [&partition, &key].into_iter().flatten().map(|label| label.len());
        if event.len() + labels.sum::<usize>() > options.limits.max_event_bytes {
            return Err(Cause::TooLarge);
        }
        let partition = partition.as_deref().filter(|name| !name.is_empty());
        let envelope = Envelope { partition, key: key.as_deref(), timestamp };
        let push = if members.deletes { EventsBuilder::push_delete } else { EventsBuilder::push };
        push(&mut builder, event, envelope).map_err(|problem| Cause::Other(problem.to_string()))?;
        starts.push(span.start);
        Ok(())
    });
    Draft::built(builder, starts, outcome)
}

fn members_of_record(index: &Index, shape: Shape) -> Result<Members, Cause> {
    let mut members = Members::default();
    for field in index.fields(0) {
        let member = match index.name_of(field) {
            "value" => {
                members.deletes = field.kind() == Kind::Null;
                &mut members.event
            }
            "partition" => &mut members.partition,
            "key" => &mut members.key,
            "timestamp" => &mut members.timestamp,
            unknown => {
                return Err(Cause::Other(format!(
                    "a record has `value`, `key`, `partition` and `timestamp`, but no `{}`; put \
                     the event in `value`, or post bare events to the stream's /events",
                    excerpt(unknown)
                )));
            }
        };
        *member = unless_null(field);
    }
    let advice = match (members.deletes, members.key) {
        (false, _) if members.event.is_none() => "the record has no `value`; put the event there",
        (true, _) if shape != Shape::Changes => {
            "the record has no `value`; put the event there, since `null` deletes only in a stream \
             with a `primary_key`"
        }
        (true, None) => "the record's `value` is `null`; give the `key` of the row to delete",
        _ => return Ok(members),
    };
    Err(Cause::Other(advice.to_owned()))
}

fn members_of_cloud_event(index: &Index) -> Result<Members, Cause> {
    let mut members = Members::default();
    let (mut version, mut binary_data) = (None, None);
    for field in index.fields(0) {
        let member = match index.name_of(field) {
            "data" => &mut members.event,
            "time" => &mut members.timestamp,
            "partitionkey" => &mut members.key,
            "specversion" => &mut version,
            "data_base64" => &mut binary_data,
            _ => continue,
        };
        *member = unless_null(field);
    }
    let advice = match (version, binary_data) {
        (Some(_), None) => return Ok(members),
        (None, _) => "a CloudEvent needs `specversion`; send a bare event as application/json",
        (_, Some(_)) => "`data_base64` is not read here; send a JSON object in `data`",
    };
    Err(Cause::Other(advice.to_owned()))
}

/// The envelope of a CloudEvent in binary mode.
pub fn envelope_of_headers(headers: CloudEventHeaders<'_>) -> Result<Envelope<'_>, DecodeError> {
    let timestamp = headers.time.map(Instant::parse_rfc3339).transpose().map_err(|error| {
        DecodeError::Unreadable(format!("the ce-time header cannot be read: {error}"))
    })?;
    Ok(Envelope { partition: None, key: headers.partition_key, timestamp })
}

fn unless_null(field: &Field) -> Option<Field> {
    (field.kind() != Kind::Null).then_some(*field)
}

/// Text, or a number as it was written, since shards and ids are often numbered.
fn label<'a>(name: &str, field: Field, text: &'a str) -> Result<Cow<'a, str>, Cause> {
    let written = &text[field.span()];
    match value_of(&field, text) {
        Value::Text(label) => Ok(label),
        Value::Number(_) => Ok(written.into()),
        _ => Err(Cause::Other(format!("`{name}` must be text, not `{}`", excerpt(written)))),
    }
}

//! Turns a batch's results or records into Kafka's messages.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::connectors::driver::AttemptError;
use crate::connectors::row_key::RowKey;
use crate::connectors::sink::Batch;
use crate::time::Timestamp;
use crate::wire::SinkFormat;

/// A compacted topic takes no message without a key. No row has this one.
const RESET_KEY: &str = r#""reset""#;
/// At least what a message's headers and framing take.
const OVERHEAD_BYTES: usize = 80;

#[derive(Clone)]
pub struct Message<'a> {
    /// How many items of the batch come before its own.
    pub item: u64,
    /// The name and the value of the header that numbers it.
    pub number: (&'static str, u64),
    pub key: Option<Cow<'a, str>>,
    /// `None` is a tombstone.
    pub value: Option<&'a str>,
    pub timestamp: Option<i64>,
    /// Unless the key decides.
    pub partition: Option<i32>,
}

#[derive(Deserialize)]
struct ResultFields<'a> {
    seq: u64,
    kind: &'a str,
    #[serde(borrow)]
    window: Option<&'a RawValue>,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow)]
    row: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct RecordFields<'a> {
    offset: u64,
    key: Option<String>,
    timestamp: &'a str,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    #[serde(default)]
    erased: bool,
}

impl Message<'_> {
    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.key.as_deref().map_or(0, str::len) + self.value.map_or(0, str::len)
    }
}

pub fn of_results<'a>(
    batch: &'a Batch,
    format: SinkFormat,
    key: Option<&RowKey>,
    count_partitions: impl FnOnce() -> Result<i32, AttemptError>,
) -> Result<Vec<Message<'a>>, AttemptError> {
    let results: Vec<ResultFields<'_>> = batch.items()?;
    let is_full = format == SinkFormat::Full;
    let wholes = if is_full { batch.texts(format)? } else { Vec::new() };
    let sends_reset = is_full && results.iter().any(|result| result.kind == "reset");
    let partitions = if sends_reset { count_partitions()? } else { 0 };
    let mut messages = Vec::with_capacity(results.len());
    for (item, result) in results.into_iter().enumerate() {
        let is_copy = || key.zip(result.key).is_some_and(|(key, it)| key.is_further_copy(it.get()));
        if !is_full && (result.kind == "erased" || is_copy()) {
            continue;
        }
        let bare = result.row.filter(|_| result.kind != "retract").map(RawValue::get);
        let message = Message {
            item: item as u64,
            number: ("seq", result.seq),
            key: match key {
                Some(key) => {
                    key.of(bare.or(result.key.or(result.row).map(RawValue::get))).map(Cow::from)
                }
                None => result.identity(),
            },
            value: wholes.get(item).copied().or(bare),
            timestamp: None,
            partition: None,
        };
        if result.kind != "reset" {
            messages.push(message);
            continue;
        }
        // It concerns every key, and so the reader of every partition.
        messages.extend((0..partitions).map(|partition| Message {
            key: Some(RESET_KEY.into()),
            partition: Some(partition),
            ..message.clone()
        }));
    }
    Ok(messages)
}

impl<'a> ResultFields<'a> {
    /// What a later result must share with this one to replace or retract its row.
    fn identity(&self) -> Option<Cow<'a, str>> {
        let key = self.key?.get();
        Some(match self.window {
            Some(window) => format!(r#"{{"window":{window},"key":{key}}}"#).into(),
            None => key.into(),
        })
    }
}

pub fn of_records(batch: &Batch, format: SinkFormat) -> Result<Vec<Message<'_>>, AttemptError> {
    let wholes = if format == SinkFormat::Full { batch.texts(format)? } else { Vec::new() };
    let records = (0..).zip(batch.items::<RecordFields>()?);
    let records = records.filter(|(_, record)| !record.erased || format == SinkFormat::Full);
    let messages = records.map(|(item, RecordFields { offset, key, timestamp, value, .. })| {
        let millis = Timestamp::parse_rfc3339(timestamp).ok().map(Timestamp::millis);
        Message {
            item,
            number: ("offset", offset),
            key: key.map(Cow::from),
            value: wholes.get(item as usize).copied().or(value.map(RawValue::get)),
            // Kafka has no time before 1970, and librdkafka takes zero to mean the present.
            timestamp: millis.filter(|millis| *millis > 0),
            partition: None,
        }
    });
    Ok(messages.collect())
}

//! The sink that appends a query's rows to a stream of this server.
//!
//! Like a source, it stores how far it has come in the same frame as the events, so a batch that is
//! delivered again adds nothing twice.

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Environment;
use super::driver::{Attempt, AttemptError};
use super::kinds::SinkKind;
use super::sink::{Batch, OpenSink, Sink};
use super::source::SourcePosition;
use crate::event::{Envelope, Events, EventsBuilder};
use crate::expr::json;
use crate::plan::Options;
use crate::service::{Appender, SourceBatch, key_of};
use crate::wire::{SinkSettings, StreamSettings};

pub const SINK: SinkKind = SinkKind {
    fields: &["stream"],
    configure,
    default_batch_size: 100_000,
    default_interval: Duration::ZERO,
};

/// The keys of its position: the last batch that is stored whole, and the cursor in which query's
/// results. A replaced query may give other results under the same cursors.
const BATCH: &str = "batch";
const QUERY: &str = "query";
const CURSOR: &str = "cursor";

struct StreamSink {
    stream: Appender,
    position: SourcePosition,
}

#[derive(Deserialize)]
struct ResultFields<'a> {
    kind: &'a str,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow)]
    row: Option<&'a RawValue>,
}

/// The events of some results, up to the first that cannot be one.
struct Converted {
    events: Events,
    /// For each event, the place of its result.
    places: Vec<usize>,
    refusal: Option<(usize, String)>,
}

fn configure(
    settings: &SinkSettings,
    _: &Environment,
    options: &mut Options<'_>,
) -> Option<OpenSink> {
    options.require("the type `stream`", "stream", settings.stream.is_some(), "\"alerts\"");
    if settings.from.as_ref().is_some_and(|from| !from.starts_with("queries.")) {
        options.fault("from", "must be a query, as in \"queries.alerts\"");
    }
    Some(Box::new(|attempt| {
        let (mut stream, position) = attempt.link.appender(&attempt.record)?;
        let declared = stream.settings().partitions.unwrap_or_default();
        if declared.contains(&attempt.record.name) {
            stream.announce(declared)?;
        }
        Ok(Box::new(StreamSink { stream, position }))
    }))
}

impl Sink for StreamSink {
    fn deliver(&mut self, attempt: &Attempt<'_>, batch: &Batch) -> Result<(), AttemptError> {
        if self.position.get(BATCH) == Some(&batch.id) {
            return Ok(());
        }
        let query = attempt.record.query.unwrap_or_default().to_string();
        let stored = self.position.get(CURSOR).filter(|_| self.position.get(QUERY) == Some(&query));
        let stored = stored.and_then(|cursor| cursor.parse::<u64>().ok()).unwrap_or(0);
        let results: Vec<ResultFields<'_>> = batch.items()?;
        let first = (stored.saturating_sub(batch.range.start) as usize).min(results.len());
        let settings = self.stream.settings();
        let convert = |end| convert(&results[first..end], attempt, &settings);
        let Converted { mut events, places, mut refusal } = convert(results.len());
        if let Some((event, cause)) = self.stream.first_refusal(&mut events)? {
            let place = places.get(event).copied().unwrap_or(0);
            (events, refusal) = (convert(first + place).events, Some((place, cause)));
            self.stream.first_refusal(&mut events)?;
        }
        let done = refusal.as_ref().map_or(results.len(), |(place, _)| first + place) as u64;
        self.position.insert(QUERY.to_owned(), query);
        self.position.insert(CURSOR.to_owned(), stored.max(batch.range.start + done).to_string());
        self.position.extend(refusal.is_none().then(|| (BATCH.to_owned(), batch.id.clone())));
        let position = self.position.clone().into_iter().map(|(key, value)| (key, Some(value)));
        let piece = SourceBatch { events, position: position.collect(), unreadable: Vec::new() };
        self.stream.append_checked(piece)?;
        self.stream.flush()?;
        refusal.map_or(Ok(()), |(_, cause)| Err(AttemptError::Refused { before: done, cause }))
    }
}

fn convert(
    results: &[ResultFields<'_>],
    attempt: &Attempt<'_>,
    table: &StreamSettings,
) -> Converted {
    let limits = attempt.environment.limits;
    let mut events = EventsBuilder::with_max_nesting(limits.max_nesting);
    let (mut places, mut refusal) = (Vec::new(), None);
    let envelope = Envelope { partition: Some(&attempt.record.name), ..Envelope::default() };
    for (place, result) in results.iter().enumerate() {
        let key = result.key.map(RawValue::get);
        // Of the present rows that share a key, the table has the latest, which has no number.
        if key
            .is_some_and(|key| table.primary_key.is_some() && json::member(key, "_copy").is_some())
        {
            continue;
        }
        let pushed = match (result.kind, result.row.map(RawValue::get)) {
            ("retract", _) if table.primary_key.is_none() => {
                Err("it takes a row back, which only a stream with a `primary_key` can".to_owned())
            }
            ("retract", row) => {
                // A repair takes back rows that have no key of their own.
                let of_row = table.primary_key.as_deref().zip(row.filter(|_| key.is_none()));
                let of_row = of_row.and_then(|(names, row)| key_of(names, row));
                let key = key.or(of_row.as_deref());
                events.push_delete("{}", Envelope { key, ..envelope }).map_err(|it| it.to_string())
            }
            ("reset", _) | (_, None) => continue,
            (_, Some(row)) if row.len() > limits.max_event_bytes => {
                Err("its row is larger than --max-event-bytes".to_owned())
            }
            (_, Some(row)) => {
                let envelope = Envelope { timestamp: table.timestamp_in(row), ..envelope };
                // A changed row replaces the table's whatever their times, so that goes first.
                let has_time = table.time.is_some() || envelope.timestamp.is_some();
                let old = table.primary_key.as_deref().filter(|_| has_time && key.is_some());
                if let Some(old) = old.and_then(|names| key_of(names, row)) {
                    let envelope = Envelope { key: Some(&old), timestamp: None, ..envelope };
                    places.extend(events.push_delete("{}", envelope).is_ok().then_some(place));
                }
                events.push(row, envelope).map_err(|problem| problem.to_string())
            }
        };
        if let Err(cause) = pushed {
            refusal = Some((place, cause));
            break;
        }
        places.push(place);
    }
    Converted { events: events.finish(), places, refusal }
}

//! What a type of sink provides, and the loop that runs it.
//!
//! A batch goes through three steps: the sink stages it, its bounds are stored, the sink delivers
//! it. After a crash or an error the stored batch is delivered again, with the same items and id.
//! Only a batch that the other side refuses for its size is replaced, by its first half.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::driver::{Attempt, AttemptError};
use super::settings;
use crate::service::{Items, SinkCursor, Unconfirmed};
use crate::wire::SinkFormat;

/// Opens a sink whose settings have been checked.
pub type OpenSink = Box<dyn FnOnce(&Attempt<'_>) -> Result<Box<dyn Sink>, AttemptError> + Send>;

/// It is dropped after any error and opened again. Its methods may block.
pub trait Sink {
    /// Prepares what nobody can see yet. All earlier batches are done with by now. After a crash
    /// here, the next batch may have other bounds.
    fn stage(&mut self, _batch: &Batch) -> Result<(), AttemptError> {
        Ok(())
    }

    /// Returns once the other side has the batch for good.
    fn deliver(&mut self, attempt: &Attempt<'_>, batch: &Batch) -> Result<(), AttemptError>;
}

/// Consecutive results of a query, or records of a stream. There is at least one.
pub struct Batch {
    /// The same for each delivery of this batch, and unlike that of any other. It has only digits,
    /// letters and `-`, and those of one sink sort in the order of their batches.
    pub id: String,
    /// An array of them as the API serves them. Each result has a line of its own.
    pub json: Vec<u8>,
    pub has_results: bool,
    /// Whether it was staged by an earlier instance of the sink, and may have been delivered.
    pub is_retry: bool,
    /// The sink's cursors before and after it. The items' offsets are these, and their seqs one more.
    pub range: Range<u64>,
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    #[serde(default)]
    erased: bool,
}

impl Batch {
    /// Each item, read into the fields that a sink cares for.
    pub fn items<'a, T: Deserialize<'a>>(&'a self) -> Result<Vec<T>, AttemptError> {
        serde_json::from_slice(&self.json).map_err(unreadable)
    }

    /// The JSON of each item, on one line. A `reset` has no bare form, so there may be none.
    pub fn texts(&self, format: SinkFormat) -> Result<Vec<&str>, AttemptError> {
        match (self.has_results, format == SinkFormat::Full) {
            (true, true) => self.results(),
            (true, false) => self.bare_rows(),
            (false, true) => {
                Ok(self.items::<&RawValue>()?.into_iter().map(RawValue::get).collect())
            }
            (false, false) => self.bare_events(),
        }
    }

    fn results(&self) -> Result<Vec<&str>, AttemptError> {
        let text = simdutf8::basic::from_utf8(&self.json).map_err(unreadable)?;
        let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']'));
        let (text, mut start) = (text.ok_or_else(|| unreadable("it is in no array"))?, 0);
        let ends = memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]);
        let lines = ends.map(|end| &text[std::mem::replace(&mut start, end + 1)..end]);
        Ok(lines.map(|line| line.strip_suffix(',').unwrap_or(line)).collect())
    }

    fn bare_rows(&self) -> Result<Vec<&str>, AttemptError> {
        let mut rows = Vec::new();
        for result in self.results()? {
            match Items::kind_and_row(result).ok_or_else(|| unreadable("it has no row"))? {
                ("retract", _) => {
                    return Err(AttemptError::Stop(
                        "the query has retracted a row, which a bare row cannot say: create the sink \
                         with \"format\": \"full\", or use a query whose output is `append`"
                            .to_owned(),
                    ));
                }
                (_, "null") => {}
                (_, row) => rows.push(row),
            }
        }
        Ok(rows)
    }

    fn bare_events(&self) -> Result<Vec<&str>, AttemptError> {
        let records: Vec<Record<'_>> = self.items()?;
        let records = records.iter().filter(|record| !record.erased);
        let events: Option<_> = records.map(|it| it.value.map(RawValue::get)).collect();
        events.ok_or_else(|| {
            AttemptError::Stop(
                "a record deletes a row of the stream, which a bare event cannot say: create the sink \
                 with \"format\": \"full\""
                    .to_owned(),
            )
        })
    }
}

fn unreadable(cause: impl std::fmt::Display) -> AttemptError {
    AttemptError::Stop(format!("a stored item cannot be read: {cause}"))
}

pub fn run(attempt: &Attempt<'_>) -> Result<(), AttemptError> {
    let settings = settings::stored(&attempt.record)?;
    let plan = settings::plan_sink(&settings, attempt.environment)?;
    let cursor = attempt.link.settle_cursor()?;
    let sink = (plan.open)(attempt)?;
    let max_batch_size = plan.max_batch_size as u64;
    let mut delivery = Delivery { attempt, sink, max_batch_size, delivered: cursor.delivered };
    if let Some(unconfirmed) = cursor.unconfirmed {
        delivery.deliver_again(unconfirmed)?;
    }
    let mut next = Instant::now();
    while delivery.wait_for_batch(next)? {
        next = Instant::now() + plan.interval;
        delivery.deliver_next()?;
    }
    Ok(attempt.link.settle_cursor().map(drop)?)
}

struct Delivery<'a> {
    attempt: &'a Attempt<'a>,
    sink: Box<dyn Sink>,
    max_batch_size: u64,
    delivered: u64,
}

impl Delivery<'_> {
    fn batch_size(&self) -> u64 {
        self.max_batch_size.min(self.attempt.health.lock().batch_limit.items)
    }

    /// Waits until there is a full batch, or any item at all from `due` on. `false` if it is over.
    fn wait_for_batch(&self, due: Instant) -> Result<bool, AttemptError> {
        let (link, enough) = (self.attempt.link, self.batch_size());
        while !self.attempt.is_over() {
            let waiting = link.waiting(self.delivered)?;
            let left = due.saturating_duration_since(Instant::now());
            if waiting >= enough || waiting > 0 && left.is_zero() {
                return Ok(true);
            }
            link.settle_cursor()?;
            self.attempt.note_success();
            link.wait_for_items(self.delivered + waiting, (waiting > 0).then_some(left));
        }
        Ok(false)
    }

    fn deliver_next(&mut self) -> Result<(), AttemptError> {
        let link = self.attempt.link;
        let (json, end) = link.read(self.delivered, self.batch_size() as usize)?;
        // Asked after the read, which may have met the results of a query that replaced this one.
        if end == self.delivered || self.attempt.is_over() {
            return Ok(());
        }
        let unconfirmed = Unconfirmed { end, tag: fastrand::u32(..) };
        let batch = self.batch(json, unconfirmed, false);
        self.sink.stage(&batch)?;
        link.save_cursor(SinkCursor { delivered: self.delivered, unconfirmed: Some(unconfirmed) })?;
        self.deliver(batch)
    }

    /// After a crash its results may still have to be computed again.
    fn deliver_again(&mut self, unconfirmed: Unconfirmed) -> Result<(), AttemptError> {
        let link = self.attempt.link;
        let (mut json, mut end) = (Vec::new(), self.delivered);
        while end < unconfirmed.end && !self.attempt.is_over() {
            let (more, next) = link.read(end, (unconfirmed.end - end) as usize)?;
            if next == end {
                link.wait_for_items(end, Some(Duration::from_secs(1)));
            } else if json.pop().is_some() {
                json.extend_from_slice(b",\n");
                json.extend(more.into_iter().skip(1));
            } else {
                json = more;
            }
            end = next;
        }
        if self.attempt.is_over() {
            return Ok(());
        }
        self.deliver(self.batch(json, unconfirmed, true))
    }

    fn deliver(&mut self, batch: Batch) -> Result<(), AttemptError> {
        // An earlier `resume` must not cut short the wait after this delivery.
        self.attempt.link.take_orders();
        let outcome = self.sink.deliver(self.attempt, &batch);
        let (Range { start, end }, bytes) = (batch.range.clone(), batch.json.len());
        drop(batch);
        match outcome {
            Ok(()) => {
                self.delivered = end;
                self.attempt.health.lock().batch_limit.note_accepted(end - start, bytes);
                self.attempt.note_success();
                Ok(self.attempt.link.note_delivered(end)?)
            }
            Err(AttemptError::TooLarge { cause, after }) if end - start > 1 => {
                self.attempt.health.lock().batch_limit.note_refused(end - start, bytes);
                self.deliver_half(cause, after)
            }
            Err(AttemptError::TooLarge { cause, .. }) => self.stop_at_oversized(0, &cause),
            Err(AttemptError::Oversized { before, cause }) => {
                self.stop_at_oversized(before, &cause)
            }
            Err(AttemptError::Refused { before, cause }) => {
                let (item, number) = self.stop_before(before)?;
                let cause = format!(
                    "{item} {number} is refused: {cause}. Resume the sink once it would be taken, or \
                     with skip={number} to give it up"
                );
                Err(AttemptError::Refused { before, cause })
            }
            Err(other) => Err(other),
        }
    }

    /// The half takes the place of the refused batch on disk before it is sent, under a new id.
    fn deliver_half(&mut self, cause: String, after: Duration) -> Result<(), AttemptError> {
        let (delivered, connector) = (self.delivered, self.attempt.record.label());
        let items = self.batch_size();
        let half = Unconfirmed { end: delivered + items, tag: fastrand::u32(..) };
        self.attempt.link.save_cursor(SinkCursor { delivered, unconfirmed: Some(half) })?;
        tracing::info!(connector, cause, items, "a sink sends smaller batches");
        if !after.is_zero() {
            return Err(AttemptError::Retry { cause, after });
        }
        self.deliver_again(half)
    }

    /// Leaves the cursor right before that item, so that a person can give up just this one. Gives
    /// what to call it, and its number.
    fn stop_before(&self, before: u64) -> Result<(&'static str, u64), AttemptError> {
        let delivered = self.delivered + before;
        if before > 0 {
            self.attempt.link.save_cursor(SinkCursor { delivered, unconfirmed: None })?;
        }
        Ok(match self.attempt.record.query {
            Some(_) => ("result", self.attempt.link.shown(delivered + 1)),
            None => ("the record at offset", delivered),
        })
    }

    fn stop_at_oversized(&self, before: u64, cause: &str) -> Result<(), AttemptError> {
        let (item, number) = self.stop_before(before)?;
        let cause = format!(
            "{item} {number} is too large on its own: {cause}. Raise that limit and resume the \
             sink, or resume it with skip={number} to give this one up"
        );
        Err(AttemptError::Oversized { before, cause })
    }

    fn batch(&self, json: Vec<u8>, Unconfirmed { end, tag }: Unconfirmed, is_retry: bool) -> Batch {
        let record = &self.attempt.record;
        let id = format!("{}-{:020}-{tag:08x}", record.unique, self.delivered);
        Batch {
            id,
            json,
            has_results: record.query.is_some(),
            is_retry,
            range: self.delivered..end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_row_is_found_whatever_its_key_and_row_hold() {
        let tricky = r#"{"a":"},\"row\":","row":{"x":1,"final":true},"final":[1,2]}"#;
        let window = r#"{"start":"2024-01-01T00:00:00.000Z","end":"2024-01-01T00:30:00.000Z"}"#;
        let result = |kind, window, key, row| {
            format!(
                r#"{{"seq":1,"kind":"{kind}","window":{window},"key":{key},"row":{row},"final":true,{}}}"#,
                r#""watermark":null,"processing_time":"2024-01-01T00:42:00.000Z","last_in_batch":false"#
            )
        };
        let results = [
            result("on_time", window, tricky, tricky),
            result("reset", "null", "null", "null"),
            result("snapshot", "null", "null", "{}"),
        ];
        let (id, json) = (String::new(), format!("[{}]", results.join(",\n")).into_bytes());
        let batch = Batch { id, json, has_results: true, is_retry: false, range: 0..3 };
        assert_eq!(batch.texts(SinkFormat::Full).ok().unwrap(), results);
        assert_eq!(batch.texts(SinkFormat::Bare).ok().unwrap(), [tricky, "{}"]);
    }
}

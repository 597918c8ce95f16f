//! Makes a batch from events given one at a time.

use super::envelope::EnvelopesBuilder;
use super::scan::{Fault, Problem, Scanner};
use super::{DEFAULT_PARTITION, Envelope, Events, Trace};
use crate::expr::json::write_compact;

#[derive(Debug)]
pub struct EventsBuilder {
    text: String,
    scanner: Scanner,
    envelopes: EnvelopesBuilder,
}

impl Default for EventsBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl EventsBuilder {
    pub fn new() -> Self {
        Self::with_max_nesting(usize::MAX)
    }

    pub fn with_max_nesting(max_nesting: usize) -> Self {
        Self {
            text: String::new(),
            scanner: Scanner::new(max_nesting),
            envelopes: EnvelopesBuilder::default(),
        }
    }

    /// Adds a copy of the event. One that spans lines is put on one.
    ///
    /// # Errors
    /// If `json` is not one valid JSON object. The batch then has the same events as before.
    pub fn push(&mut self, json: &str, envelope: Envelope<'_>) -> Result<(), Problem> {
        let json = json.trim_matches([' ', '\t', '\r', '\n']);
        let (event, start) = (self.scanner.index().len(), self.text.len());
        self.text.push_str(json);
        let mut scanned = self.scanner.scan(&self.text, start);
        if scanned == Ok(self.text.len()) && self.scanner.saw_line_break() {
            self.scanner.truncate(event);
            self.text.truncate(start);
            let mut compact = Vec::with_capacity(json.len());
            write_compact(json, &mut compact);
            self.text.push_str(&String::from_utf8_lossy(&compact));
            scanned = self.scanner.scan(&self.text, start);
        }
        let problem = match scanned {
            Ok(end) if end == self.text.len() => {
                self.envelopes.set(event, envelope);
                return Ok(());
            }
            Ok(_) => Problem::TextAfterEvent,
            Err(Fault { problem, .. }) => problem,
        };
        self.scanner.truncate(event);
        self.text.truncate(start);
        Err(problem)
    }

    /// Adds a record that deletes the row of a keyed stream whose key `json` has.
    ///
    /// # Errors
    /// As [`Self::push`].
    pub fn push_delete(&mut self, json: &str, envelope: Envelope<'_>) -> Result<(), Problem> {
        let event = self.scanner.index().len();
        self.push(json, envelope).map(|()| self.envelopes.set_delete(event))
    }

    /// Adds a record whose contents are erased.
    ///
    /// # Errors
    /// As [`Self::push`].
    pub fn push_erased(&mut self, partition: &str, traces: Vec<Trace>) -> Result<(), Problem> {
        let event = self.scanner.index().len();
        let envelope = Envelope { partition: Some(partition), ..Envelope::default() };
        self.push("{}", envelope).map(|()| self.envelopes.set_erased(event, traces))
    }

    /// Adds a record of another batch.
    ///
    /// # Errors
    /// As [`Self::push`].
    pub fn push_copy(&mut self, events: &Events, event: usize) -> Result<(), Problem> {
        if let Some(traces) = events.traces(event) {
            return self.push_erased(events.partition_name(event), traces.to_vec());
        }
        let push = if events.is_delete(event) { Self::push_delete } else { Self::push };
        push(self, events.json(event), events.envelope(event))
    }

    pub fn finish(self) -> Events {
        let (mut events, envelopes) = self.into_parts();
        events.envelopes = envelopes.finish(events.len(), DEFAULT_PARTITION);
        events
    }

    /// The events, still without their envelopes.
    pub(super) fn into_parts(mut self) -> (Events, EnvelopesBuilder) {
        self.text.shrink_to_fit();
        let index = self.scanner.finish();
        (Events { text: self.text.into(), index, ..Events::default() }, self.envelopes)
    }
}

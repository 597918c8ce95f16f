//! Takes the events that an erasure names out of a stream's frames.

use std::collections::BTreeSet;

use super::Stream;
use super::frame::{self, Meta};
use super::progress::{Advance, SourceReject};
use crate::base::Error;
use crate::control::EventsOrder;
use crate::engine::{Content, Digest, Entry, Sieve, Stamp, digest_of};
use crate::event::{DEFAULT_PARTITION, Envelope, EventsBuilder};
use crate::expr::Value;
use crate::plan::Source;
use crate::store::{Frame, Revision};
use crate::time::{ClockTime, Timestamp};

/// Tells which events an order names.
pub struct Doomed {
    condition: Sieve,
    key: Option<Sieve>,
    pub keys: BTreeSet<Digest>,
    /// The first offset that stays.
    end: u64,
    texts: Vec<String>,
}

/// What was taken out of frames.
#[derive(Default)]
pub struct Taken {
    pub events: u64,
    pub set_aside: u64,
    pub has_partitions: bool,
}

/// An entry with only that event, if it is one.
pub fn lone_event(json: &str, offset: u64) -> Option<Entry> {
    let mut events = EventsBuilder::new();
    events.push(json, Envelope::default()).ok()?;
    let stamp = Stamp::of_timer(ClockTime(Timestamp::EPOCH));
    Some(Entry { stamp, first_offset: offset, content: Content::Events(events.finish()) })
}

impl Doomed {
    pub fn new(EventsOrder { condition, end, key, keys }: &EventsOrder) -> Self {
        Self {
            texts: condition.texts(),
            condition: Sieve::new(condition),
            key: key.as_ref().map(Sieve::new),
            keys: keys.iter().copied().collect(),
            end: end.item,
        }
    }

    fn meeting(&self, entry: &Entry) -> Vec<usize> {
        let is_true = |value: &Value| matches!(value.to_bool(), Ok(Some(true)));
        self.condition
            .pick(entry, |event, tests| entry.offset(event) < self.end && tests.iter().all(is_true))
    }

    /// Adds the keys of the events that meet the condition.
    pub fn note_keys(&mut self, entry: &Entry) {
        let meeting = self.meeting(entry);
        let Some(key) = self.key.as_ref().filter(|_| !meeting.is_empty()) else { return };
        key.pick(entry, |event, values| {
            meeting.binary_search(&event).is_ok() && self.keys.insert(digest_of(values))
        });
    }

    /// In order.
    pub fn pick(&self, entry: &Entry) -> Vec<usize> {
        let meeting = self.meeting(entry);
        let Some(key) = self.key.as_ref().filter(|_| !self.keys.is_empty()) else { return meeting };
        key.pick(entry, |event, values| {
            meeting.binary_search(&event).is_ok()
                || entry.offset(event) < self.end && self.keys.contains(&digest_of(values))
        })
    }

    /// The entry without them, if it has any.
    pub fn take_from(
        &self,
        entry: &Entry,
        readers: &[Source],
        taken: &mut Taken,
    ) -> Result<Option<Entry>, Error> {
        let picked = self.pick(entry);
        let Some(events) = entry.content.events().filter(|_| !picked.is_empty()) else {
            return Ok(None);
        };
        taken.events += picked.len() as u64;
        taken.has_partitions |=
            picked.iter().any(|event| events.partition_name(*event) != DEFAULT_PARTITION);
        let rest = entry.with_erased(&picked, readers);
        rest.ok_or_else(|| Error::unreadable("a stored event")).map(Some)
    }

    /// No condition can be asked of a record that is no event. That goes if it has one of its texts.
    fn take_set_aside(&self, reject: &mut SourceReject) -> bool {
        let goes = reject.record.as_deref().is_some_and(|record| match lone_event(record, 0) {
            Some(entry) => !self.pick(&entry).is_empty(),
            None => self.texts.iter().any(|text| record.contains(text.as_str())),
        });
        if goes {
            (reject.record, reject.detail) = (None, "it was erased".to_owned());
        }
        goes
    }

    /// For a frame of the stream's log. `readers` are how its queries read it.
    pub fn revise(
        &self,
        stored: Frame,
        readers: &[Source],
        taken: &mut Taken,
    ) -> Result<Option<Revision>, Error> {
        let (meta, set_aside) = (Meta::of(&stored.header)?, taken.set_aside);
        let (entry, mut note) = frame::decode(stored)?;
        if meta.note_bytes > 0 && meta.request.is_none() {
            let unreadable = |_| Error::unreadable("a source's position");
            let mut advance: Advance = serde_json::from_str(&note).map_err(unreadable)?;
            for reject in &mut advance.rejects {
                taken.set_aside += u64::from(self.take_set_aside(reject));
            }
            note = serde_json::to_string(&advance).map_err(unreadable)?;
        }
        let rest = self.take_from(&entry, readers, taken)?;
        if rest.is_none() && taken.set_aside == set_aside {
            return Ok(None);
        }
        let payload = frame::encode(&rest.unwrap_or(entry).content, &note)?;
        Ok(Some(Revision { meta: Meta { note_bytes: note.len(), ..meta }.to_bytes(), payload }))
    }
}

impl Stream {
    /// Writes the ledger anew without what its sources have set aside of those events. Call it once
    /// the frames lack that.
    pub fn erase_set_aside(
        &self,
        doomed: &Doomed,
        now: ClockTime,
        horizon: Stamp,
    ) -> Result<(), Error> {
        let ledger = self.ledger()?;
        {
            let sources = &mut ledger.memory().sources;
            let known = sources.by_id.values_mut().flat_map(|progress| &mut progress.rejects);
            let unsaved = sources.unsaved.iter_mut().flat_map(|advance| &mut advance.rejects);
            known.chain(unsaved).for_each(|reject| _ = doomed.take_set_aside(reject));
        }
        ledger.write_anew(now, horizon)?;
        ledger.log.drop_before(ledger.log.end().frame.saturating_sub(1))?;
        Ok(ledger.log.remove_remains()?)
    }
}

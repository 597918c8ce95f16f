//! What a record has besides its event: a partition, a key and a timestamp.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

use crate::time::{Instant, Timestamp};

/// Where the records go that name no partition.
pub const DEFAULT_PARTITION: &str = "default";
/// Of a batch whose events name theirs.
const EXPECTED_PARTITIONS: usize = 1024;
/// Leads the stored nanoseconds. Without them an event follows, and none begins with this byte.
const NANOS_FOLLOW: u8 = 1;
/// The same for the records that delete, which are stored after those.
const DELETES_FOLLOW: u8 = 2;
/// The same for the erased records, which are stored after those.
const ERASED_FOLLOW: u8 = 4;
/// Comes last, in a backfill.
const IS_BACKFILL: u8 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub partition: Option<&'a str>,
    pub key: Option<&'a str>,
    pub timestamp: Option<Instant>,
}

/// What an erased record did to the watermarks of the queries that timed it in one way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// Names that way.
    pub clock: u64,
    /// With none, it only showed that its partition was not idle.
    pub mark: Option<Timestamp>,
}

/// The envelopes of a batch, by column. A column stops after the last record that needs it, so
/// bare events cost nothing here. This is also the stored form.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Envelopes {
    partitions: Vec<String>,
    /// Records past its end are in the first partition.
    partition_of: Vec<u32>,
    key_text: String,
    keys: Vec<Option<Range<usize>>>,
    timestamps: Vec<Option<Timestamp>>,
    /// Those past each timestamp's millisecond. They are stored after the rest, if there are any.
    #[serde(skip)]
    nanos: Vec<Option<u32>>,
    /// The records that delete their key, in order.
    #[serde(skip)]
    pub(super) deletes: Vec<u32>,
    /// The records that are erased, in order.
    #[serde(skip)]
    pub(super) erased: Vec<(u32, Vec<Trace>)>,
    #[serde(skip)]
    pub(super) is_backfill: bool,
}

impl Envelopes {
    pub fn partitions(&self) -> &[String] {
        &self.partitions
    }

    #[inline]
    pub fn partition(&self, event: usize) -> usize {
        self.partition_of.get(event).map_or(0, |&partition| partition as usize)
    }

    #[inline]
    pub fn key(&self, event: usize) -> Option<&str> {
        self.key_text.get(self.keys.get(event)?.clone()?)
    }

    #[inline]
    pub fn timestamp(&self, event: usize) -> Option<Instant> {
        let nanos = self.nanos.get(event).copied().flatten().unwrap_or(0);
        Some(Instant::new((*self.timestamps.get(event)?)?, nanos))
    }

    pub fn clear_timestamps(&mut self) {
        (self.timestamps, self.nanos) = (Vec::new(), Vec::new());
    }

    pub fn heap_bytes(&self) -> usize {
        self.partitions.iter().map(|name| size_of::<String>() + name.len()).sum::<usize>()
            + size_of_val(&*self.partition_of)
            + self.key_text.len()
            + size_of_val(&*self.keys)
            + size_of_val(&*self.timestamps)
            + size_of_val(&*self.nanos)
            + size_of_val(&*self.deletes)
            + size_of_val(&*self.erased)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let written = match self.nanos.is_empty() {
            true => postcard::to_io(self, out),
            false => postcard::to_io(&(self, NANOS_FOLLOW, &self.nanos), out),
        };
        let written = written.and_then(|out| match self.deletes.is_empty() {
            true => Ok(out),
            false => postcard::to_io(&(DELETES_FOLLOW, &self.deletes), out),
        });
        let written = written.and_then(|out| match self.erased.is_empty() {
            true => Ok(out),
            false => postcard::to_io(&(ERASED_FOLLOW, &self.erased), out),
        });
        let written = written.map(|out| out.extend(self.is_backfill.then_some(IS_BACKFILL)));
        debug_assert!(written.is_ok(), "plain data always fits a growing buffer");
    }

    /// Also gives the bytes that follow.
    pub fn decode(stored: &[u8]) -> Option<(Self, &[u8])> {
        let (mut envelopes, mut rest): (Self, _) = postcard::take_from_bytes(stored).ok()?;
        if let [NANOS_FOLLOW, nanos @ ..] = rest {
            (envelopes.nanos, rest) = postcard::take_from_bytes(nanos).ok()?;
        }
        if let [DELETES_FOLLOW, deletes @ ..] = rest {
            (envelopes.deletes, rest) = postcard::take_from_bytes(deletes).ok()?;
        }
        if let [ERASED_FOLLOW, erased @ ..] = rest {
            (envelopes.erased, rest) = postcard::take_from_bytes(erased).ok()?;
        }
        if let [IS_BACKFILL, lines @ ..] = rest {
            (envelopes.is_backfill, rest) = (true, lines);
        }
        Some((envelopes, rest))
    }

    /// Whether these can be the envelopes of that many records.
    pub fn suit(&self, events: usize) -> bool {
        (events == 0 || !self.partitions.is_empty())
            && self.partition_of.len().max(self.keys.len()).max(self.timestamps.len()) <= events
            && self.partition_of.iter().all(|&number| (number as usize) < self.partitions.len())
    }
}

/// Takes the envelopes of records in order. The partition of one that names none is settled last,
/// because it may depend on the event's fields.
#[derive(Debug, Default)]
pub struct EnvelopesBuilder {
    envelopes: Envelopes,
    named: Vec<Option<u32>>,
    numbers: HashTable<u32>,
    hasher: RandomState,
}

impl EnvelopesBuilder {
    pub fn set(&mut self, event: usize, envelope: Envelope<'_>) {
        let partition = envelope.partition.map(|name| self.number_of(name));
        set_sparse(&mut self.named, event, partition);
        let Envelopes { key_text, keys, timestamps, nanos, .. } = &mut self.envelopes;
        let key = envelope.key.map(|key| {
            key_text.push_str(key);
            key_text.len() - key.len()..key_text.len()
        });
        set_sparse(keys, event, key);
        set_sparse(timestamps, event, envelope.timestamp.map(Instant::timestamp));
        set_sparse(nanos, event, envelope.timestamp.map(Instant::nanos).filter(|it| *it > 0));
    }

    pub fn set_delete(&mut self, event: usize) {
        self.envelopes.deletes.push(event as u32);
    }

    pub fn set_erased(&mut self, event: usize, traces: Vec<Trace>) {
        self.envelopes.erased.push((event as u32, traces));
    }

    /// Gives that many records one envelope, whose key they share.
    pub fn set_all(&mut self, events: usize, envelope: Envelope<'_>) {
        fn repeat<T: Clone>(column: &mut Vec<T>, events: usize) {
            if let Some(first) = column.first().cloned() {
                column.resize(events, first);
            }
        }
        if events > 0 {
            self.set(0, envelope);
            repeat(&mut self.named, events);
            repeat(&mut self.envelopes.keys, events);
            repeat(&mut self.envelopes.timestamps, events);
            repeat(&mut self.envelopes.nanos, events);
        }
    }

    /// Puts all the records that named no partition in this one.
    pub fn finish(mut self, events: usize, partition: &str) -> Envelopes {
        if self.named.is_empty() && events > 0 {
            self.envelopes.partitions = vec![partition.to_owned()];
            return self.envelopes;
        }
        self.finish_with(events, |_, name| name.push_str(partition))
    }

    /// Has `write_name` write the partition of each record that named none.
    pub fn finish_with(
        mut self,
        events: usize,
        mut write_name: impl FnMut(usize, &mut String),
    ) -> Envelopes {
        // Growing would hash each name again.
        self.make_room(events.min(EXPECTED_PARTITIONS));
        let mut name = String::new();
        let partition_of = (0..events)
            .map(|event| {
                self.named.get(event).copied().flatten().unwrap_or_else(|| {
                    name.clear();
                    write_name(event, &mut name);
                    self.number_of(&name)
                })
            })
            .collect();
        if self.envelopes.partitions.len() > 1 {
            self.envelopes.partition_of = partition_of;
        }
        self.envelopes
    }

    fn make_room(&mut self, more: usize) {
        let names = &self.envelopes.partitions;
        self.numbers.reserve(more, |&number| self.hasher.hash_one(names[number as usize].as_str()));
    }

    fn number_of(&mut self, name: &str) -> u32 {
        let names = &mut self.envelopes.partitions;
        let hash = self.hasher.hash_one(name);
        if let Some(&number) = self.numbers.find(hash, |&number| names[number as usize] == name) {
            return number;
        }
        // A batch's text is under 4 GiB, so it has fewer records than a `u32` counts.
        let number = names.len() as u32;
        names.push(name.to_owned());
        self.numbers.insert_unique(hash, number, |&number| {
            self.hasher.hash_one(names[number as usize].as_str())
        });
        number
    }
}

fn set_sparse<T: Clone>(column: &mut Vec<Option<T>>, event: usize, value: Option<T>) {
    if value.is_some() {
        column.resize(event, None);
        column.push(value);
    }
}

//! The entries that an engine may still ask for.
//!
//! That is one for each source, unless `max_drift` leaves some unread. Those can be most of a file,
//! so past a bound they wait in a temporary one.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::engine::{Content, Engine, Entry, Input, Place, Stamp};
use crate::event::Events;
use crate::time::ClockTime;

pub struct Log {
    sources: Vec<SourceLog>,
    last_place: Place,
    /// The source, number and size of the entries that were put in memory, oldest first.
    loaded: VecDeque<(usize, u64, usize)>,
    loaded_bytes: usize,
    max_loaded_bytes: usize,
    spool: Spool,
}

#[derive(Default)]
struct SourceLog {
    /// The number of the first of `slots`.
    first: u64,
    slots: VecDeque<Slot>,
    next_offset: u64,
}

struct Slot {
    stamp: Stamp,
    first_offset: u64,
    entry: Option<Arc<Entry>>,
    /// Its position and length in the spool.
    spooled: Option<(u64, usize)>,
}

#[derive(Default)]
struct Spool {
    file: Option<File>,
    length: u64,
}

impl Log {
    pub fn new(sources: usize, max_loaded_bytes: usize) -> Self {
        Self {
            sources: (0..sources).map(|_| SourceLog::default()).collect(),
            last_place: Place(0),
            loaded: VecDeque::new(),
            loaded_bytes: 0,
            max_loaded_bytes,
            spool: Spool::default(),
        }
    }

    /// Gives the offset of the first event.
    pub fn append(&mut self, source: usize, time: ClockTime, events: Events) -> io::Result<u64> {
        self.last_place.0 += 1;
        let log = &mut self.sources[source];
        let (stamp, first_offset) = (Stamp { time, place: self.last_place }, log.next_offset);
        log.next_offset += events.len() as u64;
        log.slots.push_back(Slot { stamp, first_offset, entry: None, spooled: None });
        let number = log.end() - 1;
        self.load(source, number, events).map(|_| first_offset)
    }

    /// Drops what the engine has done with, and says whether it has come to the end of every source.
    pub fn trim(&mut self, engine: &Engine) -> bool {
        for (source, log) in self.sources.iter_mut().enumerate() {
            while log.first < engine.oldest_needed(source) && log.slots.pop_front().is_some() {
                log.first += 1;
            }
        }
        self.sources.iter().zip(engine.cursors()).all(|(log, cursor)| cursor.entry == log.end())
    }

    fn load(
        &mut self,
        source: usize,
        number: u64,
        events: Events,
    ) -> io::Result<Option<Arc<Entry>>> {
        let bytes = events.heap_bytes() + size_of::<Entry>();
        while self.loaded_bytes + bytes > self.max_loaded_bytes
            && let Some((source, number, bytes)) = self.loaded.pop_front()
        {
            self.loaded_bytes -= bytes;
            let Some(slot) = self.sources[source].slot(number) else { continue };
            let entry = slot.entry.take().filter(|_| slot.spooled.is_none());
            if let Some(events) = entry.as_ref().and_then(|entry| entry.content.events()) {
                slot.spooled = Some(self.spool.write(events)?);
            }
        }
        self.loaded.push_back((source, number, bytes));
        self.loaded_bytes += bytes;
        Ok(self.sources[source].slot(number).map(|slot| {
            let (stamp, first_offset) = (slot.stamp, slot.first_offset);
            let entry = Entry { stamp, first_offset, content: Content::Events(events) };
            Arc::clone(slot.entry.insert(Arc::new(entry)))
        }))
    }
}

impl SourceLog {
    fn end(&self) -> u64 {
        self.first + self.slots.len() as u64
    }

    fn slot(&mut self, number: u64) -> Option<&mut Slot> {
        self.slots.get_mut(usize::try_from(number.checked_sub(self.first)?).ok()?)
    }
}

impl Spool {
    fn write(&mut self, events: &Events) -> io::Result<(u64, usize)> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let mut stored = Vec::new();
        events.encode(&mut stored);
        file.write_all(&stored)?;
        self.length += stored.len() as u64;
        Ok((self.length - stored.len() as u64, stored.len()))
    }

    fn read(&self, (position, length): (u64, usize)) -> io::Result<Events> {
        let mut stored = vec![0; length];
        self.file.as_ref().ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut stored, position)?;
        Events::decode(stored).map_err(io::Error::other)
    }
}

impl Input for Log {
    fn entry(&mut self, source: usize, number: u64) -> Result<Option<Arc<Entry>>, String> {
        match self.sources.get_mut(source).and_then(|log| log.slot(number)) {
            Some(&mut Slot { entry: None, spooled: Some(place), .. }) => (self.spool.read(place))
                .and_then(|events| self.load(source, number, events))
                .map_err(|error| format!("a temporary file failed: {error}")),
            slot => Ok(slot.and_then(|slot| slot.entry.clone())),
        }
    }
}

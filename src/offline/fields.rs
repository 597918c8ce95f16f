//! Holds the fields that a run's query names against the events, as they are read.

use super::report::Outlet;
use crate::diagnose::explain::{Census, RECENT};
use crate::event::Events;
use crate::plan::{Faults, Fields, QuotedName};

pub struct FieldWatch<'a> {
    quoted: &'a [QuotedName],
    streams: Vec<Watched>,
}

struct Watched {
    name: String,
    census: Census,
    has_warned: bool,
}

impl<'a> FieldWatch<'a> {
    pub fn new(fields: &'a Fields, names: Vec<String>) -> Self {
        let streams = names.into_iter().zip(&fields.read).map(|(name, read)| Watched {
            name,
            census: Census::new(read, RECENT),
            has_warned: false,
        });
        Self { quoted: &fields.quoted, streams: streams.collect() }
    }

    /// It warns after the first events, since a pipe may never end.
    pub fn add(&mut self, source: usize, events: &Events, outlet: &Outlet<'_>) {
        let stream = &mut self.streams[source];
        if !stream.has_warned || !self.quoted.is_empty() {
            stream.census.add(events);
        }
        if stream.census.is_full() {
            stream.warn(outlet);
        }
    }

    /// Only after the last event is it known that none has a name that is in double quotes.
    pub fn finish(&mut self, outlet: &Outlet<'_>) -> Result<(), Faults> {
        let is_unseen = |it: &&QuotedName| {
            !it.sources.iter().any(|source| self.streams[*source].census.has_field(&it.name))
        };
        let faults =
            Vec::from_iter(self.quoted.iter().filter(is_unseen).map(|it| it.refusal("no event")));
        if !faults.is_empty() {
            return Err(Faults(faults));
        }
        self.streams.iter_mut().for_each(|stream| stream.warn(outlet));
        Ok(())
    }
}

impl Watched {
    fn warn(&mut self, outlet: &Outlet<'_>) {
        if std::mem::replace(&mut self.has_warned, true) {
            return;
        }
        let start = if self.census.is_full() { "at the start " } else { "" };
        let which = format!("event {start}of `{}`", self.name);
        for absent in self.census.absent() {
            outlet.write(|output| output.warning(&absent.warning(&which)));
        }
    }
}

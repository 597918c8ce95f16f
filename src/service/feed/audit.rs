//! Compares what an engine gives with what a query's feeds hold, and writes nothing.

use super::frame::{Item, Run};
use super::{Feed, Feeds, Positions, render};
use crate::engine::{Course, Reject, ResultRow, Sink, Stamp};
use crate::service::Error;
use crate::store::{LogReader, Seek};

pub struct Audit<'a> {
    results: StoredItems<'a>,
    rejects: StoredItems<'a>,
    source_names: Vec<String>,
    stored: Positions,
    given: Positions,
    pub compared: u64,
    pub difference: Option<String>,
    /// The stamp of the first batch that the feed does not hold yet.
    pub first_unstored: Option<Stamp>,
}

/// One feed's rows or rejects in order, each in a form that does not depend on its frame.
struct StoredItems<'a> {
    feed: &'a Feed,
    log: LogReader,
    payload: Vec<u8>,
    bytes_read: usize,
    run: Option<Run>,
    /// Of the item read last.
    seq: u64,
}

impl<'a> Audit<'a> {
    /// For an engine that has given everything before `given`.
    pub fn new(
        feeds: &'a Feeds,
        source_names: Vec<String>,
        given: Positions,
    ) -> Result<Self, Error> {
        Ok(Self {
            results: StoredItems::new(&feeds.results, given.results.seq)?,
            rejects: StoredItems::new(&feeds.rejects, given.rejects.seq)?,
            source_names,
            stored: feeds.end(),
            given,
            compared: 0,
            difference: None,
            first_unstored: None,
        })
    }

    /// Whether the engine has given as much as is stored.
    pub fn is_complete(&self) -> bool {
        self.given.covers(self.stored)
    }

    fn note(&mut self, noun: &str, seq: u64, matches: Result<Option<bool>, Error>) {
        let difference = match matches {
            Ok(None) => return,
            Ok(Some(true)) => return self.compared += 1,
            Ok(Some(false)) => format!("a replay gives another {noun} at seq {seq}"),
            Err(error) => error.to_string(),
        };
        self.difference.get_or_insert(difference);
    }
}

impl Sink for Audit<'_> {
    fn result(&mut self, result: &ResultRow<'_>) {
        self.given.results.seq += 1;
        let seq = self.given.results.seq;
        let (key, row) = (result.key.unwrap_or_default(), result.row.unwrap_or_default());
        let matches = self.results.matches(seq, Some(Run::of(result)), [key, row]);
        self.note("result", seq, matches);
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        self.given.rejects.seq += 1;
        let seq = self.given.rejects.seq;
        let stream = self.source_names.get(reject.source).map_or("", String::as_str);
        let mut json = Vec::new();
        render::write_reject(reject, stream, &mut json);
        let matches = self.rejects.matches(seq, None, [&[], &json]);
        self.note("reject", seq, matches);
    }

    fn end_batch(&mut self, stamp: Stamp, _: Course) {
        self.given.results.batches += 1;
        if self.given.results.batches > self.stored.results.batches {
            self.first_unstored.get_or_insert(stamp);
        }
    }
}

impl<'a> StoredItems<'a> {
    fn new(feed: &'a Feed, after: u64) -> Result<Self, Error> {
        let log = feed.stored()?.log.reader(Seek::Item(after.max(feed.oldest_after()) - feed.base));
        Ok(Self { feed, log, payload: Vec::new(), bytes_read: 0, run: None, seq: 0 })
    }

    /// `None` if the feed does not hold that seq, any more or yet.
    fn matches(
        &mut self,
        seq: u64,
        run: Option<Run>,
        parts: [&[u8]; 2],
    ) -> Result<Option<bool>, Error> {
        if seq <= self.feed.oldest_after() {
            return Ok(None);
        }
        loop {
            if self.bytes_read == self.payload.len() {
                let Some(frame) = self.log.next_frame()? else { return Ok(None) };
                self.seq = self.feed.base + frame.header.position.item;
                (self.payload, self.bytes_read) = (frame.payload, 0);
            }
            let mut rest = &self.payload[self.bytes_read..];
            let item = Item::take(&mut rest).ok_or_else(|| Error::unreadable("a stored result"))?;
            self.bytes_read = self.payload.len() - rest.len();
            let stored = match item {
                Item::Row { key, row, .. } => [key, row],
                Item::Reject(json) => [&[], json],
                Item::End(..) => continue,
                Item::Run(run) => {
                    self.run = Some(run);
                    continue;
                }
            };
            self.seq += 1;
            if self.seq >= seq {
                return Ok(Some((self.seq, self.run, stored) == (seq, run, parts)));
            }
        }
    }
}

//! Compares what an engine gives with what a query's feeds hold, and writes nothing.

use super::stored::{Row, StoredItem, StoredItems};
use super::{Feeds, Positions, render};
use crate::base::Error;
use crate::engine::{Forecast, Reject, ResultRow, Sink, Stamp};

pub struct Audit<'a> {
    feeds: &'a Feeds,
    results: StoredItems,
    rejects: StoredItems,
    source_names: Vec<String>,
    stored: Positions,
    given: Positions,
    pub compared: u64,
    pub difference: Option<String>,
    pub error: Option<Error>,
    /// The stamp of the first batch that the feed does not hold yet.
    pub first_unstored: Option<Stamp>,
}

impl<'a> Audit<'a> {
    /// For an engine that has given everything before `given`.
    pub fn new(
        feeds: &'a Feeds,
        source_names: Vec<String>,
        given: Positions,
    ) -> Result<Self, Error> {
        Ok(Self {
            feeds,
            results: StoredItems::new(&feeds.results, given.results)?,
            rejects: StoredItems::new(&feeds.rejects, given.rejects)?,
            source_names,
            stored: feeds.end(),
            given,
            compared: 0,
            difference: None,
            error: None,
            first_unstored: None,
        })
    }

    /// Whether the engine has given as much as is stored.
    pub fn is_complete(&self) -> bool {
        self.given.covers(self.stored)
    }

    fn note(&mut self, noun: &str, seq: u64, matches: Result<Option<bool>, Error>) {
        match matches {
            Ok(None) => {}
            Ok(Some(true)) => self.compared += 1,
            Ok(Some(false)) => {
                let describe = || format!("a replay gives another {noun} at seq {seq}");
                self.difference.get_or_insert_with(describe);
            }
            Err(error) => drop(self.error.get_or_insert(error)),
        }
    }
}

impl Sink for Audit<'_> {
    fn result(&mut self, result: &ResultRow<'_>) {
        self.given.results.seq += 1;
        let seq = self.given.results.seq;
        let matches = matches(&mut self.results, seq, StoredItem::Row(Row::of(result)));
        self.note("result", self.feeds.results.seq(seq), matches);
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        self.given.rejects.seq += 1;
        let seq = self.given.rejects.seq;
        let stream = self.source_names.get(reject.source).map_or("", String::as_str);
        let mut json = Vec::new();
        render::write_reject(reject, stream, &mut json);
        let matches = matches(&mut self.rejects, seq, StoredItem::Reject(&json));
        self.note("reject", self.feeds.rejects.seq(seq), matches);
    }

    fn end_batch(&mut self, stamp: Stamp, _: Forecast) {
        self.given.results.batches += 1;
        if self.given.results.batches > self.stored.results.batches {
            self.first_unstored.get_or_insert(stamp);
        }
    }

    fn results_given(&self) -> Option<u64> {
        Some(self.given.results.seq)
    }
}

/// Whether the feed has that item as its `count`th. `None` if it does not hold one, any more or yet.
fn matches(stored: &mut StoredItems, count: u64, item: StoredItem) -> Result<Option<bool>, Error> {
    if count <= stored.at.seq {
        return Ok(None);
    }
    while stored.pass_if(|next| matches!(next, StoredItem::End(..)))? {}
    Ok(stored.next()?.map(|next| next == item))
}

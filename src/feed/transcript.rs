//! What an engine gives, as the JSON that a client would get, with no log in between.

use super::FeedKind;
use super::frame::{CommonFields, Item, LAST_ROW};
use super::numbering::Numbering;
use super::render::{Extent, Renderer, write_reject};
use crate::engine::{Forecast, Reject, ResultRow, Sink, Stamp};

/// Results are handed on in lots of about this size, also within a micro-batch.
const LOT_BYTES: usize = 16 << 10;

pub struct Transcript<Give> {
    source_names: Vec<String>,
    /// Takes each item, as one line of JSON.
    give: Give,
    /// Items in their stored form, so that they are rendered by the code that serves them.
    results: Vec<u8>,
    common: Option<CommonFields>,
    last_row: Option<usize>,
    last_result: u64,
    last_reject: u64,
}

impl<Give: FnMut(FeedKind, &[u8])> Transcript<Give> {
    pub fn new(source_names: Vec<String>, give: Give) -> Self {
        let (results, common, last_row) = (Vec::new(), None, None);
        Self { source_names, give, results, common, last_row, last_result: 0, last_reject: 0 }
    }

    fn give_results(&mut self) {
        self.last_result = render(&self.results, self.last_result, |json| {
            (self.give)(FeedKind::Results, json);
        });
        self.results.clear();
        (self.common, self.last_row) = (None, None);
    }
}

/// Gives the seq of the last of the items that follow `before`.
fn render(items: &[u8], before: u64, mut give: impl FnMut(&[u8])) -> u64 {
    let mut given = before;
    loop {
        let mut renderer = Renderer::new(given, Extent::page(usize::MAX), Numbering::default());
        let rendered = renderer.add_frame(before, items);
        debug_assert!(rendered.is_ok(), "the items were just written");
        let is_full = renderer.is_full();
        given = renderer.last_seq();
        renderer.finish().iter().for_each(|(_, json)| give(json));
        if !is_full {
            return given;
        }
    }
}

impl<Give: FnMut(FeedKind, &[u8])> Sink for Transcript<Give> {
    fn result(&mut self, result: &ResultRow<'_>) {
        if self.results.len() >= LOT_BYTES {
            self.give_results();
        }
        let common = CommonFields::of(result);
        if self.common.replace(common) != Some(common) {
            Item::CommonFields(common).put(&mut self.results);
        }
        self.last_row = Some(self.results.len());
        let [key, row] = [result.key, result.row].map(Option::unwrap_or_default);
        Item::Row { key, row, is_last: false }.put(&mut self.results);
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        let (mut json, mut item) = (Vec::new(), Vec::new());
        let stream = self.source_names.get(reject.source).map_or("", String::as_str);
        write_reject(reject, stream, &mut json);
        Item::Reject(&json).put(&mut item);
        self.last_reject =
            render(&item, self.last_reject, |json| (self.give)(FeedKind::Rejects, json));
    }

    fn end_batch(&mut self, _: Stamp, _: Forecast) {
        if let Some(tag) = self.last_row {
            self.results[tag] = LAST_ROW;
            self.give_results();
        }
    }
}

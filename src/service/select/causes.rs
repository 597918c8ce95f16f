//! Why a query that runs once left events out. It has no feed of rejects, so its answer must say.

use crate::engine::Reject;
use crate::runtime::query::Source;

const MOST: usize = 5;

/// The first few that differ.
#[derive(Default)]
pub struct Causes {
    /// For each of the plan's sources, its name if it is a stream.
    streams: Vec<Option<String>>,
    details: Vec<String>,
    pub lines: Vec<String>,
}

impl Causes {
    pub fn of(sources: &[Source]) -> Self {
        let name = |source: &Source| matches!(source, Source::Stream(_)).then(|| source.label());
        Self { streams: sources.iter().map(name).collect(), ..Self::default() }
    }

    pub fn note(&mut self, reject: &Reject<'_>) {
        if self.details.len() == MOST || self.details.iter().any(|known| known == reject.detail) {
            return;
        }
        let place = self.streams.get(reject.source).and_then(Option::as_ref).zip(reject.offset);
        let place = place.map(|(stream, offset)| format!("`{stream}`, offset {offset}: "));
        self.lines.push(place.unwrap_or_default() + reject.detail);
        self.details.push(reject.detail.to_owned());
    }
}

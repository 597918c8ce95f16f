//! The one way out for results, which gives each its watermark and processing time.

use std::sync::Arc;

use super::chunk::{Chunk, Heading};
use super::render::Renderer;
use super::repair::GivenResults;
use super::round::Times;
use super::{Engine, Kind, ResultRow, Sink, Window};
use crate::plan::Plan;
use crate::time::{ClockTime, Duration, Instant, Timestamp, Watermark};

/// Rows are given together up to about this much JSON.
const MOST_BYTES: usize = 64 << 10;

pub struct Publisher {
    pub renderer: Arc<Renderer>,
    /// Whether the micro-batch or timer under way has given a result.
    pub has_published: bool,
    /// No result is given for a window that starts by the first time and ends by the second.
    pub withheld: Option<(Timestamp, Timestamp)>,
    pub given: GivenResults,
}

/// Results that are not yet JSON.
pub struct ResultRows {
    renderer: Arc<Renderer>,
    chunk: Chunk,
    /// Each with the watermark that was passed on before it, and the query's after it.
    rows: Vec<(usize, Watermark, Watermark)>,
    processing_time: ClockTime,
    json_bytes: usize,
}

impl Engine {
    /// Gives no result for these windows, whose input is known to have gaps. It is not saved.
    pub fn withhold_windows(&mut self, started_by: Timestamp, ended_by: Timestamp) {
        self.publisher.withheld = Some((started_by, ended_by));
    }
}

/// A row with no heading has no key, and never changes.
#[inline(always)]
fn heading_of(chunk: &Chunk, row: usize, renderer: &Renderer) -> Heading {
    chunk.rows.headings.get(row).copied().unwrap_or_else(|| {
        let window = renderer.output.window.and_then(|columns| chunk.window(columns, row));
        Heading { kind: Kind::OnTime, window, is_final: true }
    })
}

/// The watermark that a row shows, where the query's is `watermark`, and its event time.
#[inline(always)]
fn times_of(
    (chunk, row): (&Chunk, usize),
    window: Option<Window>,
    watermark: Watermark,
    renderer: &Renderer,
) -> (Watermark, Option<Instant>) {
    match (chunk.rows.marks.get(row), watermark, window) {
        (Some(mark), Watermark::Unknown, Some(_)) => mark.shown(),
        (_, _, Some(_)) => (watermark, None),
        (_, _, None) => (watermark, renderer.output.time.and_then(|it| chunk.instant(it, row))),
    }
}

impl Publisher {
    pub fn new(plan: &Plan) -> Self {
        let renderer = Arc::new(Renderer::new(plan));
        Self { renderer, has_published: false, withheld: None, given: GivenResults::default() }
    }

    /// `lag` is that of the last step's watermark.
    pub fn publish(
        &mut self,
        (chunk, mut rows): (&Chunk, Vec<usize>),
        times: &Times,
        lag: Duration,
        sink: &mut dyn Sink,
    ) {
        if let Some((start, end)) = self.withheld {
            let window = |row: &usize| heading_of(chunk, *row, &self.renderer).window;
            rows.retain(|row| window(row).is_none_or(|it| it.start > start || it.end > end));
        }
        self.has_published |= !rows.is_empty();
        self.given.note_all(
            times.processing_time,
            rows.iter().map(|&row| {
                let window = heading_of(chunk, row, &self.renderer).window;
                (
                    window,
                    times_of((chunk, row), window, times.after(chunk.moment(row)), &self.renderer)
                        .1,
                )
            }),
        );
        let mut rest = rows.as_slice();
        while !rest.is_empty() {
            let (mut count, mut json_bytes) = (rest.len(), self.renderer.json_bytes(chunk, rest));
            while count > 1 && json_bytes > MOST_BYTES {
                count = count.div_ceil(2);
                json_bytes = self.renderer.json_bytes(chunk, &rest[..count]);
            }
            let marked = |&row: &usize| {
                (row, times.before(chunk.moment(row)) - lag, times.after(chunk.moment(row)))
            };
            sink.results(ResultRows {
                renderer: Arc::clone(&self.renderer),
                chunk: chunk.clone(),
                rows: rest[..count].iter().map(marked).collect(),
                processing_time: times.processing_time,
                json_bytes,
            });
            rest = &rest[count..];
        }
    }
}

impl ResultRows {
    /// It is never 0.
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// An estimate.
    pub fn json_bytes(&self) -> usize {
        self.json_bytes
    }

    /// About how much memory stays in use for its sake.
    pub fn held_bytes(&self) -> usize {
        let columns = self.chunk.columns.iter();
        let shared = columns.clone().map(|column| column.shared().as_str().len()).max();
        let own = columns.map(|column| column.own_bytes() + column.len() * size_of::<u128>());
        shared.unwrap_or(0) + own.sum::<usize>()
    }

    #[inline]
    pub fn for_each(&self, mut take: impl FnMut(&ResultRow<'_>)) {
        let Self { renderer, chunk, .. } = self;
        let (mut key_json, mut row_json) = (Vec::with_capacity(64), Vec::with_capacity(256));
        for &(row, prior_watermark, watermark) in &self.rows {
            let Heading { kind, window, is_final } = heading_of(chunk, row, renderer);
            let has_row = kind != Kind::Reset;
            let key =
                (has_row && row < chunk.rows.headings.len()).then(|| chunk.rows.keys.bytes(row));
            let has_key = renderer.write(
                (
                    key,
                    #[inline(always)]
                    |column| chunk.value(column, row),
                ),
                (&mut key_json, &mut row_json),
            );
            let (watermark, event_time) = times_of((chunk, row), window, watermark, renderer);
            take(&ResultRow {
                kind,
                window,
                key: has_key.then_some(&key_json),
                row: has_row.then_some(&row_json),
                is_final,
                watermark,
                processing_time: self.processing_time,
                event_time,
                prior_watermark,
            });
        }
    }
}

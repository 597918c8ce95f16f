//! The one way out for results, which gives each its watermark and processing time.

use super::chunk::{Chunk, Heading};
use super::render::Renderer;
use super::repair::GivenResults;
use super::round::Times;
use super::{Engine, Kind, ResultRow, Sink};
use crate::plan::{Plan, WindowColumns};
use crate::time::{Duration, Timestamp, Watermark};

pub struct Publisher {
    pub renderer: Renderer,
    window_columns: Option<WindowColumns>,
    time_column: Option<usize>,
    /// Whether the micro-batch or timer under way has given a result.
    pub has_published: bool,
    /// No result is given for a window that starts by the first time and ends by the second.
    pub withheld: Option<(Timestamp, Timestamp)>,
    pub given: GivenResults,
    key: Vec<u8>,
    row: Vec<u8>,
}

impl Engine {
    /// Gives no result for these windows, whose input is known to have gaps. It is not saved.
    pub fn withhold_windows(&mut self, started_by: Timestamp, ended_by: Timestamp) {
        self.publisher.withheld = Some((started_by, ended_by));
    }
}

impl Publisher {
    pub fn new(plan: &Plan) -> Self {
        Self {
            renderer: Renderer::new(plan),
            window_columns: plan.output.window,
            time_column: plan.output.time,
            has_published: false,
            withheld: None,
            given: GivenResults::default(),
            key: Vec::new(),
            row: Vec::new(),
        }
    }

    /// A row with no heading has no key, and never changes. `lag` is that of the last step's watermark.
    #[inline]
    pub fn publish(
        &mut self,
        chunk: &Chunk,
        row: usize,
        times: &Times,
        lag: Duration,
        sink: &mut dyn Sink,
    ) {
        let own = chunk.rows.headings.get(row).copied();
        let Heading { kind, window, is_final } = own.unwrap_or_else(|| {
            let window = self.window_columns.and_then(|columns| chunk.window(columns, row));
            Heading { kind: Kind::OnTime, window, is_final: true }
        });
        if (self.withheld.zip(window))
            .is_some_and(|((start, end), it)| it.start <= start && it.end <= end)
        {
            return;
        }
        let has_row = kind != Kind::Reset;
        let key = (has_row && own.is_some()).then(|| chunk.rows.keys.bytes(row));
        let has_key = self.renderer.write(
            (
                key,
                #[inline(always)]
                |column| chunk.value(column, row),
            ),
            (&mut self.key, &mut self.row),
        );
        let event_time =
            self.time_column.filter(|_| window.is_none()).and_then(|it| chunk.instant(it, row));
        let (watermark, event_time) =
            match (chunk.rows.marks.get(row), times.after(chunk.moment(row))) {
                (Some(mark), Watermark::Unknown) if window.is_some() => mark.shown(),
                (_, watermark) => (watermark, event_time),
            };
        self.has_published = true;
        self.given.note(window, event_time, times.processing_time);
        sink.result(&ResultRow {
            kind,
            window,
            key: has_key.then_some(&self.key),
            row: has_row.then_some(&self.row),
            is_final,
            watermark,
            processing_time: times.processing_time,
            event_time,
            prior_watermark: times.before(chunk.moment(row)) - lag,
        });
    }
}

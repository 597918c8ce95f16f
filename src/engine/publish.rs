//! The one way out for results, which gives each its watermark and processing time.

use super::render::Renderer;
use super::row::{time_in, window_in};
use super::{Engine, Kind, ResultRow, Sink, Window};
use crate::expr::Value;
use crate::plan::{Output, WindowColumns};
use crate::time::{ClockTime, Timestamp, Watermark};

/// What a result says about itself, apart from its key and row.
#[derive(Clone, Copy)]
pub struct Heading {
    pub kind: Kind,
    pub window: Option<Window>,
    pub is_final: bool,
}

pub struct Publisher {
    pub renderer: Renderer,
    window_columns: Option<WindowColumns>,
    time_column: Option<usize>,
    pub watermark: Watermark,
    /// The watermark that the last step has passed on.
    pub passed_on: Watermark,
    pub processing_time: ClockTime,
    /// Whether the micro-batch or timer under way has given a result.
    pub has_published: bool,
    /// Rows were dropped at the state limit, so any further result could be wrong.
    pub is_over_limit: bool,
    /// No result is given for a window that starts by the first time and ends by the second.
    withheld: Option<(Timestamp, Timestamp)>,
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
    pub fn new(output: &Output, now: ClockTime) -> Self {
        Self {
            renderer: Renderer::new(output),
            window_columns: output.window,
            time_column: output.time,
            watermark: Watermark::Unknown,
            passed_on: Watermark::Unknown,
            processing_time: now,
            has_published: false,
            is_over_limit: false,
            withheld: None,
            key: Vec::new(),
            row: Vec::new(),
        }
    }

    /// A row that has no key and never changes.
    pub fn append(&mut self, sink: &mut dyn Sink, row: &[Value]) {
        let window = self.window_columns.and_then(|columns| window_in(row, columns));
        let event_time = self.time_column.and_then(|column| time_in(row, column));
        self.renderer.write_row(row, &mut self.row);
        let heading = Heading { kind: Kind::OnTime, window, is_final: true };
        self.send(sink, heading, None, event_time);
    }

    pub fn group(&mut self, sink: &mut dyn Sink, heading: Heading, key: &[u8], row: &[Value]) {
        self.renderer.write_row(row, &mut self.row);
        self.send(sink, heading, Some(key), None);
    }

    pub fn rendered_group(
        &mut self,
        sink: &mut dyn Sink,
        heading: Heading,
        key: &[u8],
        row: &[u8],
    ) {
        self.row.clear();
        self.row.extend_from_slice(row);
        self.send(sink, heading, Some(key), None);
    }

    pub fn reset(&mut self, sink: &mut dyn Sink) {
        self.send(sink, Heading { kind: Kind::Reset, window: None, is_final: false }, None, None);
    }

    fn send(
        &mut self,
        sink: &mut dyn Sink,
        Heading { kind, window, is_final }: Heading,
        key: Option<&[u8]>,
        event_time: Option<Timestamp>,
    ) {
        let is_withheld = (self.withheld.zip(window))
            .is_some_and(|((start, end), window)| window.start <= start && window.end <= end);
        if self.is_over_limit || is_withheld {
            return;
        }
        self.has_published = true;
        let has_key = key.is_some_and(|key| self.renderer.write_key(key, &mut self.key));
        sink.result(&ResultRow {
            kind,
            window,
            key: has_key.then_some(&self.key),
            row: (kind != Kind::Reset).then_some(&self.row),
            is_final,
            watermark: self.watermark,
            processing_time: self.processing_time,
            event_time: event_time.filter(|_| window.is_none()),
            prior_watermark: self.passed_on,
        });
    }
}

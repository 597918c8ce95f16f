//! Finds where in time a row goes, for each kind of grouping.

use std::sync::Arc;

use crate::engine::Window;
use crate::engine::chunk::{Chunk, Column, KeyColumn};
use crate::engine::operator::{Preparing, TooLarge};
use crate::engine::window::{Layout, PaneFinder};
use crate::plan::{Aggregate, Gap, Grouping, WindowColumns};
use crate::time::Watermark;

pub enum Placing {
    Panes(PaneFinder),
    Sessions(Gap),
    Assigned(WindowColumns),
    AllTime,
}

/// The last three columns of a prepared chunk.
pub struct Columns {
    pub time: usize,
    span: WindowColumns,
}

impl Placing {
    pub fn new(aggregate: &Aggregate) -> Self {
        match &aggregate.grouping {
            Grouping::Windows(windows) => Layout::of(windows)
                .map_or_else(Self::Sessions, |layout| Self::Panes(PaneFinder::new(layout))),
            Grouping::Assigned(columns) => Self::Assigned(*columns),
            Grouping::Running | Grouping::Count { .. } => Self::AllTime,
        }
    }

    /// Each row's time, and the start and end of its span if that does not follow from the time.
    pub fn prepare(
        &self,
        time: Option<usize>,
        (chunk, keys): (&Chunk, &KeyColumn),
        work: &mut Preparing,
    ) -> Result<[Arc<Column>; 3], TooLarge> {
        let times = chunk.column(time.unwrap_or(usize::MAX));
        let [start, end] = match (self, time) {
            (Self::Sessions(gap), Some(time)) => {
                let spans = [Arc::clone(&times), work.session_ends(gap, time, chunk)?];
                match &work.times.settled {
                    Some(settled) => settled.fit_sessions(spans, (chunk, keys), work),
                    None => spans,
                }
            }
            (Self::Assigned(window), _) => [window.start, window.end].map(|it| chunk.column(it)),
            _ => [Arc::clone(&times), Arc::clone(&times)],
        };
        Ok([times, start, end])
    }

    #[inline(always)]
    pub fn columns_of(prepared: &Chunk) -> Columns {
        let time = prepared.columns.len() - 3;
        Columns { time, span: WindowColumns { start: time + 1, end: time + 2 } }
    }

    /// The row's pane, its window, or the session that it would be alone. `None` if it is in no window.
    #[inline(always)]
    pub fn place(&mut self, prepared: &Chunk, row: usize) -> Option<Window> {
        let Columns { time, span } = Self::columns_of(prepared);
        match self {
            Self::Panes(finder) => Some(finder.find(prepared.instant(time, row)?.timestamp())?.0),
            Self::Sessions(_) | Self::Assigned(_) => prepared.window(span, row),
            Self::AllTime => Some(Window::ALL_TIME),
        }
    }

    /// The windows that hold `span` and whose end `watermark` has not reached, in closing order.
    pub fn windows(&self, span: Window, watermark: Watermark) -> impl Iterator<Item = Window> {
        let first = move |watermark: Watermark| match self {
            Self::Panes(finder) => finder.layout.first_window(span, watermark),
            _ => (!watermark.has_reached(span.end)).then_some(span),
        };
        std::iter::successors(first(watermark), move |window| first(Watermark::At(window.end)))
    }
}

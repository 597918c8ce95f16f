//! Finds where in time a row goes, for each kind of grouping.

use crate::engine::Window;
use crate::engine::row::window_in;
use crate::engine::window::{Layout, PaneFinder, Panes, Sessions, Tumbling, WindowStore};
use crate::expr::{BadValue, Number, Scope, Value};
use crate::plan::{Aggregate, Gap, Grouping, WindowColumns};
use crate::time::{Duration, Timestamp, Watermark};

pub enum Placing {
    Panes(PaneFinder),
    Sessions(Gap),
    Assigned(WindowColumns),
    AllTime,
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

    pub fn shares_panes(&self) -> bool {
        matches!(self, Self::Panes(finder) if !matches!(finder.layout, Layout::Tumbling { .. }))
    }

    pub fn new_store(&self, aggregate: &Aggregate) -> Box<dyn WindowStore> {
        match self {
            Self::Sessions(_) => Box::<Sessions>::default(),
            Self::Panes(finder) if self.shares_panes() => {
                Box::new(Panes::new(finder.layout.clone(), &aggregate.calls))
            }
            _ => Box::<Tumbling>::default(),
        }
    }

    /// The row's span, and where the last window that holds it ends. `None` if it is in no window.
    #[inline(always)]
    pub fn place(
        &mut self,
        row: &[Value],
        time: Option<Timestamp>,
        scope: &Scope,
    ) -> Result<Option<(Window, Timestamp)>, BadValue> {
        let window = match (self, time) {
            (Self::Panes(finder), Some(time)) => return Ok(finder.find(time)),
            (Self::Sessions(gap), Some(time)) => Some(own_session(gap, row, time, scope)?),
            (Self::Assigned(columns), _) => window_in(row, *columns),
            (Self::AllTime, _) => Some(Window::ALL_TIME),
            (_, None) => None,
        };
        Ok(window.map(|window| (window, window.end)))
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

/// The session that a row would be if it met no other.
pub fn own_session(
    gap: &Gap,
    row: &[Value],
    start: Timestamp,
    scope: &Scope,
) -> Result<Window, BadValue> {
    let gap = match gap {
        Gap::Fixed(gap) => *gap,
        Gap::FromRow(seconds) => {
            let number =
                seconds.eval(row, scope)?.to_number().map_err(|bad| bad.blaming(seconds))?;
            let millis = number.and_then(|seconds| seconds.checked_mul(Number::from(1000_i64)));
            let millis =
                millis.map(Number::to_f64).filter(|&millis| millis > 0.0).ok_or_else(|| {
                    BadValue::new("window.gap_expr must give a positive number of seconds")
                        .blaming(seconds)
                })?;
            Duration::from_millis(millis as i64).clamp(Duration::MILLISECOND, Duration::MAX)
        }
    };
    Ok(Window { start, end: start + gap })
}

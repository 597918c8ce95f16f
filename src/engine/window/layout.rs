//! Where tumbling, sliding and cumulative windows lie.
//!
//! Time is cut into panes, so that each window is a run of whole panes and an event is added once,
//! however many windows it is in.

use super::calendar::{Clock, fixed_period_at, period_at, step_at};
use crate::engine::Window;
use crate::plan::{Gap, Period, Windows};
use crate::time::{Duration, Timestamp, Watermark, Zone};

#[derive(Clone)]
pub enum Layout {
    Tumbling { size: Period, offset: Duration },
    Sliding { size: Duration, slide: Duration, origin: Timestamp, zone: Option<Zone> },
    Cumulative { size: Period, step: Period, offset: Duration },
}

impl Layout {
    /// Sessions lie where their events put them, so for those it gives the gap. For windows in each
    /// row's zone it gives a cover: one of its windows holds any of theirs that holds the same time.
    pub fn of(windows: &Windows) -> Result<Self, Gap> {
        Ok(match windows.clone() {
            Windows::Tumbling { size, offset } => Self::Tumbling { size, offset },
            Windows::Sliding { size, slide, offset, zone } => {
                Self::Sliding { size, slide, origin: Timestamp::EPOCH + offset, zone }
            }
            Windows::Zoned { in_utc, .. } => {
                let (usual, _) = in_utc.usual_lengths().unwrap_or_default();
                let slide = Duration::from_seconds(3600);
                let size = Period::at_most(usual) + slide;
                Self::Sliding { size, slide, origin: Timestamp::EPOCH, zone: None }
            }
            Windows::Cumulative { size, step, offset } => Self::Cumulative { size, step, offset },
            Windows::Session { gap } => return Err(gap),
        })
    }

    /// The pane that holds `time`. Between sliding windows, it is a pane of none.
    pub fn pane_at(&self, time: Timestamp) -> Window {
        match self {
            Self::Tumbling { size, offset } => period_at(size, *offset, time),
            Self::Sliding { size, slide, origin, zone } => {
                let clock = Clock(zone.as_ref());
                let time = clock.reading(time);
                // Within a slide, one window starts and one ends: two panes at most.
                let Window { start, end } = fixed_period_at(*slide, *origin, time);
                let cut = start + Duration::from_millis(size.millis() % slide.millis().max(1));
                clock.window(if time < cut {
                    Window { start, end: cut }
                } else {
                    Window { start: cut, end }
                })
            }
            Self::Cumulative { size, step, offset } => {
                step_at(step, period_at(size, *offset, time), *offset, time)
            }
        }
    }

    /// Where the last window that holds `pane` ends. `None` if no window holds it.
    pub fn last_end(&self, pane: Window) -> Option<Timestamp> {
        let end = match self {
            Self::Tumbling { .. } => pane.end,
            Self::Sliding { size, slide, origin, zone } => {
                let clock = Clock(zone.as_ref());
                let last = fixed_period_at(*slide, *origin, clock.reading(pane.start));
                clock.instant(last.start + *size)
            }
            Self::Cumulative { size, offset, .. } => period_at(size, *offset, pane.start).end,
        };
        (end >= pane.end).then_some(end)
    }

    /// The first window that holds `pane` and whose end `watermark` has not reached.
    pub fn first_window(&self, pane: Window, watermark: Watermark) -> Option<Window> {
        let inside = match watermark {
            Watermark::Unknown => pane.start,
            Watermark::At(time) => time.max(pane.start),
            Watermark::End => return None,
        };
        match self {
            Self::Tumbling { .. } => (inside < pane.end).then_some(pane),
            Self::Sliding { .. } => {
                Some(self.window_after(inside)).filter(|window| window.start <= pane.start)
            }
            Self::Cumulative { size, step, offset } => {
                let whole = period_at(size, *offset, pane.start);
                (inside < whole.end)
                    .then(|| Window { end: step_at(step, whole, *offset, inside).end, ..whole })
            }
        }
    }

    /// The first window that ends after `time`.
    #[inline]
    pub fn window_after(&self, time: Timestamp) -> Window {
        match self {
            Self::Tumbling { size, offset } => period_at(size, *offset, time),
            Self::Sliding { size, slide, origin, zone } => {
                let clock = Clock(zone.as_ref());
                let start = fixed_period_at(*slide, *origin, clock.reading(time) - *size).end;
                clock.window(Window { start, end: start + *size })
            }
            Self::Cumulative { size, step, offset } => {
                let whole = period_at(size, *offset, time);
                Window { end: step_at(step, whole, *offset, time).end, ..whole }
            }
        }
    }

    /// That window and the later ones that hold `pane`, in the order that they close.
    pub fn windows(&self, pane: Window, watermark: Watermark) -> impl Iterator<Item = Window> {
        std::iter::successors(self.first_window(pane, watermark), move |window| {
            self.first_window(pane, Watermark::At(window.end))
        })
    }

    /// No window that ends after `time` holds a pane that starts before this.
    pub fn earliest_start(&self, time: Timestamp) -> Timestamp {
        match self {
            Self::Sliding { size, zone, .. } => {
                let clock = Clock(zone.as_ref());
                clock.instant(clock.reading(time) - *size)
            }
            Self::Tumbling { size, offset } | Self::Cumulative { size, offset, .. } => {
                period_at(size, *offset, time).start
            }
        }
    }
}

/// Remembers the last two panes, since the next event is nearly always in one of them.
pub struct PaneFinder {
    pub layout: Layout,
    recent: [(Window, Option<Timestamp>); 2],
}

impl PaneFinder {
    pub fn new(layout: Layout) -> Self {
        let nowhere = Window { start: Timestamp::EPOCH, end: Timestamp::EPOCH };
        Self { layout, recent: [(nowhere, None); 2] }
    }

    /// The pane that holds `time`, and where its last window ends. `None` between windows.
    #[inline(always)]
    pub fn find(&mut self, time: Timestamp) -> Option<(Window, Timestamp)> {
        let holds = |pane: Window| (pane.start <= time) & (time < pane.end);
        let (mut pane, mut last_end) = self.recent[usize::from(holds(self.recent[1].0))];
        if !holds(pane) {
            pane = self.layout.pane_at(time);
            last_end = self.layout.last_end(pane);
            self.recent = [(pane, last_end), self.recent[0]];
        }
        Some((pane, last_end?))
    }
}

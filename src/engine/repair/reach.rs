//! Which results an event can change, and which events a result can rest on.
//!
//! A result is placed in time by its *anchor*: the last instant of its window, all of its session, or
//! its own event time. A step that is not named here may tie any result to any event. That is never
//! wrong, and has a repair compute all that follows its [base](super::bases).

use super::Span;
use crate::engine::Window;
use crate::engine::window::Layout;
use crate::expr::Expr;
use crate::plan::{
    ElementPart, Gap, Grouping, Holding, Origin, OutputMode, Period, Plan, Source, SourceColumn,
    Step, StepId, Windows,
};
use crate::time::{Duration, Timestamp, Watermark};

/// Late events are counted by the longest of these that cuts no window.
const GRAINS: [Duration; 2] = [Duration::from_seconds(60), Duration::from_seconds(1)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Nothing can be late, or nothing can be repaired.
    Nothing,
    Local,
    Whole,
}

#[derive(Clone)]
enum Widening {
    Windows(Layout),
    /// In both directions.
    By(Duration),
}

pub struct Reach {
    pub extent: Extent,
    widenings: Vec<Widening>,
    /// The gap of the sessions that are its results, if its extent is local.
    pub gap: Option<Duration>,
    /// How long after its window's end a result can change.
    pub lateness: Duration,
    pub grain: Duration,
    /// Whether a window that is open has every event that belongs in it, however late that came.
    pub has_sound_state: bool,
    /// Whether an event that is not rejected can still be missing from a result.
    pub loses_silently: bool,
    pub has_element_times: bool,
    /// Whether each result adds a row, so that one key with no window can have many, as an alert's does.
    pub only_adds_rows: bool,
    /// Whether each micro-batch gives all rows anew.
    pub is_complete: bool,
    /// Whether each key has closed windows of its own, and its open ones lack nothing. The results are
    /// then compared as of a repair's end, and only those of closed windows are corrected.
    pub is_local_by_key: bool,
    /// Whether only the end of a window keeps an event out, and `widenings` say where those are.
    has_known_ends: bool,
}

impl Reach {
    pub fn of(plan: &Plan) -> Self {
        let (mut widenings, mut gap, mut lengths) = (Vec::new(), None, Vec::new());
        let mut is_local = plan.output.mode != OutputMode::Complete
            && has_anchors(plan)
            && plan.sources.iter().all(keeps_times);
        for (id, step) in plan.steps.iter().enumerate().filter(|(id, _)| !makes_table(plan, *id)) {
            lengths.extend(step.windows().map(lengths_of).unwrap_or_default());
            match (step.windows().map(Layout::of), step) {
                (Some(Ok(layout)), Step::Aggregate(_) | Step::AssignWindows(_)) => {
                    widenings.push(Widening::Windows(layout));
                }
                (Some(Err(Gap::Fixed(own))), Step::Aggregate(_)) if id + 1 == plan.steps.len() => {
                    gap = Some(own);
                }
                (_, Step::Aggregate(it)) if matches!(it.grouping, Grouping::Assigned(_)) => {}
                (_, Step::Unnest(_)) if !times_elements(step) => {}
                (_, Step::Scan(_) | Step::Filter(_) | Step::Project(_) | Step::Union(_)) => {}
                (_, Step::Expand(_) | Step::Collect(_) | Step::WindowJoin(_)) => {}
                (_, Step::LookupJoin(_)) => {}
                (_, Step::TemporalJoin(_)) => widenings.push(Widening::By(Duration::ZERO)),
                (_, Step::Dedupe(it)) => widenings.push(Widening::By(it.within)),
                (_, Step::Fill(it)) if !plan.closes_by_key() => {
                    widenings.push(Widening::By(it.span()));
                }
                (_, Step::IntervalJoin(it)) => {
                    lengths.extend([it.lower, it.upper]);
                    widenings.push(Widening::By(it.upper.max(Duration::ZERO - it.lower)));
                }
                _ => is_local = false,
            }
        }
        let is_window = |it: &Widening| matches!(it, Widening::Windows(_));
        // Any other state that goes by key is made again. With `dedupe`, an open window may have
        // counted the second copy of a late event.
        let is_by_key = plan.closes_by_key();
        is_local &= !is_by_key
            || gap.is_none()
                && matches!(widenings[..], [Widening::Windows(_)])
                && plan.sources.iter().all(|source| !source.is_query());
        let has_only_windows = is_local && gap.is_none() && widenings.iter().all(is_window);
        // A join goes by the times that rows had before they were given their windows.
        if widenings.iter().skip_while(|it| !is_window(it)).any(|it| !is_window(it)) {
            widenings.extend(Vec::from_iter(widenings.iter().filter(|it| is_window(it)).cloned()));
        }
        let mut windows = plan.steps.iter().filter_map(|step| step.windows());
        let first = windows.next();
        let are_alike = first.is_none_or(|it| matches!(it, Windows::Tumbling { .. }))
            && windows.all(|other| Some(other) == first);
        let divides = |grain: &Duration| lengths.iter().all(|it| it.millis() % grain.millis() == 0);
        Self {
            extent: match is_local {
                _ if !can_lose(plan) || plan.repair_obstacle().is_some() => Extent::Nothing,
                true => Extent::Local,
                false => Extent::Whole,
            },
            gap: gap.filter(|_| is_local),
            lateness: plan.result_lateness(),
            grain: GRAINS.into_iter().find(divides).unwrap_or(Duration::MILLISECOND),
            has_sound_state: has_only_windows && widenings.len() <= 1,
            loses_silently: !(has_only_windows && are_alike),
            is_local_by_key: is_by_key && is_local,
            only_adds_rows: plan.has_final_rows(),
            is_complete: plan.output.mode == OutputMode::Complete,
            has_element_times: plan.steps.iter().any(times_elements),
            has_known_ends: has_only_windows
                && plan.steps.iter().all(|step| step.windows().and_then(Windows::expr).is_none()),
            widenings,
        }
    }

    /// The anchors of the results that events of these times can change. For sessions, each such
    /// result overlaps it.
    pub fn changed_by(&self, events: Span) -> Span {
        let widen = |span: Span, widening: &Widening| match widening {
            Widening::By(length) => span.widened(*length),
            Widening::Windows(_) if !is_in_range(span.last) => span,
            Widening::Windows(layout) => {
                let end = layout.last_end(layout.pane_at(span.last));
                let last = end.map_or(span.last, |end| end - Duration::MILLISECOND);
                span.with(Span::at(last))
            }
        };
        self.widenings.iter().fold(events, widen).widened(self.gap.unwrap_or_default())
    }

    /// The times of the events that results with these anchors rest on.
    pub fn needed_for(&self, anchors: Span) -> Span {
        self.widenings.iter().rfold(anchors, |span, widening| match widening {
            Widening::By(length) => span.widened(*length),
            Widening::Windows(_) if !is_in_range(span.first) => span,
            Widening::Windows(layout) => span.with(Span::at(layout.earliest_start(span.first))),
        })
    }

    /// The times whose events are all repaired when those of `asked` are.
    pub fn rounded(&self, asked: Span) -> Span {
        let span = match self.extent {
            Extent::Whole => return Span::ALL,
            _ if self.loses_silently => asked,
            _ => self.needed_for(self.changed_by(asked)),
        };
        self.grain_at(span.first).with(self.grain_at(span.last))
    }

    pub fn grain_at(&self, time: Timestamp) -> Span {
        let first = time.floor(self.grain);
        Span { first, last: (first + self.grain - Duration::MILLISECOND).max(time) }
    }

    /// Whether a result may lack an event of this time that met that watermark and was not rejected.
    #[inline]
    pub fn may_have_missed(&self, time: Timestamp, watermark: Watermark) -> bool {
        let is_closed = |widening: &Widening| matches!(widening, Widening::Windows(it) if watermark.has_reached(it.pane_at(time).end));
        watermark.has_reached(time)
            && (!self.has_known_ends || self.widenings.iter().any(is_closed))
    }

    #[inline]
    pub fn anchor(&self, window: Option<Window>, time: Option<Timestamp>) -> Option<Span> {
        match window {
            Some(Window { start, end }) if self.gap.is_some() => {
                Some(Span { first: start, last: end })
            }
            Some(window) => Some(Span::at(window.end - Duration::MILLISECOND)),
            None => time.map(Span::at),
        }
    }
}

fn is_in_range(time: Timestamp) -> bool {
    (Timestamp::MIN..=Timestamp::MAX).contains(&time)
}

fn can_lose(plan: &Plan) -> bool {
    let heeds_time =
        |step: &Step| step.needs_watermark(plan.output.mode) || step.holding() == Holding::Traces;
    let steps = match plan.output.mode {
        OutputMode::Complete => plan.steps.split_last().map_or(&[][..], |(_, earlier)| earlier),
        _ => &plan.steps,
    };
    steps.iter().any(heeds_time)
        || plan.sources.iter().any(|source| matches!(source.origin, Origin::Query(_)))
}

fn has_anchors(plan: &Plan) -> bool {
    plan.output.window.is_some()
        || plan.output.time.is_some()
        || plan.last_aggregate().is_some_and(|last| last.grouping.is_by_time())
}

/// Whether a correction that it gives has the time of the row that it corrects.
fn keeps_times(source: &Source) -> bool {
    let is_arrival = |expr: &Expr| matches!(expr, Expr::Column(at) if source.columns.get(*at) == Some(&SourceColumn::AppendTime));
    matches!(source.origin, Origin::Stream(_))
        || source.is_table
        || !source.time.contains(&is_arrival) && source.changelog.is_none_or(|it| !it.is_running)
}

/// A table is read whole, so what makes it has no bearing on which events are needed.
fn makes_table(plan: &Plan, id: StepId) -> bool {
    let mut from = id;
    plan.steps_after(id)
        .any(|(reader, step)| step.table_input() == Some(std::mem::replace(&mut from, reader)))
}

fn times_elements(step: &Step) -> bool {
    let is_time = |part: &ElementPart| matches!(part, ElementPart::Time { .. });
    matches!(step, Step::Unnest(it) if it.parts.iter().any(is_time))
}

fn lengths_of(windows: &Windows) -> Vec<Duration> {
    match windows {
        Windows::Tumbling { size, offset } => vec![size.usual_length(), *offset],
        Windows::Sliding { size, slide, offset, .. } => vec![*size, *slide, *offset],
        Windows::Cumulative { size, step, offset } => {
            [size, step].map(Period::usual_length).into_iter().chain([*offset]).collect()
        }
        Windows::Session { gap: Gap::Fixed(gap) } => vec![*gap],
        Windows::Session { gap: Gap::FromRow(_) } => Vec::new(),
        Windows::Zoned { in_utc, .. } => lengths_of(in_utc),
    }
}

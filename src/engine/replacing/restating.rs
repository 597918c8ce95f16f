//! Brings the rows that a consumer holds, and that can still change, into line with the new plan.

use serde::{Deserialize, Serialize};

use crate::engine::agenda::BUDGET;
use crate::engine::graph::Graph;
use crate::engine::operator::Flow;
use crate::engine::ordered::TableKey;
use crate::engine::publish::Publisher;
use crate::engine::round::{Fates, Round};
use crate::engine::{Engine, Failure, Forecast, Kind, Reject, ResultRow, Sink, Stamp, Window};
use crate::paged::{Space, Table};
use crate::plan::OutputMode;
use crate::time::{Instant, Timestamp, Watermark};

const ROWS_PER_STEP: usize = 2048;

/// A round in which the last step gives all those rows, and which reaches no consumer.
pub struct Restating(Publisher);

impl Restating {
    /// `graph` has the operators of the engine's plan.
    pub fn begin(engine: &Engine, graph: &mut Graph) -> Self {
        let early_until = match engine.plan.output.mode {
            OutputMode::Append => engine.replacements.early_until.unwrap_or(Window::ALL_TIME.start),
            OutputMode::Update | OutputMode::Complete => Window::ALL_TIME.end,
        };
        let last = graph.operator(engine.plan.steps.len() - 1);
        last.into_iter().for_each(|last| last.restate(early_until));
        let times = engine.times(vec![engine.watermark; 2], Stamp::of_timer(engine.clock));
        graph.push(Round { events: None, times, fates: Fates::default(), ends_batch: true });
        Self(Publisher { withheld: engine.publisher.withheld, ..Publisher::new(&engine.plan) })
    }

    pub fn go_on(&mut self, graph: &mut Graph, rows: &mut Rows) -> Result<Flow, Failure> {
        graph.run(&mut self.0, rows, &mut { BUDGET })?;
        Ok(if graph.is_idle() { Flow::Done } else { Flow::Paused })
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Row<'a> {
    window: Option<Window>,
    key: &'a [u8],
    row: &'a [u8],
    is_early: bool,
    watermark: Watermark,
    time: Option<(Timestamp, u32)>,
}

/// By window and key.
pub struct Rows(Table);

impl Sink for Rows {
    fn result(&mut self, result: &ResultRow<'_>) {
        let ResultRow { kind, window, key: Some(key), row: Some(row), watermark, .. } = *result
        else {
            return;
        };
        if kind != Kind::Retract {
            let time = result.event_time.map(|time| (time.timestamp(), time.nanos()));
            let row = Row { window, key, row, is_early: kind == Kind::Early, watermark, time };
            let place = TableKey::default().window(window.unwrap_or(Window::ALL_TIME)).rest(key);
            self.0.put(&place, &postcard::to_stdvec(&row).unwrap_or_default());
        }
    }

    fn reject(&mut self, _: &Reject<'_>) {}

    fn end_batch(&mut self, _: Stamp, _: Forecast) {}
}

pub struct Restated {
    pub before: Rows,
    pub after: Rows,
    old_mode: OutputMode,
    /// Retractions go first.
    has_passed_old: bool,
    next: TableKey,
}

impl Restated {
    pub fn new(old_mode: OutputMode, space: &Space) -> Self {
        let (before, after) = (Rows(space.table()), Rows(space.table()));
        Self { before, after, old_mode, has_passed_old: false, next: TableKey::default() }
    }

    /// Gives the next of the results that make the one the other.
    pub fn tell(&mut self, engine: &mut Engine, sink: &mut dyn Sink) -> Flow {
        let Self { before: Rows(before), after: Rows(after), old_mode, has_passed_old, next } =
            self;
        let (own, other) = if *has_passed_old { (&*after, &*before) } else { (&*before, &*after) };
        let mut entries = own.scan(next);
        for _ in 0..ROWS_PER_STEP {
            let Some((place, bytes)) = entries.next_entry() else {
                *next = TableKey::default();
                return if std::mem::replace(has_passed_old, true) {
                    Flow::Done
                } else {
                    Flow::Paused
                };
            };
            *next = TableKey::default().rest(place).successor();
            let Ok(row) = postcard::from_bytes::<Row>(bytes) else { continue };
            let counterpart = other.get(place);
            match counterpart.as_deref().and_then(|it| postcard::from_bytes::<Row>(it).ok()) {
                None if !*has_passed_old => engine.withdraw(&row, *old_mode, sink),
                Some(_) if !*has_passed_old => {}
                Some(old) if old.row == row.row && is_held_as_it_is(&old, *old_mode) => {}
                _ => engine.tell(if row.is_early { Kind::Early } else { Kind::Late }, &row, sink),
            }
        }
        Flow::Paused
    }
}

/// An early row that outlasted `update` output is stale, and no query reads a snapshot.
fn is_held_as_it_is(row: &Row, mode: OutputMode) -> bool {
    mode == OutputMode::Update || mode == OutputMode::Append && !row.is_early
}

impl Engine {
    /// For a row that the new plan does not show.
    fn withdraw(&mut self, row: &Row, old_mode: OutputMode, sink: &mut dyn Sink) {
        let end = row.window.unwrap_or(Window::ALL_TIME).end;
        let closed = self.watermark - self.graph.output_lag();
        let was_snapshot = old_mode == OutputMode::Complete;
        let is_open = row.is_early || was_snapshot && !closed.has_reached(end);
        if was_snapshot && (closed - self.plan.result_lateness()).has_reached(end) {
            self.tell(Kind::OnTime, row, sink);
        } else if is_open
            && self.plan.output.mode == OutputMode::Append
            && self.plan.gives_every_group()
        {
            // Its window's own row will replace it, and not every sink can take a retraction.
            self.replacements.early_until = self.replacements.early_until.max(Some(end));
        } else {
            self.tell(Kind::Retract, row, sink);
        }
    }

    fn tell(&mut self, kind: Kind, row: &Row, sink: &mut dyn Sink) {
        let processing_time = self.shown_time().unwrap_or(self.clock);
        let event_time = row.time.map(|(time, nanos)| Instant::new(time, nanos));
        self.publisher.has_published = true;
        self.publisher.given.note(row.window, event_time, processing_time);
        sink.result(&ResultRow {
            kind,
            window: row.window,
            key: Some(row.key),
            row: Some(row.row),
            is_final: kind == Kind::OnTime,
            watermark: row.watermark,
            processing_time,
            event_time,
            prior_watermark: self.watermark - self.graph.output_lag(),
        });
    }
}

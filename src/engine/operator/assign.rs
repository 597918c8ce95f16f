//! Gives a row once for each of its open windows, with the window's columns appended.

use std::sync::Arc;

use super::{Preparing, TooLarge, Transform};
use crate::engine::chunk::{CHUNK_ROWS, Chunk, Column};
use crate::engine::round::{HeldFault, Lateness, Outcome};
use crate::engine::row::window_values;
use crate::engine::window::{Layout, PaneFinder, ZoneLayouts};
use crate::expr::{BadValue, Expr};
use crate::plan::{Plan, Step, StepId, Windows};
use crate::time::Duration;

pub struct AssignWindows {
    time: usize,
    layout: Layout,
    /// They take the place of `layout`.
    zones: Option<Zones>,
    /// How long after a window has closed the step that reads it still takes rows.
    patience: Duration,
}

struct Zones {
    name: Expr,
    layouts: ZoneLayouts,
    /// Whether an event has all its rows in one chunk, so that it can be rejected whole even if it
    /// found its zone in a table.
    has_whole_events: bool,
    step: StepId,
    time: usize,
    /// The event's source, and the columns of its offset and of itself.
    event: Option<(usize, usize, usize)>,
}

impl AssignWindows {
    pub fn new(time: usize, (windows, layout): (Windows, Layout), plan: &Plan, id: StepId) -> Self {
        let mut earlier = plan.steps[..id].iter().filter(|it| !matches!(it, Step::CurrentRows(_)));
        let has_whole_events =
            earlier.all(|step| !step.holds_rows() || step.table_input().is_some());
        let event = if let Step::AssignWindows(step) = &plan.steps[id] { step.event } else { None };
        let event = event.map(|it| (it.source, it.offset, it.whole));
        let zones = match windows {
            Windows::Zoned { in_utc, zone: name } => Some(Zones {
                name,
                layouts: ZoneLayouts::new(*in_utc),
                has_whole_events,
                step: id,
                time,
                event,
            }),
            _ => None,
        };
        Self { time, layout, zones, patience: plan.patience(id) }
    }
}

impl Zones {
    /// A row with no zone is in no window, so it gets a reject even if its event has had its verdict.
    #[cold]
    fn reject(&self, bad: BadValue, (chunk, row): (&Chunk, usize), work: &mut Preparing) {
        let (moment, step) = (chunk.moment(row), self.step);
        if !work.bad_is_null && moment.event().is_some() {
            return work.fail(moment, bad.blaming(&self.name));
        }
        let Some(time) = chunk.instant(self.time, row).map(|it| it.timestamp()) else { return };
        let (source, offset, event) = match self.event {
            Some((source, offset, whole)) => {
                let offset = chunk.value(offset, row).to_number().ok().flatten();
                let offset = offset.and_then(|it| it.to_i64()).unwrap_or(0).unsigned_abs();
                (source, offset, chunk.value(whole, row).to_json())
            }
            None => (0, 0, "{}".to_owned()),
        };
        // A chunk that proves too large is prepared again.
        let mut recent = work.fates.held.iter().rev().take(CHUNK_ROWS);
        if !recent
            .any(|it| (it.moment, it.step, it.offset, it.time) == (moment, step, offset, time))
        {
            let detail = bad.to_string();
            work.fates.held.push(HeldFault { moment, step, source, offset, time, event, detail });
        }
    }

    /// Adds a finder for each zone that the rows name, and gives each row's, if it has one.
    fn find(
        &self,
        chunk: &Chunk,
        finders: &mut Vec<PaneFinder>,
        work: &mut Preparing,
    ) -> Result<Vec<Option<usize>>, TooLarge> {
        let (names, bad_is_null) = (work.evaluate(&self.name, chunk)?, work.bad_is_null);
        let mut known = foldhash::HashMap::<&str, usize>::default();
        work.bad_is_null &= !self.has_whole_events;
        let of_rows = Vec::from_iter((0..chunk.len()).map(|row| {
            let name = names.text_at(row);
            if let Some(finder) = name.and_then(|name| known.get(name)) {
                return Some(*finder);
            }
            let layout = self.layouts.of(&names.get(row));
            let layout = layout.map_err(|bad| self.reject(bad, (chunk, row), work));
            finders.push(PaneFinder::new(layout.ok()?));
            known.extend(name.map(|name| (name, finders.len() - 1)));
            Some(finders.len() - 1)
        }));
        work.bad_is_null = bad_is_null;
        Ok(of_rows)
    }
}

impl Transform for AssignWindows {
    fn prepare(&self, chunk: &Chunk, work: &mut Preparing) -> Result<Chunk, TooLarge> {
        let mut finders = vec![PaneFinder::new(self.layout.clone())];
        let zones = self.zones.as_ref().map(|it| it.find(chunk, &mut finders, work)).transpose()?;
        let (mut rows, mut bounds) = (Vec::new(), [(); 3].map(|()| Column::default()));
        for row in 0..chunk.len() {
            let Some(finder) = zones.as_ref().map_or(Some(0), |zones| zones[row]) else { continue };
            let (finder, time) = (&mut finders[finder], chunk.instant(self.time, row));
            let Some((pane, _)) = time.and_then(|it| finder.find(it.timestamp())) else { continue };
            let (moment, before) = (chunk.moment(row), rows.len());
            for window in finder.layout.windows(pane, work.watermark_at(moment) - self.patience) {
                work.spend(chunk.columns.len() + bounds.len(), 0)?;
                rows.push(row);
                bounds
                    .iter_mut()
                    .zip(window_values(Some(window)))
                    .for_each(|(it, at)| it.push(&at));
            }
            if rows.len() == before {
                work.fates.note(moment, Outcome::Late(Lateness::Closed));
            }
        }
        let is_each_once = rows.iter().copied().eq(0..chunk.len());
        let mut copies = if is_each_once { chunk.clone() } else { chunk.take(&rows) };
        copies.columns.extend(bounds.map(Arc::new));
        Ok(copies)
    }
}

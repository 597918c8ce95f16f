//! Gives a row once for each of its open windows, with the window's columns appended.

use std::sync::Arc;

use super::{Preparing, TooLarge, Transform};
use crate::engine::chunk::{Chunk, Column};
use crate::engine::round::{Lateness, Outcome};
use crate::engine::row::window_values;
use crate::engine::window::{Layout, PaneFinder, ZoneLayouts};
use crate::expr::Expr;
use crate::plan::{Plan, StepId, Windows};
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
}

impl AssignWindows {
    pub fn new(time: usize, (windows, layout): (Windows, Layout), plan: &Plan, id: StepId) -> Self {
        let zones = match windows {
            Windows::Zoned { in_utc, zone: name } => {
                Some(Zones { name, layouts: ZoneLayouts::new(*in_utc) })
            }
            _ => None,
        };
        Self { time, layout, zones, patience: plan.patience(id) }
    }
}

impl Zones {
    /// Adds a finder for each zone that the rows name, and gives each row's, if it has one.
    fn find(
        &self,
        chunk: &Chunk,
        finders: &mut Vec<PaneFinder>,
        work: &mut Preparing,
    ) -> Result<Vec<Option<usize>>, TooLarge> {
        let names = work.evaluate(&self.name, chunk)?;
        let mut known = foldhash::HashMap::<&str, usize>::default();
        let of_rows = Vec::from_iter((0..chunk.len()).map(|row| {
            let name = names.text_at(row);
            if let Some(finder) = name.and_then(|name| known.get(name)) {
                return Some(*finder);
            }
            let layout = self.layouts.of(&names.get(row));
            let layout =
                layout.map_err(|bad| work.fail(chunk.moment(row), bad.blaming(&self.name)));
            finders.push(PaneFinder::new(layout.ok()?));
            known.extend(name.map(|name| (name, finders.len() - 1)));
            Some(finders.len() - 1)
        }));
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

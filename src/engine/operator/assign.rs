//! Gives a row once for each of its open windows, with the window's columns appended.

use std::sync::Arc;

use super::{Preparing, TooLarge, Transform};
use crate::engine::chunk::{Chunk, Column};
use crate::engine::round::{Lateness, Outcome};
use crate::engine::row::window_values;
use crate::engine::window::{Layout, PaneFinder};
use crate::time::Duration;

pub struct AssignWindows {
    pub time: usize,
    pub layout: Layout,
    /// How long after a window has closed the step that reads it still takes rows.
    pub patience: Duration,
}

impl Transform for AssignWindows {
    fn prepare(&self, chunk: &Chunk, work: &mut Preparing) -> Result<Chunk, TooLarge> {
        let mut finder = PaneFinder::new(self.layout.clone());
        let (mut rows, mut bounds) = (Vec::new(), [(); 3].map(|()| Column::default()));
        for row in 0..chunk.len() {
            let time = chunk.instant(self.time, row);
            let Some((pane, _)) = time.and_then(|it| finder.find(it.timestamp())) else { continue };
            let (moment, before) = (chunk.moment(row), rows.len());
            for window in self.layout.windows(pane, work.watermark_at(moment) - self.patience) {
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

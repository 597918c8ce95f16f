//! The usual rows: on time, in a few panes, and with nothing due because of them. They enter together.

use std::ops::Range;

use super::Aggregation;
use super::placing::Placing;
use crate::engine::operator::{Context, Prepared};
use crate::engine::window::{PanedRows, WindowStore};

/// A try costs a pass over so many rows, and is lost if one of them is not usual.
const ROWS_AT_ONCE: usize = 256;
/// Fewer rows are not worth a try.
const FEWEST_ROWS: usize = if cfg!(test) { 2 } else { 8 };

impl<S: WindowStore> Aggregation<S> {
    /// Enters the first of these rows, for as long as they are usual. Gives the row after those.
    pub(super) fn enter_calm(
        &mut self,
        Prepared { chunk, keys }: &Prepared,
        mut rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let calm_until = self.heeded(context.calm_until);
        let is_plain = !(self.fires_again || self.notes_keys || self.intake.may_retract);
        let times = chunk.columns.get(Placing::columns_of(chunk).time).and_then(|it| it.times());
        let (true, Placing::Panes(finder), Some(times)) = (is_plain, &mut self.placing, times)
        else {
            return rows.start;
        };
        let mut paned = PanedRows::default();
        while rows.len() >= FEWEST_ROWS {
            let block = rows.start..rows.end.min(rows.start + ROWS_AT_ONCE);
            if paned.place((times, block.clone()), finder, calm_until).is_none() {
                break;
            }
            self.store.enter_all(&mut self.groups, keys, &paned, &mut self.entered);
            context.fates.note_counted(&chunk.rows.moments[block.clone()]);
            rows.start = block.end;
        }
        rows.start
    }
}

//! Takes the rows of a plan's last step, which are its results.

use std::ops::Range;

use super::{Context, Operator, Prepared};
use crate::engine::StateSize;
use crate::engine::chunk::{Change, Rows};
use crate::engine::codec::Unreadable;
use crate::engine::state::{Loader, OwnSaver};

pub struct Results;

/// Consumers replace a row by its key, so they need no word of the one that an update replaces.
fn is_replaced(Rows { changes, headings, keys, .. }: &Rows, row: usize) -> bool {
    let window = |row: usize| headings.get(row).map(|heading| heading.window);
    changes[row] == Change::UpdateBefore
        && changes.get(row + 1) == Some(&Change::UpdateAfter)
        && (window(row), keys.bytes(row)) == (window(row + 1), keys.bytes(row + 1))
}

impl Operator for Results {
    fn apply(
        &mut self,
        _: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let Context { times, fates, publisher, sink, lag, .. } = context;
        let chunk = &input.chunk;
        fates.note_counted(&chunk.rows.moments[rows.clone()]);
        let mut given = Vec::from_iter(rows.clone());
        given.retain(|row| !is_replaced(&chunk.rows, *row));
        publisher.publish((chunk, given), times, *lag, *sink);
        rows.end
    }

    fn size(&self) -> StateSize {
        StateSize::default()
    }

    fn save(&mut self, _: &mut OwnSaver) {}

    fn load(&mut self, _: &mut Loader) -> Result<(), Unreadable> {
        Ok(())
    }
}

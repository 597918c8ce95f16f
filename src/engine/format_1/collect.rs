//! A ranking of rows: each window, how many rows its last pruning left, and its rows.

use super::{Old, rows};
use crate::engine::Window;
use crate::engine::codec::Unreadable;
use crate::engine::operator::tables::Waiting;
use crate::engine::row::{Row, decode_row};
use crate::engine::state::OwnSaver;
use crate::expr::Scope;
use crate::plan::Collect;
use crate::time::{ClockTime, Timestamp};

pub fn convert(old: &mut Old, step: &Collect, tables: &mut OwnSaver) -> Result<(), Unreadable> {
    let mut waiting = Waiting::new(step, &old.space);
    // A row is dropped before its window closes only if the time has no say in that.
    let scope =
        Scope { watermark: old.watermark, now: ClockTime(Timestamp::MIN), bad_is_null: true };
    for _ in 0..old.reader.take_count()? {
        let (window, _survivors) = (Window::load(&mut old.reader)?, old.reader.take_count()?);
        for (_, row) in rows::take(&mut old.reader)? {
            waiting.add(window, &Row::from_iter(decode_row(row, step.width)), &scope);
        }
    }
    waiting.save(tables);
    Ok(())
}

//! A ranking of rows: each window, how many rows its last pruning left, and its rows.

use super::{Old, rows};
use crate::engine::Window;
use crate::engine::codec::Unreadable;
use crate::engine::state::{OwnSaver, TableName};
use crate::plan::Collect;

const ROWS: TableName = TableName { name: "ranked rows", version: 1 };

pub fn convert(old: &mut Old, _: &Collect, tables: &mut OwnSaver) -> Result<(), Unreadable> {
    let (windows, writer) = (old.reader.take_count()?, tables.table(ROWS));
    writer.put(&windows);
    for _ in 0..windows {
        let (window, survivors) = (Window::load(&mut old.reader)?, old.reader.take_count()?);
        writer.put(&(window, survivors));
        rows::put(&rows::take(&mut old.reader)?, writer);
    }
    Ok(())
}

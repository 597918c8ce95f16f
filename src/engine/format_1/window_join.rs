//! A window join: each window, with the rows of its left side and then of its right.

use super::{Old, rows};
use crate::engine::Window;
use crate::engine::codec::Unreadable;
use crate::engine::state::{OwnSaver, TableName};
use crate::plan::WindowJoin;

const ROWS: TableName = TableName { name: "joined windows", version: 1 };

pub fn convert(old: &mut Old, _: &WindowJoin, tables: &mut OwnSaver) -> Result<(), Unreadable> {
    let (windows, writer) = (old.reader.take_count()?, tables.table(ROWS));
    writer.put(&windows);
    for _ in 0..windows {
        writer.put(&Window::load(&mut old.reader)?);
        for _side in 0..2 {
            rows::put(&rows::take(&mut old.reader)?, writer);
        }
    }
    Ok(())
}

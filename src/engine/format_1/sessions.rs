//! `SESSION` as a table: the count of rows taken, and then each key with its sessions and their
//! rows. A row's key is its number in the order of arrival.

use super::{Old, SessionBounds, rows};
use crate::engine::Window;
use crate::engine::codec::Unreadable;
use crate::engine::state::{OwnSaver, TableName};
use crate::plan::AssignWindows;

const ROWS: TableName = TableName { name: "session rows", version: 1 };

pub fn convert<'a>(
    old: &mut Old<'a>,
    _: &AssignWindows,
    tables: &mut OwnSaver,
) -> Result<SessionBounds<'a>, Unreadable> {
    let (reader, writer, mut bounds) = (&mut old.reader, tables.table(ROWS), Vec::new());
    let (arrivals, keys): (u64, usize) = (reader.take()?, reader.take_count()?);
    writer.put(&(arrivals, keys));
    for _ in 0..keys {
        let (spelling, sessions) = (reader.take_bytes()?, reader.take_count()?);
        writer.put_bytes(spelling);
        writer.put(&sessions);
        for _ in 0..sessions {
            let window = Window::load(reader)?;
            writer.put(&window);
            rows::put(&rows::take(reader)?, writer);
            bounds.push((spelling, window));
        }
    }
    Ok(bounds)
}

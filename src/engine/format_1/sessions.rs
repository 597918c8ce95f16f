//! `SESSION` as a table: the count of rows taken, and then each key with its sessions and their
//! rows. A row's key is its number in the order of arrival.

use super::{Old, SessionBounds};
use crate::engine::codec::Unreadable;
use crate::engine::keying::StoredKeys;
use crate::engine::keys::Key;
use crate::engine::operator::tables::{SESSION_ROWS, absorb};
use crate::engine::row::RowBuffer;
use crate::engine::state::OwnSaver;
use crate::engine::window::SessionIndex;
use crate::engine::{StateSize, Window};
use crate::plan::AssignWindows;
use crate::time::Watermark;

pub fn convert<'a>(
    old: &mut Old<'a>,
    step: &AssignWindows,
    tables: &mut OwnSaver,
) -> Result<SessionBounds<'a>, Unreadable> {
    let (reader, mut sessions, mut bounds) =
        (&mut old.reader, SessionIndex::new(&old.space), Vec::new());
    let (arrivals, mut size): (u64, _) = (reader.take()?, StateSize::default());
    for _ in 0..reader.take_count()? {
        let spelling = reader.take_bytes()?;
        let key = StoredKeys { parts: &step.partition_by, keeps_apart: false }.restore(spelling);
        for _ in 0..reader.take_count()? {
            let (window, rows) = (Window::load(reader)?, RowBuffer::load(reader)?);
            size.add(rows.len(), rows.bytes());
            let entered = sessions.enter(
                &mut (),
                Key::new(&key),
                window,
                Watermark::Unknown,
                &mut Vec::new(),
                absorb,
            );
            absorb(entered.ok_or(Unreadable)?.1, rows);
            bounds.push((spelling, window));
        }
    }
    tables.table(SESSION_ROWS).put(&(arrivals, size));
    sessions.save(&(), tables, |_| {});
    Ok(bounds)
}

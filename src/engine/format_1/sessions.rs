//! `SESSION` as a table: the count of rows taken, and then each key with its sessions and their
//! rows. A row's key is its number in the order of arrival.

use super::{Old, SessionBounds, rows};
use crate::engine::Window;
use crate::engine::codec::Unreadable;
use crate::engine::keying::{append_key, decode_values};
use crate::engine::keys::Key;
use crate::engine::operator::Operator;
use crate::engine::operator::tables::AssignSessions;
use crate::engine::ordered::take_number;
use crate::engine::state::OwnSaver;
use crate::engine::window::Layout;
use crate::plan::AssignWindows;
use crate::time::Watermark;

pub fn convert<'a>(
    old: &mut Old<'a>,
    step: &AssignWindows,
    tables: &mut OwnSaver,
) -> Result<SessionBounds<'a>, Unreadable> {
    let (gap, parts) = (Layout::of(&step.windows).err().ok_or(Unreadable)?, &step.partition_by);
    let mut sessions = AssignSessions::new(step.width, step.time, gap, parts.clone(), &old.space);
    let (reader, mut bounds) = (&mut old.reader, Vec::new());
    let _arrivals: u64 = reader.take()?;
    for _ in 0..reader.take_count()? {
        let (spelling, mut key) = (reader.take_bytes()?, Vec::new());
        append_key(parts, decode_values(spelling), &mut key);
        for _ in 0..reader.take_count()? {
            let window = Window::load(reader)?;
            for (mut arrival, row) in rows::take(reader)? {
                let row = (take_number(&mut arrival).ok_or(Unreadable)?, row);
                sessions.keep(Key::new(&key), window, Watermark::Unknown, row).ok_or(Unreadable)?;
            }
            bounds.push((spelling, window));
        }
    }
    sessions.save(tables);
    Ok(bounds)
}

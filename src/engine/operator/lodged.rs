//! The memories of `dedupe` whose sessions have grown past them. They wait for the session to go, so
//! one that keeps growing does not have them looked at again and again.

use super::Context;
use super::timetable::Timetable;
use crate::engine::Window;
use crate::engine::agenda::rows_worth;
use crate::engine::codec::Unreadable;
use crate::engine::ordered::{TableKey, take_time};
use crate::engine::row::RowBuffer;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::time::Timestamp;

/// By when its session's key was born, its event's time and its identity: the memory's value.
const LODGED: TableName = TableName { name: "lodged memories", version: 1 };

pub struct Lodged {
    table: Table,
    /// The age of the key of a session that is gone, and what is left to go through of it.
    leaving: Option<(u64, Window)>,
}

impl Lodged {
    pub fn new(space: &Space) -> Self {
        Self { table: space.table(), leaving: None }
    }

    pub fn put(&mut self, (born, time): (u64, Timestamp), identity: &[u8], memory: &[u8]) {
        self.table.put(&TableKey::default().number(born).time(time).rest(identity), memory);
    }

    pub fn note_gone(&mut self, born: u64, session: Window) {
        self.leaving = (!self.table.is_blank()).then_some((born, session));
    }

    /// Makes some memories of the session that is gone due. Tells whether there was such a session.
    pub fn release(&mut self, memories: &mut Timetable<Timestamp>, context: &mut Context) -> bool {
        let Some((born, session)) = self.leaving.take() else { return false };
        let (prefix, mut moved) = (TableKey::default().number(born), RowBuffer::default());
        let mut entries = self.table.scan(&prefix.clone().time(session.start));
        while let Some((key, memory)) = entries.next_entry()
            && let Some(mut identity) = key.strip_prefix(&*prefix)
            && let Some(start) = take_time(&mut identity).filter(|time| *time < session.end)
        {
            if context.is_spent() {
                self.leaving = Some((born, Window { start, ..session }));
                break;
            }
            *context.budget -= 1 + rows_worth(key.len() + memory.len());
            memories.put(session.end, identity, memory);
            moved.push_encoded(key, &[]);
        }
        drop(entries);
        moved.iter().for_each(|(key, _)| self.table.delete(key));
        true
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(LODGED, &mut self.table);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(LODGED, &mut self.table)
    }
}

//! The fields of an entry that several queries read, each converted once for all of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::chunk::Column;

/// About what a value takes, with the key that may be made of it.
const BYTES_PER_VALUE: usize = 32;

type Named = (String, Arc<Column>);

pub struct SharedColumns(Mutex<Held>);

struct Held {
    room: usize,
    /// By the start and end of their events.
    columns: BTreeMap<(usize, usize), Vec<Named>>,
}

impl SharedColumns {
    /// It keeps about so many bytes at most.
    pub fn new(room: usize) -> Self {
        Self(Mutex::new(Held { room, columns: BTreeMap::new() }))
    }

    pub(super) fn get(&self, field: &str, events: &Range<usize>) -> Option<Arc<Column>> {
        let held = self.0.lock();
        let found = held.columns.get(&(events.start, events.end))?.iter().find(|it| it.0 == field);
        found.map(|(_, column)| Arc::clone(column))
    }

    pub(super) fn keep(&self, field: &str, events: &Range<usize>, column: Column) -> Arc<Column> {
        let Held { room, columns } = &mut *self.0.lock();
        let Some(left) = room.checked_sub(events.len() * BYTES_PER_VALUE + column.own_bytes())
        else {
            return Arc::new(column);
        };
        let (column, kept) = (
            Arc::new(column.remembering_keys()),
            columns.entry((events.start, events.end)).or_default(),
        );
        // Another query may have been quicker.
        if kept.iter().all(|(other, _)| other != field) {
            *room = left;
            kept.push((field.to_owned(), Arc::clone(&column)));
        }
        column
    }
}

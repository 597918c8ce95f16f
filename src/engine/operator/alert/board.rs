//! Gives an alert's rows, and keeps those that are firing for the query's table.

use super::watch::Turn;
use crate::engine::chunk::{Change, Heading};
use crate::engine::codec::{Unreadable, Writer};
use crate::engine::keying::{decode_values, identity};
use crate::engine::operator::Context;
use crate::engine::render::Renderer;
use crate::engine::row::{Row, decode_row};
use crate::engine::size::BYTES_PER_PAGED_ENTRY;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Kind, StateSize, TablePage, TableRow, Window};
use crate::paged::{Space, Table};

/// By a key's identity: the key, and its `firing` row.
const FIRING: TableName = TableName { name: "firing", version: 1 };
const SIZE: TableName = TableName { name: "firing size", version: 1 };

pub struct Board {
    /// That of the rows which the alert reads.
    width: usize,
    firing: Table,
    pub size: StateSize,
}

impl Board {
    pub fn new(width: usize, space: &Space) -> Self {
        Self { width, firing: space.table(), size: StateSize::default() }
    }

    pub fn announce(&mut self, key: &[u8], row: &[u8], turn: Turn, context: &mut Context) {
        let row = Row::from_iter(decode_row(row, self.width).chain(turn.values()));
        context.out.push(context.moment, Change::Insert, &row);
        context.out.head(Heading { kind: Kind::OnTime, window: None, is_final: true }, key);
        if !turn.is_firing() {
            return self.remove(key);
        }
        let mut entry = Writer::default();
        entry.put_bytes(key);
        row.iter().for_each(|value| value.write_exact(entry.buffer()));
        self.firing.put(identity(key), entry.buffer());
        self.size.add(0, identity(key).len() + entry.buffer().len() + BYTES_PER_PAGED_ENTRY);
    }

    pub fn remove(&mut self, key: &[u8]) {
        if let Some(entry) = self.firing.get(identity(key)) {
            self.firing.delete(identity(key));
            self.size.remove(0, identity(key).len() + entry.len() + BYTES_PER_PAGED_ENTRY);
        }
    }

    pub fn fill(&self, page: &mut TablePage, renderer: &Renderer) {
        let (mut entries, skip) = (self.firing.scan(&[]), page.skip_in(Window::ALL_TIME));
        for position in 0.. {
            let Some((_, entry)) = entries.next_entry().filter(|_| page.may_go_on()) else { break };
            if position >= skip
                && let Ok((key, values)) = postcard::take_from_bytes(entry)
            {
                page.offer(Window::ALL_TIME, position, || {
                    TableRow::of(renderer, None, Some(key), &Row::from_iter(decode_values(values)))
                });
            }
        }
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(FIRING, &mut self.firing);
        tables.table(SIZE).put(&self.size);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(FIRING, &mut self.firing)?;
        tables.table(SIZE, |reader| reader.take().map(|size| self.size = size))
    }
}

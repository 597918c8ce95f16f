//! The rows that have been passed on and may yet change, by window and key.

use std::collections::BTreeMap;

use super::outbox::{OwnedRow, owned};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::decode_values;
use crate::engine::state::TableName;
use crate::engine::{StateSize, Window};
use crate::expr::Value;
use crate::time::{Timestamp, Watermark};

/// For each window, its count of rows, and then each one's key and encoded values.
pub const HELD_ROWS: TableName = TableName { name: "held rows", version: 1 };

const BYTES_PER_ROW: usize = 96;

/// Encoded rows by the spelling of their key.
type Rows = BTreeMap<Box<[u8]>, Box<[u8]>>;

#[derive(Default)]
pub struct HeldRows {
    windows: BTreeMap<Window, Rows>,
    size: StateSize,
}

fn bytes_of(key: &[u8], row: &[u8]) -> usize {
    BYTES_PER_ROW + key.len() + row.len()
}

impl HeldRows {
    pub fn keys(&self, window: Window) -> impl Iterator<Item = &[u8]> {
        self.windows.get(&window).into_iter().flat_map(BTreeMap::keys).map(AsRef::as_ref)
    }

    pub fn contains(&self, window: Window, key: &[u8]) -> bool {
        self.windows.get(&window).is_some_and(|rows| rows.contains_key(key))
    }

    /// Gives the row that it replaces.
    pub fn put(&mut self, window: Window, key: &[u8], row: &[Value]) -> Option<OwnedRow> {
        let mut encoded = Vec::new();
        row.iter().for_each(|value| value.write_exact(&mut encoded));
        self.put_encoded(window, key, &encoded).map(|old| owned(decode_values(&old)))
    }

    fn put_encoded(&mut self, window: Window, key: &[u8], row: &[u8]) -> Option<Box<[u8]>> {
        self.size.add(1, bytes_of(key, row));
        let old = self.windows.entry(window).or_default().insert(key.into(), row.into());
        old.inspect(|old| self.size.remove(1, bytes_of(key, old)))
    }

    pub fn take(&mut self, window: Window, key: &[u8]) -> Option<OwnedRow> {
        let rows = self.windows.get_mut(&window)?;
        let row = rows.remove(key)?;
        if rows.is_empty() {
            self.windows.remove(&window);
        }
        self.size.remove(1, bytes_of(key, &row));
        Some(owned(decode_values(&row)))
    }

    pub fn first_end(&self) -> Option<Timestamp> {
        self.windows.keys().next().map(|window| window.end)
    }

    /// Forgets the rows of windows that are gone, since those stay as they are.
    pub fn forget(&mut self, gone: Watermark) {
        while let Some(first) = self.windows.first_entry()
            && gone.has_reached(first.key().end)
        {
            first.remove().iter().for_each(|(key, row)| self.size.remove(1, bytes_of(key, row)));
        }
    }

    pub fn size(&self) -> StateSize {
        self.size
    }

    pub fn save(&self, writer: &mut Writer) {
        writer.put(&self.windows.len());
        for (window, rows) in &self.windows {
            writer.put(&(window, rows.len()));
            for (key, row) in rows {
                writer.put_bytes(key);
                writer.put_bytes(row);
                writer.cut_if_large();
            }
        }
    }

    pub fn load(&mut self, reader: &mut Reader) -> Result<(), Unreadable> {
        for _ in 0..reader.take_count()? {
            let window = Window::load(reader)?;
            for _ in 0..reader.take_count()? {
                self.put_encoded(window, reader.take_bytes()?, reader.take_bytes()?);
            }
        }
        Ok(())
    }
}

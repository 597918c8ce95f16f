//! The table that a consumer of the results would hold, in the order in which rows last came. It
//! lies in scratch tables, so it takes memory of its own only once it becomes an answer.

use super::causes::Causes;
use crate::base::{Error, codec, json};
use crate::engine::{Forecast, Kind, Reject, ResultRow, Sink, Stamp};
use crate::paged::{Space, Table};
use crate::runtime::table::render_row;
use crate::store::StoreError;

#[derive(Clone, Copy)]
pub struct Shape {
    pub most_rows: usize,
    /// It is passed by at most one row.
    pub most_bytes: usize,
    /// Without window and key.
    pub is_bare: bool,
    /// Whether a row can be replaced or taken back.
    pub updates: bool,
}

pub struct Rows {
    shape: Shape,
    /// By number, each row's text.
    texts: Table,
    /// By window and key, a row's number and length.
    places: Table,
    given: u64,
    count: usize,
    pub bytes: usize,
    pub is_truncated: bool,
    pub rejected: u64,
    pub causes: Causes,
    text: Vec<u8>,
    space: Space,
}

impl Rows {
    pub fn new(shape: Shape, space: &Space) -> Self {
        let (texts, places, space) = (space.table(), space.table(), space.clone());
        let (given, count, bytes, is_truncated, rejected, causes, text) = Default::default();
        Self {
            shape,
            texts,
            places,
            given,
            count,
            bytes,
            is_truncated,
            rejected,
            causes,
            text,
            space,
        }
    }

    /// Whether no later result can change it.
    pub fn is_full(&self) -> bool {
        self.is_truncated && !self.shape.updates
    }

    /// A JSON array. This blocks.
    pub fn render(&self) -> Result<Vec<u8>, Error> {
        let (mut array, mut texts) = (json::Array::new(), self.texts.scan(&[]));
        array.element().reserve_exact(self.bytes + self.count + 1);
        while let Some((_, text)) = texts.next_entry() {
            array.element().extend_from_slice(text);
        }
        self.space.check().map_err(StoreError::State)?;
        Ok(array.finish())
    }

    fn remove(&mut self, key: &[u8]) {
        let place = self.places.get(key).and_then(|it| codec::take::<(u64, usize)>(&mut &*it));
        if let Some((number, length)) = place {
            self.places.delete(key);
            self.texts.delete(&number.to_be_bytes());
            (self.count, self.bytes) = (self.count - 1, self.bytes - length);
        }
    }
}

impl Sink for Rows {
    fn result(&mut self, result: &ResultRow<'_>) {
        let Shape { most_rows, most_bytes, is_bare, updates } = self.shape;
        if result.kind == Kind::Reset {
            let causes = std::mem::take(&mut self.causes);
            *self = Self { rejected: self.rejected, causes, ..Self::new(self.shape, &self.space) };
        }
        let key = result.key.filter(|_| updates).map(|key| codec::to_bytes(&(result.window, key)));
        key.iter().for_each(|key| self.remove(key));
        let Some(mut text) = result.row.filter(|_| result.kind != Kind::Retract) else { return };
        if self.count >= most_rows || self.bytes >= most_bytes {
            self.is_truncated = true;
            return;
        }
        if !is_bare {
            self.text.clear();
            render_row(result.window, result.key, text, &mut self.text);
            text = &self.text;
        }
        (self.given, self.count, self.bytes) =
            (self.given + 1, self.count + 1, self.bytes + text.len());
        self.texts.put(&self.given.to_be_bytes(), text);
        key.iter()
            .for_each(|key| self.places.put(key, &codec::to_bytes(&(self.given, text.len()))));
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        self.causes.note(reject);
        self.rejected += 1;
    }

    fn end_batch(&mut self, _: Stamp, _: Forecast) {}
}

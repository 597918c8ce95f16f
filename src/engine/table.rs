//! The present value of every window that is still held, a page at a time.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::render::Renderer;
use super::{Engine, Window};
use crate::expr::{Scope, Value};

/// Where a page starts. It is good for as long as the engine does not step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableCursor {
    pub(super) window: Option<Window>,
    pub(super) skip: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRow {
    pub window: Option<Window>,
    /// A JSON object.
    pub key: Option<Vec<u8>>,
    /// A JSON object.
    pub row: Vec<u8>,
}

impl TableRow {
    pub(super) fn of(
        renderer: &Renderer,
        window: Option<Window>,
        key: Option<&[u8]>,
        values: &[Value],
    ) -> Self {
        let (mut shown_key, mut row) = (Vec::new(), Vec::new());
        let value = |column| values.get(column).map_or(Value::Null, Value::borrowed);
        let has_key = renderer.write((key, value), (&mut shown_key, &mut row));
        Self { window, key: has_key.then_some(shown_key), row }
    }
}

pub struct TablePage {
    pub(super) from: TableCursor,
    /// Set once a row did not fit.
    pub(super) next: Option<TableCursor>,
    rows: Vec<TableRow>,
    limit: usize,
}

impl TablePage {
    /// Takes the row at `position` of `window`, or says that the page is full.
    pub(super) fn offer(
        &mut self,
        window: Window,
        position: usize,
        row: impl FnOnce() -> TableRow,
    ) -> ControlFlow<()> {
        if self.rows.len() >= self.limit {
            self.next = Some(TableCursor { window: Some(window), skip: position });
            return ControlFlow::Break(());
        }
        self.rows.push(row());
        ControlFlow::Continue(())
    }
}

impl Engine {
    /// At most `limit` rows, and where the next page starts if there is one.
    pub fn table(
        &mut self,
        from: TableCursor,
        limit: usize,
    ) -> (Vec<TableRow>, Option<TableCursor>) {
        let mut page = TablePage { from, next: None, rows: Vec::new(), limit };
        let scope = Scope { watermark: self.watermark, now: self.clock, bad_is_null: true };
        self.graph.table(&mut page, &self.publisher, &scope);
        (page.rows, page.next)
    }
}

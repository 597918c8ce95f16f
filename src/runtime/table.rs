//! The present value of a query's windows. A table of several pages is read from a second engine
//! that shares the runs of the first, so that the query goes on meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::base::{Error, codec, json};
use crate::engine::{Engine, Snapshot, TableCursor, TableRow, Window};
use crate::paged::Fault;
use crate::store::StoreError;

const COPIES_PER_QUERY: usize = 4;
/// Since a page was last read from it.
const COPY_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct TablePage {
    /// A JSON array.
    pub rows: Vec<u8>,
    pub seq: u64,
    pub next_cursor: Option<String>,
    pub caught_up: bool,
}

/// A runner drops it if it has no engine that is fit to be shown.
pub struct TableRequest {
    pub limit: usize,
    pub reply: oneshot::Sender<(u64, TableView)>,
}

pub enum TableView {
    Whole(Vec<TableRow>),
    /// It has more rows than were asked for.
    Snapshot(Snapshot),
}

impl TableView {
    /// `None` if the engine must first [page out](Engine::page_out_some) more.
    pub fn of(engine: &mut Engine, limit: usize) -> Result<Option<Self>, Fault> {
        let view = match engine.small_table(limit) {
            Some(rows) => Some(Self::Whole(rows)),
            None => (!engine.page_out_some()).then(|| Self::Snapshot(engine.snapshot())),
        };
        engine.space().check().map(|()| view)
    }
}

pub fn render(rows: &[TableRow]) -> Vec<u8> {
    let mut array = json::Array::new();
    for row in rows {
        render_row(row.window, row.key.as_deref(), &row.row, array.element());
    }
    array.finish()
}

pub fn render_row(window: Option<Window>, key: Option<&[u8]>, row: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"window":"#);
    json::window(window, out);
    out.extend_from_slice(br#","key":"#);
    out.extend_from_slice(key.unwrap_or(b"null"));
    out.extend_from_slice(br#","row":"#);
    out.extend_from_slice(row);
    out.push(b'}');
}

pub struct FrozenTable {
    /// Random, so that a cursor from before a restart finds no copy.
    id: u64,
    seq: u64,
    caught_up: bool,
    engine: Mutex<Engine>,
}

/// The copies in use, each with the uptime of its last use. The longest unused comes first.
#[derive(Default)]
pub struct FrozenTables(Mutex<VecDeque<(Arc<FrozenTable>, Duration)>>);

impl FrozenTables {
    pub fn first_page(
        &self,
        engine: Engine,
        (seq, caught_up): (u64, bool),
        limit: usize,
        uptime: Duration,
    ) -> Result<TablePage, Error> {
        let table =
            FrozenTable { id: fastrand::u64(..), seq, caught_up, engine: Mutex::new(engine) };
        self.page(Arc::new(table), TableCursor::default(), limit, uptime)
    }

    pub fn next_page(
        &self,
        cursor: &str,
        limit: usize,
        uptime: Duration,
    ) -> Result<TablePage, Error> {
        let (id, from) = read_cursor(cursor).ok_or(Error::BadCursor)?;
        let table = self.0.lock().iter().find(|(table, _)| table.id == id).cloned();
        self.page(table.ok_or(Error::TableExpired)?.0, from, limit, uptime)
    }

    /// Drops the copies that nobody reads, and says how long until the next may go.
    pub fn expire(&self, uptime: Duration) -> Option<Duration> {
        let mut tables = self.0.lock();
        tables.retain(|(_, used)| uptime < *used + COPY_LIFETIME);
        tables.front().map(|(_, used)| (*used + COPY_LIFETIME).saturating_sub(uptime))
    }

    fn page(
        &self,
        table: Arc<FrozenTable>,
        from: TableCursor,
        limit: usize,
        uptime: Duration,
    ) -> Result<TablePage, Error> {
        let mut engine = table.engine.lock();
        let (rows, next) = engine.table(from, limit);
        // Nobody would ask an engine that has no runner to give memory back.
        if engine.space().holds_much() {
            engine.page_out();
        }
        engine.space().check().map_err(StoreError::State)?;
        drop(engine);
        let next_cursor = next.map(|next| {
            codec::to_bytes(&(table.id, next)).iter().map(|byte| format!("{byte:02x}")).collect()
        });
        let page = TablePage {
            rows: render(&rows),
            seq: table.seq,
            next_cursor,
            caught_up: table.caught_up,
        };
        let mut tables = self.0.lock();
        tables.retain(|(other, _)| other.id != table.id);
        if next.is_none() && from == TableCursor::default() {
            return Ok(page);
        }
        if tables.len() == COPIES_PER_QUERY {
            tables.pop_front();
        }
        tables.push_back((table, uptime));
        Ok(page)
    }
}

fn read_cursor(cursor: &str) -> Option<(u64, TableCursor)> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let bytes: Vec<u8> = cursor.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
    codec::take(&mut bytes.as_slice())
}

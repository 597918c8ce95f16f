//! The present value of a query's windows. The query's own engine gives the first page. Later ones
//! come from a second engine that shares its runs, so that the query goes on meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, oneshot};

use crate::base::{Error, codec, json};
use crate::engine::{Engine, Snapshot, TableCursor, TableRow, Window};
use crate::expr::Search;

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
    /// With one, the first page has all its rows, whatever the limit.
    pub search: Option<Search>,
    pub reply: oneshot::Sender<TableView>,
}

/// With where the next page starts, if there is one.
pub type PageRows = (Vec<TableRow>, Option<TableCursor>);

pub struct TableView {
    /// How many results the query has given.
    pub count: u64,
    /// `None` if it takes much work to find.
    pub first_page: Option<PageRows>,
    /// Unless that page is the whole table, this comes once the engine has paged out.
    pub snapshot: oneshot::Receiver<Snapshot>,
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
    pub state: Arc<AsyncMutex<FrozenState>>,
}

pub enum FrozenState {
    Promised(oneshot::Receiver<Snapshot>),
    Saved(Snapshot),
    Restored(Box<Engine>),
    /// The query failed or stopped before it took the snapshot.
    Lost,
}

impl FrozenTable {
    pub fn new(seq: u64, caught_up: bool, state: FrozenState) -> Arc<Self> {
        Arc::new(Self { id: fastrand::u64(..), seq, caught_up, state: Arc::new(state.into()) })
    }
}

/// The copies in use, each with the uptime of its last use. The longest unused comes first.
#[derive(Default)]
pub struct FrozenTables(Mutex<VecDeque<(Arc<FrozenTable>, Duration)>>);

impl FrozenTables {
    pub fn find(&self, cursor: &str) -> Result<(Arc<FrozenTable>, TableCursor), Error> {
        let (id, from) = read_cursor(cursor).ok_or(Error::BadCursor)?;
        let table = self.0.lock().iter().find(|(table, _)| table.id == id).cloned();
        Ok((table.ok_or(Error::TableExpired)?.0, from))
    }

    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.0.lock()));
    }

    /// Drops the copies that nobody reads, and says how long until the next may go.
    pub fn expire(&self, uptime: Duration) -> Option<Duration> {
        let mut tables = self.0.lock();
        tables.retain(|(_, used)| uptime < *used + COPY_LIFETIME);
        tables.front().map(|(_, used)| (*used + COPY_LIFETIME).saturating_sub(uptime))
    }

    /// Keeps the table for a while, unless these rows are all of it.
    pub fn page(
        &self,
        table: Arc<FrozenTable>,
        from: TableCursor,
        (rows, next): PageRows,
        uptime: Duration,
    ) -> TablePage {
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
            return page;
        }
        if tables.len() == COPIES_PER_QUERY {
            tables.pop_front();
        }
        tables.push_back((table, uptime));
        page
    }
}

fn read_cursor(cursor: &str) -> Option<(u64, TableCursor)> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let bytes: Vec<u8> = cursor.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
    codec::take(&mut bytes.as_slice())
}

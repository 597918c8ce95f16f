//! The present value of every window that is still held, a page at a time.

mod sieve;

use serde::{Deserialize, Serialize};

use self::sieve::Sieve;
use super::keying::decode_values;
use super::ordered::{TableKey, take_number};
use super::ranking::Ranking;
use super::render::Renderer;
use super::row::Row;
use super::{Engine, Window};
use crate::expr::{Scope, Search, Value, write_unsigned};
use crate::paged::{Space, Table};

/// How many rows a running query goes through for a page, besides a few for each that it may have.
const EFFORT: usize = 16_384;
const EFFORT_PER_ROW: usize = 4;
/// The same for a search, which is given up if it finds more.
const SEARCH_EFFORT: usize = 32_768;
/// More than this of the rows of later pages does not wait in memory.
const RESIDENT_BYTES: usize = 64 << 10;
/// A page passes this by at most one row.
const PAGE_BYTES: usize = 8 << 20;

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
    /// Set once a row did not fit, or the effort ran out.
    next: Option<TableCursor>,
    rows: Vec<TableRow>,
    limit: usize,
    /// In bytes.
    room: usize,
    /// How many more rows may be gone through, if the query waits meanwhile.
    effort: Option<usize>,
    /// It has no use for the rows that do not pass, though it takes any that it is offered.
    sieve: Option<Sieve>,
    scratch: Vec<u8>,
}

impl TablePage {
    fn new(from: TableCursor, limit: usize, effort: Option<usize>) -> Self {
        let room = if limit == usize::MAX { limit } else { PAGE_BYTES };
        Self {
            from,
            next: None,
            rows: Vec::new(),
            limit,
            room,
            effort,
            sieve: None,
            scratch: Vec::new(),
        }
    }

    /// The keys of all groups that it has a use for, if it is a first page and they are few.
    pub(super) fn sought_keys(&self) -> Option<Vec<Vec<u8>>> {
        self.sieve.as_ref().filter(|_| self.effort.is_some())?.keys.clone()
    }

    pub(super) fn wants_window(&self, window: Window) -> bool {
        self.sieve.as_ref().is_none_or(|sieve| sieve.passes_window(window))
    }

    pub(super) fn wants_key(&mut self, key: &[u8]) -> bool {
        self.sieve.as_ref().is_none_or(|sieve| sieve.passes_key(key, &mut self.scratch))
    }

    /// The position in `window` of the first row that it wants.
    pub(super) fn skip_in(&self, window: Window) -> usize {
        if self.from.window == Some(window) { self.from.skip } else { 0 }
    }

    /// Takes the row at `position` of `window`, unless the page is full.
    pub(super) fn offer(
        &mut self,
        window: Window,
        position: usize,
        row: impl FnOnce() -> TableRow,
    ) {
        if self.rows.len() < self.limit && self.room > 0 {
            let row = row();
            let bytes = row.row.len() + row.key.as_ref().map_or(0, Vec::len);
            self.room = self.room.saturating_sub(bytes);
            self.rows.push(row);
        } else {
            self.next.get_or_insert(TableCursor { window: Some(window), skip: position });
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.next.is_some()
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.effort == Some(0)
    }

    /// Counts one more row's worth of work, unless the page is over.
    pub(super) fn may_go_on(&mut self) -> bool {
        match &mut self.effort {
            Some(0) => self.next = Some(self.from),
            Some(effort) => *effort -= 1,
            None => {}
        }
        !self.is_over()
    }
}

/// The ranked rows that did not fit their page, so that a window is ranked once for all its pages.
pub(super) struct RankedPages {
    /// By window and position, a row's origin and its values.
    rows: Table,
    space: Space,
}

impl RankedPages {
    pub fn new(space: &Space) -> Self {
        Self { rows: space.table(), space: space.clone() }
    }

    /// Offers the rows that come out of the window's ranking. `show` takes an origin and values.
    pub fn fill(
        &mut self,
        page: &mut TablePage,
        window: Window,
        scope: &Scope,
        show: impl Fn(&[u8], &[Value]) -> TableRow,
        rank: impl FnOnce(&mut TablePage) -> Ranking,
    ) {
        // The engine may have stepped before a first page.
        if page.from == TableCursor::default() && !self.rows.is_blank() {
            self.rows = self.space.table();
        }
        let (skip, prefix) = (page.skip_in(window), TableKey::default().window(window));
        let first = prefix.clone().number(skip as u64);
        if self.rows.get(&first).is_some() {
            let mut kept = self.rows.scan(&first);
            while !page.is_over()
                && let Some((key, bytes)) = kept.next_entry()
                && let Some(position) =
                    key.strip_prefix(&*prefix).and_then(|mut it| take_number(&mut it))
                && let Ok((origin, values)) = postcard::take_from_bytes(bytes)
            {
                page.offer(window, position as usize, || {
                    show(origin, &Row::from_iter(decode_values(values)))
                });
            }
            return;
        }
        let (mut ranking, mut position, mut bytes) = (rank(page), 0, Vec::new());
        let (has_more_pages, mut kept_bytes) = (page.effort.is_none(), 0);
        while (has_more_pages || page.may_go_on())
            && ranking.step(scope, &mut |origin, row| {
                if position >= skip {
                    page.offer(window, position, || show(origin, row));
                }
                if has_more_pages && page.is_over() {
                    bytes.clear();
                    write_unsigned(origin.len() as u128, &mut bytes);
                    bytes.extend_from_slice(origin);
                    row.iter().for_each(|value| value.write_exact(&mut bytes));
                    self.rows.put_in_bulk(&prefix.clone().number(position as u64), &bytes);
                    kept_bytes += bytes.len();
                }
                position += 1;
            })
        {}
        if kept_bytes > RESIDENT_BYTES {
            self.rows.flush();
        }
    }
}

impl Engine {
    /// At most `limit` rows, and where the next page starts if there is one. Large rows shorten a
    /// page, unless the limit is `usize::MAX`. The first page of a ranked window with no index goes
    /// through all its rows.
    pub fn table(
        &mut self,
        from: TableCursor,
        limit: usize,
    ) -> (Vec<TableRow>, Option<TableCursor>) {
        let page = self.fill(TablePage::new(from, limit, None));
        (page.rows, page.next)
    }

    /// The first page, if its rows take little more work to find than to show.
    pub fn quick_page(&mut self, limit: usize) -> Option<(Vec<TableRow>, Option<TableCursor>)> {
        let effort = Some(limit.saturating_mul(EFFORT_PER_ROW).saturating_add(EFFORT));
        let page = self.fill(TablePage::new(TableCursor::default(), limit, effort));
        (!page.is_over() || !page.has_given_up()).then_some((page.rows, page.next))
    }

    /// As [`Self::table`], with the rows of the search and maybe others.
    pub fn search(
        &mut self,
        search: &Search,
        from: TableCursor,
        limit: usize,
    ) -> (Vec<TableRow>, Option<TableCursor>) {
        let sieve = Some(Sieve::new(search, &self.plan));
        let page = self.fill(TablePage { sieve, ..TablePage::new(from, limit, None) });
        (page.rows, page.next)
    }

    /// All pages of [`Self::search`] in one, if they take little work.
    pub fn quick_search(&mut self, search: &Search) -> Option<Vec<TableRow>> {
        let page = TablePage::new(TableCursor::default(), SEARCH_EFFORT, Some(SEARCH_EFFORT));
        let page = self.fill(TablePage { sieve: Some(Sieve::new(search, &self.plan)), ..page });
        (!page.is_over()).then_some(page.rows)
    }

    fn fill(&mut self, mut page: TablePage) -> TablePage {
        let scope = Scope { watermark: self.watermark, now: self.clock, bad_is_null: true };
        self.graph.table(&mut page, &self.publisher, &scope);
        page
    }
}

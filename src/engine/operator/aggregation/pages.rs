//! A window's present rows, for a page of the table.

use std::sync::Arc;

use super::firing::Firing;
use super::index::Reach;
use super::rows::{Members, Next, Source, WindowRows};
use crate::engine::ranking::{Ranking, Ties};
use crate::engine::render::Renderer;
use crate::engine::stages::{has_rank, run_row};
use crate::engine::table::RankedPages;
use crate::engine::window::{Walk, WindowStore};
use crate::engine::{TablePage, TableRow, Window};
use crate::expr::{Scope, Value};
use crate::paged::Space;
use crate::plan::Stage;

/// So many groups in memory that a search passes over count as the work of one row.
const PASSED_PER_ROW: usize = 32;

/// What spares a page the work of those before it.
pub struct Pages {
    /// A batch of a window's members: the position of its first, and the walk that gives it.
    bookmark: Option<(Window, usize, Walk)>,
    ranked: RankedPages,
    /// Those that follow a fill, in place of the aggregate's own.
    later_stages: Option<Arc<[Stage]>>,
    space: Space,
}

impl Pages {
    pub fn new(later_stages: Option<Vec<Stage>>, space: &Space) -> Self {
        let later_stages = later_stages.map(Arc::from);
        Self { bookmark: None, ranked: RankedPages::new(space), later_stages, space: space.clone() }
    }

    /// Offers the window's rows until the page is over. Tells whether it used the index.
    pub fn fill(
        &mut self,
        page: &mut TablePage,
        rows: &mut WindowRows<impl WindowStore>,
        firing: &mut Firing,
        (renderer, scope): (&Renderer, &Scope),
    ) -> bool {
        let window = rows.window;
        if !page.wants_window(window) {
            return false;
        }
        let show =
            |key: &[u8], row: &[Value]| TableRow::of(renderer, window.shown(), Some(key), row);
        let mut is_indexed = false;
        let stages = Arc::clone(self.later_stages.as_ref().unwrap_or(&firing.stages));
        if has_rank(&stages) {
            self.ranked.fill(page, window, scope, show, |page| {
                let mut ranking = Ranking::new(Arc::clone(&stages), Ties::ByKey, &self.space);
                is_indexed = gather(page, rows, firing, scope, &mut ranking);
                ranking
            });
            return is_indexed;
        }
        let offer = |page: &mut TablePage, position, key: &[u8], row: &[Value]| {
            run_row(&stages, row, scope, &mut |row| {
                page.offer(window, position, || show(key, row))
            });
        };
        if let Some(keys) = page.sought_keys() {
            for key in keys {
                if let Some(member) = page.may_go_on().then(|| rows.member(&key)).flatten() {
                    rows.visit(member, |key, row| offer(page, 0, key, row));
                }
            }
            return false;
        }
        let is_resident = rows.store.paged_size().rows == 0;
        let (skip, mut members) = (page.skip_in(window), Vec::new());
        let is_near = |(at, first, _): &(_, _, _)| *at == window && (1..=skip).contains(first);
        let (_, mut position, mut walk) =
            self.bookmark.take().filter(is_near).unwrap_or((window, 0, Walk::default()));
        while !walk.is_done {
            let batch = (window, position, walk.clone());
            rows.store.members(rows.groups, window, &mut walk, &mut members);
            for member in members.drain(..) {
                let is_wanted = page.wants_key(rows.key(member));
                if position >= skip && is_wanted {
                    rows.visit(member, |key, row| offer(page, position, key, row));
                }
                let is_free = !is_wanted && is_resident && position % PASSED_PER_ROW != 0;
                if !is_free && !page.may_go_on() {
                    self.bookmark = Some(batch);
                    return false;
                }
                position += 1;
            }
        }
        false
    }
}

/// Tells whether it used the index.
fn gather(
    page: &mut TablePage,
    rows: &mut WindowRows<impl WindowStore>,
    firing: &mut Firing,
    scope: &Scope,
    ranking: &mut Ranking,
) -> bool {
    let mut index = firing.index.as_mut().and_then(|index| {
        (index.reach != Reach::Key && index.open(rows.window) && !index.needs_all())
            .then_some(index)
    });
    let mut members = Members::default();
    members.begin(
        index
            .as_ref()
            .map_or_else(Source::any_order, |it| Source::Leaders(it.all_leaders().into())),
    );
    index.iter().for_each(|index| ranking.add_numbers(&index.numbers()));
    while page.may_go_on() {
        match members.next(rows, index.as_deref_mut()) {
            Next::Member(member) => {
                rows.visit(member, |key, row| _ = ranking.push(scope, key, row))
            }
            Next::End => break,
            Next::Displaced(_) | Next::Nothing => {}
        }
    }
    index.is_some()
}

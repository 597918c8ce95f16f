//! The rows that no stored result shows: those of open windows under `append` output, and those that
//! the query still holds though retention has removed their results. Only its engine has them.

use std::sync::Arc;

use crate::base::Error;
use crate::engine::{Engine, TableCursor, TableRow};
use crate::expr::Search;
use crate::plan::{Checked, OutputMode, Stage, Windows};
use crate::rows::{Heed, Lookup, Moment};
use crate::runtime::query::Query;
use crate::runtime::table::FrozenState;
use crate::service::Parts;
use crate::service::table::{latest_checkpoint, restore_copy};
use crate::service::waiting::blocking;
use crate::store::StoreError;

const ROWS_AT_ONCE: usize = 4096;

pub struct Held {
    /// How many results the engine had given.
    count: u64,
    rows: Rows,
    /// If not, they are those of a checkpoint.
    pub is_present: bool,
}

enum Rows {
    Found(Vec<TableRow>),
    /// They take too long to find for the query to wait.
    InCopy(Box<Engine>),
}

impl Parts {
    /// Retention has removed the results up to the count `oldest`.
    pub(super) async fn held_rows(
        &self,
        query: &Arc<Query>,
        lookup: &Lookup,
        oldest: u64,
    ) -> Result<Option<Held>, Error> {
        let has_lost_results = oldest > query.record().feeds.results_start.seq;
        let has_any =
            query.checked().as_deref().is_ok_and(|it| holds_more(it, lookup, has_lost_results));
        if !has_any || query.report.borrow().is_finished {
            return Ok(None);
        }
        let answer = self.ask_runner(query, 0, Some(lookup.search.clone())).await?;
        let is_present = answer.is_some();
        let (runtime, query) = (Arc::clone(&self.runtime), Arc::clone(query));
        let (count, copy) = match answer {
            Some((count, Some((rows, _)), _)) => {
                return Ok(Some(Held { count, rows: Rows::Found(rows), is_present }));
            }
            Some((count, None, FrozenState::Saved(snapshot))) => {
                (count, Some(blocking(move || restore_copy(&runtime, &query, &snapshot)).await??))
            }
            // A query that cannot be restored still has its results to show.
            _ => match blocking(move || latest_checkpoint(&runtime, &query)).await? {
                Ok((count, engine)) => (count, Some(engine)),
                Err(_) => (0, None),
            },
        };
        let rows = copy.map_or(Rows::Found(Vec::new()), |engine| Rows::InCopy(Box::new(engine)));
        Ok(Some(Held { count, rows, is_present }))
    }
}

fn holds_more(checked: &Checked, lookup: &Lookup, has_lost_results: bool) -> bool {
    let output = &checked.plan.output;
    match output.mode {
        _ if output.key.is_none() => false,
        OutputMode::Append if lookup.is_followed => gives_every_open_row(checked),
        OutputMode::Append => checked.plan.result_aggregate().is_some(),
        OutputMode::Update | OutputMode::Complete => has_lost_results,
    }
}

/// Whether each row of an open window is sure to have a result. `append` output retracts none that
/// it has not given, as that of a session which grows or of a group that comes to fail `having`.
fn gives_every_open_row(checked: &Checked) -> bool {
    let has_fixed_windows =
        checked.window_shape.as_ref().is_some_and(|it| !Windows::is_session(it));
    checked.plan.last_aggregate().is_some_and(|last| {
        let keeps_all = last.stages.iter().all(|stage| matches!(stage, Stage::Project(_)));
        has_fixed_windows && keeps_all && !last.reads_changes
    })
}

impl Held {
    pub fn add_to(self, moment: &mut Moment, query: &Query, heed: Heed<'_>) -> Result<(), Error> {
        // An engine that is behind the results holds windows that have closed since.
        let is_behind = self.count < moment.count;
        let closed = query.feeds.status.borrow().watermark.filter(|_| is_behind);
        let is_open = |row: &TableRow| row.window.is_none_or(|it| Some(it.end) > closed);
        moment.add_results(&query.feeds.results, self.count)?;
        let (search, mut rows) = (moment.lookup.search.clone(), self.rows);
        let mut next = Some(TableCursor::default());
        moment.add_held(|| {
            let Some(from) = next else { return Ok(None) };
            heed()?;
            let mut found;
            (found, next) = rows.page(&search, from)?;
            found.retain(is_open);
            Ok(Some(found))
        })
    }
}

impl Rows {
    fn page(
        &mut self,
        search: &Search,
        from: TableCursor,
    ) -> Result<(Vec<TableRow>, Option<TableCursor>), Error> {
        match self {
            Self::Found(rows) => Ok((std::mem::take(rows), None)),
            Self::InCopy(engine) => {
                let page = engine.search(search, from, ROWS_AT_ONCE);
                Ok(engine.space().check().map(|()| page).map_err(StoreError::State)?)
            }
        }
    }
}

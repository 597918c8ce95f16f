//! Reading the present value of a query's windows.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::waiting::{blocking, in_background};
use super::{Parts, Service};
use crate::base::{Error, names};
use crate::engine::{Engine, Snapshot, TableCursor};
use crate::expr::Search;
use crate::runtime::Runtime;
use crate::runtime::query::Query;
use crate::runtime::restore::Restored;
use crate::runtime::table::{
    FrozenState, FrozenTable, PageRows, TablePage, TableRequest, TableView,
};
use crate::store::StoreError;

impl Service {
    pub async fn table(
        &self,
        name: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<TablePage, Error> {
        names::check_query(name)?;
        let parts = self.parts()?;
        if let Some(cursor) = cursor {
            let query = parts.catalog.query(name)?;
            let (table, from) = query.frozen_tables.find(cursor)?;
            return parts.page_of_copy(query, table, from, limit).await;
        }
        let (query, caught_up, answer) = loop {
            let (query, caught_up) = parts.caught_up_query(name).await?;
            match parts.ask_runner(&query, limit, None).await? {
                None if query.is_retired() => {}
                answer => break (query, caught_up && answer.is_some(), answer),
            }
        };
        let start = TableCursor::default();
        let Some((count, first_page, state)) = answer else {
            let (runtime, read) = (Arc::clone(&parts.runtime), Arc::clone(&query));
            let (count, engine) = blocking(move || latest_checkpoint(&runtime, &read)).await??;
            let seq = query.feeds.results.seq(count);
            let table = FrozenTable::new(seq, caught_up, FrozenState::Restored(Box::new(engine)));
            return parts.page_of_copy(query, table, start, limit).await;
        };
        let table = FrozenTable::new(query.feeds.results.seq(count), caught_up, state);
        let Some(rows) = first_page else {
            return parts.page_of_copy(query, table, start, limit).await;
        };
        let uptime = parts.runtime.timeline.uptime();
        let page = blocking(move || query.frozen_tables.page(table, start, rows, uptime)).await;
        parts.runtime.cleaner.raise();
        page
    }
}

impl Parts {
    /// The count of results, and the first page or else a snapshot. `None` if the runner can show neither.
    pub(super) async fn ask_runner(
        &self,
        query: &Query,
        limit: usize,
        search: Option<Search>,
    ) -> Result<Option<(u64, Option<PageRows>, FrozenState)>, Error> {
        let (reply, answer) = oneshot::channel();
        query.table_requests.push(TableRequest { limit, search, reply });
        query.chain.own.raise();
        self.unless_closing(async {
            let TableView { count, first_page, snapshot } = answer.await.ok()?;
            Some(match first_page {
                Some(_) => (count, first_page, FrozenState::Promised(snapshot)),
                None => (count, None, FrozenState::Saved(snapshot.await.ok()?)),
            })
        })
        .await
    }

    async fn page_of_copy(
        &self,
        query: Arc<Query>,
        table: Arc<FrozenTable>,
        from: TableCursor,
        limit: usize,
    ) -> Result<TablePage, Error> {
        let mut state = self.unless_closing(Arc::clone(&table.state).lock_owned()).await?;
        if let FrozenState::Promised(snapshot) = &mut *state {
            let snapshot = self.unless_closing(snapshot).await?;
            *state = snapshot.map_or(FrozenState::Lost, FrozenState::Saved);
        }
        let runtime = Arc::clone(&self.runtime);
        blocking(move || {
            if let FrozenState::Saved(snapshot) = &*state {
                let engine = restore_copy(&runtime, &query, snapshot)?;
                *state = FrozenState::Restored(Box::new(engine));
            }
            let FrozenState::Restored(engine) = &mut *state else {
                return Err(Error::TableExpired);
            };
            let rows = engine.table(from, limit);
            engine.space().check().map_err(StoreError::State)?;
            let page = query.frozen_tables.page(table, from, rows, runtime.timeline.uptime());
            runtime.cleaner.raise();
            // Nobody would ask an engine that has no runner to give memory back.
            let is_kept = page.next_cursor.is_some() || from != TableCursor::default();
            if is_kept && engine.space().holds_much() {
                in_background(move || {
                    if let FrozenState::Restored(engine) = &mut *state {
                        engine.page_out();
                    }
                });
            }
            Ok(page)
        })
        .await?
    }
}

pub(super) fn restore_copy(
    runtime: &Runtime,
    query: &Query,
    snapshot: &Snapshot,
) -> Result<Engine, Error> {
    let plan = query.plan_of(snapshot).map_err(|cause| unreadable(query, cause))?;
    Engine::restore(plan, snapshot, u64::MAX, runtime.space()).map_err(|it| unreadable(query, it))
}

/// For a query that has failed, or is in the midst of a long micro-batch. With its count of results.
pub(super) fn latest_checkpoint(runtime: &Runtime, query: &Query) -> Result<(u64, Engine), Error> {
    let trouble = query.report.borrow().trouble.clone();
    if let Some(trouble) = trouble.filter(|trouble| trouble.is_crash_loop) {
        return Err(unreadable(query, trouble.cause));
    }
    let restored =
        Restored::latest(runtime, query, drop).map_err(|abort| unreadable(query, abort))?;
    Ok((restored.given.results.seq, restored.engine))
}

fn unreadable(query: &Query, cause: impl ToString) -> Error {
    Error::QueryNotReadable { name: query.name.clone(), cause: cause.to_string() }
}

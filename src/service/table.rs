//! Reading the present value of a query's windows.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Service;
use super::waiting::blocking;
use crate::base::{Error, names};
use crate::engine::Engine;
use crate::runtime::Runtime;
use crate::runtime::query::Query;
use crate::runtime::restore::Restored;
use crate::runtime::table::{TablePage, TableRequest, TableView, render};

impl Service {
    pub async fn table(
        &self,
        name: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<TablePage, Error> {
        names::check_query(name)?;
        let parts = self.parts()?;
        let uptime = parts.runtime.timeline.uptime();
        if let Some(cursor) = cursor.map(str::to_owned) {
            let query = parts.catalog.query(name)?;
            return blocking(move || query.frozen_tables.next_page(&cursor, limit, uptime)).await?;
        }
        let (query, caught_up, answer) = loop {
            let (query, caught_up) = parts.caught_up_query(name).await?;
            let (reply, answer) = oneshot::channel();
            query.table_requests.push(TableRequest { limit, reply });
            query.chain.own.raise();
            match parts.unless_closing(answer).await?.ok() {
                None if query.is_retired() => {}
                answer => break (query, caught_up && answer.is_some(), answer),
            }
        };
        blocking(move || {
            let (seq, engine) = match answer {
                Some((seq, TableView::Whole(rows))) => {
                    return Ok(TablePage {
                        rows: render(&rows),
                        seq,
                        next_cursor: None,
                        caught_up,
                    });
                }
                Some((seq, TableView::Snapshot(state))) => {
                    let plan = Arc::clone(&query.checked()?.plan);
                    let engine = Engine::restore(plan, &state, u64::MAX, parts.runtime.space());
                    (seq, engine.map_err(|failure| unreadable(&query, failure))?)
                }
                None => latest_checkpoint(&parts.runtime, &query)?,
            };
            let page = query.frozen_tables.first_page(engine, (seq, caught_up), limit, uptime);
            parts.runtime.cleaner.raise();
            page
        })
        .await?
    }
}

/// For a query that has failed, or is in the midst of a long micro-batch. With the seq that it is as of.
fn latest_checkpoint(runtime: &Runtime, query: &Query) -> Result<(u64, Engine), Error> {
    let trouble = query.report.borrow().trouble.clone();
    if let Some(trouble) = trouble.filter(|trouble| trouble.is_crash_loop) {
        return Err(unreadable(query, trouble.cause));
    }
    let restored =
        Restored::latest(runtime, query, drop).map_err(|abort| unreadable(query, abort))?;
    Ok((query.feeds.results.seq(restored.given.results.seq), restored.engine))
}

fn unreadable(query: &Query, cause: impl ToString) -> Error {
    Error::QueryNotReadable { name: query.name.clone(), cause: cause.to_string() }
}

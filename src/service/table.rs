//! Reading the present value of a query's windows.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Service;
use super::waiting::blocking;
use crate::base::{Error, names};
use crate::engine::Engine;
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
        let (query, caught_up, (seq, view)) = loop {
            let (query, caught_up) = parts.caught_up_query(name).await?;
            let (reply, answer) = oneshot::channel();
            query.table_requests.push(TableRequest { limit, reply });
            query.chain.own.raise();
            match answer.await {
                Ok(view) => break (query, caught_up, view?),
                Err(_) if query.is_retired() => {}
                Err(_) => return Err(Error::ShuttingDown),
            }
        };
        blocking(move || match view {
            TableView::Whole(rows) => {
                Ok(TablePage { rows: render(&rows), seq, next_cursor: None, caught_up })
            }
            TableView::Snapshot(state) => {
                let plan = Arc::clone(&query.checked()?.plan);
                let engine = Engine::restore(plan, &state, u64::MAX).map_err(|failure| {
                    Error::QueryNotReadable { name: query.name.clone(), cause: failure.to_string() }
                })?;
                let page = query.frozen_tables.first_page(engine, (seq, caught_up), limit, uptime);
                parts.runtime.keeper.raise();
                Ok(page)
            }
        })
        .await?
    }
}

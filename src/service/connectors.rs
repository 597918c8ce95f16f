//! Sources and sinks: defining and steering them.

use std::sync::Arc;

use super::link::Link;
use super::waiting::blocking;
use super::{Change, Parts, Service};
use crate::base::{Error, Role, names};
use crate::catalog::connector::Connector;
use crate::ingest::ConnectorDefinition;

impl Service {
    pub async fn put_connector(&self, new: ConnectorDefinition) -> Result<(Change, Link), Error> {
        names::check_query(&new.name)?;
        let parts = self.parts()?;
        new.table.target.as_deref().map(names::check_stream).transpose()?;
        if !new.is_query {
            names::check_stream(&new.inside)?;
        } else if new.starts_at_end && parts.catalog.connector(new.role, &new.name).is_err() {
            caught_up(&parts, &new.inside).await?;
        }
        let (change, connector) =
            parts.writes.commit(|committer| committer.put_connector(new)).await?;
        Ok((change, self.link(connector)))
    }

    pub fn connector(&self, role: Role, name: &str) -> Result<Link, Error> {
        names::check_query(name)?;
        Ok(self.link(self.parts()?.catalog.connector(role, name)?))
    }

    /// Sources and then sinks, each in order of name.
    pub fn connectors(&self) -> Vec<Link> {
        let all = self.parts().map(|parts| parts.catalog.connectors()).unwrap_or_default();
        all.into_iter().map(|connector| self.link(connector)).collect()
    }

    /// Waits for a sink's query as a read of it would, so that the sink's lag counts earlier writes.
    pub async fn await_results(&self, sink: &Link) {
        let record = sink.record();
        if let (Some(_), Ok(parts)) = (record.query, self.parts()) {
            drop(parts.caught_up_query(&record.inside).await);
        }
    }

    pub async fn pause_connector(&self, role: Role, name: &str) -> Result<Link, Error> {
        names::check_query(name)?;
        let (parts, name) = (self.parts()?, name.to_owned());
        Ok(self.link(
            parts.writes.commit(move |committer| committer.pause_connector(role, &name)).await?,
        ))
    }

    /// A sink that `skips` passes over all that follows from the writes so far.
    pub async fn resume_connector(
        &self,
        role: Role,
        name: &str,
        skips: bool,
    ) -> Result<Link, Error> {
        let record = self.connector(role, name)?.record();
        let parts = self.parts()?;
        let query = match record.query {
            Some(_) if skips => Some(caught_up(&parts, &record.inside).await?),
            _ => None,
        };
        let resumed = parts.writes.commit(move |committer| {
            committer.resume_connector((role, &record.name), skips, query)
        });
        Ok(self.link(resumed.await?))
    }

    /// Resumes a failed sink after the result or record with that seq or offset, which is its next.
    pub async fn skip_item(&self, sink: &str, number: u64) -> Result<Link, Error> {
        names::check_query(sink)?;
        let (parts, sink) = (self.parts()?, sink.to_owned());
        Ok(self
            .link(parts.writes.commit(move |committer| committer.skip_item(&sink, number)).await?))
    }

    pub async fn delete_connector(&self, role: Role, name: &str) -> Result<(), Error> {
        names::check_query(name)?;
        let (parts, name) = (self.parts()?, name.to_owned());
        parts.writes.commit(move |committer| committer.delete_connector(role, &name)).await?;
        blocking(move || _ = parts.catalog.empty_trash()).await
    }

    fn link(&self, connector: Arc<Connector>) -> Link {
        Link { service: self.clone(), connector }
    }
}

/// The query's id, once it has given all that the writes so far lead to.
async fn caught_up(parts: &Parts, name: &str) -> Result<u64, Error> {
    match parts.caught_up_query(name).await? {
        (query, true) => Ok(query.id),
        _ => Err(Error::QueryBehind(name.to_owned())),
    }
}

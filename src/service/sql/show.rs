//! The answers of `SHOW` and `DESCRIBE`.

use serde_json::Value;

use super::{Run, SqlOutcome};
use crate::base::{Error, json};
use crate::control::{ConnectorRecord, Halt};
use crate::plan::sql::{self, Listed, Listing, NameFilter, Show};

impl Run<'_> {
    pub(super) async fn show(&self, show: Show) -> Result<SqlOutcome, Error> {
        let parts = self.service.parts()?;
        let view = |name: &str| parts.catalog.query(name.strip_prefix("queries.").unwrap_or(name));
        let (rows, filter) = match show {
            Show::Names(listing, filter) => (self.list(listing).await?, filter),
            Show::Columns(name, filter) => match (self.table(&name), view(&name)) {
                (Ok(table), _) => (sql::describe_table(&table.settings), filter),
                (_, Ok(view)) => (sql::describe_view(&*view.checked()?), filter),
                (Err(error), _) => return Err(error),
            },
            Show::CreateTable(name) => {
                return Ok(SqlOutcome::Definition(sql::table_definition(
                    &name,
                    &self.table(&name)?,
                )));
            }
            Show::CreateView(name) => {
                let view = view(&name)?;
                let message =
                    format!("`{name}` is in the JSON form: GET /v1/queries/{} shows it", view.name);
                let definition = sql::view_definition(&view.name, &view.record().spec);
                return definition.map(SqlOutcome::Definition).ok_or(Error::fault("sql", message));
            }
            Show::CreateFunction(name) => {
                let spec = &parts.catalog.function(&name)?.record.spec;
                return Ok(SqlOutcome::Definition(sql::function_definition(&name, spec)));
            }
            Show::Settings(all) => {
                let row = |(key, value): (&str, String)| {
                    vec![("key", key.into()), ("value", value.into())]
                };
                (all.into_iter().map(row).collect(), NameFilter::default())
            }
        };
        let is_admitted = |row: &Listed| {
            row.first().and_then(|(_, name)| name.as_str()).is_some_and(|it| filter.admits(it))
        };
        let mut array = json::Array::new();
        for row in rows.into_iter().filter(is_admitted) {
            let members =
                Vec::from_iter(row.iter().map(|(name, value)| format!("\"{name}\":{value}")));
            array.element().extend_from_slice(format!("{{{}}}", members.join(",")).as_bytes());
        }
        Ok(SqlOutcome::Listed(array.finish()))
    }

    /// As in Flink, views are among the tables.
    async fn list(&self, listing: Listing) -> Result<Vec<Listed>, Error> {
        let (catalog, jobs) = (self.service.parts()?.catalog.clone(), self.jobs());
        let queries = catalog.queries().into_iter().map(|query| query.name.clone());
        let views =
            Vec::from_iter(queries.filter(|name| jobs.iter().all(|job| job.inside != *name)));
        let defined = catalog.functions().into_iter().map(|it| it.record.name.clone());
        let (column, mut names) = match listing {
            Listing::Views => ("view name", views),
            Listing::Functions => ("function name", defined.chain(sql::function_names()).collect()),
            Listing::UserFunctions => ("function name", defined.collect()),
            Listing::Tables => (
                "table name",
                catalog.streams().iter().map(|it| it.name.clone()).chain(views).collect(),
            ),
            Listing::Jobs => {
                let rows =
                    futures_util::future::join_all(jobs.iter().map(|job| self.job(job))).await;
                return rows.into_iter().collect();
            }
        };
        names.sort();
        names.dedup();
        Ok(names.into_iter().map(|name| vec![(column, name.into())]).collect())
    }

    async fn job(&self, job: &ConnectorRecord) -> Result<Listed, Error> {
        let parts = self.service.parts()?;
        let (sink, query) =
            (parts.catalog.connector(job.role, &job.name)?, parts.catalog.query(&job.inside)?);
        parts.await_sink(&sink).await;
        let (sink, trouble) =
            (sink.record(), query.report.borrow().trouble.as_ref().map(|it| it.cause.clone()));
        let (status, error) = match (&sink.halt, trouble) {
            (Some(Halt::Failed(cause)), _) => ("FAILED", Some(cause.clone())),
            (_, Some(cause)) => ("FAILED", Some(cause)),
            (Some(Halt::Paused), _) => ("PAUSED", None),
            _ if query.record().paused.is_some() || sink.query != Some(query.id) => {
                ("PAUSED", None)
            }
            _ => ("RUNNING", None),
        };
        Ok(vec![
            ("job id", job.name.as_str().into()),
            ("table", job.table.target.clone().into()),
            ("status", status.into()),
            ("start time", job.created.to_string().into()),
            ("error", Value::from(error)),
        ])
    }
}

//! Runs the statements of a SQL script.

mod functions;
mod inserts;
mod reading;
mod show;
mod tables;

use std::collections::BTreeSet;

use futures_util::future::BoxFuture;
use serde_json::Value;

pub(super) use self::inserts::{job_names, job_sink};
pub(super) use self::tables::{base_of_query, table_source};
use super::queries::{CatalogView, PutQuery};
use super::select::{Answer, Purpose, Selected};
use super::waiting::blocking;
use super::{Change, ConnectorDefinition, Link, Service};
use crate::base::{Error, Role};
use crate::diagnose::explain::FieldCheck;
use crate::event::DecodeLimits;
use crate::plan::spec::QuerySpec;
use crate::plan::sql::{self, Explanation, ScriptQuery, Statement};
use crate::plan::{self, Catalog, Faults, PlanLimits};
use crate::wire::Replacement;

const TEMPORARY: &str =
    "there is no session to end, so what is TEMPORARY stays until it is dropped";

#[derive(Clone, Debug)]
pub enum SqlOutcome {
    Done {
        action: SqlAction,
        name: String,
        warnings: Vec<String>,
        replacement: Option<Box<Replacement>>,
    },
    Rows(Selected),
    /// A JSON array with the rows of `SHOW` or `DESCRIBE`.
    Listed(Vec<u8>),
    /// The statement that would create a table or a view.
    Definition(String),
    Explained {
        plan: Explanation,
        warnings: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqlAction {
    TableCreated,
    TableAltered,
    TableDropped,
    ViewCreated,
    ViewDropped,
    FunctionCreated,
    FunctionDropped,
    JobStarted,
    JobStopped,
    RowsInserted,
    Set,
    /// What the statement asks for was already so.
    Unchanged,
}

impl SqlAction {
    fn of(self, name: impl Into<String>) -> SqlOutcome {
        self.saying(name, Vec::new())
    }

    fn saying(self, name: impl Into<String>, warnings: Vec<String>) -> SqlOutcome {
        SqlOutcome::Done { action: self, name: name.into(), warnings, replacement: None }
    }
}

/// What runs sources and sinks. Those of a script go the same way through it as any other.
pub trait ConnectorHost: Sync {
    /// Checks the settings, and changes nothing.
    fn define(
        &self,
        role: Role,
        name: &str,
        settings: &Value,
    ) -> Result<ConnectorDefinition, Faults>;

    /// What holds for the events that they store, and so for those of a script.
    fn limits(&self) -> DecodeLimits;

    /// Stores it and starts it.
    fn start(
        &self,
        definition: ConnectorDefinition,
    ) -> BoxFuture<'_, Result<(Change, Link), Error>>;

    /// Waits a few seconds at most for the source to read what there is, and tells whether it has.
    fn await_reading<'a>(&'a self, source: &'a Link) -> BoxFuture<'a, bool>;
}

/// One run of a script.
struct Run<'a> {
    service: &'a Service,
    connectors: &'a dyn ConnectorHost,
    replacing: PutQuery,
    answer: Answer,
    /// The jobs that its inserts stand for. Two that are alike are two jobs.
    jobs: BTreeSet<String>,
    /// Those that it has made, and that no `SELECT` has waited for yet.
    new_sources: Vec<Link>,
}

impl Service {
    /// Nothing runs unless all of it parses. The statements before one that fails stay done.
    /// `replacing` is for the views that it replaces.
    pub async fn run_sql(
        &self,
        script: String,
        replacing: PutQuery,
        connectors: &dyn ConnectorHost,
    ) -> Result<Vec<SqlOutcome>, Error> {
        let statements = blocking(move || sql::parse_script(&script)).await??;
        let (answer, jobs, new_sources) = Default::default();
        let mut run = Run { service: self, connectors, replacing, answer, jobs, new_sources };
        let mut outcomes = Vec::new();
        for statement in statements {
            let index = outcomes.len();
            let more = run.statement(statement).await;
            outcomes.extend(more.map_err(|cause| Error::Statement { index, cause: cause.into() })?);
        }
        Ok(outcomes)
    }
}

impl Run<'_> {
    /// A statement set has an outcome for each of its inserts.
    async fn statement(&mut self, statement: Statement) -> Result<Vec<SqlOutcome>, Error> {
        let outcome = match statement {
            Statement::CreateTable(create) => self.create_table(*create).await,
            Statement::AlterTable(alter) => self.alter_table(*alter).await,
            Statement::DropTable { name, if_exists } => match self.drop_table(&name).await {
                Err(Error::StreamNotFound(_)) if if_exists => Ok(SqlAction::Unchanged.of(name)),
                dropped => dropped.map(|()| SqlAction::TableDropped.of(name)),
            },
            Statement::CreateView { name, query, or_replace, if_not_exists, is_temporary } => {
                if if_not_exists && self.service.parts()?.catalog.query(&name).is_ok() {
                    return Ok(vec![SqlAction::Unchanged.of(name)]);
                }
                let created = self.create_view(name, &query, or_replace, is_temporary).await;
                created.map_err(|error| locate(&query, error))
            }
            Statement::DropView { name, if_exists } => match self.service.delete_query(&name).await
            {
                Err(Error::QueryNotFound(_)) if if_exists => Ok(SqlAction::Unchanged.of(name)),
                deleted => deleted.map(|()| SqlAction::ViewDropped.of(name)),
            },
            Statement::CreateFunction(create) => self.create_function(*create).await,
            Statement::DropFunction { name, if_exists } => {
                self.drop_function(name, if_exists).await
            }
            Statement::Insert(inserts) => return self.insert(inserts).await,
            Statement::InsertValues { insert, timezone } => {
                self.insert_values(insert, timezone).await
            }
            Statement::StopJob(name) => {
                self.stop_job(&name).await.map(|()| SqlAction::JobStopped.of(name))
            }
            Statement::Select(query) => {
                self.select(&query).await.map_err(|error| locate(&query, error))
            }
            Statement::Explain(query) => {
                let spec = self.view_spec(&query).await?;
                self.explain(spec).await.map_err(|error| locate(&query, error))
            }
            Statement::ExplainInsert(insert) => {
                let spec = self.plan_insert(&insert, self.table(&insert.table)?).await?.spec;
                self.explain(spec).await.map_err(|error| locate(&insert.rows, error))
            }
            Statement::Show(show) => self.show(show).await,
            Statement::Set { key, note } => Ok(SqlAction::Set.saying(key, Vec::from_iter(note))),
        };
        Ok(vec![outcome?])
    }

    /// For work that compiles, and so may take long.
    async fn planning<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Catalog, &PlanLimits) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let parts = self.service.parts()?;
        blocking(move || work(&CatalogView::new(&parts, ""), &parts.runtime.limits.plan)).await
    }

    async fn view_spec(&self, query: &ScriptQuery) -> Result<QuerySpec, Error> {
        let query = query.clone();
        self.planning(move |catalog, limits| query.view_spec(catalog, limits)).await
    }

    async fn create_view(
        &self,
        name: String,
        query: &ScriptQuery,
        replace: bool,
        is_temporary: bool,
    ) -> Result<SqlOutcome, Error> {
        let options = PutQuery { replace, ..self.replacing.clone() };
        Ok(match self.service.put_query(&name, self.view_spec(query).await?, options).await? {
            (Change::Unchanged, _) => SqlAction::Unchanged.of(name),
            (_, mut status) => {
                status.warnings.extend(is_temporary.then(|| TEMPORARY.to_owned()));
                let (warnings, replacement) = (status.warnings, status.replacement.map(Box::new));
                SqlOutcome::Done { action: SqlAction::ViewCreated, name, warnings, replacement }
            }
        })
    }

    async fn select(&mut self, query: &ScriptQuery) -> Result<SqlOutcome, Error> {
        let sources = std::mem::take(&mut self.new_sources);
        let waits = sources.iter().map(|source| self.connectors.await_reading(source));
        let have_read = futures_util::future::join_all(waits).await;
        let mut rows = self.service.select(query.spec(), Purpose::Select, &mut self.answer).await?;
        let behind = sources.iter().zip(have_read).filter(|(_, has_read)| !has_read);
        rows.warnings.extend(behind.map(|(source, _)| {
            let name = &source.record().name;
            format!("source `{name}` has not read all there is: GET /v1/sources/{name} says why")
        }));
        Ok(SqlOutcome::Rows(rows))
    }

    async fn explain(&self, spec: QuerySpec) -> Result<SqlOutcome, Error> {
        let parts = self.service.parts()?;
        blocking(move || {
            let view = CatalogView::new(&parts, "");
            let checked = plan::compile(&spec, &view, &parts.runtime.limits.plan)?;
            let absent_fields =
                FieldCheck::new(&parts.catalog, &parts.runtime, &checked).verdict()?;
            let plan = sql::explain(&checked);
            Ok(SqlOutcome::Explained { plan, warnings: [checked.warnings, absent_fields].concat() })
        })
        .await?
    }
}

fn locate(query: &ScriptQuery, error: Error) -> Error {
    match error {
        Error::Invalid(faults) => Error::Invalid(query.locate(faults)),
        error => error,
    }
}

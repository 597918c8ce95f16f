//! Runs the statements of a SQL script.

use super::queries::{CatalogView, PutQuery};
use super::select::{Answer, Purpose, Selected};
use super::waiting::blocking;
use super::{Change, Service};
use crate::base::Error;
use crate::diagnose::explain::FieldCheck;
use crate::plan;
use crate::plan::sql::{self, Explanation, ScriptQuery, Statement};

#[derive(Clone, Debug)]
pub enum SqlOutcome {
    TableCreated(String),
    ViewCreated {
        name: String,
        warnings: Vec<String>,
    },
    TableDropped(String),
    ViewDropped(String),
    /// What the statement asks for was already so.
    Unchanged(String),
    Rows(Selected),
    Explained {
        plan: Explanation,
        warnings: Vec<String>,
    },
}

impl Service {
    /// Nothing runs unless all of it parses. The statements before one that fails stay done.
    /// `accept_loss` is for the views that it replaces.
    pub async fn run_sql(
        &self,
        script: String,
        accept_loss: bool,
    ) -> Result<Vec<SqlOutcome>, Error> {
        let statements = blocking(move || sql::parse_script(&script)).await??;
        let (mut outcomes, mut answer) = (Vec::new(), Answer::default());
        for (index, statement) in statements.into_iter().enumerate() {
            let outcome = self.run_statement(statement, accept_loss, &mut answer).await;
            outcomes
                .push(outcome.map_err(|cause| Error::Statement { index, cause: cause.into() })?);
        }
        Ok(outcomes)
    }

    async fn run_statement(
        &self,
        statement: Statement,
        accept_loss: bool,
        answer: &mut Answer,
    ) -> Result<SqlOutcome, Error> {
        match statement {
            Statement::CreateTable { name, settings, if_not_exists } => {
                match self.define_stream(&name, (*settings).clone(), false).await? {
                    (Change::Created, _) => Ok(SqlOutcome::TableCreated(name)),
                    (_, stream) if if_not_exists || stream.settings == *settings => {
                        Ok(SqlOutcome::Unchanged(name))
                    }
                    _ => Err(Error::StreamExists(name)),
                }
            }
            Statement::CreateView { name, query, or_replace, if_not_exists } => {
                if if_not_exists && self.parts()?.catalog.query(&name).is_ok() {
                    return Ok(SqlOutcome::Unchanged(name));
                }
                let options = PutQuery { replace: or_replace, dry_run: false, accept_loss };
                self.create_view(name, &query, options).await.map_err(|error| locate(&query, error))
            }
            Statement::DropTable { name, if_exists } => match self.delete_stream(&name).await {
                Err(Error::StreamNotFound(_)) if if_exists => Ok(SqlOutcome::Unchanged(name)),
                deleted => deleted.map(|()| SqlOutcome::TableDropped(name)),
            },
            Statement::DropView { name, if_exists } => match self.delete_query(&name).await {
                Err(Error::QueryNotFound(_)) if if_exists => Ok(SqlOutcome::Unchanged(name)),
                deleted => deleted.map(|()| SqlOutcome::ViewDropped(name)),
            },
            Statement::Select(query) => self
                .select(query.spec(), Purpose::Select, answer)
                .await
                .map(SqlOutcome::Rows)
                .map_err(|error| locate(&query, error)),
            Statement::Explain(query) => {
                let parts = self.parts()?;
                blocking(move || {
                    let (view, limits) = (CatalogView::new(&parts, ""), &parts.runtime.limits.plan);
                    let checked = plan::compile(&query.view_spec(&view, limits), &view, limits);
                    let checked = checked.map_err(|faults| query.locate(faults))?;
                    let plan = sql::explain(&checked);
                    let verdict =
                        FieldCheck::new(&parts.catalog, &parts.runtime, &checked).verdict();
                    let absent_fields = verdict.map_err(|error| locate(&query, error))?;
                    let warnings = [checked.warnings, absent_fields].concat();
                    Ok(SqlOutcome::Explained { plan, warnings })
                })
                .await?
            }
        }
    }

    async fn create_view(
        &self,
        name: String,
        query: &ScriptQuery,
        options: PutQuery,
    ) -> Result<SqlOutcome, Error> {
        let (parts, query) = (self.parts()?, query.clone());
        let spec = blocking(move || {
            query.view_spec(&CatalogView::new(&parts, ""), &parts.runtime.limits.plan)
        });
        Ok(match self.put_query(&name, spec.await?, options).await? {
            (Change::Unchanged, _) => SqlOutcome::Unchanged(name),
            (_, status) => SqlOutcome::ViewCreated { name, warnings: status.warnings },
        })
    }
}

fn locate(query: &ScriptQuery, error: Error) -> Error {
    match error {
        Error::Invalid(faults) => Error::Invalid(query.locate(faults)),
        error => error,
    }
}

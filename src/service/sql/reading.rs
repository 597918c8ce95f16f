//! Scripts from those who may only read queries.

use super::{SqlOutcome, locate};
use crate::base::Error;
use crate::plan::sql::{self, Statement};
use crate::service::select::{Answer, Permit, Purpose};
use crate::service::waiting::blocking;
use crate::service::{Service, SqlAction};

impl Service {
    /// Runs a script of `SELECT`s over the queries that `permit` allows, and `SET`s for them.
    pub async fn run_selects(
        &self,
        script: String,
        permit: Permit,
    ) -> Result<Vec<SqlOutcome>, Error> {
        let statements = blocking(move || sql::parse_script(&script)).await??;
        let (mut answer, mut outcomes) = (Answer::default(), Vec::new());
        for (index, statement) in statements.into_iter().enumerate() {
            let outcome = match statement {
                Statement::Select(query) => {
                    let (spec, permit) = (query.spec(), Some(permit.clone()));
                    let rows = self.select_for(permit, spec, Purpose::Select, &mut answer).await;
                    rows.map(SqlOutcome::Rows).map_err(|error| locate(&query, error))
                }
                Statement::Set { key, note } => {
                    Ok(SqlAction::Set.saying(key, Vec::from_iter(note)))
                }
                _ => Err(Error::OnlySelects),
            };
            outcomes
                .push(outcome.map_err(|cause| Error::Statement { index, cause: cause.into() })?);
        }
        Ok(outcomes)
    }
}

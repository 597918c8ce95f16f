//! `CREATE FUNCTION` and `DROP FUNCTION`

use super::{Run, SqlAction, SqlOutcome};
use crate::base::Error;
use crate::plan::sql::CreateFunction;
use crate::service::Change;
use crate::service::waiting::blocking;

impl Run<'_> {
    pub(super) async fn create_function(
        &self,
        create: CreateFunction,
    ) -> Result<SqlOutcome, Error> {
        let CreateFunction { name, spec, or_replace, if_not_exists, .. } =
            blocking(move || create.check().map(|_| create)).await??;
        Ok(match self.service.define_function(name.clone(), spec, or_replace).await {
            Ok((Change::Unchanged, _)) => SqlAction::Unchanged.of(name),
            Err(Error::FunctionExists(_)) if if_not_exists => SqlAction::Unchanged.of(name),
            defined => {
                let queries = defined?.1.queries;
                let warning = (!queries.is_empty()).then(|| {
                    let queries = queries.join("`, `");
                    format!("these queries keep their copy of the code until they are replaced: `{queries}`")
                });
                SqlAction::FunctionCreated.saying(name, Vec::from_iter(warning))
            }
        })
    }

    pub(super) async fn drop_function(
        &self,
        name: String,
        if_exists: bool,
    ) -> Result<SqlOutcome, Error> {
        match self.service.delete_function(&name).await {
            Err(Error::FunctionNotFound(_)) if if_exists => Ok(SqlAction::Unchanged.of(name)),
            deleted => deleted.map(|()| SqlAction::FunctionDropped.of(name)),
        }
    }
}

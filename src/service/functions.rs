//! Users' functions: defining them, and who calls them.

use std::sync::Arc;

use super::waiting::blocking;
use super::{Change, Service};
use crate::base::{Error, names};
use crate::control::FunctionRecord;
use crate::plan::spec::FunctionSpec;

#[derive(Clone, Debug)]
pub struct FunctionStatus {
    pub record: Arc<FunctionRecord>,
    /// Those that call a function of its name.
    pub queries: Vec<String>,
}

impl Service {
    pub async fn put_function(
        &self,
        name: &str,
        spec: FunctionSpec,
    ) -> Result<(Change, FunctionStatus), Error> {
        let name = names::of_function(name)?;
        let (name, spec) = blocking(move || spec.check(&name).map(|_| (name, spec))).await??;
        self.define_function(name, spec, true).await
    }

    /// For a name and a spec that have been checked.
    pub(super) async fn define_function(
        &self,
        name: String,
        spec: FunctionSpec,
        replace: bool,
    ) -> Result<(Change, FunctionStatus), Error> {
        let (parts, spec) = (self.parts()?, spec.with_defaults());
        let (change, record) =
            parts.writes.commit(move |it| it.put_function(name, spec, replace)).await?;
        Ok((change, self.function_status(record)?))
    }

    pub fn function(&self, name: &str) -> Result<FunctionStatus, Error> {
        self.function_status(self.parts()?.catalog.function(&names::of_function(name)?)?.record)
    }

    pub fn functions(&self) -> Result<Vec<FunctionStatus>, Error> {
        let functions = self.parts()?.catalog.functions().into_iter();
        functions.map(|function| self.function_status(function.record)).collect()
    }

    pub async fn delete_function(&self, name: &str) -> Result<(), Error> {
        let name = names::of_function(name)?;
        self.parts()?.writes.commit(|committer| committer.delete_function(name)).await
    }

    fn function_status(&self, record: Arc<FunctionRecord>) -> Result<FunctionStatus, Error> {
        let queries = self.parts()?.catalog.queries().into_iter();
        let callers = queries.filter(|query| {
            query.compiled().is_ok_and(|checked| checked.functions.contains(&record.name))
        });
        Ok(FunctionStatus { queries: callers.map(|query| query.name.clone()).collect(), record })
    }
}

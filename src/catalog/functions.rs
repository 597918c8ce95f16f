//! Users' functions, by their names in lower case.

use std::sync::Arc;

use super::{Catalog, check_room};
use crate::base::Error;
use crate::control::FunctionRecord;
use crate::expr::Script;

#[derive(Clone)]
pub struct Function {
    pub record: Arc<FunctionRecord>,
    /// `None` if this release no longer accepts the record, which must not stop a start.
    pub script: Option<Script>,
}

impl Catalog {
    pub fn function(&self, name: &str) -> Result<Function, Error> {
        let function = self.functions.read().get(name).cloned();
        function.ok_or_else(|| Error::FunctionNotFound(name.to_owned()))
    }

    pub fn functions(&self) -> Vec<Function> {
        self.functions.read().values().cloned().collect()
    }

    pub fn check_room_for_function(&self) -> Result<(), Error> {
        let count = self.functions.read().len();
        check_room(count, 1, self.limits.max_queries, "functions", "--max-queries")
    }

    pub(super) fn put_function(&self, record: &Arc<FunctionRecord>) {
        let script = record.spec.script(&record.name).ok();
        let function = Function { record: Arc::clone(record), script };
        self.functions.write().insert(record.name.clone(), function);
    }
}

//! Creates, replaces and deletes users' functions. No query depends on one: its plan has the code.

use std::sync::Arc;

use super::{Change, Committer};
use crate::base::Error;
use crate::control::{FunctionRecord, Record};
use crate::plan::spec::FunctionSpec;

impl Committer {
    pub fn put_function(
        &mut self,
        name: String,
        spec: FunctionSpec,
        replace: bool,
    ) -> Result<(Change, Arc<FunctionRecord>), Error> {
        let change = match self.catalog.function(&name) {
            Ok(old) if old.record.spec == spec => return Ok((Change::Unchanged, old.record)),
            Ok(_) if !replace => return Err(Error::FunctionExists(name)),
            Ok(_) => Change::Changed,
            Err(_) => self.catalog.check_room_for_function().map(|()| Change::Created)?,
        };
        self.catalog.check_free_disk()?;
        let stamp = self.stamp();
        let record = Arc::new(FunctionRecord { name, defined: stamp.time, spec });
        self.commit(stamp, &[Record::Function(Arc::clone(&record))])?;
        Ok((change, record))
    }

    pub fn delete_function(&mut self, name: String) -> Result<(), Error> {
        self.catalog.function(&name)?;
        self.commit_one(Record::FunctionDeleted { name })
    }
}

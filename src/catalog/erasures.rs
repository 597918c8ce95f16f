//! The latest erasure of each stream and query.

use std::sync::Arc;

use super::Catalog;
use crate::base::Error;
use crate::control::{ErasurePhase, ErasureRecord};

impl Catalog {
    pub fn erasure(&self, target: u64) -> Option<Arc<ErasureRecord>> {
        self.erasures.borrow().get(&target).cloned()
    }

    pub fn running_erasure(&self, target: u64) -> Option<Arc<ErasureRecord>> {
        self.erasure(target).filter(|erasure| erasure.phase != ErasurePhase::Ended)
    }

    pub fn check_not_being_erased(&self, target: u64) -> Result<(), Error> {
        self.running_erasure(target)
            .map_or(Ok(()), |it| Err(Error::ErasureRunning(it.name.clone())))
    }

    pub(super) fn put_erasure(&self, record: &Arc<ErasureRecord>) {
        self.erasures.send_modify(|all| drop(all.insert(record.target, Arc::clone(record))));
    }
}

//! Which query may write to a name's feeds. Its successor goes on in the same logs.

use std::ops::Deref;

use parking_lot::{Mutex, MutexGuard};

#[derive(Default)]
pub struct Owner {
    /// Apart from `query`, so that the committer can hold it while the catalog hands over.
    writing: Mutex<()>,
    query: Mutex<Option<u64>>,
}

/// The owner's id as it was when the lock was taken.
pub struct OwnerGuard<'a> {
    _writing: MutexGuard<'a, ()>,
    query: Option<u64>,
}

impl Owner {
    pub fn lock(&self) -> OwnerGuard<'_> {
        let writing = self.writing.lock();
        OwnerGuard { _writing: writing, query: *self.query.lock() }
    }

    pub fn set(&self, query: Option<u64>) {
        *self.query.lock() = query;
    }
}

impl Deref for OwnerGuard<'_> {
    type Target = Option<u64>;

    fn deref(&self) -> &Option<u64> {
        &self.query
    }
}

//! Ordered tables of bytes that page to disk, and the memory that they share.

mod table;

use std::sync::Arc;

pub use self::table::Table;

/// What one engine keeps its tables in.
#[derive(Clone)]
pub struct Space {
    budget: Arc<u64>,
}

/// A page could not be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

impl Space {
    /// It has no disk: what pages out stays in memory, and is not counted.
    pub fn in_memory(budget: u64) -> Self {
        Self { budget: Arc::new(budget) }
    }

    pub fn table(&self) -> Table {
        Table::default()
    }

    pub fn claim(&self) -> Claim {
        Claim { budget: *self.budget }
    }

    /// After a fault a table acts as if it lacked entries. So nothing that was worked out from
    /// tables may leave the engine without this check.
    pub fn check(&self) -> Result<(), Fault> {
        Ok(())
    }
}

/// Memory that is held outside any table.
pub struct Claim {
    budget: u64,
}

impl Claim {
    /// Says how much is held now. Tells whether it should be moved to a table. It is cheap.
    pub fn is_too_much(&mut self, bytes: u64) -> bool {
        bytes > self.budget
    }
}

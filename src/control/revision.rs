//! A query's replacements in place, and what tells one version of it from the next.

use serde::{Deserialize, Serialize};

use super::QueryRecord;
use crate::engine::{Refill, Stamp};
use crate::plan::StoredPlan;

/// One of a query's commands. The plans are as they run, which is not always as they were compiled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RevisionEntry {
    /// From the series of all ids. The query keeps its own, and shows this one.
    pub id: u64,
    /// Where it takes effect: at its own write, or at the pause that the query was in.
    pub stamp: Stamp,
    pub written: Stamp,
    pub before: StoredPlan,
    pub after: StoredPlan,
    pub refill: Option<Refill>,
    pub restates: bool,
    /// The replacements among the commands before this number are void, since the query has begun anew.
    pub first_command: u64,
    /// The write of the latest that has a `refill`, this one or an earlier.
    pub last_refill: Option<Stamp>,
    /// Whether this one or an earlier has changed when rows come.
    pub is_retimed: bool,
}

impl QueryRecord {
    /// It changes with the plan.
    pub fn shown_id(&self) -> String {
        let id = self.revision.as_ref().map_or(self.id, |revision| revision.id.max(self.id));
        format!("{:x}-{id}", self.created.time.0.millis())
    }

    /// It changes with the plan and with the spec's wording. It has its quotes.
    pub fn etag(&self) -> String {
        let spec = serde_json::to_vec(&self.spec).unwrap_or_default();
        format!("\"{}-{:016x}\"", self.shown_id(), xxhash_rust::xxh3::xxh3_64(&spec))
    }
}

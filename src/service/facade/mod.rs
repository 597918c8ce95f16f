//! The operations of a [`Service`](super::Service), one file for each resource.

mod clock;
mod connectors;
mod export;
mod feeds;
mod filter;
mod ingest;
mod observe;
mod queries;
mod room;
mod select;
mod sql;
mod streams;
mod subscription;
mod table;
mod waiting;

pub use self::feeds::Position;
pub use self::filter::ResultFilter;
pub use self::ingest::Append;
pub(super) use self::ingest::check_rules;
pub use self::observe::{Diagnosis, RecentProgress};
pub use self::queries::{PutQuery, QueryState, QueryStatus};
pub use self::select::Selected;
pub use self::sql::SqlOutcome;
pub use self::streams::StreamStatus;
pub(super) use self::streams::read_records;
pub use self::subscription::FeedEvent;
#[cfg(test)]
pub use self::{feeds::Page, ingest::Appended};

/// What a `put` did, or in a dry run would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    Changed,
    Unchanged,
}

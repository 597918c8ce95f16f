//! The operations of a [`Service`](super::Service), one file for each resource.

mod clock;
mod feeds;
mod ingest;
mod queries;
mod select;
mod sql;
mod streams;
mod subscription;
mod table;
mod waiting;

pub use self::feeds::{Page, Position};
pub use self::ingest::{Append, Appended};
pub use self::queries::{PutQuery, QueryState, QueryStatus};
pub use self::sql::SqlOutcome;
pub use self::streams::{RecordsPage, StreamStatus};
pub use self::subscription::{FeedEvent, Subscription};

/// What a `put` did, or in a dry run would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    Changed,
    Unchanged,
}

//! What is worked out on request about a query or the server. None of it is stored.

pub mod explain;
pub mod lateness;
pub mod metrics;

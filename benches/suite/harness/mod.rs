//! Drives a server from outside, over plain sockets. Nothing here uses the tidegate library.

pub mod answer;
pub mod bare;
pub mod feed;
pub mod flink;
pub mod http;
pub mod load;
pub mod report;
pub mod server;
pub mod usage;

use std::time::Duration;

/// No wait lasts longer with no progress.
const PATIENCE: Duration = Duration::from_secs(300);

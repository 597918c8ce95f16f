//! The server's time: the time of day, how far it has durably come, and who waits for it.

pub mod time_of_day;
pub mod timeline;

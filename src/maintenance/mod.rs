//! What is done to a data folder from outside a server.

pub mod backup;
pub mod clock_reset;
pub mod verify;

//! Event-time stream processing in one binary.

mod expr;
mod store;
mod time;

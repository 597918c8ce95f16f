//! Event-time stream processing in one binary.

mod event;
mod expr;
mod plan;
mod store;
mod time;

//! Event-time stream processing in one binary.

mod event;
mod expr;
mod store;
mod time;

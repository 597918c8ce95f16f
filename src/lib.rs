//! Event-time stream processing in one binary.

mod engine;
mod event;
mod expr;
mod plan;
mod service;
mod store;
mod time;

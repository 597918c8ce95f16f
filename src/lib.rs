//! Event-time stream processing in one binary.

mod api;
mod cli;
mod engine;
mod event;
mod expr;
mod plan;
mod server;
mod service;
mod store;
mod time;
mod wire;

pub use cli::run_cli;
pub use server::{Config, Server, ServerError};

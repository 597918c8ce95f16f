//! Event-time stream processing in one binary.

mod api;
mod cli;
pub mod client;
mod connectors;
mod console;
mod engine;
mod event;
mod export;
mod expr;
mod outbound;
mod plan;
mod server;
mod service;
mod store;
mod time;
mod unchecked;
pub mod wire;

pub use cli::run_cli;
pub use server::{Config, Server, ServerError};

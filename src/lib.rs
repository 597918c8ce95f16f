//! Event-time stream processing in one binary.

mod api;
mod base;
mod catalog;
mod cli;
pub mod client;
mod clock;
mod connectors;
mod console;
mod control;
mod diagnose;
mod engine;
mod event;
mod export;
mod expr;
mod feed;
mod ingest;
mod maintenance;
mod migration;
mod offline;
mod outbound;
mod paged;
mod plan;
mod rows;
mod runtime;
mod server;
mod service;
mod store;
mod stream;
mod time;
mod unchecked;
pub mod wire;

pub use cli::run_cli;
pub use server::{Config, Server, ServerError};

//! Event-time stream processing in one binary.

mod expr;
mod time;

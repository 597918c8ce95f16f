//! Event-time stream processing in one binary.

mod time;

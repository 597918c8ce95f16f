//! Tests of the whole server, over HTTP on loopback. They are one binary, so they link once.

mod access;
mod append;
mod conformance;
mod connections;
mod errors;
mod feeds;
mod limits;
mod openapi;
mod process;
mod queries;
mod sql;
mod streams;
mod support;

//! A Delta Lake table under `--connector-root`, as a source and as a sink.
//!
//! The `parquet` crate reads and writes the files. The log is replayed here, since `delta_kernel`
//! reads Parquet only together with the clients of three clouds, and opens files by their paths,
//! which follows links. `protocol.rs` refuses whatever this replay does not know.

mod actions;
mod arrays;
mod batches;
mod data_file;
mod history;
mod log;
mod output;
mod protocol;
mod rows;
mod scalars;
mod schema;
mod sink;
mod source;
mod table;
#[cfg(test)]
mod tests;

pub use self::sink::SINK;
pub use self::source::SOURCE;

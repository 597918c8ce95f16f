//! Events as the log holds them and queries read them, and how a request's body or a file becomes them.
//!
//! An event is never turned into a tree. One scan validates its text and notes where each top-level
//! field lies, and every query reads its columns through that index.

mod batch;
mod builder;
mod digits;
mod envelope;
mod fields;
mod input;
mod scan;

pub use batch::Events;
pub use builder::EventsBuilder;
pub use envelope::{DEFAULT_PARTITION, Envelope, Trace};
pub use fields::{Cells, FieldReader};
#[cfg(any(test, fuzzing, feature = "delta"))]
pub use input::decode_request;
pub use input::file;
pub use input::{
    Caller, CloudEventHeaders, CsvColumns, DecimalMark, DecodeError, DecodeLimits, DecodeOptions,
    Decoded, Shape, Skipped, UploadReader, charset_named, decode_within, decompress_upload,
    may_expand,
};

#[cfg(test)]
mod tests;

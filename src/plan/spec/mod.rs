//! Specs as users write them. Nothing here is checked beyond its shape.

mod alert;
mod fill;
mod function;
mod join;
mod query;
mod read;
mod repair;
mod size;
mod stream;
mod time;

pub use alert::*;
pub use fill::*;
pub use function::*;
pub use join::*;
pub use query::*;
pub use read::{
    check_shape, known_part_of, known_part_of_settings, known_part_of_spec, read_query_spec,
    read_settings, read_stream_settings,
};
pub use repair::*;
pub use size::bytes;
pub use stream::*;
pub use time::*;

//! All the `unsafe` in the crate, behind safe interfaces.

mod heap;
pub mod javascript;
pub mod lanes;
mod prefetch;
mod text;
#[cfg(feature = "kafka")]
pub mod topic;
mod write_back;

pub use heap::release_freed_memory;
pub use prefetch::prefetch;
pub use text::{Text, short_text};
pub use write_back::write_back;

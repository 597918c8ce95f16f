//! All the `unsafe` that reading events needs, behind safe interfaces.

pub mod lanes;
mod text;

pub use text::Text;

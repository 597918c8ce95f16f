//! A query's present rows, found by key and time.
//!
//! An [`Index`] is a copy of the rows that the results leave, sorted by some of their key's fields
//! and then by time. One is made when a lookup first needs it. A [`Moment`] adds the rows that only
//! the engine holds, and is what a lookup reads.

mod entry;
mod index;
mod indexes;
mod lookup;
mod moment;
mod saving;

pub use self::entry::Row;
pub use self::index::{Index, IndexView, Results};
pub use self::indexes::Indexes;
pub use self::lookup::Lookup;
pub use self::moment::{Heed, Moment};

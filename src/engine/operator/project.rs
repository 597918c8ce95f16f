//! Computes each row's columns anew.

use super::{Preparing, TooLarge, Transform};
use crate::engine::chunk::Chunk;
use crate::expr::{BadValue, Expr};

pub struct Project(pub Vec<Expr>);

impl Transform for Project {
    fn prepare(&self, chunk: &Chunk, work: &mut Preparing) -> Result<Chunk, TooLarge> {
        work.columns(&self.0, chunk).map(|columns| chunk.with_columns(columns))
    }

    fn trace(&self, bad: BadValue) -> BadValue {
        bad.traced_through(&self.0)
    }
}

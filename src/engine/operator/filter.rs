//! Keeps the rows for which a condition is true.

use super::{Preparing, TooLarge, Transform};
use crate::engine::chunk::Chunk;
use crate::expr::Expr;

pub struct Filter(pub Expr);

impl Transform for Filter {
    fn prepare(&self, chunk: &Chunk, work: &mut Preparing) -> Result<Chunk, TooLarge> {
        let passes = work.test(&self.0, chunk);
        Ok(chunk.filtered(|row| passes[row]))
    }
}

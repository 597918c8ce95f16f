//! What both kinds of join do with a pair of rows, and with a row that found none.
//!
//! `=` is not transitive: `42` equals both `"42"` and `"042"`, which differ. So rows are found by a
//! *class* that all equal keys share, and their keys are then compared as `=` does it.

use super::{Context, Prepared, Preparing, TooLarge};
use crate::engine::agenda::rows_worth;
use crate::engine::chunk::{Chunk, KeyColumn};
use crate::engine::key_index::KeyHash;
use crate::engine::keying::decode_values;
use crate::engine::row::{Row, decode_row};
use crate::expr::{Comparison, Value};
use crate::plan::{Join, JoinSide};

pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

/// Stands for a key with a NULL in it. No encoded value is this one byte.
pub const UNMATCHABLE: &[u8] = &[u8::MAX];

pub struct Joiner(pub Join);

/// An encoded key and row.
pub type KeyAndRow<'a> = (&'a [u8], &'a [u8]);

impl Joiner {
    pub fn side(&self, side: usize) -> &JoinSide {
        if side == LEFT { &self.0.left } else { &self.0.right }
    }

    /// Gives each row its key, with the hash of that key's class.
    pub fn prepare(
        &self,
        side: usize,
        chunk: &Chunk,
        work: &mut Preparing,
    ) -> Result<Prepared, TooLarge> {
        let columns = work.columns(&self.side(side).keys, chunk)?;
        let (mut keys, mut class) = (KeyColumn::with_capacity(chunk.len()), Vec::new());
        for row in 0..chunk.len() {
            let values = columns.iter().map(|column| column.get(row));
            match values.clone().any(|value| value.is_null()) {
                true => keys.push(UNMATCHABLE),
                false => keys.push_with(|key| values.for_each(|value| value.write_exact(key))),
            }
        }
        Ok(Prepared {
            chunk: chunk.clone(),
            keys: keys.hashed_by(|key| self.hash(key, &mut class)),
        })
    }

    /// Replaces `class` with that of an encoded key, and gives its hash.
    pub fn hash(&self, key: &[u8], class: &mut Vec<u8>) -> KeyHash {
        class.clear();
        for (part, value) in self.0.left.keys.iter().zip(decode_values(key)) {
            let value = part.collation().read(value);
            let number = value.spelled_number().map(Value::Number);
            number.or(value.spelled_bool().map(Value::Bool)).unwrap_or(value).write_key(class);
        }
        KeyHash::of(class)
    }

    /// Emits two rows as one, if the condition holds for them. Tells whether it did.
    pub fn pair(&self, left: KeyAndRow, right: KeyAndRow, context: &mut Context) -> bool {
        let is_equal = |(one, other)| Comparison::Equal.apply(&one, &other) == Ok(Some(true));
        if left.0 != right.0 && !decode_values(left.0).zip(decode_values(right.0)).all(is_equal) {
            return false;
        }
        *context.budget -= rows_worth(left.1.len() + right.1.len());
        let row = self.joined(left.1, right.1);
        let condition = self.0.condition.as_ref();
        let holds = condition.is_none_or(|it| it.holds(&row, &context.scope()).unwrap_or(false));
        if holds {
            context.emit(&row);
        }
        holds
    }

    /// Emits an encoded row with NULL for the other side, if its side is outer.
    pub fn unmatched(&self, side: usize, row: &[u8], context: &mut Context) {
        if self.side(side).is_outer {
            context.emit(&if side == LEFT { self.joined(row, &[]) } else { self.joined(&[], row) });
        }
    }

    fn joined<'a>(&self, left: &'a [u8], right: &'a [u8]) -> Row<'a> {
        let mut row = Row::new();
        decode_row(left, self.0.left.width).for_each(|value| row.push(value));
        decode_row(right, self.0.right.width).for_each(|value| row.push(value));
        row
    }
}

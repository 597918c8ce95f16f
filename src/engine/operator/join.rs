//! What both kinds of join do with a pair of rows, and with a row that found none.
//!
//! `=` is not transitive: `42` equals both `"42"` and `"042"`, which differ. So rows are found by a
//! *class* that all equal keys share, and their keys are then compared as `=` does it.

use super::{Next, Outcome};
use crate::engine::keying::decode_values;
use crate::engine::row::{Row, decode_row};
use crate::expr::{BadValue, Comparison, Value};
use crate::plan::{Join, JoinSide};

pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

pub struct Joiner(pub Join);

/// An encoded key and row.
pub type Held<'a> = (&'a [u8], &'a [u8]);

impl Joiner {
    pub fn side(&self, side: usize) -> &JoinSide {
        if side == LEFT { &self.0.left } else { &self.0.right }
    }

    /// Replaces `key` with the row's. Tells whether the row can match anything.
    pub fn key_of(
        &self,
        side: usize,
        row: &[Value],
        next: &Next,
        key: &mut Vec<u8>,
    ) -> Result<bool, BadValue> {
        key.clear();
        let mut can_match = true;
        for part in &self.side(side).keys {
            let value = part.eval(row, &next.scope())?;
            can_match &= !value.is_null();
            value.write_exact(key);
        }
        Ok(can_match)
    }

    /// Replaces `class` with that of an encoded key.
    pub fn class_of(&self, key: &[u8], class: &mut Vec<u8>) {
        class.clear();
        for (part, value) in self.0.left.keys.iter().zip(decode_values(key)) {
            let value = part.collation().read(value);
            let number = value.spelled_number().map(Value::Number);
            number.or(value.spelled_bool().map(Value::Bool)).unwrap_or(value).write_key(class);
        }
    }

    /// Emits two rows as one, if the condition holds for them, and then tells what became of that.
    pub fn pair(&self, left: Held, right: Held, next: &mut Next) -> Option<Outcome> {
        let is_equal = |(one, other)| Comparison::Equal.apply(&one, &other) == Ok(Some(true));
        if left.0 != right.0 && !decode_values(left.0).zip(decode_values(right.0)).all(is_equal) {
            return None;
        }
        let mut row = Row::new();
        decode_row(left.1, self.0.left.width).for_each(|value| row.push(value));
        decode_row(right.1, self.0.right.width).for_each(|value| row.push(value));
        let condition = self.0.condition.as_ref();
        let holds =
            condition.is_none_or(|it| it.holds(&row, &next.derived_scope()).unwrap_or(false));
        holds.then(|| next.emit(&row))
    }

    /// Emits an encoded row with NULL for the other side, if its side is outer.
    pub fn unmatched(&self, side: usize, row: &[u8], next: &mut Next) {
        if self.side(side).is_outer {
            let (left, right) = if side == LEFT { (row, &[][..]) } else { (&[][..], row) };
            let padded =
                decode_row(left, self.0.left.width).chain(decode_row(right, self.0.right.width));
            next.emit(&Row::from_iter(padded));
        }
    }
}

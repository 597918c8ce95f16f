//! What both kinds of join do with a pair of rows, and with a row that found none.

use super::Next;
use crate::engine::keys::{decode_values, encode_key};
use crate::engine::row::Row;
use crate::expr::{BadValue, Value};
use crate::plan::{Join, JoinSide};

pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

pub struct Joiner(pub Join);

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
        encode_key(&self.side(side).keys, row, &next.scope(), key).map(|has_null| !has_null)
    }

    /// Emits two encoded rows as one, if the condition holds for them. Tells whether it did.
    pub fn pair(&self, left: &[u8], right: &[u8], next: &mut Next) -> bool {
        let mut row = Row::new();
        decode_values(left).chain(decode_values(right)).for_each(|value| row.push(value));
        let condition = self.0.condition.as_ref();
        let holds =
            condition.is_none_or(|it| it.holds(&row, &next.derived_scope()).unwrap_or(false));
        if holds {
            next.emit(&row);
        }
        holds
    }

    /// Emits an encoded row with NULL for the other side, if its side is outer.
    pub fn unmatched(&self, side: usize, row: &[u8], next: &mut Next) {
        if self.side(side).is_outer {
            let nulls = std::iter::repeat_n(Value::Null, self.side(1 - side).width);
            let padded: Row = match side {
                LEFT => decode_values(row).chain(nulls).collect(),
                _ => nulls.chain(decode_values(row)).collect(),
            };
            next.emit(&padded);
        }
    }
}

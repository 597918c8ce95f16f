//! What all kinds of join do with a pair of rows, and with a row that found none.
//!
//! `=` is not transitive: `42` equals both `"42"` and `"042"`, which differ. So rows are found by a
//! *class* that all equal keys share, and their keys are then compared as `=` does it.

use super::{Context, Prepared, Preparing, TooLarge};
use crate::engine::agenda::rows_worth;
use crate::engine::chunk::{Chunk, KeyColumn};
use crate::engine::keying::decode_values;
use crate::engine::keys::is_spelled_alike;
use crate::engine::row::{Row, decode_row, extend_row};
use crate::expr::{Collation, Comparison, Expr, Value};
use crate::plan::{Gives, Join, JoinSide};

pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

/// Stands for a key with a NULL in it. No encoded value is this one byte.
pub const UNMATCHABLE: &[u8] = &[u8::MAX];

pub struct Joiner(pub Join);

#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each pair")]
pub enum Match<'a> {
    /// The two rows as one.
    Pair(Row<'a>),
    /// The rows have a match, and give no pair: the join is a test, or it has rejected the pair.
    Unseen,
}

/// An encoded key and row.
pub type KeyAndRow<'a> = (&'a [u8], &'a [u8]);

/// A row's key, as [`Joiner::write_key`] gave it.
#[derive(Clone, Copy)]
pub struct JoinKey<'a> {
    /// It is led by its length, so that more parts of a table's key may follow.
    pub class: &'a [u8],
    pub values: &'a [u8],
}

const LENGTH_BYTES: usize = size_of::<u32>();

impl<'a> JoinKey<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        let length = bytes.first_chunk().map_or(0, |length| u32::from_be_bytes(*length));
        let (class, values) =
            bytes.split_at_checked(LENGTH_BYTES + length as usize).unwrap_or_default();
        Self { class, values }
    }

    /// Gives its class with a lone number's high digits first, so that ids which count up lie together.
    #[inline]
    pub fn write_clustered(self, class: &mut Vec<u8>) {
        self.class.clone_into(class);
        let mut rest = self.class.get(LENGTH_BYTES..).unwrap_or_default();
        if matches!(Value::read(&mut rest), Some(Value::Number(_))) && rest.is_empty() {
            class[LENGTH_BYTES + 1..].reverse();
        }
    }

    pub fn can_match(self) -> bool {
        self.class.get(LENGTH_BYTES..) != Some(UNMATCHABLE)
    }
}

impl Joiner {
    pub fn side(&self, side: usize) -> &JoinSide {
        if side == LEFT { &self.0.left } else { &self.0.right }
    }

    /// Gives each row its [`JoinKey`].
    pub fn prepare(
        &self,
        side: usize,
        chunk: &Chunk,
        work: &mut Preparing,
    ) -> Result<Prepared, TooLarge> {
        let columns = work.columns(&self.side(side).keys, chunk)?;
        let mut keys = KeyColumn::with_capacity(chunk.len());
        for row in 0..chunk.len() {
            let values = || columns.iter().map(|column| column.get(row));
            keys.push_with(|key| match values().any(|value| value.is_null()) {
                true => self.write_key(UNMATCHABLE, key),
                false => {
                    self.write_class(&[], values(), key);
                    values().for_each(|value| value.write_exact(key));
                }
            });
        }
        Ok(Prepared { chunk: chunk.clone(), keys })
    }

    /// Appends the class of these encoded values, and then the values.
    pub fn write_key(&self, values: &[u8], key: &mut Vec<u8>) {
        let mark = if values == UNMATCHABLE { UNMATCHABLE } else { &[] };
        self.write_class(mark, decode_values(values), key);
        key.extend_from_slice(values);
    }

    #[inline(always)]
    fn write_class<'a>(
        &self,
        mark: &[u8],
        values: impl Iterator<Item = Value<'a>>,
        key: &mut Vec<u8>,
    ) {
        let start = key.len();
        key.extend_from_slice(&[0; LENGTH_BYTES]);
        key.extend_from_slice(mark);
        for (part, value) in self.0.left.keys.iter().zip(values) {
            if let (Value::Number(_), Collation::Natural) = (&value, part.collation()) {
                value.write_key(key);
                continue;
            }
            let value = part.collation().read(value);
            let number = value.spelled_number().map(Value::Number);
            number.or(value.spelled_bool().map(Value::Bool)).unwrap_or(value).write_key(key);
        }
        let length = (key.len() - start - LENGTH_BYTES) as u32;
        key[start..][..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    }

    /// Whether more of a right row counts than its key.
    pub fn reads_right_rows(&self) -> bool {
        !self.0.is_test() || self.0.condition.is_some()
    }

    /// `None` unless the rows match. If the condition meets a bad value, the pair is rejected, and
    /// neither row can be said to have no match. Only a semi join needs a sure one.
    #[inline]
    pub fn matched<'a>(
        &self,
        (left, right): (KeyAndRow<'a>, KeyAndRow<'a>),
        is_taken_back: bool,
        context: &mut Context,
    ) -> Option<Match<'a>> {
        let is_equal = |(one, other)| Comparison::Equal.apply(&one, &other) == Ok(Some(true));
        if !is_spelled_alike(left.0, right.0)
            && !decode_values(left.0).zip(decode_values(right.0)).all(is_equal)
        {
            return None;
        } else if !self.reads_right_rows() {
            return Some(Match::Unseen);
        }
        *context.budget -= rows_worth(left.1.len() + right.1.len());
        let row = self.joined(left.1, right.1);
        let holds = |condition: &Expr| condition.holds(&row, &context.strict_scope());
        match self.0.condition.as_ref().map_or(Ok(true), holds) {
            Ok(false) => None,
            Ok(true) if self.0.is_test() => Some(Match::Unseen),
            Ok(true) => Some(Match::Pair(row)),
            Err(bad) => {
                if !is_taken_back {
                    context.reject(&row, &bad, "The join left this pair of rows out.");
                }
                (self.0.gives != Gives::Matched).then_some(Match::Unseen)
            }
        }
    }

    /// Tells whether two rows match, and emits their pair if they give one.
    pub fn pair(&self, left: KeyAndRow, right: KeyAndRow, context: &mut Context) -> bool {
        let found = self.matched((left, right), false, context);
        if let Some(Match::Pair(row)) = &found {
            context.emit(row);
        }
        found.is_some()
    }

    /// What an encoded row gives apart from its pairs: itself with NULL for the other side, or with
    /// the mark of a test.
    pub fn alone<'a>(&self, side: usize, row: &'a [u8], has_match: bool) -> Option<Row<'a>> {
        match (self.0.gives, has_match) {
            (Gives::Pairs, false) if self.side(side).is_outer => {
                Some(if side == LEFT { self.joined(row, &[]) } else { self.joined(&[], row) })
            }
            (Gives::Matched, true) | (Gives::Unmatched, false) | (Gives::Marked, _)
                if side == LEFT =>
            {
                Some(decode_row(row, self.0.left.width).chain([Value::Bool(has_match)]).collect())
            }
            _ => None,
        }
    }

    /// Emits what a row gives that has found no match.
    pub fn unmatched(&self, side: usize, row: &[u8], context: &mut Context) {
        self.alone(side, row, false).iter().for_each(|row| context.emit(row));
    }

    #[inline]
    fn joined<'a>(&self, left: &'a [u8], right: &'a [u8]) -> Row<'a> {
        let mut row = Row::new();
        extend_row(&mut row, left, self.0.left.width);
        extend_row(&mut row, right, self.0.right.width);
        row
    }
}

//! Values as the bytes of a key.
//!
//! `42` and `"42"` are one key, which is shown as it was first spelled. So a key has an *identity*,
//! by which it is found, and a *spelling*. Nearly always they are the same bytes. Otherwise the key
//! is [`RESPELLED`], the spelling after its length, and then the identity.

use std::sync::Arc;

use super::chunk::Column;
use crate::expr::{Collation, Expr, Value, write_unsigned};

/// No value and no text begins with this.
const RESPELLED: u8 = 0xfe;

/// Appends the key of these values, which `parts` gave.
#[inline(always)]
pub fn append_key<'a>(parts: &[Expr], values: impl Iterator<Item = Value<'a>>, key: &mut Vec<u8>) {
    let (start, mut may_respell) = (key.len(), false);
    for (part, value) in parts.iter().zip(values) {
        may_respell |= append_part(part, &value, key);
    }
    if may_respell {
        respell(parts, key, start);
    }
}

/// As [`append_key`], for one row of the columns. It moves no value, which would stall the processor.
#[inline(always)]
pub fn append_key_at(parts: &[Expr], columns: &[Arc<Column>], row: usize, key: &mut Vec<u8>) {
    let (start, mut may_respell) = (key.len(), false);
    for (part, column) in parts.iter().zip(columns) {
        may_respell |= match column.text_at(row) {
            Some(text) => append_part(part, &Value::Text(text.into()), key),
            None => append_part(part, &column.get(row), key),
        };
    }
    if may_respell {
        respell(parts, key, start);
    }
}

/// Tells whether its identity may differ from its spelling.
#[inline(always)]
fn append_part(part: &Expr, value: &Value<'_>, key: &mut Vec<u8>) -> bool {
    value.write_key(key);
    value.may_print_number() || matches!(part.collation(), Collation::Time(_))
}

/// The key that has this spelling.
pub fn key_of(parts: &[Expr], spelling: &[u8]) -> Vec<u8> {
    let mut key = spelling.to_vec();
    respell(parts, &mut key, 0);
    key
}

/// Makes a key of the spelling that is in `key` from `start` on.
fn respell(parts: &[Expr], key: &mut Vec<u8>, start: usize) {
    let spelling = smallvec::SmallVec::<[u8; 64]>::from_slice(&key[start..]);
    key.truncate(start);
    key.push(RESPELLED);
    write_unsigned(spelling.len() as u128, key);
    key.extend_from_slice(&spelling);
    let identity_start = key.len();
    write_identity(parts, decode_values(&spelling), key);
    if key[identity_start..] == *spelling {
        key.drain(start..identity_start);
    }
}

/// `parts` are the expressions that gave the values.
pub fn write_identity<'a>(
    parts: &[Expr],
    values: impl Iterator<Item = Value<'a>>,
    key: &mut Vec<u8>,
) {
    for (position, value) in values.enumerate() {
        let collation = parts.get(position).map_or(&Collation::Natural, Expr::collation);
        collation.identity(value).write_key(key);
    }
}

#[inline(always)]
pub fn is_respelled(key: &[u8]) -> bool {
    key.first() == Some(&RESPELLED)
}

fn split(key: &[u8]) -> (&[u8], &[u8]) {
    postcard::take_from_bytes(&key[1..]).unwrap_or((key, key))
}

#[inline(always)]
pub fn spelling(key: &[u8]) -> &[u8] {
    if is_respelled(key) { split(key).0 } else { key }
}

#[inline(always)]
pub fn identity(key: &[u8]) -> &[u8] {
    if is_respelled(key) { split(key).1 } else { key }
}

/// The values of a spelling, or of an encoded row.
pub fn decode_values(mut bytes: &[u8]) -> impl Iterator<Item = Value<'_>> {
    std::iter::from_fn(move || if bytes.is_empty() { None } else { Value::read(&mut bytes) })
}

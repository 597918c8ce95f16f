//! Values as the bytes of a key.
//!
//! `42` and `"42"` are one key, which is shown as it was first spelled. So a key has an *identity*,
//! by which it is found, and a *spelling*. Nearly always they are the same bytes. Otherwise the key
//! is [`RESPELLED`], the spelling after its length, and then the identity.

use std::borrow::Cow;

use crate::expr::{Collation, Expr, Value, write_unsigned};

/// No value and no text begins with either of these.
const RESPELLED: u8 = 0xfe;
const APART: u8 = 0xfd;

/// Appends the key of these values, which `parts` gave.
#[inline(always)]
pub fn append_key<'a>(parts: &[Expr], values: impl Iterator<Item = Value<'a>>, key: &mut Vec<u8>) {
    let (start, mut may_respell) = (key.len(), false);
    for (part, value) in parts.iter().zip(values) {
        may_respell |= value.may_print_number() || matches!(part.collation(), Collation::Time(_));
        value.write_key(key);
    }
    if may_respell {
        respell(parts, key, start);
    }
}

/// Makes a key of the spelling that is in `key` from `start` on.
fn respell(parts: &[Expr], key: &mut Vec<u8>, start: usize) {
    let spelling = smallvec::SmallVec::<[u8; 64]>::from_slice(&key[start..]);
    key.truncate(start);
    write_spelling(&spelling, key);
    let identity_start = key.len();
    write_identity(parts, decode_values(&spelling), key);
    if key[identity_start..] == *spelling {
        key.drain(start..identity_start);
    }
}

fn write_spelling(spelling: &[u8], key: &mut Vec<u8>) {
    key.push(RESPELLED);
    write_unsigned(spelling.len() as u128, key);
    key.extend_from_slice(spelling);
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

/// Reads the keys of a checkpoint, in which a spelling may stand alone.
#[derive(Clone, Copy)]
pub struct StoredKeys<'a> {
    pub parts: &'a [Expr],
    /// Two groups that turn out to have one key are merged, unless consumers hold a row for each.
    pub keeps_apart: bool,
}

impl StoredKeys<'_> {
    pub fn restore<'k>(self, stored: &'k [u8]) -> Cow<'k, [u8]> {
        if is_respelled(stored) {
            return stored.into();
        }
        let mut key = stored.to_vec();
        respell(self.parts, &mut key, 0);
        key.into()
    }

    pub fn apart<'k>(
        self,
        stored: &'k [u8],
        mut is_held: impl FnMut(&[u8]) -> bool,
    ) -> Cow<'k, [u8]> {
        let mut key = self.restore(stored);
        while self.keeps_apart && is_held(&key) {
            let mut apart = Vec::new();
            write_spelling(spelling(&key), &mut apart);
            apart.extend(identity(&key).iter().chain(&[APART]));
            key = apart.into();
        }
        key
    }
}

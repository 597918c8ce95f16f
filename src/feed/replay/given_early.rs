//! Final rows that are stored and that the engine has yet to give, because its watermark is behind
//! the one under which they were stored. They are not given a second time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::base::codec;
use crate::feed::stored::Row;
use crate::time::Watermark;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GivenEarly {
    /// How many rows there are with each identity.
    rows: BTreeMap<u128, u32>,
    /// At this watermark the engine has given all of them that it will.
    until: Option<Watermark>,
}

/// A row with no key is known by its content.
fn identity(Row { common, key, row }: Row) -> u128 {
    xxh3_128(&codec::to_bytes(&(common.window, key, key.is_empty().then_some(row))))
}

impl GivenEarly {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.until.is_none()
    }

    pub fn add(&mut self, row: Row) {
        *self.rows.entry(identity(row)).or_default() += 1;
        self.until = self.until.max(Some(row.common.watermark));
    }

    pub fn add_all(&mut self, other: Self) {
        self.rows.extend(other.rows);
        self.until = self.until.max(other.until);
    }

    /// Whether the row, or the final one of its group, is stored already.
    pub fn covers(&mut self, row: Row) -> bool {
        let left = self.rows.get_mut(&identity(row)).filter(|left| **left > 0);
        left.map(|left| *left -= u32::from(row.key.is_empty())).is_some()
    }

    pub fn forget_at(&mut self, watermark: Watermark) {
        if self.until.is_some_and(|until| until <= watermark) {
            *self = Self::default();
        }
    }
}

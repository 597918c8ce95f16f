//! The keys whose rows a repair keeps waiting, so that none of their events is late.

use crate::engine::codec::Unreadable;
use crate::engine::keying::identity;
use crate::engine::operator::KeyHold;
use crate::engine::ordered::TableKey;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::time::Timestamp;

/// By a key's identity, whether silence brought out its last row.
const HELD_KEYS: TableName = TableName { name: "held keys", version: 1 };

pub struct Holding {
    pub hold: Option<KeyHold>,
    keys: Table,
    /// Those before this have had their turn at the end of this micro-batch.
    next: TableKey,
}

impl Holding {
    pub fn new(space: &Space) -> Self {
        Self { hold: None, keys: space.table(), next: TableKey::default() }
    }

    pub fn put(&mut self, key: &[u8], is_idle: bool) {
        self.keys.put(identity(key), &[is_idle.into()]);
    }

    /// Takes out the next key that has a turn. With it come how far it may close, unless it is let
    /// go, and whether it is idle. After the last, a release is complete.
    pub fn take(&mut self) -> Option<(Vec<u8>, Option<Timestamp>, bool)> {
        let limit = match self.hold? {
            KeyHold::Open => return None,
            KeyHold::ClosingTo(limit) => Some(limit),
            KeyHold::Released => None,
        };
        let Some((key, value)) = self.keys.first_from(&self.next) else {
            (self.hold, self.next) = (limit.and(self.hold), TableKey::default());
            return None;
        };
        self.keys.delete(&key);
        self.next = TableKey::default().rest(&key).successor();
        Some((key.to_vec(), limit, value.first() == Some(&1)))
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(HELD_KEYS, &mut self.keys);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(HELD_KEYS, &mut self.keys)
    }
}

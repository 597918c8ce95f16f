//! The order in which windows that share panes visit their keys.
//!
//! A key is *dormant* once a window has closed that starts after all its panes. It is kept only for
//! late events, so it waits in a list of its own, which later windows pass by.

use std::collections::BTreeMap;

use super::series::Series;
use crate::engine::Window;
use crate::engine::codec::Unreadable;
use crate::engine::ordered::{TableKey, take_number, take_time};
use crate::engine::slots::Slot;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::time::Timestamp;

/// By [`Turn`]: each key that is paged out.
const PAGED: [TableName; 2] =
    [TableName { name: "turns", version: 1 }, TableName { name: "dormant turns", version: 1 }];
const DORMANT_UNTIL: TableName = TableName { name: "dormant until", version: 1 };

/// The start of a key's first pane, and when the key was born. That order finds what expires, and
/// spares a window from visiting keys whose events are all after it.
pub type Turn = (Timestamp, u64);
pub const FIRST_TURN: Turn = (Window::ALL_TIME.start, 0);

pub const AWAKE: usize = 0;
pub const DORMANT: usize = 1;

pub fn turn_key((start, born): Turn) -> TableKey {
    TableKey::default().time(start).number(born)
}

pub fn take_turn(mut key: &[u8]) -> Option<Turn> {
    Some((take_time(&mut key)?, take_number(&mut key)?))
}

fn turn_of(slot: &Slot<Series>) -> Turn {
    (slot.value.panes.first_start().unwrap_or(FIRST_TURN.0), slot.born)
}

pub struct Turns {
    pub lists: [TurnList; 2],
    /// No dormant key has a pane from here on.
    pub dormant_until: Timestamp,
}

pub struct TurnList {
    /// Each key's slot.
    pub resident: BTreeMap<Turn, usize>,
    pub paged: Table,
}

impl Turns {
    pub fn new(space: &Space) -> Self {
        let list = |()| TurnList { resident: BTreeMap::new(), paged: space.table() };
        Self { lists: [(); 2].map(list), dormant_until: FIRST_TURN.0 }
    }

    #[inline]
    fn list_of(&mut self, key: &Slot<Series>) -> &mut TurnList {
        &mut self.lists[if key.value.is_dormant { DORMANT } else { AWAKE }]
    }

    #[inline]
    pub fn insert(&mut self, key: &Slot<Series>, slot: usize) {
        self.list_of(key).resident.insert(turn_of(key), slot);
    }

    #[inline]
    pub fn remove(&mut self, key: &Slot<Series>) {
        self.list_of(key).resident.remove(&turn_of(key));
    }

    pub fn put_paged(&mut self, key: &Slot<Series>) {
        self.list_of(key).paged.put_in_bulk(&turn_key(turn_of(key)), &key.key);
    }

    pub fn delete_paged(&mut self, key: &Slot<Series>) {
        self.list_of(key).paged.delete(&turn_key(turn_of(key)));
    }

    /// Has a key that lies all before the window, which is closing, go dormant.
    pub fn lay_aside(&mut self, key: &mut Slot<Series>, slot: usize, window: Window) {
        self.remove(key);
        key.value.is_dormant = true;
        self.insert(key, slot);
        self.dormant_until = self.dormant_until.max(window.start);
    }

    pub fn resident_bytes(&self) -> usize {
        let keys: usize = self.lists.iter().map(|list| list.resident.len()).sum();
        keys * 2 * size_of::<(Turn, usize)>()
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(DORMANT_UNTIL).put(&self.dormant_until);
        self.lists
            .iter_mut()
            .zip(PAGED)
            .for_each(|(list, name)| tables.paged(name, &mut list.paged));
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(DORMANT_UNTIL, |reader| reader.take().map(|it| self.dormant_until = it))?;
        self.lists
            .iter_mut()
            .zip(PAGED)
            .try_for_each(|(it, name)| tables.paged(name, &mut it.paged))
    }
}

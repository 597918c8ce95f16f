//! Goes through all keys by their bytes, the one order that does not depend on what is resident.

use bytes::Bytes;

use super::state::KeyState;
use crate::engine::aggregate::Groups;
use crate::engine::keying::identity;
use crate::engine::keys::Key;
use crate::engine::ordered::TableKey;
use crate::engine::slots::PagedSlots;
use crate::unchecked::prefetch;

/// So many keys on, a slot's memory is asked for, and half as many on, what that points to.
const LOOK_AHEAD: usize = 16;

/// It is good while no other key comes or goes than the one that it gave last.
pub struct Walk {
    /// Each with the first bytes of its key, the next last.
    resident: Vec<(u128, usize)>,
    paged: Option<Bytes>,
    /// If it goes through only these, in any order.
    sought: Vec<Vec<u8>>,
}

impl Walk {
    pub fn new(slots: &PagedSlots<KeyState>) -> Self {
        let key = |slot: usize| identity(&slots[slot].key);
        let head = |slot| {
            let mut head = [0; 16];
            head.iter_mut().zip(key(slot)).for_each(|(into, byte)| *into = *byte);
            (u128::from_be_bytes(head), slot)
        };
        let mut resident = Vec::from_iter(slots.in_use().into_iter().map(head));
        resident.sort_unstable_by(|one, other| {
            other.0.cmp(&one.0).then_with(|| key(other.1).cmp(key(one.1)))
        });
        Self { resident, paged: slots.first_paged_from(&[]), sought: Vec::new() }
    }

    pub fn through(sought: Vec<Vec<u8>>) -> Self {
        Self { resident: Vec::new(), paged: None, sought }
    }

    /// The next key's slot, and whether it was paged in for this.
    pub fn next(
        &mut self,
        slots: &mut PagedSlots<KeyState>,
        groups: &mut Groups,
    ) -> Option<(usize, bool)> {
        while let Some(key) = self.sought.pop() {
            let resident = slots.find(Key::new(&key)).map(|slot| (slot, false));
            if let Some(found) = resident.or_else(|| Some((slots.page_in(groups, &key)?, true))) {
                return Some(found);
            }
        }
        let resident = self.resident.last().map(|(_, slot)| identity(&slots[*slot].key));
        if let Some(key) = self.paged.take_if(|paged| resident.is_none_or(|it| &paged[..] < it)) {
            self.paged = slots.first_paged_from(&TableKey::default().rest(&key).successor());
            return slots.page_in(groups, &key).map(|slot| (slot, true));
        }
        let ahead = |by: usize| Some(self.resident[self.resident.len().checked_sub(by)?].1);
        ahead(LOOK_AHEAD).into_iter().for_each(|slot| prefetch(&slots[slot]));
        if let Some(slot) = ahead(LOOK_AHEAD / 2) {
            slots.prefetch_removal(slot);
            slots[slot].value.panes.iter().take(2).for_each(|pane| groups.prefetch(&[pane.group]));
        }
        self.resident.pop().map(|(_, slot)| (slot, false))
    }
}

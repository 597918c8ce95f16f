//! The keys that have a turn at the end of the micro-batch, in the order that they came.
//!
//! By default that is every key that speaks. So a key is listed by its slot while it stays there, and
//! one that has nothing to give is passed over with a look.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::KeyedWindows;
use super::turn::Then;
use crate::engine::keys::Key;
use crate::engine::operator::sorter::Sorter;
use crate::engine::operator::{Context, Flow, KeyHold};
use crate::paged::Space;
use crate::time::Timestamp;
use crate::unchecked::prefetch;

/// The memory of this many keys is asked for at once.
const KEYS_PER_PREFETCH: usize = 32;

pub struct Listed {
    /// Those that may have left their slots. They came before the others.
    pub keys: Sorter,
    slots: VecDeque<u32>,
}

impl Listed {
    pub fn new(space: &Space) -> Self {
        Self { keys: Sorter::new(space), slots: VecDeque::new() }
    }
}

impl KeyedWindows {
    #[inline(always)]
    pub(super) fn list(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.slots[slot].value.is_listed, true) {
            self.listed.slots.push_back(slot as u32);
        }
    }

    /// Call before any key leaves its slot.
    pub(super) fn list_by_key(&mut self) {
        for slot in std::mem::take(&mut self.listed.slots) {
            self.listed.keys.push(Timestamp::EPOCH.into(), &[], &self.slots[slot as usize].key);
        }
    }

    pub(super) fn serve_listed(&mut self, context: &mut Context) -> Flow {
        match self.hold {
            Some(KeyHold::Open) => return Flow::Done,
            Some(_) => self.list_by_key(),
            None => {}
        }
        while self.serve(context) == Flow::Done {
            let is_held = |first| self.held_place().is_some_and(|place| first >= place);
            if self.listed.keys.first().is_none_or(is_held) && self.listed.slots.is_empty() {
                self.hold.take_if(|hold| *hold == KeyHold::Released);
                return Flow::Done;
            } else if context.must_pause() {
                break;
            }
            let next = match self.listed.keys.pop() {
                Some(key) => self.open(Key::new(key.value())),
                None => self.next_listed_slot(context).map(|slot| (slot, Then::Stay)),
            };
            if let Some((slot, then)) = next {
                self.turn.begin(slot, then, context);
                self.turn.ends_batch = true;
                // One closing stands for all those that were put off.
                if self.hold == Some(KeyHold::Released) {
                    self.slots[slot].value.time.pass_over_others();
                }
            }
        }
        Flow::Paused
    }

    /// Takes out the next key that has something to give, and brings those before it up to date.
    #[inline]
    fn next_listed_slot(&mut self, context: &mut Context) -> Option<usize> {
        while *context.budget > 0 {
            if self.listed.slots.len().is_multiple_of(KEYS_PER_PREFETCH) {
                self.prefetch_listed();
            }
            let slot = self.listed.slots.pop_front()? as usize;
            self.slots.before_change(&self.groups, slot);
            let state = &mut self.slots[slot].value;
            if self.gives_early
                || state.extras.is_some()
                || !state.rises_calmly(self.outlet.gives_ticks)
            {
                self.take_out(slot);
                return Some(slot);
            }
            state.is_listed = false;
            *context.budget -= 1;
        }
        None
    }

    /// The groups that the next keys close, and the slots of the keys after those.
    fn prefetch_listed(&self) {
        let mut slots = self.listed.slots.iter().map(|slot| &self.slots[*slot as usize]);
        let closing = slots.by_ref().take(KEYS_PER_PREFETCH).filter_map(|slot| {
            let (pane, stretch) =
                slot.value.panes.first().zip(slot.value.time.stretches.first())?;
            (pane.span.end <= stretch.watermark).then_some(pane.group)
        });
        self.groups.prefetch(&SmallVec::<[_; KEYS_PER_PREFETCH]>::from_iter(closing));
        slots.take(KEYS_PER_PREFETCH).for_each(prefetch);
    }
}

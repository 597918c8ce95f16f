//! The turns that no row brings about: after silence, at the end of a micro-batch, and in a drain.

use super::KeyedWindows;
use super::listing::Listed;
use super::turn::Then;
use super::walk::Walk;
use crate::engine::keys::Key;
use crate::engine::operator::silence::{Silence, SilenceTables};
use crate::engine::operator::{Context, Flow, KeyHold};
use crate::time::{ClockTime, Duration, Timestamp};

/// What a key's silence is timed for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// `idle_timeout`
    Idle,
    /// `state_ttl`
    Gone,
}

impl Wait {
    pub const ALL: [Self; 2] = [Self::Idle, Self::Gone];

    pub fn tables(self) -> SilenceTables {
        match self {
            Self::Idle => ["idle queue", "idle totals", "idle outage"],
            Self::Gone => ["ttl queue", "ttl totals", "ttl outage"],
        }
    }
}

impl KeyedWindows {
    /// Backfill puts off no timeout, but has one begin for a key that had none.
    #[inline(always)]
    pub(super) fn hear(&mut self, slot: usize, context: &Context) {
        let (held, now) = (&mut self.slots[slot], context.times.clock);
        if !context.times.is_backfill || !held.value.is_queued[Wait::Idle as usize] {
            held.value.heard = now;
        }
        for (silence, is_queued) in self.silences.iter_mut().zip(&mut held.value.is_queued) {
            if let Some(silence) = silence
                && !std::mem::replace(is_queued, true)
            {
                silence.push(&held.key, now);
            }
        }
    }

    #[inline]
    pub(super) fn next_alarm(&self) -> Option<ClockTime> {
        self.silences
            .iter()
            .flatten()
            .filter_map(Silence::alarm)
            .min()
            .filter(|_| self.hold != Some(KeyHold::Open))
    }

    /// Finishes the turn under way, and then gives one to each key whose silence has lasted.
    pub(super) fn serve_silent(&mut self, context: &mut Context) -> Flow {
        let now = context.times.clock;
        while self.serve(context) == Flow::Done {
            if self.next_alarm().is_none_or(|due| due > now) {
                return Flow::Done;
            } else if context.must_pause() {
                break;
            }
            let pop =
                |wait: Wait| Some((wait, self.silences[wait as usize].as_mut()?.pop_due(now)?));
            let Some((wait, due)) = Wait::ALL.into_iter().find_map(pop) else { return Flow::Done };
            if let Some((slot, then)) = self.open(Key::new(due.value())) {
                self.look_at_silent(slot, (wait, then), context);
            }
        }
        Flow::Paused
    }

    fn look_at_silent(&mut self, slot: usize, (wait, then): (Wait, Then), context: &Context) {
        let (held, now) = (&mut self.slots[slot], context.times.clock);
        let is_queued = &mut held.value.is_queued[wait as usize];
        // The entry may be that of a key which has been forgotten since.
        let Some(silence) = self.silences[wait as usize].as_mut().filter(|_| *is_queued) else {
            return self.put_away(slot, then);
        };
        if silence.ends(held.value.heard).is_none_or(|end| end > now) {
            silence.push(&held.key, held.value.heard);
            return self.put_away(slot, then);
        }
        *is_queued = false;
        self.turn.gives_late = held.value.has_late;
        self.list_by_key();
        let then = if wait == Wait::Idle { Then::PageOut } else { Then::Forget };
        self.turn.begin(slot, then, context);
        self.turn.is_silent = wait == Wait::Idle;
        self.turn.offer_all();
    }

    /// How far a repair lets keys close just now, if it stops them short.
    #[inline(always)]
    pub(super) fn limit(&self) -> Option<Timestamp> {
        if let Some(KeyHold::ClosingTo(limit)) = self.hold { Some(limit) } else { None }
    }

    /// Where in the list a key waits that has been stopped short: after all that have a turn now.
    pub(super) fn held_place(&self) -> Option<Timestamp> {
        Some(self.limit()?.max(Timestamp::EPOCH) + Duration::MILLISECOND)
    }

    pub(super) fn drain(&mut self, context: &mut Context) -> Flow {
        while self.serve(context) == Flow::Done && !context.must_pause() {
            let walk = self.walk.get_or_insert_with(|| Walk::new(&self.slots));
            let Some((slot, was_paged)) = walk.next(&mut self.slots, &mut self.groups) else {
                self.silences.iter_mut().flatten().for_each(|it| it.clear(&self.space));
                self.repeats.iter_mut().for_each(|repeats| repeats.clear(&self.space));
                (self.walk, self.listed, self.totals.keys) = (None, Listed::new(&self.space), 0);
                return Flow::Done;
            };
            if !was_paged {
                self.take_out(slot);
            }
            let state = &mut self.slots[slot].value;
            state.time.end(state.earliest());
            self.turn.begin(slot, Then::Forget, context);
        }
        Flow::Paused
    }
}

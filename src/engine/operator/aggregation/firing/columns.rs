//! The usual firing: each group's row goes out as it is, so it is made a column at a time.

use smallvec::SmallVec;

use super::Firing;
use crate::engine::Kind;
use crate::engine::aggregate::Groups;
use crate::engine::chunk::Heading;
use crate::engine::operator::aggregation::rows::{Next, WindowRows};
use crate::engine::operator::{Context, Flow};
use crate::engine::window::WindowStore;

const GROUPS_AT_ONCE: usize = 64;

impl Firing {
    pub(super) fn gives_groups_as_they_are(&self) -> bool {
        self.stages.is_empty() && self.reader.held.is_none() && !self.counts_rows
    }

    /// Fires and drops many small windows at once, as far as the store gives them so. Only where a
    /// window fires once, and is then gone.
    pub fn close_small<S: WindowStore>(
        &mut self,
        store: &mut S,
        groups: &mut Groups,
        context: &mut Context,
    ) -> Flow {
        let (passed, watermark) = (context.watermark_at(context.moment), context.risen());
        while self.gives_groups_as_they_are() && groups.are_small() {
            if context.is_spent() {
                return Flow::Paused;
            }
            let closed = &mut self.closed;
            store.take_closed(groups, passed, watermark, closed);
            if closed.groups.is_empty() {
                break;
            }
            groups.prefetch(&closed.groups);
            let keys = (0..closed.groups.len()).map(|nth| closed.keys.bytes(nth));
            let keys = SmallVec::<[_; GROUPS_AT_ONCE]>::from_iter(keys);
            let heading = |nth: usize| Heading {
                kind: Kind::OnTime,
                window: Some(closed.windows[nth]),
                is_final: true,
            };
            self.reader.give_groups(
                heading,
                (&keys, self.key_width),
                (groups, &closed.groups),
                context,
            );
            drop(keys);
            groups.close(&closed.groups);
            *context.budget -= 2 * closed.groups.len().cast_signed();
            closed.windows.clear();
            closed.keys.clear();
            closed.groups.clear();
        }
        Flow::Done
    }

    pub(super) fn stream_columns<S: WindowStore>(
        &mut self,
        heading: Heading,
        rows: &mut WindowRows<S>,
        context: &mut Context,
    ) -> Flow {
        let mut members = SmallVec::<[_; GROUPS_AT_ONCE]>::new();
        let mut ids = SmallVec::<[_; GROUPS_AT_ONCE]>::new();
        while !context.must_pause() {
            match self.members.next(rows, None) {
                Next::Member(member) => {
                    if let Some(group) = rows.store.group(rows.groups, rows.window, member) {
                        members.push(member);
                        ids.push(group);
                    }
                }
                Next::End => return Flow::Done,
                Next::Displaced(_) | Next::Nothing => {}
            }
            let may_wait = S::KEEPS_GROUPS && rows.groups.are_small() && !context.is_spent();
            if may_wait && ids.len() < GROUPS_AT_ONCE && self.members.has_next_at_hand() {
                continue;
            }
            let mut keys = SmallVec::<[_; GROUPS_AT_ONCE]>::new();
            members.iter().for_each(|member| keys.push(rows.key(*member)));
            self.reader.give_groups(
                |_| heading,
                (&keys, self.key_width),
                (rows.groups, &ids),
                context,
            );
            members.clear();
            ids.clear();
        }
        Flow::Paused
    }
}

//! The usual firing: each group's row goes out as it is, so it is made a column at a time.

use smallvec::SmallVec;

use super::Firing;
use crate::engine::chunk::Heading;
use crate::engine::operator::aggregation::rows::{Next, WindowRows};
use crate::engine::operator::{Context, Flow};
use crate::engine::window::WindowStore;

const GROUPS_AT_ONCE: usize = 64;

impl Firing {
    pub(super) fn gives_groups_as_they_are(&self) -> bool {
        self.stages.is_empty() && self.reader.held.is_none() && !self.counts_rows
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
            self.reader.give_groups(heading, (&keys, self.key_width), (rows.groups, &ids), context);
            members.clear();
            ids.clear();
        }
        Flow::Paused
    }
}

//! Over rows that change, some aggregates need every value of a window. So a key keeps the *whole*
//! of the window that was last asked for, and makes the next from it by the panes that differ.

use std::ops::Range;

use super::long_timeline::LongTimeline;
use super::shelf::Shelf;
use crate::engine::Window;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::time::Timestamp;

pub struct Whole {
    starts: Range<Timestamp>,
    /// All rows of the panes with those starts.
    pub group: GroupId,
}

impl Whole {
    pub fn new(groups: &mut Groups) -> Self {
        Self { starts: Timestamp::EPOCH..Timestamp::EPOCH, group: groups.open() }
    }

    pub fn holds(&self, pane: Timestamp) -> bool {
        self.starts.contains(&pane)
    }

    /// The rows of a pane go from one start to another, or to none.
    pub fn note_move(
        &self,
        groups: &mut Groups,
        pane: GroupId,
        from: Timestamp,
        to: Option<Timestamp>,
    ) {
        match (self.holds(from), to.is_some_and(|to| self.holds(to))) {
            (true, false) => groups.subtract(self.group, pane),
            (false, true) => groups.add(self.group, pane),
            (true, true) | (false, false) => {}
        }
    }

    pub fn move_to(
        &mut self,
        (panes, shelf): (&LongTimeline<GroupId>, &Shelf),
        groups: &mut Groups,
        Window { start, end }: Window,
    ) -> GroupId {
        let mut old = std::mem::replace(&mut self.starts, start..end);
        // The panes that lacked a call may be among those that go.
        if old.end <= start || end <= old.start || groups.lacks_a_call(self.group) {
            groups.close(&[self.group]);
            (self.group, old) = (groups.open(), start..start);
        }
        for gone in [old.start..start, end..old.end] {
            panes.for_each(shelf, groups, gone, |groups, _, it| groups.subtract(self.group, it));
        }
        for new in [start..old.start, old.end..end] {
            panes.for_each(shelf, groups, new, |groups, _, it| groups.add(self.group, it));
        }
        self.group
    }

    pub fn write(&self, groups: &Groups, writer: &mut Writer) {
        writer.put(&self.starts);
        groups.save(self.group, writer);
    }

    pub fn read(groups: &mut Groups, reader: &mut Reader) -> Result<Self, Unreadable> {
        Ok(Self { starts: reader.take()?, group: groups.load(reader)? })
    }
}

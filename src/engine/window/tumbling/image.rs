//! One window's resident groups as they were when a save began, written a piece at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::Writer;
use crate::engine::keys::KeySet;
use crate::engine::operator::Flow;

pub struct Image {
    pub writer: Writer,
    /// The numbers of the members that have yet to be written.
    due: Range<usize>,
    /// Where in `kept` the old states lie of those that have changed meanwhile.
    changed: BTreeMap<usize, Range<usize>>,
    kept: Writer,
}

impl Image {
    pub fn new(writer: Writer, members: usize) -> Self {
        Self { writer, due: 0..members, changed: BTreeMap::new(), kept: Writer::default() }
    }

    #[inline(never)]
    pub fn before_change(&mut self, groups: &Groups, number: usize, group: GroupId) {
        if self.due.contains(&number) {
            self.changed.entry(number).or_insert_with(|| {
                let start = self.kept.buffer().len();
                groups.save(group, &mut self.kept);
                start..self.kept.buffer().len()
            });
        }
    }

    pub fn write(
        &mut self,
        groups: &Groups,
        (keys, ids): (&KeySet, &[GroupId]),
        budget: &mut isize,
    ) -> Flow {
        let count = self.due.len().min((*budget).max(0).cast_unsigned());
        *budget -= count.cast_signed();
        let mut changed = self.changed.keys().next().copied();
        for number in self.due.by_ref().take(count) {
            self.writer.put_bytes(keys.key(number));
            if changed == Some(number)
                && let Some((_, old)) = self.changed.pop_first()
            {
                self.writer.buffer().extend_from_slice(&self.kept.buffer()[old]);
                changed = self.changed.keys().next().copied();
            } else {
                groups.save(ids[number], &mut self.writer);
            }
            self.writer.cut_if_large();
        }
        if self.due.is_empty() { Flow::Done } else { Flow::Paused }
    }
}

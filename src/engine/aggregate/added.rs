//! A call that was added while groups were open. Those, and all that take them in, *lack* it: it
//! holds nothing for them, and is NULL.

use std::sync::Arc;

use super::function::{EMPTY, GroupId, GroupedRows, HELD, States};
use crate::engine::chunk::Column;
use crate::expr::Value;

pub struct Added {
    states: Box<dyn States>,
    /// For each group.
    lacks: Vec<bool>,
}

impl Added {
    pub fn new(states: Box<dyn States>) -> Self {
        Self { states, lacks: Vec::new() }
    }

    fn combine(
        &mut self,
        [into, from]: [GroupId; 2],
        combine: impl FnOnce(&mut dyn States) -> isize,
    ) -> isize {
        match (self.lacks(into), self.lacks(from)) {
            (false, false) => combine(self.states.as_mut()),
            (false, true) => self.note_lack(into),
            (true, _) => 0,
        }
    }
}

impl States for Added {
    fn is_added(&self) -> bool {
        true
    }

    fn lacks(&self, group: GroupId) -> bool {
        self.lacks[group.0 as usize]
    }

    fn note_lack(&mut self, group: GroupId) -> isize {
        self.lacks[group.0 as usize] = true;
        self.states.free(&[group]);
        self.states.clear(&[group])
    }

    fn resize(&mut self, groups: usize) {
        self.states.resize(groups);
        self.lacks.resize(groups, false);
        self.lacks.shrink_to(2 * groups);
    }

    fn state_bytes(&self) -> usize {
        self.states.state_bytes() + size_of::<bool>()
    }

    fn prefetch(&self, groups: &[GroupId]) {
        self.states.prefetch(groups);
    }

    fn update(&mut self, arguments: &[Arc<Column>], grouped: &GroupedRows) -> isize {
        let rows = grouped.rows.iter().copied().filter(|(_, group)| !self.lacks(*group));
        let rows = &Vec::from_iter(rows);
        self.states.update(arguments, &GroupedRows { rows, ..*grouped })
    }

    fn merge(&mut self, into: GroupId, from: GroupId) -> isize {
        self.combine([into, from], |states| states.merge(into, from))
    }

    fn absorb(&mut self, into: GroupId, from: GroupId) -> isize {
        self.combine([into, from], |states| states.absorb(into, from))
    }

    fn add(&mut self, into: GroupId, part: GroupId) -> isize {
        self.combine([into, part], |states| states.add(into, part))
    }

    fn subtract(&mut self, from: GroupId, part: GroupId) -> isize {
        self.combine([from, part], |states| states.subtract(from, part))
    }

    fn each_key(&self, group: GroupId, then: &mut dyn FnMut(&[u8])) {
        self.states.each_key(group, then);
    }

    fn add_key(&mut self, group: GroupId, key: &[u8]) -> isize {
        if self.lacks(group) { 0 } else { self.states.add_key(group, key) }
    }

    fn set_distinct(&mut self, group: GroupId, count: u64) -> isize {
        if self.lacks(group) { 0 } else { self.states.set_distinct(group, count) }
    }

    fn inherit(&mut self, group: GroupId) {
        self.states.inherit(group);
    }

    fn free(&self, groups: &[GroupId]) {
        self.states.free(groups);
    }

    fn clear(&mut self, groups: &[GroupId]) -> isize {
        groups.iter().for_each(|group| self.lacks[group.0 as usize] = false);
        self.states.clear(groups)
    }

    fn finish(&self, group: GroupId) -> Value<'_> {
        if self.lacks(group) { Value::Null } else { self.states.finish(group) }
    }

    fn finish_into(&self, groups: &[GroupId], column: &mut Column) {
        if groups.iter().any(|group| self.lacks(*group)) {
            groups.iter().for_each(|group| column.push(&self.finish(*group)));
        } else {
            self.states.finish_into(groups, column);
        }
    }

    fn save(&self, group: GroupId, out: &mut Vec<u8>) {
        out.push(if self.lacks(group) { EMPTY } else { HELD });
        if !self.lacks(group) {
            self.states.save(group, out);
        }
    }

    fn load(&mut self, group: GroupId, input: &mut &[u8]) -> Option<isize> {
        match *input.split_off_first()? {
            EMPTY => Some(self.note_lack(group)),
            HELD => self.states.load(group, input),
            _ => None,
        }
    }
}

//! The full panes of long count windows, in tables, at a cost for each that does not grow with their number.
//!
//! A key's panes are a queue made of two stacks. New ones go on the first, and into its running merge.
//! When the second is empty they move there, each merged with all that are newer. So a window is the
//! top of the second and the running merge of the first. A stack's places are written over, not deleted.
//!
//! Merges of sets and lists would take the square of their size, so `count(distinct)` and `array_agg`
//! go by [`LastPanes`].

use serde::{Deserialize, Serialize};

use super::last_panes::LastPanes;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::identity;
use crate::engine::operator::expiry::delete_prefixed;
use crate::engine::operator::{Context, Flow};
use crate::engine::ordered::TableKey;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::plan::{AggregateCall, AggregateFunction};

/// By key and place on the first stack, inverted so that the newest is read first: a pane.
const PANES: TableName = TableName { name: "panes", version: 1 };
/// By key and place on the second stack: a merge.
const MERGES: TableName = TableName { name: "merges", version: 1 };
const BYTES: TableName = TableName { name: "queued bytes", version: 1 };

/// Up to this many slides in a window, merging its panes one by one is as quick.
const SLIDES_WORTH_QUEUEING: u64 = 16;
/// A place, and what a table adds to an entry.
const BYTES_PER_PLACE: usize = 24;

pub struct Queues {
    panes: Table,
    merges: Table,
    last_panes: LastPanes,
    /// The numbers of the calls that go by those. One that is a list has its limit.
    collections: Vec<(usize, Option<u64>)>,
    bytes: u64,
    writer: Writer,
}

/// What a key keeps of its queue.
pub struct Queue {
    /// The merge of the first stack.
    pub running: GroupId,
    stacks: [Stack; 2],
    /// How many values each collection has.
    counts: Vec<u64>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Stack {
    height: u32,
    bytes: u64,
}

impl Queue {
    pub fn write(&self, groups: &Groups, writer: &mut Writer) {
        writer.put(&(self.stacks, &self.counts));
        groups.save(self.running, writer);
    }

    pub fn read(groups: &mut Groups, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (stacks, counts) = reader.take()?;
        Ok(Self { stacks, counts, running: groups.load(reader)? })
    }
}

fn prefix_of(key: &[u8]) -> TableKey {
    TableKey::default().bytes(identity(key))
}

impl Queues {
    /// `None` where a key is better off with its panes at hand, or a call needs them all.
    pub fn new(calls: &[AggregateCall], slides: u64, space: &Space) -> Option<Self> {
        let collection = |(number, call): (usize, &AggregateCall)| {
            let limit = call.listed_at_most();
            (limit.is_some() || call.function == AggregateFunction::CountDistinct)
                .then_some((number, limit))
        };
        (slides > SLIDES_WORTH_QUEUEING && !calls.iter().any(AggregateCall::keeps_each_value)).then(
            || Self {
                panes: space.table(),
                merges: space.table(),
                last_panes: LastPanes::new(space),
                collections: calls.iter().enumerate().filter_map(collection).collect(),
                bytes: 0,
                writer: Writer::default(),
            },
        )
    }

    pub fn open(&self, groups: &mut Groups) -> Box<Queue> {
        let counts = vec![0; self.collections.len()];
        Box::new(Queue { running: groups.open(), stacks: Default::default(), counts })
    }

    /// Moves a pane's collections to the queue.
    fn take_values(
        &mut self,
        groups: &mut Groups,
        (key, queue): (&[u8], &mut Queue),
        (start, pane): (u64, GroupId),
    ) {
        // A replacement may have added one.
        queue.counts.resize(self.collections.len(), 0);
        for (nth, ((call, _), count)) in self.collections.iter().zip(&mut queue.counts).enumerate()
        {
            let prefix = prefix_of(key);
            groups.drain(pane, *call, &mut |value| {
                *count =
                    count.saturating_add(self.last_panes.note(&prefix, start, (nth, value)).into());
            });
        }
    }

    /// Leaves the group in the writer, counts it into the stack, and gives its bytes.
    fn encode(writer: &mut Writer, groups: &Groups, group: GroupId, stack: &mut Stack) -> u64 {
        writer.buffer().clear();
        groups.save(group, writer);
        let bytes = (BYTES_PER_PLACE + writer.buffer().len()) as u64;
        *stack = Stack {
            height: stack.height.saturating_add(1),
            bytes: stack.bytes.saturating_add(bytes),
        };
        bytes
    }

    /// Takes over a full pane, with the count of events before it.
    pub fn push(
        &mut self,
        groups: &mut Groups,
        (key, queue): (&[u8], &mut Queue),
        (start, pane): (u64, GroupId),
    ) {
        self.take_values(groups, (key, queue), (start, pane));
        let place = prefix_of(key).number(!u64::from(queue.stacks[0].height));
        let bytes = Self::encode(&mut self.writer, groups, pane, &mut queue.stacks[0]);
        self.bytes = self.bytes.saturating_add(bytes);
        self.panes.put(&place, self.writer.buffer());
        groups.merge(queue.running, pane);
        groups.close(&[pane]);
    }

    /// A new group that gives the result of all the queue and then the pane that is still filling.
    pub fn window(
        &mut self,
        groups: &mut Groups,
        (key, queue): (&[u8], &mut Queue),
        last: (u64, GroupId),
    ) -> GroupId {
        self.take_values(groups, (key, queue), last);
        let top = queue.stacks[1].height.checked_sub(1);
        let stored = top.and_then(|top| self.merges.get(&prefix_of(key).number(top.into())));
        let loaded = stored.and_then(|stored| groups.load(&mut Reader::new([&*stored])).ok());
        let merged = loaded.unwrap_or_else(|| groups.open());
        [queue.running, last.1].into_iter().for_each(|later| groups.merge(merged, later));
        for (nth, ((call, limit), count)) in self.collections.iter().zip(&queue.counts).enumerate()
        {
            if let Some(most) = *limit {
                let add = |it: &[u8]| groups.add_drained(merged, *call, it);
                self.last_panes.first_values(&prefix_of(key), (nth, most.min(*count)), add);
            } else {
                groups.set_distinct(merged, *call, *count);
            }
        }
        merged
    }

    /// Drops the oldest pane, which has that start. Gives how many panes and values that took.
    pub fn pop(
        &mut self,
        groups: &mut Groups,
        (key, queue): (&[u8], &mut Queue),
        start: u64,
    ) -> usize {
        let (prefix, mut work) = (prefix_of(key), 0);
        if queue.stacks[1].height == 0 {
            work += queue.stacks[0].height as usize;
            self.turn_over(groups, &prefix, queue);
        }
        let Stack { height, bytes } = queue.stacks[1];
        let freed = bytes.checked_div(height.into()).unwrap_or(0);
        queue.stacks[1] = Stack { height: height.saturating_sub(1), bytes: bytes - freed };
        self.bytes = self.bytes.saturating_sub(freed);
        if !queue.counts.is_empty() {
            self.last_panes.drop_pane(&prefix, start, |nth| {
                work += 1;
                queue.counts.get_mut(nth).into_iter().for_each(|it| *it = it.saturating_sub(1));
            });
        }
        work
    }

    /// Moves the first stack to the second.
    fn turn_over(&mut self, groups: &mut Groups, prefix: &TableKey, queue: &mut Queue) {
        let Stack { height, bytes } = std::mem::take(&mut queue.stacks[0]);
        self.bytes = self.bytes.saturating_sub(bytes);
        let mut newer = groups.open();
        let mut panes =
            self.panes.scan(&prefix.clone().number(!u64::from(height.saturating_sub(1))));
        for place in 0..height {
            let stored = panes.next_entry().filter(|(key, _)| key.starts_with(prefix));
            let Some(Ok(pane)) = stored.map(|(_, pane)| groups.load(&mut Reader::new([pane])))
            else {
                break;
            };
            groups.absorb(pane, newer);
            newer = pane;
            let bytes = Self::encode(&mut self.writer, groups, pane, &mut queue.stacks[1]);
            self.bytes = self.bytes.saturating_add(bytes);
            self.merges.put(&prefix.clone().number(place.into()), self.writer.buffer());
        }
        groups.close(&[newer, queue.running]);
        queue.running = groups.open();
    }

    /// Deletes all that the tables have of a key. [`Self::close`] must follow.
    pub fn drop_entries(&mut self, key: &[u8], context: &mut Context) -> Flow {
        let prefix = prefix_of(key);
        let is_done = [&mut self.panes, &mut self.merges]
            .into_iter()
            .all(|table| delete_prefixed(table, &prefix, context, |_, _| {}) == Flow::Done);
        if is_done { self.last_panes.drop_key(&prefix, context) } else { Flow::Paused }
    }

    /// Gives how many panes the queue had.
    pub fn close(&mut self, groups: &mut Groups, queue: &Queue) -> u64 {
        groups.close(&[queue.running]);
        self.bytes = queue.stacks.iter().fold(self.bytes, |left, it| left.saturating_sub(it.bytes));
        queue.stacks.iter().map(|stack| u64::from(stack.height)).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.saturating_add(self.last_panes.bytes)
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(PANES, &mut self.panes);
        tables.paged(MERGES, &mut self.merges);
        tables.table(BYTES).put(&(self.bytes, self.last_panes.bytes));
        self.last_panes.save(tables);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(PANES, &mut self.panes)?;
        tables.paged(MERGES, &mut self.merges)?;
        tables.table(BYTES, |reader| {
            reader.take().map(|it| (self.bytes, self.last_panes.bytes) = it)
        })?;
        self.last_panes.load(tables)
    }
}

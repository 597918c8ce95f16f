//! The keys of large windows in the order of their first ranking, so that one which fires again
//! looks only at its *leaders*.
//!
//! With no partitions and a small limit, it has just the keys up to a *frontier* some way past the
//! limit, and any other key costs a look and a compare. If too many fall behind the frontier, all
//! are gone through again and the index is made deeper, which happens at most a few times.
//!
//! It follows from the groups and has no say in results, so it does not count as state.

mod leaders;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::leaders::Leaders;
use self::leaders::read_leader;
use crate::engine::Window;
use crate::engine::codec::Unreadable;
use crate::engine::keying::spelling;
use crate::engine::ordered::{TableKey, take_window};
use crate::engine::ranking::{Columns, Markers, Order, Place, Ties};
use crate::engine::row::RowBuffer;
use crate::engine::stages::{Dependence, run_row};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::expr::{Scope, Value};
use crate::paged::{Space, Table};
use crate::plan::Stage;
use crate::time::Watermark;

/// By window: its [`Head`], and after it the three parts below.
const INDEX: TableName = TableName { name: "rank index", version: 1 };
/// By partition, how many keys have taken a new place in it since it last fired.
const CHANGED: u8 = 0;
/// By place, where its class ends and the key.
const BY_PLACE: u8 = 1;
/// By the spelling of a key, its [`Entry`].
const BY_KEY: u8 = 2;

const LEAST_DEPTH: u64 = 32;
/// It bounds the work of moving the frontier, which cannot give way.
const MOST_DEPTH: u64 = 4096;
const DEEPENING: u64 = 8;

/// Whose rows can change when a key takes an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// There is no limit, and no one sees the rank. So only missing markers need the index.
    Key,
    Partition,
    Window,
}

pub struct RankIndex {
    stages: Arc<[Stage]>,
    pub reach: Reach,
    limit: u64,
    /// That of a new window.
    depth: Option<u64>,
    table: Table,
    first: Option<Window>,
    /// The window that is open, and its head.
    window: TableKey,
    head: Head,
    is_head_changed: bool,
    place: Place,
    bytes: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
struct Head {
    /// Keys may be missing or out of place.
    is_stale: bool,
    /// Any partition may have changed since the window last fired.
    is_all_changed: bool,
    /// How many keys are kept when the frontier moves. With none, there is no frontier.
    depth: Option<u64>,
    frontier: Option<Vec<u8>>,
    keys: u64,
    undecided_keys: u64,
    /// For each column of the order, how many keys have a number in it.
    numbers: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    place: &'a [u8],
    partition_end: usize,
    is_undecided: bool,
    numbers: Columns,
}

fn put(table: &mut Table, key: &[u8], value: &impl Serialize, bytes: &mut Vec<u8>) {
    bytes.clear();
    // Plain values written to memory cannot fail.
    let _ = postcard::to_io(value, &mut *bytes);
    table.put(key, bytes);
}

impl RankIndex {
    /// `None` where it would spare nothing. Rows enter the stages `width` wide. If `is_whole`, a
    /// firing gives all rows, and otherwise those that change in a column that `is_read`.
    pub fn new(
        stages: &Arc<[Stage]>,
        width: usize,
        (is_whole, is_read): (bool, &dyn Fn(&Dependence) -> bool),
        space: &Space,
    ) -> Option<Self> {
        let (before, order, after) = Order::split(stages);
        let (order, mut on_time) = (order?, Dependence::on_time());
        if on_time.decides(&stages[..=before.len()]) {
            return None;
        }
        let projected = before.iter().rev().find_map(|stage| match stage {
            Stage::Project(columns) => Some(columns.len()),
            Stage::Filter(_) | Stage::Rank { .. } => None,
        });
        let matters =
            |mut dependence: Dependence| dependence.decides(after) || is_read(&dependence);
        let reach = if is_whole || Order::split(after).1.is_some() || matters(on_time) {
            Reach::Window
        } else if order.limit.is_some()
            || matters(Dependence::on_column(projected.unwrap_or(width)))
        {
            Reach::Partition
        } else {
            Reach::Key
        };
        let is_single = order.partition_by.is_empty();
        if order.limit.is_none()
            && (reach == Reach::Window || reach == Reach::Partition && is_single)
        {
            return None;
        }
        let limit = order.limit.unwrap_or(u64::MAX);
        let depth = Some(limit.saturating_mul(2).max(LEAST_DEPTH));
        let depth = depth.filter(|depth| is_single && *depth <= MOST_DEPTH);
        let (first, window, head, is_head_changed, place, bytes) = Default::default();
        let (stages, table) = (Arc::clone(stages), space.table());
        Some(Self {
            stages,
            reach,
            limit,
            depth,
            table,
            first,
            window,
            head,
            is_head_changed,
            place,
            bytes,
        })
    }

    /// Whether it takes little to keep up, and its leaders are few.
    pub fn is_shallow(&self) -> bool {
        self.depth.is_some()
    }

    fn key(&self, part: u8, rest: &[u8]) -> TableKey {
        self.window.clone().rest(&[part]).rest(rest)
    }

    /// Turns to a window, if it has an index. After any change it must be closed.
    pub fn open(&mut self, window: Window) -> bool {
        if self.first.is_none() {
            return false;
        }
        (self.window, self.is_head_changed) = (TableKey::default().window(window), false);
        let head = self.table.get(&self.window).and_then(|head| postcard::from_bytes(&head).ok());
        head.map(|head| self.head = head).is_some()
    }

    pub fn create(&mut self, window: Window) {
        self.window = TableKey::default().window(window);
        self.head = Head { depth: self.depth, ..Head::default() };
        self.first = Some(self.first.map_or(window, |first| first.min(window)));
        self.make_stale();
    }

    pub fn close(&mut self) {
        if std::mem::take(&mut self.is_head_changed) {
            put(&mut self.table, &self.window, &self.head, &mut self.bytes);
        }
    }

    pub fn make_stale(&mut self) {
        (self.head.is_stale, self.is_head_changed) = (true, true);
    }

    pub fn is_stale(&self) -> bool {
        self.head.is_stale
    }

    /// Whether the leaders are not all known, until each member has been placed anew.
    pub fn needs_all(&self) -> bool {
        self.head.is_stale || self.head.frontier.is_some() && self.head.keys < self.limit
    }

    pub fn begin_placing_all(&mut self) {
        let head = &mut self.head;
        if !std::mem::take(&mut head.is_stale) {
            head.depth = head.depth.map(|it| it * DEEPENING).filter(|it| *it <= MOST_DEPTH);
        }
        (head.frontier, head.is_all_changed, self.is_head_changed) = (None, true, true);
    }

    /// Puts a key where its row belongs, or nowhere. `moved` is told the spelling of each key that
    /// leaves a place. Gives how many entries it went through.
    pub fn place(
        &mut self,
        key: &[u8],
        row: Option<(&[Value], &Scope)>,
        moved: &mut dyn FnMut(&[u8]),
    ) -> usize {
        let mut place = std::mem::take(&mut self.place);
        let is_within =
            row.is_some_and(|(row, scope)| self.find_place(key, row, scope, &mut place));
        let Place { bytes, partition_end, class_end, numbers } = &place;
        let new = is_within.then(|| {
            let (is_undecided, numbers) = (place.is_undecided(), numbers.clone());
            let place = if self.reach == Reach::Key { &[] } else { bytes.as_slice() };
            Entry { place, partition_end: place.len().min(*partition_end), is_undecided, numbers }
        });
        self.replace(key, new, *class_end, moved);
        self.place = place;
        match self.head.depth {
            Some(depth) if self.head.keys >= 2 * depth => self.move_frontier(depth, moved),
            _ => 1,
        }
    }

    /// Tells whether the row has a place that is kept.
    fn find_place(&mut self, key: &[u8], row: &[Value], scope: &Scope, place: &mut Place) -> bool {
        let ((before, order, _), mut has_place) = (Order::split(&self.stages), false);
        run_row(before, row, scope, &mut |row| {
            order.iter().for_each(|order| order.place(row, scope, Markers::Undecided, place));
            has_place = true;
        });
        if !has_place {
            return false;
        }
        // To tell what a marker is takes a count of all keys' numbers.
        if place.is_undecided() && self.head.depth.take().is_some() {
            self.head.is_stale |= self.head.frontier.take().is_some();
            self.is_head_changed = true;
        }
        place.break_tie(Ties::ByKey, key);
        self.head.frontier.as_ref().is_none_or(|frontier| place.bytes <= *frontier)
    }

    fn replace(
        &mut self,
        key: &[u8],
        new: Option<Entry>,
        class_end: usize,
        moved: &mut dyn FnMut(&[u8]),
    ) {
        let by_key = self.key(BY_KEY, spelling(key));
        let stored = self.table.get(&by_key);
        let old: Option<Entry> = stored.as_deref().and_then(|it| postcard::from_bytes(it).ok());
        if let (Some(old), Some(new)) = (&old, &new)
            && (old.place, old.is_undecided, &old.numbers)
                == (new.place, new.is_undecided, &new.numbers)
        {
            return self.note_change(old, 0);
        }
        // The new one is counted first, so that a column's only number does not seem to go.
        new.iter().for_each(|new| self.count(new, 1));
        if let Some(old) = &old {
            self.count(old, -1);
            self.note_change(old, 0);
            if self.reach != Reach::Key {
                self.table.delete(&self.key(BY_PLACE, old.place));
                self.tell_moved(key, moved);
            }
        }
        match &new {
            Some(new) => {
                self.note_change(new, 1);
                put(&mut self.table, &by_key, new, &mut self.bytes);
                if self.reach != Reach::Key {
                    let by_place = self.key(BY_PLACE, new.place);
                    put(&mut self.table, &by_place, &(class_end, key), &mut self.bytes);
                }
            }
            None if stored.is_some() => self.table.delete(&by_key),
            None => {}
        }
    }

    fn tell_moved(&self, key: &[u8], moved: &mut dyn FnMut(&[u8])) {
        if !self.is_all_changed() {
            moved(spelling(key));
        }
    }

    fn count(&mut self, entry: &Entry, change: i64) {
        let head = &mut self.head;
        head.keys = head.keys.saturating_add_signed(change);
        let had_undecided = head.undecided_keys > 0;
        if entry.is_undecided {
            head.undecided_keys = head.undecided_keys.saturating_add_signed(change);
        }
        for column in entry.numbers.iter() {
            head.numbers.resize(head.numbers.len().max(column + 1), 0);
            let before = head.numbers[column];
            head.numbers[column] = before.saturating_add_signed(change);
            // The markers of every partition change their meaning.
            head.is_all_changed |= had_undecided && before.min(head.numbers[column]) == 0;
        }
        self.is_head_changed = true;
    }

    fn note_change(&mut self, entry: &Entry, arrivals: u64) {
        if self.reach == Reach::Partition && !self.head.is_all_changed {
            let key = self.key(CHANGED, entry.place.get(..entry.partition_end).unwrap_or_default());
            let before = self.table.get(&key).and_then(|it| postcard::from_bytes::<u64>(&it).ok());
            if before.is_none() || arrivals > 0 {
                let count = before.unwrap_or(0).saturating_add(arrivals);
                put(&mut self.table, &key, &count, &mut self.bytes);
            }
        }
    }

    fn move_frontier(&mut self, depth: u64, moved: &mut dyn FnMut(&[u8])) -> usize {
        let (prefix, mut behind, mut count) = (self.key(BY_PLACE, &[]), RowBuffer::default(), 0);
        let mut entries = self.table.scan(&prefix);
        while let Some((place, _, key)) = read_leader(entries.next_entry(), &prefix) {
            count += 1;
            if count == depth {
                self.head.frontier = Some(place.to_vec());
            } else if count > depth {
                behind.push_encoded(key, &[]);
            }
        }
        drop(entries);
        behind.iter().for_each(|(key, _)| self.replace(key, None, 0, moved));
        count as usize
    }

    /// The columns of the order in which some key has a number.
    pub fn numbers(&self) -> Columns {
        let mut columns = Columns::default();
        let counts = self.head.numbers.iter().enumerate();
        counts.filter(|(_, count)| **count > 0).for_each(|(column, _)| columns.add(column));
        columns
    }

    /// Whether a firing must look at the leaders of every partition, and at every row that is held.
    pub fn is_all_changed(&self) -> bool {
        self.reach == Reach::Window || self.head.is_all_changed
    }

    pub fn forget(&mut self, gone: Watermark) {
        if self.first.is_some_and(|first| gone.has_reached(first.end)) {
            self.table.delete_before(&TableKey::default().window(Window::bound(gone)));
            self.find_first();
        }
    }

    pub fn clear(&mut self, space: &Space) {
        (self.table, self.first) = (space.table(), None);
    }

    fn find_first(&mut self) {
        self.first = self.table.first_from(&[]).and_then(|(key, _)| take_window(&mut &*key));
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(INDEX, &mut self.table);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(INDEX, &mut self.table).map(|()| self.find_first())
    }
}

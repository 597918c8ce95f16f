//! The keys of large windows in the order of their first ranking, so that one which fires again
//! looks only at its *leaders*.
//!
//! With a small limit, it has just each partition's keys up to a *frontier* some way past the limit,
//! and any other key costs two looks and a compare. If too many fall behind a frontier, all are gone
//! through again and the index is made deeper, which happens at most a few times.
//!
//! It follows from the groups and has no say in results, so it does not count as state.

mod leaders;
mod placing;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::leaders::Leaders;
use crate::engine::Window;
use crate::engine::codec::Unreadable;
use crate::engine::ordered::{TableKey, take_window};
use crate::engine::ranking::{Columns, Order, Place};
use crate::engine::stages::Dependence;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::plan::Stage;
use crate::time::Watermark;

/// By window: its [`Head`], and after it the parts below.
const INDEX: TableName = TableName { name: "rank index", version: 1 };
/// By partition, how many keys have taken a new place in it since it last fired.
const CHANGED: u8 = 0;
/// By place, where its class ends and the key.
const BY_PLACE: u8 = 1;
/// By the spelling of a key, its entry.
const BY_KEY: u8 = 2;
/// By partition, its extent, while the index has a depth.
const EXTENTS: u8 = 3;

const LEAST_DEPTH: u64 = 32;
/// Partitions are often small, and gain from a frontier only if most of their keys are behind it.
const LEAST_PARTITION_DEPTH: u64 = 4;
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
    /// A partition has fewer keys before its frontier than the limit.
    is_short: bool,
    /// How many keys are kept when a frontier moves. With none, there is no frontier.
    depth: Option<u64>,
    has_frontiers: bool,
    /// How often all keys have been placed, which lifts every frontier.
    round: u64,
    undecided_keys: u64,
    /// For each column of the order, how many keys have a number in it.
    numbers: Vec<u64>,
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
        let least = if is_single { LEAST_DEPTH } else { LEAST_PARTITION_DEPTH };
        let depth = Some(limit.saturating_mul(2).max(least));
        let depth = depth.filter(|depth| *depth <= MOST_DEPTH);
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
        let order = Order::split(&self.stages).1;
        self.depth.is_some() && order.is_some_and(|order| order.partition_by.is_empty())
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
        self.head.is_stale || self.head.is_short
    }

    pub fn begin_placing_all(&mut self) {
        let head = &mut self.head;
        if !std::mem::take(&mut head.is_stale) {
            head.depth = head.depth.map(|it| it * DEEPENING).filter(|it| *it <= MOST_DEPTH);
        }
        (head.is_short, head.has_frontiers, head.round) = (false, false, head.round + 1);
        (head.is_all_changed, self.is_head_changed) = (true, true);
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

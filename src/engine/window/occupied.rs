//! The starts of the panes that some key has, from which follows which windows exist.

use std::collections::BTreeSet;

use crate::engine::Window;
use crate::engine::codec::{Unreadable, require};
use crate::engine::ordered::{TableKey, take_time};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::watermark::earliest;
use crate::paged::{Space, Table};
use crate::time::{Duration, Timestamp};

/// The last start so far, and the resident ones.
const RESIDENT: TableName = TableName { name: "resident panes", version: 1 };
/// Each start, with no value.
const PAGED: TableName = TableName { name: "panes", version: 1 };

pub struct Occupied {
    resident: BTreeSet<Timestamp>,
    paged: Table,
    last: Timestamp,
}

/// Whether an event could have been given a pane that starts there.
fn is_possible(start: Timestamp) -> bool {
    (Timestamp::MIN - Duration::MAX..=Timestamp::MAX + Duration::MAX).contains(&start)
}

impl Occupied {
    pub fn new(space: &Space) -> Self {
        Self { resident: BTreeSet::new(), paged: space.table(), last: Timestamp::MIN }
    }

    pub fn insert(&mut self, start: Timestamp) {
        self.resident.insert(start);
        self.last = self.last.max(start);
    }

    pub fn first(&self) -> Option<Timestamp> {
        self.first_from(Window::ALL_TIME.start)
    }

    fn first_from(&self, time: Timestamp) -> Option<Timestamp> {
        let paged = (!self.paged.is_blank())
            .then(|| take_time(&mut &*self.paged.first_from(&TableKey::default().time(time))?.0));
        let first = earliest(self.resident.range(time..).next().copied(), paged.flatten());
        first.filter(|start| is_possible(*start))
    }

    pub fn from(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        let mut from = time;
        std::iter::from_fn(move || {
            self.first_from(from).inspect(|it| from = *it + Duration::MILLISECOND)
        })
    }

    /// The nearest time that lies neither before nor after all starts, if there are any.
    pub fn clamp(&self, time: Timestamp) -> Option<Timestamp> {
        Some(time.min(self.last).max(self.first()?))
    }

    pub fn remove_first(&mut self, start: Timestamp) {
        self.resident.remove(&start);
        if !self.paged.is_blank() {
            self.paged.delete_before(&TableKey::default().time(start).successor());
        }
    }

    pub fn page_out(&mut self) {
        for start in std::mem::take(&mut self.resident) {
            self.paged.put_in_bulk(&TableKey::default().time(start), &[]);
        }
    }

    pub fn resident_bytes(&self) -> usize {
        self.resident.len() * 2 * size_of::<Timestamp>()
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(RESIDENT).put(&(self.last, &self.resident));
        tables.paged(PAGED, &mut self.paged);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(RESIDENT, |reader| {
            (self.last, self.resident) = reader.take()?;
            require(self.resident.iter().chain([&self.last]).all(|start| is_possible(*start)))
        })?;
        tables.paged(PAGED, &mut self.paged)
    }
}

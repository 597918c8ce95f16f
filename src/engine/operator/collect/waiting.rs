//! The rows that wait for their window to close, and can still make its top.
//!
//! With no limit they lie by window and arrival. With one, each partition and
//! [class](crate::engine::ranking::Order) has a *head*, which holds the worst of its rows, and the
//! others follow from worst to best. So a row that loses costs one look.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::codec::Unreadable;
use crate::engine::ordered::{TableKey, take_window};
use crate::engine::ranking::{Columns, Markers, Order, Place, Ranking, Ties, turn_round};
use crate::engine::row::{Row, decode_row};
use crate::engine::stages::{Dependence, run_row};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{StateSize, Window};
use crate::expr::{Scope, Value};
use crate::paged::{Space, Table};
use crate::plan::{self, Stage};

const ROWS: TableName = TableName { name: "ranked rows", version: 2 };
/// The count of rows taken, and the count and bytes of those that wait.
const TOTALS: TableName = TableName { name: "ranked totals", version: 1 };

const BYTES_PER_ROW: usize = 48;

pub struct Waiting {
    stages: Arc<[Stage]>,
    width: usize,
    /// How many rows a class keeps, if it can be told before the end that a row has lost.
    limit: Option<u64>,
    space: Space,
    rows: Table,
    first: Option<Window>,
    arrivals: u64,
    size: StateSize,
    place: Place,
    values: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
struct Entry<'a> {
    arrival: u64,
    values: &'a [u8],
    /// The rest is only in a head: the row's place within the class, turned round.
    place: &'a [u8],
    count: u64,
    /// Of all the rows that the class has met.
    numbers: Columns,
}

fn put(rows: &mut Table, key: &[u8], entry: &Entry) {
    rows.put(key, &encode(entry));
}

fn encode(entry: &Entry) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(entry.values.len() + entry.place.len() + 32);
    // Plain values written to memory cannot fail.
    let _ = postcard::to_io(entry, &mut bytes);
    bytes
}

fn entry(bytes: &[u8]) -> Option<Entry<'_>> {
    postcard::from_bytes(bytes).ok()
}

/// How far a window's rows have been read.
pub struct Reading {
    pub window: Window,
    from: TableKey,
    size: StateSize,
}

impl Reading {
    pub fn new(window: Window) -> Self {
        Self { window, from: TableKey::default().window(window), size: StateSize::default() }
    }
}

impl Waiting {
    pub fn new(step: &plan::Collect, space: &Space) -> Self {
        let (before, order, _) = Order::split(&step.stages);
        let is_timeless = |_: &Order| !Dependence::on_time().decides(&step.stages[..=before.len()]);
        let limit = order.filter(is_timeless).and_then(|order| order.limit);
        let (stages, rows) = (step.stages.as_slice().into(), space.table());
        let (first, arrivals, size, place, values) = Default::default();
        let (width, space) = (step.width, space.clone());
        Self { stages, width, limit, space, rows, first, arrivals, size, place, values }
    }

    pub fn ranking(&self) -> Ranking {
        Ranking::new(Arc::clone(&self.stages), Ties::ByArrival, &self.space)
    }

    pub fn add(&mut self, window: Window, row: &[Value], scope: &Scope) {
        self.arrivals += 1;
        let key = TableKey::default().window(window);
        let (before, order, _) = Order::split(&self.stages);
        let Some((order, limit)) = order.zip(self.limit) else {
            self.take(window, row);
            let new = Entry { arrival: self.arrivals, values: &self.values, ..Entry::default() };
            return self.rows.put_in_bulk(&key.number(self.arrivals), &encode(&new));
        };
        let mut is_kept = false;
        run_row(before, row, scope, &mut |row| {
            order.place(row, scope, Markers::Undecided, &mut self.place);
            is_kept = limit > 0;
        });
        if is_kept {
            self.place.break_tie(Ties::ByArrival, &self.arrivals.to_be_bytes());
            let (class, place) = self.place.bytes.split_at_mut(self.place.class_end);
            turn_round(place);
            let class = key.rest(class);
            self.compete(window, &class, row, limit);
        }
    }

    /// Counts the row as one that waits, and leaves it in `values`.
    fn take(&mut self, window: Window, row: &[Value]) {
        self.values.clear();
        row.iter().for_each(|value| value.write_exact(&mut self.values));
        self.size.add(1, BYTES_PER_ROW + self.values.len());
        self.first = Some(self.first.map_or(window, |first| first.min(window)));
    }

    fn compete(&mut self, window: Window, class: &TableKey, row: &[Value], limit: u64) {
        let stored = self.rows.get(class);
        let mut head = stored.as_deref().and_then(entry).unwrap_or_default();
        let has_new_numbers = head.numbers.add_all(&self.place.numbers);
        let is_worst = head.count == 0 || self.place.bytes[self.place.class_end..] < *head.place;
        if is_worst && head.count >= limit {
            if has_new_numbers {
                put(&mut self.rows, class, &head);
            }
            return;
        }
        self.take(window, row);
        let (place, rows) = (&self.place.bytes[self.place.class_end..], &mut self.rows);
        let new = Entry { arrival: self.arrivals, values: &self.values, place, ..Entry::default() };
        let mut put_below = |Entry { arrival, values, place, .. }: &Entry| {
            let entry = Entry { arrival: *arrival, values, ..Entry::default() };
            put(rows, &class.clone().rest(place), &entry);
        };
        let (count, numbers) = (limit.min(head.count + 1), std::mem::take(&mut head.numbers));
        if head.count < limit {
            let (worst, other) = if is_worst { (new, head) } else { (head, new) };
            if count > 1 {
                put_below(&other);
            }
            return put(rows, class, &Entry { count, numbers, ..worst });
        }
        self.size.remove(1, BYTES_PER_ROW + head.values.len());
        let next = (limit > 1).then(|| rows.first_from(&class.clone().rest(head.place))).flatten();
        let next = next.as_ref().and_then(|(key, bytes)| {
            Some((key, Entry { place: key.strip_prefix(&**class)?, ..entry(bytes)? }))
        });
        let mut worst = new;
        if let Some((key, next)) = next.filter(|(_, next)| next.place < place) {
            rows.delete(key);
            put(rows, &class.clone().rest(place), &Entry { place: &[], ..worst });
            worst = next;
        }
        put(rows, class, &Entry { count, numbers, ..worst });
    }

    pub fn first(&self) -> Option<Window> {
        self.first
    }

    pub fn window_from(&self, key: &[u8]) -> Option<Window> {
        take_window(&mut &*self.rows.first_from(key)?.0)
    }

    pub fn window_after(&self, window: Window) -> Option<Window> {
        self.window_from(&TableKey::default().after_window(window))
    }

    /// Pushes the window's next rows for as long as it `may_go_on`. Tells whether it has pushed all.
    pub fn read(
        &self,
        reading: &mut Reading,
        (ranking, scope): (&mut Ranking, &Scope),
        mut may_go_on: impl FnMut() -> bool,
    ) -> bool {
        let window = TableKey::default().window(reading.window);
        let mut scan = self.rows.scan(&reading.from);
        while let Some((key, bytes)) = scan.next_entry().filter(|it| it.0.starts_with(&window)) {
            if !may_go_on() {
                reading.from = TableKey::default().rest(key);
                return false;
            }
            let Some(Entry { arrival, values, numbers, .. }) = entry(bytes) else { continue };
            reading.size.add(1, BYTES_PER_ROW + values.len());
            ranking.add_numbers(&numbers);
            ranking.push(
                scope,
                &arrival.to_be_bytes(),
                &Row::from_iter(decode_row(values, self.width)),
            );
        }
        true
    }

    /// Drops the first window, which has been read to its end.
    pub fn remove(&mut self, Reading { window, size, .. }: &Reading) {
        self.rows.delete_before(&TableKey::default().after_window(*window));
        self.size.remove(size.rows as usize, size.bytes as usize);
        self.first = self.window_after(*window);
    }

    pub fn size(&self) -> StateSize {
        self.size
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(TOTALS).put(&(self.arrivals, self.size.rows, self.size.bytes));
        tables.paged(ROWS, &mut self.rows);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(TOTALS, |reader| {
            reader.take().map(|totals| (self.arrivals, self.size.rows, self.size.bytes) = totals)
        })?;
        tables.paged(ROWS, &mut self.rows)?;
        self.first = self.window_from(&[]);
        Ok(())
    }
}

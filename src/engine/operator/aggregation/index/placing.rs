//! Moves a key to its new place in an index, and keeps the frontiers near the limit.

use serde::{Deserialize, Serialize};

use super::leaders::read_leader;
use super::{BY_KEY, BY_PLACE, CHANGED, EXTENTS, RankIndex, Reach, put};
use crate::engine::keying::spelling;
use crate::engine::ranking::{Columns, Markers, Order, Place, Ties};
use crate::engine::row::RowBuffer;
use crate::engine::stages::run_row;
use crate::expr::{Scope, Value};

/// How far the index goes in one partition.
#[derive(Default, Serialize, Deserialize)]
struct Extent {
    keys: u64,
    /// With the round in which it was set.
    frontier: Option<(u64, Vec<u8>)>,
}

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    place: &'a [u8],
    partition_end: usize,
    is_undecided: bool,
    numbers: Columns,
}

impl Entry<'_> {
    fn partition(&self) -> &[u8] {
        self.place.get(..self.partition_end).unwrap_or_default()
    }
}

impl RankIndex {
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
        let partition = bytes.get(..*partition_end).unwrap_or_default();
        let depth = self.head.depth.filter(|it| is_within && self.extent(partition).keys >= 2 * it);
        let work = depth.map_or(1, |depth| self.move_frontier(partition, depth, moved));
        self.place = place;
        work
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
            self.head.is_stale |= std::mem::take(&mut self.head.has_frontiers);
            self.is_head_changed = true;
        }
        place.break_tie(Ties::ByKey, key);
        !self.head.has_frontiers
            || (self.extent(&place.bytes[..place.partition_end]).frontier)
                .is_none_or(|(_, frontier)| place.bytes <= frontier)
    }

    fn extent(&self, partition: &[u8]) -> Extent {
        let stored = self.table.get(&self.key(EXTENTS, partition));
        let extent = stored.and_then(|bytes| postcard::from_bytes(&bytes).ok());
        let Extent { keys, frontier } = extent.unwrap_or_default();
        Extent { keys, frontier: frontier.filter(|(round, _)| *round == self.head.round) }
    }

    fn put_extent(&mut self, partition: &[u8], extent: &Extent) {
        let key = self.key(EXTENTS, partition);
        match extent {
            Extent { keys: 0, frontier: None } => self.table.delete(&key),
            _ => put(&mut self.table, &key, extent, &mut self.bytes),
        }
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
        let [from, to] = [&old, &new].map(|entry| entry.as_ref().map(Entry::partition));
        if self.head.depth.is_some() && from != to {
            from.into_iter().for_each(|partition| self.count_in(partition, -1));
            to.into_iter().for_each(|partition| self.count_in(partition, 1));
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

    fn count_in(&mut self, partition: &[u8], change: i64) {
        let mut extent = self.extent(partition);
        extent.keys = extent.keys.saturating_add_signed(change);
        self.head.is_short |= extent.frontier.is_some() && extent.keys < self.limit;
        self.put_extent(partition, &extent);
    }

    fn count(&mut self, entry: &Entry, change: i64) {
        let head = &mut self.head;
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
            let key = self.key(CHANGED, entry.partition());
            let before = self.table.get(&key).and_then(|it| postcard::from_bytes::<u64>(&it).ok());
            if before.is_none() || arrivals > 0 {
                let count = before.unwrap_or(0).saturating_add(arrivals);
                put(&mut self.table, &key, &count, &mut self.bytes);
            }
        }
    }

    fn move_frontier(
        &mut self,
        partition: &[u8],
        depth: u64,
        moved: &mut dyn FnMut(&[u8]),
    ) -> usize {
        let (prefix, mut behind) = (self.key(BY_PLACE, partition), RowBuffer::default());
        let (mut entries, mut extent) = (self.table.scan(&prefix), Extent::default());
        while let Some((place, _, key)) = read_leader(entries.next_entry(), &prefix) {
            extent.keys += 1;
            if extent.keys == depth {
                extent.frontier = Some((self.head.round, [partition, place].concat()));
            } else if extent.keys > depth {
                behind.push_encoded(key, &[]);
            }
        }
        drop(entries);
        self.head.has_frontiers = true;
        self.put_extent(partition, &extent);
        behind.iter().for_each(|(key, _)| self.replace(key, None, 0, moved));
        extent.keys as usize
    }
}

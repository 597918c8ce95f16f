//! Windows that share nothing: each is a flat table, freed in one piece.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::{Contribution, Upcoming, Visitor, WindowStore, load_group};
use crate::engine::aggregate::{Accumulator, Aggregates};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::StoredKeys;
use crate::engine::keys::{KeySet, clear_for_reuse};
use crate::engine::{StateSize, Window};
use crate::time::Watermark;
use crate::unchecked::prefetch;

/// A window with this many groups is worth a checkpoint part of its own.
const GROUPS_FOR_OWN_PART: usize = 256;
/// Nearly all events go to this many of the last windows.
const LATEST_WINDOWS: usize = 3;

#[derive(Default)]
pub struct Tumbling {
    windows: BTreeMap<Window, Groups>,
    /// The emptied table of the last window to go. The next one takes it, since new memory is slow.
    spare: Groups,
    size: StateSize,
}

#[derive(Default)]
struct Groups {
    keys: KeySet,
    /// Those of key 0, then those of key 1, and so on.
    accumulators: Vec<Accumulator>,
    bytes: usize,
}

impl Groups {
    fn get(&self, number: usize, width: usize) -> &[Accumulator] {
        &self.accumulators[number * width..][..width]
    }
}

impl WindowStore for Tumbling {
    #[inline(always)]
    fn add(
        &mut self,
        aggregates: &Aggregates,
        row: &Contribution,
        gone: Watermark,
        _: &mut Vec<Window>,
    ) -> Option<Window> {
        if gone.has_reached(row.span.end) {
            return None;
        }
        // Among many windows a new one is often far ahead, and would hold a large table for one key.
        let takes_spare = self.windows.len() < LATEST_WINDOWS;
        let groups = match self.windows.get_mut(&row.span) {
            Some(groups) => groups,
            None if takes_spare => {
                self.windows.entry(row.span).or_insert(std::mem::take(&mut self.spare))
            }
            None => self.windows.entry(row.span).or_default(),
        };
        let width = aggregates.len();
        let (number, is_new) = groups.keys.insert_hashed(row.key);
        let mut growth = 0;
        if is_new {
            groups.accumulators.extend(aggregates.empty());
            growth = (KeySet::bytes_for(row.key.bytes) + super::bytes_of(groups.get(number, width)))
                as isize;
            self.size.rows += 1;
        }
        let group = &mut groups.accumulators[number * width..][..width];
        growth += aggregates.add(group, row.inputs, row.arrival);
        if growth != 0 {
            groups.bytes = groups.bytes.saturating_add_signed(growth);
            self.size.grow(growth);
        }
        Some(row.span)
    }

    fn prefetch(&self, aggregates: &Aggregates, upcoming: &Upcoming) {
        for (window, groups) in self.windows.iter().rev().take(LATEST_WINDOWS) {
            let rows = upcoming.rows.iter().filter(|row| row.span.end == window.end);
            let of_group = |number| prefetch(groups.get(number, aggregates.len()));
            groups.keys.prefetch(rows.map(|row| upcoming.key(row)), of_group);
        }
    }

    fn next_window(&self, after: Window) -> Option<Window> {
        self.windows.range((Bound::Excluded(after), Bound::Unbounded)).next().map(|entry| *entry.0)
    }

    fn visit(&mut self, aggregates: &Aggregates, window: Window, skip: usize, visit: &mut Visitor) {
        if let Some(groups) = self.windows.get(&window) {
            let _ = (skip..groups.keys.len()).try_for_each(|number| {
                visit(groups.keys.key(number), groups.get(number, aggregates.len()))
            });
        }
    }

    fn visit_key(
        &mut self,
        aggregates: &Aggregates,
        window: Window,
        key: &[u8],
        visit: &mut Visitor,
    ) {
        if let Some(groups) = self.windows.get(&window)
            && let Some(number) = groups.keys.find(key)
        {
            let _ = visit(groups.keys.key(number), groups.get(number, aggregates.len()));
        }
    }

    fn held_key(&self, window: Window, key: &[u8]) -> Option<&[u8]> {
        let keys = &self.windows.get(&window)?.keys;
        keys.find(key).map(|number| keys.key(number))
    }

    fn expire(&mut self, _: &Aggregates, gone: Watermark) {
        while let Some(first) = self.windows.first_entry()
            && gone.has_reached(first.key().end)
        {
            let mut groups = first.remove();
            self.size.remove(groups.keys.len(), std::mem::take(&mut groups.bytes));
            if self.windows.is_empty() {
                self.spare = Groups::default();
            } else {
                groups.keys.clear();
                clear_for_reuse(&mut groups.accumulators);
                self.spare = groups;
            }
        }
    }

    fn size(&self) -> StateSize {
        self.size
    }

    fn save(&self, aggregates: &Aggregates, writer: &mut Writer) {
        writer.put(&self.windows.len());
        for (window, groups) in &self.windows {
            let has_own_part = groups.keys.len() >= GROUPS_FOR_OWN_PART;
            writer.put(&(window, groups.keys.len()));
            if has_own_part {
                writer.cut();
            }
            for (number, key) in groups.keys.iter().enumerate() {
                writer.put_bytes(key);
                aggregates.save(groups.get(number, aggregates.len()), writer.buffer());
                writer.cut_if_large();
            }
            if has_own_part {
                writer.cut();
            }
        }
    }

    fn load(
        &mut self,
        aggregates: &Aggregates,
        keys: StoredKeys,
        reader: &mut Reader,
    ) -> Result<(), Unreadable> {
        for _ in 0..reader.take_count()? {
            let window = Window::load(reader)?;
            let mut groups = Groups::default();
            for _ in 0..reader.take_count()? {
                let key = keys.take(reader, |key| groups.keys.find(key).is_some())?;
                let (start, width) = (groups.accumulators.len(), aggregates.len());
                let bytes = load_group(aggregates, reader, &mut groups.accumulators)?;
                match groups.keys.insert(&key) {
                    (_, true) => groups.bytes += KeySet::bytes_for(&key) + bytes,
                    (number, false) => {
                        let loaded = groups.accumulators.split_off(start);
                        let group = &mut groups.accumulators[number * width..][..width];
                        groups.bytes =
                            groups.bytes.saturating_add_signed(aggregates.merge(group, &loaded));
                    }
                }
            }
            self.size.add(groups.keys.len(), groups.bytes);
            self.windows.insert(window, groups);
        }
        Ok(())
    }
}

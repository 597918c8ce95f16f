//! Sliding and cumulative windows, which share panes. An event is added to one pane, and a window
//! is merged from its panes when it fires.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::series::Series;
use super::{Layout, Member, Merges, WindowStore};
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::chunk::KeyColumn;
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::keying::StoredKeys;
use crate::engine::keys::{Key, KeyedSlots};
use crate::engine::{StateSize, Window};
use crate::plan::{AggregateCall, AggregateFunction};
use crate::time::{Duration, Timestamp, Watermark};

/// Up to this many slides in a window, merging its panes one by one is as quick.
const SLIDES_WORTH_FOLDING: i64 = 4;

const BYTES_PER_PANE: usize = size_of::<(Timestamp, GroupId)>();

pub struct Panes {
    layout: Layout,
    /// If windows reuse partial merges: the spacing of the cuts that those are anchored at.
    cut_every: Option<Duration>,
    series: KeyedSlots<Series>,
    /// Each key's slot, by the start of its first pane, then its age. It finds what expires, and
    /// spares a window from visiting keys whose events are all after it.
    by_first_pane: BTreeMap<(Timestamp, u64), usize>,
    /// The starts of the panes that some key has.
    occupied: BTreeSet<Timestamp>,
    /// The panes of the group that was last asked for.
    merged: Option<GroupId>,
    size: StateSize,
}

impl Panes {
    pub fn new(layout: Layout, calls: &[AggregateCall], may_retract: bool) -> Self {
        use AggregateFunction::{ApproxCountDistinct, ApproxPercentile, ArrayAgg, CountDistinct};
        // Partial merges of collections would take the square of their memory.
        let has_collection = may_retract
            || calls.iter().any(|call| {
                matches!(
                    call.function,
                    CountDistinct | ArrayAgg { .. } | ApproxCountDistinct | ApproxPercentile { .. }
                )
            });
        let cut_every = match layout {
            Layout::Sliding { size, slide, .. } if !has_collection => {
                (size.millis() / slide.millis().max(1) > SLIDES_WORTH_FOLDING).then_some(size)
            }
            _ => None,
        };
        Self {
            layout,
            cut_every,
            series: KeyedSlots::default(),
            by_first_pane: BTreeMap::new(),
            occupied: BTreeSet::new(),
            merged: None,
            size: StateSize::default(),
        }
    }

    /// The group of a key's pane, which is made if need be.
    #[inline(always)]
    fn pane(&mut self, groups: &mut Groups, slot: usize, start: Timestamp) -> GroupId {
        let (group, is_new) = self.series[slot].value.pane(groups, start);
        if is_new {
            self.note_new_pane(slot, start);
        }
        group
    }

    fn note_new_pane(&mut self, slot: usize, start: Timestamp) {
        self.size.add(1, BYTES_PER_PANE);
        self.occupied.insert(start);
        let entry = &self.series[slot];
        if entry.value.start(0) == Some(start) {
            if let Some(former) = entry.value.start(1) {
                self.by_first_pane.remove(&(former, entry.born));
            }
            self.by_first_pane.insert((start, entry.born), slot);
        }
    }

    /// The pane in which to keep events of `pane`, if one of their windows is left. Cumulative
    /// windows cannot tell apart the panes of those that are gone, so these join the next.
    #[inline(always)]
    fn home_of(&self, pane: Window, gone: Watermark) -> Option<Window> {
        if !gone.has_reached(pane.end) {
            return Some(pane);
        }
        let window = self.layout.first_window(pane, gone)?;
        Some(match self.layout {
            Layout::Cumulative { .. } => self.layout.pane_at(window.end - Duration::MILLISECOND),
            _ => pane,
        })
    }

    /// Removes the first pane of each key that has one at `start`, and merges it into `home`.
    fn vacate(&mut self, groups: &mut Groups, start: Timestamp, home: Option<Window>) {
        while let Some(first) = self.by_first_pane.first_entry()
            && first.key().0 == start
        {
            let slot = first.remove();
            let entry = &mut self.series[slot];
            let Some(pane) = entry.value.pop_first(groups) else { continue };
            self.size.remove(1, BYTES_PER_PANE);
            if let Some(next) = entry.value.start(0) {
                self.by_first_pane.insert((next, entry.born), slot);
            }
            if let Some(home) = home {
                let into = self.pane(groups, slot, home.start);
                groups.merge(into, pane);
            } else if entry.value.panes().is_empty() {
                self.series.remove(slot);
            }
            groups.close(&[pane]);
        }
    }

    fn drop_merged(&mut self, groups: &mut Groups) {
        if let Some(merged) = self.merged.take() {
            groups.close(&[merged]);
        }
    }
}

impl WindowStore for Panes {
    #[inline(always)]
    fn enter(
        &mut self,
        groups: &mut Groups,
        key: Key,
        span: Window,
        gone: Watermark,
        _: &mut Merges,
    ) -> Option<(Window, GroupId)> {
        let home = self.home_of(span, gone)?;
        let slot = self.series.find_or_add(key);
        Some((home, self.pane(groups, slot, home.start)))
    }

    fn prefetch(&self, keys: &KeyColumn, rows: Range<usize>) {
        for slot in self.series.prefetch(rows.map(|row| keys.get(row))) {
            self.series[slot].value.prefetch_latest();
        }
    }

    fn next_window(&self, after: Window) -> Option<Window> {
        let (first, last) = (*self.occupied.first()?, *self.occupied.last()?);
        let from = self.layout.earliest_start(after.end.clamp(first, last));
        self.occupied.range(from..).find_map(|&start| {
            self.layout.first_window(self.layout.pane_at(start), Watermark::At(after.end))
        })
    }

    fn members(&self, window: Window, into: &mut Vec<Member>) {
        into.extend(self.by_first_pane.range(..(window.end, 0)).map(|(_, slot)| *slot));
    }

    fn member(&self, _: Window, key: &[u8]) -> Option<Member> {
        self.series.find(Key::new(key))
    }

    fn key(&self, _: Window, member: Member) -> &[u8] {
        &self.series[member].key
    }

    fn group(&mut self, groups: &mut Groups, window: Window, member: Member) -> Option<GroupId> {
        self.drop_merged(groups);
        let series = &mut self.series[member].value;
        let panes = series.within(window);
        if panes.len() <= 1 {
            return series.panes().range(panes).next().map(|(_, only)| *only);
        }
        let merged = *self.merged.insert(groups.open());
        match self.cut_every {
            Some(every) => series.merge_across(groups, panes, window.end.floor(every), merged),
            None => series.merge(groups, panes, merged),
        }
        Some(merged)
    }

    fn expire(&mut self, groups: &mut Groups, gone: Watermark) {
        self.drop_merged(groups);
        while let Some(&start) = self.occupied.first() {
            let pane = self.layout.pane_at(start);
            let home = self.home_of(pane, gone);
            if home == Some(pane) {
                break;
            }
            self.occupied.pop_first();
            self.vacate(groups, start, home);
        }
    }

    fn size(&self) -> StateSize {
        StateSize { bytes: self.size.bytes + self.series.bytes() as u64, ..self.size }
    }

    fn save(&self, groups: &Groups, writer: &mut Writer) {
        let slots = self.series.by_age();
        writer.put(&slots.len());
        for slot in slots {
            writer.put_bytes(&slot.key);
            writer.put(&slot.value.panes().len());
            for (start, pane) in slot.value.panes() {
                writer.put(start);
                groups.save(*pane, writer);
            }
            writer.cut_if_large();
        }
    }

    fn load(
        &mut self,
        groups: &mut Groups,
        keys: StoredKeys,
        reader: &mut Reader,
    ) -> Result<(), Unreadable> {
        for _ in 0..reader.take_count()? {
            let key = keys.take(reader, |key| self.series.find(Key::new(key)).is_some())?;
            let slot = self.series.find_or_add(Key::new(&key));
            for _ in 0..reader.take_count()? {
                let start: Timestamp = reader.take()?;
                let possible = Timestamp::MIN - Duration::MAX..=Timestamp::MAX + Duration::MAX;
                require(possible.contains(&start) && self.layout.pane_at(start).start == start)?;
                let (pane, loaded) = (self.pane(groups, slot, start), groups.load(reader)?);
                groups.absorb(pane, loaded);
            }
        }
        Ok(())
    }
}

//! Sliding and cumulative windows, which share panes. An event is added to one pane, and a window
//! is merged from its panes when it fires.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use super::series::Series;
use super::{Contribution, Layout, Upcoming, Visitor, WindowStore, bytes_of, load_group};
use crate::engine::aggregate::{Accumulator, Aggregates};
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::keying::StoredKeys;
use crate::engine::keys::{Key, KeyedSlots};
use crate::engine::{StateSize, Window};
use crate::plan::{AggregateCall, AggregateFunction};
use crate::time::{Duration, Timestamp, Watermark};

/// Up to this many slides in a window, merging its panes one by one is as quick.
const SLIDES_WORTH_FOLDING: i64 = 4;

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
    scratch: Vec<Accumulator>,
    size: StateSize,
}

impl Panes {
    pub fn new(layout: Layout, calls: &[AggregateCall]) -> Self {
        use AggregateFunction::{ApproxCountDistinct, ApproxPercentile, ArrayAgg, CountDistinct};
        // Partial merges of collections would take the square of their memory.
        let has_collection = calls.iter().any(|call| {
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
            scratch: Vec::new(),
            size: StateSize::default(),
        }
    }

    /// Applies `change` to a key's pane, making the pane if need be.
    #[inline(always)]
    fn change_pane(
        &mut self,
        aggregates: &Aggregates,
        slot: usize,
        start: Timestamp,
        change: impl FnOnce(&mut [Accumulator]) -> isize,
    ) {
        let entry = &mut self.series[slot];
        let (pane, is_new) = entry.value.pane_mut(aggregates, start);
        if is_new {
            self.size.add(1, bytes_of(pane) + size_of::<Timestamp>());
        }
        self.size.grow(change(pane));
        if is_new {
            self.note_new_pane(slot, start);
        }
    }

    fn note_new_pane(&mut self, slot: usize, start: Timestamp) {
        self.occupied.insert(start);
        let entry = &self.series[slot];
        if let [first, later @ ..] = entry.value.starts()
            && *first == start
        {
            if let Some(&former) = later.first() {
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
    fn vacate(&mut self, aggregates: &Aggregates, start: Timestamp, home: Option<Window>) {
        let mut pane = std::mem::take(&mut self.scratch);
        while let Some(first) = self.by_first_pane.first_entry()
            && first.key().0 == start
        {
            let slot = first.remove();
            let entry = &mut self.series[slot];
            entry.value.pop_first(aggregates, &mut pane);
            self.size.remove(1, bytes_of(&pane) + size_of::<Timestamp>());
            if let Some(&next) = entry.value.starts().first() {
                self.by_first_pane.insert((next, entry.born), slot);
            }
            if let Some(home) = home {
                self.change_pane(aggregates, slot, home.start, |into| {
                    aggregates.merge(into, &pane)
                });
            } else if entry.value.starts().is_empty() {
                self.series.remove(slot);
            }
        }
        self.scratch = pane;
    }
}

/// Merges one key's panes of a window, to be visited.
struct Merger<'a> {
    aggregates: &'a Aggregates,
    window: Window,
    cut_every: Option<Duration>,
    merged: &'a mut Vec<Accumulator>,
}

impl Merger<'_> {
    /// `None` if the key has no pane in the window.
    fn merge(&mut self, series: &mut Series) -> Option<&[Accumulator]> {
        let panes = Some(series.within(self.window)).filter(|panes| !panes.is_empty())?;
        self.merged.clear();
        self.merged.extend(self.aggregates.empty());
        match self.cut_every {
            Some(every) if panes.len() > 1 => {
                series.merge_across(
                    self.aggregates,
                    panes,
                    self.window.end.floor(every),
                    self.merged,
                );
            }
            _ => series.merge(self.aggregates, panes, self.merged),
        }
        Some(self.merged)
    }
}

impl WindowStore for Panes {
    #[inline(always)]
    fn add(
        &mut self,
        aggregates: &Aggregates,
        row: &Contribution,
        gone: Watermark,
        _: &mut Vec<Window>,
    ) -> Option<Window> {
        let home = self.home_of(row.span, gone)?;
        let slot = self.series.find_or_add(row.key);
        self.change_pane(aggregates, slot, home.start, |pane| {
            aggregates.add(pane, row.inputs, row.arrival)
        });
        Some(home)
    }

    fn prefetch(&self, aggregates: &Aggregates, upcoming: &Upcoming) {
        for slot in self.series.prefetch(upcoming.keys()) {
            self.series[slot].value.prefetch_latest(aggregates.len());
        }
    }

    fn next_window(&self, after: Window) -> Option<Window> {
        let (first, last) = (*self.occupied.first()?, *self.occupied.last()?);
        let from = self.layout.earliest_start(after.end.clamp(first, last));
        self.occupied.range(from..).find_map(|&start| {
            self.layout.first_window(self.layout.pane_at(start), Watermark::At(after.end))
        })
    }

    fn visit(&mut self, aggregates: &Aggregates, window: Window, skip: usize, visit: &mut Visitor) {
        let mut merger =
            Merger { aggregates, window, cut_every: self.cut_every, merged: &mut self.scratch };
        let mut to_skip = skip;
        let _ = self.by_first_pane.range(..(window.end, 0)).try_for_each(|(_, &slot)| {
            let entry = &mut self.series[slot];
            if to_skip > 0 {
                to_skip -= usize::from(!entry.value.within(window).is_empty());
            } else if let Some(merged) = merger.merge(&mut entry.value) {
                return visit(&entry.key, merged);
            }
            ControlFlow::Continue(())
        });
    }

    fn visit_key(
        &mut self,
        aggregates: &Aggregates,
        window: Window,
        key: &[u8],
        visit: &mut Visitor,
    ) {
        let mut merger =
            Merger { aggregates, window, cut_every: self.cut_every, merged: &mut self.scratch };
        if let Some(slot) = self.series.find(Key::new(key))
            && let Some(merged) = merger.merge(&mut self.series[slot].value)
        {
            let _ = visit(&self.series[slot].key, merged);
        }
    }

    fn held_key(&self, _: Window, key: &[u8]) -> Option<&[u8]> {
        self.series.held(key)
    }

    fn expire(&mut self, aggregates: &Aggregates, gone: Watermark) {
        while let Some(&start) = self.occupied.first() {
            let pane = self.layout.pane_at(start);
            let home = self.home_of(pane, gone);
            if home == Some(pane) {
                break;
            }
            self.occupied.pop_first();
            self.vacate(aggregates, start, home);
        }
    }

    fn size(&self) -> StateSize {
        StateSize { bytes: self.size.bytes + self.series.bytes() as u64, ..self.size }
    }

    fn save(&self, aggregates: &Aggregates, writer: &mut Writer) {
        let slots = self.series.by_age();
        writer.put(&slots.len());
        for slot in slots {
            writer.put_bytes(&slot.key);
            writer.put(&slot.value.starts().len());
            for (start, pane) in slot.value.panes(aggregates.len()) {
                writer.put(&start);
                aggregates.save(pane, writer.buffer());
            }
            writer.cut_if_large();
        }
    }

    fn load(
        &mut self,
        aggregates: &Aggregates,
        keys: StoredKeys,
        reader: &mut Reader,
    ) -> Result<(), Unreadable> {
        let mut stored = Vec::new();
        for _ in 0..reader.take_count()? {
            let key = keys.take(reader, |key| self.series.held(key).is_some())?;
            let slot = self.series.find_or_add(Key::new(&key));
            for _ in 0..reader.take_count()? {
                let start: Timestamp = reader.take()?;
                let possible = Timestamp::MIN - Duration::MAX..=Timestamp::MAX + Duration::MAX;
                require(possible.contains(&start) && self.layout.pane_at(start).start == start)?;
                stored.clear();
                load_group(aggregates, reader, &mut stored)?;
                self.change_pane(aggregates, slot, start, |pane| aggregates.merge(pane, &stored));
            }
        }
        Ok(())
    }
}

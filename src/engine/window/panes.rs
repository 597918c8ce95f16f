//! Sliding and cumulative windows, which share panes. An event is added to one pane, and a window
//! is merged from its panes when it fires.

use std::collections::BTreeMap;
use std::ops::Range;

use super::distinct::DistinctValues;
use super::occupied::Occupied;
use super::series::Series;
use super::{
    BATCH_BYTES, BATCH_MEMBERS, Layout, Member, Merges, PAGE_OUT_COST, SessionIndex, Walk,
    WindowStore,
};
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::chunk::KeyColumn;
use crate::engine::codec::Unreadable;
use crate::engine::keys::Key;
use crate::engine::operator::Flow;
use crate::engine::ordered::{TableKey, take_number, take_time};
use crate::engine::slots::{PagedSlots, Slot};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{StateSize, Window};
use crate::paged::{Space, Table};
use crate::plan::{AggregateCall, AggregateFunction};
use crate::time::{Duration, Timestamp, Watermark};

/// By [`Turn`]: each key that is paged out.
const TURNS: TableName = TableName { name: "turns", version: 1 };

/// Up to this many slides in a window, merging its panes one by one is as quick.
const SLIDES_WORTH_FOLDING: i64 = 4;

const BYTES_PER_PANE: usize = size_of::<(Timestamp, GroupId)>();

/// The start of a key's first pane, and when the key was born. That order finds what expires, and
/// spares a window from visiting keys whose events are all after it.
type Turn = (Timestamp, u64);
const FIRST_TURN: Turn = (Window::ALL_TIME.start, 0);

fn turn_key((start, born): Turn) -> TableKey {
    TableKey::default().time(start).number(born)
}

fn take_turn(mut key: &[u8]) -> Option<Turn> {
    Some((take_time(&mut key)?, take_number(&mut key)?))
}

fn turn_of(slot: &Slot<Series>) -> Turn {
    (slot.value.first_start().unwrap_or(FIRST_TURN.0), slot.born)
}

pub struct Panes {
    layout: Layout,
    /// If windows reuse partial merges: the spacing of the cuts that those are anchored at.
    cut_every: Option<Duration>,
    series: PagedSlots<Series>,
    /// Each resident key's slot.
    turns: BTreeMap<Turn, usize>,
    paged_turns: Table,
    occupied: Occupied,
    distinct: Option<DistinctValues>,
    /// The panes of the group that was last asked for.
    merged: Option<GroupId>,
    size: StateSize,
}

impl Panes {
    pub fn new(layout: Layout, calls: &[AggregateCall], may_retract: bool, space: &Space) -> Self {
        use AggregateFunction::{ApproxCountDistinct, ApproxPercentile, ArrayAgg, CountDistinct};
        // Partial merges of collections would take the square of their memory.
        let has_collection = calls.iter().any(|call| {
            matches!(call.function, ArrayAgg { .. } | ApproxCountDistinct | ApproxPercentile { .. })
                || (call.function == CountDistinct && may_retract)
        });
        let counts = |call: &usize| calls[*call].function == CountDistinct && !may_retract;
        let counting = Vec::from_iter((0..calls.len()).filter(counts));
        let cut_every = match layout {
            Layout::Sliding { size, slide, .. } if !has_collection => {
                (size.millis() / slide.millis().max(1) > SLIDES_WORTH_FOLDING).then_some(size)
            }
            _ => None,
        };
        Self {
            layout,
            cut_every,
            series: PagedSlots::new(space),
            turns: BTreeMap::new(),
            paged_turns: space.table(),
            occupied: Occupied::new(space),
            distinct: (!counting.is_empty()).then(|| DistinctValues::new(counting, space)),
            merged: None,
            size: StateSize::default(),
        }
    }

    #[inline(always)]
    fn slot_of(&mut self, groups: &mut Groups, key: Key) -> Option<usize> {
        self.series.find(key).or_else(|| self.page_in(groups, key.bytes))
    }

    fn page_in(&mut self, groups: &mut Groups, key: &[u8]) -> Option<usize> {
        let slot = self.series.page_in(groups, key)?;
        self.paged_turns.delete(&turn_key(turn_of(&self.series[slot])));
        self.note_resident(slot);
        Some(slot)
    }

    fn note_resident(&mut self, slot: usize) {
        let panes = self.series[slot].value.panes.len();
        self.size.add(panes, panes * BYTES_PER_PANE);
        self.turns.insert(turn_of(&self.series[slot]), slot);
    }

    /// Pages in a batch of the keys whose turns these are. Gives the first turn that may be left.
    fn page_in_turns(&mut self, groups: &mut Groups, turns: Range<Turn>) -> Turn {
        let (mut from, paged_before) = (turns.start, self.series.paged_size().bytes);
        for count in 0.. {
            let first =
                self.series.has_paged().then(|| self.paged_turns.first_from(&turn_key(from)));
            let Some((entry, key)) = first.flatten() else { break };
            let Some(turn) = take_turn(&entry).filter(|turn| *turn < turns.end) else { break };
            if count == BATCH_MEMBERS || paged_before - self.series.paged_size().bytes > BATCH_BYTES
            {
                return turn;
            } else if self.page_in(groups, &key).is_none() {
                self.paged_turns.delete(&entry);
            }
            from = turn;
        }
        turns.end
    }

    /// The group of a key's pane, which is made if need be.
    #[inline(always)]
    fn pane(&mut self, groups: &mut Groups, slot: usize, start: Timestamp) -> GroupId {
        self.series.before_change(groups, slot);
        let series = &mut self.series[slot].value;
        if self.distinct.is_some() {
            series.distinct.get_or_insert_default().note_change(start);
        }
        let found = series.change(groups, start);
        found.unwrap_or_else(|| self.add_pane(groups, slot, start))
    }

    fn add_pane(&mut self, groups: &mut Groups, slot: usize, start: Timestamp) -> GroupId {
        self.size.add(1, BYTES_PER_PANE);
        self.occupied.insert(start);
        let entry = &mut self.series[slot];
        let former = entry.value.first_start();
        if former.is_none_or(|former| start < former) {
            former.into_iter().for_each(|former| _ = self.turns.remove(&(former, entry.born)));
            self.turns.insert((start, entry.born), slot);
        }
        entry.value.add(groups, start)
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
    fn vacate(
        &mut self,
        groups: &mut Groups,
        start: Timestamp,
        home: Option<Window>,
        budget: &mut isize,
    ) -> Flow {
        let end = (start + Duration::MILLISECOND, 0);
        loop {
            self.make_room(groups);
            let left = self.page_in_turns(groups, FIRST_TURN..end);
            while let Some(first) = self.turns.first_entry()
                && *first.key() < end
            {
                let slot = first.remove();
                self.vacate_first(groups, slot, home);
                *budget -= 1;
            }
            if left == end {
                return Flow::Done;
            } else if *budget <= 0 {
                return Flow::Paused;
            }
        }
    }

    fn vacate_first(&mut self, groups: &mut Groups, slot: usize, home: Option<Window>) {
        self.series.before_change(groups, slot);
        let entry = &mut self.series[slot];
        let Some(pane) = entry.value.pop_first(groups) else { return };
        self.size.remove(1, BYTES_PER_PANE);
        if let Some(next) = entry.value.first_start() {
            self.turns.insert((next, entry.born), slot);
        }
        if let Some(home) = home {
            let into = self.pane(groups, slot, home.start);
            return groups.absorb(into, pane);
        } else if entry.value.panes.is_empty() {
            self.series.remove(slot);
        }
        groups.close(&[pane]);
    }

    fn bytes_of_values(&self, size: fn(&SessionIndex<()>) -> StateSize) -> StateSize {
        StateSize { rows: 0, bytes: self.distinct.as_ref().map_or(0, |it| size(&it.spans).bytes) }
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
        let slot = self.slot_of(groups, key).unwrap_or_else(|| self.series.add(key));
        Some((home, self.pane(groups, slot, home.start)))
    }

    fn prefetch(&self, keys: &KeyColumn, rows: Range<usize>) {
        for slot in self.series.prefetch(rows.map(|row| keys.get(row))) {
            self.series[slot].value.prefetch_latest();
        }
    }

    fn next_window(&self, after: Window) -> Option<Window> {
        let from = self.layout.earliest_start(self.occupied.clamp(after.end)?);
        self.occupied.from(from).find_map(|start| {
            self.layout.first_window(self.layout.pane_at(start), Watermark::At(after.end))
        })
    }

    fn members(
        &mut self,
        groups: &mut Groups,
        window: Window,
        walk: &mut Walk,
        into: &mut Vec<Member>,
    ) {
        self.make_room(groups);
        let (from, end) = (take_turn(&walk.next).unwrap_or(FIRST_TURN), (window.end, 0));
        let left = self.page_in_turns(groups, from..end);
        let mut resident = self.turns.range(from..left);
        into.extend(resident.by_ref().take(BATCH_MEMBERS).map(|(_, slot)| *slot));
        let next = resident.next().map_or(left, |(turn, _)| *turn);
        walk.go_on_at((next < end).then(|| turn_key(next)).as_deref());
    }

    fn member(&mut self, groups: &mut Groups, _: Window, key: &[u8]) -> Option<Member> {
        self.slot_of(groups, Key::new(key))
    }

    fn key(&self, _: Window, member: Member) -> &[u8] {
        &self.series[member].key
    }

    fn group(&mut self, groups: &mut Groups, window: Window, member: Member) -> Option<GroupId> {
        self.drop_merged(groups);
        self.series.before_change(groups, member);
        let Slot { born, value: series, .. } = &mut self.series[member];
        let mut panes = series.panes.range(window.start..window.end).map(|(_, pane)| *pane);
        let (first, second) = (panes.next(), panes.next());
        drop(panes);
        match (first, second, self.distinct.as_mut().zip(series.distinct.as_deref_mut())) {
            (None, ..) | (_, None, None) => return first,
            (.., Some((values, counts))) => {
                values.take_in((counts, *born), &mut series.panes, &self.layout, groups)
            }
            (.., None) => {}
        }
        let merged = *self.merged.insert(groups.open());
        match self.cut_every {
            Some(every) => series.merge_across(groups, window, window.end.floor(every), merged),
            None => _ = series.merge(groups, window.start..window.end, merged),
        }
        if let Some((values, counts)) = self.distinct.as_ref().zip(series.distinct.as_deref_mut()) {
            values.give(counts, window.end, groups, merged);
        }
        Some(merged)
    }

    fn expire(&mut self, groups: &mut Groups, gone: Watermark, budget: &mut isize) -> Flow {
        self.drop_merged(groups);
        while let Some(start) = self.occupied.first() {
            let pane = self.layout.pane_at(start);
            let home = self.home_of(pane, gone);
            if home == Some(pane) {
                break;
            } else if *budget <= 0 || self.vacate(groups, start, home, budget) == Flow::Paused {
                return Flow::Paused;
            }
            self.occupied.remove_first(start);
        }
        // The last window of all leaves nothing to wake for.
        let gone = if self.occupied.first().is_none() { Watermark::End } else { gone };
        self.distinct.as_mut().map_or(Flow::Done, |values| values.expire(gone, budget))
    }

    fn page_out(&mut self, groups: &mut Groups) {
        self.drop_merged(groups);
        self.occupied.page_out();
        self.distinct.iter_mut().for_each(DistinctValues::page_out);
        for (turn, slot) in std::mem::take(&mut self.turns) {
            self.paged_turns.put_in_bulk(&turn_key(turn), &self.series[slot].key);
        }
        self.series.page_out(groups, |_| {});
        self.size = StateSize::default();
    }

    fn page_out_some(&mut self, groups: &mut Groups, budget: &mut isize) -> Flow {
        while *budget > 0 {
            let Some(slot) = self.series.next_to_page_out() else {
                self.occupied.page_out();
                return self
                    .distinct
                    .as_mut()
                    .map_or(Flow::Done, |it| it.spans.page_out_some(&mut (), budget));
            };
            let (turn, panes) = (turn_of(&self.series[slot]), self.series[slot].value.panes.len());
            self.turns.remove(&turn);
            self.paged_turns.put_in_bulk(&turn_key(turn), &self.series[slot].key);
            self.size.remove(panes, panes * BYTES_PER_PANE);
            self.series.page_out_one(groups, slot);
            *budget -= PAGE_OUT_COST + panes.cast_signed();
        }
        Flow::Paused
    }

    fn resident_size(&self) -> StateSize {
        let turns = self.turns.len() * 2 * size_of::<(Turn, usize)>();
        let bytes = self.series.resident_bytes() + turns + self.occupied.resident_bytes();
        self.size
            + StateSize { rows: 0, bytes: bytes as u64 }
            + self.bytes_of_values(SessionIndex::resident_size)
    }

    fn paged_size(&self) -> StateSize {
        self.series.paged_size() + self.bytes_of_values(SessionIndex::paged_size)
    }

    fn begin_save(&mut self, _: &mut Groups, tables: &mut OwnSaver) {
        self.occupied.save(tables);
        self.distinct.iter_mut().for_each(|values| values.spans.begin_save(tables));
        tables.paged(TURNS, &mut self.paged_turns);
        self.series.begin_save(tables);
    }

    fn go_on_saving(&mut self, groups: &Groups, tables: &mut OwnSaver, budget: &mut isize) -> Flow {
        match self.distinct.as_mut().map(|it| it.spans.go_on_saving(&(), tables, budget, |()| {})) {
            Some(Flow::Paused) => Flow::Paused,
            _ => self.series.go_on_saving(groups, tables, budget, |_| {}),
        }
    }

    fn load(&mut self, groups: &mut Groups, tables: &mut Loader) -> Result<(), Unreadable> {
        self.occupied.load(tables)?;
        self.distinct.iter_mut().try_for_each(|values| values.spans.load(&mut (), tables))?;
        tables.paged(TURNS, &mut self.paged_turns)?;
        self.series.load(groups, tables)?;
        self.series.in_use().into_iter().for_each(|slot| self.note_resident(slot));
        Ok(())
    }
}

//! All that is held of one key. It is found with one lookup, and pages out as a whole.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::key_time::KeyTime;
use crate::engine::slots::Pageable;
use crate::engine::{StateSize, Window};
use crate::time::{ClockTime, Timestamp};

/// A key mostly has one open pane, and a second while its watermark trails.
const PANES_IN_PLACE: usize = 2;

pub struct KeyState {
    pub time: KeyTime,
    /// Panes, sessions or whole windows, in the order of their spans.
    pub panes: SmallVec<[Pane; PANES_IN_PLACE]>,
    /// Nothing closes or goes while the watermark is below this. It may be too early.
    pub calm_until: Timestamp,
    pub heard: ClockTime,
    pub extras: Option<Box<Extras>>,
    /// Equal to the operator's while a row of this key may not yet be added to its group.
    pub epoch: u32,
    /// For each [`Wait`](super::waits::Wait), whether the key is in its queue.
    pub is_queued: [bool; 2],
    /// Whether it has a turn at the end of the micro-batch.
    pub is_listed: bool,
    /// Whether a closed window may be stale.
    pub has_late: bool,
}

#[derive(Clone, Copy)]
pub struct Pane {
    pub span: Window,
    pub group: GroupId,
    /// Its open windows are already due to give early rows.
    pub is_touched: bool,
}

/// What most keys never have.
#[derive(Default)]
pub struct Extras {
    /// In the order of their windows.
    pub given: Vec<Given>,
    row_bytes: usize,
    /// By their starts, the totals of whole blocks of panes. They are not saved.
    pub totals: Vec<(Timestamp, GroupId)>,
}

/// A window whose row may change after it is given.
#[derive(Serialize, Deserialize)]
pub struct Given {
    pub window: Window,
    pub next: NextRow,
    /// It has taken a row since it was last given.
    pub is_stale: bool,
    /// What the reader holds.
    row: Option<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NextRow {
    Early,
    OnTime,
    Late,
}

impl Default for KeyState {
    fn default() -> Self {
        Self {
            time: KeyTime::default(),
            panes: SmallVec::new(),
            calm_until: Window::ALL_TIME.end,
            heard: ClockTime(Timestamp::MIN),
            extras: None,
            epoch: 0,
            is_queued: [false; 2],
            is_listed: false,
            has_late: false,
        }
    }
}

impl KeyState {
    #[inline(always)]
    pub fn given(&self) -> &[Given] {
        self.extras.as_ref().map_or(&[], |extras| &extras.given)
    }

    pub fn given_mut(&mut self) -> &mut [Given] {
        self.extras.as_mut().map_or(&mut [], |extras| &mut extras.given)
    }

    #[inline(always)]
    pub fn find_given(&self, window: Window) -> Result<usize, usize> {
        self.given().binary_search_by_key(&window, |given| given.window)
    }

    /// Those that end in `(after, up_to]`.
    pub fn given_ending(&self, after: Timestamp, up_to: Timestamp) -> Range<usize> {
        let past = |time| self.given().partition_point(|given| given.window.end <= time);
        past(after)..past(up_to.max(after))
    }

    /// Makes the window's entry if it has none. Its next row is then at least of that kind.
    pub fn note_given(&mut self, window: Window, next: NextRow) -> usize {
        let at = self.find_given(window).unwrap_or_else(|at| {
            let given = Given { window, next, is_stale: false, row: None };
            self.extras.get_or_insert_default().given.insert(at, given);
            at
        });
        let given = &mut self.given_mut()[at];
        given.next = given.next.max(next);
        at
    }

    /// Gives the row that the reader held before.
    pub fn replace_row(&mut self, at: usize, row: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let (extras, bytes) = (self.extras.as_mut()?, row.as_ref().map_or(0, Vec::len));
        let old = std::mem::replace(&mut extras.given[at].row, row);
        extras.row_bytes = extras.row_bytes + bytes - old.as_ref().map_or(0, Vec::len);
        old
    }

    /// Drops those among the entries whose windows pass the test.
    pub fn drop_given(&mut self, among: Range<usize>, goes: impl Fn(&KeyTime, Window) -> bool) {
        let Some(extras) = &mut self.extras else { return };
        for given in extras.given.extract_if(among, |given| goes(&self.time, given.window)) {
            extras.row_bytes -= given.row.map_or(0, |row| row.len());
        }
        self.extras.take_if(|extras| extras.given.is_empty() && extras.totals.is_empty());
    }

    /// Drops the totals of the blocks that start within these times.
    pub fn drop_totals(&mut self, starts: Range<Timestamp>, groups: &mut Groups) {
        let Some(Extras { totals, .. }) = self.extras.as_deref_mut() else { return };
        let from = |time| totals.partition_point(|(start, _)| *start < time);
        let dropped = from(starts.start)..from(starts.end);
        totals.drain(dropped).for_each(|(_, total)| groups.close(&[total]));
    }

    /// No event will come to close a window before its first stretch, so a backfill finds that closed.
    pub fn reach_back(&mut self, time: Timestamp) {
        let held = self.panes.first().map_or(Timestamp::MAX, |pane| pane.span.end);
        let first = self.time.stretches.first_mut().filter(|first| first.since < held);
        first.into_iter().for_each(|first| first.since = first.since.min(time));
    }

    /// Brings it up to its watermark, unless that gives something. `is_watched` if each rise does.
    #[inline(always)]
    pub fn rises_calmly(&mut self, is_watched: bool) -> bool {
        match self.time.stretches.as_mut_slice() {
            [only] if only.closed == only.watermark => {}
            [only] if only.watermark < self.calm_until && !(is_watched || self.has_late) => {
                only.closed = only.watermark;
            }
            _ => return false,
        }
        true
    }

    pub fn earliest(&self) -> Timestamp {
        self.panes.first().map_or(Timestamp::MAX, |pane| pane.span.start)
    }

    /// Without its slot, and without what its groups hold.
    #[inline(always)]
    pub fn size(&self) -> StateSize {
        let panes = self.panes.len();
        let spilled = if panes > PANES_IN_PLACE { panes * size_of::<Pane>() } else { 0 };
        let extras = self.extras.as_ref().map_or(0, |extras| {
            size_of::<Extras>() + size_of_val(extras.given.as_slice()) + extras.row_bytes
        });
        StateSize { rows: panes as u64, bytes: (spilled + extras + self.time.heap_bytes()) as u64 }
    }

    /// Reads all but the groups, which come last.
    pub fn read_outline(reader: &mut Reader) -> Result<Self, Unreadable> {
        let time = KeyTime::read(reader)?;
        let (heard, is_queued, is_listed, has_late) = reader.take()?;
        let (given, count): (Vec<Given>, usize) = reader.take()?;
        let pane = |span| Pane { span, group: GroupId::default(), is_touched: false };
        let panes: SmallVec<_> =
            (0..count).map(|_| Window::load(reader).map(pane)).collect::<Result<_, _>>()?;
        require(panes.is_sorted_by_key(|pane: &Pane| pane.span))?;
        require(given.is_sorted_by_key(|given| given.window))?;
        let row_bytes = given.iter().flat_map(|given| &given.row).map(Vec::len).sum();
        let extras =
            (!given.is_empty()).then(|| Box::new(Extras { given, row_bytes, totals: Vec::new() }));
        let calm_until = Window::ALL_TIME.start;
        Ok(Self {
            time,
            panes,
            calm_until,
            heard,
            extras,
            epoch: 0,
            is_queued,
            is_listed,
            has_late,
        })
    }

    /// Drops its groups for good.
    pub fn discard(mut self, groups: &mut Groups) {
        self.panes.drain(..).for_each(|pane| groups.close(&[pane.group]));
        self.release(groups);
    }
}

impl Pageable for KeyState {
    type Pool = Groups;

    fn write(&self, groups: &Groups, writer: &mut Writer) {
        self.time.write(writer);
        writer.put(&(self.heard, self.is_queued, self.is_listed, self.has_late));
        writer.put(&(self.given(), self.panes.len()));
        self.panes.iter().for_each(|pane| writer.put(&pane.span));
        self.panes.iter().for_each(|pane| groups.save(pane.group, writer));
    }

    fn read(groups: &mut Groups, reader: &mut Reader) -> Result<Self, Unreadable> {
        let mut state = Self::read_outline(reader)?;
        for pane in &mut state.panes {
            pane.group = groups.load(reader)?;
        }
        Ok(state)
    }

    fn release(mut self, groups: &mut Groups) {
        self.drop_totals(Window::ALL_TIME.start..Window::ALL_TIME.end, groups);
        self.panes.iter().for_each(|pane| groups.release(&[pane.group]));
    }

    fn rows(&self) -> usize {
        self.panes.len()
    }
}

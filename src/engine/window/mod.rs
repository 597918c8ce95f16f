//! Which group each window and key has. One store for each way that windows overlap.

mod calendar;
mod closing;
mod distinct;
mod folds;
mod layout;
mod long_timeline;
mod occupied;
mod paned_rows;
mod panes;
mod running;
mod series;
mod session;
mod session_index;
mod shelf;
mod soonest;
mod timeline;
mod tumbling;
mod turns;
mod whole;
mod zones;

use std::ops::Range;

pub use layout::{Layout, PaneFinder};
pub use paned_rows::PanedRows;
pub use panes::Panes;
pub use running::Running;
pub use session::Sessions;
pub use session_index::SessionIndex;
pub use tumbling::Tumbling;
pub use zones::ZoneLayouts;

use super::aggregate::{GroupId, Groups};
use super::chunk::KeyColumn;
use super::codec::{Reader, Unreadable, require};
use super::keys::Key;
use super::operator::{Flow, Goes};
use super::state::{Loader, OwnSaver};
use super::{StateSize, Window};
use crate::paged::Space;
use crate::time::{Duration, Timestamp, Watermark};

impl Window {
    /// The one window of a running aggregate. Only a drain reaches its end.
    pub(super) const ALL_TIME: Self =
        Self { start: Timestamp::from_millis(i64::MIN), end: Timestamp::from_millis(i64::MAX) };

    /// As a result shows it.
    pub(super) fn shown(self) -> Option<Self> {
        (self != Self::ALL_TIME).then_some(self)
    }

    /// Sorts after every window that `watermark` has closed, and before all others.
    pub(super) fn bound(watermark: Watermark) -> Self {
        let Self { start: first, end: last } = Self::ALL_TIME;
        let end = match watermark {
            Watermark::Unknown => first,
            Watermark::At(time) => time,
            Watermark::End => last,
        };
        Self { start: last, end }
    }

    /// Reads a window, refusing one that no event could have been given.
    pub(super) fn load(reader: &mut Reader) -> Result<Self, Unreadable> {
        let window: Self = reader.take()?;
        let reach = Duration::MAX + Duration::MAX;
        let is_possible = Timestamp::MIN - reach <= window.start
            && window.start < window.end
            && window.end <= Timestamp::MAX + reach;
        require(is_possible || window == Self::ALL_TIME).map(|()| window)
    }
}

/// What a row's entering did to the sessions that it met.
#[derive(Default)]
pub struct Merges {
    /// Those that a larger one has replaced.
    pub windows: Vec<Window>,
    /// The groups that the row's own must absorb.
    pub groups: Vec<GroupId>,
}

/// Members that have left a store.
#[derive(Default)]
pub struct Closed {
    pub windows: Vec<Window>,
    pub keys: KeyColumn,
    pub groups: Vec<GroupId>,
}

/// A key's place in a store. It is good until the store is next asked for a batch of members, takes
/// a row, pages out or expires something.
pub type Member = usize;

/// A batch pages in no more members than this, and stops once they take that many bytes.
const BATCH_MEMBERS: usize = if cfg!(test) { 3 } else { 512 };
const BATCH_BYTES: u64 = 1 << 20;
/// The memory of this many rows is asked for at once.
pub const ROWS_PER_PREFETCH: usize = 64;
/// How much of the budget it takes to page out one group.
const PAGE_OUT_COST: isize = 8;

/// How far a visit to a window's members has come. It is good until a row enters or something expires.
#[derive(Clone, Debug, Default)]
pub struct Walk {
    /// The store's own mark of the next member. It is empty at the start.
    next: Vec<u8>,
    is_in_any_order: bool,
    /// Whether the watermark has just closed the window.
    pub is_closing: bool,
    pub is_done: bool,
}

impl Walk {
    /// Its order may depend on the size of memory, which can spare a search for each member.
    pub fn in_any_order() -> Self {
        Self { is_in_any_order: true, ..Self::default() }
    }

    fn go_on_at(&mut self, next: Option<&[u8]>) {
        self.is_done = next.is_none();
        next.unwrap_or_default().clone_into(&mut self.next);
    }
}

/// A window exists while some key has an event in it. In each method, `gone` has reached the end
/// of every window that takes no more events.
pub trait WindowStore: Send + 'static {
    /// Whether what [`Self::group`] gives is good for as long as its member is.
    const KEEPS_GROUPS: bool = false;

    /// `span` is the row's pane, its window, or the session that it would be alone. Gives the span
    /// that it ends up in and its group there, or `None` if it is late.
    fn enter(
        &mut self,
        groups: &mut Groups,
        key: Key,
        span: Window,
        gone: Watermark,
        merges: &mut Merges,
    ) -> Option<(Window, GroupId)>;

    /// As [`Self::enter`] of each row in turn, where none is late. Appends each row with its group.
    #[inline]
    fn enter_all(
        &mut self,
        groups: &mut Groups,
        keys: &KeyColumn,
        rows: &PanedRows,
        entered: &mut Vec<(u32, GroupId)>,
    ) {
        let (merges, end) = (&mut Merges::default(), rows.rows().end);
        for (row, place) in rows.rows().zip(&rows.places) {
            if (row - rows.first).is_multiple_of(ROWS_PER_PREFETCH) {
                self.prefetch(keys, row..end.min(row + ROWS_PER_PREFETCH));
            }
            let pane = rows.panes[usize::from(*place)];
            if let Some((_, group)) =
                self.enter(groups, keys.get(row), pane, Watermark::Unknown, merges)
            {
                entered.push((row as u32, group));
            }
        }
    }

    /// Takes out the next few windows that end after `passed` and by `watermark`, if they are many
    /// and small. Their members come in the order of [`Self::members`]. The caller closes the groups.
    fn take_closed(&mut self, _: &Groups, _passed: Watermark, _: Watermark, _: &mut Closed) {}

    /// Asks for the memory that these rows will need, so that the waits for it overlap.
    fn prefetch(&self, keys: &KeyColumn, rows: Range<usize>);

    /// The first window that sorts after `after`.
    fn next_window(&self, after: Window) -> Option<Window>;

    /// Appends the window's next members, in an order that a replay repeats with any size of memory.
    fn members(
        &mut self,
        groups: &mut Groups,
        window: Window,
        walk: &mut Walk,
        into: &mut Vec<Member>,
    );

    fn member(&mut self, groups: &mut Groups, window: Window, key: &[u8]) -> Option<Member>;

    /// A member's key as it is spelled there.
    fn key(&self, window: Window, member: Member) -> &[u8];

    /// The group with all the member's rows in the window, if it has any. It is good until the next call.
    fn group(&mut self, groups: &mut Groups, window: Window, member: Member) -> Option<GroupId>;

    /// Drops a member for good, in a store that can.
    fn remove(&mut self, _: &mut Groups, _: Member) {}

    /// As [`Operator::drop_groups`](super::operator::Operator::drop_groups).
    fn drop_keys(&mut self, _: &mut Groups, _: Goes, _: &Space) -> bool {
        false
    }

    /// Drops what only windows that are gone held, as far as the budget goes.
    fn expire(&mut self, groups: &mut Groups, gone: Watermark, budget: &mut isize) -> Flow;

    /// Moves every group to the store's tables.
    fn page_out(&mut self, groups: &mut Groups);

    /// Pages out as far as the budget goes. Groups that are used between two calls may stay.
    fn page_out_some(&mut self, groups: &mut Groups, budget: &mut isize) -> Flow;

    /// Pages out if memory is short.
    #[inline]
    fn make_room(&mut self, groups: &mut Groups) {
        if groups.is_too_much_with(self.resident_size().bytes) {
            self.page_out(groups);
        }
    }

    /// Without what the groups hold.
    fn resident_size(&self) -> StateSize;

    /// Of the groups that are not resident.
    fn paged_size(&self) -> StateSize;

    /// What is saved is the store as it is now, whatever it takes before the save is done.
    fn begin_save(&mut self, groups: &mut Groups, tables: &mut OwnSaver);

    fn go_on_saving(&mut self, groups: &Groups, tables: &mut OwnSaver, budget: &mut isize) -> Flow;

    fn save(&mut self, groups: &mut Groups, tables: &mut OwnSaver) {
        self.begin_save(groups, tables);
        let _ = self.go_on_saving(groups, tables, &mut { isize::MAX });
    }

    fn load(&mut self, groups: &mut Groups, tables: &mut Loader) -> Result<(), Unreadable>;
}

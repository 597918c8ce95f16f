//! Which group each window and key has. One store for each way that windows overlap.

mod calendar;
mod closing;
mod layout;
mod panes;
mod queue;
mod series;
mod session;
mod session_index;
mod tumbling;

use std::ops::Range;

pub use layout::{Layout, PaneFinder};
pub use panes::Panes;
pub use session::Sessions;
pub use session_index::SessionIndex;
pub use tumbling::Tumbling;

use super::aggregate::{GroupId, Groups};
use super::chunk::KeyColumn;
use super::codec::{Reader, Unreadable, Writer, require};
use super::keying::StoredKeys;
use super::keys::Key;
use super::{StateSize, Window};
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

/// A key's place in a store. It is good until a row enters or something expires.
pub type Member = usize;

/// A window exists while some key has an event in it. In each method, `gone` has reached the end
/// of every window that takes no more events.
pub trait WindowStore: Send + 'static {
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

    /// Asks for the memory that these rows will need, so that the waits for it overlap.
    fn prefetch(&self, keys: &KeyColumn, rows: Range<usize>);

    /// The first window that sorts after `after`.
    fn next_window(&self, after: Window) -> Option<Window>;

    /// Appends the window's members, in an order that a replay repeats.
    fn members(&self, window: Window, into: &mut Vec<Member>);

    fn member(&self, window: Window, key: &[u8]) -> Option<Member>;

    /// A member's key as it is spelled there.
    fn key(&self, window: Window, member: Member) -> &[u8];

    /// The group with all the member's rows in the window, if it has any. It is good until the next call.
    fn group(&mut self, groups: &mut Groups, window: Window, member: Member) -> Option<GroupId>;

    /// Drops what only windows that are gone held.
    fn expire(&mut self, groups: &mut Groups, gone: Watermark);

    /// Without what the groups hold.
    fn size(&self) -> StateSize;

    fn save(&self, groups: &Groups, writer: &mut Writer);

    fn load(
        &mut self,
        groups: &mut Groups,
        keys: StoredKeys,
        reader: &mut Reader,
    ) -> Result<(), Unreadable>;
}

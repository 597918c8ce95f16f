//! The aggregates of each window and key. One store for each way that windows overlap.

mod calendar;
mod closing;
mod layout;
mod panes;
mod queue;
mod series;
mod session;
mod session_index;
mod tumbling;

use std::ops::{ControlFlow, Range};

pub use layout::{Layout, PaneFinder};
pub use panes::Panes;
pub use session::Sessions;
pub use session_index::SessionIndex;
pub use tumbling::Tumbling;

use super::aggregate::{Accumulator, Aggregates, Arrival, Inputs};
use super::codec::{Reader, Unreadable, Writer, require};
use super::key_index::KeyHash;
use super::keying::StoredKeys;
use super::keys::Key;
use super::{StateSize, Window};
use crate::expr::{Scope, Value};
use crate::time::{Duration, Timestamp, Watermark};

impl Window {
    /// The one window of a running aggregate. Only a drain reaches its end.
    pub(super) const ALL_TIME: Self =
        Self { start: Timestamp::from_millis(i64::MIN), end: Timestamp::from_millis(i64::MAX) };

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

/// One row, ready to be added.
pub struct Contribution<'a, 'row> {
    pub key: Key<'a>,
    pub inputs: &'a Inputs<'row>,
    pub arrival: Arrival,
    /// Its pane, its window, or the session that it would be alone.
    pub span: Window,
}

/// Rows that are about to be added, none of them late.
#[derive(Default)]
pub struct Upcoming {
    pub packed_keys: Vec<u8>,
    pub rows: Vec<UpcomingRow>,
}

pub struct UpcomingRow {
    /// Where its values begin among those of all rows.
    pub values: usize,
    pub key: Range<usize>,
    pub hash: KeyHash,
    pub arrival: Arrival,
    pub span: Window,
}

impl Upcoming {
    #[inline(always)]
    pub fn key(&self, row: &UpcomingRow) -> Key<'_> {
        Key { bytes: self.packed_keys.get(row.key.clone()).unwrap_or_default(), hash: row.hash }
    }

    fn keys(&self) -> impl Iterator<Item = Key<'_>> + Clone {
        self.rows.iter().map(|row| self.key(row))
    }
}

/// Gets a group's key and accumulators.
pub type Visitor<'a> = dyn FnMut(&[u8], &[Accumulator]) -> ControlFlow<()> + 'a;

/// A window exists while some key has an event in it. In each method, `gone` has reached the end
/// of every window that takes no more events.
pub trait WindowStore: Send {
    /// Gives the span that the row ended up in, or `None` if it is late. Sessions that it merged
    /// into a larger one are pushed to `replaced`.
    fn add(
        &mut self,
        aggregates: &Aggregates,
        row: &Contribution,
        gone: Watermark,
        replaced: &mut Vec<Window>,
    ) -> Option<Window>;

    /// Asks for the memory of the groups that these rows will be added to.
    fn prefetch(&self, aggregates: &Aggregates, upcoming: &Upcoming);

    /// Whether it matters to a row of this key that all which is due has closed before it.
    fn needs_exact_watermark(&self, _key: Key) -> bool {
        false
    }

    /// Adds the rows up to the first that has a bad value or must go alone, and gives their number.
    fn add_all(
        &mut self,
        aggregates: &Aggregates,
        upcoming: &Upcoming,
        values: &[Value],
        scope: &Scope,
        gone: Watermark,
    ) -> usize {
        self.prefetch(aggregates, upcoming);
        let (mut inputs, mut replaced) = (Inputs::default(), Vec::new());
        for (position, row) in upcoming.rows.iter().enumerate() {
            if aggregates.inputs(&values[row.values..], scope, &mut inputs).is_err()
                || self.needs_exact_watermark(upcoming.key(row))
            {
                return position;
            }
            let (key, arrival, span) = (upcoming.key(row), row.arrival, row.span);
            self.add(
                aggregates,
                &Contribution { key, inputs: &inputs, arrival, span },
                gone,
                &mut replaced,
            );
            replaced.clear();
        }
        upcoming.rows.len()
    }

    /// The first window that sorts after `after`.
    fn next_window(&self, after: Window) -> Option<Window>;

    /// Visits the window's groups after the first `skip`, in an order that a replay repeats.
    fn visit(&mut self, aggregates: &Aggregates, window: Window, skip: usize, visit: &mut Visitor);

    /// Visits one group, if it exists.
    fn visit_key(
        &mut self,
        aggregates: &Aggregates,
        window: Window,
        key: &[u8],
        visit: &mut Visitor,
    );

    /// The key as that window's group spells it.
    fn held_key(&self, window: Window, key: &[u8]) -> Option<&[u8]>;

    /// Drops what only windows that are gone held.
    fn expire(&mut self, aggregates: &Aggregates, gone: Watermark);

    /// The session of `key` that holds `time`.
    fn session_at(&self, _key: &[u8], _time: Timestamp) -> Option<Window> {
        None
    }

    fn size(&self) -> StateSize;

    fn save(&self, aggregates: &Aggregates, writer: &mut Writer);

    fn load(
        &mut self,
        aggregates: &Aggregates,
        keys: StoredKeys,
        reader: &mut Reader,
    ) -> Result<(), Unreadable>;
}

/// The memory of a group's accumulators.
pub fn bytes_of(group: &[Accumulator]) -> usize {
    size_of_val(group) + group.iter().map(Accumulator::heap_bytes).sum::<usize>()
}

/// Appends one stored group to `into`, and gives its memory.
pub fn load_group(
    aggregates: &Aggregates,
    reader: &mut Reader,
    into: &mut Vec<Accumulator>,
) -> Result<usize, Unreadable> {
    let start = into.len();
    aggregates.load(reader.buffer(), into).ok_or(Unreadable)?;
    Ok(bytes_of(&into[start..]))
}

//! Excludes the events whose values were already counted, and forgets those as the watermark passes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::lodged::Lodged;
use super::preparing::keys_of;
use super::residence::PlainSessions;
use super::timetable::Timetable;
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::agenda::rows_worth;
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::keying::{append_key, identity};
use crate::engine::keys::Key;
use crate::engine::ordered::{TableKey, take_time};
use crate::engine::round::{Lateness, Outcome};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::watermark::earliest;
use crate::engine::window::{Layout, PaneFinder};
use crate::engine::{Stamp, StateSize, Window};
use crate::expr::Expr;
use crate::paged::{Space, Table};
use crate::plan::{self, DedupeHold, Gap, Held, WindowColumns};
use crate::time::{Duration, Timestamp, Watermark};

/// The identities that are remembered, with no value.
const SEEN: TableName = TableName { name: "seen", version: 1 };
/// By the watermark at which it may be forgotten and the identity: nothing, or the time and group
/// by which to find the event's session, which may have grown since.
const MEMORIES: TableName = TableName { name: "memories", version: 1 };
const TOTALS: TableName = TableName { name: "totals", version: 1 };

/// Its time, and what two tables add to an entry.
const BYTES_PER_MEMORY: usize = 40;

/// The prepared columns. The values of `keys` follow, and then those of a session's key.
const OWN_SESSION: WindowColumns = WindowColumns { start: 0, end: 1 };
const FIRST_KEY: usize = 2;

pub struct Dedupe {
    keys: Vec<Expr>,
    time: usize,
    within: Duration,
    holder: Holder,
    lateness: Duration,
    /// It forms the sessions of the step that reads it once more, and so needs to ask that nothing.
    sessions: PlainSessions<()>,
    seen: Table,
    memories: Timetable<Timestamp>,
    lodged: Lodged,
    totals: Totals,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    arrivals: u64,
    size: StateSize,
    forgotten: Option<Forgotten>,
}

/// What a shorter horizon let go before this one took over.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Forgotten {
    /// The latest time of an event whose values may be forgotten.
    pub up_to: Timestamp,
    /// The writes up to here were judged without regard to that, and a replay must do the same.
    pub heeded_after: Stamp,
}

/// What holds an event after this step, and so keeps its values in memory.
enum Holder {
    Nothing,
    ForEver,
    OwnWindow,
    Panes(PaneFinder),
    Sessions(Gap, Vec<Expr>),
}

fn bytes_of(key: &[u8], session: &[u8]) -> usize {
    BYTES_PER_MEMORY + 2 * key.len() + session.len()
}

impl Dedupe {
    pub fn new(step: plan::Dedupe, hold: DedupeHold, space: &Space) -> Self {
        let holder = match hold.held {
            Held::Never => Holder::Nothing,
            Held::ForEver => Holder::ForEver,
            Held::InOwnWindow => Holder::OwnWindow,
            Held::InWindows { windows, keys } => match Layout::of(&windows) {
                Ok(layout) => Holder::Panes(PaneFinder::new(layout)),
                Err(gap) => Holder::Sessions(gap, keys),
            },
        };
        Self {
            keys: step.keys,
            time: step.time,
            within: step.within,
            holder,
            lateness: hold.lateness,
            sessions: PlainSessions::new(space),
            seen: space.table(),
            memories: Timetable::new(space),
            lodged: Lodged::new(space),
            totals: Totals::default(),
        }
    }

    /// For an identity that it has not seen. `session` is its event's group and time.
    pub fn remember(&mut self, key: &[u8], until: Timestamp, session: Option<(&[u8], Timestamp)>) {
        let session = session.map(|(group, time)| TableKey::default().time(time).rest(group));
        let session = session.as_deref().unwrap_or_default();
        self.totals.size.add(1, bytes_of(key, session));
        self.seen.put(key, &[]);
        self.memories.put(until, key, session);
    }

    /// Gives the end of the session that `span` makes or joins, unless that is gone.
    pub fn enter_session(
        &mut self,
        group: &[u8],
        span: Window,
        gone: Watermark,
    ) -> Option<Timestamp> {
        let (key, replaced) = (Key::new(group), &mut Vec::new());
        let entered = self.sessions.index.enter(&mut (), key, span, gone, replaced, |(), ()| {});
        entered.map(|(session, ())| session.end)
    }

    pub fn assume(&mut self, forgotten: Forgotten) {
        self.totals.forgotten = Some(forgotten);
    }

    /// Forgets the memories that are due, but for those whose sessions have grown.
    fn forget(&mut self, context: &mut Context) {
        let watermark = context.risen();
        self.memories.take_while(|until, key, session| {
            if !watermark.has_reached(until) || context.must_pause() {
                return false;
            }
            *context.budget -= rows_worth(key.len() + session.len());
            let mut group = session;
            let held = take_time(&mut group).and_then(|time| {
                self.sessions.make_room();
                let index = &mut self.sessions.index;
                let slot = index.slot_of(&mut (), Key::new(group))?;
                let (held, ()) = index.in_slot(&mut (), slot, time)?;
                (!watermark.has_reached(held.end + self.lateness)).then(|| (index.born(slot), time))
            });
            match held {
                Some(place) => self.lodged.put(place, key, session),
                None => {
                    self.seen.delete(key);
                    self.totals.size.remove(1, bytes_of(key, session));
                }
            }
            true
        });
    }

    /// Gives the earliest timer that the row has set, or why it goes no further.
    fn take(
        &mut self,
        input: &Prepared,
        row: usize,
        (watermark, stamp): (Watermark, Stamp),
    ) -> Result<Option<Timestamp>, Outcome> {
        let chunk = &input.chunk;
        let Some(time) = chunk.instant(OWN_SESSION.start, row) else { return Ok(None) };
        let (time, mut values) = (time.timestamp(), chunk.values(row).skip(FIRST_KEY));
        let nulls = values.by_ref().take(self.keys.len()).filter(|value| value.is_null()).count();
        let key = Some(identity(input.keys.bytes(row))).filter(|_| nulls == 0);
        if key.is_some_and(|key| self.seen.get(key).is_some()) {
            return Err(Outcome::Duplicate);
        }
        let beyond_within = time + self.within + Duration::MILLISECOND;
        let is_forgotten = |it: Forgotten| time <= it.up_to && stamp > it.heeded_after;
        let is_past = key.is_some()
            && (watermark.has_reached(beyond_within)
                || self.totals.forgotten.is_some_and(is_forgotten));
        let mut session = None;
        let last_end = match &mut self.holder {
            Holder::Nothing if is_past => return Err(Outcome::HeldBack(Lateness::MayBeRepeat)),
            Holder::Nothing => Some(beyond_within),
            Holder::ForEver => Some(Window::ALL_TIME.end),
            Holder::OwnWindow => Some(time + Duration::MILLISECOND),
            Holder::Panes(finder) => finder.find(time).map(|(_, last_end)| last_end),
            Holder::Sessions(_, parts) => {
                let (mut group, gone) = (Vec::new(), watermark - self.lateness);
                append_key(parts, values, &mut group);
                let Some(span) = chunk.window(OWN_SESSION, row) else { return Ok(None) };
                // It could join a session that began after that of its first copy was gone.
                if is_past
                    && gone.has_reached(span.end)
                    && self.sessions.index.at(&mut (), &group, time).is_none()
                {
                    return Err(Outcome::HeldBack(Lateness::Closed));
                }
                self.enter_session(session.insert(group), span, gone)
            }
        };
        // An event that no window takes is not remembered.
        let gone_at =
            last_end.map(|end| end + self.lateness).filter(|at| !watermark.has_reached(*at));
        if let (Some(gone_at), Some(key)) = (gone_at, key) {
            let session = session.as_ref().map(|group| (group.as_slice(), time));
            self.remember(key, gone_at.max(beyond_within), session);
        }
        Ok(gone_at)
    }
}

impl Operator for Dedupe {
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        let mut values = work.columns(&self.keys, chunk)?;
        let keys = keys_of(&self.keys, &values, chunk.len());
        let mut bounds = [chunk.column(self.time), chunk.column(self.time)];
        if let Holder::Sessions(gap, parts) = &self.holder {
            values.extend(work.columns(parts, chunk)?);
            bounds[OWN_SESSION.end] = work.session_ends(gap, self.time, chunk)?;
        }
        Ok(Prepared { chunk: chunk.with_columns(bounds.into_iter().chain(values).collect()), keys })
    }

    fn apply(
        &mut self,
        _: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let stamp = Stamp { time: context.times.appended, place: context.times.place };
        for row in rows.clone() {
            self.totals.arrivals = self.totals.arrivals.wrapping_add(1);
            let moment = input.chunk.moment(row);
            match self.take(input, row, (context.watermark_at(moment), stamp)) {
                Ok(Some(timer)) if context.comes_sooner(timer) => return row + 1,
                Ok(_) => {}
                Err(outcome) => context.fates.note(moment, outcome),
            }
        }
        rows.end
    }

    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        let session = self.sessions.index.next_window(Window::bound(Watermark::Unknown));
        earliest(session.map(|session| session.end + self.lateness), self.memories.first())
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        let watermark = context.risen();
        while !context.is_spent() {
            self.sessions.make_room();
            if self.lodged.release(&mut self.memories, context) {
                continue;
            } else if let Some((session, born, ())) =
                self.sessions.index.pop_reached(&mut (), watermark - self.lateness)
            {
                self.lodged.note_gone(born, session);
                *context.budget -= 1;
            } else if self.memories.first().is_some_and(|until| watermark.has_reached(until)) {
                self.forget(context);
            } else {
                return Flow::Done;
            }
        }
        Flow::Paused
    }

    fn holds_too_much(&mut self) -> bool {
        self.sessions.is_too_much()
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        self.sessions.page_out_some(budget)
    }

    fn page_out(&mut self) {
        self.sessions.page_out();
    }

    fn size(&self) -> StateSize {
        self.totals.size + self.sessions.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(TOTALS).put(&self.totals);
        tables.paged(SEEN, &mut self.seen);
        self.lodged.save(tables);
        self.memories.save(MEMORIES, tables);
        self.sessions.save(self.totals.arrivals, tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(TOTALS, |reader| reader.take().map(|totals| self.totals = totals))?;
        tables.paged(SEEN, &mut self.seen)?;
        self.lodged.load(tables)?;
        self.memories.load(MEMORIES, tables)?;
        self.sessions.load(self.totals.arrivals, tables)
    }
}

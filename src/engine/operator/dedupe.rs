//! Excludes the events whose values were already counted, and forgets those as the watermark passes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::preparing::keys_of;
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::keying::{StoredKeys, append_key, identity};
use crate::engine::keys::Key;
use crate::engine::round::{Lateness, Outcome};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::watermark::earliest;
use crate::engine::window::{Layout, PaneFinder, SessionIndex};
use crate::engine::{StateSize, Window};
use crate::expr::Expr;
use crate::paged::Space;
use crate::plan::{DedupeHold, Gap, Held, WindowColumns};
use crate::time::{Duration, Timestamp, Watermark};

const MEMORIES: TableName = TableName { name: "memories", version: 1 };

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
    sessions: SessionIndex<()>,
    seen: foldhash::HashSet<Arc<[u8]>>,
    /// By the watermark at which each may be forgotten, then by arrival.
    memories: BTreeMap<(Timestamp, u64), Memory>,
    arrivals: u64,
    size: StateSize,
}

/// What holds an event after this step, and so keeps its values in memory.
enum Holder {
    Nothing,
    ForEver,
    OwnWindow,
    Panes(PaneFinder),
    Sessions(Gap, Vec<Expr>),
}

struct Memory {
    key: Arc<[u8]>,
    /// The group and time by which to find the event's session, which may have grown since.
    session: Option<Box<(Vec<u8>, Timestamp)>>,
}

impl Memory {
    fn bytes(&self) -> usize {
        let session = self.session.as_deref().map_or(0, |held| size_of_val(held) + held.0.len());
        2 * size_of::<((Timestamp, u64), Self)>() + self.key.len() + session
    }
}

impl Dedupe {
    pub fn new(
        keys: Vec<Expr>,
        time: usize,
        within: Duration,
        hold: DedupeHold,
        space: &Space,
    ) -> Self {
        let holder = match hold.held {
            Held::Never => Holder::Nothing,
            Held::ForEver => Holder::ForEver,
            Held::InOwnWindow => Holder::OwnWindow,
            Held::InWindows { windows, keys } => match Layout::of(&windows) {
                Ok(layout) => Holder::Panes(PaneFinder::new(layout)),
                Err(gap) => Holder::Sessions(gap, keys),
            },
        };
        let (lateness, (seen, memories, size)) = (hold.lateness, Default::default());
        let sessions = SessionIndex::new(space);
        Self { keys, time, within, holder, lateness, sessions, seen, memories, arrivals: 0, size }
    }

    fn remember(&mut self, until: Timestamp, memory: Memory) {
        self.arrivals += 1;
        self.size.add(1, memory.bytes());
        self.seen.insert(Arc::clone(&memory.key));
        self.memories.insert((until, self.arrivals), memory);
    }

    fn session_gone_at(&mut self, group: &[u8], time: Timestamp) -> Option<Timestamp> {
        self.sessions.at(&mut (), group, time).map(|(session, ())| session.end + self.lateness)
    }

    /// Gives the earliest timer that the row has set, or why it goes no further.
    fn take(
        &mut self,
        input: &Prepared,
        row: usize,
        watermark: Watermark,
    ) -> Result<Option<Timestamp>, Outcome> {
        let chunk = &input.chunk;
        let Some(time) = chunk.instant(OWN_SESSION.start, row) else { return Ok(None) };
        let (time, mut values) = (time.timestamp(), chunk.values(row).skip(FIRST_KEY));
        let nulls = values.by_ref().take(self.keys.len()).filter(|value| value.is_null()).count();
        let key = Some(identity(input.keys.bytes(row))).filter(|_| nulls == 0);
        if key.is_some_and(|key| self.seen.contains(key)) {
            return Err(Outcome::Duplicate);
        }
        let beyond_within = time + self.within + Duration::MILLISECOND;
        let is_past = key.is_some() && watermark.has_reached(beyond_within);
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
                    && self.sessions.at(&mut (), &group, time).is_none()
                {
                    return Err(Outcome::HeldBack(Lateness::Closed));
                }
                let entered = self.sessions.enter(
                    &mut (),
                    Key::new(&group),
                    span,
                    gone,
                    &mut Vec::new(),
                    |(), ()| {},
                );
                let end = entered.map(|(session, ())| session.end);
                session = Some(Box::new((group, time)));
                end
            }
        };
        // An event that no window takes is not remembered.
        let gone_at =
            last_end.map(|end| end + self.lateness).filter(|at| !watermark.has_reached(*at));
        if let (Some(gone_at), Some(key)) = (gone_at, key) {
            self.remember(gone_at.max(beyond_within), Memory { key: key.into(), session });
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
        for row in rows.clone() {
            let moment = input.chunk.moment(row);
            match self.take(input, row, context.watermark_at(moment)) {
                Ok(Some(timer)) if context.comes_sooner(timer) => return row + 1,
                Ok(_) => {}
                Err(outcome) => context.fates.note(moment, outcome),
            }
        }
        rows.end
    }

    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        let session = self.sessions.next_window(Window::bound(Watermark::Unknown));
        let memory = self.memories.keys().next().map(|(until, _)| *until);
        earliest(session.map(|session| session.end + self.lateness), memory)
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        let watermark = context.risen();
        while !context.must_pause() {
            if self.sessions.pop_reached(&mut (), watermark - self.lateness).is_some() {
                continue;
            }
            let first = self.memories.first_entry().filter(|it| watermark.has_reached(it.key().0));
            let Some(memory) = first.map(|first| first.remove()) else { return Flow::Done };
            self.size.remove(1, memory.bytes());
            match memory.session.as_deref().and_then(|(key, time)| self.session_gone_at(key, *time))
            {
                Some(gone_at) => self.remember(gone_at, memory),
                None => drop(self.seen.remove(&memory.key)),
            }
        }
        Flow::Paused
    }

    fn size(&self) -> StateSize {
        self.size + StateSize { rows: 0, ..self.sessions.resident_size() }
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        self.sessions.save(&(), tables, |()| {});
        let writer = tables.table(MEMORIES);
        writer.put(&self.memories.len());
        for ((until, _), Memory { key, session }) in &self.memories {
            writer.put_bytes(key);
            writer.put(&(until, session.as_deref()));
            writer.cut_if_large();
        }
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        let (own, grouped) = match &self.holder {
            Holder::Sessions(_, parts) => (self.keys.clone(), parts.clone()),
            _ => (self.keys.clone(), Vec::new()),
        };
        let [own, grouped] = [&own, &grouped].map(|parts| StoredKeys { parts, keeps_apart: false });
        self.sessions.load(&mut (), tables)?;
        tables.table(MEMORIES, |reader| {
            for _ in 0..reader.take_count()? {
                let key = identity(&own.restore(reader.take_bytes()?)).into();
                let (until, session): (_, Option<(&[u8], _)>) = reader.take()?;
                let session =
                    session.map(|(group, at)| Box::new((grouped.restore(group).into(), at)));
                self.remember(until, Memory { key, session });
            }
            Ok(())
        })
    }
}

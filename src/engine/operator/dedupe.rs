//! Drops rows whose values were already counted, and forgets those as the watermark passes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Lateness, Next, Operator, Outcome};
use crate::engine::StateSize;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::{StoredKeys, encode_key, identity};
use crate::engine::row::time_in;
use crate::expr::{BadValue, Expr, Value};
use crate::time::{Duration, Timestamp, Watermark};

pub struct Dedupe {
    keys: Vec<Expr>,
    time: usize,
    within: Duration,
    seen: foldhash::HashSet<Arc<[u8]>>,
    /// By the watermark at which each may be forgotten, then by arrival.
    memories: BTreeMap<(Timestamp, u64), Memory>,
    arrivals: u64,
    watermark: Watermark,
    key: Vec<u8>,
    size: StateSize,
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
    pub fn new(keys: Vec<Expr>, time: usize, within: Duration) -> Self {
        Self {
            keys,
            time,
            within,
            seen: foldhash::HashSet::default(),
            memories: BTreeMap::new(),
            arrivals: 0,
            watermark: Watermark::Unknown,
            key: Vec::new(),
            size: StateSize::default(),
        }
    }

    /// Whether an earlier copy of the row that was just tried would be remembered for its windows.
    fn is_held_by_windows(&self, time: Timestamp, next: &Next) -> bool {
        let hold = &*next.context.hold;
        hold.until.is_some_and(|gone_at| !self.watermark.has_reached(gone_at))
            || (hold.is_session && next.session_gone_at(&hold.session_key, time).is_some())
    }

    fn remember(&mut self, until: Timestamp, memory: Memory) {
        self.arrivals += 1;
        self.size.add(1, memory.bytes());
        self.seen.insert(Arc::clone(&memory.key));
        self.memories.insert((until, self.arrivals), memory);
    }
}

impl Operator for Dedupe {
    fn push(&mut self, _: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        let has_null = encode_key(&self.keys, row, &next.scope(), &mut self.key)?;
        let time = time_in(row, self.time).filter(|_| !has_null && !next.context.is_trial);
        let Some(time) = time else { return next.pass(row) };
        (next.context.hold.until, next.context.hold.is_session) = (None, false);
        let beyond_within = time + self.within + Duration::MILLISECOND;
        let is_seen = self.seen.contains(identity(&self.key));
        if is_seen || self.watermark.has_reached(beyond_within) {
            // A bad value is judged first.
            next.context.is_trial = true;
            let trial = next.pass(row);
            next.context.is_trial = false;
            trial?;
            if is_seen {
                return Ok(Outcome::Duplicate);
            } else if !self.is_held_by_windows(time, next) {
                let has_windows = next.context.hold.until.is_some();
                return Ok(Outcome::Late(if has_windows {
                    Lateness::Closed
                } else {
                    Lateness::MayBeRepeat
                }));
            }
        }
        let outcome = next.pass(row)?;
        let hold = &*next.context.hold;
        let until = hold.until.map_or(beyond_within, |gone_at| gone_at.max(beyond_within));
        if outcome == Outcome::Counted && !self.watermark.has_reached(until) {
            let session = hold.is_session.then(|| Box::new((hold.session_key.clone(), time)));
            self.remember(until, Memory { key: identity(&self.key).into(), session });
        }
        Ok(outcome)
    }

    fn advance(&mut self, watermark: Watermark, next: &mut Next) {
        self.watermark = watermark;
        while let Some(first) = self.memories.first_entry()
            && watermark.has_reached(first.key().0)
        {
            let memory = first.remove();
            self.size.remove(1, memory.bytes());
            let session = memory.session.as_deref();
            match session.and_then(|(key, time)| next.session_gone_at(key, *time)) {
                Some(gone_at) if !watermark.has_reached(gone_at) => self.remember(gone_at, memory),
                _ => drop(self.seen.remove(&memory.key)),
            }
        }
    }

    fn size(&self) -> StateSize {
        self.size
    }

    fn save(&self, writer: &mut Writer) {
        writer.put(&self.memories.len());
        for ((until, _), Memory { key, session }) in &self.memories {
            writer.put_bytes(key);
            writer.put(&(until, session.as_deref()));
            writer.cut_if_large();
        }
    }

    fn load(&mut self, reader: &mut Reader, watermark: Watermark) -> Result<(), Unreadable> {
        self.watermark = watermark;
        for _ in 0..reader.take_count()? {
            let keys = |parts| StoredKeys { parts, keeps_apart: false };
            let key = identity(&keys(&self.keys).restore(reader.take_bytes()?)).into();
            let (until, session): (_, Option<(&[u8], _)>) = reader.take()?;
            let session =
                session.map(|(group, time)| Box::new((keys(&[]).restore(group).into(), time)));
            self.remember(until, Memory { key, session });
        }
        Ok(())
    }
}

//! Joins each row with the version of a table's row that held at its event time.
//!
//! A row waits until the watermark has passed its time, since until then that version may still
//! come. A version is freed once the watermark has passed the next one.

use std::ops::Range;

use super::join::{JoinKey, Joiner, LEFT};
use super::sorter::{Sorter, SorterTables};
use super::timetable::Timetable;
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::keying::{decode_values, write_identity};
use crate::engine::ordered::TableKey;
use crate::engine::round::{Lateness, Outcome};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::versions::{Effect, Version, Versions, end_of};
use crate::engine::{Due, StateSize};
use crate::expr::write_unsigned;
use crate::paged::Space;
use crate::plan;
use crate::time::{Duration, Instant, Timestamp, Watermark};

/// Each entry has the nanoseconds of its time, the [`JoinKey`] after its length, and the row.
const WAITING: SorterTables = SorterTables {
    entries: TableName { name: "temporal rows", version: 1 },
    totals: TableName { name: "temporal row totals", version: 1 },
};
/// By class, identity and time: the key's values after their length, and the row.
const VERSIONS: TableName = TableName { name: "temporal versions", version: 1 };
/// The time and key of each version that the watermark has not passed.
const UPCOMING: TableName = TableName { name: "temporal upcoming", version: 1 };
const TOTALS: TableName = TableName { name: "temporal totals", version: 1 };

pub struct TemporalJoin {
    table: VersionedTable,
    times: [usize; 2],
    effect: Option<usize>,
    left_effect: Option<usize>,
    keeps_newest: bool,
    /// How far behind the watermark later steps still take rows.
    patience: Duration,
    waiting: Sorter,
    upcoming: Timetable<Timestamp>,
    scratch: Vec<u8>,
}

struct VersionedTable {
    joiner: Joiner,
    versions: Versions,
    /// Whether some key differs from its class, as `"042"` does. Only then can a class have several.
    has_odd_keys: bool,
    /// The latest time as of which a row has been joined.
    joined_until: Option<Timestamp>,
}

impl VersionedTable {
    /// Its class, and its identity unless that is the same.
    fn key_of(&mut self, key: JoinKey, identity: &mut Vec<u8>) -> TableKey {
        identity.clear();
        write_identity(&self.joiner.0.right.keys, decode_values(key.values), identity);
        if key.class.get(size_of::<u32>()..) == Some(identity) {
            identity.clear();
        }
        self.has_odd_keys |= !identity.is_empty();
        TableKey::default().rest(key.class).bytes(identity)
    }

    /// The keys of the table that a row with this one may equal.
    fn candidates(&self, key: JoinKey) -> impl Iterator<Item = TableKey> {
        let of_class = move |found: &TableKey| found.starts_with(key.class);
        let first = match self.has_odd_keys {
            _ if !key.can_match() => None,
            true => self.versions.key_after(key.class, false).filter(of_class),
            false => Some(TableKey::default().rest(key.class).bytes(&[])),
        };
        std::iter::successors(first, move |last| {
            self.has_odd_keys.then(|| self.versions.key_after(last, true))?.filter(of_class)
        })
    }

    fn join(&mut self, key: JoinKey, time: Instant, row: &[u8], context: &mut Context) {
        self.joined_until = self.joined_until.max(Some(time.timestamp()));
        let mut is_matched = false;
        for candidate in self.candidates(key) {
            let pair = |version: Version| {
                let right =
                    postcard::take_from_bytes(version.row).ok().filter(|_| !version.deletes);
                right.is_some_and(|right| self.joiner.pair((key.values, row), right, context))
            };
            is_matched |= self.versions.at(&candidate, time, pair) == Some(true);
        }
        if !is_matched {
            self.joiner.unmatched(LEFT, row, context);
        }
    }

    /// Whether the version that held at `time` may be gone. `passed` is as far as any were freed.
    fn may_have_freed(&self, key: JoinKey, time: Instant, passed: Instant) -> bool {
        let is_past = |oldest: Version| oldest.had_older && oldest.time > time;
        self.candidates(key).any(|key| self.versions.at(&key, passed, is_past) == Some(true))
    }
}

/// The least watermark that has passed this time.
fn past(time: Timestamp) -> Timestamp {
    time + Duration::MILLISECOND
}

impl TemporalJoin {
    pub fn new(step: plan::TemporalJoin, patience: Duration, space: &Space) -> Self {
        let plan::TemporalJoin { join, left_time, right_time, effect, left_effect, keeps_newest } =
            step;
        let (joiner, versions) = (Joiner(join), Versions::new(space));
        Self {
            table: VersionedTable { joiner, versions, has_odd_keys: false, joined_until: None },
            times: [left_time, right_time],
            effect,
            left_effect,
            keeps_newest,
            // Under `complete` output that would be for ever.
            patience: if patience < Duration::MAX { patience } else { Duration::ZERO },
            waiting: Sorter::new(space),
            upcoming: Timetable::new(space),
            scratch: Vec::new(),
        }
    }

    /// Of the versions up to here, each key holds only its last.
    fn passed(&self, watermark: Watermark) -> Option<Instant> {
        Some(end_of((watermark - self.patience).timestamp()? - Duration::MILLISECOND))
    }

    /// Gives the timer that it sets.
    fn take_row(
        &mut self,
        Prepared { chunk, keys }: &Prepared,
        row: usize,
        context: &mut Context,
    ) -> Option<Timestamp> {
        let (time, key) = (chunk.instant(self.times[0], row)?, keys.bytes(row));
        if !JoinKey::of(key).can_match() && !self.table.joiner.side(LEFT).is_outer {
            return None;
        }
        let (due, watermark) = (past(time.timestamp()), context.watermark_at(context.moment));
        self.scratch.clear();
        if self.left_effect.is_some_and(|at| Effect::of(&chunk.value(at, row)) == Effect::DeleteAll)
        {
            chunk.encode(row, &mut self.scratch);
            self.table.joiner.unmatched(LEFT, &self.scratch, context);
            return None;
        } else if watermark.has_reached(due) {
            let (key, passed) = (JoinKey::of(key), self.passed(watermark));
            if passed.is_some_and(|passed| self.table.may_have_freed(key, time, passed)) {
                context.fates.note(context.moment, Outcome::Late(Lateness::MatchMayBeFreed));
            } else {
                chunk.encode(row, &mut self.scratch);
                self.table.join(key, time, &self.scratch, context);
                context.fates.note(context.moment, Outcome::Paired);
            }
            return None;
        }
        write_unsigned(time.nanos().into(), &mut self.scratch);
        write_unsigned(key.len() as u128, &mut self.scratch);
        self.scratch.extend_from_slice(key);
        chunk.encode(row, &mut self.scratch);
        self.waiting.push(time, &[], &self.scratch);
        context.fates.note(context.moment, Outcome::Counted);
        Some(due)
    }

    /// Gives the timer that it sets.
    fn take_version(
        &mut self,
        Prepared { chunk, keys }: &Prepared,
        row: usize,
        context: &mut Context,
    ) -> Option<Timestamp> {
        let time = chunk.instant(self.times[1], row)?;
        let join_key = Some(JoinKey::of(keys.bytes(row))).filter(|key| key.can_match())?;
        let key = self.table.key_of(join_key, &mut self.scratch);
        let passed = self.passed(context.watermark_at(context.moment));
        let versions = &mut self.table.versions;
        if self.keeps_newest && versions.newest(&key, |newest| newest.time > time) == Some(true) {
            return None;
        }
        let effect = self.effect.map_or(Effect::Upsert, |at| Effect::of(&chunk.value(at, row)));
        versions.put(&key, time, effect, |value| {
            if effect == Effect::Upsert {
                write_unsigned(join_key.values.len() as u128, value);
                value.extend_from_slice(join_key.values);
                chunk.encode(row, value);
            }
        });
        let is_missed = Some(time.timestamp()) <= self.table.joined_until;
        let outcome =
            if is_missed { Outcome::Late(Lateness::AfterItsRows) } else { Outcome::Counted };
        context.fates.note(context.moment, outcome);
        if let Some(passed) = passed.filter(|passed| time <= *passed) {
            versions.free_before(&key, passed);
            return None;
        }
        self.upcoming.put(time.timestamp(), &key, &[]);
        Some(past(time.timestamp()) + self.patience)
    }

    fn next_version(&self) -> Option<Timestamp> {
        self.upcoming.first().map(|time| past(time) + self.patience)
    }
}

impl Operator for TemporalJoin {
    fn prepare(
        &self,
        side: usize,
        chunk: &Chunk,
        work: &mut Preparing,
    ) -> Result<Prepared, TooLarge> {
        self.table.joiner.prepare(side, chunk, work)
    }

    fn apply(
        &mut self,
        side: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        for row in rows.clone() {
            context.moment = input.chunk.moment(row);
            let timer = match side {
                LEFT => self.take_row(input, row, context),
                _ => self.take_version(input, row, context),
            };
            if context.out.is_full() || timer.is_some_and(|timer| context.comes_sooner(timer)) {
                return row + 1;
            }
        }
        rows.end
    }

    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        self.waiting.first_due().into_iter().chain(self.next_version()).min()
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        let watermark = context.risen();
        let is_due = |timer: Option<Timestamp>| timer.is_some_and(|it| watermark.has_reached(it));
        while self.waiting.is_due(watermark) {
            if context.must_pause() {
                return Flow::Paused;
            }
            let Some(next) = self.waiting.pop() else { break };
            if let Ok(((nanos, key), row)) = postcard::take_from_bytes::<(u32, &[u8])>(next.value())
            {
                self.table.join(JoinKey::of(key), Instant::new(next.time, nanos), row, context);
            }
        }
        // No version goes before the rows that may need it.
        if is_due(self.next_version()) {
            self.upcoming.take_while(|time, key, _| {
                let goes =
                    watermark.has_reached(past(time) + self.patience) && !context.must_pause();
                if goes {
                    self.table.versions.free_before(key, end_of(time));
                }
                goes
            });
        }
        if is_due(self.next_timer(watermark)) { Flow::Paused } else { Flow::Done }
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        self.waiting.first_due().map(|at| Due { window: None, at })
    }

    fn page_out(&mut self) {
        self.waiting.page_out();
    }

    fn size(&self) -> StateSize {
        self.waiting.size() + self.table.versions.size
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        let VersionedTable { versions, has_odd_keys, joined_until, .. } = &mut self.table;
        self.waiting.save(WAITING, tables);
        self.upcoming.save(UPCOMING, tables);
        tables.paged(VERSIONS, &mut versions.table);
        tables.table(TOTALS).put(&(versions.size, *has_odd_keys, *joined_until));
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        let VersionedTable { versions, has_odd_keys, joined_until, .. } = &mut self.table;
        self.waiting.load(WAITING, tables)?;
        self.upcoming.load(UPCOMING, tables)?;
        tables.paged(VERSIONS, &mut versions.table)?;
        tables.table(TOTALS, |reader| {
            (versions.size, *has_odd_keys, *joined_until) = reader.take()?;
            Ok(())
        })
    }
}

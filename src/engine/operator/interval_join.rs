//! Joins rows of equal keys whose times are near enough, as soon as both are there.

use std::collections::BTreeMap;
use std::ops::Range;

use super::join::{Joiner, KeyAndRow, LEFT, RIGHT, UNMATCHABLE};
use super::join_index::{JoinIndex, Position};
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::Chunk;
use crate::engine::codec::{Unreadable, require};
use crate::engine::key_index::KeyHash;
use crate::engine::keying::decode_values;
use crate::engine::round::{Lateness, Outcome};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Due, StateSize};
use crate::expr::Value;
use crate::plan::Join;
use crate::time::{Duration, Instant, Timestamp, Watermark};

const ROWS: TableName = TableName { name: "joined rows", version: 1 };
/// Each side's `last_freed`.
pub const FREED: TableName = TableName { name: "freed", version: 1 };

pub struct IntervalJoin {
    joiner: Joiner,
    sides: [Side; 2],
    arrivals: u64,
    /// A row that has yet to meet all that it may match.
    probe: Option<Probe>,
    scratch: Vec<u8>,
    size: StateSize,
}

struct Side {
    time: usize,
    /// A row's matches lie from its time plus the first of these to its time plus the second.
    reach: (Duration, Duration),
    rows: BTreeMap<Position, Waiting>,
    /// The rows that can match.
    by_key: JoinIndex,
    /// The latest time of a row that could match, and is held no more.
    last_freed: Option<Timestamp>,
}

struct Waiting {
    /// The key, then the row.
    bytes: Box<[u8]>,
    key_length: usize,
    /// Of the key's class.
    hash: KeyHash,
    /// Past the millisecond of its position.
    nanos: u32,
    can_match: bool,
    is_matched: bool,
}

struct Probe {
    side: usize,
    time: Timestamp,
    arrived: Waiting,
    /// Where on the other side to go on.
    from: Position,
}

impl Waiting {
    fn key_and_row(&self) -> KeyAndRow<'_> {
        self.bytes.split_at(self.key_length)
    }

    fn memory(&self) -> usize {
        self.bytes.len() + 2 * (size_of::<(Position, Self)>() + size_of::<(u64, Position)>())
    }
}

impl Side {
    fn new(time: usize, reach: (Duration, Duration)) -> Self {
        Self { time, reach, rows: BTreeMap::new(), by_key: JoinIndex::default(), last_freed: None }
    }

    /// The watermark that rules out any further match for a row of this time.
    fn expiry_of(&self, time: Timestamp) -> Timestamp {
        time + self.reach.1 + Duration::MILLISECOND
    }

    fn first_expiry(&self) -> Option<Timestamp> {
        self.rows.keys().next().map(|&(time, _)| self.expiry_of(time))
    }
}

impl IntervalJoin {
    pub fn new(join: Join, times: [usize; 2], lower: Duration, upper: Duration) -> Self {
        let backward = (Duration::ZERO - upper, Duration::ZERO - lower);
        let sides = [Side::new(times[LEFT], (lower, upper)), Side::new(times[RIGHT], backward)];
        let (probe, scratch, size) = Default::default();
        Self { joiner: Joiner(join), sides, arrivals: 0, probe, scratch, size }
    }

    /// Emits the row's pairs with those that wait on the other side, and then settles its fate.
    fn probe(&mut self, mut probe: Probe, context: &mut Context) -> Flow {
        let Probe { side, time, ref mut arrived, from } = probe;
        let (lower, upper) = self.sides[side].reach;
        let reach =
            Instant::new(time + lower, arrived.nanos)..=Instant::new(time + upper, arrived.nanos);
        let Side { rows, by_key, .. } = &mut self.sides[1 - side];
        let can_match = arrived.can_match;
        for position in by_key.between(arrived.hash, from, time + upper).take_while(|_| can_match) {
            if context.must_pause() {
                self.probe = Some(Probe { from: *position, ..probe });
                return Flow::Paused;
            }
            let Some(waiting) = rows.get_mut(position) else { continue };
            let (own, other) = (arrived.key_and_row(), waiting.key_and_row());
            let (left, right) = if side == LEFT { (own, other) } else { (other, own) };
            if reach.contains(&Instant::new(position.0, waiting.nanos))
                && self.joiner.pair(left, right, context)
            {
                (arrived.is_matched, waiting.is_matched) = (true, true);
            }
        }
        let outcome = self.settle(probe, context.watermark_at(context.moment));
        context.fates.note(context.moment, outcome);
        Flow::Done
    }

    fn settle(
        &mut self,
        Probe { side, time, arrived, .. }: Probe,
        watermark: Watermark,
    ) -> Outcome {
        let may_have_missed =
            self.sides[1 - side].last_freed >= Some(time + self.sides[side].reach.0);
        let own = &mut self.sides[side];
        match (arrived.is_matched, watermark.has_reached(own.expiry_of(time))) {
            (false, true) => Outcome::Late(Lateness::Closed),
            (false, false) if arrived.can_match && may_have_missed => {
                Outcome::Late(Lateness::MatchMayBeFreed)
            }
            (true, true) => {
                own.last_freed = own.last_freed.max(Some(time));
                Outcome::Paired
            }
            (_, false) => {
                if arrived.can_match || self.joiner.side(side).is_outer {
                    self.arrivals = self.arrivals.wrapping_add(1);
                    self.keep(side, (time, self.arrivals), arrived);
                }
                Outcome::Counted
            }
        }
    }

    fn keep(&mut self, side: usize, position: Position, waiting: Waiting) {
        if waiting.can_match {
            self.sides[side].by_key.insert(waiting.hash, position);
        }
        self.size.add(1, waiting.memory());
        self.sides[side].rows.insert(position, waiting);
    }

    fn first_to_expire(&self) -> Option<(Timestamp, usize)> {
        let expiry = |side: usize| Some((self.sides[side].first_expiry()?, side));
        [LEFT, RIGHT].into_iter().filter_map(expiry).min()
    }
}

impl Operator for IntervalJoin {
    fn prepare(
        &self,
        side: usize,
        chunk: &Chunk,
        work: &mut Preparing,
    ) -> Result<Prepared, TooLarge> {
        self.joiner.prepare(side, chunk, work)
    }

    fn apply(
        &mut self,
        side: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        for row in rows.clone() {
            let Some(time) = input.chunk.instant(self.sides[side].time, row) else { continue };
            let (key, nanos, time) = (input.keys.get(row), time.nanos(), time.timestamp());
            key.bytes.clone_into(&mut self.scratch);
            input.chunk.encode(row, &mut self.scratch);
            let (bytes, key_length) = (self.scratch.as_slice().into(), key.bytes.len());
            let (hash, can_match) = (key.hash, key.bytes != UNMATCHABLE);
            let arrived = Waiting { bytes, key_length, hash, nanos, can_match, is_matched: false };
            let (from, expiry) =
                ((time + self.sides[side].reach.0, 0), self.sides[side].expiry_of(time));
            context.moment = input.chunk.moment(row);
            let flow = self.probe(Probe { side, time, arrived, from }, context);
            if flow == Flow::Paused || context.comes_sooner(expiry) {
                return row + 1;
            }
        }
        rows.end
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        self.probe.take().map_or(Flow::Done, |probe| self.probe(probe, context))
    }

    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        self.first_to_expire().map(|(expiry, _)| expiry)
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        while let Some((expiry, side)) = self.first_to_expire()
            && context.risen().has_reached(expiry)
        {
            if context.must_pause() {
                return Flow::Paused;
            }
            let own = &mut self.sides[side];
            let Some((position, waiting)) = own.rows.pop_first() else { break };
            if waiting.can_match {
                own.by_key.remove(waiting.hash, position);
                own.last_freed = own.last_freed.max(Some(position.0));
            }
            self.size.remove(1, waiting.memory());
            if !waiting.is_matched {
                self.joiner.unmatched(side, waiting.key_and_row().1, context);
            }
        }
        Flow::Done
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        let outer = [LEFT, RIGHT].into_iter().filter(|&side| self.joiner.side(side).is_outer);
        let first = outer.filter_map(|side| self.sides[side].first_expiry()).min();
        first.map(|at| Due { window: None, at })
    }

    fn holds_back(&self) -> Duration {
        self.sides[LEFT].reach.1.max(self.sides[RIGHT].reach.1).max(Duration::ZERO)
    }

    fn size(&self) -> StateSize {
        self.size
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(FREED).put(&self.sides.each_ref().map(|side| side.last_freed));
        let writer = tables.table(ROWS);
        writer.put(&self.arrivals);
        for side in &self.sides {
            writer.put(&side.rows.len());
            for (position, waiting) in &side.rows {
                writer.put(&(position, waiting.key_length, waiting.can_match, waiting.is_matched));
                writer.put_bytes(&waiting.bytes);
                writer.cut_if_large();
            }
        }
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(FREED, |reader| {
            self.sides.iter_mut().try_for_each(|side| reader.take().map(|it| side.last_freed = it))
        })?;
        tables.table(ROWS, |reader| {
            self.arrivals = reader.take()?;
            for side in [LEFT, RIGHT] {
                for _ in 0..reader.take_count()? {
                    let (position, key_length, can_match, is_matched) = reader.take()?;
                    let bytes: Box<[u8]> = reader.take_bytes()?.into();
                    require(key_length <= bytes.len())?;
                    let (key, row) = bytes.split_at(key_length);
                    let nanos = match decode_values(row).nth(self.sides[side].time) {
                        Some(Value::Time(time)) => time.nanos(),
                        _ => 0,
                    };
                    let hash = self.joiner.hash(key, &mut self.scratch);
                    self.keep(
                        side,
                        position,
                        Waiting { bytes, key_length, hash, nanos, can_match, is_matched },
                    );
                }
            }
            Ok(())
        })
    }
}

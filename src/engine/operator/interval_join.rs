//! Joins rows of equal keys whose times are near enough, as soon as both are there.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use super::join::{Held, Joiner, LEFT, RIGHT};
use super::join_index::{JoinIndex, Position};
use super::{Lateness, Next, Operator, Outcome};
use crate::engine::StateSize;
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::keying::decode_values;
use crate::engine::row::{encode_row, instant_in};
use crate::expr::{BadValue, Value};
use crate::plan::Join;
use crate::time::{Duration, Instant, Timestamp, Watermark};

pub struct IntervalJoin {
    joiner: Joiner,
    sides: [Side; 2],
    hasher: foldhash::fast::RandomState,
    arrivals: u64,
    watermark: Watermark,
    key: Vec<u8>,
    class: Vec<u8>,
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
    hash: u64,
    /// Past the millisecond of its position.
    nanos: u32,
    can_match: bool,
    is_matched: bool,
}

impl Waiting {
    fn key_and_row(&self) -> Held<'_> {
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
        Self {
            joiner: Joiner(join),
            sides: [Side::new(times[LEFT], (lower, upper)), Side::new(times[RIGHT], backward)],
            hasher: foldhash::fast::RandomState::default(),
            arrivals: 0,
            watermark: Watermark::Unknown,
            key: Vec::new(),
            class: Vec::new(),
            size: StateSize::default(),
        }
    }

    fn hash_class(&mut self, key: &[u8]) -> u64 {
        self.joiner.class_of(key, &mut self.class);
        self.hasher.hash_one(&self.class)
    }

    /// Emits the row's pairs with those that wait on the other side, and tells what became of them.
    fn probe(
        &mut self,
        side: usize,
        time: Timestamp,
        arrived: &Waiting,
        next: &mut Next,
    ) -> Option<Outcome> {
        let (from, to) = self.sides[side].reach;
        let reach =
            Instant::new(time + from, arrived.nanos)..=Instant::new(time + to, arrived.nanos);
        let Side { rows, by_key, .. } = &mut self.sides[1 - side];
        let mut outcome = None;
        for position in by_key.between(arrived.hash, time + from, time + to) {
            if next.is_over_limit() {
                break;
            }
            let Some(waiting) = rows.get_mut(position) else { continue };
            let (own, other) = (arrived.key_and_row(), waiting.key_and_row());
            let (left, right) = if side == LEFT { (own, other) } else { (other, own) };
            if reach.contains(&Instant::new(position.0, waiting.nanos))
                && let paired @ Some(_) = self.joiner.pair(left, right, next)
            {
                (outcome, waiting.is_matched) = (outcome.max(paired), true);
            }
        }
        outcome
    }

    /// Whether rows of the other side that lay within the reach of this time may have been freed.
    fn may_have_missed(&self, side: usize, time: Timestamp) -> bool {
        self.sides[1 - side].last_freed >= Some(time + self.sides[side].reach.0)
    }

    fn keep(&mut self, side: usize, position: Position, waiting: Waiting) {
        if waiting.can_match {
            self.sides[side].by_key.insert(waiting.hash, position);
        }
        self.size.add(1, waiting.memory());
        self.sides[side].rows.insert(position, waiting);
    }
}

impl Operator for IntervalJoin {
    fn push(&mut self, side: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        let can_match = self.joiner.key_of(side, row, next, &mut self.key)?;
        let time = instant_in(row, self.sides[side].time).filter(|_| !next.context.is_trial);
        let Some(time) = time else { return Ok(Outcome::Filtered) };
        let (time, nanos, key_length) = (time.timestamp(), time.nanos(), self.key.len());
        encode_row(row, &mut self.key);
        let bytes: Box<[u8]> = self.key.as_slice().into();
        let hash = self.hash_class(&bytes[..key_length]);
        let mut arrived = Waiting { bytes, key_length, hash, nanos, can_match, is_matched: false };
        let paired = can_match.then(|| self.probe(side, time, &arrived, next)).flatten();
        let is_expired = self.watermark.has_reached(self.sides[side].expiry_of(time));
        match paired {
            None if is_expired => return Ok(Outcome::Late(Lateness::Closed)),
            None if can_match && self.may_have_missed(side, time) => {
                return Ok(Outcome::Late(Lateness::MatchMayBeFreed));
            }
            Some(outcome) if is_expired => {
                let own = &mut self.sides[side];
                own.last_freed = own.last_freed.max(Some(time));
                // Its pairs can be behind the watermark that this step has passed on.
                return Ok(if matches!(outcome, Outcome::Late(_)) {
                    outcome
                } else {
                    Outcome::Counted
                });
            }
            _ => arrived.is_matched = paired.is_some(),
        }
        if can_match || self.joiner.side(side).is_outer {
            self.arrivals = self.arrivals.wrapping_add(1);
            self.keep(side, (time, self.arrivals), arrived);
        }
        Ok(Outcome::Counted)
    }

    fn advance(&mut self, watermark: Watermark, next: &mut Next) {
        self.watermark = watermark;
        let first_to_expire = |sides: &[Side; 2]| {
            [LEFT, RIGHT]
                .into_iter()
                .filter_map(|side| Some((sides[side].first_expiry()?, side)))
                .min()
        };
        while let Some((expiry, side)) = first_to_expire(&self.sides)
            && watermark.has_reached(expiry)
            && let Some((position, waiting)) = self.sides[side].rows.pop_first()
        {
            let (own, row) = (&mut self.sides[side], waiting.key_and_row().1);
            if waiting.can_match {
                own.by_key.remove(waiting.hash, position);
                own.last_freed = own.last_freed.max(Some(position.0));
            }
            self.size.remove(1, waiting.memory());
            if !waiting.is_matched {
                self.joiner.unmatched(side, row, next);
            }
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        let outer = [LEFT, RIGHT].into_iter().filter(|&side| self.joiner.side(side).is_outer);
        outer.filter_map(|side| self.sides[side].first_expiry()).min()
    }

    fn size(&self) -> StateSize {
        self.size
    }

    fn save(&self, writer: &mut Writer) {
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

    fn save_additions(&self, writer: &mut Writer) {
        self.sides.iter().for_each(|side| writer.put(&side.last_freed));
    }

    fn load_additions(&mut self, reader: &mut Reader) -> Result<(), Unreadable> {
        self.sides.iter_mut().try_for_each(|side| reader.take().map(|time| side.last_freed = time))
    }

    fn load(&mut self, reader: &mut Reader, watermark: Watermark) -> Result<(), Unreadable> {
        self.watermark = watermark;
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
                let hash = self.hash_class(key);
                self.keep(
                    side,
                    position,
                    Waiting { bytes, key_length, hash, nanos, can_match, is_matched },
                );
            }
            // The most that can have been freed, unless the checkpoint goes on to say.
            let own = &mut self.sides[side];
            own.last_freed = (watermark - own.reach.1 - Duration::MILLISECOND).timestamp();
        }
        Ok(())
    }
}

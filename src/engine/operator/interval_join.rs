//! Joins rows of equal keys whose times are near enough, as soon as both are there.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use super::join::{Joiner, LEFT, RIGHT};
use super::join_index::{JoinIndex, Position};
use super::{Next, Operator, Outcome};
use crate::engine::StateSize;
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::row::{encode_row, time_in};
use crate::expr::{BadValue, Value};
use crate::plan::Join;
use crate::time::{Duration, Timestamp, Watermark};

pub struct IntervalJoin {
    joiner: Joiner,
    sides: [Side; 2],
    hasher: foldhash::fast::RandomState,
    arrivals: u64,
    watermark: Watermark,
    key: Vec<u8>,
    size: StateSize,
}

struct Side {
    time: usize,
    /// A row's matches lie from its time plus the first of these to its time plus the second.
    reach: (Duration, Duration),
    rows: BTreeMap<Position, Waiting>,
    /// The rows that can match.
    by_key: JoinIndex,
}

struct Waiting {
    /// The key, then the row.
    bytes: Box<[u8]>,
    key_length: usize,
    can_match: bool,
    is_matched: bool,
}

impl Waiting {
    fn key_and_row(&self) -> (&[u8], &[u8]) {
        self.bytes.split_at(self.key_length)
    }

    fn memory(&self) -> usize {
        self.bytes.len() + 2 * (size_of::<(Position, Self)>() + size_of::<(u64, Position)>())
    }
}

impl Side {
    fn new(time: usize, reach: (Duration, Duration)) -> Self {
        Self { time, reach, rows: BTreeMap::new(), by_key: JoinIndex::default() }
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
            size: StateSize::default(),
        }
    }

    /// Emits the row's pairs with those that wait on the other side. Tells whether there were any.
    fn probe(&mut self, side: usize, time: Timestamp, arrived: &Waiting, next: &mut Next) -> bool {
        let (key, row) = arrived.key_and_row();
        let hash = self.hasher.hash_one(key);
        let (from, to) = self.sides[side].reach;
        let Side { rows, by_key, .. } = &mut self.sides[1 - side];
        let mut has_match = false;
        for position in by_key.between(hash, time + from, time + to) {
            if next.is_over_limit() {
                break;
            }
            let Some(waiting) = rows.get_mut(position) else { continue };
            let (other_key, other) = waiting.key_and_row();
            let (left, right) = if side == LEFT { (row, other) } else { (other, row) };
            if other_key == key && self.joiner.pair(left, right, next) {
                (has_match, waiting.is_matched) = (true, true);
            }
        }
        has_match
    }

    fn keep(&mut self, side: usize, position: Position, waiting: Waiting) {
        if waiting.can_match {
            let hash = self.hasher.hash_one(waiting.key_and_row().0);
            self.sides[side].by_key.insert(hash, position);
        }
        self.size.add(1, waiting.memory());
        self.sides[side].rows.insert(position, waiting);
    }
}

impl Operator for IntervalJoin {
    fn push(&mut self, side: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        let can_match = self.joiner.key_of(side, row, next, &mut self.key)?;
        let time = time_in(row, self.sides[side].time).filter(|_| !next.context.is_trial);
        let Some(time) = time else { return Ok(Outcome::Filtered) };
        if self.watermark.has_reached(self.sides[side].expiry_of(time)) {
            return Ok(Outcome::Late);
        }
        let key_length = self.key.len();
        encode_row(row, &mut self.key);
        let bytes = self.key.as_slice().into();
        let mut arrived = Waiting { bytes, key_length, can_match, is_matched: false };
        arrived.is_matched = can_match && self.probe(side, time, &arrived, next);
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
            let (key, row) = waiting.key_and_row();
            self.sides[side].by_key.remove(self.hasher.hash_one(key), position);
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

    fn load(&mut self, reader: &mut Reader, watermark: Watermark) -> Result<(), Unreadable> {
        self.watermark = watermark;
        self.arrivals = reader.take()?;
        for side in [LEFT, RIGHT] {
            for _ in 0..reader.take_count()? {
                let (position, key_length, can_match, is_matched) = reader.take()?;
                let bytes: Box<[u8]> = reader.take_bytes()?.into();
                require(key_length <= bytes.len())?;
                self.keep(side, position, Waiting { bytes, key_length, can_match, is_matched });
            }
        }
        Ok(())
    }
}

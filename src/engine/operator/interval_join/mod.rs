//! Joins rows of equal keys whose times are near enough, as soon as both are there.

mod recent;
mod side;

use std::ops::Range;

use self::side::{Position, Side, Waiting};
use super::join::{JoinKey, Joiner, LEFT, RIGHT};
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::round::{Lateness, Outcome};
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::{Due, StateSize};
use crate::paged::Space;
use crate::plan;
use crate::time::{Duration, Instant, Timestamp, Watermark};

pub struct IntervalJoin {
    joiner: Joiner,
    times: [usize; 2],
    sides: [Side; 2],
    /// A row that has yet to meet all that it may match.
    probe: Option<Probe>,
    /// The [`JoinKey`] and the values of the row that came last.
    key: Vec<u8>,
    row: Vec<u8>,
}

struct Probe {
    side: usize,
    time: Instant,
    is_matched: bool,
    /// Where on the other side to go on.
    from: Position,
}

impl IntervalJoin {
    pub fn new(step: plan::IntervalJoin, space: &Space) -> Self {
        let plan::IntervalJoin { join, left_time, right_time, lower, upper } = step;
        let backward = (Duration::ZERO - upper, Duration::ZERO - lower);
        let sides = [(lower, upper), backward].map(|reach| Side::new(reach, space));
        let (probe, key, row) = Default::default();
        Self { joiner: Joiner(join), times: [left_time, right_time], sides, probe, key, row }
    }

    /// Holds a row without looking for its matches. `key` is its encoded values.
    pub fn adopt(
        &mut self,
        side: usize,
        time: Instant,
        (key, row): (&[u8], &[u8]),
        is_matched: bool,
    ) {
        self.key.clear();
        self.joiner.write_key(key, &mut self.key);
        let waiting = Waiting { nanos: time.nanos(), is_matched, key, row };
        self.sides[side].keep(JoinKey::of(&self.key).class, time.timestamp(), waiting);
        self.sides[side].make_room();
    }

    /// Takes it that every row which `watermark` rules out was there, and has been freed.
    pub fn assume_freed(&mut self, watermark: Watermark) {
        for side in &mut self.sides {
            side.totals.last_freed = (watermark - Duration::MILLISECOND - side.reach.1).timestamp();
        }
    }

    /// Emits the row's pairs with those that wait on the other side, and then settles its fate.
    fn probe(&mut self, mut probe: Probe, context: &mut Context) -> Flow {
        let (side, time, nanos) = (probe.side, probe.time.timestamp(), probe.time.nanos());
        let ((lower, upper), key) = (self.sides[side].reach, JoinKey::of(&self.key));
        let reach = Instant::new(time + lower, nanos)..=Instant::new(time + upper, nanos);
        let (span, marks) = ((probe.from, time + upper), self.joiner.side(1 - side).is_outer);
        let meet = |time, waiting: Waiting| {
            if context.must_pause() {
                return None;
            }
            let (own, other) = ((key.values, self.row.as_slice()), (waiting.key, waiting.row));
            let (left, right) = if side == LEFT { (own, other) } else { (other, own) };
            let is_pair = reach.contains(&Instant::new(time, waiting.nanos))
                && self.joiner.pair(left, right, context);
            probe.is_matched |= is_pair;
            Some(is_pair && marks)
        };
        if key.can_match()
            && let Some(from) = self.sides[1 - side].meet(key.class, span, meet)
        {
            self.probe = Some(Probe { from, ..probe });
            return Flow::Paused;
        }
        let outcome = self.settle(probe, context.watermark_at(context.moment));
        context.fates.note(context.moment, outcome);
        Flow::Done
    }

    fn settle(
        &mut self,
        Probe { side, time, is_matched, .. }: Probe,
        watermark: Watermark,
    ) -> Outcome {
        let (key, nanos, time) = (JoinKey::of(&self.key), time.nanos(), time.timestamp());
        let may_have_missed =
            self.sides[1 - side].totals.last_freed >= Some(time + self.sides[side].reach.0);
        let own = &mut self.sides[side];
        match (is_matched, watermark.has_reached(own.expiry_of(time))) {
            (false, true) => Outcome::Late(Lateness::Closed),
            (false, false) if key.can_match() && may_have_missed => {
                Outcome::Late(Lateness::MatchMayBeFreed)
            }
            (true, true) => {
                own.totals.last_freed = own.totals.last_freed.max(Some(time));
                Outcome::Paired
            }
            (_, false) => {
                if key.can_match() || self.joiner.side(side).is_outer {
                    let waiting = Waiting { nanos, is_matched, key: key.values, row: &self.row };
                    own.keep(key.class, time, waiting);
                }
                Outcome::Counted
            }
        }
    }

    fn expiry(&self, side: usize) -> Option<(Timestamp, usize)> {
        Some((self.sides[side].first_expiry()?, side))
    }

    fn first_to_expire(&self) -> Option<(Timestamp, usize)> {
        [LEFT, RIGHT].into_iter().filter_map(|side| self.expiry(side)).min()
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
        self.sides[side].make_room();
        for row in rows.clone() {
            let Some(time) = input.chunk.instant(self.times[side], row) else { continue };
            input.keys.bytes(row).clone_into(&mut self.key);
            self.row.clear();
            input.chunk.encode(row, &mut self.row);
            let own = &self.sides[side];
            let (from, expiry) =
                ((time.timestamp() + own.reach.0, 0), own.expiry_of(time.timestamp()));
            context.moment = input.chunk.moment(row);
            let flow = self.probe(Probe { side, time, is_matched: false, from }, context);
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
        let watermark = context.risen();
        while let Some((expiry, side)) = self.first_to_expire()
            && watermark.has_reached(expiry)
        {
            if context.is_spent() {
                return Flow::Paused;
            }
            // Only the rows of a full join come from both sides, and so must take turns.
            let is_outer = |side| self.joiner.side(side).is_outer;
            let rival = self.expiry(1 - side).filter(|_| is_outer(LEFT) && is_outer(RIGHT));
            let is_due = |expiry, context: &mut Context| {
                watermark.has_reached(expiry)
                    && rival.is_none_or(|rival| (expiry, side) < rival)
                    && !context.must_pause()
            };
            let emit =
                |row: &[u8], context: &mut Context| self.joiner.unmatched(side, row, context);
            self.sides[side].free_while(context, is_due, is_outer(side).then_some(emit));
            self.sides[side].make_room();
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

    fn page_out(&mut self) {
        self.sides.iter_mut().for_each(Side::page_out);
    }

    fn size(&self) -> StateSize {
        self.sides.iter().map(|side| side.totals.size).sum()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        [LEFT, RIGHT].into_iter().for_each(|side| self.sides[side].save(side, tables));
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        [LEFT, RIGHT].into_iter().try_for_each(|side| self.sides[side].load(side, tables))
    }
}

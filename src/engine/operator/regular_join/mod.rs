//! Joins each row, as it comes or is taken back, with those that the other side holds.
//!
//! A row that gives something by itself, as that of an outer side or of a subquery's test does, counts
//! its matches. What it gave is replaced when the count leaves zero or comes back to it.

mod outbox;
mod side;

use std::ops::Range;

use self::outbox::Outbox;
use self::side::{Filing, Held, Side};
use super::join::{JoinKey, Joiner, LEFT, Match, RIGHT};
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::{Change, Chunk};
use crate::engine::codec::Unreadable;
use crate::engine::ordered::TableKey;
use crate::engine::round::Outcome;
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::{StateSize, Window};
use crate::expr::write_unsigned;
use crate::paged::Space;
use crate::plan::{self, Plan};
use crate::time::{Timestamp, Watermark};

pub struct RegularJoin {
    joiner: Joiner,
    sides: [Side; 2],
    /// Whether each side's input takes rows back.
    takes_back: [bool; 2],
    constant_side: Option<usize>,
    /// The columns of each side that must be numbers.
    /// The row that is being joined, and how far that has come.
    current: Arrival,
    probe: Option<Probe>,
    /// The first half of an update waits for the second, and goes after it. So the rows that match
    /// both never seem to have lost their match.
    replaced: Option<Arrival>,
    /// The row whose turn is next.
    queued: Option<Arrival>,
    outbox: Outbox,
}

#[derive(Clone, Default)]
struct Arrival {
    side: usize,
    is_taken_back: bool,
    class: Vec<u8>,
    /// As [`Held::body`].
    body: Vec<u8>,
}

struct Probe {
    /// The copies and matches of the equal rows that its own side holds.
    known: Option<(u64, u64)>,
    matches: u64,
    /// Where on the other side to go on.
    from: Vec<u8>,
}

impl Arrival {
    fn change(&self) -> Change {
        if self.is_taken_back { Change::Delete } else { Change::Insert }
    }

    fn held(&self, copies: u64, matches: u64) -> Held<'_> {
        Held { copies, matches, body: &self.body }
    }
}

impl RegularJoin {
    pub fn new(step: plan::RegularJoin, plan: &Plan, space: &Space) -> Self {
        let takes_back = [&step.join.left, &step.join.right].map(|it| plan.takes_back(it.input));
        let sides = [LEFT, RIGHT].map(|side| {
            let ttl = step.growth_of(side, plan).ttl();
            let filing = match (takes_back[side], step.join.is_test()) {
                (true, _) => Filing::ByValues,
                (_, true) if side == RIGHT => Filing::ByValues,
                (_, false) if ttl.is_none() => Filing::ForGood,
                _ => Filing::ByArrival,
            };
            Side::new(side, filing, ttl, space)
        });
        let (joiner, constant_side) = (Joiner(step.join), step.constant_side);
        let (current, probe, replaced, queued, outbox) = Default::default();
        Self { joiner, sides, takes_back, constant_side, current, probe, replaced, queued, outbox }
    }

    /// Whether a row of the other side can still come.
    fn holds(&self, side: usize) -> bool {
        self.constant_side != Some(1 - side)
    }

    fn counts_matches(&self, side: usize) -> bool {
        self.joiner.side(side).is_outer || (side == LEFT && self.joiner.0.is_test())
    }

    /// Whether a left row has nothing more to give once it has a match.
    fn drops_matched(&self) -> bool {
        self.joiner.0.is_test() && self.takes_back == [false; 2]
    }

    fn read(&mut self, side: usize, Prepared { chunk, keys }: &Prepared, row: usize) {
        let (JoinKey { class, values }, into) = (JoinKey::of(keys.bytes(row)), &mut self.current);
        (into.side, into.is_taken_back) = (side, chunk.rows.changes[row].takes_back());
        JoinKey::of(class).write_clustered(&mut into.class);
        into.body.clear();
        write_unsigned(values.len() as u128, &mut into.body);
        into.body.extend_from_slice(values);
        if side == LEFT || self.joiner.reads_right_rows() {
            chunk.encode(row, &mut into.body);
        }
    }

    /// Has the current row look for its matches, unless it is known what it would find.
    fn begin(&mut self, context: &mut Context) {
        let Arrival { side, is_taken_back, class, body } = &self.current;
        if !JoinKey::of(class).can_match() {
            return self.give_alone(false, context);
        }
        let known = self.sides[*side].find(class, body).map(|it| (it.copies, it.matches));
        let probe = Probe { known, matches: 0, from: Vec::new() };
        match known {
            // It has expired.
            None if *is_taken_back && self.holds(*side) => {}
            Some((_, matches)) if self.joiner.0.is_test() => {
                if *side == RIGHT && self.is_first_or_last(&probe) {
                    self.probe = Some(probe);
                } else {
                    self.finish(Probe { matches, ..probe }, context);
                }
            }
            _ => self.probe = Some(probe),
        }
    }

    /// Whether the current row is the first of its values to come, or the last to go.
    fn is_first_or_last(&self, probe: &Probe) -> bool {
        probe.known.is_none_or(|(copies, _)| self.current.is_taken_back && copies == 1)
    }

    /// Tells whether it has met all that it may match.
    fn meet_others(&mut self, probe: &mut Probe, context: &mut Context) -> bool {
        let (side, other) = (self.current.side, 1 - self.current.side);
        let recounts = self.counts_matches(other) && self.is_first_or_last(probe);
        let (is_test, drops_matched) = (self.joiner.0.is_test(), self.drops_matched());
        let needs_one = is_test && side == LEFT && !recounts && !self.takes_back[RIGHT];
        let Self { joiner, current, outbox, takes_back, .. } = self;
        let (own, mut recounted, mut stop) = (current.held(1, 0).key_and_row(), Vec::new(), None);
        self.sides[other].meet(&current.class, &probe.from, |place, held| {
            if !outbox.is_empty() || context.must_pause() {
                stop = Some(place.to_vec());
                return false;
            }
            let its = held.key_and_row();
            let (left, right) = if side == LEFT { (own, its) } else { (its, own) };
            let Some(pair) = joiner.matched((left, right), current.is_taken_back, context) else {
                return true;
            };
            probe.matches += 1;
            if let Match::Pair(pair) = pair {
                outbox.give(current.change(), &pair, held.copies, context);
            }
            if recounts && (takes_back[side] || held.matches == 0) {
                let by = if current.is_taken_back { -1 } else { 1 };
                let matches = held.matches.saturating_add_signed(by);
                if (matches == 0) != (held.matches == 0) {
                    outbox.turn(joiner, (other, its.1, held.copies), matches > 0, context);
                }
                let copies = if drops_matched { 0 } else { held.copies };
                let key = TableKey::default().rest(&current.class).rest(place);
                recounted.push((key, copies, matches, held.body.to_vec()));
            }
            !needs_one
        });
        for (key, copies, matches, body) in recounted {
            self.sides[other].write(&key, Held { copies, matches, body: &body });
        }
        stop.map(|place| probe.from = place).is_none()
    }

    fn finish(&mut self, Probe { known, matches, .. }: Probe, context: &mut Context) {
        let Arrival { side, is_taken_back, .. } = self.current;
        // What it gave goes by the matches that it had, also if those have expired since.
        let matches = known.filter(|_| is_taken_back).map_or(matches, |(_, counted)| counted);
        self.give_alone(matches > 0, context);
        if !self.holds(side) && matches > 0 {
            context.fates.note(context.moment, Outcome::Paired);
        }
        if self.holds(side) && !(side == LEFT && matches > 0 && self.drops_matched()) {
            let by = if is_taken_back { -1 } else { 1 };
            let copies = known.map_or(0, |(copies, _)| copies).saturating_add_signed(by);
            let held = self.current.held(copies, matches);
            self.sides[side].keep(&self.current.class, held, known.is_none(), context);
        }
    }

    fn give_alone(&mut self, has_match: bool, context: &mut Context) {
        let (_, row) = self.current.held(1, 0).key_and_row();
        if let Some(row) = self.joiner.alone(self.current.side, row, has_match) {
            self.outbox.give(self.current.change(), &row, 1, context);
        }
    }

    /// Takes the row that was read, and the half of an update that may have waited for it.
    fn take(&mut self, change: Change, context: &mut Context) {
        let mut earlier = self.replaced.take();
        let is_second_half = change == Change::UpdateAfter
            && earlier.as_ref().is_some_and(|first| first.side == self.current.side);
        if change == Change::UpdateBefore {
            self.replaced = Some(std::mem::take(&mut self.current));
            self.queued = earlier;
            return;
        } else if let Some(earlier) = earlier.as_mut().filter(|_| !is_second_half) {
            std::mem::swap(earlier, &mut self.current);
        } else if earlier.as_ref().is_some_and(|first| first.body == self.current.body) {
            let Arrival { side, class, body, .. } = &self.current;
            if !self.sides[*side].expires() || !JoinKey::of(class).can_match() {
                return;
            }
            // It only keeps the row alive. If that has expired, there is nothing to take back.
            earlier = earlier.filter(|_| self.sides[*side].find(class, body).is_some());
        }
        self.queued = earlier;
        self.begin(context);
    }

    /// No row will come that the first half of an update could wait for.
    fn stop_waiting(&mut self, context: &mut Context) -> Flow {
        self.queued = self.queued.take().or_else(|| self.replaced.take());
        self.resume(context)
    }
}

impl Operator for RegularJoin {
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
            context.moment = input.chunk.moment(row);
            if self.constant_side.is_none() {
                context.fates.note(context.moment, Outcome::Counted);
            }
            self.read(side, input, row);
            self.take(input.chunk.rows.changes[row], context);
            if self.resume(context) == Flow::Paused || context.out.is_full() {
                return row + 1;
            }
        }
        rows.end
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        let is_done = self.sides.iter_mut().all(|side| side.expire(context) == Flow::Done);
        if is_done { Flow::Done } else { Flow::Paused }
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        while self.outbox.go_on(context) == Flow::Done {
            if let Some(mut probe) = self.probe.take() {
                if self.meet_others(&mut probe, context) {
                    self.finish(probe, context);
                    continue;
                }
                self.probe = Some(probe);
                if context.is_spent() {
                    break;
                }
            } else if let Some(next) = self.queued.take() {
                self.current = next;
                self.begin(context);
            } else {
                return Flow::Done;
            }
        }
        Flow::Paused
    }

    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        self.replaced.as_ref().map(|_| Window::ALL_TIME.end)
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        self.stop_waiting(context)
    }

    fn on_batch_end(&mut self, context: &mut Context) -> Flow {
        self.stop_waiting(context)
    }

    fn page_out(&mut self) {
        self.sides.iter_mut().for_each(Side::page_out);
    }

    fn page_out_some(&mut self, _: &mut isize) -> Flow {
        self.page_out();
        Flow::Done
    }

    fn size(&self) -> StateSize {
        self.sides.iter().map(Side::size).sum()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        self.sides.iter_mut().for_each(|side| side.save(tables));
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.sides.iter_mut().try_for_each(|side| side.load(tables))
    }
}

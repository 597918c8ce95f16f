//! Joins the rows of equal windows and keys, when the window closes.

use std::collections::BTreeMap;
use std::ops::Range;

use super::join::{Joiner, LEFT, RIGHT, UNMATCHABLE};
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::keys::KeySet;
use crate::engine::round::{Lateness, Outcome};
use crate::engine::row::RowBuffer;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Due, StateSize, Window};
use crate::plan::{Join, WindowColumns};
use crate::time::Watermark;

const ROWS: TableName = TableName { name: "joined windows", version: 1 };

pub struct WindowJoin {
    joiner: Joiner,
    columns: [WindowColumns; 2],
    windows: BTreeMap<Window, [RowBuffer; 2]>,
    closing: Option<Closing>,
    size: StateSize,
}

/// A window that is being joined. Rows come in the order of the left side, and then those of the
/// right that found no match.
#[derive(Default)]
struct Closing {
    sides: [RowBuffer; 2],
    /// The right rows of each class form a chain, from the first to come to the last.
    classes: KeySet,
    firsts: Vec<usize>,
    followers: Vec<Option<usize>>,
    is_matched: Vec<bool>,
    /// How many right rows are chained, from the last, and how many rows of each side are done.
    chained: usize,
    done: [usize; 2],
    /// For the left row that is under way: the right one to try next, and whether any matched.
    probe: Option<(Option<usize>, bool)>,
    class: Vec<u8>,
}

impl Closing {
    fn new(sides: [RowBuffer; 2]) -> Self {
        let (followers, is_matched) =
            (vec![None; sides[RIGHT].len()], vec![false; sides[RIGHT].len()]);
        Self { sides, followers, is_matched, ..Self::default() }
    }

    /// Does one row's or one pair's worth. Tells whether there was any left.
    fn step(&mut self, joiner: &Joiner, context: &mut Context) -> bool {
        let [left, right] = &self.sides;
        if self.chained < right.len() {
            self.chain_next(joiner);
        } else if self.done[LEFT] < left.len() {
            self.probe_next(joiner, context);
        } else if self.done[RIGHT] < right.len() {
            if !self.is_matched[self.done[RIGHT]] {
                joiner.unmatched(RIGHT, right.get(self.done[RIGHT]).1, context);
            }
            self.done[RIGHT] += 1;
        } else {
            return false;
        }
        true
    }

    fn chain_next(&mut self, joiner: &Joiner) {
        self.chained += 1;
        let number = self.sides[RIGHT].len() - self.chained;
        let (key, _) = self.sides[RIGHT].get(number);
        if key != UNMATCHABLE {
            joiner.hash(key, &mut self.class);
            match self.classes.insert(&self.class) {
                (_, true) => self.firsts.push(number),
                (class, false) => {
                    self.followers[number] =
                        Some(std::mem::replace(&mut self.firsts[class], number));
                }
            }
        }
    }

    fn probe_next(&mut self, joiner: &Joiner, context: &mut Context) {
        let own @ (key, row) = self.sides[LEFT].get(self.done[LEFT]);
        let (mut next, mut has_match) = self.probe.take().unwrap_or_else(|| {
            joiner.hash(key, &mut self.class);
            let class = self.classes.find(&self.class).filter(|_| key != UNMATCHABLE);
            (class.map(|class| self.firsts[class]), false)
        });
        if let Some(number) = next {
            if joiner.pair(own, self.sides[RIGHT].get(number), context) {
                (has_match, self.is_matched[number]) = (true, true);
            }
            next = self.followers[number];
        }
        if next.is_some() {
            return self.probe = Some((next, has_match));
        } else if !has_match {
            joiner.unmatched(LEFT, row, context);
        }
        self.done[LEFT] += 1;
    }
}

impl WindowJoin {
    pub fn new(join: Join, columns: [WindowColumns; 2]) -> Self {
        let (windows, closing, size) = Default::default();
        Self { joiner: Joiner(join), columns, windows, closing, size }
    }
}

impl Operator for WindowJoin {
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
        let chunk = &input.chunk;
        for row in rows.clone() {
            let Some(window) = chunk.window(self.columns[side], row) else { continue };
            let (moment, key) = (chunk.moment(row), input.keys.bytes(row));
            if context.watermark_at(moment).has_reached(window.end) {
                context.fates.note(moment, Outcome::Late(Lateness::Closed));
                continue;
            }
            context.fates.note(moment, Outcome::Counted);
            if key != UNMATCHABLE || self.joiner.side(side).is_outer {
                let held = &mut self.windows.entry(window).or_default()[side];
                self.size.add(1, held.push(key, chunk.values(row)));
            }
            if context.comes_sooner(window.end) {
                return row + 1;
            }
        }
        rows.end
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        while !context.must_pause() {
            if self.closing.as_mut().is_some_and(|closing| closing.step(&self.joiner, context)) {
                continue;
            }
            let first = self.windows.first_entry();
            let sides =
                first.filter(|it| context.risen().has_reached(it.key().end)).map(|it| it.remove());
            sides.iter().flatten().for_each(|rows| self.size.remove(rows.len(), rows.bytes()));
            self.closing = sides.map(Closing::new);
            if self.closing.is_none() {
                return Flow::Done;
            }
        }
        Flow::Paused
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        self.windows.keys().next().copied().map(Due::from)
    }

    fn size(&self) -> StateSize {
        self.size
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        let writer = tables.table(ROWS);
        writer.put(&self.windows.len());
        for (window, sides) in &self.windows {
            writer.put(window);
            sides.iter().for_each(|rows| rows.save(writer));
        }
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(ROWS, |reader| {
            for _ in 0..reader.take_count()? {
                let window = Window::load(reader)?;
                let sides = [RowBuffer::load(reader)?, RowBuffer::load(reader)?];
                sides.iter().for_each(|rows| self.size.add(rows.len(), rows.bytes()));
                self.windows.insert(window, sides);
            }
            Ok(())
        })
    }
}

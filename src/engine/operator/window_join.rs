//! Joins the rows of equal windows and keys, when the window closes.

use std::collections::BTreeMap;

use super::join::{Joiner, LEFT, RIGHT};
use super::{Lateness, Next, Operator, Outcome};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keys::KeySet;
use crate::engine::row::{RowBuffer, window_in};
use crate::engine::{Due, StateSize, Window};
use crate::expr::{BadValue, Value};
use crate::plan::{Join, WindowColumns};
use crate::time::{Timestamp, Watermark};

/// Stands for a key with a NULL in it. No encoded value is this one byte.
const UNMATCHABLE: &[u8] = &[u8::MAX];

pub struct WindowJoin {
    joiner: Joiner,
    columns: [WindowColumns; 2],
    windows: BTreeMap<Window, [RowBuffer; 2]>,
    watermark: Watermark,
    key: Vec<u8>,
    size: StateSize,
}

impl WindowJoin {
    pub fn new(join: Join, columns: [WindowColumns; 2]) -> Self {
        Self {
            joiner: Joiner(join),
            columns,
            windows: BTreeMap::new(),
            watermark: Watermark::Unknown,
            key: Vec::new(),
            size: StateSize::default(),
        }
    }

    /// Rows come in the order of the left side, then those of the right that found no match.
    fn join(&self, [left, right]: &[RowBuffer; 2], next: &mut Next) {
        // The right rows of each class form a chain, from the first to come to the last.
        let (mut classes, mut class, mut firsts) = (KeySet::default(), Vec::new(), Vec::new());
        let mut followers = vec![None; right.len()];
        for number in (0..right.len()).rev().filter(|&number| right.get(number).0 != UNMATCHABLE) {
            self.joiner.class_of(right.get(number).0, &mut class);
            match classes.insert(&class) {
                (_, true) => firsts.push(number),
                (key, false) => {
                    followers[number] = Some(std::mem::replace(&mut firsts[key], number))
                }
            }
        }
        let mut is_matched = vec![false; right.len()];
        for (key, row) in left.iter() {
            if next.is_over_limit() {
                return;
            }
            self.joiner.class_of(key, &mut class);
            let first = classes.find(&class).filter(|_| key != UNMATCHABLE).map(|it| firsts[it]);
            let mut has_match = false;
            for number in std::iter::successors(first, |&number| followers[number]) {
                if self.joiner.pair((key, row), right.get(number), next).is_some() {
                    (has_match, is_matched[number]) = (true, true);
                }
            }
            if !has_match {
                self.joiner.unmatched(LEFT, row, next);
            }
        }
        for ((_, row), _) in right.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched) {
            self.joiner.unmatched(RIGHT, row, next);
        }
    }
}

impl Operator for WindowJoin {
    fn push(&mut self, side: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        let can_match = self.joiner.key_of(side, row, next, &mut self.key)?;
        let window = window_in(row, self.columns[side]).filter(|_| !next.context.is_trial);
        let Some(window) = window else { return Ok(Outcome::Filtered) };
        if self.watermark.has_reached(window.end) {
            return Ok(Outcome::Late(Lateness::Closed));
        }
        if can_match || self.joiner.side(side).is_outer {
            let key = if can_match { &self.key } else { UNMATCHABLE };
            self.size.add(1, self.windows.entry(window).or_default()[side].push(key, row));
        }
        Ok(Outcome::Counted)
    }

    fn advance(&mut self, watermark: Watermark, next: &mut Next) {
        self.watermark = watermark;
        while let Some(first) = self.windows.first_entry()
            && watermark.has_reached(first.key().end)
        {
            let sides = first.remove();
            sides.iter().for_each(|rows| self.size.remove(rows.len(), rows.bytes()));
            self.join(&sides, next);
        }
    }

    fn due(&self) -> Option<Due> {
        self.windows.keys().next().copied().map(Due::from)
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.windows.keys().next().map(|window| window.end)
    }

    fn size(&self) -> StateSize {
        self.size
    }

    fn save(&self, writer: &mut Writer) {
        writer.put(&self.windows.len());
        for (window, sides) in &self.windows {
            writer.put(window);
            sides.iter().for_each(|rows| rows.save(writer));
        }
    }

    fn load(&mut self, reader: &mut Reader, watermark: Watermark) -> Result<(), Unreadable> {
        self.watermark = watermark;
        for _ in 0..reader.take_count()? {
            let window = Window::load(reader)?;
            let sides = [RowBuffer::load(reader)?, RowBuffer::load(reader)?];
            sides.iter().for_each(|rows| self.size.add(rows.len(), rows.bytes()));
            self.windows.insert(window, sides);
        }
        Ok(())
    }
}

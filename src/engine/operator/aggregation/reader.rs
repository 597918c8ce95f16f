//! Whoever reads an aggregation's rows: what it holds, and what it must be told.

use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::chunk::{Change, Heading};
use crate::engine::keying::spelling;
use crate::engine::operator::Context;
use crate::engine::operator::held::HeldRows;
use crate::engine::row::{is_exactly, window_values};
use crate::engine::stages::Dependence;
use crate::engine::{Kind, Window};
use crate::expr::Value;
use crate::plan::Output;

pub struct Reader {
    /// The columns that consumers see, if its rows are the query's results.
    shown: Option<Vec<usize>>,
    /// No one reads the columns from here on.
    width: usize,
    /// Kept only where a row can be taken back or displaced.
    pub held: Option<HeldRows>,
    /// Whether steps forget rows. One that has not changed is then given again, to keep it alive.
    pub follows_expiry: bool,
}

impl Reader {
    pub fn new(results: Option<&Output>, held: Option<HeldRows>, follows_expiry: bool) -> Self {
        let shown = results.map(|it| it.columns.iter().map(|(_, column)| *column).collect());
        Self { shown, width: results.map_or(usize::MAX, width_of), held, follows_expiry }
    }

    pub fn sees(&self, dependence: &Dependence) -> bool {
        match &self.shown {
            Some(shown) => shown.iter().any(|column| dependence.has(*column)),
            None => dependence.has_any(),
        }
    }

    pub fn holds_any(&self, window: Window) -> bool {
        self.held.as_ref().is_some_and(|held| held.keys(window, &[]).next().is_some())
    }

    /// A consumer gets a row again that has not changed only if it `took_event`.
    #[inline(always)]
    pub fn give(
        &mut self,
        (window, heading): (Window, Heading),
        (key, row): (&[u8], &[Value]),
        took_event: impl Fn() -> bool,
        context: &mut Context,
    ) {
        let Some(old) = self.held.as_mut().and_then(|held| held.put(window, spelling(key), row))
        else {
            return self.post(Change::Insert, heading, key, row, context);
        };
        match &self.shown {
            Some(shown) if shown.iter().all(|it| old.get(*it) == row.get(*it)) && !took_event() => {
            }
            Some(_) => self.post(Change::UpdateAfter, heading, key, row, context),
            None if is_exactly(&old, row) && !(self.follows_expiry && took_event()) => {}
            None => {
                self.post(Change::UpdateBefore, heading, key, &old, context);
                self.post(Change::UpdateAfter, heading, key, row, context);
            }
        }
    }

    /// Gives groups that pass through no stage, if it holds no row that they could replace.
    #[inline]
    pub fn give_groups(
        &self,
        heading_of: impl Fn(usize) -> Heading,
        (keys, key_width): (&[&[u8]], usize),
        (groups, ids): (&Groups, &[GroupId]),
        context: &mut Context,
    ) {
        let width = self.width.min(key_width + groups.calls() + 3);
        context.out.push_columns((context.moment, Change::Insert), (ids.len(), width), |columns| {
            let (of_keys, rest) = columns.split_at_mut(key_width.min(width));
            for key in keys {
                let mut key = spelling(key);
                for column in &mut *of_keys {
                    column.push(Value::read(&mut key).as_ref().unwrap_or(&Value::Null));
                }
            }
            groups.finish_into(ids, rest);
            if let Some(of_window @ [_, ..]) = rest.get_mut(groups.calls()..) {
                for nth in 0..ids.len() {
                    let values = window_values(heading_of(nth).window);
                    of_window
                        .iter_mut()
                        .zip(&values)
                        .for_each(|(column, value)| column.push(value));
                }
            }
        });
        if self.shown.is_some() {
            keys.iter().enumerate().for_each(|(nth, key)| context.out.head(heading_of(nth), key));
        }
    }

    pub fn take_back(&mut self, window: Window, spelling: &[u8], context: &mut Context) {
        if let Some(row) = self.held.as_mut().and_then(|held| held.take(window, spelling)) {
            self.post(Change::Delete, Heading::retract(window.shown()), spelling, &row, context);
        }
    }

    pub fn reset(&self, context: &mut Context) {
        let heading = Heading { kind: Kind::Reset, window: None, is_final: false };
        self.post(Change::Delete, heading, &[], &[], context);
    }

    #[inline(always)]
    fn post(
        &self,
        change: Change,
        heading: Heading,
        key: &[u8],
        row: &[Value],
        context: &mut Context,
    ) {
        context.out.push(context.moment, change, row.get(..self.width).unwrap_or(row));
        self.shown.iter().for_each(|_| context.out.head(heading, key));
    }
}

fn width_of(results: &Output) -> usize {
    let named = results.columns.iter().map(|(_, column)| column);
    named.chain(&results.spreads).chain(&results.time).max().map_or(0, |last| last + 1)
}

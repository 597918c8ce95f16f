//! Works out a window's rows, and what a consumer must be told to hold exactly those.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::Next;
use crate::engine::aggregate::{Accumulator, Aggregates};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::{decode_values, spelling};
use crate::engine::keys::KeySet;
use crate::engine::publish::Heading;
use crate::engine::row::{Row, RowBuffer, window_values};
use crate::engine::stages::{Ranking, compare_all, has_rank, run_row};
use crate::engine::window::WindowStore;
use crate::engine::{Kind, Window};
use crate::expr::{Scope, Value};
use crate::plan::Stage;
use crate::time::Watermark;

/// Gets a row's position in its window, its key and its values.
type RowVisitor<'a> = dyn FnMut(usize, &[u8], &[Value]) -> ControlFlow<()> + 'a;

/// The groups of one window.
pub struct Groups<'a> {
    pub store: &'a mut dyn WindowStore,
    pub aggregates: &'a Aggregates,
    pub stages: &'a [Stage],
    pub scope: Scope,
    pub window: Window,
}

/// A group's row as it enters the stages.
pub fn group_row<'a>(
    aggregates: &'a Aggregates,
    key: &'a [u8],
    group: &'a [Accumulator],
    window: Option<Window>,
    row: &mut Row<'a>,
) {
    decode_values(spelling(key)).for_each(|value| row.push(value));
    aggregates.finish(group).for_each(|value| row.push(value));
    window_values(window).into_iter().for_each(|value| row.push(value));
}

impl Groups<'_> {
    pub fn shown_window(&self) -> Option<Window> {
        (self.window != Window::ALL_TIME).then_some(self.window)
    }

    /// Visits the window's rows from position `skip` on, until told to stop.
    pub fn rows(&mut self, skip: usize, visit: &mut RowVisitor) {
        if has_rank(self.stages) {
            return self.ranked_rows(skip, visit);
        }
        let (shown, Self { store, aggregates, stages, scope, window }) =
            (self.shown_window(), self);
        let mut position = skip;
        store.visit(aggregates, *window, skip, &mut |key, group| {
            let mut flow = ControlFlow::Continue(());
            let mut row = Row::new();
            group_row(aggregates, key, group, shown, &mut row);
            run_row(stages, &row, scope, &mut |row| flow = visit(position, key, row));
            position += 1;
            flow
        });
    }

    fn ranked_rows(&mut self, skip: usize, visit: &mut RowVisitor) {
        let (shown, Self { store, aggregates, stages, scope, window }) =
            (self.shown_window(), self);
        let (mut ranking, mut keys) = (Ranking::new(stages, *scope), RowBuffer::default());
        store.visit(aggregates, *window, 0, &mut |key, group| {
            let mut row = Row::new();
            group_row(aggregates, key, group, shown, &mut row);
            ranking.push(keys.len(), &row);
            keys.push_encoded(key, spelling(key));
            ControlFlow::Continue(())
        });
        let values = |number| decode_values(keys.get(number).1);
        let ranked = ranking.finish(&|one, other| compare_all(values(one), values(other)));
        let _ = (ranked.iter().enumerate().skip(skip))
            .try_for_each(|(position, row)| visit(position, keys.get(row.origin).0, &row.values));
    }

    /// Visits the rows of `keys`. Only for stages with no ranking.
    fn rows_of(&mut self, keys: &KeySet, visit: &mut RowVisitor) {
        let (shown, Self { store, aggregates, stages, scope, window }) =
            (self.shown_window(), self);
        for (position, key) in keys.iter().enumerate() {
            store.visit_key(aggregates, *window, key, &mut |key, group| {
                let mut row = Row::new();
                group_row(aggregates, key, group, shown, &mut row);
                run_row(stages, &row, scope, &mut |row| _ = visit(position, key, row));
                ControlFlow::Continue(())
            });
        }
    }
}

/// Rendered rows by the spelling of their key.
type Rendered = BTreeMap<Box<[u8]>, Box<[u8]>>;

const BYTES_PER_HELD_ROW: usize = 96;

pub struct Firing {
    /// The rows that consumers hold. Kept only where one can be retracted or displaced.
    held: Option<BTreeMap<Window, Rendered>>,
    bytes: usize,
}

impl Firing {
    pub fn new(tracks_rows: bool) -> Self {
        Self { held: tracks_rows.then(BTreeMap::new), bytes: 0 }
    }

    /// Gives every row of the window or, with `took_event`, only what those keys changed.
    pub fn fire(
        &mut self,
        groups: &mut Groups,
        heading: Heading,
        took_event: Option<&KeySet>,
        next: &mut Next,
    ) {
        let only = took_event.filter(|_| !has_rank(groups.stages));
        let window = groups.window;
        let mut visit_rows = |visit: &mut RowVisitor| match only {
            Some(keys) => groups.rows_of(keys, visit),
            None => groups.rows(0, visit),
        };
        if self.held.is_none() {
            return visit_rows(&mut |_, key, row| {
                if next.is_last() {
                    next.context.publisher.group(next.context.sink, heading, key, row);
                } else {
                    next.emit(row);
                }
                ControlFlow::Continue(())
            });
        }
        let (mut keys, mut rows) = (KeySet::default(), Vec::new());
        visit_rows(&mut |_, key, row| {
            let mut json = Vec::new();
            next.context.publisher.renderer.write_row(row, &mut json);
            keys.insert(spelling(key));
            rows.push((json, took_event.is_none_or(|keys| keys.find(key).is_some())));
            ControlFlow::Continue(())
        });
        let is_dropped = |key: &&[u8]| keys.find(key).is_none();
        let dropped: Vec<Box<[u8]>> = match only {
            Some(only) => {
                let held = only.iter().filter_map(|key| groups.store.held_key(window, key));
                held.map(spelling).filter(is_dropped).map(Box::from).collect()
            }
            None => self.held_keys(window).filter(is_dropped).map(Box::from).collect(),
        };
        for key in dropped {
            self.retract(window, &key, next);
        }
        for (key, (row, has_taken_event)) in keys.iter().zip(rows) {
            let is_changed = self.hold(window, key, &row);
            if is_changed || has_taken_event {
                next.context.publisher.rendered_group(next.context.sink, heading, key, &row);
            }
        }
    }

    fn held_keys(&self, window: Window) -> impl Iterator<Item = &[u8]> {
        let rows = self.held.as_ref().and_then(|held| held.get(&window));
        rows.into_iter().flat_map(BTreeMap::keys).map(AsRef::as_ref)
    }

    /// Tells whether consumers did not yet hold this row.
    fn hold(&mut self, window: Window, key: &[u8], row: &[u8]) -> bool {
        let Some(held) = &mut self.held else { return true };
        let old = held.entry(window).or_default().insert(key.into(), row.into());
        self.bytes += bytes_of(key, row);
        self.bytes -= old.as_ref().map_or(0, |old| bytes_of(key, old));
        old.as_deref() != Some(row)
    }

    /// Takes back the row of that window and spelling. Tells whether consumers held one.
    pub fn retract(&mut self, window: Window, key: &[u8], next: &mut Next) -> bool {
        let Some(held) = &mut self.held else { return false };
        let Some(rows) = held.get_mut(&window) else { return false };
        let Some(row) = rows.remove(key) else { return false };
        if rows.is_empty() {
            held.remove(&window);
        }
        self.bytes -= bytes_of(key, &row);
        let window = (window != Window::ALL_TIME).then_some(window);
        let heading = Heading { kind: Kind::Retract, window, is_final: false };
        next.context.publisher.rendered_group(next.context.sink, heading, key, &row);
        true
    }

    /// Forgets the rows of windows that are gone, since those stay as they are.
    pub fn forget(&mut self, gone: Watermark) {
        while let Some(first) = self.held.as_mut().and_then(BTreeMap::first_entry)
            && gone.has_reached(first.key().end)
        {
            self.bytes -= first.remove().iter().map(|(key, row)| bytes_of(key, row)).sum::<usize>();
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn save(&self, writer: &mut Writer) {
        writer.put(&self.held.as_ref().map_or(0, BTreeMap::len));
        for (window, rows) in self.held.iter().flatten() {
            writer.put(&(window, rows.len()));
            for (key, row) in rows {
                writer.put_bytes(key);
                writer.put_bytes(row);
                writer.cut_if_large();
            }
        }
    }

    pub fn load(&mut self, reader: &mut Reader) -> Result<(), Unreadable> {
        for _ in 0..reader.take_count()? {
            let window = Window::load(reader)?;
            for _ in 0..reader.take_count()? {
                self.hold(window, reader.take_bytes()?, reader.take_bytes()?);
            }
        }
        Ok(())
    }
}

fn bytes_of(key: &[u8], row: &[u8]) -> usize {
    BYTES_PER_HELD_ROW + key.len() + row.len()
}

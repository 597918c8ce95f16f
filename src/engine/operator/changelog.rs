//! Turns the results of another query, which replace one another by key, into changes that also
//! carry the row that they take back.

use std::ops::Range;

use super::held::HeldRows;
use super::{Context, Flow, Operator, Prepared};
use crate::engine::chunk::{Change, Heading};
use crate::engine::codec::Unreadable;
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::{Kind, StateSize, Window};
use crate::paged::Space;
use crate::time::{Duration, Timestamp, Watermark};

pub struct Changelog {
    /// How long after its window's end a row may still change.
    lateness: Duration,
    held: HeldRows,
}

impl Changelog {
    pub fn new(lateness: Duration, space: &Space) -> Self {
        Self { lateness, held: HeldRows::new(space) }
    }
}

impl Operator for Changelog {
    fn apply(
        &mut self,
        _: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let chunk = &input.chunk;
        for row in rows.clone() {
            let Some(&heading) = chunk.rows.headings.get(row) else { continue };
            let (moment, key, values) =
                (chunk.moment(row), chunk.rows.keys.bytes(row), chunk.row(row));
            let window = heading.window.unwrap_or(Window::ALL_TIME);
            let is_retract = heading.kind == Kind::Retract;
            let old = match is_retract || heading.is_final {
                true => self.held.take(window, key),
                false => self.held.put(window, key, &values),
            };
            if let Some(old) = &old {
                let change = if is_retract { Change::Delete } else { Change::UpdateBefore };
                context.out.push(moment, change, old);
                context.out.head(Heading::retract(heading.window), key);
            }
            if !is_retract {
                let change = if old.is_some() { Change::UpdateAfter } else { Change::Insert };
                context.out.push(moment, change, &values);
                context.out.head(heading, key);
            }
            if context.out.is_full() || context.comes_sooner(window.end + self.lateness) {
                return row + 1;
            }
        }
        rows.end
    }

    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        self.held.first_end().map(|end| end + self.lateness)
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        self.held.forget(context.risen() - self.lateness, context)
    }

    fn size(&self) -> StateSize {
        self.held.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        self.held.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.held.load(tables)
    }
}

//! Holds raw rows until their window closes, to rank them: window top-N and deduplication.

use std::collections::BTreeMap;
use std::ops::Range;

use super::outbox::Outbox;
use super::{Context, Flow, Operator, Prepared};
use crate::engine::codec::Unreadable;
use crate::engine::render::Renderer;
use crate::engine::round::{Lateness, Outcome};
use crate::engine::row::{Row, RowBuffer};
use crate::engine::stages::{Candidate, Ranking};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Due, StateSize, TablePage, TableRow, Window};
use crate::expr::Scope;
use crate::plan::{Stage, WindowColumns};
use crate::time::Watermark;

const ROWS: TableName = TableName { name: "ranked rows", version: 1 };

/// Below this many rows, a window is not worth pruning.
const ROWS_BEFORE_PRUNING: usize = 64;

pub struct Collect {
    width: usize,
    columns: WindowColumns,
    stages: Vec<Stage>,
    /// How many stages it takes to tell that a row can never make the top, if any do.
    deciding_stages: Option<usize>,
    windows: BTreeMap<Window, Waiting>,
    size: StateSize,
    outbox: Outbox,
}

#[derive(Default)]
struct Waiting {
    rows: RowBuffer,
    /// How many rows the last pruning left.
    survivors: usize,
}

fn rank(stages: &[Stage], rows: &RowBuffer, width: usize, scope: &Scope) -> Vec<Candidate> {
    let mut ranking = Ranking::default();
    for number in 0..rows.len() {
        ranking.push(stages, scope, number, &Row::from_iter(rows.values(number, width)));
    }
    ranking.finish(stages, scope, &|one, other| one.cmp(&other))
}

impl Waiting {
    /// Keeps only the rows that `stages` let through, in the order that they came.
    fn prune(&mut self, stages: &[Stage], width: usize, scope: &Scope) {
        let ranked = rank(stages, &self.rows, width, scope);
        let mut kept = Vec::from_iter(ranked.iter().map(|row| row.origin));
        kept.sort_unstable();
        let mut rows = RowBuffer::default();
        kept.iter().for_each(|&number| rows.push_encoded(&[], self.rows.get(number).1));
        *self = Self { rows, survivors: kept.len() };
    }
}

impl Collect {
    pub fn new(width: usize, columns: WindowColumns, stages: Vec<Stage>) -> Self {
        let first_rank = stages.iter().position(|stage| matches!(stage, Stage::Rank { .. }));
        let bounded =
            first_rank.filter(|&at| matches!(stages[at], Stage::Rank { limit: Some(_), .. }));
        let (deciding_stages, (windows, size, outbox)) =
            (bounded.map(|at| at + 1), Default::default());
        Self { width, columns, stages, deciding_stages, windows, size, outbox }
    }
}

impl Operator for Collect {
    fn apply(
        &mut self,
        _: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let chunk = &input.chunk;
        for row in rows.clone() {
            let (Some(window), moment) = (chunk.window(self.columns, row), chunk.moment(row))
            else {
                continue;
            };
            if context.watermark_at(moment).has_reached(window.end) {
                context.fates.note(moment, Outcome::Late(Lateness::Closed));
                continue;
            }
            context.fates.note(moment, Outcome::Counted);
            let waiting = self.windows.entry(window).or_default();
            self.size.add(1, waiting.rows.push(&[], chunk.values(row)));
            if let Some(count) = self.deciding_stages
                && waiting.rows.len()
                    >= waiting.survivors.saturating_mul(2).max(ROWS_BEFORE_PRUNING)
            {
                self.size.remove(waiting.rows.len(), waiting.rows.bytes());
                waiting.prune(
                    &self.stages[..count],
                    self.width,
                    &context.times.scope(moment, true),
                );
                self.size.add(waiting.rows.len(), waiting.rows.bytes());
            }
            if context.comes_sooner(window.end) {
                return row + 1;
            }
        }
        rows.end
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        while self.outbox.drain(context) == Flow::Done {
            let first = self.windows.first_entry();
            let Some(first) = first.filter(|it| context.risen().has_reached(it.key().end)) else {
                return Flow::Done;
            };
            let rows = first.remove().rows;
            self.size.remove(rows.len(), rows.bytes());
            let ranked = rank(&self.stages, &rows, self.width, &context.scope());
            ranked.into_iter().for_each(|row| self.outbox.insert(row.values));
        }
        Flow::Paused
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        self.windows.keys().next().copied().map(Due::from)
    }

    fn table(&mut self, page: &mut TablePage, renderer: &Renderer, _: Watermark, scope: &Scope) {
        let mut skip = page.from.skip;
        let first = page.from.window.unwrap_or(Window::bound(Watermark::Unknown));
        let _ = self.windows.range(first..).try_for_each(|(&window, waiting)| {
            let rows = rank(&self.stages, &waiting.rows, self.width, scope);
            let mut rows = rows.iter().enumerate().skip(std::mem::take(&mut skip));
            rows.try_for_each(|(position, row)| {
                page.offer(window, position, || {
                    TableRow::of(renderer, Some(window), None, &row.values)
                })
            })
        });
    }

    fn size(&self) -> StateSize {
        self.size
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        let writer = tables.table(ROWS);
        writer.put(&self.windows.len());
        for (window, Waiting { rows, survivors }) in &self.windows {
            writer.put(&(window, survivors));
            rows.save(writer);
        }
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(ROWS, |reader| {
            for _ in 0..reader.take_count()? {
                let (window, survivors) = (Window::load(reader)?, reader.take()?);
                let rows = RowBuffer::load(reader)?;
                self.size.add(rows.len(), rows.bytes());
                self.windows.insert(window, Waiting { rows, survivors });
            }
            Ok(())
        })
    }
}

//! Holds raw rows until their window closes, to rank them: window top-N and deduplication.

use std::collections::BTreeMap;

use super::{Lateness, Next, Operator, Outcome};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::render::Renderer;
use crate::engine::row::{Row, RowBuffer, window_in};
use crate::engine::stages::{Candidate, Ranking};
use crate::engine::{Due, StateSize, TablePage, TableRow, Window};
use crate::expr::{BadValue, Scope, Value};
use crate::plan::{Stage, WindowColumns};
use crate::time::{Timestamp, Watermark};

/// Below this many rows, a window is not worth pruning.
const ROWS_BEFORE_PRUNING: usize = 64;

pub struct Collect {
    width: usize,
    columns: WindowColumns,
    stages: Vec<Stage>,
    /// How many stages it takes to tell that a row can never make the top, if any do.
    deciding_stages: Option<usize>,
    windows: BTreeMap<Window, Waiting>,
    watermark: Watermark,
    size: StateSize,
}

#[derive(Default)]
struct Waiting {
    rows: RowBuffer,
    /// How many rows the last pruning left.
    survivors: usize,
}

fn run(stages: &[Stage], rows: &RowBuffer, width: usize, scope: Scope) -> Vec<Candidate> {
    let mut ranking = Ranking::new(stages, scope);
    for number in 0..rows.len() {
        ranking.push(number, &Row::from_iter(rows.values(number, width)));
    }
    ranking.finish(&|one, other| one.cmp(&other))
}

impl Waiting {
    /// Keeps only the rows that `stages` let through, in the order that they came.
    fn prune(&mut self, stages: &[Stage], width: usize, scope: Scope) {
        let mut kept =
            Vec::from_iter(run(stages, &self.rows, width, scope).iter().map(|row| row.origin));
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
        Self {
            width,
            columns,
            stages,
            deciding_stages: bounded.map(|at| at + 1),
            windows: BTreeMap::new(),
            watermark: Watermark::Unknown,
            size: StateSize::default(),
        }
    }
}

impl Operator for Collect {
    fn push(&mut self, _: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        let window = window_in(row, self.columns).filter(|_| !next.context.is_trial);
        let Some(window) = window else { return Ok(Outcome::Filtered) };
        if self.watermark.has_reached(window.end) {
            return Ok(Outcome::Late(Lateness::Closed));
        }
        let waiting = self.windows.entry(window).or_default();
        self.size.add(1, waiting.rows.push(&[], row));
        if let Some(count) = self.deciding_stages
            && waiting.rows.len() >= waiting.survivors.saturating_mul(2).max(ROWS_BEFORE_PRUNING)
        {
            self.size.remove(waiting.rows.len(), waiting.rows.bytes());
            waiting.prune(&self.stages[..count], self.width, next.derived_scope());
            self.size.add(waiting.rows.len(), waiting.rows.bytes());
        }
        Ok(Outcome::Counted)
    }

    fn advance(&mut self, watermark: Watermark, next: &mut Next) {
        self.watermark = watermark;
        while let Some(first) = self.windows.first_entry()
            && watermark.has_reached(first.key().end)
        {
            let rows = first.remove().rows;
            self.size.remove(rows.len(), rows.bytes());
            for row in run(&self.stages, &rows, self.width, next.derived_scope()) {
                next.emit(&row.values);
            }
        }
    }

    fn due(&self) -> Option<Due> {
        self.windows.keys().next().copied().map(Due::from)
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.windows.keys().next().map(|window| window.end)
    }

    fn table(&mut self, page: &mut TablePage, renderer: &Renderer, scope: &Scope) {
        let mut skip = page.from.skip;
        let first = page.from.window.unwrap_or(Window::bound(Watermark::Unknown));
        let _ = self.windows.range(first..).try_for_each(|(&window, waiting)| {
            let rows = run(&self.stages, &waiting.rows, self.width, *scope);
            rows.iter().enumerate().skip(std::mem::take(&mut skip)).try_for_each(
                |(position, row)| {
                    page.offer(window, position, || {
                        let mut json = Vec::new();
                        renderer.write_row(&row.values, &mut json);
                        TableRow { window: Some(window), key: None, row: json }
                    })
                },
            )
        });
    }

    fn size(&self) -> StateSize {
        self.size
    }

    fn save(&self, writer: &mut Writer) {
        writer.put(&self.windows.len());
        for (window, Waiting { rows, survivors }) in &self.windows {
            writer.put(&(window, survivors));
            rows.save(writer);
        }
    }

    fn load(&mut self, reader: &mut Reader, watermark: Watermark) -> Result<(), Unreadable> {
        self.watermark = watermark;
        for _ in 0..reader.take_count()? {
            let (window, survivors) = (Window::load(reader)?, reader.take()?);
            let rows = RowBuffer::load(reader)?;
            self.size.add(rows.len(), rows.bytes());
            self.windows.insert(window, Waiting { rows, survivors });
        }
        Ok(())
    }
}

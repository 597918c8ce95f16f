//! Holds raw rows until their window closes, to rank them: window top-N and deduplication.

mod waiting;

use std::ops::Range;

use self::waiting::Reading;
pub use self::waiting::Waiting;
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::ranking::Ranking;
use crate::engine::render::Renderer;
use crate::engine::round::{Lateness, Outcome};
use crate::engine::stages::{fault_in_placing, may_fail_in_placing};
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::table::RankedPages;
use crate::engine::{Due, StateSize, TablePage, TableRow};
use crate::expr::{Scope, Value};
use crate::paged::Space;
use crate::plan::{self, Stage, WindowColumns};
use crate::time::Watermark;

pub struct Collect {
    columns: WindowColumns,
    /// Its stages, if a row can meet a bad value before it has its place.
    tried: Option<Vec<Stage>>,
    waiting: Waiting,
    closing: Closing,
    ranking: Ranking,
    pages: RankedPages,
}

enum Closing {
    Nothing,
    Reading(Reading),
    Giving,
}

impl Collect {
    pub fn new(step: &plan::Collect, space: &Space) -> Self {
        let (waiting, pages) = (Waiting::new(step, space), RankedPages::new(space));
        let (ranking, closing) = (waiting.ranking(), Closing::Nothing);
        let tried = may_fail_in_placing(&step.stages).then(|| step.stages.clone());
        Self { columns: step.window, tried, waiting, closing, ranking, pages }
    }
}

impl Operator for Collect {
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        let Some(stages) = &self.tried else { return Ok(chunk.into()) };
        for (row, &moment) in chunk.rows.moments.iter().enumerate() {
            let scope = &work.times.scope(moment, true);
            if let Some(fault) = fault_in_placing(stages, &chunk.row(row), scope) {
                work.fail(moment, fault.bad);
            }
        }
        Ok(chunk.into())
    }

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
            self.waiting.add(window, &chunk.row(row), &context.times.scope(moment, true));
            if context.comes_sooner(window.end) {
                return row + 1;
            }
        }
        rows.end
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        let scope = &context.scope();
        while !context.must_pause() {
            match &mut self.closing {
                Closing::Nothing => match self.waiting.first() {
                    Some(first) if context.risen().has_reached(first.end) => {
                        self.closing = Closing::Reading(Reading::new(first));
                    }
                    _ => return Flow::Done,
                },
                Closing::Reading(reading) => {
                    if self
                        .waiting
                        .read(reading, (&mut self.ranking, scope), || !context.must_pause())
                    {
                        self.waiting.remove(reading);
                        self.closing = Closing::Giving;
                    }
                }
                Closing::Giving => {
                    if !self.ranking.step(scope, &mut |_, row| context.emit(row)) {
                        self.ranking.clear();
                        self.closing = Closing::Nothing;
                    } else if let Some((fault, _)) = self.ranking.fault.take() {
                        context.reject_value(&fault, None);
                    }
                }
            }
        }
        Flow::Paused
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        self.waiting.first().map(Due::from)
    }

    fn table(&mut self, page: &mut TablePage, renderer: &Renderer, _: Watermark, scope: &Scope) {
        let mut upcoming = page.from.window.or(self.waiting.first());
        while let Some(window) = upcoming.filter(|_| page.may_go_on()) {
            let show = |_: &[u8], row: &[Value]| TableRow::of(renderer, Some(window), None, row);
            self.pages.fill(page, window, scope, show, |page| {
                let (mut ranking, mut reading) = (self.waiting.ranking(), Reading::new(window));
                self.waiting.read(&mut reading, (&mut ranking, scope), || page.may_go_on());
                ranking
            });
            upcoming = self.waiting.window_after(window);
        }
    }

    fn size(&self) -> StateSize {
        self.waiting.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        self.waiting.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.waiting.load(tables)
    }
}

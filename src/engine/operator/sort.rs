//! Holds each row until the watermark has passed its time, and gives them in that order.

use std::ops::Range;

use super::sorter::{Sorter, SorterTables};
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::aggregate::evaluate_arguments;
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::ranking::{Columns, Markers, Order, Place};
use crate::engine::round::{Lateness, Outcome};
use crate::engine::row::{Row, decode_row};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Due, StateSize};
use crate::paged::Space;
use crate::plan::{self, Checks, SortKey};
use crate::time::{Duration, Watermark};

const ROWS: SorterTables = SorterTables {
    entries: TableName { name: "sorted rows", version: 1 },
    totals: TableName { name: "sorted totals", version: 1 },
};

pub struct Sort {
    plan: plan::Sort,
    rows: Sorter,
    place: Place,
    values: Vec<u8>,
}

/// Bytes that sort as the row does by these keys. They are equal for peers.
#[inline]
pub fn order_of<'a>(
    order_by: &[SortKey],
    (chunk, row): (&Chunk, usize),
    context: &Context,
    place: &'a mut Place,
) -> &'a [u8] {
    if order_by.is_empty() {
        return &[];
    }
    // A row's place cannot wait to see whether others have numbers, so a missing marker is text.
    let markers = Markers::Decided(&Columns::default());
    let order = Order { partition_by: &[], order_by, limit: None };
    order.place(&chunk.row(row), &context.scope(), markers, place);
    &place.bytes
}

/// Finds the bad values that a later step would meet.
pub fn check(checks: &Checks, chunk: &Chunk, work: &mut Preparing) -> Result<(), TooLarge> {
    work.columns(&checks.values, chunk)?;
    evaluate_arguments(&checks.calls, chunk, work).map(drop)
}

impl Sort {
    pub fn new(plan: plan::Sort, space: &Space) -> Self {
        Self { plan, rows: Sorter::new(space), place: Place::default(), values: Vec::new() }
    }
}

impl Operator for Sort {
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        self.plan.then_by.iter().try_for_each(|key| work.evaluate(&key.value, chunk).map(drop))?;
        check(&self.plan.checks, chunk, work).map(|()| chunk.into())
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
            let Some(time) = chunk.instant(self.plan.time, row) else { continue };
            let due = time.timestamp() + Duration::MILLISECOND;
            context.moment = chunk.moment(row);
            if context.watermark_at(context.moment).has_reached(due) {
                context.fates.note(context.moment, Outcome::Late(Lateness::OutOfOrder));
                continue;
            }
            context.fates.note(context.moment, Outcome::Counted);
            self.values.clear();
            chunk.encode(row, &mut self.values);
            let order = order_of(&self.plan.then_by, (chunk, row), context, &mut self.place);
            self.rows.push(time, order, &self.values);
            if context.comes_sooner(due) {
                return row + 1;
            }
        }
        rows.end
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        let watermark = context.risen();
        while self.rows.is_due(watermark) {
            if context.must_pause() {
                return Flow::Paused;
            } else if let Some(row) = self.rows.pop() {
                context.emit(&Row::from_iter(decode_row(row.value(), self.plan.width)));
            }
        }
        Flow::Done
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        self.rows.first_due().map(|at| Due { window: None, at })
    }

    fn page_out(&mut self) {
        self.rows.page_out();
    }

    fn size(&self) -> StateSize {
        self.rows.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        self.rows.save(ROWS, tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.rows.load(ROWS, tables)
    }
}

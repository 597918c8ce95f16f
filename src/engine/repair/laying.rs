//! Takes up a [base](super::bases), and lays the next one on the way.
//!
//! Besides the operators, a base has the rows that they had given and could still change, and what
//! the rest of its repair then made of those. That is what a consumer held when the repair ended.

use super::bases::{Base, Image, Site};
use super::difference::HeldRows;
use super::recomputation::Recomputation;
use super::work::Setting;
use crate::engine::agenda::BUDGET;
use crate::engine::codec::Unreadable;
use crate::engine::operator::{Flow, KeyHold};
use crate::engine::state::{Loader, Owner, Saver, TableName};
use crate::engine::{Forecast, Reject, ResultRow, Sink, Stamp};
use crate::time::{Timestamp, Watermark};

const STANDING: TableName = TableName { name: "standing rows", version: 1 };
const AHEAD: TableName = TableName { name: "rows ahead", version: 1 };

pub struct Laying {
    /// The standing rows until it is laid, and then those ahead.
    rows: HeldRows,
    stage: Stage,
}

enum Stage {
    Reading,
    Closing,
    Laid(Saver),
}

/// The rows that a pass computes, and so also those of its base.
pub struct Computed<'a>(pub &'a mut HeldRows, pub Option<&'a mut Laying>);

impl Laying {
    pub fn new(Setting { reach, space, .. }: &Setting) -> Self {
        Self { rows: HeldRows::standing(reach, space), stage: Stage::Reading }
    }

    /// `old` and `new` are blank, and `run` has read nothing.
    pub fn take_up(
        &mut self,
        base: &Base,
        run: &mut Recomputation,
        [old, new]: [&mut HeldRows; 2],
    ) -> Result<(), Unreadable> {
        let (tables, space) = (&mut base.image.tables()?, run.graph.space.clone());
        let (mut standing, mut ahead) = (space.table(), space.table());
        let own = &mut Loader { tables, owner: Owner::Query };
        own.paged(STANDING, &mut standing).and_then(|()| own.paged(AHEAD, &mut ahead))?;
        let standing = standing.freeze();
        self.rows.rows.restore(&standing);
        new.lay_over(&standing);
        old.lay_over(&standing);
        old.rows = ahead;
        run.load(tables)
    }

    pub fn is_laid(&self) -> bool {
        matches!(self.stage, Stage::Laid(_))
    }

    /// One step. `run` has read up to the site, and is idle.
    pub fn go_on(&mut self, run: &mut Recomputation, site: &Site, setting: &Setting) {
        let Setting { plan, reach, space, .. } = setting;
        let is_by_key = plan.closes_by_key();
        if matches!(self.stage, Stage::Reading) {
            let limit = site.limit.timestamp().unwrap_or(Timestamp::MIN);
            run.graph.hold_keys(KeyHold::ClosingTo(limit));
            run.raise_watermark(
                if is_by_key { Watermark::Unknown } else { site.limit },
                site.clock,
            );
            run.end_batch();
            return self.stage = Stage::Closing;
        }
        // Runs are shared with later bases and with the query, and what is resident would be copied.
        if run.graph.page_out_some(&mut { BUDGET }) == Flow::Paused {
            return;
        }
        run.graph.page_out();
        if !is_by_key {
            self.rows.forget_windows(site.limit - run.graph.output_lag() - reach.lateness);
        }
        let mut saver = Saver::flushing();
        run.save(&mut saver);
        run.graph.hold_keys(KeyHold::Open);
        saver.of(Owner::Query).paged(STANDING, &mut self.rows.rows);
        let standing = self.rows.rows.freeze();
        self.rows = HeldRows::new(reach, Default::default(), space);
        self.rows.lay_over(&standing);
        self.stage = Stage::Laid(saver);
    }

    /// Call once the pass has computed all its rows.
    pub fn finish(mut self) -> Option<Image> {
        let Stage::Laid(mut saver) = self.stage else { return None };
        saver.of(Owner::Query).paged(AHEAD, &mut self.rows.rows);
        Some(Image::of(saver))
    }
}

impl Sink for Computed<'_> {
    fn result(&mut self, result: &ResultRow<'_>) {
        self.0.result(result);
        self.1.iter_mut().for_each(|laying| laying.rows.result(result));
    }

    fn reject(&mut self, _: &Reject<'_>) {}

    fn end_batch(&mut self, _: Stamp, _: Forecast) {}
}

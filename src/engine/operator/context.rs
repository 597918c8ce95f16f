//! What an operator is lent while it changes its state.

use crate::engine::chunk::{Change, ChunkBuilder};
use crate::engine::publish::Publisher;
use crate::engine::round::{Fates, Moment, Times};
use crate::engine::row_rejects::{RowFault, RowRejects, Site};
use crate::engine::stages::StageFault;
use crate::engine::{Sink, Window};
use crate::expr::{BadValue, Scope, Value};
use crate::plan::StepId;
use crate::time::{Duration, Timestamp, Watermark};

pub struct Context<'a> {
    pub times: &'a Times,
    pub fates: &'a mut Fates,
    pub rejects: &'a mut RowRejects,
    pub step: StepId,
    pub out: &'a mut ChunkBuilder,
    pub publisher: &'a mut Publisher,
    pub sink: &'a mut dyn Sink,
    /// That of the timer, or of the row that was taken last.
    pub moment: Moment,
    /// How far its input's watermark is behind the query's.
    pub lag: Duration,
    /// The highest watermark of this round that is below its next timer.
    pub calm_until: Watermark,
    /// About how many more rows may be handled before the engine gives way.
    pub budget: &'a mut isize,
}

impl Context<'_> {
    /// The watermark that a row of this moment meets.
    #[inline]
    pub fn watermark_at(&self, moment: Moment) -> Watermark {
        self.times.before(moment) - self.lag
    }

    /// What the watermark has risen to, at a timer.
    pub fn risen(&self) -> Watermark {
        self.times.after(self.moment) - self.lag
    }

    /// For what a row brings out of other rows, which must not be taken for a row of its event.
    #[inline(always)]
    pub fn after_event(&self, moment: Moment) -> Moment {
        let is_event = moment.event().is_some_and(|event| event < self.times.event_count());
        if is_event { moment.next() } else { moment }
    }

    /// Whether a timer at this time would be due within the round, and before the next that is known.
    #[inline(always)]
    pub fn comes_sooner(&self, timer: Timestamp) -> bool {
        self.calm_until.has_reached(timer)
    }

    /// For expressions in which a bad value is NULL. It must be rejected where they are first computed.
    #[inline]
    pub fn scope(&self) -> Scope {
        self.times.scope(self.moment, true)
    }

    #[inline]
    pub fn strict_scope(&self) -> Scope {
        self.times.scope(self.moment, false)
    }

    /// Lists a row that it has made from its state among the rejects. `outcome` is a sentence.
    #[cold]
    pub fn reject(&mut self, row: &[Value], bad: &BadValue, outcome: &str) {
        let fault = RowFault { site: Site::Within(self.step, 0), row, bad, outcome, group: None };
        self.rejects.add(&fault, self.times, self.moment);
    }

    /// The same for a value that a stage has taken as NULL, in the row of a `group` if it is one.
    #[cold]
    pub fn reject_value(&mut self, fault: &StageFault, group: Option<(Window, &[u8])>) {
        let (StageFault { stage, row, bad }, outcome) = (fault, "The operation gave NULL.");
        let fault = RowFault { site: Site::Within(self.step, *stage), row, bad, outcome, group };
        self.rejects.add(&fault, self.times, self.moment);
    }

    /// As [`Self::must_pause`], and counts nothing.
    #[inline]
    pub fn is_spent(&self) -> bool {
        *self.budget <= 0 || self.out.is_full()
    }

    /// Counts one more piece of work, unless it is time to return [`Flow::Paused`](super::Flow).
    #[inline]
    pub fn must_pause(&mut self) -> bool {
        let must_pause = self.is_spent();
        *self.budget -= isize::from(!must_pause);
        must_pause
    }

    #[inline]
    pub fn emit(&mut self, row: &[Value<'_>]) {
        self.out.push(self.moment, Change::Insert, row);
    }
}

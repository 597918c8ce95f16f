//! What an operator is lent while it changes its state.

use crate::engine::Sink;
use crate::engine::chunk::{Change, ChunkBuilder};
use crate::engine::publish::Publisher;
use crate::engine::round::{Fates, Moment, Times};
use crate::expr::{Scope, Value};
use crate::time::{Duration, Timestamp, Watermark};

pub struct Context<'a> {
    pub times: &'a Times,
    pub fates: &'a mut Fates,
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

    /// For expressions over state, where no event can be rejected and so a bad value is NULL.
    #[inline]
    pub fn scope(&self) -> Scope {
        self.times.scope(self.moment, true)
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

//! What an aggregation does at the end of a micro-batch: early rows, snapshots, and the index that
//! spares a reader of the table the ranking of a large window.

use super::Aggregation;
use super::firing::Job;
use super::touched::Keys;
use crate::engine::operator::{Context, Flow};
use crate::engine::window::WindowStore;
use crate::engine::{Kind, Window};
use crate::plan::OutputMode;
use crate::time::{Timestamp, Watermark};

/// How much work keeping an index up may take for each group, before ranking anew is the cheaper.
const UPKEEP_PER_GROUP: u64 = 4;

#[derive(Clone, Copy)]
pub enum BatchEnd {
    Done,
    Dealing,
    /// The windows up to this one have had their turn.
    After(Window),
    /// See [`Operator::restate`](super::Operator::restate).
    Restating {
        after: Option<Window>,
        early_until: Timestamp,
    },
}

/// With `append` output no result needs the index of an open window, but reads of the table do.
#[derive(Default)]
pub struct Watch {
    /// A read found it too large to rank.
    wanted: Option<Window>,
    /// How much more work is spent on indexes, unless the table is read again.
    pub upkeep: u64,
}

impl<S: WindowStore> Aggregation<S> {
    /// Whether the end of a micro-batch has a use for the keys that took an event in it.
    pub(super) fn wants_keys(&self) -> bool {
        match self.mode {
            OutputMode::Append => self.watch.upkeep > 0,
            OutputMode::Update => true,
            OutputMode::Complete => self.firing.index.is_some(),
        }
    }

    /// A read of the table has used an index, or `wanted` one.
    pub(super) fn watch(&mut self, wanted: Option<Window>) {
        if self.firing.index.as_ref().is_some_and(|index| index.is_shallow()) {
            let groups = self.store.resident_size().rows + self.store.paged_size().rows;
            self.watch.wanted = wanted.or(self.watch.wanted);
            self.watch.upkeep = groups.saturating_mul(UPKEEP_PER_GROUP);
            self.notes_keys = self.wants_keys();
        }
    }

    pub(super) fn end_batch(&mut self, context: &mut Context) -> Flow {
        let watermark = self.heeded(context.watermark_at(context.moment));
        let is_complete = self.mode == OutputMode::Complete;
        if std::mem::take(&mut self.has_counted) && (self.notes_keys || is_complete) {
            self.batch_end = BatchEnd::Dealing;
        }
        while self.firing.run(&mut self.store, &mut self.groups, context) == Flow::Done {
            self.batch_end = match self.batch_end {
                BatchEnd::Done => return Flow::Done,
                BatchEnd::Dealing => {
                    let windows_of = |span| self.placing.windows(span, watermark);
                    if self.touched.deal(windows_of, context) == Flow::Paused {
                        break;
                    } else if is_complete {
                        self.firing.push(Job::Reset);
                    }
                    BatchEnd::After(Window::bound(Watermark::Unknown))
                }
                BatchEnd::After(last) => self.queue_window_after(last, watermark),
                BatchEnd::Restating { after, early_until } => {
                    self.restate_window(after, early_until, watermark)
                }
            };
        }
        Flow::Paused
    }

    fn queue_window_after(&mut self, last: Window, watermark: Watermark) -> BatchEnd {
        let next = match self.mode {
            OutputMode::Complete => self.store.next_window(last),
            OutputMode::Append | OutputMode::Update => self.touched.first_window(),
        };
        let Some(window) = next else {
            self.touched.clear();
            self.tend_watch(watermark - self.lateness);
            return BatchEnd::Done;
        };
        let keys = self.notes_keys.then(|| self.touched.take(window));
        self.firing.push(match self.mode {
            OutputMode::Append => Job::Index { window, keys: keys.unwrap_or_else(|| Keys::of([])) },
            OutputMode::Update => Job::fire(Kind::Early, window, keys),
            OutputMode::Complete => Job::fire(Kind::Snapshot, window, keys),
        });
        BatchEnd::After(window)
    }

    fn restate_window(
        &mut self,
        after: Option<Window>,
        early_until: Timestamp,
        watermark: Watermark,
    ) -> BatchEnd {
        let next =
            self.store.next_window(after.unwrap_or(Window::bound(watermark - self.lateness)));
        let Some(window) = next else { return BatchEnd::Done };
        let kind = match self.mode {
            OutputMode::Complete => Kind::Snapshot,
            _ if watermark.has_reached(window.end) => Kind::Late,
            _ if window.end <= early_until => Kind::Early,
            _ => return BatchEnd::Done,
        };
        if kind == Kind::Snapshot && after.is_none() {
            self.firing.push(Job::Reset);
        }
        self.firing.push(Job::fire(kind, window, None));
        BatchEnd::Restating { after: Some(window), early_until }
    }

    fn tend_watch(&mut self, gone: Watermark) {
        let spent = std::mem::take(&mut self.firing.upkeep);
        self.watch.upkeep = self.watch.upkeep.saturating_sub(spent);
        self.notes_keys = self.wants_keys();
        let wanted = self.watch.wanted.take().filter(|window| !gone.has_reached(window.end));
        if !self.notes_keys {
            self.firing.index.iter_mut().for_each(|index| index.clear(&self.space));
        } else if let Some(window) = wanted {
            self.firing.push(Job::Index { window, keys: Keys::of([]) });
        }
    }
}

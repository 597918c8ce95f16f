//! What is left to do of the entry or timer under way, so that the engine can stop at any point.

use std::ops::Range;
use std::sync::Arc;

use super::round::{Fates, Round, Times};
use super::{Engine, Entry, Failure, Forecast, Ports, Reject, ResultRow, ResultRows, Sink, Stamp};
use crate::expr::RunawayWatch;
use crate::paged::Space;
use crate::time::Watermark;

/// About how many rows the engine handles before it gives way.
pub(super) const BUDGET: isize = 16_384;
/// What a task counts as, besides its rows.
const ROWS_PER_TASK: isize = 16;

/// How much of the budget it takes to copy or compare so many bytes.
#[inline]
pub(super) fn rows_worth(bytes: usize) -> isize {
    (bytes / 128).cast_signed()
}

pub(super) enum Task {
    /// Only what alignment has released, which goes before any task.
    Nothing,
    /// Lets as much of the entry into the micro-batch as its caps allow.
    Admit {
        source: usize,
        entry: Arc<Entry>,
    },
    /// Goes on with an entry that comes in pieces, or with a request that has several entries.
    NextPiece {
        source: usize,
    },
    Read {
        source: usize,
        entry: Arc<Entry>,
        events: Range<usize>,
    },
    /// Recomputes the watermark and gives the early rows. With no word on whether entries are
    /// waiting, they are if a cap has cut one.
    EndBatch {
        has_remainder: Option<bool>,
    },
    /// Tells the sink, once the operators have given all that is due.
    Publish {
        has_remainder: bool,
    },
}

impl Engine {
    pub(super) fn times(&self, mut watermarks: Vec<Watermark>, stamp: Stamp) -> Times {
        if let Some(ceiling) = self.ceiling {
            watermarks.iter_mut().for_each(|watermark| *watermark = ceiling.min(*watermark));
        }
        let processing_time = self.shown_time().unwrap_or(self.clock);
        Times { watermarks, clock: self.clock, processing_time, ..Times::unknown(stamp) }
    }

    /// A round with no events, in which the watermark comes to `watermark`.
    pub(super) fn push_bare_round(&mut self, watermark: Watermark, ends_batch: bool) {
        let before = std::mem::replace(&mut self.watermark, watermark);
        let times = self.times(vec![before, watermark], Stamp::of_timer(self.clock));
        self.graph.push(Round { events: None, times, fates: Fates::default(), ends_batch });
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.agenda.is_empty() || !self.graph.is_idle()
    }

    /// After a fault of the space, or too many runaway calls, nothing reaches the sink, and any other
    /// failure may stem from that.
    pub(super) fn work(&mut self, ports: &mut Ports) -> Result<(), Failure> {
        let (space, watch) = (self.space().clone(), self.runaways.watch());
        let sink = &mut Checked { sink: ports.sink, space: &space, watch: &watch };
        let outcome = self.do_tasks(&mut Ports { input: ports.input, sink });
        let runaways = self.runaways.note(watch, (self.counts.read, self.clock));
        space.check().map_err(Failure::Paging).and(runaways).and(outcome)
    }

    /// The operators finish each round before the next task, so few rounds ever wait.
    fn do_tasks(&mut self, ports: &mut Ports) -> Result<(), Failure> {
        let mut budget = BUDGET;
        while budget > 0 && self.is_busy() {
            budget -= ROWS_PER_TASK;
            if !self.graph.is_idle() {
                let done = self.graph.run(&mut self.publisher, ports.sink, &mut budget)?;
                done.into_iter().for_each(|round| self.close_round(round, ports.sink));
            } else if !self.release_one(ports)? {
                match self.agenda.pop_front() {
                    None | Some(Task::Nothing) => {}
                    Some(Task::Admit { source, entry }) => self.admit(source, entry),
                    Some(Task::NextPiece { source }) => match ports
                        .entry(source, self.cursors[source])?
                    {
                        Some(piece) => self.admit(source, piece),
                        // An excerpt of a log may end between the entries of a request.
                        None if self.cursors[source].event == 0 => {}
                        None => {
                            return Err(Failure::Input("a part of a batch is missing".to_owned()));
                        }
                    },
                    Some(Task::Read { source, entry, events }) => {
                        let head_start = ports.input.head_start(source, &entry);
                        self.read_some(source, entry, events, head_start)
                    }
                    Some(Task::EndBatch { has_remainder }) => self.end_micro_batch(has_remainder),
                    Some(task @ Task::Publish { .. }) if !self.graph.rejects.is_empty() => {
                        self.graph.rejects.give(&mut self.counts, ports.sink, &mut budget);
                        self.agenda.push_front(task);
                    }
                    Some(Task::Publish { has_remainder }) => {
                        if !has_remainder && self.steer_before_publishing(ports)? {
                            return Ok(());
                        }
                        self.publish_batch(has_remainder, ports.sink)?
                    }
                }
            }
        }
        Ok(())
    }
}

struct Checked<'a> {
    sink: &'a mut dyn Sink,
    space: &'a Space,
    watch: &'a RunawayWatch,
}

impl Checked<'_> {
    #[inline]
    fn is_sound(&self) -> bool {
        self.space.check().is_ok() && !self.watch.has_cut_off()
    }
}

impl Sink for Checked<'_> {
    fn result(&mut self, result: &ResultRow<'_>) {
        if self.is_sound() {
            self.sink.result(result);
        }
    }

    fn results(&mut self, results: ResultRows) {
        if self.is_sound() {
            self.sink.results(results);
        }
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        if self.is_sound() {
            self.sink.reject(reject);
        }
    }

    fn end_batch(&mut self, stamp: Stamp, forecast: Forecast) {
        if self.is_sound() {
            self.sink.end_batch(stamp, forecast);
        }
    }

    fn results_given(&self) -> Option<u64> {
        self.sink.results_given()
    }

    fn flush_results(&mut self) {
        if self.space.check().is_ok() {
            self.sink.flush_results();
        }
    }
}

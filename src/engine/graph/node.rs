//! Gives one operator its rows and timers in the order of their moments, for as long as it may run.

use super::inlet::{Feeder, Inlet, Taker};
use crate::engine::agenda::rows_worth;
use crate::engine::chunk::{CHUNK_ROWS, Chunk, ChunkBuilder};
use crate::engine::operator::{Context, Flow, Operator, TooLarge};
use crate::engine::publish::Publisher;
use crate::engine::round::{Fates, Moment, Times};
use crate::engine::row_rejects::{LEFT_OUT, RowFault, RowRejects, Site};
use crate::engine::state::Owner;
use crate::engine::{Failure, Interrupt, Sink};
use crate::plan::StepId;
use crate::time::{Duration, Watermark};

pub struct Node {
    pub owner: Owner,
    pub operator: Box<dyn Operator>,
    /// How far its input's watermark is behind the query's.
    pub lag: Duration,
    pub is_gate: bool,
    pub inlets: Vec<Inlet>,
    out: ChunkBuilder,
    /// No timer is due before this moment, and the watermark has come this far without one.
    from: Moment,
    watermark: Watermark,
    activity: Activity,
    /// Whether it has been given a row of this round.
    has_taken_rows: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Choosing,
    /// It takes nothing until that is done.
    PagingOut,
    Expiring(Moment),
    AfterRow(Moment),
    Timer(Moment),
    BatchEnd,
    /// With the slice.
    Done,
}

/// What all nodes share for one slice of a round.
pub struct Shared<'a> {
    pub times: &'a Times,
    pub fates: &'a mut Fates,
    pub rejects: &'a mut RowRejects,
    pub publisher: &'a mut Publisher,
    pub sink: &'a mut dyn Sink,
    pub budget: &'a mut isize,
    /// The first moment after the slice.
    pub end: Moment,
    pub ends_batch: bool,
    pub interrupt: &'a Interrupt,
}

impl Node {
    pub fn new(
        owner: Owner,
        operator: Box<dyn Operator>,
        inlets: Vec<Inlet>,
        lag: Duration,
        is_gate: bool,
    ) -> Self {
        let out = ChunkBuilder::default();
        let (from, watermark, activity) = (Moment::of_rise(0), Watermark::Unknown, Activity::Done);
        Self {
            owner,
            operator,
            lag,
            is_gate,
            inlets,
            out,
            from,
            watermark,
            activity,
            has_taken_rows: false,
        }
    }

    /// The node that takes the results is none of the plan's.
    fn step(&self) -> StepId {
        if let Owner::Step(step) = self.owner { step } else { StepId::MAX }
    }

    pub fn begin_round(&mut self, times: &Times) {
        self.has_taken_rows = false;
        self.come_to(Moment::of_rise(0), times);
    }

    fn come_to(&mut self, moment: Moment, times: &Times) {
        (self.from, self.watermark) = (moment, times.before(moment) - self.lag);
    }

    /// `events` are those of the slice, with their source.
    pub fn begin_slice(
        &mut self,
        events: Option<&(usize, Chunk)>,
        is_alone: bool,
        (times, fates, interrupt): (&Times, &mut Fates, &Interrupt),
        budget: &mut isize,
    ) -> Result<(), TooLarge> {
        let start = Activity::AfterRow(Moment::of_rise(0));
        let is_due = self.operator.alarm().is_some_and(|alarm| alarm <= times.clock);
        self.activity = if self.inlets.is_empty() || is_due { start } else { Activity::Choosing };
        let taker = Taker { operator: &*self.operator, lag: self.lag };
        for inlet in &mut self.inlets {
            (inlet.ready, inlet.is_unchecked) = (None, true);
            if let Some((_, chunk)) = events.filter(|(it, _)| inlet.feeder == Feeder::Scan(*it)) {
                inlet.prepare(chunk, taker, is_alone, (times, fates, interrupt), budget)?;
            }
        }
        Ok(())
    }

    /// Has each inlet show its next row, or run dry.
    fn fill_inlets(&mut self, earlier: &mut [Self], shared: &mut Shared) -> Result<Flow, Failure> {
        let taker = Taker { operator: &*self.operator, lag: self.lag };
        for inlet in &mut self.inlets {
            inlet.drop_excluded(shared.fates);
            while let (None, Feeder::Node(feeder)) = (inlet.head(), inlet.feeder) {
                if *shared.budget <= 0 {
                    return Ok(Flow::Paused);
                } else if let Some(chunk) = inlet.unprepared.pop() {
                    prepare_or_halve(inlet, (&chunk, earlier[feeder].step()), taker, shared)?;
                } else if earlier[feeder].activity == Activity::Done {
                    inlet.ready = None;
                    break;
                } else {
                    let _ = run(&mut earlier[..=feeder], shared)?;
                    *shared.budget -= rows_worth(earlier[feeder].out.bytes());
                    inlet.unprepared.extend(earlier[feeder].out.finish());
                }
            }
        }
        Ok(Flow::Done)
    }

    fn make_room(&mut self, budget: &mut isize) -> Flow {
        if self.activity == Activity::Choosing && !self.operator.holds_too_much() {
            return Flow::Done;
        }
        self.activity = Activity::PagingOut;
        self.operator.page_out_some(budget)
    }

    /// Begins what comes first: rows, a timer, or the end of the micro-batch.
    fn choose(&mut self, shared: &mut Shared) {
        let (times, lag, timer) =
            (shared.times, self.lag, self.operator.next_timer(self.watermark));
        let rise =
            timer.and_then(|at| times.first_rise(self.from, |it| (it - lag).has_reached(at)));
        let rise = rise.filter(|rise| *rise < shared.end);
        let heads = || self.inlets.iter().enumerate().filter_map(|(at, it)| Some((it.head()?, at)));
        // Rows that a rise brought out go ahead of it.
        let first = heads().min().filter(|(moment, _)| rise.is_none_or(|rise| *moment <= rise));
        let Some((moment, index)) = first else {
            let last = if shared.ends_batch { Activity::BatchEnd } else { Activity::Done };
            return self.activity = rise.map_or(last, Activity::Timer);
        };
        if !self.has_taken_rows {
            return (self.has_taken_rows, self.activity) = (true, Activity::Expiring(moment));
        }
        let rival = heads().filter(|(_, other)| *other != index).min();
        let is_due = |moment: &Moment| {
            rise.is_none_or(|rise| *moment <= rise)
                && rival.is_none_or(|rival| (*moment, index) < rival)
        };
        let below_timer =
            timer.map_or(Watermark::End, |at| Watermark::At(at - Duration::MILLISECOND));
        let calm_until = below_timer.min(times.last() - lag);
        let step = self.step();
        let Inlet { ready: Some((input, next)), side, .. } = &mut self.inlets[index] else {
            return;
        };
        let moments = &input.chunk.rows.moments;
        let waiting = &moments[*next..moments.len().min(*next + CHUNK_ROWS)];
        let rows = *next..*next + waiting.partition_point(is_due);
        let context = &mut shared.lend((step, &mut self.out), moment, lag, calm_until);
        *next = self.operator.apply(*side, input, rows.clone(), context);
        *shared.budget -= (*next - rows.start).cast_signed();
        let last = moments[*next - 1];
        self.come_to(last, times);
        self.activity = Activity::AfterRow(last);
    }

    fn go_on(&mut self, moment: Moment, shared: &mut Shared) {
        let (times, activity) = (shared.times, self.activity);
        let context =
            &mut shared.lend((self.step(), &mut self.out), moment, self.lag, Watermark::End);
        let (flow, next) = match activity {
            Activity::Timer(_) => (self.operator.on_timer(context), Activity::Choosing),
            Activity::Expiring(_) => (self.operator.expire(context), Activity::Choosing),
            Activity::BatchEnd => (self.operator.on_batch_end(context), Activity::Done),
            _ => (self.operator.resume(context), Activity::Choosing),
        };
        if flow == Flow::Done {
            self.activity = next;
            if let Activity::Timer(rise) = activity {
                self.come_to(rise.next(), times);
            }
        }
    }
}

impl Shared<'_> {
    fn lend<'a>(
        &'a mut self,
        (step, out): (StepId, &'a mut ChunkBuilder),
        moment: Moment,
        lag: Duration,
        calm_until: Watermark,
    ) -> Context<'a> {
        let Self { times, fates, rejects, publisher, sink, budget, .. } = self;
        Context {
            times,
            fates,
            rejects,
            step,
            out,
            publisher,
            sink: *sink,
            moment,
            lag,
            calm_until,
            budget,
        }
    }
}

/// Runs the last of `nodes`, and those that feed it, until it is done with the slice, has made a
/// chunk, or the budget is spent.
pub fn run(nodes: &mut [Node], shared: &mut Shared) -> Result<Flow, Failure> {
    let Some((node, earlier)) = nodes.split_last_mut() else { return Ok(Flow::Done) };
    loop {
        match node.activity {
            Activity::Done => return Ok(Flow::Done),
            _ if *shared.budget <= 0 || node.out.is_full() => {
                return node
                    .operator
                    .failure()
                    .map_or(Ok(Flow::Paused), |it| Err(Failure::TooLarge(it)));
            }
            Activity::Expiring(moment) | Activity::AfterRow(moment) | Activity::Timer(moment) => {
                node.go_on(moment, shared)
            }
            Activity::BatchEnd => node.go_on(shared.end, shared),
            Activity::Choosing | Activity::PagingOut => {
                if node.fill_inlets(earlier, shared)? == Flow::Paused
                    || node.make_room(shared.budget) == Flow::Paused
                {
                    return Ok(Flow::Paused);
                }
                node.choose(shared);
            }
        }
    }
}

fn prepare_or_halve(
    inlet: &mut Inlet,
    (chunk, feeder): (&Chunk, StepId),
    taker: Taker,
    shared: &mut Shared,
) -> Result<(), Failure> {
    let (is_alone, middle) = (chunk.len() <= 1, chunk.len() / 2);
    let work = (shared.times, &mut *shared.fates, shared.interrupt);
    match inlet.prepare_sound(chunk, taker, is_alone, work, shared.budget) {
        _ if shared.interrupt.is_raised() => {
            inlet.ready = None;
            inlet.unprepared.push(chunk.clone());
            return Err(Failure::Interrupted);
        }
        Err(cause) if is_alone => return Err(Failure::TooLarge(cause.to_string())),
        Err(TooLarge) => {
            inlet
                .unprepared
                .extend([chunk.filtered(|it| it >= middle), chunk.filtered(|it| it < middle)]);
        }
        Ok(faults) => {
            // One that is taken back was rejected when it came.
            for (at, bad) in faults.iter().filter(|(at, _)| !chunk.rows.changes[*at].takes_back()) {
                let (site, row) = (Site::After(feeder), &chunk.row(*at));
                let fault = RowFault { site, row, bad, outcome: LEFT_OUT, group: None };
                shared.rejects.add(&fault, shared.times, chunk.moment(*at));
            }
        }
    }
    Ok(())
}

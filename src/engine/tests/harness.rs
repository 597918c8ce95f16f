//! Compiles a spec, feeds an engine from a log in memory, and records what comes out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use fastrand::Rng;
use serde_json::Value;

use super::head_starts::HeadStarts;
use super::scenario::{Action, Scenario};
use crate::engine::HeadStart;
use crate::engine::Interrupt;
use crate::engine::{
    Command, CommandKind, Content, Cursor, Engine, Entry, Failure, Forecast, Input, Kind, Notice,
    Place, Progress, Reason, Reject, ResultRow, Sink, Stamp,
};
use crate::event::{Envelope, EventsBuilder};
use crate::paged::Space;
use crate::plan::spec::StreamSettings;
use crate::plan::{self, Catalog, Checked, Origin, Plan, PlanLimits};
use crate::time::{ClockTime, Timestamp, Watermark};

/// [`Watermark::End`] as a number.
pub const END_OF_TIME: i64 = i64::MAX;
/// That of a rejected row.
pub const NO_OFFSET: u64 = u64::MAX;

/// Every stream declares the same partitions, and `queries.upstream` may be read.
#[derive(Default)]
pub struct Names {
    pub partitions: &'static [&'static str],
    pub upstream: Option<Arc<Checked>>,
}

impl Catalog for Names {
    fn stream(&self, _: &str) -> Option<StreamSettings> {
        let partitions = self.partitions.iter().map(ToString::to_string).collect();
        Some(StreamSettings { partitions: Some(partitions), ..StreamSettings::default() })
    }

    fn query(&self, _: &str) -> Option<Arc<Checked>> {
        self.upstream.clone()
    }
}

impl Names {
    pub fn compile(&self, spec: &Value) -> Checked {
        plan::read_query_spec(spec)
            .and_then(|spec| plan::compile(&spec, self, &PlanLimits::default()))
            .unwrap_or_else(|faults| panic!("{faults} in {spec}"))
    }
}

pub fn plan_of(spec: &Value) -> Arc<Plan> {
    Names::default().compile(spec).plan
}

pub fn clock(millis: i64) -> ClockTime {
    ClockTime(Timestamp::from_millis(millis))
}

#[derive(Default)]
pub struct Log {
    sources: BTreeMap<String, Vec<Arc<Entry>>>,
    pub commands: Vec<Command>,
    stamps: Vec<Stamp>,
}

impl Log {
    /// Appends one request of partitions and events.
    pub fn append<'a>(
        &mut self,
        stream: &str,
        at: i64,
        events: impl IntoIterator<Item = (&'a str, String)>,
    ) {
        self.append_as(false, stream, at, events);
    }

    pub fn backfill<'a>(
        &mut self,
        stream: &str,
        at: i64,
        events: impl IntoIterator<Item = (&'a str, String)>,
    ) {
        self.append_as(true, stream, at, events);
    }

    fn append_as<'a>(
        &mut self,
        is_backfill: bool,
        stream: &str,
        at: i64,
        events: impl IntoIterator<Item = (&'a str, String)>,
    ) {
        let mut builder = EventsBuilder::new();
        for (partition, json) in events {
            let envelope = Envelope { partition: Some(partition), ..Envelope::default() };
            builder.push(&json, envelope).unwrap();
        }
        let (stamp, mut events) = (self.stamp(at), builder.finish());
        events.set_backfill(is_backfill);
        self.push(stream, stamp, Content::Events(events));
    }

    pub fn heartbeat(&mut self, stream: &str, at: i64, partition: Option<&str>, time: i64) {
        let (partition, watermark) = (partition.map(Into::into), Timestamp::from_millis(time));
        let stamp = self.stamp(at);
        self.push(stream, stamp, Content::Heartbeat { partition, watermark });
    }

    pub fn notice(&mut self, stream: &str, at: i64, notice: Notice) {
        let stamp = self.stamp(at);
        self.push(stream, stamp, Content::Notice(notice));
    }

    pub fn command(&mut self, at: i64, kind: CommandKind) {
        let stamp = self.stamp(at);
        self.commands.push(Command { stamp, kind });
    }

    pub fn push(&mut self, source: &str, stamp: Stamp, content: Content) {
        let entries = self.sources.entry(source.into()).or_default();
        let first_offset = entries.last().map_or(0, |last| match &last.content {
            Content::Events(rows) | Content::Rows { rows, .. } => {
                last.first_offset + rows.len() as u64
            }
            Content::Heartbeat { .. } | Content::Notice(_) | Content::Kept { .. } => {
                last.first_offset
            }
        });
        entries.push(Arc::new(Entry { stamp, first_offset, content }));
    }

    pub fn stamp(&mut self, at: i64) -> Stamp {
        let stamp = Stamp { time: clock(at), place: Place(self.stamps.len() as u64 + 1) };
        self.stamps.push(stamp);
        stamp
    }

    pub fn entry(&self, source: &str, number: u64) -> Option<Arc<Entry>> {
        self.sources.get(source)?.get(number as usize).cloned()
    }

    /// One for each write.
    pub fn stamps(&self) -> &[Stamp] {
        &self.stamps
    }

    /// The horizon once everything up to and at this time has been written.
    pub fn horizon(&self, at: i64) -> Stamp {
        let written = self.stamps.partition_point(|stamp| stamp.time <= clock(at));
        Stamp { time: clock(at), place: Place(written as u64) }
    }

    /// Some of the horizons that a server could give on the way to `end`, then that one.
    pub fn some_horizons(&self, end: i64, random: &mut Rng) -> Vec<Stamp> {
        let start = self.stamps.first().map_or(end, |first| first.time.0.millis());
        let times = (start - 20..=end).map(|at| Stamp { time: clock(at), ..self.horizon(at - 1) });
        let rarity = random.u32(1..12);
        let mut horizons: Vec<Stamp> = times.chain(self.stamps.iter().copied()).collect();
        horizons.retain(|_| random.u32(..rarity) == 0);
        horizons.sort_unstable();
        horizons.push(self.horizon(end));
        horizons
    }
}

struct Reader<'a>(&'a Log, &'a Plan, &'a mut HeadStarts);

impl Input for Reader<'_> {
    fn entry(&mut self, source: usize, number: u64) -> Result<Option<Arc<Entry>>, String> {
        let (Origin::Stream(name) | Origin::Query(name)) = &self.1.sources[source].origin;
        Ok(self.0.entry(name, number))
    }

    fn head_start(&mut self, source: usize, entry: &Arc<Entry>) -> Option<&mut HeadStart> {
        Some(self.2.of(source, entry))
    }
}

impl Scenario {
    pub fn prepare(&self) -> (Arc<Plan>, Log) {
        let mut log = Log::default();
        for write in &self.log {
            match &write.action {
                Action::Events(events) => {
                    log.append("s", write.at, events.iter().map(|it| (it.partition, it.to_json())));
                }
                Action::Heartbeat(name, time) => log.heartbeat("s", write.at, *name, *time),
                Action::Run => log.command(write.at, CommandKind::Run),
                Action::Drain => log.command(write.at, CommandKind::Drain),
            }
        }
        let names = Names { partitions: self.query.declared, upstream: None };
        (names.compile(&self.query.to_json()).plan, log)
    }
}

/// One engine at work.
pub struct Run<S = Recorder> {
    pub engine: Engine,
    pub sink: S,
    pub steps: u64,
    plan: Arc<Plan>,
    head_starts: HeadStarts,
}

impl<S: Sink + Default> Run<S> {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self::with_limit(plan, u64::MAX)
    }

    pub fn with_limit(plan: &Arc<Plan>, max_state_bytes: u64) -> Self {
        let starts = vec![Cursor::default(); plan.sources.len()];
        let engine =
            Engine::new(plan.clone(), &starts, max_state_bytes, Space::in_memory(u64::MAX));
        Self {
            head_starts: HeadStarts::new(&engine, plan),
            engine,
            sink: S::default(),
            steps: 0,
            plan: plan.clone(),
        }
    }

    pub fn step(&mut self, log: &Log, horizon: Stamp) -> Result<Progress, Failure> {
        self.steps += 1;
        assert!(self.steps < 1_000_000, "the engine never catches up");
        let command = log.commands.get(self.engine.commands_done()).copied();
        self.engine.step(
            &mut Reader(log, &self.plan, &mut self.head_starts),
            command,
            horizon,
            &mut self.sink,
        )
    }

    pub fn catch_up(&mut self, log: &Log, horizon: Stamp) -> Result<(), Failure> {
        while matches!(self.step(log, horizon)?, Progress::Working) {}
        Ok(())
    }

    /// Catches up, and on the way is now and then interrupted, or replaced by a restore of its own snapshot.
    pub fn catch_up_with_crashes(&mut self, log: &Log, horizon: Stamp, random: &mut Rng) {
        loop {
            let mut progress = Err(Failure::Interrupted);
            if random.u8(..4) == 0 {
                let checks_left = AtomicI32::new(random.i32(0..40));
                self.engine.heed(&Interrupt::when(move || checks_left.fetch_sub(1, Relaxed) == 0));
                progress = self.step(log, horizon);
                self.engine.heed(&Interrupt::default());
            }
            if progress == Err(Failure::Interrupted) {
                progress = self.step(log, horizon);
            }
            let progress = progress.unwrap();
            if self.engine.is_at_rest() && random.u8(..4) == 0 {
                self.restore();
            } else if self.engine.is_at_rest() && random.u8(..8) == 0 {
                self.engine.page_out();
            }
            if !matches!(progress, Progress::Working) {
                return;
            }
        }
    }

    pub fn restore(&mut self) {
        let snapshot = self.engine.snapshot();
        let before = self.restore_from(&snapshot);
        assert_eq!(self.engine.state_size().rows, before.state_size().rows);
        assert_eq!(self.engine.forecast(), before.forecast());
    }

    /// Any limit on state is lifted, and the memory is of another size. Gives the engine it had.
    pub fn restore_from(&mut self, snapshot: &crate::engine::Snapshot) -> Engine {
        self.restore_in(snapshot, [u64::MAX, 0, 2000][self.steps as usize % 3])
    }

    pub fn restore_in(&mut self, snapshot: &crate::engine::Snapshot, memory: u64) -> Engine {
        let space = Space::in_memory(memory);
        let restored = Engine::restore(self.plan.clone(), snapshot, u64::MAX, space);
        std::mem::replace(&mut self.engine, restored.unwrap())
    }
}

impl Run {
    /// As a query that is registered when all has been written.
    pub fn replay(plan: &Arc<Plan>, log: &Log, end: i64) -> Self {
        let mut run = Self::new(plan);
        run.catch_up(log, log.horizon(end)).unwrap();
        run
    }

    pub fn feed(&self) -> Feed {
        let counts = self.engine.counts();
        assert!(self.sink.open_batch.is_empty(), "results with no end of batch");
        assert_eq!(counts.rejected, self.sink.rejects.len() as u64);
        assert_eq!(
            counts.read,
            counts.counted + counts.filtered + counts.duplicates + counts.rejected
        );
        Feed {
            batches: self.sink.batches.clone(),
            rejects: self.sink.rejects.clone(),
            counted: counts.counted,
            filtered: counts.filtered,
            duplicates: counts.duplicates,
            watermark: millis(self.engine.watermark()),
        }
    }
}

/// All that a user can see of a query.
#[derive(Debug, Default)]
pub struct Feed {
    pub batches: Vec<Vec<Row>>,
    pub rejects: Vec<Rejected>,
    pub counted: u64,
    pub filtered: u64,
    pub duplicates: u64,
    pub watermark: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub kind: Kind,
    pub window: Option<(i64, i64)>,
    pub key: Value,
    pub row: Value,
    pub is_final: bool,
    pub watermark: Option<i64>,
    pub processing_time: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rejected {
    pub reason: Reason,
    pub source: usize,
    pub offset: u64,
    pub watermark: Option<i64>,
}

impl Feed {
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.batches.iter().flatten()
    }

    /// As text, so that a failure can show the first line that differs.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for batch in &self.batches {
            lines.extend(batch.iter().map(|it| {
                let Row { kind, window, key, row, is_final, watermark, processing_time } = it;
                format!("at {processing_time}, W {watermark:?}: {kind:?} {window:?} {key} {row} final {is_final}")
            }));
            lines.push("end of batch".into());
        }
        lines.extend(self.rejects.iter().map(|reject| format!("{reject:?}")));
        let Self { counted, filtered, duplicates, watermark, .. } = self;
        lines.push(format!("{counted} counted, {filtered} filtered, {duplicates} duplicates"));
        lines.push(format!("W {watermark:?}"));
        lines
    }
}

#[track_caller]
pub fn assert_same_lines(actual: &[String], expected: &[String], case: &dyn std::fmt::Display) {
    if actual != expected {
        let same = actual.iter().zip(expected).take_while(|(a, b)| a == b).count();
        let from = |lines: &[String]| lines[same..lines.len().min(same + 4)].join("\n");
        let before = actual[same.saturating_sub(3)..same].join("\n");
        panic!("{case}\nafter\n{before}\ngot\n{}\nexpected\n{}", from(actual), from(expected));
    }
}

#[derive(Clone, Default)]
pub struct Recorder {
    pub batches: Vec<Vec<Row>>,
    rejects: Vec<Rejected>,
    /// The event and the detail of each reject that has no offset.
    pub rejected_rows: Vec<(Value, String)>,
    pub open_batch: Vec<Row>,
}

impl Sink for Recorder {
    fn result(&mut self, result: &ResultRow<'_>) {
        let parse = |json: Option<&[u8]>| serde_json::from_slice(json.unwrap_or(b"null")).unwrap();
        self.open_batch.push(Row {
            kind: result.kind,
            window: result.window.map(|window| (window.start.millis(), window.end.millis())),
            key: parse(result.key),
            row: parse(result.row),
            is_final: result.is_final,
            watermark: millis(result.watermark),
            processing_time: result.processing_time.0.millis(),
        });
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        let Reject { reason, source, offset, watermark, event, detail, .. } = *reject;
        if offset.is_none() {
            self.rejected_rows.push((serde_json::from_str(event).unwrap(), detail.to_owned()));
        }
        let offset = offset.unwrap_or(NO_OFFSET);
        self.rejects.push(Rejected { reason, source, offset, watermark: millis(watermark) });
    }

    fn end_batch(&mut self, _: Stamp, _: Forecast) {
        if !self.open_batch.is_empty() {
            self.batches.push(std::mem::take(&mut self.open_batch));
        }
    }
}

fn millis(watermark: Watermark) -> Option<i64> {
    match watermark {
        Watermark::Unknown => None,
        Watermark::At(time) => Some(time.millis()),
        Watermark::End => Some(END_OF_TIME),
    }
}

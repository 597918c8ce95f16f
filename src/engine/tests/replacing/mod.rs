//! A query that is replaced in place gives, from then on, the rows of one that always had the new spec.

mod specs;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Log, Recorder, Row, plan_of};
use super::random::{self, START, for_each_seed, one_in, pick};
use super::scenario::{Action, Query, Schedule, Shape, Strategy, Write};
use crate::engine::{
    Command, CommandKind, Cursor, Engine, Entry, Failure, Input, Interrupt, Kind, Progress, Refill,
    Revision, Revisions, Stamp, TableCursor,
};
use crate::paged::Space;
use crate::plan::{Fit, Origin, OutputMode, Plan};

/// A log, and the plans that a query had over it.
struct History<'a> {
    log: &'a Log,
    first: Arc<Plan>,
    /// By the number of its command.
    revisions: BTreeMap<usize, Revision>,
}

impl Input for History<'_> {
    fn entry(&mut self, source: usize, number: u64) -> Result<Option<Arc<Entry>>, String> {
        let (Origin::Stream(name) | Origin::Query(name)) = &self.first.sources[source].origin;
        Ok(self.log.entry(name, number))
    }

    fn revisions(&mut self) -> Option<&mut dyn Revisions> {
        Some(self)
    }
}

impl Revisions for History<'_> {
    fn command(&self, number: usize) -> Result<Option<Command>, String> {
        Ok(self.log.commands.get(number).copied())
    }

    fn revision(&self, number: usize) -> Result<Option<Revision>, String> {
        Ok(self.revisions.get(&number).cloned())
    }

    fn first_plan(&self) -> Result<Arc<Plan>, String> {
        Ok(Arc::clone(&self.first))
    }
}

struct Run<'a> {
    history: History<'a>,
    engine: Engine,
    sink: Recorder,
}

/// By window and key.
type Table = BTreeMap<String, Row>;

impl<'a> Run<'a> {
    fn new(log: &'a Log, first: Arc<Plan>, revisions: BTreeMap<usize, Revision>) -> Self {
        let engine = Engine::new(Arc::clone(&first), &[], u64::MAX, Space::in_memory(u64::MAX));
        Self { history: History { log, first, revisions }, engine, sink: Recorder::default() }
    }

    fn step(&mut self, horizon: Stamp) -> Result<Progress, Failure> {
        let command = self.history.command(self.engine.commands_done()).unwrap();
        self.engine.step(&mut self.history, command, horizon, &mut self.sink)
    }

    fn catch_up(&mut self, horizon: Stamp) {
        while self.step(horizon).unwrap() == Progress::Working {}
    }

    /// It is interrupted, and restored with other memory, also from snapshots that a replacement overtakes.
    fn catch_up_with_crashes(&mut self, horizon: Stamp, random: &mut Rng) {
        let mut begun = None;
        loop {
            let checks_left = AtomicI32::new(random.i32(0..40));
            self.engine.heed(&Interrupt::when(move || checks_left.fetch_sub(1, Relaxed) == 0));
            let mut progress = self.step(horizon);
            self.engine.heed(&Interrupt::default());
            if progress == Err(Failure::Interrupted) {
                progress = self.step(horizon);
            }
            let is_done = progress.unwrap() != Progress::Working;
            if let Some((plan, sink)) = begun.take_if(|_| is_done || one_in(random, 6)) {
                let snapshot = std::iter::repeat_with(|| self.engine.go_on_with_snapshot());
                let snapshot = snapshot.flatten().next().unwrap();
                let space = Space::in_memory(pick(random, &[u64::MAX, 0, 2000]));
                (self.engine, self.sink) =
                    (Engine::restore(plan, &snapshot, u64::MAX, space).unwrap(), sink);
            } else if is_done {
                return;
            } else if begun.is_none() && self.engine.is_at_rest() && one_in(random, 3) {
                self.engine.begin_snapshot();
                begun = Some((Arc::clone(self.engine.plan()), self.sink.clone()));
            }
        }
    }

    fn rows(&self) -> Vec<Row> {
        self.sink.batches.concat()
    }

    /// What a consumer holds of the rows that have a key.
    fn held(&self) -> Table {
        let mut table = Table::new();
        for row in self.rows() {
            let place = format!("{:?} {}", row.window, row.key);
            match row.kind {
                Kind::Reset => table.clear(),
                Kind::Retract => drop(table.remove(&place)),
                _ if row.key.is_null() => {}
                _ => drop(table.insert(place, row)),
            }
        }
        table
    }

    /// Where `/table` has rows.
    fn places(&mut self) -> Vec<String> {
        let rows = self.engine.table(TableCursor::default(), usize::MAX).0.into_iter();
        let places = rows.filter_map(|row| {
            let window = row.window.map(|it| (it.start.millis(), it.end.millis()));
            Some(format!("{window:?} {}", serde_json::from_slice::<Value>(&row.key?).unwrap()))
        });
        places.collect()
    }
}

struct Case {
    /// The last is in force after the last replacement.
    specs: Vec<Value>,
    log: Log,
    has_log: bool,
    /// The columns that may be NULL, since the log was of no help.
    lacking: Vec<String>,
}

impl Case {
    /// With a drain at its end, and a replacement for each spec but the first.
    fn new(specs: Vec<Value>, mut writes: Vec<Write>, has_log: bool, random: &mut Rng) -> Self {
        writes.retain(|write| !matches!(write.action, Action::Drain));
        let places = Vec::from_iter((1..specs.len()).map(|_| random.usize(..writes.len())));
        let has_two = plan_of(&specs[0]).sources.len() > 1;
        let mut log = Log::default();
        for (nth, Write { at, action }) in writes.iter().enumerate() {
            let stream = if has_two && random.bool() { "t" } else { "s" };
            match action {
                Action::Events(events) => {
                    log.append(stream, *at, events.iter().map(|it| (it.partition, it.to_json())));
                }
                Action::Heartbeat(name, time) => log.heartbeat(stream, *at, *name, *time),
                Action::Run | Action::Drain => log.command(*at, CommandKind::Run),
            }
            let here = places.iter().filter(|place| **place == nth);
            here.for_each(|_| log.command(*at, CommandKind::Replace));
        }
        log.command(writes.last().map_or(START, |write| write.at) + 5, CommandKind::Drain);
        Self { specs, log, has_log, lacking: Vec::new() }
    }

    /// As the server would decide. A spec that would need a `reset` is passed over.
    fn revisions(&mut self) -> BTreeMap<usize, Revision> {
        let (mut plan, mut in_force) = (plan_of(&self.specs[0]), 0);
        let numbers = (0..self.log.commands.len())
            .filter(|number| self.log.commands[*number].kind == CommandKind::Replace);
        let mut revisions = BTreeMap::new();
        for (number, nth) in numbers.zip(1..) {
            let new = plan_of(&self.specs[nth]);
            if new.separates_more_than(&plan) {
                continue;
            }
            let fit = Fit::of(&plan, &new);
            let fit = fit.unwrap_or_else(|why| panic!("{why}: {}", Value::from(&self.specs[..])));
            let refill = (self.has_log && fit.wants_log()).then(|| Refill {
                from: vec![Cursor::default(); new.sources.len()],
                is_whole: true,
            });
            plan = match fit.carried {
                _ if refill.is_some() => new,
                Ok(carried) => Arc::new(carried),
                Err(_) => continue,
            };
            self.lacking.extend(
                fit.new_calls.filter(|_| !self.has_log).into_iter().flat_map(|it| it.columns),
            );
            in_force = nth;
            revisions.insert(
                number,
                Revision { plan: Arc::clone(&plan), refill, restates: fit.restates },
            );
        }
        self.specs.truncate(in_force + 1);
        revisions
    }

    fn context(&self) -> String {
        format!("with log {}: {}", self.has_log, Value::from(&self.specs[..]))
    }

    /// A window that began after `since` lacks nothing.
    fn assert_same(&self, actual: Option<&Row>, expected: Option<&Row>, since: i64) {
        let mut expected = expected.map(|it| it.row.clone());
        if let Some((actual, expected)) = actual.zip(expected.as_mut()) {
            let may_lack = actual.window.is_none_or(|(start, _)| start <= since);
            let lacks = |name: &&String| may_lack && actual.row.get(*name) == Some(&Value::Null);
            self.lacking.iter().filter(lacks).for_each(|name| expected[name] = Value::Null);
        }
        assert_eq!(actual.map(|it| &it.row), expected.as_ref(), "{actual:?} {}", self.context());
    }

    fn check(mut self, random: &mut Rng) {
        let revisions = self.revisions();
        let Some((&last, _)) = revisions.last_key_value() else { return };
        let (log, context) = (&self.log, self.context());
        let (switch, end) = (log.commands[last].stamp, log.stamps()[log.stamps().len() - 1]);
        let (first, new) = (plan_of(&self.specs[0]), plan_of(&self.specs[self.specs.len() - 1]));
        let mut always = Run::new(log, Arc::clone(&new), BTreeMap::new());
        let mut run = Run::new(log, Arc::clone(&first), revisions.clone());
        for stamp in log.stamps().iter().take_while(|stamp| **stamp <= switch) {
            run.catch_up_with_crashes(*stamp, random);
        }
        always.catch_up(switch);
        let since = always.engine.take_event_times().map_or(0, |(_, latest)| latest.millis());
        assert_eq!(run.places(), always.places(), "{context}");
        // Only these steps can give their rows again.
        if new.last_aggregate().is_some() || new.result_table().is_some() {
            let (held, expected) = (run.held(), always.held());
            for place in always.places() {
                let is_left = |row: &&Row| matches!(row.kind, Kind::Early | Kind::Snapshot);
                let is_append = new.output.mode == OutputMode::Append;
                let actual = held.get(&place).filter(|row| !(is_append && is_left(row)));
                self.assert_same(actual, expected.get(&place), since);
            }
        }

        let given = [run.rows().len(), always.rows().len()];
        for stamp in log.stamps().iter().filter(|stamp| **stamp > switch) {
            run.catch_up_with_crashes(*stamp, random);
        }
        always.catch_up(end);
        let (actual, expected) = (&run.rows()[given[0]..], &always.rows()[given[1]..]);
        let heading = |it: &Row| (it.kind, it.window, it.key.clone(), it.is_final, it.watermark);
        let headings = [actual, expected].map(|rows| Vec::from_iter(rows.iter().map(heading)));
        assert_eq!(headings[0], headings[1], "{context}");
        for (actual, expected) in actual.iter().zip(expected) {
            self.assert_same(Some(actual), Some(expected), since);
        }
        assert!(run.held().values().all(|row| row.kind != Kind::Early), "{context}");
        assert_eq!(run.engine.state_size().rows, always.engine.state_size().rows, "{context}");

        let mut replay = Run::new(log, first, revisions);
        replay.catch_up(end);
        assert_eq!(replay.sink.batches, run.sink.batches, "{context}");
    }
}

/// Each spec rejects the same events.
fn without_bad_values(mut writes: Vec<Write>) -> Vec<Write> {
    for write in &mut writes {
        if let Action::Events(events) = &mut write.action {
            events.iter_mut().for_each(|event| event.amount = event.amount.or(Some(3)));
        }
    }
    writes
}

#[test]
fn windows_of_every_kind_go_on_under_other_columns_conditions_and_outputs() {
    for_each_seed(200, |random| {
        let query = Query { declared: &[], ..random::query(random) };
        let specs = Vec::from_iter((0..random.usize(2..5)).map(|_| specs::varied(&query, random)));
        let writes = without_bad_values(random::log(random, &query));
        Case::new(specs, writes, random.bool(), random).check(random);
    });
}

#[test]
fn so_do_windows_by_key_and_all_other_steps() {
    for_each_seed(200, |random| {
        let specs = specs::family(random);
        let writes = without_bad_values(random::log(random, &Query::TUMBLING));
        Case::new(specs, writes, !one_in(random, 3), random).check(random);
    });
}

#[test]
fn another_delay_or_trigger_closes_each_window_once_and_with_all_its_events() {
    for_each_seed(100, |random| {
        let shape = std::iter::repeat_with(|| random::query(random).shape);
        let shape = { shape }.find(|shape| shape.has_time_windows()).unwrap();
        let is_by_key = one_in(random, 3);
        let dedupe_within = None;
        let base = Query { shape, dedupe_within, ..Query::TUMBLING };
        let mut specs = Vec::from_iter((0..random.usize(2..5)).map(|_| {
            let schedule = pick(random, &[Schedule::Continuous, Schedule::Interval(7)]);
            let strategy = Strategy::Bounded { delay: random.i64(70..110) };
            let mut spec = Query { schedule, strategy, ..base.clone() }.to_json();
            spec["select"]["most"] = json!(if random.bool() { "max(v)" } else { "min(v)" });
            spec["watermark"]["scope"] = json!(is_by_key.then_some("key"));
            spec
        }));
        // No event is late under any of those delays.
        let mut writes = without_bad_values(random::log(random, &base));
        writes.retain(|write| matches!(write.action, Action::Events(_)));
        for Write { at, action } in &mut writes {
            if let Action::Events(events) = action {
                events
                    .iter_mut()
                    .for_each(|it| (it.partition, it.time) = ("p", Some(*at - random.i64(0..50))));
            }
        }
        if writes.is_empty() || shape == (Shape::Session { gap: None }) {
            return;
        }
        let mut case = Case::new(specs.clone(), writes, true, random);
        let (revisions, log) = (case.revisions(), &case.log);
        let mut run = Run::new(log, plan_of(&specs[0]), revisions);
        log.stamps().iter().for_each(|stamp| run.catch_up_with_crashes(*stamp, random));
        let mut always = Run::new(log, plan_of(&specs.pop().unwrap()), BTreeMap::new());
        always.catch_up(log.stamps()[log.stamps().len() - 1]);
        let totals = |run: &Run| {
            Vec::from_iter(
                run.held().into_iter().map(|(place, it)| (place, it.row["total"].clone())),
            )
        };
        assert_eq!(totals(&run), totals(&always), "{}", case.context());
        assert_eq!(run.rows().len(), run.held().len(), "{}", case.context());
        let watermarks = run.rows().into_iter().map(|row| row.watermark);
        assert!(is_by_key || watermarks.is_sorted(), "{}", case.context());
    });
}

#[test]
fn a_longer_delay_keeps_windows_open_and_leaves_the_watermark_where_it_is() {
    let spec = |delay| Query { strategy: Strategy::Bounded { delay }, ..Query::TUMBLING }.to_json();
    let mut log = Log::default();
    let send = |log: &mut Log, time: i64| {
        log.append(
            "s",
            START + 100,
            [("p", json!({"ts": START + time, "k": "a", "v": 1}).to_string())],
        );
    };
    [1, 12].into_iter().for_each(|time| send(&mut log, time));
    log.command(START + 100, CommandKind::Replace);
    [25, 2, 13, 40].into_iter().for_each(|time| send(&mut log, time));
    let revision = Revision { plan: plan_of(&spec(20)), refill: None, restates: false };
    let mut run = Run::new(&log, plan_of(&spec(0)), BTreeMap::from([(0, revision)]));
    run.catch_up(log.horizon(START + 100));
    let counts = Vec::from_iter(run.rows().iter().map(|row| row.row["n"].clone()));
    assert_eq!((counts, run.engine.counts().late), (vec![json!(1), json!(2)], 1));
}

#[test]
fn other_rows_do_not_fit() {
    let base = Query::TUMBLING.to_json();
    for (name, value, reason) in [
        ("where", json!("v > 0"), "`where`"),
        ("window", json!({"type": "tumbling", "size": "20ms"}), "windows or keys"),
        ("group_by", json!(["id"]), "windows or keys"),
        ("allowed_lateness", json!("1s"), "`allowed_lateness`"),
        ("from", json!("t"), "other sources"),
        ("time", json!({"field": "mark"}), "event time"),
        ("watermark", json!({"strategy": "source"}), "another rule"),
        ("dedupe", json!(["id"]), "windows or keys"),
        ("trigger", json!({"type": "available_now"}), "`available_now`"),
    ] {
        let mut spec = base.clone();
        spec[name] = value;
        let why = Fit::of(&plan_of(&base), &plan_of(&spec)).err();
        assert!(why.is_some_and(|why| why.contains(reason)), "{name}: {why:?}");
    }
}

//! Producers that buffer what they cannot send. An outage must make none of it late.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::world::{START_MILLIS, World, feed, put_stream};
use crate::base::{Error, Role};
use crate::event::{Envelope, EventsBuilder};
use crate::feed::FeedKind;
use crate::ingest::ConnectorDefinition;
use crate::service::{Append, Service};

const PRODUCERS: [&str; 3] = ["a", "b", "c"];
const STEP_MILLIS: i64 = 500;
const STEPS: i64 = 80;
/// Producers are back within this many steps, which is less than any grace below.
const RECONNECT_STEPS: i64 = 3;
/// The free space below which writes are refused.
const ROOM: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Kill,
    PowerCut,
    /// The machine sleeps, so its uptime stands still.
    Suspend,
    /// The process is stopped, and both clocks go on.
    Freeze,
    FullDisk,
    UnreachableSource,
    /// The producers themselves stall, which nothing excuses.
    Silence,
}

const OUTAGES: [Kind; 6] = [
    Kind::Kill,
    Kind::PowerCut,
    Kind::Suspend,
    Kind::Freeze,
    Kind::FullDisk,
    Kind::UnreachableSource,
];

fn queries() -> [(&'static str, Value); 5] {
    let query = |watermark: Value| {
        json!({"from": "s", "time": {"field": "t"}, "watermark": watermark,
            "window": {"type": "tumbling", "size": "1s"}, "select": {"n": "count(*)"}})
    };
    let advancing = json!({"delay": "1s", "idle_timeout": "3s", "on_idle": "advance"});
    let mut ticking = query(advancing.clone());
    ticking["trigger"] = json!({"type": "interval", "every": "2s"});
    let chained = json!({"from": "queries.advancing", "select": {"n": "sum(n)"},
        "window": {"type": "tumbling", "size": "5s"}});
    [
        ("advancing", query(advancing)),
        ("chained", chained),
        ("holding", query(json!({"delay": "1s", "idle_timeout": "3s", "emit": "periodic"}))),
        ("punctual", query(json!({"strategy": "processing_time", "delay": "3s"}))),
        ("ticking", ticking),
    ]
}

async fn send(service: &Service, partition: &'static str, times: Vec<i64>) -> Result<(), Error> {
    let request = Append::default();
    let decode = move |_, _: Option<&str>| {
        let mut events = EventsBuilder::new();
        for time in times {
            let envelope = Envelope { partition: Some(partition), ..Envelope::default() };
            events.push(&json!({"t": time}).to_string(), envelope).unwrap();
        }
        Ok::<_, Error>((events.finish(), String::new()))
    };
    service.append("s", request, decode).await.map(drop)
}

struct Fleet {
    world: World,
    buffers: BTreeMap<&'static str, Vec<i64>>,
    source: Option<u64>,
}

impl Fleet {
    fn new(seed: u64, has_source: bool) -> Self {
        let mut world = World::new(seed);
        world.limits.min_free_disk_bytes = ROOM;
        world.start().unwrap();
        let settings = json!({"partitions": PRODUCERS});
        world.ask(async |service| put_stream(service, "s", &settings).await).unwrap();
        queries().iter().for_each(|(name, spec)| world.register(name, spec));
        let source = has_source.then(|| world.add_source("s"));
        Self { world, buffers: BTreeMap::new(), source }
    }

    fn flush(&mut self, producer: &'static str) {
        let times = self.buffers.entry(producer).or_default();
        if self.world.ask(async |service| send(service, producer, times.clone()).await).is_ok() {
            times.clear();
        }
    }

    fn set_outage(&mut self, kind: Kind, is_on: bool) {
        match (kind, is_on) {
            (Kind::Kill, true) => self.world.kill(),
            (Kind::PowerCut, true) => self.world.power_cut(),
            (Kind::Kill | Kind::PowerCut, false) => self.world.start().unwrap(),
            (Kind::FullDisk, _) => self.world.disk.set_free_bytes(is_on.then_some(ROOM / 2)),
            (Kind::UnreachableSource, _) => {
                self.world.set_reachable("s", self.source.unwrap(), !is_on)
            }
            (Kind::Freeze, false) => self.world.parts().runtime.timeline.note_freeze(),
            (Kind::Suspend | Kind::Freeze | Kind::Silence, _) => {}
        }
    }

    fn pass_step(&mut self, outage: Option<Kind>) {
        match outage {
            Some(Kind::Kill | Kind::PowerCut | Kind::Freeze) => self.world.pass(STEP_MILLIS as u64),
            Some(Kind::Suspend) => self.world.leap(STEP_MILLIS),
            _ => self.world.idle(STEP_MILLIS as u64),
        }
    }

    /// For each query, how many events were late and its rows. It is not drained, so only the clock
    /// closes the last windows.
    fn outcome(&mut self) -> Vec<(u64, Vec<Value>)> {
        self.world.idle(60_000);
        let mut of = |name: &str| {
            let results =
                self.world.ask(async |service| feed(service, name, FeedKind::Results).await);
            let rows = results.unwrap().into_iter().map(|(_, json)| {
                let result: Value = serde_json::from_str(&json).unwrap();
                json!([result["window"], result["row"]])
            });
            (self.world.status(name).counts.late, rows.collect())
        };
        queries().iter().map(|(name, _)| of(name)).collect()
    }
}

/// The seed alone decides the events, and when any outages are.
fn run(seed: u64, kind: Option<Kind>) -> Vec<(u64, Vec<Value>)> {
    let random = &mut Rng::with_seed(seed);
    let first = random.i64(4..10)..random.i64(20..40);
    let second = first.end + random.i64(1..8)..random.i64(58..70);
    let mut fleet = Fleet::new(seed, kind == Some(Kind::UnreachableSource));
    let mut back_at = [0; PRODUCERS.len()];
    for step in 0..STEPS {
        let is_out = |step| first.contains(&step) || second.contains(&step);
        let delays = PRODUCERS.map(|_| random.i64(0..=RECONNECT_STEPS));
        if let Some(kind) = kind.filter(|_| is_out(step) != is_out(step - 1)) {
            fleet.set_outage(kind, is_out(step));
            back_at = delays.map(|delay| step + delay);
        }
        let outage = kind.filter(|_| is_out(step));
        for (producer, back_at) in PRODUCERS.into_iter().zip(back_at) {
            let is_straggler = step > 3 && random.u8(..20) == 0;
            let lag = if is_straggler { 600_000 } else { random.i64(0..900) };
            let time = START_MILLIS + step * STEP_MILLIS - lag;
            fleet.buffers.entry(producer).or_default().push(time);
            if outage == Some(Kind::FullDisk) || outage.is_none() && step >= back_at {
                fleet.flush(producer);
            }
        }
        fleet.pass_step(outage);
    }
    fleet.outcome()
}

#[test]
fn an_outage_makes_no_event_late_that_would_have_counted() {
    for seed in super::seeds().take(super::seeds().count().div_ceil(25)) {
        let expected = run(seed, None);
        assert!(expected.iter().all(|(_, rows)| rows.len() > 5));
        for kind in OUTAGES {
            assert_eq!(run(seed, Some(kind)), expected, "{kind:?}, TIDEGATE_SEED={seed}");
        }
    }
}

#[test]
fn the_same_silence_with_no_outage_does_make_events_late() {
    let (stalled, steady) = (run(0, Some(Kind::Silence)), run(0, None));
    for (index, (name, _)) in queries().iter().enumerate().filter(|(_, it)| it.0 != "chained") {
        assert!(stalled[index].0 > steady[index].0, "{name}");
    }
}

#[test]
fn a_query_registered_later_sees_the_same_outage() {
    let mut fleet = Fleet::new(0, false);
    for time in [START_MILLIS, START_MILLIS + 1000] {
        for producer in PRODUCERS {
            fleet.buffers.insert(producer, vec![time]);
            fleet.flush(producer);
        }
        fleet.world.kill();
        fleet.world.pass(3_600_000);
        fleet.world.start().unwrap();
    }
    fleet.world.idle(0);
    fleet.world.idle(60_000);
    fleet.world.register("later", &queries()[0].1);
    let [first, later] = ["advancing", "later"]
        .map(|name| fleet.world.ask(async |service| feed(service, name, FeedKind::Results).await));
    assert_eq!(first.unwrap(), later.unwrap());
    assert_eq!(fleet.world.counts("later"), [3, 3]);

    fleet.world.rest();
    let idle = fleet.world.disk.used_bytes();
    (0..48).for_each(|_| fleet.world.idle(1_800_000));
    assert!(fleet.world.disk.used_bytes() <= idle);
}

#[test]
fn the_outage_of_a_source_lasts_over_a_restart_and_ends_with_its_deletion() {
    let mut fleet = Fleet::new(0, true);
    fleet.buffers.insert("a", vec![START_MILLIS]);
    fleet.flush("a");
    fleet.set_outage(Kind::UnreachableSource, true);
    fleet.world.kill();
    fleet.world.start().unwrap();
    fleet.world.rest();
    assert_eq!(fleet.world.counts("advancing"), [0; 0]);
    let diagnosis = fleet
        .world
        .ask(async |service| service.diagnose("advancing", (0..0, None), |_| true).await);
    assert_eq!(diagnosis.unwrap().explanation.cause, "outage");
    fleet.world.ask(async |service| service.delete_connector(Role::Source, "in").await).unwrap();
    fleet.world.idle(3000);
    assert_eq!(fleet.world.counts("advancing"), [1]);
}

impl World {
    /// Gives its id.
    fn add_source(&mut self, stream: &str) -> u64 {
        let definition = ConnectorDefinition {
            table: Default::default(),
            role: Role::Source,
            name: "in".to_owned(),
            inside: stream.to_owned(),
            is_query: false,
            starts_at_end: false,
            settings: json!({}),
            fixed: &[],
        };
        self.ask(async |service| service.put_connector(definition).await).unwrap().1.record().id
    }

    fn set_reachable(&mut self, stream: &str, source: u64, is_reachable: bool) {
        let (parts, stream) = (self.parts(), self.parts().catalog.stream(stream).unwrap());
        let set = parts.writes.commit(move |committer| {
            committer.set_reachable(&stream, source, is_reachable);
            Ok(())
        });
        self.ask(async |_| set.await).unwrap();
    }
}

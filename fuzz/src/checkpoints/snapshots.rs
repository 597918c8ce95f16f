//! Restores a damaged snapshot of a query with open windows, gives it more events, and drains it.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::damage;
use crate::engine::{
    Command, CommandKind, Content, Forecast, Engine, Entry, Input, Place, Progress, Reject,
    ResultRow, Sink, Snapshot, Stamp, TableCursor,
};
use crate::event::{DecodeOptions, decode_request};
use crate::paged::{Space, Stored};
use crate::plan::spec::StreamSettings;
use crate::plan::{self, Catalog, Checked, Plan, PlanLimits};
use crate::time::{ClockTime, Timestamp};

const MAX_STATE_BYTES: u64 = 1 << 20;
const MEMORY_BYTES: u64 = 1 << 20;
/// A step is bounded work, and a damaged clock can ask for very many.
const MAX_STEPS: usize = 200;
/// Every source has these entries, each event as its partition, `k`, `v` and second.
const ENTRIES: [&str; 3] =
    ["p,x,1,1\nq,y,2.5,2\np,x,4,12", "q,y,8,16\np,x,16,17\np,x,3,90", "q,x,64,3\nq,y,128,25"];
const IN_SNAPSHOT: u64 = 2;

struct Saved {
    plan: Arc<Plan>,
    snapshot: Stored,
}

static SAVED: LazyLock<Vec<Saved>> = LazyLock::new(|| {
    let save = |spec: Value| {
        let spec = plan::read_query_spec(&spec).unwrap();
        let plan = plan::compile(&spec, &Streams, &PlanLimits::default()).unwrap().plan;
        let mut engine = Engine::new(Arc::clone(&plan), &[], MAX_STATE_BYTES, Space::in_memory(MEMORY_BYTES));
        assert_eq!(run(&mut engine, IN_SNAPSHOT), Some(Progress::CaughtUp));
        let snapshot = engine.snapshot().store().unwrap();
        let mut restored = restore(&plan, snapshot.clone()).unwrap();
        assert_eq!(run(&mut restored, drain().stamp.place.0), Some(Progress::Finished));
        Saved { plan, snapshot }
    };
    specs().map(save).collect()
});

static LOG: LazyLock<Vec<Arc<Entry>>> = LazyLock::new(|| {
    let options = DecodeOptions { partition_field: Some("id"), ..DecodeOptions::default() };
    let entry = |(rows, number): (&&str, u64)| {
        let events = decode_request(format!("id,k,v,ts\n{rows}"), &options).unwrap().events;
        let content = Content::Events(events);
        Arc::new(Entry { stamp: stamp(number + 1), first_offset: number * 3, content })
    };
    ENTRIES.iter().zip(0..).map(entry).collect()
});

pub fn check(choice: usize, edits: &[u8]) {
    let Saved { plan, snapshot } = &SAVED[choice % SAVED.len()];
    let mut snapshot = snapshot.clone();
    let part = edits.len() % snapshot.parts.len();
    damage::apply(edits, &mut snapshot.parts[part]);
    if let Some(mut engine) = restore(plan, snapshot) {
        std::hint::black_box((engine.watermark(), engine.state_size(), engine.snapshot()));
        engine.table(TableCursor::default(), 100);
        run(&mut engine, drain().stamp.place.0);
    }
}

fn restore(plan: &Arc<Plan>, stored: Stored) -> Option<Engine> {
    let space = Space::in_memory(MEMORY_BYTES);
    let snapshot = Snapshot::open(stored, &space).ok()?;
    Engine::restore(Arc::clone(plan), &snapshot, MAX_STATE_BYTES, space).ok()
}

/// The stored fixture's queries over streams, and one for each kind of state that they leave out.
fn specs() -> impl Iterator<Item = Value> {
    let fixture: Vec<Value> =
        serde_json::from_str(include_str!("../../../tests/fixtures/queries.json")).unwrap();
    let specs = fixture.into_iter().map(|mut query| query["spec"].take());
    let options = [
        json!({"watermark": {"max_drift": "2s", "idle_timeout": "1s"}}),
        json!({"watermark": {"idle_timeout": "1s", "on_idle": "advance"}}),
        json!({"watermark": {"emit": "periodic", "interval": "1s"}}),
        json!({"trigger": {"type": "interval", "every": "3s", "max_events": 2}}),
        json!({"output": "update", "having": "n < 3", "order_by": ["n"], "limit": 1}),
        json!({"output": "update", "window": {"type": "session", "gap": "5s"}}),
    ];
    let varied = options.into_iter().map(|options| {
        let mut spec = json!({
            "from": "orders", "window": {"type": "sliding", "size": "20s", "slide": "5s"},
            "group_by": ["k"], "select": {"n": "count(*)"}
        });
        spec.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        spec
    });
    specs.filter(|spec| spec["from"] != "queries.tumbling").chain(varied)
}

fn stamp(place: u64) -> Stamp {
    let time = ClockTime(Timestamp::from_millis(3_600_000 + place as i64 * 700));
    Stamp { time, place: Place(place) }
}

fn drain() -> Command {
    Command { stamp: stamp(10), kind: CommandKind::Drain }
}

/// `None` if the engine fails or does not get there.
fn run(engine: &mut Engine, place: u64) -> Option<Progress> {
    let step = |_| {
        let command = (engine.commands_done() == 0).then(drain);
        engine.step(&mut Streams, command, stamp(place), &mut Discard)
    };
    (0..MAX_STEPS).map(step).find(|step| *step != Ok(Progress::Working))?.ok()
}

struct Streams;

impl Catalog for Streams {
    fn stream(&self, _: &str) -> Option<StreamSettings> {
        let time = json!({"field": "ts", "format": "epoch_s"});
        plan::read_stream_settings(&json!({"time": time, "watermark": {"delay": "5s"}})).ok()
    }

    fn query(&self, _: &str) -> Option<Arc<Checked>> {
        None
    }
}

impl Input for Streams {
    fn entry(&mut self, _: usize, number: u64) -> Result<Option<Arc<Entry>>, String> {
        Ok(LOG.get(number as usize).cloned())
    }
}

struct Discard;

impl Sink for Discard {
    fn result(&mut self, _: &ResultRow<'_>) {}

    fn reject(&mut self, _: &Reject<'_>) {}

    fn end_batch(&mut self, _: Stamp, _: Forecast) {}
}

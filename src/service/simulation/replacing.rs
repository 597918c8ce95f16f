//! Replacements in place in the shipped service, with crashes, pauses, repairs, retention and a reader.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::seeds;
use super::world::{START_MILLIS, World};
use crate::base::Error;
use crate::feed::FeedKind;
use crate::maintenance::verify::verify;
use crate::plan::read_query_spec;
use crate::service::PutQuery;
use crate::wire::Replacement;

const AGGREGATES: [&str; 6] =
    ["sum(v)", "max(v)", "count(distinct v)", "last_value(v)", "avg(v)", "array_agg(v)"];
/// One query that always had it stands beside the one that is replaced.
const VERSIONS: usize = 4;

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn first_spec(random: &mut Rng) -> Value {
    let window = pick(
        random,
        &[
            json!({"type": "tumbling", "size": "2m"}),
            json!({"type": "tumbling", "size": "1d"}),
            json!({"type": "sliding", "size": "6m", "slide": "1m"}),
            json!({"type": "cumulative", "size": "10m", "step": "2m"}),
            json!({"type": "session", "gap": "90s"}),
            Value::Null,
        ],
    );
    let mut spec = json!({"from": "s", "time": {"field": "ts", "format": "epoch_ms"}, "group_by": ["k"],
                          "watermark": {"delay": "20s"}, "output": "update", "window": window});
    if !spec["window"].is_null() && random.u8(..4) == 0 {
        (spec["dedupe"], spec["dedupe_within"]) = (json!(["id"]), json!("30s"));
    }
    spec
}

fn varied(base: &Value, random: &mut Rng) -> Value {
    let mut spec = base.clone();
    let more = AGGREGATES.iter().enumerate().filter(|_| random.u8(..3) == 0);
    spec["select"] = more.map(|(nth, call)| (format!("c{nth}"), *call)).collect();
    spec["select"]["n"] = json!("count(*)");
    spec["having"] = json!(pick(random, &[None, None, Some("n <> 2")]));
    if !spec["window"].is_null() {
        spec["output"] = json!(pick(random, &["append", "update"]));
    }
    spec
}

impl World {
    fn replace(
        &mut self,
        name: &str,
        spec: &Value,
        reset: Option<bool>,
    ) -> Result<Option<Replacement>, Error> {
        let options = PutQuery { replace: true, reset, ..PutQuery::default() };
        let spec = read_query_spec(spec).unwrap();
        self.ask(async |service| service.put_query(name, spec, options).await)
            .map(|it| it.1.replacement)
    }

    /// What a consumer holds, by window and key.
    fn last_rows(&mut self, query: &str, after: usize) -> BTreeMap<String, Value> {
        let mut rows = BTreeMap::new();
        for result in &self.items(query, FeedKind::Results)[after..] {
            let place = format!("{} {}", result["window"], result["key"]);
            match result["kind"].as_str() {
                Some("reset") => panic!("`{query}` gave a reset"),
                Some("retract") => rows.remove(&place),
                _ => rows.insert(place, result["row"].clone()),
            };
        }
        rows
    }
}

struct Case {
    world: World,
    random: Rng,
    specs: Vec<Value>,
    in_force: usize,
    has_retention: bool,
    /// The columns of which a replacement has said that they are NULL for some.
    lost: String,
    events: i64,
}

impl Case {
    fn new(seed: u64) -> Self {
        let (mut world, mut random) = (World::new(seed), Rng::with_seed(seed));
        world.limits.memory = pick(&mut random, &[0, 1 << 30]);
        world.start().unwrap();
        let (base, has_retention) = (first_spec(&mut random), random.bool());
        if has_retention {
            world.keep_for("s", "8m");
        }
        let specs = Vec::from_iter((0..VERSIONS).map(|_| varied(&base, &mut random)));
        world.register("q", &specs[0]);
        specs
            .iter()
            .enumerate()
            .for_each(|(nth, spec)| world.register(&format!("always{nth}"), spec));
        world.register(
            "reader",
            &json!({"from": "queries.q", "select": {"n": "sum(n)"}, "output": "update"}),
        );
        Self { world, random, specs, in_force: 0, has_retention, lost: String::new(), events: 0 }
    }

    fn send(&mut self) {
        self.world.pass(pick(&mut self.random, &[0, 1000, 20_000, 70_000]));
        let now = self.world.time.lock().millis;
        let lines = Vec::from_iter((0..self.random.usize(1..5)).map(|_| {
            let random = &mut self.random;
            self.events += i64::from(random.u8(..6) > 0);
            let behind = pick(random, &[1000, 1000, 30_000, 200_000]);
            let ts = now - random.i64(0..=behind);
            json!({"ts": ts, "id": self.events, "k": pick(random, &["a", "a", "b", "c"]), "v": random.i64(0..6)}).to_string()
        }));
        self.world.send("s", &lines.join("\n")).unwrap();
    }

    /// Some turns, after which the server may die. All that was seen before must come again.
    fn meddle(&mut self) {
        (0..self.random.u8(..25)).for_each(|_| _ = self.world.turn());
        match self.random.u8(..12) {
            0 | 1 => self.world.rest(),
            2 | 3 => {
                let seen =
                    self.random.bool().then(|| self.world.items("reader", FeedKind::Results));
                if self.random.bool() {
                    self.world.kill()
                } else {
                    self.world.power_cut()
                }
                self.world.start().unwrap();
                assert!(seen.is_none_or(|it| {
                    self.world.items("reader", FeedKind::Results).starts_with(&it)
                }));
            }
            4 if !self.has_retention => self.repair(),
            _ => {}
        }
    }

    fn repair(&mut self) {
        for name in (0..VERSIONS).map(|nth| format!("always{nth}")).chain(["q".to_owned()]) {
            let wait = Duration::from_secs(60);
            self.world.ask(async |service| service.repair(&name, None, wait).await).unwrap();
        }
    }

    fn replace(&mut self) {
        if self.random.u8(..4) == 0 {
            self.world.ask(async |service| service.pause("q").await).unwrap();
            self.send();
        }
        self.in_force += 1;
        // The answer may come before the query is there.
        let is_hurried = self.random.bool();
        (self.world.time.lock().has_timeouts, self.world.are_runners_stalled) =
            (is_hurried, is_hurried);
        let replaced = self.world.replace("q", &self.specs[self.in_force].clone(), Some(false));
        (self.world.time.lock().has_timeouts, self.world.are_runners_stalled) = (false, false);
        match replaced.unwrap() {
            Some(done) => self.lost += &done.lost.concat(),
            None => drop(self.world.ask(async |service| service.resume("q").await).unwrap()),
        }
        assert!(self.has_retention || self.lost.is_empty());
    }

    fn run(mut self) {
        for _ in 1..self.random.usize(2..=VERSIONS) {
            for _ in 0..self.random.usize(..12) {
                self.send();
                self.meddle();
            }
            self.replace();
            (0..self.random.u8(..30)).for_each(|_| _ = self.world.turn());
            if self.random.u8(..3) == 0 {
                self.world.restart();
            }
        }
        let always = format!("always{}", self.in_force);
        let given = ["q", &always].map(|name| self.world.items(name, FeedKind::Results).len());
        for _ in 0..self.random.usize(..8) {
            self.send();
            self.world.idle(0);
            if self.random.u8(..4) == 0 {
                self.world.restart();
            }
        }
        for name in ["q", &always, "reader"] {
            self.world.ask(async |service| service.drain(name).await).unwrap();
        }
        self.compare(&always, given);
    }

    fn compare(mut self, always: &str, given: [usize; 2]) {
        let (actual, mut expected) =
            (self.world.last_rows("q", given[0]), self.world.last_rows(always, given[1]));
        for (place, row) in &mut expected {
            for (name, value) in row.as_object_mut().unwrap() {
                if self.lost.contains(&format!("`{name}`"))
                    && actual.get(place).is_some_and(|it| it[name].is_null())
                {
                    *value = Value::Null;
                }
            }
        }
        assert_eq!(actual, expected);
        let total: i64 =
            self.world.last_rows("q", 0).values().filter_map(|row| row["n"].as_i64()).sum();
        let read =
            self.world.last_rows("reader", 0).pop_first().and_then(|(_, row)| row["n"].as_i64());
        assert_eq!(read.unwrap_or(0), total);
        self.world.rest();
        self.world.kill();
        assert_eq!(verify(self.world.disk.open().unwrap()).unwrap().problems, [""; 0]);
    }
}

#[test]
fn it_gives_the_rows_of_one_that_always_had_the_spec_but_for_what_it_calls_lost() {
    let has_failed = |seed: &u64| {
        let failed = std::panic::catch_unwind(|| Case::new(*seed).run()).is_err();
        if failed {
            eprintln!("TIDEGATE_SEED={seed}: {}", Value::from(Case::new(*seed).specs));
        }
        failed
    };
    assert_eq!(Vec::from_iter(seeds().filter(has_failed).take(3)), [0; 0]);
}

#[test]
fn a_query_that_has_failed_or_is_stuck_is_computed_again() {
    let spec = |column: &str| {
        let sql = format!(
            "SELECT a.k AS n {column} FROM s a JOIN s b ON b.k - a.k = 1 AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' MINUTE"
        );
        json!({"sql": sql, "time": {"field": "ts"}, "watermark": {"delay": "1s"}})
    };
    for (limit, reason) in [(1000, "it has failed"), (u64::MAX, "micro-batch")] {
        let mut world = World::new(0);
        world.limits.max_state_bytes = limit;
        let mut time = world.time.lock();
        (time.drift, time.has_timeouts) = (Duration::from_millis(5), true);
        drop(time);
        world.start().unwrap();
        world.register("q", &spec(", a.k * 2 AS twice"));
        let lines =
            Vec::from_iter((0..5000).map(|k| json!({"k": k, "ts": START_MILLIS}).to_string()));
        world.send("s", &lines.join("\n")).unwrap();
        (0..3).for_each(|_| world.turn_of("q"));
        let done = world.replace("q", &spec(""), None).unwrap().unwrap();
        assert!(done.reason.as_ref().is_some_and(|it| it.contains(reason)), "{done:?}");
    }
}

//! For any disorder and any crash, a repair leaves what the same query gives with no event late.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{millis, span};
use crate::engine::RepairState;
use crate::feed::FeedKind;
use crate::service::simulation::seeds;
use crate::service::simulation::world::World;

/// No copy of an event is further than this from it, in seconds.
const RETRY_SPREAD: i64 = 3;

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn seconds(count: i64) -> String {
    format!("INTERVAL '{count}' SECOND")
}

fn window(random: &mut Rng) -> Value {
    let step = random.i64(2..15);
    let [step, size] = [step, step * random.i64(1..4)].map(|count| format!("{count}s"));
    match random.u8(..9) {
        0 | 1 => json!({"type": "tumbling", "size": size}),
        2 | 3 => json!({"type": "sliding", "size": size, "slide": step}),
        4 => json!({"type": "cumulative", "size": size, "step": step}),
        5 => json!({"type": "session", "gap_expr": "abs(coalesce(v, 0)) + 1"}),
        _ => json!({"type": "session", "gap": step}),
    }
}

/// It gives `k` and `v`.
fn aggregation(random: &mut Rng, from: &str) -> Value {
    let mut spec = json!({"from": from, "window": window(random), "group_by": ["k"],
                          "select": {"n": "count(*)", "v": "sum(v)"}});
    match random.u8(..6) {
        0 => spec["having"] = json!(pick(random, &["n < 3", "v > 5"])),
        1 => (spec["order_by"], spec["limit"]) = (json!(["v desc"]), json!(1)),
        _ => {}
    }
    spec
}

/// Over streams. It gives `k` and `v`, and with it comes whether those are final.
fn first_query(random: &mut Rng) -> (Value, bool) {
    let (reach, size) = (seconds(random.i64(0..12)), seconds(random.i64(4..25)));
    let tumble =
        |table: &str, time: &str| format!("TUMBLE(TABLE {table}, DESCRIPTOR({time}), {size})");
    let (of_s, of_t, side) =
        (tumble("s", "ts"), tumble("t", "ts"), pick(random, &["", "LEFT", "FULL"]));
    let by_window = "window_start, window_end, window_time";
    let pairs = format!(
        "FROM s a {side} JOIN t b ON a.k = b.k AND b.ts BETWEEN a.ts - {} AND a.ts + {reach}",
        seconds(random.i64(0..5))
    );
    let sql = match random.u8(..28) {
        0 | 1 => format!("SELECT a.k, a.v + b.v AS v {pairs}"),
        2 => format!(
            "WITH p AS (SELECT a.ts, a.k, b.v {}) SELECT k, sum(v) AS v FROM {} GROUP BY {by_window}, k",
            pairs.replace("FULL", ""),
            tumble("p", "ts")
        ),
        3 => format!(
            "SELECT a.k, b.v FROM (SELECT * FROM {of_s}) a {side} JOIN (SELECT * FROM {of_t}) b \
             ON a.k = b.k AND a.window_start = b.window_start AND a.window_end = b.window_end"
        ),
        4 => format!(
            "WITH m AS (SELECT window_time AS t, k, sum(v) AS v FROM {of_s} GROUP BY {by_window}, k) \
             SELECT k, max(v) AS v FROM HOP(TABLE m, DESCRIPTOR(t), {}, {}) GROUP BY {by_window}, k",
            seconds(20),
            seconds(60)
        ),
        5 => {
            "SELECT k, sum(v) OVER (PARTITION BY k ORDER BY ts ROWS 2 PRECEDING) AS v FROM s".into()
        }
        6 => format!("SELECT k, v FROM HOP(TABLE s, DESCRIPTOR(ts), {}, {size})", seconds(4)),
        7 => format!(
            "SELECT k, v FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end \
             ORDER BY v DESC, id) AS place FROM {of_s}) WHERE place <= 2"
        ),
        8 => {
            let sql = format!(
                "SELECT k, sum(v) AS v FROM (SELECT k, max(v) AS v FROM {of_s} GROUP BY {by_window}, k) \
                 GROUP BY k"
            );
            return (json!({"sql": sql, "output": "update"}), false);
        }
        9 => {
            let over = "OVER (PARTITION BY k ORDER BY ts";
            let value = match random.u8(..3) {
                0 => format!("sum(v) {over})"),
                1 => format!("max(v) {over} RANGE {size} PRECEDING)"),
                _ => format!("lag(v) {over})"),
            };
            format!("SELECT k, {value} AS v FROM s")
        }
        10 => format!(
            "SELECT k, v FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES b.v AS v \
             PATTERN (a+ b) {} DEFINE a AS v < 5, b AS v >= 5)",
            pick(random, &[String::new(), format!("WITHIN {size}")])
        ),
        11..=13 => {
            // Rows of one time differ only in whether they meet the condition.
            let select = json!({"k": "k", "v": "CASE WHEN v > 4 THEN 9 ELSE 1 END"});
            let alert = json!({"when": "v > 4", "for": format!("{}s", random.u8(..6))});
            let mut spec =
                json!({"from": "s", "group_by": ["k"], "select": select, "alert": alert});
            if random.bool() {
                (spec["window"], spec["select"]) = (window(random), json!({"v": "sum(v)"}));
                spec["allowed_lateness"] = json!(random.bool().then_some("10s"));
            }
            return (spec, true);
        }
        _ => {
            let mut spec = aggregation(random, "s");
            if random.u8(..3) == 0 {
                (spec["dedupe"], spec["dedupe_within"]) =
                    (json!(["id"]), json!(format!("{RETRY_SPREAD}s")));
            }
            if random.u8(..4) == 0 {
                spec["output"] = json!("update");
            } else if spec["window"]["type"] != "session" && random.u8(..3) == 0 {
                let method = pick(random, &["zero", "previous", "linear"]);
                spec["window"]["fill"] = json!({"with": method, "for": "30s"});
            }
            let is_final = random.u8(..4) > 0;
            if !is_final {
                spec["allowed_lateness"] = json!(format!("{}s", random.u8(1..20)));
            }
            return (spec, is_final);
        }
    };
    (json!({"sql": sql}), true)
}

/// With whether it gives windows of `k` and `v` that one more can read.
fn reader(random: &mut Rng, from: &str, is_final: bool, is_running: bool) -> (Value, bool) {
    let mut windowed = aggregation(random, from);
    if !is_final && windowed["window"]["type"] == "session" {
        windowed["window"] = json!({"type": "tumbling", "size": "1m"});
    }
    match random.u8(..4) {
        _ if is_running => {
            (json!({"from": from, "select": {"v": "sum(v)"}, "output": "update"}), false)
        }
        0 => (json!({"from": from, "where": "v > 2", "select": {"k": "k", "v": "v"}}), true),
        1 => {
            let select = json!({"n": "count(*)", "v": "sum(v)"});
            (json!({"from": from, "group_by": ["k"], "select": select, "output": "update"}), false)
        }
        _ => (windowed, true),
    }
}

struct Case {
    world: World,
    random: Rng,
    /// Each but the first reads `queries.{prefix}{number before}`.
    specs: Vec<Value>,
    now: i64,
    events: i64,
    /// An event that is later than all before it has a repair begin at the start of the log.
    most_behind: i64,
}

impl Case {
    fn new(seed: u64) -> Self {
        let (mut world, mut random) = (World::new(seed), Rng::with_seed(seed));
        world.limits.memory = pick(&mut random, &[0, 1 << 30]);
        world.start().unwrap();
        let (mut first, mut is_final) = first_query(&mut random);
        first["time"] = json!({"field": "ts", "format": "epoch_ms"});
        first["watermark"] = json!({"delay": format!("{}s", random.u8(..6)), "max_lag": "off"});
        if first["group_by"].is_array() && first["limit"].is_null() && random.bool() {
            first["watermark"]["scope"] = json!("key");
            // An idle key is filled by the clock, of which a query that runs once knows nothing.
            // Nor does it give an alert for a window that then takes more events.
            let is_watched = first["alert"].is_object() && first["window"].is_object();
            let goes_idle = first["window"]["fill"].is_null() && !is_watched && random.bool();
            first["watermark"]["idle_timeout"] = json!(goes_idle.then_some("1s"));
            is_final = false;
        }
        if random.u8(..8) == 0 {
            first["trigger"] = json!({"type": "interval", "every": "1s"});
        }
        let is_running = !is_final && first["sql"].is_string();
        let mut specs = vec![first];
        for number in 0..random.usize(..3) {
            let (spec, can_be_read) =
                reader(&mut random, &format!("queries.@{number}"), is_final, is_running);
            specs.push(spec);
            if !can_be_read {
                break;
            }
        }
        let is_by_key = |spec: &Value| spec["group_by"].is_array() && spec["limit"].is_null();
        if specs.iter().all(is_by_key) && specs[0]["dedupe"].is_null() && random.u8(..3) == 0 {
            specs[0]["watermark"] = json!({"delay": "2s", "scope": "key"});
        }
        let most_behind = pick(&mut random, &[8, 20, 40, i64::MAX]);
        let mut case = Self { world, random, specs, now: 100, events: 0, most_behind };
        case.register("q", &case.specs.clone());
        case
    }

    fn register(&mut self, prefix: &str, specs: &[Value]) {
        for (number, spec) in specs.iter().enumerate() {
            let spec = serde_json::from_str(&spec.to_string().replace('@', prefix)).unwrap();
            self.world.register(&format!("{prefix}{number}"), &spec);
        }
    }

    fn send(&mut self, is_in_order: bool) {
        let (random, mut lines) = (&mut self.random, Vec::new());
        for _ in 0..random.usize(1..6) {
            self.now += pick(random, &[0, 0, 1, 1, 2, 3, 5, 9, 40]);
            let behind = if is_in_order { 0 } else { pick(random, &[1, 1, 4, 15, 40, self.now]) };
            let behind = random.i64(0..=behind.min(self.most_behind));
            let ts = millis(self.now - behind) + pick(random, &[0, 0, 0, 1, 999]);
            self.events += 1;
            let mut event = json!({"ts": ts, "id": self.events, "k": pick(random, &["a", "a", "b", "c"]),
                                   "v": random.i64(-3..10)});
            lines.push(event.to_string());
            if is_in_order {
                self.now += 1;
            } else if random.u8(..5) == 0 {
                (event["ts"], event["v"]) =
                    (json!(ts - 1000 * random.i64(0..=RETRY_SPREAD)), json!(20));
                lines.insert(random.usize(..=lines.len()), event.to_string());
            }
        }
        let has_two = self.specs[0]["sql"].as_str().is_some_and(|sql| sql.contains("JOIN"));
        let stream = if has_two && random.bool() { "t" } else { "s" };
        self.world.send(stream, &lines.join("\n")).unwrap();
    }

    /// Some turns, after which the server may die. All that was seen before must come again.
    fn meddle(&mut self) {
        (0..self.random.u8(..12)).for_each(|_| _ = self.world.turn());
        match self.random.u8(..12) {
            0 => self.world.rest(),
            1 => self.world.pass(1000),
            2 | 3 => {
                let name = format!("q{}", self.specs.len() - 1);
                let looks = self.random.bool();
                let seen =
                    if looks { self.world.items(&name, FeedKind::Results) } else { Vec::new() };
                if self.random.bool() {
                    self.world.kill()
                } else {
                    self.world.power_cut()
                }
                self.world.start().unwrap();
                assert!(!looks || self.world.items(&name, FeedKind::Results).starts_with(&seen));
            }
            _ => {}
        }
    }

    fn steer(&mut self) {
        let is_repairing = self.world.parts().catalog.query("q0").unwrap().record().is_repairing();
        let from = self.random.i64(0..self.now);
        match self.random.u8(..10) {
            0 if is_repairing => {
                drop(self.world.ask(async |it| it.cancel_repair("q0").await).unwrap())
            }
            1..4 if is_repairing => drop(self.world.latest_repair("q0")),
            _ if is_repairing => {}
            0 | 2 | 3 => self.world.begin_repair("q0", None),
            1 => self.world.begin_repair("q0", span(from, from + self.random.i64(1..60))),
            _ => {}
        }
    }

    fn run(mut self) {
        for _ in 0..self.random.usize(3..30) {
            self.send(false);
            self.steer();
            self.meddle();
        }
        self.world.latest_repair("q0");
        self.world.begin_repair("q0", None);
        self.now += 1;
        for _ in 0..self.random.usize(..4) {
            self.meddle();
            self.send(true);
        }
        if self.random.u8(..4) > 0 {
            let report = self.world.latest_repair("q0");
            assert_eq!(
                (report.repair.unwrap().state, report.lost_events),
                (RepairState::Finished, 0)
            );
        }
        if self.random.u8(..3) == 0 {
            self.world.latest_repair("q0");
            let again = self.world.repair("q0", span(-1000, self.now + 1000));
            assert_eq!((again.corrections, again.retractions), (0, 0));
        }
        self.compare();
    }

    fn compare(mut self) {
        if self.specs[0]["alert"].is_object() {
            // Each key's own time must come as far as that of all.
            let event = |key| json!({"ts": millis(self.now + 100), "k": key, "v": 0}).to_string();
            self.world.send("s", &["a", "b", "c"].map(event).join("\n")).unwrap();
        }
        let mut patient = self.specs.clone();
        patient[0]["watermark"] = json!({"strategy": "none"});
        self.register("p", &patient);
        for (number, spec) in self.specs.clone().iter().enumerate() {
            let [repaired, whole] = ["q", "p"].map(|prefix| format!("{prefix}{number}"));
            let once = match number {
                0 => patient[0].clone(),
                _ => serde_json::from_str(&spec.to_string().replace('@', "q")).unwrap(),
            };
            self.world.drain(&repaired);
            self.world.drain(&whole);
            let expected = self.world.held_rows(&whole);
            assert_eq!(self.world.held_rows(&repaired), expected, "in {repaired}");
            assert_eq!(self.world.selected_rows(&once), expected, "when {repaired} runs once");
        }
        self.world.assert_replays_agree();
    }
}

#[test]
fn after_a_repair_a_consumer_holds_what_the_query_gives_with_no_event_late() {
    let has_failed = |seed: &u64| {
        let failed = std::panic::catch_unwind(|| Case::new(*seed).run()).is_err();
        if failed {
            let specs = std::panic::catch_unwind(|| Value::from(Case::new(*seed).specs));
            eprintln!("TIDEGATE_SEED={seed}: {}", specs.unwrap_or_default());
        }
        failed
    };
    assert_eq!(Vec::from_iter(seeds().filter(has_failed).take(5)), [0; 0]);
}

//! Keyed streams, temporal joins and lookups, against a model that keeps every version for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Log, NO_OFFSET, Run, assert_same_lines};
use super::random::{START, for_each_seed, pick};
use crate::engine::{CommandKind, Content, Kind, Reason};
use crate::event::{Envelope, EventsBuilder};
use crate::plan::spec::StreamSettings;
use crate::plan::{self, Catalog, Checked, Plan, PlanLimits};
use crate::time::Timestamp;

const DELAY: i64 = 8;

/// `prices` is keyed by `k`, and `carts` by `id`.
struct Keyed;

impl Catalog for Keyed {
    fn stream(&self, name: &str) -> Option<StreamSettings> {
        let primary_key = match name {
            "prices" => Some(vec!["k".to_owned()]),
            "carts" => Some(vec!["id".to_owned()]),
            _ => None,
        };
        Some(StreamSettings { primary_key, ..StreamSettings::default() })
    }

    fn query(&self, _: &str) -> Option<Arc<Checked>> {
        None
    }
}

fn plan_of(mut spec: Value) -> Arc<Plan> {
    spec["time"] = json!({"field": "ts", "format": "epoch_ms"});
    spec["watermark"] = json!({"delay": format!("{DELAY}ms"), "cap_at_clock": false});
    let checked = plan::read_query_spec(&spec)
        .and_then(|spec| plan::compile(&spec, &Keyed, &PlanLimits::default()));
    checked.unwrap_or_else(|faults| panic!("{faults} in {spec}")).plan
}

#[derive(Clone, Copy)]
enum Event {
    Order {
        id: u64,
        key: u32,
        time: i64,
    },
    Price {
        key: u32,
        time: i64,
        price: u32,
    },
    /// With no time, it is as of its arrival.
    Delete {
        key: u32,
        time: Option<i64>,
    },
}

impl Event {
    fn add_to(self, events: &mut EventsBuilder, quote: &str) {
        let envelope = |time: Option<i64>| Envelope {
            timestamp: time.map(|time| Timestamp::from_millis(time).into()),
            ..Envelope::default()
        };
        let pushed = match self {
            Self::Order { id, key, time } => events.push(
                &format!(r#"{{"id":{id},"k":{quote}{key}{quote},"ts":{time}}}"#),
                envelope(None),
            ),
            Self::Price { key, time, price } => events.push(
                &format!(r#"{{"k":{quote}{key}{quote},"ts":{time},"v":{price}}}"#),
                envelope(None),
            ),
            Self::Delete { key, time } => {
                events.push_delete(&format!(r#"{{"k":"{key}"}}"#), envelope(time))
            }
        };
        pushed.unwrap();
    }
}

/// One request to `orders` or to `table` in each millisecond. An order's id is its offset.
fn requests(random: &mut Rng, table: &str) -> (Log, Vec<Vec<Event>>) {
    let (mut log, mut all, mut orders) = (Log::default(), Vec::new(), 0);
    let (keys, disorder) = (pick(random, &[1, 3, 12]), pick(random, &[1, DELAY, 4 * DELAY]));
    for at in START..START + 60 {
        let is_table = random.bool();
        let events = Vec::from_iter((0..random.usize(1..6)).map(|_| {
            let (key, time) = (random.u32(..keys), at + 3 - random.i64(0..disorder));
            match random.u8(..8) {
                _ if !is_table => {
                    orders += 1;
                    Event::Order { id: orders - 1, key, time }
                }
                0 if table == "prices" => {
                    Event::Delete { key, time: random.bool().then_some(time) }
                }
                _ => Event::Price { key, time, price: random.u32(..6) },
            }
        }));
        let mut builder = EventsBuilder::new();
        events.iter().for_each(|event| event.add_to(&mut builder, pick(random, &["", "\""])));
        let stamp = log.stamp(at);
        log.push(if is_table { table } else { "orders" }, stamp, Content::Events(builder.finish()));
        all.push(events);
    }
    (log, all)
}

/// By key and time, a price or a delete.
#[derive(Default)]
/// Beside it, the keys whose last event was a delete with no time.
struct History(BTreeMap<u32, BTreeMap<i64, Option<u32>>>, BTreeSet<u32>);

impl History {
    fn take(&mut self, event: Event, at: i64) {
        let (key, time, price) = match event {
            Event::Order { .. } => return,
            Event::Price { key, time, price } => (key, time, Some(price)),
            Event::Delete { key, time } => (key, time.unwrap_or(at), None),
        };
        let versions = self.0.entry(key).or_default();
        let clears = matches!(event, Event::Delete { time: None, .. });
        if self.1.remove(&key) || clears {
            versions.split_off(&time);
        }
        self.1.extend(clears.then_some(key));
        versions.insert(time, price);
    }

    fn price(&self, key: u32, time: i64) -> Option<u32> {
        *self.0.get(&key)?.range(..=time).next_back()?.1
    }

    fn has(&self, key: u32, times: std::ops::Range<i64>) -> bool {
        self.0.get(&key).is_some_and(|versions| versions.keys().any(|time| times.contains(time)))
    }

    /// How many prices a row that is not behind the watermark may still need.
    fn needed(&self, watermark: i64) -> usize {
        let later =
            self.0.values().flat_map(|it| it.range(watermark..)).filter(|it| it.1.is_some());
        later.count() + self.0.keys().filter_map(|key| self.price(*key, watermark - 1)).count()
    }

    fn current(&self) -> BTreeMap<u32, u32> {
        self.0.keys().filter_map(|key| Some((*key, self.price(*key, i64::MAX)?))).collect()
    }
}

/// The `v` of each order's row.
fn given(run: &Run) -> BTreeMap<u64, Option<u32>> {
    let feed = run.feed();
    let rows = feed.rows().map(|it| (it.row["id"].as_u64().unwrap(), it.row["v"].as_u64()));
    let rows = BTreeMap::from_iter(rows.map(|(id, price)| (id, price.map(|it| it as u32))));
    assert_eq!(rows.len(), feed.rows().count(), "an order has several rows");
    rows
}

/// What a consumer holds, by window and key.
fn table_of(run: &Run) -> BTreeMap<String, Value> {
    let mut table = BTreeMap::new();
    for result in run.feed().rows() {
        let key = format!("{:?} {}", result.window, result.key);
        match result.kind {
            Kind::Retract => table.remove(&key),
            _ => table.insert(key, result.row.clone()),
        };
    }
    table
}

fn assert_same_replay(plan: &Arc<Plan>, log: &Log, run: &Run) {
    let replay = Run::replay(plan, log, START + 100);
    assert_same_lines(&run.feed().lines(), &replay.feed().lines(), &"a replay");
}

#[test]
fn a_temporal_join_gives_the_version_of_each_rows_time_and_frees_the_others() {
    for_each_seed(120, |random| {
        let (is_left, least, waits, is_view) =
            (random.bool(), random.u32(..3), random.bool(), random.u8(..3) == 0);
        let (kind, stream) =
            (if is_left { "LEFT" } else { "" }, if is_view { "ticks" } else { "prices" });
        let table = match is_view {
            true => {
                "(SELECT * FROM (SELECT k, v, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS n \
                 FROM ticks) WHERE n = 1 AND v < 5)"
            }
            false => pick(random, &["(SELECT k, v + 0 AS v FROM prices WHERE v < 5)", "cheap"]),
        };
        let mut spec = json!({"sql": format!(
            "WITH cheap AS (SELECT * FROM prices WHERE v < 5) SELECT o.id, p.v FROM orders o {kind} \
             JOIN {table} FOR SYSTEM_TIME AS OF o.ts AS p ON p.k = o.k AND p.v >= {least}"
        )});
        if waits {
            spec["sources"] =
                json!({stream: {"watermark": {"delay": "2ms", "cap_at_clock": false}}});
        }
        let (plan, (mut log, requests)) = (plan_of(spec.clone()), requests(random, stream));
        let (mut run, mut history): (Run, _) = (Run::new(&plan), History::default());
        let (mut waiting, mut expected) = (Vec::new(), BTreeMap::new());
        let mut marks = [i64::MIN + 1, if waits { i64::MIN + 1 } else { i64::MAX }];
        let mut join = |history: &History, (id, key, time)| {
            let price = history.price(key, time).filter(|price| (least..5).contains(price));
            expected.extend((is_left || price.is_some()).then_some((id, price)));
            expected.clone()
        };
        let mut rows = BTreeMap::new();
        for (events, stamp) in requests.iter().zip(log.stamps()) {
            run.catch_up_with_crashes(&log, *stamp, random);
            let mut rejects = run.feed().rejects;
            assert!(rejects.iter().all(|reject| reject.reason == Reason::Late), "{spec}");
            let orders = plan::Origin::Stream("orders".to_owned());
            rejects.retain(|reject| plan.sources[reject.source].origin == orders);
            for &event in events {
                let watermark = marks[0].min(marks[1]);
                match event {
                    Event::Order { id, key, time } if rejects.iter().any(|it| it.offset == id) => {
                        assert!(
                            history.has(key, time + 1..watermark),
                            "{id} is not late in {spec}"
                        );
                    }
                    Event::Order { id, key, time } => {
                        waiting.push((id, key, time));
                        marks[0] = marks[0].max(time - DELAY);
                    }
                    Event::Price { key, time, .. } => {
                        if !is_view || !history.has(key, time + 1..i64::MAX) {
                            history.take(event, 0);
                        }
                        marks[1] = marks[1].max(time - 2);
                    }
                    Event::Delete { .. } => history.take(event, stamp.time.0.millis()),
                }
                for order in waiting.extract_if(.., |it| it.2 < marks[0].min(marks[1])) {
                    rows = join(&history, order);
                }
            }
            assert_eq!(given(&run), rows, "{spec}");
            let needed = waiting.len() + history.needed(marks[0].min(marks[1]));
            assert_eq!(run.engine.graph.size().rows, needed as u64, "{spec}");
        }
        log.command(START + 100, CommandKind::Drain);
        run.catch_up_with_crashes(&log, log.horizon(START + 100), random);
        waiting.into_iter().for_each(|order| rows = join(&history, order));
        assert_eq!(given(&run), rows, "{spec}");
        assert_eq!(run.engine.graph.size().rows, history.current().len() as u64, "{spec}");
        assert_same_replay(&plan, &log, &run);
    });
}

#[test]
fn a_keyed_stream_reads_as_the_latest_row_of_each_key() {
    for_each_seed(60, |random| {
        let spec = json!({"sql": "SELECT k, v FROM prices WHERE v > 1", "output": "update"});
        let (plan, (log, requests)) = (plan_of(spec), requests(random, "prices"));
        let (mut run, mut history): (Run, _) = (Run::new(&plan), History::default());
        for (events, stamp) in requests.iter().zip(log.stamps()) {
            run.catch_up_with_crashes(&log, *stamp, random);
            events.iter().for_each(|event| history.take(*event, stamp.time.0.millis()));
            let table = table_of(&run);
            let number = |value: &Value| value.to_string().trim_matches('"').parse().unwrap();
            let mut rows =
                Vec::from_iter(table.values().map(|it| (number(&it["k"]), number(&it["v"]))));
            rows.sort_unstable();
            let expected = Vec::from_iter(history.current().into_iter().filter(|(_, v)| *v > 1));
            assert_eq!(rows, expected);
            assert!(run.engine.graph.size().rows <= (history.current().len() + rows.len()) as u64);
        }
        assert_same_replay(&plan, &log, &run);
    });
}

#[test]
fn a_lookup_finds_the_row_that_the_table_has_at_arrival() {
    for_each_seed(60, |random| {
        let is_left = random.bool();
        let join = json!({"table": "prices", "as": "p", "as_of": "arrival",
                          "type": if is_left { "left" } else { "inner" }});
        let sources = json!({"prices": {"time": {"field": "ts", "format": "epoch_ms"}}});
        let select = json!({"id": "id", "v": "p.v"});
        let plan = plan_of(
            json!({"from": "orders", "join": [join], "select": select, "sources": sources}),
        );
        let (log, requests) = requests(random, "prices");
        let (mut run, mut history): (Run, _) = (Run::new(&plan), History::default());
        let mut expected = BTreeMap::new();
        for (events, stamp) in requests.iter().zip(log.stamps()) {
            run.catch_up_with_crashes(&log, *stamp, random);
            for &event in events {
                history.take(event, stamp.time.0.millis());
                if let Event::Order { id, key, .. } = event {
                    let price = history.price(key, i64::MAX);
                    expected.extend((is_left || price.is_some()).then_some((id, price)));
                }
            }
            assert_eq!(given(&run), expected);
            assert_eq!(run.engine.graph.size().rows, 2 * history.current().len() as u64);
        }
        assert_same_replay(&plan, &log, &run);
    });
}

fn append(log: &mut Log, stream: &str, events: impl IntoIterator<Item = Value>) {
    let at = START + log.stamps().len() as i64;
    log.append(stream, at, events.into_iter().map(|event| ("p", event.to_string())));
}

fn drained(plan: &Arc<Plan>, mut log: Log) -> Vec<Value> {
    log.command(START + 100, CommandKind::Drain);
    Run::replay(plan, &log, START + 100).feed().rows().map(|it| it.row.clone()).collect()
}

#[test]
fn a_lookup_in_a_stream_with_no_key_finds_every_row_however_many() {
    let sql =
        "SELECT o.id, t.n FROM orders o JOIN tags FOR SYSTEM_TIME AS OF PROCTIME() t ON o.k = t.k";
    let mut log = Log::default();
    append(&mut log, "tags", (0..40_000).map(|n| json!({"k": 1, "n": n % 20_000})));
    append(&mut log, "orders", [1, 2].map(|id| json!({"id": id, "k": id, "ts": START})));
    append(&mut log, "tags", [json!({"k": 2, "n": 0})]);
    let rows = drained(&plan_of(json!({"sql": sql})), log);
    let distinct = BTreeSet::from_iter(rows.iter().map(Value::to_string));
    assert_eq!((rows.len(), distinct.len()), (40_000, 20_000));
}

#[test]
fn keys_that_only_spell_the_same_number_keep_their_own_versions() {
    let mut log = Log::default();
    let price =
        |key: &str, price: u32| json!({"k": key, "v": price, "ts": START - 10 + i64::from(price)});
    append(
        &mut log,
        "prices",
        [price("042", 1), price("42", 2), price("0042", 3), price("042", 4)],
    );
    let keys = [json!("042"), json!("42"), json!("00042"), json!(42)];
    append(&mut log, "orders", keys.map(|key| json!({"k": key, "ts": START})));
    let spec =
        json!({"from": "orders", "join": [{"table": "prices"}], "select": {"v": "prices.v"}});
    let prices = drained(&plan_of(spec), log);
    assert_eq!(prices, [4, 2, 2, 4, 3].map(|price| json!({"v": price})));
}

#[test]
fn versions_are_kept_for_as_long_as_a_later_window_takes_late_events() {
    let mut log = Log::default();
    append(
        &mut log,
        "prices",
        [(1, -90), (2, -70)].map(|(v, at)| json!({"k": 1, "v": v, "ts": START + at})),
    );
    append(&mut log, "orders", [-50, -80].map(|at| json!({"k": 1, "ts": START + at})));
    let spec = json!({
        "from": "orders", "join": [{"table": "prices"}], "select": {"total": "sum(prices.v)"},
        "window": {"type": "tumbling", "size": "10ms"}, "allowed_lateness": "1s",
    });
    assert_eq!(drained(&plan_of(spec), log), [json!({"total": 1}), json!({"total": 2})]);
}

#[test]
fn a_keyed_row_keeps_its_match_until_it_changes_itself() {
    let cart = |id: u32, key: u32, at: i64| json!({"id": id, "k": key, "ts": START + at});
    let price = |key: u32, price: u32, at: i64| json!({"k": key, "v": price, "ts": START + at});
    let mut log = Log::default();
    append(&mut log, "prices", [price(1, 10, -9), price(2, 20, -9)]);
    append(&mut log, "carts", [cart(1, 1, -8), cart(2, 1, -8), cart(3, 2, -8), cart(4, 2, -8)]);
    append(&mut log, "prices", [price(1, 11, -7)]);
    append(&mut log, "carts", [cart(2, 1, -6), cart(3, 9, -6)]);
    let mut delete = EventsBuilder::new();
    delete.push_delete(r#"{"id":4}"#, Envelope::default()).unwrap();
    delete.push_delete(r#"{"id":1}"#, Envelope::default()).unwrap();
    delete.push(&cart(1, 2, -9).to_string(), Envelope::default()).unwrap();
    let stamp = log.stamp(START + 50);
    log.push("carts", stamp, Content::Events(delete.finish()));
    log.command(START + 100, CommandKind::Drain);
    for (time, kind) in [("c.ts", ""), ("c.ts", "LEFT"), ("PROCTIME()", ""), ("PROCTIME()", "LEFT")]
    {
        let sql = format!(
            "SELECT c.id, q.v FROM carts c {kind} JOIN prices FOR SYSTEM_TIME AS OF {time} p ON c.k = p.k \
             LEFT JOIN prices FOR SYSTEM_TIME AS OF {time} q ON p.k = q.k"
        );
        let run = Run::replay(&plan_of(json!({"sql": sql, "output": "update"})), &log, START + 100);
        let mut expected = vec![json!({"id": 1, "v": 20}), json!({"id": 2, "v": 11})];
        expected.extend((kind == "LEFT").then(|| json!({"id": 3, "v": null})));
        assert_eq!(Vec::from_iter(table_of(&run).into_values()), expected, "{sql}");
    }
}

#[test]
fn a_keyed_row_counts_in_the_window_of_its_latest_event() {
    let cart = |id: u32, at: i64| json!({"id": id, "ts": START + at});
    let mut log = Log::default();
    append(&mut log, "carts", [cart(1, 1), cart(2, 2), cart(1, 11), cart(3, 40), cart(4, 3)]);
    log.command(START + 100, CommandKind::Drain);
    let window = json!({"type": "tumbling", "size": "10ms"});
    let plan = plan_of(json!({"from": "carts", "window": window, "select": {"ids": "sum(id)"}}));
    let feed = Run::replay(&plan, &log, START + 100).feed();
    assert_eq!(Vec::from_iter(feed.rows().map(|it| &it.row["ids"])), [2, 1, 3]);
    assert_eq!(
        Vec::from_iter(feed.rejects.iter().map(|it| (it.reason, it.offset))),
        [(Reason::Late, 4)]
    );
}

#[test]
fn of_the_rows_that_share_a_key_the_latest_has_no_copy_number() {
    let spec = json!({"sql": "SELECT v, k FROM prices", "key": ["v"], "output": "update"});
    let (plan, mut log) = (plan_of(spec), Log::default());
    for (k, v, latest) in [(1, 5, 1), (2, 5, 2), (3, 5, 3), (1, 6, 3), (3, 6, 2)] {
        append(&mut log, "prices", [json!({"k": k, "v": v, "ts": START})]);
        let table = table_of(&Run::replay(&plan, &log, START + 100));
        assert_eq!(table[r#"None {"v":5}"#], json!({"v": 5, "k": latest}));
    }
}

#[test]
fn a_bad_value_is_a_reject_in_a_table_and_on_either_side_of_a_join() {
    let mut log = Log::default();
    append(
        &mut log,
        "prices",
        [json!(2), json!("oops")].map(|v| json!({"k": 1, "v": v, "ts": START})),
    );
    append(
        &mut log,
        "orders",
        [json!(3), json!("many")].map(|n| json!({"k": 1, "n": n, "ts": START})),
    );
    log.command(START + 100, CommandKind::Drain);
    let join = |time| {
        format!(
            "SELECT o.n * p.v AS x FROM orders o JOIN prices FOR SYSTEM_TIME AS OF {time} p ON o.k = p.k"
        )
    };
    let total = "SELECT SUM(v) * 3 AS x FROM prices".to_owned();
    let unbounded = "SELECT o.n * 2 AS x FROM orders o JOIN prices p ON o.k = p.k".to_owned();
    // The table has the bad price, so no order is billed at the one before it.
    let cases = [
        (total, vec![1], 1),
        (join("o.ts"), vec![NO_OFFSET; 2], 0),
        (join("PROCTIME()"), vec![NO_OFFSET; 2], 0),
        (unbounded, vec![NO_OFFSET], 1),
    ];
    for (sql, offsets, rows) in cases {
        let run = Run::replay(&plan_of(json!({"sql": sql, "output": "update"})), &log, START + 100);
        let rejects = run.feed().rejects;
        assert!(rejects.iter().all(|it| it.reason == Reason::BadValue), "{sql}");
        assert_eq!(Vec::from_iter(rejects.iter().map(|it| it.offset)), offsets, "{sql}");
        assert_eq!(
            Vec::from_iter(table_of(&run).into_values()),
            vec![json!({"x": 6}); rows],
            "{sql}"
        );
    }
}

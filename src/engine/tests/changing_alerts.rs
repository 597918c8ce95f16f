//! Alerts on rows that change or have no time, held against models that keep every row.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::alerts::{given, spec};
use super::chains::Relay;
use super::harness::{Log, Names, Run, assert_same_lines, plan_of};
use super::random::{for_each_seed, one_in, pick};
use crate::engine::{CommandKind, TableCursor};

const NOW: i64 = 100_000;
const HOT: i64 = 5;

#[derive(Clone, Copy)]
struct Event {
    time: i64,
    key: u8,
    id: u8,
    value: i64,
}

fn append(log: &mut Log, stream: &str, at: i64, events: &[Event]) {
    let json = |it: &Event| json!({"ts": it.time, "k": it.key, "id": it.id, "v": it.value});
    log.append(stream, at, events.iter().map(|it| ("p", json(it).to_string())));
}

fn event(time: i64, key: u8, value: i64) -> Event {
    Event { time, key, id: key, value }
}

fn request(number: i64, random: &mut Rng) -> Vec<Event> {
    let event = |_| Event {
        time: 1000 + number * 8 - random.i64(0..24),
        key: random.u8(..3),
        id: random.u8(..3),
        value: random.i64(0..10),
    };
    (0..1 + number % 5).map(event).collect()
}

#[derive(Clone, Copy, Debug)]
struct Rule {
    fires_after: i64,
    resolves_after: i64,
}

/// One key's alert, and what it has said.
#[derive(Clone, Default)]
struct Episodes {
    is_wrong: bool,
    changed: i64,
    firing: Option<i64>,
    said: Vec<String>,
}

impl Rule {
    fn random(random: &mut Rng) -> Self {
        Self { fires_after: pick(random, &[0, 4, 11]), resolves_after: pick(random, &[0, 3, 9]) }
    }

    fn to_json(self) -> Value {
        json!({"when": format!("v >= {HOT}"), "for": format!("{}ms", self.fires_after),
            "resolve_after": format!("{}ms", self.resolves_after), "by": ["k"]})
    }
}

impl Episodes {
    fn pass(&mut self, (key, rule): (u8, Rule), time: i64) {
        let (changed, wait) = (self.changed, [rule.resolves_after, rule.fires_after]);
        let at = changed + wait[usize::from(self.is_wrong)];
        if at <= time && self.is_wrong != self.firing.is_some() {
            self.said.push(match self.firing {
                Some(since) => format!("{key} {at} resolved {since} Some({changed})"),
                None => format!("{key} {at} firing {changed} None"),
            });
            self.firing = self.is_wrong.then_some(changed);
        }
    }

    fn take(&mut self, whose: (u8, Rule), time: i64, is_wrong: bool) {
        self.pass(whose, time - 1);
        if is_wrong != self.is_wrong {
            (self.is_wrong, self.changed) = (is_wrong, time);
        }
        self.pass(whose, time);
    }
}

fn said(keys: &[Episodes]) -> Vec<String> {
    let mut lines = Vec::from_iter(keys.iter().flat_map(|key| key.said.clone()));
    lines.sort();
    lines
}

/// The highest value among a key's rows after its last event, unless that gave it no news.
type Verdict = fn(&[Event]) -> Option<i64>;

fn latest_of_each_id(events: &[Event]) -> Option<i64> {
    BTreeMap::from_iter(events.iter().map(|it| (it.id, it.value))).into_values().max()
}

fn queries() -> [(Value, Verdict); 6] {
    let total: Verdict = |events| Some(events.iter().map(|it| it.value).sum::<i64>() % 10);
    let latest = "SELECT k, id, v FROM (SELECT k, id, v, _offset AS o, ROW_NUMBER() OVER \
                  (PARTITION BY k, id ORDER BY _offset DESC) AS n FROM s) WHERE n = 1";
    let sums = "SELECT k, sum(v) % 10 AS v FROM s GROUP BY k";
    let counts = "SELECT k, count(*) AS n FROM s GROUP BY k";
    let pairs = json!({"type": "count", "size": 2});
    [
        (json!({"from": "s", "group_by": ["k"], "select": {"v": "sum(v) % 10"}}), total),
        (json!({"sql": format!("{sums} HAVING sum(v) % 10 >= {HOT}"), "output": "update"}), total),
        (
            json!({"sql": format!("SELECT a.k, v, n FROM ({sums}) a JOIN ({counts}) b ON a.k = b.k")}),
            total,
        ),
        (json!({"sql": latest}), latest_of_each_id),
        (
            json!({"sql": format!("SELECT k, max(v) AS v FROM ({latest}) GROUP BY k")}),
            latest_of_each_id,
        ),
        (
            json!({"from": "s", "group_by": ["k"], "select": {"v": "min(v)"}, "window": pairs}),
            |events| {
                events
                    .rchunks(2)
                    .next()?
                    .iter()
                    .map(|it| it.value)
                    .min()
                    .filter(|_| events.len() % 2 == 0)
            },
        ),
    ]
}

#[test]
fn a_change_counts_from_the_event_that_caused_it() {
    for_each_seed(200, |random| {
        let (mut query, verdict) = random.choice(queries()).unwrap();
        let (rule, delay) = (Rule::random(random), pick(random, &[0, 6, 500]));
        // An event that changes no row is no news, which shows only in the time of the key's next.
        let is_ordered = query["sql"].is_string();
        (query["alert"], query["watermark"]) =
            (rule.to_json(), json!({"delay": format!("{delay}ms")}));
        let (plan, mut log) = (plan_of(&spec(&query)), Log::default());
        let (mut run, mut keys): (Run, _) = (Run::new(&plan), vec![Episodes::default(); 3]);
        let (mut sent, mut last, mut highest) = (vec![Vec::new(); 3], [0; 3], 0);
        for number in 0..20 {
            let mut events = request(number, random);
            for event in &mut events {
                event.time = if is_ordered { event.time.max(highest + 1) } else { event.time };
                let key = usize::from(event.key);
                highest = highest.max(event.time);
                sent[key].push(*event);
                if let Some(value) = verdict(&sent[key]) {
                    last[key] = last[key].max(event.time).max(highest - delay);
                    keys[key].take((event.key, rule), last[key], value >= HOT);
                }
            }
            append(&mut log, "s", NOW + number, &events);
            run.catch_up_with_crashes(&log, log.horizon(NOW + number), random);
            let mut sure = keys.clone();
            (0..).zip(&mut sure).for_each(|(key, it)| it.pass((key, rule), highest - delay - 1));
            // Under a long delay, a deadline is met by the key's next change, if that changes a row.
            if !is_ordered || delay == 0 {
                assert_same_lines(&given(&run), &said(&sure), &query);
            }
        }
        // All is well at last, or stays wrong, and nothing else is held.
        log.heartbeat("s", NOW + 20, None, 5000);
        run.catch_up_with_crashes(&log, log.horizon(NOW + 20), random);
        (0..).zip(&mut keys).for_each(|(key, it)| it.pass((key, rule), 5000));
        assert_same_lines(&given(&run), &said(&keys), &query);
        let firing = keys.iter().filter(|key| key.firing.is_some()).count();
        assert_eq!(run.engine.table(TableCursor::default(), 9).0.len(), firing);
        log.command(NOW + 21, CommandKind::Drain);
        run.catch_up_with_crashes(&log, log.horizon(NOW + 21), random);
        let unbroken = Run::replay(&plan, &log, NOW + 21).feed();
        assert_same_lines(&run.feed().lines(), &unbroken.lines(), &query);
        assert_eq!(unbroken.rejects, []);
    });
}

/// The alerts of a query that reads this one, once both have come to `end`.
fn read(query: &Value, alert: &Value, (log, end): (&Log, i64), random: &mut Rng) -> Run {
    let upstream = Arc::new(Names::default().compile(query));
    let mut first = Run::<Relay>::new(&upstream.plan);
    let names = Names { upstream: Some(upstream), ..Names::default() };
    let mut run =
        Run::new(&names.compile(&json!({"from": "queries.upstream", "alert": alert})).plan);
    first.catch_up(log, log.horizon(end)).unwrap();
    run.catch_up_with_crashes(&first.sink.log, log.horizon(end), random);
    assert_eq!(run.feed().rejects, [], "{query}");
    run
}

/// The same alerts, in the query itself and in one that reads it.
fn both_ways(query: &Value, alert: &Value, until: (&Log, i64), random: &mut Rng) -> [Run; 2] {
    let mut own = query.clone();
    own["alert"] = alert.clone();
    let (plan, (log, end)) = (plan_of(&own), until);
    let mut run: Run = Run::new(&plan);
    run.catch_up_with_crashes(log, log.horizon(end), random);
    assert_same_lines(&run.feed().lines(), &Run::replay(&plan, log, end).feed().lines(), &own);
    [run, read(query, alert, until, random)]
}

#[test]
fn an_order_that_stays_unpaid_fires_and_its_payment_resolves() {
    let sql = "SELECT o.k, o.id, p.v AS paid FROM orders o LEFT JOIN payments p ON o.id = p.id";
    let query = spec(&json!({"sql": sql, "output": "update"}));
    let alert = json!({"when": "paid IS NULL", "for": "10ms", "resolve_after": "0s", "by": ["k"]});
    let (mut log, order) = (Log::default(), |time, id| Event { id, ..event(time, 1, 0) });
    for (at, (stream, time, id)) in (NOW..).zip([
        ("orders", 1000, 7),
        ("orders", 1002, 8),
        ("payments", 1004, 8),
        ("orders", 1030, 8),
        ("payments", 1030, 7),
    ]) {
        append(&mut log, stream, at, &[order(time, id)]);
    }
    for (run, since) in
        both_ways(&query, &alert, (&log, NOW + 5), &mut Rng::with_seed(1)).iter().zip([1000, 1002])
    {
        // The query that is read has no watermark until both its streams have spoken.
        let firing = format!("1 {} firing {since} None", since + 10);
        assert_eq!(given(run), [firing, format!("1 1030 resolved {since} Some(1030)")]);
        assert_eq!(run.feed().rows().next().unwrap().row["id"], 7);
    }
}

#[test]
fn with_no_watermark_a_keys_time_goes_on_with_the_clock() {
    let totals =
        json!({"from": "s", "group_by": ["k"], "select": {"v": "sum(v)"}, "output": "update"});
    let mut log = Log::default();
    append(&mut log, "s", NOW, &[event(0, 1, 9), event(0, 2, 9)]);
    append(&mut log, "s", NOW + 50, &[event(0, 2, -9)]);
    let (random, alert) = (&mut Rng::with_seed(1), json!({"when": "v > 5", "for": "100ms"}));
    for (end, count) in [(NOW + 99, 0), (NOW + 100, 1)] {
        for run in both_ways(&totals, &alert, (&log, end), random) {
            assert_eq!(given(&run), ["1 100100 firing 100000 None"][..count]);
        }
    }
    let [_, reader] = both_ways(&totals, &alert, (&log, NOW + 100), random);
    // The two rows that it reads, and the one key that is firing.
    assert_eq!(reader.engine.state_size().rows, 3);
    for run in both_ways(&totals, &json!({"absent": "1s"}), (&log, NOW + 1049), random) {
        assert_eq!(given(&run), ["1 101000 firing 100000 None"]);
    }
}

fn highest_values(scope: &str) -> Value {
    spec(&json!({"from": "s", "group_by": ["k"], "select": {"v": "max(v) - min(v)"},
        "watermark": {"delay": "0s", "scope": scope}, "allowed_lateness": "30ms",
        "window": {"type": "tumbling", "size": "4ms"}}))
}

#[test]
fn after_a_revision_an_alert_is_as_the_windows_now_say() {
    for_each_seed(150, |random| {
        let (rule, is_ordered) = (Rule::random(random), one_in(random, 4));
        let mut query = highest_values("query");
        query["select"]["v"] = json!("sum(v) % 10");
        let (mut log, mut windows) = (Log::default(), vec![BTreeMap::<i64, i64>::new(); 3]);
        let mut highest = 0;
        for number in 0..random.i64(1..25) {
            let mut events = request(number, random);
            for event in &mut events {
                event.time = if is_ordered { event.time.max(highest) } else { event.time };
                highest = highest.max(event.time);
                *windows[usize::from(event.key)].entry(event.time / 4 * 4 + 4).or_default() +=
                    event.value;
            }
            append(&mut log, "s", NOW + number, &events);
        }
        let mut keys = vec![Episodes::default(); 3];
        for ((key, episodes), windows) in (0..).zip(&mut keys).zip(&windows) {
            for (end, sum) in windows.range(..=highest) {
                episodes.take((key, rule), *end, sum % 10 >= HOT);
            }
            episodes.pass((key, rule), highest);
        }
        for run in both_ways(&query, &rule.to_json(), (&log, NOW + 25), random) {
            let feed = run.feed();
            assert_eq!(feed.rejects, []);
            if is_ordered {
                assert_same_lines(&given(&run), &said(&keys), &query);
            }
            for (key, episodes) in (0..).zip(&keys) {
                let own = Vec::from_iter(feed.rows().filter(|it| it.key["k"] == key));
                let turns = ["firing", "resolved"].into_iter().cycle();
                assert!(own.iter().zip(turns).all(|(it, turn)| it.row["alert"] == turn), "{own:?}");
                assert!(own.is_sorted_by_key(|it| it.row["at"].as_str()), "{own:?}");
                // While a key is between two states, either may have been said last.
                let wait = if episodes.is_wrong { rule.fires_after } else { rule.resolves_after };
                if episodes.changed + wait <= highest && episodes.changed > 0 {
                    assert_eq!(own.len() % 2 == 1, episodes.is_wrong, "{rule:?} {own:?}");
                }
                assert!(episodes.said.is_empty() || !own.is_empty(), "{:?}", episodes.said);
            }
        }
        log.heartbeat("s", NOW + 30, None, 5000);
        let mut run = read(&query, &rule.to_json(), (&log, NOW + 30), random);
        let firing = run.engine.table(TableCursor::default(), 9).0.len();
        assert_eq!(
            firing,
            keys.len()
                - windows
                    .iter()
                    .filter(|it| it.values().last().is_none_or(|sum| sum % 10 < HOT))
                    .count()
        );
        assert_eq!(run.engine.state_size().rows, firing as u64);
    });
}

#[test]
fn a_late_event_fires_or_resolves_and_an_older_window_does_not_flap() {
    let alert = json!({"when": "v >= 5"});
    for scope in ["query", "key"] {
        let (query, mut log) = (highest_values(scope), Log::default());
        let turns = |log: &Log| {
            both_ways(&query, &alert, (log, NOW + 9), &mut Rng::with_seed(1)).map(|run| {
                assert_eq!(run.feed().rejects, []);
                Vec::from_iter(
                    run.feed().rows().map(|it| it.row["alert"].as_str().unwrap().to_owned()),
                )
                .join(" ")
            })
        };
        append(&mut log, "s", NOW, &[1000, 1004, 1008].map(|time| event(time, 1, 0)));
        assert_eq!(turns(&log), [""; 2]);
        append(&mut log, "s", NOW + 1, &[event(1005, 1, 9)]);
        assert_eq!(turns(&log), ["firing"; 2], "{scope}");
        append(&mut log, "s", NOW + 2, &[event(1001, 1, 1), event(1006, 1, 10)]);
        assert_eq!(turns(&log), ["firing"; 2], "{scope}");
        append(&mut log, "s", NOW + 3, &[event(1012, 1, 0), event(1016, 1, 0)]);
        assert_eq!(turns(&log), ["firing resolved"; 2], "{scope}");
        append(&mut log, "s", NOW + 4, &[event(1020, 1, 0)]);
        append(&mut log, "s", NOW + 5, &[event(1013, 1, 9)]);
        assert_eq!(turns(&log), ["firing resolved firing resolved"; 2], "{scope}");
    }
}

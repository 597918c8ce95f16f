//! Filled windows, held against a batch over the events that were not late.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Log, Run, assert_same_lines, plan_of};
use super::random::{for_each_seed, one_in, pick};
use crate::engine::{CommandKind, Kind, TableCursor};

const NOW: i64 = 100_000;

#[derive(Debug)]
struct Case {
    size: i64,
    slide: i64,
    method: &'static str,
    reach: i64,
    lateness: i64,
    has_keys: bool,
    is_update: bool,
    is_sql: bool,
    /// Rows whose count is this are dropped.
    dropped: Option<i64>,
    top: Option<usize>,
}

/// By the window's end and the key, the values of its events.
type Groups = BTreeMap<(i64, u8), Vec<i64>>;

fn spec(window: Value, more: &Value) -> Value {
    let mut spec = json!({"from": "s", "time": {"field": "ts", "format": "epoch_ms"},
        "watermark": {"delay": "0s"}, "select": {"n": "count(*)", "top": "max(v)"}});
    spec["window"] = window;
    more.as_object().unwrap().iter().for_each(|(name, value)| spec[name] = value.clone());
    spec
}

impl Case {
    fn new(random: &mut Rng) -> Self {
        let (slide, top) = (random.i64(2..6), one_in(random, 5).then(|| random.usize(1..3)));
        Self {
            size: pick(random, &[slide, slide, 2 * slide, slide + 1]),
            slide,
            method: pick(random, &["null", "zero", "previous", "linear"]),
            reach: random.i64(1..30),
            lateness: pick(random, &[0, 7, 40]),
            has_keys: !one_in(random, 4),
            is_update: top.is_none() && one_in(random, 3),
            dropped: one_in(random, 4).then(|| random.i64(0..2)),
            is_sql: one_in(random, 3),
            top,
        }
    }

    fn spec(&self) -> Value {
        let ms = |length: i64| format!("{length}ms");
        let window = json!({"type": "sliding", "size": ms(self.size), "slide": ms(self.slide),
            "fill": {"with": self.method, "for": ms(self.reach)}});
        let more = json!({
            "allowed_lateness": ms(self.lateness),
            "group_by": self.has_keys.then_some(["k"]),
            "output": if self.is_update { "update" } else { "append" },
            "having": self.dropped.map(|count| format!("n <> {count}")),
            "order_by": self.top.map(|_| ["n desc"]),
            "limit": self.top,
        });
        let mut spec = spec(window, &more);
        if self.is_sql {
            let (key, also) = if self.has_keys { ("k, ", ", k") } else { ("", "") };
            let Self { size, slide, method, reach, .. } = self;
            let mut sql = format!(
                "SELECT {key}COUNT(*) AS n, MAX(v) AS `top` FROM HOP(TABLE s, DESCRIPTOR(ts), '{slide}ms', \
                 '{size}ms', fill => '{method}', fill_for => '{reach}ms') GROUP BY window_end{also}"
            );
            sql.extend(self.dropped.map(|count| format!(" HAVING n <> {count}")));
            sql.extend(self.top.map(|top| format!(" ORDER BY n DESC LIMIT {top}")));
            for clause in ["from", "window", "select", "group_by", "having", "order_by", "limit"] {
                spec[clause] = Value::Null;
            }
            spec["sql"] = sql.into();
        }
        spec
    }

    /// The rows that a consumer holds once the windows up to `closed` have closed.
    fn rows(&self, groups: &Groups, closed: i64, is_drained: bool) -> Vec<String> {
        let (mut rows, filled) = (Vec::new(), (self.reach + self.slide - 1) / self.slide);
        let top = |values: &[i64]| *values.iter().max().unwrap() as f64;
        for (&(end, key), values) in groups {
            if end <= closed || self.is_update {
                rows.push((end, values.len() as i64, key, Some(top(values))));
            }
            let limit = end + (filled + 1) * self.slide;
            let next = groups.range((end + 1, 0)..=(limit, u8::MAX)).find(|(it, _)| it.1 == key);
            let gap_end = next.map_or(limit, |((end, _), _)| *end);
            let is_known = self.method != "linear" || gap_end <= closed || is_drained;
            let empty = (1..).map(|count| end + count * self.slide);
            for at in empty.take_while(|at| is_known && *at < gap_end && *at <= closed) {
                let value = match self.method {
                    "zero" => Some(0.0),
                    "previous" => Some(top(values)),
                    "linear" => next.map(|(_, next)| {
                        top(values)
                            + (top(next) - top(values)) * (at - end) as f64 / (gap_end - end) as f64
                    }),
                    _ => None,
                };
                rows.push((at, 0, key, value));
            }
        }
        rows.retain(|row| Some(row.1) != self.dropped);
        rows.sort_by_key(|&(end, count, key, _)| (end, -count, key));
        let waits = self.top.is_some() && self.method == "linear" && !is_drained;
        rows.retain(|row| !waits || row.0 <= closed - self.reach - 2 * self.slide);
        let windows = rows.chunk_by(|one, other| one.0 == other.0);
        let kept = windows.flat_map(|rows| rows.iter().take(self.top.unwrap_or(usize::MAX)));
        let mut lines = Vec::from_iter(
            kept.map(|&(end, count, key, value)| line(end, key.into(), count, value)),
        );
        lines.sort();
        lines
    }
}

fn line(end: i64, key: i64, count: i64, value: Option<f64>) -> String {
    format!("{end} {key} {count} {:?}", value.map(|value| (value * 9973.0).round()))
}

/// What a consumer holds. No row that was final may have changed.
fn held(run: &Run) -> Vec<String> {
    let mut table = BTreeMap::new();
    for it in run.feed().rows() {
        let (end, key) = (it.window.unwrap().1, it.key["k"].as_i64().unwrap_or(0));
        let text = line(end, key, it.row["n"].as_i64().unwrap(), it.row["top"].as_f64());
        let old = match it.kind {
            Kind::Retract => Some(table.remove(&(end, key)).unwrap()),
            _ => table.insert((end, key), (text, it.is_final)),
        };
        assert!(it.key.is_object() && !old.is_some_and(|(_, is_final)| is_final), "{it:?}");
    }
    let mut lines = Vec::from_iter(table.into_values().map(|(text, _)| text));
    lines.sort();
    lines
}

#[test]
fn a_consumer_holds_what_a_batch_would_fill() {
    for_each_seed(400, |random| {
        let case = Case::new(random);
        let plan = plan_of(&case.spec());
        let (mut log, mut run): (_, Run) = (Log::default(), Run::new(&plan));
        let (mut groups, mut highest, mut present) = (Groups::new(), 0, 1000);
        for at in NOW..NOW + 14 {
            present += pick(random, &[0, 3, 8, 20, 60]);
            let lines = Vec::from_iter((0..random.usize(1..4)).map(|_| {
                let disorder = pick(random, &[5, 45]);
                let time = present - random.i64(0..disorder);
                let (key, value) =
                    (if case.has_keys { random.u8(..3) } else { 0 }, random.i64(0..9));
                let starts = (time - case.size + 1..=time).filter(|start| start % case.slide == 0);
                for end in starts.map(|start| start + case.size) {
                    if end + case.lateness > highest {
                        groups.entry((end, key)).or_default().push(value);
                    }
                }
                highest = highest.max(time);
                ("p", json!({"ts": time, "k": key, "v": value}).to_string())
            }));
            log.append("s", at, lines);
            run.catch_up_with_crashes(&log, log.horizon(at), random);
            assert_same_lines(
                &held(&run),
                &case.rows(&groups, highest, false),
                &format!("{case:?}"),
            );
        }
        log.command(NOW + 14, CommandKind::Drain);
        run.catch_up_with_crashes(&log, log.horizon(NOW + 14), random);
        let last = groups.keys().last().unwrap().0;
        assert_same_lines(&held(&run), &case.rows(&groups, last, true), &format!("{case:?}"));
        assert_same_lines(
            &run.feed().lines(),
            &Run::replay(&plan, &log, NOW + 14).feed().lines(),
            &"replay",
        );
        assert_eq!(run.engine.state_size().rows, 0);
    });
}

fn run(spec: &Value, events: &[Value], until: i64) -> Run {
    let mut log = Log::default();
    log.append("s", 1_800_000_000_000, events.iter().map(|event| ("p", event.to_string())));
    Run::replay(&plan_of(spec), &log, 1_800_000_000_000 + until)
}

#[test]
fn an_empty_window_can_meet_having_while_the_stream_is_silent() {
    let watermark = json!({"delay": "0s", "idle_timeout": "1s", "on_idle": "advance"});
    let window = json!({"type": "tumbling", "size": "1m", "fill": "null"});
    let spec = spec(window, &json!({"having": "n = 0", "watermark": watermark}));
    let feed = run(&spec, &[json!({"ts": 0, "v": 1})], 200_000).feed();
    let rows = Vec::from_iter(feed.rows().map(|it| (it.window.unwrap().0, it.row.clone())));
    assert_eq!(rows, [60_000, 120_000].map(|start| (start, json!({"n": 0, "top": null}))));
}

#[test]
fn a_wild_time_fills_no_more_windows_than_an_event_may_be_in() {
    let window = json!({"type": "tumbling", "size": "1s", "fill": "zero"});
    let spec =
        spec(window, &json!({"having": "n = 0 AND window_end > TIMESTAMP '1970-01-02 03:46:38'"}));
    let run = run(&spec, &[json!({"ts": 0}), json!({"ts": 1_700_000_000_000_i64})], 0);
    let starts = Vec::from_iter(run.feed().rows().map(|it| it.window.unwrap().0 / 1000));
    assert_eq!(starts, [99_998, 99_999, 100_000]);
}

#[test]
fn empty_days_are_those_of_the_keys_zone_and_the_table_shows_open_ones() {
    const HOUR: i64 = 3_600_000;
    let fill = json!({"with": "previous", "for": "2d"});
    let window = json!({"type": "tumbling", "size": "1d", "timezone": "z", "fill": fill});
    let spec = spec(window, &json!({"group_by": ["z"], "select": {"twice": "2 * max(v)"}}));
    let events =
        [json!({"ts": 0, "z": "Asia/Tokyo", "v": 1}), json!({"ts": 99 * HOUR, "z": "UTC", "v": 4})];
    let mut run = run(&spec, &events, 0);
    let rows = run
        .feed()
        .rows()
        .map(|it| (it.window.unwrap().1 / HOUR, it.row["twice"].clone()))
        .collect::<Vec<_>>();
    assert_eq!(rows, [15, 39, 63].map(|end| (end, json!(2))));
    let (page, _) = run.engine.table(TableCursor::default(), 10);
    assert_eq!(Vec::from_iter(page.iter().map(|it| &*it.row)), [br#"{"z":"UTC","twice":8}"#]);
}

//! Joins against two nested loops, and the state that they keep.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{END_OF_TIME, Log, Run, assert_same_lines, plan_of};
use super::invariant;
use super::random::{START, for_each_seed, one_in, pick};
use crate::engine::{CommandKind, Failure};

const STREAMS: [&str; 2] = ["l", "r"];

#[derive(Clone, Copy, Debug)]
struct Event {
    id: usize,
    side: usize,
    time: i64,
    key: Option<u8>,
    amount: i64,
}

#[derive(Clone, Copy, Debug)]
enum Bound {
    /// The right time lies in the left time + `lower..=upper`.
    Interval {
        lower: i64,
        upper: i64,
    },
    Windows {
        size: i64,
        slide: i64,
    },
}

#[derive(Debug)]
struct Join {
    bound: Bound,
    is_outer: [bool; 2],
    delays: [i64; 2],
    compares_amounts: bool,
}

impl Join {
    fn random(random: &mut Rng) -> Self {
        let (lower, slide) = (random.i64(-10..6), random.i64(3..12));
        let bound = match random.bool() {
            true => Bound::Interval { lower, upper: lower + random.i64(0..15) },
            false => Bound::Windows { size: slide * random.i64(1..4), slide },
        };
        let (is_outer, delays) =
            ([(); 2].map(|()| random.bool()), [(); 2].map(|()| random.i64(0..12)));
        Self { bound, is_outer, delays, compares_amounts: one_in(random, 3) }
    }

    fn spec(&self) -> Value {
        let kind = match self.is_outer {
            [false, false] => "INNER",
            [true, false] => "LEFT",
            [false, true] => "RIGHT",
            [true, true] => "FULL",
        };
        let ([left, right], bound) = match self.bound {
            Bound::Interval { lower, upper } => {
                let shifted = |by: i64| {
                    format!("l.ts {} {}", if by < 0 { '-' } else { '+' }, interval(by.abs()))
                };
                (
                    STREAMS.map(String::from),
                    format!("r.ts BETWEEN {} AND {}", shifted(lower), shifted(upper)),
                )
            }
            Bound::Windows { size, slide } => {
                let (size, slide) = (interval(size), interval(slide));
                let table = |name| match size == slide {
                    true => format!(
                        "(SELECT * FROM TUMBLE(TABLE {name}, DESCRIPTOR(ts), {size})) {name}"
                    ),
                    false => format!(
                        "(SELECT * FROM HOP(TABLE {name}, DESCRIPTOR(ts), {slide}, {size})) {name}"
                    ),
                };
                (
                    STREAMS.map(table),
                    "l.window_start = r.window_start AND l.window_end = r.window_end".into(),
                )
            }
        };
        let rest = if self.compares_amounts { " AND l.v <= r.v" } else { "" };
        let source = |side: usize| json!({"watermark": {"delay": format!("{}ms", self.delays[side]), "cap_at_clock": false}});
        json!({
            "sql": format!("SELECT l.id AS l, r.id AS r FROM {left} {kind} JOIN {right} ON l.k = r.k AND {bound}{rest}"),
            "time": {"field": "ts", "format": "epoch_ms"},
            "sources": {"l": source(0), "r": source(1)},
        })
    }

    /// Each copy of the event that the join holds: its window, and the watermark that frees it.
    fn copies(&self, event: Event) -> Vec<Held> {
        let held = |window, until| Held { event, window, until, is_matched: false };
        match self.bound {
            Bound::Interval { upper, .. } if event.side == 0 => {
                vec![held(None, event.time + upper + 1)]
            }
            Bound::Interval { lower, .. } => vec![held(None, event.time - lower + 1)],
            Bound::Windows { size, slide } => (event.time - size + 1..=event.time)
                .filter(|start| start % slide == 0)
                .map(|start| held(Some((start, start + size)), start + size))
                .collect(),
        }
    }

    fn matches(&self, left: &Held, right: &Held) -> bool {
        let is_in_time = match self.bound {
            Bound::Interval { lower, upper } => {
                (lower..=upper).contains(&(right.event.time - left.event.time))
            }
            Bound::Windows { .. } => left.window == right.window,
        };
        let (left, right) = (left.event, right.event);
        is_in_time
            && (left.side, right.side) == (0, 1)
            && left.key.is_some()
            && left.key == right.key
            && (!self.compares_amounts || left.amount <= right.amount)
    }
}

pub fn interval(millis: i64) -> String {
    format!("INTERVAL '0.{millis:03}' SECOND")
}

struct Held {
    event: Event,
    window: Option<(i64, i64)>,
    until: i64,
    is_matched: bool,
}

#[derive(Default)]
struct NestedLoops {
    held: Vec<Held>,
    freed: Vec<Event>,
    highest: [Option<i64>; 2],
    watermark: Option<i64>,
    /// Rows by the watermark that lets them out.
    rows: BTreeMap<Option<i64>, Vec<String>>,
    late: u64,
}

impl NestedLoops {
    fn take(&mut self, join: &Join, event: Event) {
        let mut is_taken = false;
        for mut new in join.copies(event) {
            let is_expired = self.watermark >= Some(new.until);
            for old in &mut self.held {
                if join.matches(old, &new) || join.matches(&new, old) {
                    (old.is_matched, new.is_matched) = (true, true);
                    let due = self.rows.entry(new.window.map(|(_, end)| end)).or_default();
                    due.push(line(new.window, &[old.event, event]));
                }
            }
            if new.is_matched || !(is_expired || self.may_have_missed(join, event)) {
                is_taken = true;
                self.held.push(new);
            }
        }
        self.late += u64::from(!is_taken);
        self.highest[event.side] = self.highest[event.side].max(Some(event.time));
        let [left, right] = [0, 1].map(|side| Some(self.highest[side]? - join.delays[side]));
        self.advance(join, left.min(right));
    }

    fn may_have_missed(&self, join: &Join, event: Event) -> bool {
        let Bound::Interval { lower, upper } = join.bound else { return false };
        let earliest = event.time + if event.side == 0 { lower } else { -upper };
        let is_missed = |freed: &Event| freed.side != event.side && freed.time >= earliest;
        event.key.is_some() && self.freed.iter().filter(|freed| freed.key.is_some()).any(is_missed)
    }

    fn advance(&mut self, join: &Join, watermark: Option<i64>) {
        self.watermark = watermark;
        for freed in self.held.extract_if(.., |held| watermark >= Some(held.until)) {
            self.freed.push(freed.event);
            if !freed.is_matched && join.is_outer[freed.event.side] {
                self.rows.entry(None).or_default().push(line(freed.window, &[freed.event]));
            }
        }
    }

    fn take_due_rows(&mut self) -> Vec<String> {
        self.rows.extract_if(..=self.watermark, |_, _| true).flat_map(|(_, rows)| rows).collect()
    }
}

fn line(window: Option<(i64, i64)>, events: &[Event]) -> String {
    let id = |side| events.iter().find(|event| event.side == side).map(|event| event.id);
    format!("{window:?} {}", json!({"l": id(0), "r": id(1)}))
}

/// The requests, and their log, which ends in a drain.
fn requests(random: &mut Rng) -> (Vec<Vec<Event>>, Log) {
    let (mut log, mut ids, mut at) = (Log::default(), 0.., START);
    let requests = (0..random.usize(1..30)).map(|_| {
        at += random.i64(0..6);
        let side = random.usize(..2);
        let events = ids.by_ref().take(random.usize(1..5)).map(|id| {
            let time = at - pick(random, &[0, 0, 1, 2, 3, 5, 8, 13, 21, 34]);
            let key = (!one_in(random, 10)).then(|| random.u8(..3));
            Event { id, side, time, key, amount: random.i64(0..4) }
        });
        let events: Vec<Event> = events.collect();
        let json = |it: &Event| json!({"id": it.id, "ts": it.time, "k": it.key, "v": it.amount});
        log.append(STREAMS[side], at, events.iter().map(|it| ("p", json(it).to_string())));
        events
    });
    let requests = requests.collect();
    log.command(at, CommandKind::Drain);
    (requests, log)
}

#[test]
fn joins_give_what_nested_loops_give_and_hold_no_more() {
    for_each_seed(200, |random| {
        let (join, (requests, log)) = (Join::random(random), requests(random));
        let (mut run, mut model): (Run, _) =
            (Run::new(&plan_of(&join.spec())), NestedLoops::default());
        for (index, stamp) in log.stamps().iter().enumerate() {
            match requests.get(index) {
                Some(events) => events.iter().for_each(|event| model.take(&join, *event)),
                None => model.advance(&join, Some(END_OF_TIME)),
            }
            run.catch_up(&log, *stamp).unwrap();
            let rows = run.sink.batches.drain(..).flatten();
            let mut actual: Vec<_> = rows.map(|it| format!("{:?} {}", it.window, it.row)).collect();
            let mut expected = model.take_due_rows();
            actual.sort();
            expected.sort();
            let case = format_args!("{join:?} at request {index}, {:?}", requests.get(index));
            assert_same_lines(&actual, &expected, &case);
            assert_eq!(run.engine.counts().rejected, model.late, "{case}");
            assert!(run.engine.state_size().rows <= model.held.len() as u64, "{case}");
        }
    });
}

#[test]
fn joins_keep_the_invariant() {
    for_each_seed(50, |random| {
        let (spec, (_, log)) = (Join::random(random).spec(), requests(random));
        invariant::check(&plan_of(&spec), &log, START + 200, random, &spec);
    });
}

#[test]
fn a_join_that_fans_out_past_the_state_limit_fails() {
    let spec = json!({
        "sql": "WITH pairs AS (SELECT l.ts, l.id AS a, r.id AS b FROM l JOIN r ON l.k = r.k
                    AND r.ts BETWEEN l.ts AND l.ts + INTERVAL '1' SECOND)
                SELECT a, b, count(*) AS n FROM TUMBLE(TABLE pairs, DESCRIPTOR(ts), INTERVAL '1' HOUR)
                GROUP BY window_start, window_end, a, b",
        "time": {"field": "ts", "format": "epoch_ms"},
        "watermark": {"delay": "1s"},
    });
    const LIMIT: u64 = 1 << 20;
    for (keys, must_fail) in [(1000, false), (1, true)] {
        let mut log = Log::default();
        for stream in STREAMS {
            let json = |id: u32| json!({"id": id, "ts": START, "k": id % keys}).to_string();
            log.append(stream, START, (0..1000).map(|id| ("p", json(id))));
        }
        let mut run: Run = Run::with_limit(&plan_of(&spec), LIMIT);
        let outcome = run.catch_up(&log, log.horizon(START));
        assert_eq!(matches!(outcome, Err(Failure::StateLimit { .. })), must_fail, "{outcome:?}");
        // Of a million pairs from one request, only the first few were let in.
        assert!(run.engine.state_size().bytes < 4 * LIMIT, "{:?}", run.engine.state_size());
    }
}

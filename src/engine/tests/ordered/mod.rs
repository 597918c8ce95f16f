//! The steps that go by event time, held against a batch of the rows that the watermark has passed.

mod over;
mod patterns;
mod scripts;

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Log, Run, assert_same_lines, plan_of};
use super::random::pick;
use crate::engine::CommandKind;
use crate::plan::Plan;

/// The clock is far ahead of every event.
const NOW: i64 = 100_000;

#[derive(Clone, Copy, Debug)]
struct Event {
    id: i64,
    time: i64,
    key: u32,
    value: Option<i64>,
}

/// What a query has been given so far.
struct Input<'a> {
    /// In order, up to the watermark.
    rows: &'a [Event],
    /// No row before this time is yet to come. `None` after the drain.
    watermark: Option<i64>,
}

#[derive(Clone, Copy, PartialEq)]
enum By {
    Time,
    /// And then by the value, highest first.
    TimeAndValue,
    Arrival,
}

impl By {
    fn sql(self) -> &'static str {
        match self {
            Self::Time => "ts",
            Self::TimeAndValue => "ts, v DESC",
            Self::Arrival => "PROCTIME()",
        }
    }

    /// Equal for peers.
    fn place(self, event: &Event) -> (i64, i64) {
        match self {
            Self::Time => (event.time, 0),
            Self::TimeAndValue => (event.time, event.value.map_or(i64::MAX, |value| -value)),
            Self::Arrival => (event.time, event.id),
        }
    }
}

fn spec(sql: &str, delay: i64) -> Value {
    let (time, delay) = (json!({"field": "ts", "format": "epoch_ms"}), format!("{delay}ms"));
    json!({"sql": sql, "time": time, "watermark": {"delay": delay}})
}

/// Posts random requests, with restores and little memory, and after each compares the rows so far
/// with the model's. Gives the run, which is drained.
fn compare(
    random: &mut Rng,
    (sql, by): (&str, By),
    is_in_order: bool,
    model: impl Fn(Input) -> Vec<Value>,
) -> Run {
    compare_plans(random, (sql, by), (is_in_order, plan_of), model)
}

fn compare_plans(
    random: &mut Rng,
    (sql, by): (&str, By),
    (is_in_order, plan_of): (bool, fn(&Value) -> Arc<Plan>),
    model: impl Fn(Input) -> Vec<Value>,
) -> Run {
    let (delay, keys, grain) =
        (pick(random, &[0, 6, 20, 500]), pick(random, &[1, 3, 12]), pick(random, &[1, 1, 5]));
    let (mut log, mut run): (_, Run) = (Log::default(), Run::new(&plan_of(&spec(sql, delay))));
    let (mut taken, mut highest, mut sent) = (Vec::new(), i64::MIN / 2, 0);
    for request in 0..=12 {
        let (at, is_drain) = (NOW + request * 8, request == 12);
        let lines = Vec::from_iter((0..random.usize(1..25)).filter(|_| !is_drain).map(|_| {
            let time = (1000 + request * 8 - random.i64(0..16)) / grain * grain;
            let value = (random.u8(..8) > 0).then(|| random.i64(0..6));
            let event = Event { id: sent, time, key: random.u32(..keys), value };
            match by {
                By::Arrival => taken.push(Event { time: at, ..event }),
                _ => taken.extend((time >= highest - delay).then_some(event)),
            }
            (highest, sent) = (highest.max(time), sent + 1);
            let key = if random.bool() { json!(event.key) } else { json!(event.key.to_string()) };
            ("p", json!({"id": event.id, "ts": time, "k": key, "v": value}).to_string())
        }));
        if is_drain {
            log.command(at, CommandKind::Drain)
        } else {
            log.append("s", at, lines)
        }
        run.catch_up_with_crashes(&log, log.horizon(at), random);

        let watermark = if by == By::Arrival { at } else { highest - delay };
        let mut rows = taken.clone();
        rows.retain(|row| is_drain || by == By::Arrival || row.time < watermark);
        rows.sort_by_key(|row| by.place(row));
        let expected = model(Input { rows: &rows, watermark: (!is_drain).then_some(watermark) });
        let feed = run.feed();
        let lines = |rows: &mut dyn Iterator<Item = &Value>| {
            let mut lines = Vec::from_iter(rows.map(|row| {
                let mut row = row.clone();
                row.sort_all_objects();
                row.to_string()
            }));
            if !is_in_order {
                lines.sort();
            }
            lines
        };
        let actual = lines(&mut feed.rows().map(|result| &result.row));
        assert_same_lines(&actual, &lines(&mut expected.iter()), &sql);
        assert_eq!(feed.rejects.len(), sent as usize - taken.len(), "{sql}");
    }
    run
}

#[test]
fn the_examples_of_the_manual_compile() {
    let pages =
        [include_str!("../../../../docs/over.md"), include_str!("../../../../docs/patterns.md")];
    for example in pages.iter().flat_map(|page| page.split("```sql").skip(1)) {
        let plan = plan_of(&spec(example.split("```").next().unwrap(), 0));
        assert!(plan.keeps_state(), "{example}");
    }
}

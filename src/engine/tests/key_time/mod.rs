//! A watermark for each key, against a model, and with clocks that no model would believe.

mod cases;
mod episodes;
mod model;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use self::model::{Event, Model, Query, Shape};
use super::chains::Relay;
use super::harness::{Feed, Log, Names, Row, Run, assert_same_lines, clock, plan_of};
use super::random::{for_each_seed, one_in, pick};
use crate::engine::{CommandKind, Kind, Notice, TableCursor};

/// The clock at the first write. Sound events are before it.
const START: i64 = 1_700_000_000_000;
const HOUR: i64 = 3_600_000;
const YEAR: i64 = 365 * 24 * HOUR;
const KEYS: [&str; 4] = ["a", "b", "c", "a key that is longer than the others"];

/// By key and window, the count and the sum.
type Table = BTreeMap<(String, (i64, i64)), (i64, i64)>;

/// What a consumer holds after these rows, none of which may follow a final one.
fn table_of<'a>(rows: impl Iterator<Item = &'a Row>) -> Table {
    let (mut table, mut finals) = (Table::new(), BTreeSet::new());
    for row in rows {
        let place = (row.key["k"].as_str().unwrap().to_owned(), row.window.unwrap());
        assert!(!finals.contains(&place), "{row:?} follows a final row");
        finals.extend(row.is_final.then(|| place.clone()));
        if row.kind == Kind::Retract {
            assert!(table.remove(&place).is_some(), "{row:?} retracts nothing");
        } else {
            table.insert(place, (row.row["n"].as_i64().unwrap(), row.row["s"].as_i64().unwrap()));
        }
    }
    table
}

fn append(log: &mut Log, at: i64, events: &[Event]) {
    log.append("s", at, events.iter().map(|event| ("", event.to_json())));
}

fn query(random: &mut Rng) -> Query {
    let step = random.i64(2..12);
    let shape = match random.u8(..5) {
        0 => Shape::Sliding { size: step * random.i64(1..12) + random.i64(0..2), slide: step },
        1 => Shape::Cumulative { size: step * random.i64(1..8), step },
        2 => Shape::Session { gap: step },
        _ => Shape::Sliding { size: step * 2, slide: step * 2 },
    };
    Query {
        shape,
        delay: pick(random, &[0, 0, 3, 15]),
        lateness: pick(random, &[0, 0, 4, 25]),
        idle_timeout: random.bool().then(|| random.i64(1..40)),
        is_update: one_in(random, 3),
        is_per_batch: random.bool(),
        filters: one_in(random, 3),
        has_having: one_in(random, 3),
        dedupes: one_in(random, 3),
    }
}

/// Requests with their times. `wild` gives how far a key's clock is off just then.
fn requests(
    random: &mut Rng,
    mut wild: impl FnMut(&mut Rng, usize) -> i64,
) -> Vec<(i64, Vec<Event>)> {
    let (mut at, mut sent) = (START, Vec::<Event>::new());
    let mut clocks = KEYS.map(|_| START - HOUR - random.i64(0..500));
    let request = |_| {
        at += pick(random, &[0, 1, 3, 10, 50]);
        let first = sent.len();
        for id in first..first + random.usize(1..9) {
            let key = random.usize(..KEYS.len());
            clocks[key] += pick(random, &[0, 1, 2, 5, 9, 40]);
            let time = clocks[key] - pick(random, &[0, 0, 0, 2, 8, 30]) + wild(random, key);
            let fresh = Event { key: KEYS[key], time, value: random.i64(0..5), id };
            sent.push(if id > 0 && one_in(random, 6) { sent[random.usize(..id)] } else { fresh });
        }
        (at, sent[first..].to_vec())
    };
    (0..30).map(request).collect()
}

fn shown_table(run: &mut Run, limit: usize) -> Table {
    let (mut table, mut from) = (Table::new(), Some(TableCursor::default()));
    while let Some(cursor) = from {
        let (rows, next) = run.engine.table(cursor, limit);
        for shown in rows {
            let (row, window) = (serde_json::from_slice::<Value>(&shown.row), shown.window);
            let (row, window) = (row.unwrap(), window.unwrap());
            let window = (window.start.millis(), window.end.millis());
            let place = (row["k"].as_str().unwrap().to_owned(), window);
            let totals = (row["n"].as_i64().unwrap(), row["s"].as_i64().unwrap());
            assert_eq!(table.insert(place, totals), None);
        }
        from = next;
    }
    table
}

/// Drains the query, and checks that it holds nothing and that no crash has changed its feed.
fn finish(run: &mut Run, spec: &Value, log: &mut Log, end: i64, random: &mut Rng) -> Feed {
    log.command(end, CommandKind::Drain);
    run.catch_up_with_crashes(log, log.horizon(end), random);
    assert_eq!(run.engine.state_size(), Default::default(), "{spec}");
    let unbroken = Run::replay(&plan_of(spec), log, end).feed();
    assert_same_lines(&run.feed().lines(), &unbroken.lines(), spec);
    unbroken
}

#[test]
fn each_key_closes_its_own_windows_as_the_model_does() {
    for_each_seed(100, |random| {
        let query = query(random);
        let (spec, mut model, mut log) = (query.to_json(), Model::new(query), Log::default());
        let (mut run, mut end) = (Run::new(&plan_of(&spec)), START);
        for (at, events) in requests(random, |_, _| 0) {
            if one_in(random, 8) {
                log.notice("s", end, Notice::Outage { until: Some(clock(at)) });
                model.note_outage(at);
            }
            match one_in(random, 10) {
                true => {
                    log.backfill("s", at, events.iter().map(|event| ("", event.to_json())));
                    model.take(at, &events, true);
                }
                false => {
                    append(&mut log, at, &events);
                    model.take(at, &events, false);
                }
            }
            run.catch_up_with_crashes(&log, log.horizon(at), random);
            let feed: Feed = run.feed();
            assert_eq!(table_of(feed.rows()), model.given(), "{spec}");
            assert_eq!(feed.counted, model.counted, "{spec}");
            assert_eq!(feed.watermark, None);
            assert_eq!(shown_table(&mut run, random.usize(1..9)), model.held(), "{spec}");
            let most = model.most_state_rows();
            assert!(most.is_none_or(|most| run.engine.state_size().rows <= most), "{spec}");
            end = at;
        }
        let feed = finish(&mut run, &spec, &mut log, end, random);
        assert_eq!(table_of(feed.rows()), model.all(), "{spec}");
    });
}

/// Each key's clock is now and then set to another time for a while, or wrong for one event.
fn wrong_clocks() -> impl FnMut(&mut Rng, usize) -> i64 {
    let mut offsets = [0; KEYS.len()];
    move |random, key| {
        let far = [-50 * YEAR, -3 * YEAR, -30 * HOUR, HOUR + 5000, 4 * HOUR, 20 * YEAR];
        let wild = (pick(random, &far) * random.i64(1..3)).max(-50 * YEAR);
        if one_in(random, 15) {
            offsets[key] = if random.bool() { 0 } else { wild };
        }
        if one_in(random, 8) { wild } else { offsets[key] }
    }
}

#[test]
fn whatever_the_clocks_do_an_event_is_in_its_row_or_is_rejected() {
    for_each_seed(60, |random| {
        let size = random.i64(2..30);
        let shape = Shape::Sliding { size, slide: size };
        let query = Query { shape, dedupes: false, ..query(random) };
        let (spec, mut log, mut events) = (query.to_json(), Log::default(), Vec::new());
        let (mut run, mut end) = (Run::new(&plan_of(&spec)), START);
        for (at, request) in requests(random, wrong_clocks()) {
            append(&mut log, at, &request);
            run.catch_up_with_crashes(&log, log.horizon(at), random);
            events.extend(request);
            end = at;
        }
        let feed = finish(&mut run, &spec, &mut log, end, random);
        feed.rejects.iter().rev().for_each(|reject| _ = events.remove(reject.offset as usize));
        let mut patient = Model::new(Query { delay: 1000 * YEAR, ..query });
        patient.take(end, &events, false);
        assert_eq!(table_of(feed.rows()), patient.all(), "{spec}");
    });
}

#[test]
fn a_reader_that_groups_by_the_same_key_loses_nothing() {
    for_each_seed(60, |random| {
        let (spec, mut log, mut end) = (query(random).to_json(), Log::default(), START);
        let (mut wrong, is_wrong) = (wrong_clocks(), random.bool());
        for (at, events) in requests(random, |random, key| wrong(random, key) * i64::from(is_wrong))
        {
            append(&mut log, at, &events);
            end = at;
        }
        let upstream = Names::default().compile(&spec);
        let mut first = Run::<Relay>::new(&upstream.plan);
        let slide = random.i64(5..40);
        let size = slide * random.i64(1..3);
        let reader = json!({
            "from": "queries.upstream", "group_by": ["k"], "select": {"n": "sum(n)", "s": "sum(s)"},
            "window": Shape::Sliding { size, slide }.to_json(),
        });
        let names = Names { upstream: Some(upstream.clone().into()), ..Names::default() };
        let mut second = Run::new(&names.compile(&reader).plan);
        first.catch_up(&log, log.horizon(end)).unwrap();
        second.catch_up_with_crashes(&first.sink.log, log.horizon(end), random);
        let before_drain: Feed = second.feed();
        assert!(is_wrong || before_drain.rows().count() > 0, "{spec}");

        log.command(end, CommandKind::Drain);
        first.catch_up(&log, log.horizon(end)).unwrap();
        second.catch_up_with_crashes(&first.sink.log, log.horizon(end), random);
        let mut expected = Table::new();
        for ((key, (_, end)), (n, s)) in
            table_of(Run::replay(&upstream.plan, &log, end).feed().rows())
        {
            for window in (Shape::Sliding { size, slide }).windows(end - 1) {
                let totals = expected.entry((key.clone(), window)).or_default();
                *totals = (totals.0 + n, totals.1 + s);
            }
        }
        assert_eq!(second.feed().rejects, [], "{spec}\n{reader}");
        assert_eq!(table_of(second.feed().rows()), expected, "{spec}\n{reader}");
        assert_eq!(second.engine.state_size().rows, 0);
    });
}

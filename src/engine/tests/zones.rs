//! Windows on the clocks of a zone, held against windows that are found by reading those clocks
//! every quarter of an hour.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::harness::{Log, Run, assert_same_lines, plan_of};
use super::random::{for_each_seed, pick};
use crate::engine::{CommandKind, Reason};
use crate::time::{Timestamp, Zone};

const QUARTER: i64 = 900_000;
const HOUR: i64 = 4 * QUARTER;
const NOW: i64 = 2_000_000_000_000;
const ZONES: [&str; 5] =
    ["Europe/Berlin", "Australia/Lord_Howe", "Asia/Kathmandu", "America/St_Johns", "UTC"];
/// The clocks of one of those change within a day of each.
const CHANGES: [&str; 5] = ["2024-03-31", "2024-10-27", "2024-04-07", "2024-10-06", "2024-11-03"];

fn millis(time: &str) -> i64 {
    Timestamp::parse_rfc3339(time).unwrap().millis()
}

fn spec(window: &Value) -> Value {
    json!({"from": "s", "time": {"field": "ts", "format": "epoch_ms"}, "window": window,
        "watermark": {"delay": "12h"}, "group_by": ["z"],
        "select": {"n": "count(*)", "values": "count(distinct v)"}})
}

/// Those that end near `day`.
fn windows(zone: &str, day: i64, size: i64, slide: i64) -> Vec<(i64, i64)> {
    let zone = Zone::named(zone).unwrap();
    let local = |time: i64| zone.to_local(Timestamp::from_millis(time));
    let times = Vec::from_iter((-600..600).map(|quarter| day + quarter * QUARTER));
    let offsets = [0, 90, 180, 270].map(|days| day + days * 24 * HOUR).map(|it| local(it) - it);
    if offsets.iter().all(|offset| (offset - offsets[0]) % slide == 0) {
        let starts = times.iter().filter(|time| local(**time) % slide == 0);
        return starts.map(|start| (*start, start + size)).collect();
    }
    let mut highest = Vec::from_iter(times.iter().map(|time| local(*time)));
    (1..highest.len()).for_each(|at| highest[at] = highest[at].max(highest[at - 1]));
    let first = |reading: i64| times.get(highest.partition_point(|it| *it < reading)).copied();
    let starts = (0..).map(|number| (local(times[0]) / slide + number) * slide);
    let mut all = Vec::from_iter(starts.map_while(|start| first(start).zip(first(start + size))));
    all.dedup_by_key(|(_, end)| *end);
    all
}

#[test]
fn windows_follow_the_clocks_of_a_zone_as_they_change() {
    for_each_seed(60, |random| {
        let day = millis(&format!("{}T00:00:00Z", pick(random, &CHANGES)));
        let slide = pick(random, &[1, 3, 4, 8, 24, 96]) * QUARTER;
        let size = slide * pick(random, &[1, 1, 2, if slide < 24 * HOUR { 7 } else { 3 }]);
        let only = random.bool().then(|| pick(random, &ZONES));
        let window = json!({"type": "sliding", "size": format!("{size}ms"),
            "slide": format!("{slide}ms"), "timezone": only.unwrap_or("z")});
        let (mut log, mut run): (_, Run) = (Log::default(), Run::new(&plan_of(&spec(&window))));
        let known = BTreeMap::from(ZONES.map(|zone| (zone, windows(zone, day, size, slide))));
        let mut groups = BTreeMap::<_, Vec<u8>>::new();
        for request in 0..12 {
            let lines = Vec::from_iter((0..12).map(|_| {
                let time =
                    day + (request * 12 - 72 + random.i64(0..24)) * QUARTER - random.i64(0..2);
                let (zone, value) = (only.unwrap_or(pick(random, &ZONES)), random.u8(..4));
                for window in
                    known[zone].iter().filter(|(start, end)| (*start..*end).contains(&time))
                {
                    groups.entry((*window, zone)).or_default().push(value);
                }
                ("p", json!({"ts": time, "z": zone, "v": value}).to_string())
            }));
            log.append("s", NOW + request, lines);
            run.catch_up_with_crashes(&log, log.horizon(NOW + request), random);
        }
        log.command(NOW + 12, CommandKind::Drain);
        run.catch_up_with_crashes(&log, log.horizon(NOW + 12), random);
        let mut expected = Vec::from_iter(groups.iter().map(|((window, zone), values)| {
            format!("{window:?} {zone:?} {} {}", values.len(), BTreeSet::from_iter(values).len())
        }));
        let mut actual = Vec::from_iter(run.feed().rows().map(|it| {
            format!("{:?} {} {} {}", it.window.unwrap(), it.row["z"], it.row["n"], it.row["values"])
        }));
        actual.sort();
        expected.sort();
        assert_same_lines(&actual, &expected, &window);
        assert_eq!(run.engine.state_size().rows, 0);
    });
}

#[test]
fn each_customer_is_billed_once_by_their_own_month() {
    let mut spec = spec(&json!({"type": "tumbling", "size": "1 month", "timezone": "z"}));
    spec["dedupe"] = json!(["v"]);
    let event = |id: u8, time, zone: Value| {
        ("p", json!({"v": id, "ts": millis(time), "z": zone}).to_string())
    };
    let mut log = Log::default();
    let events = [
        event(1, "2024-02-29T20:00:00Z", json!("Asia/Tokyo")),
        event(2, "2024-03-01T02:00:00Z", json!("America/New_York")),
        event(3, "2024-03-01T02:00:00Z", json!("Mars/Olympus")),
        event(4, "2024-03-01T02:00:00Z", json!(null)),
        event(5, "2024-03-31T14:59:00Z", json!("Asia/Tokyo")),
        event(1, "2024-02-29T20:00:00Z", json!("Asia/Tokyo")),
    ];
    log.append("s", NOW, events);
    log.command(NOW, CommandKind::Drain);
    let feed = Run::replay(&plan_of(&spec), &log, NOW).feed();
    let month = |start, end| Some((millis(start), millis(end)));
    let expected = [
        (month("2024-02-01T05:00:00Z", "2024-03-01T05:00:00Z"), json!(1)),
        (month("2024-02-29T15:00:00Z", "2024-03-31T15:00:00Z"), json!(2)),
    ];
    assert_eq!(Vec::from_iter(feed.rows().map(|it| (it.window, it.row["n"].clone()))), expected);
    let rejects = Vec::from_iter(feed.rejects.iter().map(|it| (it.reason, it.offset)));
    assert_eq!((rejects, feed.duplicates), (vec![(Reason::BadValue, 2), (Reason::BadValue, 3)], 1));
}

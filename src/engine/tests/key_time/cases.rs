//! What becomes of one device's events, case by case.

use serde_json::{Value, json};

use super::model::Event;
use super::{HOUR, START, YEAR, append, table_of};
use crate::engine::tests::harness::{Feed, Log, Names, Run, plan_of};
use crate::engine::{CommandKind, Kind, Notice, Window};
use crate::plan::{self, PlanLimits};
use crate::time::Timestamp;

const MINUTE: i64 = 60_000;
/// A whole hour.
const NOON: i64 = START - START % HOUR;

fn spec(changes: Value) -> Value {
    let mut spec = json!({
        "from": "s", "time": {"field": "ts", "format": "epoch_ms"}, "watermark": {"scope": "key"},
        "window": {"type": "tumbling", "size": "5m"}, "group_by": ["k"],
        "select": {"n": "count(*)", "s": "sum(v)"},
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    spec
}

fn event(key: &'static str, time: i64) -> Event {
    Event { key, time, value: 1, id: time as usize }
}

/// Each row's kind, start in minutes from noon, count, and whether it is final.
fn rows(feed: &Feed) -> Vec<(Kind, i64, i64, bool)> {
    let minute = |start: i64| (start - NOON) / MINUTE;
    let shown = feed.rows().map(|it| {
        (it.kind, minute(it.window.unwrap().0), it.row["n"].as_i64().unwrap(), it.is_final)
    });
    shown.collect()
}

#[test]
fn a_backlog_corrects_the_window_that_silence_brought_out() {
    let plan = plan_of(&spec(json!({"watermark": {"scope": "key", "idle_timeout": "10m"}})));
    let mut log = Log::default();
    append(&mut log, NOON + MINUTE, &[event("a", NOON), event("a", NOON + MINUTE)]);
    assert_eq!(rows(&Run::replay(&plan, &log, NOON + 11 * MINUTE - 1).feed()), []);
    let backlog = Vec::from_iter((2..=360).map(|minute| event("a", NOON + minute * MINUTE)));
    append(&mut log, NOON + 6 * HOUR, &backlog);
    let feed = Run::replay(&plan, &log, NOON + 6 * HOUR).feed();
    let first = [(Kind::OnTime, 0, 2, false), (Kind::Late, 0, 5, true), (Kind::OnTime, 5, 5, true)];
    assert_eq!(rows(&feed)[..3], first);
    assert_eq!((feed.rows().count(), feed.counted), (73, 361));
    assert_eq!(feed.rows().last().unwrap().watermark, Some(NOON + 6 * HOUR));
}

#[test]
fn an_outage_with_no_end_is_not_silence() {
    let plan = plan_of(&spec(json!({"watermark": {"scope": "key", "idle_timeout": "10m"}})));
    let mut log = Log::default();
    append(&mut log, NOON, &[event("a", NOON)]);
    log.notice("s", NOON + MINUTE, Notice::Outage { until: None });
    let until = Some(super::clock(NOON + HOUR));
    log.notice("s", NOON + HOUR, Notice::Outage { until });
    assert_eq!(rows(&Run::replay(&plan, &log, NOON + 70 * MINUTE - 1).feed()), []);
    assert_eq!(rows(&Run::replay(&plan, &log, NOON + 70 * MINUTE).feed()).len(), 1);
}

#[test]
fn one_wrong_time_or_a_spell_of_them_loses_nothing() {
    let errors = [-50 * YEAR, -30 * HOUR, 20 * MINUTE, 3 * HOUR, 20 * YEAR];
    for (error, own) in
        errors.into_iter().flat_map(|it| [0, 2000, 9 * YEAR, -20 * YEAR].map(|own| (it, own)))
    {
        for wrong in [0..1, 17..18, 17..40] {
            // Some times look like any other: a short leap that is borne out or is made by a clock
            // that is far ahead anyway, one within the past, and one to the present.
            let is_believed = (error == 20 * MINUTE && (wrong.clone().count() > 1 || own > HOUR))
                || (own < 0 && error > 0);
            if is_believed || NOON + own + error < 0 {
                continue;
            }
            let mut log = Log::default();
            for minute in 0..90 {
                let (at, error) =
                    (NOON + minute * MINUTE, error * i64::from(wrong.contains(&minute)));
                append(&mut log, at, &[event("a", at + own + error)]);
            }
            let feed = Run::replay(&plan_of(&spec(json!({}))), &log, NOON + 2 * HOUR).feed();
            let case = format!("{error} in {wrong:?}, on a clock that is off by {own}");
            assert_eq!(feed.rejects, [], "{case}");
            let given: i64 = table_of(feed.rows()).values().map(|(count, _)| count).sum();
            assert!(given >= 84, "only {given} events are in rows after {case}");
        }
    }
}

#[test]
fn months_close_by_each_keys_own_events_and_zone() {
    let window = json!({"type": "tumbling", "size": "1 month", "timezone": "'Asia/' || k"});
    for window in [json!({"type": "tumbling", "size": "1 month"}), window] {
        let (plan, mut log) =
            (plan_of(&spec(json!({"window": window, "dedupe": ["id"]}))), Log::default());
        let day = |key, day: i64| event(key, NOON - (200 - day) * 24 * HOUR);
        append(&mut log, NOON, &[day("Tokyo", 10), day("Tokyo", 10), day("Tokyo", 45)]);
        append(&mut log, NOON, &[day("Dubai", 11), day("Tokyo", 12)]);
        let feed = Run::replay(&plan, &log, NOON).feed();
        assert_eq!((feed.counted, feed.duplicates, feed.rejects.len()), (3, 1, 1));
        assert_eq!(Vec::from_iter(feed.rows().map(|it| it.is_final)), [true]);
        assert_eq!(feed.rejects[0].watermark, Some(day("Tokyo", 45).time));
    }
}

#[test]
fn state_ttl_gives_a_gone_keys_windows_and_forgets_it() {
    let (plan, mut log) =
        (plan_of(&spec(json!({"state_ttl": "1h", "dedupe": ["id"]}))), Log::default());
    append(&mut log, NOON, &[event("a", NOON)]);
    let run = Run::replay(&plan, &log, NOON + HOUR);
    assert_eq!(rows(&run.feed()), [(Kind::OnTime, 0, 1, true)]);
    assert_eq!(run.engine.state_size(), Default::default());
}

#[test]
fn windows_of_windows_in_one_query_close_by_the_same_key() {
    let sql = "WITH w AS (SELECT k, window_time AS t, count(*) AS n \
               FROM TUMBLE(TABLE s /*+ OPTIONS('scan.watermark.scope' = 'key') */, DESCRIPTOR(ts), \
               INTERVAL '5' MINUTE) GROUP BY k, window_start, window_end, window_time) \
               SELECT k, sum(n) AS n FROM TUMBLE(TABLE w, DESCRIPTOR(t), INTERVAL '1' HOUR) \
               GROUP BY k, window_start, window_end";
    let (time, watermark) = (json!({"format": "epoch_ms"}), json!({"delay": "0s"}));
    let plan = plan_of(&json!({"sql": sql, "time": time, "watermark": watermark}));
    let mut log = Log::default();
    let events = (0..=60).map(|minute| event("a", NOON + minute * MINUTE));
    append(&mut log, NOON + HOUR, &Vec::from_iter(events.chain([event("b", NOON)])));
    assert_eq!(rows(&Run::replay(&plan, &log, NOON + HOUR).feed()), [(Kind::OnTime, 0, 60, true)]);
    log.command(NOON + HOUR, CommandKind::Drain);
    assert_eq!(Run::replay(&plan, &log, NOON + HOUR).feed().rows().count(), 3);
}

#[test]
fn a_key_can_be_asked_about_while_it_is_paged_out() {
    let mut log = Log::default();
    append(&mut log, NOON + HOUR, &[event("42", NOON), event("42", NOON + 6 * MINUTE)]);
    let mut run = Run::replay(&plan_of(&spec(json!({}))), &log, NOON + HOUR);
    run.engine.page_out();
    let at = |minute: i64| Timestamp::from_millis(NOON + minute * MINUTE);
    let (closed, open) =
        (Window { start: at(0), end: at(5) }, Window { start: at(5), end: at(10) });
    for key in ["42", "\"42\"", "[42]", "{\"k\": 42}"] {
        let view = run.engine.inspect_keys(Some(key)).unwrap().key.unwrap();
        assert_eq!((view.watermark, view.next_window), (Some(at(6)), Some(open)));
        assert_eq!(run.engine.key_holds(key.as_bytes(), closed), Some(false));
        assert_eq!(run.engine.key_holds(key.as_bytes(), open), Some(true));
    }
    assert!(run.engine.inspect_keys(Some("43")).unwrap().key.is_none());
}

#[test]
fn what_needs_one_watermark_is_refused_by_name() {
    let watermark = |field: &str, value: &str| json!({"watermark": {"scope": "key", field: value}});
    for (changes, words) in [
        (json!({"group_by": null}), "no `group_by`"),
        (json!({"order_by": ["n"], "limit": 1}), "`order_by`"),
        (json!({"window": null, "group_by": null, "select": null, "dedupe": ["id"]}), "`dedupe`"),
        (json!({"alert": {"when": "n > 1", "by": ["n"]}}), "drops a part of the key"),
        (watermark("strategy", "source"), "`bounded` or `monotonous`"),
        (watermark("emit", "periodic"), "`per_event` or `per_batch`"),
        (watermark("max_drift", "1m"), "no key waits for another"),
    ] {
        let compile = |spec| plan::compile(&spec, &Names::default(), &PlanLimits::default());
        let faults = plan::read_query_spec(&spec(changes)).and_then(compile).unwrap_err();
        assert!(faults.to_string().contains(words), "{faults}");
    }
}

#[test]
fn a_backlog_in_one_request_loses_nothing_in_any_order() {
    let alert = json!({"window": null, "select": null, "alert": {"when": "v > 0", "for": "1h"}});
    for changes in [json!({}), alert] {
        for order in 0..3 {
            let mut backlog = Vec::from_iter((1..=360).map(|it| event("a", NOON + it * MINUTE)));
            match order {
                0 => backlog.reverse(),
                1 => backlog.rotate_right(1),
                _ => fastrand::Rng::with_seed(1).shuffle(&mut backlog),
            }
            let mut log = Log::default();
            append(&mut log, NOON, &[event("a", NOON)]);
            append(&mut log, NOON + 6 * HOUR, &backlog);
            let feed = Run::replay(&plan_of(&spec(changes.clone())), &log, NOON + 6 * HOUR).feed();
            let rows = if changes["alert"].is_null() { 72 } else { 1 };
            assert_eq!((feed.counted, feed.rows().count()), (361, rows), "{changes} {order}");
        }
    }
}

#[test]
fn an_alert_follows_a_clock_that_is_set_back_but_not_a_retry() {
    let alert = json!({"window": null, "select": null, "alert": {"when": "v > 1", "for": "10m"}});
    let (plan, mut log) = (plan_of(&spec(alert)), Log::default());
    for minute in 0..60 {
        let at = NOON + minute * MINUTE;
        let time = match minute {
            5 | 6 => NOON,
            30.. => at - 3 * HOUR,
            _ => at,
        };
        append(&mut log, at, &[Event { value: 1 + i64::from(minute >= 25), ..event("a", time) }]);
    }
    let feed = Run::replay(&plan, &log, NOON + HOUR).feed();
    assert_eq!(Vec::from_iter(feed.rejects.iter().map(|it| it.offset)), [5, 6, 30]);
    assert_eq!(Vec::from_iter(feed.rows().map(|it| (it.processing_time - NOON) / MINUTE)), [37]);
}

#[test]
fn late_rows_per_batch_gives_one_row_for_a_keys_window() {
    for (late_rows, counts) in [("per_event", &[2, 3, 4][..]), ("per_batch", &[4])] {
        let plan = plan_of(&spec(json!({"allowed_lateness": "1h", "late_rows": late_rows})));
        let mut log = Log::default();
        append(&mut log, NOON + HOUR, &[event("a", NOON), event("a", NOON + 5 * MINUTE)]);
        append(&mut log, NOON + HOUR, &["a", "b", "a", "a"].map(|key| event(key, NOON + MINUTE)));
        let late = counts.iter().map(|count| (Kind::Late, 0, *count, false));
        let expected = Vec::from_iter([(Kind::OnTime, 0, 1, false)].into_iter().chain(late));
        assert_eq!(rows(&Run::replay(&plan, &log, NOON + HOUR).feed()), expected);
    }
}

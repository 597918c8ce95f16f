//! What HTTP cannot bring about: power cuts, a full disk, a clock that steps back.

mod follower;
mod harness;
mod keys;
mod observe;
mod rows;
mod sources;
mod tables;

use std::time::Duration;

use serde_json::{Value, json};

use self::harness::{Harness, TestClock};
use super::*;
use crate::store::fake::FakeDisk;

const HOUR: i64 = 3_600_000;

/// Counts the events of each second.
fn counting() -> Value {
    json!({
        "from": "s",
        "time": {"field": "ts", "format": "epoch_ms"},
        "watermark": {"delay": "0s", "cap_at_clock": false},
        "window": {"type": "tumbling", "size": "1s"},
        "select": {"n": "count(*)"},
    })
}

fn with(mut spec: Value, field: &str, value: Value) -> Value {
    spec[field] = value;
    spec
}

fn with_query(spec: &Value) -> Harness {
    let mut harness = Harness::new();
    harness.put_query("q", spec).unwrap();
    harness
}

#[test]
fn a_power_cut_changes_no_result_along_a_chain() {
    let mut harness = with_query(&counting());
    let sums = json!({
        "from": "queries.q",
        "window": {"type": "tumbling", "size": "2s"},
        "select": {"total": "sum(n)"},
    });
    harness.put_query("sums", &sums).unwrap();
    for second in 0..7 {
        harness.post(&[second * 1000, second * 1000 + 1], None).unwrap();
        let seen = (harness.results("q"), harness.results("sums"));
        if second % 3 == 0 {
            harness.clock.pass(Duration::from_secs(60));
            harness.turn();
        }
        harness.cut_power();
        assert_eq!((harness.results("q"), harness.results("sums")), seen);
    }
    assert_eq!(harness.column("sums", "/row/total"), json!([4, 4, 4]));
    assert_eq!(
        harness.run(async |s| s.delete_query("q").await).unwrap_err().code(),
        "query_in_use"
    );
}

#[test]
fn a_batch_of_many_frames_has_one_last_row_and_is_passed_on_whole() {
    let mut harness = with_query(&counting());
    let total = json!({"from": "queries.q", "select": {"total": "sum(n)"}, "output": "update"});
    harness.put_query("total", &total).unwrap();
    harness.post(&(0..=3500).map(|second| second * 1000).collect::<Vec<_>>(), None).unwrap();
    let seen = harness.results("q");
    let last: Vec<_> = seen.iter().filter(|result| result["last_in_batch"] == true).collect();
    assert_eq!((last.len(), &last[0]["seq"]), (1, &json!(3500)));
    harness.cut_power();
    assert_eq!(harness.results("q"), seen);
    assert_eq!(harness.column("total", "/row/total"), json!([3500]));
}

#[test]
fn a_successor_goes_on_above_every_seq_seen_before_a_power_cut() {
    for deletes in [false, true] {
        let mut harness = with_query(&counting());
        harness.post(&[0, 1000, 2000], None).unwrap();
        assert_eq!(harness.column("q", "/seq"), json!([1, 2]));
        harness.cut_power();
        if deletes {
            harness.run(async |service| service.delete_query("q").await).unwrap();
        }
        harness.put_query("q", &with(counting(), "start", json!("latest"))).unwrap();
        harness.cut_power();
        let last = harness.results("q").pop().unwrap();
        assert_eq!((&last["seq"], &last["kind"]), (&json!(3), &json!("reset")));
    }
}

#[test]
fn a_paused_query_keeps_its_results_and_its_place() {
    let mut harness = with_query(&counting());
    harness.post(&[0, 1000], None).unwrap();
    harness.run(async |service| service.pause("q").await).unwrap();
    harness.post(&[2000], None).unwrap();
    harness.cut_power();
    let page = harness.poll("q", ReadFrom::Earliest).unwrap();
    assert_eq!((page.next, page.caught_up), (1, false));
    harness.run(async |service| service.resume("q").await).unwrap();
    assert_eq!(harness.column("q", "/seq"), json!([1, 2]));
}

#[test]
fn available_now_reads_what_the_log_holds_at_each_run() {
    let mut harness = Harness::new();
    harness.post(&[0, 1000], None).unwrap();
    let spec = with(counting(), "trigger", json!({"type": "available_now"}));
    assert_eq!(harness.put_query("q", &spec).unwrap().state, QueryState::Paused);
    harness.post(&[2000], None).unwrap();
    assert_eq!(harness.status("q").last_seq, 1);
    let status = harness.run(async |service| service.resume("q").await).unwrap();
    assert_eq!((status.state, status.last_seq), (QueryState::Paused, 2));
}

#[test]
fn a_key_outlives_a_power_cut_and_its_events_but_not_a_day() {
    let mut harness = Harness::new();
    harness.put_stream("s", &json!({"retention": {"max_age": "1h"}}));
    harness.post(&[1, 2], Some("a")).unwrap();
    for hours in [0, 2, 24] {
        harness.set_clock(hours * HOUR);
        harness.cut_power();
        assert_eq!(harness.post(&[1, 2], Some("a")).unwrap().first_offset, Some(0));
        assert_eq!(harness.post(&[3], Some("a")).unwrap_err().code(), "idempotency_key_reused");
    }
    assert_eq!(harness.service.stream("s").unwrap().first_offset, 2);
    harness.set_clock(24 * HOUR + 1);
    assert_eq!(harness.post(&[3], Some("a")).unwrap().first_offset, Some(2));
}

#[test]
fn retention_waits_for_a_query_and_then_frees_the_log() {
    let mut harness = Harness::new();
    harness.put_stream("s", &json!({"retention": {"max_age": "1h"}}));
    harness.put_query("q", &with(counting(), "retention", json!({"max_age": "1h"}))).unwrap();
    harness.run(async |service| service.pause("q").await).unwrap();
    harness.post(&[0, 1000, 1001], None).unwrap();
    harness.set_clock(2 * HOUR);
    let stream = harness.service.stream("s").unwrap();
    assert_eq!((stream.first_offset, stream.retention_held_by.as_deref()), (0, Some("q")));

    harness.run(async |service| service.resume("q").await).unwrap();
    harness.set_clock(4 * HOUR);
    assert_eq!(harness.service.stream("s").unwrap().first_offset, 3);
    assert_eq!(harness.poll("q", ReadFrom::After(0)).unwrap_err().code(), "cursor_expired");
    harness.cut_power();
    harness.post(&[2000], None).unwrap();
    assert_eq!(harness.column("q", "/row/n"), json!([2]));

    harness.disk.edit_checkpoint_values(|values| values.clear());
    harness.cut_power();
    let status = harness.status("q");
    assert_eq!(status.state, QueryState::Failed);
    assert!(status.error.unwrap().contains("retention"));
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room() {
    let mut harness = with_query(&counting());
    harness.post(&[0, 1000], None).unwrap();
    harness.disk.set_free_bytes(Some(1 << 20));
    assert_eq!(harness.post(&[2000], Some("a")).unwrap_err().kind(), ErrorKind::DiskFull);
    assert_eq!(harness.column("q", "/seq"), json!([1]));
    harness.disk.set_free_bytes(None);
    assert_eq!(harness.post(&[2000], Some("a")).unwrap().first_offset, Some(2));
}

#[test]
fn the_clock_is_marked_only_for_a_timer_and_never_goes_back() {
    let clock = TestClock::default();
    clock.set(HOUR);
    let mut harness = Harness::open(FakeDisk::new(1), clock.clone(), Limits::default());
    let watermark = json!({"strategy": "processing_time"});
    harness.put_query("q", &with(counting(), "watermark", watermark)).unwrap();
    harness.turn();
    clock.pass(Duration::from_secs(60));
    harness.turn();
    let idle = harness.disk.used_bytes();
    clock.set(2 * HOUR);
    harness.turn();
    assert_eq!(harness.disk.used_bytes(), idle);

    harness.post(&[2 * HOUR], None).unwrap();
    clock.set(2 * HOUR + 1000);
    harness.turn();
    assert_eq!(
        harness.service.parts().unwrap().catalog.query("q").unwrap().feeds.results.end().seq,
        1
    );
    clock.set(0);
    harness.cut_power();
    assert_eq!(harness.service.now().0.millis(), 2 * HOUR + 1000);
    assert_eq!(harness.column("q", "/row/n"), json!([1]));
}

#[test]
fn the_control_log_stays_small() {
    let mut harness = with_query(&counting());
    (1..=6000).for_each(|millis| harness.set_clock(millis));
    assert!(harness.disk.used_bytes() < 300 << 10);
    harness.cut_power();
    assert_eq!(harness.service.now().0.millis(), 6000);
    assert_eq!(harness.status("q").state, QueryState::Running);
}

#[test]
fn the_pages_of_a_table_are_as_of_one_seq() {
    let spec = with(counting(), "watermark", json!({"delay": "1h"}));
    let mut harness = with_query(&spec);
    harness.post(&[0, 1000, 2000], None).unwrap();
    let first = harness.run(async |service| service.table("q", None, 2).await).unwrap();
    harness.post(&[2001, 3000], None).unwrap();
    let cursor = first.next_cursor.as_deref();
    let second = harness.run(async |service| service.table("q", cursor, 2).await).unwrap();
    let rows: Vec<Value> = serde_json::from_slice(&second.rows).unwrap();
    assert_eq!((rows.len(), &rows[0]["row"], second.next_cursor), (1, &json!({"n": 1}), None));
}

#[test]
fn a_select_takes_nothing_as_late() {
    let mut harness = Harness::new();
    harness.post(&[9000, 1], None).unwrap();
    harness.post(&[2], None).unwrap();
    let script = "SELECT count(*) AS n, min(ts) AS first FROM s".to_owned();
    let outcomes = harness
        .run(async |service| {
            service.run_sql(script, Default::default(), &harness::NoConnectors).await
        })
        .unwrap();
    let [SqlOutcome::Rows(super::Selected { rows, .. })] = outcomes.as_slice() else {
        panic!("{outcomes:?}")
    };
    assert_eq!(serde_json::from_slice::<Value>(rows).unwrap(), json!([{"n": 3, "first": 1}]));
}

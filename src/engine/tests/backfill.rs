//! Events that neither move nor hold a watermark.

use serde_json::json;

use super::harness::{Log, Run, plan_of};
use super::random::{START, for_each_seed};
use crate::engine::{CommandKind, Reason};
use crate::time::{Timestamp, Watermark};

#[test]
fn watermarks_are_as_if_a_backfill_had_not_come_and_open_windows_count_it() {
    for_each_seed(200, |random| {
        let watermarks = [
            json!({"delay": "5ms"}),
            json!({"delay": "0s", "idle_timeout": "20ms", "on_idle": "advance"}),
            json!({"delay": "0s", "max_drift": "10ms"}),
            json!({"strategy": "adaptive", "max_delay": "30ms", "completeness": 0.5}),
            json!({"strategy": "punctuated", "when": "ts % 3 = 0"}),
        ];
        let watermark = random.choice(watermarks).unwrap();
        let plan = plan_of(&json!({"from": "s", "time": {"field": "ts", "format": "epoch_ms"},
            "watermark": watermark, "window": {"type": "tumbling", "size": "10ms"},
            "select": {"old": "count(old)"}}));
        let (mut live, mut both) = (Log::default(), Log::default());
        let (mut plain, mut run): (Run, Run) = (Run::new(&plan), Run::new(&plan));
        let (mut offset, mut late, mut counted) = (0, Vec::new(), 0);
        for at in (START..).step_by(7).take(40) {
            plain.catch_up(&live, live.horizon(at)).unwrap();
            let is_backfill = random.bool();
            let partition = ["a", "b", "archive"][random.usize(..2 + usize::from(is_backfill))];
            let times = Vec::from_iter((0..random.usize(1..40)).map(|_| at - random.i64(-20..60)));
            let old = is_backfill.then_some(1);
            let events =
                times.iter().map(|ts| (partition, json!({"ts": ts, "old": old}).to_string()));
            if is_backfill {
                both.backfill("s", at, events);
                for (time, offset) in times.iter().zip(offset..) {
                    let end = Timestamp::from_millis(time / 10 * 10 + 10);
                    let is_late = plain.engine.watermark() >= Watermark::At(end);
                    late.extend(is_late.then_some(offset));
                    counted += u64::from(!is_late);
                }
            } else {
                live.append("s", at, events.clone());
                both.append("s", at, events);
            }
            offset += times.len() as u64;
            plain.catch_up(&live, live.horizon(at)).unwrap();
            run.catch_up_with_crashes(&both, both.horizon(at), random);
            assert_eq!(run.engine.watermark(), plain.engine.watermark(), "{watermark}");
            let partitions = |run: &Run| run.engine.inspect(0..usize::MAX).partitions.len();
            assert_eq!(partitions(&run), partitions(&plain), "{watermark}");
        }
        both.command(START + 300, CommandKind::Drain);
        run.catch_up(&both, both.horizon(START + 300)).unwrap();
        let feed = run.feed();
        assert_eq!(feed.rows().filter_map(|it| it.row["old"].as_u64()).sum::<u64>(), counted);
        let is_rejected =
            |offset| feed.rejects.iter().any(|it| (it.reason, it.offset) == (Reason::Late, offset));
        assert!(late.into_iter().all(is_rejected), "{watermark}");
    });
}

#[test]
fn a_backfill_of_local_times_goes_through_the_repeated_hour_in_its_own_order() {
    let plan = plan_of(&json!({"from": "s", "time": {"field": "ts", "timezone": "Europe/Berlin"},
        "select": {"at": "_event_time"}}));
    let (mut log, now) = (Log::default(), 1_750_000_000_000);
    let event = |ts: &str| ("default", json!({"ts": ts}).to_string());
    log.append("s", now, [event("2025-01-01 12:00")]);
    let clocks = ["01:50", "02:10", "02:30", "02:50", "02:10"];
    log.backfill("s", now, clocks.map(|clock| event(&format!("2024-10-27 {clock}"))));
    let feed = Run::replay(&plan, &log, now).feed();
    let times =
        Vec::from_iter(feed.rows().skip(1).map(|it| &it.row["at"].as_str().unwrap()[11..16]));
    assert_eq!(times, ["23:50", "00:10", "00:30", "00:50", "01:10"]);
}

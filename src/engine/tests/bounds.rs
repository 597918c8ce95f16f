//! State and work stay in proportion to what is open, however long a query runs.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::harness::{Log, Run, plan_of};
use super::random::START;
use crate::engine::{CommandKind, Forecast, Reject, ResultRow, Sink, Stamp};

const DAY: i64 = 86_400_000;

#[derive(Default)]
struct Tally {
    results: u64,
    batches: u64,
}

impl Sink for Tally {
    fn result(&mut self, _: &ResultRow<'_>) {
        self.results += 1;
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        panic!("an event was lost: {reject:?}");
    }

    fn end_batch(&mut self, _: Stamp, _: Forecast) {
        self.batches += 1;
    }
}

/// A count by `ts`, which is also the time, with `changes` made to it.
fn spec(changes: Value) -> Value {
    let mut spec = json!({
        "from": "s",
        "time": {"field": "ts", "format": "epoch_ms"},
        "watermark": {"delay": "100ms"},
        "window": {"type": "tumbling", "size": "1s"},
        "group_by": ["ts"],
        "select": {"n": "count(*)"},
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    spec
}

fn events(
    partition: &str,
    times: impl IntoIterator<Item = i64>,
) -> impl Iterator<Item = (&str, String)> {
    times.into_iter().map(move |time| (partition, format!(r#"{{"ts":{time}}}"#)))
}

/// An event every millisecond, so no value of `ts` repeats.
static MILLION: LazyLock<Log> = LazyLock::new(|| {
    let mut log = Log::default();
    for start in (0..1_000_000).step_by(2500) {
        log.append("s", start + 2500, events("p", start..start + 2500));
    }
    log
});

const TABLE_NAMES_BYTES: u64 = 300;

/// After each request of the million, at most the last `open_millis` of events are held.
fn check_million(changes: Value, open_millis: u64) {
    let mut run: Run<Tally> = Run::new(&plan_of(&spec(changes)));
    for stamp in MILLION.stamps() {
        run.catch_up(&MILLION, *stamp).unwrap();
        let size = run.engine.state_size();
        assert!(size.rows <= open_millis && size.bytes <= 1 << 20, "{size:?} at {stamp:?}");
    }
    assert_eq!(run.engine.counts().counted, 1_000_000);
    assert!(run.engine.state_size().rows > 0);
    // The snapshot would show what the engine keeps but forgets to count.
    assert!(
        run.engine.snapshot().store().unwrap().bytes() <= TABLE_NAMES_BYTES + 100 * open_millis
    );
}

#[test]
fn tumbling_windows_hold_only_what_is_open() {
    check_million(json!({"allowed_lateness": "200ms", "having": "n > 1"}), 1301);
}

#[test]
fn sliding_windows_hold_only_what_is_open() {
    let window = json!({"type": "sliding", "size": "1s", "slide": "750ms"});
    check_million(json!({"window": window, "having": "n > 1"}), 1101);
}

#[test]
fn cumulative_windows_hold_only_what_is_open() {
    let window = json!({"type": "cumulative", "size": "1s", "step": "500ms"});
    check_million(json!({"window": window, "having": "n > 1"}), 1101);
}

#[test]
fn sessions_hold_only_what_is_open() {
    check_million(json!({"window": {"type": "session", "gap": "50ms"}, "having": "n > 1"}), 151);
}

#[test]
fn count_windows_hold_only_what_is_open() {
    let window = json!({"type": "count", "size": 3});
    check_million(json!({"window": window, "group_by": ["floor(ts / 3)"]}), 1);
}

#[test]
fn dedupe_holds_only_what_can_still_repeat() {
    check_million(json!({"dedupe": ["ts"], "group_by": null}), 1103);
}

#[test]
fn a_partition_a_day_ahead_waits_in_the_log_and_nothing_is_lost() {
    // One event a minute from each, for two days of the slow one.
    let minutes = |from: i64| (0..60).map(move |minute| from + minute * 60_000);
    let mut log = Log::default();
    for hour in (0..2 * DAY).step_by(3_600_000) {
        log.append("s", 4 * DAY, events("slow", minutes(hour)));
        log.append("s", 4 * DAY, events("fast", minutes(hour + DAY).map(|time| time + 1)));
    }
    log.command(4 * DAY, CommandKind::Drain);
    let [aligned, free] = [Some("10m"), None].map(|max_drift| {
        let watermark = json!({"strategy": "monotonous", "max_drift": max_drift});
        let mut run: Run<Tally> = Run::new(&plan_of(&spec(json!({"watermark": watermark}))));
        let sizes = log.stamps().iter().map(|stamp| {
            run.catch_up(&log, *stamp).unwrap();
            run.engine.state_size().rows
        });
        let peak = sizes.max().unwrap();
        assert_eq!(run.sink.results, 2 * 2 * 24 * 60);
        peak
    });
    assert!(aligned <= 13, "{aligned}");
    assert!(free >= 24 * 60, "{free}");
}

#[test]
fn a_clock_that_jumps_a_year_costs_what_it_closes() {
    let watermarks = [
        json!({"delay": "1s", "idle_timeout": "1s", "on_idle": "advance"}),
        json!({"strategy": "processing_time"}),
        json!({"strategy": "monotonous", "max_future": "off"}),
    ];
    let windows = [
        json!({"type": "tumbling", "size": "10ms"}),
        json!({"type": "sliding", "size": "20ms", "slide": "10ms"}),
        json!({"type": "cumulative", "size": "20ms", "step": "10ms"}),
        json!({"type": "session", "gap": "10ms"}),
    ];
    let mut log = Log::default();
    let times = [START + 1, 100 * DAY, 364 * DAY];
    log.append("s", START, events("p", times));
    for mut watermark in watermarks {
        watermark["max_future"] = json!("off");
        for emit in ["per_event", "per_batch", "periodic"] {
            watermark["emit"] = json!(emit);
            for trigger in
                [json!({"type": "continuous"}), json!({"type": "interval", "every": "7ms"})]
            {
                for window in &windows {
                    let spec =
                        spec(json!({"watermark": watermark, "window": window, "trigger": trigger}));
                    let mut run: Run<Tally> = Run::new(&plan_of(&spec));
                    run.catch_up(&log, log.horizon(365 * DAY)).unwrap();
                    assert!(run.sink.results >= 2, "{spec}");
                    assert!(run.steps <= 60, "{} steps for {spec}", run.steps);
                    assert!(run.sink.batches <= 20, "{} batches for {spec}", run.sink.batches);
                    assert_eq!(run.engine.next_wake(), None, "{spec}");
                }
            }
        }
    }
}

//! What time alone costs. Each query has timers, and one window that only the clock can close.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Result;
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::Usage;
use crate::options::Options;

const QUERIES: u64 = 1000;
const STREAMS: u64 = 10;
/// Longer than the jump, which would otherwise expire the rows before they are read.
const KEPT: &str = "1000 days";
/// Long enough for the windows to close, and for the checkpoints that follow.
const SETTLING: Duration = Duration::from_secs(15);
const IDLING: Duration = Duration::from_secs(10);

pub fn idle(options: &Options) -> Result {
    let server = Server::start(options)?;
    let queries = populate(&server, options)?;
    sleep(SETTLING);
    let before = server.disk_bytes()?;
    let usage = Usage::of(&server, || {
        sleep(IDLING);
        Ok(())
    })?;
    let share = usage.server_cpu_seconds / usage.seconds * 100.0;
    report::figure("CPU", share, "% of a core", Target::AtMost(1.0));
    let growth = server.disk_bytes()? as f64 - before as f64;
    report::figure("growth on disk", growth, "bytes", Target::AtMost(0.0));
    report::note(format_args!("{queries} queries, {:.1} MB on disk; {usage}", before as f64 / 1e6));
    check_rows(&server, queries)
}

/// A minute closes the same windows as a year, so the two should cost about the same.
pub fn clock_jump(options: &Options) -> Result {
    let jump = |what, to| -> Result<f64> {
        let server = Server::start_with(options, &["--clock", "manual"])?;
        let set_clock = |now| server.call("POST", "/v1/clock", Some(&json!({"now": now})));
        set_clock("2024-01-01T00:00:00Z")?;
        let queries = populate(&server, options)?;
        let usage = Usage::of(&server, || {
            set_clock(to)?;
            check_rows(&server, queries)
        })?;
        report::figure(what, usage.seconds * 1000.0, "ms", Target::None);
        report::note(format_args!("until a row is read from each of {queries} queries: {usage}"));
        Ok(usage.seconds)
    };
    let minute = jump("a minute", "2024-01-01T00:01:00Z")?;
    let year = jump("a year", "2025-01-01T00:00:00Z")?;
    report::figure("a year against a minute", year / minute, "times", Target::AtMost(2.0));
    Ok(())
}

/// Registers the queries, gives each one event, and returns their number.
fn populate(server: &Server, options: &Options) -> Result<u64> {
    let queries = options.scaled(QUERIES).clamp(STREAMS, QUERIES);
    for stream in 0..STREAMS {
        server.create_stream(&format!("s{stream}"), &json!({"retention": {"max_age": KEPT}}))?;
    }
    for number in 0..queries {
        server.register(&format!("q{number}"), &spec(number))?;
    }
    for stream in 0..STREAMS {
        server.call("POST", &format!("/v1/streams/s{stream}/events"), Some(&json!({"x": 1})))?;
    }
    (0..queries).try_for_each(|number| server.catch_up(&format!("q{number}")).map(drop))?;
    Ok(queries)
}

fn spec(number: u64) -> Value {
    let mut spec = json!({
        "from": format!("s{}", number % STREAMS),
        "watermark": {"delay": "500ms", "idle_timeout": "1s", "on_idle": "advance"},
        "window": {"type": "tumbling", "size": "1s"},
        "select": {"n": "count(*)"},
        "retention": {"max_age": KEPT},
    });
    match number % 4 {
        1 => spec["watermark"]["emit"] = json!("periodic"),
        2 => spec["watermark"] = json!({"strategy": "processing_time", "delay": "500ms"}),
        3 => spec["trigger"] = json!({"type": "interval", "every": "100ms"}),
        _ => {}
    }
    spec
}

fn check_rows(server: &Server, queries: u64) -> Result {
    for number in 0..queries {
        let page = server.get(&format!("/v1/queries/q{number}/results"))?;
        let results = &page["results"];
        if results[0]["row"]["n"] != 1 || !results[1].is_null() {
            return Err(format!("q{number} should have one row that counts 1: {page}").into());
        }
    }
    Ok(())
}

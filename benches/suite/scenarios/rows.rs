//! Lookups in the index behind `/rows`, and what it costs to keep one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::QUERY;
use crate::Result;
use crate::harness::http::{Connection, Request, request};
use crate::harness::load::{BATCH, CONNECTIONS, Pool, schedule};
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::Usage;
use crate::options::Options;
use crate::workload::clicks::{Click, Clicks, STREAM};
use crate::workload::draw;
use crate::workload::question::{Key, Question, Sessions};

const WINDOWS: u64 = 100;
const WINDOW_MS: u64 = 60_000;
const EVENTS_PER_SECOND: u64 = 500_000;
/// No multiple of the load's interval, so that lookups meet it in every phase.
const LOOKUP_INTERVAL: Duration = Duration::from_micros(4870);

fn path(key: &str) -> String {
    format!("/v1/queries/{QUERY}/rows?key={key}")
}

/// Gives the rows once the index has all results, and how many seconds that took.
fn await_index(server: &Server, key: &str) -> Result<(Value, f64)> {
    let began = Instant::now();
    loop {
        match server.get(&path(key)) {
            Err(error) if error.to_string().contains("index_building") => {}
            page => return Ok((page?["rows"].take(), began.elapsed().as_secs_f64())),
        }
    }
}

/// Each user has a row in each of 100 windows. Then events go on at the pace of their times, for the
/// length of a window, so that one closes.
pub fn lookups(options: &Options) -> Result {
    let users = options.scaled(500_000);
    let count = users * WINDOWS;
    let past = Clicks { users, span_ms: WINDOWS * WINDOW_MS, disorder_ms: 0, ..Clicks::new(count) };
    let past = Clicks { start: past.start - past.start % WINDOW_MS as i64, ..past };
    let server = Server::start(options)?;
    server.create_stream(STREAM, &past.stream_settings())?;
    server.register(QUERY, &Question::tumbling(Key::User, WINDOW_MS as i64).spec())?;
    Pool::open(server.port, CONNECTIONS)?.send(past.requests(BATCH, Click::plain))?;
    server.catch_up(QUERY)?;
    let before = server.disk_bytes()?;
    let (rows, seconds) = await_index(&server, "user:u0")?;
    if rows.as_array().map(Vec::len) != Some(WINDOWS as usize) {
        return Err(format!("a user should have {WINDOWS} rows, and has these: {rows}").into());
    }
    report::figure(&format!("building the index of {count} rows"), seconds, "s", Target::None);

    let span_ms = options.scaled(WINDOW_MS).clamp(10_000, WINDOW_MS);
    let start = past.start + past.span_ms as i64;
    let load = Clicks { start, span_ms, count: span_ms * EVENTS_PER_SECOND / 1000, ..past };
    let mut times = look_up_beside(&server, load)?;
    times.sort_by(f64::total_cmp);
    let quantile = |share: f64| times[(times.len() as f64 * share).ceil() as usize - 1];
    report::figure("p50", quantile(0.5), "ms", Target::None);
    report::figure("p99", quantile(0.99), "ms", Target::AtMost(5.0));
    report::figure("slowest", quantile(1.0), "ms", Target::None);
    report::note(format_args!("p90 {:.2} ms, p95 {:.2} ms", quantile(0.9), quantile(0.95)));
    let grown = server.disk_bytes()?.saturating_sub(before) as f64 / 1e9;
    report::note(format_args!("the index and the new events took {grown:.1} GB of disk"));
    Ok(())
}

/// The milliseconds that each lookup took, from when it was due.
fn look_up_beside(server: &Server, load: Clicks) -> Result<Vec<f64>> {
    let interval = Duration::from_secs_f64(BATCH as f64 / EVENTS_PER_SECOND as f64);
    let (mut loader, mut reader) =
        (Pool::open(server.port, CONNECTIONS)?, Connection::open(server.port)?);
    let (mut times, is_loaded) = (Vec::new(), AtomicBool::new(false));
    let usage = Usage::of(server, || {
        thread::scope(|scope| {
            let loading = scope.spawn(|| {
                let paced = load.requests(BATCH, Click::plain).zip(schedule(interval));
                let sent = loader.send(paced.map(|(request, _)| request));
                is_loaded.store(true, Ordering::SeqCst);
                sent
            });
            let turns = schedule(LOOKUP_INTERVAL).take_while(|_| !is_loaded.load(Ordering::SeqCst));
            for (number, due) in (0..).zip(turns) {
                let key = format!("user:u{}", draw(number, 20, load.users));
                reader.send(&request("GET", &path(&key), "application/json", b""))?;
                let rows = memchr::memmem::find_iter(reader.receive()?, b"\"window\"").count();
                times.push(due.elapsed().as_secs_f64() * 1000.0);
                if !(WINDOWS..=WINDOWS + 1).contains(&(rows as u64)) {
                    return Err(format!("{key} has {rows} rows").into());
                }
            }
            loading.join().map_err(|_| "the load panicked")?
        })
    })?;
    report::rate(&format!("load beside {} lookups", times.len()), load.count, &usage, Target::None);
    Ok(times)
}

/// The four workloads that are compared with other engines, each with an index by its key and without.
pub fn upkeep(options: &Options) -> Result {
    let clicks = |users| Clicks {
        users,
        users_take_turns: false,
        ..Clicks::new(options.scaled(10_000_000))
    };
    let workloads = [
        ("tumbling", 100_000, "page:/p/1", Question::USUAL.spec()),
        ("sliding", 100_000, "page:/p/1", Question::sliding(Key::Page, 60_000, 5000).spec()),
        ("session", 100_000, "user:u1", Sessions { gap_ms: 10_000 }.spec()),
        ("many keys", 1_000_000, "user:u1", Question::tumbling(Key::User, 60_000).spec()),
    ];
    for (name, users, key, spec) in workloads {
        let (clicks, what) = (clicks(users), format!("{name}, with against without"));
        let requests = clicks.bulk();
        report::ratio(options, &what, Target::AtLeast(0.9), || {
            let run = |key| ingest(options, (clicks, &requests), &spec, key);
            let without = run(None)?;
            Ok(run(Some(key))? / without)
        })?;
    }
    Ok(())
}

/// With a key, that is looked up before the load, so that an index is kept, and again after it.
fn ingest(
    options: &Options,
    (clicks, requests): (Clicks, &[Request]),
    spec: &Value,
    key: Option<&str>,
) -> Result<f64> {
    let server = Server::start(options)?;
    server.create_stream(STREAM, &clicks.stream_settings())?;
    server.register(QUERY, spec)?;
    key.map(|key| await_index(&server, key)).transpose()?;
    let mut pool = Pool::open(server.port, CONNECTIONS)?;
    let usage = Usage::of(&server, || pool.send(requests).and_then(|()| server.drain(QUERY)))?;
    let what = if key.is_some() { "with an index" } else { "with none" };
    let rate = report::rate(what, clicks.count, &usage, Target::None);
    if let Some(key) = key {
        let (results, (_, seconds)) =
            (server.catch_up(QUERY)?["last_seq"].take(), await_index(&server, key)?);
        report::note(format_args!("the index had all {results} results {seconds:.2} s later"));
    }
    Ok(rate)
}

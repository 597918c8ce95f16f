//! The time from the POST that closes a window to its row at an SSE reader, while the same query
//! takes a steady load. Probes keep to their schedule whether or not rows come.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use super::QUERY;
use crate::Result;
use crate::harness::answer::read_time;
use crate::harness::feed::Feed;
use crate::harness::load::{CONNECTIONS, Pool, schedule};
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::Usage;
use crate::options::Options;
use crate::workload::clicks::{Click, Clicks};
use crate::workload::probes;
use crate::workload::question::Key;

const EVENTS_PER_SECOND: u64 = 100_000;
const EVENTS_PER_REQUEST: u64 = 200;
/// No multiple of the load's interval, so that probes meet it in every phase.
const PROBE_INTERVAL: Duration = Duration::from_micros(4870);

struct Sample {
    /// Milliseconds since 1970.
    sent: i64,
    milliseconds: f64,
}

pub fn steady(options: &Options) -> Result {
    let server = Server::start(options)?;
    let question = probes::register(&server, QUERY, Key::Page)?;
    let load = probes::background(options.scaled(6) * EVENTS_PER_SECOND);
    let samples = measure(&server, load)?;
    report::figure("p50", quantile(&samples, 0.5), "ms", Target::AtMost(2.0));
    report::figure("p99", quantile(&samples, 0.99), "ms", Target::AtMost(10.0));
    report::figure("slowest", quantile(&samples, 1.0), "ms", Target::None);
    server.drain(QUERY)?;
    let probes = (0..=samples.len() as u64).map(probes::click);
    question.check(&server, QUERY, load.all().chain(probes)).map(drop)
}

/// The server chooses when to checkpoint, so this runs for long enough to meet one.
pub fn checkpoint(options: &Options) -> Result {
    let server = Server::start(options)?;
    let question = probes::register(&server, QUERY, Key::User)?;
    let users = options.scaled(1_000_000);
    let fill = Clicks { users, ..probes::background(users) };
    Pool::open(server.port, CONNECTIONS)?.send(fill.bulk())?;
    report::note(format_args!("{} open groups", server.catch_up(QUERY)?["state_rows"]));
    let load = Clicks { count: options.scaled(25).max(12) * EVENTS_PER_SECOND, ..fill };
    let mut samples = measure(&server, load)?;
    let probes = (0..=samples.len() as u64).map(probes::click);
    report::figure("p50 of the whole run", quantile(&samples, 0.5), "ms", Target::None);
    report::figure("p99 of the whole run", quantile(&samples, 0.99), "ms", Target::AtMost(15.0));
    report::figure("slowest", quantile(&samples, 1.0), "ms", Target::None);
    server.drain(QUERY)?;
    question.check(&server, QUERY, fill.all().chain(load.all()).chain(probes))?;

    let mut spans = checkpoint_spans(&server)?;
    spans.retain(|span| samples.iter().any(|sample| span.contains(&sample.sent)));
    samples.retain(|sample| spans.iter().any(|span| span.contains(&sample.sent)));
    if samples.is_empty() {
        return Err("no checkpoint was under way at any probe; raise --scale".into());
    }
    report::figure("p99 during checkpoints", quantile(&samples, 0.99), "ms", Target::AtMost(15.0));
    let lengths: Vec<_> = spans.iter().map(|span| span.end - span.start).collect();
    report::note(format_args!("{} probes in checkpoints of {lengths:?} ms", samples.len()));
    Ok(())
}

fn checkpoint_spans(server: &Server) -> Result<Vec<Range<i64>>> {
    let answer = server.get(&format!("/v1/queries/{QUERY}/checkpoints"))?;
    let checkpoints = answer["checkpoints"].as_array().ok_or("no list of checkpoints")?;
    checkpoints
        .iter()
        .map(|one| Ok(read_time(&one["begun"])?..read_time(&one["committed"])? + 1))
        .collect()
}

fn measure(server: &Server, load: Clicks) -> Result<Vec<Sample>> {
    let requests: Vec<_> = load.requests(EVENTS_PER_REQUEST, Click::plain).collect();
    let interval = Duration::from_secs_f64(EVENTS_PER_REQUEST as f64 / EVENTS_PER_SECOND as f64);
    let count = (interval * requests.len() as u32).div_duration_f64(PROBE_INTERVAL) as u64;
    let mut loader = Pool::open(server.port, CONNECTIONS)?;
    let mut prober = Pool::open(server.port, 1)?;
    let mut feed = Feed::open(server.port, QUERY, 0)?;
    prober.send([probes::request([0])])?;

    let (mut sent, mut seen) = (Vec::new(), Vec::new());
    let (start, start_time) = (Instant::now(), jiff::Timestamp::now().as_millisecond());
    let usage = Usage::of(server, || {
        thread::scope(|scope| {
            let paced = requests.iter().zip(schedule(interval)).map(|(request, _)| request);
            let loading = scope.spawn(|| loader.send(paced));
            let reading = scope.spawn(|| {
                (1..=count)
                    .try_for_each(|seq| feed.read_to(seq).map(|()| seen.push(Instant::now())))
            });
            for (number, time) in (1..=count).zip(schedule(PROBE_INTERVAL)) {
                sent.push(time);
                prober.send([probes::request([number])])?;
            }
            loading.join().map_err(|_| "the load panicked")??;
            reading.join().map_err(|_| "the reader panicked")?
        })
    })?;
    report::rate(&format!("load beside {count} probes"), load.count, &usage, Target::None);
    let sample = |(sent, seen): (Instant, Instant)| Sample {
        sent: start_time + (sent - start).as_millis() as i64,
        milliseconds: (seen - sent).as_secs_f64() * 1000.0,
    };
    Ok(sent.into_iter().zip(seen).map(sample).collect())
}

/// By nearest rank.
fn quantile(samples: &[Sample], share: f64) -> f64 {
    let mut times: Vec<_> = samples.iter().map(|sample| sample.milliseconds).collect();
    times.sort_by(f64::total_cmp);
    times[(times.len() as f64 * share).ceil() as usize - 1]
}

//! Ingest at full speed into a query that gives 100 rows a second, without readers and with them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::QUERY;
use crate::Result;
use crate::harness::feed::Feed;
use crate::harness::load::{CONNECTIONS, Pool, schedule};
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::{Usage, resident_megabytes};
use crate::options::Options;
use crate::workload::probes;
use crate::workload::question::Key;

const LIVE_READERS: u64 = 999;
/// Rows that the stalled reader is behind from the start: far more than its socket can hold.
const BACKLOG: u64 = 100_000;
const ROW_INTERVAL: Duration = Duration::from_millis(10);
/// Real readers have their own cores. These take several rows at a time, to spare the server's.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// How often the same clicks are sent. Memory is compared between the first round and the last.
const ROUNDS: usize = 5;

pub fn run(options: &Options) -> Result {
    let (alone, read) = (trial(options, false)?, trial(options, true)?);
    report::figure("with readers against without", read / alone, "times", Target::AtLeast(0.8));
    Ok(())
}

fn trial(options: &Options, has_readers: bool) -> Result<f64> {
    let clicks = probes::background(options.scaled(2_000_000));
    let (requests, backlog) = (clicks.bulk(), options.scaled(BACKLOG));
    let server = Server::start(options)?;
    let question = probes::register(&server, QUERY, Key::Page)?;
    let mut pool = Pool::open(server.port, CONNECTIONS)?;
    let numbers: Vec<_> = (0..=backlog).collect();
    Pool::open(server.port, 1)?
        .send(numbers.chunks(1000).map(|chunk| probes::request(chunk.iter().copied())))?;
    server.catch_up(QUERY)?;
    let (mut stalled, mut live) = (None, Vec::new());
    if has_readers {
        stalled = Some(Feed::open(server.port, QUERY, 0)?);
        let open = |_| Feed::open(server.port, QUERY, backlog);
        live = (0..LIVE_READERS).map(open).collect::<Result<_>>()?;
    }

    let (mut resident, mut last_seq) = (Vec::new(), backlog);
    let usage = Usage::of(&server, || {
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            let probing = scope.spawn(|| probe(server.port, &mut last_seq, &is_done));
            let reading = scope.spawn(|| sweep(&mut live, &is_done));
            let loaded = (0..ROUNDS).try_for_each(|_| {
                pool.send(&requests)?;
                resident_megabytes(&server).map(|megabytes| resident.push(megabytes))
            });
            let caught_up = loaded.and_then(|()| server.catch_up(QUERY));
            is_done.store(true, Ordering::Relaxed);
            reading.thread().unpark();
            probing.join().map_err(|_| "the prober panicked")??;
            reading.join().map_err(|_| "the readers panicked")??;
            caught_up.map(drop)
        })
    })?;
    let what = if has_readers { "1,000 readers" } else { "no readers" };
    let rate = report::rate(what, clicks.count * ROUNDS as u64, &usage, Target::None);
    let rows = (last_seq - backlog) as f64 / usage.seconds;
    report::note(format_args!("{rows:.0} rows a second; RSS after each round {resident:.0?} MB"));
    if let Some(stalled) = &mut stalled {
        let growth = resident[ROUNDS - 1] / resident[0];
        report::figure("RSS at the end against early on", growth, "times", Target::AtMost(1.15));
        live.iter_mut().chain([stalled]).try_for_each(|feed| feed.read_to(last_seq))?;
        report::note("every live reader got every row, and so did the stalled one once it read on");
    }
    drop((stalled, live));
    server.drain(QUERY)?;
    let sent = (0..ROUNDS).flat_map(|_| clicks.all()).chain((0..=last_seq).map(probes::click));
    question.check(&server, QUERY, sent)?;
    Ok(rate)
}

fn probe(port: u16, last_seq: &mut u64, is_done: &AtomicBool) -> Result {
    let turns = schedule(ROW_INTERVAL).take_while(|_| !is_done.load(Ordering::Relaxed));
    Pool::open(port, 1)?.send(turns.map(|_| {
        *last_seq += 1;
        probes::request([*last_seq])
    }))
}

fn sweep(feeds: &mut [Feed], is_done: &AtomicBool) -> Result {
    feeds.iter().try_for_each(|feed| feed.set_blocking(false))?;
    while !is_done.load(Ordering::Relaxed) {
        for feed in feeds.iter_mut() {
            while feed.read_row()? {}
        }
        thread::park_timeout(SWEEP_INTERVAL);
    }
    feeds.iter().try_for_each(|feed| feed.set_blocking(true))
}

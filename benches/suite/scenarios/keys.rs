//! Single events that each have an idempotency key, against the same with none.

use super::QUERY;
use crate::Result;
use crate::harness::http::{Request, with_header};
use crate::harness::load::Pool;
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::{Usage, resident_megabytes};
use crate::options::Options;
use crate::workload::clicks::{Click, Clicks, STREAM};
use crate::workload::question::Question;

const CONNECTIONS: u64 = 64;
/// The keys are sent in this many stages, and memory is read after each.
const STAGES: usize = 10;
/// How often the two kinds take turns after that.
const TURNS: usize = 5;
const RETRIES: usize = 10_000;

pub fn run(options: &Options) -> Result {
    let (stage, turn) = (options.scaled(2_000_000) as usize, options.scaled(200_000) as usize);
    let count = STAGES * stage + 2 * TURNS * turn;
    let clicks = Clicks { is_partitioned: false, ..Clicks::new(count as u64) };
    let mut server = Server::start_with(options, &["--memory", "256MiB"])?;
    server.register(QUERY, &Question::USUAL.spec())?;
    let mut pool = Pool::open(server.port, CONNECTIONS)?;
    let (mut requests, mut retries) = (clicks.requests(1, Click::plain).enumerate(), Vec::new());
    let mut send = |requests_now: usize, has_keys: bool| {
        let prepare = |(number, request): (usize, Request)| {
            if !has_keys {
                return request;
            }
            let keyed = with_header(&request, &format!("Idempotency-Key: {number:032x}"));
            retries.extend((number % count.div_ceil(RETRIES) == 0).then(|| keyed.clone()));
            keyed
        };
        Usage::of(&server, || pool.send(requests.by_ref().take(requests_now).map(prepare)))
    };

    let mut sizes = Vec::new();
    for done in 1..=STAGES {
        let rate = stage as f64 / send(stage, true)?.seconds;
        sizes.push(resident_megabytes(&server)?);
        let (keys, size) = (done * stage, sizes[done - 1]);
        report::note(format_args!("up to {keys} keys: {rate:.0} POSTs/s, RSS {size:.0} MB"));
    }
    let (mut plain, mut keyed) = (0.0, 0.0);
    for _ in 0..TURNS {
        plain += send(turn, false)?.seconds;
        keyed += send(turn, true)?.seconds;
    }
    let each = (TURNS * turn) as f64;
    report::figure("then with no key", each / plain, "POSTs/s", Target::None);
    report::figure("and with keys", each / keyed, "POSTs/s", Target::None);
    report::figure("keys against none", plain / keyed, "times", Target::AtLeast(0.8));
    // The keys' filters fill the cache, up to its share of the memory.
    let growth =
        (sizes[STAGES - 1] - sizes[0]) * f64::from(1 << 20) / ((STAGES - 1) * stage) as f64;
    report::figure("RSS grew by", growth, "bytes/key", Target::None);
    let peak = Usage::since_start(&server)?.peak_megabytes;
    report::figure("peak RSS with --memory 256MiB", peak, "MB", Target::AtMost(256.0));

    server.crash_and_restart()?;
    let ready = server.started.elapsed().as_secs_f64();
    report::figure("ready after kill -9", ready, "s", Target::AtMost(2.0));
    Pool::open(server.port, CONNECTIONS)?.send(&retries)?;
    let stream = server.get(&format!("/v1/streams/{STREAM}"))?;
    if stream["next_offset"] != count {
        return Err(format!("{count} events and {} retries left {stream}", retries.len()).into());
    }
    server.drain(QUERY)?;
    Question::USUAL.check(&server, QUERY, clicks.all()).map(drop)
}

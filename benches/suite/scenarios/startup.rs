//! The time from starting the process until it serves.

use super::QUERY;
use crate::Result;
use crate::harness::load::{BATCH, CONNECTIONS, Pool};
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::Usage;
use crate::options::Options;
use crate::workload::clicks::{Click, Clicks, STREAM};
use crate::workload::question::{Key, Question};

const STARTS: usize = 9;
const DAY_MS: i64 = 86_400_000;

pub fn empty(options: &Options) -> Result {
    let start = |_| Usage::since_start(&Server::start(options)?);
    let mut starts = (0..STARTS).map(start).collect::<Result<Vec<_>>>()?;
    starts.sort_by(|left, right| left.seconds.total_cmp(&right.seconds));
    let median = &starts[STARTS / 2];
    let what = format!("ready, median of {STARTS} starts");
    report::figure(&what, median.seconds * 1000.0, "ms", Target::AtMost(50.0));
    report::figure("peak RSS", median.peak_megabytes, "MB", Target::AtMost(15.0));
    report::note(median);
    Ok(())
}

/// The 10 GB are bytes of events as sent. The log is compressed, so its size is printed too. The kill
/// comes as soon as the query has read the last event, and the page cache stays warm.
pub fn restart(options: &Options) -> Result {
    let users = options.scaled(1_000_000);
    let count = options.scaled(80_000_000);
    let clicks = Clicks { users, disorder_ms: 0, ..Clicks::new(count) };
    let question = Question::tumbling(Key::User, DAY_MS);
    let mut server = Server::start(options)?;
    server.create_stream(STREAM, &clicks.stream_settings())?;
    server.register(QUERY, &question.spec())?;

    let mut bytes = 0;
    let usage = Usage::of(&server, || {
        let requests = clicks.requests(BATCH, Click::plain);
        let counted = requests.inspect(|request| bytes += request.len());
        Pool::open(server.port, CONNECTIONS)?.send(counted)?;
        server.catch_up(QUERY).map(drop)
    })?;
    server.crash_and_restart()?;
    let ready = server.started.elapsed().as_secs_f64();
    let status = server.catch_up(QUERY)?;
    let recovery = Usage::since_start(&server)?;

    report::rate("filling, generated on the way", count, &usage, Target::None);
    report::figure("sent", bytes as f64 / 1e9, "GB", Target::None);
    report::figure("on disk, compressed", server.disk_bytes()? as f64 / 1e9, "GB", Target::None);
    report::figure("ready", ready, "s", Target::None);
    report::figure("ready and caught up", recovery.seconds, "s", Target::AtMost(3.0));
    report::note(format_args!("{} open groups; {recovery}", status["state_rows"]));
    if status["counts"]["read"] != count {
        return Err(format!("caught up, but not with {count} events: {status}").into());
    }
    server.drain(QUERY)?;
    question.check(&server, QUERY, clicks.all()).map(drop)
}

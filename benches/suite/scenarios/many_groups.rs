//! State that is many times the server's memory.

use serde_json::json;

use super::QUERY;
use crate::Result;
use crate::harness::load::{CONNECTIONS, Pool};
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::Usage;
use crate::options::Options;
use crate::workload::EPOCH;
use crate::workload::groups::{Groups, STREAM};

/// The kill comes as soon as the query has read the last event, and the page cache stays warm.
pub fn run(options: &Options) -> Result {
    let groups = Groups(options.scaled(50_000_000));
    let mut server = Server::start_with(options, &["--memory", "1GiB"])?;
    server.register(QUERY, &Groups::spec())?;
    let filling = Usage::of(&server, || {
        Pool::open(server.port, CONNECTIONS)?.send(groups.requests())?;
        server.catch_up(QUERY).map(drop)
    })?;
    report::rate("filling, generated on the way", groups.events(), &filling, Target::None);
    report::figure("on disk, with the log", server.disk_bytes()? as f64 / 1e9, "GB", Target::None);

    server.crash_and_restart()?;
    let report_time = |what, target| {
        report::figure(what, server.started.elapsed().as_secs_f64(), "s", target);
    };
    let lone = json!({"ts": EPOCH, "k": -1, "amount": 0});
    server.call("POST", &format!("/v1/streams/{STREAM}/events"), Some(&lone))?;
    report_time("after kill -9, a write is stored", Target::AtMost(2.0));
    server.get(&format!("/v1/queries/{QUERY}/table?limit=1"))?;
    report_time("and the table is read", Target::AtMost(2.0));
    let status = server.catch_up(QUERY)?;
    report_time("and the query has caught up", Target::None);
    if status["counts"]["read"] != groups.events() + 1 || status["state_rows"] != groups.0 + 1 {
        return Err(format!("caught up, but not with {} groups: {status}", groups.0 + 1).into());
    }

    let closing = Usage::of(&server, || server.drain(QUERY))?;
    let rate = groups.events() as f64 / (filling.seconds + closing.seconds);
    report::figure("filling and closing the window", rate, "events/s", Target::None);
    report::note(format_args!("closing took {closing}"));
    let peak = filling.peak_megabytes.max(closing.peak_megabytes);
    report::figure("peak RSS", peak, "MB", Target::AtMost(1280.0));
    groups.answer().check(&server, QUERY, &["k", "n", "total"])
}

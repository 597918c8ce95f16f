//! Rates of ingest. Each runs from the first request until the last row of a drain is out.

use serde_json::{Value, json};

use super::QUERY;
use crate::Result;
use crate::harness::http::Request;
use crate::harness::load::{BATCH, CONNECTIONS, Pool};
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::Usage;
use crate::options::Options;
use crate::workload::clicks::{Click, Clicks, STREAM};
use crate::workload::question::{Filter, Key, Question};

const HALF: Target = Target::AtLeast(0.5);

/// One load on a fresh server.
struct Trial {
    clicks: Clicks,
    connections: u64,
    settings: Value,
    /// The model of each query, and its spec.
    queries: Vec<(Question, Value)>,
}

struct Outcome {
    rate: f64,
    peak_megabytes: f64,
}

impl Trial {
    fn new(clicks: Clicks, questions: &[Question]) -> Self {
        Self {
            clicks,
            connections: CONNECTIONS,
            settings: clicks.stream_settings(),
            queries: questions.iter().map(|question| (*question, question.spec())).collect(),
        }
    }

    fn run(&self, options: &Options, what: &str, requests: &[Request]) -> Result<Outcome> {
        let server = Server::start(options)?;
        server.create_stream(STREAM, &self.settings)?;
        let names: Vec<_> = (0..self.queries.len()).map(|number| format!("q{number}")).collect();
        for (name, (_, spec)) in names.iter().zip(&self.queries) {
            server.register(name, spec)?;
        }
        let mut pool = Pool::open(server.port, self.connections)?;
        let usage = Usage::of(&server, || {
            pool.send(requests)?;
            names.iter().try_for_each(|name| server.drain(name))
        })?;
        let rate = report::rate(what, self.clicks.count, &usage, Target::None);
        let mut rows = 0;
        for (name, (question, _)) in names.iter().zip(&self.queries) {
            rows += question.check(&server, name, self.clicks.all())?;
        }
        let megabytes = requests.iter().map(Vec::len).sum::<usize>() as f64 / 1e6;
        report::note(format_args!("{:.0} MB/s in, {rows} rows out", megabytes / usage.seconds));
        Ok(Outcome { rate, peak_megabytes: usage.peak_megabytes })
    }
}

pub fn single_posts(options: &Options) -> Result {
    let clicks = Clicks { is_partitioned: false, ..Clicks::new(options.scaled(200_000)) };
    let requests: Vec<_> = clicks.requests(1, Click::plain).collect();
    let trial = Trial { connections: 64, ..Trial::new(clicks, &[Question::USUAL]) };
    report::ratio(options, "against bare axum", Target::AtLeast(0.7), || {
        let server = Server::start_bare(options)?;
        let mut pool = Pool::open(server.port, trial.connections)?;
        let usage = Usage::of(&server, || pool.send(&requests))?;
        let bare = report::rate("a bare axum handler", clicks.count, &usage, Target::None);
        drop(server);
        Ok(trial.run(options, "synced POSTs", &requests)?.rate / bare)
    })
}

pub fn ten_queries(options: &Options) -> Result {
    const TEN: [Question; 10] = [
        Question::USUAL,
        Question::tumbling(Key::Page, 60_000),
        Question::tumbling(Key::Page, 30_000).only(Filter::Ok),
        Question::tumbling(Key::Page, 20_000).only(Filter::AmountOver(50)),
        Question::sliding(Key::Page, 60_000, 20_000),
        Question::tumbling(Key::Country, 1000),
        Question::tumbling(Key::Country, 10_000).only(Filter::Failed),
        Question::sliding(Key::Country, 60_000, 5000),
        Question::sliding(Key::Country, 30_000, 10_000).only(Filter::AmountOver(10)),
        Question::tumbling(Key::User, 60_000).only(Filter::AmountOver(99)),
    ];
    let clicks = Clicks::new(options.scaled(5_000_000));
    let requests = clicks.bulk();
    report::ratio(options, "ten against one", Target::AtLeast(0.6), || {
        let one = Trial::new(clicks, &TEN[..1]).run(options, "one query", &requests)?;
        let ten = Trial::new(clicks, &TEN).run(options, "ten queries", &requests)?;
        Ok(ten.rate / one.rate)
    })
}

pub fn sliding(options: &Options) -> Result {
    // 3,599 seconds of events touch 7,198 of either kind of window.
    let clicks = Clicks {
        pages: options.scaled(30),
        span_ms: 3_599_000,
        disorder_ms: 0,
        ..Clicks::new(options.scaled(5_000_000))
    };
    let requests = clicks.bulk();
    let run = |what, question| Trial::new(clicks, &[question]).run(options, what, &requests);
    let tumbling = run("tumbling, 500 ms", Question::tumbling(Key::Page, 500))?;
    let sliding = run("1 h sliding by 1 s", Question::sliding(Key::Page, 3_600_000, 1000))?;
    report::figure("sliding against tumbling", sliding.rate / tumbling.rate, "times", HALF);
    Ok(())
}

pub fn partitions(options: &Options) -> Result {
    let run = |users| {
        let count = options.scaled(5_000_000);
        let clicks = Clicks { users, is_partitioned: false, ..Clicks::new(count) };
        let mut trial = Trial::new(clicks, &[Question::USUAL]);
        trial.settings["partition_field"] = json!("user");
        trial.queries[0].1["watermark"]["idle_timeout"] = json!("1s");
        trial.run(options, &format!("{} partitions, mixed", users.min(count)), &clicks.bulk())
    };
    let (few, many) = (run(4)?, run(50_000)?);
    report::figure("many against few", many.rate / few.rate, "times", HALF);
    Ok(())
}

pub fn key_watermarks(options: &Options) -> Result {
    let users = options.scaled(1_000_000);
    let clicks = Clicks { users, ..Clicks::new(options.scaled(5_000_000)) };
    let (requests, question) = (clicks.bulk(), Question::tumbling(Key::User, 60_000));
    let mut trial = Trial::new(clicks, &[question]);
    let one = trial.run(options, &format!("{users} keys, one watermark"), &requests)?;
    trial.queries[0].1["watermark"]["scope"] = json!("key");
    let each = trial.run(options, "a watermark for each", &requests)?;
    report::figure("each against one", each.rate / one.rate, "times", HALF);
    trial.queries[0].1["watermark"]["idle_timeout"] = json!("10m");
    let timed = trial.run(options, "with an idle timeout for each", &requests)?;
    report::figure("that against one", timed.rate / one.rate, "times", HALF);
    Ok(())
}

pub fn ten_times(options: &Options) -> Result {
    let run = |what, count| {
        let clicks = Clicks::new(options.scaled(count));
        Trial::new(clicks, &[Question::USUAL]).run(options, what, &clicks.bulk())
    };
    let (short, long) = (run("a short run", 2_000_000)?, run("ten times as long", 20_000_000)?);
    report::figure(
        "rate against the short run",
        long.rate / short.rate,
        "times",
        Target::AtLeast(0.85),
    );
    let growth = long.peak_megabytes / short.peak_megabytes;
    report::figure("peak RSS against the short run", growth, "times", Target::AtMost(1.15));
    Ok(())
}

pub fn varied(options: &Options) -> Result {
    let clicks = Clicks::new(options.scaled(3_000_000));
    let [plain, mut varied] = [(); 2].map(|()| Trial::new(clicks, &[Question::USUAL]));
    varied.queries[0].1["select"] = json!({
        "n": "count(*)", "total": "sum(`order`.amount)", "peak": "max(`order`.amount)",
    });
    let plain_requests = clicks.bulk();
    let varied_requests: Vec<_> = clicks.requests(BATCH, Click::varied).collect();
    report::ratio(options, "varied against plain", Target::AtLeast(0.65), || {
        let plain = plain.run(options, "plain events", &plain_requests)?;
        Ok(varied.run(options, "varied events", &varied_requests)?.rate / plain.rate)
    })
}

/// The amounts are whole cents already, so the usual model checks the answer.
pub fn javascript(options: &Options) -> Result {
    let clicks = Clicks::new(options.scaled(5_000_000));
    let (server, requests) = (Server::start(options)?, clicks.bulk());
    let function = json!({
        "parameters": [{"name": "amount"}], "code": "return Math.round(amount * 100) / 100",
    });
    server.call("PUT", "/v1/functions/rounded", Some(&function))?;
    server.create_stream(STREAM, &clicks.stream_settings())?;
    let mut spec = Question::USUAL.spec();
    spec["select"]["total"] = json!("sum(rounded(amount))");
    server.register(QUERY, &spec)?;
    let mut pool = Pool::open(server.port, CONNECTIONS)?;
    let usage = Usage::of(&server, || {
        pool.send(&requests)?;
        server.drain(QUERY)
    })?;
    report::rate("through HTTP", clicks.count, &usage, Target::AtLeast(500_000.0));
    Question::USUAL.check(&server, QUERY, clicks.all()).map(drop)
}

pub fn catch_up(options: &Options) -> Result {
    let clicks = Clicks::new(options.scaled(10_000_000));
    let server = Server::start(options)?;
    server.create_stream(STREAM, &clicks.stream_settings())?;
    Pool::open(server.port, CONNECTIONS)?.send(clicks.requests(BATCH, Click::plain))?;
    let usage = Usage::of(&server, || {
        server.register(QUERY, &Question::USUAL.spec())?;
        server.drain(QUERY)
    })?;
    report::rate("from a log in the page cache", clicks.count, &usage, Target::AtLeast(4e6));
    Question::USUAL.check(&server, QUERY, clicks.all()).map(drop)
}

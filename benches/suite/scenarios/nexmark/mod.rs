//! Queries in the shapes of Nexmark's q0 to q22. Each gets only the streams that it reads, so every
//! event in a rate is one that the query worked on.
//!
//! Requests can overtake one another, so no answer here rests on the order in which they arrive.

pub mod joins;
pub mod rival;
pub mod rows;
pub mod totals;
pub mod windows;

use serde_json::json;

use super::QUERY;
use crate::Result;
use crate::harness::answer::Answer;
use crate::harness::http::Request;
use crate::harness::load::{CONNECTIONS, Pool};
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::Usage;
use crate::options::Options;
use crate::workload::nexmark;

const EVENTS: u64 = 2_000_000;

struct Case {
    sql: &'static str,
    /// Those that the model gives.
    columns: &'static [&'static str],
    requests: fn(u64) -> Vec<Request>,
    model: fn(u64, &mut Answer),
}

/// Where the clock stops.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    CaughtUp,
    Drained,
    InFiles,
}

impl Case {
    /// For a query with no window, whose rows are all out once it has caught up.
    fn run(&self, options: &Options) -> Result {
        self.run_on(&Server::start(options)?, options, Ending::CaughtUp)
    }

    fn run_and_drain(&self, options: &Options) -> Result {
        self.run_on(&Server::start(options)?, options, Ending::Drained)
    }

    fn run_on(&self, server: &Server, options: &Options, ending: Ending) -> Result {
        let events = self.measure(server, options, ending)?;
        let mut answer = Answer::default();
        (self.model)(events, &mut answer);
        report::note(format_args!("{} rows in the answer", answer.rows));
        answer.check(server, QUERY, self.columns)
    }

    /// Gives the number of events.
    fn measure(&self, server: &Server, options: &Options, ending: Ending) -> Result<u64> {
        let events = options.scaled(EVENTS);
        let requests = (self.requests)(events);
        let ours = || -> Result<f64> {
            let view = format!("CREATE VIEW IF NOT EXISTS {QUERY} AS {}", self.sql);
            execute(server, &format!("{} {view}", nexmark::TABLES))?;
            let mut pool = Pool::open(server.port, CONNECTIONS)?;
            let usage = Usage::of(server, || {
                pool.send(&requests)?;
                match ending {
                    Ending::CaughtUp => server.catch_up(QUERY).map(drop),
                    Ending::Drained => server.drain(QUERY),
                    Ending::InFiles => rows::wait_for_sink(server),
                }
            })?;
            Ok(report::rate("through HTTP", events, &usage, Target::AtLeast(500_000.0)))
        };
        match &options.flink {
            // Flink goes first, while the server has nothing to do in the background.
            Some(flink) => {
                let theirs = flink.rate(options, self, &requests, ending)?;
                flink.note_ratio(ours()? / theirs);
            }
            None => ours().map(drop)?,
        }
        Ok(events)
    }
}

fn execute(server: &Server, script: &str) -> Result {
    server.call("POST", "/v1/sql", Some(&json!({"sql": script}))).map(drop)
}

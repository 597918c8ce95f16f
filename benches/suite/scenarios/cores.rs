//! One heavy query catches up with a stored log, on a server that has two cores and on one that has
//! one. Their feeds must be the same, byte for byte.

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::Result;
use crate::harness::answer::{Answer, Cell, digest};
use crate::harness::load::{BATCH, CONNECTIONS, Pool};
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::Usage;
use crate::options::Options;
use crate::workload::clicks::{COUNTRIES, Click, Clicks, STREAM};
use crate::workload::question::{Key, Question, Sessions};

fn clicks(options: &Options, users: u64) -> Clicks {
    Clicks { users, users_take_turns: false, ..Clicks::new(options.scaled(5_000_000)) }
}

pub fn session(options: &Options) -> Result {
    let (clicks, sessions) = (clicks(options, 100_000), Sessions { gap_ms: 10_000 });
    let (server, query) = compare(options, clicks, &sessions.spec())?;
    sessions.check(&server, &query, clicks.all())
}

pub fn many_keys(options: &Options) -> Result {
    let (clicks, question) = (clicks(options, 1_000_000), Question::tumbling(Key::User, 60_000));
    let (server, query) = compare(options, clicks, &question.spec())?;
    question.check(&server, &query, clicks.all()).map(drop)
}

/// Few groups and few rows, so nearly all the work is in the functions.
pub fn expressions(options: &Options) -> Result {
    const SIZE_MS: i64 = 10_000;
    const PLACE: &str = "LOWER(country) || ':' || REGEXP_EXTRACT(page, '^/p/([0-9])', 1)";
    let mut spec = Question::tumbling(Key::Page, SIZE_MS).spec();
    spec["where"] = json!("NOT REGEXP(`user`, '^u[0-9]*7$')");
    spec["group_by"] = json!([PLACE]);
    spec["select"] = json!({
        "seconds": "sum(CAST(DATE_FORMAT(ts, 'ss') AS BIGINT))",
        "pages": "sum(CAST(SPLIT_INDEX(page, '/', 2) AS BIGINT))",
    });
    let clicks = clicks(options, 100_000);
    let (server, query) = compare(options, clicks, &spec)?;

    let mut groups = HashMap::<_, (u64, u64)>::default();
    for Click { time, page, country, .. } in clicks.all().filter(|click| click.user % 10 != 7) {
        let first_digit = page / 10u64.pow(page.max(1).ilog10());
        let sums = groups.entry((time - time % SIZE_MS, country, first_digit)).or_default();
        *sums = (sums.0 + (time / 1000 % 60) as u64, sums.1 + page);
    }
    let mut answer = Answer::default();
    for ((start, country, digit), (seconds, pages)) in groups {
        let place = format!("{}:{digit}", COUNTRIES[country as usize].to_lowercase());
        let row = [Cell::Text(&place), Cell::whole(seconds), Cell::whole(pages)];
        answer.add(Some((start, start + SIZE_MS)), &row);
    }
    answer.check(&server, &query, &[PLACE, "seconds", "pages"])
}

/// Prints the ratio. Gives the server and the name of the last query, drained, for checking.
fn compare(options: &Options, clicks: Clicks, spec: &Value) -> Result<(Server, String)> {
    let mut server = Server::start(options)?;
    server.create_stream(STREAM, &clicks.stream_settings())?;
    Pool::open(server.port, CONNECTIONS)?.send(clicks.requests(BATCH, Click::plain))?;
    let (mut query, mut feeds) = (String::new(), Vec::new());
    let mut rate_on = |cores, what| -> Result<f64> {
        if !feeds.is_empty() {
            server.call("DELETE", &format!("/v1/queries/{query}"), None)?;
        }
        server.restart_on_cores(cores)?;
        query = format!("q{}", feeds.len());
        let usage = Usage::of(&server, || {
            server.register(&query, spec)?;
            server.catch_up(&query).map(drop)
        })?;
        feeds.push(digest(&server, &query)?);
        Ok(report::rate(what, clicks.count, &usage, Target::None))
    };
    report::ratio(options, "2 cores against 1", Target::AtLeast(1.7), || {
        let one = rate_on(1, "on 1 core")?;
        Ok(rate_on(2, "on 2 cores")? / one)
    })?;
    if feeds.iter().any(|feed| *feed != feeds[0]) {
        return Err(format!("the feeds differ; their rows and hashes are {feeds:?}").into());
    }
    report::note(format_args!("each feed has the same {} rows", feeds[0].0));
    server.drain(&query)?;
    Ok((server, query))
}

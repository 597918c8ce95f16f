//! An updating top-10 over many keys, one event to a request, and the same query with no ranking.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::json;

use super::QUERY;
use crate::Result;
use crate::harness::http::{Request, append};
use crate::harness::load::{BATCH, CONNECTIONS, Pool};
use crate::harness::report::{self, Target};
use crate::harness::server::Server;
use crate::harness::usage::Usage;
use crate::options::Options;
use crate::workload::{EPOCH, batches, draw};

const STREAM: &str = "scores";
const LIMIT: usize = 10;
/// One event in ten goes to one of so many players, so that the top keeps changing.
const FAVOURITES: u64 = 100;

pub fn run(options: &Options) -> Result {
    let (players, events) = (options.scaled(1_000_000), options.scaled(200_000));
    let among = |index| if index % 10 == 0 { FAVOURITES.min(players) } else { players };
    let scorers = Vec::from_iter((0..events).map(|index| draw(index, 0, among(index))));
    let plain = trial(options, players, &scorers, None)?;
    let ranked = trial(options, players, &scorers, Some(LIMIT))?;
    report::figure("top-10 against no ranking", ranked / plain, "times", Target::AtLeast(0.5));
    Ok(())
}

fn request(players: impl Iterator<Item = u64>) -> Request {
    let lines = players.map(|player| format!("{{\"player\":{player},\"ts\":{EPOCH}}}\n"));
    append(STREAM, None, String::from_iter(lines).as_bytes())
}

fn trial(options: &Options, players: u64, scorers: &[u64], limit: Option<usize>) -> Result<f64> {
    let mut spec = json!({
        "from": STREAM, "group_by": ["player"], "select": {"n": "count(*)"}, "output": "update",
    });
    if limit.is_some() {
        (spec["order_by"], spec["limit"]) = (json!(["n desc"]), json!(limit));
    }
    let server = Server::start(options)?;
    server.create_stream(STREAM, &json!({}))?;
    server.register(QUERY, &spec)?;
    let send = |connections, requests: Vec<Request>| {
        let mut pool = Pool::open(server.port, connections)?;
        Usage::of(&server, || pool.send(&requests).and_then(|()| server.catch_up(QUERY).map(drop)))
    };
    let what = if limit.is_some() { "top-10" } else { "no ranking" };
    let loading = send(CONNECTIONS, batches(players, BATCH).map(request).collect())?;
    report::rate(&format!("{what}, each key once in bulk"), players, &loading, Target::None);
    let usage = send(64, scorers.iter().map(|player| request([*player].into_iter())).collect())?;
    let rate = report::rate(what, scorers.len() as u64, &usage, Target::None);

    let mut scores = Vec::from_iter((0..players).map(|player| (player, 1)));
    scorers.iter().for_each(|player| scores[*player as usize].1 += 1);
    scores.sort_unstable_by_key(|(player, score)| (Reverse(*score), *player));
    scores.truncate(limit.unwrap_or(usize::MAX));
    if consumers_table(&server)? != BTreeMap::from_iter(scores) {
        return Err(format!("wrong answer from the query with {what}").into());
    }
    Ok(rate)
}

/// The scores that a consumer holds after all the results.
fn consumers_table(server: &Server) -> Result<BTreeMap<u64, u64>> {
    let (mut table, mut seen) = (BTreeMap::new(), 0);
    loop {
        let page = server.get(&format!("/v1/queries/{QUERY}/results?after={seen}&limit=10000"))?;
        let results = page["results"].as_array().ok_or("a page has no `results`")?;
        if results.is_empty() {
            return Ok(table);
        }
        for result in results {
            let player = result["key"]["player"].as_u64().ok_or("a result has no player")?;
            match result["row"]["n"].as_u64().filter(|_| result["kind"] != "retract") {
                Some(score) => table.insert(player, score),
                None => table.remove(&player),
            };
        }
        seen += results.len();
    }
}

//! The queries that take each bid by itself.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use super::{Case, Ending, QUERY, execute};
use crate::Result;
use crate::harness::answer::{Answer, Cell};
use crate::harness::server::Server;
use crate::options::Options;
use crate::workload::nexmark::{self, Bid, bids};

pub fn pass_through(options: &Options) -> Result {
    let sql = "SELECT auction, bidder, price, ts, channel FROM bid";
    let model = |events, answer: &mut Answer| {
        for bid in (0..events).map(Bid::at) {
            answer.add(None, &[bid.auction, bid.bidder, bid.price].map(Cell::whole));
        }
    };
    Case { sql, columns: &["auction", "bidder", "price"], requests: bids, model }.run(options)
}

pub fn converted(options: &Options) -> Result {
    let sql = "SELECT auction, bidder, 0.91 * price AS euros, ts, channel FROM bid";
    let model = |events, answer: &mut Answer| {
        for bid in (0..events).map(Bid::at) {
            answer.add(None, &[Cell::whole(bid.auction), Cell::Hundredths(91 * bid.price)]);
        }
    };
    Case { sql, columns: &["auction", "euros"], requests: bids, model }.run(options)
}

pub fn selected(options: &Options) -> Result {
    let sql = "SELECT auction, price FROM bid WHERE MOD(auction, 127) = 0";
    let model = |events, answer: &mut Answer| {
        for bid in (0..events).map(Bid::at).filter(|bid| bid.auction % 127 == 0) {
            answer.add(None, &[bid.auction, bid.price].map(Cell::whole));
        }
    };
    Case { sql, columns: &["auction", "price"], requests: bids, model }.run(options)
}

/// It is timed until the last row is in a file.
pub fn logged(options: &Options) -> Result {
    let sql = "
        SELECT auction, bidder, price, ts, channel,
            DATE_FORMAT(ts, 'yyyy-MM-dd') AS on_day, DATE_FORMAT(ts, 'HH:mm') AS at_minute
        FROM bid";
    let model = |events, answer: &mut Answer| {
        for bid in (0..events).map(Bid::at) {
            let (day, minute) = (Cell::Text(nexmark::DAY), nexmark::minute(bid.time));
            answer.add(None, &[Cell::whole(bid.price), day, Cell::Text(&minute)]);
        }
    };
    let root = TempDir::with_prefix_in("tidegate-bench-", &options.scratch)?;
    let root_path = root.path().to_str().ok_or("the scratch folder's name is not UTF-8")?;
    let server = Server::start_with(options, &["--connector-root", root_path])?;
    execute(&server, &format!("{} CREATE VIEW {QUERY} AS {sql}", nexmark::TABLES))?;
    let sink = json!({"type": "folder", "from": format!("queries.{QUERY}"), "path": "out",
                      "format": "bare", "trigger_interval": "100ms"});
    server.call("PUT", "/v1/sinks/log", Some(&sink))?;
    let case = Case { sql, columns: &["price", "on_day", "at_minute"], requests: bids, model };
    case.run_on(&server, options, Ending::InFiles)?;
    let mut lines = 0;
    for file in fs::read_dir(root.path().join("out"))? {
        lines += fs::read_to_string(file?.path())?.lines().count() as u64;
    }
    let is_whole = server.catch_up(QUERY)?["last_seq"] == lines;
    if is_whole { Ok(()) } else { Err(format!("the files have only {lines} rows").into()) }
}

pub(super) fn wait_for_sink(server: &Server) -> Result {
    let query = server.catch_up(QUERY)?;
    loop {
        let sink = server.get("/v1/sinks/log")?;
        if sink["cursor"] == query["last_seq"] {
            return Ok(());
        } else if sink["state"] != "running" {
            return Err(format!("the sink is in trouble: {sink}").into());
        }
        sleep(Duration::from_millis(10));
    }
}

/// Flink has no JavaScript, so beside it both sides count the letter in SQL.
pub fn calculated(options: &Options) -> Result {
    macro_rules! counting_by {
        ($count:literal) => {
            concat!(
                "SELECT auction, bidder, 0.91 * price AS euros, ts, channel,
                    CASE WHEN SECOND(ts) >= 20 AND SECOND(ts) < 40 THEN 'middle'
                         WHEN SECOND(ts) < 5 OR SECOND(ts) >= 55 THEN 'edge'
                         ELSE 'other' END AS part, ",
                $count,
                " AS letters
                FROM bid
                WHERE 0.91 * price > 2000000 AND 0.91 * price < 50000000"
            )
        };
    }
    let sql = match options.flink {
        Some(_) => counting_by!("CHAR_LENGTH(channel) - CHAR_LENGTH(REPLACE(channel, 'r', ''))"),
        None => counting_by!("count_char(channel, 'r')"),
    };
    let model = |events, answer: &mut Answer| {
        for bid in (0..events).map(Bid::at) {
            let part = match bid.time / 1000 % 60 {
                20..40 => "middle",
                ..5 | 55.. => "edge",
                _ => "other",
            };
            let letters = Cell::whole(bid.channel.matches('r').count() as u64);
            if (200_000_001..5_000_000_000).contains(&(91 * bid.price)) {
                answer.add(None, &[Cell::Hundredths(91 * bid.price), Cell::Text(part), letters]);
            }
        }
    };
    let server = Server::start(options)?;
    execute(
        &server,
        "CREATE FUNCTION count_char(text STRING, letter STRING) RETURNS INT LANGUAGE JAVASCRIPT AS $$
            let count = 0;
            for (let at = 0; at < text.length; at++) if (text[at] === letter) count++;
            return count;
        $$",
    )?;
    let case = Case { sql, columns: &["euros", "part", "letters"], requests: bids, model };
    case.run_on(&server, options, Ending::CaughtUp)
}

pub fn referrers(options: &Options) -> Result {
    let sql = "
        SELECT auction, bidder, price, channel,
            CASE WHEN LOWER(channel) = 'web' THEN 'w'
                 WHEN LOWER(channel) = 'ios' THEN 'i'
                 WHEN LOWER(channel) = 'android' THEN 'a'
                 ELSE REGEXP_EXTRACT(url, '([?&])ref=([^&]*)', 2) END AS referrer
        FROM bid
        WHERE REGEXP_EXTRACT(url, '([?&])ref=([^&]*)', 2) IS NOT NULL
            OR LOWER(channel) IN ('web', 'ios', 'android')";
    let model = |events, answer: &mut Answer| {
        for bid in (0..events).map(Bid::at) {
            let own = (bid.channel != "partner").then(|| bid.channel[..1].to_owned());
            if let Some(referrer) = own.or(bid.referrer.map(|number| number.to_string())) {
                answer.add(None, &[Cell::whole(bid.price), Cell::Text(&referrer)]);
            }
        }
    };
    Case { sql, columns: &["price", "referrer"], requests: bids, model }.run(options)
}

pub fn url_parts(options: &Options) -> Result {
    let sql = "
        SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 2) AS host,
            SPLIT_INDEX(url, '/', 3) AS section, SPLIT_INDEX(url, '/', 4) AS page
        FROM bid";
    let model = |events, answer: &mut Answer| {
        for bid in (0..events).map(Bid::at) {
            answer.add(None, &["example.com", "item", &bid.page()].map(Cell::Text));
        }
    };
    Case { sql, columns: &["host", "section", "page"], requests: bids, model }.run(options)
}

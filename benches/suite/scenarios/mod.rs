//! The scenarios, in the order that they run.

mod cores;
mod folder;
mod idle;
mod keys;
mod latency;
mod leaderboard;
mod many_groups;
pub mod nexmark;
mod readers;
mod rows;
mod startup;
mod throughput;

use crate::Result;
use crate::options::Options;

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub run: fn(&Options) -> Result,
    /// Whether `--quick` leaves it out.
    pub is_long: bool,
}

const fn scenario(
    name: &'static str,
    run: fn(&Options) -> Result,
    about: &'static str,
) -> Scenario {
    Scenario { name, about, run, is_long: false }
}

const fn long(name: &'static str, run: fn(&Options) -> Result, about: &'static str) -> Scenario {
    Scenario { is_long: true, ..scenario(name, run, about) }
}

pub const ALL: &[Scenario] = &[
    scenario("empty", startup::empty, "a server with no data starts"),
    scenario("single-posts", throughput::single_posts, "one event to a request, and bare axum"),
    scenario("leaderboard", leaderboard::run, "an updating top-10 of 1M keys, and no ranking"),
    scenario("latency-steady", latency::steady, "from a POST to its SSE row, at 100,000 events/s"),
    scenario("latency-checkpoint", latency::checkpoint, "the same, in a query with 1M groups"),
    scenario("ten-queries", throughput::ten_queries, "ten different queries on a stream, and one"),
    scenario("sliding", throughput::sliding, "1 h sliding by 1 s, and tumbling with as many rows"),
    scenario("partitions", throughput::partitions, "50,000 partitions with an idle timeout, and 4"),
    scenario(
        "key-watermarks",
        throughput::key_watermarks,
        "one for each of 1M keys, and one for all",
    ),
    scenario("readers", readers::run, "1,000 SSE readers, one stalled, at 100 rows a second"),
    scenario("catch-up", throughput::catch_up, "a new query reads the stored log"),
    scenario("cores-session", cores::session, "sessions catch up on 2 cores, and on 1"),
    scenario("cores-many-keys", cores::many_keys, "the same for windows of 1M keys"),
    scenario("cores-expressions", cores::expressions, "the same for costly expressions"),
    scenario("ten-times", throughput::ten_times, "ten times the events"),
    scenario("varied", throughput::varied, "shuffled fields, ISO times, nesting and escapes"),
    scenario("javascript", throughput::javascript, "a simple JavaScript function for each event"),
    scenario("folder", folder::run, "a folder source reads NDJSON files"),
    scenario("nexmark-q0", nexmark::rows::pass_through, "every bid as it is"),
    scenario("nexmark-q1", nexmark::rows::converted, "prices in another currency"),
    scenario("nexmark-q2", nexmark::rows::selected, "the bids of a few auctions"),
    scenario("nexmark-q3", nexmark::joins::local_items, "local items"),
    scenario("nexmark-q4", nexmark::joins::category_prices, "each category's mean winning bid"),
    scenario("nexmark-q5", nexmark::windows::hot_items, "hot items"),
    scenario(
        "nexmark-q6",
        nexmark::joins::seller_prices,
        "the mean of each seller's last ten sales",
    ),
    scenario("nexmark-q7", nexmark::windows::highest_bid, "the highest bid"),
    scenario("nexmark-q8", nexmark::windows::new_sellers, "new users' auctions"),
    scenario("nexmark-q9", nexmark::joins::winning_bids, "winning bids"),
    scenario("nexmark-q10", nexmark::rows::logged, "every bid, written to files"),
    scenario("nexmark-q11", nexmark::windows::sessions, "bids in each user's session"),
    scenario("nexmark-q12", nexmark::windows::by_arrival, "each user's bids by time of arrival"),
    scenario("nexmark-q13", nexmark::joins::labelled, "a lookup for each bid"),
    scenario("nexmark-q14", nexmark::rows::calculated, "calculations, and a user's function"),
    scenario("nexmark-q15", nexmark::totals::by_day, "distinct bidders and auctions by day"),
    scenario("nexmark-q16", nexmark::totals::by_channel, "the same by channel"),
    scenario("nexmark-q17", nexmark::totals::by_auction, "each auction's prices"),
    scenario("nexmark-q18", nexmark::totals::last_bids, "each bidder's last bid on each auction"),
    scenario("nexmark-q19", nexmark::totals::top_bids, "each auction's top ten bids"),
    scenario("nexmark-q20", nexmark::joins::bids_in_full, "bids with their auctions"),
    scenario("nexmark-q21", nexmark::rows::referrers, "a regular expression on each URL"),
    scenario("nexmark-q22", nexmark::rows::url_parts, "the parts of each URL"),
    scenario("idle", idle::idle, "1,000 queries with timers, and no events"),
    scenario("clock-jump", idle::clock_jump, "the clock of those queries jumps a year"),
    long("rows-lookups", rows::lookups, "one key's rows out of 50M, at 500,000 events/s"),
    long(
        "rows-upkeep",
        rows::upkeep,
        "the peer workloads with an index of their rows, and with none",
    ),
    long("restart", startup::restart, "kill -9 with 1M open groups and 10 GB of events"),
    long("many-groups", many_groups::run, "50M open groups in 1 GiB, and kill -9"),
    long("keyed-posts", keys::run, "single POSTs with idempotency keys, past 20M of them"),
];

/// The name of the query, where there is just one.
const QUERY: &str = "q";

//! The queries that join with no bound in time, or look a row up.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Case, Ending, execute};
use crate::Result;
use crate::harness::answer::{Answer, Cell};
use crate::harness::load::Pool;
use crate::harness::server::Server;
use crate::options::Options;
use crate::workload::nexmark::{self, Auction, Bid, LABELS, Listing, trades};

pub fn local_items(options: &Options) -> Result {
    let sql = "
        SELECT p.name, p.city, p.state, a.id
        FROM auction a JOIN person p ON a.seller = p.id
        WHERE a.category = 2 AND (p.state = 'OR' OR p.state = 'WA' OR p.state = 'NV')";
    let model = |events, answer: &mut Answer| {
        for index in 0..events {
            if let Listing::Auction { seller } = Listing::at(index)
                && nexmark::category(index) == 2
                && ["OR", "WA", "NV"].contains(&nexmark::state(seller))
            {
                answer.add(None, &[Cell::Text(&nexmark::name(seller)), Cell::whole(index)]);
            }
        }
    };
    Case { sql, columns: &["name", "id"], requests: nexmark::listings, model }.run(options)
}

/// Each auction that had a bid while it was open, with the highest.
fn sales(events: u64) -> impl Iterator<Item = (Auction, u64)> {
    let mut highest = BTreeMap::<u64, u64>::new();
    for (bid, auction) in nexmark::bids_with_auctions(events) {
        if (auction.time..=auction.expires).contains(&bid.time) {
            let price = highest.entry(auction.id).or_default();
            *price = bid.price.max(*price);
        }
    }
    highest.into_iter().map(|(id, price)| (Auction::at(id), price))
}

fn add_means(prices: HashMap<u64, Vec<u64>>, answer: &mut Answer) {
    for (key, prices) in prices {
        answer.add(None, &[Cell::whole(key), Cell::mean(prices.iter().sum(), prices.len() as u64)]);
    }
}

pub fn category_prices(options: &Options) -> Result {
    let sql = "
        SELECT category, AVG(highest) AS mean
        FROM (SELECT a.category, MAX(b.price) AS highest
              FROM auction a, bid b
              WHERE a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires
              GROUP BY a.id, a.category)
        GROUP BY category";
    let model = |events, answer: &mut Answer| {
        let mut prices = HashMap::<_, Vec<_>>::default();
        sales(events).for_each(|(it, price)| prices.entry(it.category).or_default().push(price));
        add_means(prices, answer);
    };
    Case { sql, columns: &["category", "mean"], requests: trades, model }.run(options)
}

/// Nexmark's own takes the last ten with `OVER`, which reads no rows that change, in Flink as here.
pub fn seller_prices(options: &Options) -> Result {
    let sql = "
        WITH sales AS (
            SELECT a.id, a.seller, a.ts, b.price
            FROM auction a, bid b
            WHERE a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires
            QUALIFY ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC) = 1)
        SELECT seller, AVG(price) AS mean
        FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY seller ORDER BY ts DESC, id DESC) AS age
              FROM sales)
        WHERE age <= 10
        GROUP BY seller";
    let model = |events, answer: &mut Answer| {
        let mut prices = HashMap::<_, Vec<_>>::default();
        sales(events).for_each(|(it, price)| prices.entry(it.seller).or_default().push(price));
        prices.values_mut().for_each(|all| drop(all.drain(..all.len().saturating_sub(10))));
        add_means(prices, answer);
    };
    Case { sql, columns: &["seller", "mean"], requests: trades, model }.run(options)
}

pub fn winning_bids(options: &Options) -> Result {
    let sql = "
        SELECT id, item, reserve, seller, category, ts, expires, bidder, price, bid_at
        FROM (SELECT a.*, b.bidder, b.price, b.ts AS bid_at,
                  ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.ts) AS place
              FROM auction a, bid b
              WHERE a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires)
        WHERE place <= 1";
    let model = |events, answer: &mut Answer| {
        for (auction, price) in sales(events) {
            answer.add(None, &[auction.id, auction.seller, price].map(Cell::whole));
        }
    };
    Case { sql, columns: &["id", "seller", "price"], requests: trades, model }.run(options)
}

pub fn labelled(options: &Options) -> Result {
    let sql = "
        SELECT b.auction, b.bidder, b.price, b.ts, l.label
        FROM (SELECT *, PROCTIME() AS seen FROM bid) b
        JOIN labels FOR SYSTEM_TIME AS OF b.seen AS l ON MOD(b.auction, 10000) = l.id";
    let model = |events, answer: &mut Answer| {
        for bid in (0..events).map(Bid::at) {
            let label = format!("Label {}", bid.auction % LABELS);
            answer.add(None, &[Cell::whole(bid.price), Cell::Text(&label)]);
        }
    };
    let server = Server::start(options)?;
    execute(
        &server,
        "CREATE TABLE labels (id BIGINT, label STRING, PRIMARY KEY (id) NOT ENFORCED)",
    )?;
    Pool::open(server.port, 1)?.send([nexmark::labels()])?;
    let case = Case { sql, columns: &["price", "label"], requests: nexmark::bids, model };
    case.run_on(&server, options, Ending::CaughtUp)
}

pub fn bids_in_full(options: &Options) -> Result {
    let sql = "
        SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.ts,
            a.item, a.reserve, a.ts AS opened, a.expires, a.seller, a.category
        FROM bid b JOIN auction a ON b.auction = a.id
        WHERE a.category = 2";
    let model = |events, answer: &mut Answer| {
        for (bid, auction) in nexmark::bids_with_auctions(events).filter(|it| it.1.category == 2) {
            answer.add(None, &[auction.id, bid.price, auction.seller].map(Cell::whole));
        }
    };
    Case { sql, columns: &["auction", "price", "seller"], requests: trades, model }.run(options)
}

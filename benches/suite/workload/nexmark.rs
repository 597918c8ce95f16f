//! An auction site after Nexmark: a person for every 3 auctions and 46 bids, a few of each hot,
//! and 10,000 events to a second. The events carry no padding.

use super::{EPOCH, batches, draw};
use crate::harness::http::{Request, append};
use crate::harness::load::BATCH;

pub const TABLES: &str = "
    CREATE TABLE person (id BIGINT, name STRING, email STRING, city STRING, state STRING,
        ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND);
    CREATE TABLE auction (id BIGINT, item STRING, reserve BIGINT, seller BIGINT, category BIGINT,
        ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND);
    CREATE TABLE bid (auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING,
        ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND);";

pub struct Bid {
    pub time: i64,
    pub auction: u64,
    pub bidder: u64,
    pub price: u64,
}

impl Bid {
    pub fn at(index: u64) -> Self {
        let auction = if draw(index, 0, 2) == 0 {
            hot(index * 3 / 46)
        } else {
            (index * 3 / 46).saturating_sub(draw(index, 1, 100))
        };
        let (bidder, price) = (pick_person(index, index / 46), 100 + draw(index, 4, 100_000_000));
        Self { time: time(index), auction, bidder, price }
    }
}

/// One of the two streams that say who joins and who sells.
pub enum Listing {
    Person { id: u64 },
    Auction { seller: u64 },
}

impl Listing {
    pub fn at(index: u64) -> Self {
        match index % 4 {
            0 => Self::Person { id: index / 4 },
            _ => Self::Auction { seller: pick_person(index, index / 4) },
        }
    }
}

pub fn time(index: u64) -> i64 {
    EPOCH + (index / 10) as i64
}

pub fn name(person: u64) -> String {
    format!("Person {}", draw(person, 5, 10_000))
}

/// Three times in four the hot one, else any of the latest thousand.
fn pick_person(index: u64, latest: u64) -> u64 {
    if draw(index, 2, 4) != 0 { hot(latest) } else { latest.saturating_sub(draw(index, 3, 1000)) }
}

fn hot(latest: u64) -> u64 {
    latest / 100 * 100
}

pub fn bids(count: u64) -> Vec<Request> {
    let line = |index| {
        let Bid { time, auction, bidder, price } = Bid::at(index);
        let channel = ["web", "ios", "android", "partner"][draw(index, 6, 4) as usize];
        format!(
            "{{\"auction\":{auction},\"bidder\":{bidder},\"price\":{price},\"channel\":\"{channel}\",\
             \"url\":\"https://example.com/item/{auction}\",\"ts\":{time}}}\n"
        )
    };
    let request = |lines: String| append("bid", None, lines.as_bytes());
    batches(count, BATCH).map(|indexes| request(indexes.map(line).collect())).collect()
}

pub fn listings(count: u64) -> Vec<Request> {
    let mut requests = Vec::new();
    for indexes in batches(count, 2 * BATCH) {
        let (mut people, mut auctions) = (String::new(), String::new());
        for index in indexes {
            let time = time(index);
            match Listing::at(index) {
                Listing::Person { id } => people.push_str(&format!(
                    "{{\"id\":{id},\"name\":\"{}\",\"email\":\"p{id}@example.com\",\
                     \"city\":\"Portland\",\"state\":\"OR\",\"ts\":{time}}}\n",
                    name(id)
                )),
                Listing::Auction { seller } => auctions.push_str(&format!(
                    "{{\"id\":{index},\"item\":\"Item {index}\",\"reserve\":{},\
                     \"seller\":{seller},\"category\":{},\"ts\":{time}}}\n",
                    draw(index, 7, 100_000),
                    draw(index, 8, 5)
                )),
            }
        }
        let streams = [("person", people), ("auction", auctions)];
        let filled = streams.iter().filter(|(_, lines)| !lines.is_empty());
        requests.extend(filled.map(|(stream, lines)| append(stream, None, lines.as_bytes())));
    }
    requests
}

//! An auction site after Nexmark: a person for every 3 auctions and 46 bids, a few of each hot,
//! and 10,000 events to a second. The events carry no padding.

use std::ops::Range;

use super::{EPOCH, batches, draw};
use crate::harness::http::{Request, append};
use crate::harness::load::BATCH;

pub const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS person (id BIGINT, name STRING, email STRING, city STRING,
        state STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND);
    CREATE TABLE IF NOT EXISTS auction (id BIGINT, item STRING, reserve BIGINT, seller BIGINT,
        category BIGINT, expires TIMESTAMP(3),
        ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND);
    CREATE TABLE IF NOT EXISTS bid (auction BIGINT, bidder BIGINT, price BIGINT, channel STRING,
        url STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND);";

/// The same fields for Flink, whose JSON format reads a number as a time only through a computed
/// column: each stream, its fields other than `ts`, and how a query sees those.
pub const FLINK_TABLES: [(&str, &str, &str); 3] = [
    (
        "person",
        "id BIGINT, name STRING, email STRING, city STRING, state STRING",
        "id, name, email, city, state",
    ),
    (
        "auction",
        "id BIGINT, item STRING, reserve BIGINT, seller BIGINT, category BIGINT, expires BIGINT",
        "id, item, reserve, seller, category, TO_TIMESTAMP_LTZ(expires, 3) AS expires",
    ),
    (
        "bid",
        "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING",
        "auction, bidder, price, channel, url",
    ),
];

/// The rows of the table that q13 looks up in.
pub const LABELS: u64 = 10_000;

/// The day of every event.
pub const DAY: &str = "2020-01-01";

#[derive(Clone, Copy)]
pub struct Bid {
    pub time: i64,
    pub auction: u64,
    pub bidder: u64,
    pub price: u64,
    pub channel: &'static str,
    /// Nine in ten bids through a partner have one.
    pub referrer: Option<u64>,
}

impl Bid {
    pub fn at(index: u64) -> Self {
        let auction = if draw(index, 0, 2) == 0 {
            hot(index * 3 / 46)
        } else {
            (index * 3 / 46).saturating_sub(draw(index, 1, 100))
        };
        let (bidder, price) = (pick_person(index, index / 46), 100 + draw(index, 4, 100_000_000));
        let channel = ["web", "ios", "android", "partner"][draw(index, 6, 4) as usize];
        let referrer = Some(draw(index, 9, 1000)).filter(|it| channel == "partner" && *it >= 100);
        Self { time: time(index), auction, bidder, price, channel, referrer }
    }

    /// The last part of its URL.
    pub fn page(&self) -> String {
        match self.referrer {
            Some(referrer) => format!("{}?ref={referrer}", self.auction),
            None => self.auction.to_string(),
        }
    }

    fn line(&self) -> String {
        let (Self { time, auction, bidder, price, channel, .. }, page) = (self, self.page());
        format!(
            "{{\"auction\":{auction},\"bidder\":{bidder},\"price\":{price},\"channel\":\"{channel}\",\
             \"url\":\"https://example.com/item/{page}\",\"ts\":{time}}}\n"
        )
    }
}

pub struct Auction {
    pub id: u64,
    pub seller: u64,
    pub category: u64,
    pub time: i64,
    pub expires: i64,
}

impl Auction {
    /// The one that bids name so. It takes bids for about 150 ms, and may expire before the last.
    pub fn at(id: u64) -> Self {
        Self::new(id, pick_person(id, id / 3), time(id * 46 / 3))
    }

    fn new(id: u64, seller: u64, time: i64) -> Self {
        Self { id, seller, category: category(id), time, expires: time + draw(id, 10, 300) as i64 }
    }

    fn line(&self) -> String {
        let (Self { id, seller, category, time, expires }, reserve) =
            (self, draw(self.id, 7, 100_000));
        format!(
            "{{\"id\":{id},\"item\":\"Item {id}\",\"reserve\":{reserve},\"seller\":{seller},\
             \"category\":{category},\"expires\":{expires},\"ts\":{time}}}\n"
        )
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

/// As `HH:mm`.
pub fn minute(time: i64) -> String {
    let minutes = (time - EPOCH) / 60_000;
    format!("{:02}:{:02}", minutes / 60, minutes % 60)
}

pub fn category(auction: u64) -> u64 {
    draw(auction, 8, 5)
}

pub fn state(person: u64) -> &'static str {
    ["OR", "WA", "NV", "UT", "CO", "NM"][draw(person, 11, 6) as usize]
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

pub fn labels() -> Request {
    let lines = (0..LABELS).map(|id| format!("{{\"id\":{id},\"label\":\"Label {id}\"}}\n"));
    append("labels", None, String::from_iter(lines).as_bytes())
}

pub fn bids(count: u64) -> Vec<Request> {
    batches(count, BATCH).map(request_of_bids).collect()
}

fn request_of_bids(indexes: Range<u64>) -> Request {
    let lines = String::from_iter(indexes.map(|index| Bid::at(index).line()));
    append("bid", None, lines.as_bytes())
}

/// How many of so many trades are auctions, and how many bids.
fn shares(count: u64) -> (u64, u64) {
    (count * 3 / 49, count - count * 3 / 49)
}

/// Auctions and bids. A request of auctions goes ahead of the bids that are made meanwhile.
pub fn trades(count: u64) -> Vec<Request> {
    const BID_REQUESTS: u64 = 4;
    let ((auctions, bids), mut requests, mut opened) = (shares(count), Vec::new(), 0);
    for indexes in batches(bids, BATCH) {
        if indexes.start % (BID_REQUESTS * BATCH) == 0 && opened < auctions {
            let due = auctions.min((indexes.start + BID_REQUESTS * BATCH) * 3 / 46 + 1);
            let ids = std::mem::replace(&mut opened, due)..due;
            let lines = String::from_iter(ids.map(|id| Auction::at(id).line()));
            requests.push(append("auction", None, lines.as_bytes()));
        }
        requests.push(request_of_bids(indexes));
    }
    requests
}

/// Of the [`trades`], each bid whose auction is among them.
pub fn bids_with_auctions(count: u64) -> impl Iterator<Item = (Bid, Auction)> {
    let (auctions, bids) = shares(count);
    let bids = (0..bids).map(Bid::at).filter(move |bid| bid.auction < auctions);
    bids.map(|bid| (bid, Auction::at(bid.auction)))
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
                     \"city\":\"Portland\",\"state\":\"{}\",\"ts\":{time}}}\n",
                    name(id),
                    state(id)
                )),
                Listing::Auction { seller } => {
                    auctions.push_str(&Auction::new(index, seller, time).line());
                }
            }
        }
        let streams = [("person", people), ("auction", auctions)];
        let filled = streams.iter().filter(|(_, lines)| !lines.is_empty());
        requests.extend(filled.map(|(stream, lines)| append(stream, None, lines.as_bytes())));
    }
    requests
}

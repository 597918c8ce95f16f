//! The queries with windows.

use foldhash::{HashMap, HashSet};

use super::{Case, Ending, QUERY};
use crate::Result;
use crate::harness::answer::{Answer, Cell, for_each_result};
use crate::harness::server::Server;
use crate::options::Options;
use crate::workload::nexmark::{self, Bid, Listing};

/// The size of every window here, and the gap of a session.
const SIZE_MS: i64 = 10_000;
const SLIDE_MS: i64 = 2000;

pub fn hot_items(options: &Options) -> Result {
    let sql = "
        WITH counts AS (
            SELECT auction, COUNT(*) AS num, window_start, window_end
            FROM TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
            GROUP BY auction, window_start, window_end)
        SELECT c.auction, c.num
        FROM counts c
        JOIN (SELECT MAX(num) AS most, window_start, window_end
              FROM counts GROUP BY window_start, window_end) m
        ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.num >= m.most";
    let model = |events, answer: &mut Answer| {
        let mut windows = HashMap::<i64, HashMap<u64, u64>>::default();
        for bid in (0..events).map(Bid::at) {
            for back in (0..SIZE_MS).step_by(SLIDE_MS as usize) {
                let counts = windows.entry(bid.time - bid.time % SLIDE_MS - back).or_default();
                *counts.entry(bid.auction).or_default() += 1;
            }
        }
        for (start, counts) in windows {
            let most = counts.values().max();
            for (auction, count) in counts.iter().filter(|(_, count)| Some(*count) == most) {
                let row = [Cell::whole(*auction), Cell::whole(*count)];
                answer.add(Some((start, start + SIZE_MS)), &row);
            }
        }
    };
    Case { sql, columns: &["auction", "num"], requests: nexmark::bids, model }
        .run_and_drain(options)
}

pub fn highest_bid(options: &Options) -> Result {
    let sql = "
        SELECT b.auction, b.price, b.bidder
        FROM bid b
        JOIN (SELECT MAX(price) AS highest, window_end AS closed
              FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(ts), INTERVAL '10' SECOND))
              GROUP BY window_start, window_end) m
        ON b.price = m.highest
        WHERE b.ts BETWEEN m.closed - INTERVAL '10' SECOND AND m.closed";
    let model = |events, answer: &mut Answer| {
        let mut highest = HashMap::<i64, u64>::default();
        for bid in (0..events).map(Bid::at) {
            let price = highest.entry(bid.time - bid.time % SIZE_MS).or_default();
            *price = bid.price.max(*price);
        }
        for bid in (0..events).map(Bid::at) {
            // BETWEEN includes its end, so a bid on an edge meets the window before it too.
            let own = bid.time - bid.time % SIZE_MS;
            let starts =
                [own, own - SIZE_MS].into_iter().filter(|start| bid.time <= start + SIZE_MS);
            for _ in starts.filter(|start| highest.get(start) == Some(&bid.price)) {
                answer.add(None, &[bid.auction, bid.price, bid.bidder].map(Cell::whole));
            }
        }
    };
    let columns = &["auction", "price", "bidder"];
    Case { sql, columns, requests: nexmark::bids, model }.run_and_drain(options)
}

pub fn new_sellers(options: &Options) -> Result {
    let sql = "
        SELECT p.id, p.name, p.window_start
        FROM (SELECT id, name, window_start, window_end
              FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(ts), INTERVAL '10' SECOND))
              GROUP BY id, name, window_start, window_end) p
        JOIN (SELECT seller, window_start, window_end
              FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(ts), INTERVAL '10' SECOND))
              GROUP BY seller, window_start, window_end) a
        ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end";
    let model = |events, answer: &mut Answer| {
        let (mut people, mut sellers) = (HashSet::default(), HashSet::default());
        for index in 0..events {
            let start = nexmark::time(index) / SIZE_MS * SIZE_MS;
            match Listing::at(index) {
                Listing::Person { id } => people.insert((start, id)),
                Listing::Auction { seller } => sellers.insert((start, seller)),
            };
        }
        for &(start, id) in people.intersection(&sellers) {
            let name = nexmark::name(id);
            answer.add(Some((start, start + SIZE_MS)), &[Cell::whole(id), Cell::Text(&name)]);
        }
    };
    Case { sql, columns: &["id", "name"], requests: nexmark::listings, model }
        .run_and_drain(options)
}

pub fn sessions(options: &Options) -> Result {
    let sql = "
        SELECT bidder, COUNT(*) AS bids,
            SESSION_START(ts, INTERVAL '10' SECOND) AS began,
            SESSION_END(ts, INTERVAL '10' SECOND) AS ended
        FROM bid
        GROUP BY bidder, SESSION(ts, INTERVAL '10' SECOND)";
    let model = |events, answer: &mut Answer| {
        let mut bids: Vec<_> = (0..events).map(Bid::at).map(|bid| (bid.bidder, bid.time)).collect();
        bids.sort_unstable();
        for session in bids.chunk_by(|left, right| left.0 == right.0 && right.1 - left.1 <= SIZE_MS)
        {
            let ((bidder, first), (_, last)) = (session[0], session[session.len() - 1]);
            let row = [bidder, session.len() as u64].map(Cell::whole);
            answer.add(Some((first, last + SIZE_MS)), &row);
        }
    };
    Case { sql, columns: &["bidder", "bids"], requests: nexmark::bids, model }
        .run_and_drain(options)
}

/// Which window a bid falls in depends on when it arrives, so only each bidder's total is checked.
/// Flink's answer is not, since it drops the window that is open when its input ends.
pub fn by_arrival(options: &Options) -> Result {
    let sql = "
        WITH arrivals AS (SELECT *, PROCTIME() AS seen FROM bid)
        SELECT bidder, COUNT(*) AS bids, window_start, window_end
        FROM TABLE(TUMBLE(TABLE arrivals, DESCRIPTOR(seen), INTERVAL '10' SECOND))
        GROUP BY bidder, window_start, window_end";
    let server = Server::start(options)?;
    let case = Case { sql, columns: &[], requests: nexmark::bids, model: |_, _| {} };
    let events = case.measure(&server, options, Ending::Drained)?;
    let [mut expected, mut found] = [(); 2].map(|()| HashMap::<u64, u64>::default());
    (0..events).for_each(|index| *expected.entry(Bid::at(index).bidder).or_default() += 1);
    for_each_result(&server, QUERY, |result| {
        let number = |column| result["row"][column].as_u64().ok_or("a result lacks a number");
        *found.entry(number("bidder")?).or_default() += number("bids")?;
        Ok(())
    })?;
    if found == expected { Ok(()) } else { Err("the bidders' totals are wrong".into()) }
}

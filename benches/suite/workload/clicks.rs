//! Page views of about 127 bytes, with seven fields.

use serde_json::{Value, json};

use super::{EPOCH, batches, draw};
use crate::harness::http::{Request, append};
use crate::harness::load::{BATCH, CONNECTIONS};

pub const STREAM: &str = "clicks";
pub const COUNTRIES: [&str; 8] = ["DE", "US", "GB", "FR", "IN", "BR", "JP", "CA"];

#[derive(Clone, Copy)]
pub struct Click {
    pub time: i64,
    pub user: u64,
    pub page: u64,
    pub country: u64,
    pub cents: u64,
    pub ok: bool,
}

#[derive(Clone, Copy)]
pub struct Clicks {
    pub count: u64,
    pub users: u64,
    /// Whether each user has clicked once before any clicks again. If not, they come at random.
    pub users_take_turns: bool,
    pub pages: u64,
    pub start: i64,
    /// The event time that they cover.
    pub span_ms: u64,
    /// How far an event may be behind its place.
    pub disorder_ms: u64,
    /// Whether each connection is a partition.
    pub is_partitioned: bool,
}

impl Clicks {
    /// 10,000 to a second of event time.
    pub fn new(count: u64) -> Self {
        Self {
            count,
            users: 100_000,
            users_take_turns: true,
            pages: 1000,
            start: EPOCH,
            span_ms: count / 10,
            disorder_ms: 2000,
            is_partitioned: true,
        }
    }

    pub fn stream_settings(&self) -> Value {
        let names: Vec<_> = (0..CONNECTIONS).map(|number| format!("p{number}")).collect();
        if self.is_partitioned { json!({"partitions": names}) } else { json!({}) }
    }

    pub fn all(self) -> impl Iterator<Item = Click> {
        (0..self.count).map(move |index| self.at(index))
    }

    fn at(&self, index: u64) -> Click {
        const PRIME: u64 = 2_654_435_761;
        let place = self.start + (index * self.span_ms / self.count) as i64;
        Click {
            time: place - draw(index, 0, self.disorder_ms + 1) as i64,
            user: match self.users_take_turns {
                true => index * PRIME % self.users,
                false => draw(index, 14, self.users),
            },
            page: draw(index, 1, self.pages),
            country: draw(index, 2, COUNTRIES.len() as u64),
            cents: draw(index, 3, 10_000),
            ok: draw(index, 4, 10) != 0,
        }
    }

    /// The requests of a bulk load.
    pub fn bulk(self) -> Vec<Request> {
        self.requests(BATCH, Click::plain).collect()
    }

    pub fn requests(
        self,
        size: u64,
        write: fn(&Click, u64, &mut Vec<u8>),
    ) -> impl Iterator<Item = Request> {
        let mut lines = Vec::new();
        batches(self.count, size).zip(0..).map(move |(indexes, number)| {
            lines.clear();
            indexes.for_each(|index| write(&self.at(index), index, &mut lines));
            append(STREAM, self.is_partitioned.then_some(number % CONNECTIONS), &lines)
        })
    }
}

impl Click {
    /// The same fields in the same order every time. Put together by hand, as `format!` would be
    /// slower than the server.
    pub fn plain(&self, index: u64, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        let mut put = |before: &str, number: u64| {
            out.extend_from_slice(before.as_bytes());
            out.extend_from_slice(digits.format(number).as_bytes());
        };
        put("{\"ts\":", self.time as u64);
        put(",\"user\":\"u", self.user);
        put("\",\"page\":\"/p/", self.page);
        put("\",\"amount\":", self.cents / 100);
        put(if self.cents % 100 < 10 { ".0" } else { "." }, self.cents % 100);
        put(",\"ref\":\"https://example.com/", index % 26);
        put("/", index % 23);
        let ok = if self.ok { "\",\"ok\":true}\n" } else { "\",\"ok\":false}\n" };
        for piece in ["\",\"country\":\"", COUNTRIES[self.country as usize], ok] {
            out.extend_from_slice(piece.as_bytes());
        }
    }

    /// The fields shuffled anew for each event, one of them often missing; an ISO time; the amount
    /// nested; and escapes, also in the page, which is spelled in two ways.
    pub fn varied(&self, index: u64, out: &mut Vec<u8>) {
        let Self { user, page, cents, ok, .. } = self;
        let time = jiff::Timestamp::from_millisecond(self.time).expect("a time in this century");
        let slash = if draw(index, 5, 2) == 0 { "/" } else { r"\/" };
        let (units, cents) = (cents / 100, cents % 100);
        let country = COUNTRIES[self.country as usize];
        let mut fields = vec![
            format!(r#""ts":"{time:.3}""#),
            format!(r#""page":"{slash}p{slash}{page}""#),
            format!(r#""user":{{"id":"u{user}","geo":{{"country":"{country}"}}}}"#),
            format!(r#""order":{{"items":[{},7],"amount":{units}.{cents:02}}}"#, index % 26),
            format!(r#""ok":{ok}"#),
        ];
        if draw(index, 6, 2) == 0 {
            fields.push(format!(r#""title":"Caf\u00e9 \"{}\"\nüber""#, index % 23));
        }
        for last in (1..fields.len()).rev() {
            fields.swap(last, draw(index, 7 + last as u64, last as u64 + 1) as usize);
        }
        out.extend_from_slice(format!("{{{}}}\n", fields.join(",")).as_bytes());
    }
}

//! A windowed count, sum and maximum over clicks: its spec, and the model of its answer.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::clicks::{COUNTRIES, Click, STREAM};
use crate::Result;
use crate::harness::answer::{Answer, Cell};
use crate::harness::server::Server;

#[derive(Clone, Copy)]
pub enum Key {
    Page,
    User,
    Country,
}

#[derive(Clone, Copy)]
pub enum Filter {
    Ok,
    Failed,
    AmountOver(u64),
}

#[derive(Clone, Copy)]
pub struct Question {
    key: Key,
    size_ms: i64,
    /// Divides the size.
    slide_ms: i64,
    filter: Option<Filter>,
}

/// The same totals for each user's session.
pub struct Sessions {
    pub gap_ms: i64,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    count: u64,
    cents: u64,
    peak: u64,
}

impl Question {
    /// The one that rates are measured with, unless a scenario is about another.
    pub const USUAL: Self = Self::tumbling(Key::Page, 10_000);

    pub const fn tumbling(key: Key, size_ms: i64) -> Self {
        Self::sliding(key, size_ms, size_ms)
    }

    pub const fn sliding(key: Key, size_ms: i64, slide_ms: i64) -> Self {
        Self { key, size_ms, slide_ms, filter: None }
    }

    pub const fn only(self, filter: Filter) -> Self {
        Self { filter: Some(filter), ..self }
    }

    pub fn spec(&self) -> Value {
        let size = format!("{}ms", self.size_ms);
        let window = if self.slide_ms == self.size_ms {
            json!({"type": "tumbling", "size": size})
        } else {
            json!({"type": "sliding", "size": size, "slide": format!("{}ms", self.slide_ms)})
        };
        json!({
            "from": STREAM,
            "time": {"field": "ts"},
            "watermark": {"delay": "5s"},
            "where": self.filter.map(Filter::sql),
            "window": window,
            "group_by": [self.key.field()],
            "select": {"n": "count(*)", "total": "sum(amount)", "peak": "max(amount)"},
        })
    }

    /// Checks a drained query against the clicks that were sent, and returns its number of rows.
    pub fn check(
        &self,
        server: &Server,
        query: &str,
        clicks: impl Iterator<Item = Click>,
    ) -> Result<u64> {
        let answer = self.answer(clicks);
        answer.check(server, query, &[self.key.field(), "n", "total", "peak"])?;
        Ok(answer.rows)
    }

    fn answer(&self, clicks: impl Iterator<Item = Click>) -> Answer {
        let mut panes = HashMap::<(u64, i64), Totals>::default();
        for click in clicks.filter(|click| self.filter.is_none_or(|filter| filter.keeps(click))) {
            let start = click.time - click.time % self.slide_ms;
            let totals = panes.entry((self.key.of(&click), start)).or_default();
            *totals = totals.plus(&Totals::of(&click));
        }
        let mut panes: Vec<_> = panes.into_iter().collect();
        panes.sort_unstable_by_key(|(place, _)| *place);
        let mut answer = Answer::default();
        for of_one_key in panes.chunk_by(|left, right| left.0.0 == right.0.0) {
            self.add_windows(of_one_key, &mut answer);
        }
        answer
    }

    /// Adds each window at the first of its panes.
    fn add_windows(&self, panes: &[((u64, i64), Totals)], answer: &mut Answer) {
        let mut previous = i64::MIN;
        for (index, &((key, pane), _)) in panes.iter().enumerate() {
            let key = self.key.text(key);
            let first = previous.max(pane - self.size_ms) + self.slide_ms;
            for start in (first..=pane).step_by(self.slide_ms as usize) {
                let end = start + self.size_ms;
                let inside = panes[index..].iter().take_while(|((_, pane), _)| *pane < end);
                let totals = inside.fold(Totals::default(), |sum, (_, totals)| sum.plus(totals));
                answer.add(Some((start, end)), &totals.row(&key));
            }
            previous = pane;
        }
    }
}

impl Sessions {
    pub fn spec(&self) -> Value {
        let mut spec = Question::tumbling(Key::User, self.gap_ms).spec();
        spec["window"] = json!({"type": "session", "gap": format!("{}ms", self.gap_ms)});
        spec
    }

    pub fn check(
        &self,
        server: &Server,
        query: &str,
        clicks: impl Iterator<Item = Click>,
    ) -> Result {
        let mut clicks: Vec<_> = clicks.collect();
        clicks.sort_unstable_by_key(|click| (click.user, click.time));
        let goes_on = |a: &Click, b: &Click| a.user == b.user && b.time - a.time <= self.gap_ms;
        let mut answer = Answer::default();
        for session in clicks.chunk_by(goes_on) {
            let (first, last) = (session[0], session[session.len() - 1]);
            let totals =
                session.iter().fold(Totals::default(), |sum, it| sum.plus(&Totals::of(it)));
            let window = (first.time, last.time + self.gap_ms);
            answer.add(Some(window), &totals.row(&Key::User.text(first.user)));
        }
        answer.check(server, query, &[Key::User.field(), "n", "total", "peak"])
    }
}

impl Totals {
    fn of(click: &Click) -> Self {
        Self { count: 1, cents: click.cents, peak: click.cents }
    }

    fn row(self, key: &str) -> [Cell<'_>; 4] {
        let (total, peak) = (Cell::Hundredths(self.cents), Cell::Hundredths(self.peak));
        [Cell::Text(key), Cell::whole(self.count), total, peak]
    }

    fn plus(self, other: &Self) -> Self {
        Self {
            count: self.count + other.count,
            cents: self.cents + other.cents,
            peak: self.peak.max(other.peak),
        }
    }
}

impl Key {
    fn field(self) -> &'static str {
        match self {
            Self::Page => "page",
            Self::User => "user",
            Self::Country => "country",
        }
    }

    fn of(self, click: &Click) -> u64 {
        match self {
            Self::Page => click.page,
            Self::User => click.user,
            Self::Country => click.country,
        }
    }

    fn text(self, key: u64) -> String {
        match self {
            Self::Page => format!("/p/{key}"),
            Self::User => format!("u{key}"),
            Self::Country => COUNTRIES[key as usize].to_owned(),
        }
    }
}

impl Filter {
    fn sql(self) -> String {
        match self {
            Self::Ok => "ok".to_owned(),
            Self::Failed => "NOT ok".to_owned(),
            Self::AmountOver(amount) => format!("amount > {amount}"),
        }
    }

    fn keeps(self, click: &Click) -> bool {
        match self {
            Self::Ok => click.ok,
            Self::Failed => !click.ok,
            Self::AmountOver(amount) => click.cents > amount * 100,
        }
    }
}

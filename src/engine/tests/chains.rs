//! A query that reads another gives what the two give as one query with a subquery.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Feed, Log, Names, Row, Run, assert_same_lines};
use super::invariant;
use super::joins::interval;
use super::random::{self, for_each_seed};
use super::scenario::{Action, Scenario, Schedule, Strategy, Write};
use crate::engine::{
    Content, Forecast, Heading, KeyMark, Piece, Reject, ResultRow, RowHeader, Sink, Stamp,
};
use crate::event::{Envelope, EventsBuilder};
use crate::time::Duration;

/// Writes a query's results as the log of the next.
#[derive(Default)]
pub struct Relay {
    pub log: Log,
    rows: Option<EventsBuilder>,
    results: Vec<RowHeader>,
}

impl Sink for Relay {
    fn result(&mut self, result: &ResultRow<'_>) {
        let window_time = result.window.map(|window| (window.end - Duration::MILLISECOND).into());
        let envelope =
            Envelope { timestamp: window_time.or(result.event_time), ..Envelope::default() };
        let row = str::from_utf8(result.row.unwrap()).unwrap();
        self.rows.get_or_insert_with(EventsBuilder::new).push(row, envelope).unwrap();
        let ResultRow { kind, window, is_final, prior_watermark, .. } = *result;
        let key = str::from_utf8(result.key.unwrap_or_default()).unwrap().to_owned();
        let (heading, since) = (Heading { kind, window, is_final }, result.event_time);
        let mark = KeyMark::of_result(heading, result.watermark, since.map(|it| it.timestamp()));
        self.results.push(RowHeader { heading, key, prior_watermark, mark });
    }

    fn reject(&mut self, _: &Reject<'_>) {}

    fn end_batch(&mut self, stamp: Stamp, forecast: Forecast) {
        let rows = self.rows.take().unwrap_or_default().finish();
        let results = std::mem::take(&mut self.results);
        self.log.push(
            "upstream",
            stamp,
            Content::Rows { rows, results, forecast, piece: Piece::default() },
        );
    }
}

/// The sum of `v` by `k` in some window over the time `column` of `table`. It gives `t`, `k` and `v`.
fn windowed(random: &mut Rng, table: &str, column: &str) -> String {
    let step = random.i64(2..10);
    let (size, step) = (interval(step * random.i64(1..4)), interval(step));
    let windows = match random.u8(..4) {
        0 => format!("TUMBLE(TABLE {table}, DESCRIPTOR({column}), {size})"),
        1 => format!("HOP(TABLE {table}, DESCRIPTOR({column}), {step}, {size})"),
        2 => format!("CUMULATE(TABLE {table}, DESCRIPTOR({column}), {step}, {size})"),
        _ => format!("SESSION(TABLE {table} PARTITION BY k, DESCRIPTOR({column}), {step})"),
    };
    format!(
        "SELECT window_time AS t, k, sum(v) AS v FROM {windows} \
         GROUP BY window_start, window_end, window_time, k"
    )
}

/// A query over the stream that gives `t`, `k` and `v`.
fn upstream(random: &mut Rng) -> String {
    let reach = interval(random.i64(0..10));
    match random.u8(..6) {
        0 => "SELECT ts AS t, k, v + 0 AS v FROM s WHERE k <> 'c'".into(),
        1 => format!(
            "SELECT a.ts AS t, a.k, b.gap AS v FROM s a LEFT JOIN s b \
             ON a.k = b.k AND a.gap < b.gap AND b.ts BETWEEN a.ts AND a.ts + {reach}"
        ),
        2 => format!(
            "SELECT window_time AS t, k, gap AS v FROM (SELECT *, ROW_NUMBER() OVER \
             (PARTITION BY window_start, window_end ORDER BY gap DESC) AS place \
             FROM TUMBLE(TABLE s, DESCRIPTOR(ts), {})) WHERE place <= 2",
            interval(random.i64(2..20))
        ),
        _ => windowed(random, "s", "ts"),
    }
}

struct Chain {
    scenario: Scenario,
    first: String,
    /// Reads `up`.
    second: String,
}

impl Chain {
    fn random(random: &mut Rng) -> Self {
        let mut query = random::query(random);
        while query.strategy == Strategy::Never || query.schedule == Schedule::AvailableNow {
            query = random::query(random);
        }
        let mut log = random::log(random, &query);
        let last = log.last().unwrap();
        if query.schedule != Schedule::Continuous && !matches!(last.action, Action::Drain) {
            log.push(Write { at: last.at + 100, action: Action::Drain });
        }
        let end = log.last().unwrap().at + 150;
        let (first, second) = (upstream(random), windowed(random, "up", "t"));
        Self { scenario: Scenario { query, log, end }, first, second }
    }

    /// With the time, watermark and trigger of the scenario.
    fn spec(&self, sql: &str) -> Value {
        let query = self.scenario.query.to_json();
        json!({"sql": sql, "time": query["time"], "watermark": query["watermark"], "trigger": query["trigger"]})
    }

    fn as_one(&self) -> Value {
        self.spec(&format!("WITH up AS ({}) {}", self.first, self.second))
    }

    fn names(&self) -> Names {
        Names { partitions: self.scenario.query.declared, upstream: None }
    }

    /// Runs both engines side by side, with crashes.
    fn run(&self, log: &Log, random: &mut Rng) -> Feed {
        let first = Arc::new(self.names().compile(&self.spec(&self.first)));
        let names = Names { upstream: Some(first.clone()), ..Names::default() };
        let sql = self.second.replace("TABLE up", "TABLE queries.upstream");
        let second = names.compile(&json!({"sql": sql})).plan;
        let (mut first, mut live): (Run<Relay>, Run) = (Run::new(&first.plan), Run::new(&second));
        for horizon in log.some_horizons(self.scenario.end, random) {
            first.catch_up_with_crashes(log, horizon, random);
            live.catch_up_with_crashes(&first.sink.log, horizon, random);
        }
        let mut later: Run = Run::new(&second);
        later.catch_up(&first.sink.log, log.horizon(self.scenario.end)).unwrap();
        assert_same_lines(&live.feed().lines(), &later.feed().lines(), &self.as_one());
        live.feed()
    }
}

#[test]
fn a_chain_of_two_queries_gives_the_rows_of_one() {
    for_each_seed(80, |random| {
        let chain = Chain::random(random);
        let ((_, log), spec) = (chain.scenario.prepare(), chain.as_one());
        let one = Run::replay(&chain.names().compile(&spec).plan, &log, chain.scenario.end).feed();
        // Behind an interval trigger, a reader learns a little later that the clock has moved W.
        let is_prompt = chain.scenario.query.schedule == Schedule::Continuous;
        let [actual, expected] = [chain.run(&log, random), one].map(|feed| {
            let line = |it: &Row| {
                format!("{:?} {} {:?}", it.window, it.row, is_prompt.then_some(it.processing_time))
            };
            let mut rows: Vec<_> = feed.rows().map(line).collect();
            rows.sort();
            rows
        });
        assert_same_lines(&actual, &expected, &format_args!("{}\n{spec}", chain.scenario));
    });
}

#[test]
fn queries_of_several_steps_keep_the_invariant() {
    for_each_seed(50, |random| {
        let chain = Chain::random(random);
        let ((_, log), spec) = (chain.scenario.prepare(), chain.as_one());
        let plan = chain.names().compile(&spec).plan;
        invariant::check(&plan, &log, chain.scenario.end, random, &spec);
    });
}

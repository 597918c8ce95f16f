//! Repairs in the shipped service: what they give, what they cost, and what stands in their way.

mod bases;
mod cases;
mod seeded;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::world::{START_MILLIS, World};
use crate::base::Error;
use crate::engine::{RepairCounts, RepairState, Span};
use crate::feed::FeedKind;
use crate::maintenance::verify::verify;
use crate::plan::read_query_spec;
use crate::service::RepairReport;
use crate::time::Timestamp;

/// Events are timed in seconds from here, which is a month before the clock.
const ORIGIN_MILLIS: i64 = START_MILLIS - 30 * 86_400_000;

/// Each row with its window, sorted.
type Rows = Vec<String>;

fn millis(seconds: i64) -> i64 {
    ORIGIN_MILLIS + 1000 * seconds
}

fn span(from: i64, to: i64) -> Option<Span> {
    let [first, last] = [millis(from), millis(to) - 1].map(Timestamp::from_millis);
    Some(Span { first, last })
}

fn line(result: &Value) -> String {
    format!("{} {}", result["window"], result["row"])
}

impl World {
    fn try_repair(&mut self, query: &str, span: Option<Span>) -> Result<RepairReport, Error> {
        self.ask(async |service| service.repair(query, span, Duration::from_secs(60)).await)
    }

    fn repair(&mut self, query: &str, span: Option<Span>) -> RepairCounts {
        let repair = self.try_repair(query, span).unwrap().repair.unwrap();
        assert_eq!(repair.state, RepairState::Finished);
        repair.counts
    }

    /// It has been logged, and no runner has had a turn since.
    fn begin_repair(&mut self, query: &str, span: Option<Span>) {
        let parts = self.parts();
        let query = parts.catalog.query(query).unwrap();
        self.are_runners_stalled = true;
        let begun = parts.writes.commit(move |committer| committer.begin_repair(&query, span));
        self.ask(async |_| begun.await).unwrap();
        self.are_runners_stalled = false;
    }

    fn latest_repair(&mut self, query: &str) -> RepairReport {
        self.ask(async |service| service.latest_repair(query, Duration::from_secs(60)).await)
            .unwrap()
    }

    /// What a consumer of all its results holds.
    fn held_rows(&mut self, query: &str) -> Rows {
        let own = self.parts().catalog.query(query).unwrap();
        let only_adds_rows = own.compiled().is_ok_and(|it| it.plan.has_final_rows());
        drop(own);
        let mut table = BTreeMap::<String, Vec<String>>::new();
        for result in self.items(query, FeedKind::Results) {
            // An alert's key has a row for each thing that has happened to it.
            let has_key =
                !result["key"].is_null() && (!result["window"].is_null() || !only_adds_rows);
            let identity = if has_key { &result["key"] } else { &result["row"] };
            let copies = table.entry(format!("{} {identity}", result["window"])).or_default();
            match result["kind"].as_str().unwrap() {
                "reset" => table.clear(),
                "retract" => assert!(copies.pop().is_some(), "{result} of `{query}` is not held"),
                kind if has_key => {
                    let before = std::mem::replace(copies, vec![line(&result)]);
                    assert!(kind != "correction" || before != *copies, "{result} changes nothing");
                }
                _ => copies.push(line(&result)),
            }
        }
        let mut rows = Vec::from_iter(table.into_values().flatten());
        rows.sort();
        rows
    }

    /// What the spec gives when it runs once.
    fn selected_rows(&mut self, spec: &Value) -> Rows {
        let spec = read_query_spec(spec).unwrap();
        let selected = self.ask(async |service| service.preview(spec, usize::MAX).await).unwrap();
        assert_eq!((selected.rejected, selected.is_truncated), (0, false));
        let rows: Vec<Value> = serde_json::from_slice(&selected.rows).unwrap();
        let mut rows = Vec::from_iter(rows.iter().map(line));
        rows.sort();
        rows
    }

    fn drain(&mut self, query: &str) {
        self.ask(async |service| service.drain(query).await).unwrap();
    }

    fn assert_replays_agree(mut self) {
        self.rest();
        self.kill();
        assert_eq!(verify(self.disk.open().unwrap()).unwrap().problems, [""; 0]);
    }
}

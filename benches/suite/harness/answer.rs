//! Compares a query's rows with a model's, in any order, keeping only a hash of each that can still change.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use foldhash::HashMap;
use serde_json::Value;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::Xxh3;

use super::http::{Connection, request};
use super::server::Server;
use crate::Result;

/// Start and end, in milliseconds since 1970.
pub type Window = (i64, i64);

#[derive(Hash)]
pub enum Cell<'a> {
    Text(&'a str),
    /// A number times 100, so that money is exact.
    Hundredths(u64),
}

impl<'a> Cell<'a> {
    pub fn whole(number: u64) -> Self {
        Self::Hundredths(number * 100)
    }

    pub fn mean(sum: u64, count: u64) -> Self {
        Self::rounded(sum as f64 / count as f64)
    }

    fn rounded(number: f64) -> Self {
        Self::Hundredths((number * 100.0).round() as u64)
    }

    fn read(value: &'a Value) -> Option<Self> {
        value.as_str().map(Self::Text).or_else(|| value.as_f64().map(Self::rounded))
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    pub rows: u64,
    sum_of_hashes: u64,
    ignores_windows: bool,
}

impl Answer {
    /// For comparing with rows that come with no window beside them.
    pub fn without_windows() -> Self {
        Self { ignores_windows: true, ..Self::default() }
    }

    pub fn add(&mut self, window: Option<Window>, row: &[Cell]) {
        self.add_hash(hash(window.filter(|_| !self.ignores_windows), row));
    }

    /// What is left by a changelog, whose lines are arrays: whether a row is added, and its cells.
    pub fn of_changelog(lines: &str) -> Result<Self> {
        let mut answer = Self::without_windows();
        let (mut taken_back, mut their_hashes) = (0, 0u64);
        for line in lines.lines() {
            let change: Vec<Value> = serde_json::from_str(line)?;
            let row: Option<Vec<_>> = change.iter().skip(1).map(Cell::read).collect();
            let row = row.ok_or_else(|| format!("{line} has a cell that is no text or number"))?;
            if change.first() == Some(&Value::Bool(true)) {
                answer.add(None, &row);
            } else {
                taken_back += 1;
                their_hashes = their_hashes.wrapping_add(hash(None, &row));
            }
        }
        answer.rows = answer.rows.checked_sub(taken_back).ok_or("too many rows are taken back")?;
        answer.sum_of_hashes = answer.sum_of_hashes.wrapping_sub(their_hashes);
        Ok(answer)
    }

    fn add_hash(&mut self, hash: u64) {
        self.rows += 1;
        self.sum_of_hashes = self.sum_of_hashes.wrapping_add(hash);
    }

    /// Fails unless the rows that a consumer of the query ends with, cut down to `columns`, are those
    /// that were added.
    pub fn check(&self, server: &Server, query: &str, columns: &[&str]) -> Result {
        let (mut found, mut changing) = (Self::default(), HashMap::default());
        for_each_result(server, query, |result| {
            let row = columns.iter().map(|column| Cell::read(&result["row"][column]));
            let row: Option<Vec<_>> = row.collect();
            let row = row.ok_or_else(|| format!("{result} lacks one of {columns:?}"))?;
            let window = read_window(&result["window"])?;
            let key = || (window, result["key"].to_string());
            if result["kind"] == "retract" {
                changing.remove(&key()).ok_or_else(|| format!("{result} takes back nothing"))?;
            } else if result["final"] == false {
                changing.insert(key(), hash(window, &row));
            } else {
                if !changing.is_empty() {
                    changing.remove(&key());
                }
                found.add(window, &row);
            }
            Ok(())
        })?;
        changing.into_values().for_each(|hash| found.add_hash(hash));
        if found == *self {
            return Ok(());
        }
        let counts = &server.get(&format!("/v1/queries/{query}"))?["counts"];
        Err(format!("wrong answer from {query}: {found:?}, not {self:?}; counts: {counts}").into())
    }
}

fn hash(window: Option<Window>, row: &[Cell]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (window, row).hash(&mut hasher);
    hasher.finish()
}

pub fn for_each_result(
    server: &Server,
    query: &str,
    mut visit: impl FnMut(&Value) -> Result,
) -> Result {
    let mut after = 0;
    loop {
        let page = server.get(&format!("/v1/queries/{query}/results?after={after}&limit=1000"))?;
        let results = page["results"].as_array().ok_or("a page has no `results`")?;
        if results.is_empty() {
            return Ok(());
        }
        results.iter().try_for_each(&mut visit)?;
        after += results.len();
    }
}

/// The number of a query's results and a hash of their bytes, however they are cut into pages.
pub fn digest(server: &Server, query: &str) -> Result<(u64, u64)> {
    let (mut connection, mut hasher, mut after) = (Connection::open(server.port)?, Xxh3::new(), 0);
    loop {
        let path = format!("/v1/queries/{query}/results?after={after}&limit=10000");
        connection.send(&request("GET", &path, "application/json", b""))?;
        let page: BTreeMap<&str, &RawValue> = serde_json::from_slice(connection.receive()?)?;
        let results = page.get("results").ok_or("a page has no `results`")?;
        let results: Vec<&RawValue> = serde_json::from_str(results.get())?;
        if results.is_empty() {
            return Ok((after, hasher.digest()));
        }
        results.iter().for_each(|result| hasher.update(result.get().as_bytes()));
        after += results.len() as u64;
    }
}

fn read_window(window: &Value) -> Result<Option<Window>> {
    if window.is_null() {
        return Ok(None);
    }
    Ok(Some((read_time(&window["start"])?, read_time(&window["end"])?)))
}

/// Milliseconds since 1970.
pub fn read_time(time: &Value) -> Result<i64> {
    let text = time.as_str().ok_or_else(|| format!("{time} is not a time"))?;
    Ok(text.parse::<jiff::Timestamp>()?.as_millisecond())
}

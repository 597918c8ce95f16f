//! Compares a query's rows with a model's, in any order, without keeping either.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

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

    fn read(value: &'a Value) -> Option<Self> {
        let number = || Some(Self::Hundredths((value.as_f64()? * 100.0).round() as u64));
        value.as_str().map(Self::Text).or_else(number)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    pub rows: u64,
    sum_of_hashes: u64,
}

impl Answer {
    pub fn add(&mut self, window: Option<Window>, row: &[Cell]) {
        let mut hasher = DefaultHasher::new();
        (window, row).hash(&mut hasher);
        self.rows += 1;
        self.sum_of_hashes = self.sum_of_hashes.wrapping_add(hasher.finish());
    }

    /// Fails unless the query's results, cut down to `columns`, are the rows that were added.
    pub fn check(&self, server: &Server, query: &str, columns: &[&str]) -> Result {
        let mut found = Self::default();
        loop {
            let path = format!("/v1/queries/{query}/results?after={}&limit=1000", found.rows);
            let page = server.get(&path)?;
            let results = page["results"].as_array().ok_or("a page has no `results`")?;
            if results.is_empty() {
                break;
            }
            for result in results {
                let row = columns.iter().map(|column| Cell::read(&result["row"][column]));
                let row: Option<Vec<_>> = row.collect();
                let row = row.ok_or_else(|| format!("{result} lacks one of {columns:?}"))?;
                found.add(read_window(&result["window"])?, &row);
            }
        }
        if found == *self {
            return Ok(());
        }
        let counts = &server.get(&format!("/v1/queries/{query}"))?["counts"];
        Err(format!("wrong answer from {query}: {found:?}, not {self:?}; counts: {counts}").into())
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

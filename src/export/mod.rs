//! A plan as a Flink SQL script that gives the same rows.
//!
//! Values here have no types and Flink's do, so each column gets one at its source, and each
//! expression is written with the casts that keep its meaning. A step becomes a `WITH` query or two.

mod aggregate;
mod connector;
mod conversion;
mod expression;
mod function;
mod join;
mod number;
mod order;
mod output;
mod path;
mod relation;
mod sample;
mod schema;
mod script;
mod source;
mod stages;
mod steps;
mod term;
mod text;
mod time;
mod time_function;
mod watermark;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::plan::Checked;

/// How Flink reads the streams and writes the results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wiring {
    pub medium: Medium,
    /// The job reads what is there and ends, as with a drain.
    pub is_bounded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Medium {
    /// A topic for each stream, and one for the results.
    Kafka { brokers: String },
    /// Likewise, a folder under `root` for each.
    Folder { root: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    pub script: String,
    pub inputs: Vec<Input>,
    /// The topic or folder of the results.
    pub output: String,
    /// Where Flink's rows can still differ.
    pub differences: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub stream: String,
    /// Its topic or folder.
    pub location: String,
    /// Whether the script expects whole records there, and not bare events.
    pub has_envelopes: bool,
}

impl Input {
    /// The `format` that the stream's sinks need.
    pub fn format(&self) -> &'static str {
        if self.has_envelopes { "full" } else { "bare" }
    }
}

/// What Flink SQL cannot express.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Inexpressible(String);

type Written<T> = Result<T, Inexpressible>;

fn refuse<T>(reason: impl ToString) -> Written<T> {
    Err(Inexpressible(reason.to_string()))
}

/// Exports the last of `queries`. Each of them comes after those that it reads. `events` holds
/// some stored events of each stream, as JSON objects.
pub fn to_flink(
    queries: &[(String, Arc<Checked>)],
    events: &BTreeMap<String, Vec<&str>>,
    wiring: &Wiring,
) -> Result<Export, Inexpressible> {
    let Some(((name, checked), upstream)) = queries.split_last() else {
        return refuse("there is no query");
    };
    let mut script = script::Script::new(queries, events, wiring)?;
    for (name, checked) in upstream {
        let results = script.query(checked).map_err(|Inexpressible(reason)| {
            Inexpressible(format!("in `{name}`, which it reads, {reason}"))
        })?;
        script.upstream.insert(name.clone(), results);
    }
    let results = script.query(checked)?;
    script.finish(name, &results)
}

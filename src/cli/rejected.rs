//! Tells what the queries of a stream made of the events that `send` stored.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::connection::describe;
use super::output::{tell, warn};
use crate::client::{Client, ClientError, ReadOptions};
use crate::wire::{Appended, Query, TriggerKind};

/// The events go out after this long, whether or not the queries could be listed.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_POLLS: Duration = Duration::from_millis(100);

/// The offsets of the events, in order. Other producers may have had some in between.
#[derive(Default)]
pub struct Offsets(Vec<RangeInclusive<u64>>);

impl Offsets {
    pub fn add(&mut self, appended: &Appended) {
        let Some((first, last)) = appended.first_offset.zip(appended.last_offset) else { return };
        let before = self.0.pop_if(|before| before.end().checked_add(1) == Some(first));
        self.0.push(before.map_or(first, |before| *before.start())..=last);
    }

    fn contains(&self, offset: u64) -> bool {
        let at = self.0.partition_point(|range| *range.end() < offset);
        self.0.get(at).is_some_and(|range| range.contains(&offset))
    }
}

/// The last reject of each query before anything was sent. The others are read from their oldest.
#[derive(Default)]
pub struct Baseline(BTreeMap<String, u64>);

#[derive(Deserialize)]
struct Page {
    rejects: Vec<Listed>,
    next: u64,
    caught_up: bool,
}

#[derive(Deserialize)]
struct Listed {
    reason: String,
    stream: String,
    offset: Option<u64>,
}

#[derive(Default)]
struct Rejected {
    by_reason: BTreeMap<String, u64>,
    /// Rows with a value of this stream that were rejected meanwhile, and have no offset.
    rows: u64,
    is_complete: bool,
}

impl Baseline {
    pub async fn take(client: &Client) -> Self {
        let listed = tokio::time::timeout(LIST_TIMEOUT, client.queries()).await;
        let queries = listed.into_iter().flatten().flat_map(|list| list.queries);
        Self(queries.map(|query| (query.name, query.last_reject_seq)).collect())
    }

    /// Gives the queries that found some events late. It waits so long for those that are behind.
    pub async fn report(
        &self,
        client: &Client,
        (stream, offsets): (&str, &Offsets),
        patience: Duration,
    ) -> Vec<String> {
        let (mut late, deadline) = (Vec::new(), Instant::now() + patience);
        let queries = match client.queries().await {
            Ok(list) => list.queries,
            Err(error) => {
                warn(format_args!("cannot tell whether any were rejected: {}", describe(&error)));
                return late;
            }
        };
        for query in queries.iter().filter(|query| query.sources.iter().any(|it| it == stream)) {
            let name = &query.name;
            match self.count(client, query, (stream, offsets), deadline).await {
                Ok(rejected) => {
                    tell(format_args!("`{name}` {}.", rejected.describe(query)));
                    late.extend(rejected.by_reason.contains_key("late").then(|| name.clone()));
                }
                Err(error) => {
                    warn(format_args!("cannot read the rejects of `{name}`: {}", describe(&error)));
                }
            }
        }
        late
    }

    async fn count(
        &self,
        client: &Client,
        query: &Query,
        (stream, offsets): (&str, &Offsets),
        deadline: Instant,
    ) -> Result<Rejected, ClientError> {
        let (mut rejected, mut after) = (Rejected::default(), self.0.get(&query.name).copied());
        let trigger = query.spec.trigger.as_ref().and_then(|trigger| trigger.kind);
        let reads_at_once =
            query.state == "running" && trigger.is_none_or(|kind| kind == TriggerKind::Continuous);
        loop {
            let options = ReadOptions::default().after(after);
            let page: Page = client.poll(&query.name, "rejects", &options).await?;
            for reject in page.rejects.iter().filter(|reject| reject.stream == stream) {
                match reject.offset {
                    Some(offset) if offsets.contains(offset) => {
                        *rejected.by_reason.entry(reject.reason.clone()).or_default() += 1;
                    }
                    Some(_) => {}
                    None => rejected.rows += u64::from(self.0.contains_key(&query.name)),
                }
            }
            after = Some(page.next);
            // Once the query has caught up, any reject after these is of a later event.
            let last = || page.rejects.iter().rev().find(|reject| reject.stream == stream)?.offset;
            let is_past = last() > offsets.0.last().map(|range| *range.end());
            if page.rejects.is_empty() || is_past {
                rejected.is_complete = reads_at_once && (page.caught_up || is_past);
                if rejected.is_complete || !reads_at_once || Instant::now() >= deadline {
                    return Ok(rejected);
                }
                tokio::time::sleep(BETWEEN_POLLS).await;
            }
        }
    }
}

impl Rejected {
    fn describe(&self, query: &Query) -> String {
        let reasons = self.by_reason.iter().map(|(reason, count)| format!("{count} {reason}"));
        let mut text = match self.by_reason.values().sum::<u64>() {
            0 => "rejected none of them".to_owned(),
            count => format!("rejected {count} of them ({})", Vec::from_iter(reasons).join(", ")),
        };
        if self.rows > 0 {
            text += &format!(", and {} of its rows for a bad value", self.rows);
        }
        match query.state.as_str() {
            _ if self.is_complete => text,
            "running" => format!("{text} so far, and may have more to read"),
            state => format!("is {state}, and {text} so far"),
        }
    }
}

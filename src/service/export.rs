//! A query as a script for Flink.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Service;
use super::waiting::blocking;
use crate::base::{Error, names};
use crate::export::{self, Export, Wiring};
use crate::expr::json;
use crate::plan::Checked;
use crate::runtime::query::Source;
use crate::stream::{Stream, read_records};

/// How many of a stream's newest events its fields' types are inferred from.
const SAMPLE_EVENTS: u64 = 1000;
/// If those are larger than this, the newest that fit.
const SAMPLE_BYTES: usize = 8 << 20;

/// A query with all that it reads, also through other queries.
pub struct Lineage {
    /// Each comes after those that it reads.
    pub queries: Vec<(String, Arc<Checked>)>,
    pub streams: Vec<String>,
}

impl Service {
    pub fn lineage(&self, name: &str) -> Result<Lineage, Error> {
        names::check_query(name)?;
        let (mut waiting, mut streams) = (vec![self.parts()?.catalog.query(name)?], Vec::new());
        // A query is younger than those that it reads, and so has a higher id.
        let mut by_id = BTreeMap::new();
        while let Some(query) = waiting.pop() {
            let checked = query.compiled().map_err(|cause| Error::NotExportable {
                name: query.name.clone(),
                reason: format!("its spec no longer compiles: {cause}"),
            })?;
            if by_id.insert(query.id, (query.name.clone(), checked)).is_some() {
                continue;
            }
            for source in &query.sources {
                match source {
                    Source::Stream(stream) => streams.push(stream.name.clone()),
                    Source::Query(upstream) => waiting.push(Arc::clone(upstream)),
                }
            }
        }
        streams.sort();
        streams.dedup();
        Ok(Lineage { queries: by_id.into_values().collect(), streams })
    }

    pub async fn export(&self, lineage: Lineage, wiring: Wiring) -> Result<Export, Error> {
        let mut streams = Vec::new();
        for name in lineage.streams {
            streams.push((self.parts()?.catalog.stream(&name)?, name));
        }
        blocking(move || {
            let samples = streams.iter().map(|(stream, name)| Ok((name, sample(stream)?)));
            let samples = samples.collect::<Result<Vec<_>, Error>>()?;
            let events = samples.iter().map(|(name, events)| {
                ((*name).clone(), events.iter().map(String::as_str).collect())
            });
            export::to_flink(&lineage.queries, &events.collect(), &wiring).map_err(|reason| {
                let name = lineage.queries.last().map(|(name, _)| name.clone()).unwrap_or_default();
                Error::NotExportable { name, reason: reason.to_string() }
            })
        })
        .await?
    }
}

/// The newest events. The log reads only forwards, so large ones are read and then let go.
fn sample(stream: &Stream) -> Result<VecDeque<String>, Error> {
    let end = stream.events()?.log.end().item;
    let mut next = end.saturating_sub(SAMPLE_EVENTS);
    let (mut events, mut bytes) = (VecDeque::new(), 0);
    while next < end {
        let page = read_records(stream, next, (end - next) as usize)?;
        let records = str::from_utf8(&page.records).map_err(|_| Error::unreadable("an event"))?;
        for event in json::elements(records).filter_map(|record| json::member(record, "value")) {
            bytes += event.len();
            while bytes > SAMPLE_BYTES
                && let Some(oldest) = events.pop_front()
            {
                bytes -= String::len(&oldest);
            }
            events.push_back(event.to_owned());
        }
        if page.next <= next {
            break;
        }
        next = page.next;
    }
    Ok(events)
}

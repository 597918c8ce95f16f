//! Takes a data folder back from a time that a wrong clock gave it, while no server runs on it.
//!
//! Later stamps get the present time and keep their places, so the order of all writes stays. What
//! queries made of those stamps cannot be taken back, so they start over. The control log's own times
//! go last: a reset that is cut short leaves the clock ahead, and can be run again.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::backup;
use crate::base::{Error, Limits};
use crate::catalog::Catalog;
use crate::clock::time_of_day::FIRST_PLAUSIBLE;
use crate::clock::timeline::{Clock, MachineClock};
use crate::control::{ControlLog, Definitions, QueryRecord};
use crate::engine::{Cursor, Stamp};
use crate::migration;
use crate::plan::Start;
use crate::runtime::query::Query;
use crate::store::{LogId, LogOptions, Store};
use crate::time::ClockTime;

#[derive(Debug, PartialEq, Eq)]
pub enum ClockReset {
    NotAhead,
    /// The machine's own clock was never set.
    MachineUnset(ClockTime),
    /// Retention has removed the start of these queries' input.
    WouldLose(Vec<String>),
    Done {
        from: ClockTime,
        to: ClockTime,
        restarted: Vec<String>,
    },
}

pub fn reset_clock(folder: &Path, accepts_loss: bool) -> Result<ClockReset, Error> {
    // Opening would create a folder that does not exist.
    drop(Store::look(folder)?);
    let machine = MachineClock { is_manual: false, started: Instant::now() };
    reset(Store::open(folder)?, machine.read().unwrap_or(FIRST_PLAUSIBLE), accepts_loss)
}

pub fn reset(store: Store, now: ClockTime, accepts_loss: bool) -> Result<ClockReset, Error> {
    if now < FIRST_PLAUSIBLE {
        return Ok(ClockReset::MachineUnset(now));
    }
    let outcome = restart_queries(&store, now, accepts_loss)?;
    if matches!(outcome, ClockReset::Done { .. }) {
        let others = store.logs()?.into_iter().filter(|log| *log != LogId::Control);
        for log in others.chain([LogId::Control]) {
            store.log(log, LogOptions::SYNCED)?.clamp_times(now)?;
        }
    }
    Ok(outcome)
}

fn restart_queries(store: &Store, now: ClockTime, accepts_loss: bool) -> Result<ClockReset, Error> {
    let mut control = ControlLog::open(store)?;
    migration::migrate(store, &mut control, Limits::default().memory)?;
    backup::renumber_copy(store, &mut control)?;
    let catalog = Catalog::open(store.clone(), Limits::default(), &control.definitions)?;
    let latest = catalog.latest_stamp(&control.log);
    if latest.time <= now {
        return Ok(ClockReset::NotAhead);
    }
    let mut queries = catalog.queries();
    queries.retain(|query| query.record().drained.is_none_or(|drained| drained.time > now));
    queries.sort_by_key(|query| query.id);
    let (mut definitions, mut lossy) = (control.definitions.clone(), Vec::new());
    let mut first_batches = BTreeMap::new();
    for query in &queries {
        let mut record = successor(query, &mut definitions, now)?;
        for (source, read) in record.sources.iter_mut().zip(&query.sources) {
            if let Some(&entry) = first_batches.get(&read.id()) {
                source.start = Cursor { entry, event: 0 };
                continue;
            }
            let (oldest, _) = read.locate(Start::Earliest)?;
            if oldest > source.start {
                source.start = oldest;
                lossy.push(query.name.clone());
            }
        }
        first_batches.insert(query.id, record.feeds.results_start.batches);
        definitions.queries.insert(query.name.clone(), Arc::new(record));
    }
    if !lossy.is_empty() && !accepts_loss {
        lossy.dedup();
        return Ok(ClockReset::WouldLose(lossy));
    }
    definitions.leap = None;
    for stream in definitions.streams.values_mut().map(Arc::make_mut) {
        stream.created = stream.created.min(now);
    }
    for connector in definitions.connectors.values_mut().map(Arc::make_mut) {
        connector.created = connector.created.min(now);
    }
    for erasure in definitions.erasures.values_mut().map(Arc::make_mut) {
        erasure.begun.time = erasure.begun.time.min(now);
    }
    control.replace(definitions)?;
    for stream in catalog.streams() {
        stream.ledger()?.clamp_times(Stamp { time: now, ..latest })?;
    }
    let restarted = queries.iter().map(|query| query.name.clone()).collect();
    Ok(ClockReset::Done { from: latest.time, to: now, restarted })
}

/// As if the query were replaced by its own spec.
fn successor(
    query: &Query,
    definitions: &mut Definitions,
    now: ClockTime,
) -> Result<QueryRecord, Error> {
    let mut record = QueryRecord::clone(&query.record());
    definitions.last_id += 1;
    (record.id, record.older_items) = (definitions.last_id, None);
    record.forget_commands(now);
    record.erased = record.erased.inherited();
    record.erased.at.iter_mut().for_each(|stamp| stamp.time = stamp.time.min(now));
    let stamps = [&mut record.drained, &mut record.paused, &mut record.resumed];
    for stamp in stamps.into_iter().flatten().chain(&mut record.runs).chain([&mut record.created]) {
        stamp.time = stamp.time.min(now);
    }
    query.feeds.sync()?;
    let (feeds, end) = (&mut record.feeds, query.feeds.end());
    (feeds.results_start, feeds.rejects_start) = (end.results, end.rejects);
    feeds.starts_with_reset = true;
    // A crash may have lost results that were read.
    feeds.jumps.push(query.feeds.jump(definitions.seq_floor));
    Ok(record)
}

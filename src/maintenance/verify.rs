//! Checks a data folder that no server is using: every checksum, and that a replay of each query
//! gives the results that are stored. It changes nothing in the folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use crate::base::{Error, Limits};
use crate::catalog::Catalog;
use crate::clock::timeline::{BEGINNING, MachineClock, Timeline};
use crate::control::ControlLog;
use crate::engine::{Place, Sink, Snapshot, Stamp};
use crate::feed::{Audit, reset_row};
use crate::migration;
use crate::paged::Stored;
use crate::runtime::Runtime;
use crate::runtime::checkpoint::{self, Header};
use crate::runtime::query::{Query, Source};
use crate::runtime::replay::{Replay, break_if};
use crate::runtime::restore::{Abort, Restored};
use crate::runtime::runner::Inputs;
use crate::store::{Generation, LogId, LogOptions, Seek, Store, StoreError};
use crate::time::Duration;

#[derive(Debug, Default)]
pub struct Verification {
    pub frames: u64,
    pub replays: Vec<Comparison>,
    pub problems: Vec<String>,
}

#[derive(Debug)]
pub struct Comparison {
    pub query: String,
    /// Results and rejects that were found equal. `None` if some differ because they were given
    /// under other rules, or before an erasure.
    pub compared: Option<u64>,
    /// Because retention has removed the start of its input, or the rules have changed since.
    pub is_from_checkpoint: bool,
}

pub fn verify_data_folder(folder: &Path) -> Result<Verification, Error> {
    verify(Store::look(folder)?)
}

pub fn verify(store: Store) -> Result<Verification, Error> {
    let mut found = Verification::default();
    for log in store.logs()? {
        if let Err(error) = check_log(&store, log, &mut found.frames) {
            found.problems.push(error.to_string());
        }
    }
    // A replay would only meet the same damage again.
    if !found.problems.is_empty() {
        return Ok(found);
    }
    let control = ControlLog::open(&store)?;
    let definitions = migration::bring_over(&store, &control, Limits::default().memory)?;
    let clock = Box::new(MachineClock { is_manual: true, started: Instant::now() });
    let catalog = Catalog::open(store.clone(), Limits::default(), &definitions)?;
    let timeline = Timeline::new(clock, catalog.latest_stamp(&control.log), definitions.leap);
    let runtime = Runtime::new(store.clone(), timeline, Limits::default(), catalog.memory.clone());
    for stream in catalog.streams() {
        if let Err(error) = stream.ledger().and_then(|ledger| ledger.verify_keys()) {
            found.problems.push(format!("stream `{}`: {error}", stream.name));
        }
    }
    let (mut queries, mut horizons) = (catalog.queries(), BTreeMap::new());
    queries.sort_by_key(|query| query.id);
    let checkpoints = store.checkpoints();
    let checkpointed = match checkpoints.queries() {
        Ok(checkpointed) => checkpointed,
        Err(error) => return Ok(Verification { problems: vec![error.to_string()], ..found }),
    };
    for query in queries {
        let name = &query.name;
        if checkpointed.contains(&query.id)
            && checkpoints.load(query.id, Generation::Latest)?.is_none()
        {
            found.problems.push(format!("query `{name}`: its latest checkpoint is damaged"));
        }
        if let Err(problem) = check_runs(&runtime, query.id) {
            found.problems.push(format!("query `{name}`: {problem}"));
        }
        match replay(&runtime, &query, &mut horizons) {
            Ok(replay) => found.replays.push(replay),
            Err(problem) => found.problems.push(format!("query `{name}`: {problem}")),
        }
    }
    Ok(found)
}

fn check_log(store: &Store, log: LogId, frames: &mut u64) -> Result<(), StoreError> {
    let mut reader = store.log(log, LogOptions::SYNCED)?.reader(Seek::Start);
    while reader.next_frame()?.is_some() {
        *frames += 1;
    }
    Ok(())
}

/// Those of its latest checkpoint that can be loaded.
fn check_runs(runtime: &Runtime, query: u64) -> Result<(), String> {
    let Some((_, stored)) = checkpoint::load(runtime, query).flatten().next() else {
        return Ok(());
    };
    let snapshot = Snapshot::open(stored, &runtime.space()).map_err(|it| it.to_string())?;
    snapshot.verify().map_err(|fault| fault.to_string())
}

/// `horizons` says, by query id, how far the stored results of those replayed so far are complete.
fn replay(
    runtime: &Runtime,
    query: &Arc<Query>,
    horizons: &mut BTreeMap<u64, Stamp>,
) -> Result<Comparison, String> {
    let mut horizon = runtime.timeline.opened_at;
    for source in query.sources.iter().filter(|source| matches!(source, Source::Query(_))) {
        let limit = horizons.get(&source.id());
        horizon = horizon.min(*limit.ok_or_else(|| format!("it reads `{}`", source.label()))?);
    }
    let mut origins = origins(runtime, query).peekable();
    let record = query.record();
    if origins.peek().is_none() && record.erased.restart.is_none() {
        let cause =
            "retention has removed the start of its input, and it has no checkpoint to go on from";
        return Err(cause.to_owned());
    }
    let mut replay =
        Comparison { query: query.name.clone(), compared: None, is_from_checkpoint: false };
    horizons.insert(query.id, BEGINNING);
    for origin in origins {
        let is_exact = origin.as_ref().is_some_and(|(header, _)| header.replay.is_exact);
        // A replay may still be under way at a checkpoint that is not exact.
        let follows_erasure = origin
            .as_ref()
            .is_some_and(|(header, _)| is_exact && header.horizon >= record.erased.at);
        replay.is_from_checkpoint = origin.is_some();
        match compare(runtime, query, origin, horizon).map_err(|abort| abort.to_string())? {
            Outcome::Equal { compared, complete_until } => {
                horizons.insert(query.id, complete_until);
                return Ok(Comparison { compared: Some(compared), ..replay });
            }
            Outcome::Different(_) if record.older_items.is_some() && !is_exact => {}
            Outcome::Different(_) if !record.erased.is_none() && !follows_erasure => {}
            Outcome::Different(difference) => return Err(difference),
        }
    }
    Ok(replay)
}

/// A checkpoint, or `None` for the query's start.
type Origin = Option<(Header, Stored)>;

/// Those whose input is retained, oldest first.
fn origins(runtime: &Runtime, query: &Query) -> impl Iterator<Item = Origin> {
    let checkpoints = || {
        let loaded = checkpoint::load(runtime, query.id).flatten();
        let usable =
            loaded.filter(|(header, _)| query.can_replay_from(header.needs.iter().copied()));
        Vec::from_iter(usable).into_iter().rev().map(Some)
    };
    let start = query.can_replay_from_start().then_some(None);
    start.into_iter().chain(std::iter::once_with(checkpoints).flatten())
}

enum Outcome {
    Equal { compared: u64, complete_until: Stamp },
    Different(String),
}

fn compare(
    runtime: &Runtime,
    query: &Arc<Query>,
    origin: Origin,
    horizon: Stamp,
) -> Result<Outcome, Abort> {
    let record = query.record();
    let Restored { engine, given, checkpoint } = match origin {
        Some((header, stored)) => Restored::at_checkpoint(runtime, query, header, stored)?,
        None => Restored::at_start(runtime, query)?,
    };
    let names = query.sources.iter().map(Source::label).collect();
    let mut audit = Audit::new(&query.feeds, names, given)?;
    if checkpoint.is_none() && record.feeds.starts_with_reset {
        audit.result(&reset_row(record.created.time));
    }
    // How far the stored results are complete matters only to the queries that read them.
    let is_unread = query.readers.is_empty();
    if checkpoint.is_none_or(|header| header.horizon.unwrap_or(record.created) <= horizon) {
        let mut replay = Replay { engine, input: Inputs::with_past(runtime, query) };
        replay.run(
            |number| query.command(&record, number),
            horizon,
            &mut audit,
            |_, audit| {
                audit.error.take().map_or(Ok(()), Err)?;
                let is_over = audit.is_complete() && (is_unread || audit.first_unstored.is_some());
                Ok::<_, Abort>(break_if(is_over || audit.difference.is_some()))
            },
        )?;
    }
    if let Some(difference) = audit.difference {
        return Ok(Outcome::Different(difference));
    }
    if horizon == runtime.timeline.opened_at && !audit.is_complete() {
        return Ok(Outcome::Different("a replay gives fewer results than are stored".to_owned()));
    }
    let before =
        |stamp: Stamp| Stamp { time: stamp.time - Duration::MILLISECOND, place: Place(u64::MAX) };
    let complete_until = audit.first_unstored.map_or(horizon, before);
    Ok(Outcome::Equal { compared: audit.compared, complete_until })
}

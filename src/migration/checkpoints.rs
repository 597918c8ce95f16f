//! Gives a query's checkpoints named tables, and leaves the old ones where release 0.1 finds them.

use std::sync::Arc;

use crate::base::{Error, codec};
use crate::clock::timeline::BEGINNING;
use crate::control::{ControlLog, QueryRecord};
use crate::engine::format_1::{self, History};
use crate::engine::{Place, Stamp};
use crate::paged::{Pool, Stored};
use crate::plan::Plan;
use crate::runtime::checkpoint::ReplayState;
use crate::store::{
    Checkpoint, Checkpoints, FORMAT_BIT, Generation, LogId, LogOptions, Store, StoreError,
};

/// The stamp of the latest write to the folder. No query reads the streams that are damaged.
pub fn last_write(store: &Store, control: &ControlLog) -> Result<Stamp, Error> {
    let mut last = control.log.last_stamp();
    for stream in control.definitions.streams.values() {
        match store.log(LogId::Stream(stream.id), LogOptions::SYNCED).map_err(Error::from) {
            Ok(log) => last = last.max(log.last_stamp()),
            Err(error) if error.may_pass() => return Err(error),
            Err(_) => {}
        }
    }
    Ok(last.map_or(BEGINNING, |(time, place)| Stamp { time, place: Place(place) }))
}

pub fn convert(
    stored: &Checkpoints,
    pool: &Pool,
    record: &QueryRecord,
    plan: &Arc<Plan>,
    last_write: Stamp,
) -> Result<(), Error> {
    let (query, name) = (record.id, &record.name);
    let has_dedupe_within = record.spec.dedupe_within.is_some();
    let history = History { has_dedupe_within, read_up_to: record.paused.unwrap_or(last_write) };
    // What an earlier try left may be older than what release 0.1 has stored since.
    stored.delete(query)?;
    for generation in [Generation::Previous, Generation::Latest] {
        let Some(Checkpoint { mut header, parts, .. }) =
            stored.load(query ^ FORMAT_BIT, generation)?
        else {
            continue;
        };
        let space = pool.space(stored.runs().files());
        let converted = format_1::convert(plan, history, &parts, space.clone());
        space.check().map_err(StoreError::State)?;
        let snapshot = converted.map_err(|_| {
            Error::Internal(format!(
                "the state of query `{name}` cannot be brought over from release 0.1, which still \
                 opens the data folder; drain or delete the query there, and upgrade again"
            ))
        })?;
        let Stored { parts, files } = snapshot.store().map_err(StoreError::State)?;
        // The header has gained a last field.
        codec::put(&ReplayState::default(), &mut header);
        stored.save(query, &Checkpoint { header, parts, files })?;
    }
    Ok(())
}

//! The runs of an `available_now` query. A replay from its start needs every one, so all but the
//! latest are in a log of their own, a frame each, and its record keeps one size. Once retention has
//! removed that start, only the runs after its checkpoints are of use.
//!
//! Only a run that a record has made durable is copied there. So a crash between the two writes
//! leaves a frame that is true, and that the next run finds already written.

use serde::{Deserialize, Serialize};

use super::{QueryRecord, append_synced};
use crate::base::Error;
use crate::engine::{Command, CommandKind, Place, Stamp};
use crate::store::{Log, LogId, LogOptions, Seek, Store, StoreError};

/// Disk is freed by whole segments.
const RUNS_PER_SEGMENT: u64 = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EarlierRuns {
    pub log: u64,
    pub count: u64,
}

impl QueryRecord {
    pub fn run_count(&self) -> u64 {
        self.earlier_run_count() + self.runs.len() as u64
    }

    /// The number of its run log. `None` unless it is an `available_now` query.
    pub fn run_log(&self) -> Option<u64> {
        (!self.runs.is_empty()).then(|| self.earlier_runs.map_or(self.id, |earlier| earlier.log))
    }

    fn earlier_run_count(&self) -> u64 {
        self.earlier_runs.map_or(0, |earlier| earlier.count)
    }
}

#[derive(Clone)]
pub struct RunLog(Option<(u64, Result<Log, Error>)>);

impl RunLog {
    /// A damaged log still opens, and gives the error to whoever needs it.
    pub fn open(store: &Store, record: &QueryRecord) -> Self {
        let open = |id| store.log(LogId::Runs(id), LogOptions::SYNCED).map_err(Error::from);
        Self(record.run_log().map(|id| (id, open(id))))
    }

    pub fn error(&self) -> Option<Error> {
        self.0.as_ref()?.1.as_ref().err().cloned()
    }

    /// Makes `stamp` the record's latest run, once those before it are durable here.
    pub fn add_run(&self, record: &mut QueryRecord, stamp: Stamp) -> Result<(), Error> {
        let (id, log) = self.log()?;
        log.repair()?;
        let copied = log.end().frame.checked_sub(record.earlier_run_count()).ok_or_else(lost)?;
        for run in record.runs.iter().skip(copied as usize) {
            if log.end().frame.is_multiple_of(RUNS_PER_SEGMENT) {
                log.roll()?;
            }
            append_synced(log, *run, &[])?;
        }
        record.earlier_runs = Some(EarlierRuns { log: id, count: record.run_count() });
        record.runs = vec![stamp];
        Ok(())
    }

    /// A query's commands are its runs and then its drain, numbered from 0.
    pub fn command(&self, record: &QueryRecord, number: usize) -> Result<Option<Command>, Error> {
        let run = |stamp| Command { stamp, kind: CommandKind::Run };
        let Some(index) = (number as u64).checked_sub(record.earlier_run_count()) else {
            let mut reader = self.log()?.1.reader(Seek::Frame(number as u64));
            let frame = reader.next_header()?.ok_or_else(lost)?;
            return Ok(Some(run(Stamp { time: frame.time, place: Place(frame.place) })));
        };
        let drain = record.drained.map(|stamp| Command { stamp, kind: CommandKind::Drain });
        Ok(record.runs.iter().copied().map(run).chain(drain).nth(index as usize))
    }

    /// Frees runs that came before `stamp`.
    pub fn trim(&self, stamp: Stamp) -> Result<(), Error> {
        let Some((_, Ok(log))) = &self.0 else { return Ok(()) };
        // The open segment stays, since a run may be on its way into it.
        let mut segments = log.segments();
        segments.pop();
        if let Some(last) = segments.iter().take_while(|it| it.last_time < stamp.time).last() {
            log.drop_before(last.end.frame)?;
        }
        Ok(())
    }

    pub fn delete_files(&self, store: &Store) -> Result<(), StoreError> {
        match &self.0 {
            Some((_, Ok(log))) => log.delete(),
            Some((id, Err(_))) => store.delete_log(LogId::Runs(*id)),
            None => Ok(()),
        }
    }

    fn log(&self) -> Result<(u64, &Log), Error> {
        let (id, log) = self.0.as_ref().ok_or_else(lost)?;
        Ok((*id, log.as_ref().map_err(Error::clone)?))
    }
}

fn lost() -> Error {
    Error::unreadable("the log of a query's runs")
}

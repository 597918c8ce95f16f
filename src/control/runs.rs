//! A query's commands: the runs of `available_now`, the steps of repairs, and replacements in place. A replay
//! from its start needs every one, so all but the latest are in a log of their own, a frame each, and its record keeps
//! one size. Once retention has removed that start, only those after its checkpoints are of use.
//!
//! Only a command that a record has made durable is copied there. So a crash between the two writes
//! leaves a frame that is true, and that the next command finds already written.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{QueryRecord, RevisionEntry, append_synced};
use crate::base::{Error, codec};
use crate::engine::{Command, CommandKind, Place, RepairStep, Stamp};
use crate::store::{Log, LogId, LogOptions, Seek, Store, StoreError};
use crate::time::ClockTime;

/// Disk is freed by whole segments.
const RUNS_PER_SEGMENT: u64 = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EarlierRuns {
    pub log: u64,
    pub count: u64,
    /// Of the last of them. The record may still hold those up to here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<Place>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RepairEntry {
    pub stamp: Stamp,
    pub step: RepairStep,
}

impl QueryRecord {
    /// Of its commands but the drain.
    pub fn run_count(&self) -> u64 {
        self.earlier_run_count() + self.latest_commands().count() as u64
    }

    /// The number of its run log. `None` if it has no command but a drain.
    pub fn run_log(&self) -> Option<u64> {
        let has_any = !self.runs.is_empty() || self.repair.is_some() || self.revision.is_some();
        has_any.then(|| self.run_log_id())
    }

    /// Whether a repair has begun whose rows have no place in the log yet. A drain gives them one.
    pub fn is_repairing(&self) -> bool {
        self.drained.is_none()
            && self.repair.is_some_and(|it| matches!(it.step, RepairStep::Begin(_)))
    }

    /// For a query that begins anew after the clock was taken back to `now`. Among runs, they stay.
    pub fn forget_commands(&mut self, now: ClockTime) {
        if self.runs.is_empty() {
            (self.repair, self.revision, self.earlier_runs) = (None, None, None);
        }
        self.repair.iter_mut().for_each(|it| it.stamp.time = it.stamp.time.min(now));
        let count = self.run_count();
        if let Some(it) = self.revision.as_mut().map(Arc::make_mut) {
            (it.first_command, it.after, it.last_refill) = (count, self.plan.clone(), None);
            (it.stamp.time, it.written.time) = (it.stamp.time.min(now), it.written.time.min(now));
        }
    }

    fn run_log_id(&self) -> u64 {
        self.earlier_runs.map_or(self.id, |earlier| earlier.log)
    }

    fn earlier_run_count(&self) -> u64 {
        self.earlier_runs.map_or(0, |earlier| earlier.count)
    }

    /// Those that are not counted among the earlier ones, in order. A new one leaves no other,
    /// but for a replacement and the run that it begins.
    fn latest_commands(&self) -> impl Iterator<Item = Command> {
        let runs = self.runs.iter().map(|&stamp| Command { stamp, kind: CommandKind::Run });
        let repair =
            self.repair.map(|it| Command { stamp: it.stamp, kind: CommandKind::Repair(it.step) });
        let last = self.earlier_runs.and_then(|earlier| earlier.last);
        let revision =
            self.revision.iter().map(|it| Command { stamp: it.stamp, kind: CommandKind::Replace });
        revision.chain(runs).chain(repair).filter(move |command| Some(command.stamp.place) > last)
    }
}

#[derive(Clone)]
pub struct RunLog {
    store: Store,
    id: u64,
    /// Most queries never have one.
    log: Arc<OnceLock<Result<Log, Error>>>,
}

impl RunLog {
    /// A damaged log still opens, and gives the error to whoever needs it.
    pub fn open(store: &Store, record: &QueryRecord) -> Self {
        let runs = Self { store: store.clone(), id: record.run_log_id(), log: Arc::default() };
        if record.run_log().is_some() {
            runs.log.get_or_init(|| runs.open_log());
        }
        runs
    }

    pub fn error(&self) -> Option<Error> {
        self.log.get()?.as_ref().err().cloned()
    }

    /// Makes `stamp` the record's latest run.
    pub fn add_run(&self, record: &mut QueryRecord, stamp: Stamp) -> Result<(), Error> {
        self.copy_latest(record)?;
        record.runs = vec![stamp];
        Ok(())
    }

    pub fn add_repair(
        &self,
        record: &mut QueryRecord,
        stamp: Stamp,
        step: RepairStep,
    ) -> Result<(), Error> {
        self.copy_latest(record)?;
        record.repair = Some(RepairEntry { stamp, step });
        Ok(())
    }

    /// One that finds the query paused takes effect at the pause, so that the events which wait are
    /// read by the new plan. Nothing has been given beyond there.
    pub fn add_revision(
        &self,
        record: &mut QueryRecord,
        mut entry: RevisionEntry,
    ) -> Result<(), Error> {
        self.copy_latest(record)?;
        let last = record.earlier_runs.and_then(|earlier| earlier.last);
        entry.stamp = record.paused.filter(|it| Some(it.place) > last).unwrap_or(entry.stamp);
        record.revision = Some(Arc::new(entry));
        Ok(())
    }

    /// Makes the record's commands durable here, and counts them among the earlier ones.
    fn copy_latest(&self, record: &mut QueryRecord) -> Result<(), Error> {
        let log = self.log()?;
        log.repair()?;
        let copied = log.end().frame.checked_sub(record.earlier_run_count()).ok_or_else(lost)?;
        for Command { stamp, kind } in record.latest_commands().skip(copied as usize) {
            if log.end().frame.is_multiple_of(RUNS_PER_SEGMENT) {
                log.roll()?;
            }
            match kind {
                CommandKind::Repair(step) => append_synced(log, stamp, &codec::to_bytes(&step))?,
                CommandKind::Replace => {
                    let text = serde_json::to_vec(&record.revision).map_err(|_| lost())?;
                    append_synced(log, stamp, &text)?;
                }
                CommandKind::Run | CommandKind::Drain => append_synced(log, stamp, &[])?,
            }
        }
        let last = record.latest_commands().last().map(|command| command.stamp.place);
        record.earlier_runs = Some(EarlierRuns { log: self.id, count: record.run_count(), last });
        Ok(())
    }

    /// A query's commands are numbered from 0, and its drain is the last.
    pub fn command(&self, record: &QueryRecord, number: usize) -> Result<Option<Command>, Error> {
        let Some(index) = (number as u64).checked_sub(record.earlier_run_count()) else {
            let mut reader = self.log()?.reader(Seek::Frame(number as u64));
            let frame = reader.next_frame()?.ok_or_else(lost)?;
            let kind = match &mut &frame.payload[..] {
                [] => CommandKind::Run,
                [b'{', ..] => CommandKind::Replace,
                step => CommandKind::Repair(codec::take(step).ok_or_else(lost)?),
            };
            let stamp = Stamp { time: frame.header.time, place: Place(frame.header.place) };
            return Ok(Some(Command { stamp, kind }));
        };
        let drain = record.drained.map(|stamp| Command { stamp, kind: CommandKind::Drain });
        Ok(record.latest_commands().chain(drain).nth(index as usize))
    }

    /// That of the command with this number, if it is a replacement that counts.
    pub fn revision(
        &self,
        record: &QueryRecord,
        number: u64,
    ) -> Result<Option<Arc<RevisionEntry>>, Error> {
        let counts = record.revision.as_ref().is_some_and(|latest| number >= latest.first_command);
        if !counts
            || self
                .command(record, number as usize)?
                .is_none_or(|it| it.kind != CommandKind::Replace)
        {
            return Ok(None);
        } else if number >= record.earlier_run_count() {
            return Ok(record.revision.clone());
        }
        let frame = self.log()?.reader(Seek::Frame(number)).next_frame()?.ok_or_else(lost)?;
        serde_json::from_slice(&frame.payload).map_err(|_| lost())
    }

    /// Frees commands that came before `stamp`.
    pub fn trim(&self, stamp: Stamp) -> Result<(), Error> {
        let Some(Ok(log)) = self.log.get() else { return Ok(()) };
        // The open segment stays, since a command may be on its way into it.
        let mut segments = log.segments();
        segments.pop();
        if let Some(last) = segments.iter().take_while(|it| it.last_time < stamp.time).last() {
            log.drop_before(last.end.frame)?;
        }
        Ok(())
    }

    pub fn delete_files(&self, store: &Store) -> Result<(), StoreError> {
        match self.log.get() {
            Some(Ok(log)) => log.delete(),
            Some(Err(_)) => store.delete_log(LogId::Runs(self.id)),
            None => Ok(()),
        }
    }

    fn open_log(&self) -> Result<Log, Error> {
        Ok(self.store.log(LogId::Runs(self.id), LogOptions::SYNCED)?)
    }

    fn log(&self) -> Result<&Log, Error> {
        let log = match self.log.get() {
            Some(log) => log,
            None => {
                let opened = self.open_log()?;
                self.log.get_or_init(|| Ok(opened))
            }
        };
        log.as_ref().map_err(Error::clone)
    }
}

fn lost() -> Error {
    Error::unreadable("the log of a query's runs, repairs and replacements")
}

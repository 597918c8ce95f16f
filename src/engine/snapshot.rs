//! Saves the engine between micro-batches, and brings it back.

use std::sync::Arc;

use super::codec::{Unreadable, require};
use super::state::{Loader, Owner, Saver, Stored, TableName, Tables};
use super::{Counts, Engine, Failure};
use crate::paged::{self, Fault, Frozen, Space};
use crate::plan::Plan;
use crate::time::Timestamp;

pub const POSITION: TableName = TableName { name: "position", version: 1 };
pub const WATERMARK: TableName = TableName { name: "watermark", version: 1 };
pub const BACKLOGS: TableName = TableName { name: "backlogs", version: 1 };
/// A source's outage, and its partitions that are behind.
const EXCEPTIONS: TableName = TableName { name: "exceptions", version: 1 };
/// The state of a watermark generator, for each partition.
const GENERATED: TableName = TableName { name: "generated", version: 1 };
pub const HIGHEST_TIMES: TableName = TableName { name: "highest times", version: 1 };

/// An engine's state at one moment. It shares the runs of its paged tables with the engine.
#[derive(Clone)]
pub struct Snapshot {
    /// What has not changed gives the same parts again.
    pub(super) parts: Vec<Vec<u8>>,
    views: Vec<Frozen>,
    space: Space,
}

impl Snapshot {
    /// Writes and syncs the runs that are new, on any thread.
    pub fn store(self) -> Result<paged::Stored, Fault> {
        self.space.check()?;
        let mut stored = paged::Stored::of(&self.views)?;
        stored.parts.splice(..0, self.parts);
        Ok(stored)
    }

    /// It reads no file.
    pub fn open(stored: paged::Stored, space: &Space) -> Result<Self, Failure> {
        let (parts, views) = stored.open(space).ok_or(Failure::Damaged)?;
        Ok(Self { parts, views, space: space.clone() })
    }

    /// Whether it holds the state of that plan.
    pub fn is_of(&self, plan: &Plan) -> bool {
        Stored::new(&self.parts, &self.views).is_ok_and(|it| it.plan == plan.fingerprint())
    }

    /// Reads all its runs.
    pub fn verify(&self) -> Result<(), Fault> {
        self.views.iter().try_for_each(Frozen::verify)
    }
}

impl Engine {
    pub fn snapshot(&mut self) -> Snapshot {
        let saver = self.save_whole();
        self.snapshot_of(saver, &self.plan)
    }

    pub(super) fn snapshot_of(&self, saver: Saver, plan: &Plan) -> Snapshot {
        let (parts, views) = saver.finish(plan.fingerprint());
        Snapshot { parts, views, space: self.space().clone() }
    }

    /// A step checks it for faults. Whoever reads the engine otherwise must, after reading.
    pub fn space(&self) -> &Space {
        &self.graph.space
    }

    /// Leaves all state in paged tables, so that it takes little memory and a snapshot copies none.
    pub fn page_out(&mut self) {
        self.space().clone().frugally(|| {
            self.graph.page_out();
            self.flush_tables();
        });
    }

    /// The operators may leave a part for later.
    pub(super) fn save(&mut self) -> Saver {
        let mut saver = Saver::default();
        let mut own = saver.of(Owner::Query);
        let writer = own.table(POSITION);
        writer.put(&(self.clock, self.shown_clock, self.last_tick, self.watermark));
        writer.put(&(self.forecast, self.commands_done, &self.cursors));
        writer.put(&(self.has_started, self.has_read, self.is_finished));
        self.counts.save(writer);
        self.backlogs.save(own.table(BACKLOGS));
        for (source, (watermark, times)) in
            self.watermarks.iter().zip(&self.highest_times).enumerate()
        {
            let mut own = saver.of(Owner::Source(source));
            watermark.save(own.table(WATERMARK));
            watermark.save_exceptions(own.table(EXCEPTIONS));
            times.save(own.table(HIGHEST_TIMES));
            if let Some((_, partitions)) =
                self.plan.sources[source].generator().zip(watermark.partitions())
            {
                partitions.save_generated(own.table(GENERATED));
            }
        }
        self.save_repairs(&mut saver);
        self.save_replacements(&mut saver);
        self.graph.save(&mut saver);
        saver
    }

    /// # Errors
    /// Unless it is a sound snapshot of the same plan. That of another is never read.
    pub fn restore(
        plan: Arc<Plan>,
        snapshot: &Snapshot,
        max_state_bytes: u64,
        space: Space,
    ) -> Result<Self, Failure> {
        snapshot.space.check()?;
        let tables = Stored::new(&snapshot.parts, &snapshot.views);
        let mut tables = tables.map_err(|Unreadable| Failure::Damaged)?;
        if tables.plan != plan.fingerprint() {
            return Err(Failure::OtherPlan);
        }
        let mut engine = Self::new(plan, &[], max_state_bytes, space);
        let loaded = engine.load(&mut tables).and_then(|()| tables.finish());
        engine.space().check()?;
        loaded.map(|()| engine).map_err(|Unreadable| Failure::Damaged)
    }

    pub(super) fn load(&mut self, tables: &mut dyn Tables) -> Result<(), Unreadable> {
        Loader { tables, owner: Owner::Query }.table(POSITION, |reader| {
            (self.clock, self.shown_clock, self.last_tick, self.watermark) = reader.take()?;
            (self.forecast, self.commands_done, self.cursors) = reader.take()?;
            (self.has_started, self.has_read, self.is_finished) = reader.take()?;
            self.counts = Counts::load(reader)?;
            require(self.cursors.len() == self.plan.sources.len())?;
            require(Timestamp::checked(self.clock.0.millis()).is_some())
        })?;
        for (source, watermark) in self.watermarks.iter_mut().enumerate() {
            let mut own = Loader { tables, owner: Owner::Source(source) };
            own.table(WATERMARK, |reader| watermark.load(reader, self.clock))?;
            own.table(EXCEPTIONS, |reader| watermark.load_exceptions(reader, self.clock))?;
            own.table(HIGHEST_TIMES, |reader| self.highest_times[source].load(reader))?;
            if let Some((_, partitions)) =
                self.plan.sources[source].generator().zip(watermark.partitions_mut())
            {
                own.table(GENERATED, |reader| partitions.load_generated(reader))?;
            }
        }
        Loader { tables, owner: Owner::Query }
            .table(BACKLOGS, |reader| self.backlogs.load(reader, &self.watermarks))?;
        self.load_repairs(tables)?;
        self.load_replacements(tables)?;
        self.graph.load(tables)
    }
}

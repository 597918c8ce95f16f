//! Logs the steps of repairs: those that requests ask for, and those that runners do.

use std::sync::Arc;

use super::Committer;
use crate::base::Error;
use crate::control::{QueryRecord, Record};
use crate::engine::{RepairStep, Span, Stamp};
use crate::runtime::query::Query;
use crate::runtime::repair::RepairOrder;

/// Whether a repair could begin now, as far as the query's record tells.
pub fn check_repairable(query: &Query) -> Result<(), Error> {
    let (record, name) = (query.record(), query.name.clone());
    if let Some(cause) = query.checked()?.plan.repair_obstacle() {
        Err(Error::NotRepairable { name, cause })
    } else if record.drained.is_some() {
        Err(Error::QueryFinished(name))
    } else if record.is_repairing() {
        Err(Error::RepairRunning(name))
    } else if record.paused.is_some() {
        Err(Error::QueryPaused(name))
    } else {
        Ok(())
    }
}

impl Committer {
    /// `None` if the name no longer means that query.
    pub fn begin_repair(
        &mut self,
        query: &Query,
        span: Option<Span>,
    ) -> Result<Option<Stamp>, Error> {
        if query.is_retired() {
            return Ok(None);
        }
        check_repairable(query)?;
        let catalog = Arc::clone(&self.catalog);
        catalog.check_free_disk()?;
        let _trimming = catalog.hold_retention();
        self.log_repair(query, RepairStep::Begin(span)).map(Some)
    }

    /// It does nothing if none is running, or its rows already have their place.
    pub fn cancel_repair(&mut self, query: &Query) -> Result<(), Error> {
        if query.is_retired() || !query.record().is_repairing() {
            return Ok(());
        }
        self.log_repair(query, RepairStep::Cancel).map(drop)
    }

    /// A query that repairs unasked has no later chance than its drain.
    pub(super) fn repair_before_drain(&mut self, query: &Query) -> Result<(), Error> {
        let record = query.record();
        if record.spec.repair.is_none() || record.drained.is_some() {
            return Ok(());
        } else if record.is_repairing() {
            self.log_repair(query, RepairStep::Publish)?;
        }
        let catalog = Arc::clone(&self.catalog);
        let _trimming = catalog.hold_retention();
        self.log_repair(query, RepairStep::Begin(None)).map(drop)
    }

    /// Tells whether some could not be written, and are left for later.
    pub(super) fn follow_repair_orders(&mut self) -> bool {
        let mut orders = std::mem::take(&mut self.repair_orders);
        orders.extend(self.runtime.repair_orders.take().unwrap_or_default());
        orders.retain(|order| self.follow(order).is_err());
        self.repair_orders = orders;
        !self.repair_orders.is_empty()
    }

    fn follow(&mut self, RepairOrder { query, step, after }: &RepairOrder) -> Result<(), Error> {
        let record = query.record();
        let is_current = !query.is_retired()
            && record.repair.map(|entry| entry.stamp) == *after
            && record.drained.is_none()
            && record.paused.is_none();
        match step {
            _ if !is_current => Ok(()),
            RepairStep::Begin(span) => self.begin_repair(query, *span).map(drop),
            RepairStep::Publish | RepairStep::Cancel => self.log_repair(query, *step).map(drop),
        }
    }

    pub(super) fn log_repair(&mut self, query: &Query, step: RepairStep) -> Result<Stamp, Error> {
        self.check_gap()?;
        let (mut record, stamp) = (QueryRecord::clone(&query.record()), self.stamp());
        query.run_log.add_repair(&mut record, stamp, step)?;
        self.commit(stamp, &[Record::Query(Arc::new(record))])?;
        query.chain.wake();
        query.readers.wake_chains();
        Ok(stamp)
    }
}

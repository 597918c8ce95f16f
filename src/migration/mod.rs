//! The migration from format 1, and the only code that knows that format.
//!
//! It writes new checkpoints beside the old, appends one frame to the control log and then moves the
//! version. Release 0.1 passes over the first, and reads the second with the same meaning as the
//! frames before it. So it can open the folder until the version has moved.

mod checkpoints;
mod spec;

use std::sync::Arc;

use crate::base::{Error, Limits};
use crate::catalog::Catalog;
use crate::control::{ControlLog, Definitions, QueryRecord};
use crate::plan::PlanLimits;
use crate::store::Store;

pub fn migrate(store: &Store, control: &mut ControlLog) -> Result<(), Error> {
    if store.format() == 1 {
        control.replace(bring_over(store, control)?)?;
        store.finish_migration()?;
        tracing::info!("the data folder now has format 2, which release 0.1 cannot open");
    }
    Ok(())
}

/// Converts the store's checkpoints, and gives what the control log holds as it is in format 2.
pub fn bring_over(store: &Store, control: &ControlLog) -> Result<Definitions, Error> {
    let mut definitions = control.definitions.clone();
    if store.format() == 1 {
        definitions.queries.values_mut().map(Arc::make_mut).for_each(rewrite);
        let plan = PlanLimits { max_windows_per_event: u64::MAX };
        let limits = Limits { plan, ..Limits::default() };
        for query in Catalog::open(store.clone(), limits, &definitions)?.queries() {
            if let Ok(checked) = query.checked() {
                checkpoints::convert(store.checkpoints(), query.id, &query.name, &checked.plan)?;
            }
        }
    }
    Ok(definitions)
}

/// A migration that was cut short starts over, so this must leave its own output as it is.
fn rewrite(record: &mut QueryRecord) {
    spec::keep_meaning(&mut record.spec);
    record.has_older_results = true;
}

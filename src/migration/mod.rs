//! The migration from format 1, and the only code that knows that format.
//!
//! It appends one frame to the control log and then moves the version. Release 0.1 reads that frame
//! with the same meaning as those before it, so it can open the folder until the version has moved.

mod spec;

use std::sync::Arc;

use crate::base::Error;
use crate::control::{ControlLog, Definitions, QueryRecord};
use crate::store::Store;

pub fn migrate(store: &Store, control: &mut ControlLog) -> Result<(), Error> {
    if store.format() == 1 {
        control.replace(definitions(store, control))?;
        store.finish_migration()?;
        tracing::info!("the data folder now has format 2, which release 0.1 cannot open");
    }
    Ok(())
}

/// What the control log holds, as it is in format 2.
pub fn definitions(store: &Store, control: &ControlLog) -> Definitions {
    let mut definitions = control.definitions.clone();
    if store.format() == 1 {
        definitions.queries.values_mut().map(Arc::make_mut).for_each(rewrite);
    }
    definitions
}

/// A migration that was cut short starts over, so this must leave its own output as it is.
fn rewrite(record: &mut QueryRecord) {
    spec::keep_meaning(&mut record.spec);
    record.has_older_results = true;
}

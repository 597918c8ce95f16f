//! Gives a query's checkpoints named tables, and leaves the old ones where release 0.1 finds them.

use std::sync::Arc;

use crate::base::{Error, codec};
use crate::engine::format_1;
use crate::paged::{Pool, Stored};
use crate::plan::Plan;
use crate::runtime::checkpoint::ReplayState;
use crate::store::{Checkpoint, Checkpoints, FORMAT_BIT, Generation, StoreError};

pub fn convert(
    stored: &Checkpoints,
    pool: &Pool,
    query: u64,
    name: &str,
    plan: &Arc<Plan>,
) -> Result<(), Error> {
    // What an earlier try left may be older than what release 0.1 has stored since.
    stored.delete(query)?;
    for generation in [Generation::Previous, Generation::Latest] {
        let Some(Checkpoint { mut header, parts, .. }) =
            stored.load(query ^ FORMAT_BIT, generation)?
        else {
            continue;
        };
        let space = pool.space(stored.runs().files());
        let converted = format_1::convert(plan, &parts, space.clone());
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

//! What belongs to the query and its sources: cursors, counts, watermarks and backlogs.

use crate::engine::Engine;
use crate::engine::codec::{Reader, Unreadable};
use crate::engine::snapshot::{BACKLOGS, POSITION, WATERMARK};
use crate::engine::state::{Load, Owner, TableName, Tables};
use crate::paged::Table;

/// These tables have kept their layout, and lie in the order in which the engine asks for them.
struct EndToEnd<'r, 'a>(&'r mut Reader<'a>);

impl Tables for EndToEnd<'_, '_> {
    fn load(&mut self, owner: Owner, table: TableName, load: Load) -> Result<(), Unreadable> {
        match (owner, table) {
            (Owner::Query, POSITION | BACKLOGS) | (Owner::Source(_), WATERMARK) => load(self.0),
            _ => Ok(()),
        }
    }

    fn load_paged(&mut self, _: Owner, _: TableName, _: &mut Table) -> Result<(), Unreadable> {
        Ok(())
    }
}

/// Leaves the steps of `engine` blank.
pub fn load(reader: &mut Reader, engine: &mut Engine) -> Result<(), Unreadable> {
    engine.load(&mut EndToEnd(reader))?;
    for partitions in engine.watermarks.iter_mut().filter_map(|source| source.partitions_mut()) {
        partitions.judge_all(engine.watermark, engine.clock);
    }
    Ok(())
}

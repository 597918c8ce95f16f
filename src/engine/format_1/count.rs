//! Count windows: the count of rows taken, and then each key with its own count and its panes.

use super::Old;
use crate::engine::aggregate::{Groups, Intake};
use crate::engine::codec::Unreadable;
use crate::engine::operator::tables::SKETCHES;
use crate::engine::state::{OwnSaver, TableName};
use crate::plan::Aggregate;

const COUNTERS: TableName = TableName { name: "counters", version: 1 };

pub fn convert(old: &mut Old, step: &Aggregate, tables: &mut OwnSaver) -> Result<(), Unreadable> {
    tables.table(SKETCHES).put(&true);
    let (reader, writer) = (&mut old.reader, tables.table(COUNTERS));
    let mut groups = Groups::new(&step.calls, Intake::default());
    let (arrivals, keys): (u64, usize) = reader.take()?;
    writer.put(&(arrivals, keys));
    for _ in 0..keys {
        writer.put_bytes(reader.take_bytes()?);
        let (seen, panes): (u64, usize) = reader.take()?;
        writer.put(&(seen, panes));
        for _ in 0..panes {
            let (events_before, group): (u64, _) = (reader.take()?, groups.load(reader)?);
            writer.put(&events_before);
            groups.save(group, writer);
            groups.close(&[group]);
        }
        writer.cut_if_large();
    }
    Ok(())
}

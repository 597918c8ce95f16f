//! An interval join: the count of rows taken, and then the rows that wait on each side.

use super::Old;
use crate::engine::codec::{Unreadable, require};
use crate::engine::operator::tables::FREED;
use crate::engine::state::{OwnSaver, TableName};
use crate::plan::IntervalJoin;
use crate::time::{Duration, Timestamp};

const ROWS: TableName = TableName { name: "joined rows", version: 1 };

pub fn convert(
    old: &mut Old,
    step: &IntervalJoin,
    tables: &mut OwnSaver,
) -> Result<(), Unreadable> {
    // Format 1 does not say what was freed, so this is the most that can have been.
    let watermark = old.watermark - Duration::MILLISECOND;
    let reaches = [step.upper, Duration::ZERO - step.lower];
    tables.table(FREED).put(&reaches.map(|reach| (watermark - reach).timestamp()));

    let (reader, writer) = (&mut old.reader, tables.table(ROWS));
    let arrivals: u64 = reader.take()?;
    writer.put(&arrivals);
    for _side in 0..2 {
        let rows = reader.take_count()?;
        writer.put(&rows);
        for _ in 0..rows {
            let (time, arrival): (Timestamp, u64) = reader.take()?;
            let (key_length, can_match, is_matched): (usize, bool, bool) = reader.take()?;
            let key_and_row = reader.take_bytes()?;
            require(key_length <= key_and_row.len())?;
            writer.put(&(time, arrival, key_length, can_match, is_matched));
            writer.put_bytes(key_and_row);
            writer.cut_if_large();
        }
    }
    Ok(())
}

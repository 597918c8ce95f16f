//! An interval join: the count of rows taken, and then the rows that wait on each side, by time
//! and arrival.

use super::Old;
use crate::engine::codec::Unreadable;
use crate::engine::keying::decode_values;
use crate::engine::operator::Operator;
use crate::engine::operator::tables::{IntervalJoin, UNMATCHABLE};
use crate::engine::state::OwnSaver;
use crate::expr::Value;
use crate::plan;
use crate::time::{Instant, Timestamp};

pub fn convert(
    old: &mut Old,
    step: &plan::IntervalJoin,
    tables: &mut OwnSaver,
) -> Result<(), Unreadable> {
    let (reader, mut join) = (&mut old.reader, IntervalJoin::new(step.clone(), &old.space));
    // Format 1 does not say what was freed, so this is the most that can have been.
    join.assume_freed(old.watermark);
    let _arrivals: u64 = reader.take()?;
    for (side, time_column) in [step.left_time, step.right_time].into_iter().enumerate() {
        for _ in 0..reader.take_count()? {
            let (time, _arrival): (Timestamp, u64) = reader.take()?;
            let (key_length, can_match, is_matched): (usize, bool, bool) = reader.take()?;
            let (key, row) = reader.take_bytes()?.split_at_checked(key_length).ok_or(Unreadable)?;
            let key = if can_match { key } else { UNMATCHABLE };
            let nanos = match decode_values(row).nth(time_column) {
                Some(Value::Time(time)) => time.nanos(),
                _ => 0,
            };
            join.adopt(side, Instant::new(time, nanos), (key, row), is_matched);
        }
    }
    join.save(tables);
    Ok(())
}

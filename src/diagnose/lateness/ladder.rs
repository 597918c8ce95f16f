//! Round delays, such as someone would write in a spec.

use crate::time::Duration;

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// Each unit, with the multiples of it that are round.
const RUNGS: [(i64, &[i64]); 5] = [
    (1, &[10, 50, 100, 200, 500]),
    (SECOND, &[1, 2, 5, 10, 30]),
    (MINUTE, &[1, 2, 5, 10, 30]),
    (HOUR, &[1, 2, 6, 12]),
    (DAY, &[1, 2, 7, 30]),
];
/// Each costs a replay.
const MOST_TRIED: usize = 8;

/// In ascending order, from the last rung below `least` to the first that covers `most`. Beyond the
/// highest, that is `most` itself.
pub fn spanning(least: Duration, most: Duration) -> Vec<Duration> {
    if least > most {
        return Vec::new();
    }
    let rungs = RUNGS.iter().flat_map(|(unit, counts)| counts.iter().map(move |n| n * unit));
    let mut rungs: Vec<Duration> = rungs.map(Duration::from_millis).collect();
    let below = rungs.partition_point(|rung| *rung < most);
    let top = rungs.get(below).copied().unwrap_or(most);
    rungs.truncate(below);
    rungs.push(top);
    rungs.split_off(rungs.partition_point(|rung| *rung < least).saturating_sub(1))
}

/// A few of them, evenly spaced, with the highest.
pub fn thinned(ladder: &[Duration]) -> Vec<Duration> {
    ladder.iter().rev().step_by(ladder.len().div_ceil(MOST_TRIED).max(1)).copied().collect()
}

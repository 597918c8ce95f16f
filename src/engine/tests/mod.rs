//! Tests of the whole engine: specs are compiled, and run over a log in memory.
//!
//! The random ones take their cases from seeds. `TIDEGATE_TEST_CASES=100000` runs more of them, and
//! `TIDEGATE_TEST_SEED=17` runs only the one that a failure named.

mod agreement;
mod alerts;
mod answers;
mod backfill;
mod bad_values;
mod bounds;
mod chains;
mod changes;
mod changing_alerts;
mod compositions;
mod draws;
mod expiry;
mod fills;
mod harness;
mod head_starts;
mod invariant;
mod joins;
mod key_time;
mod large;
mod late_rows;
mod long_keys;
mod mixed_types;
mod model;
mod ordered;
mod paging;
mod partitions;
mod pieces;
mod random;
mod rankings;
mod replacing;
mod scenario;
mod statistics;
mod stored_plans;
mod subqueries;
mod tables;
mod unnest;
mod unwindowed;
mod zones;

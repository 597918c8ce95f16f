//! Whether a new source does better to read a table's history than its latest files.

use super::actions::{Add, Effect};
use super::log::{Commit, Head};
use super::protocol::check_reading;
use super::table::{Table, relative_path};
use crate::connectors::driver::AttemptError;

/// Compaction mixes old rows with new ones, which makes them late. This says whether the table was
/// compacted, and its appends still give the very same rows in their first order.
pub fn undoes_compaction(table: &Table<'_>, latest: &Head) -> Result<bool, AttemptError> {
    let is_there = |add: &Add| {
        relative_path(&add.path).is_some_and(|path| matches!(table.data_file(&path), Ok(Some(_))))
    };
    let (mut head, mut was_compacted) = (Head::default(), false);
    for version in 0..=latest.version {
        let Some(commit) = Commit::read(table, version)? else { return Ok(false) };
        head.apply(&commit);
        let added = commit.actions.iter().filter_map(|action| action.add.as_ref());
        if Effect::of(&commit.actions) != Effect::Append
            || head.metadata.schema_string != latest.metadata.schema_string
            || check_reading(&head.protocol, &head.metadata).is_err()
            || !added.filter(|add| add.changes_rows()).all(is_there)
        {
            return Ok(false);
        }
        was_compacted |= commit.actions.iter().any(|action| action.remove.is_some());
    }
    Ok(was_compacted)
}

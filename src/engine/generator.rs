//! A watermark that a user's function generates, from each event and a state for its partition.

use super::Engine;
use super::chunk::Chunk;
use crate::expr::{BadValue, Expr, Scope, ScriptCall};
use crate::plan::{Source, Strategy};
use crate::time::Timestamp;

/// Nothing interrupts the reading of a round, and one call may take long.
pub const EVENTS_PER_ROUND: usize = 64;

/// Whether it calls a user's function for an event's time or its mark.
pub fn is_scripted(source: &Source) -> bool {
    let calls = |expr: &Expr| expr.contains(&|part| matches!(part, Expr::Script(_)));
    calls(&source.time)
        || matches!(&source.watermark.strategy, Strategy::Punctuated { when, at }
            if at.iter().chain([when]).any(calls))
}

impl Engine {
    /// The time that an event gives its partition's watermark, if any.
    pub(super) fn generate(
        &mut self,
        (source, call): (usize, &ScriptCall),
        (partition, time): (&str, Timestamp),
        (chunk, row): (&Chunk, usize),
        scope: &Scope,
    ) -> Result<Option<Timestamp>, BadValue> {
        let Some(partitions) = self.watermarks[source].partitions_mut() else { return Ok(None) };
        let (row, id) = (chunk.row(row), partitions.find_or_add(partition, self.clock));
        let arguments = call.arguments.iter().map(|argument| argument.eval(&row, scope));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let (mark, state) =
            call.script.generate((partition, time, partitions.generated(id)), &arguments)?;
        partitions.set_generated(id, state);
        Ok(mark)
    }
}

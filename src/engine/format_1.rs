//! Brings over a checkpoint of format 1, for that format's migration alone.
//!
//! Format 1 has no names: its tables lie end to end, in the order in which the engine asks for them.
//! Those that it lacks, or has in another form, are made here.

use std::sync::Arc;

use super::aggregate::{Groups, Intake};
use super::codec::{Reader, Unreadable, Writer};
use super::keying::StoredKeys;
use super::operator::tables::{FREED, HELD_ROWS, SESSIONS, SKETCHES};
use super::row::RowBuffer;
use super::snapshot::{EXCEPTIONS, HIGHEST_TIMES};
use super::state::{Load, Owner, TableName, Tables};
use super::window::SessionIndex;
use super::{Engine, Failure, Window};
use crate::expr::{Value, json};
use crate::paged::Space;
use crate::plan::{self, Aggregate, Grouping, Plan, Step, StepId, Windows};
use crate::time::{Duration, Watermark};

/// Gives the parts that [`Engine::restore`] takes.
///
/// # Errors
/// Unless `parts` are a checkpoint of format 1 that fits the plan.
pub fn convert(plan: &Arc<Plan>, parts: &[Vec<u8>]) -> Result<Vec<Vec<u8>>, Failure> {
    let reader = Reader::new(parts.iter().map(Vec::as_slice));
    let mut old = Format1 { plan, reader, sessions: None };
    let mut engine = Engine::new(Arc::clone(plan), &[], u64::MAX, Space::in_memory(u64::MAX));
    engine.load(&mut old).and(old.reader.finish()).map_err(|Unreadable| Failure::Damaged)?;
    for partitions in engine.watermarks.iter_mut().filter_map(|source| source.partitions_mut()) {
        partitions.judge_all(engine.watermark, engine.clock);
    }
    let mut saver = engine.save();
    for (id, step) in plan.steps.iter().enumerate() {
        let mut own = saver.of(Owner::Step(id));
        match (step, &old.sessions) {
            (Step::Dedupe { .. }, Some(sessions)) => {
                sessions.save(own.table(SESSIONS), |()| {}, |(), _| {})
            }
            // The most that can have been freed.
            (Step::IntervalJoin(plan::IntervalJoin { lower, upper, .. }), _) => {
                let watermark = engine.watermark - engine.graph.lag(id) - Duration::MILLISECOND;
                let reaches = [*upper, Duration::ZERO - *lower];
                own.table(FREED).put(&reaches.map(|reach| (watermark - reach).timestamp()));
            }
            _ => {}
        }
    }
    Ok(saver.finish(plan.fingerprint()))
}

struct Format1<'a> {
    plan: &'a Plan,
    reader: Reader<'a>,
    /// Those of the first step that has any, which `dedupe` used to ask.
    sessions: Option<SessionIndex<()>>,
}

impl Tables for Format1<'_> {
    fn load_paged(
        &mut self,
        _: Owner,
        _: TableName,
        _: &mut crate::paged::Table,
    ) -> Result<(), Unreadable> {
        Ok(())
    }

    fn load(&mut self, owner: Owner, table: TableName, load: Load) -> Result<(), Unreadable> {
        let mut made = Writer::default();
        match (table, owner) {
            (EXCEPTIONS | HIGHEST_TIMES | SESSIONS | FREED, _) => return Ok(()),
            (SKETCHES, _) => made.put(&true),
            (HELD_ROWS, _) => self.held_rows(&mut made)?,
            (_, Owner::Step(step)) => {
                self.note_sessions(step)?;
                return load(&mut self.reader);
            }
            (_, Owner::Query | Owner::Source(_)) => return load(&mut self.reader),
        }
        load(&mut Reader::new(made.finish().iter().map(Vec::as_slice)))
    }
}

impl Format1<'_> {
    /// Format 1 has each as the JSON of its result.
    fn held_rows(&mut self, made: &mut Writer) -> Result<(), Unreadable> {
        let windows = self.reader.take_count()?;
        made.put(&windows);
        for _ in 0..windows {
            let (window, rows) = (Window::load(&mut self.reader)?, self.reader.take_count()?);
            made.put(&(window, rows));
            for _ in 0..rows {
                made.put_bytes(self.reader.take_bytes()?);
                made.put_bytes(&encoded_row(self.plan, self.reader.take()?));
            }
        }
        Ok(())
    }

    /// Looks ahead at the step's table.
    fn note_sessions(&mut self, step: StepId) -> Result<(), Unreadable> {
        let (parts, mut groups) = match &self.plan.steps[step] {
            _ if self.sessions.is_some() => return Ok(()),
            Step::AssignWindows(plan::AssignWindows { partition_by, .. }) => (partition_by, None),
            Step::Aggregate(Aggregate {
                grouping: Grouping::Windows(Windows::Session { .. }),
                keys,
                calls,
                ..
            }) => (keys, Some(Groups::new(calls, Intake::default()))),
            _ => return Ok(()),
        };
        let (reader, sessions) =
            (&mut self.reader.clone(), self.sessions.insert(SessionIndex::default()));
        let _arrivals: u64 = reader.take()?;
        sessions.load(
            reader,
            StoredKeys { parts, keeps_apart: false },
            |sessions, key, window, reader| {
                sessions.enter(key, window, Watermark::Unknown, &mut Vec::new(), |(), ()| {});
                match &mut groups {
                    Some(groups) => groups.load(reader).map(|group| groups.close(&[group])),
                    None => RowBuffer::load(reader).map(drop),
                }
            },
        )
    }
}

fn encoded_row(plan: &Plan, result: &str) -> Vec<u8> {
    let mut row = Vec::new();
    let columns = plan.output.columns.iter().zip(&plan.output.facts);
    for (((_, column), facts), (_, raw)) in columns.zip(json::members(result)) {
        let value = Value::from_json(raw);
        let time = facts.is_timestamp.then(|| value.to_timestamp().ok()).flatten().flatten();
        row.resize(row.len().max(column + 1), Value::Null);
        row[*column] = time.map_or(value, Value::Time);
    }
    let mut encoded = Vec::new();
    row.iter().for_each(|value| value.write_exact(&mut encoded));
    encoded
}

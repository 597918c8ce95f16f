//! Brings over a checkpoint of format 1, for that format's migration alone.
//!
//! Format 1 has no names: the query's position comes first, and then each step's state in the order
//! of the plan. Each file here reads the old bytes of one kind of step, and writes today's tables.

mod aggregation;
mod collect;
mod count;
mod dedupe;
mod interval_join;
mod position;
mod rows;
mod sessions;
mod window_join;

use std::sync::Arc;

use super::codec::{Reader, Unreadable};
use super::state::Owner;
use super::{Engine, Failure, Snapshot, Stamp, Window};
use crate::paged::Space;
use crate::plan::{Grouping, Plan, Step, Windows};
use crate::time::Watermark;

/// What the migration knows of a query besides its plan.
#[derive(Clone, Copy)]
pub struct History {
    /// Whether its spec gives that setting.
    pub has_dedupe_within: bool,
    /// Release 0.1 has read no later write for it.
    pub read_up_to: Stamp,
}

/// What is left to read, and what all steps share.
struct Old<'a> {
    plan: &'a Plan,
    history: History,
    reader: Reader<'a>,
    /// Makes today's paged tables.
    space: Space,
    /// That of the input of the step being read.
    watermark: Watermark,
}

/// Each session with its key as it was spelled.
type SessionBounds<'a> = Vec<(&'a [u8], Window)>;

/// Gives what [`Engine::restore`] takes.
///
/// # Errors
/// Unless `parts` are a checkpoint of format 1 that fits the plan.
pub fn convert(
    plan: &Arc<Plan>,
    history: History,
    parts: &[Vec<u8>],
    space: Space,
) -> Result<Snapshot, Failure> {
    let reader = Reader::new(parts.iter().map(Vec::as_slice));
    let engine = Engine::new(Arc::clone(plan), &[], u64::MAX, space.clone());
    let old = Old { plan, history, reader, space, watermark: Watermark::Unknown };
    convert_all(old, engine).map_err(|Unreadable| Failure::Damaged)
}

fn convert_all(mut old: Old, mut engine: Engine) -> Result<Snapshot, Unreadable> {
    position::load(&mut old.reader, &mut engine)?;
    engine.assume_any_past();
    // The steps' tables are blank here, and those that format 1 has are then written anew.
    let mut saver = engine.save_whole();
    let (plan, old_steps) = (old.plan, &mut old);
    let (mut dedupes, mut first_sessions) = (Vec::new(), None);
    for (id, step) in plan.steps.iter().enumerate() {
        let (old, tables) = (&mut *old_steps, &mut saver.of(Owner::Step(id)));
        old.watermark = engine.watermark - engine.graph.lag(id);
        let mut bounds = None;
        match step {
            // No query could read rows that change, so a scan held none.
            Step::Scan(_) | Step::Union(_) | Step::Filter(_) | Step::Project(_) => {}
            Step::Unnest(_) | Step::Sort(_) | Step::Over(_) | Step::Recognize(_) => {
                return Err(Unreadable);
            }
            Step::RegularJoin(_) | Step::Values(_) | Step::ResultTable(_) | Step::Settle(_) => {
                return Err(Unreadable);
            }
            Step::Expand(_) | Step::SetOperation(_) | Step::FirstRow(_) | Step::TopN(_) => {
                return Err(Unreadable);
            }
            Step::CurrentRows(_)
            | Step::TemporalJoin(_)
            | Step::LookupJoin(_)
            | Step::Process(_) => {
                return Err(Unreadable);
            }
            Step::Fill(_) | Step::Alert(_) => return Err(Unreadable),
            Step::Dedupe(step) => dedupes.push((id, step, dedupe::read(old)?)),
            Step::Aggregate(step) => match step.grouping {
                Grouping::Count { size, slide } => {
                    count::convert(old, step, (size, slide), tables)?
                }
                Grouping::Windows(_) | Grouping::Assigned(_) | Grouping::Running => {
                    bounds = aggregation::convert(old, step, tables)?;
                }
            },
            Step::AssignWindows(step) => match step.windows {
                Windows::Session { .. } => bounds = Some(sessions::convert(old, step, tables)?),
                Windows::Zoned { .. } => return Err(Unreadable),
                Windows::Tumbling { .. } | Windows::Sliding { .. } | Windows::Cumulative { .. } => {
                }
            },
            Step::Collect(step) => collect::convert(old, step, tables)?,
            Step::WindowJoin(step) => window_join::convert(old, step, tables)?,
            Step::IntervalJoin(step) => interval_join::convert(old, step, tables)?,
        }
        first_sessions = first_sessions.or(bounds);
    }
    // `dedupe` had no sessions of its own, and asked the first step that has any.
    let sessions = first_sessions.unwrap_or_default();
    for (id, step, memories) in dedupes {
        dedupe::write(&old, (id, step), &memories, &sessions, &mut saver.of(Owner::Step(id)));
    }
    old.reader.finish().map(|()| engine.snapshot_of(saver, &engine.plan))
}

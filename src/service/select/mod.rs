//! A query that runs once: an engine of its own reads what the logs hold, and is drained.

mod causes;
mod reader;
mod rows;

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;

use self::causes::Causes;
pub use self::reader::Permit;
use self::reader::ReaderView;
use self::rows::{Rows, Shape};
use super::queries::CatalogView;
use super::rows::PresentInputs;
use super::waiting::{Patience, blocking};
use super::{Parts, ResultFilter, Service};
use crate::base::Error;
use crate::diagnose::explain::FieldCheck;
use crate::engine::{CorrectedRun, Cursor, Engine};
use crate::paged::Reservation;
use crate::plan::spec::QuerySpec;
use crate::plan::{self, Catalog, Checked, Origin, Output, OutputMode};
use crate::runtime::admission::Cancellation;
use crate::runtime::excerpt::describe_cut;
use crate::runtime::query::{Query, Source};
use crate::runtime::replay::{Replay, ReplayError, break_if, drain_corrected};
use crate::runtime::runner::Inputs;

/// Requests whose rows take more go on one at a time.
const SMALL_ANSWER_BYTES: usize = 256 << 10;

/// The rows that one request has selected so far, in all its statements.
#[derive(Default)]
pub(super) struct Answer {
    bytes: usize,
    turn: Option<(OwnedMutexGuard<()>, Reservation)>,
}

impl Answer {
    /// Call with no place among the selects, since whoever has the turn may be waiting for one.
    async fn make_room(&mut self, parts: &Parts, bytes: usize) -> Result<(), Error> {
        self.bytes += bytes;
        if self.bytes > SMALL_ANSWER_BYTES && self.turn.is_none() {
            let turn = parts.unless_closing(Arc::clone(&parts.runtime.large_select).lock_owned());
            self.turn = Some((turn.await?, parts.runtime.memory.reserve(0)));
        }
        // The rows are copied once on their way out.
        self.turn.iter_mut().for_each(|(_, memory)| memory.resize(2 * self.bytes as u64));
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum Purpose {
    /// A SQL `SELECT`: no event is late, and the rows are bare.
    Select,
    /// The query runs as if it were registered, and each row comes with its window and key.
    Preview { limit: usize },
}

#[derive(Clone, Debug)]
pub struct Selected {
    /// A JSON array.
    pub rows: Vec<u8>,
    pub is_truncated: bool,
    pub rejected: u64,
    pub reject_causes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Service {
    /// The rows that `spec` would leave if it were registered and drained now. Nothing is stored.
    pub async fn preview(&self, spec: QuerySpec, limit: usize) -> Result<Selected, Error> {
        self.select(spec, Purpose::Preview { limit }, &mut Answer::default()).await
    }

    pub(super) async fn select(
        &self,
        spec: QuerySpec,
        purpose: Purpose,
        answer: &mut Answer,
    ) -> Result<Selected, Error> {
        self.select_for(None, spec, purpose, answer).await
    }

    /// With a permit, it may read only what that allows.
    pub(super) async fn select_for(
        &self,
        permit: Option<Permit>,
        spec: QuerySpec,
        purpose: Purpose,
        answer: &mut Answer,
    ) -> Result<Selected, Error> {
        let parts = self.parts()?;
        let room = parts.runtime.one_shot_bytes().saturating_sub(answer.bytes);
        let (rows, warnings) = run(self, permit, spec, purpose, room).await?;
        answer.make_room(&parts, rows.bytes).await?;
        self.0.memory.wait_for_spooling().await;
        let Rows { is_truncated, rejected, .. } = rows;
        Ok(Selected {
            reject_causes: rows.causes.lines.clone(),
            rows: blocking(move || rows.render()).await??,
            is_truncated,
            rejected,
            warnings,
        })
    }
}

/// With the warnings. `room` is in bytes.
async fn run(
    service: &Service,
    permit: Option<Permit>,
    spec: QuerySpec,
    purpose: Purpose,
    room: usize,
) -> Result<(Rows, Vec<String>), Error> {
    let parts = service.parts()?;
    let (compiler, reader) = (Arc::clone(&parts), permit.clone());
    let (mut checked, upstream) = blocking(move || {
        let view = CatalogView::new(&compiler, "");
        let (limits, now) = (&compiler.runtime.limits.plan, compiler.runtime.timeline.now());
        let compile = |view: &dyn Catalog| match purpose {
            Purpose::Select => plan::compile_batch(&spec, view, limits, now),
            Purpose::Preview { .. } => plan::compile(&spec, view, limits),
        };
        let checked = match reader.as_ref().map(|permit| ReaderView::new(&view, permit)) {
            Some(narrow) => narrow.judge(compile),
            None => compile(&view).map_err(Error::from),
        };
        checked.map(|checked| (checked, view.queries.into_inner()))
    })
    .await??;
    let (mut sources, mut present) = (Vec::new(), PresentInputs::default());
    let mut sees_all = true;
    for source in &checked.plan.sources {
        sources.push(match &source.origin {
            Origin::Stream(name) => Source::Stream(parts.catalog.stream(name)?),
            Origin::Query(name) => {
                let query = upstream.get(name).ok_or_else(|| Error::QueryNotFound(name.clone()))?;
                if !parts.catch_up(query, Patience::Read).await {
                    checked.warnings.push(format!(
                        "query `{name}` is paused, failed or behind, so its latest rows are missing"
                    ));
                }
                let filter = permit.as_ref().map_or(Some(ResultFilter::default()), |it| it(name));
                let filter = filter.ok_or_else(|| Error::NotReadable(name.clone()))?;
                sees_all &= filter.is_empty();
                filter.has_judged(service, name, query.id)?;
                let is_select = matches!(purpose, Purpose::Select);
                if is_select && reads_present_rows(source, query)? || !filter.is_empty() {
                    let place = (sources.len(), source.is_table);
                    present.add(&parts, place, query, &filter.lookup()).await?;
                }
                if !filter.has_judged(service, name, query.id)? {
                    return Err(Error::QueryBehind(name.clone()));
                }
                Source::Query(Arc::clone(query))
            }
        });
    }
    parts.await_writers(&sources).await;
    let kept = Arc::clone(&parts);
    let select = move |cancellation| {
        // The check tells of the fields of any recent row.
        checked.warnings.extend(match sees_all {
            true => FieldCheck::new(&kept.catalog, &kept.runtime, &checked).verdict()?,
            false => checked.objections.clone().or(Vec::new())?,
        });
        execute(&kept, checked, (purpose, room), (&sources, present), &cancellation)
    };
    parts.replay_once(&parts.runtime.selects, select).await
}

/// Whether a `SELECT` reads those of that query, and not its results. Rows with no key are in no open
/// window, so their results say all, and a join `FOR SYSTEM_TIME` needs the earlier rows too.
fn reads_present_rows(source: &plan::Source, query: &Query) -> Result<bool, Error> {
    let checked = query.checked()?;
    let Output { key, mode, .. } = &checked.plan.output;
    Ok(key.is_some() && (!source.is_table || *mode == OutputMode::Complete))
}

fn execute(
    parts: &Parts,
    checked: Checked,
    (purpose, most_bytes): (Purpose, usize),
    (sources, present): (&[Source], PresentInputs),
    cancellation: &Cancellation,
) -> Result<(Rows, Vec<String>), Error> {
    let wanted = Vec::from_iter(checked.plan.sources.iter().map(|it| checked.start_of(it)));
    let Checked { mut plan, mut warnings, .. } = checked;
    let mut starts = Vec::new();
    for (source, start) in sources.iter().zip(wanted) {
        let (start, is_cut) = source.locate(start)?;
        warnings.extend(is_cut.then(|| describe_cut(&parts.runtime, source, start)));
        let start = if present.has(starts.len()) { Cursor::default() } else { start };
        starts.push(start);
    }
    let most = parts.runtime.limits.max_select_rows;
    let (most_rows, is_bare) = match purpose {
        Purpose::Select => (most, true),
        Purpose::Preview { limit } => (limit.min(most), false),
    };
    // One more tells that the answer is cut.
    Arc::make_mut(&mut plan).stop_ranking_after((most_rows as u64).saturating_add(1));
    let (updates, space) = (!plan.has_final_rows(), parts.runtime.space());
    let mut rows = Rows::new(Shape { most_rows, most_bytes, is_bare, updates }, &space);
    rows.causes = Causes::of(sources);
    let (horizon, limit) = (parts.runtime.timeline.horizon(), parts.runtime.limits.max_state_bytes);
    let mut logs = sources.iter().enumerate().filter(|(number, _)| !present.has(*number));
    let has_corrections =
        logs.any(|(_, it)| matches!(it, Source::Query(it) if it.has_been_repaired()));
    let heed = || cancellation.check().map_err(|_| Error::ShuttingDown);
    let mut input = present.beside(Inputs::new(&parts.runtime, sources), horizon, &heed)?;
    let drained = if has_corrections {
        let run = CorrectedRun::new(&plan, &starts, horizon, limit, &space);
        drain_corrected(run, &mut input, cancellation, &mut rows, Rows::is_full)
            .map(|rejected| rows.rejected = rejected)
    } else {
        let replay = Replay { engine: Engine::new(plan, &starts, limit, space), input };
        replay.drain(horizon, cancellation, &mut rows, |_, rows| break_if(rows.is_full()))
    };
    drained.map_err(|error| match error {
        ReplayError::Cancelled => Error::ShuttingDown,
        error => Error::SelectFailed(error.to_string()),
    })?;
    Ok((rows, warnings))
}

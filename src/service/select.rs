//! A query that runs once: an engine of its own reads what the logs hold, and is drained.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::queries::CatalogView;
use super::waiting::{Patience, blocking};
use super::{Parts, Service};
use crate::base::{Error, json};
use crate::diagnose::explain::FieldCheck;
use crate::engine::{Engine, Forecast, Kind, Reject, ResultRow, Sink, Stamp, Window};
use crate::plan::spec::QuerySpec;
use crate::plan::{self, Checked, Origin};
use crate::runtime::admission::Cancellation;
use crate::runtime::excerpt::describe_cut;
use crate::runtime::query::Source;
use crate::runtime::replay::{Replay, ReplayError, break_if};
use crate::runtime::runner::Inputs;
use crate::runtime::table;

const ANSWER_BYTES: usize = 64 << 20;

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
    pub warnings: Vec<String>,
}

impl Service {
    /// The rows that `spec` would leave if it were registered and drained now. Nothing is stored.
    pub async fn preview(&self, spec: QuerySpec, limit: usize) -> Result<Selected, Error> {
        run(self.parts()?, spec, Purpose::Preview { limit }).await
    }
}

pub(super) async fn run(
    parts: Arc<Parts>,
    spec: QuerySpec,
    purpose: Purpose,
) -> Result<Selected, Error> {
    let compiler = Arc::clone(&parts);
    let (mut checked, upstream) = blocking(move || {
        let view = CatalogView::new(&compiler, "");
        let (limits, now) = (&compiler.runtime.limits.plan, compiler.runtime.timeline.now());
        let checked = match purpose {
            Purpose::Select => plan::compile_batch(&spec, &view, limits, now),
            Purpose::Preview { .. } => plan::compile(&spec, &view, limits),
        };
        checked.map(|checked| (checked, view.queries.into_inner()))
    })
    .await??;
    let mut sources = Vec::new();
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
                Source::Query(Arc::clone(query))
            }
        });
    }
    let kept = Arc::clone(&parts);
    let select = move |cancellation| execute(&kept, checked, purpose, &sources, &cancellation);
    parts.replay_once(&parts.runtime.selects, select).await
}

fn execute(
    parts: &Parts,
    checked: Checked,
    purpose: Purpose,
    sources: &[Source],
    cancellation: &Cancellation,
) -> Result<Selected, Error> {
    let absent_fields = FieldCheck::new(&parts.catalog, &parts.runtime, &checked).verdict()?;
    let Checked { plan, start, mut warnings, .. } = checked;
    warnings.extend(absent_fields);
    let mut starts = Vec::new();
    for source in sources {
        let (start, is_cut) = source.locate(start)?;
        warnings.extend(is_cut.then(|| describe_cut(&parts.runtime, source, start)));
        starts.push(start);
    }
    let most = parts.runtime.limits.max_select_rows;
    let (limit, are_bare) = match purpose {
        Purpose::Select => (most, true),
        Purpose::Preview { limit } => (limit.min(most), false),
    };
    let mut rows = Rows { limit, are_bare, updates: !plan.has_final_rows(), ..Rows::default() };
    let replay = Replay {
        engine: Engine::new(
            plan,
            &starts,
            parts.runtime.limits.max_state_bytes,
            parts.runtime.space(),
        ),
        input: Inputs::new(&parts.runtime, sources),
    };
    let is_full = |_: &mut Engine, rows: &Rows| break_if(rows.is_truncated && !rows.updates);
    let drained = replay.drain(parts.runtime.timeline.horizon(), cancellation, &mut rows, is_full);
    drained.map_err(|error| match error {
        ReplayError::Cancelled => Error::ShuttingDown,
        error => Error::SelectFailed(error.to_string()),
    })?;
    let mut array = json::Array::new();
    rows.rows.values().for_each(|row| array.element().extend_from_slice(row));
    let Rows { is_truncated, rejected, .. } = rows;
    Ok(Selected { rows: array.finish(), is_truncated, rejected, warnings })
}

/// The table that a consumer of the results would hold, in the order in which rows last came.
#[derive(Default)]
struct Rows {
    limit: usize,
    are_bare: bool,
    updates: bool,
    given: u64,
    rows: BTreeMap<u64, Vec<u8>>,
    places: BTreeMap<(Option<Window>, Vec<u8>), u64>,
    bytes: usize,
    is_truncated: bool,
    rejected: u64,
}

impl Sink for Rows {
    fn result(&mut self, result: &ResultRow<'_>) {
        if result.kind == Kind::Reset {
            self.rows.clear();
            self.places.clear();
            (self.bytes, self.is_truncated) = (0, false);
        }
        let key = result.key.filter(|_| self.updates).map(|key| (result.window, key.to_vec()));
        let place = key.as_ref().and_then(|key| self.places.remove(key));
        self.bytes -= place.and_then(|place| self.rows.remove(&place)).map_or(0, |old| old.len());
        let Some(row) = result.row.filter(|_| result.kind != Kind::Retract) else { return };
        if place.is_none() && (self.rows.len() >= self.limit || self.bytes >= ANSWER_BYTES) {
            self.is_truncated = true;
            return;
        }
        let mut text = Vec::new();
        if self.are_bare {
            text.extend_from_slice(row);
        } else {
            table::render_row(result.window, result.key, row, &mut text);
        }
        self.given += 1;
        self.bytes += text.len();
        self.rows.insert(self.given, text);
        self.places.extend(key.map(|key| (key, self.given)));
    }

    fn reject(&mut self, _: &Reject<'_>) {
        self.rejected += 1;
    }

    fn end_batch(&mut self, _: Stamp, _: Forecast) {}
}

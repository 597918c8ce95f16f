//! Resolves the names of a spec, in either form, and builds its graph.

mod aggregate;
mod alert;
mod as_of;
mod binder;
mod block;
mod bounds;
mod clocks;
mod correlation;
mod declared;
mod fill;
mod from;
mod from_syntax;
mod group;
mod grouping_sets;
mod join_kind;
mod json;
mod json_join;
mod lateral;
mod lateral_query;
mod mentions;
mod names;
mod over;
mod process;
mod qualify;
mod query;
mod random;
mod ranking;
mod recognize;
mod results;
mod script;
mod set_operation;
mod shape;
mod slips;
mod source;
mod subquery;
mod subquery_join;
mod supported;
mod syntax;
mod tables;
mod ttl_hints;
mod upstream;
mod using;
mod values;
mod window_function;

use std::collections::{BTreeMap, BTreeSet};

pub use self::aggregate::aggregate_names;
use self::binder::Names;
use self::mentions::Mention;
use self::names::Table;
use self::ranking::RankBounds;
pub use self::script::is_built_in;
use self::source::Input;
use super::graph::{Graph, NodeId, Rows, Variable};
use super::spec::QuerySpec;
use super::sql::Hints;
use super::timing::Parsed;
use super::{Catalog, Fault, Faults, PlanLimits, ScanNode, SourceColumn};
use crate::time::ClockTime;

// A WITH query is built again at each use, so a short text can ask for a plan of any size.
const MOST_NODES: usize = 256;
const MOST_VARIABLES: usize = 4096;
const MOST_COLUMNS: usize = 1000;
const TOO_WIDE: &str = "a query has at most 1000 columns and keys: select fewer";
const MOST_TERMS: usize = 500_000;
const TOO_LARGE: &str = "the query is too large once each WITH query is written out at each use: \
                         split it into queries that read one another";

/// What stays the same while one spec is lowered.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub spec: &'a QuerySpec,
    pub catalog: &'a dyn Catalog,
    pub limits: &'a PlanLimits,
    /// The query runs once, to the end of the log, so all its rows become final.
    pub is_batch: bool,
    /// What `NOW()` is in such a query. In others it is the time of each event's arrival.
    pub now: Option<ClockTime>,
}

/// The result of a query or a subquery.
struct Relation {
    rows: Rows,
    table: Table,
}

/// What the whole query gives.
pub struct Selection {
    pub rows: Rows,
    pub columns: Vec<(String, Variable)>,
    pub spreads: Vec<Variable>,
    /// For each spread, its members that are among `columns`.
    pub listed: Vec<Vec<String>>,
}

/// An expression with a fault is noted in `faults` and stands as NULL, so that the rest is still
/// checked. Only a fault that leaves nothing to go on with is returned as an error.
pub struct Lowering<'a> {
    context: Context<'a>,
    pub graph: Graph,
    pub inputs: Vec<Input>,
    pub faults: Faults,
    pub warnings: Vec<String>,
    /// See [`Checked::objections`](super::Checked::objections).
    pub objections: Faults,
    /// The users' functions that it calls.
    pub functions: BTreeSet<String>,
    mentions: Vec<Mention>,
    fills: Vec<fill::AskedFill>,
    /// The nodes of each SELECT and where it starts, an inner one before those around it.
    selects: Vec<(std::ops::Range<NodeId>, sqlparser::tokenizer::Span)>,
    /// For the plan that was last made of the graph.
    pub nodes_of_steps: Vec<NodeId>,
    /// For streams with no time field set, the `time.field` that a window of the query names. For
    /// any source, also [`clocks::PROCTIME`].
    time_fields: BTreeMap<String, String>,
    bounds: RankBounds,
    hints: Hints,
    patterns: std::rc::Rc<[super::sql::Recognition]>,
    /// The variables of the calls with `OVER` in the SELECT at hand, by [`over::address`].
    over_calls: BTreeMap<usize, Variable>,
    /// The queries around a subquery, the nearest last.
    outer: Vec<correlation::Scope>,
    /// What stands for each subquery in an expression, by where it starts.
    answers: BTreeMap<sqlparser::tokenizer::Location, crate::expr::Expr>,
    terms: usize,
    purpose: tables::Purpose,
    /// The view whose SELECT is being lowered in its place.
    view: Option<QuerySpec>,
}

/// Gives a selection only if there was no fault that kept the graph from being whole.
pub fn lower(context: Context<'_>) -> (Lowering<'_>, Option<Selection>) {
    let (mut time_fields, mut bounds) = (BTreeMap::new(), RankBounds::default());
    loop {
        let known = time_fields.len();
        let mut lowering = Lowering {
            context,
            graph: Graph::default(),
            inputs: Vec::new(),
            faults: Faults::default(),
            warnings: Vec::new(),
            objections: Faults::default(),
            functions: BTreeSet::new(),
            mentions: Vec::new(),
            fills: Vec::new(),
            selects: Vec::new(),
            nodes_of_steps: Vec::new(),
            time_fields,
            bounds,
            hints: Hints::default(),
            outer: Vec::new(),
            answers: BTreeMap::new(),
            over_calls: BTreeMap::new(),
            patterns: [].into(),
            terms: 0,
            purpose: tables::Purpose::Events,
            view: None,
        };
        let selection = lowering.selection();
        let has_learned;
        (bounds, has_learned) = lowering.learn_bounds(selection.is_ok());
        if lowering.time_fields.len() != known {
            // The field was read as a plain value so far, and is a timestamp after all.
            bounds = RankBounds::default();
        } else if !has_learned {
            let selection = selection.map_err(|fault| lowering.faults.push(fault)).ok();
            return (lowering, selection);
        }
        time_fields = lowering.time_fields;
    }
}

impl Lowering<'_> {
    fn selection(&mut self) -> Result<Selection, Fault> {
        let spec = self.context.spec;
        let keys = spec.dedupe.as_deref().map(|keys| self.parse_list("dedupe", keys));
        let Relation { mut rows, mut table } = match &spec.sql {
            Some(text) => self.sql(text)?,
            None => self.json()?,
        };
        if let Some(keys) = keys {
            self.dedupe(&mut rows, &keys);
        }
        let shown = Vec::from_iter(table.columns.iter().map(|(_, column)| *column));
        self.graph.drop_ranks_from_key(&mut rows, &shown);
        self.shape(&mut rows, &mut table)?;
        self.refuse_unused_fills();
        self.alert(&mut rows, &mut table);
        let listed = table.open.iter().map(names::Open::columns).collect();
        let spreads = table.open.iter().map(|open| self.whole_event(open)).collect();
        if self.is_too_large() {
            return Err(Fault::new(if spec.sql.is_some() { "sql" } else { "" }, TOO_LARGE));
        }
        Ok(Selection { rows, columns: names::made_unique(table.columns), spreads, listed })
    }

    fn dedupe(&mut self, rows: &mut Rows, keys: &[Parsed]) {
        let &[(scan, &ScanNode { source, .. })] = self.graph.scans(rows.node).as_slice() else {
            let message = "has no one meaning in a join or a union: deduplicate in a query of its \
                           own, and read that as `queries.NAME`";
            return self.faults.add("dedupe", message);
        };
        let Relation { rows: computed, table } = self.scanned(scan, source);
        let tables = [table];
        let names = Names { window: self.window_in_dedupe(rows), ..Names::of(&tables) };
        let mut keys = Vec::from_iter(keys.iter().map(|key| self.bind_with(key.into(), names)));
        keys.iter_mut().for_each(|key| self.graph.write_out(key, computed.node));
        let within = self.context.spec.dedupe_within.as_deref().and_then(|text| text.parse().ok());
        let time = self.graph.scan_column(scan, SourceColumn::EventTime);
        if !self.graph.dedupe(rows, keys, time, within.unwrap_or_default()) {
            let message = "could come before or after a condition on computed columns or windows: \
                           deduplicate in a query of its own, and read that as `queries.NAME`";
            self.faults.add("dedupe", message);
        }
    }

    fn is_too_large(&self) -> bool {
        let (nodes, variables) = self.graph.size();
        nodes > MOST_NODES || variables > MOST_VARIABLES || self.terms > MOST_TERMS
    }
}

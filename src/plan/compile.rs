//! From a spec to a checked plan: what concerns the query as a whole.

use std::sync::Arc;

use super::changes::Changes;
use super::graph::{self, Emitted, Variable};
use super::lower::{Context, Lowering, Selection, lower};
use super::options::{self, Options};
use super::spec::{OutputKind, QuerySpec, StreamSettings, WatermarkSpec, WindowKind};
use super::{
    Catalog, Checked, ColumnKind, Fault, Faults, Grouping, Holding, Origin, OutputColumn,
    OutputMode, Plan, PlanLimits, Source, Start, Strategy, Trigger, fault, timing,
};
use crate::expr::{Expr, ValueType};
use crate::time::{ClockTime, Duration, Zone};

/// The result depends on nothing but the spec and what the catalog answers.
pub fn compile(
    spec: &QuerySpec,
    catalog: &dyn Catalog,
    limits: &PlanLimits,
) -> Result<Checked, Faults> {
    check(Context { spec, catalog, limits, is_batch: false, now: None })
}

/// Compiles a query that is to read what the logs hold and then be drained. No stream's watermark
/// moves, so no event is late; aggregates and rankings with no window give final rows at the drain.
pub fn compile_batch(
    spec: &QuerySpec,
    catalog: &dyn Catalog,
    limits: &PlanLimits,
    now: ClockTime,
) -> Result<Checked, Faults> {
    check(Context { spec, catalog, limits, is_batch: true, now: Some(now) })
}

/// The faults that a spec has whatever the streams' settings are.
pub(super) fn faults_of_spec_alone(spec: &QuerySpec) -> Faults {
    struct Generous;

    impl Catalog for Generous {
        fn stream(&self, _: &str) -> Option<StreamSettings> {
            let watermark =
                WatermarkSpec { delay: Some("0".to_owned()), ..WatermarkSpec::default() };
            Some(StreamSettings { watermark: Some(watermark), ..StreamSettings::default() })
        }

        fn query(&self, _: &str) -> Option<Arc<Checked>> {
            None
        }
    }

    let limits = PlanLimits { max_windows_per_event: u64::MAX };
    let mut faults = compile(spec, &Generous, &limits).err().unwrap_or_default();
    // What SQL means, beyond its syntax, rests on the streams' time fields and columns.
    let reads_query = spec.from.as_ref().is_some_and(|name| name.starts_with("queries."));
    faults.0.retain(|fault| {
        let path = fault.path.as_str();
        let needs_catalog = path == "sql"
            || path.starts_with("join[")
            || path.starts_with("process.")
            || path.ends_with("generator")
            || (reads_query && path == "from");
        !needs_catalog
    });
    if let Some(text) = &spec.sql {
        faults.take_sql("sql", super::sql::parse_query(text));
    }
    faults
}

fn check(context: Context<'_>) -> Result<Checked, Faults> {
    let spec = context.spec;
    let (mut lowering, selection) = lower(context);
    let faults = &mut lowering.faults;
    check_clauses(spec, faults);
    let trigger = options::trigger(spec.trigger.as_ref(), faults);
    let start = options::start(spec, faults);
    let retention = options::retention(spec.retention.as_ref(), faults);
    let lateness = Options::new("", faults).duration("allowed_lateness", &spec.allowed_lateness);
    let state_ttl = Options::new("", faults).positive_duration("state_ttl", &spec.state_ttl);
    let Some(mut selection) = selection else { return Err(lowering.faults) };

    let mut plan = plan_of(&mut lowering, &selection, context, trigger);
    // How rows change is known only once there is a plan.
    let changes = plan.clone().map(|mut plan| plan.follow_changes(context.catalog));
    let selected = |part: &Variable| selection.columns.iter().position(|(_, it)| it == part);
    let key_columns =
        selection.rows.key.as_ref().and_then(|key| key.iter().map(selected).collect());
    if let Some(Ok(Changes::Appended)) = changes {
        Options::new("", &mut lowering.faults)
            .refuse("rows that never change", &[("key", spec.key.is_some())]);
    } else if changes.is_some_and(|changes| match changes {
        Ok(changes) => spec.key.is_some() || matches!(changes, Changes::Retracted { .. }),
        Err(_) => selection.rows.is_running && lowering.graph.shows_clock(&selection.rows),
    }) {
        lowering.set_key(&mut selection);
        lowering.key_results(&mut selection);
        plan = plan_of(&mut lowering, &selection, context, trigger);
    }
    let Some(plan) = plan else { return Err(lowering.faults) };
    let (mut plan, lateness) = (Plan { state_ttl, ..plan }, lateness.unwrap_or_default());
    let Selection { rows, columns, spreads, .. } = &selection;
    set_changes(&mut plan, context, lateness, &mut lowering);
    super::lateness::set_late_rows(&mut plan, spec, &mut lowering.faults);
    check_sources(&plan, spec, start, &mut lowering.faults);
    for source in &plan.sources {
        let inputs =
            lowering.inputs.iter().filter(|input| input.draft.source.origin == source.origin);
        lowering.warnings.extend(inputs.flat_map(|input| input.undeclared_fields(source)));
    }
    super::lateness::check_sessions(&plan, &mut lowering.objections);
    if let Some(repair) = &spec.repair {
        super::repair::check(repair, &plan, &mut lowering.faults);
    }
    if !context.is_batch {
        check_watermarks(&plan, &mut lowering);
        check_key_scope(&plan, &mut lowering);
        plan.check_growth(&mut lowering.warnings, &mut lowering.faults);
    }
    let columns = columns.iter().map(|(name, variable)| OutputColumn {
        name: name.clone(),
        kind: column_kind(&lowering, &selection, *variable),
    });
    let checked = Checked {
        fields: lowering.fields(&plan.sources),
        plan: Arc::new(plan),
        start,
        retention,
        columns: columns.collect(),
        key_columns,
        repairs_unasked: spec.repair.is_some(),
        has_other_columns: !spreads.is_empty(),
        has_window: rows.window.is_some(),
        window_shape: rows.window.as_ref().and_then(|window| window.shape.clone()),
        warnings: lowering.warnings,
        objections: lowering.objections,
        functions: lowering.functions,
    };
    lowering.faults.or(checked)
}

impl QuerySpec {
    pub(super) fn has_count_window(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.kind == Some(WindowKind::Count))
    }
}

fn check_clauses(spec: &QuerySpec, faults: &mut Faults) {
    let mut options = Options::new("", faults);
    let clauses = [
        ("from", spec.from.is_some()),
        ("join", spec.join.is_some()),
        ("where", spec.filter.is_some()),
        ("process", spec.process.is_some()),
        ("window", spec.window.is_some()),
        ("group_by", spec.group_by.is_some()),
        ("select", spec.select.is_some()),
        ("having", spec.having.is_some()),
        ("order_by", spec.order_by.is_some()),
        ("limit", spec.limit.is_some()),
    ];
    if spec.sql.is_some() {
        options.refuse("a query in `sql`, which says it all", &clauses);
    } else {
        let user = "the JSON form, where `time` and `window` have their own";
        options.refuse(user, &[("timezone", spec.timezone.is_some())]);
        options.refuse(
            "the JSON form, where `select` names them",
            &[("columns", spec.columns.is_some())],
        );
    }
    if let Some(name) = &spec.timezone {
        options.take("timezone", Zone::named(name));
    }
    // These are checked with each source too, but `sources` may replace them in all.
    if let Some(time) = &spec.time {
        timing::time(time, "time", options.faults);
    }
    if let Some(watermark) =
        spec.watermark.as_ref().filter(|watermark| watermark.strategy().is_some())
    {
        timing::watermark(watermark, "watermark", options.faults);
    }
    options.positive("limit", spec.limit);
    options.duration("dedupe_within", &spec.dedupe_within);
    match &spec.dedupe {
        None => options
            .refuse("a query with no `dedupe`", &[("dedupe_within", spec.dedupe_within.is_some())]),
        Some(keys) if keys.is_empty() => {
            options.fault("dedupe", "is empty: name a field, as in [\"id\"]")
        }
        Some(_) => {}
    }
    let has_keys = spec.group_by.as_ref().is_some_and(|keys| !keys.is_empty());
    match &spec.select {
        Some(select) if select.is_empty() && !has_keys => {
            options.fault("select", "is empty: name a column, or leave it out to get whole events");
        }
        Some(select) if select.contains_key("") => {
            options.fault("select", "has a column with no name")
        }
        _ => {}
    }
}

fn plan_of(
    lowering: &mut Lowering<'_>,
    Selection { rows, columns, spreads, listed }: &Selection,
    Context { spec, catalog, is_batch, .. }: Context<'_>,
    trigger: Trigger,
) -> Option<Plan> {
    let drafts: Vec<_> = lowering.inputs.iter().map(|input| &input.draft).collect();
    let emitted = graph::emit(&lowering.graph, &drafts, rows, columns, spreads);
    let Emitted { sources, steps, nodes, output } = lowering.faults.take("", emitted)?;
    lowering.nodes_of_steps = nodes;
    let mut plan = Plan { sources, steps, output, trigger, state_ttl: None };
    if plan.steps.iter().any(|step| step.joins_tables()) {
        plan.output.listed.clone_from(listed);
    }
    if spec.dedupe_within.is_none() {
        plan.use_default_dedupe_horizon();
    }
    super::typing::annotate(&mut plan, catalog, lowering.zone());
    plan.output.mode = match spec.output.unwrap_or(OutputKind::Append) {
        OutputKind::Append => OutputMode::Append,
        OutputKind::Update => OutputMode::Update,
        OutputKind::Complete => OutputMode::Complete,
    };
    let has_own = |source: &Source| {
        let mut inputs = lowering.inputs.iter();
        inputs.any(|it| it.draft.source.origin == source.origin && it.has_own_watermark)
    };
    let marked = plan.mark_tables(has_own, is_batch);
    lowering.faults.take("sql", marked);
    plan.time_alert(catalog);
    Some(plan)
}

/// Settles the lateness, and with it how each step's rows change.
fn set_changes(
    plan: &mut Plan,
    context: Context<'_>,
    lateness: Duration,
    lowering: &mut Lowering<'_>,
) {
    let refused_lateness =
        super::lateness::set(plan, lateness, context.catalog, &mut lowering.objections);
    let changes = plan.follow_changes(context.catalog).map_err(|cause| {
        let node = plan.unretractable_step().and_then(|step| lowering.nodes_of_steps.get(step));
        let whole = || Fault::new(if context.spec.sql.is_some() { "sql" } else { "from" }, "");
        let place = node.and_then(|node| lowering.place_of(*node)).unwrap_or_else(whole);
        lowering.faults.push(place.saying(cause.to_string()));
    });
    let faults = &mut lowering.faults;
    if let Ok(changes) = changes {
        let is_update_needless = changes == Changes::Appended
            && plan.output.mode == OutputMode::Update
            && plan.result_aggregate().is_none();
        if is_update_needless && plan.steps.iter().any(|step| step.accepts_update()) {
            plan.output.mode = OutputMode::Append;
        }
        faults.take("output", check_mode(plan, changes));
    }
    faults.take("allowed_lateness", refused_lateness);
}

fn check_mode(plan: &Plan, changes: Changes) -> Result<(), &'static str> {
    let grouping = plan.result_aggregate().map(|(_, last)| &last.grouping);
    let passes_changes_on = grouping.is_none() && changes != Changes::Appended;
    match (grouping, plan.output.mode) {
        (Some(Grouping::Running), OutputMode::Append) => {
            Err("`append` gives only final rows, and an aggregate with no window has none: use \
             `update` or `complete`, or group by a window")
        }
        (_, OutputMode::Append) if plan.result_table().is_some() => {
            Err("`append` gives only final rows, and later events can change these: use `update`")
        }
        (_, OutputMode::Append) if passes_changes_on && plan.output.window.is_none() => {
            Err("`append` gives only final rows, and a running aggregate has none: use `update`")
        }
        (_, OutputMode::Update) if passes_changes_on => Ok(()),
        (_, OutputMode::Complete) if passes_changes_on => {
            Err("`complete` needs an aggregation as the last step: use `update`")
        }
        (None | Some(Grouping::Count { .. }), OutputMode::Update | OutputMode::Complete) => Err(
            "must be `append`: only the rows of an aggregation, by time window or by none, can change",
        ),
        _ => Ok(()),
    }
}

fn check_sources(plan: &Plan, spec: &QuerySpec, start: Start, faults: &mut Faults) {
    let streams = plan.sources.iter().filter_map(|source| match &source.origin {
        Origin::Stream(name) => Some(name.as_str()),
        Origin::Query(_) => None,
    });
    let streams: Vec<_> = streams.collect();
    for name in spec.sources.iter().flatten().map(|(name, _)| name) {
        if !streams.contains(&name.as_str()) {
            let suggestion = fault::suggest(name, &streams);
            faults.add(
                format!("sources.{name}"),
                format!("is no stream that the query reads: {suggestion}"),
            );
        }
    }
    if streams.is_empty() {
        let fields = [("time", spec.time.is_some()), ("watermark", spec.watermark.is_some())];
        Options::new("", faults).refuse("a query over queries, which carries theirs over", &fields);
    }
    if plan.sources.iter().all(|source| source.is_table) {
        let fields = [
            ("start_offset", spec.start_offset.is_some()),
            ("start_time", spec.start_time.is_some()),
        ];
        Options::new("", faults)
            .refuse("a query over keyed streams, which are read whole", &fields);
    } else if matches!(start, Start::Offset(_)) && (plan.sources.len(), streams.len()) != (1, 1) {
        faults.add("start_offset", "needs a query that reads exactly one stream: use `start_time`");
    }
}

fn check_watermarks(plan: &Plan, lowering: &mut Lowering<'_>) {
    let steps = match plan.output.mode {
        OutputMode::Complete => plan.steps.split_last().map_or(&[][..], |(_, earlier)| earlier),
        _ => &plan.steps,
    };
    let waits = steps.iter().any(|step| step.needs_watermark(plan.output.mode));
    let has_traces = steps.iter().any(|step| step.holding() == Holding::Traces);
    for input in &lowering.inputs {
        let (name, source) = (&input.name, &input.draft.source);
        let is_read =
            plan.sources.iter().any(|read| read.origin == source.origin && !read.is_passive);
        if !is_read || source.watermark.strategy != Strategy::Never {
            continue;
        }
        if waits && !input.has_watermark {
            let message = format!(
                "is required, or no window would ever close: set one such as {{\"delay\": \"10s\"}} \
                 on the query, or on the stream (`{name}`)"
            );
            lowering.faults.add("watermark", message);
        } else if waits || has_traces {
            let warning =
                format!("the watermark of `{name}` never moves, so state is held until a drain");
            lowering.warnings.push(warning);
        }
    }
}

/// A reader did not choose the scope, and loses nothing by it, so it is only warned.
fn check_key_scope(plan: &Plan, lowering: &mut Lowering<'_>) {
    let Some(&(step, what)) = plan.steps_without_key_time().last() else { return };
    if plan.sources.iter().all(|source| source.is_query() || !source.is_timed_by_key()) {
        return lowering.warnings.push(format!(
            "the query that is read has a watermark for each key and none for all, which {what} \
             would need: state is held until that query is drained, and only `update` or \
             `complete` output gives rows before"
        ));
    }
    let place = lowering.nodes_of_steps.get(step).and_then(|node| lowering.place_of(*node));
    let fault = place.unwrap_or_else(|| Fault::new("watermark.scope", ""));
    lowering.faults.push(fault.saying(format!(
        "a watermark for each key cannot be used with {what}: set the watermark's scope to `query`"
    )));
}

fn column_kind(lowering: &Lowering<'_>, selection: &Selection, variable: Variable) -> ColumnKind {
    match selection.rows.window.as_ref().map(|window| window.bounds) {
        Some(bounds) if variable == bounds.start => ColumnKind::WindowStart,
        Some(bounds) if variable == bounds.end => ColumnKind::WindowEnd,
        Some(bounds) if variable == bounds.time => ColumnKind::WindowTime,
        _ if selection.rows.times.contains(&variable) => ColumnKind::EventTime,
        _ if lowering.graph.is_proctime(&Expr::Column(variable)) => ColumnKind::ProcessingTime,
        _ if lowering.graph.type_of(&Expr::Column(variable)) == Some(ValueType::Timestamp) => {
            ColumnKind::Timestamp
        }
        _ => ColumnKind::Any,
    }
}

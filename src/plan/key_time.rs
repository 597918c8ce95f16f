//! `"scope": "key"`: which steps go by each key's own time, and which cannot.
//!
//! Only a source's strategy says so. With another strategy, the same steps run by one watermark.

use super::{
    Aggregate, Alert, Checked, Dedupe, Held, Holding, Operator, Origin, OutputMode, Plan, Source,
    SourceColumn, Stage, Step, StepId, Strategy, WatermarkRule, Windows,
};
use crate::expr::Expr;
use crate::time::Duration;

const AS_OF_EVENT_TIME: &str = "a join as of event time (one as of `arrival` will do)";

/// How an aggregate or an alert learns its keys' time.
pub struct KeyPace {
    pub source: usize,
    /// How far a key's watermark trails its events. `None` if its rows come from windows that went
    /// by the same keys, and bring that watermark with them.
    pub delay: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    /// About how long its windows are. Zero for sessions.
    pub window_length: Duration,
    /// If some events give it no row, and yet move their keys' watermarks.
    pub events: Option<KeyedEvents>,
    /// With whether the values that it reads are left behind on the way.
    dedupe: Option<(StepId, bool)>,
}

/// Where a source's rows have their key and their time.
pub struct KeyedEvents {
    pub keys: Vec<Expr>,
    pub time: usize,
}

/// Of rows that carry their keys' watermarks.
struct Marked {
    source: usize,
    /// The columns that make up the key.
    key: Vec<usize>,
    /// A key that has given no row for this long has fallen silent.
    idle_timeout: Option<Duration>,
}

impl KeyPace {
    /// Whether a window may be given before it closes, and then be corrected.
    pub fn may_correct(&self) -> bool {
        self.idle_timeout.is_some() || self.delay.is_none()
    }

    /// Whether the values of its `dedupe` must be taken from the source's rows.
    pub fn dedupes_events(&self) -> bool {
        self.dedupe.is_some_and(|(_, is_apart)| is_apart)
    }

    /// The step that it does the work of.
    pub fn dedupe<'a>(&self, plan: &'a Plan) -> Option<&'a Dedupe> {
        if let Step::Dedupe(dedupe) = &plan.steps[self.dedupe?.0] { Some(dedupe) } else { None }
    }
}

impl Source {
    pub fn is_query(&self) -> bool {
        matches!(self.origin, Origin::Query(_))
    }

    pub fn is_timed_by_key(&self) -> bool {
        let strategy = &self.watermark.strategy;
        !self.is_passive
            && matches!(strategy, Strategy::ByKey { .. } | Strategy::CarriedByKey { .. })
    }
}

impl Plan {
    /// Whether each key has a watermark of its own, and so the query has none.
    pub fn has_key_scope(&self) -> bool {
        self.sources.iter().any(Source::is_timed_by_key)
    }

    /// The same steps, where no key's time moves and so no event is late.
    pub fn without_key_scope(&self) -> Self {
        let mut plan = self.clone();
        for source in plan.sources.iter_mut().filter(|source| source.is_timed_by_key()) {
            source.watermark.strategy =
                if source.is_query() { Strategy::Carried } else { Strategy::Never };
        }
        plan
    }

    /// Whether any of its own steps goes by its keys' time.
    pub fn closes_by_key(&self) -> bool {
        (0..self.steps.len()).any(|step| self.key_pace_at(step).is_some())
    }

    /// `aggregate` must be one of its steps.
    pub fn key_pace(&self, aggregate: &Aggregate) -> Option<KeyPace> {
        self.has_key_scope().then(|| self.pace_of(aggregate).ok())?
    }

    pub fn key_pace_at(&self, step: StepId) -> Option<KeyPace> {
        match &self.steps[step] {
            Step::Aggregate(aggregate) => self.key_pace(aggregate),
            Step::Fill(fill) => self.key_pace_at(fill.input),
            Step::Alert(alert) => self.has_key_scope().then(|| self.pace_of_alert(alert).ok())?,
            _ => None,
        }
    }

    /// Whether the aggregate after this `dedupe` does its work.
    pub fn dedupes_by_key(&self, dedupe: StepId) -> bool {
        let aggregates =
            self.steps_after(dedupe).filter(|(_, it)| matches!(it, Step::Aggregate(_)));
        let mut paces = aggregates.filter_map(|(id, _)| self.key_pace_at(id));
        paces.any(|pace| pace.dedupe.is_some_and(|(own, _)| own == dedupe))
    }

    /// Or else what keeps it from going by its keys.
    fn pace_of(&self, aggregate: &Aggregate) -> Result<KeyPace, &'static str> {
        let is_last = self.last_aggregate().is_some_and(|last| std::ptr::eq(last, aggregate));
        if !aggregate.grouping.is_by_time() || aggregate.time.is_none() {
            return Err("an aggregation with no event time");
        } else if is_last && self.output.mode == OutputMode::Complete {
            return Err("`complete` output");
        } else if aggregate.keys.is_empty() {
            return Err("a window with no `group_by`");
        } else if aggregate.stages.iter().any(|stage| matches!(stage, Stage::Rank { .. })) {
            return Err("`order_by`, `limit` or a ranking in a window");
        }
        self.pace_over(aggregate.input, aggregate.keys.clone(), aggregate.windows())
    }

    fn pace_of_alert(&self, alert: &Alert) -> Result<KeyPace, &'static str> {
        match alert.rule.keys.as_slice() {
            _ if alert.time.is_none() => Err("an alert on rows with no event time"),
            [] => Err("an alert with no key"),
            keys => self.pace_over(alert.input, keys.to_vec(), None),
        }
    }

    /// For a step that reads the one of this number, and has these keys.
    fn pace_over<'a>(
        &'a self,
        mut id: StepId,
        mut keys: Vec<Expr>,
        mut windows: Option<&'a Windows>,
    ) -> Result<KeyPace, &'static str> {
        let (mut drops_events, mut is_in_place, mut is_derived) = (false, true, false);
        let mut dedupe = None;
        // It stands for a column that the source does not have.
        let unknown = || Expr::Watermark;
        loop {
            let step = &self.steps[id];
            let mut columns = None;
            match step {
                Step::Scan(_) | Step::Aggregate(_) | Step::Fill(_) => break,
                Step::Filter(_) => drops_events = true,
                Step::Dedupe(_) if is_in_place => dedupe = Some((id, false)),
                Step::Dedupe(it) if self.has_source_rows(it.input) => dedupe = Some((id, true)),
                Step::Dedupe(_) => {}
                Step::Project(project) => columns = Some(project.columns.clone()),
                Step::AssignWindows(assign) if !step.holds_rows() => {
                    windows = windows.or(Some(&assign.windows));
                    let own =
                        (0..assign.width).map(Expr::Column).chain([(); 3].map(|()| unknown()));
                    let own = Vec::from_iter(own);
                    keys.iter_mut().for_each(|key| key.substitute(&own));
                }
                Step::Unnest(unnest) => {
                    let kept = unnest.kept.iter().copied().map(Expr::Column);
                    columns = Some(kept.chain(unnest.parts.iter().map(|_| unknown())).collect());
                    (drops_events, is_derived) = (true, true);
                }
                Step::LookupJoin(_) => {
                    (keys, is_in_place, is_derived) = (vec![unknown()], false, true);
                }
                Step::AssignWindows(_) => {
                    return Err("sessions that are not grouped by their own keys");
                }
                Step::TemporalJoin(_) => return Err(AS_OF_EVENT_TIME),
                Step::Expand(_) => return Err("grouping sets"),
                Step::Union(_) => return Err("a window over a union"),
                _ => {
                    return Err(
                        "a window over anything but one stream's events, or its windows by the same key",
                    );
                }
            }
            if let Some(columns) = columns {
                keys.iter_mut().for_each(|key| key.substitute(&columns));
                is_in_place = false;
            }
            id = step.inputs()[0];
        }
        let window_length = windows.and_then(|it| it.usual_lengths()).unwrap_or_default().0;
        if let Step::Scan(scan) = &self.steps[id]
            && let source = &self.sources[scan.source]
            && let Strategy::ByKey { delay } = &source.watermark.strategy
        {
            let time = source.columns.iter().position(|it| *it == SourceColumn::EventTime);
            let is_needed = drops_events && !keys.iter().any(Expr::uses_watermark);
            let events = time.filter(|_| is_needed).map(|time| KeyedEvents { keys, time });
            let (delay, idle_timeout) = (Some(*delay), source.watermark.idle_timeout);
            let source = scan.source;
            return Ok(KeyPace { source, delay, idle_timeout, window_length, events, dedupe });
        }
        let has_keys = |marked: &Marked| {
            !is_derived && marked.key.iter().all(|at| keys.iter().any(|key| is_column(key, *at)))
        };
        let Marked { source, idle_timeout, .. } = (self.marked(id).filter(has_keys)).ok_or(
            "a window or an alert that drops a part of the key of the windows that it reads",
        )?;
        Ok(KeyPace { source, delay: None, idle_timeout, window_length, events: None, dedupe })
    }

    fn has_source_rows(&self, id: StepId) -> bool {
        match &self.steps[id] {
            Step::Filter(filter) => self.has_source_rows(filter.input),
            step => {
                matches!(step, Step::Scan(scan) if self.sources[scan.source].changelog.is_none())
            }
        }
    }

    fn marked(&self, id: StepId) -> Option<Marked> {
        match &self.steps[id] {
            Step::Scan(scan) => {
                let source = &self.sources[scan.source];
                let Strategy::CarriedByKey { key } = &source.watermark.strategy else {
                    return None;
                };
                let position = |name: &String| {
                    let is_named = |it: &SourceColumn| matches!(it, SourceColumn::Field { name: own, .. } if own == name);
                    source.columns.iter().position(is_named)
                };
                let key = key.iter().map(position).collect::<Option<_>>()?;
                Some(Marked {
                    source: scan.source,
                    key,
                    idle_timeout: source.watermark.idle_timeout,
                })
            }
            Step::Fill(fill) => self.marked(fill.input),
            Step::Filter(filter) => self.marked(filter.input),
            Step::Project(project) => self.marked(project.input)?.through(&project.columns),
            Step::Aggregate(aggregate) => {
                let KeyPace { source, delay, idle_timeout, window_length, .. } =
                    self.pace_of(aggregate).ok()?;
                let pause = window_length + delay.unwrap_or_default();
                let idle_timeout = idle_timeout.map(|it| (it + pause).min(Duration::MAX));
                let key = (0..aggregate.keys.len()).collect();
                Marked { source, key, idle_timeout }.after(&aggregate.stages)
            }
            _ => None,
        }
    }

    /// Each step that waits for a watermark, and has none under this scope, with what to call it.
    pub(super) fn steps_without_key_time(&self) -> Vec<(StepId, &'static str)> {
        let obstacle = |id: StepId| match &self.steps[id] {
            _ if self.is_complete_at(id) => None,
            step if !matches!(step.holding(), Holding::Timed | Holding::Traces) => None,
            Step::Aggregate(aggregate) => self.pace_of(aggregate).err(),
            // Its aggregate is judged.
            Step::Fill(_) => None,
            Step::Alert(alert) => self.pace_of_alert(alert).err(),
            Step::Dedupe(_) if self.dedupes_by_key(id) => None,
            Step::Dedupe(_) if matches!(self.dedupe_hold(id).held, Held::ForEver) => None,
            Step::Dedupe(_) => Some("`dedupe` with no aggregation by window and key after it"),
            Step::AssignWindows(_) => Some("sessions that are not grouped by their own keys"),
            Step::Collect(_) => Some("a ranking of each window's events"),
            Step::Sort(_) | Step::Over(_) | Step::Recognize(_) | Step::FirstRow(_) => {
                Some("`OVER`, a pattern or anything else that puts rows in order of time")
            }
            Step::TemporalJoin(_) => Some(AS_OF_EVENT_TIME),
            step if step.joins_tables() => Some("a join by time"),
            _ => Some("a step that waits for all keys"),
        };
        let steps = (0..self.steps.len()).filter(|_| self.has_key_scope());
        steps.filter_map(|id| Some((id, obstacle(id)?))).collect()
    }
}

impl Marked {
    /// `None` if a part of the key is lost.
    fn through(self, columns: &[Expr]) -> Option<Self> {
        let moved = |at: &usize| columns.iter().position(|column| is_column(column, *at));
        Some(Self { key: self.key.iter().map(moved).collect::<Option<_>>()?, ..self })
    }

    fn after(self, stages: &[Stage]) -> Option<Self> {
        stages.iter().try_fold(self, |marked, stage| match stage {
            Stage::Project(columns) => marked.through(columns),
            Stage::Filter(_) | Stage::Rank { .. } => Some(marked),
        })
    }
}

fn is_column(expr: &Expr, column: usize) -> bool {
    match expr {
        Expr::Collate { value, .. } => is_column(value, column),
        _ => *expr == Expr::Column(column),
    }
}

impl Checked {
    /// Gives a source that reads this query the watermark of each key, if the rows can carry it.
    pub(super) fn pass_key_scope_on(&self, reader: &mut Source) {
        let plan = &self.plan;
        let Some(source) = plan.sources.iter().find(|source| source.is_timed_by_key()) else {
            return;
        };
        let only_passes = |step: &Step| {
            matches!(step, Step::Scan(_) | Step::Filter(_) | Step::Project(_) | Step::Unnest(_))
        };
        let rule = &mut reader.watermark;
        if matches!(source.watermark.strategy, Strategy::ByKey { .. })
            && plan.steps.iter().all(only_passes)
            && plan.output.time.is_some()
        {
            return *rule = WatermarkRule { max_future: None, ..source.watermark.clone() };
        }
        let marked = plan.marked(plan.steps.len() - 1).filter(|_| self.has_window);
        let named = |at: &usize| plan.output.columns.iter().find(|(_, column)| column == at);
        let names = |it: &Marked| it.key.iter().map(|at| Some(named(at)?.0.clone())).collect();
        // With a key that no row has, the reader still knows why its watermark never moves.
        let key = marked.as_ref().and_then(names).unwrap_or_else(|| vec![String::new()]);
        rule.idle_timeout = marked.and_then(|marked| marked.idle_timeout);
        rule.strategy = Strategy::CarriedByKey { key };
    }
}

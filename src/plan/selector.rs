//! What an erasure computes of each event of one source, to tell whether it goes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::spec::{QuerySpec, StreamSettings};
use super::{
    Catalog, Checked, Fault, Faults, Grouping, Join, Plan, PlanLimits, Source, SourceColumn, Stage,
    Step, StepId, Windows, compile, conjuncts, timing,
};
use crate::expr::{Comparison, Expr, Script, Value};

/// Expressions over the row that each event of a source becomes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selector {
    pub source: Source,
    pub values: Vec<Expr>,
}

/// A stream as a condition reads it: event by event, with no key and no watermark.
struct Unkeyed<'a>(&'a dyn Catalog);

impl Catalog for Unkeyed<'_> {
    fn stream(&self, name: &str) -> Option<StreamSettings> {
        let settings = self.0.stream(name)?;
        Some(StreamSettings { primary_key: None, change_format: None, watermark: None, ..settings })
    }

    fn query(&self, _: &str) -> Option<Arc<Checked>> {
        None
    }

    fn function(&self, name: &str) -> Option<Script> {
        self.0.function(name)
    }
}

impl Selector {
    fn new(source: &Source, values: Vec<Expr>) -> Self {
        let source = Source { watermark: timing::unmoving(), changelog: None, ..source.clone() };
        Self { source, values }
    }

    /// Its values are all true of the events that meet the condition.
    pub fn of_condition(
        stream: &str,
        condition: &str,
        catalog: &dyn Catalog,
    ) -> Result<Self, Faults> {
        let (from, filter) = (Some(stream.to_owned()), Some(condition.to_owned()));
        let spec = QuerySpec { from, filter, ..QuerySpec::default() };
        let checked = compile(&spec, &Unkeyed(catalog), &PlanLimits::default())?;
        let refusal = || Fault::new("where", "must be a condition on the fields of one event");
        let [source] = &checked.plan.sources[..] else { return Err(refusal().into()) };
        let mut tests = Vec::new();
        for step in &checked.plan.steps {
            match step {
                Step::Scan(_) | Step::Project(_) => {}
                Step::Filter(filter) => {
                    let origins = checked.plan.trace(filter.input, vec![filter.predicate.clone()]);
                    tests.extend(origins.ok_or_else(refusal)?.into_iter().flat_map(|it| it.1));
                }
                _ => return Err(refusal().into()),
            }
        }
        Ok(Self::new(source, tests))
    }

    /// Its values are those of a keyed stream's primary key.
    pub fn of_primary_key(settings: &StreamSettings) -> Result<Self, Faults> {
        let source = settings.keyed_source()?;
        let position = |key| source.columns.iter().position(|column| column == key);
        let values = source.primary_key.iter().filter_map(position).map(Expr::Column).collect();
        Ok(Self::new(&source, values))
    }

    /// Whether its values are the same for all events that have the same in these columns.
    pub fn reads_only(&self, columns: &[SourceColumn]) -> bool {
        let is_other = |part: &Expr| {
            matches!(part, Expr::Column(at)
                if self.source.columns.get(*at).is_none_or(|it| !columns.contains(it)))
        };
        !self.values.iter().any(|value| value.contains(&is_other))
    }

    /// A JSON object, if all that it tests is that fields have values.
    pub fn equalities(&self) -> Option<String> {
        let mut members = BTreeMap::new();
        for test in self.values.iter().cloned().flat_map(conjuncts) {
            let Expr::Compare { operator: Comparison::Equal, left, right } = &test else {
                return None;
            };
            let ((Expr::Literal(value), field) | (field, Expr::Literal(value))) =
                (uncollated(left), uncollated(right))
            else {
                return None;
            };
            let name = self.source.path_of(field)?.join(".");
            members.insert(name, value.to_json()).is_none().then_some(())?;
        }
        let member = |(name, value)| format!("{}:{value}", serde_json::Value::String(name));
        Some(format!("{{{}}}", Vec::from_iter(members.into_iter().map(member)).join(",")))
    }

    /// The texts that it has in quotes.
    pub fn texts(&self) -> Vec<String> {
        fn collect(expr: &Expr, texts: &mut Vec<String>) {
            match expr {
                Expr::Literal(Value::Text(text)) if !text.is_empty() => {
                    texts.push(text.to_string());
                }
                Expr::Member { of, .. } => collect(of, texts),
                _ => expr.for_each_operand(&mut |operand| collect(operand, texts)),
            }
        }
        let mut texts = Vec::new();
        self.values.iter().for_each(|value| collect(value, &mut texts));
        texts
    }
}

/// Sources by their numbers, each with expressions over its row.
type Origins = Vec<(usize, Vec<Expr>)>;

impl Plan {
    /// For each source that has a part in these columns of the results, how its events give them.
    ///
    /// # Errors
    /// With the cause and the remedy, unless single events tell which rows they go into.
    pub fn selectors_of(&self, names: &[String]) -> Result<Vec<(usize, Selector)>, String> {
        let spreads = self.output.spreads.iter().copied().map(Some);
        let mut selectors = Vec::new();
        for spread in spreads.chain(self.output.spreads.is_empty().then_some(None)) {
            let values = names.iter().map(|name| self.before_stages(name, spread));
            let values = values.collect::<Result<Vec<_>, _>>()?;
            for (number, values) in
                self.trace_within(self.steps.len() - 1, values).unwrap_or_default()
            {
                let found = (number, Selector::new(&self.sources[number], values));
                selectors.extend((!selectors.contains(&found)).then_some(found));
            }
        }
        if selectors.is_empty() {
            return Err("it does not follow from the fields of one event, as an aggregate does \
                        not: name columns that the query groups by, or copies from one source"
                .to_owned());
        }
        for (_, selector) in &selectors {
            let key = &selector.source.primary_key;
            if !key.is_empty() && !selector.reads_only(key) {
                return Err(
                    "it comes from a keyed stream, and may differ between the versions of \
                            a row: name columns of that stream's primary key"
                        .to_owned(),
                );
            }
        }
        Ok(selectors)
    }

    /// Where these columns are in the key of its groups, if all its state is groups that share nothing.
    pub fn parts_of_groups(&self, names: &[String]) -> Option<Vec<usize>> {
        let (Step::Aggregate(last), earlier) = self.steps.split_last()? else { return None };
        let is_plain = |step: &Step| {
            matches!(step, Step::Scan(_) | Step::Filter(_) | Step::Project(_) | Step::Unnest(_))
        };
        let is_apart = match &last.grouping {
            Grouping::Running => self.ttl_of(earlier.len()).is_none(),
            Grouping::Windows(windows) => matches!(windows, Windows::Tumbling { .. }),
            Grouping::Assigned(_) | Grouping::Count { .. } => false,
        };
        let is_simple = is_apart
            && earlier.iter().all(is_plain)
            && !(last.reads_changes || self.has_key_scope())
            && !last.stages.iter().any(|stage| matches!(stage, Stage::Rank { .. }));
        let part = |name: &String| match *uncollated(&self.before_stages(name, None).ok()?) {
            Expr::Column(part) if part < last.keys.len() && is_simple => Some(part),
            _ => None,
        };
        names.iter().map(part).collect()
    }

    /// A member of the results' `row` or `key`, from the row that the last step begins with.
    fn before_stages(&self, name: &str, spread: Option<usize>) -> Result<Expr, String> {
        let last = &self.steps[self.steps.len() - 1];
        let column = self.output.columns.iter().find(|(known, _)| known == name);
        let part = self.output.key.iter().flatten().position(|known| known == name);
        let shown = match (column, part, last, spread) {
            (Some((_, column)), ..) => Expr::Column(*column),
            (None, Some(part), Step::Aggregate(_), _) => return Ok(Expr::Column(part)),
            (None, Some(part), Step::ResultTable(table), _) => {
                let column = table.key.as_ref().and_then(|key| key.get(part));
                return Ok(Expr::Column(column.copied().unwrap_or(usize::MAX)));
            }
            (None, _, _, Some(spread)) => Expr::Column(spread).member(name),
            _ => return Err(format!("the query has no column `{name}`: name one of its results")),
        };
        Ok(through_stages(last, shown).unwrap_or(Expr::Column(usize::MAX)))
    }

    /// From expressions over the rows that a step gives.
    fn trace(&self, id: StepId, values: Vec<Expr>) -> Option<Origins> {
        let values = values.into_iter().map(|value| through_stages(&self.steps[id], value));
        self.trace_within(id, values.collect::<Option<_>>()?)
    }

    /// From expressions over its rows as they are before its stages.
    fn trace_within(&self, id: StepId, values: Vec<Expr>) -> Option<Origins> {
        let step = &self.steps[id];
        if let Some(join) = step.as_join() {
            return self.trace_join(join, &values);
        }
        let first = |width: usize| (0..width).map(Expr::Column);
        let columns: Option<Vec<Expr>> = match step {
            Step::Scan(scan) => {
                let width = self.sources[scan.source].columns.len();
                let values = substituted(&values, &Vec::from_iter(first(width)))?;
                return Some(vec![(scan.source, values)]);
            }
            Step::Project(it) => Some(it.columns.clone()),
            Step::Unnest(it) => Some(it.kept.iter().copied().map(Expr::Column).collect()),
            Step::Expand(it) => Some(first(it.width).chain(it.keys.iter().cloned()).collect()),
            Step::Aggregate(it) => Some(it.keys.clone()),
            Step::Fill(it) => Some(it.keys.clone()),
            Step::Recognize(it) => Some(it.sequence.partition_by.clone()),
            Step::Process(it) => Some(it.sequence.partition_by.clone()),
            Step::Over(it) => Some(first(it.width).collect()),
            Step::Alert(it) => Some(first(it.width).collect()),
            Step::AssignWindows(it) => Some(first(it.width).collect()),
            Step::TopN(it) => Some(first(it.width).collect()),
            Step::FirstRow(it) => Some(first(it.width).collect()),
            Step::SetOperation(it) => Some(first(it.width).collect()),
            Step::Collect(it) => Some(first(it.width).collect()),
            Step::Sort(it) => Some(first(it.width).collect()),
            Step::Filter(_)
            | Step::Dedupe(_)
            | Step::Union(_)
            | Step::Values(_)
            | Step::ResultTable(_)
            | Step::Settle(_)
            | Step::CurrentRows(_) => None,
            Step::WindowJoin(_)
            | Step::IntervalJoin(_)
            | Step::RegularJoin(_)
            | Step::TemporalJoin(_)
            | Step::LookupJoin(_) => return None,
        };
        let values = match columns {
            Some(columns) => substituted(&values, &columns)?,
            None => values,
        };
        let origins = step.inputs().into_iter().map(|input| self.trace(input, values.clone()));
        Some(origins.collect::<Option<Vec<_>>>()?.concat())
    }

    /// A side has the values that are its own, and those that the join's equalities give it.
    fn trace_join(&self, join: &Join, values: &[Expr]) -> Option<Origins> {
        let left = (0..join.left.width).map(|column| (0, column));
        let right = (0..if join.is_test() { 0 } else { join.right.width }).map(|it| (1, it));
        let (places, sides) = (Vec::from_iter(left.chain(right)), [&join.left, &join.right]);
        let origins = [0, 1].into_iter().filter_map(|side| {
            let (own, other) = (sides[side], sides[1 - side]);
            let columns = places.iter().map(|&(owner, column)| {
                let is_it = |key: &Expr| *uncollated(key) == Expr::Column(column);
                let equal = other.keys.iter().position(is_it).and_then(|at| own.keys.get(at));
                let column =
                    if owner == side { Some(Expr::Column(column)) } else { equal.cloned() };
                column.unwrap_or(Expr::Column(usize::MAX))
            });
            self.trace(own.input, substituted(values, &Vec::from_iter(columns))?)
        });
        Some(Vec::from_iter(origins).concat()).filter(|origins| !origins.is_empty())
    }
}

fn uncollated(expr: &Expr) -> &Expr {
    if let Expr::Collate { value, .. } = expr { uncollated(value) } else { expr }
}

/// `None` if they read a column beyond these.
fn substituted(values: &[Expr], columns: &[Expr]) -> Option<Vec<Expr>> {
    let is_beyond = |part: &Expr| matches!(part, Expr::Column(at) if *at >= columns.len());
    let each = values.iter().map(|value| {
        let mut value = Some(value).filter(|value| !value.contains(&is_beyond))?.clone();
        value.substitute(columns);
        Some(value)
    });
    each.collect()
}

fn through_stages(step: &Step, value: Expr) -> Option<Expr> {
    let stages: &[Stage] = match step {
        Step::Aggregate(it) => &it.stages,
        Step::Collect(it) => &it.stages,
        Step::ResultTable(it) => &it.stages,
        _ => &[],
    };
    stages.iter().rev().try_fold(value, |value, stage| match stage {
        Stage::Project(columns) => substituted(&[value], columns)?.pop(),
        Stage::Filter(_) | Stage::Rank { .. } => Some(value),
    })
}

//! Whether a query keeps its tenants apart, so that each can be shown its own rows.
//!
//! A tenant is a value of one field of the events. A column *names the owner* if the rows in which it
//! has a value are made of that tenant's events and of shared data alone. NULL names nobody, so rows
//! that mix tenants do no harm there. A step that lets rows meet keeps only the columns by which it
//! sorts them first.

use std::collections::BTreeSet;

use super::spec::StreamSettings;
use super::{Join, Plan, Source, SourceColumn, Stage, Step, Windows};
use crate::expr::json::equal_ignoring_case;
use crate::expr::{Collation, Expr};

const GROUPING: &str = "a grouping";
const RANKING: &str = "a ranking";

/// What the events of a stream, or the results of a query, say of their owners.
#[derive(Clone, Debug, Default)]
pub struct Separation {
    /// Whether the key field of the tenants' name names the owner.
    pub is_in_key: bool,
    /// What mixes the tenants, if a step does.
    pub mixed_by: Option<&'static str>,
    /// They hold no tenant's data.
    is_shared: bool,
    /// Those that name the owner.
    members: BTreeSet<String>,
}

impl Separation {
    /// Any event may have the field, declared or not. Only a keyed stream that declares its columns,
    /// and not that one, is taken for a table that all tenants share.
    pub fn of_stream(settings: &StreamSettings, field: &str) -> Self {
        let columns = settings.columns.iter().flatten().filter(|column| column.is_physical());
        let mut names = columns.filter_map(|column| column.name.as_deref()).peekable();
        let is_table = settings.primary_key.is_some() && names.peek().is_some();
        let is_shared = is_table && !names.any(|it| equal_ignoring_case(it, field));
        Self { is_shared, members: [field.to_owned()].into(), ..Self::default() }
    }
}

/// Columns with one number have one value.
#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Owner(usize),
    /// A whole event, whose field names the owner.
    Event(usize),
}

impl Mark {
    fn number(self) -> usize {
        let (Self::Owner(number) | Self::Event(number)) = self;
        number
    }
}

/// Of one step's rows. Both lists may be shorter than what they describe.
#[derive(Clone, Default)]
struct Owners {
    columns: Vec<Option<Mark>>,
    /// The parts of the key that the step gives its results.
    key: Vec<Option<Mark>>,
    is_shared: bool,
    mixed_by: Option<&'static str>,
}

impl Owners {
    fn at(&self, column: usize) -> Option<Mark> {
        self.columns.get(column).copied().flatten()
    }

    fn owner(&self, expr: &Expr) -> Option<usize> {
        self.mark(expr).filter(|mark| matches!(mark, Mark::Owner(_))).map(Mark::number)
    }

    fn mark(&self, expr: &Expr) -> Option<Mark> {
        match expr {
            Expr::Column(column) => self.at(*column),
            Expr::Collate { value, collation: Collation::Natural | Collation::Text } => {
                self.mark(value)
            }
            _ => None,
        }
    }

    fn widened(mut self, width: usize) -> Self {
        self.columns.resize(width, None);
        self
    }

    /// After a step in which rows meet that have these keys in common.
    fn apart_by(self, keys: &[Expr], step: &'static str) -> Self {
        let kept = Vec::from_iter(keys.iter().filter_map(|key| self.owner(key)));
        self.keeping(&kept, step)
    }

    fn keeping(mut self, kept: &[usize], step: &'static str) -> Self {
        for mark in self.columns.iter_mut().chain(&mut self.key) {
            *mark = mark.filter(|mark| kept.contains(&mark.number()));
        }
        if kept.is_empty() && !self.is_shared {
            self.mixed_by.get_or_insert(step);
        }
        self
    }
}

struct Analysis<'a> {
    plan: &'a Plan,
    field: &'a str,
    sources: &'a [Separation],
    steps: Vec<Owners>,
    numbers: usize,
}

impl Plan {
    /// Whether it would vouch for the owner of rows or columns that `old` has given with no such promise.
    pub fn separates_more_than(&self, old: &Self) -> bool {
        // The sources' own separation is not known here, so any ranking that goes may have mixed owners.
        let partitions = self.partitions_of_rankings();
        if old.partitions_of_rankings().iter().any(|it| !partitions.contains(it)) {
            return true;
        }
        let is_given = |name: &&String| old.output.columns.iter().any(|(own, _)| own == *name);
        let columns = self.output.columns.iter().map(|(name, _)| name);
        self.output.key.iter().flatten().chain(columns).any(|field| {
            let source = Separation::of_stream(&StreamSettings::default(), field);
            let [was, now] =
                [old, self].map(|it| it.separation(field, &vec![source.clone(); it.sources.len()]));
            now.is_in_key && !was.is_in_key
                || now.members.difference(&was.members).any(|it| is_given(&it))
        })
    }

    fn partitions_of_rankings(&self) -> Vec<&[Expr]> {
        let mut partitions = Vec::new();
        for step in &self.steps {
            let Step::Aggregate(aggregate) = step else { continue };
            for stage in &aggregate.stages {
                if let Stage::Rank { partition_by, .. } = stage {
                    partitions.push(partition_by.as_slice());
                }
            }
        }
        partitions
    }

    /// `sources` has one for each of the plan's.
    pub fn separation(&self, field: &str, sources: &[Separation]) -> Separation {
        let mut analysis = Analysis { plan: self, field, sources, steps: Vec::new(), numbers: 0 };
        for step in &self.steps {
            let owners = analysis.after(step);
            analysis.steps.push(owners);
        }
        analysis.of_results()
    }
}

impl Analysis<'_> {
    fn new_number(&mut self) -> usize {
        self.numbers += 1;
        self.numbers
    }

    fn after(&mut self, step: &Step) -> Owners {
        let input = step.inputs().first().map(|id| self.steps[*id].clone()).unwrap_or_default();
        match step {
            Step::Scan(scan) => self.scan(scan.source),
            Step::Values(_) => Owners { is_shared: true, ..Owners::default() },
            Step::Filter(_) | Step::Sort(_) | Step::Settle(_) => input,
            // Events with one id are one event, whoever sent them. Nothing of one enters another.
            Step::Dedupe(_) | Step::CurrentRows(_) => input,
            Step::FirstRow(it) => input.widened(it.width),
            Step::Project(it) => self.projected(input, &it.columns),
            Step::Unnest(it) => {
                Owners { columns: it.kept.iter().map(|at| input.at(*at)).collect(), ..input }
            }
            Step::Expand(it) => {
                let mut rows = input.widened(it.width);
                for key in &it.keys {
                    let mark = rows.owner(key).map(|_| Mark::Owner(self.new_number()));
                    rows.columns.push(mark);
                }
                rows
            }
            Step::Aggregate(it) => {
                let groups = self.grouped(input, &it.keys, GROUPING);
                self.staged(Owners { key: groups.columns.clone(), ..groups }, &it.stages)
            }
            Step::Collect(it) => self.staged(input.widened(it.width), &it.stages),
            Step::ResultTable(it) => {
                let key = it.key.iter().flatten().map(|at| input.at(*at)).collect();
                self.staged(Owners { key, ..input }, &it.stages)
            }
            Step::AssignWindows(it) if matches!(it.windows, Windows::Session { .. }) => {
                input.apart_by(&it.partition_by, "a session")
            }
            Step::AssignWindows(_) => input,
            Step::Over(it) => input.apart_by(&it.sequence.partition_by, "an `OVER`"),
            Step::TopN(it) => input.apart_by(&it.partition_by, RANKING),
            Step::SetOperation(it) => input.apart_by(&it.keys, "a `DISTINCT` or a set operation"),
            Step::Fill(it) => input.apart_by(&it.keys, GROUPING),
            Step::Alert(it) => {
                let key = it.rule.keys.iter().map(|key| input.mark(key)).collect();
                Owners { key, ..input }.apart_by(&it.rule.keys, "an alert")
            }
            Step::Recognize(it) => self.grouped(input, &it.sequence.partition_by, "a pattern"),
            Step::Process(it) => {
                self.grouped(input, &it.sequence.partition_by, "a process function")
            }
            Step::Union(it) => self.united(&it.inputs),
            Step::WindowJoin(it) => self.joined(&it.join),
            Step::IntervalJoin(it) => self.joined(&it.join),
            Step::RegularJoin(it) => self.joined(&it.join),
            Step::TemporalJoin(it) => self.joined(&it.join),
            Step::LookupJoin(it) => self.joined(&it.join),
        }
    }

    fn scan(&mut self, source: usize) -> Owners {
        let Some(given) = self.sources.get(source).cloned() else { return Owners::default() };
        let (source, field): (&Source, _) = (&self.plan.sources[source], self.field);
        let own = self.new_number();
        let columns = source.columns.iter().map(|column| match column {
            SourceColumn::Field { name, .. } if source.is_query() && name != field => {
                given.members.contains(name).then(|| Mark::Owner(self.new_number()))
            }
            SourceColumn::Field { name, .. } if equal_ignoring_case(name, field) => {
                given.members.contains(field).then_some(Mark::Owner(own))
            }
            SourceColumn::WholeEvent => given.members.contains(field).then_some(Mark::Event(own)),
            _ => None,
        });
        let columns = Vec::from_iter(columns);
        // A query can read a field that is not declared.
        let is_shared = given.is_shared && !columns.contains(&Some(Mark::Owner(own)));
        let columns = if is_shared { Vec::new() } else { columns };
        Owners { columns, key: Vec::new(), is_shared, mixed_by: given.mixed_by }
    }

    fn projected(&mut self, input: Owners, columns: &[Expr]) -> Owners {
        let marks = columns.iter().map(|column| match column {
            // As after a full join.
            Expr::Coalesce(forms) if forms.iter().all(|form| input.owner(form).is_some()) => {
                Some(Mark::Owner(self.new_number()))
            }
            _ => input.mark(column),
        });
        Owners { columns: marks.collect(), ..input }
    }

    /// For a step whose rows begin with its keys.
    fn grouped(&mut self, input: Owners, keys: &[Expr], step: &'static str) -> Owners {
        let own = Vec::from_iter((0..keys.len()).map(Expr::Column));
        self.projected(input, keys).apart_by(&own, step)
    }

    fn staged(&mut self, rows: Owners, stages: &[Stage]) -> Owners {
        stages.iter().fold(rows, |rows, stage| match stage {
            Stage::Filter(_) => rows,
            Stage::Project(columns) => self.projected(rows, columns),
            Stage::Rank { partition_by, .. } => rows.apart_by(partition_by, RANKING),
        })
    }

    fn united(&mut self, inputs: &[usize]) -> Owners {
        let inputs = inputs.iter().map(|id| self.steps[*id].clone());
        let owned = Vec::from_iter(inputs.filter(|input| !input.is_shared));
        let width = owned.first().map_or(0, |first| first.columns.len());
        let columns = (0..width).map(|at| {
            let is_owner = owned.iter().all(|input| matches!(input.at(at), Some(Mark::Owner(_))));
            is_owner.then(|| Mark::Owner(self.new_number()))
        });
        Owners {
            columns: columns.collect(),
            key: Vec::new(),
            is_shared: owned.is_empty(),
            mixed_by: owned.iter().find_map(|input| input.mixed_by),
        }
    }

    fn joined(&self, join: &Join) -> Owners {
        let [mut left, mut right] =
            [&join.left, &join.right].map(|side| self.steps[side.input].clone());
        let earlier = left.mixed_by.or(right.mixed_by);
        if !left.is_shared && !right.is_shared {
            let pairs = join.left.keys.iter().zip(&join.right.keys);
            let equal =
                pairs.filter_map(|(ours, theirs)| left.owner(ours).zip(right.owner(theirs)));
            let kept = Vec::from_iter(equal.flat_map(<[usize; 2]>::from));
            [left, right] = [left, right].map(|side| side.keeping(&kept, "a join"));
        }
        let mut rows = left.widened(join.left.width);
        if !join.is_test() {
            rows.columns.append(&mut right.columns);
        }
        rows.is_shared &= right.is_shared;
        Owners { mixed_by: earlier.or(rows.mixed_by), ..rows }
    }

    fn of_results(mut self) -> Separation {
        let (rows, output) = (self.steps.pop().unwrap_or_default(), &self.plan.output);
        let named = output.columns.iter();
        let owners = named.clone().filter(|(_, at)| matches!(rows.at(*at), Some(Mark::Owner(_))));
        let mut members = BTreeSet::from_iter(owners.map(|(name, _)| name.clone()));
        if let [spread] = output.spreads[..]
            && matches!(rows.at(spread), Some(Mark::Event(_)))
            && !named.clone().any(|(name, _)| equal_ignoring_case(name, self.field))
        {
            members.insert(self.field.to_owned());
        }
        let is_in_key = match self.giver_of_key() {
            Some(Step::Aggregate(_) | Step::ResultTable(_) | Step::Fill(_) | Step::Alert(_)) => {
                let names = output.key.iter().flatten().enumerate();
                let mut parts = names.filter(|(_, name)| *name == self.field).peekable();
                parts.peek().is_some()
                    && parts.all(|(at, _)| matches!(rows.key.get(at), Some(Some(Mark::Owner(_)))))
            }
            Some(Step::Scan(_)) => {
                output.key.is_some() && matches!(self.sources, [only] if only.is_in_key)
            }
            _ => false,
        };
        Separation { is_in_key, mixed_by: rows.mixed_by, is_shared: rows.is_shared, members }
    }

    /// Filters and projections pass a row's key on, also that of another query's row.
    fn giver_of_key(&self) -> Option<&Step> {
        let mut step = self.plan.steps.last()?;
        while let Step::Filter(_) | Step::Project(_) = step {
            step = self.plan.steps.get(*step.inputs().first()?)?;
        }
        Some(step)
    }
}

//! Goes through a plan's steps, and writes those that need no window.

use super::output::Results;
use super::relation::{Anchor, Column, Relation, WindowSql};
use super::script::{Script, select};
use super::term::{Term, Type, joined, list};
use super::text::WINDOW_NAMES;
use super::{Written, order, refuse};
use crate::expr::Expr;
use crate::plan::{self, Checked, Grouping, Schedule, Step, StepId};

const NO_TABLES: &str = "there is no keyed stream, temporal join or lookup in an export";
pub const NO_JAVASCRIPT: &str = "an export has no JavaScript function";
const NO_UNNEST: &str = "there is no UNNEST in an export";

impl Script<'_> {
    pub fn query(&mut self, checked: &Checked) -> Written<Results> {
        let plan = &*checked.plan;
        if let Some(name) = checked.functions.first() {
            return refuse(format_args!("{NO_JAVASCRIPT}, such as `{name}`"));
        }
        // Before the sources, whose time may lie in the elements.
        if plan.steps.iter().any(|step| matches!(step, Step::Unnest(_))) {
            return refuse(NO_UNNEST);
        }
        if plan.sources.iter().any(|source| source.is_table) {
            return refuse(NO_TABLES);
        }
        if checked.repairs_unasked {
            return refuse("Flink keeps no log from which to `repair` its results");
        }
        if plan.forgets_rows() {
            return refuse("there is no `state_ttl` or STATE_TTL hint in an export");
        }
        if plan.trigger.schedule != Schedule::Continuous {
            self.notes.differs("`trigger` has no counterpart: Flink works as events come.");
        }
        let sources = plan.sources.iter().map(|source| self.source(source, checked.start));
        let sources: Vec<_> = sources.collect::<Written<_>>()?;
        let mut done: Vec<Relation> = Vec::new();
        for (id, step) in plan.steps.iter().enumerate() {
            if matches!(step, Step::Aggregate(it) if it.grouping == Grouping::Running)
                && plan.results_of(id).is_none()
            {
                return refuse(
                    "the rows of a running aggregate can change, and a step reads only final rows",
                );
            }
            let rows = self.step(step, &sources, &done)?;
            done.push(rows);
        }
        Results::of(plan, nth(&done, plan.steps.len().saturating_sub(1))?, self.zone.as_ref())
    }

    /// Every step has an arm of its own, which writes it or refuses it by name.
    #[deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]
    fn step(&mut self, step: &Step, sources: &[Relation], done: &[Relation]) -> Written<Relation> {
        let rows = |input: &StepId| nth(done, *input);
        match step {
            // Each scan has names of its own, so that a stream can be joined to itself.
            Step::Scan(plan::Scan { source }) => self.unite("scan", &[nth(sources, *source)?]),
            Step::Filter(plan::Filter { input, predicate }) => self.filter(rows(input)?, predicate),
            Step::Project(plan::Project { input, columns }) => self.project(rows(input)?, columns),
            Step::Process(_) => refuse(NO_JAVASCRIPT),
            Step::Unnest(_) => refuse(NO_UNNEST),
            Step::Sort(_) | Step::Over(_) | Step::Recognize(_) => {
                refuse("there is no OVER, MATCH_RECOGNIZE or ORDER BY event time in an export")
            }
            Step::ResultTable(_) | Step::Settle(_) => {
                refuse("an export has no results that change, other than those of an aggregate")
            }
            Step::Fill(_) => refuse("there is no `window.fill` in an export"),
            Step::Alert(_) => refuse("there is no `alert` in an export"),
            Step::Expand(_) => refuse("there is no GROUPING SETS, ROLLUP or CUBE in an export"),
            Step::SetOperation(plan::SetOperation { rule: plan::SetRule::First(_), .. })
            | Step::FirstRow(_)
            | Step::TopN(_) => refuse("there is no ranking or LIMIT without a window in an export"),
            Step::SetOperation(_) => refuse(
                "there is no DISTINCT, UNION, INTERSECT or EXCEPT without a window in an export",
            ),
            Step::CurrentRows(_) | Step::TemporalJoin(_) | Step::LookupJoin(_) => refuse(NO_TABLES),
            Step::Dedupe(plan::Dedupe { input, keys, .. }) => self.dedupe(rows(input)?, keys),
            Step::Aggregate(aggregate) => self.aggregate(rows(&aggregate.input)?, aggregate),
            Step::AssignWindows(plan::AssignWindows {
                input,
                time,
                windows,
                partition_by,
                width: _,
                event: _,
            }) => {
                let mut rows = rows(input)?;
                let keys = self.over(&rows.columns).terms(partition_by)?;
                let keys = self.compute(&mut rows, "key", &keys)?;
                let window = self.assign(&mut rows, Some(*time), windows, &keys)?;
                rows.columns.extend(window.columns(self.zone.as_ref()));
                self.drop_spare_windows(rows, &window)
            }
            Step::Collect(plan::Collect { input, window, stages, width: _ }) => {
                let rows = rows(input)?;
                let own_sessions = rows.find_window(*window).filter(|it| it.session_keys.is_some());
                let window =
                    own_sessions.map_or_else(|| rows.window(*window, "a ranking"), Ok)?.clone();
                self.stages(rows, stages, Some(&window), None)
            }
            Step::RegularJoin(_) => {
                refuse("there is no join without a time bound, and no subquery, in an export")
            }
            Step::Values(_) => refuse("there is no VALUES in an export"),
            Step::WindowJoin(step) if step.join.is_test() => {
                refuse("there is no IN or EXISTS with a subquery in an export")
            }
            Step::WindowJoin(plan::WindowJoin { join, left_window, right_window }) => {
                let sides = [rows(&join.left.input)?, rows(&join.right.input)?];
                self.window_join(join, sides, [*left_window, *right_window])
            }
            Step::IntervalJoin(plan::IntervalJoin {
                join,
                left_time,
                right_time,
                lower,
                upper,
            }) => {
                let sides = [rows(&join.left.input)?, rows(&join.right.input)?];
                self.interval_join(join, sides, [*left_time, *right_time], [*lower, *upper])
            }
            Step::Union(plan::Union { inputs }) => {
                self.unite("united", &inputs.iter().map(rows).collect::<Written<Vec<_>>>()?)
            }
        }
    }

    pub fn filter(&mut self, mut rows: Relation, predicate: &Expr) -> Written<Relation> {
        let condition = self.over(&rows.columns).condition(predicate)?;
        self.keep(&mut rows, &condition.sql)?;
        Ok(rows)
    }

    pub fn project(&mut self, mut rows: Relation, exprs: &[Expr]) -> Written<Relation> {
        let is_computed = |expr: &&Expr| !matches!(expr, Expr::Column(_));
        let values = self.over(&rows.columns).terms(exprs.iter().filter(is_computed))?;
        let mut computed = self.compute(&mut rows, "value", &values)?.into_iter();
        let columns = exprs.iter().map(|expr| match expr {
            Expr::Column(column) => rows.column(*column).cloned(),
            _ => Ok(Column::plain(computed.next().unwrap_or_else(Term::null))),
        });
        Ok(Relation { columns: columns.collect::<Written<_>>()?, ..rows })
    }

    fn dedupe(&mut self, mut rows: Relation, keys: &[Expr]) -> Written<Relation> {
        self.notes.differs(
            "Flink never forgets the values of `dedupe`, even those of a late event. So it drops \
             a repeat after `dedupe_within` too, and keeps a first copy that is late here. To bound its state, set `table.exec.state.ttl`, which counts processing time.",
        );
        let keys = self.over(&rows.columns).terms(keys)?;
        let keys = keys.iter().map(order::unspelled).collect::<Written<Vec<_>>>()?;
        let keys = self.compute(&mut rows, "key", &keys)?;
        let has_null = joined(keys.iter().map(|key| format!("{key} IS NULL")), " OR ");
        let (place, all) = (self.column_names.fresh("place"), select(&rows.selected));
        let number =
            format!("ROW_NUMBER() OVER (PARTITION BY {} ORDER BY PROCTIME())", list(&keys));
        let lines = [
            format!("SELECT *, {number} AS {place}"),
            format!("FROM {} WHERE NOT ({has_null})", rows.name),
        ];
        let numbered = self.view("numbered", &lines)?;
        let lines = [
            format!("{all} FROM {numbered} WHERE {place} = 1"),
            "UNION ALL".to_owned(),
            format!("{all} FROM {} WHERE {has_null}", rows.name),
        ];
        Ok(Relation { name: self.view("deduplicated", &lines)?, ..rows })
    }

    /// The rows of all `inputs`, which have the same columns, under new names.
    fn unite(&mut self, stem: &str, inputs: &[Relation]) -> Written<Relation> {
        let mut slots = Slots::default();
        let mut windows = Vec::new();
        let firsts: Option<Vec<_>> = inputs.iter().map(|rows| rows.windows.first()).collect();
        if let Some(all @ [first, ..]) = firsts.as_deref()
            && all.iter().all(|window| window.shape == first.shape)
        {
            let bounds = std::array::from_fn(|index| {
                let parts = all.iter().map(|window| window.bounds[index].clone());
                slots.name(self, WINDOW_NAMES[index], parts.collect())
            });
            windows.push(WindowSql { bounds, shape: first.shape.clone(), session_keys: None });
        }
        let mut columns = Vec::new();
        for position in 0..inputs.first().map_or(0, |rows| rows.columns.len()) {
            let parts = inputs.iter().map(|rows| rows.column(position));
            columns.push(slots.column(self, &parts.collect::<Written<Vec<_>>>()?)?);
        }
        let selects = inputs.iter().enumerate().map(|(index, rows)| {
            let items = slots.0.iter().map(|(name, parts)| match &parts[index] {
                part if part == name => name.clone(),
                part => format!("{part} AS {name}"),
            });
            format!("{}\n  FROM {}", select(&Vec::from_iter(items)), rows.name)
        });
        let name = self.view(stem, &[joined(selects, "\n  UNION ALL\n  ")])?;
        let selected = slots.0.into_iter().map(|(name, _)| name).collect();
        Ok(Relation { name, selected, columns, windows })
    }
}

fn nth(relations: &[Relation], index: usize) -> Written<Relation> {
    relations.get(index).cloned().map_or_else(|| refuse("the plan names a step that it lacks"), Ok)
}

/// What a union selects: each name, with its SQL in each input.
#[derive(Default)]
struct Slots(Vec<(String, Vec<String>)>);

impl Slots {
    fn name(&mut self, script: &mut Script<'_>, stem: &str, parts: Vec<String>) -> String {
        if let Some((name, _)) = self.0.iter().find(|(_, known)| *known == parts) {
            return name.clone();
        }
        let name = script.column_names.fresh(stem);
        self.0.push((name.clone(), parts));
        name
    }

    fn column(&mut self, script: &mut Script<'_>, parts: &[&Column]) -> Written<Column> {
        let kind = Type::common(parts.iter().map(|part| &part.value), "a column of UNION ALL")?;
        let anchors: Option<Vec<_>> = parts.iter().map(|part| part.anchor.as_ref()).collect();
        let anchors = anchors
            .filter(|all| all.is_sorted_by(|one, next| one.is_event_time == next.is_event_time));
        let values = parts.iter().map(|part| match part.anchor {
            // Flink unites no event time with a plain timestamp.
            Some(_) if anchors.is_none() => format!("CAST({} AS {kind})", part.value),
            _ => part.value.widen(&kind).sql,
        });
        let stem = parts.first().map_or("value", |part| stem_of(&part.value.sql));
        let unread_time = parts.iter().find_map(|part| part.value.unread_time.clone());
        let value =
            Term { unread_time, ..Term::new(self.name(script, stem, values.collect()), kind) };
        let anchor = anchors.map(|all| Anchor {
            name: self.name(script, "local_time", all.iter().map(|one| one.name.clone()).collect()),
            is_event_time: all.iter().all(|one| one.is_event_time),
        });
        Ok(Column { value, anchor })
    }
}

/// The name that some SQL ends in, so that a field keeps its name where it can.
fn stem_of(sql: &str) -> &str {
    let name = sql.strip_suffix('`').and_then(|rest| rest.rsplit('`').next());
    name.filter(|name| !name.trim().is_empty()).unwrap_or("value")
}

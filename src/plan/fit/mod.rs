//! Whether the state of one plan is of use to another, which is to take its place.
//!
//! It is if both make the same rows of the same events. They may differ in the columns of those rows,
//! in which of the last aggregation's they show, and in when they give them.

mod calls;
mod outline;
mod terms;
mod timing;

use self::outline::{Outline, Part};
use self::terms::{Term, Terms};
use super::{
    Checked, Grouping, Holding, Origin, OutputMode, Plan, Source, SourceColumn, Stage, Step, StepId,
};

pub struct Fit {
    /// The state that goes on as it is, in words.
    pub kept: Vec<String>,
    /// That which lacks something that the log has.
    pub unfit: Vec<String>,
    /// `None` if the last aggregation has no new call.
    pub new_calls: Option<NewCalls>,
    /// The new plan as it can run with no help from the log, or why it cannot.
    pub carried: Result<Plan, &'static str>,
    /// It holds windows that the old plan has let go.
    pub needs_whole_log: bool,
    /// Whether the rows that a consumer holds of open windows may differ.
    pub restates: bool,
    /// Whether it does all that the old plan did.
    pub only_adds: bool,
}

pub struct NewCalls {
    /// The results' columns that rest on them.
    pub columns: Vec<String>,
    /// Whether they have a say in which rows are given.
    pub choose_rows: bool,
}

impl Fit {
    /// # Errors
    /// With what makes the rows of `new` other than those of `old`.
    pub fn of(old: &Plan, new: &Plan) -> Result<Self, &'static str> {
        let terms = &mut Terms::default();
        timing::check(old, new, terms)?;
        let (before, after) = (Outline::of(old, terms), Outline::of(&new.timed_as(old), terms));
        check_rows((old, &before), (new, &after))?;
        if new.separates_more_than(old) {
            return Err("its results so far may mix keys that a bound token could now be shown");
        }
        let (shown_before, shown) = (shown(old, &before), shown(new, &after));
        let has_same_having = before.results.having == after.results.having;
        let has_same_mode = old.output.mode == new.output.mode;
        let can_restate = new.last_aggregate().is_some() || new.result_table().is_some();
        let has_final_rows = old.has_final_rows() && new.has_final_rows();
        let picks_rows = !(before.results.having.is_empty() && after.results.having.is_empty());
        if !can_restate && !has_final_rows && (!has_same_having || !has_same_mode && picks_rows) {
            return Err("it could not take back the rows that no longer pass `having`");
        }
        // With `complete` output, no step lets go of anything or finds an event late.
        let heeds_time = |step: &Step| {
            matches!(step.holding(), Holding::Timed | Holding::Traces) || step.windows().is_some()
        };
        let is_complete = |plan: &Plan| {
            plan.output.mode == OutputMode::Complete && plan.steps.iter().any(heeds_time)
        };
        let holds_other_windows = is_complete(old) != is_complete(new)
            || !has_same_mode && new.filled_results().is_some();
        let mut fit = Self {
            kept: Vec::new(),
            unfit: Vec::new(),
            new_calls: None,
            carried: Ok(new.clone()),
            needs_whole_log: holds_other_windows && is_complete(new),
            restates: can_restate && !(has_same_having && has_same_mode && shown_before == shown),
            only_adds: shown_before.iter().all(|column| shown.contains(column))
                && before.results.having.iter().all(|it| after.results.having.contains(it)),
        };
        for (was, part) in before.parts.iter().zip(&after.parts) {
            let state = new.steps[part.step].describe_state(new);
            if holds_other_windows || !holds_the_same((old, was), (new, part)) {
                fit.carried = Err("its state lacks something that the new spec needs");
                fit.unfit.extend(state);
            } else {
                fit.kept.extend(state);
            }
        }
        if let (Some(last), Some(was), Some(part)) =
            (old.last_aggregate(), before.parts.last(), after.parts.last())
            && was.holds != part.holds
        {
            let added =
                Vec::from_iter(part.holds.iter().copied().filter(|it| !was.holds.contains(it)));
            let rests = terms.resting_on(&added);
            let is_new = |term: &Term| rests.get(*term) == Some(&true);
            fit.new_calls = (!added.is_empty()).then(|| NewCalls {
                columns: shown.iter().filter(|it| is_new(&it.1)).map(|it| it.0.clone()).collect(),
                choose_rows: after.results.having.iter().any(is_new),
            });
            let keeps_none = !was.holds.is_empty() && !added.is_empty() && added == part.holds;
            fit.carried = fit.carried.and_then(|_| match keeps_none {
                true => Err("it keeps none of its aggregates"),
                false => calls::keep_places((last, &was.holds), (new, &part.holds))
                    .ok_or("a new aggregate needs its windows kept in another way"),
            });
            fit.restates = true;
        }
        // The rows that it has given are held with their columns where they were.
        fit.restates |=
            old.last_aggregate().is_some() && before.results.columns != after.results.columns;
        Ok(fit)
    }

    pub fn wants_log(&self) -> bool {
        self.new_calls.is_some() || self.carried.is_err()
    }
}

fn check_rows(
    (old, before): (&Plan, &Outline),
    (new, after): (&Plan, &Outline),
) -> Result<(), &'static str> {
    let shape = |outline: &Outline, nth: usize| outline.parts.get(nth).map(|part| part.shape);
    let count = before.parts.len().max(after.parts.len());
    if let Some(nth) = (0..count).find(|nth| shape(before, *nth) != shape(after, *nth)) {
        let steps = [(old, before), (new, after)]
            .map(|(plan, outline)| outline.parts.get(nth).map(|part| &plan.steps[part.step]));
        return Err(match steps {
            [Some(Step::Filter(_)), _] | [_, Some(Step::Filter(_))] => "its `where` differs",
            [Some(Step::Aggregate(one)), Some(Step::Aggregate(other))]
                if one.allowed_lateness != other.allowed_lateness =>
            {
                "its `allowed_lateness` differs"
            }
            [Some(Step::Aggregate(_) | Step::AssignWindows(_)), _] => "its windows or keys differ",
            [Some(step), _] if step.as_join().is_some() => "its join differs",
            _ => "it makes its rows in another way",
        });
    }
    let heading = |plan: &Plan| (plan.output.window.is_some(), plan.output.time.is_some());
    if before.results.identity != after.results.identity {
        Err("it makes its rows in another way")
    } else if old.output.key != new.output.key || heading(old) != heading(new) {
        Err("its results have another key")
    } else {
        Ok(())
    }
}

/// The members of a result's row. A whole event has no name.
fn shown(plan: &Plan, outline: &Outline) -> Vec<(String, Term)> {
    let spreads = plan.output.spreads.iter().map(|column| (String::new(), *column));
    let columns = plan.output.columns.iter().cloned().chain(spreads);
    let term = |column: usize| outline.results.columns.get(column).copied().unwrap_or(Term::MAX);
    columns.map(|(name, column)| (name, term(column))).collect()
}

/// But for the calls of a last aggregation.
fn holds_the_same((old, was): (&Plan, &Part), (new, part): (&Plan, &Part)) -> bool {
    match &new.steps[part.step] {
        Step::Aggregate(_) if new.results_of(part.step).is_some() => {
            old.results_of(was.step).is_some()
        }
        Step::Aggregate(_) if new.remembers_rows_of(part.step) => {
            was.holds == part.holds && was.gives == part.gives
        }
        _ => was.holds == part.holds,
    }
}

impl Plan {
    /// The steps that can have state. Those of two plans that [fit](Fit) are the same in number and order.
    pub fn holders(&self) -> impl Iterator<Item = StepId> {
        let can_hold = |step: &Step| !matches!(step, Step::Filter(_) | Step::Project(_));
        (0..self.steps.len()).filter(move |id| can_hold(&self.steps[*id]))
    }

    /// Whether an aggregation that is not last keeps the rows that it gave, to take them back.
    pub fn remembers_rows_of(&self, aggregate: StepId) -> bool {
        self.takes_back(aggregate) || self.shows_early_rows_of(aggregate)
    }

    /// Whether each group of an open window is sure to have a row when that closes.
    pub fn gives_every_group(&self) -> bool {
        self.last_aggregate().is_some_and(|last| {
            let is_merging = matches!(&last.grouping, Grouping::Windows(it) if it.is_session());
            let keeps_all = last.stages.iter().all(|it| matches!(it, Stage::Project(_)));
            keeps_all && !is_merging && !last.reads_changes
        })
    }
}

/// What a query that reads another would miss after that one is replaced.
pub enum Shortfall {
    Column(String),
    /// It has the column, with values of another kind.
    Kind(String),
    /// No query can read `complete` output.
    Snapshots,
}

impl Checked {
    /// `self` is the reader, and the query `name` goes from `old` to `new`.
    pub fn shortfall(&self, name: &str, old: &Self, new: &Self) -> Option<Shortfall> {
        if new.plan.output.mode == OutputMode::Complete {
            return Some(Shortfall::Snapshots);
        }
        let is_read = |it: &&Source| matches!(&it.origin, Origin::Query(read) if read == name);
        let columns = self.plan.sources.iter().filter(is_read).flat_map(|source| &source.columns);
        let (mut missing, mut changed) = (None, None);
        for column in columns {
            let (SourceColumn::Field { name, .. } | SourceColumn::Dotted { name, .. }) = column
            else {
                continue;
            };
            let find = |of: &Self| {
                let at = of.columns.iter().position(|it| it.name == *name)?;
                let facts = of.plan.output.facts.get(at).cloned().unwrap_or_default();
                Some((of.columns[at].kind, facts.is_timestamp, facts.zone, facts.time_field))
            };
            let is_bound = ["window_start", "window_end", "window_time"].contains(&name.as_str());
            let may_have = |of: &Self| of.has_other_columns || of.has_window && is_bound;
            match (find(old), find(new)) {
                (was, None) if !may_have(new) && (was.is_some() || may_have(old)) => {
                    missing = missing.or(Some(name));
                }
                (Some(was), Some(now)) if was != now => changed = changed.or(Some(name)),
                _ => {}
            }
        }
        missing.cloned().map(Shortfall::Column).or(changed.cloned().map(Shortfall::Kind))
    }
}

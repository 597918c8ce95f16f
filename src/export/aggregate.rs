//! A grouping, and its aggregate functions.

use super::expression::NUMBERS;
use super::order::{self, SORTABLE_LENGTH, sortable};
use super::relation::{Column, Relation};
use super::script::{Script, select};
use super::term::{Term, Type, joined, list};
use super::text::WINDOW_NAMES;
use super::{Written, number, refuse, time};
use crate::plan::{Aggregate, AggregateCall, AggregateFunction, Grouping};
use crate::time::Duration;

impl Script<'_> {
    pub fn aggregate(&mut self, mut rows: Relation, aggregate: &Aggregate) -> Written<Relation> {
        if aggregate.allowed_lateness > Duration::ZERO {
            return refuse(
                "a window takes no events once it has closed: leave `allowed_lateness` out",
            );
        }
        let keys = self.over(&rows.columns).terms(&aggregate.keys)?;
        let keys = self.compute(&mut rows, "key", &keys)?;
        let mut group_by: Vec<_> = keys.iter().map(|key| key.sql.clone()).collect();
        group_by.sort();
        group_by.dedup();
        let window = match &aggregate.grouping {
            Grouping::Windows(shape) => {
                Some(self.assign(&mut rows, aggregate.time, shape, &keys)?)
            }
            Grouping::Assigned(bounds) => Some(rows.window(*bounds, "GROUP BY")?.clone()),
            Grouping::Count { .. } => return refuse("there are no count windows"),
            Grouping::Running => None,
        };
        group_by.extend(window.iter().flat_map(|window| window.bounds.clone()));

        let is_session = window.as_ref().is_some_and(|window| window.session_keys.is_some());
        let values = self.group_values(&rows, aggregate, &keys, is_session)?;
        let (mut items, mut selected) = (group_by.clone(), group_by.clone());
        let mut columns = Vec::new();
        for mut value in values {
            if !group_by.contains(&value.sql) {
                let name = self.column_names.fresh("aggregate");
                items.push(format!("{value} AS {name}"));
                selected.push(name.clone());
                value.sql = name;
            }
            columns.push(Column::plain(value));
        }
        columns.extend(match &window {
            Some(window) => window.columns(self.zone.as_ref()),
            None => WINDOW_NAMES.map(|_| Column::plain(Term::null().widen(&Type::Timestamp))),
        });
        let mut lines = vec![select(&items), format!("FROM {}", rows.name)];
        lines.extend((!group_by.is_empty()).then(|| format!("GROUP BY {}", list(&group_by))));
        let name = self.view("grouped", &lines)?;
        let mut groups =
            Relation { name, selected, columns, windows: Vec::from_iter(window.clone()) };
        if let (Grouping::Windows(_), Some(window)) = (&aggregate.grouping, &window) {
            groups = self.drop_spare_windows(groups, window)?;
        }
        self.stages(groups, &aggregate.stages, window.as_ref(), Some(&keys))
    }

    /// A group's keys, then its aggregates.
    fn group_values(
        &self,
        rows: &Relation,
        aggregate: &Aggregate,
        keys: &[Term],
        is_session: bool,
    ) -> Written<Vec<Term>> {
        // Flink would move a condition on a session's key below the grouping, make the key a
        // constant there, and no longer see the sessions. An aggregate of the key stays above.
        let shown = |key: &Term| match is_session && !key.kind.is_nested() {
            true => Term::new(format!("MAX({key})"), key.kind.clone()),
            false => key.clone(),
        };
        let mut values: Vec<_> = keys.iter().map(shown).collect();
        let time = aggregate.time.map(|time| rows.column(time)).transpose()?;
        for call in &aggregate.calls {
            values.push(self.aggregate_call(call, &rows.columns, time.map(|time| &time.value))?);
        }
        if values.is_empty() && aggregate.grouping == Grouping::Running {
            return refuse("an aggregate with no window needs a key or an aggregate function");
        }
        Ok(values)
    }

    fn aggregate_call(
        &self,
        call: &AggregateCall,
        columns: &[Column],
        time: Option<&Term>,
    ) -> Written<Term> {
        use AggregateFunction as Function;
        let arguments = self.over(columns).terms(&call.arguments)?;
        let filter = call.filter.as_ref().map(|filter| self.over(columns).condition(filter));
        let filter = filter.transpose()?.map(|filter| format!(" FILTER (WHERE {filter})"));
        let apply = |name: &str, argument: &str| {
            format!("{name}({argument}){}", filter.as_deref().unwrap_or_default())
        };
        let first = arguments.first().map_or_else(Term::null, Term::typed);
        let count = |what: &str| Term::new(apply("COUNT", what), Type::Integer);
        let statistic = |name| Ok(number::finite(&apply(name, &first.to_double()?.sql)));
        let extreme = |name| match first.kind.is_nested() {
            true => first.misused(&format!("the argument of {name}")),
            false => order::extreme(
                &|sql| apply(name, sql),
                name == "MAX",
                arguments.first().unwrap_or(&first),
            ),
        };
        let pick = |name| {
            self.notes.differs(
                "Of rows that tie for first_value, last_value, min_by or max_by, Flink chooses \
                 by value and not by arrival.",
            );
            let by = arguments.get(1).map(order::unspelled).transpose()?;
            pick(&|text| apply(name, text), name == "MAX", &first, by.as_ref(), time)
        };
        match call.function {
            _ if call.is_distinct => refuse("DISTINCT is exported only in count"),
            Function::ListAgg => refuse("there is no listagg in the order of event time"),
            Function::JsonArrayAgg { .. } | Function::JsonObjectAgg => refuse(
                "json_arrayagg, json_objectagg and array_agg go by arrival, and not by event time",
            ),
            Function::Script => refuse(super::steps::NO_JAVASCRIPT),
            Function::Collect => refuse("collect gives a multiset, which is not exported"),
            Function::Percentile => refuse("percentile is not exported: use approx_percentile"),
            Function::Corr | Function::CovarPop | Function::CovarSamp => {
                refuse("there is no corr, covar_pop or covar_samp")
            }
            Function::Count => Ok(count(if arguments.is_empty() { "*" } else { &first.sql })),
            Function::CountDistinct => Ok(count(&format!("DISTINCT {}", tuple(&arguments)?))),
            Function::Sum | Function::Avg => {
                self.notes.differs(NUMBERS);
                let number = first.to_number()?;
                let sum = Term::new(apply("SUM", &number.sql), number.kind.clone());
                let mean = format!("({} / {})", sum.to_double()?, count(&number.sql));
                Ok(if call.function == Function::Sum { sum } else { Term::new(mean, Type::Double) })
            }
            Function::Min => extreme("MIN"),
            Function::Max => extreme("MAX"),
            Function::StddevPop => statistic("STDDEV_POP"),
            Function::StddevSamp => statistic("STDDEV_SAMP"),
            Function::VarPop => statistic("VAR_POP"),
            Function::VarSamp => statistic("VAR_SAMP"),
            Function::FirstValue | Function::MinBy => pick("MIN"),
            Function::LastValue | Function::MaxBy => pick("MAX"),
            Function::ArrayAgg { .. } => refuse("there is no array_agg in the order of event time"),
            Function::ApproxCountDistinct => {
                self.notes
                    .differs("approx_count_distinct is exact in Flink, which keeps every value.");
                Ok(count(&format!("DISTINCT {}", tuple(&arguments)?)))
            }
            Function::ApproxPercentile { fraction } => {
                self.notes.differs(
                    "approx_percentile is Flink's PERCENTILE, which keeps every value and \
                     interpolates between the two nearest, where tidegate takes the nearest rank.",
                );
                let arguments = format!("{}, {fraction:E}", first.to_double()?);
                Ok(Term::new(apply("PERCENTILE", &arguments), Type::Double))
            }
        }
    }
}

/// One value that stands for all of `values`, and is NULL if any is. Flink counts no others.
fn tuple(values: &[Term]) -> Written<String> {
    let values = values.iter().map(order::unspelled).collect::<Written<Vec<_>>>()?;
    if let [only] = values.as_slice() {
        return Ok(only.typed().sql);
    }
    let are_known = joined(values.iter().map(|value| format!("{value} IS NOT NULL")), " AND ");
    let values = values.iter().map(Term::to_json).collect::<Written<Vec<_>>>()?;
    Ok(format!("CASE WHEN {are_known} THEN JSON_ARRAY({}) END", list(values)))
}

/// The `value` of the row with the lowest or highest `by`, and of those the earliest; with no
/// `by`, of the earliest or latest row that has one. Flink has no such aggregate, so each row
/// becomes text that sorts that way and ends in the value.
fn pick(
    extreme: &dyn Fn(&str) -> String,
    is_highest: bool,
    value: &Term,
    by: Option<&Term>,
    time: Option<&Term>,
) -> Written<Term> {
    if value.kind.is_nested() {
        return value.misused("the result of first_value, last_value, min_by or max_by");
    }
    let mut keys = Vec::new();
    match by.map(|by| (by, &by.kind)) {
        Some((by, Type::Integer | Type::Decimal(..=9))) => keys.push(sortable(&by.sql)),
        Some((by, Type::Timestamp)) => keys.push(sortable(&time::to_millis(&by.sql))),
        Some((by, _)) => return by.misused("the order of min_by or max_by"),
        None if time.is_none() => return refuse("first_value and last_value need an event time"),
        None => {}
    }
    let sign = if is_highest && by.is_some() { "-" } else { "" };
    keys.extend(time.map(|time| sortable(&format!("{sign}{}", time::to_millis(&time.sql)))));
    let length = keys.len() * SORTABLE_LENGTH;
    let text = format!("CONCAT('=', CAST({value} AS STRING))");
    let text = if by.is_some() { format!("COALESCE({text}, '')") } else { text };
    let chosen = extreme(&format!("CONCAT({}, {text})", list(keys)));
    let text = format!(
        "CASE WHEN CHAR_LENGTH({chosen}) > {length} THEN SUBSTR({chosen}, {}) END",
        length + 2
    );
    Ok(Term::new(format!("TRY_CAST({text} AS {})", value.kind), value.kind.clone()))
}

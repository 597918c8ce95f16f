//! The spec's `alert`, which follows all that the query does, in either form.

use super::Lowering;
use super::block::Block;
use super::names::{Table, find_column, made_unique};
use super::source::QUERY_PREFIX;
use super::syntax::column_path;
use crate::expr::{Expr, ValueType};
use crate::plan::graph::Rows;
use crate::plan::spec::{AlertSpec, IdleKind, QuerySpec, StrategyKind, WatermarkSpec};
use crate::plan::timing::Parsed;
use crate::plan::{ALERT_COLUMNS, AlertRule, Catalog, Checked, Options, Origin, Source, Strategy};
use crate::time::Duration;

const FIELD: &str = "alert";

/// Silence is noticed only if time goes on with no events. So it does, unless `on_idle` says otherwise.
pub(super) fn go_on_in_silence(spec: &QuerySpec, watermark: &mut WatermarkSpec) {
    use StrategyKind::{Adaptive, Bounded, Monotonous, Punctuated, Source};
    let absent = spec.alert.as_ref().and_then(|alert| alert.absent.as_ref());
    let absent = absent.filter(|text| text.parse().is_ok_and(|it: Duration| it > Duration::ZERO));
    if let Some(absent) = absent
        && matches!(
            watermark.strategy(),
            Some(Bounded | Monotonous | Punctuated | Adaptive | Source)
        )
    {
        watermark.idle_timeout.get_or_insert_with(|| absent.clone());
        watermark.on_idle.get_or_insert(IdleKind::Advance);
    }
}

/// The stream, of this source or behind it, whose watermark stands still when it is silent.
fn stops_in_silence(source: &Source, catalog: &dyn Catalog) -> Option<String> {
    let goes_on = source.is_passive
        || source.is_timed_by_key()
        || source.watermark.advances_when_idle
        || matches!(source.watermark.strategy, Strategy::ProcessingTime { .. } | Strategy::Never);
    match &source.origin {
        _ if goes_on => None,
        Origin::Stream(name) => Some(name.clone()),
        Origin::Query(name) => {
            catalog.query(name)?.plan.sources.iter().find_map(|it| stops_in_silence(it, catalog))
        }
    }
}

/// What a query's rows are about. A count window's have a group and no key, and a hash tells nothing.
fn key_names(query: &Checked) -> Option<Vec<String>> {
    let Some(key) = &query.plan.output.key else {
        let name = |at: usize| Some(query.columns.get(at)?.name.clone());
        return query.plan.key_columns()?.into_iter().map(name).collect();
    };
    let parts = query.plan.result_table().map(|it| it.key.as_ref().map_or(0, Vec::len));
    Some(key.iter().take(parts.unwrap_or(key.len())).cloned().collect())
}

impl Lowering<'_> {
    /// With nothing to aggregate, `group_by` only gives an alert its key, and events stay events.
    pub(super) fn ungroup_for_alert(&self, block: &mut Block<'_>, events: &Table) {
        let spec = self.context.spec;
        if spec.alert.is_none() || spec.window.is_some() {
            return;
        }
        let keys = std::mem::take(&mut block.group_by);
        if block.is_grouped(self.context.catalog) {
            block.group_by = keys;
        } else if spec.select.is_none() {
            block.items.retain(|item| find_column(&item.name, &events.columns).is_none());
        }
    }

    pub(super) fn alert(&mut self, rows: &mut Rows, table: &mut Table) {
        let Some(spec) = &self.context.spec.alert else { return };
        let (fires_after, resolves_after) = self.alert_durations(spec);
        let time =
            rows.time.filter(|time| rows.times.contains(time)).or(rows.times.first().copied());
        let time = time.filter(|_| !rows.is_running);
        let window = rows.window.as_ref().filter(|window| Some(window.bounds.time) == time);
        let step = window.and_then(|window| window.shape.as_ref()?.usual_lengths());
        if let (None, Some((_, step))) = (&spec.when, step)
            && (Duration::MILLISECOND..step).contains(&fires_after)
        {
            let message = format!("would fire between any two windows: make it {step} or more");
            self.faults.add("alert.absent", message);
        }
        let is_by_window = window.is_some();
        let tables = [table.clone().with_window(rows)];
        let when = spec.when.as_ref().and_then(|text| {
            let when = Parsed::new("alert.when".to_owned(), text, &mut self.faults)?;
            Some(self.bind((&when).into(), &tables))
        });
        if when.iter().any(|it| self.graph.type_of(it).is_some_and(|it| it != ValueType::Boolean)) {
            self.faults.add("alert.when", "must be a condition, such as `temp > 85`");
        }
        let (names, keys): (Vec<_>, _) = self.alert_key(spec, rows, &tables).into_iter().unzip();
        let names = made_unique(names.into_iter().map(|name| (name, 0)).collect());
        for name in ALERT_COLUMNS.iter().filter(|it| find_column(it, &table.columns).is_some()) {
            let message =
                format!("adds a column `{name}`: select the query's own under another name");
            self.faults.add(FIELD, message);
        }
        let rule = AlertRule { keys, when, fires_after, resolves_after, is_by_window };
        let own = self.graph.alert(rows, time, rule, names.into_iter().map(|it| it.0).collect());
        table.columns.splice(..0, ALERT_COLUMNS.map(str::to_owned).into_iter().zip(own));
        let mut sources = self.inputs.iter().filter(|_| spec.absent.is_some());
        let stream =
            sources.find_map(|it| stops_in_silence(&it.draft.source, self.context.catalog));
        self.warnings.extend(stream.map(|stream| {
            format!(
                "`absent` cannot fire while all of `{stream}` is silent, as its watermark then \
                 stands still: give the query that reads it an `idle_timeout` and \"on_idle\": \"advance\""
            )
        }));
    }

    /// How long it takes to fire, and to be resolved.
    fn alert_durations(&mut self, spec: &AlertSpec) -> (Duration, Duration) {
        let mut options = Options::new(FIELD, &mut self.faults);
        if spec.absent.is_some() {
            let others = [("when", spec.when.is_some()), ("for", spec.lasting.is_some())];
            options.refuse("an alert with `absent`", &others);
        } else {
            options.require(
                "an alert with no `absent`",
                "when",
                spec.when.is_some(),
                "\"temp > 85\"",
            );
        }
        let lasting = options.duration("for", &spec.lasting);
        let fires_after = options.positive_duration("absent", &spec.absent).or(lasting);
        let resolves_after = options.duration("resolve_after", &spec.resolve_after).or(lasting);
        (fires_after.unwrap_or_default(), resolves_after.unwrap_or_default())
    }

    /// Each part with its name.
    fn alert_key(
        &mut self,
        spec: &AlertSpec,
        rows: &Rows,
        tables: &[Table; 1],
    ) -> Vec<(String, Expr)> {
        let columns = &tables[0].columns;
        // The rows of a keyed stream keep their own key, whatever `group_by` says.
        let is_regrouped = rows.is_running && self.context.spec.group_by.is_some();
        if let (None, Some(key), false) = (&spec.by, &rows.key, is_regrouped) {
            let bounds = Vec::from_iter(rows.window.iter().flat_map(|window| window.bounds.all()));
            let named = key.iter().filter(|part| !bounds.contains(part)).map(|part| {
                let selected = columns.iter().find(|(_, column)| column == part);
                let name = selected.map(|(name, _)| name.clone()).or(self.graph.name_of(*part));
                (name.unwrap_or_else(|| "_part".to_owned()), Expr::Column(*part))
            });
            return named.collect();
        }
        let own = spec.by.as_ref().map(|by| ("alert.by", by));
        if let Some((field, texts)) =
            own.or(self.context.spec.group_by.as_ref().map(|it| ("group_by", it)))
        {
            let parts = self.parse_list(field, texts);
            let named = parts.iter().zip(texts).map(|(part, text)| {
                let name = match column_path(&part.syntax) {
                    Some([field]) => field.value.clone(),
                    _ => text.trim().to_owned(),
                };
                let selected = find_column(&name, columns).map(Expr::Column);
                (name, selected.unwrap_or_else(|| self.bind(part.into(), tables)))
            });
            return named.collect();
        }
        let [input] = self.inputs.as_slice() else { return Vec::new() };
        let upstream =
            input.name.strip_prefix(QUERY_PREFIX).and_then(|it| self.context.catalog.query(it));
        let names = upstream.and_then(|it| key_names(&it)).unwrap_or_default();
        let named = names.into_iter().map(|name| match find_column(&name, columns) {
            Some(column) => Ok((name, Expr::Column(column))),
            None => {
                Err(format!("is required, as the rows lack `{name}` of their key; or select that"))
            }
        });
        self.faults.take("alert.by", named.collect::<Result<_, _>>()).unwrap_or_default()
    }
}

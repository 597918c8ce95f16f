//! The streams and queries that a query reads: their settings, and the names of their columns.

use std::sync::Arc;

use sqlparser::ast::Ident;

use super::clocks::{PROCTIME, by_arrival};
use super::names::{Table, matching};
use super::tables::Purpose;
use super::{Lowering, Relation};
use crate::expr::{DataType, Expr};
use crate::plan::columns::{ComputedColumn, DeclaredColumn, computed_columns, declared_columns};
use crate::plan::fault::nearest;
use crate::plan::graph::{ElementTime, NodeId, Rows, SourceDraft, Variable};
use crate::plan::spec::{
    QuerySpec, SourceSpec, StrategyKind, StreamSettings, TimeSpec, WatermarkSpec,
};
use crate::plan::timing::{self, Time};
use crate::plan::{Changelog, Checked, Faults, Origin, OutputMode, Source, SourceColumn, Strategy};
use crate::time::{TimeFormat, Zone, strftime};

pub(super) const QUERY_PREFIX: &str = "queries.";

/// The event's time as a timestamp, however it was found.
const EVENT_TIME: &str = "_event_time";

pub struct Input {
    /// As the query spells it.
    pub name: String,
    pub draft: SourceDraft,
    pub has_watermark: bool,
    /// Whether that was given to it alone, and not to the whole query.
    pub has_own_watermark: bool,
    /// Whether the query or the stream says where the time is.
    pub(super) has_time: bool,
    /// The field that reads as the event time rather than as it is spelled, or none.
    time_field: Vec<String>,
    pub(super) declared: Vec<DeclaredColumn>,
    pub(super) computed: Vec<ComputedColumn>,
    /// Of both kinds, in the order in which they are declared.
    column_names: Vec<String>,
    /// Whether its time is the arrival, for a window by `PROCTIME()`.
    pub(super) goes_by_arrival: bool,
    /// The field that would otherwise be its time, and is still read as a timestamp.
    pub(super) displaced_time: Option<String>,
    hint: Option<WatermarkSpec>,
    upstream: Option<Arc<Checked>>,
    /// That of its first use.
    purpose: Purpose,
}

impl Input {
    /// A warning for each field that is read, of a stream that declares others.
    pub fn undeclared_fields(&self, read: &Source) -> Vec<String> {
        let declared: Vec<_> = self.column_names.iter().map(String::as_str).collect();
        let warning = |column: &SourceColumn| match column {
            SourceColumn::Field { name, .. }
                if !declared.is_empty() && !declared.iter().any(|it| starts_path(it, name)) =>
            {
                let nearest = nearest(name, declared.iter().copied());
                let nearest =
                    nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
                Some(format!("`{name}` is not a declared column of `{}`{nearest}", self.name))
            }
            _ => None,
        };
        read.columns.iter().filter_map(warning).take(10).collect()
    }

    /// Whether it declares its columns, and this is none of them.
    pub(super) fn lacks_column(&self, name: &str) -> bool {
        !self.column_names.is_empty()
            && !self.column_names.iter().any(|it| it.eq_ignore_ascii_case(name))
    }

    /// How it is read, if it is a query whose results are not all final.
    pub(super) fn changelog(&self) -> Option<Changelog> {
        self.upstream.as_ref()?.changelog(false)
    }

    pub(super) fn is_stream(&self) -> bool {
        self.upstream.is_none()
    }

    pub(super) fn has_changing_rows(&self) -> bool {
        self.upstream.as_ref().and_then(|it| it.changelog(false)).is_some_and(Changelog::changes)
    }

    pub(super) fn is_time_field(&self, name: &str) -> bool {
        matches!(self.time_field.as_slice(), [field] if field.eq_ignore_ascii_case(name))
    }

    /// The name by which SQL reads the event time.
    pub(super) fn time_name(&self) -> &str {
        if self.time_field.is_empty() { EVENT_TIME } else { &self.draft.source.time_label }
    }
}

/// Whether a column is named `field`, or by a path that begins with it.
fn starts_path(column: &str, field: &str) -> bool {
    column.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The settings that apply to one source, each with the path of the most specific part.
struct Settings {
    time: (TimeSpec, String),
    watermark: (WatermarkSpec, String),
    has_own_watermark: bool,
    stream: StreamSettings,
}

impl Lowering<'_> {
    /// A new scan of the stream or query of this name.
    pub(super) fn scan(
        &mut self,
        name: &str,
        hint: Option<WatermarkSpec>,
    ) -> Result<Relation, String> {
        let source = match self.inputs.iter().position(|input| input.name == name) {
            Some(source) if self.lacks_time(source) => {
                return Err(format!(
                    "`{name}` is also read as a table, whose time is not the query's: give it one \
                     in `sources`, or on the stream"
                ));
            }
            Some(source) if self.inputs[source].hint == hint => source,
            Some(_) => {
                return Err(format!(
                    "`{name}` has one watermark: give each use of it the same hint"
                ));
            }
            None => self.add_input(name, hint)?,
        };
        let scan = self.graph.scan(source);
        let events = self.scanned(scan, source);
        Ok(self.as_table(events, scan, source))
    }

    /// Whether a stream that was first read as a table has missed the query's `time`.
    fn lacks_time(&self, source: usize) -> bool {
        let is_due = self.purpose == Purpose::Events && self.context.spec.time.is_some();
        is_due && self.inputs[source].purpose != Purpose::Events && !self.inputs[source].has_time
    }

    fn add_input(&mut self, name: &str, hint: Option<WatermarkSpec>) -> Result<usize, String> {
        let (origin, upstream) = self.origin(name)?;
        if upstream.is_some() && hint.is_some() {
            return Err(format!("`{name}` carries its watermark over: leave the hint out"));
        }
        let mut settings = self.settings(&origin, hint.clone());
        self.check_retained_time(name, &settings.time.0)?;
        let mut time = timing::time(&settings.time.0, &settings.time.1, &mut self.faults);
        if let Some(Err(slip)) = settings.time.0.format.as_deref().map(strftime::check_days) {
            self.objections.add(format!("{}.format", settings.time.1), slip.to_string());
        }
        let columns = settings.stream.columns.as_deref().unwrap_or_default();
        let mut declared = declared_columns(columns, &mut Faults::default());
        let time_column = declared.iter_mut().find(|column| time.is_field(&column.name));
        let time_column = time_column.filter(|column| column.data_type == DataType::Timestamp);
        let is_timestamp =
            time_column.map(|column| column.time_format = time.format.clone()).is_some();
        let computed = computed_columns(columns, &mut Faults::default());
        let column_names = columns.iter().filter_map(|column| column.name.clone()).collect();
        let is_timestamp = is_timestamp || computed.iter().any(|it| time.is_field(&it.name));
        let goes_by_arrival = self.time_fields.get(name).is_some_and(|it| it == PROCTIME);
        let mut displaced_time = None;
        if goes_by_arrival {
            (settings.time.0, settings.watermark.0) = by_arrival(settings.time.0);
            displaced_time = <[_; 1]>::try_from(time.field).ok().map(|[field]| field);
            time = timing::time(&settings.time.0, "time", &mut Faults::default());
        }
        let watermark =
            timing::watermark(&settings.watermark.0, &settings.watermark.1, &mut self.faults);

        let index = self.inputs.len();
        let scan = self.graph.scan(index);
        let tables = [Table::of_scan(scan, index, Vec::new(), false)];
        let mut source = Source {
            origin,
            columns: Vec::new(),
            time: Expr::Now,
            time_format: match time.format.clone() {
                Some(format) => format,
                None => TimeFormat::new("auto", Zone::utc()).map_err(|error| error.to_string())?,
            },
            time_label: time.label.clone(),
            watermark: watermark.rule,
            partitions: settings.stream.partitions.unwrap_or_default(),
            changelog: None,
            primary_key: Vec::new(),
            is_table: false,
            is_passive: false,
        };
        self.inputs.push(Input {
            name: name.to_owned(),
            draft: SourceDraft { source: source.clone(), scan },
            has_watermark: upstream.is_some() || settings.watermark.0.strategy().is_some(),
            has_own_watermark: match &upstream {
                Some(upstream) => upstream.plan.has_watermark(),
                None => {
                    settings.has_own_watermark
                        && settings
                            .watermark
                            .0
                            .strategy()
                            .is_some_and(|it| it != StrategyKind::None)
                }
            },
            has_time: upstream.is_some() || settings.time.0.names_time(),
            time_field: Vec::new(),
            declared,
            computed,
            column_names,
            goes_by_arrival,
            displaced_time,
            hint,
            upstream,
            purpose: self.purpose,
        });
        match self.computed_values(scan, index, &|name| time.is_field(name)).pop() {
            Some((_, value)) => source.time = value,
            None => {
                source.time = self.time_expression(&time, &tables);
                self.mention_time(index, time.field.clone());
            }
        }
        if let Some(when) = &watermark.when {
            let when = self.bind(when.into(), &tables);
            let at = watermark.at.as_ref().map(|at| self.bind(at.into(), &tables));
            source.watermark.strategy = Strategy::Punctuated { when, at };
        } else if let Some(generator) = &watermark.generator {
            source.watermark.strategy = self.generator(generator.into(), &tables);
        }
        let input = &mut self.inputs[index];
        if input.upstream.is_some() && !goes_by_arrival {
            (source.watermark.strategy, source.watermark.max_future) = (Strategy::Carried, None);
            let live = input.upstream.as_ref().filter(|_| self.context.now.is_none());
            live.iter().for_each(|upstream| upstream.pass_key_scope_on(&mut source));
        } else if self.context.now.is_some() {
            source.watermark = timing::unmoving();
        }
        input.draft.source = source;
        if self.context.spec.sql.is_some() || is_timestamp {
            input.time_field = time.field;
        }
        let key = self.key_columns(index, &settings.stream.primary_key.unwrap_or_default());
        self.inputs[index].draft.source.primary_key = key;
        Ok(index)
    }

    fn origin(&self, name: &str) -> Result<(Origin, Option<Arc<Checked>>), String> {
        let Some(query) = name.strip_prefix(QUERY_PREFIX) else {
            return crate::plan::sql::check_name(name)
                .map(|()| (Origin::Stream(name.to_owned()), None));
        };
        let upstream = (self.context.catalog.query(query))
            .ok_or_else(|| format!("there is no query `{query}`: register it first"))?;
        // A SELECT that runs once reads the present rows, and not the results.
        if upstream.plan.output.mode == OutputMode::Complete && self.context.now.is_none() {
            return Err(format!(
                "`{query}` has `complete` output, which gives all its rows again in each batch, and \
                 cannot be read: give it `update` output"
            ));
        }
        Ok((Origin::Query(query.to_owned()), Some(upstream)))
    }

    /// Lays over one another the stream's defaults, the query's settings, `sources` and a hint.
    fn settings(&self, origin: &Origin, hint: Option<WatermarkSpec>) -> Settings {
        let spec = self.context.spec;
        let mut settings = Settings {
            time: (TimeSpec::default(), "time".to_owned()),
            watermark: (WatermarkSpec::default(), "watermark".to_owned()),
            has_own_watermark: false,
            stream: StreamSettings::default(),
        };
        let Origin::Stream(name) = origin else { return settings };
        settings.stream = self.context.catalog.stream(name).unwrap_or_default();
        let of_source = |spec: &QuerySpec| {
            let own = spec.sources.as_ref().and_then(|sources| sources.get(name));
            let SourceSpec { time, watermark } = own.cloned().unwrap_or_default();
            (format!("sources.{name}."), time, watermark)
        };
        let of_query =
            |spec: &QuerySpec| (String::new(), spec.time.clone(), spec.watermark.clone());
        let mut layers =
            vec![(String::new(), settings.stream.time.take(), settings.stream.watermark.take())];
        layers.extend(self.view.iter().flat_map(|view| [of_query(view), of_source(view)]));
        layers.extend([of_source(spec), ("sql.".to_owned(), None, hint)]);
        settings.has_own_watermark = layers.iter().any(|(.., watermark)| watermark.is_some());
        // The query's own settings are meant for its events, so a table's go over them.
        match self.purpose {
            Purpose::Events => layers.insert(1, of_query(spec)),
            Purpose::Versions if self.view.is_none() => layers.insert(0, of_query(spec)),
            Purpose::Versions | Purpose::Lookup => {
                layers.insert(0, (String::new(), None, spec.watermark.clone()))
            }
        }
        for (prefix, time, watermark) in layers {
            if let Some(time) = time {
                settings.time = (time.over(settings.time.0), format!("{prefix}time"));
            }
            if let Some(watermark) = watermark {
                settings.watermark =
                    (watermark.over(settings.watermark.0), format!("{prefix}watermark"));
            }
        }
        if self.purpose == Purpose::Events {
            super::alert::go_on_in_silence(spec, &mut settings.watermark.0);
        }
        if let Some(field) = self.time_fields.get(name).filter(|it| *it != PROCTIME) {
            settings.time.0.field = Some(field.clone());
        }
        settings.time.0.timezone = settings.time.0.timezone.or(self.zone().map(String::from));
        settings
    }

    fn time_expression(&mut self, time: &Time, tables: &[Table]) -> Expr {
        let input = self.inputs.len() - 1;
        let scan = self.inputs[input].draft.scan;
        match (&time.expression, time.field.as_slice()) {
            (Some(expression), _) => {
                let value = self.bind(expression.into(), tables);
                let mut reads_itself = false;
                value.visit_columns(&mut |variable| {
                    reads_itself |=
                        matches!(self.graph.scanned(variable), Some((_, SourceColumn::EventTime)));
                });
                if reads_itself {
                    self.faults.add(
                        &expression.path,
                        format!("cannot use {EVENT_TIME}, which it defines"),
                    );
                }
                value
            }
            (None, [field, members @ ..]) => {
                let column =
                    timing::envelope_column(field).unwrap_or_else(|| self.field(input, field));
                let variable = self.graph.scan_column(scan, column);
                self.path(variable, &Vec::from_iter(members.iter().map(String::as_str)))
            }
            (None, []) => Expr::Now,
        }
    }

    /// Where the elements of an array have their time, if its source's time field leads through it.
    /// The time of a whole event is then the latest of theirs.
    pub(super) fn time_through(&mut self, array: &Expr) -> Option<ElementTime> {
        let origin = self.graph.origin_of(array)?;
        let Input { time_field, draft, .. } = &self.inputs[origin.source];
        let (to_array, within) = time_field.split_at_checked(origin.path.len())?;
        let is_same = |(one, other): (&String, &String)| one.eq_ignore_ascii_case(other);
        if within.is_empty() || !to_array.iter().zip(&origin.path).all(is_same) {
            return None;
        }
        let Source { time_format, time_label, .. } = &draft.source;
        let (path, format, label) = (within.to_vec(), time_format.clone(), time_label.clone());
        let (time_field, scan) = (time_field.clone(), draft.scan);
        let outermost = self.field(origin.source, time_field.first()?);
        let outermost = Expr::Column(self.graph.scan_column(scan, outermost));
        self.inputs[origin.source].draft.source.time =
            outermost.latest_time(&time_field[1..], &format);
        self.shorten_mentions(origin.source, &time_field, origin.path.len());
        Some(ElementTime { path, format, label, event: origin.event_time })
    }

    /// The value at `members` within a variable.
    pub(super) fn path(&mut self, variable: Variable, members: &[&str]) -> Expr {
        let declared = |source: usize, name: &str| {
            let columns = self.inputs[source].declared.iter().map(|it| (it.name.as_str(), it));
            matching(name, columns).first().map(|column| column.data_type.clone())
        };
        self.graph.path(variable, members, &declared)
    }

    fn field(&self, source: usize, name: &str) -> SourceColumn {
        let input = &self.inputs[source];
        let declared = input.declared.iter().map(|column| (column.name.as_str(), column));
        if let Some(column) = matching(name, declared).first() {
            // The time field is read by its format, which a cast does not know.
            let declared = column.time_format.is_none().then(|| column.data_type.clone());
            return SourceColumn::Field { name: column.name.clone(), declared };
        }
        SourceColumn::Field { name: name.to_owned(), declared: None }
    }

    /// The column that `path` begins with, if the source can have it, and how many parts that took.
    pub(super) fn source_column(
        &self,
        source: usize,
        path: &[Ident],
    ) -> Option<(SourceColumn, usize)> {
        let Input { time_field, upstream, .. } = &self.inputs[source];
        let name = &path.first()?.value;
        let is_time_field = (1..=path.len()).contains(&time_field.len())
            && time_field
                .iter()
                .zip(path)
                .all(|(field, part)| field.eq_ignore_ascii_case(&part.value));
        if is_time_field {
            return Some((SourceColumn::EventTime, time_field.len()));
        }
        let column = match timing::envelope_column(name) {
            Some(column) => column,
            None if name.eq_ignore_ascii_case(EVENT_TIME) => SourceColumn::EventTime,
            None if upstream.as_ref().is_some_and(|upstream| !upstream.has_other_columns) => {
                return None;
            }
            None => self.field(source, name),
        };
        Some((column, 1))
    }

    /// The rows and the names of a scan.
    pub(super) fn scanned(&mut self, scan: NodeId, source: usize) -> Relation {
        let time = self.graph.scan_column(scan, SourceColumn::EventTime);
        let mut rows = Rows::new(scan, Some(time));
        let input = &self.inputs[source];
        if input.goes_by_arrival {
            rows.aliases.push((Expr::Now, time));
            self.graph.note_proctime(time);
        }
        if let Some(upstream) = input.upstream.clone() {
            return self.upstream_relation(rows, source, &upstream);
        }
        let mut names = input.column_names.clone();
        let is_listed = !names.is_empty();
        if let [field] =
            input.displaced_time.as_ref().map_or(&*input.time_field, std::slice::from_ref)
            && timing::envelope_column(field).is_none()
            && !names.iter().any(|name| name.eq_ignore_ascii_case(field))
        {
            names.push(field.clone());
        }
        let columns = self.table_columns(&mut rows, source, names);
        Relation { rows, table: Table::of_scan(scan, source, columns, is_listed) }
    }
}

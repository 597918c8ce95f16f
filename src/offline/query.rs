//! The query of a run with no server, and the streams that it reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::OfflineError;
use super::clock::machine_time;
use crate::event::Shape;
use crate::event::file::FileOptions;
use crate::expr::Script;
use crate::plan::spec::{OutputKind, QuerySpec, StreamSettings};
use crate::plan::sql::{self, CreateTable, ScriptQuery, Statement, Table};
use crate::plan::{
    self, Catalog, Checked, Faults, Fields, Origin, Plan, PlanLimits, Start, StreamRules,
};

/// A query as its user gave it.
pub struct QueryDefinition {
    pub spec: Value,
    /// Whether the spec's `sql` is a script: any tables and functions, and one `SELECT` or view.
    pub is_script: bool,
    /// For every stream, in place of what its `CREATE TABLE` says.
    pub partitions: Option<Vec<String>>,
    pub partition_field: Option<String>,
}

pub struct OfflineQuery {
    pub(super) plan: Arc<Plan>,
    /// One for each of the plan's sources.
    pub(super) streams: Vec<Stream>,
    pub(super) fields: Fields,
    /// Where in a script it stands.
    statement: Option<ScriptQuery>,
    pub warnings: Vec<String>,
}

pub(super) struct Stream {
    pub name: String,
    pub partition_field: Option<String>,
    pub rules: StreamRules,
}

struct Tables<'a> {
    definition: &'a QueryDefinition,
    created: BTreeMap<String, StreamSettings>,
    functions: BTreeMap<String, Script>,
}

impl Tables<'_> {
    fn settings(&self, name: &str) -> StreamSettings {
        let mut settings = self.created.get(name).cloned().unwrap_or_default();
        settings.partitions = self.definition.partitions.clone().or(settings.partitions);
        settings.partition_field =
            self.definition.partition_field.clone().or(settings.partition_field);
        settings
    }
}

impl Catalog for Tables<'_> {
    fn stream(&self, name: &str) -> Option<StreamSettings> {
        Some(self.settings(name))
    }

    fn query(&self, _: &str) -> Option<Arc<Checked>> {
        None
    }

    fn function(&self, name: &str) -> Option<Script> {
        self.functions.get(name).cloned()
    }
}

impl OfflineQuery {
    pub fn compile(
        definition: &QueryDefinition,
        limits: &PlanLimits,
    ) -> Result<Self, OfflineError> {
        let mut tables =
            Tables { definition, created: BTreeMap::new(), functions: BTreeMap::new() };
        let mut statement = None;
        let Checked { plan, mut warnings, start, fields, objections, repairs_unasked, .. } =
            match definition.spec["sql"].as_str() {
                Some(script) if definition.is_script => {
                    let (query, is_view) = read_script(script, &mut tables)?;
                    let query = statement.insert(query);
                    compile_statement(query, is_view, &tables, limits)
                        .map_err(|faults| query.locate(faults))?
                }
                _ => plan::compile(&plan::read_query_spec(&definition.spec)?, &tables, limits)?,
            };
        objections.or(())?;
        let no_repair = "`repair` does nothing here: a run keeps no log, and loses events only if \
                         it replays their arrival";
        warnings.extend(repairs_unasked.then(|| no_repair.to_owned()));
        if matches!(start, Start::Offset(_) | Start::Time(_)) {
            return Err(OfflineError::Unsupported(
                "files are read from their start: leave out `start_offset` and `start_time`",
            ));
        }
        let streams = plan.sources.iter().map(|source| {
            let (Origin::Stream(name) | Origin::Query(name)) = &source.origin;
            let settings = tables.settings(name);
            let rules = settings.check()?;
            Ok(Stream { name: name.clone(), partition_field: settings.partition_field, rules })
        });
        Ok(Self {
            streams: streams.collect::<Result<_, Faults>>()?,
            plan,
            fields,
            statement,
            warnings,
        })
    }

    pub(super) fn locate(&self, faults: Faults) -> Faults {
        self.statement.iter().fold(faults, |faults, statement| statement.locate(faults))
    }

    /// Those that it reads. A file names its stream by a position in this list.
    pub fn stream_names(&self) -> Vec<String> {
        self.streams.iter().map(|stream| stream.name.clone()).collect()
    }

    /// Adds what that stream's settings say about reading its files.
    pub fn options_for(&self, stream: usize, options: FileOptions) -> FileOptions {
        let Stream { partition_field, rules, .. } = &self.streams[stream];
        let (partition_field, text_columns) = (partition_field.clone(), rules.text_columns());
        let takes_deletes = options.shape == Shape::Records && !rules.primary_key.is_empty();
        let shape = if takes_deletes { Shape::Changes } else { options.shape };
        FileOptions { shape, partition_field, text_columns, ..options }
    }
}

/// Gives the script's query, and whether that is a view.
fn read_script(script: &str, tables: &mut Tables<'_>) -> Result<(ScriptQuery, bool), OfflineError> {
    let unsupported = OfflineError::Unsupported(
        "a script for `run` holds any SETs, CREATE TABLEs and CREATE FUNCTIONs, and then one SELECT or \
         CREATE VIEW: write other views as WITH clauses, and leave other statements out",
    );
    let mut found = None;
    for statement in sql::parse_script(script)? {
        match statement {
            _ if found.is_some() => return Err(unsupported),
            Statement::Set { .. } => {}
            Statement::CreateFunction(create) => {
                let (script, name) = (create.check()?, &create.name);
                let first = tables.functions.entry(name.clone()).or_insert(script.clone());
                if create.or_replace {
                    *first = script;
                } else if !create.if_not_exists && *first != script {
                    return Err(created_twice(name));
                }
            }
            Statement::CreateTable(create) if create.query.is_none() => {
                let settings =
                    create.like.as_ref().map(|like| tables.created.get(&like.table).cloned());
                let missing =
                    OfflineError::Unsupported("LIKE needs a table that the script has created");
                let settings =
                    settings.map(|it| it.ok_or(missing)).transpose()?.unwrap_or_default();
                let (table, _) =
                    create.table(Table { settings, connector: None }).map_err(Faults::from)?;
                create.check_calls(&table, &|it| tables.function(it)).map_err(Faults::from)?;
                if table.connector.is_some() {
                    return Err(OfflineError::Unsupported(
                        "`run` reads the files that it is given: leave the 'connector' options out",
                    ));
                }
                let CreateTable { name, if_not_exists, .. } = *create;
                let first = tables.created.entry(name.clone()).or_insert(table.settings.clone());
                if !if_not_exists && *first != table.settings {
                    return Err(created_twice(&name));
                }
            }
            Statement::CreateView { query, .. } => found = Some((query, true)),
            Statement::Select(query) => found = Some((query, false)),
            _ => return Err(unsupported),
        }
    }
    found.ok_or(unsupported)
}

fn created_twice(name: &str) -> OfflineError {
    Faults::from(plan::Fault::new("sql", format!("creates `{name}` twice"))).into()
}

/// As on a server, a bare `SELECT` runs once and a view runs continuously. So does a `SELECT` that
/// was given a watermark or an output mode.
fn compile_statement(
    query: &ScriptQuery,
    is_view: bool,
    tables: &Tables<'_>,
    limits: &PlanLimits,
) -> Result<Checked, Faults> {
    let mut json = tables.definition.spec.clone();
    json["sql"] = query.sql.clone().into();
    let of_script = if is_view { query.view_spec(tables, limits) } else { query.spec() };
    let QuerySpec { timezone, columns, state_ttl, alert, .. } = of_script;
    let mut spec = plan::read_query_spec(&json)?;
    (spec.timezone, spec.columns) = (spec.timezone.or(timezone), columns);
    (spec.state_ttl, spec.alert) = (spec.state_ttl.or(state_ttl), spec.alert.or(alert));
    if !is_view && spec.watermark.is_none() && spec.output.is_none() {
        return plan::compile_batch(&spec, tables, limits, machine_time());
    }
    match plan::compile(&spec, tables, limits) {
        Err(faults) if spec.output.is_none() && faults.0.iter().any(|it| it.path == "output") => {
            plan::compile(&QuerySpec { output: Some(OutputKind::Update), ..spec }, tables, limits)
        }
        checked => checked,
    }
}

//! Writes the catalog as files: SQL where that reads back as the very same, and otherwise JSON.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::future::{FutureCatalog, is_alike};
use super::variables::{escape, placeholder};
use super::{Key, Kind, connectors};
use crate::base::Error;
use crate::catalog::Catalog;
use crate::plan::spec::QuerySpec;
use crate::plan::sql::{self, Statement};
use crate::plan::{self, Catalog as _, Checked, Start};
use crate::service::waiting::blocking;
use crate::service::{Parts, Service};
use crate::wire::Dump;

#[derive(Default)]
struct Writer {
    dump: Dump,
    /// In lower case, since some file systems take two such paths for one.
    paths: BTreeSet<String>,
}

impl Service {
    /// It waits for an apply that is under way.
    pub async fn dump(&self) -> Result<Dump, Error> {
        let parts = self.parts()?;
        let _turn = parts.unless_closing(self.0.applying.lock()).await?;
        blocking(move || Writer::default().all(&parts)).await
    }
}

impl Writer {
    fn all(mut self, parts: &Parts) -> Dump {
        let (catalog, present) = (&parts.catalog, FutureCatalog::new(parts));
        for record in catalog.functions().into_iter().map(|it| it.record) {
            let text = sql::function_definition(&record.name, &record.spec);
            let is_same = |statement: Statement| matches!(statement, Statement::CreateFunction(it) if it.spec.clone().with_defaults() == record.spec);
            let key = Kind::Function.named(&record.name);
            self.sql_or_json(&key, Some(text), is_same, json!(record.spec));
        }
        for stream in catalog.streams() {
            let (key, settings) =
                (Kind::Stream.named(&stream.name), stream.setup().record.settings.clone());
            if let Err(faults) = settings.check_calls(&|name| present.function(name)) {
                self.dump
                    .warnings
                    .push(format!("{key} would be refused on another server: {faults}"));
            }
            self.json(&key, json!(settings));
        }
        let limits = &parts.runtime.limits.plan;
        for query in catalog.queries() {
            let (key, spec) = (Kind::Query.named(&query.name), query.record().spec.clone());
            let anew = plan::compile(&spec, &present, limits);
            let caveat = caveat(&spec, query.compiled().ok().as_deref(), anew);
            self.dump.warnings.extend(caveat.map(|it| format!("{key} {it}")));
            // In SQL's text, that could be read as a variable.
            let text = sql::view_definition(&query.name, &spec).filter(|it| !it.contains("${"));
            let is_same = |statement: Statement| matches!(statement, Statement::CreateView { query, .. } if query.view_spec(&present, limits) == spec);
            self.sql_or_json(&key, text, is_same, json!(spec));
        }
        for record in catalog.connectors().into_iter().map(|it| it.record()) {
            let key = Kind::of(record.role).named(&record.name);
            self.json(&key, connectors::to_json(&record.settings, &record.table));
        }
        self.dump
    }

    fn sql_or_json(
        &mut self,
        key: &Key,
        text: Option<String>,
        is_same: impl Fn(Statement) -> bool,
        json: Value,
    ) {
        let reads_back = |text: &String| {
            let last = sql::parse_script(text).ok().and_then(|mut all| all.pop());
            !text.contains('\r') && last.is_some_and(&is_same)
        };
        match text.map(|text| text + ";\n").filter(reads_back) {
            Some(text) => self.file(key, "sql", text),
            None => self.json(key, json),
        }
    }

    fn json(&mut self, key: &Key, mut json: Value) {
        escape(key.kind, "", &mut json);
        for field in connectors::secret_fields().filter(|_| key.kind.role().is_some()) {
            if let Some(secret) = member(&mut json, &field) {
                *secret = placeholder(&self.variable(key, &field)).into();
            }
        }
        self.file(key, "json", format!("{json:#}\n"));
    }

    fn variable(&mut self, key: &Key, field: &str) -> String {
        let field = field.trim_start_matches("security.").replace("table_options.properties.", "");
        let stem = format!("{}_{}_{field}", key.kind.words().0, key.name);
        let stem = stem.to_ascii_uppercase().replace(['.', '-'], "_");
        let mut names =
            std::iter::once(stem.clone()).chain((2_u64..).map(|it| format!("{stem}_{it}")));
        let name = names.find(|name| !self.dump.variables.contains(name)).unwrap_or_default();
        self.dump.variables.push(name.clone());
        name
    }

    fn file(&mut self, key: &Key, ending: &str, text: String) {
        let (folder, name) = (key.kind.words().1, &key.name);
        let apart = (2_u64..).map(|number| format!("{folder}/{number}/{name}.{ending}"));
        let mut paths = std::iter::once(format!("{folder}/{name}.{ending}")).chain(apart);
        let path = paths.find(|path| self.paths.insert(path.to_lowercase())).unwrap_or_default();
        self.dump.files.insert(path, text);
    }
}

/// How the query would fare on an empty server, if not as it does here.
fn caveat(
    spec: &QuerySpec,
    running: Option<&Checked>,
    anew: Result<Checked, plan::Faults>,
) -> Option<String> {
    let anew = match anew.and_then(|it| it.objections.clone().or(it)) {
        Ok(anew) => anew,
        Err(faults) => return Some(format!("would be refused on another server: {faults}")),
    };
    let needs_events = match (anew.start, anew.fields.quoted.first()) {
        (Start::Offset(1..), _) => spec.start_offset.map(|it| format!("`start_offset` {it}")),
        (_, quoted) => quoted.map(|it| format!("the field \"{}\"", it.name)),
    };
    let has_drifted = running.is_some_and(|running| !is_alike(running, &anew));
    let drift = "was registered before what it reads or calls was changed, so on another server it \
                 may give other rows";
    (needs_events.map(|what| format!("is refused by a server whose events lack {what}")))
        .or(has_drifted.then(|| drift.to_owned()))
}

fn member<'a>(json: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    match path.split_once('.') {
        Some((object, field)) => json.get_mut(object)?.get_mut(field),
        None => json.get_mut(path),
    }
}

/// It changes with any definition, but for a secret, which must not be guessed from it.
pub fn etag(catalog: &Catalog) -> String {
    let functions =
        catalog.functions().into_iter().map(|it| json!([it.record.name, it.record.spec]));
    let streams =
        catalog.streams().into_iter().map(|it| json!([it.name, it.setup().record.settings]));
    let queries = catalog.queries().into_iter().map(|it| json!([it.name, it.record().etag()]));
    let connectors = catalog.connectors().into_iter().map(|it| it.record()).map(|record| {
        let mut json = connectors::to_json(&record.settings, &record.table);
        for field in connectors::secret_fields() {
            member(&mut json, &field).map(Value::take);
        }
        json!([record.label(), json])
    });
    let all = Value::from_iter(functions.chain(streams).chain(queries).chain(connectors));
    format!("\"{:016x}\"", xxhash_rust::xxh3::xxh3_64(all.to_string().as_bytes()))
}

//! Reads the files, and finds every fault that needs no catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};
use sqlparser::tokenizer::Location;

use super::places::{File, Place};
use super::variables::Variables;
use super::{Apply, Key, Kind, connectors};
use crate::base::wording::json_slip;
use crate::base::{Error, names};
use crate::catalog::Catalog;
use crate::plan::spec::{FunctionSpec, QuerySpec, StreamSettings};
use crate::plan::sql::{self, CreateFunction, CreateTable, Insert, ScriptQuery, Statement};
use crate::plan::{self, Fault, Faults};
use crate::wire::Definitions;

const START: Location = Location { line: 1, column: 1 };

pub enum Body {
    Function(Box<FunctionSpec>),
    CreateFunction(Box<CreateFunction>),
    Stream(Box<StreamSettings>),
    CreateTable(Box<CreateTable>),
    Query(Box<QuerySpec>),
    CreateView(ScriptQuery),
    Connector(Value),
}

#[derive(Default)]
pub struct Folder {
    pub declared: BTreeMap<Key, (Place, Body)>,
    /// By table, in the order of the files.
    pub inserts: BTreeMap<String, Vec<(Place, Insert)>>,
    faults: Vec<Fault>,
}

impl Folder {
    pub fn read(given: &Definitions, catalog: &Catalog, options: &Apply) -> Result<Self, Error> {
        let mut folder = Self::default();
        for (path, text) in &given.files {
            // The same files must give the same definitions, whichever system checked them out.
            let text =
                text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
            let ending = path.rsplit_once('.').map(|(_, it)| it.to_ascii_lowercase());
            let is_json = ending.as_deref() == Some("json");
            let file = File { path: path.clone(), text, is_json, ..File::default() };
            let variables = Variables::new(&given.variables);
            if file.text.len() > options.max_file_bytes {
                let limit = options.max_file_bytes;
                let message = format!("it is over the {limit} bytes that --max-spec-bytes allows");
                folder.faults.push(Fault::new(path, message + ": split it"));
            } else if is_json {
                folder.read_json(file, variables, catalog, options.max_depth);
            } else if ending.as_deref() == Some("sql") {
                folder.read_sql(file, variables, options.max_depth);
            } else {
                folder.faults.push(Fault::new(path, "its name must end in .sql or .json"));
            }
        }
        refuse(std::mem::take(&mut folder.faults)).map(|()| folder)
    }

    fn read_json(
        &mut self,
        file: File,
        mut variables: Variables<'_>,
        catalog: &Catalog,
        depth: usize,
    ) {
        let Some(key) = key_of(&file.path) else {
            let remedy = "its folder must say what it defines: move it into streams/, queries/, \
                          functions/, sources/ or sinks/";
            return self.faults.push(Fault::new(file.path, remedy));
        };
        let mut json = match serde_json::from_str::<Map<String, Value>>(&file.text) {
            Ok(members) => Value::Object(members),
            Err(error) => {
                let slip = json_slip(file.text.as_bytes(), &error);
                let cause = slip.splitn(3, ", ").last().unwrap_or_default();
                let [line, column] =
                    [error.line(), error.column()].map(|it| Some(it.max(1) as u64));
                return self.faults.push(Fault { line, column, ..Fault::new(file.path, cause) });
            }
        };
        let present = key.kind.role().and_then(|role| catalog.connector(role, &key.name).ok());
        let present =
            present.map(|it| it.record()).map(|it| connectors::to_json(&it.settings, &it.table));
        let present = present.unwrap_or_default();
        variables.fill_json(key.kind, "", &mut json, &present);
        if !variables.kept.is_empty() && !connectors::has_same_peer(&json, &present) {
            let message = "the server's secret is kept only for the same `url`, or the same `brokers` \
                           reached in the same way: set this variable";
            variables.faults.extend(variables.kept.iter().map(|path| Fault::new(path, message)));
        }
        let Some(file) = self.finish(file, variables) else { return };
        let body = match key.kind {
            Kind::Function => plan::read_settings(&json).map(|it| Body::Function(Box::new(it))),
            Kind::Stream => plan::read_stream_settings(&json).map(|it| Body::Stream(Box::new(it))),
            Kind::Query => plan::read_query_spec(&json).and_then(|spec| {
                plan::check_spec_depth(&spec, depth).map(|()| Body::Query(Box::new(spec)))
            }),
            Kind::Source | Kind::Sink => Ok(Body::Connector(json)),
        };
        let place = Place::new(&file, START);
        match body {
            Ok(body) => self.declare(key, place, body),
            Err(faults) => self.faults.extend(place.faults(faults.into())),
        }
    }

    fn read_sql(&mut self, file: File, mut variables: Variables<'_>, depth: usize) {
        let script = variables.fill_sql("sql", &file.text);
        let Some(file) = self.finish(file, variables) else { return };
        match plan::check_sql_depth("sql", &script, depth).and_then(|()| sql::parse_placed(&script))
        {
            Ok(all) => all.into_iter().for_each(|(at, it)| self.take(Place::new(&file, at), it)),
            Err(faults) => self.faults.extend(Place::new(&file, START).faults(faults.into())),
        }
    }

    /// `None` if a variable is at fault, and then the file is read no further.
    fn finish(&mut self, file: File, variables: Variables<'_>) -> Option<Arc<File>> {
        let Variables { used, edits, faults, .. } = variables;
        if faults.is_empty() {
            return Some(Arc::new(File { edits, variables: used, ..file }));
        }
        self.faults.extend(Place::new(&Arc::new(file), START).faults(Faults(faults).into()));
        None
    }

    fn take(&mut self, place: Place, statement: Statement) {
        let own_name = || key_of(&place.file.path).filter(|key| key.kind == Kind::Query);
        let (key, body) = match statement {
            Statement::CreateFunction(it) => {
                (Kind::Function.named(&it.name), Body::CreateFunction(it))
            }
            Statement::CreateTable(it) => (Kind::Stream.named(&it.name), Body::CreateTable(it)),
            Statement::CreateView { name, query, .. } => {
                (Kind::Query.named(&name), Body::CreateView(query))
            }
            Statement::Select(query) => match own_name() {
                Some(key) => (key, Body::CreateView(query)),
                None => {
                    let remedy = "a SELECT needs a name: write CREATE VIEW name AS before it, or \
                                  save it as queries/NAME.sql";
                    return self.faults.push(place.fault(remedy));
                }
            },
            Statement::Insert(inserts) => {
                for insert in inserts {
                    let place = Place::new(&place.file, insert.at);
                    self.inserts.entry(insert.table.clone()).or_default().push((place, insert));
                }
                return;
            }
            Statement::Set { .. } => return,
            _ => {
                let remedy = "a folder says only what should exist, by CREATE, INSERT INTO … SELECT \
                              and SET: edit the definition itself, or run this with `tidegate sql`";
                return self.faults.push(place.fault(remedy));
            }
        };
        self.declare(key, place, body);
    }

    fn declare(&mut self, Key { kind, name }: Key, place: Place, body: Body) {
        let name = match kind {
            Kind::Function => names::of_function(&name),
            Kind::Stream => names::check_stream(&name).map(|()| name),
            _ => names::check_query(&name).map(|()| name),
        };
        let key = match name {
            Ok(name) => Key { kind, name },
            Err(error) => return self.faults.push(place.fault(error)),
        };
        match self.declared.get(&key) {
            Some((first, _)) => self.faults.push(defined_twice(&key, first, &place)),
            None => drop(self.declared.insert(key, (place, body))),
        }
    }
}

pub fn defined_twice(key: &Key, first: &Place, second: &Place) -> Fault {
    let (file, line) = (&first.file.path, first.line().unwrap_or(1));
    second.fault(format!("{key} is also defined in {file}, line {line}: remove one, or rename it"))
}

/// Fails if there are any, with the first hundred in the order of the files.
pub fn refuse(mut faults: Vec<Fault>) -> Result<(), Error> {
    faults.sort_by(|one, other| {
        (&one.path, one.line, one.column).cmp(&(&other.path, other.line, other.column))
    });
    faults.dedup();
    faults.truncate(100);
    Ok(Faults(faults).or(())?)
}

/// The nearest folder that is named after a kind gives that, and the file gives the name.
fn key_of(path: &str) -> Option<Key> {
    let mut parts = path.rsplit('/');
    let (name, _) = parts.next()?.rsplit_once('.')?;
    let kind_of =
        |folder: &str| Kind::ALL.into_iter().find(|it| it.words().1.eq_ignore_ascii_case(folder));
    Some(parts.find_map(kind_of)?.named(name))
}

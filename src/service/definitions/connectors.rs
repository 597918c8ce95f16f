//! Plans sources and sinks. They come after all that they read or feed, so nothing flows too early.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::places::Place;
use super::planner::{At, Planner, Stop};
use super::steps::{Step, Work};
use super::{Key, Kind, differences};
use crate::base::{Error, Role};
use crate::control::TableTies;
use crate::plan::sql::TableConnector;
use crate::plan::{Catalog, Origin};
use crate::service::ConnectorDefinition;
use crate::wire::Secret;

/// In a source's file: the options of the `CREATE TABLE` that made it.
const TABLE_OPTIONS: &str = "table_options";
/// In a sink's file: the table of the `INSERT INTO` that made it.
const INSERTS_INTO: &str = "inserts_into";

/// As its file has it, secrets too.
pub fn to_json(settings: &Value, ties: &TableTies) -> Value {
    let mut members = settings.as_object().cloned().unwrap_or_default();
    members.extend(ties.options.as_ref().map(|options| match &ties.target {
        Some(table) => (INSERTS_INTO.to_owned(), json!(table)),
        None => (TABLE_OPTIONS.to_owned(), json!(options)),
    }));
    members.into()
}

/// The paths of the secrets in such a file. Only the first dot of each leads into an object.
pub fn secret_fields() -> impl Iterator<Item = String> {
    let options = TableConnector::SECRETS.map(|option| format!("{TABLE_OPTIONS}.{option}"));
    Secret::FIELDS.map(str::to_owned).into_iter().chain(options)
}

/// A secret that nobody can read back must not be sent to another host, or in the clear.
pub fn has_same_peer(one: &Value, other: &Value) -> bool {
    ["/url", "/brokers", "/security/protocol", "/security/mechanism", "/security/ca"]
        .iter()
        .all(|it| one.pointer(it) == other.pointer(it))
}

impl Planner<'_> {
    pub fn define_connector(&mut self, key: &Key, place: &Place, json: &Value) -> Result<(), Stop> {
        let Some(role) = key.kind.role() else { return Ok(()) };
        let field = if role == Role::Source { TABLE_OPTIONS } else { INSERTS_INTO };
        let mut settings = json.as_object().cloned().unwrap_or_default();
        let tie = settings.remove(field).filter(|it| !it.is_null());
        let mut definition = self.host.define(role, &key.name, &settings.into()).at(place)?;
        if let Some(tie) = tie {
            let rule = match role {
                Role::Source => "is for a source that has its stream's name, and holds only text",
                Role::Sink => {
                    "is for a sink that has its query's name, and names the table that it writes"
                }
            };
            let ties = read_ties(&definition, tie).ok_or_else(|| Error::fault(field, rule));
            definition.table = ties.at(place)?;
        }
        self.connectors.insert(key.clone(), (place.clone(), definition));
        Ok(())
    }

    /// Those that will write to the stream, in the files or left on the server.
    pub fn future_connectors(&self, stream: &str) -> Vec<ConnectorDefinition> {
        let writes = |role, inside: &str, table: &TableTies| {
            (role == Role::Source && inside == stream) || table.target.as_deref() == Some(stream)
        };
        let own = self.connectors.values().map(|(_, it)| it);
        let own = own.filter(|it| writes(it.role, &it.inside, &it.table)).cloned();
        let present = self.parts.catalog.connectors().into_iter().map(|it| it.record());
        let others = present.filter(|it| {
            !self.options.prune
                && writes(it.role, &it.inside, &it.table)
                && !self.connectors.contains_key(&Kind::of(it.role).named(&it.name))
        });
        own.chain(others.map(|it| ConnectorDefinition {
            role: it.role,
            name: it.name.clone(),
            inside: it.inside.clone(),
            is_query: it.query.is_some(),
            starts_at_end: false,
            settings: it.settings.clone(),
            table: it.table.clone(),
            fixed: &[],
        }))
        .collect()
    }

    /// Sinks come before sources, so that one which starts at the end misses nothing that is read.
    pub fn plan_connectors(&mut self) {
        self.prune_connectors();
        let mut all = Vec::from_iter(self.connectors.clone());
        all.sort_by_key(|(key, _)| key.kind == Kind::Source);
        for (key, (place, definition)) in all {
            let outcome = self.plan_connector(&key, &place, definition);
            self.conclude(&key, outcome);
        }
    }

    fn plan_connector(
        &mut self,
        key: &Key,
        place: &Place,
        new: ConnectorDefinition,
    ) -> Result<(), Stop> {
        self.future.asked.take();
        if new.is_query {
            let query = self.future.query(&new.inside);
            self.settled()?;
            if query.is_none() && self.parts.catalog.query(&new.inside).is_err() {
                let message =
                    format!("there is no query `{}`: check the name, or define it", new.inside);
                return Err(Error::fault("from", message)).at(place);
            }
            self.used.insert(Kind::Query.named(&new.inside), place.clone());
        } else {
            self.use_stream(&new.inside, place)?;
        }
        if let Some(target) = &new.table.target {
            self.use_stream(target, place)?;
            if self.is_fed_by(&new.inside, target) {
                let message = format!(
                    "these rows come from `{target}`, where they would go again: break this cycle"
                );
                return Err(Error::fault("from", message)).at(place);
            }
        }
        let old = self.parts.catalog.connector(new.role, &new.name).ok().map(|it| it.record());
        let differences = match old {
            Some(old) if !new.changes(&old).at(place)? => return Ok(()),
            Some(old) => {
                let after = to_json(&new.settings, new.ties_after(&old));
                Some(differences::between(&to_json(&old.settings, &old.table), &after, place))
            }
            None => None,
        };
        self.steps.push(Step::put(key, place, differences, Work::Connector(Box::new(new))));
        Ok(())
    }

    /// Whether the stream's events will reach the query, also by way of other queries and sinks.
    fn is_fed_by(&self, query: &str, stream: &str) -> bool {
        let (mut pending, mut seen) = (vec![query.to_owned()], BTreeSet::new());
        while let Some(name) = pending.pop() {
            let Some((_, checked)) = self.future.running(&name).filter(|_| seen.insert(name))
            else {
                continue;
            };
            for source in &checked.plan.sources {
                match &source.origin {
                    Origin::Stream(name) if name == stream => return true,
                    Origin::Stream(name) => {
                        let writers = self.future_connectors(name).into_iter();
                        pending.extend(writers.filter(|it| it.is_query).map(|it| it.inside));
                    }
                    Origin::Query(name) => pending.push(name.clone()),
                }
            }
        }
        false
    }
}

fn read_ties(connector: &ConnectorDefinition, tie: Value) -> Option<TableTies> {
    if connector.inside != connector.name {
        return None;
    } else if connector.role == Role::Source {
        return Some(TableTies {
            options: serde_json::from_value(tie).ok()?,
            ..TableTies::default()
        });
    }
    let (table, own) = (tie.as_str()?, connector.table.target.as_deref());
    (connector.is_query && own.is_none_or(|it| it == table)).then(|| TableTies {
        target: Some(table.to_owned()),
        is_indirect: own.is_none(),
        options: Some(Default::default()),
    })
}

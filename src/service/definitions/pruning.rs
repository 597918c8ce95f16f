//! What the server has and the files lack. It is listed, or deleted after all that uses it.

use super::planner::Planner;
use super::steps::Step;
use super::{Key, Kind};
use crate::base::Role;
use crate::runtime::query::Query;
use crate::stream::Stream;

impl Planner<'_> {
    /// Not while a table that has yet to be planned may claim it as a job.
    pub fn is_pruned(&self, key: &Key) -> bool {
        let sink = self.parts.catalog.connector(Role::Sink, &key.name).ok().map(|it| it.record());
        let may_be_claimed = sink.is_some_and(|sink| {
            let mut tables = self.pending.iter().filter(|it| it.kind == Kind::Stream);
            tables.any(|table| sink.table.is_job_of(&table.name))
        });
        self.options.prune && !self.defined.contains(key) && !may_be_claimed
    }

    fn delete(&mut self, key: Key, events: Option<u64>) {
        if self.deleted.insert(key.clone()) {
            self.steps.push(Step::delete(key, events));
        }
    }

    /// With its sinks. One that the files define is found at fault in its turn.
    pub fn delete_query(&mut self, query: &Query) {
        for sink in self.parts.catalog.connectors().into_iter().map(|it| it.record()) {
            if sink.query.is_some() && sink.inside == query.name {
                self.delete(Kind::Sink.named(&sink.name), None);
            }
        }
        self.delete(Kind::Query.named(&query.name), None);
    }

    pub fn prune_connectors(&mut self) {
        for record in self.parts.catalog.connectors().into_iter().map(|it| it.record()) {
            let key = Kind::of(record.role).named(&record.name);
            if self.is_pruned(&key) {
                self.delete(key, None);
            }
        }
    }

    /// Without `prune`, it gives what that would delete.
    pub fn prune(&mut self) -> Vec<String> {
        let catalog = &self.parts.catalog;
        let mut queries = catalog.queries();
        // A query's id is above those of all that it reads.
        queries.sort_by_key(|query| std::cmp::Reverse(query.id));
        let connectors = catalog.connectors().into_iter().map(|it| it.record());
        let all = (connectors.map(|it| Kind::of(it.role).named(&it.name)))
            .chain(queries.iter().map(|it| Kind::Query.named(&it.name)))
            .chain(catalog.streams().into_iter().map(|it| Kind::Stream.named(&it.name)))
            .chain(catalog.functions().into_iter().map(|it| Kind::Function.named(&it.record.name)));
        let mut others = Vec::new();
        for key in Vec::from_iter(all.filter(|key| !self.defined.contains(key))) {
            match (self.used.get(&key), self.options.prune) {
                (Some(place), true) if key.kind != Kind::Stream => {
                    let message = format!(
                        "this needs {key}, which no file defines and pruning would delete: define it"
                    );
                    self.faults.push(place.fault(message));
                }
                (Some(_), _) => {}
                (None, false) => others.push(format!("{}/{}", key.kind.words().1, key.name)),
                (None, true) => {
                    let stream =
                        catalog.stream(&key.name).ok().filter(|_| key.kind == Kind::Stream);
                    self.delete(key, stream.map(|it| stored_events(&it)));
                }
            }
        }
        others
    }
}

/// A damaged log, or the rows that retention has kept of a keyed stream, count as at least one.
pub fn stored_events(stream: &Stream) -> u64 {
    let in_log =
        stream.events().map_or(1, |it| it.log.end().item.saturating_sub(it.log.start().item));
    in_log.max(u64::from(stream.kept_bytes() > 0))
}

//! Registers, amends and deletes queries.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Committer, HeldState, Replacement};
use crate::base::Error;
use crate::catalog::Catalog;
use crate::control::{
    FeedsRecord, Jump, QueryRecord, Record, Seqs, SourceRecord, StreamRecord, Withheld,
};
use crate::engine::{Cursor, Stamp};
use crate::feed::{Feeds, lost_frames};
use crate::plan::spec::{QuerySpec, StreamSettings};
use crate::plan::{Checked, Origin, Schedule, Start, StoredPlan};
use crate::runtime::Runtime;
use crate::runtime::excerpt::describe_cut;
use crate::runtime::query::{Query, Source};

/// A spec, and the catalog as its compilation saw it.
pub struct Candidate {
    pub name: String,
    pub spec: QuerySpec,
    pub checked: Arc<Checked>,
    pub plan: StoredPlan,
    /// Of the streams it reads that exist.
    pub settings: BTreeMap<String, StreamSettings>,
    pub upstream: BTreeMap<String, Arc<Query>>,
    pub replaces: Option<Arc<Query>>,
    /// That query's, when the request was judged.
    pub etag: Option<String>,
    /// The horizon before it was compiled.
    pub begun: Stamp,
    /// The successors of all that read the query which it replaces, each after those that it reads.
    pub readers: Vec<Candidate>,
    /// What it must be able to rebuild of that query. `None` if a loss is accepted.
    pub must_rebuild: Option<HeldState>,
    /// What the stored events show.
    pub warnings: Vec<String>,
}

/// What a candidate would read, from where.
#[derive(Default)]
pub struct Registration {
    pub sources: Vec<SourceRecord>,
    pub missing_streams: Vec<String>,
    pub warnings: Vec<String>,
    pub withheld: Option<Withheld>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amendment {
    Pause,
    Resume,
    Drain,
}

impl Candidate {
    /// Checks all that depends on the server's state, and changes none of it.
    pub fn prepare(&self, catalog: &Catalog, runtime: &Runtime) -> Result<Registration, Error> {
        self.prepare_after(&BTreeMap::new(), catalog, runtime)
    }

    /// `renewed` has the first batch of each query that begins anew along with it.
    fn prepare_after(
        &self,
        renewed: &BTreeMap<String, u64>,
        catalog: &Catalog,
        runtime: &Runtime,
    ) -> Result<Registration, Error> {
        if self.replaces.is_none() {
            catalog.check_room_for_query()?;
        }
        self.replaces
            .iter()
            .try_for_each(|old| catalog.check_not_being_erased(old.erasure_target()))?;
        let now = runtime.timeline.now();
        if matches!(self.checked.start, Start::Time(time) if time > now) {
            let message = format!(
                "is ahead of the clock ({now}): give an earlier time, or \"start\": \"latest\""
            );
            return Err(Error::fault("start_time", message));
        }
        let mut plan = Registration { warnings: self.all_warnings(), ..Default::default() };
        for source in &self.checked.plan.sources {
            let (Origin::Stream(name) | Origin::Query(name)) = &source.origin;
            let is_query = matches!(source.origin, Origin::Query(_));
            let found = match is_query {
                true => Some(Source::Query(catalog.query(name)?)),
                false => catalog.stream(name).ok().map(Source::Stream),
            };
            let wanted = self.checked.start_of(source);
            let start = if let Some(&entry) = renewed.get(name).filter(|_| is_query) {
                Cursor { entry, event: 0 }
            } else if let Some(source) = found {
                let (start, is_cut) = source.locate(wanted)?;
                plan.warnings.extend(is_cut.then(|| describe_cut(runtime, &source, start)));
                start
            } else if matches!(self.checked.start, Start::Offset(1..)) {
                return Err(Error::fault(
                    "start_offset",
                    "is past the end of a new stream: give 0",
                ));
            } else {
                crate::base::names::check_stream(name)?;
                plan.missing_streams.push(name.clone());
                plan.warnings.push(format!(
                    "stream `{name}` did not exist and is created empty: check the name if you \
                     expected events"
                ));
                Cursor::default()
            };
            plan.sources.push(SourceRecord { name: name.clone(), is_query, start });
        }
        catalog.check_room_for_streams(plan.missing_streams.len())?;
        if let Some((old, held)) = self.replaces.as_deref().zip(self.must_rebuild) {
            plan.withheld = Replacement { old, new: &self.checked }.check(runtime, held)?;
            plan.warnings.extend(plan.withheld.map(|withheld| {
                let last = withheld.started_by.min(withheld.ended_by);
                format!("closed windows that began by {last} are not given again, as they may lack events")
            }));
        }
        Ok(plan)
    }

    pub fn all_warnings(&self) -> Vec<String> {
        [self.checked.warnings.clone(), self.warnings.clone()].concat()
    }

    /// Whether it would compute just what the query that it replaces does.
    pub fn has_same_plan(&self) -> bool {
        let old = self.replaces.as_ref().and_then(|old| old.compiled().ok());
        old.is_some_and(|old| {
            old.start == self.checked.start && old.plan.is_same(&self.checked.plan)
        })
    }

    pub(super) fn is_current(&self, catalog: &Catalog) -> bool {
        let is_same = |name: &str, seen: Option<&Arc<Query>>| {
            let record = catalog.query(name).ok().map(|query| query.record());
            let revision = record.as_ref().and_then(|record| record.revision.as_ref());
            revision.is_none_or(|it| it.written <= self.begun)
                && record.as_ref().map(|record| record.id) == seen.map(|query| query.id)
        };
        is_same(&self.name, self.replaces.as_ref())
            && self.etag == self.replaces.as_ref().map(|old| old.record().etag())
            && self.checked.plan.sources.iter().all(|source| match &source.origin {
                Origin::Query(name) => is_same(name, self.upstream.get(name)),
                Origin::Stream(name) => {
                    let setup = catalog.stream(name).ok().map(|stream| stream.setup());
                    setup.as_ref().map(|setup| &setup.record.settings) == self.settings.get(name)
                }
            })
    }

    /// Whether it has a successor for each reader that there is now.
    fn has_all_readers(&self, catalog: &Catalog) -> bool {
        let all =
            self.replaces.iter().flat_map(|old| old.dependents(|name| catalog.query(name).ok()));
        let known = self.readers.iter().filter(|reader| reader.is_current(catalog));
        all.map(|reader| reader.name.clone()).eq(known.map(|reader| reader.name.clone()))
    }

    pub fn into_record(
        self,
        registration: Registration,
        id: u64,
        created: Stamp,
        feeds: FeedsRecord,
    ) -> QueryRecord {
        let runs_now = self.checked.plan.trigger.schedule == Schedule::AvailableNow;
        // At start-up, a name with no settings here could be taken for a view.
        let created_streams = registration.missing_streams.into_iter();
        let mut settings = self.settings;
        settings.extend(created_streams.map(|name| (name, StreamSettings::default())));
        QueryRecord {
            id,
            name: self.name,
            created,
            spec: self.spec,
            plan: self.plan,
            settings,
            sources: registration.sources,
            warnings: registration.warnings,
            feeds,
            withheld: registration.withheld,
            runs: runs_now.then_some(created).into_iter().collect(),
            repair: None,
            revision: None,
            earlier_runs: None,
            drained: None,
            paused: None,
            resumed: None,
            older_items: None,
            erased: self.replaces.map(|old| old.record().erased.inherited()).unwrap_or_default(),
        }
    }
}

impl Committer {
    /// `None` if the catalog has changed since the candidate was compiled.
    pub fn register(&mut self, mut candidate: Candidate) -> Result<Option<Arc<Query>>, Error> {
        let (catalog, name) = (Arc::clone(&self.catalog), candidate.name.clone());
        if !candidate.is_current(&catalog) || !candidate.has_all_readers(&catalog) {
            return Ok(None);
        }
        let _trimming = catalog.hold_retention();
        let readers = std::mem::take(&mut candidate.readers);
        let all = Vec::from_iter([candidate].into_iter().chain(readers));
        // Held until the feeds have their new owners, so that the old ones add nothing more.
        let replaced = Vec::from_iter(all.iter().filter_map(|it| it.replaces.clone()));
        let _owners = Vec::from_iter(replaced.iter().map(|it| it.feeds.owner()));
        let (mut records, mut renewed, mut stamp) = (Vec::new(), BTreeMap::new(), None);
        for candidate in all {
            let registration = candidate.prepare_after(&renewed, &catalog, &self.runtime)?;
            catalog.check_free_disk()?;
            let stamp = *stamp.get_or_insert_with(|| self.stamp());
            records.extend(self.new_streams(&registration.missing_streams, stamp));
            let id = self.control.definitions.last_id + records.len() as u64 + 1;
            let feeds = self.feeds_for(&candidate, id)?;
            renewed.insert(candidate.name.clone(), feeds.results_start.batches);
            let was_paused = candidate.replaces.as_ref().and_then(|old| old.record().paused);
            let mut record = candidate.into_record(registration, id, stamp, feeds);
            record.paused = was_paused.filter(|_| record.name != name).map(|_| stamp);
            records.push(Record::Query(Arc::new(record)));
        }
        self.commit(stamp.unwrap_or(self.last), &records)
            .inspect_err(|_| replaced.iter().for_each(|it| self.fence(it)))?;
        catalog.query(&name).map(Some)
    }

    /// Gives a query other words for its plan, and the retention that they set. Its state stays.
    /// `false` if the name no longer means that query.
    pub fn reword(&mut self, query: &Query, candidate: Candidate) -> Result<bool, Error> {
        if query.is_retired() || candidate.etag != Some(query.record().etag()) {
            return Ok(false);
        }
        let Candidate { spec, plan, settings, .. } = candidate;
        let record =
            Arc::new(QueryRecord { spec, plan, settings, ..QueryRecord::clone(&query.record()) });
        self.commit_one(Record::Query(record)).map(|()| true)
    }

    fn new_streams(&self, names: &[String], stamp: Stamp) -> Vec<Record> {
        let ids = self.control.definitions.last_id + 1..;
        let records = ids.zip(names).map(|(id, name)| {
            let (name, settings) = (name.clone(), StreamSettings::default());
            Record::Stream(Arc::new(StreamRecord { id, name, created: stamp.time, settings }))
        });
        records.collect()
    }

    fn feeds_for(&self, candidate: &Candidate, id: u64) -> Result<FeedsRecord, Error> {
        let Some(replaced) = &candidate.replaces else {
            let given = self.control.definitions.deleted_queries.get(&candidate.name).copied();
            return Ok(FeedsRecord::fresh(id, given).above(self.control.definitions.seq_floor));
        };
        let feeds = &replaced.feeds;
        // Nothing will ever compute the old query's results again.
        // A failed sync drops results, which the runner writes again once it looks.
        feeds.sync().inspect_err(|_| replaced.chain.wake())?;
        if feeds.both().iter().any(|feed| feed.end().seq < feed.highest_count()) {
            return Err(lost_frames());
        }
        let mut record = FeedsRecord {
            results_start: feeds.results.end(),
            rejects_start: feeds.rejects.end(),
            starts_with_reset: true,
            ..replaced.record().feeds.clone()
        };
        record.jumps.extend(self.jump_if_in_doubt(feeds));
        Ok(record)
    }

    /// A query that could not replay may have given more before a crash than its feeds hold.
    fn jump_if_in_doubt(&self, feeds: &Feeds) -> Option<Jump> {
        (!feeds.is_whole()).then(|| feeds.jump(self.control.definitions.seq_floor))
    }

    /// `false` if the name no longer means that version of that query.
    pub fn delete_query(&mut self, query: &Query, etag: &str) -> Result<bool, Error> {
        if query.is_retired() || query.record().etag() != etag {
            return Ok(false);
        }
        check_unread(query)?;
        self.catalog.check_unconnected(&query.name, true)?;
        let feeds = &query.feeds;
        let _owner = feeds.owner();
        let last = match self.jump_if_in_doubt(feeds) {
            Some(Jump { to, .. }) => Seqs { results: to, rejects: to },
            None => feeds.highest_cursors(),
        };
        let deleted = self.commit_one(Record::QueryDeleted { name: query.name.clone(), last });
        deleted.inspect_err(|_| self.fence(query)).map(|()| true)
    }

    /// A refused record that says where the query's feeds end may come back after a crash. So they
    /// must end there for as long as the control log is in doubt.
    fn fence(&mut self, query: &Query) {
        if self.control.log.is_in_doubt() {
            query.feeds.set_owner(None);
            self.fenced.push((Arc::clone(&query.feeds), query.id));
        }
    }

    pub fn amend(&mut self, name: &str, amendment: Amendment) -> Result<(), Error> {
        let query = self.catalog.query(name)?;
        if amendment == Amendment::Drain {
            self.repair_before_drain(&query)?;
        }
        let mut record = QueryRecord::clone(&query.record());
        let (has_trouble, is_finished) = {
            let report = query.report.borrow();
            (report.trouble.is_some(), report.is_finished)
        };
        let is_draining = record.drained.is_some();
        let has_runs = !record.runs.is_empty() && !is_draining;
        let stamp = self.stamp();
        match amendment {
            Amendment::Pause | Amendment::Resume if is_finished => {
                return Err(Error::QueryFinished(record.name));
            }
            Amendment::Pause if record.paused.is_some() => return Ok(()),
            Amendment::Drain if is_draining && !has_trouble && record.paused.is_none() => {
                return Ok(());
            }
            Amendment::Resume if record.paused.is_none() && !has_trouble && !has_runs => {
                return Ok(());
            }
            Amendment::Pause => record.paused = Some(stamp),
            Amendment::Resume | Amendment::Drain => {
                self.catalog.check_free_disk()?;
                (record.paused, record.resumed) = (None, Some(stamp));
                if amendment == Amendment::Drain {
                    record.drained.get_or_insert(stamp);
                } else if has_runs {
                    query.run_log.add_run(&mut record, stamp)?;
                }
            }
        }
        self.commit(stamp, &[Record::Query(Arc::new(record))])?;
        query.chain.wake();
        Ok(())
    }
}

fn check_unread(query: &Query) -> Result<(), Error> {
    let reader = query.readers.names().into_iter().next();
    reader.map_or(Ok(()), |reader| Err(Error::QueryInUse { name: query.name.clone(), reader }))
}

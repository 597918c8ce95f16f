//! `INSERT INTO`. With a SELECT it starts a *job*: a query, and a sink of the same name that delivers
//! its rows to the table's stream or connector.

use std::sync::Arc;

use serde_json::{Value, json};
use sqlparser::ast;

use super::{ConnectorHost, Run, SqlAction, SqlOutcome, locate};
use crate::base::{Error, Role};
use crate::control::ConnectorRecord;
use crate::event::{Envelope, EventsBuilder};
use crate::ingest::{Change, ConnectorDefinition};
use crate::plan::Faults;
use crate::plan::spec::{QuerySpec, StreamSettings};
use crate::plan::sql::{Insert, InsertPlan, Table};
use crate::service::waiting::blocking;
use crate::service::{Append, PutQuery};

/// Leaves room in a name for a job's number.
const LONGEST_STEM: usize = 120;

/// One that has passed its checks.
struct Job {
    name: String,
    insert: Insert,
    plan: InsertPlan,
    /// `None` if it is running already.
    sink: Option<ConnectorDefinition>,
    notes: Vec<String>,
}

impl Run<'_> {
    /// The sinks that statements have made for a table, or for any.
    pub(super) fn jobs(&self) -> Vec<Arc<ConnectorRecord>> {
        let records = self.service.connectors().into_iter().map(|link| link.record());
        records.filter(|it| it.table.target.is_some() && it.table.options.is_some()).collect()
    }

    pub(super) fn jobs_of(&self, table: &str) -> Vec<String> {
        let jobs = self.jobs().into_iter().filter(|it| it.table.is_job_of(table));
        jobs.map(|job| job.name.clone()).collect()
    }

    pub(super) async fn plan_insert(
        &self,
        insert: &Insert,
        table: Table,
    ) -> Result<InsertPlan, Error> {
        let insert = insert.clone();
        Ok(self.planning(move |catalog, limits| insert.plan(&table, catalog, limits)).await??)
    }

    /// No row is delivered before all of them are registered.
    pub(super) async fn insert(&mut self, inserts: Vec<Insert>) -> Result<Vec<SqlOutcome>, Error> {
        let mut jobs = Vec::new();
        for insert in inserts {
            let job = self.prepare(insert, &jobs).await?;
            self.jobs.insert(job.name.clone());
            jobs.push(job);
        }
        let mut registered = Vec::new();
        let outcomes = self.start(jobs, &mut registered).await;
        for name in registered.iter().filter(|_| outcomes.is_err()) {
            // One that has its sink is in use, and stays.
            drop(self.service.delete_query(name).await);
        }
        outcomes
    }

    async fn prepare(&self, insert: Insert, earlier: &[Job]) -> Result<Job, Error> {
        let mut table = self.table(&insert.table)?;
        let earlier = Vec::from_iter(earlier.iter().filter(|job| job.insert.table == insert.table));
        let promised = earlier.iter().find_map(|job| job.plan.missing_key.clone());
        table.settings.primary_key = table.settings.primary_key.or(promised);
        let plan = self.plan_insert(&insert, table.clone()).await?;
        for name in self.jobs_of(&insert.table).into_iter().filter(|it| !self.jobs.contains(it)) {
            if self.is_registered(&name, &plan.spec).await {
                return Ok(Job { name, insert, plan, sink: None, notes: Vec::new() });
            }
        }
        let stream = self.service.stream(&insert.table)?;
        let is_in_use = stream.next_offset > 0
            || !(stream.readers.is_empty()
                && earlier.is_empty()
                && self.jobs_of(&insert.table).is_empty());
        if plan.missing_key.is_some() && is_in_use {
            let message = "these rows can change, and the table has no PRIMARY KEY by which to replace \
                           them: add one with ALTER TABLE … ADD PRIMARY KEY (…) NOT ENFORCED";
            return Err(Faults::from(insert.fault(message)).into());
        }
        let name = self.free_name(&insert.table, &plan.spec)?;
        let source = self.source_of(&insert.table);
        let source = source.as_ref().map(|source| &source.settings);
        let sink = Some(job_sink(self.connectors, &name, &insert, &table, source)?);
        Ok(Job { name, insert, plan, sink, notes: Vec::new() })
    }

    async fn is_registered(&self, name: &str, spec: &QuerySpec) -> bool {
        let options = PutQuery { dry_run: true, ..PutQuery::default() };
        matches!(
            self.service.put_query(name, spec.clone(), options).await,
            Ok((Change::Unchanged, _))
        )
    }

    /// The table's own, or else that with a number. A query that a crash left with no sink is taken up.
    fn free_name(&self, table: &str, spec: &QuerySpec) -> Result<String, Error> {
        let parts = self.service.parts()?;
        let is_free = |name: &String| {
            !self.jobs.contains(name)
                && parts.catalog.connector(Role::Sink, name).is_err()
                && parts.catalog.query(name).ok().is_none_or(|it| it.record().spec == *spec)
        };
        Ok(job_names(table).find(is_free).unwrap_or_default())
    }

    async fn start(
        &self,
        mut jobs: Vec<Job>,
        registered: &mut Vec<String>,
    ) -> Result<Vec<SqlOutcome>, Error> {
        for Job { name, insert, plan, notes, .. } in
            jobs.iter_mut().filter(|job| job.sink.is_some())
        {
            let put = self.service.put_query(name, plan.spec.clone(), PutQuery::default()).await;
            let (change, status) = put.map_err(|error| locate(&insert.rows, error))?;
            registered.extend((change == Change::Created).then(|| name.clone()));
            notes.extend(status.warnings);
            let looped = self.service.parts()?.catalog.check_no_loop(name, &insert.table);
            looped.map_err(|cause| Faults::from(insert.fault(cause)))?;
        }
        for job in jobs.iter().filter(|job| job.sink.is_some()) {
            self.make_ready(job, &jobs).await?;
        }
        let mut outcomes = Vec::new();
        for Job { name, insert, plan: InsertPlan { missing_key, .. }, sink, mut notes } in jobs {
            let Some(sink) = sink else {
                outcomes.push(SqlAction::Unchanged.of(name));
                continue;
            };
            notes.extend(missing_key.map(|key| {
                format!(
                    "its rows can change, so `{}` now has the PRIMARY KEY ({})",
                    insert.table,
                    key.join(", ")
                )
            }));
            if sink.settings["type"] == "kafka" {
                notes.push("Kafka gets each row at least once: a crash can repeat some".to_owned());
            }
            self.connectors.start(sink).await?;
            outcomes.push(SqlAction::JobStarted.saying(name, notes));
        }
        Ok(outcomes)
    }

    /// Gives the table the key that the job needs. Each job writes a partition of its own, and if there
    /// are several, all are declared, so that one which is ahead makes no row of another late.
    async fn make_ready(&self, job: &Job, jobs: &[Job]) -> Result<(), Error> {
        let table = &job.insert.table;
        let new = jobs.iter().filter(|it| it.insert.table == *table && it.sink.is_some());
        let mut partitions = self.jobs_of(table);
        partitions.extend(new.map(|it| it.name.clone()));
        if partitions.len() == 1 || self.source_of(table).is_some() {
            partitions.clear();
        }
        let key = job.plan.missing_key.clone();
        let change = move |mut settings: StreamSettings| {
            settings.primary_key = settings.primary_key.or(key);
            partitions.retain(|name| !settings.partitions.iter().flatten().any(|it| it == name));
            if !partitions.is_empty() {
                settings.partitions.get_or_insert_default().extend(partitions);
            }
            Ok(settings)
        };
        self.service.amend_stream(table, change).await.map(drop)
    }

    pub(super) async fn insert_values(
        &self,
        insert: Insert<Vec<Vec<ast::Expr>>>,
        timezone: Option<String>,
    ) -> Result<SqlOutcome, Error> {
        let (name, table) = (insert.table.clone(), self.table(&insert.table)?);
        let now = self.service.parts()?.runtime.timeline.now();
        let limits = self.connectors.limits();
        let events = blocking(move || {
            let (mut events, mut bytes) = (EventsBuilder::with_max_nesting(limits.max_nesting), 0);
            for row in insert.events(&table, timezone.as_deref(), now)? {
                let row = row?;
                bytes += row.len();
                if row.len() > limits.max_event_bytes || bytes > limits.max_body_bytes {
                    let message =
                        "these rows pass --max-event-bytes or --max-body-bytes: insert less";
                    return Err(insert.fault(message).into());
                }
                let envelope = Envelope {
                    timestamp: table.settings.timestamp_in(&row),
                    ..Envelope::default()
                };
                events.push(&row, envelope).map_err(|it| Faults::from(insert.fault(it)))?;
            }
            Ok::<_, Faults>(events.finish())
        });
        let events = events.await??;
        let decode = move |_, _: Option<&str>| Ok::<_, Error>((events, String::new()));
        self.service.append(&name, Append::default(), decode).await?;
        Ok(SqlAction::RowsInserted.of(name))
    }

    /// First lets it deliver what the writes so far lead to, if that is quickly done.
    pub(super) async fn stop_job(&self, name: &str) -> Result<(), Error> {
        let job = self.jobs().into_iter().find(|job| job.name == name);
        let job = job
            .ok_or_else(|| Error::ConnectorNotFound { role: Role::Sink, name: name.to_owned() })?;
        self.check_stoppable(name)?;
        let parts = self.service.parts()?;
        parts.await_sink(&*parts.catalog.connector(Role::Sink, name)?).await;
        self.delete_job(name).await?;
        let name = name.to_owned();
        let undeclare = move |mut settings: StreamSettings| {
            settings.partitions.iter_mut().for_each(|all| all.retain(|it| *it != name));
            settings.partitions.take_if(|all| all.is_empty());
            Ok(settings)
        };
        self.service
            .amend_stream(job.table.target.as_deref().unwrap_or_default(), undeclare)
            .await
            .map(drop)
    }

    /// Fails if another query or sink reads the job's query.
    pub(super) fn check_stoppable(&self, job: &str) -> Result<(), Error> {
        let query = self.service.parts()?.catalog.query(job)?;
        let sinks = self.service.connectors().into_iter().map(|link| link.record());
        let sinks = sinks.filter(|it| it.query.is_some() && it.inside == job && it.name != job);
        let reader = query.readers.names().into_iter().chain(sinks.map(|it| it.label())).next();
        reader.map_or(Ok(()), |reader| Err(Error::QueryInUse { name: job.to_owned(), reader }))
    }

    pub(super) async fn delete_job(&self, name: &str) -> Result<(), Error> {
        self.service.delete_connector(Role::Sink, name).await?;
        self.service.delete_query(name).await
    }
}

/// Those that a table's jobs take, in order.
pub fn job_names(table: &str) -> impl Iterator<Item = String> {
    let stem = &table[..table.len().min(LONGEST_STEM)];
    std::iter::once(table.to_owned()).chain((2_u64..).map(move |number| format!("{stem}_{number}")))
}

/// `source` has the settings of the table's source, if it has one.
pub fn job_sink(
    host: &dyn ConnectorHost,
    name: &str,
    insert: &Insert,
    table: &Table,
    source: Option<&Value>,
) -> Result<ConnectorDefinition, Faults> {
    let settings = match table.connector.as_ref().zip(source) {
        Some((connector, source)) => {
            connector.sink(name, &table.settings, source).map_err(|it| insert.fault(it))?
        }
        None => {
            json!({"type": "stream", "from": format!("queries.{name}"), "stream": insert.table})
        }
    };
    let defined = host.define(Role::Sink, name, &settings);
    let mut sink = defined.map_err(|faults| insert.fault(format!("its sink: {faults}")))?;
    sink.table.is_indirect = table.connector.is_some();
    (sink.table.target, sink.table.options) =
        (Some(insert.table.clone()), Some(Default::default()));
    Ok(sink)
}

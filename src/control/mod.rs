//! The control log: streams, queries, their commands, sources, sinks, functions and the clock's marks.

mod erasure;
mod revision;
mod runs;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::erasure::{
    Erased, ErasedCounts, ErasureOrder, ErasurePhase, ErasureRecord, EventsOrder, Rebuild, Restart,
    RowKey, RowsOrder,
};
pub use self::revision::RevisionEntry;
pub use self::runs::{EarlierRuns, RepairEntry, RunLog};
use crate::base::{Error, Role};
use crate::clock::time_of_day::Leap;
use crate::clock::timeline::BEGINNING;
use crate::engine::{Cursor, Place, Stamp};
use crate::plan::spec::{FunctionSpec, QuerySpec, StreamSettings};
use crate::plan::{BadPlan, Checked, Origin, StoredPlan};
use crate::store::{Log, LogId, LogOptions, NewFrame, Payload, Seek, Store, StoreError};
use crate::time::{ClockTime, Timestamp};

/// The log may grow by this much, and by its own size, between compactions.
const SLACK_BYTES: u64 = 256 << 10;

/// A frame holds a list of these, which take effect together. A clock mark holds none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Stream(Arc<StreamRecord>),
    StreamDeleted {
        name: String,
    },
    Query(Arc<QueryRecord>),
    QueryDeleted {
        name: String,
        last: Seqs,
    },
    Connector(Arc<ConnectorRecord>),
    ConnectorDeleted {
        id: u64,
    },
    Function(Arc<FunctionRecord>),
    FunctionDeleted {
        name: String,
    },
    Erasure(Arc<ErasureRecord>),
    Leap(Leap),
    /// Replaces all that came before.
    Snapshot(Definitions),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamRecord {
    pub id: u64,
    pub name: String,
    pub created: ClockTime,
    pub settings: StreamSettings,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionRecord {
    /// In lower case.
    pub name: String,
    pub defined: ClockTime,
    pub spec: FunctionSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueryRecord {
    /// Higher than the id of anything that the query reads.
    pub id: u64,
    pub name: String,
    pub created: Stamp,
    pub spec: QuerySpec,
    /// What the spec was compiled to. A record of format 1 has none until it is migrated.
    #[serde(default)]
    pub plan: StoredPlan,
    /// The settings of the streams it reads, as they were at registration.
    pub settings: BTreeMap<String, StreamSettings>,
    pub sources: Vec<SourceRecord>,
    pub warnings: Vec<String>,
    pub feeds: FeedsRecord,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
    /// The latest of `available_now`. Each new one takes their place.
    pub runs: Vec<Stamp>,
    /// The latest step of its repairs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<RepairEntry>,
    /// Its latest replacement in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Arc<RevisionEntry>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_runs: Option<EarlierRuns>,
    pub drained: Option<Stamp>,
    pub paused: Option<Stamp>,
    /// The last time that it was told to go on, which also ends a failure.
    pub resumed: Option<Stamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub older_items: Option<OlderItems>,
    #[serde(default, skip_serializing_if = "Erased::is_none")]
    pub erased: Erased,
}

/// The first items of a query's feeds, if they were given under rules that have been corrected since.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OlderItems {
    pub counts: Seqs,
    /// None of them comes from a later write.
    pub last_write: Stamp,
}

impl QueryRecord {
    /// The query as it runs, or why it cannot.
    pub fn checked(&self) -> Result<Arc<Checked>, String> {
        let checked = self.plan.load().map_err(|bad| bad.to_string())?;
        let read = checked.plan.sources.iter().map(|source| match &source.origin {
            Origin::Stream(name) => (name, false),
            Origin::Query(name) => (name, true),
        });
        if !read.eq(self.sources.iter().map(|source| (&source.name, source.is_query))) {
            return Err(BadPlan::Invalid("it has other sources than its query".into()).to_string());
        }
        Ok(Arc::new(checked))
    }
}

/// The windows for which a replacement gives no result. The query before it had closed them, and
/// retention has since removed events that may belong to them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Withheld {
    pub started_by: Timestamp,
    pub ended_by: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceRecord {
    pub name: String,
    pub is_query: bool,
    pub start: Cursor,
}

/// Where a query's output goes. A replacement goes on in the logs of the query it replaces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedsRecord {
    pub log: u64,
    /// The seqs that the name had given before these logs were made.
    pub before_log: Seqs,
    pub results_start: FeedPosition,
    pub rejects_start: FeedPosition,
    pub starts_with_reset: bool,
    /// In order.
    #[serde(default)]
    pub jumps: Vec<Jump>,
}

impl FeedsRecord {
    /// How many items the feeds have had. A log that cannot be read counts as empty.
    pub fn stored_end(&self, store: &Store) -> Seqs {
        let items = |id| store.look_at_log(id).map_or(0, |log| log.end().item);
        Seqs {
            results: self.before_log.results + items(LogId::Results(self.log)),
            rejects: self.before_log.rejects + items(LogId::Rejects(self.log)),
        }
    }
}

/// After so many items, the seqs of both feeds go on above `to`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Jump {
    pub after: Seqs,
    pub to: u64,
}

impl FeedsRecord {
    /// For new logs. `given` is what a deleted query of the same name gave, if there was one.
    pub fn fresh(log: u64, given: Option<Seqs>) -> Self {
        let before_log = given.unwrap_or_default();
        Self {
            log,
            before_log,
            results_start: FeedPosition { seq: before_log.results, batches: 0 },
            rejects_start: FeedPosition { seq: before_log.rejects, batches: 0 },
            starts_with_reset: given.is_some(),
            jumps: Vec::new(),
        }
    }

    /// Has the seqs of new logs begin above `floor`.
    pub fn above(mut self, floor: u64) -> Self {
        let after = self.before_log;
        if floor > after.results.min(after.rejects) {
            self.jumps.push(Jump { after, to: floor.max(after.results).max(after.rejects) });
        }
        self
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Seqs {
    pub results: u64,
    pub rejects: u64,
}

/// How much of a feed lies before a point. Both numbers only grow, so the order is that of the feed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeedPosition {
    /// The count of items, which is the last one's seq until there is a [`Jump`].
    pub seq: u64,
    pub batches: u64,
}

/// A source or a sink.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConnectorRecord {
    pub id: u64,
    pub role: Role,
    pub name: String,
    pub created: ClockTime,
    /// Random, so that the other side can tell it from a connector of any other server.
    pub unique: String,
    /// Random too, and new after each restore, since offsets are then given out again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since_restore: Option<String>,
    /// The name of the stream or query that it writes to or reads.
    pub inside: String,
    /// If that is a query, its id when the sink was created or last resumed.
    pub query: Option<u64>,
    /// The cursor up to which a sink skips, or the first frame that a source can have written.
    pub start: u64,
    /// As they were given, secrets too.
    pub settings: serde_json::Value,
    pub halt: Option<Halt>,
    #[serde(default)]
    pub table: TableTies,
}

/// What ties a connector to a stream besides that which it reads or feeds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TableTies {
    /// The stream that gets what a sink delivers.
    pub target: Option<String>,
    /// Whether that is only by way of the other side and a source.
    pub is_indirect: bool,
    /// Set if a SQL statement made it. A source has the options of its table here, secrets too.
    pub options: Option<BTreeMap<String, String>>,
}

impl TableTies {
    /// Whether an `INSERT INTO` that table made it.
    pub fn is_job_of(&self, table: &str) -> bool {
        self.options.is_some() && self.target.as_deref() == Some(table)
    }
}

impl ConnectorRecord {
    /// Unlike any query's name.
    pub fn label(&self) -> String {
        format!("{}s/{}", self.role, self.name)
    }
}

impl fmt::Debug for ConnectorRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.label())
    }
}

/// Why a connector stands still until it is resumed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Paused,
    Failed(String),
}

/// What the records add up to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definitions {
    /// Streams, queries and connectors share one series of ids, and none is used twice.
    pub last_id: u64,
    pub streams: BTreeMap<String, Arc<StreamRecord>>,
    pub queries: BTreeMap<String, Arc<QueryRecord>>,
    pub deleted_queries: BTreeMap<String, Seqs>,
    /// Any name may have given the seqs up to here, in the folder that this one is a copy of.
    #[serde(default)]
    pub seq_floor: u64,
    #[serde(default)]
    pub connectors: BTreeMap<u64, Arc<ConnectorRecord>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub functions: BTreeMap<String, Arc<FunctionRecord>>,
    /// By target.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub erasures: BTreeMap<u64, Arc<ErasureRecord>>,
    /// The clock's latest.
    #[serde(default)]
    pub leap: Option<Leap>,
}

impl Definitions {
    fn add(&mut self, record: Record) {
        match record {
            Record::Stream(stream) => {
                self.last_id = self.last_id.max(stream.id);
                self.streams.insert(stream.name.clone(), stream);
            }
            Record::StreamDeleted { name } => drop(self.streams.remove(&name)),
            Record::Query(query) => {
                let revision = query.revision.as_ref().map_or(0, |it| it.id);
                self.last_id = self.last_id.max(query.id).max(revision);
                self.deleted_queries.remove(&query.name);
                self.queries.insert(query.name.clone(), query);
            }
            Record::QueryDeleted { name, last } => {
                self.queries.remove(&name);
                self.deleted_queries.insert(name, last);
            }
            Record::Connector(connector) => {
                self.last_id = self.last_id.max(connector.id);
                self.connectors.insert(connector.id, connector);
            }
            Record::ConnectorDeleted { id } => drop(self.connectors.remove(&id)),
            Record::Function(it) => drop(self.functions.insert(it.name.clone(), it)),
            Record::FunctionDeleted { name } => drop(self.functions.remove(&name)),
            Record::Erasure(erasure) => {
                let Self { erasures, streams, queries, .. } = self;
                let logs = queries.values().map(|query| query.feeds.log);
                let targets = BTreeSet::from_iter(streams.values().map(|it| it.id).chain(logs));
                erasures.retain(|target, it| it.ended.is_none() || targets.contains(target));
                erasures.insert(erasure.target, erasure);
            }
            Record::Leap(leap) => self.leap = Some(leap),
            Record::Snapshot(definitions) => *self = definitions,
        }
    }
}

pub struct ControlLog {
    pub log: Log,
    pub definitions: Definitions,
    compacted_bytes: u64,
}

impl ControlLog {
    pub fn open(store: &Store) -> Result<Self, Error> {
        let log = store.log(LogId::Control, LogOptions::SYNCED)?;
        let mut definitions = Definitions::default();
        let mut reader = log.reader(Seek::Start);
        while let Some(frame) = reader.next_frame()? {
            let records: Vec<Record> = serde_json::from_slice(&frame.payload)
                .map_err(|error| Error::unreadable(format!("the control log ({error})")))?;
            records.into_iter().for_each(|record| definitions.add(record));
        }
        Ok(Self { log, definitions, compacted_bytes: 0 })
    }

    /// The records are durable and in `definitions`, or neither.
    pub fn write(&mut self, stamp: Stamp, records: &[Record]) -> Result<(), Error> {
        self.append(stamp, records)?;
        records.iter().for_each(|record| self.definitions.add(record.clone()));
        Ok(())
    }

    /// Puts other definitions in force, before the server starts. The clock stays where it is.
    pub fn replace(&mut self, definitions: Definitions) -> Result<(), Error> {
        let last = self.log.last_stamp().map(|(time, place)| Stamp { time, place: Place(place) });
        self.write(last.unwrap_or(BEGINNING), &[Record::Snapshot(definitions)])
    }

    /// `horizon` becomes the snapshot's stamp, so the log still knows how far the clock has come.
    pub fn compact_if_due(&mut self, horizon: Stamp) {
        if self.log.bytes() > SLACK_BYTES + 2 * self.compacted_bytes {
            if let Err(error) = self.compact(horizon) {
                tracing::warn!(%error, "the control log could not be compacted");
            }
            self.compacted_bytes = self.log.bytes();
        }
    }

    /// Leaves one record, of what is in force.
    pub fn compact(&self, horizon: Stamp) -> Result<(), Error> {
        self.log.roll()?;
        let snapshot = self.log.end().frame;
        self.append(horizon, &[Record::Snapshot(self.definitions.clone())])?;
        self.log.drop_before(snapshot)?;
        Ok(())
    }

    fn append(&self, stamp: Stamp, records: &[Record]) -> Result<(), Error> {
        let text =
            serde_json::to_vec(records).map_err(|error| Error::Internal(error.to_string()))?;
        Ok(append_synced(&self.log, stamp, &text)?)
    }
}

/// Makes one frame with no items durable.
pub fn append_synced(log: &Log, stamp: Stamp, bytes: &[u8]) -> Result<(), StoreError> {
    let payload = &Payload::new(bytes)?;
    log.append(&[NewFrame {
        items: 0,
        time: stamp.time,
        place: stamp.place.0,
        meta: &[],
        payload,
    }])?;
    log.sync()
}

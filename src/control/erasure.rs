//! Erasures, and what they leave in a query's record.

use serde::{Deserialize, Serialize};

use super::{FeedPosition, Withheld};
use crate::engine::{Cursor, Digest, Stamp};
use crate::plan::Selector;
use crate::store::Position;
use crate::time::{ClockTime, Timestamp};

/// The latest erasure of one stream or query.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErasureRecord {
    /// The stream's id, or the number of the query's logs.
    pub target: u64,
    pub name: String,
    pub is_query: bool,
    pub begun: Stamp,
    pub phase: ErasurePhase,
    /// A condition names the very value that is to go, so the last two phases have none.
    pub order: Option<ErasureOrder>,
    pub counts: ErasedCounts,
    pub ended: Option<ClockTime>,
    /// Why it gave up.
    pub error: Option<String>,
}

/// A crash makes a phase start over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErasurePhase {
    /// It counts, and waits for the queries. Nothing has changed.
    Preparing,
    /// No query may read what it changes.
    Rewriting,
    /// It removes the old copies that sled, `state/` and the control log have.
    Purging,
    Ended,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErasureOrder {
    Events(Box<EventsOrder>),
    Rows(RowsOrder),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventsOrder {
    pub condition: Selector,
    /// Later events stay. A segment begins here.
    pub end: Position,
    /// A keyed stream's key, if the condition can be true of only some of a row's versions.
    pub key: Option<Selector>,
    /// The keys of which it is true of any, in order. All their versions go.
    pub keys: Vec<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowsOrder {
    /// With none, the state is only computed again.
    pub key: Option<RowKey>,
    pub rebuild: Rebuild,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowKey {
    pub names: Vec<String>,
    pub digest: Digest,
    /// How the events of the query's sources, by number, give those values.
    pub origins: Vec<(usize, Selector)>,
}

/// How a query comes by a state that lacks what is erased.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rebuild {
    /// It has no state.
    Needless,
    /// Its state is groups that share nothing, so the key's are taken out of its checkpoint.
    DropGroups,
    /// It replays all its input, and appends what its results then lack.
    Replay,
    /// Retention has cut its input. It reads what is left, and gives nothing for that.
    Restart { withheld: Option<Withheld> },
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ErasedCounts {
    pub events: u64,
    pub results: u64,
    pub rejects: u64,
    /// Whether an erased event named its partition.
    pub has_partitions: bool,
}

/// What erasures have done to a query, or to what it reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Erased {
    /// The latest. A replay from before it need not give what is stored.
    pub at: Option<Stamp>,
    pub hidden: Vec<Hidden>,
    pub restart: Option<Restart>,
}

/// The events of one source that the query takes as erased.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hidden {
    /// The id of the stream or query.
    pub source: u64,
    pub selector: Selector,
    /// Each with the offset before which its events are hidden.
    pub keys: Vec<(Digest, u64)>,
}

/// Where a query begins when it has no checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restart {
    pub starts: Vec<Cursor>,
    pub commands_done: usize,
    /// What it gives up to this horizon is in its feeds, which then ended here.
    pub until: Option<Stamp>,
    pub results: FeedPosition,
    pub rejects: FeedPosition,
    /// It may not have read the events up to this time, so no repair can go by those.
    pub forgotten: Timestamp,
}

impl Erased {
    pub fn is_none(&self) -> bool {
        self.at.is_none()
    }

    /// For a query that takes this one's place, and reads its sources anew.
    pub fn inherited(&self) -> Self {
        Self { restart: None, ..self.clone() }
    }

    pub fn hide(&mut self, source: u64, selector: &Selector, digest: Digest, before: u64) {
        let is_alike = |it: &&mut Hidden| it.source == source && it.selector == *selector;
        if let Some(hidden) = self.hidden.iter_mut().find(is_alike) {
            hidden.keys.retain(|(known, _)| *known != digest);
            return hidden.keys.push((digest, before));
        }
        self.hidden.push(Hidden {
            source,
            selector: selector.clone(),
            keys: vec![(digest, before)],
        });
    }
}

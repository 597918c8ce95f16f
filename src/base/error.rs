//! Why the service refuses something. Each message gives the cause and the remedy.

use super::Role;
use crate::plan::{Fault, Faults};
use crate::store::StoreError;
use crate::time::{ClockTime, Duration, Timestamp};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("`{name}` is not a valid name: {rule}")]
    BadName { name: String, rule: &'static str },
    #[error("`cursor` is not valid: pass the `next_cursor` of the page before, unchanged")]
    BadCursor,
    #[error("`cursor` is that of another lookup: give the same parameters as for the page before")]
    CursorOfOthers,
    #[error("the index of query `{name}` is being built, and is {percent}% done: try again")]
    IndexBuilding { name: String, percent: u64 },
    #[error("the rows have more than {0} columns between them: ask for NDJSON, or for fewer rows")]
    TooManyColumns(usize),
    #[error(
        "`{0}` is no query that this token may read: a SELECT over anything else needs `admin:*`"
    )]
    NotReadable(String),
    #[error("this token may run only SELECT: any other statement needs the scope `admin:*`")]
    OnlySelects,
    #[error("`key` is wrong: {0}")]
    BadKey(String),
    #[error("stream `{0}` has no rows by key: give it a `primary_key`, or read its /records")]
    StreamNotKeyed(String),
    #[error("there is no stream `{0}`: check the name, or create it by posting events to it")]
    StreamNotFound(String),
    #[error("there is no query `{0}`: check the name, or register it first")]
    QueryNotFound(String),
    #[error("there is no function `{0}`: check the name, or create it first")]
    FunctionNotFound(String),
    #[error("function `{0}` exists with another definition: write CREATE OR REPLACE FUNCTION")]
    FunctionExists(String),
    #[error("query `{reader}` reads stream `{name}`: delete that query first")]
    StreamInUse { name: String, reader: String },
    #[error("query `{reader}` reads query `{name}`: delete `{reader}` first")]
    QueryInUse { name: String, reader: String },
    #[error(
        "query `{0}` exists with another plan: pass replace=true to replace it, or choose another name"
    )]
    QueryExists(String),
    #[error(
        "query `{name}` holds state from events that {cause}, so a replacement cannot rebuild it: \
         pass accept_loss=true to replace it all the same, or register the new one under another name"
    )]
    WouldLoseState { name: String, cause: String },
    #[error(
        "the log no longer has all that query `{0}` holds, so a new aggregate is NULL in its open \
         windows, and `having` or a ranking would go by that: pass accept_loss=true to replace it \
         all the same, or first add the aggregate as a column"
    )]
    WouldLoseRows(String),
    #[error(
        "query `{name}` cannot go on in place, since {reason}: leave out reset=false to have it \
         compute its results again"
    )]
    NeedsReset { name: String, reason: String },
    #[error(
        "query `{reader}` reads query `{name}`, and needs {needs}: change or delete `{reader}` first"
    )]
    ReaderNeeds { name: String, reader: String, needs: String },
    #[error(
        "query `{0}` has changed since that `etag`, or is gone: read it again, and retry if your change still holds"
    )]
    QueryChanged(String),
    #[error("stream `{0}` exists with other settings: drop it first, or choose another name")]
    StreamExists(String),
    #[error("query `{0}` was drained: replace it, or delete it and register it again")]
    QueryFinished(String),
    #[error("query `{0}` is paused: resume it first")]
    QueryPaused(String),
    #[error("query `{name}` cannot be repaired, since {cause}")]
    NotRepairable { name: String, cause: &'static str },
    #[error("query `{0}` is being repaired: wait for that to end, or cancel it")]
    RepairRunning(String),
    #[error("query `{name}` cannot be repaired there, since {cause}")]
    RepairInputRemoved { name: String, cause: String },
    #[error("the repair of query `{name}` failed: {cause}")]
    RepairFailed { name: String, cause: String },
    #[error("`{0}` is being erased: wait until GET …/erase shows that to have ended")]
    ErasureRunning(String),
    #[error(
        "query `{name}` holds state from events that {cause}, and an erasure computes its state \
         again: pass accept_loss=true to have all keys count only the events that are left"
    )]
    ErasureWouldLose { name: String, cause: String },
    #[error("query `{name}` has no state to show: {cause}")]
    QueryNotReadable { name: String, cause: String },
    #[error("there is no {role} `{name}`: check the name, or create it first")]
    ConnectorNotFound { role: Role, name: String },
    #[error(
        "{role} `{name}` exists with another `{field}`, on which its position depends: delete it first, or choose another name"
    )]
    ConnectorExists { role: Role, name: String, field: &'static str },
    #[error("{role} `{connector}` uses `{name}`: delete that {role} first")]
    Connected { name: String, is_query: bool, role: Role, connector: String },
    #[error("query `{0}` has not given all its results so far: retry when it shows `caught_up`")]
    QueryBehind(String),
    #[error("a request with this Idempotency-Key is still running: retry when it has ended")]
    RequestInProgress,
    #[error("the server follows the system clock: start it with --clock manual to set the time")]
    ClockNotManual,
    #[error("`now` is before the clock, which reads {0}: give that time or a later one")]
    ClockBackwards(ClockTime),
    #[error("retention has removed what follows seq {after}: go on with after={oldest_after}")]
    CursorExpired { after: u64, oldest_after: u64 },
    #[error(
        "the server has lost what it gave after seq {kept}, as by a restore, and {after} is among \
         that: undo what you took from it, and go on with after={resume_after}"
    )]
    CursorWithdrawn { after: u64, kept: u64, resume_after: u64 },
    #[error("seq {after} was never given out, and the last is {last}: pass a `seq` of this feed")]
    CursorUnknown { after: u64, last: u64 },
    #[error("the copy of the table that `cursor` points into has expired: start with no cursor")]
    TableExpired,
    #[error("{0}")]
    Invalid(Faults),
    /// To a caller that is bound to key values.
    #[error("{0}")]
    Forbidden(String),
    #[error("the token may send {events} events in {per}: retry in {seconds} s")]
    OverRate { events: u32, per: Duration, seconds: u32 },
    #[error("the token may send at most {events} events at once: split the request")]
    LargerThanRate { events: u32 },
    #[error("this Idempotency-Key was used for another request: give each request its own key")]
    IdempotencyKeyReused,
    #[error(
        "the stream holds the {limit} keys that --max-idempotency-keys allows, each for 24 hours: \
         retry when some have expired, send more events with each key, or raise the flag"
    )]
    TooManyKeys { limit: usize },
    #[error(
        "record {record} has the timestamp {timestamp}, further from the clock ({now}) than the \
         stream's `{setting}` of {bound}: correct the timestamp, or widen the setting"
    )]
    TimestampOutOfBounds {
        record: usize,
        timestamp: Timestamp,
        now: ClockTime,
        setting: &'static str,
        bound: Duration,
    },
    #[error("`watermark` is over an hour ahead of the clock ({0}): check the sender's clock")]
    HeartbeatInFuture(ClockTime),
    #[error("record {record}: {objection}")]
    ColumnType { record: usize, objection: String },
    #[error("this would make more than {limit} {what}: use fewer, or raise {flag}")]
    LimitExceeded { what: &'static str, limit: usize, flag: &'static str },
    #[error("query `{name}` cannot be written in Flink SQL: {reason}")]
    NotExportable { name: String, reason: String },
    #[error("the SELECT failed: {0}")]
    SelectFailed(String),
    #[error("the replay {0}: ask for fewer `delays`, or a lower `max_events`")]
    ReplayFailed(String),
    #[error("the server's definitions have changed since the plan was made: make a new one")]
    DefinitionsChanged,
    #[error(
        "pruning would delete stream `{name}`, with the events that it stores ({count}): define it \
         in the files to keep it, or pass delete_events=true"
    )]
    WouldDeleteEvents { name: String, count: u64 },
    /// The cause gives only its class, since its words may repeat a variable's value.
    #[error("{detail}")]
    NotApplied { detail: String, cause: Box<Error> },
    #[error("statement {}: {}", index + 1, super::wording::for_a_script(cause.to_string()))]
    Statement { index: usize, cause: Box<Error> },
    #[error(
        "answers that their clients do not read fill the memory for them, and the disk has no room \
         for this one: try again, or ask for less"
    )]
    NoRoomForAnswer,
    #[error("a failed write lost results, which are being computed again")]
    ResultsLost,
    #[error("{0}")]
    Store(StoreError),
    #[error("{0}")]
    Internal(String),
    #[error("the server is stopping: retry when it is back")]
    ShuttingDown,
    #[error("the data folder's disk has less free space than --min-free-disk: free some and retry")]
    DiskFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    BadRequest,
    Forbidden,
    NotFound,
    Conflict,
    Gone,
    PreconditionFailed,
    Unprocessable,
    Busy,
    Internal,
    Unavailable,
    DiskFull,
}

impl Error {
    /// Stable, for programs to act on.
    pub fn code(&self) -> &'static str {
        self.class().1
    }

    pub fn kind(&self) -> ErrorKind {
        self.class().0
    }

    pub fn faults(&self) -> Option<&Faults> {
        match self {
            Self::Invalid(faults) => Some(faults),
            Self::Statement { cause, .. } => cause.faults(),
            _ => None,
        }
    }

    pub fn fault(path: &str, message: impl std::fmt::Display) -> Self {
        Self::Invalid(Fault::new(path, message).into())
    }

    pub fn too_many_partitions(limit: usize) -> Self {
        Self::LimitExceeded { what: "partitions in one stream", limit, flag: "--max-partitions" }
    }

    /// For stored bytes that pass their checksum and still make no sense.
    pub fn unreadable(what: impl std::fmt::Display) -> Self {
        Self::Internal(format!("{what} cannot be read: restore the data folder from a backup"))
    }

    /// Whether the disk failed to do something, as opposed to holding the wrong bytes.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Store(StoreError::Io { .. } | StoreError::InDoubt { .. }))
    }

    fn class(&self) -> (ErrorKind, &'static str) {
        use ErrorKind::{BadRequest, Conflict, Gone, NotFound, Unprocessable};
        match self {
            Self::BadName { .. } => (BadRequest, "bad_name"),
            Self::BadCursor | Self::CursorUnknown { .. } => (BadRequest, "bad_cursor"),
            Self::CursorOfOthers => (BadRequest, "bad_cursor"),
            Self::IndexBuilding { .. } => (ErrorKind::Unavailable, "index_building"),
            Self::TooManyColumns(_) => (Unprocessable, "limit_exceeded"),
            Self::NotReadable(_) | Self::OnlySelects => (ErrorKind::Forbidden, "forbidden"),
            Self::BadKey(_) => (BadRequest, "bad_parameter"),
            Self::StreamNotKeyed(_) => (Conflict, "stream_not_keyed"),
            Self::StreamNotFound(_) => (NotFound, "stream_not_found"),
            Self::QueryNotFound(_) => (NotFound, "query_not_found"),
            Self::FunctionNotFound(_) => (NotFound, "function_not_found"),
            Self::FunctionExists(_) => (Conflict, "function_exists"),
            Self::StreamInUse { .. } => (Conflict, "stream_in_use"),
            Self::QueryInUse { .. } | Self::ReaderNeeds { .. } => (Conflict, "query_in_use"),
            Self::QueryExists(_) => (Conflict, "query_exists"),
            Self::WouldLoseState { .. } | Self::WouldLoseRows(_) => (Conflict, "would_lose_state"),
            Self::NeedsReset { .. } => (Conflict, "needs_reset"),
            Self::QueryChanged(_) => (ErrorKind::PreconditionFailed, "precondition_failed"),
            Self::StreamExists(_) => (Conflict, "stream_exists"),
            Self::QueryFinished(_) => (Conflict, "query_finished"),
            Self::QueryPaused(_) => (Conflict, "query_paused"),
            Self::NotRepairable { .. } => (Unprocessable, "not_repairable"),
            Self::RepairRunning(_) => (Conflict, "repair_running"),
            Self::RepairInputRemoved { .. } => (Conflict, "repair_input_removed"),
            Self::RepairFailed { .. } => (Unprocessable, "repair_failed"),
            Self::ErasureRunning(_) => (Conflict, "erasure_running"),
            Self::ErasureWouldLose { .. } => (Conflict, "would_lose_state"),
            Self::QueryNotReadable { .. } => (Conflict, "query_not_readable"),
            Self::ConnectorNotFound { role: Role::Source, .. } => (NotFound, "source_not_found"),
            Self::ConnectorNotFound { role: Role::Sink, .. } => (NotFound, "sink_not_found"),
            Self::ConnectorExists { role: Role::Source, .. } => (Conflict, "source_exists"),
            Self::ConnectorExists { role: Role::Sink, .. } => (Conflict, "sink_exists"),
            Self::Connected { is_query: false, .. } => (Conflict, "stream_in_use"),
            Self::Connected { is_query: true, .. } => (Conflict, "query_in_use"),
            Self::QueryBehind(_) => (Conflict, "query_behind"),
            Self::RequestInProgress => (Conflict, "request_in_progress"),
            Self::ClockNotManual => (Conflict, "clock_not_manual"),
            Self::ClockBackwards(_) => (Conflict, "clock_backwards"),
            Self::CursorExpired { .. } | Self::TableExpired => (Gone, "cursor_expired"),
            Self::CursorWithdrawn { .. } => (Gone, "cursor_withdrawn"),
            Self::Invalid(_) => (Unprocessable, "invalid_spec"),
            Self::Forbidden(_) => (ErrorKind::Forbidden, "forbidden"),
            Self::OverRate { .. } => (ErrorKind::Busy, "rate_limited"),
            Self::LargerThanRate { .. } => (Unprocessable, "larger_than_rate_limit"),
            Self::IdempotencyKeyReused => (Unprocessable, "idempotency_key_reused"),
            Self::TooManyKeys { .. } => (ErrorKind::Busy, "too_many_keys"),
            Self::NoRoomForAnswer => (ErrorKind::Busy, "server_busy"),
            Self::TimestampOutOfBounds { .. } => (Unprocessable, "timestamp_out_of_bounds"),
            Self::HeartbeatInFuture(_) => (Unprocessable, "heartbeat_in_future"),
            Self::ColumnType { .. } => (Unprocessable, "column_type"),
            Self::LimitExceeded { .. } => (Unprocessable, "limit_exceeded"),
            Self::NotExportable { .. } => (Unprocessable, "not_exportable"),
            Self::SelectFailed(_) => (Unprocessable, "select_failed"),
            Self::ReplayFailed(_) => (Unprocessable, "replay_failed"),
            Self::DefinitionsChanged => (ErrorKind::PreconditionFailed, "precondition_failed"),
            Self::WouldDeleteEvents { .. } => (Conflict, "would_delete_events"),
            Self::Statement { cause, .. } | Self::NotApplied { cause, .. } => cause.class(),
            Self::Store(error) if error.is_disk_full() => (ErrorKind::DiskFull, "disk_full"),
            Self::DiskFull => (ErrorKind::DiskFull, "disk_full"),
            Self::Store(_) | Self::ResultsLost | Self::Internal(_) => {
                (ErrorKind::Internal, "storage_failed")
            }
            Self::ShuttingDown => (ErrorKind::Unavailable, "shutting_down"),
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<Faults> for Error {
    fn from(faults: Faults) -> Self {
        Self::Invalid(faults)
    }
}

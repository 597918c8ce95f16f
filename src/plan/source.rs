//! What a query reads: the columns of each event, its time, and its watermark rule.

use serde::{Deserialize, Serialize};

use crate::expr::{DataType, Expr};
use crate::time::{Duration, TimeFormat};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub origin: Origin,
    /// The columns of the row that each event becomes.
    pub columns: Vec<SourceColumn>,
    /// Gives the event's time, from that row. [`SourceColumn::EventTime`] is still NULL in it.
    pub time: Expr,
    pub time_format: TimeFormat,
    /// How a reject's detail names the time, such as `ts`.
    pub time_label: String,
    pub watermark: WatermarkRule,
    /// The partitions to wait for, as the stream declared them at registration.
    pub partitions: Vec<String>,
    /// If it is a query whose results are not all final.
    pub changelog: Option<Changelog>,
    /// Those of the columns that make up the key of a keyed stream.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub primary_key: Vec<SourceColumn>,
    /// It is read whole, wherever the query starts.
    #[serde(default, skip_serializing_if = "super::stored::is_default")]
    pub is_table: bool,
    /// It has no say in the query's watermark.
    #[serde(default, skip_serializing_if = "super::stored::is_default")]
    pub is_passive: bool,
}

/// Which results of another query are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changelog {
    pub keeps_early: bool,
    /// How long after its window's end a row may still change.
    pub lateness: Duration,
    /// Its rows have no window, and so never become final.
    #[serde(default, skip_serializing_if = "super::stored::is_default")]
    pub is_running: bool,
    /// They do not pile up, as those of a keyed stream or of a total do not.
    #[serde(default, skip_serializing_if = "super::stored::is_default")]
    pub is_bounded: bool,
    /// A window may be given before its key's watermark closes it, and change until then.
    #[serde(default, skip_serializing_if = "super::stored::is_default")]
    pub is_provisional: bool,
}

impl Changelog {
    /// Whether a row that is read may be replaced or taken back.
    pub fn changes(self) -> bool {
        self.keeps_early || self.is_provisional || self.lateness > Duration::ZERO
    }
}

impl Source {
    /// The path into the event that `expr` reads from this source's row, if that is all it does.
    pub fn path_of(&self, expr: &Expr) -> Option<Vec<String>> {
        let is_dotted = |expr: &Expr| {
            matches!(expr.path().0, Expr::Column(at)
                if matches!(self.columns.get(*at), Some(SourceColumn::Dotted { .. })))
        };
        let (root, members) = expr.path();
        let mut path = match root {
            Expr::Column(column) => match self.columns.get(*column)? {
                SourceColumn::Field { name, .. } | SourceColumn::Dotted { name, .. } => {
                    vec![name.clone()]
                }
                _ => return None,
            },
            Expr::Coalesce(forms) if forms.iter().skip(1).all(is_dotted) => {
                self.path_of(forms.first()?)?
            }
            _ => return None,
        };
        path.extend(members.into_iter().map(str::to_owned));
        Some(path)
    }
}

impl SourceColumn {
    /// The name and type of a field that has one.
    #[inline]
    pub fn declared(&self) -> Option<(&str, &DataType)> {
        match self {
            Self::Field { name, declared } | Self::Dotted { name, declared } => {
                Some((name, declared.as_ref()?))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Stream(String),
    Query(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceColumn {
    /// A top-level field, cast if its type was declared. A failed cast is a `bad_value`.
    Field {
        name: String,
        declared: Option<DataType>,
    },
    /// As a field, for one whose name has a path's dots. It is read where that path leads nowhere.
    Dotted {
        name: String,
        declared: Option<DataType>,
    },
    /// The time that [`Source::time`] gave, as a timestamp.
    EventTime,
    /// The event as one JSON object.
    WholeEvent,
    Timestamp,
    AppendTime,
    Partition,
    Key,
    Offset,
    /// Whether the record deletes its key. It is NULL if not.
    Effect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WatermarkRule {
    pub strategy: Strategy,
    pub emit: Emit,
    pub idle_timeout: Option<Duration>,
    /// `on_idle: advance`
    pub advances_when_idle: bool,
    pub cap_at_clock: bool,
    pub max_future: Option<Duration>,
    pub max_drift: Option<Duration>,
    pub max_lag: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// Also `monotonous`, with no delay.
    Bounded {
        delay: Duration,
    },
    /// As `Bounded`, for each key of the windows. The query itself has no watermark.
    ByKey {
        delay: Duration,
    },
    Punctuated {
        when: Expr,
        at: Option<Expr>,
    },
    /// `source`
    Heartbeats,
    Adaptive {
        max_delay: Duration,
        completeness: f64,
    },
    ProcessingTime {
        delay: Duration,
    },
    /// The watermark of the query that is read.
    Carried,
    /// That query has one for each key, and these of its columns make up the key.
    CarriedByKey {
        key: Vec<String>,
    },
    /// `none`, or no watermark spec.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Emit {
    PerEvent,
    PerBatch,
    Periodic(Duration),
}

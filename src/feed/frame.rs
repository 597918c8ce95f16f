//! How results and rejects lie in a feed's log.
//!
//! A payload is a series of tagged items. Rows that share their kind, window and times follow one
//! `CommonFields`, so a row costs little more than its own JSON.

use serde::{Deserialize, Serialize};

use crate::base::codec;
use crate::engine::{Forecast, Kind, ResultRow, Stamp, Window};
use crate::time::{ClockTime, Instant, Timestamp, Watermark};

const COMMON: u8 = 0;
const ROW: u8 = 1;
/// A row's tag is overwritten with this when its batch ends.
pub const LAST_ROW: u8 = 2;
const END: u8 = 3;
const REJECT: u8 = 4;
/// Common fields whose event time has digits below the millisecond, which follow it.
const FINE_COMMON: u8 = 5;

/// A point between items, as a query that reads this one counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BatchPoint {
    pub batches: u64,
    /// Whether rows of the next batch lie before the point.
    pub is_inside: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Meta {
    pub start: BatchPoint,
    pub end: BatchPoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Kind")]
enum StoredKind {
    Early,
    OnTime,
    Late,
    Retract,
    Snapshot,
    Reset,
    Correction,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommonFields {
    #[serde(with = "StoredKind")]
    pub kind: Kind,
    pub window: Option<Window>,
    pub is_final: bool,
    pub watermark: Watermark,
    pub processing_time: ClockTime,
    pub event_time: Option<Timestamp>,
    #[serde(skip)]
    pub event_nanos: u32,
    pub prior_watermark: Watermark,
}

impl CommonFields {
    #[inline]
    pub fn of(result: &ResultRow<'_>) -> Self {
        Self {
            kind: result.kind,
            window: result.window,
            is_final: result.is_final,
            watermark: result.watermark,
            processing_time: result.processing_time,
            event_time: result.event_time.map(Instant::timestamp),
            event_nanos: result.event_time.map_or(0, Instant::nanos),
            prior_watermark: result.prior_watermark,
        }
    }
}

pub enum Item<'a> {
    CommonFields(CommonFields),
    /// An empty `key` or `row` is null.
    Row {
        key: &'a [u8],
        row: &'a [u8],
        is_last: bool,
    },
    End(Stamp, Forecast),
    /// The JSON of a reject, from after its `seq`.
    Reject(&'a [u8]),
}

impl<'a> Item<'a> {
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::CommonFields(common @ CommonFields { event_nanos: 0, .. }) => {
                codec::put(&(COMMON, common), out)
            }
            Self::CommonFields(common) => {
                codec::put(&(FINE_COMMON, common, common.event_nanos), out)
            }
            Self::Row { key, row, is_last } => {
                out.push(if *is_last { LAST_ROW } else { ROW });
                codec::put_bytes(key, out);
                codec::put_bytes(row, out);
            }
            Self::End(stamp, forecast) => codec::put(&(END, stamp, forecast), out),
            Self::Reject(json) => {
                out.push(REJECT);
                codec::put_bytes(json, out);
            }
        }
    }

    #[inline]
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        Some(match *input.split_off_first()? {
            COMMON => Self::CommonFields(codec::take(input)?),
            FINE_COMMON => {
                let (common, event_nanos) = codec::take(input)?;
                Self::CommonFields(CommonFields { event_nanos, ..common })
            }
            tag @ (ROW | LAST_ROW) => Self::Row {
                key: codec::take(input)?,
                row: codec::take(input)?,
                is_last: tag == LAST_ROW,
            },
            END => Self::End(codec::take(input)?, codec::take(input)?),
            REJECT => Self::Reject(codec::take(input)?),
            _ => return None,
        })
    }
}

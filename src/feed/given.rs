//! Reads stored results back as the engine gave them.

use std::ops::Range;

use super::Feed;
use super::stored::{Row, StoredItem, StoredItems};
use crate::base::Error;
use crate::control::FeedPosition;
use crate::engine::ResultRow;
use crate::store::StoreError;
use crate::time::Instant;

impl Feed {
    /// Gives the results that so many lie before, and tells whether it holds them all.
    pub fn read_given(
        &self,
        results: Range<u64>,
        take: &mut dyn FnMut(&ResultRow<'_>),
    ) -> Result<bool, Error> {
        let mut read = || {
            let mut items =
                StoredItems::new(self, FeedPosition { seq: results.start, batches: 0 })?;
            if items.at.seq != results.start {
                return Ok(false);
            }
            while items.at.seq < results.end {
                match items.next()? {
                    Some(StoredItem::Row(row)) if !row.is_erased() => take(&as_given(row)),
                    Some(_) => {}
                    None => return Ok(false),
                }
            }
            Ok(true)
        };
        match read() {
            Err(Error::Store(StoreError::Trimmed { .. })) => Ok(false),
            outcome => outcome,
        }
    }
}

pub(super) fn as_given(Row { common, key, row }: Row<'_>) -> ResultRow<'_> {
    ResultRow {
        kind: common.kind,
        window: common.window,
        key: Some(key).filter(|key| !key.is_empty()),
        row: Some(row).filter(|row| !row.is_empty()),
        is_final: common.is_final,
        watermark: common.watermark,
        processing_time: common.processing_time,
        event_time: common.event_time.map(|time| Instant::new(time, common.event_nanos)),
        prior_watermark: common.prior_watermark,
    }
}

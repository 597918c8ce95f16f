//! Reads stored results for whoever keeps the rows that they leave, and hands such rows to a query.

use std::ops::Range;

use super::batches::Batch;
use super::frame::CommonFields;
use super::given::as_given;
use super::stored::{StoredItem, StoredItems};
use super::{Feed, lost_frames};
use crate::base::Error;
use crate::engine::{Content, Forecast, Piece, ResultRow};
use crate::store::Seek;

impl Feed {
    /// Gives the results that so many lie before, each with the count that it makes, for as long as
    /// `take` asks for more. Says how many lie before the first that it has not given.
    pub fn read_counted(
        &self,
        results: Range<u64>,
        mut take: impl FnMut(u64, &ResultRow<'_>) -> bool,
    ) -> Result<u64, Error> {
        if results.is_empty() {
            return Ok(results.start);
        }
        let mut items = StoredItems::at(self, Seek::Item(results.start.saturating_sub(self.base)))?;
        while items.at.seq < results.end {
            let count = items.at.seq + 1;
            if let StoredItem::Row(row) = items.next()?.ok_or_else(lost_frames)?
                && count > results.start
                && !take(count, &as_given(row))
            {
                return Ok(count);
            }
        }
        // A failed sync may have taken them out of the log again.
        (self.end().seq >= results.end).then_some(results.end).ok_or_else(lost_frames)
    }
}

/// One batch of these results, as a query reads it. It moves no watermark.
pub fn batch_of<'a>(results: impl Iterator<Item = ResultRow<'a>>) -> Result<Content, Error> {
    let mut batch = Batch::default();
    for result in results {
        let [key, row] = [result.key, result.row].map(Option::unwrap_or_default);
        batch.push(&CommonFields::of(&result), key, row)?;
    }
    let (rows, results) = (batch.rows.finish(), batch.results);
    Ok(Content::Rows { rows, results, forecast: Forecast::UNKNOWN, piece: Piece::default() })
}

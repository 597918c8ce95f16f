//! Reads a feed's items one by one, each in a form that does not depend on its frame.

use super::Feed;
use super::frame::{CommonFields, Item, Meta};
use crate::base::{Error, codec};
use crate::control::FeedPosition;
use crate::engine::{Forecast, ResultRow, Stamp};
use crate::store::{LogReader, Seek, StoreError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoredItem<'a> {
    Row(Row<'a>),
    End(Stamp, Forecast),
    /// The JSON from after its `seq`.
    Reject(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row<'a> {
    pub common: CommonFields,
    /// Empty for null, as is `row`.
    pub key: &'a [u8],
    pub row: &'a [u8],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn of(result: &ResultRow<'a>) -> Self {
        let [key, row] = [result.key, result.row].map(Option::unwrap_or_default);
        Self { common: CommonFields::of(result), key, row }
    }
}

pub struct StoredItems {
    log: LogReader,
    base: u64,
    payload: Vec<u8>,
    bytes_read: usize,
    common: Option<CommonFields>,
    /// Before the next item.
    pub at: FeedPosition,
}

fn unreadable() -> Error {
    Error::unreadable("a stored result")
}

impl StoredItems {
    /// Starts at `from`, or at the oldest item if retention has passed that.
    pub fn new(feed: &Feed, from: FeedPosition) -> Result<Self, Error> {
        let mut items = Self::at(feed, Seek::Frame(first_frame_after(feed, from)?))?;
        while items.at < from && items.next()?.is_some() {}
        Ok(items)
    }

    /// The end of a batch, if the feed's last item is one.
    pub fn closing_end(feed: &Feed) -> Result<Option<(Stamp, Forecast)>, Error> {
        let last_frame = feed.stored()?.log.end().frame.saturating_sub(1);
        let (mut items, mut closing) = (Self::at(feed, Seek::Frame(last_frame))?, None);
        while let Some(item) = items.next()? {
            closing = if let StoredItem::End(stamp, forecast) = item {
                Some((stamp, forecast))
            } else {
                None
            };
        }
        Ok(closing)
    }

    /// Starts at the first item of that frame.
    pub fn at(feed: &Feed, frame: Seek) -> Result<Self, Error> {
        let log = feed.stored()?.log.reader(frame);
        let (base, at) = (feed.base, feed.end());
        let mut items = Self { log, base, payload: Vec::new(), bytes_read: 0, common: None, at };
        items.next_frame()?;
        Ok(items)
    }

    pub fn next(&mut self) -> Result<Option<StoredItem<'_>>, Error> {
        self.read(|_| true).map(|read| read.map(|(item, _)| item))
    }

    /// Passes the next item if it is the one that is wanted, and says whether it was.
    pub fn pass_if(&mut self, is_wanted: impl FnOnce(StoredItem) -> bool) -> Result<bool, Error> {
        Ok(self.read(is_wanted)?.is_some_and(|(_, is_passed)| is_passed))
    }

    fn read(
        &mut self,
        passes: impl FnOnce(StoredItem) -> bool,
    ) -> Result<Option<(StoredItem<'_>, bool)>, Error> {
        if self.bytes_read == self.payload.len() && !self.next_frame()? {
            return Ok(None);
        }
        let mut rest = &self.payload[self.bytes_read..];
        let item = loop {
            match Item::take(&mut rest).ok_or_else(unreadable)? {
                Item::CommonFields(common) => self.common = Some(common),
                Item::Row { key, row, .. } => {
                    break StoredItem::Row(Row {
                        common: self.common.ok_or_else(unreadable)?,
                        key,
                        row,
                    });
                }
                Item::End(stamp, forecast) => break StoredItem::End(stamp, forecast),
                Item::Reject(json) => break StoredItem::Reject(json),
            }
        };
        let is_passed = passes(item);
        if is_passed {
            self.bytes_read = self.payload.len() - rest.len();
            match item {
                StoredItem::End(..) => self.at.batches += 1,
                StoredItem::Row(_) | StoredItem::Reject(_) => self.at.seq += 1,
            }
        }
        Ok(Some((item, is_passed)))
    }

    fn next_frame(&mut self) -> Result<bool, Error> {
        let Some(frame) = self.log.next_frame()? else { return Ok(false) };
        let meta: Meta = codec::take(&mut frame.header.meta.as_slice()).ok_or_else(unreadable)?;
        let seq = self.base + frame.header.position.item;
        self.at = FeedPosition { seq, batches: meta.start.batches };
        (self.payload, self.bytes_read) = (frame.payload, 0);
        Ok(true)
    }
}

/// The first frame that holds anything after that position.
fn first_frame_after(feed: &Feed, position: FeedPosition) -> Result<u64, Error> {
    let log = &feed.stored()?.log;
    let (mut low, mut high) = (log.start().frame, log.end().frame);
    while low < high {
        let middle = low + (high - low) / 2;
        let is_before = match log.reader(Seek::Frame(middle)).next_header() {
            Err(StoreError::Trimmed { .. }) => true,
            header => header?.is_some_and(|header| {
                let seq = feed.base + header.position.item + u64::from(header.items);
                FeedPosition { seq, batches: header.place } <= position
            }),
        };
        if is_before { low = middle + 1 } else { high = middle }
    }
    Ok(low)
}

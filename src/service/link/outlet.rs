//! A sink's side of a [`Link`]: reading what is to be delivered, and keeping the cursor.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use super::Link;
use crate::base::Error;
use crate::catalog::connector::{LocalEnd, SinkCursor};
use crate::feed::Extent;
use crate::stream::read_records;

impl Link {
    /// Whether the sink's query is another than when it was created or last resumed. Whatever was
    /// read before this says no is the old query's.
    pub fn is_query_replaced(&self) -> bool {
        let record = self.record();
        let current = || Some(self.service.parts().ok()?.catalog.query(&record.inside).ok()?.id);
        record.query.is_some_and(|id| current().is_some_and(|current| current != id))
    }

    /// As it is on disk.
    pub fn delivered(&self) -> u64 {
        self.connector.delivered()
    }

    pub fn shown(&self, cursor: u64) -> u64 {
        self.connector.inside.shown(cursor)
    }

    /// How many items follow a cursor.
    pub fn waiting(&self, after: u64) -> Result<u64, Error> {
        Ok(self.connector.inside.extent()?.end.saturating_sub(after))
    }

    /// Returns when there may be more than `after`, or orders, or the limit has passed.
    pub fn wait_for_items(&self, after: u64, limit: Option<Duration>) {
        let news = &self.connector.news.own;
        let LocalEnd::Results(feeds, _) = &self.connector.inside else { return news.wait(limit) };
        let mut changes = feeds.results.changed.subscribe();
        let waker = Waker::from(Arc::clone(news));
        let mut changed = pin!(changes.changed());
        if changed.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()
            && feeds.results.end().seq <= after
        {
            news.wait(limit);
        }
    }

    /// The results or records that follow a cursor, as a JSON array, and the cursor after them.
    /// Each result has a line of its own. Large ones make them fewer than `limit`.
    pub fn read(&self, after: u64, limit: usize) -> Result<(Vec<u8>, u64), Error> {
        let _shared = self.service.parts()?;
        let oldest_after = self.connector.inside.extent()?.start;
        if after < oldest_after {
            return Err(Error::CursorExpired { after, oldest_after });
        }
        match &self.connector.inside {
            LocalEnd::Stream(stream) => {
                read_records(stream, after, limit).map(|page| (page.records, page.next))
            }
            LocalEnd::Results(feeds, _) => {
                let items = feeds.results.read(after, Extent::page(limit))?;
                let mut json = Vec::with_capacity(items.joined().len() + items.len() + 2);
                json.push(b'[');
                for (number, (_, item)) in items.iter().enumerate() {
                    if number > 0 {
                        json.extend_from_slice(b",\n");
                    }
                    json.extend_from_slice(item);
                }
                json.push(b']');
                Ok((json, after + items.len() as u64))
            }
        }
    }

    /// Makes the latest cursor durable, and gives it.
    pub fn settle_cursor(&self) -> Result<SinkCursor, Error> {
        let (mut cursor, start) = (self.connector.cursor()?.latest(), self.record().start);
        if cursor.delivered < start {
            cursor = SinkCursor { delivered: start, unconfirmed: None };
        }
        self.save_cursor(cursor).map(|()| cursor)
    }

    pub fn save_cursor(&self, cursor: SinkCursor) -> Result<(), Error> {
        let parts = self.service.parts()?;
        if self.connector.cursor()?.save(cursor, parts.runtime.timeline.horizon())? {
            parts.runtime.cleaner.raise();
        }
        Ok(())
    }

    /// Leaves the write to the next save, so that a busy sink syncs once for each batch.
    pub fn note_delivered(&self, delivered: u64) -> Result<(), Error> {
        self.connector.cursor()?.note(SinkCursor { delivered, unconfirmed: None });
        self.connector.progress.send_replace(());
        Ok(())
    }
}

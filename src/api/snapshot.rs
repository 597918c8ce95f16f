//! What a feed sends before its parts: the id to come back with, and the rows of `snapshot=true`.
//!
//! The id goes with the last of the rows. So a client that loses its connection before then comes
//! back with none, and gets a snapshot again.

use std::collections::VecDeque;

use axum::body::Bytes;
use utoipa::IntoParams;

use super::params::{Pairs, bad_parameter};
use super::problem::Refusal;
use crate::service::{
    Error, Extent, Listing, Lookup, ReadFrom, ResultFilter, Row, Service, write_snapshot_result,
};

/// With what a result adds to each row, a chunk stays under the size of a large answer.
const CHUNK: Extent = Extent { items: 150, bytes: 40 << 10 };

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SnapshotParams {
    /// Begins with a `reset` and the present rows as `snapshot` results, in place of `after` and
    /// `start`. A reconnect gets them again only if it could not go on without a gap.
    #[param(required = false)]
    snapshot: bool,
}

impl SnapshotParams {
    pub fn read(pairs: &mut Pairs<'_>, has_start: bool) -> Result<bool, Refusal> {
        match (Self { snapshot: pairs.flag("snapshot")? }).snapshot {
            true if has_start => Err(bad_parameter("snapshot", "give it or `after` or `start`")),
            snapshot => Ok(snapshot),
        }
    }
}

#[derive(Default)]
pub struct Opening {
    /// Sets the id that the client will reconnect with.
    pub id: Option<String>,
    /// Whether the client is to get a snapshot wherever it would get a gap.
    pub wants_snapshots: bool,
    snapshots: VecDeque<Snapshot>,
    /// Whether the client came with an id, which it must forget.
    clears_id: bool,
}

struct Snapshot {
    listing: Listing,
    /// Until they are sent, after the reset.
    first_rows: Option<Vec<Row>>,
    /// What stands before and after a result in an event's data.
    around: [String; 2],
}

impl Opening {
    pub fn new(wants_snapshots: bool) -> Self {
        Self { wants_snapshots, ..Self::default() }
    }

    /// Adds a snapshot of the query if one is due, and says where its feed begins.
    pub async fn begin(
        &mut self,
        service: &Service,
        (query, filter): (&str, &ResultFilter),
        from: ReadFrom,
        around: [String; 2],
    ) -> Result<ReadFrom, Error> {
        match from {
            _ if !self.wants_snapshots => return Ok(from),
            ReadFrom::After(seq) if !service.has_gap_after(query, seq) => return Ok(from),
            ReadFrom::After(_) => self.clears_id = true,
            ReadFrom::Earliest | ReadFrom::Latest => {}
        }
        let lookup = Lookup { is_followed: true, ..filter.lookup() };
        let (rows, listing) =
            service.find_rows_within((query, filter), &lookup, None, CHUNK).await?;
        let from = ReadFrom::After(listing.seq);
        self.snapshots.push_back(Snapshot { listing, first_rows: Some(rows), around });
        Ok(from)
    }

    pub fn has_snapshots(&self) -> bool {
        !self.snapshots.is_empty()
    }

    /// `None` once all is sent.
    pub async fn next_chunk(&mut self, service: &Service) -> Result<Option<Bytes>, Error> {
        let Some(Snapshot { listing, first_rows, around }) = self.snapshots.front_mut() else {
            return Ok(None);
        };
        let (reset, rows) = match first_rows.take() {
            Some(rows) => (Some(None), rows),
            None => (None, listing.next_rows(CHUNK).await?),
        };
        let (mut chunk, now) = (Vec::new(), service.now());
        if std::mem::take(&mut self.clears_id) {
            chunk.extend_from_slice(b"id:\n\n");
        }
        let mut results = reset.into_iter().chain(rows.iter().map(Some)).peekable();
        while let Some(row) = results.next() {
            let is_last = listing.is_over() && results.peek().is_none();
            chunk.extend_from_slice(b"data: ");
            chunk.extend_from_slice(around[0].as_bytes());
            write_snapshot_result(row, (listing, now), is_last, &mut chunk);
            chunk.extend_from_slice(around[1].as_bytes());
            chunk.extend_from_slice(b"\n\n");
        }
        self.snapshots.pop_front_if(|snapshot| snapshot.listing.is_over());
        if let Some(id) = self.id.take_if(|_| self.snapshots.is_empty()) {
            chunk.pop();
            chunk.extend_from_slice(format!("id: {id}\n\n").as_bytes());
        }
        Ok(Some(chunk.into()))
    }
}

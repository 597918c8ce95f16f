//! The present rows of queries, as the input of a `SELECT` that runs once.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Outline, page};
use crate::base::Error;
use crate::clock::timeline::BEGINNING;
use crate::engine::{Cursor, Entry, HeadStart, Input, Kind, ResultRow, Stamp};
use crate::feed::{Extent, batch_of, reset_row};
use crate::rows::{Heed, Lookup, Moment};
use crate::runtime::query::Query;
use crate::runtime::runner::Inputs;
use crate::service::Parts;

const ENTRY: Extent = Extent { items: 4096, bytes: 1 << 20 };

/// Some of a plan's sources, by their numbers. Each with whether it is joined as a table.
#[derive(Default)]
pub struct PresentInputs(BTreeMap<usize, (Outline, bool)>);

/// Those, and the logs of the others.
pub struct AllInputs<'a> {
    logs: Inputs,
    present: BTreeMap<usize, Present>,
    heed: Heed<'a>,
}

struct Present {
    moment: Arc<Moment>,
    stamp: Stamp,
    /// For each entry that is known to exist, the position that it follows and its first offset.
    starts: Vec<(Option<Vec<u8>>, u64)>,
    /// The engine asks again for an entry that it looked at and left for later.
    latest: Option<(u64, Arc<Entry>)>,
}

impl PresentInputs {
    /// It waits for the index for as long as that takes, as a `SELECT` does for its logs.
    pub(in crate::service) async fn add(
        &mut self,
        parts: &Arc<Parts>,
        (source, is_table): (usize, bool),
        query: &Arc<Query>,
        lookup: &Lookup,
    ) -> Result<(), Error> {
        let outline = parts.outline_of(Arc::clone(query), lookup, false).await?;
        self.0.insert(source, (outline, is_table));
        Ok(())
    }

    pub fn has(&self, source: usize) -> bool {
        self.0.contains_key(&source)
    }

    /// The rows all come with that stamp, but for a table's, which every event must find. This blocks.
    pub fn beside(
        self,
        logs: Inputs,
        stamp: Stamp,
        heed: Heed<'_>,
    ) -> Result<AllInputs<'_>, Error> {
        let present = self.0.into_iter().map(|(source, (outline, is_table))| {
            let stamp = if is_table { BEGINNING } else { stamp };
            let (_, moment, _) = outline.fill(heed)?;
            Ok((source, Present { moment, stamp, starts: vec![(None, 0)], latest: None }))
        });
        Ok(AllInputs { logs, present: present.collect::<Result<_, Error>>()?, heed })
    }
}

impl Present {
    fn entry(&mut self, number: u64, heed: Heed<'_>) -> Result<Option<Arc<Entry>>, Error> {
        if let Some((_, entry)) = self.latest.as_ref().filter(|(latest, _)| *latest == number) {
            return Ok(Some(Arc::clone(entry)));
        }
        let Some((after, first_offset)) = self.starts.get(number as usize).cloned() else {
            return Ok(None);
        };
        let (rows, has_more) = page(&self.moment, after.as_deref(), u64::MAX, ENTRY, heed)?;
        if has_more && self.starts.len() as u64 == number + 1 {
            let last = rows.last().map(|row| row.position.clone());
            self.starts.push((last, first_offset + rows.len() as u64));
        }
        let content = batch_of(rows.iter().map(|row| ResultRow {
            kind: Kind::OnTime,
            window: row.window,
            key: row.key.as_deref(),
            row: Some(&row.row),
            is_final: true,
            event_time: row.event_time,
            ..reset_row(self.stamp.time)
        }))?;
        let entry = Arc::new(Entry { stamp: self.stamp, first_offset, content });
        self.latest = Some((number, Arc::clone(&entry)));
        Ok(Some(entry))
    }
}

impl Input for AllInputs<'_> {
    fn entry(&mut self, source: usize, number: u64) -> Result<Option<Arc<Entry>>, String> {
        self.piece(source, Cursor { entry: number, event: 0 })
    }

    fn piece(&mut self, source: usize, at: Cursor) -> Result<Option<Arc<Entry>>, String> {
        match self.present.get_mut(&source) {
            Some(rows) => rows.entry(at.entry, self.heed).map_err(|it| it.to_string()),
            None => self.logs.piece(source, at),
        }
    }

    fn head_start(&mut self, source: usize, entry: &Arc<Entry>) -> Option<&mut HeadStart> {
        self.logs.head_start(source, entry)
    }
}

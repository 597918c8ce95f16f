//! Reads from the feeds which events a replay under other rules must leave where they are.

use super::rejects::Listed;
use crate::base::Error;
use crate::control::Seqs;
use crate::engine::{Place, Settled, Stamp};
use crate::feed::stored::{StoredItem, StoredItems};
use crate::feed::{Feeds, Positions};
use crate::plan::Plan;

/// From the items between `given` and `older`. `sources` are named as a reject names them.
pub fn read_settled(
    feeds: &Feeds,
    plan: &Plan,
    sources: &[String],
    given: Positions,
    older: Seqs,
) -> Result<Option<Settled>, Error> {
    let Some(mut settled) = Settled::of(plan).filter(|_| given.results.seq < older.results) else {
        return Ok(None);
    };
    let (mut results, mut is_inside) = (StoredItems::new(&feeds.results, given.results)?, false);
    loop {
        let is_older = results.at.seq < older.results;
        match results.next()? {
            Some(StoredItem::Row(row)) if is_older && row.common.is_final => {
                settled.add_row(row.common.window, str::from_utf8(row.key).unwrap_or_default());
                // A crash may have cut off the end of its batch.
                let time = row.common.processing_time;
                (settled.until, is_inside) = (Some(Stamp { time, place: Place(u64::MAX) }), true);
            }
            Some(StoredItem::End(stamp, _)) if is_inside => {
                (settled.until, is_inside) = (Some(stamp), false);
            }
            Some(_) if is_older => {}
            _ => break,
        }
    }
    if Settled::needs_rejects(plan) && given.rejects.seq < older.rejects {
        let mut rejects = StoredItems::new(&feeds.rejects, given.rejects)?;
        while rejects.at.seq < older.rejects
            && let Some(listed) = rejects.next()?.and_then(Listed::of)
        {
            let source = sources.iter().position(|name| *name == listed.stream);
            if let Some((source, offset)) = source.zip(listed.offset) {
                settled.add_reject(source, offset, listed.cause());
            }
        }
    }
    Ok(Some(settled).filter(|settled| settled.until.is_some()))
}

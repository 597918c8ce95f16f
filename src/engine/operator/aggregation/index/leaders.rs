//! Reads from an index the keys that are within the limit of their partition and class.

use super::{BY_PLACE, CHANGED, RankIndex};
use crate::engine::ordered::TableKey;
use crate::engine::row::RowBuffer;

const BATCH_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Leaders {
    run: Option<Run>,
    changes: Option<Changes>,
    /// Keys, each with a byte if it is beyond the limit.
    batch: RowBuffer,
    given: usize,
}

/// The places that begin alike.
struct Run {
    prefix: TableKey,
    from: TableKey,
    /// How many keys may have been pushed over the limit.
    displaced: u64,
    class: Vec<u8>,
    rank: u64,
}

/// The notes of partitions that have changed.
struct Changes {
    from: TableKey,
    /// Otherwise they are only removed.
    are_read: bool,
}

/// A place after `prefix`, where its class ends, and its key.
pub(super) fn read_leader<'a>(
    entry: Option<(&'a [u8], &'a [u8])>,
    prefix: &[u8],
) -> Option<(&'a [u8], usize, &'a [u8])> {
    let (place, value) = entry?;
    let (class_end, key) = postcard::from_bytes(value).ok()?;
    Some((place.strip_prefix(prefix)?, class_end, key))
}

impl Run {
    fn new(prefix: TableKey, displaced: u64) -> Self {
        Self { from: prefix.clone(), prefix, displaced, class: Vec::new(), rank: 0 }
    }

    /// Up to the end of a batch or of a class. Tells whether there may be more.
    fn read(&mut self, index: &RankIndex, batch: &mut RowBuffer) -> bool {
        let (places, mut entries) = (index.key(BY_PLACE, &[]), index.table.scan(&self.from));
        loop {
            let entry = entries.next_entry().filter(|(place, _)| place.starts_with(&self.prefix));
            let Some((place, class_end, key)) = read_leader(entry, &places) else { return false };
            if batch.bytes() >= BATCH_BYTES {
                self.from = places.rest(place);
                return true;
            }
            let class = place.get(..class_end).unwrap_or(place);
            if self.class != class {
                (self.class, self.rank) = (class.to_vec(), 0);
            }
            self.rank += 1;
            batch.push_encoded(key, if self.rank <= index.limit { &[] } else { &[0] });
            if self.rank >= index.limit.saturating_add(self.displaced) {
                // A class ends with a zero.
                self.from = places.rest(&class[..class.len().saturating_sub(1)]).rest(&[1]);
                return *self.from > *index.key(BY_PLACE, place);
            }
        }
    }
}

impl RankIndex {
    /// The leaders of the partitions that have changed, which then count as unchanged.
    pub fn changed_leaders(&mut self) -> Leaders {
        let are_read = !self.is_all_changed();
        let leaders = if are_read { Leaders::default() } else { self.all_leaders() };
        self.is_head_changed |= std::mem::take(&mut self.head.is_all_changed);
        Leaders { changes: Some(Changes { from: self.key(CHANGED, &[]), are_read }), ..leaders }
    }

    pub fn all_leaders(&self) -> Leaders {
        Leaders { run: Some(Run::new(self.key(BY_PLACE, &[]), 0)), ..Leaders::default() }
    }
}

impl Leaders {
    /// A key, and whether it is within the limit.
    pub fn next(&mut self, index: &mut RankIndex) -> Option<(&[u8], bool)> {
        while self.given == self.batch.len() {
            self.batch.clear();
            self.given = 0;
            match &mut self.run {
                Some(run) => {
                    if !run.read(index, &mut self.batch) {
                        self.run = None;
                    }
                }
                None => self.take_change(index)?,
            }
        }
        self.given += 1;
        let (key, beyond) = self.batch.get(self.given - 1);
        Some((key, beyond.is_empty()))
    }

    fn take_change(&mut self, index: &mut RankIndex) -> Option<()> {
        let Changes { from, are_read } = self.changes.as_mut()?;
        let (key, count) = index.table.first_from(from)?;
        let partition = key.strip_prefix(&*index.key(CHANGED, &[]))?;
        let displaced = postcard::from_bytes(&count).unwrap_or(0);
        self.run = are_read.then(|| Run::new(index.key(BY_PLACE, partition), displaced));
        *from = TableKey::default().rest(&key).successor();
        index.table.delete(&key);
        Some(())
    }
}

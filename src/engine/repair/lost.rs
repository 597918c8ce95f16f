//! How many events were rejected as late at each time, and have not been repaired.

use super::Spans;
use crate::engine::operator::Flow;
use crate::engine::ordered::{TableKey, take_number, take_time};
use crate::paged::Table;
use crate::time::Timestamp;

const ENTRIES_PER_STEP: usize = 4096;

/// By time, and by how many repairs had begun before they came: their count.
pub struct LostEvents(pub Table);

impl LostEvents {
    pub fn add(&mut self, time: Timestamp, repairs_begun: u64, count: u64) {
        let key = TableKey::default().time(time).number(repairs_begun);
        let before = self.0.get(&key).and_then(|it| take_number(&mut &*it)).unwrap_or(0);
        self.0.put(&key, &before.saturating_add(count).to_be_bytes());
    }
}

/// Takes those out that one repair has brought in.
#[derive(Default)]
pub struct Recovery {
    next: TableKey,
    pub events: u64,
}

impl Recovery {
    /// The repairs are numbered from 1.
    pub fn go_on(&mut self, lost: &mut LostEvents, repaired: &Spans, repair: u64) -> Flow {
        let Some(hull) = repaired.hull() else { return Flow::Done };
        if self.next.is_empty() {
            self.next = TableKey::default().time(hull.first);
        }
        let (mut entries, mut taken, mut flow) =
            (lost.0.scan(&self.next), Vec::new(), Flow::Paused);
        for _ in 0..ENTRIES_PER_STEP {
            let entry = entries.next_entry().and_then(|(mut key, mut count)| {
                Some((take_time(&mut key)?, take_number(&mut key)?, take_number(&mut count)?))
            });
            let Some((time, begun, count)) = entry.filter(|(time, ..)| *time <= hull.last) else {
                flow = Flow::Done;
                break;
            };
            let key = TableKey::default().time(time).number(begun);
            self.next = key.clone().successor();
            if begun < repair && repaired.overlaps(super::Span::at(time)) {
                self.events = self.events.saturating_add(count);
                taken.push(key);
            }
        }
        drop(entries);
        taken.iter().for_each(|key| lost.0.delete(key));
        flow
    }
}

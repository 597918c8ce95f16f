//! `max_drift`: a partition that runs too far ahead is left unread in the log, and read later.

use std::collections::BTreeMap;

use super::codec::{Reader, Unreadable, Writer, require};
use super::watermark::{PartitionId, Partitions, SourceWatermark};
use super::{Content, Cursor, Engine, Failure, Ports, Stamp};
use crate::time::{Timestamp, Watermark};

/// A held partition and its first unread event or heartbeat. They sort in the order of the log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Unread {
    stamp: Stamp,
    source: usize,
    at: Cursor,
    partition: PartitionId,
}

/// One cursor for each held partition is all that alignment keeps.
#[derive(Default)]
pub(super) struct Backlogs {
    /// With the partition's name.
    unread: BTreeMap<Unread, String>,
}

impl Backlogs {
    pub fn oldest_entry(&self, source: usize) -> Option<u64> {
        self.unread.keys().find(|unread| unread.source == source).map(|unread| unread.at.entry)
    }

    /// Call when the partitions of that source have new ids.
    pub fn renumber(&mut self, source: usize, partitions: &Partitions) {
        let renumbered = std::mem::take(&mut self.unread).into_iter().map(|(unread, name)| {
            let id = partitions.find(&name).filter(|_| unread.source == source);
            (Unread { partition: id.unwrap_or(unread.partition), ..unread }, name)
        });
        self.unread = renumbered.collect();
    }

    pub fn save(&self, writer: &mut Writer) {
        writer.put(&self.unread.len());
        for Unread { stamp, source, at, partition } in self.unread.keys() {
            writer.put(&(stamp, source, at, partition));
        }
    }

    pub fn load(
        &mut self,
        reader: &mut Reader,
        sources: &[SourceWatermark],
    ) -> Result<(), Unreadable> {
        for _ in 0..reader.take_count()? {
            let (stamp, source, at, partition): (Stamp, usize, Cursor, PartitionId) =
                reader.take()?;
            let partitions = sources.get(source).and_then(SourceWatermark::partitions);
            let held = partitions.and_then(|all| all.get(partition)).ok_or(Unreadable)?;
            require(held.is_held)?;
            self.unread.insert(Unread { stamp, source, at, partition }, held.name.clone());
        }
        Ok(())
    }
}

impl Engine {
    /// The query's watermark at which a partition is near enough to be read.
    fn near_enough_at(&self, source: usize, partition: PartitionId) -> Option<Timestamp> {
        let drift = self.plan.sources[source].watermark.max_drift?;
        let mark = self.watermarks[source].partitions()?.get(partition)?.mark;
        Some(mark.at(self.clock).timestamp()? - drift)
    }

    fn is_too_far_ahead(&self, source: usize, partition: PartitionId) -> bool {
        let watermark = self.watermark;
        watermark != Watermark::Unknown
            && !self.is_draining()
            && self
                .near_enough_at(source, partition)
                .is_some_and(|near| !watermark.has_reached(near))
    }

    /// The least watermark that releases a partition.
    pub(super) fn release_target(&self) -> Option<Timestamp> {
        let held = self.backlogs.unread.keys();
        held.filter_map(|unread| self.near_enough_at(unread.source, unread.partition)).min()
    }

    /// Tells whether what the partition sent `at` that point must wait, and notes it if so.
    pub(super) fn leave_unread(
        &mut self,
        source: usize,
        name: &str,
        stamp: Stamp,
        at: Cursor,
    ) -> bool {
        let Some(partitions) = self.watermarks[source].partitions() else { return false };
        let Some(partition) = partitions.find(name) else { return false };
        if partitions.get(partition).is_some_and(|known| known.is_held) {
            return true;
        }
        let must_wait = self.is_too_far_ahead(source, partition);
        if must_wait {
            self.backlogs.unread.insert(Unread { stamp, source, at, partition }, name.to_owned());
            self.set_held(source, partition, true);
        }
        must_wait
    }

    /// Whether alignment has something to do before the partition's next event is read.
    pub(super) fn must_stop_before(&self, source: usize, name: &str) -> bool {
        let partitions = self.watermarks[source].partitions();
        let known =
            partitions.and_then(|all| all.find(name).and_then(|id| Some((id, all.get(id)?))));
        known.is_some_and(|(id, known)| known.is_held || self.is_too_far_ahead(source, id))
            || self.can_release()
    }

    pub(super) fn can_release(&self) -> bool {
        self.first_released().is_some()
    }

    /// Reads the first event or heartbeat in the log that is now near enough. Tells whether one was.
    pub(super) fn release_one(&mut self, ports: &mut Ports) -> Result<bool, Failure> {
        let released = self.first_released().and_then(|it| self.backlogs.unread.remove_entry(&it));
        let Some((unread, name)) = released else { return Ok(false) };
        self.read_unread(unread, &name, ports)?;
        match self.find_following(unread, &name, ports)? {
            Some(following) => drop(self.backlogs.unread.insert(following, name)),
            None => {
                self.set_held(unread.source, unread.partition, false);
                self.raise_watermark();
            }
        }
        Ok(true)
    }

    fn first_released(&self) -> Option<Unread> {
        let mut held = self.backlogs.unread.keys();
        held.find(|unread| !self.is_too_far_ahead(unread.source, unread.partition)).copied()
    }

    fn set_held(&mut self, source: usize, partition: PartitionId, is_held: bool) {
        let source = &mut self.watermarks[source];
        source.partitions_mut().into_iter().for_each(|partitions: &mut Partitions| {
            partitions.set_held(partition, is_held, self.clock);
        });
        source.after_event(self.clock);
    }

    fn read_unread(
        &mut self,
        unread: Unread,
        name: &str,
        ports: &mut Ports,
    ) -> Result<(), Failure> {
        let Unread { source, at, .. } = unread;
        let missing =
            || Failure::Input(format!("entry {} was left unread and is missing", at.entry));
        let entry = ports.entry(source, at)?.ok_or_else(missing)?;
        if let Content::Heartbeat { watermark, .. } = entry.content {
            self.read_heartbeat(source, Some(name), watermark);
            return Ok(());
        }
        let event = at.event as usize;
        entry.content.events().filter(|events| event < events.len()).ok_or_else(missing)?;
        self.read_round(source, &entry, event..event + 1, None);
        Ok(())
    }

    /// The partition's next event or heartbeat, among those that the source's cursor has passed.
    fn find_following(
        &self,
        after: Unread,
        name: &str,
        ports: &mut Ports,
    ) -> Result<Option<Unread>, Failure> {
        let passed = self.cursors[after.source];
        let mut from = Cursor { event: after.at.event.saturating_add(1), ..after.at };
        while from < passed
            && let Some(entry) = ports.entry(after.source, from)?
        {
            if let Some(event) = first_of(&entry.content, name, from.event) {
                let at = Cursor { event, ..from };
                return Ok((at < passed).then_some(Unread { stamp: entry.stamp, at, ..after }));
            }
            from = Cursor { entry: from.entry + 1, event: 0 };
        }
        Ok(None)
    }
}

/// The first thing in `content`, from index `from` on, that concerns the partition.
fn first_of(content: &Content, name: &str, from: u32) -> Option<u32> {
    if let Content::Heartbeat { partition, .. } = content {
        return (from == 0 && partition.as_ref().is_none_or(|only| only == name)).then_some(0);
    }
    let events = content.events().filter(|events| !events.is_backfill())?;
    let local = events.partitions().iter().position(|other| other == name)?;
    (from..events.len() as u32).find(|&event| events.partition(event as usize) == local)
}

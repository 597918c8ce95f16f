//! Reads an entry: its events move their partitions' watermarks in order, and become rounds.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::agenda::Task;
use super::chunk::{CHUNK_BYTES, CHUNK_ROWS, Chunk};
use super::decode::{Decoded, Decoder};
use super::repair::set_corrections_aside;
use super::round::{Fault, Round, RoundEvents, Times};
use super::watermark::{self, PartitionId};
use super::{Content, Cursor, Engine, Entry, Forecast, HeadStart, generator};
use crate::event::Events;
use crate::expr::{BadValue, Scope, Value};
use crate::plan::{Source, Strategy};
use crate::time::{Timestamp, Watermark};

/// The memory of so many events' partitions is asked for at once.
const PARTITIONS_PER_PREFETCH: usize = 64;

/// The partitions of the entry that is being read.
struct Speakers<'a> {
    source: usize,
    events: &'a Events,
    /// What the query calls each of them, once that is known.
    ids: SmallVec<[Option<PartitionId>; 2]>,
    /// With one partition and a fixed delay, only a higher time changes anything.
    highest: Option<Timestamp>,
}

impl Engine {
    /// Reads the first of these events of the entry at the source's cursor, and moves that past them.
    pub(super) fn read_some(
        &mut self,
        source: usize,
        entry: Arc<Entry>,
        mut wanted: Range<usize>,
        head_start: Option<&mut HeadStart>,
    ) {
        let Some(events) = entry.content.events().filter(|_| !wanted.is_empty()) else {
            return self.end_entry(source, &entry, wanted.end);
        };
        let at = |event: usize| Cursor { event: event as u32, ..self.cursors[source] };
        let (at, count) = (at(wanted.start), self.round_size(source, events, wanted.clone()));
        if self.is_aligned
            && !events.is_backfill()
            && self.leave_unread(source, events.partition_name(wanted.start), entry.stamp, at)
        {
            wanted.start += 1;
        } else {
            let range = wanted.start..wanted.start + count;
            wanted.start += self.read_round(source, &entry, range, head_start);
        }
        self.cursors[source].event = entry.content.piece().before + wanted.start as u32;
        self.agenda.push_front(Task::Read { source, entry, events: wanted });
    }

    /// Only those events are decoded together that nothing before them can change.
    fn round_size(&self, source: usize, events: &Events, wanted: Range<usize>) -> usize {
        let rule = &self.plan.sources[source];
        let most = match self.is_aligned {
            _ if rule.time.uses_watermark() => 1,
            true if !rule.time_format.zone().is_utc() => 1,
            _ if generator::is_scripted(rule) => generator::EVENTS_PER_ROUND,
            true => 2 * self.last_round_size.max(1),
            false => CHUNK_ROWS,
        };
        chunk_size(events, wanted.start..wanted.end.min(wanted.start + most))
    }

    /// Moves the cursor to the next entry, unless a cap on the micro-batch has left some events.
    fn end_entry(&mut self, source: usize, entry: &Entry, end: usize) {
        if end < entry.content.events().map_or(0, Events::len) {
            return;
        } else if entry.content.piece().after > 0 {
            let next = if self.is_full() { Task::Nothing } else { Task::NextPiece { source } };
            return self.agenda.push_front(next);
        }
        let at = Cursor { event: 0, ..self.cursors[source] };
        self.cursors[source] = Cursor { entry: at.entry + 1, event: 0 };
        match &entry.content {
            Content::Events(events) if events.is_part => {
                self.agenda.push_front(Task::NextPiece { source })
            }
            Content::Events(_) | Content::Kept { .. } => {}
            Content::Notice(notice) => self.read_notice(source, notice),
            Content::Rows { forecast, .. } => {
                self.watermarks[source].follow(*forecast, self.clock);
                self.raise_watermark();
            }
            Content::Heartbeat { partition, watermark } => {
                let name = partition.as_deref();
                if !name.is_some_and(|name| self.leave_unread(source, name, entry.stamp, at)) {
                    self.read_heartbeat(source, name, *watermark);
                }
            }
        }
    }

    /// Gives how many of the events it read. Under `max_drift` it stops where a partition is held or
    /// released, but never before the first.
    pub(super) fn read_round(
        &mut self,
        source: usize,
        entry: &Arc<Entry>,
        range: Range<usize>,
        mut head_start: Option<&mut HeadStart>,
    ) -> usize {
        let (plan, Some(events)) = (Arc::clone(&self.plan), entry.content.events()) else {
            return 0;
        };
        let (rule, first, count) = (&plan.sources[source], range.start, range.len());
        let scope = Scope { watermark: self.watermark, now: entry.stamp.time, bad_is_null: false };
        let settled = self.settled_at(entry.stamp);
        let early =
            head_start.as_mut().filter(|_| settled.is_none()).and_then(|it| it.take(&range));
        let (Decoded { mut chunk, mut times, mut fates }, preparation) = match early {
            Some(early) => (early.decoded, early.preparation),
            None => {
                let (settled, shared) =
                    (settled.as_deref(), head_start.and_then(|it| it.shared.as_deref()));
                let decoder = Decoder { rule, entry, events, range, scope, settled, shared };
                (decoder.decode(&self.fields[source], &mut self.highest_times[source]), None)
            }
        };
        if let Some(settled) = &settled {
            settled.reject_again(source, entry.first_offset + first as u64, &mut fates);
            self.deviations.note_fields(rule, &chunk);
        }
        set_corrections_aside(entry, first, &mut fates);
        let ids = smallvec![None; events.partitions().len()];
        let mut speakers = Speakers { source, events, ids, highest: None };
        let mut watermarks = Vec::with_capacity(count + 2);
        watermarks.push(self.watermark);
        let follows_highest =
            !self.is_aligned && matches!(rule.watermark.strategy, Strategy::Bounded { .. });
        let generator = rule.generator();
        let is_history = events.is_backfill() || matches!(entry.content, Content::Kept { .. });
        loop {
            if let (true, [Some(_)], Some(highest)) =
                (follows_highest, &speakers.ids[..], speakers.highest)
            {
                let rest = times[watermarks.len() - 1..].iter();
                let unmoving = rest.take_while(|time| **time <= highest).count();
                watermarks.resize(watermarks.len() + unmoving, self.watermark);
            }
            let row = watermarks.len() - 1;
            let Some(&time) = times.get(row) else { break };
            if self.is_aligned
                && row > 0
                && !events.is_backfill()
                && self.must_stop_before(source, events.partition_name(first + row))
            {
                break;
            } else if row % PARTITIONS_PER_PREFETCH == 0 {
                self.prefetch_partitions(&speakers, first + row..first + count);
            }
            self.follow_up_to(source, entry, first + row);
            watermarks.push(self.watermark);
            let fault = fates.has_exclusions().then(|| fates.faults.get(&row)).flatten();
            if let Some(&Fault::Erased(trace)) = fault {
                trace.inspect(|trace| self.observe(&mut speakers, first + row, trace.mark));
                continue;
            }
            // A delete's time may be that of another clock.
            if matches!(fault, Some(Fault::Refused { .. }))
                || is_history
                || events.is_delete(first + row)
            {
                continue;
            }
            let scope = Scope { watermark: self.watermark, ..scope };
            let mark = match generator {
                None => mark_of(rule, &chunk, row, time, &scope),
                Some(call) => {
                    let partition = events.partition_name(first + row);
                    self.generate((source, call), (partition, time), (&chunk, row), &scope)
                }
            };
            let mark = mark.unwrap_or_else(|bad| {
                fates.fail(row, Fault::BadValue(bad));
                None
            });
            self.observe(&mut speakers, first + row, mark);
        }
        let read = watermarks.len() - 1;
        watermarks.push(self.watermark);
        if read < count {
            chunk = chunk.filtered(|row| row < read);
            times.truncate(read);
        }
        let events_of_round =
            RoundEvents { source, entry: Arc::clone(entry), first, times, chunk, preparation };
        let times = Times {
            settled,
            is_backfill: events.is_backfill(),
            ..self.times(watermarks, entry.stamp)
        };
        self.graph.push(Round { events: Some(events_of_round), times, fates, ends_batch: false });
        self.last_round_size = read;
        read
    }

    fn prefetch_partitions(&self, speakers: &Speakers, events: Range<usize>) {
        if speakers.ids.len() > 1
            && let Some(partitions) = self.watermarks[speakers.source].partitions()
        {
            let events = events.take(PARTITIONS_PER_PREFETCH);
            partitions.prefetch(events.map(|event| speakers.events.partition_name(event)));
        }
    }

    /// Takes over the watermark that the query being read had passed on before this row.
    #[inline]
    fn follow_up_to(&mut self, source: usize, entry: &Entry, event: usize) {
        if let Content::Rows { results, .. } = &entry.content {
            let reached = results.get(event).map_or(Watermark::Unknown, |it| it.prior_watermark);
            self.watermarks[source].follow(Forecast { reached, rise: None }, self.clock);
            self.watermark = self.watermark.max(watermark::combined(&self.watermarks));
        }
    }

    /// Moves the watermark of the event's partition, and with it the query's.
    #[inline]
    fn observe(&mut self, speakers: &mut Speakers, event: usize, time: Option<Timestamp>) {
        let source = &mut self.watermarks[speakers.source];
        let Some(partitions) = source.partitions_mut() else { return };
        speakers.highest = speakers.highest.max(time);
        let local = speakers.events.partition(event);
        let is_first_of_round = speakers.ids[local].is_none();
        let id = *speakers.ids[local].get_or_insert_with(|| {
            partitions.find_or_add(&speakers.events.partitions()[local], self.clock)
        });
        if partitions.observe(id, time, self.watermark, self.clock) || is_first_of_round {
            source.after_event(self.clock);
            self.watermark = self.watermark.max(watermark::combined(&self.watermarks));
        }
    }

    /// With no `partition`, it is for all of them.
    pub(super) fn read_heartbeat(
        &mut self,
        source: usize,
        partition: Option<&str>,
        time: Timestamp,
    ) {
        let source = &mut self.watermarks[source];
        let Some(partitions) = source.partitions_mut() else { return };
        match partition.map(|name| partitions.find_or_add(name, self.clock)) {
            Some(id) => partitions.heartbeat(id, time, self.watermark, self.clock),
            None => partitions.heartbeat_to_all(time, self.watermark, self.clock),
        }
        source.after_heartbeat(self.clock);
        self.raise_watermark();
    }

    /// A partition that never speaks is timed from the first batch that the query reads.
    pub(super) fn start_timing_partitions(&mut self) {
        if !std::mem::replace(&mut self.has_read, true) {
            for partitions in self.watermarks.iter_mut().filter_map(|it| it.partitions_mut()) {
                partitions.start(self.clock);
                partitions.settle(self.clock);
            }
        }
    }
}

/// How many of these events, from the first, make one chunk.
pub(super) fn chunk_size(events: &Events, wanted: Range<usize>) -> usize {
    let mut count = wanted.len().min(CHUNK_ROWS);
    while count > 1 && events.bytes_of(wanted.start..wanted.start + count) > CHUNK_BYTES {
        count /= 2;
    }
    count
}

/// The time that an event gives its partition's watermark, if any.
#[inline(always)]
pub(super) fn mark_of(
    rule: &Source,
    chunk: &Chunk,
    row: usize,
    time: Timestamp,
    scope: &Scope,
) -> Result<Option<Timestamp>, BadValue> {
    let (when, at) = match &rule.watermark.strategy {
        Strategy::Bounded { .. } | Strategy::Adaptive { .. } => return Ok(Some(time)),
        Strategy::Punctuated { when, at } => (when, at),
        _ => return Ok(None),
    };
    let row = chunk.row(row);
    if !when.holds(&row, scope)? {
        return Ok(None);
    }
    let Some(at) = at else { return Ok(Some(time)) };
    match at.eval(&row, scope)? {
        Value::Null => Ok(None),
        value => (value.to_time(&rule.time_format).map(Some))
            .map_err(|bad| BadValue::new(format!("watermark.at: {bad}")).blaming(at)),
    }
}

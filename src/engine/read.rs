//! One event's way: its time, the plan's steps, then its partition's watermark.

use std::ops::Range;
use std::sync::Arc;

use super::entry_reader::{EntryReader, Fault, Refusal};
use super::operator::{Lateness, Outcome, Run};
use super::{
    Content, Course, Cursor, Engine, Entry, Failure, Ports, Reason, Reject, Sighting, Sink,
};
use crate::event::Events;
use crate::expr::Scope;
use crate::plan::Strategy;
use crate::time::{Timestamp, Watermark};

/// This many events are loaded before the first of them is read.
const EVENTS_AT_ONCE: usize = 64;
/// A shorter run is not worth its start, so after one this many events are read one by one.
const SHORTEST_RUN: usize = 8;

impl Engine {
    /// Reads those events of the entry at the source's cursor, and moves the cursor past them.
    pub(super) fn read_entry(
        &mut self,
        source: usize,
        entry: &Entry,
        events: Range<usize>,
        ports: &mut Ports,
    ) -> Result<(), Failure> {
        let plan = Arc::clone(&self.plan);
        let rule = &plan.sources[source];
        let length = entry.content.events().map_or(0, Events::len);
        self.tally.note_entry(source, entry.first_offset, &events);
        if length > 0 || !matches!(entry.content, Content::Rows { .. } | Content::Notice(_)) {
            self.start_timing_partitions();
        }
        if let Some(mut reader) = EntryReader::new(source, rule, &self.fields[source], entry) {
            let is_aligned = plan.sources.iter().any(|any| any.watermark.max_drift.is_some());
            let at_once = if rule.time.uses_watermark() { 1 } else { EVENTS_AT_ONCE };
            for first in events.clone().step_by(at_once) {
                let some = first..events.end.min(first + at_once);
                self.read_events(&mut reader, some, is_aligned, ports)?;
            }
        }
        let at = self.cursors[source];
        if events.end < length {
            self.cursors[source].event = events.end as u32;
            return Ok(());
        }
        self.cursors[source] = Cursor { entry: at.entry + 1, event: 0 };
        match &entry.content {
            Content::Events(_) => {}
            Content::Notice(notice) => self.read_notice(source, notice, ports.sink),
            Content::Rows { course, .. } => self.follow(source, *course, ports.sink),
            Content::Heartbeat { partition: None, watermark } => {
                self.read_heartbeat(source, None, *watermark, ports.sink);
            }
            Content::Heartbeat { partition: Some(name), watermark } => {
                if !self.leave_unread(source, name, entry.stamp, at) {
                    self.read_heartbeat(source, Some(name), *watermark, ports.sink);
                }
            }
        }
        self.release_backlogs(ports).map(drop)
    }

    fn read_events(
        &mut self,
        reader: &mut EntryReader,
        events: Range<usize>,
        is_aligned: bool,
        ports: &mut Ports,
    ) -> Result<(), Failure> {
        let source = reader.source;
        self.follow_up_to(reader, events.start, ports.sink);
        if !is_aligned {
            self.load_events(reader, events.clone());
        }
        if reader.partitions.len() > 1
            && let Some(partitions) = self.watermarks[source].partitions_mut()
        {
            partitions.prefetch(events.clone().map(|event| reader.partition_name(event)));
        }
        let takes_runs = !is_aligned && !self.tally.is_rehearsal() && self.graph.takes_runs(source);
        let (mut event, mut next_run) = (events.start, events.start + 1);
        while event < events.end {
            if self.publisher.is_over_limit {
                return self.check_state_limit();
            }
            if takes_runs && event >= next_run {
                let end = self.read_run(reader, event..events.end, ports.sink);
                next_run = end + if end - event < SHORTEST_RUN { SHORTEST_RUN } else { 1 };
                event = end;
                continue;
            }
            if event > events.start {
                self.follow_up_to(reader, event, ports.sink);
            }
            if is_aligned {
                self.read_aligned(reader, event, ports)?;
            } else {
                self.read_event(reader, event, ports.sink);
            }
            event += 1;
        }
        Ok(())
    }

    fn read_aligned(
        &mut self,
        reader: &mut EntryReader,
        event: usize,
        ports: &mut Ports,
    ) -> Result<(), Failure> {
        let source = reader.source;
        let at = Cursor { event: event as u32, ..self.cursors[source] };
        self.cursors[source].event = at.event + 1;
        if !self.leave_unread(source, reader.partition_name(event), reader.entry.stamp, at) {
            self.load_events(reader, event..event + 1);
            self.read_event(reader, event, ports.sink);
            self.release_backlogs(ports)?;
        }
        Ok(())
    }

    /// Reads as many of these loaded events as the steps take at once, and gives the one after them.
    /// The event before them must have been read.
    fn read_run(
        &mut self,
        reader: &mut EntryReader,
        events: Range<usize>,
        sink: &mut dyn Sink,
    ) -> usize {
        let first = events.start;
        let count = reader.next_fault(first).map_or(events.end, |(faulty, _)| *faulty) - first;
        let (times, values) = reader.loaded_from(first);
        let strategy = &self.plan.sources[reader.source].watermark.strategy;
        let is_marked = match strategy {
            Strategy::Bounded { .. } => true,
            Strategy::Heartbeats | Strategy::ProcessingTime { .. } | Strategy::Never => false,
            Strategy::Adaptive { .. } | Strategy::Punctuated { .. } | Strategy::Carried => {
                return first;
            }
        };
        let highest = times[..count].iter().copied().max().filter(|_| is_marked);
        let Some(bound) = self.watermark_bound(reader, first - 1, highest) else { return first };
        let mut selected = std::mem::take(&mut self.selected);
        selected.clear();
        selected.extend(0..count);
        let mut run =
            Run { values, width: reader.width(), selected: &mut selected, end: count, bound };
        let (graph, mut context) = self.operators(sink, reader.entry.stamp.time);
        graph.push_run(reader.source, &mut run, &mut context);
        let (read, counted) = (run.end, selected.len());
        self.selected = selected;
        self.tally.note_times(&times[..read]);
        self.counts.read += read as u64;
        self.counts.counted += counted as u64;
        self.counts.filtered += (read - counted) as u64;
        // With one partition, only a new highest time changes anything.
        let is_mixed = reader.partitions.len() > 1;
        let mut highest = Timestamp::MIN;
        for event in first..first + read {
            let time = reader.loaded_from(event).0[0];
            if is_mixed || time > highest {
                highest = time;
                self.observe(reader, event, Some(time).filter(|_| is_marked), sink);
            }
        }
        first + read
    }

    /// What the watermark cannot pass while the entry's events go up to `highest`. The partition of
    /// an event that was read has just spoken, and so stays in the minimum unless it is behind.
    fn watermark_bound(
        &self,
        reader: &EntryReader,
        was_read: usize,
        highest: Option<Timestamp>,
    ) -> Option<Watermark> {
        let Some(partitions) = self.watermarks[reader.source].partitions() else {
            return Some(self.publisher.watermark);
        };
        let partition = partitions.get(reader.partitions[reader.events.partition(was_read)]?);
        let mut mark = partition.filter(|partition| !partition.is_behind)?.mark;
        mark.highest = mark.highest.max(highest);
        Some(mark.at(self.clock).max(self.publisher.watermark))
    }

    /// Takes over the watermark that the query being read had passed on before this row.
    #[inline]
    fn follow_up_to(&mut self, reader: &EntryReader, event: usize, sink: &mut dyn Sink) {
        if let Content::Rows { prior_watermarks, .. } = &reader.entry.content {
            let reached = prior_watermarks.get(event).copied().unwrap_or(Watermark::Unknown);
            self.follow(reader.source, Course { reached, rise: None }, sink);
        }
    }

    pub(super) fn load_events(&mut self, reader: &mut EntryReader, events: Range<usize>) {
        let scope = self.scope_of(reader.entry);
        reader.load(events, &scope, &mut self.highest_times[reader.source]);
    }

    fn scope_of(&self, entry: &Entry) -> Scope {
        Scope { watermark: self.publisher.watermark, now: entry.stamp.time, bad_is_null: false }
    }

    /// The event must be loaded.
    pub(super) fn read_event(
        &mut self,
        reader: &mut EntryReader,
        event: usize,
        sink: &mut dyn Sink,
    ) {
        self.counts.read += 1;
        let (times, values) = reader.loaded_from(event);
        let (time, row) = (times[0], &values[..reader.width()]);
        let completed = match reader.next_fault(event).filter(|(faulty, _)| *faulty == event) {
            None => Ok(()),
            Some((_, Fault::BadValue(bad))) => Err(bad.clone()),
            Some((_, Fault::Refused(time, refusal))) => {
                return self.reject(reader, event, *time, refusal.clone(), sink);
            }
        };
        let scope @ Scope { watermark, now: appended, .. } = self.scope_of(reader.entry);
        let mark = reader.mark(row, time, &scope);
        let moves_to = mark.as_ref().ok().copied().flatten();
        let (graph, mut context) = self.operators(sink, appended);
        let outcome = match completed.and(mark) {
            Ok(_) => graph.push(reader.source, row, &mut context),
            Err(bad) => Err(bad),
        };
        let is_late = matches!(outcome, Ok(Outcome::Late(_)));
        let (source, offset) = (reader.source, reader.entry.first_offset + event as u64);
        self.tally.note_event(Sighting { source, offset, time, appended, watermark, is_late });
        match outcome {
            Ok(Outcome::Counted) => self.counts.counted += 1,
            Ok(Outcome::Filtered) => self.counts.filtered += 1,
            Ok(Outcome::Duplicate) => self.counts.duplicates += 1,
            Ok(Outcome::Late(why)) => {
                self.reject(reader, event, Some(time), self.lateness(time, why), sink);
            }
            Err(bad) => {
                self.reject(reader, event, Some(time), reader.bad_value(&bad), sink);
            }
        }
        self.observe(reader, event, moves_to, sink);
    }

    /// Moves the watermark of the event's partition, and closes what that makes due.
    #[inline]
    fn observe(
        &mut self,
        reader: &mut EntryReader,
        event: usize,
        time: Option<Timestamp>,
        sink: &mut dyn Sink,
    ) {
        let source = &mut self.watermarks[reader.source];
        let Some(partitions) = source.partitions_mut() else { return };
        let local = reader.events.partition(event);
        let is_first_of_entry = reader.partitions[local].is_none();
        let id = *reader.partitions[local].get_or_insert_with(|| {
            partitions.find_or_add(&reader.events.partitions()[local], self.clock)
        });
        if partitions.observe(id, time, self.publisher.watermark, self.clock) || is_first_of_entry {
            source.after_event(self.clock);
            self.raise_watermark(sink);
        }
    }

    /// With no `partition`, it is for all of them.
    pub(super) fn read_heartbeat(
        &mut self,
        source: usize,
        partition: Option<&str>,
        time: Timestamp,
        sink: &mut dyn Sink,
    ) {
        let source = &mut self.watermarks[source];
        let Some(partitions) = source.partitions_mut() else { return };
        match partition.map(|name| partitions.find_or_add(name, self.clock)) {
            Some(id) => partitions.heartbeat(id, time, self.publisher.watermark, self.clock),
            None => partitions.heartbeat_to_all(time, self.publisher.watermark, self.clock),
        }
        source.after_heartbeat(self.clock);
        self.raise_watermark(sink);
    }

    fn follow(&mut self, source: usize, course: Course, sink: &mut dyn Sink) {
        self.watermarks[source].follow(course, self.clock);
        self.raise_watermark(sink);
    }

    /// A partition that never speaks is timed from the first batch that the query reads.
    fn start_timing_partitions(&mut self) {
        if !std::mem::replace(&mut self.has_read, true) {
            for partitions in
                self.watermarks.iter_mut().filter_map(|source| source.partitions_mut())
            {
                partitions.start(self.clock);
                partitions.settle(self.clock);
            }
        }
    }

    #[cold]
    fn lateness(&self, time: Timestamp, why: Lateness) -> Refusal {
        let (cause, remedy) = match why {
            Lateness::Closed => ("nothing that it belongs to was still open", "watermark.delay"),
            Lateness::MatchMayBeFreed => {
                ("rows that it could have joined had been freed", "watermark.delay")
            }
            Lateness::MayBeRepeat => ("a first copy of it may be forgotten", "dedupe_within"),
        };
        let behind = self.publisher.watermark.timestamp().unwrap_or(time) - time;
        let detail = format!(
            "{time} was {behind} behind the watermark, and {cause}; a longer {remedy} keeps such events"
        );
        (Reason::Late, detail)
    }

    #[cold]
    fn reject(
        &mut self,
        reader: &EntryReader,
        event: usize,
        event_time: Option<Timestamp>,
        (reason, detail): Refusal,
        sink: &mut dyn Sink,
    ) {
        self.counts.reject(reason);
        if !self.publisher.is_over_limit {
            sink.reject(&Reject {
                reason,
                detail: &detail,
                source: reader.source,
                offset: reader.offset(event),
                event: reader.events.json(event),
                event_time,
                watermark: self.publisher.watermark,
                processing_time: self.publisher.processing_time,
            });
        }
    }
}

//! Cuts the log into micro-batches as the trigger says, with each timer in its place among them.

use std::sync::Arc;

use super::agenda::Task;
use super::operator::Flow;
use super::watermark::{earliest, share_furthest};
use super::{
    Command, CommandKind, Content, Engine, Entry, Failure, Input, Ports, Progress, Sink, Stamp,
};
use crate::event::Events;
use crate::plan::{Schedule, Trigger};
use crate::time::{ClockTime, Duration, Watermark};

pub(super) struct MicroBatch {
    /// It takes the entries before this stamp, and the timers due by its time.
    closing: Stamp,
    /// The command that it serves.
    command: Option<CommandKind>,
    has_read: bool,
    events: u64,
    bytes: u64,
    is_full: bool,
    /// Whether a cap has left events of an entry, which for a request's later part may be all.
    is_cut: bool,
}

impl MicroBatch {
    fn new(closing: Stamp, command: Option<CommandKind>) -> Self {
        Self {
            closing,
            command,
            has_read: false,
            events: 0,
            bytes: 0,
            is_full: false,
            is_cut: false,
        }
    }

    /// Takes as many events from `first` on as the caps allow, and gives the index after the last.
    fn admit(&mut self, events: &Events, first: usize, trigger: Trigger) -> usize {
        let max_events = trigger.max_events.unwrap_or(u64::MAX);
        let room = usize::try_from(max_events.saturating_sub(self.events)).unwrap_or(usize::MAX);
        let mut end = events.len().min(first.saturating_add(room));
        if let Some(max_bytes) = trigger.max_bytes {
            let overflowing = (first..end).find(|&event| {
                self.bytes += events.json(event).len() as u64;
                self.bytes > max_bytes && (event > first || self.events > 0)
            });
            end = overflowing.unwrap_or(end);
            self.is_full |= self.bytes >= max_bytes;
        }
        self.events += end.saturating_sub(first) as u64;
        self.is_full |= self.events >= max_events;
        self.is_cut |= end < events.len();
        end
    }
}

/// The entry that comes next in the order of the log, with its source.
type Upcoming = Option<(usize, Arc<Entry>)>;

impl Engine {
    /// Does one bounded piece of work: at most one entry or timer, and only a part of a heavy one.
    ///
    /// `command` is the next after the [`Engine::commands_done`]. Every entry and command stamped up
    /// to `horizon` must be readable, and no later one may be stamped before its time. How often this
    /// is called, and with which horizons, changes no result.
    ///
    /// # Errors
    /// If the input cannot be read, or the state outgrows its limit.
    pub fn step(
        &mut self,
        input: &mut dyn Input,
        command: Option<Command>,
        horizon: Stamp,
        sink: &mut dyn Sink,
    ) -> Result<Progress, Failure> {
        if self.is_finished {
            return Ok(Progress::Finished);
        }
        if !std::mem::replace(&mut self.has_started, true) {
            // A watermark that follows the clock has a forecast before any input.
            self.end_batch(Stamp::of_timer(self.clock), false, sink);
        }
        let ports = &mut Ports { input, sink };
        let has_work = self.is_busy() || self.plan_work(ports, command, horizon)?;
        self.work(ports)?;
        self.check_state_limit()?;
        Ok(match (self.is_finished, has_work) {
            (true, _) => Progress::Finished,
            (false, true) => Progress::Working,
            (false, false) => Progress::CaughtUp,
        })
    }

    /// Puts the next entry, timer or command on the agenda. Tells whether there was one.
    fn plan_work(
        &mut self,
        ports: &mut Ports,
        command: Option<Command>,
        horizon: Stamp,
    ) -> Result<bool, Failure> {
        let command = command.filter(|next| next.stamp <= horizon);
        let closing = self.micro_batch.as_ref().map(|open| open.closing);
        let upcoming =
            self.upcoming(ports, |stamp| match closing.or(command.map(|it| it.stamp)) {
                Some(closing) => stamp < closing,
                None => stamp <= horizon,
            })?;
        if let Some(closing) = closing {
            self.continue_micro_batch(upcoming, closing);
            return Ok(true);
        }
        let now = command.map_or(horizon.time, |command| command.stamp.time);
        let has_work = match self.plan.trigger.schedule {
            Schedule::Continuous => self.take_request_or_timer(upcoming, now),
            Schedule::Interval(every) => self.begin_tick(upcoming, now, every),
            Schedule::AvailableNow => false,
        };
        Ok(has_work || self.begin_command(command))
    }

    fn upcoming(
        &self,
        ports: &mut Ports,
        is_due: impl Fn(Stamp) -> bool,
    ) -> Result<Upcoming, Failure> {
        let mut first: Upcoming = None;
        for (source, cursor) in self.cursors.iter().enumerate() {
            if let Some(entry) = ports.entry(source, *cursor)?
                && is_due(entry.stamp)
                && first.as_ref().is_none_or(|(_, other)| entry.stamp < other.stamp)
            {
                first = Some((source, entry));
            }
        }
        Ok(first)
    }

    /// Under a continuous trigger, each request and each timer stands alone.
    fn take_request_or_timer(&mut self, upcoming: Upcoming, now: ClockTime) -> bool {
        let until = upcoming.as_ref().map_or(now, |(_, entry)| entry.stamp.time);
        self.next_wake = self.next_timer();
        if let Some(due) = self.next_wake.filter(|&due| due <= until) {
            self.micro_batch = Some(MicroBatch::new(Stamp::of_timer(due), None));
            self.advance_clock(due);
        } else if let Some((source, entry)) = upcoming {
            self.micro_batch = Some(MicroBatch::new(entry.stamp, None));
            self.take_entry(source, entry);
        } else {
            self.shown_clock = self.shown_clock.max(now);
            return false;
        }
        self.agenda.push_back(Task::EndBatch { has_remainder: None });
        true
    }

    /// Opens a micro-batch for the first tick that has work, if that tick has come.
    fn begin_tick(&mut self, upcoming: Upcoming, now: ClockTime, every: Duration) -> bool {
        let appended = upcoming.map(|(_, entry)| entry.stamp.time);
        let first_work =
            earliest(appended.map(|time| time + Duration::MILLISECOND), self.next_timer());
        let tick = first_work.map(|time| ClockTime(time.0.ceil(every)));
        self.next_wake =
            tick.map(|tick| self.last_tick.map_or(tick, |last| tick.max(last + every)));
        let Some(tick) = self.next_wake.filter(|&tick| tick <= now) else {
            let last_tick = ClockTime(now.0.floor(every));
            if appended.is_none_or(|time| time >= last_tick) {
                self.shown_clock = self.shown_clock.max(last_tick);
            }
            return false;
        };
        self.last_tick = Some(tick);
        self.micro_batch = Some(MicroBatch::new(Stamp::of_timer(tick), None));
        true
    }

    fn begin_command(&mut self, command: Option<Command>) -> bool {
        let Some(Command { stamp, kind }) = command else { return false };
        if kind == CommandKind::Run && self.plan.trigger.schedule != Schedule::AvailableNow {
            self.commands_done += 1;
        } else {
            self.micro_batch = Some(MicroBatch::new(stamp, Some(kind)));
            // What waits for the next run is for the new plan to read.
            if kind == CommandKind::Replace && self.plan.trigger.schedule == Schedule::AvailableNow
            {
                self.agenda.push_back(Task::Publish { has_remainder: false });
            }
        }
        true
    }

    fn continue_micro_batch(&mut self, upcoming: Upcoming, closing: Stamp) {
        let until = upcoming.as_ref().map_or(closing.time, |(_, entry)| entry.stamp.time);
        let last = if upcoming.is_some() && self.is_full() {
            Task::EndBatch { has_remainder: Some(true) }
        } else if let Some(due) = self.next_timer().filter(|&due| due <= until) {
            self.advance_clock(due);
            Task::Nothing
        } else if let Some((source, entry)) = upcoming {
            self.take_entry(source, entry);
            Task::Nothing
        } else {
            self.advance_clock(closing.time);
            Task::EndBatch { has_remainder: Some(false) }
        };
        self.agenda.push_back(last);
    }

    fn take_entry(&mut self, source: usize, entry: Arc<Entry>) {
        self.advance_clock(entry.stamp.time);
        share_furthest(&mut self.watermarks);
        self.agenda.push_back(Task::Admit { source, entry });
    }

    pub(super) fn admit(&mut self, source: usize, entry: Arc<Entry>) {
        let first =
            self.cursors[source].event.saturating_sub(entry.content.piece().before) as usize;
        let mut events = first..first;
        if let Some(open) = &mut self.micro_batch {
            open.has_read = true;
            if let Some(all) = entry.content.events() {
                events.end = open.admit(all, first, self.plan.trigger);
            }
        }
        self.tally.note_entry(source, entry.first_offset, &events);
        let is_silent = match &entry.content {
            Content::Rows { results, .. } => results.is_empty(),
            Content::Notice(_) | Content::Kept { .. } => true,
            Content::Events(events) => events.is_backfill(),
            Content::Heartbeat { .. } => false,
        };
        if !is_silent {
            self.start_timing_partitions();
        }
        self.agenda.push_front(Task::Read { source, entry, events });
    }

    /// Recomputes the watermark, closes what is due, then gives the early rows.
    pub(super) fn end_micro_batch(&mut self, has_remainder: Option<bool>) {
        self.watermarks.iter_mut().for_each(|source| source.after_micro_batch(self.clock));
        self.raise_watermark();
        if self.can_release() {
            return self.agenda.push_front(Task::EndBatch { has_remainder });
        }
        let is_cut = || {
            self.micro_batch.as_ref().is_some_and(|open| open.is_cut)
                || self.is_full() && self.cursors.iter().any(|cursor| cursor.event > 0)
        };
        let has_remainder = has_remainder.unwrap_or_else(is_cut);
        if !self.tally.is_rehearsal() || self.plan.has_key_scope() {
            self.push_bare_round(self.watermark, true);
        }
        if !has_remainder && self.command() == Some(CommandKind::Drain) {
            self.raise_watermark_to(Watermark::End);
        }
        self.agenda.push_front(Task::Publish { has_remainder });
    }

    /// Does a step of any repair or replacement that is due, and tells whether the micro-batch must wait for more.
    pub(super) fn steer_before_publishing(&mut self, ports: &mut Ports) -> Result<bool, Failure> {
        let Some(open) = &self.micro_batch else { return Ok(false) };
        let (closing, command) = (open.closing, open.command);
        let flow = self.repair((closing, command), ports);
        if flow != Ok(Flow::Done) {
            self.agenda.push_front(Task::Publish { has_remainder: false });
        } else if command == Some(CommandKind::Replace) {
            return self.replace_before_publishing(closing, ports);
        }
        Ok(flow? == Flow::Paused)
    }

    pub(super) fn publish_batch(
        &mut self,
        has_remainder: bool,
        sink: &mut dyn Sink,
    ) -> Result<(), Failure> {
        self.check_state_limit()?;
        let Some(MicroBatch { closing, command, .. }) = self.micro_batch.take() else {
            return Ok(());
        };
        if let Some(command) = command.filter(|_| !has_remainder) {
            self.commands_done += 1;
            if command == CommandKind::Drain {
                (self.is_finished, self.next_wake) = (true, None);
            }
        }
        self.end_batch(closing, has_remainder, sink);
        self.tally.batches += 1;
        Ok(())
    }

    fn command(&self) -> Option<CommandKind> {
        self.micro_batch.as_ref()?.command
    }

    pub(super) fn is_full(&self) -> bool {
        self.micro_batch.as_ref().is_some_and(|open| open.is_full)
    }

    /// Whether a micro-batch has read something and not yet ended.
    pub(super) fn is_mid_batch(&self) -> bool {
        self.micro_batch.as_ref().is_some_and(|open| open.has_read)
    }

    /// Whether a drain has come to its first entry or to its own time. Not the timers before that,
    /// since which of those exist is the engine's own affair.
    pub(super) fn is_draining(&self) -> bool {
        self.micro_batch.as_ref().is_some_and(|open| {
            open.command == Some(CommandKind::Drain)
                && (open.has_read || self.clock >= open.closing.time)
        })
    }

    /// The time that results carry, where it is not that of their own batch or timer.
    pub(super) fn shown_time(&self) -> Option<ClockTime> {
        let is_ticking = matches!(self.plan.trigger.schedule, Schedule::Interval(_));
        self.micro_batch.as_ref().filter(|_| is_ticking).map(|open| open.closing.time)
    }
}

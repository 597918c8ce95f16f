//! Tells each stream's queries, by an entry of its log, when its producers could not be heard.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Append, Committer};
use crate::base::{Error, Role};
use crate::clock::time_of_day::{Gap, Leap};
use crate::control::Record;
use crate::engine::{Content, Notice};
use crate::stream::{OutageCause, Stream, frame};
use crate::time::ClockTime;

/// Each stream of a group keeps a file open until it is synced.
const STREAMS_AT_ONCE: usize = 256;

/// What the logs still lack of a gap. Until they have it all, stamps stay at its beginning.
pub(super) struct UnwrittenGap {
    leap: Option<Leap>,
    streams: Vec<Arc<Stream>>,
    /// Why the last try failed.
    error: Option<Error>,
}

impl Committer {
    /// Takes the time for the stamps that follow.
    pub(super) fn read_clock(&mut self) {
        let (now, gap) = self.runtime.timeline.take_gap();
        if let Some(gap) = gap {
            self.begin_gap(gap);
        }
        let Some(mut gap) = self.gap.take() else {
            self.now = self.now.max(now);
            return;
        };
        gap.error = self.write_gap(&mut gap, now).err();
        self.gap = gap.error.is_some().then_some(gap);
    }

    /// A stamp after a gap that a log lacks would let that stream's timers run through it.
    pub(super) fn check_gap(&self) -> Result<(), Error> {
        self.gap.as_ref().and_then(|gap| gap.error.clone()).map_or(Ok(()), Err)
    }

    fn begin_gap(&mut self, Gap { since, leap }: Gap) {
        let earlier = self.gap.take();
        if earlier.is_none() {
            self.now = self.now.max(since);
        }
        let mut streams = self.catalog.streams();
        streams.retain(|stream| {
            !stream.readers.is_empty() || stream.events().is_ok_and(|it| it.log.end().frame > 0)
        });
        if self.is_starting {
            self.await_sources(&streams);
        }
        let leap = leap.or(earlier.and_then(|earlier| earlier.leap));
        self.gap = Some(UnwrittenGap { leap, streams, error: None });
    }

    fn write_gap(&mut self, gap: &mut UnwrittenGap, now: ClockTime) -> Result<(), Error> {
        if let Some(leap) = gap.leap {
            self.commit_one(Record::Leap(leap))?;
            gap.leap = None;
        }
        self.write_outages(&mut gap.streams, now)?;
        self.now = self.now.max(now);
        // The next start then begins where this gap ended. Without the mark it only counts it twice.
        if self.control.definitions.last_id > 0 {
            drop(self.mark(now));
        }
        Ok(())
    }

    /// At the start: takes up the outages that the logs leave open.
    pub(super) fn resume_outages(&mut self) {
        let mut streams = self.catalog.streams();
        streams.retain(|stream| stream.is_logged_as_unheard());
        self.await_sources(&streams);
    }

    /// Keeps these streams in an outage until each of their sources has reached its other side.
    fn await_sources(&mut self, streams: &[Arc<Stream>]) {
        let by_name = BTreeMap::from_iter(streams.iter().map(|stream| (&stream.name, stream)));
        for connector in self.control.definitions.connectors.values() {
            if let Some(stream) = by_name.get(&connector.inside)
                && connector.role == Role::Source
            {
                stream.unheard.lock().insert(OutageCause::Source(connector.id));
            }
        }
        self.unheard.extend(streams.iter().map(|stream| (stream.id, Arc::clone(stream))));
    }

    pub(super) fn set_unheard(
        &mut self,
        stream: &Arc<Stream>,
        cause: OutageCause,
        is_unheard: bool,
    ) {
        if is_unheard {
            stream.unheard.lock().insert(cause);
        } else {
            stream.unheard.lock().remove(&cause);
        }
        self.unheard.insert(stream.id, Arc::clone(stream));
    }

    pub fn set_reachable(&mut self, stream: &Arc<Stream>, source: u64, is_reachable: bool) {
        self.set_unheard(stream, OutageCause::Source(source), !is_reachable);
        self.settle_outages();
    }

    /// Ends the outages whose causes are gone, and has the logs say what is so. Tells whether to look
    /// again though nothing happens.
    pub(super) fn settle_outages(&mut self) -> bool {
        if self.unheard.is_empty() || self.gap.is_some() {
            return self.gap.is_some();
        }
        let (catalog, sources) = (&self.catalog, &self.control.definitions.connectors);
        let mut is_disk_full = None;
        let mut outdated = Vec::new();
        self.unheard.retain(|_, stream| {
            let mut causes = stream.unheard.lock();
            causes.retain(|cause| match cause {
                OutageCause::Source(id) => sources.contains_key(id),
                OutageCause::FullDisk => {
                    *is_disk_full.get_or_insert_with(|| catalog.check_free_disk().is_err())
                }
            });
            let is_logged = stream.is_logged_as_unheard();
            if is_logged == causes.is_empty() {
                outdated.push(Arc::clone(stream));
            }
            stream.check_exists().is_ok() && (is_logged || !causes.is_empty())
        });
        self.write_outages(&mut outdated, self.now).is_err() || is_disk_full == Some(true)
    }

    /// Gives each stream an outage that ends at `until`, or has no end if its causes last. Leaves in
    /// `streams` those for which that may work later.
    fn write_outages(
        &mut self,
        streams: &mut Vec<Arc<Stream>>,
        until: ClockTime,
    ) -> Result<(), Error> {
        if streams.is_empty() {
            return Ok(());
        }
        self.check_control_log()?;
        let (mut outcome, mut left) = (Ok(()), Vec::new());
        for some in streams.chunks(STREAMS_AT_ONCE) {
            let (mut group, mut answers) = (Vec::new(), Vec::new());
            for stream in some {
                let until = stream.unheard.lock().is_empty().then_some(until);
                let (reply, answer) = oneshot::channel();
                group.push(Append::notice(stream, Notice::Outage { until }, reply)?);
                answers.push(answer);
            }
            self.store_group(group);
            for (stream, mut answer) in some.iter().zip(answers) {
                if let Ok(Err(error)) = answer.try_recv()
                    && error.may_pass()
                {
                    left.push(Arc::clone(stream));
                    outcome = Err(error);
                }
            }
        }
        *streams = left;
        outcome
    }
}

impl Append {
    pub fn notice(
        stream: &Arc<Stream>,
        notice: Notice,
        reply: super::Reply<super::Stored>,
    ) -> Result<Self, Error> {
        let (stream, content) = (Arc::clone(stream), Content::Notice(notice));
        let (payload, skipped) = (frame::encode(&content, "")?, String::new());
        Ok(Self {
            stream,
            content,
            payload,
            skipped,
            claim: None,
            source: None,
            upload: None,
            reply,
        })
    }
}

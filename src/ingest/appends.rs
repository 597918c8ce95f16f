//! Commits a group of requests to streams.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Committer, Reply};
use crate::base::Error;
use crate::engine::{Content, Entry, Stamp};
use crate::store::{NewFrame, Payload, Position};
use crate::stream::frame::{self, Meta};
use crate::stream::ledger::Receipt;
use crate::stream::progress::Pending;
use crate::stream::{Claim, OutageCause, Stream};
use crate::time::ClockTime;

/// A request that is checked, encoded and compressed, and lacks only its stamp.
pub struct Append {
    pub stream: Arc<Stream>,
    pub content: Content,
    /// It begins with `skipped` if the request has a key, and with the advance of a source.
    pub payload: Payload,
    pub skipped: String,
    pub claim: Option<Claim>,
    pub source: Option<Box<Pending>>,
    pub reply: Reply<Stored>,
}

pub struct Stored {
    pub time: ClockTime,
    pub first_offset: u64,
    pub skipped: String,
}

struct Stamped {
    append: Append,
    stamp: Stamp,
    meta: Vec<u8>,
}

/// The part of a group that goes to one stream.
struct StreamGroup {
    stream: Arc<Stream>,
    requests: Vec<Stamped>,
    /// The partitions that speak for the first time today, and how many of those are new.
    heard: BTreeSet<String>,
    new_partitions: usize,
}

impl Append {
    fn events(&self) -> u32 {
        match &self.content {
            Content::Events(events) => events.len() as u32,
            _ => 0,
        }
    }

    /// Frees its key first, so that a prompt retry does not find it taken.
    fn refuse(self, error: Error) {
        drop(self.claim);
        drop(self.reply.send(Err(error)));
    }
}

impl Committer {
    pub(super) fn commit_appends(&mut self, group: Vec<Append>) {
        if group.is_empty() {
            return;
        }
        self.read_clock();
        let checked = self.check_control_log().and_then(|()| self.check_gap());
        let Err(error) = checked.and_then(|()| self.catalog.check_free_disk()) else {
            return self.store_group(group);
        };
        for append in group {
            if matches!(error, Error::DiskFull) {
                self.set_unheard(&append.stream, OutageCause::FullDisk, true);
            }
            append.refuse(error.clone());
        }
    }

    pub(super) fn store_group(&mut self, group: Vec<Append>) {
        let by_stream = self.stamp_all(group);
        let appended: Vec<_> = by_stream.iter().map(StreamGroup::append).collect();
        let mut horizon = self.runtime.timeline.horizon();
        let (mut streams, mut replies) = (Vec::new(), Vec::new());
        for (part, appended) in by_stream.into_iter().zip(appended) {
            let synced = appended.and_then(|first| {
                let log = &part.stream.events()?.log;
                self.writes.time_sync(|| log.sync())?;
                Ok(first)
            });
            match synced {
                Ok(first) => {
                    horizon = part.requests.last().map_or(horizon, |last| horizon.max(last.stamp));
                    streams.push(Arc::clone(&part.stream));
                    self.publish(part, first, &mut replies);
                }
                Err(error) => self.fail(part, &error),
            }
        }
        self.runtime.timeline.advance(horizon);
        streams.iter().for_each(|stream| stream.readers.wake_chains());
        replies.into_iter().for_each(|(reply, stored)| drop(reply.send(Ok(stored))));
        self.runtime.cleaner.raise();
    }

    fn stamp_all(&mut self, group: Vec<Append>) -> Vec<StreamGroup> {
        let mut by_stream = BTreeMap::new();
        for append in group {
            let part = by_stream.entry(append.stream.id).or_insert_with(|| StreamGroup {
                stream: Arc::clone(&append.stream),
                requests: Vec::new(),
                heard: BTreeSet::new(),
                new_partitions: 0,
            });
            match part.admit(&append, self.runtime.limits.max_partitions, self.now) {
                Ok(meta) => {
                    let meta = meta.to_bytes();
                    part.requests.push(Stamped { append, stamp: self.stamp(), meta });
                }
                Err(error) => append.refuse(error),
            }
        }
        by_stream.into_values().filter(|part| !part.requests.is_empty()).collect()
    }

    /// Shows durable requests to the ledger and to queries.
    fn publish(
        &self,
        part: StreamGroup,
        first: Position,
        replies: &mut Vec<(Reply<Stored>, Stored)>,
    ) {
        let StreamGroup { stream, requests, heard, .. } = part;
        let end = first.frame + requests.len() as u64;
        let (mut entries, mut claims) = (Vec::with_capacity(requests.len()), Vec::new());
        let (mut first_offset, mut advances) = (first.item, Vec::new());
        for Stamped { append, stamp, .. } in requests {
            let accepted = append.events();
            let Append { content, skipped, claim, source, reply, .. } = append;
            advances.extend(source.and_then(|pending| pending.stored()));
            if let Some(claim) = claim {
                let (request, skipped) = (claim.request, skipped.as_str().into());
                let receipt =
                    Receipt { request, time: stamp.time, first_offset, accepted, skipped };
                claims.push((receipt, claim));
            }
            entries.push(Entry { stamp, first_offset, content });
            replies.push((reply, Stored { time: stamp.time, first_offset, skipped }));
            first_offset += u64::from(accepted);
        }
        if let Ok(ledger) = stream.ledger() {
            let mut memory = ledger.memory();
            heard.iter().for_each(|name| memory.partitions.add(name, self.now));
            entries.iter().for_each(|entry| memory.note_content(&entry.content));
            claims.iter().for_each(|(receipt, _)| memory.add_receipt(receipt.clone()));
            advances.into_iter().for_each(|advance| memory.sources.add(advance));
            memory.frames = end;
        }
        self.runtime.cache.add(stream.id, first.frame, entries.into_iter());
        stream.entries.store(end, Ordering::SeqCst);
    }

    fn fail(&mut self, part: StreamGroup, error: &Error) {
        let StreamGroup { stream, requests, .. } = part;
        tracing::error!(stream = stream.name, %error, "a write to a stream failed");
        if stream.events().is_ok_and(|events| events.log.is_in_doubt()) {
            let mut limit = stream.in_doubt_after.lock();
            if limit.is_none() {
                *limit = Some(self.runtime.timeline.horizon());
                self.in_doubt.push(Arc::clone(&stream));
            }
        }
        requests.into_iter().for_each(|request| request.append.refuse(error.clone()));
    }
}

impl StreamGroup {
    fn admit(
        &mut self,
        append: &Append,
        max_partitions: usize,
        now: ClockTime,
    ) -> Result<Meta, Error> {
        self.stream.check_exists()?;
        append.source.as_deref().map_or(Ok(()), Pending::check)?;
        let partitions = &mut self.stream.ledger()?.memory().partitions;
        let mut heard = partitions.hear(frame::partitions(&append.content), now);
        heard.retain(|name| !self.heard.contains(*name));
        let new = heard.iter().filter(|name| !partitions.has(name)).count();
        if new > 0 && partitions.count() + self.new_partitions + new > max_partitions {
            return Err(Error::too_many_partitions(max_partitions));
        }
        self.new_partitions += new;
        self.heard.extend(heard.iter().map(|name| (*name).clone()));
        Ok(Meta {
            is_heartbeat: matches!(append.content, Content::Heartbeat { .. }),
            adds_partitions: !heard.is_empty(),
            is_notice: matches!(append.content, Content::Notice(_)),
            request: append.claim.as_ref().map(|claim| claim.request),
            note_bytes: match (&append.claim, &append.source) {
                (Some(_), _) => append.skipped.len(),
                (None, source) => source.as_ref().map_or(0, |pending| pending.note_bytes),
            },
        })
    }

    fn append(&self) -> Result<Position, Error> {
        let events = self.stream.events()?;
        let frames: Vec<NewFrame<'_>> = self.requests.iter().map(Stamped::frame).collect();
        if let Some(first) = frames.first() {
            let bytes = frames.iter().map(|frame| frame.payload.stored_bytes()).sum();
            events.make_room(bytes, first.time)?;
        }
        Ok(events.log.append(&frames)?)
    }
}

impl Stamped {
    fn frame(&self) -> NewFrame<'_> {
        let Self { append, stamp, meta } = self;
        let (items, payload) = (append.events(), &append.payload);
        NewFrame { items, time: stamp.time, place: stamp.place.0, meta, payload }
    }
}

//! Commits a group of requests to streams.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::{Committer, Reply};
use crate::base::Error;
use crate::engine::{Content, Entry, Stamp};
use crate::store::{NewFrame, Payload, Position};
use crate::stream::cache::Cache;
use crate::stream::frame::{self, Meta};
use crate::stream::keys::Receipt;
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
    pub upload: Option<Box<Upload>>,
    pub reply: Reply<Stored>,
}

/// The events of a request that was read in pieces. They go before its own frame, under its stamp.
#[derive(Default)]
pub struct Upload {
    pub parts: Vec<Part>,
    /// In the order in which the parts first name them.
    pub partitions: Vec<String>,
    pub events: u32,
}

pub struct Part {
    pub payload: Payload,
    pub events: u32,
    /// Those of the upload's partitions that no part before it names.
    pub first_named: Range<usize>,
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
    of_parts: Vec<Vec<u8>>,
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

    fn parts(&self) -> &[Part] {
        self.upload.as_ref().map_or(&[], |upload| &upload.parts)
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
        let append = |part: &StreamGroup| {
            let begun = Instant::now();
            Ok::<_, Error>((part.append(&self.runtime.cache)?, begun.elapsed()))
        };
        let appended = Vec::from_iter(by_stream.iter().map(append));
        let mut horizon = self.runtime.timeline.horizon();
        let (mut streams, mut replies) = (Vec::new(), Vec::new());
        for (part, appended) in by_stream.into_iter().zip(appended) {
            let synced = appended.and_then(|(first, writing)| {
                let log = &part.stream.events()?.log;
                self.writes.time_sync(writing, || log.sync())?;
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
        // Answers go first, so that they get the core that is free.
        replies.into_iter().for_each(|(reply, stored)| drop(reply.send(Ok(stored))));
        streams.iter().for_each(|stream| stream.readers.wake_chains());
        self.runtime.cleaner.raise();
    }

    fn stamp_all(&mut self, group: Vec<Append>) -> Vec<StreamGroup> {
        let (mut by_stream, mut room) = (BTreeMap::new(), group.len());
        for append in group {
            let part = by_stream.entry(append.stream.id).or_insert_with(|| StreamGroup {
                stream: Arc::clone(&append.stream),
                // Most groups are for one stream.
                requests: Vec::with_capacity(std::mem::take(&mut room)),
                heard: BTreeSet::new(),
                new_partitions: 0,
            });
            match part.admit(&append, self.runtime.limits.max_partitions, self.now) {
                Ok((meta, of_parts)) => {
                    let meta = meta.to_bytes();
                    part.requests.push(Stamped { append, stamp: self.stamp(), meta, of_parts });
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
        let (mut first_cached, mut end) = (first.frame, first.frame);
        let (mut entries, mut claims) = (Vec::with_capacity(requests.len()), Vec::new());
        let (mut first_offset, mut advances, mut uncached) = (first.item, Vec::new(), Vec::new());
        for Stamped { append, stamp, .. } in requests {
            let in_parts = append.upload.as_ref().map_or(0, |upload| upload.events);
            let accepted = in_parts + append.events();
            end += append.parts().len() as u64 + 1;
            let Append { content, skipped, claim, source, upload, reply, .. } = append;
            advances.extend(source.and_then(|pending| pending.stored()));
            if let Some(claim) = claim {
                let (request, skipped) = (claim.request, skipped.as_str().into());
                let receipt =
                    Receipt { request, time: stamp.time, first_offset, accepted, skipped };
                claims.push((receipt, claim));
            }
            if upload.is_some() {
                // Queries read its parts from the log, and the cache holds entries only in a row.
                uncached.append(&mut entries);
                first_cached = end - 1;
            }
            entries.push(Entry {
                stamp,
                first_offset: first_offset + u64::from(in_parts),
                content,
            });
            replies.push((reply, Stored { time: stamp.time, first_offset, skipped }));
            first_offset += u64::from(accepted);
        }
        if let Ok(ledger) = stream.ledger() {
            let mut memory = ledger.memory();
            heard.iter().for_each(|name| memory.partitions.add(name, self.now));
            uncached.iter().chain(&entries).for_each(|entry| memory.note_content(&entry.content));
            ledger.keys.add(claims.iter().map(|(receipt, _)| receipt.clone()));
            advances.into_iter().for_each(|advance| memory.sources.add(advance));
            memory.frames = end;
        }
        self.runtime.cache.add(stream.id, first_cached, entries.into_iter());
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
    /// Gives the metadata of its own frame, and that of its parts.
    fn admit(
        &mut self,
        append: &Append,
        max_partitions: usize,
        now: ClockTime,
    ) -> Result<(Meta, Vec<Vec<u8>>), Error> {
        self.stream.check_exists()?;
        append.source.as_deref().map_or(Ok(()), Pending::check)?;
        let partitions = &mut self.stream.ledger()?.memory().partitions;
        let uploaded = append.upload.as_ref().map(|upload| upload.partitions.as_slice());
        let names = uploaded.unwrap_or(frame::partitions(&append.content));
        let mut heard = partitions.hear(names, now);
        heard.retain(|name| !self.heard.contains(*name));
        let new = heard.iter().filter(|name| !partitions.has(name)).count();
        if new > 0 && partitions.count() + self.new_partitions + new > max_partitions {
            return Err(Error::too_many_partitions(max_partitions));
        }
        self.new_partitions += new;
        self.heard.extend(heard.iter().map(|name| (*name).clone()));
        let of_parts = append.parts().iter().map(|part| {
            let mut named = names[part.first_named.clone()].iter();
            let adds_partitions = named.any(|name| self.heard.contains(name));
            Meta { adds_partitions, ..Meta::default() }.to_bytes()
        });
        let meta = Meta {
            is_heartbeat: matches!(append.content, Content::Heartbeat { .. }),
            adds_partitions: !heard.is_empty(),
            is_notice: matches!(append.content, Content::Notice(_)),
            request: append.claim.as_ref().map(|claim| claim.request),
            note_bytes: match (&append.claim, &append.source) {
                (Some(_), _) => append.skipped.len(),
                (None, source) => source.as_ref().map_or(0, |pending| pending.note_bytes),
            },
        };
        Ok((meta, of_parts.collect()))
    }

    fn append(&self, cache: &Cache) -> Result<Position, Error> {
        let events = self.stream.events()?;
        let mut frames = Vec::with_capacity(self.requests.len());
        self.requests.iter().for_each(|request| request.add_frames(&mut frames));
        if let Some(first) = frames.first() {
            let bytes = frames.iter().map(|frame| frame.payload.stored_bytes()).sum();
            events.make_room(bytes, first.time)?;
        }
        // Running queries take all but uploads from the cache.
        let is_cached = cache.first_unread(self.stream.id).is_some()
            && self.requests.iter().all(|request| request.append.upload.is_none());
        Ok(if is_cached {
            events.log.append_uncached(&frames)
        } else {
            events.log.append(&frames)
        }?)
    }
}

impl Stamped {
    fn add_frames<'a>(&'a self, frames: &mut Vec<NewFrame<'a>>) {
        let Self { append, stamp, meta, of_parts } = self;
        let (time, place) = (stamp.time, stamp.place.0);
        for (Part { payload, events, .. }, meta) in append.parts().iter().zip(of_parts) {
            frames.push(NewFrame { items: *events, time, place, meta, payload });
        }
        frames.push(NewFrame {
            items: append.events(),
            time,
            place,
            meta,
            payload: &append.payload,
        });
    }
}

//! A source's side of a [`Link`]: appending events together with the position after them. A sink that
//! writes to a stream has this side too.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tokio::sync::oneshot;

use super::Link;
use crate::base::{Error, Role};
use crate::catalog::connector::LocalEnd;
use crate::control::ConnectorRecord;
use crate::engine::{Content, Notice};
use crate::event::{Events, EventsBuilder};
use crate::ingest::{Append, Stored};
use crate::plan::spec::ChangeFormat;
use crate::plan::spec::StreamSettings;
use crate::stream::progress::{self, Advance, KEPT_REJECTS, Pending, Permit, SourceReject};
use crate::stream::{Stream, check_rules, frame};

/// A source reads on while this much of it waits for the disk, so small pieces share a sync.
const IN_FLIGHT_BYTES: usize = 4 << 20;
const IN_FLIGHT_PIECES: usize = 64;
/// For the texts of the records that are set aside from one piece.
const EXCERPTS_BYTES: usize = 16 << 20;

/// What becomes one frame of the stream. It may hold no events.
#[derive(Default)]
pub struct SourceBatch {
    pub events: Events,
    /// The keys of the position that change. `None` removes one.
    pub position: Vec<(String, Option<String>)>,
    pub unreadable: Vec<BadRecord>,
}

#[derive(Clone, Debug)]
pub struct BadRecord {
    /// Where a person finds it on the other side.
    pub place: String,
    pub detail: String,
    pub record: Option<String>,
}

impl BadRecord {
    /// As much as is worth copying of one of a piece's `count` bad records.
    pub fn excerpt(text: &str, count: usize) -> String {
        progress::excerpt(text, EXCERPTS_BYTES / count.max(1)).into_owned()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct AppendCounts {
    pub events: u64,
    pub rejected: u64,
}

/// After any error it stores nothing more, and the source must go on from a new one's position.
pub struct Appender {
    link: Link,
    stream: Arc<Stream>,
    permit: Arc<Permit>,
    in_flight: VecDeque<(usize, oneshot::Receiver<Result<Stored, Error>>)>,
    /// At least as many as the pieces in flight add to the stream.
    new_partitions: usize,
    tally: AppendCounts,
}

impl Link {
    /// Ends any earlier appender, and gives the stored position.
    pub fn appender(
        &self,
        record: &Arc<ConnectorRecord>,
    ) -> Result<(Appender, BTreeMap<String, String>), Error> {
        let stream = match (&record.table.target, &self.connector.inside) {
            (Some(target), _) => self.service.parts()?.catalog.stream(target)?,
            (None, LocalEnd::Stream(stream)) => Arc::clone(stream),
            (None, _) => return Err(Error::Internal("a query takes no events".to_owned())),
        };
        let (link, record) = (self.clone(), Arc::clone(record));
        // In the committer's order, so that every earlier append has been stored or refused.
        self.commit(move |_| {
            let permit = Arc::<Permit>::default();
            std::mem::replace(&mut *link.connector.permit.lock(), Arc::clone(&permit)).revoke();
            if link.is_deleted() || !Arc::ptr_eq(&link.record(), &record) {
                permit.revoke();
            }
            let position = stored_position(&stream, &record)?;
            let (in_flight, new_partitions, tally) = Default::default();
            Ok((Appender { link, stream, permit, in_flight, new_partitions, tally }, position))
        })
    }
}

fn stored_position(
    stream: &Stream,
    record: &ConnectorRecord,
) -> Result<BTreeMap<String, String>, Error> {
    let sources = &stream.ledger()?.memory().sources;
    if record.role == Role::Source && record.start < sources.lost_before {
        return Err(Error::Internal(
            "its position was lost with a damaged ledger: restore the data folder from a backup, \
             or delete the source and create it again, which reads everything anew"
                .to_owned(),
        ));
    }
    Ok(sources.by_id.get(&record.id).map(|progress| progress.position.clone()).unwrap_or_default())
}

impl Appender {
    pub fn partition_field(&self) -> Option<String> {
        self.stream.setup().record.settings.partition_field.clone()
    }

    pub fn settings(&self) -> StreamSettings {
        self.stream.setup().record.settings.clone()
    }

    pub fn text_columns(&self) -> Vec<String> {
        self.stream.setup().rules.text_columns()
    }

    /// `None` unless the stream is keyed.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka has tombstones"))]
    pub fn change_format(&self) -> Option<ChangeFormat> {
        let settings = &self.stream.setup().record.settings;
        settings
            .primary_key
            .as_ref()
            .map(|_| settings.change_format.unwrap_or(ChangeFormat::Upsert))
    }

    /// Returns before the piece is durable. Events that the stream's settings refuse are set aside,
    /// with the place that `place_of` gives for their index.
    pub fn append(
        &mut self,
        mut piece: SourceBatch,
        place_of: &dyn Fn(usize) -> String,
    ) -> Result<(), Error> {
        self.sift(&mut piece.events, &mut piece.unreadable, place_of)?;
        self.append_checked(piece)
    }

    /// The first event that the stream's settings refuse, and why.
    pub fn first_refusal(&mut self, events: &mut Events) -> Result<Option<(usize, String)>, Error> {
        Ok(self.refusals(events)?.pop_first())
    }

    /// For events that have no [refusal](Self::first_refusal).
    pub fn append_checked(&mut self, piece: SourceBatch) -> Result<(), Error> {
        let SourceBatch { events, position, mut unreadable } = piece;
        let rejected = unreadable.len() as u64;
        let time = self.link.now();
        let newest = unreadable.drain(unreadable.len().saturating_sub(KEPT_REJECTS)..);
        let rejects = newest.map(|BadRecord { place, detail, record }| SourceReject {
            time,
            place,
            detail,
            record,
        });
        let (source, mut rejects) = (self.link.record().id, Vec::from_iter(rejects));
        progress::shorten(rejects.iter_mut());
        let advance = Advance { source, position, events: events.len() as u64, rejected, rejects };
        self.tally.events += advance.events;
        self.tally.rejected += rejected;
        self.submit(events, advance)
    }

    /// Waits until all pieces are durable, and counts those since the last call.
    pub fn flush(&mut self) -> Result<AppendCounts, Error> {
        self.await_all()?;
        Ok(std::mem::take(&mut self.tally))
    }

    /// Adds to the `partitions` of the stream's settings those that they lack.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka has partitions"))]
    pub fn declare(&self, partitions: Vec<String>) -> Result<(), Error> {
        let setup = self.stream.setup();
        let listed: BTreeSet<_> = setup.record.settings.partitions.iter().flatten().collect();
        if partitions.iter().all(|name| listed.contains(name)) {
            return Ok(());
        }
        let stream = Arc::clone(&self.stream);
        self.link.commit(move |committer| committer.declare_partitions(&stream, partitions))
    }

    /// Has the queries that are running wait for these partitions, though they have no event yet.
    pub fn announce(&mut self, partitions: Vec<String>) -> Result<(), Error> {
        self.await_all()?;
        let (reply, answer) = oneshot::channel();
        let append = Append::notice(&self.stream, Notice::Partitions(partitions), reply)?;
        self.link.service.parts()?.writes.append(append);
        self.in_flight.push_back((0, answer));
        self.await_all()
    }

    fn submit(&mut self, events: Events, advance: Advance) -> Result<(), Error> {
        let note =
            serde_json::to_string(&advance).map_err(|error| Error::Internal(error.to_string()))?;
        let (advance, permit) = (Some(advance), Arc::clone(&self.permit));
        let source = Some(Box::new(Pending { advance, note_bytes: note.len(), permit }));
        let bytes = events.heap_bytes() + note.len();
        let content = Content::Events(events);
        let payload = frame::encode(&content, &note)?;
        while self.in_flight.len() >= IN_FLIGHT_PIECES
            || self.in_flight.iter().map(|(bytes, _)| bytes).sum::<usize>() >= IN_FLIGHT_BYTES
        {
            self.await_oldest()?;
        }
        let (reply, answer) = oneshot::channel();
        let (stream, skipped) = (Arc::clone(&self.stream), String::new());
        let append =
            Append { stream, content, payload, skipped, claim: None, source, upload: None, reply };
        self.link.service.parts()?.writes.append(append);
        self.in_flight.push_back((bytes, answer));
        Ok(())
    }

    fn await_oldest(&mut self) -> Result<(), Error> {
        let Some((_, answer)) = self.in_flight.pop_front() else { return Ok(()) };
        answer.blocking_recv().map_err(|_| Error::ShuttingDown)?.map(drop)
    }

    fn await_all(&mut self) -> Result<(), Error> {
        while !self.in_flight.is_empty() {
            self.await_oldest()?;
        }
        self.new_partitions = 0;
        Ok(())
    }

    /// Adds to `refused` the events of each new partition that the stream has no room for.
    fn refuse_surplus_partitions(
        &mut self,
        events: &Events,
        refused: &mut BTreeMap<usize, String>,
    ) -> Result<(), Error> {
        let (stream, names) = (Arc::clone(&self.stream), events.partitions());
        let ledger = stream.ledger()?;
        let limit = self.link.service.parts()?.runtime.limits.max_partitions;
        let new = ledger.memory().partitions.count_new(names);
        if new == 0 || ledger.memory().partitions.count() + self.new_partitions + new <= limit {
            self.new_partitions += new;
            return Ok(());
        }
        self.await_all()?;
        self.new_partitions = new;
        let is_refused = |index| refused.contains_key(&index);
        let surplus = ledger.memory().partitions.surplus(events, limit, is_refused);
        let detail = Error::too_many_partitions(limit).to_string();
        refused.extend(surplus.into_iter().map(|index| (index, detail.clone())));
        Ok(())
    }

    /// By the index of the event.
    fn refusals(&mut self, events: &mut Events) -> Result<BTreeMap<usize, String>, Error> {
        let mut refused = BTreeMap::new();
        check_rules(events, &self.stream.setup().rules, self.link.now(), |index, error| {
            refused.entry(index).or_insert_with(|| match error {
                Error::ColumnType { objection, .. } => objection,
                other => other.to_string().replacen(&format!("record {}", index + 1), "it", 1),
            });
            Ok(())
        })?;
        self.refuse_surplus_partitions(events, &mut refused)?;
        Ok(refused)
    }

    fn sift(
        &mut self,
        events: &mut Events,
        unreadable: &mut Vec<BadRecord>,
        place_of: &dyn Fn(usize) -> String,
    ) -> Result<(), Error> {
        let mut refused = self.refusals(events)?;
        if refused.is_empty() {
            return Ok(());
        }
        let mut kept = EventsBuilder::new();
        for index in 0..events.len() {
            let json = events.json(index);
            if let Some(detail) = refused.remove(&index) {
                let (place, record) = (place_of(index), Some(json.to_owned()));
                unreadable.push(BadRecord { place, detail, record });
                continue;
            }
            kept.push_copy(events, index)
                .map_err(|problem| Error::Internal(problem.to_string()))?;
        }
        *events = kept.finish();
        Ok(())
    }
}

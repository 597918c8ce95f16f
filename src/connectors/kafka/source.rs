//! The Kafka source. It reads all partitions itself and keeps their offsets in the stream's log.
//!
//! librdkafka follows a leader that moves, but waits in silence for one that is gone. So the source
//! surveys the topic now and then, which shows such an outage.
//!
//! No message is appended until the brokers have told the topic's id and partitions at a time when
//! that message was already in it. So it is of the right topic, and it cannot take the watermark
//! past what a partition that the stream has not heard of may hold.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{self, Listener, describe};
use super::partitions::{CHOICE, Partition, Partitions};
use super::records::Records;
use super::settings::Target;
use super::survey::{self, Shape, Surveyor};
use crate::connectors::driver::{Attempt, AttemptError};
use crate::connectors::source::{OpenSource, Outcome, Source};
use crate::connectors::{Environment, settings};
use crate::plan::{Faults, Options};
use crate::service::Appender;
use crate::wire::{SourceSettings, StartKind};

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// Messages that trickle in are gathered for this long, and share one question to the brokers.
const CONFIRMATION_INTERVAL: Duration = Duration::from_millis(25);
/// The longest wait for a message.
const PATROL: Duration = Duration::from_millis(200);
/// A read through a backlog reports after this long, unless a `trigger_interval` would idle it then.
const LONGEST_READ: Duration = Duration::from_secs(1);

const PROPERTIES: [(&str, &str); 11] = [
    // librdkafka assigns nothing without a group's name. The group is never joined or written to.
    ("group.id", "tidegate"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("allow.auto.create.topics", "false"),
    ("enable.partition.eof", "true"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "10"),
    ("check.crcs", "true"),
    // A partition that is ready again waits for the fetch of the others.
    ("fetch.wait.max.ms", "100"),
];

struct KafkaSource {
    consumer: BaseConsumer<Listener>,
    topic: String,
    surveyor: Surveyor,
    longest_read: Duration,
    partitions: Partitions,
    /// How many of them the consumer has been told to read.
    assigned: usize,
    /// As the last survey found it.
    shape: Shape,
    next_survey: Instant,
    next_confirmation: Instant,
    /// Whether a message at hand may be newer than the brokers' last word on the shape.
    is_unconfirmed: bool,
    records: Records,
    /// Of this read.
    messages: u64,
    bytes: u64,
}

pub fn configure(
    settings: &SourceSettings,
    _: &Environment,
    options: &mut Options<'_>,
) -> Option<OpenSource> {
    let SourceSettings { brokers, topic, security, start, trigger_interval, .. } = settings;
    let Target { topic, mut config } = Target::check(brokers, topic, security, options)?;
    for (property, value) in PROPERTIES {
        config.set(property, value);
    }
    // A fault in it has been reported with the settings of all sources.
    let interval =
        settings::wait(&mut Options::new("", &mut Faults::default()), "", trigger_interval);
    let starts_at_end = *start == Some(StartKind::Latest);
    Some(Box::new(move |attempt, position| {
        Ok(Box::new(KafkaSource {
            partitions: Partitions::restore(&topic, &position, starts_at_end)?,
            consumer: client::create(&config)?,
            surveyor: Surveyor::new(&config, &topic)?,
            topic,
            longest_read: interval.unwrap_or_default().max(LONGEST_READ),
            assigned: 0,
            shape: Shape::default(),
            next_survey: Instant::now(),
            next_confirmation: Instant::now(),
            is_unconfirmed: false,
            records: Records::new(attempt.environment.limits),
            messages: 0,
            bytes: 0,
        }))
    }))
}

impl Source for KafkaSource {
    fn read(
        &mut self,
        attempt: &Attempt<'_>,
        stream: &mut Appender,
    ) -> Result<Outcome, AttemptError> {
        self.append(attempt, stream)?;
        let (began, offsets) = (Instant::now(), self.partitions.offsets());
        (self.messages, self.bytes) = (0, 0);
        loop {
            while !self.records.is_full() && self.poll(attempt, self.time_to_gather())? {}
            let is_dry = !self.records.is_full();
            self.append(attempt, stream)?;
            if is_dry && self.is_read_complete(attempt)?
                || began.elapsed() >= self.longest_read
                || attempt.is_over()
            {
                break;
            }
        }
        self.append(attempt, stream)?;
        if self.messages == 0 {
            let is_caught_up = self.partitions.are_drained();
            return Ok(Outcome::Nothing { is_caught_up, look_again_in: Duration::ZERO });
        }
        let (start, end) = self.partitions.moves_since(&offsets);
        Ok(Outcome::Read { start, end, files: 0, bytes: self.bytes })
    }

    fn lag(&self) -> Option<u64> {
        (self.assigned > 0).then(|| self.partitions.lag())
    }
}

impl KafkaSource {
    fn time_to_gather(&self) -> Duration {
        let left = self.next_confirmation.saturating_duration_since(Instant::now());
        if self.is_unconfirmed { left } else { Duration::ZERO }
    }

    fn append(&mut self, attempt: &Attempt<'_>, stream: &mut Appender) -> Result<(), AttemptError> {
        let is_unconfirmed = std::mem::take(&mut self.is_unconfirmed);
        if Instant::now() >= self.next_survey
            || is_unconfirmed && !self.surveyor.confirms(&self.shape)
        {
            self.survey(attempt, stream)?;
        }
        if is_unconfirmed {
            self.next_confirmation = Instant::now() + CONFIRMATION_INTERVAL;
        }
        self.records.append(&mut self.partitions, stream)
    }

    /// Asked when no message is at hand. It waits for one unless there is enough to report.
    fn is_read_complete(&mut self, attempt: &Attempt<'_>) -> Result<bool, AttemptError> {
        if self.messages > 0 && self.partitions.have_reached_ends() {
            return Ok(true);
        }
        // The last offsets before an end may hold no message, such as a transaction's marker.
        Ok(!self.poll(attempt, PATROL)? && self.partitions.are_drained())
    }

    /// Whether anything came.
    fn poll(&mut self, attempt: &Attempt<'_>, wait: Duration) -> Result<bool, AttemptError> {
        let error = match self.consumer.poll(wait) {
            None => return Ok(false),
            Some(Err(error)) => error,
            Some(Ok(message)) => {
                let partition = self.partitions.get(message.partition());
                // After a change of leader, librdkafka may fetch again what it has given before.
                if let Some(partition) = partition.filter(|it| message.offset() >= it.next) {
                    partition.next = message.offset().saturating_add(1);
                    partition.is_drained = false;
                    self.is_unconfirmed |= message.offset() >= partition.end;
                    self.bytes += self.records.add(&message, &partition.name) as u64;
                    self.messages += 1;
                }
                return Ok(true);
            }
        };
        self.judge(attempt, &error).map(|()| true)
    }

    fn judge(&mut self, attempt: &Attempt<'_>, error: &KafkaError) -> Result<(), AttemptError> {
        if let KafkaError::PartitionEOF(number) = error {
            self.partitions.get(*number).into_iter().for_each(|it| it.is_drained = true);
            return Ok(());
        }
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => self.next_survey = Instant::now(),
            // One broker of several may not matter, which the next survey shows. The group never does.
            Some(
                Code::BrokerTransportFailure
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::GroupAuthorizationFailed,
            ) => {}
            Some(Code::LogTruncation) => {
                let cause = format!("a new leader has cut topic `{}`. {CHOICE}", self.topic);
                return Err(AttemptError::Stop(cause));
            }
            Some(Code::AutoOffsetReset) => {
                let (ends, shape) = self.surveyor.survey(attempt)?;
                self.partitions.check_topic(shape.id.as_deref())?;
                let cut = self.partitions.all.iter().zip(ends).find(|(it, end)| it.next > *end);
                return Err(match cut {
                    Some((Partition { name, next, .. }, end)) => AttemptError::Stop(format!(
                        "{name} ends at offset {end}, but was read up to {next}. {CHOICE}"
                    )),
                    // It was overtaken by retention. Opened anew, it notes the gap and goes on.
                    None => self.trouble("has moved on"),
                });
            }
            _ => return Err(self.trouble("cannot be read")),
        }
        Ok(())
    }

    fn trouble(&self, what: &str) -> AttemptError {
        self.consumer.context().trouble(&format!("topic `{}` {what}", self.topic))
    }

    fn survey(&mut self, attempt: &Attempt<'_>, stream: &mut Appender) -> Result<(), AttemptError> {
        let (ends, shape) = self.surveyor.survey(attempt)?;
        self.partitions.check_topic(shape.id.as_deref())?;
        let (known, count) = (self.partitions.all.len(), ends.len());
        if count < known {
            let topic = &self.topic;
            // Not a stop, since one broker's knowledge of new partitions can lag.
            return Err(AttemptError::retry(format!(
                "topic `{topic}` had {known} partitions and has {count}. If it stays so, pause \
                 the source. {CHOICE}"
            )));
        }
        let names = |first| (first..count).map(|number| self.partitions.name(number)).collect();
        // Each time, since a `PUT` of the stream may have dropped them.
        stream.declare(names(0))?;
        // Before the position has them, so that a crash in between announces them again.
        if count > known {
            stream.announce(names(known))?;
        }
        self.partitions.all.iter_mut().zip(&ends).for_each(|(it, end)| it.end = *end);
        self.pass_markers();
        if self.assigned < count {
            self.assign_rest(attempt, &ends)?;
        }
        (self.shape, self.next_survey) = (shape, Instant::now() + SURVEY_INTERVAL);
        Ok(())
    }

    /// Moves past transactions' markers and aborted messages, which the consumer has skipped, so
    /// that their removal is not later taken for a loss.
    fn pass_markers(&mut self) {
        for reached in self.consumer.position().iter().flat_map(TopicPartitionList::elements) {
            let partition = self.partitions.get(reached.partition());
            if let (Some(partition), Offset::Offset(offset)) = (partition, reached.offset()) {
                partition.next = partition.next.max(offset);
            }
        }
    }

    fn assign_rest(&mut self, attempt: &Attempt<'_>, ends: &[i64]) -> Result<(), AttemptError> {
        let first = self.assigned;
        let numbers = first as i32..ends.len() as i32;
        let starts = self.surveyor.offsets_at(attempt, numbers.clone(), Offset::Beginning)?;
        let held: Vec<_> = starts.iter().zip(&ends[first..]).map(|(from, to)| *from..*to).collect();
        let gaps = self.partitions.settle(first, &held);
        self.records.unreadable.extend(gaps);
        let next = |number| Offset::Offset(self.partitions.all[number as usize].next);
        survey::list(&self.topic, numbers, next)
            .and_then(|list| self.consumer.incremental_assign(&list))
            .map_err(|error| AttemptError::retry(describe(&error)))?;
        self.assigned = ends.len();
        Ok(())
    }
}

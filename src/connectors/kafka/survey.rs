//! Asks the brokers what a source's topic is like now.

use std::ops::Range;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::client::{self, FIRST_TIMEOUT, Inquiry, Listener};
use crate::connectors::driver::{Attempt, AttemptError};
use crate::unchecked::topic::describe_topic;

/// It has a client of its own, since a question waits behind a fetch on the same connection.
pub struct Surveyor {
    client: BaseConsumer<Listener>,
    topic: String,
    /// One that has just answered.
    broker: i32,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Shape {
    /// As Kafka's tools print it. Old brokers have none.
    pub id: Option<String>,
    pub partitions: usize,
}

impl Surveyor {
    pub fn new(config: &ClientConfig, topic: &str) -> Result<Self, AttemptError> {
        Ok(Self { client: client::create(config)?, topic: topic.to_owned(), broker: 0 })
    }

    /// Where each partition ends, and the topic's shape after that.
    pub fn survey(&mut self, attempt: &Attempt<'_>) -> Result<(Vec<i64>, Shape), AttemptError> {
        while self.client.poll(Duration::ZERO).is_some() {}
        let leaders = self.inquire(attempt, |inquiry| inquiry.leaders())?;
        self.broker = leaders.first().copied().unwrap_or_default();
        let ends = self.offsets_at(attempt, 0..leaders.len() as i32, Offset::End)?;
        let shape = self.inquire(attempt, |inquiry| inquiry.ask(|timeout| self.shape(timeout)))?;
        if shape.partitions != ends.len() {
            let topic = &self.topic;
            return Err(AttemptError::retry(format!(
                "the partitions of topic `{topic}` are changing"
            )));
        }
        Ok((ends, shape))
    }

    /// One short question. `false` also if it gets no answer.
    pub fn confirms(&self, shape: &Shape) -> bool {
        self.shape(FIRST_TIMEOUT).is_ok_and(|found| found == *shape)
    }

    fn shape(&self, timeout: Duration) -> KafkaResult<Shape> {
        let found = describe_topic(self.client.client(), self.broker, &self.topic, timeout)?;
        let id = (found.id != 0).then(|| URL_SAFE_NO_PAD.encode(found.id.to_be_bytes()));
        Ok(Shape { id, partitions: found.partitions })
    }

    /// Asks the leaders where these partitions begin, or where their committed messages end.
    pub fn offsets_at(
        &self,
        attempt: &Attempt<'_>,
        numbers: Range<i32>,
        edge: Offset,
    ) -> Result<Vec<i64>, AttemptError> {
        let question = |timeout: Duration| -> KafkaResult<Vec<i64>> {
            let list = list(&self.topic, numbers.clone(), |_| edge)?;
            let answers = self.client.offsets_for_times(list, timeout)?;
            let offset_of = |number| {
                let unknown = || KafkaError::OffsetFetch(Code::OffsetNotAvailable);
                let answer = answers.find_partition(&self.topic, number).ok_or_else(unknown)?;
                answer.error()?;
                answer.offset().to_raw().filter(|offset| *offset >= 0).ok_or_else(unknown)
            };
            numbers.clone().map(offset_of).collect()
        };
        self.inquire(attempt, |inquiry| inquiry.ask(question))
    }

    fn inquire<T>(&self, attempt: &Attempt<'_>, put: impl FnOnce(&Inquiry<'_>) -> T) -> T {
        let listen = || {
            // Giving up takes many seconds, which may be more than a query's `idle_timeout`.
            attempt.note_outage();
            while self.client.poll(Duration::from_millis(10)).is_some() {}
        };
        let (client, topic) = (self.client.client(), self.topic.as_str());
        put(&Inquiry { attempt, client, topic, listen: &listen })
    }
}

pub fn list(
    topic: &str,
    numbers: Range<i32>,
    offset_of: impl Fn(i32) -> Offset,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for number in numbers {
        list.add_partition_offset(topic, number, offset_of(number))?;
    }
    Ok(list)
}

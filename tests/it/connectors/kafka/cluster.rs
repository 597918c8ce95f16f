//! A mock cluster with one topic, and plain clients that write to it and read from it.

use std::ops::{Deref, Range};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::RDKafkaApiKey;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::support::PATIENCE;

pub const TOPIC: &str = "t";
/// To `broker_down` and `broker_up`.
pub const ALL_BROKERS: i32 = -1;

type Mock = MockCluster<'static, DefaultProducerContext>;
pub type Record<'a> = BaseRecord<'a, [u8], [u8]>;

pub struct Cluster {
    mock: Mock,
    partitions: i32,
}

impl Cluster {
    /// Partition `n` is led by broker `n + 1`.
    pub fn start(partitions: i32) -> Self {
        let mock = MockCluster::new(partitions).unwrap();
        mock.create_topic(TOPIC, partitions, partitions).unwrap();
        (0..partitions).for_each(|n| mock.partition_leader(TOPIC, n, Some(n + 1)).unwrap());
        Self { mock, partitions }
    }

    /// For a gate. It speaks the versions of fetching and producing that name a topic in plain form.
    pub fn with_one_broker(partitions: i32) -> Self {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic(TOPIC, partitions, 1).unwrap();
        mock.apiversion(RDKafkaApiKey::Fetch, Some(0), Some(11)).unwrap();
        mock.apiversion(RDKafkaApiKey::Produce, Some(0), Some(7)).unwrap();
        Self { mock, partitions }
    }

    fn brokers(&self) -> Vec<String> {
        self.bootstrap_servers().split(',').map(str::to_owned).collect()
    }

    pub fn source(&self) -> Value {
        json!({"type": "kafka", "stream": "clicks", "brokers": self.brokers(), "topic": TOPIC})
    }

    pub fn sink(&self, from: &str) -> Value {
        json!({"type": "kafka", "from": from, "brokers": self.brokers(), "topic": TOPIC})
    }

    fn config(&self, properties: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.bootstrap_servers());
        config.extend(properties.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        config
    }

    pub fn producer(&self, properties: &[(&str, &str)]) -> BaseProducer {
        self.config(properties).set("enable.idempotence", "true").create().unwrap()
    }

    /// Writes `{"n": n}` for each number, to the partitions in turn.
    pub fn write(&self, numbers: Range<i32>) {
        self.write_with(&self.producer(&[]), numbers);
    }

    pub fn write_with(&self, producer: &BaseProducer, numbers: Range<i32>) {
        let values: Vec<_> = numbers.map(|n| (n, json!({"n": n}).to_string())).collect();
        send(producer, values.iter().map(|(n, value)| record(n % self.partitions, value)));
    }

    /// All that the topic holds, by partition and then by offset.
    pub fn messages(&self) -> Value {
        let properties = [
            ("group.id", "test"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
        ];
        let consumer: BaseConsumer = self.config(&properties).create().unwrap();
        let mut all = TopicPartitionList::new();
        all.add_partition_range(TOPIC, 0, self.partitions - 1);
        all.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&all).unwrap();
        let (mut messages, mut ended, began) = (Vec::new(), 0, Instant::now());
        while ended < self.partitions {
            assert!(began.elapsed() < PATIENCE, "the topic cannot be read");
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => messages.push(describe(&message)),
                Some(Err(KafkaError::PartitionEOF(_))) => ended += 1,
                _ => {}
            }
        }
        messages.sort_by_key(|message| message["partition"].as_i64());
        messages.into()
    }
}

impl Deref for Cluster {
    type Target = Mock;

    fn deref(&self) -> &Mock {
        &self.mock
    }
}

pub fn record(partition: i32, value: &(impl AsRef<[u8]> + ?Sized)) -> Record<'_> {
    Record::to(TOPIC).partition(partition).payload(value.as_ref())
}

pub fn send<'a>(producer: &BaseProducer, records: impl IntoIterator<Item = Record<'a>>) {
    for record in records {
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

fn describe(message: &BorrowedMessage<'_>) -> Value {
    let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
    json!({
        "partition": message.partition(),
        "key": message.key().map(String::from_utf8_lossy),
        "timestamp": message.timestamp().to_millis(),
        "headers": headers.map(|it| (it.key, it.value.map(String::from_utf8_lossy))).collect::<Value>(),
        "value": message.payload().map(|value| serde_json::from_slice::<Value>(value).unwrap()),
        "is_tombstone": message.payload().is_none(),
    })
}

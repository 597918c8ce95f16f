//! What the consumer and the producer share: hearing of errors, and asking the brokers.

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

use crate::connectors::driver::{Attempt, AttemptError};

pub const FIRST_TIMEOUT: Duration = Duration::from_millis(500);
/// A question cannot be called off. So it is put several times, with these multiples of patience.
const PATIENCE: [u32; 5] = [1, 2, 4, 8, 8];

/// Keeps what librdkafka reports while its client is polled.
#[derive(Default)]
pub struct Listener(pub Mutex<Heard>);

#[derive(Default)]
pub struct Heard {
    /// The last error in librdkafka's words, which name the broker and the cause.
    pub reason: Option<String>,
    /// No broker can be reached, or one does not let this client in.
    pub is_shut_out: bool,
    pub reports: Vec<Report>,
}

/// What became of a message.
pub struct Report {
    /// The number that it was sent with.
    pub index: usize,
    pub partition: i32,
    pub error: Option<KafkaError>,
}

impl Listener {
    pub fn trouble(&self, what: &str) -> AttemptError {
        match &self.0.lock().reason {
            Some(reason) => AttemptError::retry(format!("{what}: {reason}")),
            None => AttemptError::retry(what),
        }
    }
}

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        let mut heard = self.0.lock();
        match error.rdkafka_error_code() {
            Some(Code::PartitionEOF | Code::GroupAuthorizationFailed) => {}
            // Its text only counts the brokers. The error before it has the cause.
            Some(Code::AllBrokersDown) => heard.is_shut_out = true,
            code => {
                heard.is_shut_out |= code == Some(Code::Authentication);
                heard.reason = Some(reason.to_owned());
            }
        }
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let (message, error) = match result {
            Ok(message) => (message, None),
            Err((error, message)) => (message, Some(error.clone())),
        };
        self.0.lock().reports.push(Report { index, partition: message.partition(), error });
    }
}

pub fn create<T: FromClientConfigAndContext<Listener>>(
    config: &ClientConfig,
) -> Result<T, AttemptError> {
    config.create_with_context(Listener::default()).map_err(|error| {
        AttemptError::retry(format!("the Kafka client cannot be set up: {}", describe(&error)))
    })
}

pub fn describe(error: &KafkaError) -> String {
    match error {
        // Its own text quotes the value, which may be a secret.
        KafkaError::ClientConfig(_, _, property, _) => format!("it refuses its `{property}`"),
        _ => error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string()),
    }
}

/// Puts questions about one topic.
pub struct Inquiry<'a> {
    pub attempt: &'a Attempt<'a>,
    pub client: &'a Client<Listener>,
    pub topic: &'a str,
    /// Polls the client between tries, so that a hopeless case ends early and with its cause.
    pub listen: &'a dyn Fn(),
}

impl Inquiry<'_> {
    pub fn ask<T>(&self, question: impl Fn(Duration) -> KafkaResult<T>) -> Result<T, AttemptError> {
        let listener = self.client.context();
        let mut cause = String::new();
        for (earlier_tries, patience) in PATIENCE.into_iter().enumerate() {
            match question(FIRST_TIMEOUT * patience) {
                Ok(answer) => {
                    *listener.0.lock() = Heard::default();
                    return Ok(answer);
                }
                Err(error) => cause = describe(&error),
            }
            (self.listen)();
            // Not at once, since a host may have another address that has not been tried yet.
            if earlier_tries > 0 && listener.0.lock().is_shut_out || self.attempt.is_over() {
                return Err(listener.trouble("no connection to Kafka can be made"));
            }
        }
        let topic = self.topic;
        Err(listener.trouble(&format!("a broker of topic `{topic}` does not answer ({cause})")))
    }

    /// The broker that leads each partition.
    ///
    /// # Errors
    /// Also if one of them has no leader.
    pub fn leaders(&self) -> Result<Vec<i32>, AttemptError> {
        let name = self.topic;
        let metadata = self.ask(|timeout| self.client.fetch_metadata(Some(name), timeout))?;
        let missing = || AttemptError::retry(format!("topic `{name}` does not exist: create it"));
        let topic = metadata.topics().first().ok_or_else(missing)?;
        match topic.error().map(Code::from) {
            None if !topic.partitions().is_empty() => {}
            None | Some(Code::UnknownTopicOrPartition) => return Err(missing()),
            Some(code) => {
                return Err(AttemptError::retry(format!("topic `{name}` cannot be used: {code}")));
            }
        }
        match topic.partitions().iter().find(|partition| partition.leader() < 0) {
            Some(it) => {
                Err(AttemptError::retry(format!("partition {name}-{} has no leader", it.id())))
            }
            None => Ok(topic.partitions().iter().map(|partition| partition.leader()).collect()),
        }
    }
}

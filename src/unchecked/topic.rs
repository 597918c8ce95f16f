//! librdkafka's `DescribeTopics`. Nothing else gives a topic's id, and `rdkafka` does not wrap it.

use std::ffi::CString;
use std::ptr::null_mut;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings::*;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

pub struct TopicDescription {
    /// Zero if the broker is older than topic ids.
    pub id: u128,
    pub partitions: usize,
}

/// An object of librdkafka, with the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        (!pointer.is_null()).then(|| Self(pointer, free))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is not null, is ours alone, and came with this function.
        unsafe { (self.1)(self.0) }
    }
}

/// Asks the broker of that id, and blocks until it answers.
pub fn describe_topic(
    client: &Client<impl ClientContext>,
    broker: i32,
    topic: &str,
    timeout: Duration,
) -> KafkaResult<TopicDescription> {
    let ask = || -> Result<TopicDescription, Code> {
        let name = CString::new(topic).map_err(|_| Code::InvalidArgument)?;
        let millis = i32::try_from(timeout.as_millis()).map_err(|_| Code::InvalidArgument)?;
        let (client, kind) =
            (client.native_ptr(), rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        // SAFETY: the client outlives this block. The request copies the names and the options, and
        // keeps its own reference to the queue. A text of length 0 is never written to.
        let event = unsafe {
            let names = rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
            let names = Owned::new(names, rd_kafka_TopicCollection_destroy).ok_or(Code::Fail)?;
            let options = rd_kafka_AdminOptions_new(client, kind);
            let options = Owned::new(options, rd_kafka_AdminOptions_destroy).ok_or(Code::Fail)?;
            let queue = rd_kafka_queue_new(client);
            let queue = Owned::new(queue, rd_kafka_queue_destroy).ok_or(Code::Fail)?;
            check(rd_kafka_AdminOptions_set_request_timeout(options.0, millis, null_mut(), 0))?;
            check(rd_kafka_AdminOptions_set_broker(options.0, broker, null_mut(), 0))?;
            rd_kafka_DescribeTopics(client, names.0, options.0, queue.0);
            Owned::new(rd_kafka_queue_poll(queue.0, millis), rd_kafka_event_destroy)
        };
        read(&event.ok_or(Code::OperationTimedOut)?)
    };
    ask().map_err(KafkaError::MetadataFetch)
}

fn read(event: &Owned<rd_kafka_event_t>) -> Result<TopicDescription, Code> {
    // SAFETY: all that is read belongs to the event, and is checked for null where it can be.
    unsafe {
        check(rd_kafka_event_error(event.0))?;
        let result = rd_kafka_event_DescribeTopics_result(event.0).as_ref();
        let (mut count, mut partitions) = (0, 0);
        let all = rd_kafka_DescribeTopics_result_topics(result.ok_or(Code::Fail)?, &mut count);
        let topic = all.as_ref().filter(|_| count > 0).and_then(|first| first.as_ref());
        let topic = topic.ok_or(Code::UnknownTopicOrPartition)?;
        check(rd_kafka_error_code(rd_kafka_TopicDescription_error(topic)))?;
        rd_kafka_TopicDescription_partitions(topic, &mut partitions);
        let id = rd_kafka_TopicDescription_topic_id(topic);
        let halves =
            [rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id)];
        let [high, low] = halves.map(|half| u128::from(half.cast_unsigned()));
        Ok(TopicDescription { id: high << 64 | low, partitions })
    }
}

fn check(code: rd_kafka_resp_err_t) -> Result<(), Code> {
    match Code::from(code) {
        Code::NoError => Ok(()),
        code => Err(code),
    }
}

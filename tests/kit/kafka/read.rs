//! Reading topics and offsets.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{ptr, slice};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;
use rdkafka::{Message as _, Offset, TopicPartitionList, bindings};

use super::super::wait::poll;
use super::super::{PATIENCE, wait_for};
use super::{Kafka, REQUEST};

/// How long a reader waits for a transaction's markers before it takes the transaction to be open.
const MARKERS: Duration = Duration::from_secs(3);

/// A record that was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    /// `None` for a tombstone.
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Message {
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.value.as_deref().expect("a value, not a tombstone")).expect("a value in UTF-8")
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.text()).unwrap_or_else(|error| panic!("{:?} is not JSON: {error}", self.text()))
    }

    pub fn key_text(&self) -> Option<&str> {
        self.key.as_deref().map(|key| str::from_utf8(key).expect("a key in UTF-8"))
    }

    /// The last header of this name, as text; `None` if it is missing or null.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().rfind(|(found, _)| found == name.as_bytes())?;
        value.as_deref().map(|value| str::from_utf8(value).expect("a header in UTF-8"))
    }

    fn copy_of(message: &BorrowedMessage<'_>) -> Message {
        Message {
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis(),
            key: message.key().map(<[u8]>::to_vec),
            value: message.payload().map(<[u8]>::to_vec),
            headers: headers_of(message),
        }
    }
}

/// The safe interface panics on a name that is not UTF-8.
fn headers_of(message: &BorrowedMessage<'_>) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    let mut headers = Vec::new();
    let (mut list, mut name, mut value, mut size) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
    // SAFETY: every pointer comes from librdkafka and stays valid for as long as `message` does.
    unsafe {
        if bindings::rd_kafka_message_headers(message.ptr(), &mut list) == NO_ERROR {
            while bindings::rd_kafka_header_get_all(list, headers.len(), &mut name, &mut value, &mut size) == NO_ERROR {
                let bytes = (!value.is_null()).then(|| slice::from_raw_parts(value.cast::<u8>(), size).to_vec());
                headers.push((CStr::from_ptr(name).to_bytes().to_vec(), bytes));
            }
        }
    }
    headers
}

impl Kafka {
    /// All that a `read_committed` reader sees, by partition and then offset.
    ///
    /// That includes every transaction committed before the call. One left open costs a wait of some seconds.
    pub fn read(&self, topic: &str) -> Vec<Message> {
        let consumer = self.consumer("kit", "read_committed");
        // A commit returns before its markers are written, and until then its records stay hidden.
        let written = self.offsets(topic);
        poll(MARKERS, || {
            let stable = self.offsets_seen_by(&consumer, topic);
            stable.iter().zip(&written).all(|(stable, written)| stable.end >= written.end).then_some(())
        });
        self.read_to_end(&consumer, topic)
    }

    /// The values of [`Kafka::read`].
    pub fn read_json(&self, topic: &str) -> Vec<serde_json::Value> {
        self.read(topic).iter().map(Message::json).collect()
    }

    /// The values of [`Kafka::read`], as text.
    pub fn read_text(&self, topic: &str) -> Vec<String> {
        self.read(topic).iter().map(|message| message.text().to_owned()).collect()
    }

    /// [`Kafka::read`], as soon as the topic exists and it gives `count` records or more.
    #[track_caller]
    pub fn read_at_least(&self, topic: &str, count: usize) -> Vec<Message> {
        let mut messages = Vec::new();
        let enough = poll(PATIENCE, || {
            if !self.partitions(topic).is_empty() {
                messages = self.read(topic);
            }
            (messages.len() >= count).then_some(())
        });
        assert!(enough.is_some(), "waited {PATIENCE:?} for {count} records in {topic}, and it has {}", messages.len());
        messages
    }

    /// Everything in the log, aborted and open transactions included.
    pub fn read_uncommitted(&self, topic: &str) -> Vec<Message> {
        self.read_to_end(&self.consumer("kit", "read_uncommitted"), topic)
    }

    /// Each partition's first offset and high watermark. Transaction markers take offsets too.
    pub fn offsets(&self, topic: &str) -> Vec<Range<i64>> {
        let client = self.client_config().set("isolation.level", "read_uncommitted").create().expect("a consumer");
        self.offsets_seen_by(&client, topic)
    }

    /// A group's committed offset for each partition, without waiting for open transactions.
    pub fn committed(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let (consumer, partitions) = (self.consumer(group, "read_uncommitted"), self.whole(topic));
        wait_for(&format!("the offsets of {group}"), PATIENCE, || {
            let found = consumer.committed_offsets(partitions.clone(), REQUEST).ok()?;
            let offsets = found
                .elements()
                .into_iter()
                .map(|element| element.error().ok().map(|()| element.offset().to_raw().filter(|&offset| offset >= 0)));
            offsets.collect()
        })
    }

    /// Moves a stopped group, as an operator's tool would: one offset for each partition.
    pub fn move_group(&self, group: &str, topic: &str, offsets: &[i64]) {
        let mut list = TopicPartitionList::new();
        for (partition, &offset) in (0..).zip(offsets) {
            list.add_partition_offset(topic, partition, Offset::Offset(offset)).expect("an offset");
        }
        let consumer = self.consumer(group, "read_uncommitted");
        // The broker refuses until the sessions of the group's members have run out.
        wait_for(&format!("{group} to be empty"), PATIENCE, || {
            consumer.commit(&list, rdkafka::consumer::CommitMode::Sync).ok()
        });
    }

    fn consumer(&self, group: &str, isolation: &str) -> BaseConsumer {
        self.client_config()
            .set("group.id", group)
            .set("isolation.level", isolation)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "earliest")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "5")
            .create()
            .expect("a consumer")
    }

    fn whole(&self, topic: &str) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in self.partition_ids(topic) {
            list.add_partition_offset(topic, partition, Offset::Beginning).expect("an offset");
        }
        list
    }

    fn partition_ids(&self, topic: &str) -> Range<i32> {
        let count = self.partitions(topic).len();
        assert!(count > 0, "there is no topic {topic}");
        0..count as i32
    }

    fn offsets_seen_by(&self, consumer: &BaseConsumer, topic: &str) -> Vec<Range<i64>> {
        let offsets = |partition| {
            let fetch = || consumer.fetch_watermarks(topic, partition, REQUEST).ok();
            let (start, end) = wait_for(&format!("the offsets of {topic}"), PATIENCE, fetch);
            start..end
        };
        self.partition_ids(topic).map(offsets).collect()
    }

    fn read_to_end(&self, consumer: &BaseConsumer, topic: &str) -> Vec<Message> {
        let (partitions, mut messages) = (self.whole(topic), Vec::new());
        consumer.assign(&partitions).expect("assigning partitions");
        let mut unfinished: BTreeSet<_> = (0..partitions.count() as i32).collect();
        let (mut heard, mut last_error) = (Instant::now(), None);
        while !unfinished.is_empty() {
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    messages.push(Message::copy_of(&message));
                    heard = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(unfinished.remove(&partition)),
                // A broker that is down shows as an error, and the client carries on with the others.
                Some(Err(error)) => last_error = Some(error),
                None => assert!(heard.elapsed() < PATIENCE, "cannot read {topic} to its end: {last_error:?}"),
            }
        }
        messages.sort_by_key(|message| (message.partition, message.offset));
        messages
    }
}

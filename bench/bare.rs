//! The yardstick: a transactional rdkafka loop that parses nothing and keeps no state.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList, bindings};

use crate::job::Job;

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Loop {
    brokers: String,
    name: String,
    input: String,
    partitions: i32,
    output: String,
    commit_ms: u64,
    /// How many of every ten records to write
    tenths: i64,
}

/// How many of every ten records the loop writes in place of a job, if it stands in for that job.
pub fn tenths_written(job: Job) -> Option<i64> {
    match job {
        Job::Window => Some(0),
        Job::Filter => Some(5),
        Job::Dedup => Some(9),
        _ => None,
    }
}

pub fn is_written(offset: i64, tenths: i64) -> bool {
    offset % 10 < tenths
}

impl Loop {
    /// Runs until the process is killed.
    pub fn run(&self) -> KafkaResult<()> {
        let producer = self.producer()?;
        producer.init_transactions(TIMEOUT)?;
        let consumer = self.consumer()?;
        let group = consumer.group_metadata().expect("the consumer has a group");
        let interval = Duration::from_millis(self.commit_ms);
        let mut due = Instant::now() + interval;
        let mut open = false;
        loop {
            let now = Instant::now();
            if now >= due {
                if std::mem::take(&mut open) {
                    flush(&producer);
                    producer.send_offsets_to_transaction(&consumer.position()?, &group, TIMEOUT)?;
                    producer.commit_transaction(TIMEOUT)?;
                }
                // From the start of one commit to the next, unless that would leave little time for records.
                due = (now + interval).max(Instant::now() + interval / 2);
            } else if let Some(message) = consumer.poll(due - now).transpose()? {
                if !std::mem::replace(&mut open, true) {
                    producer.begin_transaction()?;
                }
                if is_written(message.offset(), self.tenths) {
                    self.forward(&producer, &message)?;
                }
            }
        }
    }

    fn forward(&self, producer: &BaseProducer, message: &BorrowedMessage<'_>) -> KafkaResult<()> {
        let mut record = BaseRecord::<[u8], [u8]>::to(&self.output);
        (record.key, record.payload) = (message.key(), message.payload());
        loop {
            match producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), returned)) => {
                    producer.poll(Duration::from_millis(1));
                    record = returned;
                }
                Err((error, _)) => return Err(error),
            }
        }
    }

    fn consumer(&self) -> KafkaResult<BaseConsumer> {
        let consumer: BaseConsumer = self
            .config()
            .set("group.id", &self.name)
            .set("auto.offset.reset", "earliest")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            // By default, a full prefetch queue stops fetching for a second.
            .set("fetch.queue.backoff.ms", "5")
            .set("queued.min.messages", "20000")
            .create()?;
        let mut partitions = TopicPartitionList::new();
        for partition in 0..self.partitions {
            partitions.add_partition_offset(&self.input, partition, Offset::Stored)?;
        }
        consumer.assign(&partitions)?;
        Ok(consumer)
    }

    fn producer(&self) -> KafkaResult<BaseProducer> {
        self.config()
            .set("transactional.id", &self.name)
            .set("compression.type", "lz4")
            .set("partitioner", "murmur2_random")
            .set("linger.ms", "20")
            .set("delivery.report.only.error", "true")
            .create()
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("retry.backoff.ms", "10")
            .set("socket.nagle.disable", "true");
        config
    }
}

/// The wrapper's own flush, which a commit calls, sleeps in steps of 100 ms and does not cut lingering short.
fn flush(producer: &BaseProducer) {
    while producer.in_flight_count() > 0 {
        // SAFETY: the handle lives as long as `producer`.
        unsafe { bindings::rd_kafka_flush(producer.client().native_ptr(), 1) };
        producer.poll(Duration::ZERO);
    }
}

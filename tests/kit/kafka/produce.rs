//! Writing records, in transactions or not.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};
use rdkafka::{ClientContext, bindings};

use super::super::{PATIENCE, unique, wait_until};
use super::Kafka;

/// A record to write. Text and `serde_json::Value` convert into one.
///
/// It goes to the partition that it names, else to the one that Java's producer picks for its key, else to 0.
#[derive(Clone, Debug, Default)]
pub struct Record {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    timestamp: Option<i64>,
    partition: Option<i32>,
}

impl Record {
    pub fn new(value: impl AsRef<[u8]>) -> Record {
        Record { value: Some(value.as_ref().to_vec()), ..Record::default() }
    }

    pub fn json(value: serde_json::Value) -> Record {
        Record::new(value.to_string())
    }

    pub fn tombstone(key: impl AsRef<[u8]>) -> Record {
        Record::default().key(key)
    }

    pub fn key(self, key: impl AsRef<[u8]>) -> Record {
        Record { key: Some(key.as_ref().to_vec()), ..self }
    }

    /// Adds a header. Its name may repeat, and need not be UTF-8.
    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Record {
        self.headers.push((name.as_ref().to_vec(), Some(value.as_ref().to_vec())));
        self
    }

    pub fn null_header(mut self, name: impl AsRef<[u8]>) -> Record {
        self.headers.push((name.as_ref().to_vec(), None));
        self
    }

    /// Sets the Kafka timestamp. Retention soon removes old ones unless the topic has `retention.ms=-1`.
    pub fn timestamp(self, epoch_ms: i64) -> Record {
        Record { timestamp: Some(epoch_ms), ..self }
    }

    pub fn partition(self, partition: i32) -> Record {
        Record { partition: Some(partition), ..self }
    }

    fn native_headers(&self) -> OwnedHeaders {
        let headers = OwnedHeaders::new();
        let list = std::ptr::from_ref(headers.as_borrowed()).cast_mut().cast();
        for (name, value) in &self.headers {
            let (data, length) = value.as_ref().map_or((std::ptr::null(), 0), |value| (value.as_ptr(), value.len()));
            // SAFETY: a `BorrowedHeaders` is the address of the native list, which `headers` alone owns, and the
            // call copies both slices. The safe interface takes only UTF-8 names.
            unsafe {
                bindings::rd_kafka_header_add(list, name.as_ptr().cast(), name.len() as _, data.cast(), length as _);
            }
        }
        headers
    }
}

impl From<&str> for Record {
    fn from(value: &str) -> Record {
        Record::new(value)
    }
}

impl From<String> for Record {
    fn from(value: String) -> Record {
        Record::new(value)
    }
}

impl From<serde_json::Value> for Record {
    fn from(value: serde_json::Value) -> Record {
        Record::json(value)
    }
}

/// Keeps the first failed delivery, which would otherwise pass unseen.
#[derive(Default)]
struct Deliveries(Mutex<Option<KafkaError>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.lock().unwrap().get_or_insert_with(|| error.clone());
        }
    }
}

/// An idempotent producer.
pub struct Producer(BaseProducer<Deliveries>);

impl Producer {
    /// Writes the records in order, and returns once the brokers have them all.
    pub fn send(&self, topic: &str, records: impl IntoIterator<Item = impl Into<Record>>) {
        for record in records {
            self.enqueue(topic, &record.into());
        }
        wait_until(&format!("records to reach {topic}"), PATIENCE, || {
            self.0.poll(Duration::ZERO);
            self.0.in_flight_count() == 0
        });
        if let Some(error) = self.0.context().0.lock().unwrap().take() {
            panic!("writing to {topic}: {error}");
        }
    }

    fn enqueue(&self, topic: &str, record: &Record) {
        let mut native = BaseRecord::<[u8], [u8]>::to(topic);
        native.key = record.key.as_deref();
        native.payload = record.value.as_deref();
        native.timestamp = record.timestamp;
        native.partition = record.partition.or(record.key.is_none().then_some(0));
        native.headers = (!record.headers.is_empty()).then(|| record.native_headers());
        while let Err((error, returned)) = self.0.send(native) {
            assert_eq!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull), "writing to {topic}: {error}");
            self.0.poll(Duration::ZERO);
            sleep(Duration::from_millis(2));
            native = returned;
        }
    }
}

/// An open transaction. Dropping it leaves it open, as a crash would, until `transaction.timeout.ms` (10 minutes).
pub struct Transaction(Producer);

impl Transaction {
    /// Returns once the records are in the log, where only uncommitted readers see them.
    pub fn send(&self, topic: &str, records: impl IntoIterator<Item = impl Into<Record>>) -> &Transaction {
        self.0.send(topic, records);
        self
    }

    pub fn commit(&self) {
        self.0.0.commit_transaction(PATIENCE).expect("committing");
    }

    pub fn abort(&self) {
        self.0.0.abort_transaction(PATIENCE).expect("aborting");
    }
}

impl Kafka {
    /// Writes the records in order, outside any transaction, and returns once the brokers have them all.
    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = impl Into<Record>>) {
        self.producer(&[]).send(topic, records);
    }

    /// A producer to keep, with librdkafka settings such as `("compression.type", "zstd")`.
    pub fn producer(&self, settings: &[(&str, &str)]) -> Producer {
        let mut config = self.client_config();
        config
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("delivery.report.only.error", "true")
            .set("message.max.bytes", "100000000");
        for &(name, value) in settings {
            config.set(name, value);
        }
        let producer: BaseProducer<_> = config.create_with_context(Deliveries::default()).expect("a producer");
        // With no broker known yet, an idempotent producer waits half a second before it asks for its id again.
        let _ = producer.client().fetch_cluster_id(super::REQUEST);
        Producer(producer)
    }

    /// Begins a transaction: `kafka.transaction().send(&topic, ["a"]).abort()`.
    pub fn transaction(&self) -> Transaction {
        let id = unique("kit");
        let producer = self.producer(&[("transactional.id", &id), ("transaction.timeout.ms", "600000")]);
        producer.0.init_transactions(PATIENCE).expect("starting a transactional producer");
        producer.0.begin_transaction().expect("beginning a transaction");
        Transaction(producer)
    }
}

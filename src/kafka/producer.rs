//! One producer, from its making until its first error. It is never used after one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::closing::CLOSING;
use super::native::{Code, Entry, Error, Generation, Outbox, Topic};
use super::settings::{self, Writing};
use crate::engine::batch::Message;
use crate::plan::Plan;
use crate::worker::Fault;

/// How long librdkafka waits if it begins a transaction while the broker is still writing the last one's markers.
const BACK_OFF: Duration = Duration::from_millis(20);

pub struct Producer {
    /// Dropped before the outbox, which has the client.
    topics: Vec<Topic>,
    outbox: Outbox,
    timeout: i64,
    /// When a transaction is open, the disconnects that there had been before it. `None` for a plain producer too.
    open: Option<u64>,
    transactional: bool,
    /// Where commits are too frequent to hide the back-off: when the last one's markers are likely to be written.
    settled: Option<Instant>,
}

impl Producer {
    /// A message names its topic by its index in `topics`.
    pub fn new(plan: &Plan, writing: Writing<'_>, topics: &[&str], batch_bytes: usize) -> Result<Self, Fault> {
        let client = settings::producer(plan, writing, batch_bytes)?;
        // State is packed already, and much of it is hashes.
        let is_state = |name: &str| plan.stages.iter().any(|stage| stage.state_topic == name);
        let topics = topics
            .iter()
            .map(|name| if is_state(name) { client.plain_topic(name) } else { client.topic(name) })
            .collect();
        let (timeout, transactional) = (plan.settings.transaction_timeout, !matches!(writing, Writing::Plain(_)));
        let settled = (plan.settings.commit_interval < 2 * BACK_OFF.as_millis() as i64).then(Instant::now);
        let producer = Self { topics, outbox: Outbox::new(client), timeout, open: None, transactional, settled };
        // With no connection yet, the search for the transaction's coordinator would be put off for half a second.
        match producer.outbox.client.metadata(2_000) {
            Ok(_) => Ok(producer),
            Err(error) => {
                let fault = settings::fault(&producer.outbox.client, "connecting to Kafka", &error, Fault::Retry);
                producer.discard();
                Err(fault)
            }
        }
    }

    /// A transactional producer that has fenced the last one of its id.
    pub fn start(plan: &Plan, writing: Writing<'_>, topics: &[&str]) -> Result<Self, Fault> {
        let mut producer = Self::new(plan, writing, topics, usize::MAX)?;
        match producer.init(10_000) {
            Ok(()) => Ok(producer),
            Err(fault) => {
                producer.discard();
                Err(fault)
            }
        }
    }

    /// Fences the last producer of this id. After a `Retry` the call may be made again; after an `Abort`, not.
    pub fn init(&mut self, wait: i64) -> Result<(), Fault> {
        self.outbox.init(wait).map_err(|error| match error.code {
            Code::InvalidTransactionTimeout => Fault::unfit(
                "the broker refuses runtime.transaction_timeout\n  \
                 fix: set it below the broker's transaction.max.timeout.ms",
            ),
            Code::UnsupportedFeature => Fault::unfit(format!("the cluster has no transactions: {error}")),
            _ => {
                let otherwise = if error.retriable { Fault::Retry } else { Fault::Abort };
                settings::fault(&self.outbox.client, "starting transactions", &error, otherwise)
            }
        })
    }

    #[inline]
    pub fn send(&mut self, topic: usize, message: &Message<'_>) -> Result<(), Fault> {
        if self.transactional && self.open.is_none() {
            self.begin()?;
        }
        let sent = match self.outbox.send(&self.topics[topic], message) {
            Err(error) if error.code == Code::QueueFull => {
                self.outbox.flush(self.timeout).and_then(|()| self.outbox.send(&self.topics[topic], message))
            }
            sent => sent,
        };
        sent.map_err(|error| self.fault("writing", error))
    }

    fn begin(&mut self) -> Result<(), Fault> {
        if let Some(settled) = self.settled {
            std::thread::sleep(settled.saturating_duration_since(Instant::now()));
        }
        self.open = Some(self.outbox.client.disconnects());
        self.outbox.begin().map_err(|error| self.fault("starting a transaction", error))
    }

    pub fn flush(&mut self) -> Result<(), Fault> {
        self.outbox.flush(self.timeout).map_err(|error| self.fault("writing", error))
    }

    /// Commits, and says whether the producer is fit for another transaction.
    ///
    /// It is not after a disconnect. librdkafka resends in silence, and keeps its epoch from one transaction to the
    /// next, so the first copy of a request could still arrive and end the next transaction halfway.
    pub fn commit(&mut self, offsets: Option<(&[Entry], &Arc<Generation>)>) -> Result<bool, Fault> {
        if self.open.is_none() {
            self.begin()?;
        }
        let started = Instant::now();
        let left = |timeout: i64| (timeout - started.elapsed().as_millis() as i64).max(1);
        let flushed = match offsets {
            Some((offsets, generation)) => self.outbox.flush_with_offsets(offsets, generation, self.timeout),
            None => self.outbox.flush(self.timeout),
        };
        let ending = Instant::now();
        let outcome = flushed.and_then(|()| self.outbox.commit(left(self.timeout)));
        // The decision took the brokers one write, and the markers and the note that they are there take two more.
        let markers = (2 * ending.elapsed() + Duration::from_millis(2)).min(BACK_OFF / 2);
        self.settled = self.settled.map(|_| Instant::now() + markers);
        outcome.map_err(|error| self.fault("committing", error))?;
        Ok(self.open.take() == Some(self.outbox.client.disconnects()))
    }

    #[cold]
    fn fault(&mut self, doing: &str, error: Error) -> Fault {
        // A call that follows a failed delivery says only that the producer is in the wrong state.
        let failure = self.outbox.failure().filter(|failure| !failure.is_knock_on()).cloned();
        let error = self.outbox.client.fatal_error().or(failure).unwrap_or(error);
        let is_refusal = matches!(
            error.code,
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord | Code::InvalidTimestamp
        );
        settings::fault(&self.outbox.client, doing, &error, if is_refusal { Fault::Refused } else { Fault::Abort })
    }

    /// Drops the producer without waiting for its threads, which may be stuck on a broker that is gone.
    pub fn discard(self) {
        CLOSING.close_shared(self.outbox.client.clone(), self);
    }
}

//! Reads committed messages from partitions that come and go, each under a tag of the caller's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cluster::TopicPartition;
use super::native::{Client, Error, FetchQueue, NO_TOPIC_ID, PartitionOffset, ReadControl, Topic};
use super::settings;
use crate::model::record::Record;
use crate::plan::Plan;
use crate::worker::Fault;
use crate::worker::ports::{Bounds, Event, LastRead};

pub struct Reader<T> {
    queue: FetchQueue,
    topics: Vec<TopicState<T>>,
    /// The index of the last message's topic, which is nearly always that of the next.
    last: usize,
    client: Arc<Client>,
    /// The id that each topic must have, and how many of the ids that the client has learnt are checked.
    topic_ids: BTreeMap<String, String>,
    ids_checked: usize,
}

struct TopicState<T> {
    name: String,
    topic: Topic,
    /// By partition.
    tags: Vec<Option<T>>,
    guards: Vec<Option<TruncationGuard>>,
}

/// What it takes to notice that a partition has lost records that were read, even if it has grown again since.
#[derive(Clone, Copy)]
struct TruncationGuard {
    /// All before this offset is known to be committed downstream.
    committed: i64,
    /// The offset that reading was last started for.
    wanted: i64,
    last_read: Option<LastRead>,
}

impl TruncationGuard {
    /// The fault for a partition whose records from `offset` on are gone. Uncommitted work is simply done again.
    #[cold]
    fn fault(&self, topic: &str, partition: i32, offset: i64) -> Fault {
        let what = format!("topic {topic}, partition {partition} was truncated at offset {offset}");
        if offset >= self.committed {
            return Fault::Abort(what);
        }
        Fault::unfit(format!(
            "{what}, and the pipeline has committed results up to offset {}. An unclean leader election does that\n  \
             fix: set unclean.leader.election.enable=false on the topic, and start over with `semel reset`",
            self.committed
        ))
    }
}

/// The offset at which librdkafka found a partition to be truncated, if that is what the error says.
fn truncation_offset(error: &Error) -> Option<i64> {
    let (_, rest) = error.text.split_once("log truncation detected")?.1.split_once("broker end offset is ")?;
    rest.split(' ').next()?.parse().ok()
}

impl<T: Copy> Reader<T> {
    pub fn new(plan: &Plan, fetch_wait: i64) -> Result<Self, Fault> {
        let client = settings::reader(plan, fetch_wait)?;
        Ok(Self {
            queue: FetchQueue::new(&client),
            topics: Vec::new(),
            last: 0,
            client,
            topic_ids: BTreeMap::new(),
            ids_checked: 0,
        })
    }

    /// Makes each read fail once one of these topics has another id.
    pub fn with_topic_ids(mut self, topic_ids: &BTreeMap<String, String>) -> Self {
        self.topic_ids.clone_from(topic_ids);
        self
    }

    /// Makes a read fail if the partition loses records that were read, from now on or up to `last_read`.
    pub fn guard(&mut self, name: &str, partition: i32, committed: i64, last_read: Option<LastRead>) {
        let index = self.expect(name);
        let guards = &mut self.topics[index].guards;
        guards.resize(guards.len().max(partition as usize + 1), None);
        guards[partition as usize] = Some(TruncationGuard { committed, wanted: committed, last_read });
    }

    pub fn last_read(&self, name: &str, partition: i32) -> Option<LastRead> {
        self.topics.iter().find(|state| state.name == name)?.guards.get(partition as usize)?.as_ref()?.last_read
    }

    /// Has the client find a topic's leaders before it is read.
    pub fn expect(&mut self, name: &str) -> usize {
        self.topics.iter().position(|state| state.name == name).unwrap_or_else(|| {
            let topic = self.client.topic(name);
            self.topics.push(TopicState { name: name.into(), topic, tags: Vec::new(), guards: Vec::new() });
            self.topics.len() - 1
        })
    }

    /// Looks up the leaders of the topics so far. Left to itself, librdkafka takes up to a second to do so.
    pub fn find_leaders(&self) {
        if let Err(error) = self.client.metadata(2_000) {
            tracing::debug!("no metadata for a reader: {error}");
        }
    }

    pub fn start(&mut self, name: &str, partition: i32, offset: i64, tag: T) -> Result<(), Fault> {
        self.stop(name, partition);
        let index = self.expect(name);
        let TopicState { topic, tags, guards, .. } = &mut self.topics[index];
        let fault = |error| settings::fault(&self.client, &format!("reading topic {name}"), &error, Fault::Abort);
        self.queue.start(topic, partition, offset).map_err(fault)?;
        if let Some(Some(guard)) = guards.get_mut(partition as usize) {
            guard.wanted = offset;
            // The leader epoch is known only up to the last record, so the markers after it are read again.
            if let Some(last) = guard.last_read {
                let from = PartitionOffset::new(name, partition, offset.min(last.end));
                let sought = self.queue.seek_validated(from, last.leader_epoch);
                sought.inspect_err(|_| self.queue.stop(topic, partition)).map_err(fault)?;
            }
        }
        tags.resize(tags.len().max(partition as usize + 1), None);
        tags[partition as usize] = Some(tag);
        Ok(())
    }

    pub fn stop(&mut self, name: &str, partition: i32) {
        if let Some(TopicState { topic, tags, .. }) = self.topics.iter_mut().find(|state| state.name == name)
            && tags.get_mut(partition as usize).and_then(Option::take).is_some()
        {
            self.queue.stop(topic, partition);
        }
    }

    /// Gives some events to `each`, for as long as it returns true.
    ///
    /// Every error is an `Abort`: librdkafka goes on past a batch that it cannot decode, and that must not be skipped.
    #[inline]
    pub fn read(&mut self, wait: i64, mut each: impl FnMut(T, Event<'_>) -> bool) -> Result<(), Fault> {
        self.offer(wait, |tag, event| if each(tag, event) { ReadControl::More } else { ReadControl::Enough })
    }

    /// Goes on reading until `is_over`, until `each` wants no more, or up to an event whose tag is not wanted.
    pub fn read_only(
        &mut self,
        is_wanted: impl Fn(T) -> bool,
        is_over: impl Fn() -> bool,
        mut each: impl FnMut(T, Event<'_>) -> bool,
    ) -> Result<(), Fault> {
        let mut control = ReadControl::More;
        while control == ReadControl::More && !is_over() {
            self.offer(1, |tag, event| {
                control = match is_wanted(tag) {
                    true if each(tag, event) => ReadControl::More,
                    true => ReadControl::Enough,
                    false => ReadControl::NotNow,
                };
                control
            })?;
        }
        Ok(())
    }

    #[inline]
    fn offer(&mut self, wait: i64, mut each: impl FnMut(T, Event<'_>) -> ReadControl) -> Result<(), Fault> {
        let mut failure = None;
        self.queue.read(wait, |fetched| {
            let partition = fetched.partition();
            if !self.topics.get(self.last).is_some_and(|state| fetched.is_of(&state.topic)) {
                self.last = self.topics.iter().position(|state| fetched.is_of(&state.topic)).unwrap_or(usize::MAX);
            }
            let Some(state) = self.topics.get_mut(self.last) else { return ReadControl::More };
            let Some(&Some(tag)) = state.tags.get(partition as usize) else { return ReadControl::More };
            if let Some(offset) = fetched.end() {
                return each(tag, Event::End(offset));
            }
            let (name, leader_epoch) = (&state.name, fetched.leader_epoch());
            let guard = state.guards.get_mut(partition as usize).and_then(Option::as_mut);
            failure = Some(match (&fetched.record(name), guard) {
                (Ok(record), None) => return each(tag, Event::Message(record)),
                (Ok(record), Some(guard)) if record.origin.offset >= guard.wanted => {
                    let read = LastRead { end: record.origin.offset + 1, leader_epoch };
                    guard.last_read = guard.last_read.max(Some(read));
                    return each(tag, Event::Message(record));
                }
                // A record lies where a marker was.
                (Ok(record), Some(guard)) => guard.fault(name, partition, record.origin.offset),
                (Err(error), Some(guard)) if let Some(offset) = truncation_offset(error) => {
                    guard.fault(name, partition, offset)
                }
                (Err(error), _) => {
                    let doing = format!("reading topic {name}, partition {partition}");
                    settings::fault(&self.client, &doing, error, Fault::Abort)
                }
            });
            ReadControl::Enough
        });
        self.check_topic_ids()?;
        failure.map_or(Ok(()), Err)
    }

    /// Fails if a message that was given may be from a topic that was created again. A broker with stale metadata can
    /// also cause that for a moment, so the decision to exit is left to the daemon.
    fn check_topic_ids(&mut self) -> Result<(), Fault> {
        let learnt = self.client.topic_ids_learnt(self.ids_checked);
        let is_wrong = |topic: &String, id: &String| {
            id != NO_TOPIC_ID && self.topic_ids.get(topic).is_some_and(|expected| expected != id)
        };
        let current: BTreeMap<_, _> = learnt.iter().map(|(topic, id)| (topic, id)).collect();
        if !current.into_iter().any(|(topic, id)| is_wrong(topic, id)) {
            self.ids_checked += learnt.len();
        }
        match learnt.iter().find(|(topic, id)| is_wrong(topic, id)) {
            Some((topic, _)) => Err(Fault::Abort(format!("topic {topic} has another id than the one that was read"))),
            None => Ok(()),
        }
    }
}

impl Reader<usize> {
    /// As [`super::Cluster::read`]. After an error the reader is of no more use.
    pub fn read_ranges(
        &mut self,
        ranges: &[(TopicPartition<'_>, Bounds)],
        timeout: Duration,
        mut each: impl FnMut(Record<'_>),
    ) -> Result<(), Fault> {
        let mut unread: BTreeMap<_, _> = ranges.iter().enumerate().filter(|(_, (_, at))| at.start < at.end).collect();
        unread.values().for_each(|((topic, _), _)| _ = self.expect(topic));
        self.find_leaders();
        for (&index, ((topic, partition), range)) in &unread {
            self.start(topic, *partition, range.start, index)?;
        }
        let mut last_message = Instant::now();
        while let Some((_, ((topic, partition), _))) = unread.first_key_value() {
            if last_message.elapsed() > timeout {
                return Err(Fault::Retry(format!("topic {topic}, partition {partition} cannot be read to its end")));
            }
            self.read(100, |index, event| {
                let next = match event {
                    Event::End(offset) => offset,
                    Event::Message(record) => {
                        if unread.contains_key(&index) {
                            each(*record);
                            last_message = Instant::now();
                        }
                        record.origin.offset + 1
                    }
                };
                if next >= ranges[index].1.end {
                    unread.remove(&index);
                }
                true
            })?;
        }
        ranges.iter().for_each(|((topic, partition), _)| self.stop(topic, *partition));
        Ok(())
    }
}

impl<T> Drop for Reader<T> {
    fn drop(&mut self) {
        for TopicState { topic, tags, .. } in &self.topics {
            (0..)
                .zip(tags)
                .filter(|(_, tag)| tag.is_some())
                .for_each(|(partition, _)| self.queue.stop(topic, partition));
        }
    }
}

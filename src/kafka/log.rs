//! The worker's [`Log`], on a real cluster.
//!
//! It takes three clients: a group member that reads nothing, a reader of the partitions that the worker names, and
//! a transactional producer. Lookup tables and sinks with weaker `acks` get more when they are first used.

use std::collections::BTreeMap;
use std::time::Duration;

use super::member::Member;
use super::native::Entry;
use super::producer::Producer;
use super::reader::Reader;
use super::retention::RetentionGuard;
use super::settings::Writing;
use super::{Cluster, control};
use crate::engine::TaskId;
use crate::engine::batch::{Message, Topic};
use crate::engine::limits::Limits;
use crate::model::record::Record;
use crate::plan::sink::Acks;
use crate::plan::{Plan, StageId};
use crate::worker::ports::{Bounds, Change, Event, Feed, GroupOffset, LastRead, Log};
use crate::worker::{Fault, Pipeline};

/// Longer costs a restore or a bounded run that much at each end of a partition; shorter costs an idle worker CPU.
const FETCH_WAIT: i64 = 100;

/// Who a worker is on the cluster.
pub struct Seat {
    pub member_id: String,
    pub transactional_id: String,
    /// The stages whose tasks it takes.
    pub stages: Vec<StageId>,
}

impl Seat {
    /// The broker gives a static member that comes back its old tasks, so `shape` must change when they should.
    pub fn member_id(instance: &str, worker: usize, shape: u64) -> String {
        format!("{instance}-{worker}-{shape:06x}")
    }

    pub fn instance_of(member_id: &str) -> &str {
        member_id.rsplitn(3, '-').last().unwrap_or_default()
    }
}

pub struct KafkaLog<'p> {
    plan: &'p Plan,
    cluster: &'p Cluster<'p>,
    transactional_id: String,
    member: Member<'p>,
    reader: Reader<Feed>,
    tables: Option<Reader<Feed>>,
    /// Every topic that may be written, at its [`Self::index`], and how.
    written: Vec<(&'p str, Acks)>,
    /// By sink.
    retention: Vec<RetentionGuard>,
    batch_bytes: usize,
    producer: Option<Producer>,
    /// A producer whose `init` has not finished.
    starting: Option<Producer>,
    weak: BTreeMap<Acks, Producer>,
}

/// The largest batch that every topic takes.
fn batch_bytes(limits: &Limits) -> usize {
    let least = limits.sinks.iter().fold(limits.dead_letter.max_bytes, |least, sink| least.min(sink.max_bytes));
    least.saturating_sub(least / 64 + 128)
}

impl<'p> KafkaLog<'p> {
    pub fn new(
        pipeline: &'p Pipeline<'p>,
        cluster: &'p Cluster<'p>,
        seat: &Seat,
        limits: &Limits,
    ) -> Result<Self, Fault> {
        let plan = pipeline.plan;
        let member = Member::join(pipeline, &seat.member_id, &seat.stages)?;
        let mut reader = Reader::new(plan, FETCH_WAIT)?.with_topic_ids(&pipeline.control.topic_ids);
        for stage in seat.stages.iter().map(|&stage| &plan.stages[stage]) {
            reader.expect(&stage.topic);
            reader.expect(&stage.state_topic);
        }
        reader.find_leaders();
        // What is never written stands in as the dead-letter topic, so that the producer asks about nothing else.
        let unused = (&*plan.dead_letter_topic, Acks::All);
        let stages = plan.stages.iter().flat_map(|stage| {
            [
                if stage.upstream.is_empty() { unused } else { (&*stage.topic, Acks::All) },
                (&stage.state_topic, Acks::All),
            ]
        });
        let sinks = plan.sinks.iter().map(|sink| sink.kafka().map_or(unused, |sink| (&*sink.topic, sink.acks)));
        Ok(Self {
            plan,
            cluster,
            transactional_id: seat.transactional_id.clone(),
            member,
            reader,
            tables: None,
            written: [unused].into_iter().chain(stages).chain(sinks).collect(),
            retention: vec![RetentionGuard::default(); plan.sinks.len()],
            batch_bytes: batch_bytes(limits),
            producer: None,
            starting: None,
            weak: BTreeMap::new(),
        })
    }

    #[inline]
    fn index(&self, topic: Topic) -> usize {
        match topic {
            Topic::DeadLetter => 0,
            Topic::Input(stage) => 1 + 2 * stage,
            Topic::State(stage) => 2 + 2 * stage,
            Topic::Sink(sink) => 1 + 2 * self.plan.stages.len() + sink,
        }
    }

    fn place(&self, feed: Feed) -> (&'p str, i32) {
        match feed.partition() {
            (Topic::State(stage), partition) => (&self.plan.stages[stage].state_topic, partition),
            (Topic::Input(stage), partition) => (&self.plan.stages[stage].topic, partition),
            (Topic::Sink(_) | Topic::DeadLetter, _) => unreachable!("a worker reads only inputs and state"),
        }
    }

    fn new_producer(&self, writing: Writing<'_>) -> Result<Producer, Fault> {
        let topics: Vec<_> = self.written.iter().map(|(name, _)| *name).collect();
        Producer::new(self.plan, writing, &topics, self.batch_bytes)
    }

    /// The producer, which is new if the last commit left the old one in doubt.
    #[inline]
    fn producer(&mut self) -> Result<&mut Producer, Fault> {
        if self.producer.is_none() {
            self.fence().map_err(Fault::no_retry)?;
        }
        Ok(self.producer.as_mut().expect("just made"))
    }

    #[cold]
    fn weak_producer(&mut self, acks: Acks) -> Result<&mut Producer, Fault> {
        if !self.weak.contains_key(&acks) {
            self.weak.insert(acks, self.new_producer(Writing::Plain(acks)).map_err(Fault::no_retry)?);
        }
        Ok(self.weak.get_mut(&acks).expect("just made"))
    }

    /// How many tasks the worker has.
    pub fn tasks(&self) -> usize {
        self.member.tasks
    }

    /// Gives the worker's tasks to the others now, instead of when its session runs out.
    pub fn leave(&self) {
        self.member.leave();
    }
}

impl Log for KafkaLog<'_> {
    fn poll_group(&mut self) -> Result<Option<Change>, Fault> {
        self.retention.iter_mut().for_each(RetentionGuard::refresh);
        self.member.poll()
    }

    fn release(&mut self) {
        self.member.release();
    }

    fn fence(&mut self) -> Result<(), Fault> {
        self.producer.take().into_iter().for_each(Producer::discard);
        let mut producer = match self.starting.take() {
            Some(producer) => producer,
            None => self.new_producer(Writing::Transactions { id: &self.transactional_id })?,
        };
        match producer.init(2_000) {
            Ok(()) => self.producer = Some(producer),
            Err(fault @ Fault::Retry(_)) => {
                self.starting = Some(producer);
                return Err(fault);
            }
            Err(fault) => {
                producer.discard();
                return Err(fault);
            }
        }
        // The last producer may have failed because a sink's topic was created again.
        self.retention.fill(RetentionGuard::default());
        // One that has failed would fail again. One that has not was flushed by the last commit, or is being replayed.
        std::mem::take(&mut self.weak).into_values().for_each(Producer::discard);
        Ok(())
    }

    fn stable_offsets(&mut self, tasks: &[TaskId]) -> Result<Vec<Option<GroupOffset>>, Fault> {
        // Now that the worker is in the group, no edit or reset can begin. One may have been made before that.
        control::confirm(self.cluster, self.member.pipeline)?;
        self.member.stable_offsets(tasks)
    }

    fn bounds(&mut self, feeds: &[Feed]) -> Result<Vec<Bounds>, Fault> {
        self.cluster.bounds(&feeds.iter().map(|&feed| self.place(feed)).collect::<Vec<_>>())
    }

    fn limits(&mut self) -> Result<Limits, Fault> {
        let limits = self.cluster.inspect()?.limits(self.plan);
        self.batch_bytes = batch_bytes(&limits);
        Ok(limits)
    }

    fn guard_source(&mut self, task: TaskId, committed: i64, last_read: Option<LastRead>) {
        self.reader.guard(&self.plan.stages[task.stage].topic, task.partition, committed, last_read);
    }

    fn last_read(&self, task: TaskId) -> Option<LastRead> {
        self.reader.last_read(&self.plan.stages[task.stage].topic, task.partition)
    }

    fn start_reading(&mut self, feed: Feed, offset: i64) -> Result<(), Fault> {
        let (topic, partition) = self.place(feed);
        if !matches!(feed, Feed::Table(_) | Feed::TableCopy(_)) {
            return self.reader.start(topic, partition, offset, feed);
        }
        // A client reads a partition at one place only, and this one may also be a task's input.
        let tables = match &mut self.tables {
            Some(tables) => tables,
            None => {
                let topic_ids = &self.member.pipeline.control.topic_ids;
                self.tables.insert(Reader::new(self.plan, FETCH_WAIT)?.with_topic_ids(topic_ids))
            }
        };
        if !tables.knows(topic) {
            tables.expect(topic);
            tables.find_leaders();
        }
        tables.start(topic, partition, offset, feed)
    }

    fn stop_reading(&mut self, feed: Feed) {
        let (topic, partition) = self.place(feed);
        let reader = if matches!(feed, Feed::Table(_) | Feed::TableCopy(_)) {
            self.tables.as_mut()
        } else {
            Some(&mut self.reader)
        };
        reader.into_iter().for_each(|reader| reader.stop(topic, partition));
    }

    fn read(&mut self, wait: i64, mut each: impl FnMut(Feed, Event<'_>) -> bool) -> Result<(), Fault> {
        let busy = self.tables.as_mut().map_or(Ok(false), |tables| tables.read(0, &mut each))?;
        self.reader.read(if busy { 0 } else { wait }, each).map(drop)
    }

    fn dead_letters(&mut self, partition: i32, range: Bounds, each: impl FnMut(Record<'_>)) -> Result<(), Fault> {
        let place = (&*self.plan.dead_letter_topic, partition);
        let held = self.cluster.bounds(&[place])?[0];
        if range.start < held.start {
            tracing::warn!("topic {} lost dead letters to its retention before they were replayed", place.0);
        }
        let range = Bounds { start: range.start.max(held.start), end: range.end.min(held.end) };
        self.cluster.read(&[(place, range)], Duration::from_secs(5), each)
    }

    #[inline]
    fn send(&mut self, message: &Message<'_>) -> Result<(), Fault> {
        let index = self.index(message.topic);
        if let (Topic::Sink(sink), Some(timestamp)) = (message.topic, message.timestamp)
            && !self.retention[sink].is_safe(timestamp)
        {
            let (guard, topic) = (&mut self.retention[sink], self.written[index].0);
            guard.protect(self.cluster, &self.transactional_id, topic, timestamp).map_err(Fault::no_retry)?;
        }
        match self.written[index].1 {
            Acks::All => self.producer()?.send(index, message),
            acks => {
                // Making the transactional producer drops the weak ones, so it must not come after this send.
                self.producer()?;
                self.weak_producer(acks)?.send(index, message)
            }
        }
    }

    fn flush(&mut self) -> Result<(), Fault> {
        self.weak.values_mut().chain(&mut self.producer).try_for_each(Producer::flush)
    }

    fn commit(
        &mut self,
        offsets: &[(TaskId, GroupOffset)],
        feeds: &[Feed],
        mut each: impl FnMut(Feed, Event<'_>) -> bool,
    ) -> Result<(), Fault> {
        assert!(!offsets.is_empty(), "a commit with no offsets is not fenced");
        self.producer()?;
        self.weak.values_mut().try_for_each(Producer::flush)?;
        let entry = |(task, GroupOffset { offset, metadata }): &(TaskId, GroupOffset)| Entry {
            metadata: metadata.clone(),
            ..Entry::new(&self.plan.stages[task.stage].topic, task.partition, *offset)
        };
        let offsets: Vec<_> = offsets.iter().map(entry).collect();
        let generation = self.member.generation.as_ref().expect("a worker with tasks is in a generation");
        let producer = self.producer.as_mut().expect("just made");
        let mut commit = || producer.commit(Some((&offsets, generation)));
        let is_fit = match feeds {
            [] => commit()?,
            _ => std::thread::scope(|scope| {
                let thread = std::thread::Builder::new().name("commit".into()).spawn_scoped(scope, commit);
                let thread = thread.map_err(|error| Fault::Abort(format!("cannot start a thread: {error}")))?;
                let read = self.reader.read_only(
                    |feed| feeds.binary_search(&feed).is_ok(),
                    || thread.is_finished(),
                    &mut each,
                );
                let is_fit = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                is_fit.and_then(|is_fit| read.map(|()| is_fit))
            })?,
        };
        if !is_fit {
            tracing::debug!("a connection closed during a transaction, so the producer is replaced");
            self.producer.take().into_iter().for_each(Producer::discard);
        }
        Ok(())
    }
}

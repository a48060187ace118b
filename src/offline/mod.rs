//! A whole pipeline in one thread, with no Kafka: shuffles are handed straight to their tasks.

pub mod envelope;
pub mod example;
pub mod input;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use crate::engine::batch::{Batch, Message, Stop, Topic};
use crate::engine::limits::Limits;
use crate::engine::rows::SinkRow;
use crate::engine::{Env, Layout, Progress, Raise, ResumePoint, Tables, Task, TaskId};
use crate::format::decode::MissingSchema;
use crate::model::event_time::{WallTime, Watermark};
use crate::model::record::{Origin, Record};
use crate::model::sizes::Sizes;
use crate::plan::{Plan, SinkId, SourceId, StageId, Timeline};
use crate::state::Store;
use crate::worker::Failure;

const TRANSACTION_BYTES: usize = 1 << 20;

/// Where the results go.
pub trait Results {
    /// A message for a Kafka sink, or a dead letter.
    fn message(&mut self, message: &Message<'_>) -> Result<(), Failure>;
    /// A row for a sink outside Kafka.
    fn row(&mut self, sink: SinkId, row: &SinkRow<'_>) -> Result<(), Failure>;
    /// Hears which task the next rows come from.
    fn writer(&mut self, _task: TaskId) {}
    /// A record that has left a component whose samples are wanted.
    fn sample(&mut self, _record: &Record<'_>) -> Result<(), Failure> {
        Ok(())
    }
    /// What a shuffle's task gets in place of a message, if anything.
    fn shuffle(&mut self, _to: TaskId, message: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        Ok(Some(message.to_vec()))
    }
}

pub struct Offline<'p> {
    plan: &'p Plan,
    pub layout: Layout,
    pub tasks: BTreeMap<TaskId, Task<'p>>,
    pub env: Env,
    /// Messages for each shuffle's task that it has not had yet.
    shuffled: BTreeMap<TaskId, Vec<Vec<u8>>>,
    /// The tasks that have sent all that they ever will.
    ended: BTreeSet<TaskId>,
    /// The stages of the keyed lookups that need not wait for that, since the driver vouches for their tables.
    pub has_whole_table: BTreeSet<StageId>,
}

impl<'p> Offline<'p> {
    /// A pipeline whose sources have these partition counts, and whose shuffles have `shuffle_width`.
    pub fn new(plan: &'p Plan, source_widths: &[i32], shuffle_width: i32, now: WallTime) -> Self {
        let widths =
            (0..plan.stages.len()).map(|stage| source_widths.get(stage).copied().unwrap_or(shuffle_width)).collect();
        let (first_widths, salt) = (source_widths.to_vec(), [0x73_656d_656c, 1]);
        let layout = Layout { widths, first_widths, salt, sizes: Sizes::SHIPPED, histories: Default::default() };
        Self::with_stores(plan, layout, now, Store::default)
    }

    /// A pipeline that lies as `layout` says, and whose every store starts as one from `store`.
    pub fn with_stores(plan: &'p Plan, layout: Layout, now: WallTime, store: impl Fn() -> Store) -> Self {
        // Nothing here carries watermarks but the shuffle's own messages.
        let layout = Layout { sizes: Sizes { dense_links: usize::MAX, ..layout.sizes }, ..layout };
        let mut env = Env {
            batch: Batch::new(TRANSACTION_BYTES),
            tables: Tables::new(plan, || Ok::<_, Infallible>(store())).unwrap_or_default(),
            limits: Limits::default(),
            schemas: Default::default(),
            now,
        };
        let start = |id: TaskId| {
            let stores = Task::store_names(plan, id.stage).into_iter().map(|(name, _)| (name.into(), store()));
            let mut task = Task::new(plan, &layout, id, &ResumePoint::first(&layout, id, 0), stores.collect());
            task.resume(&mut env);
            (id, task)
        };
        let tasks = layout.tasks().map(start).collect();
        Self {
            plan,
            layout,
            tasks,
            env,
            shuffled: BTreeMap::new(),
            ended: BTreeSet::new(),
            has_whole_table: BTreeSet::new(),
        }
    }

    /// Adds a row to the lookup tables that a source feeds. The source's own task must be fed it too.
    pub fn load_table(&mut self, source: SourceId, record: Record<'_>) -> Option<MissingSchema> {
        self.env.tables.load(self.plan, source, record, &mut self.env.schemas, self.env.now).err()
    }

    pub fn watermark(&self, task: TaskId) -> Watermark {
        self.tasks[&task].lowest_watermark()
    }

    /// Gives a source's task its next record, unless that needs a schema from a registry.
    #[inline]
    pub fn offer(
        &mut self,
        task: TaskId,
        record: Record<'_>,
        results: &mut dyn Results,
    ) -> Result<Option<MissingSchema>, Failure> {
        match self.tasks.get_mut(&task).expect("a task of this layout").process(&record, &mut self.env) {
            Progress::Done => Ok(None),
            Progress::OutputFull | Progress::Halted => self.commit(results).map(|()| None),
            Progress::NeedsSchema(schema) => Ok(Some(schema)),
        }
    }

    /// As [`Self::offer`], for a driver that has no registry.
    #[inline]
    pub fn feed(&mut self, task: TaskId, record: Record<'_>, results: &mut dyn Results) -> Result<(), Failure> {
        let Some(MissingSchema(id)) = self.offer(task, record, results)? else { return Ok(()) };
        Err(Failure::Failed(format!("a record needs the schema id {id}, and no registry is at hand")))
    }

    /// Raises a source task's watermark. With [`Watermark::END`], its partition has no more records.
    pub fn raise(&mut self, task: TaskId, watermark: Watermark, results: &mut dyn Results) -> Result<(), Failure> {
        self.tasks.get_mut(&task).expect("a task of this layout").raise(watermark, &mut self.env);
        self.commit(results)
    }

    pub fn raise_timeline(
        &mut self,
        task: TaskId,
        timeline: &Timeline,
        raise: Raise,
        results: &mut dyn Results,
    ) -> Result<(), Failure> {
        self.tasks.get_mut(&task).expect("a task of this layout").raise_timeline(timeline, raise, &mut self.env);
        self.commit(results)
    }

    /// Takes all that has been fed through every stage. The stores keep their changes for the caller to take or drop.
    pub fn settle(&mut self, results: &mut dyn Results) -> Result<(), Failure> {
        let mut halt = self.deliver(results).err();
        for id in self.layout.tasks().collect::<Vec<_>>() {
            // After a halt, what came before the bad record still goes through the later stages.
            if let Err(failure) = self.settle_task(id, results) {
                halt.get_or_insert(failure);
            }
        }
        halt.map_or(Ok(()), Err)
    }

    pub fn commit(&mut self, results: &mut dyn Results) -> Result<(), Failure> {
        self.settle(results)?;
        for (_, store) in self.tasks.values_mut().flat_map(Task::stores) {
            store.discard_changes();
            store.free_expired();
        }
        Ok(())
    }

    fn settle_task(&mut self, id: TaskId, results: &mut dyn Results) -> Result<(), Failure> {
        let mut messages = self.shuffled.remove(&id).unwrap_or_default().into_iter();
        let mut senders =
            self.plan.stages[id.stage].table_upstream.iter().flat_map(|&stage| self.layout.tasks_of(stage));
        let has_table = self.has_whole_table.contains(&id.stage) || senders.all(|sender| self.ended.contains(&sender));
        loop {
            let task = self.tasks.get_mut(&id).expect("a task of this layout");
            if task.is_behind() {
                task.resume(&mut self.env);
            } else if let Some(value) = messages.next() {
                let origin = Origin {
                    topic: &self.plan.stages[id.stage].topic,
                    partition: id.partition,
                    offset: task.next().offset,
                };
                task.process(&Record { value: Some(&value), origin, ..Record::default() }, &mut self.env);
            } else if has_table && task.waiting().count() > 0 {
                task.release_waiting(task.waiting().received, &mut self.env);
            } else {
                task.flush(&mut self.env);
                if !task.is_behind() {
                    if task.watermark() == Watermark::END && task.waiting().count() == 0 {
                        self.ended.insert(id);
                    }
                    return self.deliver(results);
                }
            }
            self.deliver(results)?;
            let task = self.tasks.get_mut(&id).expect("a task of this layout");
            if task.is_blocked() {
                // As a commit would, this keeps the results of a large fan-out from piling up in any one place.
                task.flush(&mut self.env);
                self.deliver(results)?;
                let later: Vec<_> = self.layout.tasks().filter(|later| later.stage > id.stage).collect();
                later.into_iter().try_for_each(|later| self.settle_task(later, results))?;
            }
        }
    }

    /// Empties the batch.
    fn deliver(&mut self, results: &mut dyn Results) -> Result<(), Failure> {
        let batch = &mut self.env.batch;
        batch.drain(|message| match (message.topic, message.partition) {
            (Topic::Input(stage), Some(partition)) => {
                let to = TaskId { stage, partition };
                self.shuffled.entry(to).or_default().extend(results.shuffle(to, message.value.unwrap_or_default())?);
                Ok(())
            }
            _ => results.message(message),
        })?;
        for (sink, task) in batch.rows.writers() {
            results.writer(task);
            batch
                .rows
                .of(sink, task)
                .iter()
                .filter(|row| !row.is_set_aside())
                .try_for_each(|row| results.row(sink, row))?;
        }
        for sample in batch.samples.take() {
            sample.records().try_for_each(|record| results.sample(&record))?;
        }
        let stop = batch.stop.take();
        batch.reset();
        match stop {
            Some(Stop::Halt { why, .. } | Stop::Malformed(why)) => Err(Failure::Failed(why)),
            None => Ok(()),
        }
    }
}

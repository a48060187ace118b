//! Loads the lookup tables to their ends, and then follows them.
//!
//! Where retention has removed the start of a partition, the rows before it come first, from [`super::table_copy`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::checkpoint::{Checkpoint, Key};
use super::fault::Fault;
use super::ports::{Bounds, Event, Feed, Log, Shelf};
use super::table_copy::CopyReader;
use super::{Pipeline, memory};
use crate::engine::{Env, Tables, TaskId};
use crate::plan::Plan;
use crate::state::Store;

pub struct Loader {
    shelf: Box<dyn Shelf>,
    feeds: Vec<Feed>,
    /// The partitions that have not been read to the end that they had when loading began.
    ends: BTreeMap<TaskId, i64>,
    /// The partitions whose topic is read only after their copy.
    copies: BTreeMap<TaskId, CopyLoad>,
}

struct CopyLoad {
    reader: CopyReader,
    /// The next offset of the state partition, and its end.
    next: i64,
    end: i64,
    /// The first offset that the table's topic still has.
    topic_start: i64,
    checkpoint: Option<Vec<u8>>,
}

impl Loader {
    pub fn begin(
        pipeline: &Pipeline<'_>,
        mut shelf: Box<dyn Shelf>,
        log: &mut impl Log,
        env: &mut Env,
    ) -> Result<Self, Fault> {
        let tasks: Vec<_> =
            Tables::sources(pipeline.plan).flat_map(|source| pipeline.layout.tasks_of(source)).collect();
        let mut feeds: Vec<_> = tasks.iter().copied().map(Feed::Table).collect();
        let bounds = log.bounds(&feeds)?;
        let expired = tasks.iter().zip(&bounds).filter(|(_, bounds)| bounds.start > 0);
        let expired: Vec<_> = expired.map(|(&task, _)| Feed::TableCopy(task)).collect();
        let copy_bounds = if expired.is_empty() { Vec::new() } else { log.bounds(&expired)? };
        let copy_bounds: BTreeMap<_, _> = expired.iter().zip(copy_bounds).collect();
        let tables = shelf.wipe().and_then(|()| Tables::new(pipeline.plan, || Store::on_disk(shelf.disk(), &[])));
        env.tables = tables.map_err(|error| Fault::local(&error))?;
        let (mut ends, mut copies) = (BTreeMap::new(), BTreeMap::new());
        for (task, bounds) in tasks.into_iter().zip(bounds) {
            match copy_bounds.get(&Feed::TableCopy(task)).filter(|copy| copy.start < copy.end) {
                Some(&Bounds { start: next, end }) => {
                    log.start_reading(Feed::TableCopy(task), next)?;
                    let reader = CopyReader::default();
                    copies.insert(task, CopyLoad { reader, next, end, topic_start: bounds.start, checkpoint: None });
                }
                None => log.start_reading(Feed::Table(task), bounds.start)?,
            }
            ends.extend((bounds.start < bounds.end).then_some((task, bounds.end)));
        }
        feeds.extend(&expired);
        Ok(Self { shelf, feeds, ends, copies })
    }

    /// Goes on from each copy that has been read to its topic, and says whether all is loaded.
    /// After an error, the tables must be dropped.
    pub fn advance(&mut self, plan: &Plan, log: &mut impl Log) -> Result<bool, Fault> {
        for (task, copy) in self.copies.extract_if(.., |_, copy| copy.next >= copy.end) {
            log.stop_reading(Feed::TableCopy(task));
            // If the gap is real, the table's own task stops the pipeline.
            let checkpoint = copy.checkpoint.and_then(|bytes| Checkpoint::decode(&bytes).ok());
            if checkpoint.is_some_and(|checkpoint| checkpoint.progress.next.offset < copy.topic_start) {
                return Err(Fault::Abort(format!("task {} lost rows before it had copied them", task.name(plan))));
            }
            log.start_reading(Feed::Table(task), copy.topic_start)?;
        }
        Ok(self.ends.is_empty() && self.copies.is_empty())
    }

    pub fn take(&mut self, plan: &Plan, feed: Feed, event: Event<'_>, env: &mut Env) {
        match feed {
            Feed::Table(task) => self.take_from_topic(plan, task, event, env),
            Feed::TableCopy(task) => self.take_from_copy(plan, task, event, env),
            Feed::Input(_) | Feed::State(_) => unreachable!("the loader reads only tables"),
        }
    }

    fn take_from_copy(&mut self, plan: &Plan, task: TaskId, event: Event<'_>, env: &mut Env) {
        let Some(copy) = self.copies.get_mut(&task) else { return };
        let message = match event {
            Event::End(offset) => return copy.next = offset,
            Event::Message(message) => message,
        };
        if message.key.and_then(Key::parse) == Some(Key::Checkpoint) {
            copy.checkpoint = message.value.map(<[u8]>::to_vec);
        }
        match copy.reader.read(&plan.stages[task.stage].topic, message) {
            Some(row) if row.origin.offset < copy.topic_start => {
                env.tables.load(plan, task.stage, row, &mut env.schemas, env.now);
            }
            // The topic still has this row. It may have replaced an older copy, so loading must get as far.
            Some(row) => {
                let end = self.ends.entry(task).or_default();
                *end = (*end).max(row.origin.offset + 1);
            }
            None => {}
        }
        copy.next = message.origin.offset + i64::from(env.schemas.wanted.is_none());
    }

    fn take_from_topic(&mut self, plan: &Plan, task: TaskId, event: Event<'_>, env: &mut Env) {
        let next = match event {
            Event::End(offset) => offset,
            Event::Message(message) => {
                env.tables.load(plan, task.stage, message, &mut env.schemas, env.now);
                message.origin.offset + i64::from(env.schemas.wanted.is_none())
            }
        };
        if self.ends.get(&task).is_some_and(|&end| next >= end) {
            self.ends.remove(&task);
        }
    }

    pub fn spill(&mut self, table: usize, env: &mut Env) -> io::Result<()> {
        let store = env.tables.stores().nth(table).expect("a table of this plan");
        let budget = memory::merge_budget(store.hot_bytes());
        store.spill().and_then(|()| store.tidy(None, budget))?;
        self.shelf.keep_files(&env.tables.stores().flat_map(|store| store.files_in_use()).collect::<BTreeSet<_>>())
    }

    pub fn stop(self, log: &mut impl Log) {
        self.feeds.into_iter().for_each(|feed| log.stop_reading(feed));
    }
}

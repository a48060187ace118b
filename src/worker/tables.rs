//! Loads the lookup tables to their ends, and then follows them.
//!
//! Where retention has removed the start of a partition, the rows before it come first, from [`super::table_copy`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::checkpoint::{Checkpoint, Key};
use super::context::Context;
use super::fault::Fault;
use super::hold::RefusalRun;
use super::local_store::merge_budget;
use super::pipeline::Pipeline;
use super::ports::{Bounds, Cache, Event, Feed, Fetcher, TaskStore};
use super::shared::Directives;
use super::table_copy::CopyReader;
use super::transaction::Open;
use crate::engine::{Tables, TaskId};
use crate::format::decode::MissingSchema;
use crate::model::record::Record;
use crate::plan::{Plan, StageId};
use crate::state::Store;

/// How long a registry's refusal may be cached, in milliseconds. A table with a gap is loaded again only after that.
const REFUSAL_LIFE: i64 = 3_000;

/// The lookup tables of one worker. They are loaded when a task first needs them, and outlive an abort.
pub struct LookupTables<'p> {
    cx: Context<'p>,
    cache: &'p dyn Cache,
    loader: Option<Loader>,
    /// The tables may have a gap, and are dropped at the next abort.
    is_invalid: bool,
}

impl<'p> LookupTables<'p> {
    pub fn new(cx: Context<'p>, cache: &'p dyn Cache) -> Self {
        Self { cx, cache, loader: None, is_invalid: false }
    }

    /// Whether the tasks of a stage have the tables that they need. It takes loading a step further if not.
    pub fn are_loaded_for(
        &mut self,
        stage: StageId,
        open: &mut Open,
        fetcher: &mut impl Fetcher,
    ) -> Result<bool, Fault> {
        let pipeline = self.cx.pipeline;
        if !pipeline.has_lookup(stage) {
            return Ok(true);
        }
        let loader = match &mut self.loader {
            Some(loader) => loader,
            None => {
                let task_store = self.cache.open(&format!("tables of {}", self.cx.name));
                self.loader.insert(Loader::begin(pipeline, task_store, fetcher, open)?)
            }
        };
        if loader.gap.is_open {
            return match loader.gap.is_settled(&self.cx) {
                true => Err(self.invalidate(Fault::Abort("its source is no longer held".into()))),
                false => Ok(false),
            };
        }
        loader.advance(pipeline.plan, fetcher).map_err(|fault| self.invalidate(fault))
    }

    pub fn take(&mut self, feed: Feed, event: Event<'_>, open: &mut Open) -> Result<(), MissingSchema> {
        let Some(loader) = &mut self.loader else { return Ok(()) };
        loader.take(self.cx.pipeline.plan, feed, event, open)?;
        let (_, schemas) = open.caches();
        match (schemas.refusal.take(), feed, event) {
            (Some(_), Feed::Table(task), Event::Message(row)) => {
                loader.gap.note_refused(&self.cx, task, row.origin.offset)
            }
            (None, _, Event::Message(_)) => loader.gap.run.note_accepted(1),
            _ => {}
        }
        Ok(())
    }

    /// Stops the lookups once the registry refuses nearly every row of a table, since they would find nothing.
    pub fn check_for_gap(&mut self) -> Result<(), Fault> {
        let gap = self.loader.as_mut().map(|loader| &mut loader.gap);
        let Some(gap) = gap.filter(|gap| gap.run.is_outage() && !gap.is_open) else { return Ok(()) };
        gap.is_open = true;
        Err(Fault::Abort("the schema registry refuses nearly every row of a lookup table, so lookups wait".into()))
    }

    pub fn spill(&mut self, table: usize, open: &mut Open) -> Result<(), Fault> {
        let spilled = self.loader.as_mut().expect("tables have a loader").spill(table, open);
        spilled.map_err(|error| self.invalidate(Fault::Abort(error.to_string())))
    }

    /// Gives the fault that makes the worker abort, and load the tables again.
    pub fn invalidate(&mut self, fault: Fault) -> Fault {
        if self.loader.is_none() || matches!(fault, Fault::Fatal(_)) {
            return fault.no_retry();
        }
        self.is_invalid = true;
        Fault::Abort(format!("a lookup table is loaded again: {fault}"))
    }

    pub fn drop_if_invalid(&mut self, open: &mut Open, fetcher: &mut impl Fetcher) {
        let is_invalid = std::mem::take(&mut self.is_invalid) || open.table_damage().is_some();
        if let Some(loader) = self.loader.take_if(|_| is_invalid) {
            loader.stop(fetcher);
            *open.caches().0 = Tables::default();
        }
    }
}

fn load(plan: &Plan, task: TaskId, row: Record<'_>, open: &mut Open) -> Result<(), MissingSchema> {
    let (now, (tables, schemas)) = (open.now(), open.caches());
    tables.load(plan, task.stage, row, schemas, now)
}

/// The rows that the loader skipped because the registry refused their ids. The table's own task meets the same rows,
/// and is held until the registry knows them or a user releases them. The tables are then loaded again.
#[derive(Default)]
struct Gap {
    run: RefusalRun,
    /// The last skipped offset of each partition.
    skipped: BTreeMap<TaskId, i64>,
    /// Whether lookups wait, and the tick at which the table's own tasks were seen to be past the skipped rows.
    is_open: bool,
    passed_at: Option<i64>,
}

impl Gap {
    fn note_refused(&mut self, cx: &Context<'_>, task: TaskId, offset: i64) {
        let directives = cx.shared.directives();
        let is_past_the_end = directives.run.as_ref().is_some_and(|run| offset >= run.end_of(cx.pipeline.plan, task));
        // A task that itself waits for the tables could never get past the row.
        if !has_passed(&directives, task, offset) && !is_past_the_end && !cx.pipeline.has_lookup(task.stage) {
            self.run.note_refused(1);
            self.skipped.insert(task, offset);
        }
    }

    fn is_settled(&mut self, cx: &Context<'_>) -> bool {
        let (directives, ticks) = (cx.shared.directives(), cx.clock.ticks());
        let is_passed = self.skipped.iter().all(|(&task, &offset)| has_passed(&directives, task, offset));
        self.passed_at = is_passed.then(|| self.passed_at.unwrap_or(ticks));
        self.passed_at.is_some_and(|at| ticks >= at + REFUSAL_LIFE)
    }
}

fn has_passed(directives: &Directives, task: TaskId, offset: i64) -> bool {
    directives.snapshot.tasks.get(&task).is_some_and(|offsets| offsets.has_reached(offset + 1))
}

struct Loader {
    gap: Gap,
    task_store: Box<dyn TaskStore>,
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
    fn begin(
        pipeline: &Pipeline<'_>,
        mut task_store: Box<dyn TaskStore>,
        fetcher: &mut impl Fetcher,
        open: &mut Open,
    ) -> Result<Self, Fault> {
        let tasks: Vec<_> =
            Tables::sources(pipeline.plan).flat_map(|source| pipeline.layout.tasks_of(source)).collect();
        let mut feeds: Vec<_> = tasks.iter().copied().map(Feed::Table).collect();
        let bounds = fetcher.bounds(&feeds)?;
        let expired = tasks.iter().zip(&bounds).filter(|(_, bounds)| bounds.start > 0);
        let expired: Vec<_> = expired.map(|(&task, _)| Feed::TableCopy(task)).collect();
        let copy_bounds = if expired.is_empty() { Vec::new() } else { fetcher.bounds(&expired)? };
        let copy_bounds: BTreeMap<_, _> = expired.iter().zip(copy_bounds).collect();
        let tables =
            task_store.wipe().and_then(|()| Tables::new(pipeline.plan, || Store::on_disk(task_store.disk(), &[])));
        *open.caches().0 = tables.map_err(|error| Fault::local(&error))?;
        let (mut ends, mut copies) = (BTreeMap::new(), BTreeMap::new());
        for (task, bounds) in tasks.into_iter().zip(bounds) {
            match copy_bounds.get(&Feed::TableCopy(task)).filter(|copy| copy.start < copy.end) {
                Some(&Bounds { start: next, end }) => {
                    fetcher.start(Feed::TableCopy(task), next)?;
                    let reader = CopyReader::default();
                    copies.insert(task, CopyLoad { reader, next, end, topic_start: bounds.start, checkpoint: None });
                }
                None => fetcher.start(Feed::Table(task), bounds.start)?,
            }
            ends.extend((bounds.start < bounds.end).then_some((task, bounds.end)));
        }
        feeds.extend(&expired);
        Ok(Self { gap: Gap::default(), task_store, feeds, ends, copies })
    }

    /// Goes on from each copy that has been read to its topic, and says whether all is loaded.
    /// After an error, the tables must be dropped.
    fn advance(&mut self, plan: &Plan, fetcher: &mut impl Fetcher) -> Result<bool, Fault> {
        for (task, copy) in self.copies.extract_if(.., |_, copy| copy.next >= copy.end) {
            fetcher.stop(Feed::TableCopy(task));
            // If the gap is real, the table's own task stops the pipeline.
            let checkpoint = copy.checkpoint.and_then(|bytes| Checkpoint::decode(&bytes).ok());
            if checkpoint.is_some_and(|checkpoint| checkpoint.progress.next.offset < copy.topic_start) {
                return Err(Fault::Abort(format!("task {} lost rows before it had copied them", task.name(plan))));
            }
            fetcher.start(Feed::Table(task), copy.topic_start)?;
        }
        Ok(self.ends.is_empty() && self.copies.is_empty())
    }

    fn take(&mut self, plan: &Plan, feed: Feed, event: Event<'_>, open: &mut Open) -> Result<(), MissingSchema> {
        match feed {
            Feed::Table(task) => self.take_from_topic(plan, task, event, open),
            Feed::TableCopy(task) => self.take_from_copy(plan, task, event, open),
            Feed::Input(_) | Feed::State(_) => unreachable!("the loader reads only tables"),
        }
    }

    fn take_from_copy(
        &mut self,
        plan: &Plan,
        task: TaskId,
        event: Event<'_>,
        open: &mut Open,
    ) -> Result<(), MissingSchema> {
        let Some(copy) = self.copies.get_mut(&task) else { return Ok(()) };
        let message = match event {
            Event::End(offset) => {
                copy.next = offset;
                return Ok(());
            }
            Event::Message(message) => message,
        };
        if message.key.and_then(Key::parse) == Some(Key::Checkpoint) {
            copy.checkpoint = message.value.map(<[u8]>::to_vec);
        }
        match copy.reader.read(&plan.stages[task.stage].topic, message) {
            Some(row) if row.origin.offset < copy.topic_start => load(plan, task, row, open)?,
            // The topic still has this row. It may have replaced an older copy, so loading must get as far.
            Some(row) => {
                let end = self.ends.entry(task).or_default();
                *end = (*end).max(row.origin.offset + 1);
            }
            None => {}
        }
        copy.next = message.origin.offset + 1;
        Ok(())
    }

    fn take_from_topic(
        &mut self,
        plan: &Plan,
        task: TaskId,
        event: Event<'_>,
        open: &mut Open,
    ) -> Result<(), MissingSchema> {
        let next = match event {
            Event::End(offset) => offset,
            Event::Message(message) => {
                load(plan, task, message, open)?;
                message.origin.offset + 1
            }
        };
        if self.ends.get(&task).is_some_and(|&end| next >= end) {
            self.ends.remove(&task);
        }
        Ok(())
    }

    fn spill(&mut self, table: usize, open: &mut Open) -> io::Result<()> {
        let store = open.caches().0.stores().nth(table).expect("a table of this plan");
        let budget = merge_budget(store.hot_bytes());
        store.spill().and_then(|()| store.compact(None, budget))?;
        self.task_store
            .keep_files(&open.caches().0.stores().flat_map(|store| store.files_in_use()).collect::<BTreeSet<_>>())
    }

    fn stop(self, fetcher: &mut impl Fetcher) {
        self.feeds.into_iter().for_each(|feed| fetcher.stop(feed));
    }
}

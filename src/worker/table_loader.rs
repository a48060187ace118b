//! Loads the tables of the lookups of the latest row, once for a process, and then follows them. It has a thread and
//! a fetcher of its own, so that a worker which waits for a sink leaves no other with stale rows.
//!
//! Where retention has removed the start of a partition, the rows before it come first, from [`super::table_copy`].

use std::collections::BTreeMap;
use std::io;

use super::backoff::Backoff;
use super::checkpoint::{Checkpoint, Key};
use super::fault::{Failure, Fault};
use super::hold::RefusalRun;
use super::input::FORGET_INTERVAL;
use super::local_store::merge_budget;
use super::pipeline::Pipeline;
use super::ports::{Bounds, Cache, Clock, Event, Feed, Fetcher};
use super::schemas::{self, Registry};
use super::shared::{Directives, LoadedTables, SharedState};
use super::table_copy::CopyReader;
use super::table_files::{ReadTo, TableFiles};
use crate::engine::{Tables, TaskId};
use crate::format::decode::{MissingSchema, Schemas};
use crate::model::event_time::WallTime;
use crate::model::record::Record;
use crate::plan::SourceId;
use crate::state::Store;

const NAME: &str = "the table loader";
/// All in milliseconds. A registry's refusal may be cached for `REFUSAL_LIFE`, so tables with a gap are loaded again
/// only after that.
const READ_WAIT: i64 = 50;
const REFUSAL_LIFE: i64 = 3_000;
const SAVE_INTERVAL: i64 = 10 * 60_000;
/// Memory is weighed each time about this much has been read.
const STEP_BYTES: usize = 1 << 20;

pub struct TableLoader<'p> {
    pub pipeline: &'p Pipeline<'p>,
    pub registry: Option<&'p dyn Registry>,
    pub cache: &'p dyn Cache,
    pub clock: &'p dyn Clock,
    pub shared: &'p SharedState,
    /// The tables' share of `state_memory`.
    pub memory: usize,
    /// The `delete.retention.ms` of each source whose topic is compacted.
    pub tombstone_lives: BTreeMap<SourceId, i64>,
    /// It ends once the tables are in the local store, from which a later loader goes on.
    pub only_saves: bool,
}

impl TableLoader<'_> {
    /// Works until the process is told to stop. Only a fault that nothing mends is an error.
    pub fn run(&self, fetcher: &mut impl Fetcher) -> Result<(), Failure> {
        let (mut backoff, mut is_saved_copy_good) = (Backoff::new(NAME.into(), self.clock), true);
        while !self.shared.directives().stop {
            let outcome = Load::begin(self, is_saved_copy_good, fetcher).and_then(|mut load| {
                let outcome = load.follow(fetcher, &mut backoff);
                is_saved_copy_good = load.tables.damage().is_none();
                outcome
            });
            match outcome {
                Ok(()) => break,
                Err(Fault::Fatal(failure)) => return Err(failure),
                Err(fault) => {
                    self.shared.update(|directives| directives.tables = LoadedTables::default());
                    self.tasks()
                        .flat_map(|task| [Feed::Table(task), Feed::TableCopy(task)])
                        .for_each(|feed| fetcher.stop(feed));
                    backoff.wait(&Fault::Retry(format!("a lookup table is loaded again: {fault}")));
                }
            }
        }
        Ok(())
    }

    fn tasks(&self) -> impl Iterator<Item = TaskId> {
        Tables::sources(self.pipeline.plan).flat_map(|source| self.pipeline.layout.tasks_of(source))
    }

    fn bounds(&self, feed: fn(TaskId) -> Feed, fetcher: &mut impl Fetcher) -> Result<BTreeMap<TaskId, Bounds>, Fault> {
        Ok(self.tasks().zip(fetcher.bounds(&self.tasks().map(feed).collect::<Vec<_>>())?).collect())
    }

    /// Whether reading on from `read` would miss no row and no tombstone.
    fn can_go_on(&self, task: TaskId, read: Option<&ReadTo>, bounds: Bounds) -> bool {
        let Some(read) = read else { return bounds.start == 0 };
        let age = self.clock.now().since(read.current_at);
        (bounds.start..=bounds.end).contains(&read.next)
            && (read.next == bounds.end || self.tombstone_lives.get(&task.stage).is_none_or(|&life| age < life / 2))
    }
}

/// One loading of the tables. Any fault ends it, since they may then have a gap.
struct Load<'l, 'p> {
    loader: &'l TableLoader<'p>,
    files: TableFiles<'p>,
    tables: Tables,
    schemas: Schemas,
    read: BTreeMap<TaskId, ReadTo>,
    /// The partitions that lookups wait for, and up to which offset.
    ends: BTreeMap<TaskId, i64>,
    /// The partitions whose topic is read only after their copy.
    copies: BTreeMap<TaskId, CopyLoad>,
    gap: Gap,
    /// The tick of the last save, and whether any row has come since.
    saved_at: Option<i64>,
    has_unsaved: bool,
}

struct CopyLoad {
    reader: CopyReader,
    /// What is left to read of the state partition.
    unread: Bounds,
    checkpoint: Option<Vec<u8>>,
}

impl<'l, 'p> Load<'l, 'p> {
    fn begin(loader: &'l TableLoader<'p>, may_reuse: bool, fetcher: &mut impl Fetcher) -> Result<Self, Fault> {
        let (plan, now) = (loader.pipeline.plan, loader.clock.now());
        let bounds = loader.bounds(Feed::Table, fetcher)?;
        let mut files = TableFiles::new(plan, loader.cache.open("lookup tables"));
        let saved = files.open(|read| {
            may_reuse
                && bounds.iter().all(|(&task, &bounds)| loader.can_go_on(task, read.get(&task.name(plan)), bounds))
        });
        let saved = saved.inspect_err(|error| tracing::warn!("the lookup tables are rebuilt from Kafka: {error}"));
        let (tables, saved, copy_bounds) = match saved.ok().flatten() {
            Some((tables, saved)) => (tables, saved, BTreeMap::new()),
            None => {
                let tables = files.wipe().map_err(|error| Fault::local(&error))?;
                let has_expired = bounds.values().any(|bounds| bounds.start > 0);
                (
                    tables,
                    BTreeMap::new(),
                    if has_expired { loader.bounds(Feed::TableCopy, fetcher)? } else { BTreeMap::new() },
                )
            }
        };
        let (mut read, mut ends, mut copies) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for (task, Bounds { start, end }) in bounds {
            let from = saved.get(&task.name(plan)).copied().unwrap_or(ReadTo { next: start, current_at: now });
            match copy_bounds.get(&task).filter(|copy| start > 0 && copy.start < copy.end) {
                Some(&unread) => {
                    fetcher.start(Feed::TableCopy(task), unread.start)?;
                    copies.insert(task, CopyLoad { reader: CopyReader::default(), unread, checkpoint: None });
                }
                None => fetcher.start(Feed::Table(task), from.next)?,
            }
            read.insert(task, from);
            ends.insert(task, end);
        }
        let unread: i64 = ends.iter().map(|(task, end)| end - read[task].next).sum();
        let kept = if saved.is_empty() { "" } else { ", on top of what the state folder has" };
        tracing::info!("loading {unread} offsets of lookup tables{kept}");
        let (schemas, gap) = Default::default();
        Ok(Self { loader, files, tables, schemas, read, ends, copies, gap, saved_at: None, has_unsaved: false })
    }

    fn follow(&mut self, fetcher: &mut impl Fetcher, backoff: &mut Backoff<'_>) -> Result<(), Fault> {
        let TableLoader { shared, clock, .. } = self.loader;
        let mut forgotten_at = clock.ticks();
        while !shared.directives().stop {
            self.leave_copies(fetcher)?;
            self.ends.retain(|task, end| self.read[task].next < *end);
            let is_current = self.ends.is_empty() && self.copies.is_empty();
            self.publish(is_current);
            if is_current && self.saved_at.is_none_or(|at| clock.ticks() >= at + SAVE_INTERVAL) {
                backoff.note_recovery("has the lookup tables, and lookups go on");
                self.save().map_err(|error| Fault::local(&error))?;
                if self.loader.only_saves {
                    return Ok(());
                }
            }
            // An id that was unknown once may be given out later.
            if clock.ticks() >= forgotten_at + FORGET_INTERVAL {
                forgotten_at = clock.ticks();
                self.schemas.forget_refusals();
            }
            match self.read(fetcher) {
                Ok(None) => {}
                Ok(Some((feed, offset, schema))) => {
                    fetcher.stop(feed);
                    self.await_schema(schema, fetcher, backoff)?;
                    fetcher.start(feed, offset)?;
                }
                Err(fault @ Fault::Retry(_)) => backoff.wait(&fault),
                Err(fault) => return Err(fault),
            }
            self.fit_memory().map_err(|error| Fault::local(&error))?;
            if self.gap.run.is_outage() {
                return self.await_end_of_outage();
            }
        }
        if let Err(error) = self.save() {
            tracing::warn!("the lookup tables could not be saved, so the next start reads more of them: {error}");
        }
        Ok(())
    }

    /// Tells the workers of the tables, and whether lookups may use them now.
    fn publish(&self, is_current: bool) {
        let (shared, bytes) = (self.loader.shared, self.tables.resident_bytes() / STEP_BYTES * STEP_BYTES);
        let known = &shared.directives().tables;
        if known.rows.is_none() || (known.is_current, known.bytes) != (is_current, bytes) {
            let rows = Some(self.tables.rows());
            shared.update(|directives| directives.tables = LoadedTables { rows, is_current, bytes });
        }
    }

    /// Goes on from each copy that has been read to its topic.
    fn leave_copies(&mut self, fetcher: &mut impl Fetcher) -> Result<(), Fault> {
        for (task, copy) in self.copies.extract_if(.., |_, copy| copy.unread.start >= copy.unread.end) {
            fetcher.stop(Feed::TableCopy(task));
            // If the gap is real, the table's own task stops the pipeline.
            let (checkpoint, topic_start) =
                (copy.checkpoint.and_then(|bytes| Checkpoint::decode(&bytes).ok()), self.read[&task].next);
            if checkpoint.is_some_and(|checkpoint| checkpoint.progress.next.offset < topic_start) {
                let task = task.name(self.loader.pipeline.plan);
                return Err(Fault::Abort(format!("task {task} lost rows before it had copied them")));
            }
            fetcher.start(Feed::Table(task), topic_start)?;
        }
        Ok(())
    }

    /// Reads a little. Gives the message that it stopped at for want of a schema, if any.
    fn read(&mut self, fetcher: &mut impl Fetcher) -> Result<Option<(Feed, i64, MissingSchema)>, Fault> {
        let (mut bytes, mut untaken) = (0, None);
        fetcher.read(READ_WAIT, |feed, event| {
            let taken = match feed {
                Feed::Table(task) => self.take_from_topic(task, event),
                Feed::TableCopy(task) => self.take_from_copy(task, event),
                Feed::Input(_) | Feed::State(_) => unreachable!("the loader reads only tables"),
            };
            if let Event::Message(message) = event {
                bytes += message.size() + 64;
                untaken = taken.err().map(|schema| (feed, message.origin.offset, schema));
            }
            untaken.is_none() && bytes < STEP_BYTES && !self.gap.run.is_outage()
        })?;
        Ok(untaken)
    }

    fn take_from_topic(&mut self, task: TaskId, event: Event<'_>) -> Result<(), MissingSchema> {
        let next = match event {
            Event::End(offset) => offset,
            Event::Message(row) => {
                self.gap.load(self.loader, (task, *row), &mut self.tables, &mut self.schemas)?;
                self.has_unsaved = true;
                row.origin.offset + 1
            }
        };
        let read = self.read.get_mut(&task).expect("only tables are read");
        read.next = read.next.max(next);
        Ok(())
    }

    fn take_from_copy(&mut self, task: TaskId, event: Event<'_>) -> Result<(), MissingSchema> {
        let Some(copy) = self.copies.get_mut(&task) else { return Ok(()) };
        copy.unread.start = match event {
            Event::End(offset) => offset,
            Event::Message(message) => {
                if message.key.and_then(Key::parse) == Some(Key::Checkpoint) {
                    copy.checkpoint = message.value.map(<[u8]>::to_vec);
                }
                match copy.reader.read(&self.loader.pipeline.plan.stages[task.stage].topic, *message) {
                    Some(row) if row.origin.offset < self.read[&task].next => {
                        self.gap.load(self.loader, (task, row), &mut self.tables, &mut self.schemas)?;
                        self.has_unsaved = true;
                    }
                    // The topic still has this row. It may have replaced an older copy, so loading must get as far.
                    Some(row) => {
                        let end = self.ends.entry(task).or_default();
                        *end = (*end).max(row.origin.offset + 1);
                    }
                    None => {}
                }
                message.origin.offset + 1
            }
        };
        Ok(())
    }

    /// Lookups wait meanwhile. After an outage of the registry, they also wait for the rows that came during it.
    fn await_schema(
        &mut self,
        schema: MissingSchema,
        fetcher: &mut impl Fetcher,
        backoff: &mut Backoff<'_>,
    ) -> Result<(), Fault> {
        let TableLoader { shared, registry, .. } = self.loader;
        self.publish(false);
        while !shared.directives().stop {
            match schemas::fetch(*registry, schema, &mut self.schemas) {
                Ok(()) => break,
                Err(fault @ Fault::Fatal(_)) => return Err(fault),
                Err(fault) => backoff.wait(&fault),
            }
        }
        self.ends
            .extend(self.loader.bounds(Feed::Table, fetcher)?.into_iter().map(|(task, bounds)| (task, bounds.end)));
        Ok(())
    }

    /// Stops the lookups, which would find nothing, until the tables' own tasks are past the skipped rows.
    fn await_end_of_outage(&mut self) -> Result<(), Fault> {
        let TableLoader { shared, clock, .. } = self.loader;
        tracing::warn!("the schema registry refuses nearly every row of a lookup table, so lookups wait");
        shared.update(|directives| directives.tables = LoadedTables::default());
        let mut since = clock.ticks();
        while clock.ticks() < since + REFUSAL_LIFE && !shared.directives().stop {
            if !self.gap.skipped.iter().all(|(&task, &offset)| has_passed(&shared.directives(), task, offset)) {
                since = clock.ticks();
            }
            clock.sleep(READ_WAIT);
        }
        Err(Fault::Abort("its source is no longer held".into()))
    }

    /// Spills the largest table once they no longer fit.
    fn fit_memory(&mut self) -> io::Result<()> {
        if let Some(why) = self.tables.damage() {
            return Err(io::Error::other(why));
        }
        let sum = |bytes: fn(&Store) -> usize| self.tables.iter().map(|table| table.read(bytes)).sum::<usize>();
        // Filters and indexes cannot be spilled. However large they grow, some room is left for hot rows.
        let room = self.loader.memory.saturating_sub(sum(Store::index_bytes)).max(self.loader.memory / 2);
        let largest = self.tables.iter().max_by_key(|table| table.read(Store::hot_bytes));
        let is_worth_spilling = |store: &Store| store.hot_bytes() > Store::default().hot_bytes();
        let Some(largest) = largest.filter(|largest| sum(Store::hot_bytes) > room && largest.read(is_worth_spilling))
        else {
            return Ok(());
        };
        let mut store = largest.lock();
        let budget = merge_budget(store.hot_bytes());
        store.spill().and_then(|()| store.compact(None, budget))?;
        drop(store);
        self.has_unsaved = true;
        self.save()
    }

    fn save(&mut self) -> io::Result<()> {
        let TableLoader { pipeline, shared, clock, .. } = self.loader;
        let (snapshot, ticks) = (&shared.directives().snapshot, clock.ticks());
        for (task, read) in &mut self.read {
            if snapshot.tasks.get(task).is_some_and(|offsets| read.next >= offsets.end) {
                read.current_at = read.current_at.max(WallTime(clock.now().0 - (ticks - snapshot.taken)));
            }
        }
        // The registry may come to know the ids that it refused, and a restart must then load those rows.
        let is_whole = self.copies.is_empty() && !self.gap.has_refusals;
        let partitions = self.read.iter().map(|(task, read)| (task.name(pipeline.plan), *read));
        let has_changed = std::mem::take(&mut self.has_unsaved);
        self.saved_at = self.ends.is_empty().then_some(ticks);
        self.files.save(&self.tables, has_changed, is_whole.then(|| partitions.collect()))
    }
}

/// The rows that were skipped because the registry refused their ids. The table's own task meets the same rows, and
/// is held until the registry knows them or a user releases them. The tables are then loaded again.
#[derive(Default)]
struct Gap {
    run: RefusalRun,
    /// The last skipped offset of each partition whose task has yet to get there.
    skipped: BTreeMap<TaskId, i64>,
    has_refusals: bool,
}

impl Gap {
    /// Loads a row, and notes whether the registry refused it.
    fn load(
        &mut self,
        TableLoader { pipeline, shared, clock, .. }: &TableLoader<'_>,
        (task, row): (TaskId, Record<'_>),
        tables: &mut Tables,
        schemas: &mut Schemas,
    ) -> Result<(), MissingSchema> {
        tables.load(pipeline.plan, task.stage, row, schemas, clock.now())?;
        if schemas.refusal.take().is_none() {
            self.run.note_accepted(1);
            return Ok(());
        }
        self.has_refusals = true;
        let (directives, offset) = (shared.directives(), row.origin.offset);
        let is_past_the_end = directives.run.as_ref().is_some_and(|run| offset >= run.end_of(pipeline.plan, task));
        // A task that itself waits for the tables could never get past the row.
        if !has_passed(&directives, task, offset) && !is_past_the_end && !pipeline.needs_loaded_tables(task.stage) {
            self.run.note_refused(1);
            self.skipped.insert(task, offset);
        }
        Ok(())
    }
}

fn has_passed(directives: &Directives, task: TaskId, offset: i64) -> bool {
    directives.snapshot.tasks.get(&task).is_some_and(|offsets| offsets.has_reached(offset + 1))
}

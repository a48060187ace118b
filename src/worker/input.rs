//! Gives what the fetcher reads to the tasks, the restores and the lookup tables, and gets the schemas that they need.
//!
//! A message whose schema the registry cannot give yet is read again later. Until then the worker commits what it has,
//! and reads nothing more.

use super::context::Context;
use super::fault::Fault;
use super::memory;
use super::ports::{Event, Feed, Fetcher};
use super::schemas::{self, Registry};
use super::tables::LookupTables;
use super::transaction::{Enlisted, Open, Workload};
use crate::engine::{Task, TaskId};

/// Messages are handed to the producer in steps of about this size, while they are still in the processor's cache.
const SEND_BYTES: usize = 256 << 10;
/// The most bytes of state that one read applies before the local store is saved.
const RESTORE_BYTES: usize = 4 << 20;
/// The most that is read ahead during one commit.
const AHEAD_MESSAGES: usize = 30_000;
const AHEAD_BYTES: usize = 3 << 20;
/// How often ids that the registry did not know are forgotten, in milliseconds.
const FORGET_INTERVAL: i64 = 1_000;

pub struct Input<'p> {
    cx: Context<'p>,
    registry: Option<&'p dyn Registry>,
    pub tables: LookupTables<'p>,
    /// The worker's share of `state_memory`.
    memory: usize,
    was_busy: bool,
    unknown_ids_forgotten_at: i64,
}

/// A message that was not taken for want of its schema.
struct Untaken {
    feed: Feed,
    offset: i64,
    schema: u32,
}

impl<'p> Input<'p> {
    pub fn new(cx: Context<'p>, registry: Option<&'p dyn Registry>, tables: LookupTables<'p>, memory: usize) -> Self {
        Self { unknown_ids_forgotten_at: cx.clock.ticks(), cx, registry, tables, memory, was_busy: false }
    }

    /// Whether the last read gave anything.
    pub fn was_busy(&self) -> bool {
        self.was_busy
    }

    /// Reads until there is enough to send, or with `singly` until there is anything. If nothing has been fetched, it
    /// waits up to `wait` milliseconds.
    pub fn read(
        &mut self,
        wait: i64,
        singly: bool,
        work: &mut Workload<'p>,
        fetcher: &mut impl Fetcher,
    ) -> Result<(), Fault> {
        self.was_busy = false;
        if work.open.batch().is_full() || work.open.caches().1.wanted.is_some() {
            return Ok(());
        }
        let (ticks, enough, mut loaded, mut untaken) =
            (self.cx.clock.ticks(), if singly { 1 } else { SEND_BYTES }, 0, Vec::new());
        let outcome = fetcher.read(wait, |feed, event| {
            self.was_busy = true;
            loaded += self.give(feed, event, ticks, work);
            if let (Some(_), Event::Message(message)) = (work.open.caches().1.wanted, event) {
                while schemas::fetch(self.registry, work.open.caches().1) == Ok(true) {
                    loaded += self.give(feed, event, ticks, work);
                }
                let offset = message.origin.offset;
                // Tables and inputs are read in turn, so one read can leave a message of each.
                untaken.extend(work.open.caches().1.wanted.take().map(|schema| Untaken { feed, offset, schema }));
                // The registry took time, so a commit may be due.
                return false;
            }
            let batch = work.open.batch();
            !batch.is_full() && batch.waiting_bytes() < enough && loaded < RESTORE_BYTES
        });
        if let Err(fault @ Fault::Abort(_)) = outcome {
            // The fetcher may have stopped following a table.
            return Err(self.tables.invalidate(fault));
        }
        self.read_again(untaken, &mut work.open, fetcher)?;
        if loaded > 0 {
            self.tables.check_for_gap()?;
            for (_, restore) in work.tasks.restores_mut().filter(|(_, restore)| restore.has_unsaved()) {
                restore.save()?;
            }
            self.fit_memory(work)?;
        }
        outcome
    }

    /// Returns about how many bytes the event added to state that is being loaded.
    #[inline]
    fn give(&mut self, feed: Feed, event: Event<'_>, ticks: i64, work: &mut Workload<'p>) -> usize {
        match feed {
            Feed::Input(id) => {
                give_to_task(id, event, ticks, work);
                0
            }
            Feed::State(id) => work.tasks.get_restore_mut(id).map_or(0, |restore| restore.take(event)),
            Feed::Table(_) | Feed::TableCopy(_) => {
                self.tables.take(feed, event, &mut work.open);
                1
            }
        }
    }

    /// Lets the tasks that keep no state start on the next transaction while the last one commits. What they make
    /// stays in memory, and any fault drops it.
    pub fn read_ahead(
        &mut self,
        work: &mut Workload<'p>,
        fetcher: &mut impl Fetcher,
        is_committing: &dyn Fn() -> bool,
    ) -> Result<(), Fault> {
        let plan = self.cx.pipeline.plan;
        let ids = work.tasks.running_mut().map(|task| task.id());
        let feeds: Vec<_> = ids.filter(|id| Task::store_names(plan, id.stage).is_empty()).map(Feed::Input).collect();
        if feeds.is_empty() || !self.was_busy || work.open.caches().1.wanted.is_some() {
            return Ok(());
        }
        let (ticks, mut taken, mut untaken) = (self.cx.clock.ticks(), 0, None);
        fetcher.read_while(is_committing, &feeds, |feed, event| {
            let Feed::Input(id) = feed else { unreachable!("only inputs were asked for") };
            give_to_task(id, event, ticks, work);
            if let (Some(schema), Event::Message(message)) = (work.open.caches().1.wanted, event) {
                untaken = Some(Untaken { feed, offset: message.origin.offset, schema });
            }
            taken += 1;
            let batch = work.open.batch();
            untaken.is_none() && !batch.is_full() && batch.waiting_bytes() < AHEAD_BYTES && taken < AHEAD_MESSAGES
        })?;
        self.read_again(untaken, &mut work.open, fetcher)
    }

    /// Has the fetcher go back to each message that was not taken.
    fn read_again(
        &mut self,
        untaken: impl IntoIterator<Item = Untaken>,
        open: &mut Open,
        fetcher: &mut impl Fetcher,
    ) -> Result<(), Fault> {
        for Untaken { feed, offset, schema } in untaken {
            open.caches().1.wanted = Some(schema);
            fetcher.stop(feed);
            // A table outlives an abort, and must not go on with a gap in it.
            fetcher.start(feed, offset).map_err(|fault| self.tables.invalidate(fault))?;
        }
        Ok(())
    }

    pub fn fit_memory(&mut self, work: &mut Workload<'p>) -> Result<(), Fault> {
        memory::fit(self.memory, work, &mut self.tables)
    }

    /// Settles which schema each sink writes with. No task may start before that, since one may have results at once.
    pub fn settle_subjects(&self) -> Result<(), Fault> {
        schemas::settle(self.registry, self.cx.pipeline.plan)
    }

    /// Asks the registry for the schema that a message waits for, and says whether one has now come.
    pub fn await_schema(&mut self, open: &mut Open) -> Result<bool, Fault> {
        let (_, schemas) = open.caches();
        if self.cx.clock.ticks() >= self.unknown_ids_forgotten_at + FORGET_INTERVAL {
            self.unknown_ids_forgotten_at = self.cx.clock.ticks();
            schemas.forget_refusals();
        }
        schemas::fetch(self.registry, schemas)
    }
}

#[inline]
fn give_to_task(id: TaskId, event: Event<'_>, ticks: i64, work: &mut Workload<'_>) {
    if let Some(task) = work.tasks.get_running_mut(id).filter(|task| task.is_moved_by(&event)) {
        let Enlisted { task, env } = work.open.enlist(task);
        task.take(event, ticks, env);
    }
}

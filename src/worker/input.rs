//! Gives what the fetcher reads to the tasks and the restores, and gets the schemas that they need.
//!
//! A message whose schema the registry cannot give yet is read again later. Until then the worker commits what it has,
//! and reads nothing more.

use super::context::Context;
use super::fault::Fault;
use super::memory;
use super::ports::{Event, Feed, Fetcher};
use super::schemas::{self, Registry};
use super::transaction::{Enlisted, Workload};
use crate::engine::batch::Batch;
use crate::engine::{Progress, Task, TaskId};
use crate::format::decode::MissingSchema;

/// Messages are handed to the producer in steps of about this size, while they are still in the processor's cache.
const SEND_BYTES: usize = 256 << 10;
/// The most bytes of state that one read applies before the local store is saved.
const RESTORE_BYTES: usize = 4 << 20;
/// The most that is read ahead during one commit.
const AHEAD_MESSAGES: usize = 30_000;
const AHEAD_BYTES: usize = 3 << 20;
/// How often ids that the registry did not know are forgotten, in milliseconds.
pub const FORGET_INTERVAL: i64 = 1_000;

pub struct Input<'p> {
    cx: Context<'p>,
    registry: Option<&'p dyn Registry>,
    /// The worker's share of `state_memory`.
    memory: usize,
    was_busy: bool,
    /// How many events the open transaction has taken, and how many may be read ahead for the next.
    taken: usize,
    most_ahead: usize,
    unknown_ids_forgotten_at: i64,
}

/// A message that was not taken for want of its schema.
struct Untaken {
    feed: Feed,
    offset: i64,
    schema: MissingSchema,
}

impl<'p> Input<'p> {
    pub fn new(cx: Context<'p>, registry: Option<&'p dyn Registry>, memory: usize) -> Self {
        Self {
            unknown_ids_forgotten_at: cx.clock.ticks(),
            cx,
            registry,
            memory,
            was_busy: false,
            taken: 0,
            most_ahead: 0,
        }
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
        if work.open.batch().is_full() || work.awaited_schema.is_some() {
            return Ok(());
        }
        let (enough, mut loaded, mut untaken) = (if singly { 1 } else { SEND_BYTES }, 0, None);
        let outcome = fetcher.read(wait, |feed, event| {
            self.was_busy = true;
            self.taken += 1;
            let progress = self.give(feed, event, work, &mut loaded);
            if let (Progress::NeedsSchema(mut schema), Event::Message(message)) = (progress, event) {
                while schemas::fetch(self.registry, schema, work.open.caches().1).is_ok() {
                    match self.give(feed, event, work, &mut loaded) {
                        Progress::NeedsSchema(another) => schema = another,
                        // The registry took time, so a commit may be due.
                        _ => return false,
                    }
                }
                untaken = Some(Untaken { feed, offset: message.origin.offset, schema });
            }
            progress == Progress::Done && work.open.batch().waiting_bytes() < enough && loaded < RESTORE_BYTES
        });
        self.read_again(untaken, work, fetcher)?;
        if loaded > 0 {
            for (_, restore) in work.tasks.restores_mut().filter(|(_, restore)| restore.replica.has_unsaved()) {
                restore.replica.save()?;
            }
            self.fit_memory(work)?;
        }
        outcome
    }

    /// Adds to `loaded` about how many bytes the event added to state that is being loaded.
    #[inline]
    fn give(&mut self, feed: Feed, event: Event<'_>, work: &mut Workload<'p>, loaded: &mut usize) -> Progress {
        match feed {
            Feed::Input(id) | Feed::TableCopy(id) => give_to_task(id, feed, event, work),
            Feed::State(id) => {
                *loaded += work.tasks.get_restore_mut(id).map_or(0, |restore| restore.replica.take(event));
                Progress::new(Ok(()), work.open.batch())
            }
            Feed::Table(_) => unreachable!("only the table loader reads that"),
        }
    }

    /// Notes that a commit of `batch` begins. What is read ahead reaches the later stages all at once, so it may fill
    /// half a transaction at this one's cost for each message. Any more would overflow the local shuffle.
    pub fn note_commit(&mut self, batch: &Batch) {
        let room = std::mem::take(&mut self.taken).saturating_mul(batch.limit / 2) / batch.bytes().max(1);
        self.most_ahead = room.min(AHEAD_MESSAGES);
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
        if feeds.is_empty() || !self.was_busy || work.awaited_schema.is_some() {
            return Ok(());
        }
        let mut untaken = None;
        fetcher.read_while(is_committing, &feeds, |feed, event| {
            let Feed::Input(id) = feed else { unreachable!("only inputs were asked for") };
            let progress = give_to_task(id, feed, event, work);
            if let (Progress::NeedsSchema(schema), Event::Message(message)) = (progress, event) {
                untaken = Some(Untaken { feed, offset: message.origin.offset, schema });
            }
            self.taken += 1;
            progress == Progress::Done
                && work.open.batch().waiting_bytes() < AHEAD_BYTES
                && self.taken < self.most_ahead
        })?;
        self.read_again(untaken, work, fetcher)
    }

    /// Has the fetcher go back to the message that was not taken.
    fn read_again(
        &mut self,
        untaken: Option<Untaken>,
        work: &mut Workload<'p>,
        fetcher: &mut impl Fetcher,
    ) -> Result<(), Fault> {
        if let Some(Untaken { feed, offset, schema }) = untaken {
            work.awaited_schema = Some(schema);
            fetcher.stop(feed);
            fetcher.start(feed, offset).map_err(Fault::no_retry)?;
        }
        Ok(())
    }

    pub fn fit_memory(&mut self, work: &mut Workload<'p>) -> Result<(), Fault> {
        memory::fit(&self.cx, self.memory, work)
    }

    /// Settles which schema each sink writes with. No task may start before that, since one may have results at once.
    pub fn settle_subjects(&self) -> Result<(), Fault> {
        schemas::settle(self.registry, self.cx.pipeline.plan)
    }

    /// Asks the registry for the schema that a message waits for, and says whether one has now come.
    pub fn await_schema(&mut self, work: &mut Workload<'p>) -> Result<bool, Fault> {
        let (_, schemas) = work.open.caches();
        if self.cx.clock.ticks() >= self.unknown_ids_forgotten_at + FORGET_INTERVAL {
            self.unknown_ids_forgotten_at = self.cx.clock.ticks();
            schemas.forget_refusals();
        }
        let Some(schema) = work.awaited_schema else { return Ok(false) };
        schemas::fetch(self.registry, schema, schemas)?;
        work.awaited_schema = None;
        Ok(true)
    }
}

#[inline]
fn give_to_task(id: TaskId, feed: Feed, event: Event<'_>, work: &mut Workload<'_>) -> Progress {
    let Some(task) = work.tasks.get_running_mut(id).filter(|task| task.is_moved_by(&event)) else {
        return Progress::new(Ok(()), work.open.batch());
    };
    let Enlisted { task, env } = work.open.enlist(task);
    task.take(feed, event, env)
}

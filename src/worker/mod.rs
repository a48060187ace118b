//! A worker: one group member with one transactional producer, and the tasks that the group gives it.
//!
//! This is the protocol. It reaches the world only through [`ports`] and [`sink`], so the simulation runs it as it is.
//! [`txn`] is the commit and [`recover`] the way back from any fault.

mod blocked;
pub mod board;
pub mod checkpoint;
pub mod control;
mod crash;
mod fault;
pub mod finish;
pub mod hold;
mod local;
mod memory;
mod owned;
mod pace;
pub mod ports;
pub mod raises;
mod read;
mod recover;
pub mod replay;
mod restore;
mod rhythm;
pub mod schemas;
mod shortcut;
pub mod sink;
mod stall;
pub mod status;
mod steer;
pub mod surge;
mod suspects;
mod table_copy;
mod tables;
mod txn;

use std::collections::BTreeMap;

pub use board::Board;
pub use crash::reach;
pub use fault::{Failure, Fault};

use crate::engine::batch::{Batch, Stop};
use crate::engine::limits::Limits;
use crate::engine::{Env, Layout, Position, Tables, TaskId};
use crate::plan::sink::SinkKind;
use crate::plan::{Plan, Role, SinkId, StageId};
use control::Control;
use owned::Owned;
use ports::{Cache, Change, Clock, Log};
use restore::Restore;
use rhythm::Rhythm;
use sink::Sink;
use txn::Occasion;

/// How long a worker that is told to stop goes on recovering tasks with outside sinks, in milliseconds.
const LAST_RECOVERY: i64 = 4_000;

/// A plan, and how it lies on its cluster.
pub struct Pipeline<'p> {
    pub plan: &'p Plan,
    pub layout: Layout,
    pub control: Control,
}

impl Pipeline<'_> {
    /// The sinks outside Kafka that a stage's tasks write to.
    pub fn outside_sinks(&self, stage: StageId) -> Vec<SinkId> {
        let sinks = self.plan.stages[stage].nodes.iter().filter_map(|node| match node.role {
            Role::Sink(sink) | Role::Deliver(sink) => Some(sink),
            _ => None,
        });
        sinks.filter(|&sink| !matches!(self.plan.sinks[sink].kind, SinkKind::Kafka(_))).collect()
    }
}

/// What a worker is made from.
pub struct Parts<'p, L> {
    pub name: String,
    pub pipeline: &'p Pipeline<'p>,
    pub log: L,
    pub sinks: BTreeMap<SinkId, Box<dyn Sink + 'p>>,
    pub cache: &'p dyn Cache,
    pub clock: &'p dyn Clock,
    pub board: &'p Board,
    pub limits: Limits,
    /// Its share of `state_memory`.
    pub memory: usize,
}

/// A bad record that the worker is replaying up to, under `on_bad_record = "halt"`.
struct Halt {
    why: String,
    at: Option<(TaskId, Position)>,
}

pub struct Worker<'p, L> {
    name: String,
    pipeline: &'p Pipeline<'p>,
    log: L,
    sinks: BTreeMap<SinkId, Box<dyn Sink + 'p>>,
    cache: &'p dyn Cache,
    clock: &'p dyn Clock,
    board: &'p Board,
    reporter: status::Reporter,
    registry: Option<&'p dyn schemas::Registry>,
    memory: usize,
    env: Env,

    /// Each assigned task is in exactly one of the three that follow.
    assigned: Vec<TaskId>,
    unrestored: Vec<TaskId>,
    restoring: BTreeMap<TaskId, Restore<'p>>,
    owned: BTreeMap<TaskId, Owned<'p>>,
    loader: Option<tables::Loader>,
    /// What the group said while a sink was being waited for.
    change: Option<Change>,
    /// Why a task's last restore was of no use, and since when that has been so.
    disagreements: BTreeMap<TaskId, (String, i64)>,

    /// Whether the producer is fit for use, and whether it has an open transaction.
    fenced: bool,
    has_sent: bool,
    shortcuts: shortcut::Shortcuts,
    suspects: suspects::Suspects,
    holds: hold::Holds,
    stalls: stall::Stalls,
    halt: Option<Halt>,
    /// Faults since the last commit, and when and what the last one that was logged was.
    faults: u32,
    complaint: Option<(i64, String)>,

    rhythm: Rhythm,
    /// Whether the last read gave anything.
    is_busy: bool,
    /// The ticks at which each of these was last done.
    swept: i64,
    reported: i64,
    paced: i64,
    forgot: i64,
    surveyed: i64,
}

impl<'p, L: Log> Worker<'p, L> {
    pub fn new(Parts { name, pipeline, log, sinks, cache, clock, board, limits, memory }: Parts<'p, L>) -> Self {
        let ticks = clock.ticks();
        let rhythm = Rhythm::new(&pipeline.plan.settings, pipeline.layout.sizes.transaction_bytes, ticks);
        let batch = Batch::new(rhythm.first_limit(!sinks.is_empty()));
        Self {
            env: Env { batch, tables: Tables::default(), limits, schemas: Default::default(), now: clock.now() },
            reporter: board.reports.open(&name),
            name,
            pipeline,
            log,
            sinks,
            cache,
            clock,
            board,
            registry: None,
            memory,
            assigned: Vec::new(),
            unrestored: Vec::new(),
            restoring: BTreeMap::new(),
            owned: BTreeMap::new(),
            loader: None,
            change: None,
            disagreements: BTreeMap::new(),
            fenced: false,
            has_sent: false,
            shortcuts: Default::default(),
            suspects: Default::default(),
            holds: Default::default(),
            stalls: Default::default(),
            halt: None,
            faults: 0,
            complaint: None,
            rhythm,
            is_busy: false,
            swept: ticks,
            reported: ticks,
            paced: ticks,
            forgot: ticks,
            surveyed: i64::MIN,
        }
    }

    /// Does a little work, or waits a little for some. Only a fault that nothing can mend is an error.
    pub fn run_once(&mut self) -> Result<(), Failure> {
        let outcome = self.work();
        self.report_turn(&outcome);
        outcome.or_else(|fault| self.bear(fault))
    }

    /// Commits what there is, and has the outside sinks finish what they have open.
    pub fn close(&mut self) -> Result<(), Fault> {
        match self.commit_for_the_last_time() {
            // The held tasks now pause, so the others can commit, and nothing is left prepared.
            Err(Fault::Held) => {
                self.drop_work();
                self.commit_for_the_last_time()
            }
            outcome => outcome,
        }
    }

    fn commit_for_the_last_time(&mut self) -> Result<(), Fault> {
        // A task that is still recovering would leave its files unfinished, and perhaps a transaction prepared.
        let deadline = self.clock.ticks() + LAST_RECOVERY;
        while self.is_recovering_a_sink() && self.change.is_none() && self.clock.ticks() < deadline {
            self.commit(Occasion::Closing)?;
            self.settle_subjects()?;
            self.recover()?;
            self.read()?;
            self.await_schema()?;
        }
        // A sink may need a commit to seal its work, and more to drop its handles.
        for _ in 0..4 {
            self.commit(Occasion::Closing)?;
            for owned in self.owned.values_mut() {
                owned.dirty = owned.phase == owned::Phase::Working && !owned.checkpoint.handles.is_empty();
            }
        }
        // Only after this may a sink be removed: a task that has nothing more to write has left nothing behind.
        for owned in self.owned.values_mut().filter(|owned| owned.phase == owned::Phase::Working) {
            if !owned.dirty && !owned.task.is_behind() {
                owned.dirty = !std::mem::take(&mut owned.checkpoint.open).is_empty();
            }
        }
        self.commit(Occasion::Closing)
    }

    fn is_recovering_a_sink(&self) -> bool {
        let is_working = |id| self.owned.get(id).is_some_and(|owned| owned.phase == owned::Phase::Working);
        self.assigned.iter().any(|id| !is_working(id) && !self.pipeline.outside_sinks(id.stage).is_empty())
    }

    pub fn into_log(self) -> L {
        self.log
    }

    fn work(&mut self) -> Result<(), Fault> {
        let orders = self.board.orders();
        self.env.now = self.clock.now();
        self.follow_group()?;
        if let Some(why) = &orders.hold {
            return self.stand_still(why);
        }
        self.settle_subjects()?;
        self.reporter.enter(Some(status::Call::Recovery), self.env.now);
        self.recover()?;
        self.reporter.enter(None, self.env.now);
        self.retry_held_tasks(&orders)?;
        self.steer(&orders)?;
        self.replay(&orders)?;
        self.read()?;
        self.send_batch().map_err(Fault::no_retry)?;
        if self.env.batch.is_full() || self.until_commit() == Some(0) {
            self.commit(if orders.closing { Occasion::Closing } else { Occasion::Due })?;
        }
        self.report_halt();
        self.await_schema()
    }

    /// Waits for a topic to be fit again, with no transaction left open to block its readers.
    fn stand_still(&mut self, why: &str) -> Result<(), Fault> {
        if self.has_sent || !self.owned.is_empty() {
            self.drop_work();
        }
        if !self.fenced {
            self.fenced = self.log.fence().is_ok();
        }
        Err(Fault::Retry(why.into()))
    }

    /// The time left until a commit is due, if there is anything to commit.
    fn until_commit(&self) -> Option<i64> {
        let due = self.rhythm.due(self.is_busy);
        self.owned.values().any(|owned| owned.dirty).then(|| (due - self.clock.ticks()).max(0))
    }

    /// Makes sure that nothing in the batch forbids a commit.
    fn check_batch(&mut self) -> Result<(), Fault> {
        self.env.batch.warnings.drain(..).for_each(|warning| self.board.warn_once(warning));
        self.owned.values_mut().try_for_each(Owned::check_stores)?;
        let damage = self.env.tables.stores().find_map(|store| store.damage().map(ToString::to_string));
        if let Some(why) = damage {
            return Err(self.drop_tables(&why));
        }
        match self.env.batch.stop.take() {
            None => Ok(()),
            Some(Stop::Malformed(why)) => Err(Fault::unfit(why)),
            // Part of the bad record's work may be in the transaction, so all of it is dropped and done again.
            Some(Stop::Halt { why, at: Some(at) })
                if self.owned[&at.0].task.stop_before.is_none_or(|stop| stop > at.1) =>
            {
                self.halt = Some(Halt { why, at: Some(at) });
                Err(Fault::Abort(String::new()))
            }
            Some(Stop::Halt { why, .. }) => Err(Fault::Fatal(halted(&why))),
        }
    }

    /// Tells the process once all that came before a bad record is committed.
    fn report_halt(&mut self) {
        if let Some(Halt { why, at: Some((id, _)) }) = &self.halt
            && self
                .owned
                .get(id)
                .is_some_and(|owned| owned.task.is_stopped() && !owned.dirty && owned.phase == owned::Phase::Working)
            && self.board.orders().halted.is_none()
        {
            self.board.update(|orders| orders.halted = Some((*id, halted(why).to_string())));
        }
    }

    fn note_commit(&mut self, bytes: usize) {
        self.env.batch.limit = self.rhythm.note_commit(self.clock.ticks(), bytes, self.env.batch.limit);
        self.suspects.note_commit();
        self.faults = 0;
        if self.complaint.take().is_some() {
            tracing::info!("{} is committing again", self.name);
        }
    }

    fn bear(&mut self, fault: Fault) -> Result<(), Failure> {
        if let Fault::Abort(why) | Fault::Refused(why) = &fault
            && !why.is_empty()
        {
            self.note_stalls(why);
        }
        let (why, aborts) = match fault {
            Fault::Held => {
                self.drop_work();
                // A retry is a small batch, so that it costs the sink little.
                self.env.batch.limit = self.env.batch.limit.min(self.rhythm.first_limit(true));
                return Ok(());
            }
            Fault::Fatal(failure) => return Err(failure),
            Fault::Retry(why) => (format!("is waiting: {why}"), false),
            Fault::Abort(why) if why.is_empty() => {
                self.drop_work();
                return Ok(());
            }
            Fault::Abort(why) => (format!("goes back to its last commit: {why}"), true),
            Fault::Refused(why) => {
                self.suspects.note_refusal();
                (format!("goes back to its last commit: {why}"), true)
            }
        };
        let ticks = self.clock.ticks();
        if self.complaint.as_ref().is_none_or(|(at, last)| ticks >= at + if *last == why { 30_000 } else { 1_000 }) {
            tracing::warn!("{} {why}", self.name);
            self.complaint = Some((ticks, why));
        }
        if aborts {
            self.drop_work();
            // A transaction that was too large to finish in time would fail in the same way for ever.
            self.env.batch.limit = Rhythm::halved(self.env.batch.limit);
        }
        self.clock.sleep((10 << self.faults.min(7)).min(if aborts { 1_000 } else { 200 }));
        self.faults += 1;
        Ok(())
    }
}

fn halted(why: &str) -> Failure {
    // This goes to the log, where no part of a record belongs.
    let why = crate::model::redact::values(why);
    Failure::Failed(format!(
        "{why}\n  fix: mend the pipeline, or set dead_letter.on_bad_record to \"dead_letter\" to set the record aside"
    ))
}

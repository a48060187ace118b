//! A worker: one group member with one transactional producer, and the tasks that the group gives it.
//!
//! This is the protocol. It reaches the world only through [`ports`], [`sink`] and [`schemas`], so the simulation runs
//! it as it is. This file is the loop, [`transaction`] is the commit, and [`recovery`] is the way back from any fault.

mod alignment;
pub mod assignment;
mod backoff;
mod blocked;
mod blocks;
pub mod checkpoint;
mod commit_policy;
mod context;
pub mod control;
mod crash;
mod fault;
pub mod finish;
mod flow;
mod gathering;
pub mod hold;
mod idleness;
mod input;
mod isolator;
mod local_shuffle;
mod local_store;
mod membership;
mod memory;
mod pipeline;
pub mod ports;
pub mod presence;
pub mod raises;
mod recovery;
mod release;
pub mod replay;
mod replayer;
pub mod replica;
mod restore;
pub mod schemas;
pub mod shared;
pub mod sink;
pub mod sparse_shuffle;
mod stall;
mod standby;
mod state_key;
pub mod status;
pub mod subscription;
pub mod surge;
mod table_barrier;
mod table_copy;
mod table_files;
mod table_loader;
mod table_resend;
mod tables;
pub mod tap;
mod task;
mod tasks;
mod transaction;
mod warmer;
mod write_order;

use std::collections::BTreeMap;

pub use crash::reach;
pub use fault::{Failure, Fault};
pub use pipeline::Pipeline;
pub use shared::SharedState;
pub use table_loader::TableLoader;
pub use warmer::Warmer;

use crate::engine::TaskId;
use crate::engine::limits::Limits;
use crate::model::redact;
use crate::plan::SinkId;
use backoff::Backoff;
use blocks::Blocks;
use context::Context;
use flow::FlowControl;
use input::Input;
use membership::Membership;
use ports::{Cache, Change, Clients, Clock, Fetcher, Group, TxnProducer};
use recovery::Recovery;
use schemas::Registry;
use sink::Sink;
use status::Call;
use task::ActiveTask;
use transaction::{CommitReason, Committer, Workload};

/// The longest wait for input before the group is polled again, in milliseconds: with tasks, and with none or
/// while records wait for a table.
const INPUT_WAIT: i64 = 50;
const ASSIGNMENT_WAIT: i64 = 10;
/// How long a worker that is told to stop goes on recovering tasks with outside sinks, in milliseconds.
const LAST_RECOVERY: i64 = 4_000;
/// A sink may need one commit to seal its work, and more to drop its handles.
const CLOSING_COMMITS: usize = 4;

/// What a worker is made from.
pub struct Parts<'p, G, F, P> {
    pub name: String,
    pub pipeline: &'p Pipeline<'p>,
    pub clients: Clients<G, F, P>,
    pub sinks: BTreeMap<SinkId, Box<dyn Sink + 'p>>,
    pub registry: Option<&'p dyn Registry>,
    pub cache: &'p dyn Cache,
    pub clock: &'p dyn Clock,
    pub shared: &'p SharedState,
    pub limits: Limits,
    /// Its share of `state_memory`.
    pub memory: usize,
}

pub struct Worker<'p, G, F, P> {
    cx: Context<'p>,
    membership: Membership<G>,
    fetcher: F,
    work: Workload<'p>,
    input: Input<'p>,
    flow: FlowControl<'p>,
    committer: Committer<'p, P>,
    recovery: Recovery<'p>,
    backoff: Backoff<'p>,
}

impl<'p, G: Group, F: Fetcher, P: TxnProducer<Generation = G::Generation>> Worker<'p, G, F, P> {
    pub fn new(parts: Parts<'p, G, F, P>) -> Self {
        let Parts { name, pipeline, clients, sinks, registry, cache, clock, shared, limits, memory } = parts;
        let cx = Context { reporter: shared.reports.open(&name), name, pipeline, clock, shared };
        let committer = Committer::new(cx.clone(), clients.producer, sinks);
        let (open, blocks) = (committer.first_transaction(limits), Blocks::new(cx.clone()));
        Self {
            membership: Membership::new(clients.group),
            fetcher: clients.fetcher,
            work: Workload {
                open,
                tasks: Default::default(),
                local_shuffle: Default::default(),
                blocks,
                awaited_schema: None,
            },
            input: Input::new(cx.clone(), registry, memory),
            flow: FlowControl::new(cx.clone()),
            committer,
            recovery: Recovery::new(cx.clone(), cache, memory),
            backoff: Backoff::new(cx.name.clone(), clock),
            cx,
        }
    }

    /// Works until the process is told to stop, and makes a last commit. Only a fault that nothing mends is an error.
    pub fn run(&mut self) -> Result<(), Failure> {
        while !self.cx.shared.directives().stop {
            let outcome = self.turn();
            let blocked = |id| self.work.blocks.of(id);
            self.cx.reporter.note_turn(self.work.tasks.activities(), blocked, &outcome, self.cx.clock.now());
            outcome.or_else(|fault| self.handle_fault(fault))?;
        }
        let mut outcome = self.close();
        if outcome == Err(Fault::Held) {
            // The held tasks now pause, so the others can commit, and nothing is left prepared.
            self.abort();
            outcome = self.close();
        }
        match outcome {
            Err(Fault::Fatal(failure)) => return Err(failure),
            Err(fault) => {
                let (name, why) = (&self.cx.name, fault.to_string());
                // A database's error may quote a row.
                let why = redact::values(&why);
                tracing::warn!("{name} could not make a last commit; the next start does that work again: {why}");
                self.abort();
            }
            Ok(()) => {}
        }
        Ok(())
    }

    /// Gives the clients back, with no transaction left open.
    pub fn into_clients(self) -> Clients<G, F, P> {
        self.cx.reporter.close();
        Clients { group: self.membership.group, fetcher: self.fetcher, producer: self.committer.into_producer() }
    }

    /// Does a little work, or waits a little for some.
    fn turn(&mut self) -> Result<(), Fault> {
        let directives = self.cx.shared.directives();
        self.work.open.set_now(self.cx.clock.now());
        if self.work.open.sample(&directives.tapped) {
            self.cx.reporter.set_tapped(&directives.tapped);
        }
        self.follow_group()?;
        if let Some(why) = &directives.hold {
            // No transaction may stay open while a topic is unfit, since it would block the readers of the others.
            self.abort();
            _ = self.committer.ensure_producer(&mut self.work.open);
            return Err(Fault::Retry(why.clone()));
        }
        if !self.membership.is_settled(self.cx.clock.ticks()) {
            self.committer.ensure_producer(&mut self.work.open)?;
            self.cx.clock.sleep(ASSIGNMENT_WAIT);
            return Ok(());
        }
        self.recover()?;
        self.flow.apply(&directives, &mut self.work, &mut self.committer, &mut self.fetcher)?;
        replayer::replay_page(self.cx.pipeline, &directives, &mut self.work, &mut self.fetcher)?;
        self.read()?;
        let gathering = gathering::sink(self.cx.pipeline.plan, &self.work.tasks);
        if gathering.is_none() {
            self.committer.send(&mut self.work).map_err(Fault::no_retry)?;
        }
        if self.is_commit_due() && !self.gathers_on(gathering)? {
            self.commit(if directives.closing { CommitReason::Closing } else { CommitReason::Due })?;
        }
        if directives.sources_paused && !self.work.tasks.ids().into_iter().any(|id| self.is_source_at_work(id)) {
            self.cx.reporter.note_paused_sources();
        }
        self.report_halt();
        self.await_schema()
    }

    /// Whether the commit that is due is put off, since the worker's sink gathers rows and has room for more.
    fn gathers_on(&mut self, sink: Option<SinkId>) -> Result<bool, Fault> {
        let Workload { open, tasks, blocks, .. } = &self.work;
        let may_wait = |_: &SinkId| blocks.is_clear() && gathering::may_wait(&self.cx, open.tasks(), tasks);
        sink.filter(may_wait)
            .map_or(Ok(false), |sink| self.committer.gather(sink, &mut self.work, &mut self.membership))
    }

    /// Tasks that stay keep their memory, and even their uncommitted work. See [`membership`] for why that is safe.
    fn follow_group(&mut self) -> Result<(), Fault> {
        match self.membership.poll()? {
            None => {}
            Some(Change::Assigned(tasks)) => {
                self.log_assignment(&tasks);
                self.reassign(&tasks);
                self.cx.reporter.set_joined(true);
            }
            Some(Change::Rebalancing) => {
                // With nothing left open, any task can be given up at no cost to the others.
                // A sink that gathers would keep the whole group waiting, and only reads its rows again.
                let gathers = gathering::sink(self.cx.pipeline.plan, &self.work.tasks).is_some();
                let can_commit = self.membership.generation().is_some() && !gathers;
                let outcome = if can_commit { self.commit(CommitReason::Rebalancing) } else { Ok(()) };
                self.membership.rejoin(self.cx.clock.ticks());
                return outcome;
            }
            Some(Change::Lost) => {
                tracing::warn!("{} lost its tasks: it was silent for too long, or was fenced", self.cx.name);
                self.abort();
                self.reassign(&[]);
                self.cx.reporter.set_joined(false);
                self.membership.rejoin(self.cx.clock.ticks());
            }
        }
        let stale = self.membership.find_stale(&self.work.tasks)?;
        self.committer.give_up(&stale, &mut self.work, &mut self.fetcher);
        self.membership.confirm();
        Ok(())
    }

    fn log_assignment(&self, tasks: &[TaskId]) {
        if tasks.is_empty() || self.work.tasks.ids() != tasks {
            let names: Vec<_> = tasks.iter().map(|task| task.name(self.cx.pipeline.plan)).collect();
            tracing::info!(
                "{} has {}",
                self.cx.name,
                if names.is_empty() { "no tasks".into() } else { names.join(", ") }
            );
        }
    }

    fn reassign(&mut self, tasks: &[TaskId]) {
        let lost: Vec<_> = self.work.tasks.ids().into_iter().filter(|id| !tasks.contains(id)).collect();
        self.committer.give_up(&lost, &mut self.work, &mut self.fetcher);
        self.work.tasks.assign(tasks);
        self.recovery.note_assignment(tasks);
    }

    fn recover(&mut self) -> Result<(), Fault> {
        self.input.settle_subjects()?;
        self.cx.enter(Some(Call::Recovery));
        let clients = (&mut self.membership.group, &mut self.fetcher);
        self.recovery.advance(&mut self.work, &mut self.committer, clients)?;
        self.cx.enter(None);
        Ok(())
    }

    fn read(&mut self) -> Result<(), Fault> {
        let longest = if self.work.tasks.is_empty() || self.flow.awaits_table() { ASSIGNMENT_WAIT } else { INPUT_WAIT };
        // Only input that is there already puts a commit off, or a steady trickle would double every delay.
        let wait = self.committer.until_due(&self.work.open, false).map_or(longest, |until| until.min(longest));
        // Messages that are sent one at a time must still fit in the transaction's time.
        self.input.read(wait, self.committer.is_isolating(), &mut self.work, &mut self.fetcher)
    }

    fn await_schema(&mut self) -> Result<(), Fault> {
        if self.input.await_schema(&mut self.work)? {
            self.backoff.note_recovery("has its answer from the schema registry, and goes on");
        }
        Ok(())
    }

    fn is_commit_due(&self) -> bool {
        let open = &self.work.open;
        self.committer.is_full(open) || self.committer.until_due(open, self.input.was_busy()) == Some(0)
    }

    fn commit(&mut self, reason: CommitReason) -> Result<(), Fault> {
        if self.work.open.is_empty() {
            return Ok(());
        }
        if let Some(why) = &self.cx.shared.directives().hold {
            return Err(Fault::Abort(why.clone()));
        }
        let reads_ahead = reason == CommitReason::Due && !self.committer.is_isolating();
        self.input.note_commit(self.work.open.batch());
        let clients = (&mut self.membership, &mut self.fetcher);
        let outcome = self.committer.commit(reason, &mut self.work, clients, |work, fetcher, is_committing| {
            if reads_ahead { self.input.read_ahead(work, fetcher, is_committing) } else { Ok(()) }
        });
        // No step of a commit can be made again by itself.
        outcome.map_err(Fault::no_retry)?;
        self.backoff.note_commit();
        self.input.fit_memory(&mut self.work)
    }

    fn abort(&mut self) {
        self.committer.abort(&mut self.work, &mut self.fetcher);
    }

    fn handle_fault(&mut self, fault: Fault) -> Result<(), Failure> {
        match &fault {
            Fault::Fatal(failure) => return Err(failure.clone()),
            Fault::Retry(_) => {}
            Fault::Abort(why) | Fault::Refused(why) => {
                self.work.blocks.note_fault(why, &self.work.tasks);
                self.abort();
            }
            Fault::Held | Fault::Halting => self.abort(),
        }
        self.committer.learn_from(&fault, &mut self.work.open);
        self.backoff.wait(&fault);
        Ok(())
    }

    /// Tells the process once all that came before a bad record is committed.
    fn report_halt(&self) {
        if let Some((id, message)) = self.work.blocks.halted()
            && self.work.tasks.running(id).is_some_and(|task| task.engine.is_stopped())
            && !self.work.open.contains(id)
        {
            self.cx.shared.update(|directives| _ = directives.halted.get_or_insert_with(|| (id, message.into())));
        }
    }

    /// Commits what there is, and has the outside sinks finish what they have open.
    fn close(&mut self) -> Result<(), Fault> {
        // A task that is still recovering would leave its files unfinished, and perhaps a transaction prepared.
        let deadline = self.cx.clock.ticks() + LAST_RECOVERY;
        while !self.is_ready_to_close() && self.cx.clock.ticks() < deadline {
            self.follow_group()?;
            if !self.membership.is_settled(self.cx.clock.ticks()) {
                self.cx.clock.sleep(ASSIGNMENT_WAIT);
                continue;
            }
            self.commit(CommitReason::Closing)?;
            self.recover()?;
            self.read()?;
            self.await_schema()?;
        }
        for _ in 0..CLOSING_COMMITS {
            self.commit(CommitReason::Closing)?;
            let has_more = |task: &&mut ActiveTask<'_>| !task.checkpoint.handles.is_empty() || task.engine.is_behind();
            for task in self.work.tasks.running_mut().filter(has_more) {
                self.work.open.enlist(task);
            }
        }
        // An edit may remove a sink only after this. A task with nothing more to write has left nothing behind.
        for task in self.work.tasks.running_mut().filter(|task| !task.checkpoint.open.is_empty()) {
            if task.checkpoint.handles.is_empty() && !task.engine.is_behind() {
                self.work.open.enlist(task).task.checkpoint.open.clear();
            }
        }
        self.commit(CommitReason::Closing)
    }

    fn is_source_at_work(&self, id: TaskId) -> bool {
        self.cx.pipeline.is_source(id) && self.work.open.contains(id)
    }

    fn is_ready_to_close(&self) -> bool {
        let has_sink = |id: &TaskId| !self.cx.pipeline.outside_sinks(id.stage).is_empty();
        let with_sinks: Vec<_> = self.work.tasks.ids().into_iter().filter(has_sink).collect();
        let can_commit = self.membership.is_settled(self.cx.clock.ticks());
        with_sinks.iter().all(|&id| self.work.tasks.running(id).is_some())
            && (can_commit || (with_sinks.is_empty() && self.work.open.is_empty()))
    }
}

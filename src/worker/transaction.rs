//! The commit, top to bottom. Each step consumes the value that the step before it gave, so none can be left out.
//!
//! 0. A sink that [gathers](super::gathering) seals its rows.
//! 1. [`Flushed`]: outputs, shuffled records and dead letters are in the Kafka transaction.
//! 2. [`Prepared`]: each outside sink has made its rows durable, and has given handles to them.
//! 3. State changes go into the transaction, and then checkpoints that name those handles.
//! 4. [`InFlight`]: so do the offsets of every enlisted task. The offsets fence a worker that has lost a task.
//! 5. [`Receipt`]: **Kafka has committed. This is the decision**, for Kafka and for every outside sink.
//! 6. Each outside sink commits, before any later checkpoint drops its handles.
//! 7. The local store catches up.
//!
//! Any fault leads to [`Committer::abort`], which leaves the sinks prepared. The recovery learns the outcome from Kafka.

use std::collections::{BTreeMap, BTreeSet};

use super::blocks::Blocks;
use super::checkpoint::Key;
use super::commit_policy::CommitPolicy;
use super::context::Context;
use super::fault::Fault;
use super::isolator::RejectedRecordIsolator;
use super::local_shuffle::LocalShuffle;
use super::membership::{Membership, SinkWait};
use super::ports::{Fetcher, Group, TxnProducer};
use super::sink::{KeepAlive, Refusal, Sink};
use super::status::Call;
use super::task::{ActiveTask, StateWrites};
use super::tasks::TaskSet;
use super::write_order::{self, Parents};
use super::{gathering, tables, tap};
use crate::crash_point;
use crate::engine::batch::{Batch, Message, Stop, Topic};
use crate::engine::limits::Limits;
use crate::engine::rows::Rows;
use crate::engine::{Env, Tables, TaskId};
use crate::format::decode::{MissingSchema, Schemas};
use crate::model::event_time::WallTime;
use crate::plan::SinkId;

/// How long a commit writes to sinks before it polls the group between writes, in milliseconds.
const LONG_WRITE: i64 = 2_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitReason {
    /// The interval is over or the transaction is full. More commits will follow.
    Due,
    /// The group is about to begin a new generation.
    Rebalancing,
    /// The worker is stopping, so outside sinks must also finish what they have open.
    Closing,
}

/// The work that the next commit covers, and that an abort rewinds.
pub struct Workload<'p> {
    pub open: Open,
    pub tasks: TaskSet<'p>,
    pub local_shuffle: LocalShuffle,
    pub blocks: Blocks<'p>,
    /// Nothing more is read until the registry has given this.
    pub awaited_schema: Option<MissingSchema>,
}

/// The open transaction. A task needs the engine's [`Env`] to produce anything, and only [`Open::enlist`] lends it, so
/// the commit cannot miss a task that has written.
pub struct Open {
    env: Env,
    tasks: BTreeSet<TaskId>,
    /// Records come in runs from one partition, so this spares nearly all of them a look into `tasks`.
    last_enlisted: Option<TaskId>,
}

/// A task that is part of the open transaction, and may write to it.
pub struct Enlisted<'a, 'p> {
    pub task: &'a mut ActiveTask<'p>,
    pub env: &'a mut Env,
}

struct Flushed(Vec<TaskId>);

struct Prepared(Vec<TaskId>);

struct InFlight(Vec<(TaskId, StateWrites)>);

/// Proof that Kafka has committed. Only [`Committer::await_decision`] makes one.
struct Receipt(Vec<(TaskId, StateWrites)>);

#[must_use]
enum Outcome {
    Committed(Receipt),
    /// Kafka may or may not have committed, so the sinks must stay prepared.
    Unknown(Fault),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ProducerState {
    Missing,
    Idle,
    InTransaction,
    /// Its transaction is open or in doubt. Only a new producer with the same id ends that for certain.
    Abandoned,
}

/// All that writes: the transactional producer and the outside sinks.
pub struct Committer<'p, P> {
    cx: Context<'p>,
    producer: P,
    producer_state: ProducerState,
    sinks: BTreeMap<SinkId, Box<dyn Sink + 'p>>,
    isolator: RejectedRecordIsolator,
    policy: CommitPolicy,
}

impl<'p, P: TxnProducer> Committer<'p, P> {
    /// Commits the work of every enlisted task. While the brokers decide, `meanwhile` may start on the next
    /// transaction; its last argument says whether they still are.
    pub fn commit<F: Fetcher>(
        &mut self,
        reason: CommitReason,
        work: &mut Workload<'p>,
        (membership, fetcher): (&mut Membership<impl Group<Generation = P::Generation>>, &mut F),
        meanwhile: impl FnOnce(&mut Workload<'p>, &mut F, &dyn Fn() -> bool) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if let Some(sink) = gathering::sink(self.cx.pipeline.plan, &work.tasks) {
            self.gather(sink, work, membership)?;
            self.seal(sink, work, membership)?;
        }
        self.policy.begin_commit(self.cx.clock.ticks());
        let unflushed = work.open.batch().bytes();
        let flushed = self.flush(work)?;
        self.policy.note_flush(work.open.batch().bytes() - unflushed);
        let counted = work.tasks.counts_of(&flushed.0);
        let (prepared, bytes) = self.prepare(flushed, work, membership, reason == CommitReason::Closing)?;
        let samples = work.open.env.batch.samples.take();
        let generation = membership.generation().ok_or_else(|| Fault::Abort("the group has moved on".into()))?;
        let in_flight = self.request_decision(prepared, work, generation, fetcher)?;
        let read_ahead = meanwhile(work, fetcher, &|| self.producer.is_commit_pending());
        let receipt = match self.await_decision(in_flight) {
            Outcome::Committed(receipt) => receipt,
            Outcome::Unknown(fault) => return Err(fault),
        };
        self.cx.shared.samples.offer(samples);
        let committed: Vec<_> = receipt.0.iter().map(|(id, _)| *id).collect();
        let (took, counts) = (self.policy.elapsed(self.cx.clock.ticks()), work.tasks.counts_of(&committed));
        self.cx.reporter.note_commit([&counted, &counts], work.tasks.surges(), took, self.cx.clock.now());
        self.finish(receipt, work)?;
        let batch = &mut work.open.env.batch;
        batch.limit = self.policy.end_commit(self.cx.clock.ticks(), bytes, batch.limit);
        self.isolator.note_commit();
        read_ahead
    }

    /// Gives a sink that gathers its rows so far, in place of a commit. Says whether it has room for more.
    pub fn gather(
        &mut self,
        sink: SinkId,
        work: &mut Workload<'p>,
        membership: &mut Membership<impl Group>,
    ) -> Result<bool, Fault> {
        Self::check(work)?;
        self.policy.begin_commit(self.cx.clock.ticks());
        let batch = &mut work.open.env.batch;
        batch.limit = gathering::BATCH_BYTES.min(self.cx.pipeline.layout.sizes.transaction_bytes);
        let (rows, has_room) = (batch.release_rows(), batch.bytes() < batch.limit / 2);
        for (_, task) in rows.writers() {
            let mut wait = SinkWait::new(membership, &mut work.blocks, (sink, task));
            let refused = self.sink(sink).write(work.tasks[task].owner(sink), &rows.of(sink, task), &mut wait)?;
            assert!(refused.is_empty(), "a sink that gathers takes every row that its encoder took");
        }
        self.cx.enter(None);
        Ok(has_room && self.sinks[&sink].wants_more())
    }

    /// Step 0.
    fn seal(
        &mut self,
        sink: SinkId,
        work: &mut Workload<'p>,
        membership: &mut Membership<impl Group>,
    ) -> Result<(), Fault> {
        let Workload { open, tasks, blocks, .. } = work;
        let owners: Vec<_> = open.tasks.iter().filter_map(|&id| tasks.running(id)).collect();
        let Some(lead) = owners.first() else { return Ok(()) };
        match self.sink(sink).seal(lead.owner(sink), &mut SinkWait::new(membership, blocks, (sink, lead.id()))) {
            Err(Fault::Retry(why)) => {
                // Only moving on ends a hold, so a task that has read nothing gets none.
                for task in owners.iter().filter(|task| task.engine.next() > task.checkpoint.progress.next) {
                    blocks.note_outage(sink, task.id(), task.checkpoint.progress.next, &why);
                }
                blocks.check_no_outage().and(Err(Fault::Abort(why)))
            }
            outcome => outcome,
        }
    }

    /// Step 1. It goes in order of stage, since a task may hand messages to a task of a later stage and so enlist it.
    fn flush(&mut self, work: &mut Workload<'p>) -> Result<Flushed, Fault> {
        for stage in 0..self.cx.pipeline.plan.stages.len() {
            for task in work.tasks.running_mut().filter(|task| task.id().stage == stage) {
                if work.open.contains(task.id()) {
                    task.engine.flush(&mut work.open.env);
                }
            }
            self.send(work)?;
        }
        // A limit that turned a record down may have been raised since it was read.
        let limits = &mut work.open.env.limits;
        if limits.need_refresh && self.learn_limits(limits)? {
            return Err(Fault::Abort("the limits of a topic have changed".into()));
        }
        Ok(Flushed(work.open.tasks.iter().copied().collect()))
    }

    /// Step 2. No sink is prepared until all of them have taken nearly all their rows. Also gives the size of the
    /// transaction, and opens the next one.
    fn prepare(
        &mut self,
        Flushed(tasks): Flushed,
        work: &mut Workload<'p>,
        membership: &mut Membership<impl Group>,
        closing: bool,
    ) -> Result<(Prepared, usize), Fault> {
        work.blocks.judge_rejections(tasks.iter().map(|&id| &work.tasks[id]), &work.open.env.batch.rejections)?;
        // A task that is still being claimed must not touch its sinks, and has no rows.
        let mut writers = BTreeMap::<SinkId, Vec<TaskId>>::new();
        for task in tasks.iter().filter_map(|&id| work.tasks.running(id)) {
            for &sink in task.sinks() {
                writers.entry(sink).or_default().push(task.id());
            }
        }
        let rows = std::mem::take(&mut work.open.env.batch.rows);
        let refusals = self.write_rows(&rows, &writers, work, membership)?;
        // The rows that one task got through count against the refusals of another.
        if !work.blocks.is_clear() || refusals.values().any(|refusals| !refusals.is_empty()) {
            for ((sink, id), refusals) in refusals {
                let rows = rows.of(sink, id);
                if work.blocks.judge_refusals(sink, id, &rows, &refusals) {
                    for (index, why) in refusals {
                        work.tasks[id].engine.refuse(sink, &rows[index], &why, &mut work.open.env);
                    }
                }
            }
        }
        work.blocks.check_no_outage()?;
        Self::check(work)?;
        for (&id, writers) in &writers {
            crash_point!("sink-written");
            let owners: Vec<_> = writers.iter().map(|&task| work.tasks[task].owner(id)).collect();
            let handles = self.sink(id).prepare(&owners, work.open.now(), closing)?;
            for (&task, handles) in writers.iter().zip(handles) {
                work.tasks[task].set_handles(id, handles);
            }
            crash_point!("sink-prepared");
        }
        self.cx.enter(Some(Call::Kafka));
        self.send(work)?;
        crash_point!("outputs-sent");
        assert!(work.open.tasks.iter().eq(&tasks), "a task was enlisted after the flush");
        Ok((Prepared(tasks), work.open.reset()))
    }

    /// Gives every row to its sink, and returns the rows that each sink refused of each task.
    fn write_rows(
        &mut self,
        rows: &Rows,
        writers: &BTreeMap<SinkId, Vec<TaskId>>,
        work: &mut Workload<'p>,
        membership: &mut Membership<impl Group>,
    ) -> Result<BTreeMap<(SinkId, TaskId), Vec<Refusal>>, Fault> {
        let (mut refusals, mut parents, began) = (BTreeMap::<_, Vec<_>>::new(), Parents::new(), self.cx.clock.ticks());
        for (&id, writers) in writers {
            let sink = self.sink(id);
            sink.begin(&writers.iter().map(|&task| work.tasks[task].owner(id)).collect::<Vec<_>>())?;
            if rows.writers().any(|(sink, _)| sink == id) {
                parents.insert(id, sink.parents()?);
            }
        }
        write_order::each_write(rows, &parents, |sink, task, rows, first| {
            assert!(writers[&sink].contains(&task), "rows came from a task that is not in the transaction");
            let mut wait = SinkWait::new(membership, &mut work.blocks, (sink, task));
            if first > 0 && self.cx.clock.ticks() > began + LONG_WRITE {
                wait.keep_waiting()?;
            }
            let refused = self.sink(sink).write(work.tasks[task].owner(sink), rows, &mut wait)?;
            work.tasks[task].engine.count_left_out(sink, self.sink(sink).take_left_out(), &mut work.open.env);
            refusals.entry((sink, task)).or_default().extend(refused.into_iter().map(|(row, why)| (first + row, why)));
            Ok(())
        })?;
        Ok(refusals)
    }

    /// Steps 3 and 4.
    fn request_decision(
        &mut self,
        Prepared(tasks): Prepared,
        work: &mut Workload<'p>,
        generation: P::Generation,
        fetcher: &impl Fetcher,
    ) -> Result<InFlight, Fault> {
        let (mut written, mut offsets) = (Vec::new(), Vec::new());
        self.producer_state = ProducerState::InTransaction;
        for id in tasks {
            let is_running = work.tasks.running(id).is_some();
            let task = &mut work.tasks[id];
            let writes = task.take_checkpoint(fetcher.last_read(id))?;
            let mut send = |key: Key<'_>, value: Option<&[u8]>| {
                let key = key.text();
                self.producer.send(&Message::internal(
                    Topic::State(id.stage),
                    id.partition,
                    Some(key.as_bytes()),
                    value,
                ))
            };
            for (key, value) in writes.messages() {
                send(key, value)?;
            }
            send(Key::Checkpoint, Some(&task.checkpoint.encode()))?;
            // Even a task that only a timer moved sends its offset. With no offset, the broker would skip the fence.
            offsets.push((id, task.group_offset(is_running, &writes)));
            written.push((id, writes));
        }
        crash_point!("state-sent");
        self.producer.begin_commit(offsets, generation)?;
        Ok(InFlight(written))
    }

    /// Step 5.
    fn await_decision(&mut self, InFlight(written): InFlight) -> Outcome {
        if let Err(fault) = self.producer.await_commit() {
            return Outcome::Unknown(fault);
        }
        crash_point!("committed");
        self.producer_state = ProducerState::Idle;
        Outcome::Committed(Receipt(written))
    }

    /// Steps 6 and 7.
    fn finish(&mut self, Receipt(written): Receipt, work: &mut Workload<'p>) -> Result<(), Fault> {
        for (id, _) in &written {
            work.blocks.note_commit(&work.tasks[*id]);
        }
        for task in written.iter().filter_map(|(id, _)| work.tasks.running(*id)) {
            for &sink in task.sinks() {
                self.sink(sink).commit(task.owner(sink))?;
                crash_point!("sink-committed");
            }
        }
        self.cx.enter(None);
        for (id, writes) in written {
            work.tasks[id].update_local_store(writes)?;
            work.tasks.confirm_claim(id);
        }
        crash_point!("cached");
        Ok(())
    }

    /// Empties the batch. Each message goes into the Kafka transaction, or by the local shuffle to a task of this
    /// worker, which may then make more.
    pub fn send(&mut self, work: &mut Workload<'p>) -> Result<(), Fault> {
        loop {
            Self::check(work)?;
            let Workload { open, tasks, local_shuffle, blocks, .. } = work;
            if !open.env.limits.unknown_routes.is_empty() {
                self.admit_routes(&mut open.env)?;
            }
            let Env { batch, limits, .. } = &mut open.env;
            // The isolator sends outputs one at a time, and only a task that reads a topic can be made that slow.
            let may_skip_topic = !self.isolator.is_searching() && !batch.must_suspend();
            batch.drain(|message| {
                if local_shuffle.offer(message, tasks, |task| may_skip_topic && !blocks.depends_on_position(task)) {
                    return Ok(());
                }
                self.producer_state = ProducerState::InTransaction;
                self.isolator.send(message, &mut self.producer, limits)
            })?;
            if local_shuffle.is_empty() {
                return Ok(());
            }
            local_shuffle.drain(|id, message| {
                let Enlisted { task, env } = open.enlist(&mut tasks[id]);
                task.engine.take_shortcut(message, env);
            });
        }
    }

    /// Fails if the batch holds anything that must not be committed.
    fn check(Workload { open, tasks, blocks, .. }: &mut Workload<'p>) -> Result<(), Fault> {
        if !open.env.batch.notices.is_empty() {
            blocks.cx().shared.log_notices(&std::mem::take(&mut open.env.batch.notices));
        }
        tasks.active_mut().try_for_each(ActiveTask::check_stores)?;
        tables::check(blocks.cx(), &open.env.tables)?;
        match open.env.batch.stop.take() {
            None => Ok(()),
            Some(Stop::Malformed(why)) => Err(Fault::unfit(why)),
            Some(Stop::Halt { why, at }) => Err(blocks.halt(why, at, tasks)),
        }
    }

    /// Drops all uncommitted work, and sends every task back to be restored. What the sinks have prepared stays, since
    /// the commit that names it may have gone through.
    pub fn abort(&mut self, work: &mut Workload<'p>, fetcher: &mut impl Fetcher) {
        work.tasks.ids().into_iter().for_each(|id| work.tasks.rewind(id, fetcher));
        for sink in self.sinks.values_mut() {
            sink.abort();
        }
        work.blocks.note_abort();
        work.local_shuffle = LocalShuffle::default();
        work.open.reset();
        work.open.env.batch.samples.take();
        work.open.env.tables = Tables::default();
        work.awaited_schema = None;
        if self.is_in_transaction() {
            self.producer_state = ProducerState::Abandoned;
        }
    }

    /// Drops the memory of these tasks. The others keep theirs, unless one of these has work in the open transaction.
    pub fn give_up(&mut self, tasks: &[TaskId], work: &mut Workload<'p>, fetcher: &mut impl Fetcher) {
        if tasks.iter().any(|&id| work.open.contains(id)) {
            return self.abort(work, fetcher);
        }
        for &id in tasks {
            if let Some(task) = work.tasks.get_active(id) {
                task.sinks().iter().for_each(|&sink| self.sink(sink).forget(task.owner(sink)));
            }
            work.tasks.rewind(id, fetcher);
            work.local_shuffle.unregister(id);
        }
    }

    /// Makes sure that there is a producer, and that no earlier transaction of this worker is still open.
    pub fn ensure_producer(&mut self, open: &mut Open) -> Result<(), Fault> {
        if matches!(self.producer_state, ProducerState::Missing | ProducerState::Abandoned) {
            // A topic that records chose may have been deleted.
            if self.isolator.has_recent_refusal() || !open.env.limits.routes.is_empty() {
                self.learn_limits(&mut open.env.limits)?;
            }
            self.producer.init()?;
            self.producer_state = ProducerState::Idle;
        }
        Ok(())
    }

    /// Finishes step 6 for a restored task, whose last owner may have died before it.
    pub fn commit_restored_handles(&mut self, task: &ActiveTask<'p>) -> Result<(), Fault> {
        task.sinks().iter().try_for_each(|&sink| self.sink(sink).commit(task.owner(sink)))
    }

    /// Rolls back what earlier owners of a task prepared. The task's claim must have been committed.
    pub fn roll_back_earlier_owners(&mut self, task: &ActiveTask<'p>) -> Result<(), Fault> {
        task.sinks().iter().try_for_each(|&sink| self.sink(sink).recover(task.owner(sink)))
    }

    /// Ends any transaction that is still open, which would block every reader until it timed out.
    pub fn into_producer(mut self) -> P {
        if matches!(self.producer_state, ProducerState::InTransaction | ProducerState::Abandoned) {
            _ = self.producer.init();
        }
        self.producer
    }

    /// A sink that is about to be called. The status shows the call for as long as it lasts.
    fn sink(&mut self, id: SinkId) -> &mut (dyn Sink + 'p) {
        self.cx.enter(Some(Call::Sink(id)));
        &mut **self.sinks.get_mut(&id).expect("a worker has every outside sink")
    }
}

/// Setting up, and what decides when a commit happens and how large it gets. Nothing here bears on the guarantee.
impl<'p, P: TxnProducer> Committer<'p, P> {
    pub fn new(cx: Context<'p>, producer: P, sinks: BTreeMap<SinkId, Box<dyn Sink + 'p>>) -> Self {
        let policy = CommitPolicy::new(cx.pipeline, cx.clock.ticks());
        Self { cx, producer, producer_state: ProducerState::Missing, sinks, isolator: Default::default(), policy }
    }

    pub fn first_transaction(&self, limits: Limits) -> Open {
        let (batch, now) = (Batch::new(self.policy.first_limit(!self.sinks.is_empty())), self.cx.clock.now());
        let env = Env { batch, tables: Tables::default(), limits, schemas: Schemas::default(), now };
        Open { env, tasks: BTreeSet::new(), last_enlisted: None }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.producer_state == ProducerState::InTransaction
    }

    pub fn is_isolating(&self) -> bool {
        self.isolator.is_searching()
    }

    pub fn is_full(&self, open: &Open) -> bool {
        let batch = open.batch();
        batch.is_full() || batch.bytes() >= self.policy.room_before_flush(batch.limit)
    }

    /// The milliseconds until a commit is due, if there is anything to commit.
    pub fn until_due(&self, open: &Open, has_input: bool) -> Option<i64> {
        (!open.is_empty()).then(|| (self.policy.due(has_input) - self.cx.clock.ticks()).max(0))
    }

    /// Whether a sink wants a commit for a task with no new rows, such as to finish a file.
    pub fn is_sink_due(&self, task: &ActiveTask<'p>, now: WallTime) -> bool {
        let mut owners = task.sinks().iter().map(|&sink| (sink, task.owner(sink)));
        owners.any(|(sink, owner)| !owner.handles.is_empty() && self.sinks[&sink].is_due(owner, now))
    }

    /// Asks the cluster again what its topics will take.
    pub fn refresh_limits(&mut self, open: &mut Open) -> Result<(), Fault> {
        self.learn_limits(&mut open.env.limits)?;
        open.env.limits.refused.clear();
        Ok(())
    }

    /// The same. Says whether anything has changed.
    fn learn_limits(&mut self, limits: &mut Limits) -> Result<bool, Fault> {
        let routes: Vec<_> = limits.routes.keys().chain(&limits.unknown_routes).map(String::as_str).collect();
        Ok(limits.learn(self.producer.limits(&routes)?))
    }

    /// Looks up the topics that records have chosen for the first time. The transaction is done again if any of those
    /// records should have been held or set aside.
    fn admit_routes(&mut self, Env { batch, limits, now, .. }: &mut Env) -> Result<(), Fault> {
        let unknown: Vec<_> = limits.unknown_routes.iter().map(String::as_str).collect();
        limits.routes.extend(self.producer.limits(&unknown)?.routes);
        limits.unknown_routes.clear();
        match batch.waiting().any(|message| message.route.is_some() && limits.judge(&message, *now).is_err()) {
            true => Err(Fault::Abort("a topic that a record has chosen does not take it".into())),
            false => Ok(()),
        }
    }

    /// Adapts the next transaction to the fault that ended the last.
    pub fn learn_from(&mut self, fault: &Fault, open: &mut Open) {
        if let Fault::Refused(_) = fault {
            self.isolator.note_refusal();
        }
        open.env.batch.limit = self.policy.limit_after(fault, open.env.batch.limit);
    }
}

impl Open {
    /// Makes a task part of the next commit.
    #[inline]
    pub fn enlist<'a, 'p>(&'a mut self, task: &'a mut ActiveTask<'p>) -> Enlisted<'a, 'p> {
        if self.last_enlisted.replace(task.id()) != Some(task.id()) {
            self.tasks.insert(task.id());
        }
        Enlisted { task, env: &mut self.env }
    }

    /// Starts the next transaction, and gives the size of the last.
    fn reset(&mut self) -> usize {
        let bytes = self.env.batch.bytes();
        self.env.batch.reset();
        (self.tasks, self.last_enlisted) = Default::default();
        bytes
    }

    pub fn contains(&self, task: TaskId) -> bool {
        self.tasks.contains(&task)
    }

    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.tasks.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    #[inline]
    pub fn batch(&self) -> &Batch {
        &self.env.batch
    }

    pub fn now(&self) -> WallTime {
        self.env.now
    }

    /// Says whether these components are others than before.
    pub fn sample(&mut self, components: &[String]) -> bool {
        self.env.batch.samples.want(components, tap::SAMPLE_BYTES)
    }

    pub fn set_now(&mut self, now: WallTime) {
        self.env.now = now;
    }

    /// The lookup tables and the schemas. They are no part of any transaction.
    #[inline]
    pub fn caches(&mut self) -> (&mut Tables, &mut Schemas) {
        (&mut self.env.tables, &mut self.env.schemas)
    }
}

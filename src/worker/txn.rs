//! The commit, top to bottom.
//!
//! 1. Every task gives what it still holds. Outputs, shuffled records and dead letters go into the Kafka transaction.
//! 2. Each outside sink is **prepared**, and gives its handles.
//! 3. State changes go into the transaction, then checkpoints that name those handles.
//! 4. So do the offsets of every task that wrote anything. They fence a worker that has lost the task.
//! 5. **The Kafka transaction commits. This is the decision**, for Kafka and for every outside sink.
//! 6. Each outside sink commits, before any later checkpoint drops its handles.
//! 7. The local store catches up.
//!
//! Any fault leaves the sinks prepared and leads to [`super::recover`], which learns the outcome from Kafka.

use std::collections::BTreeMap;

use super::checkpoint::{Key, Note};
use super::fault::Fault;
use super::hold::Holds;
use super::owned::{Phase, Written};
use super::ports::{Change, GroupOffset, Log};
use super::sink::{Patience, Refusal};
use super::status::Call;
use super::{Board, Worker};
use crate::crash_point;
use crate::engine::batch::{Message, Topic};
use crate::engine::rows::Rows;
use crate::engine::{Position, TaskId};
use crate::plan::{Plan, Role, SinkId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// More commits will follow.
    Due,
    /// The tasks are about to be given back.
    Revoked,
    /// Outside sinks must also finish what they have open.
    Closing,
}

/// The tasks of a transaction whose outside sinks are prepared.
struct Prepared(Vec<TaskId>);

/// Proof that Kafka has committed. Only [`Worker::decide`] makes one.
struct Receipt(Vec<(TaskId, Written)>);

impl<L: Log> Worker<'_, L> {
    /// Commits all that is uncommitted.
    pub(super) fn commit(&mut self, occasion: Occasion) -> Result<(), Fault> {
        if !self.owned.values().any(|owned| owned.dirty) {
            return Ok(());
        }
        if let Some(why) = &self.board.orders().hold {
            return Err(Fault::Abort(why.clone()));
        }
        self.rhythm.began = self.clock.ticks();
        self.take_each_step(occasion).map_err(Fault::no_retry)
    }

    fn take_each_step(&mut self, occasion: Occasion) -> Result<(), Fault> {
        let tasks = self.gather()?;
        let counted = self.counts_of(&tasks);
        let prepared = self.prepare(tasks.clone(), occasion == Occasion::Closing)?;
        let bytes = self.env.batch.bytes();
        self.env.batch.reset();
        let receipt = self.decide(prepared, occasion)?;
        self.report_commit(&tasks, &counted);
        self.finish(receipt)?;
        self.note_commit(bytes);
        self.fit_memory()
    }

    /// Step 1, in order of stage, since a task may hand messages to a later one. Gives the tasks to commit.
    fn gather(&mut self) -> Result<Vec<TaskId>, Fault> {
        for stage in 0..self.pipeline.plan.stages.len() {
            let tasks = self.owned.iter_mut().filter(|(id, _)| id.stage == stage).map(|(_, owned)| owned);
            for owned in tasks.filter(|owned| owned.dirty && owned.phase == Phase::Working) {
                owned.task.flush(&mut self.env);
            }
            self.send_batch()?;
        }
        Ok(self.owned.iter().filter(|(_, owned)| owned.dirty).map(|(&id, _)| id).collect())
    }

    /// The tasks of this commit that write to a sink.
    fn writers(&self, tasks: &[TaskId], sink: SinkId) -> Vec<TaskId> {
        let writes = |task: &TaskId| self.owned[task].phase == Phase::Working && self.owned[task].sinks.contains(&sink);
        tasks.iter().copied().filter(writes).collect()
    }

    /// Writes the rows of every outside sink, and gives those that were refused.
    fn write(&mut self, tasks: &[TaskId], rows: &Rows) -> Result<BTreeMap<(SinkId, TaskId), Vec<Refusal>>, Fault> {
        let mut refusals = BTreeMap::new();
        for id in self.sinks.keys().copied().collect::<Vec<_>>() {
            let writers = self.writers(tasks, id);
            if writers.is_empty() {
                continue;
            }
            let sink = self.sinks.get_mut(&id).expect("a sink of this worker");
            self.reporter.enter(Some(Call::Sink(id)), self.clock.now());
            sink.begin(&writers.iter().map(|task| self.owned[task].owner(id)).collect::<Vec<_>>())?;
            for task in writers {
                let rows = rows.of(id, task);
                if !rows.is_empty() {
                    let (log, change, holds) = (&mut self.log, &mut self.change, &mut self.holds);
                    let (board, plan) = (self.board, self.pipeline.plan);
                    let mut worker = Waiting { log, change, board, holds, plan, sink: id, task };
                    refusals.insert((id, task), sink.write(self.owned[&task].owner(id), &rows, &mut worker)?);
                }
            }
        }
        Ok(refusals)
    }

    /// Step 2. No sink is prepared unless all of them have taken nearly all their rows.
    fn prepare(&mut self, tasks: Vec<TaskId>, closing: bool) -> Result<Prepared, Fault> {
        self.judge_rejections(&tasks)?;
        let rows = std::mem::take(&mut self.env.batch.rows);
        let refusals = self.write(&tasks, &rows)?;
        self.judge_refusals(&rows, &refusals)?;
        for id in self.sinks.keys().copied().collect::<Vec<_>>() {
            let writers = self.writers(&tasks, id);
            if writers.is_empty() || self.env.batch.stop.is_some() {
                continue;
            }
            let sink = self.sinks.get_mut(&id).expect("a sink of this worker");
            self.reporter.enter(Some(Call::Sink(id)), self.clock.now());
            crash_point!("sink-written");
            let owners: Vec<_> = writers.iter().map(|task| self.owned[task].owner(id)).collect();
            let handles = sink.prepare(&owners, self.env.now, closing)?;
            for (task, handles) in writers.iter().zip(handles) {
                let stored = &mut self.owned.get_mut(task).expect("it is owned").checkpoint.handles;
                stored.insert(self.pipeline.plan.sinks[id].name.clone(), handles);
                stored.retain(|_, handles| !handles.is_empty());
            }
            crash_point!("sink-prepared");
        }
        self.reporter.enter(Some(Call::Kafka), self.clock.now());
        self.send_batch()?;
        crash_point!("outputs-sent");
        Ok(Prepared(tasks))
    }

    /// Steps 3, 4 and 5.
    fn decide(&mut self, Prepared(tasks): Prepared, occasion: Occasion) -> Result<Receipt, Fault> {
        let mut written = Vec::new();
        let mut offsets: Vec<(TaskId, GroupOffset)> = Vec::new();
        self.has_sent = true;
        for id in tasks {
            let owned = self.owned.get_mut(&id).expect("it is owned");
            let segments = owned.checkpoint_now(self.log.last_read(id));
            let mut messages = std::mem::take(&mut owned.copy_messages);
            owned.check_stores()?;
            let mut send = |key: Key<'_>, value: Option<&[u8]>| {
                messages += 1;
                self.log.send(&Message::internal(
                    Topic::State(id.stage),
                    id.partition,
                    Some(key.text().as_bytes()),
                    value,
                ))
            };
            for (name, segment) in &segments {
                send(Key::Segment(name, segment.number), segment.bytes.as_deref())?;
            }
            if let Some((key, page)) = owned.checkpoint.raises.turn() {
                send(key, Some(&page))?;
            }
            send(Key::Checkpoint, Some(&owned.checkpoint.encode()))?;
            // Even a task that only a timer moved sends its offset. With no offset, the broker would skip the fence.
            let note = Note { state_end: owned.log_end + messages, ..owned.note() };
            offsets.push((id, note.at(owned.task.next().offset)));
            owned.dirty = false;
            written.push((id, Written { segments, messages }));
        }
        crash_point!("state-sent");
        self.commit_and_read(&offsets, self.is_busy && occasion == Occasion::Due)?;
        crash_point!("committed");
        self.has_sent = false;
        Ok(Receipt(written))
    }

    /// Steps 6 and 7.
    fn finish(&mut self, Receipt(written): Receipt) -> Result<(), Fault> {
        for (id, _) in &written {
            let next = self.owned[id].checkpoint.progress.next;
            self.holds.note_commit(self.pipeline.plan, *id, next);
            self.stalls.note_position(self.pipeline.plan, *id, next);
        }
        for (id, _) in &written {
            let owned = &self.owned[id];
            let is_due = owned.phase == Phase::Working;
            for &sink in owned.sinks.iter().filter(|_| is_due) {
                self.reporter.enter(Some(Call::Sink(sink)), self.clock.now());
                self.sinks.get_mut(&sink).expect("a sink of this worker").commit(owned.owner(sink))?;
                crash_point!("sink-committed");
            }
        }
        self.reporter.enter(None, self.env.now);
        for (id, written) in written {
            let owned = self.owned.get_mut(&id).expect("it is owned");
            owned.keep(written)?;
            owned.dirty |= owned.has_chores() && owned.phase == Phase::Working;
            if owned.phase == Phase::Claiming {
                owned.phase = Phase::Waiting;
            }
        }
        crash_point!("cached");
        Ok(())
    }
}

/// Keeps the membership alive while a sink waits.
struct Waiting<'a, L> {
    log: &'a mut L,
    change: &'a mut Option<Change>,
    board: &'a Board,
    holds: &'a mut Holds,
    plan: &'a Plan,
    sink: SinkId,
    task: TaskId,
}

impl<L: Log> Patience for Waiting<'_, L> {
    fn is_released(&self, position: Position) -> bool {
        self.board.orders().released.covers(self.plan, self.task, position)
    }

    fn halts(&self) -> bool {
        self.plan.halt
    }

    fn hold(&mut self, position: Position, why: &str) {
        self.holds.note_outage(self.task, &self.plan.component(Role::Sink(self.sink)), position, why);
    }

    fn keep_waiting(&mut self) -> Result<(), Fault> {
        if self.change.is_none() {
            *self.change = self.log.poll_group()?;
        }
        match (&self.change, self.board.orders().stop) {
            (None, false) => Ok(()),
            (Some(_), _) => Err(Fault::Abort("the tasks moved while a sink was slow".into())),
            (None, true) => Err(Fault::Abort("a sink was too slow for a last commit".into())),
        }
    }
}

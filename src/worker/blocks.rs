//! Why a task does not get past a position: it is held by an outage, stuck on a fault, or halted by a bad record.
//! All three outlive an abort, since an abort is how a task gets back to that position.

use super::checkpoint::Blocked;
use super::context::Context;
use super::fault::{Failure, Fault};
use super::hold::{Gate, Holds, Refused};
use super::sink::Refusal;
use super::stall::Stalls;
use super::task::ActiveTask;
use super::tasks::TaskSet;
use crate::engine::batch::Rejection;
use crate::engine::rows::SinkRow;
use crate::engine::{Position, TaskId};
use crate::model::redact;
use crate::plan::{Role, SinkId};

pub struct Blocks<'p> {
    cx: Context<'p>,
    holds: Holds,
    stalls: Stalls,
    halt: Option<Halt>,
}

/// A bad record under `on_bad_record = "halt"`. Its task commits all that came before it, and then the process exits.
struct Halt {
    task: TaskId,
    position: Position,
    message: String,
}

impl<'p> Blocks<'p> {
    pub fn new(cx: Context<'p>) -> Self {
        Self { cx, holds: Holds::default(), stalls: Stalls::default(), halt: None }
    }

    pub fn cx(&self) -> &Context<'p> {
        &self.cx
    }

    /// Why a task is held or stuck.
    pub fn of(&self, id: TaskId) -> Option<&Blocked> {
        self.holds.of(id).or(self.stalls.of(id))
    }

    /// The position before which a task must stop for now.
    fn stop_of(&self, id: TaskId) -> Option<Position> {
        let halt = self.halt.as_ref().filter(|halt| halt.task == id).map(|halt| halt.position);
        halt.into_iter().chain(self.holds.pause_of(id)).min()
    }

    /// Sets how far a task that has just been restored may go.
    pub fn limit_restored(&mut self, task: &mut ActiveTask<'p>) {
        let (id, next) = (task.id(), task.engine.next());
        self.stalls.note_position(self.cx.pipeline.plan, id, next);
        self.holds.adopt(id, next, task.checkpoint.blocked.as_ref());
        task.engine.stop_before = self.stop_of(id);
        task.engine.is_paused = self.holds.pause_of(id).is_some_and(|held| next >= held);
    }

    /// Ends the pauses that are over, and gives each task whose stop has changed, with its new stop.
    pub fn advance(&mut self, tasks: &TaskSet<'p>) -> Vec<(TaskId, Option<Position>)> {
        let (Context { pipeline, clock, shared, .. }, assigned) = (&self.cx, tasks.ids());
        self.holds
            .advance(&assigned, clock.ticks(), |id, at| shared.directives().released.covers(pipeline.plan, id, at));
        self.stalls.advance(&assigned, clock.now());
        let has_changed = |task: &&ActiveTask<'p>| {
            task.engine.stop_before != self.stop_of(task.id())
                || (task.engine.is_paused && self.holds.pause_of(task.id()).is_none())
        };
        tasks.active().filter(has_changed).map(|task| (task.id(), self.stop_of(task.id()))).collect()
    }

    /// Whether no record was refused of late, so that accepted records change nothing.
    pub fn is_clear(&self) -> bool {
        self.holds.is_clear()
    }

    pub fn is_released(&self, id: TaskId, position: Position) -> bool {
        self.cx.shared.directives().released.covers(self.cx.pipeline.plan, id, position)
    }

    /// Whether a task has a hold or a release. Both end only when its position moves, which takes a topic's message.
    pub fn depends_on_position(&self, task: &ActiveTask<'_>) -> bool {
        self.holds.contains(task.id()) || self.is_released(task.id(), task.engine.next())
    }

    /// Judges the records that the registry, a Kafka sink or the encoder of an outside sink refused in this batch.
    pub fn judge_rejections<'a>(
        &mut self,
        tasks: impl Iterator<Item = &'a ActiveTask<'p>>,
        rejections: &[Rejection],
    ) -> Result<(), Fault>
    where
        'p: 'a,
    {
        if rejections.is_empty() && self.is_clear() {
            return Ok(());
        }
        let (plan, directives) = (self.cx.pipeline.plan, self.cx.shared.directives());
        for task in tasks {
            let id = task.id();
            for (component, counts) in task.engine.progress().counts {
                let before = task.checkpoint.progress.counts.get(&component).map_or(0, |counts| counts.out);
                let own =
                    rejections.iter().filter(|rejection| rejection.task == id && rejection.component == component);
                let refusals = own.filter(|rejection| !directives.released.covers(plan, id, rejection.position));
                let refusals = refusals.map(|rejection| Refused {
                    position: rejection.position,
                    accepted_before: rejection.passed - before,
                    why: &rejection.why,
                    is_outage: rejection.is_outage,
                });
                let gate = Gate { component: component.clone(), is_outside: false };
                self.holds.judge(id, gate, counts.out - before, refusals);
            }
        }
        self.check_no_outage()
    }

    /// Judges what an outside sink did with a task's rows. Says whether the refused rows are to be set aside.
    pub fn judge_refusals(&mut self, sink: SinkId, id: TaskId, rows: &[SinkRow<'_>], refused: &[Refusal]) -> bool {
        let (plan, directives) = (self.cx.pipeline.plan, self.cx.shared.directives());
        // A replayed dead letter has been refused before, so a second refusal is no sign of an outage.
        let counts = |row: &SinkRow<'_>| row.replay.is_none() && !directives.released.covers(plan, id, row.position);
        let counted = refused.iter().enumerate().filter(|(_, (index, _))| !plan.halt && counts(&rows[*index]));
        let set_aside: Vec<_> = (0..rows.len()).filter(|&index| rows[index].is_set_aside()).collect();
        let counted = counted.map(|(earlier, (index, why))| Refused {
            position: rows[*index].position,
            accepted_before: (index - earlier - set_aside.partition_point(|at| at < index)) as u64,
            why,
            is_outage: false,
        });
        let gate = Gate { component: plan.component(Role::Sink(sink)), is_outside: true };
        self.holds.judge(id, gate, (rows.len() - refused.len() - set_aside.len()) as u64, counted);
        !self.holds.has_found_outage()
    }

    /// Notes that a sink refuses a task's rows from `position` on, for a cause that is not in the rows.
    pub fn note_outage(&mut self, sink: SinkId, id: TaskId, position: Position, why: &str) {
        self.holds.note_outage(id, &self.cx.pipeline.plan.component(Role::Sink(sink)), position, why);
    }

    /// Fails if the open transaction has met an outage.
    pub fn check_no_outage(&self) -> Result<(), Fault> {
        if self.holds.has_found_outage() { Err(Fault::Held) } else { Ok(()) }
    }

    /// The fault for a bad record under `on_bad_record = "halt"`. Part of the record's work may be in the transaction,
    /// so the transaction is done again up to the record. If that meets the record too, the process exits at once.
    pub fn halt(&mut self, why: String, at: Option<(TaskId, Position)>, tasks: &TaskSet<'p>) -> Fault {
        // The message goes to the log, where no part of a record belongs.
        let message = format!(
            "{}\n  fix: mend the pipeline, or set dead_letter.on_bad_record to \"dead_letter\" to set the record aside",
            redact::values(&why)
        );
        match at.filter(|&(task, position)| tasks[task].engine.stop_before.is_none_or(|stop| stop > position)) {
            Some((task, position)) => {
                self.halt = Some(Halt { task, position, message });
                Fault::Halting
            }
            None => Fault::Fatal(Failure::Failed(message)),
        }
    }

    /// The task that a bad record halts, and the message to exit with.
    pub fn halted(&self) -> Option<(TaskId, &str)> {
        self.halt.as_ref().map(|halt| (halt.task, &*halt.message))
    }

    pub fn note_commit(&mut self, task: &ActiveTask<'p>) {
        let (plan, next) = (self.cx.pipeline.plan, task.checkpoint.progress.next);
        self.holds.note_commit(plan, task.id(), next);
        self.stalls.note_position(plan, task.id(), next);
    }

    pub fn note_abort(&mut self) {
        self.holds.note_abort(self.cx.pipeline.plan, self.cx.clock.ticks(), self.cx.clock.now());
    }

    /// Counts a fault against the tasks that it keeps from their input.
    pub fn note_fault(&mut self, why: &str, tasks: &TaskSet<'p>) {
        let directives = self.cx.shared.directives();
        let has_input = |id, committed: Position| {
            let has_backlog = directives.snapshot.tasks.get(&id).is_some_and(|offsets| offsets.end > committed.offset);
            tasks
                .get_active(id)
                .is_some_and(|task| task.engine.next() > committed || (has_backlog && task.wants_input()))
        };
        self.stalls.note_fault(self.cx.pipeline.plan, why, self.cx.clock.now(), has_input);
    }
}

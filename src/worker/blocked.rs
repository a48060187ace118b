//! Applies [`super::hold`] and [`super::stall`] to the tasks of a worker.

use std::collections::BTreeMap;

use super::Worker;
use super::board::Orders;
use super::fault::Fault;
use super::hold::{Gate, Refused};
use super::owned::{Owned, Phase};
use super::ports::Log;
use super::sink::Refusal;
use crate::engine::rows::Rows;
use crate::engine::{Position, TaskId};
use crate::plan::{Role, SinkId};

impl<'p, L: Log> Worker<'p, L> {
    /// The position before which a task must stop, for a halt or for a hold.
    fn stop_of(&self, id: TaskId) -> Option<Position> {
        let halt = self.halt.as_ref().and_then(|halt| halt.at).filter(|(task, _)| *task == id).map(|(_, at)| at);
        halt.into_iter().chain(self.holds.pause_of(id)).min()
    }

    /// Sets how far a task that has just been restored may go.
    pub(super) fn limit_restored(&mut self, id: TaskId, owned: &mut Owned<'p>) {
        let next = owned.task.next();
        self.stalls.note_position(self.pipeline.plan, id, next);
        self.holds.adopt(id, next, owned.checkpoint.blocked.as_ref());
        owned.task.stop_before = self.stop_of(id);
        owned.task.is_paused = self.holds.pause_of(id).is_some_and(|held| next >= held);
    }

    /// Lets held tasks try again once their pause is over, and has each task commit any change in why it is blocked.
    pub(super) fn retry_held_tasks(&mut self, orders: &Orders) -> Result<(), Fault> {
        let plan = self.pipeline.plan;
        self.holds.advance(&self.assigned, self.clock.ticks(), |id, at| orders.released.covers(plan, id, at));
        self.stalls.advance(&self.assigned, self.env.now);
        let is_due = |(id, owned): &(&TaskId, &Owned<'_>)| {
            owned.task.stop_before != self.stop_of(**id)
                || (owned.task.is_paused && self.holds.pause_of(**id).is_none())
        };
        let due: Vec<_> = self.owned.iter().filter(is_due).map(|(&id, _)| (id, self.stop_of(id))).collect();
        if !due.is_empty() {
            // The settings of a sink's topic may have been mended.
            self.env.limits = self.log.limits()?;
        }
        for (id, stop) in due {
            let owned = self.owned.get_mut(&id).expect("it is owned");
            // The task has dropped the messages past its stop, so the reader must go back for them.
            owned.set_reading(false, &mut self.log)?;
            (owned.task.stop_before, owned.task.is_paused) = (stop, false);
            if owned.phase == Phase::Working {
                owned.task.resume(&mut self.env);
                owned.dirty = true;
            }
        }
        for (&id, owned) in &mut self.owned {
            let blocked = self.holds.of(id).or(self.stalls.of(id));
            if owned.checkpoint.blocked.as_ref() != blocked {
                owned.checkpoint.blocked = blocked.cloned();
                owned.dirty |= owned.phase == Phase::Working;
            }
        }
        Ok(())
    }

    /// Judges the records that the registry, a Kafka sink or the encoder of an outside sink refused in this batch.
    pub(super) fn judge_rejections(&mut self, tasks: &[TaskId]) -> Result<(), Fault> {
        let (plan, rejections) = (self.pipeline.plan, &self.env.batch.rejections);
        if rejections.is_empty() && self.holds.is_clear() {
            return Ok(());
        }
        let orders = self.board.orders();
        for &id in tasks {
            let owned = &self.owned[&id];
            for (component, counts) in owned.task.progress().counts {
                let before = owned.checkpoint.progress.counts.get(&component).map_or(0, |counts| counts.out);
                let own =
                    rejections.iter().filter(|rejection| rejection.task == id && rejection.component == component);
                let refusals = own.filter(|rejection| !orders.released.covers(plan, id, rejection.position));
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
        if self.holds.has_found_outage() { Err(Fault::Held) } else { Ok(()) }
    }

    /// Judges the rows that outside sinks refused, and sets them aside unless they are an outage.
    pub(super) fn judge_refusals(
        &mut self,
        rows: &Rows,
        refusals: &BTreeMap<(SinkId, TaskId), Vec<Refusal>>,
    ) -> Result<(), Fault> {
        let (plan, orders, is_clear) = (self.pipeline.plan, self.board.orders(), self.holds.is_clear());
        let is_clear = is_clear && refusals.values().all(Vec::is_empty);
        for (&(sink, id), refused) in refusals.iter().filter(|_| !is_clear) {
            let rows = rows.of(sink, id);
            // A replayed dead letter has been refused before, so a second refusal is no sign of an outage.
            let counts =
                |index: usize| rows[index].replay.is_none() && !orders.released.covers(plan, id, rows[index].position);
            let counted = refused.iter().enumerate().filter(|(_, (index, _))| !plan.halt && counts(*index));
            let counted = counted.map(|(earlier, (index, why))| Refused {
                position: rows[*index].position,
                accepted_before: (index - earlier) as u64,
                why,
                is_outage: false,
            });
            let gate = Gate { component: plan.component(Role::Sink(sink)), is_outside: true };
            self.holds.judge(id, gate, (rows.len() - refused.len()) as u64, counted);
            let task = &mut self.owned.get_mut(&id).expect("it is owned").task;
            for (index, why) in refused.iter().filter(|_| !self.holds.has_found_outage()) {
                task.refuse(sink, &rows[*index], why, &mut self.env);
            }
        }
        if self.holds.has_found_outage() { Err(Fault::Held) } else { Ok(()) }
    }

    /// Counts an abort against the tasks that it keeps from their input.
    pub(super) fn note_stalls(&mut self, why: &str) {
        let orders = self.board.orders();
        let has_input = |id, committed: Position| {
            let owned = self.owned.get(&id);
            let has_backlog = orders.survey.tasks.get(&id).is_some_and(|standing| standing.end > committed.offset);
            owned.is_some_and(|owned| owned.task.next() > committed || (has_backlog && owned.wants_input))
        };
        self.stalls.note_fault(self.pipeline.plan, why, self.clock.now(), has_input);
    }
}

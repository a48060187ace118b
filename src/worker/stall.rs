//! Notices a task that goes back to one offset again and again. The worker's other tasks may commit meanwhile, so
//! the worker itself looks well.

use std::collections::BTreeMap;

use super::checkpoint::Blocked;
use crate::engine::{Position, TaskId};
use crate::model::event_time::WallTime;
use crate::model::redact;
use crate::plan::Plan;

/// A task is stuck after this many faults at one position, if the faults span this many milliseconds.
const FAULTS: u32 = 3;
const SPAN: i64 = 5_000;
/// Faults are forgotten after this many milliseconds without one. The task is then only waiting for input.
const EXPIRY: i64 = 150_000;

struct Stall {
    blocked: Blocked,
    faults: u32,
    last: WallTime,
}

impl Stall {
    fn is_stuck(&self) -> bool {
        self.faults >= FAULTS && self.last.0 - self.blocked.since >= SPAN
    }
}

#[derive(Default)]
pub struct Stalls {
    committed: BTreeMap<TaskId, Position>,
    stalls: BTreeMap<TaskId, Stall>,
}

impl Stalls {
    /// Notes a task's committed position, after a commit or a restore.
    pub fn note_position(&mut self, plan: &Plan, task: TaskId, next: Position) {
        if self.committed.insert(task, next) != Some(next)
            && self.stalls.remove(&task).is_some_and(|old| old.is_stuck())
        {
            tracing::info!(task = %task.name(plan), "task {} is no longer stuck", task.name(plan));
        }
    }

    /// Counts an abort against each task that `has_input` past its committed position.
    pub fn note_fault(&mut self, plan: &Plan, why: &str, now: WallTime, has_input: impl Fn(TaskId, Position) -> bool) {
        for (&task, &position) in self.committed.iter().filter(|(task, position)| has_input(**task, **position)) {
            let blocked = Blocked { held_by: None, position, since: now.0, why: String::new() };
            let stall = self.stalls.entry(task).or_insert(Stall { blocked, faults: 0, last: now });
            let was_stuck = stall.is_stuck();
            (stall.faults, stall.last) = (stall.faults + 1, now);
            stall.blocked.why = redact::credentials(&redact::values(why)).into();
            if stall.is_stuck() && !was_stuck {
                tracing::warn!(task = %task.name(plan), "{}", stall.blocked.describe(&task.name(plan)));
            }
        }
    }

    /// Drops old faults, and all that is known of tasks that have moved to other workers.
    pub fn advance(&mut self, assigned: &[TaskId], now: WallTime) {
        if self.committed.len() > assigned.len() || !self.stalls.is_empty() {
            self.committed.retain(|task, _| assigned.contains(task));
            self.stalls.retain(|task, stall| assigned.contains(task) && now.since(stall.last) < EXPIRY);
        }
    }

    pub fn of(&self, task: TaskId) -> Option<&Blocked> {
        self.stalls.get(&task).filter(|stall| stall.is_stuck()).map(|stall| &stall.blocked)
    }
}

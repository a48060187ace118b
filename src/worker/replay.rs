//! Serves a request to replay dead letters.
//!
//! Each letter is for one task, which reads the whole request and takes its own. Its place in the request is in its
//! checkpoint, and so commits with whatever the letters became.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Worker;
use super::board::Orders;
use super::fault::Fault;
use super::owned::{Owned, Phase};
use super::ports::{Bounds, Log};
use crate::engine::TaskId;
use crate::engine::letter::Letter;
use crate::plan::Plan;

/// How many offsets are read at once. The worker does nothing else meanwhile.
const PAGE: i64 = 5_000;

/// No request follows another until every task has served that one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub number: u64,
    /// For each partition of the dead-letter topic, the first offset and the end.
    pub ranges: Vec<(i64, i64)>,
    /// The stage and partition of each task that has letters in it.
    pub tasks: BTreeSet<(String, i32)>,
}

impl Request {
    /// Whether a task, which has served the requests up to `served`, has work to do for this one.
    pub fn awaits(&self, plan: &Plan, task: TaskId, served: u64) -> bool {
        served < self.number && self.tasks.contains(&(plan.stages[task.stage].name.clone(), task.partition))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replayed {
    /// The number of the last request that the task has served.
    pub served: u64,
    /// The partition and offset that it has got to in the next.
    next: (usize, i64),
}

impl Replayed {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

impl<L: Log> Worker<'_, L> {
    pub(super) fn replay(&mut self, Orders { replay: request, .. }: &Orders) -> Result<(), Fault> {
        let (plan, layout, env) = (self.pipeline.plan, &self.pipeline.layout, &mut self.env);
        let is_due = |id: TaskId, owned: &Owned<'_>| {
            request.awaits(plan, id, owned.checkpoint.replayed.served)
                && owned.phase == Phase::Working
                && !owned.task.is_stopped()
        };
        let due = self.owned.iter().filter(|(id, owned)| is_due(**id, owned));
        let next = due.map(|(_, owned)| owned.checkpoint.replayed.next).min();
        let Some((partition, offset)) = next.filter(|_| !env.batch.is_full() && env.schemas.wanted.is_none()) else {
            return Ok(());
        };
        let (first, last) = request.ranges.get(partition).copied().unwrap_or_default();
        let start = offset.max(first);
        let mut end = last.min(start + PAGE);
        let read = self.log.dead_letters(partition as i32, Bounds { start, end }, |message| {
            let at = message.origin.offset;
            if at < end
                && let Ok(letter) = Letter::read(&message, plan, layout)
                && let Some(owned) = self.owned.get_mut(&letter.task).filter(|owned| is_due(letter.task, owned))
                && owned.checkpoint.replayed.next <= (partition, at)
            {
                if !owned.task.replay(&letter, env) {
                    end = at;
                } else if env.batch.is_full() || env.batch.stop.is_some() {
                    end = at + 1;
                }
            }
        });
        read.map_err(Fault::no_retry)?;
        let reached = if end < last { (partition, end) } else { (partition + 1, 0) };
        for (_, owned) in self.owned.iter_mut().filter(|(id, owned)| is_due(**id, owned)) {
            let replayed = &mut owned.checkpoint.replayed;
            *replayed = match replayed.next.max(reached) {
                next if next.0 < request.ranges.len() => Replayed { next, ..*replayed },
                _ => Replayed { served: request.number, next: (0, 0) },
            };
            owned.dirty = true;
        }
        Ok(())
    }
}

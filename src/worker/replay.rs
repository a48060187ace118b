//! A request to replay dead letters, and how far a task has got in it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::engine::TaskId;
use crate::plan::Plan;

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

    pub fn next(&self) -> (usize, i64) {
        self.next
    }

    /// Notes that the task has had its letters up to a partition and an offset.
    pub fn advance(&mut self, reached: (usize, i64), request: &Request) {
        self.next = self.next.max(reached);
        if self.next.0 >= request.ranges.len() {
            *self = Self { served: request.number, next: (0, 0) };
        }
    }
}

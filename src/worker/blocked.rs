//! Why a task does not move, as its checkpoint and the status have it.

use serde::{Deserialize, Serialize};

use crate::engine::Position;

/// Why a task does not get past a position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocked {
    /// The source or sink whose refusals hold the task. With none, the task is stuck on a fault that repeats.
    pub held_by: Option<String>,
    pub position: Position,
    /// In milliseconds since the epoch.
    pub since: i64,
    /// The latest refusal or fault.
    pub why: String,
}

impl Blocked {
    pub fn describe(&self, task: &str) -> String {
        let (offset, why) = (self.position.offset, &self.why);
        match &self.held_by {
            Some(component) => format!(
                "task {task} is held at offset {offset}, because {component} refuses its records: {why}\n  fix: mend \
                 that, and the task goes on by itself; if the records are bad, run `semel dead-letters release FILE`"
            ),
            None => format!("task {task} is stuck at offset {offset}, where it fails again and again: {why}"),
        }
    }
}

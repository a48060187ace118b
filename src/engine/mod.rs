//! The engine: records and time in, a batch of outputs and state changes out.
//!
//! It does no I/O and reads no clock. The daemon, the offline runner and the simulation all drive this one [`Task`].

pub mod batch;
pub mod counts;
pub mod dead_letter;
mod emitter;
mod graph;
mod inbox;
mod kafka_sink;
pub mod letter;
pub mod limits;
mod node;
mod outbox;
pub mod outside;
pub mod rows;
pub mod shuffle;
mod source;
mod tables;
mod task;

pub use shuffle::has_shipments;
pub use tables::Tables;
pub use task::{Position, Progress, Task, TaskId};

use crate::format::decode::Schemas;
use crate::model::event_time::WallTime;
use crate::model::sizes::Sizes;
use batch::Batch;
use limits::Limits;

/// How the pipeline lies on its cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The partition count of each stage's topic.
    pub widths: Vec<i32>,
    /// The same for each source, when the pipeline first saw it.
    pub first_widths: Vec<i32>,
    /// Keys the hash that ids are stored as, so that no sender can make two ids collide.
    pub salt: [u64; 2],
    pub sizes: Sizes,
}

impl Layout {
    pub fn tasks_of(&self, stage: usize) -> impl Iterator<Item = TaskId> + use<> {
        (0..self.widths[stage]).map(move |partition| TaskId { stage, partition })
    }

    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        (0..self.widths.len()).flat_map(|stage| self.tasks_of(stage))
    }
}

/// What a driver shares among its tasks.
pub struct Env {
    pub batch: Batch,
    pub tables: Tables,
    pub limits: Limits,
    pub schemas: Schemas,
    pub now: WallTime,
}

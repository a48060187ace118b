//! The names that a sink gives to what it leaves outside Kafka. They are stored, so they can never change.
//!
//! Each starts with the pipeline, the sink and the pipeline's life, in that order, so that a prefix finds all that
//! belongs to any of the three.

use xxhash_rust::xxh3::xxh3_64;

use crate::plan::{Plan, SinkId};
use crate::worker::Fault;
use crate::worker::sink::Owner;

#[derive(Clone, Copy)]
pub struct Names<'p> {
    pub pipeline: &'p str,
    pub sink: &'p str,
    pub life: u64,
}

/// A task, as the key of what a sink remembers about it.
pub type TaskKey = (String, i32);

pub fn task_key(owner: Owner<'_>) -> TaskKey {
    (owner.stage.into(), owner.partition)
}

impl<'p> Names<'p> {
    pub fn of(plan: &'p Plan, sink: SinkId, life: u64) -> Self {
        Self { pipeline: &plan.name, sink: &plan.sinks[sink].name, life }
    }

    /// Names a task's work for this sink, in at most 140 ASCII characters, with `separator` after each part.
    pub fn task(&self, owner: Owner<'_>, separator: char) -> String {
        let (life, partition) = (format!("{:x}", self.life), owner.partition.to_string());
        let parts = [short(self.pipeline, 48), short(self.sink, 32), life, short(owner.stage, 32), partition];
        parts.into_iter().map(|part| part + separator.encode_utf8(&mut [0; 4])).collect()
    }

    /// What [`Self::task`] starts with, for any sink.
    pub fn pipeline_prefix(&self, separator: char) -> String {
        format!("{}{separator}", short(self.pipeline, 48))
    }

    /// What [`Self::task`] starts with, in any life.
    pub fn sink_prefix(&self, separator: char) -> String {
        format!("{}{}{separator}", self.pipeline_prefix(separator), short(self.sink, 32))
    }

    /// For a handle that this sink could not have given.
    pub fn foreign_handle(&self) -> Fault {
        Fault::unfit(format!(
            "sink {} has unfinished work from when it had another type or mode, or from a newer semel\n  \
             fix: put it back as it was, run, and stop with SIGTERM before you change it",
            self.sink
        ))
    }
}

/// A name that is too long keeps its start, and a hash for the rest.
fn short(name: &str, most: usize) -> String {
    if name.len() <= most {
        return name.into();
    }
    format!("{}~{:016x}", &name[..most - 17], xxh3_64(name.as_bytes()))
}

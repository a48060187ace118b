//! A worker's membership of the consumer group, which must be kept alive even in the middle of a commit.

use super::blocks::Blocks;
use super::fault::Fault;
use super::ports::{Change, Group};
use super::sink::KeepAlive;
use crate::engine::{Position, TaskId};
use crate::plan::SinkId;

pub struct Membership<G> {
    pub group: G,
    /// What the group decided while a sink was being waited for.
    pending: Option<Change>,
}

impl<G: Group> Membership<G> {
    pub fn new(group: G) -> Self {
        Self { group, pending: None }
    }

    pub fn poll(&mut self) -> Result<Option<Change>, Fault> {
        self.pending.take().map_or_else(|| self.group.poll(), |change| Ok(Some(change)))
    }

    pub fn has_pending_change(&self) -> bool {
        self.pending.is_some()
    }

    pub fn generation(&self) -> G::Generation {
        self.group.generation()
    }
}

/// The worker, as one sink sees it during one write.
pub struct SinkWait<'a, 'p, G> {
    membership: &'a mut Membership<G>,
    blocks: &'a mut Blocks<'p>,
    sink: SinkId,
    task: TaskId,
}

impl<'a, 'p, G> SinkWait<'a, 'p, G> {
    pub fn new(membership: &'a mut Membership<G>, blocks: &'a mut Blocks<'p>, (sink, task): (SinkId, TaskId)) -> Self {
        Self { membership, blocks, sink, task }
    }
}

impl<G: Group> KeepAlive for SinkWait<'_, '_, G> {
    fn keep_waiting(&mut self) -> Result<(), Fault> {
        self.membership.pending = self.membership.poll()?;
        if self.membership.has_pending_change() {
            return Err(Fault::Abort("the tasks moved while a sink was slow".into()));
        }
        if self.blocks.cx().shared.directives().stop {
            return Err(Fault::Abort("a sink was too slow for a last commit".into()));
        }
        Ok(())
    }

    fn is_released(&self, position: Position) -> bool {
        self.blocks.is_released(self.task, position)
    }

    fn halts(&self) -> bool {
        self.blocks.cx().pipeline.plan.halt
    }

    fn hold(&mut self, position: Position, why: &str) {
        self.blocks.note_outage(self.sink, self.task, position, why);
    }
}

//! A shuffle message for a task of the same worker skips the topic.
//!
//! Both tasks are then in one transaction, so the message is taken exactly once. It must not overtake an earlier one
//! from its sender, so a task gets such messages only once it has read all that the worker's tasks ever sent it through
//! the topic. They pause until then, since it could not catch up while they went on sending.

use std::collections::BTreeMap;
use std::ops::Range;

use super::fault::Fault;
use super::owned::Owned;
use super::ports::{Feed, Log};
use super::{Pipeline, Worker};
use crate::engine::TaskId;
use crate::engine::batch::Topic;
use crate::plan::{Role, StageId};

#[derive(Default)]
pub struct Shortcuts {
    /// For each task that may get one: an offset that is past all that this worker's tasks have sent it through the
    /// topic. It is `None` from such a send until the topic's end is read again.
    ends: BTreeMap<TaskId, Option<i64>>,
    /// Messages that have been taken from the batch, and not yet given to their tasks.
    taken: Vec<(TaskId, Range<usize>)>,
    bytes: Vec<u8>,
}

impl Shortcuts {
    /// `end` must have been read after the stable offsets of all the worker's tasks.
    pub fn expect(&mut self, pipeline: &Pipeline<'_>, id: TaskId, end: i64) {
        // A halt is replayed up to an offset. A slow sink must set its task's pace, and only reading can be slowed.
        let (plan, has_outside_sinks) = (pipeline.plan, !pipeline.outside_sinks(id.stage).is_empty());
        if !plan.halt && !has_outside_sinks && matches!(plan.stages[id.stage].nodes[0].role, Role::Receive(_)) {
            self.ends.entry(id).or_insert(Some(end));
        }
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// The last stage that has a task whose senders must wait for it.
    pub fn awaited(&self, owned: &BTreeMap<TaskId, Owned<'_>>) -> Option<StageId> {
        let is_behind = |(id, end): &(&TaskId, &Option<i64>)| {
            owned.get(id).is_some_and(|owned| owned.wants_input && !has_read(owned, **end))
        };
        self.ends.iter().rfind(is_behind).map(|(id, _)| id.stage)
    }
}

fn has_read(owned: &Owned<'_>, end: Option<i64>) -> bool {
    end.is_some_and(|end| owned.task.next().offset >= end)
}

impl<L: Log> Worker<'_, L> {
    /// Learns how far the tasks must read that have been sent something through the topic.
    pub(super) fn find_shuffle_ends(&mut self) -> Result<(), Fault> {
        let unknown = self.shortcuts.ends.iter().filter(|(_, end)| end.is_none()).map(|(&id, _)| id);
        let tasks: Vec<_> = unknown.filter(|id| self.owned.get(id).is_some_and(|owned| owned.wants_input)).collect();
        if !tasks.is_empty() && !self.has_sent {
            let bounds = self.log.bounds(&tasks.iter().copied().map(Feed::Input).collect::<Vec<_>>())?;
            self.shortcuts.ends.extend(tasks.into_iter().zip(bounds).map(|(id, bounds)| (id, Some(bounds.end))));
        }
        Ok(())
    }

    /// Empties the batch: each message goes into the transaction, or to its task, which may then make more.
    pub(super) fn send_batch(&mut self) -> Result<(), Fault> {
        loop {
            self.check_batch()?;
            let Shortcuts { ends, taken, bytes } = &mut self.shortcuts;
            self.env.batch.drain(|message| {
                if let (Topic::Input(stage), Some(partition)) = (message.topic, message.partition)
                    && let id = (TaskId { stage, partition })
                    && let Some(end) = ends.get_mut(&id)
                {
                    // A search sends a task's outputs one at a time, and only reading can be made that slow.
                    let is_ready = |owned: &Owned<'_>| owned.wants_input && has_read(owned, *end);
                    if self.owned.get(&id).is_some_and(is_ready) && !self.suspects.is_searching() {
                        let start = bytes.len();
                        bytes.extend_from_slice(message.value.unwrap_or_default());
                        taken.push((id, start..bytes.len()));
                        return Ok(());
                    }
                    *end = None;
                }
                self.has_sent = true;
                self.suspects.send(message, &mut self.log, &mut self.env.limits)
            })?;
            if taken.is_empty() {
                return Ok(());
            }
            for (id, message) in taken.drain(..) {
                let owned = self.owned.get_mut(&id).expect("it was owned a moment ago");
                owned.task.take_shortcut(&bytes[message], &mut self.env);
                owned.dirty = true;
            }
            bytes.clear();
            bytes.shrink_to(4 << 20);
        }
    }
}

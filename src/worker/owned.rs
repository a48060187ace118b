//! A task that this worker owns and has restored.

use super::checkpoint::{Checkpoint, Note};
use super::fault::Fault;
use super::local::Local;
use super::pace::Pace;
use super::ports::{Event, Feed, LastRead, Log};
use super::restore::Restored;
use super::sink::Owner;
use super::{Pipeline, memory, table_copy};
use crate::engine::{Env, Tables, Task, TaskId};
use crate::model::event_time::Watermark;
use crate::model::sizes::Sizes;
use crate::plan::{Plan, SinkId};
use crate::state::changelog::Segment;

pub struct Owned<'p> {
    plan: &'p Plan,
    sizes: &'p Sizes,
    id: TaskId,
    pub task: Task<'p>,
    /// The last checkpoint. During a commit it becomes the next.
    pub checkpoint: Checkpoint,
    local: Local,
    /// The offset that the next message in the state partition gets, or a lower one.
    pub log_end: i64,
    pub sinks: Vec<SinkId>,
    pub phase: Phase,
    /// Whether it must be part of the next commit.
    pub dirty: bool,
    /// For a source's task.
    pub pace: Option<Pace>,
    /// Where a source's task ends in a bounded run.
    pub end: i64,
    /// For a lookup table's task, the offset of the next row to copy, and the messages that copies took since the
    /// last commit.
    next_to_copy: Option<i64>,
    pub copy_messages: i64,
    /// The watermark that the steps to which an edit has connected it had by then.
    pub floor: Option<Watermark>,
    /// Whether it is working and would take more, though it may have been paused for another task's sake.
    pub wants_input: bool,
    reading: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its raised epoch is not committed yet, so it may not touch its outside sinks.
    Claiming,
    /// It waits for the lookup tables, or has yet to roll back what earlier owners left.
    Waiting,
    Working,
}

/// What one commit wrote to a task's state partition.
#[derive(Default)]
pub struct Written {
    pub segments: Vec<(String, Segment)>,
    pub messages: i64,
}

impl<'p> Owned<'p> {
    pub fn new(pipeline: &'p Pipeline<'p>, id: TaskId, restored: Restored, ticks: i64) -> Self {
        let Restored { mut checkpoint, stores, local, log_end } = restored;
        let (plan, sinks) = (pipeline.plan, pipeline.outside_sinks(id.stage));
        let mut task = Task::new(plan, &pipeline.layout, id, &checkpoint.progress, stores);
        let stage = &plan.stages[id.stage].name;
        let floor = pipeline.control.floors.get(stage).copied();
        floor.into_iter().for_each(|floor| task.catch_up_to(floor));
        checkpoint.open.clone_from(&plan.outline.stages[stage].staging);
        let phase = if sinks.is_empty() { Phase::Waiting } else { Phase::Claiming };
        checkpoint.epoch += u64::from(!sinks.is_empty());
        let pace = (id.stage < plan.sources.len()).then(|| Pace::new(ticks, pipeline.layout.sizes.records_per_sample));
        let dirty = phase == Phase::Claiming;
        let next_to_copy = checkpoint.copied.filter(|_| Tables::sources(plan).any(|source| source == id.stage));
        Self {
            plan,
            sizes: &pipeline.layout.sizes,
            id,
            task,
            checkpoint,
            local,
            log_end,
            sinks,
            phase,
            dirty,
            pace,
            end: i64::MAX,
            next_to_copy,
            copy_messages: 0,
            floor,
            wants_input: false,
            reading: false,
        }
    }

    pub fn owner(&self, sink: SinkId) -> Owner<'_> {
        let handles = self.checkpoint.handles.get(&self.plan.sinks[sink].name).map_or(&[][..], Vec::as_slice);
        Owner {
            stage: &self.plan.stages[self.id.stage].name,
            partition: self.id.partition,
            epoch: self.checkpoint.epoch,
            handles,
        }
    }

    pub fn note(&self) -> Note {
        Note {
            checkpoint: self.checkpoint.number,
            idle: self.pace.as_ref().is_some_and(Pace::is_idle),
            behind: self.task.is_behind()
                || self.has_rows_to_copy()
                || self.task.is_paused
                || self.phase != Phase::Working,
            copied: self.next_to_copy.is_some() && !self.has_rows_to_copy(),
            holding: !self.checkpoint.handles.is_empty(),
            replayed: self.checkpoint.replayed.served,
            ..Note::new(self.task.watermark())
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.task.next().offset >= self.end
    }

    /// Whether the task has passed rows that it has not copied: its source became a table later, or began further on.
    pub fn has_rows_to_copy(&self) -> bool {
        self.next_to_copy.is_some_and(|offset| offset < self.task.next().offset)
    }

    pub fn set_reading(&mut self, reading: bool, log: &mut impl Log) -> Result<(), Fault> {
        match (self.reading, reading) {
            (false, true) => {
                let offset = self.task.next().offset.min(self.next_to_copy.unwrap_or(i64::MAX));
                log.start_reading(Feed::Input(self.id), offset)?
            }
            (true, false) => log.stop_reading(Feed::Input(self.id)),
            _ => {}
        }
        self.reading = reading;
        Ok(())
    }

    #[inline]
    pub fn take(&mut self, event: Event<'_>, ticks: i64, env: &mut Env) {
        if let Some(next_to_copy) = self.next_to_copy
            && !self.copy_row(next_to_copy, event, env)
        {
            return;
        }
        let before = self.task.next();
        match event {
            Event::Message(message) if message.origin.offset < self.end && self.task.watermark() != Watermark::END => {
                self.task.process(message, env);
                if let Some(pace) = &mut self.pace {
                    pace.note_record(ticks, self.task.watermark());
                }
            }
            // Watermarks may still come after the one that ended time, from senders that were not the last.
            Event::Message(message) if self.pace.is_none() => self.task.process(message, env),
            Event::Message(message) => self.task.skip_to(message.origin.offset.min(self.end)),
            Event::End(offset) => self.task.skip_to(offset.min(self.end)),
        }
        self.dirty |= self.task.next() != before;
    }

    /// Says whether the event was taken. One that lacks its schema is given again.
    fn copy_row(&mut self, next_to_copy: i64, event: Event<'_>, env: &mut Env) -> bool {
        let next = match event {
            Event::Message(message) if message.origin.offset >= next_to_copy => {
                self.copy_messages += table_copy::write(self.plan, self.id, message, env);
                message.origin.offset + 1
            }
            Event::End(offset) if offset > next_to_copy => offset,
            _ => return true,
        };
        if env.schemas.wanted.is_some() && matches!(event, Event::Message(_)) {
            return false;
        }
        (self.next_to_copy, self.dirty) = (Some(next), true);
        true
    }

    pub fn has_chores(&self) -> bool {
        self.task.is_behind() || self.checkpoint.stores.values().any(|record| record.chain.has_chores())
    }

    /// Refuses to go on if cold state could not be read, since steps took the missing rows for absent ones.
    pub fn check_stores(&mut self) -> Result<(), Fault> {
        let local = &mut self.local;
        self.task.stores().find_map(|(_, store)| store.damage().map(|error| local.give_up(error))).map_or(Ok(()), Err)
    }

    /// Moves the checkpoint up to now, and gives the segments that go with it.
    pub fn checkpoint_now(&mut self, last_read: Option<LastRead>) -> Vec<(String, Segment)> {
        // No record may lie between `last_read` and the next offset, or it would be taken for a sign of truncation.
        if !self.has_rows_to_copy() {
            let next = self.task.next().offset;
            self.checkpoint.last_read = last_read.map(|last| LastRead { end: last.end.min(next), ..last });
        }
        self.checkpoint.copied = self.next_to_copy.or(self.checkpoint.copied);
        let mut segments = Vec::new();
        for (name, store) in self.task.stores() {
            let chain = &mut self.checkpoint.stores.get_mut(name).expect("a restore adds every store").chain;
            segments.extend(chain.commit(store, self.sizes).into_iter().map(|segment| (name.to_owned(), segment)));
        }
        for (name, record) in self.checkpoint.stores.iter_mut().filter(|(_, record)| record.fingerprint.is_none()) {
            segments.extend(record.chain.retire().into_iter().map(|segment| (name.clone(), segment)));
        }
        self.checkpoint.number += 1;
        let before = std::mem::replace(&mut self.checkpoint.progress, self.task.progress());
        self.checkpoint.surges.note(self.plan, self.id.stage, &before, &self.checkpoint.progress);
        self.checkpoint.due = self.task.next_due();
        segments
    }

    /// Brings the local store up to a commit that went through.
    pub fn keep(&mut self, written: Written) -> Result<(), Fault> {
        // Each message takes an offset and so does the commit's marker. Counting them spares asking the broker.
        self.log_end += written.messages + 1;
        let (mut bytes, mut passed) = (0, false);
        for (name, Segment { number, bytes: segment }) in written.segments {
            passed |= segment.is_none();
            if let Some(segment) = segment {
                bytes += segment.len();
                self.local.add(&name, number, segment);
            }
        }
        let position = self.position();
        let outcome = self.task.stores().try_for_each(|(name, store)| {
            let chain = &self.checkpoint.stores[name].chain;
            self.local.trim(name, chain.first);
            if self.local.is_stale(name, chain.first) {
                self.local.spill(name, store, (0, chain.end), position)?;
            }
            store.tidy(passed.then_some(chain.live_bytes), memory::merge_budget(bytes))
        });
        outcome.map_err(|error| self.local.give_up(&error))?;
        self.save()
    }

    /// The offset of the last checkpoint, or a lower one.
    fn position(&self) -> i64 {
        (self.log_end - 2).max(0)
    }

    pub fn spill(&mut self, name: &str) -> Result<(), Fault> {
        let (position, end) = (self.position(), self.checkpoint.stores[name].chain.end);
        let (_, store) = self.task.stores().find(|(found, _)| *found == name).expect("a store of this task");
        self.local.spill(name, store, (0, end), position).map_err(|error| self.local.give_up(&error))?;
        self.save()
    }

    fn save(&mut self) -> Result<(), Fault> {
        let (position, stores) = (self.position(), self.task.stores().map(|(name, store)| (name, &*store)));
        self.local.save(position, stores).map_err(|error| self.local.give_up(&error))
    }
}

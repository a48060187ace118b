//! Sends a keyed lookup the rows that its table's task passed without it: before the lookup was added, or before the
//! source's `start`. Rows that the topic no longer has come from [`super::table_copy`].

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::ports::{Bounds, Event, Feed};
use super::table_copy::CopyReader;
use crate::engine::{Env, Task, TaskId};
use crate::format::decode::MissingSchema;
use crate::model::record::Record;
use crate::plan::{Plan, StageId};

/// By the name of each keyed lookup of a source, the offset of the next row to send again. `None` once it has all.
pub type Cursors = BTreeMap<String, Option<i64>>;

/// Stands for the keyed lookups of a source. A task publishes it once they have all its rows, so that what it
/// committed under an earlier file is not taken for that.
pub fn digest(plan: &Plan, stage: StageId) -> u64 {
    plan.keyed_lookups(stage).fold(0, |digest, step| digest ^ xxh3_64(step.name.as_bytes()))
}

pub struct Resend<'p> {
    plan: &'p Plan,
    id: TaskId,
    cursors: Cursors,
    /// The first offset that the topic still has.
    topic_start: i64,
    /// What is left to read of the state partition, while rows come from there.
    copy: Option<(Bounds, CopyReader)>,
}

impl<'p> Resend<'p> {
    /// `copy` is the state partition, if the task has ever copied rows to it.
    pub fn new(
        plan: &'p Plan,
        id: TaskId,
        stored: &Cursors,
        (topic_start, next): (i64, i64),
        copy: Option<Bounds>,
    ) -> Self {
        let cursor = |name: &String| (name.clone(), stored.get(name).copied().unwrap_or(Some(0)));
        let cursors = plan.keyed_lookups(id.stage).map(|step| cursor(&step.name)).collect();
        let mut resend = Self { plan, id, cursors, topic_start, copy: None };
        match copy.filter(|_| resend.next().is_some_and(|next| next < topic_start)) {
            Some(bounds) => resend.copy = Some((bounds, CopyReader::default())),
            None => resend.move_to(topic_start, next),
        }
        resend
    }

    pub fn cursors(&self) -> &Cursors {
        &self.cursors
    }

    /// The offset of the next row that some lookup lacks.
    #[inline]
    pub fn next(&self) -> Option<i64> {
        self.cursors.values().flatten().min().copied()
    }

    /// The feed and the offset of the copy, if that must be read before the topic.
    pub fn copy_feed(&self) -> Option<(Feed, i64)> {
        self.copy.as_ref().map(|(unread, _)| (Feed::TableCopy(self.id), unread.start))
    }

    /// Notes that all rows before `offset` have been sent. From `next` on, the task sends them as it reads them.
    fn move_to(&mut self, offset: i64, next: i64) {
        for cursor in self.cursors.values_mut() {
            *cursor = cursor.map(|cursor| cursor.max(offset)).filter(|&cursor| cursor < next);
        }
    }

    pub fn take_from_topic(
        &mut self,
        event: Event<'_>,
        task: &mut Task<'_>,
        env: &mut Env,
    ) -> Result<(), MissingSchema> {
        let sent = match event {
            Event::Message(row) if row.origin.offset < task.next().offset => {
                send(&self.cursors, *row, task, env)?;
                row.origin.offset + 1
            }
            Event::Message(row) => row.origin.offset,
            Event::End(offset) => offset,
        };
        self.move_to(sent, task.next().offset);
        Ok(())
    }

    pub fn take_from_copy(
        &mut self,
        event: Event<'_>,
        task: &mut Task<'_>,
        env: &mut Env,
    ) -> Result<(), MissingSchema> {
        let Some((unread, reader)) = &mut self.copy else { return Ok(()) };
        unread.start = match event {
            Event::Message(message) => {
                let row = reader.read(&self.plan.stages[self.id.stage].topic, *message);
                if let Some(row) = row.filter(|row| row.origin.offset < self.topic_start) {
                    send(&self.cursors, row, task, env)?;
                }
                message.origin.offset + 1
            }
            Event::End(offset) => offset,
        };
        if unread.start >= unread.end {
            self.copy = None;
            self.move_to(self.topic_start, task.next().offset);
        }
        Ok(())
    }
}

fn send(cursors: &Cursors, row: Record<'_>, task: &mut Task<'_>, env: &mut Env) -> Result<(), MissingSchema> {
    task.resend_row(row, |name| cursors[name].is_some_and(|cursor| cursor <= row.origin.offset), env)
}

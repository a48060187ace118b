//! Gives what the log reads to the tasks, the restores and the lookup tables.

use super::fault::Fault;
use super::owned::Phase;
use super::ports::{Event, Feed, GroupOffset, Log};
use super::restore::Restore;
use super::{Worker, schemas};
use crate::engine::{Env, Task, TaskId};

/// Messages are handed to the log in steps of about this size, while they are still in the processor's cache.
const SEND_BYTES: usize = 256 << 10;
/// The longest wait for input, in milliseconds, before the group and the board are looked at again.
const LONGEST_WAIT: i64 = 50;
/// The most that is taken in during one commit.
const AHEAD_MESSAGES: usize = 30_000;
const AHEAD_BYTES: usize = 3 << 20;

impl<L: Log> Worker<'_, L> {
    pub(super) fn read(&mut self) -> Result<(), Fault> {
        self.is_busy = false;
        if self.env.batch.is_full() || self.env.schemas.wanted.is_some() {
            return Ok(());
        }
        let wait =
            self.until_commit().unwrap_or(LONGEST_WAIT).min(if self.assigned.is_empty() { 10 } else { LONGEST_WAIT });
        // Messages that are sent one at a time must still fit in the transaction's time.
        let step = if self.suspects.is_searching() { 1 } else { SEND_BYTES };
        let (plan, ticks, env, mut loaded) = (self.pipeline.plan, self.clock.ticks(), &mut self.env, 0);
        let mut untaken = Vec::new();
        let outcome = self.log.read(wait, |feed, event| {
            self.is_busy = true;
            let mut give = |env: &mut Env| match feed {
                Feed::Input(id) => self
                    .owned
                    .get_mut(&id)
                    .into_iter()
                    .zip([event])
                    .for_each(|(owned, event)| owned.take(event, ticks, env)),
                Feed::State(id) => loaded += self.restoring.get_mut(&id).map_or(0, |restore| restore.take(event)),
                Feed::Table(_) | Feed::TableCopy(_) => {
                    loaded += 1;
                    if let Some(loader) = &mut self.loader {
                        loader.take(plan, feed, event, env);
                    }
                }
            };
            give(env);
            if let (Some(_), Event::Message(message)) = (env.schemas.wanted, event) {
                while schemas::fetch(self.registry, env) == Ok(true) {
                    give(env);
                }
                untaken.extend(env.schemas.wanted.take().map(|id| (feed, message.origin.offset, id)));
                // That took time, so a commit may be due.
                return false;
            }
            !env.batch.is_full() && env.batch.waiting_bytes() < step && loaded < 4 << 20
        });
        if let Err(Fault::Abort(why)) = &outcome
            && self.loader.is_some()
        {
            // The reader may have stopped following a table.
            return Err(self.drop_tables(why));
        }
        self.read_again(&untaken)?;
        if loaded > 0 {
            self.restoring.values_mut().filter(|restore| restore.has_unsaved()).try_for_each(Restore::save)?;
            self.fit_memory()?;
        }
        outcome
    }

    /// Commits in Kafka, and meanwhile lets the tasks that keep no state start on the next batch. What they make stays
    /// in memory, and any fault drops it.
    pub(super) fn commit_and_read(&mut self, offsets: &[(TaskId, GroupOffset)], reads_on: bool) -> Result<(), Fault> {
        let reads_on = reads_on && self.env.schemas.wanted.is_none() && !self.suspects.is_searching();
        let tasks = self.owned.iter().filter(|(_, owned)| reads_on && owned.phase == Phase::Working);
        let stateless = tasks.filter(|(id, _)| Task::store_names(self.pipeline.plan, id.stage).is_empty());
        let feeds: Vec<_> = stateless.map(|(&id, _)| Feed::Input(id)).collect();
        let (ticks, env, mut taken, mut untaken) = (self.clock.ticks(), &mut self.env, 0, None);
        self.log.commit(offsets, &feeds, |feed, event| {
            let Feed::Input(id) = feed else { unreachable!("only inputs were asked for") };
            self.owned.get_mut(&id).expect("it is owned").take(event, ticks, env);
            if let (Some(schema), Event::Message(message)) = (env.schemas.wanted, event) {
                untaken = Some((feed, message.origin.offset, schema));
            }
            taken += 1;
            untaken.is_none()
                && !env.batch.is_full()
                && env.batch.waiting_bytes() < AHEAD_BYTES
                && taken < AHEAD_MESSAGES
        })?;
        self.read_again(untaken.as_slice())
    }
}

//! The one recovery. A start, a new assignment, an abort and a commit with an unknown outcome all take this path.
//!
//! 1. Drop all uncommitted memory, and replace the producer.
//! 2. Wait for each task's stable group offset: an earlier owner's commit may still be in flight.
//! 3. Only then read its state partition, up to the high watermark. It must end with that offset's checkpoint.
//! 4. Commit every handle that its checkpoint names.
//! 5. If it has outside sinks, claim it: commit a checkpoint with a higher epoch.
//! 6. Roll back what lower epochs left pending, and look again from time to time.

use super::Worker;
use super::fault::Fault;
use super::local::Local;
use super::owned::{Owned, Phase};
use super::ports::{Change, Feed, Log};
use super::restore::{Restore, Verdict};
use super::tables::Loader;
use super::txn::Occasion;
use crate::crash_point;
use crate::engine::TaskId;
use crate::plan::Role;
use crate::plan::step::StepKind;

const SWEEP_INTERVAL: i64 = 5_000;
/// How long a partition may lag behind the group's offset. A broker learns sooner that it has lost the lead.
const LAG_PATIENCE: i64 = 15_000;
const REPORT_INTERVAL: i64 = 5_000;

impl<L: Log> Worker<'_, L> {
    /// Follows the group. The broker checks a member's generation and not what it owns, so no work outlives the
    /// assignment that it began under, even for a task that comes straight back.
    pub(super) fn follow_group(&mut self) -> Result<(), Fault> {
        match self.change.take().map_or_else(|| self.log.poll_group(), |change| Ok(Some(change)))? {
            None => Ok(()),
            Some(Change::Assigned(tasks)) => {
                let names: Vec<_> = tasks.iter().map(|task| task.name(self.pipeline.plan)).collect();
                tracing::info!(
                    "{} has {}",
                    self.name,
                    if names.is_empty() { "no tasks".into() } else { names.join(", ") }
                );
                self.assigned = tasks;
                self.disagreements.clear();
                self.reporter.set_joined(true);
                self.drop_work();
                Ok(())
            }
            Some(Change::Revoked { lost }) => {
                // Committing first spares the next owner the same work, and a wait for this transaction to time out.
                let outcome = if lost { Ok(()) } else { self.commit(Occasion::Revoked) };
                if lost {
                    tracing::warn!("{} lost its tasks: it was silent for too long, or was fenced", self.name);
                }
                self.assigned.clear();
                self.reporter.set_joined(false);
                self.drop_work();
                self.log.release();
                outcome
            }
        }
    }

    /// Step 1, less the producer.
    pub(super) fn drop_work(&mut self) {
        for (id, _) in std::mem::take(&mut self.owned) {
            self.log.stop_reading(Feed::Input(id));
        }
        for (id, _) in std::mem::take(&mut self.restoring) {
            self.log.stop_reading(Feed::State(id));
        }
        self.sinks.values_mut().for_each(|sink| sink.abort());
        self.holds.note_abort(self.pipeline.plan, self.clock.ticks(), self.clock.now());
        self.env.batch.reset();
        self.shortcuts.clear();
        self.env.schemas.wanted = None;
        self.fenced &= !std::mem::take(&mut self.has_sent);
        self.unrestored.clone_from(&self.assigned);
    }

    /// Takes every task a step further towards working, without waiting for any.
    pub(super) fn recover(&mut self) -> Result<(), Fault> {
        if !self.fenced {
            if self.suspects.is_new() {
                self.env.limits.learn(self.log.limits()?);
            }
            self.log.fence()?;
            self.fenced = true;
        }
        if !self.unrestored.is_empty() {
            self.begin_restores()?;
        }
        while let Some(id) = self.restoring.iter().find_map(|(&id, restore)| restore.is_read().then_some(id)) {
            self.finish_restore(id).map_err(Fault::no_retry)?;
        }
        self.report_restores();
        self.start_waiting_tasks()?;
        if self.clock.ticks() >= self.swept + SWEEP_INTERVAL && !self.has_sent {
            self.swept = self.clock.ticks();
            for owned in self.owned.values().filter(|owned| owned.phase == Phase::Working) {
                owned.sinks.iter().try_for_each(|&sink| {
                    self.sinks.get_mut(&sink).expect("a sink of this worker").recover(owned.owner(sink))
                })?;
            }
        }
        Ok(())
    }

    /// Steps 2 and 3.
    fn begin_restores(&mut self) -> Result<(), Fault> {
        let committed = self.log.stable_offsets(&self.unrestored)?;
        let feeds: Vec<_> = self.unrestored.iter().flat_map(|&id| [Feed::State(id), Feed::Input(id)]).collect();
        let bounds = self.log.bounds(&feeds)?;
        for ((id, committed), &bounds) in
            std::mem::take(&mut self.unrestored).into_iter().zip(committed).zip(bounds.as_chunks().0)
        {
            self.shortcuts.expect(self.pipeline, id, bounds[1].end);
            let local = Local::new(self.cache.open(&id.name(self.pipeline.plan)));
            let restore = Restore::begin(self.pipeline, id, local, committed, bounds)?;
            let (next, is_read) = (restore.next(), restore.is_read());
            self.restoring.insert(id, restore);
            if !is_read {
                self.log.start_reading(Feed::State(id), next).map_err(Fault::no_retry)?;
            }
            self.fit_memory()?;
        }
        self.reported = self.clock.ticks();
        Ok(())
    }

    /// Steps 4 and 5.
    fn finish_restore(&mut self, id: TaskId) -> Result<(), Fault> {
        self.log.stop_reading(Feed::State(id));
        let restore = self.restoring.get_mut(&id).expect("it is restoring");
        let checkpoint = match restore.judge()? {
            Verdict::Whole(checkpoint) => *checkpoint,
            Verdict::Again if restore.is_read() => return Ok(()),
            Verdict::Again => return self.log.start_reading(Feed::State(id), restore.next()),
            Verdict::Disagrees(why) => {
                self.doubt(id, why, 0)?;
                self.restoring.remove(&id);
                self.unrestored.push(id);
                return Ok(());
            }
            Verdict::Behind(why) => {
                self.doubt(id, why, LAG_PATIENCE)?;
                let task = id.name(self.pipeline.plan);
                return Err(Fault::Abort(format!("Kafka does not yet show all of the last commit of task {task}")));
            }
        };
        self.disagreements.remove(&id);
        let restored = self.restoring.remove(&id).expect("it is restoring").finish(checkpoint)?;
        if id.stage < self.pipeline.plan.sources.len() {
            self.log.guard_source(id, restored.checkpoint.progress.next.offset, restored.checkpoint.last_read);
        }
        let mut owned = Owned::new(self.pipeline, id, restored, self.clock.ticks());
        self.limit_restored(id, &mut owned);
        for &sink in &owned.sinks {
            self.sinks.get_mut(&sink).expect("a sink of this worker").commit(owned.owner(sink))?;
        }
        crash_point!("restored");
        self.owned.insert(id, owned);
        Ok(())
    }

    /// Gives up once a task's restore has failed twice in the same way, at least `patience` apart.
    fn doubt(&mut self, id: TaskId, why: String, patience: i64) -> Result<(), Fault> {
        let ticks = self.clock.ticks();
        match self.disagreements.get(&id).filter(|(last, _)| *last == why) {
            Some((_, since)) if ticks >= since + patience => return Err(Fault::unfit(why)),
            Some(_) => {}
            None => _ = self.disagreements.insert(id, (why, ticks)),
        }
        Ok(())
    }

    /// Step 6, and the lookup tables.
    fn start_waiting_tasks(&mut self) -> Result<(), Fault> {
        let plan = self.pipeline.plan;
        let is_lookup = |role| matches!(role, Role::Step(step) if matches!(plan.steps[step].kind, StepKind::Lookup(_)));
        for (id, owned) in self.owned.iter_mut().filter(|(_, owned)| owned.phase == Phase::Waiting) {
            if plan.stages[id.stage].nodes.iter().any(|node| is_lookup(node.role)) {
                if self.loader.is_none() {
                    let shelf = self.cache.open(&format!("tables of {}", self.name));
                    self.loader = Some(Loader::begin(self.pipeline, shelf, &mut self.log, &mut self.env)?);
                }
                match self.loader.as_mut().expect("just made").advance(plan, &mut self.log) {
                    Ok(true) => {}
                    Ok(false) => continue,
                    Err(fault @ Fault::Fatal(_)) => return Err(fault),
                    Err(fault) => return Err(self.drop_tables(&fault.to_string())),
                }
            }
            for &sink in &owned.sinks {
                self.sinks.get_mut(&sink).expect("a sink of this worker").recover(owned.owner(sink))?;
            }
            (owned.phase, owned.dirty) = (Phase::Working, true);
            owned.task.resume(&mut self.env);
        }
        Ok(())
    }

    fn report_restores(&mut self) {
        if !self.restoring.is_empty() && self.clock.ticks() >= self.reported + REPORT_INTERVAL {
            self.reported = self.clock.ticks();
            for (id, restore) in &self.restoring {
                let (read, all) = restore.progress();
                tracing::info!(
                    "restoring {}: {}% of {all} offsets",
                    id.name(self.pipeline.plan),
                    read * 100 / all.max(1)
                );
            }
        }
    }

    /// Throws the lookup tables away, to be loaded again.
    pub(super) fn drop_tables(&mut self, why: &str) -> Fault {
        if let Some(loader) = self.loader.take() {
            loader.stop(&mut self.log);
        }
        self.env.tables = Default::default();
        Fault::Abort(format!("a lookup table is loaded again: {why}"))
    }
}

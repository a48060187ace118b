//! Watches the cluster for the workers: where every task stands, whether the topics are still fit, and whether the
//! run is over.

use std::collections::BTreeMap;
use std::time::Duration;

use super::departure::{Departure, Parting};
use super::handover::Handover;
use super::start::{self, PreparedPipeline};
use super::wait_log::WaitLog;
use super::{Daemon, Progress, Until, subscriptions, topic_ids};
use crate::engine::TaskId;
use crate::kafka::cluster::Isolation;
use crate::kafka::control;
use crate::kafka::durability::{self, Finding};
use crate::worker::checkpoint::OffsetMetadata;
use crate::worker::finish::{RunEnd, RunEndDetector};
use crate::worker::ports::Clock;
use crate::worker::presence::Phase;
use crate::worker::shared::{OffsetsSnapshot, TaskOffsets};
use crate::worker::status::Activity;
use crate::worker::subscription::unless_retired;
use crate::worker::{Failure, Fault, Pipeline};

/// All in milliseconds.
const TICK: i64 = 25;
const INSPECT_INTERVAL: i64 = 5_000;
const OWNERS_INTERVAL: i64 = 1_000;
const EXCHANGE_INTERVAL: i64 = 250;
const TRIM_INTERVAL: i64 = 5_000;
const OUTAGE_WARNING_DELAY: i64 = 2_000;
const OUTAGE_WARNING_INTERVAL: i64 = 30_000;
/// How long the stages after a halted one get to catch up. Other processes may keep them busy for ever.
const HALT_TIMEOUT: i64 = 10_000;
/// How long the local state of a task that has moved is kept, in case it comes back.
const UNUSED_STORE_TTL: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Stopped(Parting),
    Finished,
    /// Another file has come into force, so the process waits for its own.
    Superseded,
    /// A source has other topics or more partitions, or a topic must be created again, so the workers start again.
    TopicsChanged,
}

pub struct Watcher<'a, 'd> {
    daemon: &'static Daemon,
    handover: &'a mut Handover<'d>,
    departure: Departure,
    pipeline: &'a Pipeline<'a>,
    progress: Progress<'a>,
    tasks: Vec<TaskId>,
    findings: Vec<Finding>,
    finish: RunEndDetector,
    waits: WaitLog,
    /// The end of the control topic when it was last read.
    control_end: Option<i64>,
    /// What each shuffle's task has been trimmed to, and where each source's task was at the start.
    trimmed: BTreeMap<TaskId, i64>,
    start_offsets: BTreeMap<TaskId, i64>,
    snapshot_taken: i64,
    /// The ticks at which each of these is next due.
    snapshot_due: i64,
    inspection_due: i64,
    trim_due: i64,
    owners_due: i64,
    exchange_due: i64,
    halt_due: Option<i64>,
    /// While Kafka does not answer: the tick of the next warning, and whether any has been logged.
    outage_warning: Option<(i64, bool)>,
}

impl<'a, 'd> Watcher<'a, 'd> {
    pub fn new(
        daemon: &'static Daemon,
        ready: &'a PreparedPipeline<'a>,
        handover: &'a mut Handover<'d>,
        progress: Progress<'a>,
    ) -> Self {
        let ticks = daemon.clock.ticks();
        let mut watch = Self {
            daemon,
            handover,
            departure: Departure::default(),
            exchange_due: ticks,
            pipeline: &ready.pipeline,
            progress,
            tasks: ready.pipeline.layout.tasks().collect(),
            findings: Vec::new(),
            finish: RunEndDetector::default(),
            waits: WaitLog::default(),
            control_end: None,
            trimmed: BTreeMap::new(),
            start_offsets: BTreeMap::new(),
            snapshot_taken: ticks,
            snapshot_due: ticks,
            inspection_due: ticks + INSPECT_INTERVAL,
            trim_due: ticks + TRIM_INTERVAL,
            owners_due: ticks,
            halt_due: None,
            outage_warning: None,
        };
        watch.note_findings(ready.findings.clone());
        watch
    }

    pub fn run(mut self) -> StopReason {
        let Daemon { shutdown, clock, plan, .. } = self.daemon;
        // The records of a keyed lookup wait for a snapshot, so a request for one must be seen soon.
        let longest_sleep =
            if plan.stages.iter().all(|stage| stage.table_upstream.is_empty()) { 4 * TICK } else { TICK };
        while !shutdown.has_begun() {
            match self.poll() {
                Ok(Some(reason)) => return reason,
                Ok(None) => {}
                Err(Fault::Fatal(failure)) => shutdown.begin(Err(failure)),
                Err(fault) => self.warn_of_outage(&fault),
            }
            clock.sleep((self.snapshot_due.min(self.exchange_due) - clock.ticks()).clamp(TICK, longest_sleep));
        }
        StopReason::Stopped(Parting::HandOver)
    }

    /// Follows the processes that come and go. Says when this one is to stop.
    fn exchange(&mut self) -> Result<Option<Parting>, Fault> {
        let Daemon { shutdown, shared, clock, .. } = self.daemon;
        let waited = shutdown.since_signal();
        if waited.is_none() && clock.ticks() < self.exchange_due {
            return Ok(None);
        }
        let phase = match shared.reports.all().values().all(|report| report.joined) {
            _ if waited.is_some() => Phase::Leaving,
            true => Phase::Working,
            false => Phase::Joining,
        };
        self.exchange_due = clock.ticks() + EXCHANGE_INTERVAL;
        let peers = self.handover.exchange(self.pipeline, phase)?;
        if !peers.members.is_empty() {
            self.exchange_due = clock.ticks() + TICK;
        }
        Ok(waited.and_then(|waited| self.departure.judge(self.daemon, &self.pipeline.layout, &peers, waited)))
    }

    /// The first warning is delayed, since a leader change or a new topic causes brief errors.
    fn warn_of_outage(&mut self, fault: &Fault) {
        let ticks = self.daemon.clock.ticks();
        let (due, is_logged) = self.outage_warning.get_or_insert((ticks + OUTAGE_WARNING_DELAY, false));
        if ticks >= *due {
            tracing::warn!("waiting for Kafka: {fault}");
            (*due, *is_logged) = (ticks + OUTAGE_WARNING_INTERVAL, true);
        }
    }

    fn poll(&mut self) -> Result<Option<StopReason>, Fault> {
        let ticks = self.daemon.clock.ticks();
        if let Some((_, why)) = &self.daemon.shared.directives().halted
            && ticks >= *self.halt_due.get_or_insert(ticks + HALT_TIMEOUT)
        {
            return Err(Fault::Fatal(Failure::Failed(why.clone())));
        }
        // The check of the topics comes first, since it explains why the rest may fail.
        if ticks >= self.inspection_due {
            self.inspection_due = ticks + INSPECT_INTERVAL / 5;
            if self.inspect()? {
                return self.start_again();
            }
        }
        let parting = match self.exchange() {
            Err(fault @ Fault::Fatal(_)) => return Err(fault),
            parting => parting.unwrap_or_else(|_| self.daemon.shutdown.since_signal().map(|_| Parting::HandOver)),
        };
        if let Some(parting) = parting {
            self.daemon.shutdown.begin(Ok(()));
            return Ok(Some(StopReason::Stopped(parting)));
        }
        self.daemon.taps.serve_any(self.daemon);
        if self.daemon.shared.directives().sources_paused {
            self.snapshot_due = ticks;
        }
        if ticks >= self.snapshot_taken + 2 * TICK && self.daemon.shared.take_snapshot_request() {
            self.snapshot_due = ticks;
        }
        if ticks < self.snapshot_due {
            return Ok(None);
        }
        (self.snapshot_taken, self.snapshot_due) = (ticks, ticks + self.snapshot_interval());
        let control_end = self.snapshot()?;
        if self.control_end != Some(control_end)
            && let Some(reason) = self.follow_control(control_end)?
        {
            return Ok(Some(reason));
        }
        if self.outage_warning.take().is_some_and(|(_, is_logged)| is_logged) {
            tracing::info!("Kafka answers again");
        }
        if ticks >= self.owners_due {
            self.owners_due = ticks + OWNERS_INTERVAL;
            self.find_other_owners();
        }
        if ticks >= self.trim_due {
            self.trim_due = ticks + TRIM_INTERVAL;
            self.daemon.cache.sweep(UNUSED_STORE_TTL);
            self.trim_shuffles();
        }
        self.check_end()
    }

    fn start_again(&mut self) -> Result<Option<StopReason>, Fault> {
        // The group may be empty for a moment, which must not look like the end of this file.
        self.handover.exchange(self.pipeline, Phase::Joining)?;
        Ok(Some(StopReason::TopicsChanged))
    }

    /// Says whether the workers must start again.
    fn inspect(&mut self) -> Result<bool, Fault> {
        let (plan, found) = (self.pipeline.plan, self.daemon.cluster.inspect()?);
        self.note_findings(durability::judge(plan, &found));
        crate::crash_point!("inspected");
        let has_lost_letters = topic_ids::check_running(&self.daemon.cluster, &self.pipeline.control)?;
        if self.daemon.shared.directives().hold.is_some() {
            return Ok(false);
        }
        // A missing sink's topic is a hold, unless the file declares it.
        let mut sinks = plan.sinks.iter().filter_map(|sink| sink.fixed_topic());
        let deleted = sinks.find(|topic| found.partition_count(topic).is_none());
        if let Some(topic) = deleted.or(has_lost_letters.then_some(&plan.dead_letter_topic)) {
            tracing::warn!("topic {topic} was deleted, and the pipeline goes on with a new one");
            return Ok(true);
        }
        if let Some(change) = subscriptions::change(&self.daemon.cluster, &found, &self.pipeline.control)? {
            tracing::info!("{change}");
            return Ok(true);
        }
        self.inspection_due = self.daemon.clock.ticks() + INSPECT_INTERVAL;
        // If a shuffle topic has grown, the restart fails with the cause.
        let mut stages = plan.stages.iter().zip(&self.pipeline.layout.widths);
        let widened =
            stages.find(|(stage, partition_count)| found.partition_count(&stage.topic) > Some(**partition_count));
        Ok(widened.inspect(|(stage, _)| tracing::info!("topic {} has new partitions", stage.topic)).is_some())
    }

    fn note_findings(&mut self, findings: Vec<Finding>) {
        findings
            .iter()
            .filter(|finding| !self.findings.contains(finding))
            .for_each(|finding| tracing::warn!("{finding}"));
        let is_mended = |old: &&Finding| findings.iter().all(|new| new.topic != old.topic);
        self.findings.iter().filter(is_mended).for_each(|old| tracing::info!("topic {} is fine again", old.topic));
        let unfit = findings.iter().find(|finding| finding.unfit);
        let hold = unfit.map(|finding| format!("topic {} {}", finding.topic, finding.what));
        self.daemon.shared.update(|directives| directives.hold = hold);
        self.findings = findings;
    }

    fn snapshot_interval(&self) -> i64 {
        let (directives, plan) = (self.daemon.shared.directives(), self.pipeline.plan);
        let has_backlog = directives.snapshot.tasks.values().any(|offsets| !offsets.has_reached(offsets.end - 1));
        // The watermarks of a sparse shuffle travel by snapshot. A snapshot's cost grows with the tasks.
        let is_sparse = (0..plan.stages.len()).any(|stage| self.pipeline.layout.is_sparse(plan, stage));
        let wanted = match directives.run.is_some() || directives.halted.is_some() {
            true => 100,
            false if is_sparse && has_backlog => (self.tasks.len() as i64 / 8).clamp(100, 250),
            false if is_sparse => 250,
            false if has_backlog => 250,
            false => 1_000,
        };
        let idles =
            plan.sources.iter().filter(|source| !source.peers.is_empty()).filter_map(|source| source.idle_after);
        idles.fold(wanted, |wanted, idle_after| wanted.min(idle_after / 2)).max(2 * TICK)
    }

    /// Gives the end of the control topic.
    fn snapshot(&mut self) -> Result<i64, Fault> {
        let Daemon { cluster, shared, clock, plan, .. } = self.daemon;
        let (taken, keys) =
            (clock.ticks(), Vec::from_iter(self.tasks.iter().map(|&task| self.pipeline.offset_key(task))));
        // The offsets are read before the ends, so that everything written by those commits lies before the ends.
        let committed = cluster.committed(&keys)?;
        let inputs = self.tasks.iter().map(|&task| self.pipeline.input(task)).chain([Some((&*plan.control_topic, 0))]);
        let ends = unless_retired(inputs, |partitions| cluster.ends(partitions, Isolation::Uncommitted))?;
        let tasks = self.tasks.iter().zip(committed).zip(&ends).map(|((&task, committed), &end)| {
            let committed = committed.and_then(|committed| Some((committed.offset, OffsetMetadata::of(&committed)?)));
            (task, TaskOffsets { committed, end })
        });
        let snapshot = OffsetsSnapshot { taken, tasks: tasks.collect() };
        self.waits.note(self.pipeline, &snapshot);
        shared.update(|directives| directives.snapshot = snapshot);
        Ok(ends[self.tasks.len()])
    }

    /// Passes on what the control record says, up to `end` at least. Says why the workers must stop, if they must.
    fn follow_control(&mut self, end: i64) -> Result<Option<StopReason>, Fault> {
        let Daemon { cluster, shared, plan, options, .. } = self.daemon;
        if let Some(control) = control::read(cluster)? {
            if control.supersedes(&self.pipeline.control) && options.until == Until::Stopped {
                tracing::warn!("the file in force has changed, so the workers stop");
                return Ok(Some(StopReason::Superseded));
            }
            control.admits(&self.pipeline.control, &plan.name)?;
            if control.subscriptions != self.pipeline.control.subscriptions {
                tracing::info!("another process has found that the topics of a source have changed");
                return self.start_again();
            }
            shared.update(|directives| (directives.released, directives.replay) = (control.released, control.replay));
            // Time ends for the whole pipeline, so every process follows a drain, whoever began it.
            let drain = control.run.filter(|run| run.drain);
            if drain.is_some() && !shared.directives().run.as_ref().is_some_and(|run| run.drain) {
                tracing::info!("another process is draining {}, and this one joins it", plan.name);
                shared.update(|directives| directives.run = drain);
            }
        }
        self.control_end = Some(end);
        Ok(None)
    }

    /// Learns which tasks other processes have, so that `/readyz` can name a task that no process has.
    fn find_other_owners(&self) {
        let Daemon { shared, cluster, instance, .. } = self.daemon;
        let reports = shared.reports.all();
        let own: usize = reports.values().map(|report| report.tasks.len()).sum();
        let may_be_shared = own < self.tasks.len() && reports.values().all(|report| report.joined);
        match if may_be_shared { cluster.tasks_of_others(instance) } else { Ok(Default::default()) } {
            Ok(tasks) => shared.update(|directives| directives.owned_elsewhere = tasks),
            Err(fault) => tracing::debug!("{fault}"),
        }
    }

    /// Deletes the shuffled records that have been committed downstream.
    fn trim_shuffles(&mut self) {
        let directives = self.daemon.shared.directives();
        let shuffles =
            directives.snapshot.tasks.iter().filter(|(task, _)| task.stage >= self.pipeline.plan.sources.len());
        let offsets = shuffles.filter_map(|(&task, offsets)| Some((task, offsets.next()?)));
        let due: Vec<_> =
            offsets.filter(|(task, offset)| *offset > self.trimmed.get(task).copied().unwrap_or(0)).collect();
        if due.is_empty() {
            return;
        }
        let topic_partitions: Vec<_> =
            due.iter().filter_map(|&(task, offset)| Some((self.pipeline.input(task)?, offset))).collect();
        match self.daemon.cluster.delete_before(&topic_partitions) {
            Ok(()) => self.trimmed.extend(due),
            Err(Fault::Fatal(why)) => self.daemon.shared.warn_once(format!("the shuffle topics will grow: {why}")),
            Err(fault) => tracing::debug!("{fault}"),
        }
    }

    fn check_end(&mut self) -> Result<Option<StopReason>, Fault> {
        let Daemon { shared, cluster, shutdown, plan, .. } = self.daemon;
        let directives = shared.directives();
        self.show_progress();
        let run = match self.finish.judge(plan, &self.pipeline.layout, shared) {
            None => return Ok(None),
            Some(RunEnd::Halted(why)) => return Err(Fault::Fatal(Failure::Failed(why))),
            Some(RunEnd::Complete(run)) => run,
        };
        if !self.can_close_sinks()? {
            return Ok(None);
        }
        self.trim_shuffles();
        start::retry_forever(|| {
            control::update(cluster, |stored| {
                let mut control = stored.unwrap_or_else(|| self.pipeline.control.clone());
                if let Some(stored) = &mut control.run
                    && (stored.drain, &stored.ends) == (run.drain, &run.ends)
                {
                    stored.finished = true;
                }
                Ok(control)
            })
        })
        .map_err(Fault::Fatal)?;
        let sources = directives.snapshot.tasks.iter().filter(|(task, _)| task.stage < plan.sources.len());
        let unread: i64 = sources.map(|(&task, offsets)| (offsets.end - run.end_of(plan, task)).max(0)).sum();
        match (run.drain, unread) {
            (false, _) => tracing::info!("all that the sources held at the start has gone through"),
            (true, 0) => tracing::info!("{} is drained", plan.name),
            (true, _) => {
                tracing::warn!("{} is drained; {unread} offsets that came after the drain began are unread", plan.name)
            }
        }
        shutdown.begin(Ok(()));
        Ok(Some(StopReason::Finished))
    }

    /// Whether this process's workers have taken over their outside sinks, and so will leave them clean. With nothing
    /// to read, a run would otherwise end before they had, and leave what a crash had left.
    fn can_close_sinks(&self) -> Result<bool, Fault> {
        let Daemon { plan, shared, cluster, instance, .. } = self.daemon;
        if plan.manifest.stages.values().all(|stage| stage.staging.is_empty()) {
            return Ok(true);
        }
        let reports = shared.reports.all();
        let tasks: Vec<_> = reports.values().flat_map(|report| &report.tasks).collect();
        Ok(reports.values().all(|report| report.joined)
            && tasks.iter().all(|(_, activity)| *activity == Activity::Working)
            && (tasks.len() == self.tasks.len() || cluster.has_other_members(instance)?))
    }

    fn show_progress(&mut self) {
        let (directives, plan) = (self.daemon.shared.directives(), self.pipeline.plan);
        let Some(run) = &directives.run else { return };
        let (mut done, mut all) = (0, 0);
        for (&task, offsets) in directives.snapshot.tasks.iter().filter(|(task, _)| task.stage < plan.sources.len()) {
            let end = run.end_of(plan, task);
            let next = offsets.next().unwrap_or(self.pipeline.control.start_of(plan, task)).min(end);
            let first = *self.start_offsets.entry(task).or_insert(next);
            (done, all) = (done + (next - first).max(0), all + (end - first).max(0));
        }
        (self.progress)(done as u64, all as u64);
    }
}

//! What each worker tells whoever watches its process. It is written for each commit and each turn, never for a record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Worker;
use super::checkpoint::Blocked;
use super::fault::Fault;
use super::owned::Phase;
use super::ports::Log;
use super::surge::Loss;
use crate::engine::TaskId;
use crate::engine::counts::Counts;
use crate::model::event_time::WallTime;
use crate::plan::SinkId;

/// The upper bounds of the buckets of commit times, in milliseconds.
pub const COMMIT_BUCKETS: [i64; 11] = [5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000];
/// Trouble is over once this many milliseconds have passed without a fault. A worker that retries is faster.
const CALM: i64 = 3_000;
/// The least time between two warnings about one component's surge, in milliseconds.
const SURGE_WARNING_INTERVAL: i64 = 60_000;

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Whether the group has said which tasks it has, if any.
    pub joined: bool,
    pub tasks: Vec<(TaskId, Activity)>,
    /// The call that it is in, and since when.
    pub call: Option<(Call, WallTime)>,
    pub trouble: Option<Trouble>,
    /// The tasks that are held or stuck.
    pub blocked: Vec<(TaskId, Blocked)>,
    /// The components that lose nearly every record of some task.
    pub surges: BTreeSet<(String, Loss)>,
    /// When each surge was last logged. One that comes and goes must not fill the log.
    pub surges_logged: BTreeMap<String, WallTime>,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It waits for the last owner's commit to be settled.
    Starting,
    /// In offsets of its state partition.
    Restoring {
        read: i64,
        all: i64,
    },
    /// It takes over its outside sinks, or waits for lookup tables.
    Preparing,
    Working,
}

/// Something outside that may keep a worker waiting with no fault to show for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Kafka,
    Sink(SinkId),
    /// Kafka, or a sink that has work of an earlier owner to finish.
    Recovery,
}

#[derive(Clone, Debug)]
pub struct Trouble {
    /// The latest fault.
    pub why: String,
    pub since: WallTime,
    last: WallTime,
}

/// What has been committed since the process started.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// By `sources.NAME`, `steps.NAME` or `sinks.NAME`.
    pub counts: BTreeMap<String, Counts>,
    /// How many commits fell in each bucket, and past the last.
    pub commits: [u64; COMMIT_BUCKETS.len() + 1],
    pub commit_millis: u64,
    pub last_commit: Option<WallTime>,
    pub aborts: u64,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        other.counts.iter().for_each(|(key, counts)| *self.counts.entry(key.clone()).or_default() += *counts);
        self.commits.iter_mut().zip(other.commits).for_each(|(own, other)| *own += other);
        self.commit_millis += other.commit_millis;
        self.last_commit = self.last_commit.max(other.last_commit);
        self.aborts += other.aborts;
    }
}

/// One worker's report. Only a reader ever competes with it for the lock.
#[derive(Clone, Default)]
pub(super) struct Reporter(Arc<Mutex<Report>>);

impl Reporter {
    pub(super) fn enter(&self, call: Option<Call>, now: WallTime) {
        self.0.lock().call = call.map(|call| (call, now));
    }

    pub(super) fn set_joined(&self, joined: bool) {
        self.0.lock().joined = joined;
    }
}

#[derive(Default)]
pub struct Reports(Mutex<BTreeMap<String, Reporter>>);

impl Reports {
    /// A worker that starts again goes on with its totals.
    pub(super) fn open(&self, worker: &str) -> Reporter {
        let reporter = self.0.lock().entry(worker.into()).or_default().clone();
        reporter.set_joined(false);
        reporter
    }

    /// Lists a worker that has yet to start.
    pub fn expect(&self, worker: &str) {
        self.open(worker);
    }

    /// By the name of the worker.
    pub fn all(&self) -> BTreeMap<String, Report> {
        let reporters = self.0.lock();
        reporters.iter().map(|(name, reporter)| (name.clone(), reporter.0.lock().clone())).collect()
    }
}

impl<L: Log> Worker<'_, L> {
    /// Publishes how a turn ended.
    pub(super) fn report_turn(&self, outcome: &Result<(), Fault>) {
        let (mut report, now) = (self.reporter.0.lock(), self.clock.now());
        report.call = None;
        report.tasks.clear();
        report.tasks.extend(self.assigned.iter().map(|id| {
            let activity = match (self.owned.get(id), self.restoring.get(id).map(|restore| restore.progress())) {
                (Some(owned), _) if owned.phase == Phase::Working => Activity::Working,
                (Some(_), _) => Activity::Preparing,
                (_, Some((read, all))) => Activity::Restoring { read, all },
                _ => Activity::Starting,
            };
            (*id, activity)
        }));
        let blocked = |&id| Some((id, self.holds.of(id).or(self.stalls.of(id))?.clone()));
        report.blocked = self.assigned.iter().filter_map(blocked).collect();
        if self.assigned.is_empty() {
            report.surges.clear();
        }
        match outcome {
            Err(Fault::Retry(why) | Fault::Abort(why) | Fault::Refused(why)) if !why.is_empty() => {
                report.totals.aborts += u64::from(!matches!(outcome, Err(Fault::Retry(_))));
                let since = report.trouble.as_ref().map_or(now, |trouble| trouble.since);
                report.trouble = Some(Trouble { why: why.clone(), since, last: now });
            }
            _ => drop(report.trouble.take_if(|trouble| now.since(trouble.last) >= CALM)),
        }
    }

    /// The counts in the checkpoints of these tasks.
    pub(super) fn counts_of(&self, tasks: &[TaskId]) -> BTreeMap<String, Counts> {
        let mut sums = BTreeMap::new();
        for (key, counts) in tasks.iter().flat_map(|id| &self.owned[id].checkpoint.progress.counts) {
            match sums.get_mut(key) {
                Some(sum) => *sum += *counts,
                None => drop(sums.insert(key.clone(), *counts)),
            }
        }
        sums
    }

    /// Publishes a commit that Kafka has confirmed. `before` is from [`Self::counts_of`].
    pub(super) fn report_commit(&self, tasks: &[TaskId], before: &BTreeMap<String, Counts>) {
        let (after, took) = (self.counts_of(tasks), (self.clock.ticks() - self.rhythm.began).max(0));
        let (mut report, now) = (self.reporter.0.lock(), self.clock.now());
        let Report { totals, surges, surges_logged, .. } = &mut *report;
        let current = self.owned.values().flat_map(|owned| owned.checkpoint.surges.current());
        *surges = current.map(|(component, loss)| (component.into(), loss)).collect();
        for (component, loss) in &*surges {
            if surges_logged.get(component).is_none_or(|at| now.since(*at) >= SURGE_WARNING_INTERVAL) {
                tracing::warn!("{}", loss.describe(component));
                surges_logged.insert(component.clone(), now);
            }
        }
        for (key, counts) in after {
            let added = counts.since(before.get(&key).copied().unwrap_or_default());
            *totals.counts.entry(key).or_default() += added;
        }
        totals.commits[COMMIT_BUCKETS.partition_point(|&bound| bound < took)] += 1;
        totals.commit_millis += took as u64;
        totals.last_commit = Some(now);
    }
}

//! The daemon: a thread for each worker, and one that watches the cluster for them.

pub mod edit;
pub mod letters;
mod monitor;
mod pool;
pub mod reset;
mod settle;
mod shutdown;
mod slot;
pub mod start;
mod topic_ids;
mod wait_log;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::cache::LocalCache;
use crate::kafka::{Cluster, KafkaProbe};
use crate::model::event_time::WallTime;
use crate::plan::Plan;
use crate::plan::settings::Listen;
use crate::registry;
use crate::sinks::{self, Occasion, Outside};
use crate::worker::ports::Clock;
use crate::worker::{Failure, SharedState};
use pool::WorkerPool;
use shutdown::{Exit, Shutdown};
use slot::Slot;
use watch::{StopReason, Watcher};

pub struct Options {
    pub state_dir: PathBuf,
    pub workers: usize,
    pub instance: Option<String>,
    pub listen: Listen,
    pub until: Until,
    /// Sinks that an edit may remove with their work unfinished.
    pub abandoned: Vec<String>,
    /// Ends the process when its threads will not end in time.
    pub exit: Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    Stopped,
    /// All that the sources held at the start has gone through.
    End,
    /// The same, with every window closed.
    Drained,
}

/// Hears how many offsets of the sources a bounded run has committed, and how many it has in all.
pub type Progress<'a> = &'a dyn Fn(u64, u64);

#[derive(Clone, Copy)]
struct SystemClock(Instant);

impl Clock for SystemClock {
    fn now(&self) -> WallTime {
        WallTime(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
    }

    fn ticks(&self) -> i64 {
        self.0.elapsed().as_millis() as i64
    }

    fn sleep(&self, millis: i64) {
        std::thread::sleep(Duration::from_millis(millis.max(0) as u64));
    }
}

/// What the threads of one process share.
struct Daemon<'p> {
    plan: &'p Plan,
    options: &'p Options,
    instance: String,
    cluster: Cluster<'p>,
    sinks: Outside<'p>,
    registry: Option<registry::Client>,
    cache: LocalCache,
    clock: SystemClock,
    shared: Arc<SharedState>,
    shutdown: Arc<Shutdown>,
}

pub fn run(plan: &'static Plan, options: &Options, progress: Progress<'_>) -> Result<(), Failure> {
    let shared = Arc::new(SharedState::default());
    let shutdown = Shutdown::on_signals(shared.clone(), options.exit)?;
    let slot = Slot::take(&options.state_dir)?;
    let instance = options.instance.clone().map_or_else(|| slot.instance(), Ok)?;
    let clock = SystemClock(Instant::now());
    crate::http::serve(
        &options.listen,
        plan.settings.expose_records,
        monitor::Monitor::new(plan, shared.clone(), clock),
    )?;
    sinks::probe(plan, Occasion::Start)?;
    let cluster = start::connect(plan)?;
    // First, since too few replicas can also keep the control record from being read, and this says why.
    start::with_retries(|| start::check(&cluster))?;
    edit::adopt(&cluster, &options.abandoned)?;
    let mut ready = start::with_retries(|| start::prepare(&cluster))?;
    let Some(run) = start::with_retries(|| settle::run(&cluster, &ready, options.until, &instance))? else {
        tracing::info!("{} is already drained", plan.name);
        return Ok(());
    };
    tracing::info!("{} is running as instance {instance}", plan.name);
    shared.update(|directives| (directives.run, directives.replay) = (run, ready.pipeline.control.replay.clone()));
    let cache = LocalCache::open(slot.dir(), ready.pipeline.control.life());
    let sinks = Outside::new(plan, ready.pipeline.control.life());
    let registry = registry::Client::new(plan, Box::new(|| KafkaProbe::newest_schema_ids(plan)));
    let daemon = Daemon { plan, options, instance, cluster, registry, sinks, cache, clock, shared, shutdown };
    let outcome = loop {
        let reason = std::thread::scope(|scope| {
            let pool = WorkerPool::start(scope, &daemon, &ready);
            let watch = || Watcher::new(&daemon, &ready, progress).run();
            let reason = daemon.shutdown.catch_panic("the watcher", watch).unwrap_or(StopReason::Stopped);
            pool.stop(&reason);
            reason
        });
        if reason != StopReason::TopicsChanged || !daemon.shutdown.resume() {
            break daemon.shutdown.outcome();
        }
        ready = start::retry_forever(|| {
            let next = start::prepare(&daemon.cluster)?;
            next.pipeline.control.admits(&ready.pipeline.control, &plan.name).map(|()| next)
        })?;
    };
    daemon.cache.flush();
    // Closing the clients could wait for a broker that is gone, and the process is about to end.
    std::mem::forget(daemon);
    outcome
}

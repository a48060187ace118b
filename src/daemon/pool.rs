//! The workers of one process, each on a thread.

use std::thread::{Builder, Scope, ScopedJoinHandle};

use xxhash_rust::xxh3::xxh3_64;

use super::Daemon;
use super::start::{self, PreparedPipeline};
use super::watch::StopReason;
use crate::engine::Tables;
use crate::kafka::{KafkaClients, KafkaFetcher, MemberIdentity};
use crate::plan::{Role, StageId};
use crate::worker::{Failure, Parts, TableLoader, Worker};

/// An expression may nest as deep as a record does.
const STACK_BYTES: usize = 16 << 20;

pub struct WorkerPool<'s, 'p> {
    daemon: &'p Daemon<'p>,
    tasks: usize,
    threads: Vec<ScopedJoinHandle<'s, Option<KafkaClients<'p>>>>,
    table_loader: Option<ScopedJoinHandle<'s, Option<KafkaFetcher<'p>>>>,
}

/// The stages of each worker. An outbox has a worker to itself, so that a slow receiver holds up nothing else.
fn stages_by_worker(daemon: &Daemon<'_>, ready: &PreparedPipeline<'_>) -> Vec<Vec<StageId>> {
    let stages = &daemon.plan.stages;
    let (outboxes, others): (Vec<_>, Vec<_>) =
        (0..stages.len()).partition(|&stage| matches!(stages[stage].nodes[0].role, Role::Deliver(_)));
    let tasks = others.iter().map(|&stage| ready.pipeline.layout.widths[stage] as usize).sum();
    let workers = std::iter::repeat_n(others, daemon.options.workers.min(tasks));
    workers.chain(outboxes.into_iter().map(|stage| vec![stage])).collect()
}

impl<'s, 'p> WorkerPool<'s, 'p> {
    pub fn start(scope: &'s Scope<'s, 'p>, daemon: &'p Daemon<'p>, ready: &'p PreparedPipeline<'p>) -> Self {
        let (plan, layout) = (daemon.plan, &ready.pipeline.layout);
        let stages_by_worker = stages_by_worker(daemon, ready);
        let topics: Vec<_> = plan.stages.iter().map(|stage| &stage.topic).zip(&layout.widths).collect();
        let memory = plan.settings.state_memory / stages_by_worker.iter().filter(|stages| stages[0] == 0).count();
        daemon.shutdown.set_working(true);
        let spawn = |(number, stages): (usize, Vec<StageId>)| {
            let subscription_hash = xxh3_64(format!("{topics:?} {stages:?}").as_bytes()) >> 40;
            let identity = MemberIdentity {
                member_id: MemberIdentity::member_id(&daemon.instance, number, subscription_hash),
                transactional_id: format!("{}.{}.{number}", plan.name, daemon.instance),
                stages,
            };
            let name = format!("worker {number}");
            daemon.shared.reports.expect(&name);
            spawn_thread(scope, daemon, name.clone(), move || work(daemon, ready, &name, &identity, memory))
        };
        daemon.shared.update(|directives| directives.tables = Default::default());
        let load = |_| spawn_thread(scope, daemon, "the table loader".into(), || load_tables(daemon, ready));
        Self {
            daemon,
            tasks: layout.tasks().count(),
            table_loader: Tables::sources(plan).next().and_then(load),
            threads: stages_by_worker.into_iter().enumerate().filter_map(spawn).collect(),
        }
    }

    /// Waits for each worker's last commit.
    pub fn stop(self, reason: &StopReason) {
        self.daemon.shared.update(|directives| directives.stop = true);
        let mut clients: Vec<_> = self.threads.into_iter().filter_map(|thread| thread.join().ok().flatten()).collect();
        // While other processes run, a stopped one stays in the group, so that a quick restart moves no state.
        let is_alone = clients.iter().map(|clients| clients.group.tasks).sum::<usize>() >= self.tasks;
        if is_alone || *reason != StopReason::Stopped || self.daemon.shutdown.outcome().is_err() {
            std::thread::scope(|scope| {
                clients.iter_mut().for_each(|clients| _ = scope.spawn(move || clients.group.leave()))
            });
        }
        let fetcher = self.table_loader.and_then(|thread| thread.join().ok().flatten());
        if *reason != StopReason::TopicsChanged {
            std::mem::forget((clients, fetcher));
        }
        self.daemon.shutdown.set_working(false);
    }
}

/// A failure or a panic of the thread stops the process.
fn spawn_thread<'s, 'p, T: Send + 's>(
    scope: &'s Scope<'s, 'p>,
    daemon: &'p Daemon<'p>,
    name: String,
    work: impl FnOnce() -> Result<T, Failure> + Send + 's,
) -> Option<ScopedJoinHandle<'s, Option<T>>> {
    let thread = Builder::new().name(name.clone()).stack_size(STACK_BYTES).spawn_scoped(scope, move || {
        daemon.shutdown.catch_panic(&name, work)?.map_err(|failure| daemon.shutdown.begin(Err(failure))).ok()
    });
    thread.map_err(|error| daemon.shutdown.begin(Err(Failure::Failed(format!("cannot start a thread: {error}"))))).ok()
}

fn load_tables<'p>(daemon: &'p Daemon<'p>, ready: &'p PreparedPipeline<'p>) -> Result<KafkaFetcher<'p>, Failure> {
    let sources: Vec<_> = Tables::sources(daemon.plan).collect();
    let mut fetcher = start::retry_forever(|| KafkaFetcher::new(&ready.pipeline, &daemon.cluster, &sources))?;
    let loader = TableLoader {
        pipeline: &ready.pipeline,
        registry: daemon.registry.as_ref().map(|client| client as _),
        cache: &daemon.cache,
        clock: &daemon.clock,
        shared: &daemon.shared,
        memory: daemon.plan.settings.state_memory / 2,
        tombstone_lives: ready.tombstone_lives.clone(),
    };
    if let Err(failure) = loader.run(&mut fetcher) {
        daemon.shutdown.begin(Err(failure));
    }
    Ok(fetcher)
}

fn work<'p>(
    daemon: &'p Daemon<'p>,
    PreparedPipeline { pipeline, limits, .. }: &'p PreparedPipeline<'p>,
    name: &str,
    identity: &MemberIdentity,
    memory: usize,
) -> Result<KafkaClients<'p>, Failure> {
    let mut worker = Worker::new(Parts {
        name: name.into(),
        pipeline,
        clients: start::retry_forever(|| identity.connect(pipeline, &daemon.cluster, limits))?,
        sinks: daemon.sinks.instances(),
        registry: daemon.registry.as_ref().map(|client| client as _),
        cache: &daemon.cache,
        clock: &daemon.clock,
        shared: &daemon.shared,
        limits: limits.clone(),
        memory,
    });
    if let Err(failure) = worker.run() {
        daemon.shutdown.begin(Err(failure));
    }
    Ok(worker.into_clients())
}

//! Reads one step's committed state from Kafka, a task at a time. The pipeline does not notice, and need not run.

use std::collections::BTreeSet;

use super::start;
use crate::cache::LocalCache;
use crate::engine::{TaskId, partition_of};
use crate::kafka::cluster::Isolation;
use crate::kafka::{Cluster, control, stopped};
use crate::plan::{StageId, StepId};
use crate::state::Store;
use crate::steps::operator::StepOperator;
use crate::steps::view::View;
use crate::worker::control::Control;
use crate::worker::ports::{Bounds, Event};
use crate::worker::replica::Replica;
use crate::worker::{Failure, Fault};

/// How many bytes are applied before the stores are weighed.
const STEP_BYTES: usize = 4 << 20;

pub struct StateReader<'a> {
    cluster: &'a Cluster<'a>,
    control: Control,
    step: StepId,
    stage: StageId,
}

impl<'a> StateReader<'a> {
    pub fn new(cluster: &'a Cluster<'a>, step: StepId) -> Result<Self, Failure> {
        let (plan, name) = (cluster.plan, &cluster.plan.steps[step].name);
        let Some(control) = start::with_retries(|| control::find(cluster))? else {
            return Err(Failure::Unfit(format!("{} has never run, so it has no state", plan.name)));
        };
        let is_home = |stage| plan.stateful_steps(stage).any(|own| own.name == *name);
        let stage = plan.stages.iter().position(is_home).expect("a step with state has a stage");
        let in_force = control.manifest.as_ref().and_then(|manifest| manifest.stages.get(&plan.stages[stage].name));
        if in_force.and_then(|stage| stage.stores.get(name)) != Some(&plan.steps[step].fingerprint) {
            return Err(Failure::Unfit(format!(
                "the file in force has no step {name}, or a different one\n  fix: use the file that {} last ran with",
                plan.name
            )));
        }
        Ok(Self { cluster, control, step, stage })
    }

    pub fn show(&self, view: &mut View<'_>) -> Result<(), Failure> {
        let (plan, topic) = (self.cluster.plan, &*self.cluster.plan.stages[self.stage].state_topic);
        let StepOperator::Keyed(_, mut operator) = plan.operator(self.step, self.control.salt, &self.control.histories)
        else {
            unreachable!("a step with state is keyed");
        };
        let width = start::with_retries(|| self.cluster.partition_counts(&[topic]))?.get(topic).copied().unwrap_or(0);
        let home = |key| Some(partition_of(operator.route(key)?, width as usize) as i32);
        let is_shuffled = plan.stages[self.stage].name == plan.steps[self.step].name;
        let homes: Option<BTreeSet<_>> = view.keys().filter(|_| is_shuffled).and_then(|keys| keys.map(home).collect());
        for partition in (0..width).filter(|partition| homes.as_ref().is_none_or(|homes| homes.contains(partition))) {
            let folder = tempfile::tempdir().map_err(|error| {
                Failure::Unfit(format!(
                    "a temporary folder cannot be made: {error}\n  fix: set TMPDIR to one with room"
                ))
            })?;
            let (cache, task) = (LocalCache::open(folder.path(), 0), TaskId { stage: self.stage, partition });
            let Some(mut store) = start::with_retries(|| self.read(task, &cache))? else { continue };
            if operator.show(&mut store, view).is_err() || store.damage().is_some() {
                return Err(Failure::Unfit(format!(
                    "the state in topic {topic}, partition {partition} cannot be read"
                )));
            }
            if view.is_closed() {
                break;
            }
        }
        Ok(())
    }

    /// The step's store as of the task's last commit, if it has had one.
    fn read(&self, task: TaskId, cache: &LocalCache) -> Result<Option<Store>, Fault> {
        let plan = self.cluster.plan;
        let place = (&*plan.stages[task.stage].state_topic, task.partition);
        // The last stable offset lies between two commits.
        let bounds =
            Bounds { end: self.cluster.ends(&[place], Isolation::Committed)?[0], ..self.cluster.bounds(&[place])?[0] };
        let (mut replica, mut fresh, mut kept) = (Replica::load(plan, task, cache, bounds)?, 0, Ok(()));
        replica.wipe(bounds.start)?;
        self.cluster.read(&[(place, bounds)], stopped::read_timeout(self.cluster), |message| {
            if message.origin.offset < bounds.end && kept.is_ok() {
                fresh += replica.take(Event::Message(&message));
                if fresh >= STEP_BYTES {
                    (fresh, kept) = (0, fit(&mut replica, plan.settings.state_memory));
                }
            }
        })?;
        kept?;
        let checkpoint =
            replica.checkpoint().map_err(|why| Fault::unfit(format!("a checkpoint in topic {} {why}", place.0)))?;
        let Some(checkpoint) = checkpoint else { return Ok(None) };
        if replica.find_broken(&checkpoint).is_some() {
            return Err(Fault::Retry(format!(
                "topic {}, partition {} lacks part of the last commit",
                place.0, place.1
            )));
        }
        let (stores, _) = replica.into_stores(&checkpoint)?;
        Ok(stores.into_iter().find(|(name, _)| *name == plan.steps[self.step].name).map(|(_, store)| store))
    }
}

fn fit(replica: &mut Replica, memory: usize) -> Result<(), Fault> {
    let is_over = replica.stores().map(|(_, store)| store.hot_bytes()).sum::<usize>() > memory;
    match replica
        .stores()
        .max_by_key(|(_, store)| store.hot_bytes())
        .filter(|_| is_over)
        .map(|(name, _)| name.to_owned())
    {
        Some(largest) => replica.spill(&largest),
        None => replica.save(),
    }
}

//! The worker's [`ports::Group`] on a real cluster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::closing::CLOSING;
use super::native::{Code, Generation, Group, PartitionOffset, Rebalance};
use super::{Cluster, control, settings};
use crate::engine::TaskId;
use crate::plan::StageId;
use crate::worker::ports::{self, Change, GroupOffset};
use crate::worker::{Failure, Fault, Pipeline};

/// A member can be fenced even though no other process has its instance id: the broker may get a request twice, or a
/// new coordinator may know only the member's former id. So a fenced member joins again. Two processes that do share an
/// id fence each other in turn, until the older process has used up its rejoins.
const MAX_REJOINS: usize = 4;
const REJOIN_WINDOW: Duration = Duration::from_secs(60);

pub struct Member<'p> {
    pipeline: &'p Pipeline<'p>,
    cluster: &'p Cluster<'p>,
    group: Group,
    /// The generation in which the worker got its tasks. A later generation would let it commit for a lost task.
    generation: Option<Arc<Generation>>,
    /// How many tasks are assigned.
    pub tasks: usize,
    id: String,
    stages: Vec<StageId>,
    /// The times of recent fencings, and whether the member has yet to rejoin.
    fencings: Vec<Instant>,
    is_fenced: bool,
}

impl<'p> Member<'p> {
    pub fn join(
        pipeline: &'p Pipeline<'p>,
        cluster: &'p Cluster<'p>,
        id: &str,
        stages: &[StageId],
    ) -> Result<Self, Fault> {
        let client = settings::member(pipeline.plan, id)?;
        let topics: Vec<_> = stages.iter().map(|&stage| &*pipeline.plan.stages[stage].topic).collect();
        // With no connection yet, the search for the group's coordinator would be put off for a second.
        _ = client.metadata(2_000);
        let group =
            Group::join(client, &topics).map_err(|error| Fault::Retry(format!("joining the group: {error}")))?;
        Ok(Self {
            pipeline,
            cluster,
            group,
            generation: None,
            tasks: 0,
            id: id.into(),
            stages: stages.into(),
            fencings: Vec::new(),
            is_fenced: false,
        })
    }

    fn note_fencing(&mut self) -> Result<Option<Change>, Fault> {
        self.fencings.retain(|at| at.elapsed() < REJOIN_WINDOW);
        if self.fencings.len() == MAX_REJOINS {
            return Err(Fault::Fatal(Failure::Failed(
                "another process has taken this one's place in the group: both have the same instance name\n  \
                 fix: give each its own --instance, and do not copy a state folder"
                    .into(),
            )));
        }
        tracing::warn!("a worker was fenced in group {}, and joins again", self.pipeline.plan.name);
        self.fencings.push(Instant::now());
        self.is_fenced = true;
        Ok(self.generation.is_some().then_some(Change::Revoked { lost: true }))
    }

    fn rejoin(&mut self) -> Result<(), Fault> {
        let fresh = Self::join(self.pipeline, self.cluster, &self.id, &self.stages)?;
        let Self { group, fencings, .. } = std::mem::replace(self, fresh);
        self.fencings = fencings;
        CLOSING.close(group);
        Ok(())
    }

    /// A partition that was added since the start is no task yet. The daemon starts its workers again for it.
    fn task_of(&self, entry: &PartitionOffset) -> Option<TaskId> {
        let stage = self.pipeline.plan.stages.iter().position(|stage| stage.topic == entry.topic)?;
        (entry.partition < self.pipeline.layout.widths[stage]).then_some(TaskId { stage, partition: entry.partition })
    }

    /// Gives the worker's tasks to the others now, instead of when its session runs out.
    pub fn leave(&self) {
        self.group.leave(Duration::from_secs(2));
    }
}

impl ports::Group for Member<'_> {
    type Generation = Arc<Generation>;

    fn poll(&mut self) -> Result<Option<Change>, Fault> {
        if self.is_fenced {
            self.rejoin()?;
        }
        while let Some(event) = self.group.poll(0) {
            let error = match event {
                Ok(Rebalance::Assigned(partitions, generation)) => {
                    let tasks: Vec<_> = partitions.iter().filter_map(|entry| self.task_of(entry)).collect();
                    (self.generation, self.tasks) = (Some(Arc::new(generation)), tasks.len());
                    return Ok(Some(Change::Assigned(tasks)));
                }
                Ok(Rebalance::Revoked { lost }) => match self.group.client.fatal_error() {
                    Some(fatal) => (fatal, true),
                    None => return Ok(Some(Change::Revoked { lost })),
                },
                Err(error) => self.group.client.fatal_error().map_or((error, false), |fatal| (fatal, true)),
            };
            let name = &self.pipeline.plan.name;
            match error {
                (error, _) if error.code == Code::FencedInstanceId => return self.note_fencing(),
                (error, _) if error.code == Code::InvalidSessionTimeout => {
                    return Err(Fault::unfit(
                        "the broker refuses runtime.session_timeout\n  fix: set it between the broker's \
                         group.min.session.timeout.ms and group.max.session.timeout.ms",
                    ));
                }
                (error, _) if error.code == Code::InconsistentGroupProtocol => {
                    return Err(Fault::unfit(format!(
                        "something other than semel is using the consumer group {name}\n  \
                         fix: stop it, or give the pipeline another `name`"
                    )));
                }
                (error, is_fatal) if is_fatal || error.is_denied() => {
                    return Err(settings::fault(&self.group.client, &format!("in group {name}"), &error, Fault::unfit));
                }
                (error, _) => tracing::debug!("in group {name}: {error}"),
            }
        }
        Ok(None)
    }

    fn release(&mut self) {
        (self.generation, self.tasks) = (None, 0);
        if !self.is_fenced {
            self.group.release();
        }
    }

    fn stable_offsets(&mut self, tasks: &[TaskId]) -> Result<Vec<Option<GroupOffset>>, Fault> {
        // Now that the worker is in the group, no edit or reset can begin. One may have been made before that.
        control::confirm(self.cluster, self.pipeline)?;
        let stages = &self.pipeline.plan.stages;
        let asked: Vec<_> =
            tasks.iter().map(|task| PartitionOffset::new(&stages[task.stage].topic, task.partition, 0)).collect();
        match self.group.client.committed(&asked, 2_000) {
            Ok(entries) => Ok(entries.into_iter().map(group_offset).collect()),
            Err(error) => Err(settings::fault(
                &self.group.client,
                "an earlier owner's transaction has yet to end, or the group's offsets are out of reach",
                &error,
                Fault::Retry,
            )),
        }
    }

    fn generation(&self) -> Arc<Generation> {
        self.generation.clone().expect("a worker with tasks is in a generation")
    }
}

pub fn group_offset(PartitionOffset { offset, metadata, .. }: PartitionOffset) -> Option<GroupOffset> {
    (offset >= 0).then_some(GroupOffset { offset, metadata })
}

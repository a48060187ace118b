//! Rebuilds one task from its local store and its state partition, and checks what comes out.

use std::collections::BTreeMap;
use std::io;

use super::checkpoint::{Checkpoint, Key, OffsetMetadata, StoreRecord};
use super::fault::Fault;
use super::local_store::{LocalStore, Replays, merge_budget};
use super::pipeline::Pipeline;
use super::ports::{Bounds, Event, GroupOffset};
use super::table_resend::Resend;
use crate::engine::{ResumePoint, Tables, Task, TaskId};
use crate::state::Store;
use crate::state::changelog::Applied;

const START_OVER: &str = "To start over, use `semel reset`";

pub struct Restore<'p> {
    pipeline: &'p Pipeline<'p>,
    id: TaskId,
    names: Vec<&'p str>,
    local: LocalStore,
    replays: Replays,
    /// The group's offset, read once it was stable and before `bounds`.
    committed: Option<GroupOffset>,
    /// Those of the state partition, and of the input.
    bounds: [Bounds; 2],
    /// Whether the local store had a part in this.
    reused: bool,
    first: i64,
    next: i64,
    /// The last checkpoint so far, and its offset.
    checkpoint: Option<(Vec<u8>, i64)>,
    unreadable: Option<i64>,
    /// The bytes applied since the last save.
    fresh: usize,
}

/// A task as its last commit left it.
pub struct Restored<'p> {
    pub checkpoint: Checkpoint,
    pub stores: BTreeMap<String, Store>,
    pub local: LocalStore,
    /// The offset that the next message in the state partition gets, or a lower one.
    pub log_end: i64,
    pub resend: Resend<'p>,
}

pub enum Verdict {
    Whole(Box<Checkpoint>),
    /// The local store was of no use, and is gone. Read the state partition again, from [`Restore::next`].
    Again,
    /// The checkpoint and the group's offset disagree. Another owner may have committed between the two reads.
    Disagrees(String),
    /// A partition lacks what the group's offset shows it to have had. A broker that has lost the lead, and has yet to
    /// learn of it, may have given an old end.
    Behind(String),
}

/// Says why a state partition that ends at `end` lacks a checkpoint that was written just before `written_end`.
/// The text ends in the start of a sentence about the way on.
fn diagnose_missing_checkpoint(written_end: i64, end: i64) -> String {
    match written_end {
        0 => "That is an old view or a torn transaction. Check the brokers and start again. If that fails".into(),
        _ if end < written_end => format!(
            "This is an old view of the partition: its leader ends it at offset {end}, and it has reached \
             {written_end}. Check the brokers and start again. If the partition was truncated"
        ),
        _ => format!(
            "This is a torn transaction: the partition reaches past offset {}, where the checkpoint was written, so \
             Kafka committed the offset and aborted the state. To go on",
            written_end - 1
        ),
    }
}

impl<'p> Restore<'p> {
    pub fn begin(
        pipeline: &'p Pipeline<'p>,
        id: TaskId,
        mut local: LocalStore,
        committed: Option<GroupOffset>,
        bounds: [Bounds; 2],
    ) -> Result<Self, Fault> {
        let names: Vec<_> = Task::store_names(pipeline.plan, id.stage).into_iter().map(|(name, _)| name).collect();
        let loaded = local.load(&names).and_then(|replays| match local.position() {
            position if position > bounds[0].end => Err(io::Error::other("it is ahead of the state topic")),
            _ => Ok(replays),
        });
        let replays = loaded.or_else(|error| {
            tracing::warn!(
                "task {}: the local store is of no use, and is rebuilt from Kafka: {error}",
                id.name(pipeline.plan)
            );
            local.wipe(&names).map_err(|error| Fault::local(&error))
        })?;
        let reused = local.position() > 0 || replays.values().any(|(_, replay)| replay.end.next > 0);
        let next = local.position().max(bounds[0].start);
        let (checkpoint, unreadable) = (None, None);
        Ok(Self {
            pipeline,
            id,
            names,
            local,
            replays,
            committed,
            bounds,
            reused,
            first: next,
            next,
            checkpoint,
            unreadable,
            fresh: 0,
        })
    }

    pub fn next(&self) -> i64 {
        self.next
    }

    /// How many offsets have been read, and how many there are.
    pub fn progress(&self) -> (i64, i64) {
        (self.next - self.first, self.bounds[0].end - self.first)
    }

    /// Reading goes to the high watermark, not the last stable offset. Another producer's open transaction may lie
    /// before the last owner's commits, and stopping at it would resume without them.
    pub fn is_read(&self) -> bool {
        self.next >= self.bounds[0].end
    }

    /// Takes the next event of the state partition, and gives the bytes that it applied.
    pub fn take(&mut self, event: Event<'_>) -> usize {
        let message = match event {
            Event::Message(message) => message,
            Event::End(offset) => {
                self.next = self.next.max(offset);
                return 0;
            }
        };
        let offset = message.origin.offset;
        self.next = offset + 1;
        match (message.key.and_then(Key::parse), message.value) {
            (Some(Key::Checkpoint), value) => self.checkpoint = value.map(|value| (value.to_vec(), offset)),
            (Some(Key::Segment(name, number)), Some(bytes)) => {
                let Some((store, replay)) = self.replays.get_mut(name) else { return 0 };
                match replay.apply(store, number, bytes) {
                    Ok(Applied::Known) => return 0,
                    Ok(Applied::Next) => {}
                    Ok(Applied::AfterGap) => self.local.restart(name, number),
                    Err(_) => {
                        self.unreadable = Some(offset);
                        return 0;
                    }
                }
                self.local.add(name, number, bytes.to_vec());
                self.fresh += bytes.len();
                return bytes.len();
            }
            _ => {}
        }
        0
    }

    /// The offset from which a later restore must read so as to see a checkpoint.
    fn position(&self) -> i64 {
        self.checkpoint.as_ref().map_or(self.first, |(_, offset)| *offset)
    }

    /// Keeps what has been read, so that it takes no memory here and an interrupted restore can go on from it.
    pub fn save(&mut self) -> Result<(), Fault> {
        let budget = merge_budget(std::mem::take(&mut self.fresh));
        let compacted = self.replays.values_mut().try_for_each(|(store, _)| store.compact(None, budget));
        let (position, stores) = (self.position(), self.replays.iter().map(|(name, (store, _))| (&**name, store)));
        compacted.and_then(|()| self.local.save(position, stores)).map_err(|error| self.local.give_up(&error))
    }

    pub fn has_unsaved(&self) -> bool {
        self.fresh > 0
    }

    /// The stores that can be spilled now.
    pub fn stores(&self) -> impl Iterator<Item = (&str, &Store)> {
        self.replays.iter().filter(|(_, (_, replay))| replay.is_settled()).map(|(name, (store, _))| (&**name, store))
    }

    pub fn spill(&mut self, name: &str) -> Result<(), Fault> {
        let position = self.position();
        let (store, replay) = self.replays.get_mut(name).expect("a store of this task");
        self.local
            .spill(name, store, (replay.start, replay.end), position)
            .map_err(|error| self.local.give_up(&error))?;
        self.save()
    }

    /// Judges what was read. Call it once [`Self::is_read`].
    pub fn judge(&mut self) -> Result<Verdict, Fault> {
        assert!(self.is_read(), "a restore stopped at {}, and the log ends at {}", self.next, self.bounds[0].end);
        let stage = &self.pipeline.plan.stages[self.id.stage];
        let place = format!("topic {}, partition {}", stage.state_topic, self.id.partition);
        let stored = self.checkpoint.as_ref().map(|(bytes, _)| Checkpoint::decode(bytes)).transpose();
        let stored = stored.map_err(|why| Fault::unfit(format!("the checkpoint in {place} {why}")))?;
        stored.as_ref().map_or(Ok(()), |checkpoint| self.check_plan(checkpoint))?;
        let is_first = stored.is_none();
        let checkpoint = stored.unwrap_or_else(|| {
            // Only an owner that has committed trims a shuffle, so one that starts later is a reason to look again.
            let kept = if stage.upstream.is_empty() { self.bounds[1].start } else { 0 };
            let offset = self.pipeline.control.start_of(self.pipeline.plan, self.id).max(kept);
            Checkpoint::first(
                self.pipeline.control.life(),
                &stage.topic,
                ResumePoint::first(&self.pipeline.layout, self.id, offset),
            )
        });
        let broken = self.replays.iter_mut().find_map(|(name, (store, replay))| {
            let whole = replay.finish(store, &checkpoint.stores.get(name).cloned().unwrap_or_default().chain);
            (!whole || store.damage().is_some()).then(|| name.clone())
        });
        if self.reused && (is_first || broken.is_some() || self.unreadable.is_some()) {
            self.replays = self.local.wipe(&self.names).map_err(|error| Fault::local(&error))?;
            (self.reused, self.checkpoint, self.unreadable) = (false, None, None);
            (self.first, self.next) = (self.bounds[0].start, self.bounds[0].start);
            return Ok(Verdict::Again);
        }
        if let Some(offset) = self.unreadable {
            return Err(Fault::unfit(format!(
                "{place}, offset {offset} is not state that this version of semel wrote"
            )));
        }
        let lost = |what: &str| {
            let end = self.bounds[0].end;
            format!(
                "stored state is lost: {place} (ending at {end}) {what}. Was it deleted, or its cleanup.policy changed? {START_OVER}"
            )
        };
        let (next, number) = (checkpoint.progress.next.offset, checkpoint.number);
        let noted = self.committed.as_ref().and_then(OffsetMetadata::of);
        let later = noted.as_ref().filter(|noted| noted.checkpoint > number);
        Ok(match (broken, &self.committed) {
            (_, Some(committed)) if is_first && noted.is_some() => Verdict::Behind(lost(&format!(
                "has no checkpoint, yet the task had got to offset {}",
                committed.offset
            ))),
            (_, Some(committed)) if let Some(later) = later => Verdict::Behind(format!(
                "group {} has offset {} of topic {}, which went with checkpoint {}, but the last committed checkpoint \
                 in {place} is {number}, of offset {next}. {}, stop every process, move the group to offset {next}, \
                 run, and check the sinks with `semel audit`",
                self.pipeline.plan.name,
                committed.offset,
                stage.topic,
                later.checkpoint,
                diagnose_missing_checkpoint(later.state_end, self.bounds[0].end)
            )),
            (Some(name), _) => Verdict::Disagrees(lost(&format!("lacks part of the state of {name}"))),
            _ if is_first && self.bounds[0].start > 0 => Verdict::Disagrees(lost("has been emptied")),
            (_, Some(committed)) if !is_first && committed.offset != next => Verdict::Disagrees(format!(
                "the offset of group {} for topic {}, partition {} was moved to {}, but the stored state is that of \
                 offset {next}. Move it back to {next}, or delete the group's offsets. {START_OVER}",
                self.pipeline.plan.name, stage.topic, self.id.partition, committed.offset
            )),
            _ => self.check_input(next).unwrap_or_else(|| Verdict::Whole(checkpoint.into())),
        })
    }

    /// Refuses state that this pipeline file would misread.
    fn check_plan(&self, checkpoint: &Checkpoint) -> Result<(), Fault> {
        let plan = self.pipeline.plan;
        let stage = &plan.stages[self.id.stage];
        let refuse = |why: String| Err(Fault::unfit(format!("{why}. {START_OVER}")));
        if checkpoint.life != self.pipeline.control.life() {
            return refuse(format!(
                "topic {} is older than topic {}, which must have been deleted",
                stage.state_topic, plan.control_topic
            ));
        }
        if checkpoint.topic != stage.topic {
            return refuse(format!(
                "source {} has been reading topic {}; to read {}, rename the source",
                stage.name, checkpoint.topic, stage.topic
            ));
        }
        for (name, fingerprint) in Task::store_names(plan, self.id.stage) {
            if let Some(StoreRecord { fingerprint: Some(stored), .. }) = checkpoint.stores.get(name)
                && stored != fingerprint
            {
                return refuse(format!(
                    "step {name} was changed in a way that would misread its stored state. \
                     Undo the change, or rename the step so that it starts empty"
                ));
            }
        }
        let sinks = self.pipeline.outside_sinks(self.id.stage);
        match checkpoint.handles.keys().find(|name| !sinks.iter().any(|&sink| plan.sinks[sink].name == **name)) {
            Some(name) => refuse(format!(
                "sink {name} has unfinished work. Put it back, run, and stop with SIGTERM before you remove it"
            )),
            None => Ok(()),
        }
    }

    /// Gives a reason to look again, if the input no longer has `next`. This worker may have stood still between
    /// reading the state's bounds and the input's, while another worked on and had its shuffled records deleted.
    fn check_input(&self, next: i64) -> Option<Verdict> {
        let (topic, partition, Bounds { start, end }) =
            (&self.pipeline.plan.stages[self.id.stage].topic, self.id.partition, self.bounds[1]);
        if next < start {
            let why = format!(
                "topic {topic}, partition {partition}: offsets {next} to {} were deleted before they were read",
                start - 1
            );
            return Some(Verdict::Disagrees(format!("{why}. Raise the topic's retention. {START_OVER}")));
        }
        // The bounds were read before the checkpoint, so they may only be old.
        if next > end {
            let why = format!("topic {topic}, partition {partition} ends at offset {end}, but was read up to {next}");
            return Some(Verdict::Behind(format!("{why}. Was it truncated, or created again? {START_OVER}")));
        }
        None
    }

    pub fn finish(mut self, mut checkpoint: Checkpoint) -> Result<Restored<'p>, Fault> {
        let input_start = self.bounds[1].start;
        let topic_id = self.pipeline.control.topic_ids.get(&checkpoint.topic).cloned();
        // A leader epoch is of no use once its record has expired, or in a copy of the topic on another cluster.
        let is_same_topic = std::mem::replace(&mut checkpoint.topic_id, topic_id) == checkpoint.topic_id;
        checkpoint.last_read = checkpoint.last_read.filter(|last| is_same_topic && last.end >= input_start);
        let (offsets, copy) =
            ((input_start, checkpoint.progress.next.offset), checkpoint.copied.map(|_| self.bounds[0]));
        let resend = Resend::new(self.pipeline.plan, self.id, &checkpoint.lookups, offsets, copy);
        if Tables::is_table(self.pipeline.plan, self.id.stage) {
            checkpoint.copied = checkpoint.copied.max(Some(input_start));
        }
        checkpoint.stores.values_mut().for_each(|record| record.fingerprint = None);
        for (name, fingerprint) in Task::store_names(self.pipeline.plan, self.id.stage) {
            let record = checkpoint.stores.entry(name.into()).or_default();
            record.fingerprint = Some(fingerprint.into());
            if record.chain.first == record.chain.end.next {
                self.replays.get_mut(name).expect("a store of this task").0.forget_rows();
                self.local.restart(name, record.chain.first);
            }
            self.local.trim(name, record.chain.first);
        }
        self.save()?;
        let stores = self.replays.into_iter().map(|(name, (store, _))| (name, store)).collect();
        Ok(Restored { checkpoint, stores, local: self.local, log_end: self.next, resend })
    }
}

//! A task that this worker has restored: the engine's task, its checkpoint, and its copy in the local store.

use std::collections::BTreeMap;

use super::alignment::WatermarkAlignment;
use super::checkpoint::{Checkpoint, Key, OffsetMetadata, TimelineNote};
use super::fault::Fault;
use super::idleness::Idleness;
use super::local_store::{LocalStore, merge_budget};
use super::pipeline::Pipeline;
use super::ports::{Event, Feed, Fetcher, GroupOffset, LastRead};
use super::restore::Restored;
use super::shared::Directives;
use super::sink::{Handle, Owner};
use super::sparse_shuffle::SenderWatermarks;
use super::table_barrier::{TableBarrier, TablePressure};
use super::table_copy;
use super::table_resend::{self, Resend};
use crate::engine::{Env, Progress, Tables, Task, TaskId};
use crate::format::decode::MissingSchema;
use crate::model::event_time::Watermark;
use crate::plan::{SinkId, Timeline};
use crate::state::changelog::Segment;

pub struct ActiveTask<'p> {
    pipeline: &'p Pipeline<'p>,
    id: TaskId,
    sinks: Vec<SinkId>,
    pub engine: Task<'p>,
    /// The last checkpoint, with any changes that the next commit will store.
    pub checkpoint: Checkpoint,
    /// For a source's task.
    pub alignment: Option<WatermarkAlignment>,
    /// One for each timeline of its stage.
    idleness: Vec<Idleness<'p>>,
    /// For a keyed lookup's task.
    pub barrier: Option<TableBarrier>,
    /// For an added partition: for each task that it sends to, an offset past its first message there.
    pub heard_by: Option<Vec<(TaskId, i64)>>,
    /// For the task of a sparse shuffle.
    pub senders: Option<SenderWatermarks>,
    input: Input,
    resend: Resend<'p>,
    local: LocalStore,
    /// The offset that the next message in the state partition gets, or a lower one.
    state_end: i64,
}

#[derive(Default)]
struct Input {
    /// Where a source's task ends in a bounded run.
    end: i64,
    /// Whether the task would take more, though it may be paused for the sake of another task.
    is_wanted: bool,
    fetched: Option<Feed>,
    /// For a lookup table's task: the offset of the next row to copy, and the messages copied since the last commit.
    next_to_copy: Option<i64>,
    copy_messages: i64,
}

/// What one commit writes to a task's state partition ahead of its checkpoint.
pub struct StateWrites {
    segments: Vec<(String, Segment)>,
    raise_page: Option<(Key<'static>, Vec<u8>)>,
    /// Copies of table rows were sent as they were made.
    copy_messages: i64,
}

impl StateWrites {
    pub fn messages(&self) -> impl Iterator<Item = (Key<'_>, Option<&[u8]>)> {
        let segments = self.segments.iter().map(|(name, new)| (Key::Segment(name, new.number), new.bytes.as_deref()));
        segments.chain(self.raise_page.iter().map(|(key, page)| (*key, Some(&**page))))
    }

    /// How many offsets the commit takes, with its checkpoint and without its marker.
    fn offsets(&self) -> i64 {
        self.copy_messages + self.messages().count() as i64 + 1
    }
}

impl<'p> ActiveTask<'p> {
    /// A task with outside sinks gets the next epoch, which its first commit claims.
    pub fn new(pipeline: &'p Pipeline<'p>, id: TaskId, restored: Restored<'p>, ticks: i64) -> Self {
        let Restored { mut checkpoint, stores, local, log_end, resend } = restored;
        let (plan, sinks) = (pipeline.plan, pipeline.outside_sinks(id.stage));
        checkpoint.open.clone_from(&plan.manifest.stages[&plan.stages[id.stage].name].staging);
        checkpoint.epoch += u64::from(!sinks.is_empty());
        let next_to_copy = checkpoint.copied.filter(|_| Tables::is_table(plan, id.stage));
        let engine = Task::new(plan, &pipeline.layout, id, &checkpoint.progress, stores);
        let idleness =
            plan.timelines_in(id.stage).map(|timeline| Idleness::new(timeline, engine.records(timeline), ticks));
        let mut task = Self {
            pipeline,
            id,
            sinks,
            idleness: idleness.collect(),
            engine,
            checkpoint,
            alignment: pipeline.is_source(id).then(|| WatermarkAlignment::new(&pipeline.layout.sizes)),
            input: Input { end: i64::MAX, next_to_copy, ..Input::default() },
            barrier: TableBarrier::new(plan, id),
            heard_by: None,
            senders: pipeline.layout.is_sparse(plan, id.stage).then(SenderWatermarks::default),
            resend,
            local,
            state_end: log_end,
        };
        task.catch_up_after_edit();
        task
    }

    #[inline]
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// The sinks outside Kafka that the task writes to.
    pub fn sinks(&self) -> &[SinkId] {
        &self.sinks
    }

    pub fn owner(&self, sink: SinkId) -> Owner<'_> {
        let plan = self.pipeline.plan;
        let handles = self.checkpoint.handles.get(&plan.sinks[sink].name).map_or(&[][..], Vec::as_slice);
        Owner {
            stage: &plan.stages[self.id.stage].name,
            partition: self.id.partition,
            epoch: self.checkpoint.epoch,
            handles,
        }
    }

    pub fn set_handles(&mut self, sink: SinkId, handles: Vec<Handle>) {
        self.checkpoint.handles.insert(self.pipeline.plan.sinks[sink].name.clone(), handles);
        self.checkpoint.handles.retain(|_, handles| !handles.is_empty());
    }

    /// An edit may have connected the task to steps whose watermark was already further on.
    fn catch_up_after_edit(&mut self) {
        if let Some(&floor) = self.pipeline.control.floors.get(&self.pipeline.plan.stages[self.id.stage].name) {
            self.engine.catch_up_to(floor);
        }
    }

    /// Decides how far the task reads, and whether it wants input now.
    pub fn follow(
        &mut self,
        directives: &Directives,
        pressure: &TablePressure,
        fetcher: &mut impl Fetcher,
    ) -> Result<(), Fault> {
        self.catch_up_after_edit();
        // Dead letters come first, since newer records would make more of them late.
        self.input.is_wanted = !self.engine.is_stopped() && !self.engine.is_blocked() && !self.is_replaying(directives);
        self.input.is_wanted &= directives.tables.is_current || !self.pipeline.needs_loaded_tables(self.id.stage);
        if self.pipeline.is_source(self.id) {
            let end = directives.run.as_ref().map_or(i64::MAX, |run| run.end_of(self.pipeline.plan, self.id));
            // The task has dropped any messages past the old end, so the fetcher must go back for them.
            if std::mem::replace(&mut self.input.end, end) < end {
                self.set_fetching(false, fetcher)?;
            }
            let is_over = self.is_at_end() || self.engine.watermark() == Watermark::END;
            // The records that came before a halt still need the rows of their lookups.
            let is_stopping = (directives.halted.is_some() && !pressure.awaits(self.id)) || directives.sources_paused;
            self.input.is_wanted &= !is_stopping && (!is_over || self.must_reread());
        }
        Ok(())
    }

    pub fn is_replaying(&self, directives: &Directives) -> bool {
        directives.replay.awaits(self.pipeline.plan, self.id, self.checkpoint.replayed.served)
    }

    #[inline]
    pub fn wants_input(&self) -> bool {
        self.input.is_wanted
    }

    /// Whether a source's task has reached the end of a bounded run.
    pub fn is_at_end(&self) -> bool {
        self.engine.next().offset >= self.input.end
    }

    /// Whether the task has passed rows that it has not copied: its source became a table later, or began further on.
    fn has_rows_to_copy(&self) -> bool {
        self.input.next_to_copy.is_some_and(|offset| offset < self.engine.next().offset)
    }

    fn must_reread(&self) -> bool {
        self.has_rows_to_copy() || self.resend.next().is_some()
    }

    /// What the task reads, or last read.
    pub fn feed(&self) -> Feed {
        self.input.fetched.unwrap_or(Feed::Input(self.id))
    }

    pub fn set_fetching(&mut self, fetching: bool, fetcher: &mut impl Fetcher) -> Result<(), Fault> {
        let offset =
            self.input.next_to_copy.into_iter().chain(self.resend.next()).fold(self.engine.next().offset, i64::min);
        let (feed, offset) = self.resend.copy_feed().unwrap_or((Feed::Input(self.id), offset));
        if let Some(fetched) = self.input.fetched.take_if(|fetched| !fetching || *fetched != feed) {
            fetcher.stop(fetched);
        }
        if fetching && self.input.fetched.is_none() {
            fetcher.start(feed, offset)?;
            self.input.fetched = Some(feed);
        }
        Ok(())
    }

    /// Whether an event is worth a commit. The end of a partition often tells a task nothing new.
    #[inline]
    pub fn is_moved_by(&self, event: &Event<'_>) -> bool {
        let &Event::End(offset) = event else { return true };
        offset.min(self.input.end) > self.engine.next().offset
            || self.input.next_to_copy.is_some_and(|at| offset > at)
            || self.resend.next().is_some()
    }

    #[inline]
    pub fn take(&mut self, feed: Feed, event: Event<'_>, env: &mut Env) -> Progress {
        if let Feed::TableCopy(_) = feed {
            return Progress::new(self.resend.take_from_copy(event, &mut self.engine, env), &env.batch);
        }
        if self.resend.next().is_some()
            && let Err(schema) = self.resend.take_from_topic(event, &mut self.engine, env)
        {
            return Progress::NeedsSchema(schema);
        }
        if let Some(next_to_copy) = self.input.next_to_copy
            && let Err(schema) = self.copy_row(next_to_copy, event, env)
        {
            return Progress::NeedsSchema(schema);
        }
        let offset = match (event, &mut self.alignment) {
            // A shuffle goes on after the end of time, with watermarks from the senders that were not the last.
            (Event::Message(message), None) => {
                if let Some(senders) = &mut self.senders
                    && let Some(raise) = senders.take_repeated(&mut self.engine, message.origin.offset)
                {
                    self.engine.raise_senders(raise, env);
                }
                return self.engine.process(message, env);
            }
            (Event::Message(message), Some(alignment))
                if message.origin.offset < self.input.end && self.engine.watermark() != Watermark::END =>
            {
                let now = env.now;
                if !self.idleness.is_empty() && self.pipeline.plan.sources[self.id.stage].cap_watermark {
                    env.now = self.checkpoint.raises.read_clock(message, now);
                }
                let progress = self.engine.process(message, env);
                env.now = now;
                alignment.note_record(|| self.engine.lowest_watermark());
                return progress;
            }
            (Event::Message(message), _) => message.origin.offset,
            (Event::End(offset), _) => offset,
        };
        self.engine.skip_to(offset.min(self.input.end));
        Progress::new(Ok(()), &env.batch)
    }

    fn copy_row(&mut self, next_to_copy: i64, event: Event<'_>, env: &mut Env) -> Result<(), MissingSchema> {
        self.input.next_to_copy = Some(match event {
            Event::Message(message) if message.origin.offset >= next_to_copy => {
                self.input.copy_messages += table_copy::write(self.pipeline.plan, self.id, *message, env)?;
                message.origin.offset + 1
            }
            Event::Message(_) => next_to_copy,
            Event::End(offset) => offset.max(next_to_copy),
        });
        Ok(())
    }

    /// Whether the task has a changelog to shorten, which takes commits even with no input.
    pub fn needs_compaction(&self) -> bool {
        self.checkpoint.stores.values().any(|record| record.chain.needs_compaction())
    }

    /// Fails if cold state could not be read, since steps took the missing rows for absent ones.
    pub fn check_stores(&mut self) -> Result<(), Fault> {
        let local = &mut self.local;
        self.engine.stores().find_map(|(_, store)| store.damage().map(|error| local.give_up(error))).map_or(Ok(()), Err)
    }

    /// Moves the checkpoint up to now, and gives the writes that must go before it.
    pub fn take_checkpoint(&mut self, last_read: Option<LastRead>) -> Result<StateWrites, Fault> {
        // No record may lie between `last_read` and the next offset, or it would be taken for a sign of truncation.
        if !self.must_reread() {
            let next = self.engine.next().offset;
            self.checkpoint.last_read = last_read.map(|last| LastRead { end: last.end.min(next), ..last });
        }
        let (checkpoint, mut segments) = (&mut self.checkpoint, Vec::new());
        checkpoint.lookups.clone_from(self.resend.cursors());
        checkpoint.copied = self.input.next_to_copy.or(checkpoint.copied);
        for (name, store) in self.engine.stores() {
            let chain = &mut checkpoint.stores.get_mut(name).expect("a restore adds every store").chain;
            segments.extend(chain.commit(store, &self.pipeline.layout.sizes).into_iter().map(|new| (name.into(), new)));
        }
        for (name, record) in checkpoint.stores.iter_mut().filter(|(_, record)| record.fingerprint.is_none()) {
            segments.extend(record.chain.retire().into_iter().map(|segment| (name.clone(), segment)));
        }
        checkpoint.number += 1;
        let before = checkpoint.replace_progress(self.engine.progress());
        checkpoint.surges.note(self.pipeline.plan, self.id.stage, &before, &checkpoint.progress);
        checkpoint.due = self.engine.next_due();
        let (raise_page, copy_messages) = (checkpoint.raises.turn(), std::mem::take(&mut self.input.copy_messages));
        self.check_stores().map(|()| StateWrites { segments, raise_page, copy_messages })
    }

    /// The offset to commit with the checkpoint that was just taken.
    pub fn group_offset(&self, is_running: bool, writes: &StateWrites) -> GroupOffset {
        let timelines = self.idleness.iter().map(|&Idleness { timeline, .. }| {
            (timeline.key.clone(), TimelineNote { marks: self.engine.marks(timeline), idle: self.is_idle_in(timeline) })
        });
        let timelines: BTreeMap<_, _> = timelines.collect();
        let note = OffsetMetadata {
            checkpoint: self.checkpoint.number,
            state_end: self.state_end + writes.offsets(),
            idle: !timelines.is_empty() && timelines.values().all(|note| note.idle),
            timelines,
            sent: self.engine.sent(),
            released: self.engine.received().released,
            behind: !is_running || self.engine.is_behind() || self.engine.is_paused || self.must_reread(),
            lookups: self.resend.next().map_or(table_resend::digest(self.pipeline.plan, self.id.stage), |_| 0),
            waiting: self.engine.waiting(),
            holding: !self.checkpoint.handles.is_empty(),
            replayed: self.checkpoint.replayed.served,
            copied: self.input.next_to_copy.is_some() && !self.has_rows_to_copy(),
            ..OffsetMetadata::new(self.engine.watermark())
        };
        note.at(self.engine.next().offset)
    }

    pub fn is_idle_in(&self, timeline: &Timeline) -> bool {
        let mut own = self.idleness.iter().filter(|idleness| idleness.timeline.node == timeline.node);
        own.any(|idleness| idleness.is_idle(self.engine.records(timeline)))
    }

    pub fn idleness_mut(&mut self, timeline: &Timeline) -> &mut Idleness<'p> {
        let own = self.idleness.iter_mut().find(|idleness| idleness.timeline.node == timeline.node);
        own.expect("a timeline of this task's stage")
    }

    /// Starts the quiet time anew for each timeline that has had a record since the last call.
    pub fn note_records(&mut self, ticks: i64) {
        for idleness in &mut self.idleness {
            idleness.note_records(self.engine.records(idleness.timeline), ticks);
        }
    }

    /// Brings the local store up to a commit that went through.
    pub fn update_local_store(&mut self, writes: StateWrites) -> Result<(), Fault> {
        // Counting the messages and the commit's marker spares asking the broker where the partition ends.
        self.state_end += writes.offsets() + 1;
        let (mut bytes, mut has_deletions) = (0, false);
        for (name, Segment { number, bytes: segment }) in writes.segments {
            has_deletions |= segment.is_none();
            if let Some(segment) = segment {
                bytes += segment.len();
                self.local.add(&name, number, segment);
            }
        }
        let position = self.checkpoint_offset();
        let outcome = self.engine.stores().try_for_each(|(name, store)| {
            let chain = &self.checkpoint.stores[name].chain;
            self.local.trim(name, chain.first);
            if self.local.is_stale(name, chain.first) {
                self.local.spill(name, store, (0, chain.end), position)?;
            }
            store.compact(has_deletions.then_some(chain.live_bytes), merge_budget(bytes))
        });
        outcome.map_err(|error| self.local.give_up(&error))?;
        self.save()
    }

    /// The offset of the last checkpoint, or a lower one.
    fn checkpoint_offset(&self) -> i64 {
        (self.state_end - 2).max(0)
    }

    /// Moves a store that has no uncommitted changes to disk.
    pub fn spill(&mut self, name: &str) -> Result<(), Fault> {
        let (position, end) = (self.checkpoint_offset(), self.checkpoint.stores[name].chain.end);
        let (_, store) = self.engine.stores().find(|(found, _)| *found == name).expect("a store of this task");
        self.local.spill(name, store, (0, end), position).map_err(|error| self.local.give_up(&error))?;
        self.save()
    }

    fn save(&mut self) -> Result<(), Fault> {
        let (position, stores) = (self.checkpoint_offset(), self.engine.stores().map(|(name, store)| (name, &*store)));
        self.local.save(position, stores).map_err(|error| self.local.give_up(&error))
    }
}

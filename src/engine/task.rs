//! A task: one stage on one partition of its topic.

mod lookups;
mod operate;
mod senders;
mod timelines;

use std::collections::BTreeMap;

use super::backlog::{self, Backlog, Work};
use super::batch::{Batch, Stop};
use super::checkpoint::ResumePoint;
use super::dead_letter::Reason;
use super::env::Env;
use super::graph::Graph;
use super::layout::{Layout, Position, TaskId};
use super::node::Operator;
use super::rows::{FirstTry, Replay, SinkRow};
use super::shuffle::{self, Entry, Header};
use super::shuffle_receiver::{self, ShuffleReceiver};
use super::source_reader::SourceReader;
use crate::format::decode::MissingSchema;
use crate::model::event_time::Watermark;
use crate::model::notice::{Notice, Notices};
use crate::model::record::Record;
use crate::model::wire::{Malformed, Reader};
use crate::plan::{Plan, Role, SinkId, StageId};
use crate::state::Store;
use crate::steps::operator::ShuffleRecord;
use crate::steps::spec::Produces;

/// How many entries of a shuffle message are decoded before the first is processed.
const LOOKAHEAD: usize = 32;

/// What a task made of its input, and so what its driver does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The transaction has room for more.
    Done,
    /// The input was taken, and the transaction must be committed before the next.
    OutputFull,
    /// The input was not taken.
    NeedsSchema(MissingSchema),
    /// The batch must not be committed. Its [`Stop`] says why.
    Halted,
}

impl Progress {
    #[inline]
    pub fn new(taken: Result<(), MissingSchema>, batch: &Batch) -> Self {
        match taken {
            Err(schema) => Self::NeedsSchema(schema),
            Ok(()) if !batch.is_full() => Self::Done,
            Ok(()) if batch.stop.is_some() => Self::Halted,
            Ok(()) => Self::OutputFull,
        }
    }
}

enum Input<'p> {
    Source(Box<SourceReader<'p>>),
    Shuffle(Box<ShuffleReceiver<'p>>),
}

pub struct Task<'p> {
    plan: &'p Plan,
    id: TaskId,
    input: Input<'p>,
    graph: Graph<'p>,
    next: Position,
    watermark: Watermark,
    catching_up: bool,
    backlog: Backlog,
    /// Whether the stage has a step that can suspend, and so has the backlog's store.
    can_suspend: bool,
    has_timed_steps: bool,
    is_backlog_damaged: bool,
    /// The shuffle message that `next` is inside of, if the transaction had no room for all of it, and the offset to
    /// go on from after it. A restored task reads the message from its topic again.
    unfinished: Option<(Vec<u8>, i64)>,
    /// The task takes nothing from here on.
    pub stop_before: Option<Position>,
    /// The task has given nothing since its restore, and gives no results either until this is cleared.
    pub is_paused: bool,
}

impl<'p> Task<'p> {
    /// The stores that a stage's tasks have, each with the fingerprint of what decides how it is read.
    pub fn store_names(plan: &'p Plan, stage: StageId) -> Vec<(&'p str, &'p str)> {
        let steps = plan.stateful_steps(&plan.stages[stage]);
        let parts = (stage >= plan.sources.len()).then_some((shuffle_receiver::PARTS, ""));
        let mut names: Vec<_> = steps.map(|step| (&*step.name, &*step.fingerprint)).chain(parts).collect();
        let explodes =
            |role| matches!(role, Role::Step(step) if plan.steps[step].properties.produces == Produces::ManyForEach);
        if !names.is_empty() || plan.stages[stage].nodes.iter().any(|node| explodes(node.role)) {
            names.push((backlog::STORE, ""));
        }
        names
    }

    /// A store that is not given starts empty. [`Self::resume`] must be called before the first message.
    pub fn new(
        plan: &'p Plan,
        layout: &Layout,
        id: TaskId,
        progress: &ResumePoint,
        mut stores: BTreeMap<String, Store>,
    ) -> Self {
        let mut watermark = progress.watermark;
        let input = match plan.sources.get(id.stage) {
            Some(_) => {
                // An edit may have removed a step's `event_time`. The steps after it must not see their watermark fall.
                let is_timed = |name: &String| {
                    plan.stages[id.stage]
                        .nodes
                        .iter()
                        .any(|node| plan.time_assigner(node.role).is_some() && plan.component(node.role) == *name)
                };
                let removed = progress.marks.iter().filter(|(name, _)| !is_timed(name));
                watermark = removed.map(|(_, marks)| marks.watermark).fold(watermark, Ord::max);
                Input::Source(Box::new(SourceReader::new(plan, id.stage)))
            }
            None => {
                let parts = stores.remove(shuffle_receiver::PARTS).unwrap_or_default();
                let receiver = ShuffleReceiver::new(plan, layout, id.stage, &progress.senders, parts);
                watermark = watermark.max(receiver.lowest());
                Input::Shuffle(Box::new(receiver))
            }
        };
        let graph = Graph::new(plan, layout, id, progress, &mut stores);
        let mut backlog = Backlog::new(stores.remove(backlog::STORE).unwrap_or_default());
        let is_backlog_damaged =
            backlog.load(|id| graph.nodes.iter().position(|node| node.component.id == id)).is_err();
        Self {
            plan,
            id,
            input,
            graph,
            next: progress.next,
            watermark,
            catching_up: progress.catching_up,
            backlog,
            can_suspend: Self::store_names(plan, id.stage).contains(&(backlog::STORE, "")),
            has_timed_steps: plan.timelines_in(id.stage).any(|timeline| timeline.step.is_some()),
            is_backlog_damaged,
            unfinished: None,
            stop_before: None,
            is_paused: false,
        }
    }

    /// Processes the next message of the task's partition. Its time, watermark and formats need not be set.
    #[inline]
    pub fn process(&mut self, message: &Record<'_>, env: &mut Env) -> Progress {
        Progress::new(self.read(message, env), &env.batch)
    }

    #[inline]
    fn read(&mut self, message: &Record<'_>, env: &mut Env) -> Result<(), MissingSchema> {
        let offset = message.origin.offset;
        if offset < self.next.offset {
            return Ok(());
        }
        self.finish_backlog(env);
        self.skip_to(offset);
        if self.is_stopped() {
            return Ok(());
        }
        env.batch.rows.at = (self.id, self.next);
        match self.input {
            Input::Source(_) => {
                self.read_source(message, env)?;
                if !self.note_halt(env) {
                    self.next = Position { offset: offset + 1, entry: 0 };
                }
            }
            Input::Shuffle(_) => self.read_from_topic(message.value.unwrap_or_default(), offset + 1, env),
        }
        self.keep_deferred(env);
        Ok(())
    }

    /// Processes a shuffle message that has skipped the topic, and so has no offset.
    pub fn take_shortcut(&mut self, message: &[u8], env: &mut Env) {
        let entry = if self.is_blocked() { Some(0) } else { self.read_shortcut(message, 0, env) };
        self.keep_deferred(env);
        if let Some(entry) = entry {
            self.graph.nodes[0].component.defer(
                Work::Message,
                message.into(),
                Some(entry.to_be_bytes().into()),
                Watermark::END,
                env,
            );
            self.backlog.queue.append(&mut env.batch.deferred);
        }
    }

    /// Reads the shuffle message that `next` is in, and then moves to the offset `after`.
    fn read_from_topic(&mut self, message: &[u8], after: i64, env: &mut Env) {
        match self.read_shuffle(message, env) {
            Ok(true) => self.next = Position { offset: after, entry: 0 },
            Ok(false) => self.unfinished = (!self.is_stopped()).then(|| (message.into(), after)),
            Err(Malformed) => {
                let why = match message.first() {
                    Some(&version) if version > shuffle::VERSION => {
                        "was written by a newer semel, or by something else"
                    }
                    _ => "was not written by this pipeline",
                };
                let (topic, partition) = (&self.plan.stages[self.id.stage].topic, self.id.partition);
                let why = format!("topic {topic}, partition {partition}, offset {} {why}", self.next.offset);
                env.batch.stop = Some(Stop::Malformed(why));
            }
        }
    }

    /// Reads a message with no offset from `entry` on. Gives the entry that it stopped at, unless it got to the end.
    fn read_shortcut(&mut self, message: &[u8], entry: u32, env: &mut Env) -> Option<u32> {
        let own_entry = std::mem::replace(&mut self.next.entry, entry);
        let outcome = self.read_shuffle(message, env);
        let reached = std::mem::replace(&mut self.next.entry, own_entry);
        if outcome.is_err() {
            self.graph.nodes[0].component.halt_as_malformed(env);
        }
        (outcome == Ok(false)).then_some(reached)
    }

    /// Takes over what the nodes have deferred. That comes before the rest of the backlog.
    #[inline]
    fn keep_deferred(&mut self, env: &mut Env) {
        while let Some(deferred) = env.batch.deferred.pop_back() {
            self.backlog.queue.push_front(deferred);
        }
    }

    /// Works through the backlog until the transaction has no more room.
    fn run_backlog(&mut self, env: &mut Env) {
        while !env.batch.must_suspend()
            && let Some(mut deferred) = self.backlog.queue.pop_front()
        {
            env.batch.rows.at = (self.id, self.next);
            let (node, work) = (deferred.node, deferred.work);
            if work == Work::Message {
                let entry = deferred.cursor.and_then(|cursor| cursor.try_into().ok()).map_or(0, u32::from_be_bytes);
                deferred.cursor =
                    self.read_shortcut(&deferred.bytes, entry, env).map(|entry| entry.to_be_bytes().into());
                if deferred.cursor.is_some() {
                    env.batch.deferred.push_back(deferred);
                }
            } else {
                self.graph.resume(&deferred, env);
            }
            if !env.batch.deferred.is_empty() {
                return self.keep_deferred(env);
            }
            if self.backlog.queue.front().is_none_or(|next| (next.node, next.work) != (node, work)) {
                self.graph.hold_watermarks(&self.backlog.queue);
            }
        }
    }

    /// Does all that is half done, however large the transaction gets, for a driver that has more input to give.
    #[inline]
    fn finish_backlog(&mut self, env: &mut Env) {
        if self.is_blocked() {
            let limit = std::mem::replace(&mut env.batch.limit, usize::MAX / 2);
            self.resume(env);
            env.batch.limit = limit;
        }
    }

    #[inline]
    fn read_source(&mut self, message: &Record<'_>, env: &mut Env) -> Result<(), MissingSchema> {
        let Input::Source(reader) = &mut self.input else { return Ok(()) };
        let (_, mut out) = self.graph.at(0, env);
        reader.read(message, self.watermark, &mut out)?;
        // A step with times of its own may have moved its watermark, although the source has not.
        let watermark = out.component.marks.watermark;
        if watermark > self.watermark || self.has_timed_steps {
            self.watermark = self.watermark.max(watermark);
            self.graph.advance(self.watermark, false, env);
        }
        Ok(())
    }

    /// Says whether it got to the end of the message.
    fn read_shuffle(&mut self, message: &[u8], env: &mut Env) -> Result<bool, Malformed> {
        let mut body = shuffle::unseal(message)?;
        let header = Header::decode(&mut body)?;
        if header.to != self.plan.stages[self.id.stage].name {
            return Err(Malformed);
        }
        if header.more > 0 {
            self.receiver().keep_part(&header, body.0);
            env.batch.charge(body.0.len());
            return Ok(true);
        }
        let whole = (header.part > 0).then(|| self.receiver().join_parts(&header, body.0)).transpose()?;
        let mut body = whole.as_deref().map_or(body, Reader);
        let sender = self.receiver().sender(&header);
        for _ in 0..self.next.entry {
            Entry::decode(&mut body)?;
        }
        // An outbox gives one row for each entry, so it need not stop inside a message.
        let is_keyed = self.graph.nodes[0].keyed().is_some();
        let mut entries = Vec::with_capacity(LOOKAHEAD);
        while !body.is_empty() {
            entries.clear();
            while entries.len() < LOOKAHEAD && !body.is_empty() {
                entries.push(Entry::decode(&mut body)?);
            }
            if let Operator::Receive(keyed) = &mut self.graph.nodes[0].operator {
                keyed.prefetch(&entries);
            }
            for entry in &mut entries {
                if self.is_stopped() || (is_keyed && env.batch.must_suspend()) {
                    return Ok(false);
                }
                env.batch.rows.at.1 = self.next;
                self.read_entry(entry, sender, env)?;
                if self.note_halt(env) {
                    return Ok(false);
                }
                self.next.entry += 1;
            }
        }
        if whole.is_some() {
            self.receiver().drop_parts(&header);
        }
        Ok(true)
    }

    #[inline]
    fn read_entry(
        &mut self,
        entry: &mut Entry<'_>,
        sender: Option<(usize, usize)>,
        env: &mut Env,
    ) -> Result<(), Malformed> {
        match entry {
            Entry::Watermark(heard) => {
                let own = self.watermark;
                if let Some(lowest) = sender.and_then(|sender| self.receiver().advance(sender, *heard, own)) {
                    self.raise_inside(lowest, env);
                }
            }
            Entry::Release(released) => {
                if let Some(sender) = sender {
                    self.receiver().note_release(sender, *released);
                }
            }
            Entry::Record(payload, record) => {
                // This changes only a record of an added partition, which must be judged by the watermark that this
                // task has passed on.
                record.iter_mut().for_each(|record| record.watermark = record.watermark.max(self.watermark));
                match self.graph.at(0, env) {
                    (Operator::Receive(keyed), mut out) => {
                        keyed.receive(ShuffleRecord { payload, record: record.as_ref(), cursor: None }, &mut out);
                    }
                    (Operator::Outside(encoder), out) => {
                        let record = record.as_ref().ok_or(Malformed)?;
                        out.env.batch.rows.replay = Replay::decode(payload);
                        encoder.deliver(record, out.component, out.env);
                        out.env.batch.rows.replay = None;
                    }
                    _ => unreachable!("a shuffle leads to a step or a sink"),
                }
            }
        }
        Ok(())
    }

    fn receiver(&mut self) -> &mut ShuffleReceiver<'p> {
        let Input::Shuffle(receiver) = &mut self.input else { unreachable!("only a shuffle's task has a receiver") };
        receiver
    }

    /// If what is at `next` has stopped the batch, notes that a replay must stop before it.
    #[inline]
    fn note_halt(&self, env: &mut Env) -> bool {
        if let Some(Stop::Halt { at, .. }) = &mut env.batch.stop {
            at.get_or_insert((self.id, self.next));
        }
        env.batch.stop.is_some()
    }

    /// Notes that there is no message before `offset` that the task has not had.
    #[inline]
    pub fn skip_to(&mut self, offset: i64) {
        if let Some((_, after)) = &mut self.unfinished {
            return *after = offset.max(*after);
        }
        let skipped = Position { offset, entry: 0 };
        self.next = self.next.max(self.stop_before.map_or(skipped, |stop| skipped.min(stop)));
    }

    /// Raises the watermark for the input at hand.
    #[inline]
    fn raise_inside(&mut self, watermark: Watermark, env: &mut Env) {
        if watermark > self.watermark {
            self.watermark = watermark;
            self.graph.advance(watermark, false, env);
        }
    }

    /// Goes on with work that did not fit in an earlier transaction.
    pub fn resume(&mut self, env: &mut Env) {
        if self.is_paused {
            return;
        }
        // A restored operator learns its watermark from this, before it gets any record.
        self.advance(false, env);
        if self.is_blocked() {
            self.run_backlog(env);
            if self.backlog.queue.is_empty()
                && let Some((message, after)) = self.unfinished.take()
            {
                self.read_from_topic(&message, after, env);
                self.keep_deferred(env);
            }
            self.advance(false, env);
        }
    }

    /// Gives all that the task holds outside its stores, or else puts it in them. Every commit starts with this.
    pub fn flush(&mut self, env: &mut Env) {
        self.advance(true, env);
        self.backlog.save();
    }

    fn advance(&mut self, commit: bool, env: &mut Env) {
        if self.is_backlog_damaged {
            let why = format!("the unfinished work of task {} cannot be read", self.id.name(self.plan));
            env.batch.stop = Some(Stop::Malformed(why));
        } else if !self.is_paused {
            env.batch.rows.at = (self.id, self.next);
            self.graph.hold_watermarks(&self.backlog.queue);
            if let (true, Input::Shuffle(receiver)) = (commit, &self.input) {
                self.graph.nodes[0].take_release(receiver.released());
            }
            std::mem::swap(&mut self.backlog.queue, &mut env.batch.deferred);
            self.graph.advance(self.watermark, commit, env);
            std::mem::swap(&mut self.backlog.queue, &mut env.batch.deferred);
        }
    }

    /// Sets aside a row that an outside sink would not take.
    pub fn refuse(&mut self, sink: SinkId, row: &SinkRow<'_>, error: &str, env: &mut Env) {
        let (_, out) = self.graph.at(self.sink_node(sink), env);
        out.component.counts.out -= 1;
        let here = FirstTry { partition: self.id.partition, position: row.position };
        let first_try = row.replay.and_then(|replay| replay.first_try).or(Some(here));
        out.env.batch.rows.replay = Some(Replay { first_try });
        out.component.set_aside(&row.record, Reason::Sink, &error, out.env);
        env.batch.rows.replay = None;
        if let Some(Stop::Halt { at, .. }) = &mut env.batch.stop {
            at.get_or_insert((self.id, row.position));
        }
    }

    /// Counts, by field, the values that a sink's table had no column for.
    pub fn count_left_out(&mut self, sink: SinkId, fields: BTreeMap<String, u64>, env: &mut Env) {
        let (_, out) = self.graph.at(self.sink_node(sink), env);
        for (field, count) in fields {
            let what = format!("the table has no column for {field}, so those values are not written");
            out.component.counts.left_out += count;
            out.component.notify(Notice::Text(format!("{what}; add the column, or remove the field")), out.env);
        }
    }

    fn sink_node(&self, sink: SinkId) -> usize {
        let writes = |role| role == Role::Sink(sink) || role == Role::Deliver(sink);
        self.graph
            .nodes
            .iter()
            .position(|node| writes(node.component.edges.role))
            .expect("the rows came from this task")
    }

    /// For each step that waits for the watermark, the one at which something next comes out.
    pub fn next_due(&self) -> BTreeMap<String, i64> {
        let due =
            self.graph.nodes.iter().filter_map(|node| Some((node.component.name, node.keyed()?.operator.next_due()?)));
        due.map(|(name, due)| (name.to_owned(), due)).collect()
    }

    /// Whether [`Self::resume`] has work to do.
    pub fn is_behind(&self) -> bool {
        let has_timers_due = || self.graph.nodes.iter().any(|node| node.keyed().is_some_and(|keyed| keyed.is_behind));
        !self.is_paused && (self.is_blocked() || has_timers_due())
    }

    /// Whether the task is in the middle of an input, and so can take no other until [`Self::resume`] has finished that.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.backlog.queue.is_empty() || self.unfinished.is_some()
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stop_before.is_some_and(|stop| self.next >= stop)
    }

    pub fn next(&self) -> Position {
        self.next
    }

    pub fn watermark(&self) -> Watermark {
        self.watermark
    }

    /// Whether the task's partition was added, and may still be behind the watermarks of the steps that it feeds.
    pub fn is_catching_up(&self) -> bool {
        self.catching_up
    }

    /// Lets an added partition's records be combined.
    pub fn stop_catching_up(&mut self) {
        self.catching_up = false;
        for node in &mut self.graph.nodes {
            if let Operator::Send { sender, .. } = &mut node.operator {
                sender.is_catching_up = false;
            }
        }
    }

    pub fn progress(&self) -> ResumePoint {
        let senders = match &self.input {
            Input::Source(_) => Default::default(),
            Input::Shuffle(receiver) => receiver.senders(),
        };
        let counts = self.graph.nodes.iter().map(|node| (node.component.id.clone(), node.component.counts)).collect();
        let mut notices = Notices::default();
        for node in &self.graph.nodes {
            notices.add(&node.component.id, node.component.notices.iter().cloned());
        }
        let (next, watermark, catching_up) = (self.next, self.watermark, self.catching_up);
        ResumePoint {
            next,
            watermark,
            senders,
            marks: self.graph.marks(),
            catching_up,
            counts,
            backlog: !self.backlog.queue.is_empty(),
            notices,
        }
    }

    pub fn stores(&mut self) -> impl Iterator<Item = (&'p str, &mut Store)> {
        let parts = match &mut self.input {
            Input::Source(_) => None,
            Input::Shuffle(receiver) => Some((shuffle_receiver::PARTS, &mut receiver.parts)),
        };
        let backlog = self.can_suspend.then_some((backlog::STORE, &mut self.backlog.store));
        self.graph.nodes.iter_mut().filter_map(|node| node.store()).chain(parts).chain(backlog)
    }
}
